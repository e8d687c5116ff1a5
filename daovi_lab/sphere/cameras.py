"""Camera models, which say how pixels and directions correspond: panoramas, flat views and three kinds of fisheye."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from .coordinates import Device, Size, direction_to_pixel, length, normalise, pixel_grid, pixel_to_direction, vectors

Pair = tuple[float, float]  # (x, y)


class Camera(Protocol):
    """A central camera: all its rays pass through one point."""

    @property
    def size(self) -> Size: ...

    def unproject(self, pixel: Tensor) -> Tensor:
        """Pixel positions (..., 2) to directions (..., 3)."""

    def project(self, direction: Tensor) -> Tensor:
        """Directions (..., 3) to pixel positions (..., 2), which may lie outside the picture."""


def rays(camera: Camera, device: Device = None) -> Tensor:
    """The direction of every pixel of a camera, (H, W, 3)."""
    return camera.unproject(pixel_grid(camera.size, device))


@dataclass(frozen=True)
class Equirectangular:
    """The equirectangular projection (ERP): the whole sphere, with longitude across and latitude down."""

    size: Size

    def unproject(self, pixel: Tensor) -> Tensor:
        return pixel_to_direction(pixel, self.size)

    def project(self, direction: Tensor) -> Tensor:
        return direction_to_pixel(direction, self.size)


@dataclass(frozen=True)
class Pinhole:
    """An ordinary lens with square pixels, which sees `fov` degrees from its left edge to its right."""

    size: Size
    fov: float = 90.0

    def __post_init__(self) -> None:
        if not 0 < self.fov < 180:
            raise ValueError(f"a perspective view spans between 0° and 180°, not {self.fov}°")

    @property
    def focal_length(self) -> float:
        return self.size[1] / 2 / math.tan(math.radians(self.fov) / 2)

    def unproject(self, pixel: Tensor) -> Tensor:
        x, y = pixel.unbind(-1)
        height, width = self.size
        return normalise(vectors(x - (width - 1) / 2, y - (height - 1) / 2, torch.full_like(x, self.focal_length)))

    def project(self, direction: Tensor) -> Tensor:
        x, y, z = direction.unbind(-1)
        height, width = self.size
        scale = self.focal_length / z.clamp_min(1e-6)
        column, row = x * scale + (width - 1) / 2, y * scale + (height - 1) / 2
        # What is behind the camera must fall outside the picture, even straight behind, where x is 0.
        outwards = torch.where(x < 0, -4.0 * width, 4.0 * width)
        return vectors(torch.where(z <= 0, column + outwards, column), row)


@dataclass(frozen=True)
class Wide:
    """A square view that reaches `reach` degrees from its centre to each edge, even past 90°.

    Up to `FLAT_UP_TO` it is a pinhole. Beyond, it bends towards stereographic, which keeps small shapes true:
    a direction θ from the centre lies in proportion to tan(θ / `bend`).
    """

    side: int
    reach: float

    FLAT_UP_TO = 55.0

    @property
    def size(self) -> Size:
        return self.side, self.side

    @property
    def bend(self) -> float:
        return max(1, self.reach / self.FLAT_UP_TO)

    @property
    def focal_length(self) -> float:
        """Pixels to a radian, at the centre."""
        return self.side / 2 / self.bend / math.tan(math.radians(self.reach / self.bend))

    def unproject(self, pixel: Tensor) -> Tensor:
        x, y = ((pixel - (self.side - 1) / 2) / self.focal_length).unbind(-1)
        out = torch.hypot(x, y).clamp_min(1e-9)
        angle = self.bend * (out / self.bend).atan()
        return vectors(x * angle.sin() / out, y * angle.sin() / out, angle.cos())

    def project(self, direction: Tensor) -> Tensor:
        x, y, z = direction.unbind(-1)
        x = x + 1e-9  # even straight behind must fall outside
        out = torch.hypot(x, y).clamp_min(1e-12)
        scale = self.focal_length * self.bend * (torch.atan2(out, z) / self.bend).clamp_max(1.5).tan() / out
        return vectors(x * scale, y * scale) + (self.side - 1) / 2


class Lens(Camera, Protocol):
    """A fisheye camera, whose formulas hold only up to some angle from its axis."""

    @property
    def reach(self) -> float:
        """Radians from the axis, beyond which two directions may share a pixel."""


def off_axis(direction: Tensor) -> Tensor:
    """The angle (...) of vectors (..., 3) from +z."""
    return torch.atan2(length(direction[..., :2]), direction[..., 2])


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """c₀ + c₁ x + c₂ x² + …, by Horner's rule."""
    value = torch.zeros_like(x)
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value


def _rises_until(radius: Sequence[float], shift: float = 0) -> float:
    """The angle θ up to which a polynomial of θ - `shift` grows."""
    angles = torch.linspace(0, math.pi, 1801, dtype=torch.float64)
    falls = (_polynomial(radius, angles - shift).diff() <= 0) & (angles[1:] > 0.5)  # a fit may waver at the centre
    return float(angles[:-1][falls][0]) if falls.any() else math.pi


@dataclass(frozen=True)
class OCam:
    """Scaramuzza's model: a polynomial each way. They were fitted apart, so they are not exact inverses."""

    size: Size
    direct: tuple[float, ...]  # -z of the ray, from the radius in pixels
    inverse: tuple[float, ...]  # that radius, from the angle off the axis less 90°
    centre: Pair
    affine: tuple[float, float, float] = (1.0, 0.0, 0.0)  # c, d and e

    @cached_property
    def reach(self) -> float:
        return _rises_until(self.inverse, math.pi / 2)

    def project(self, direction: Tensor) -> Tensor:
        x, y, _ = direction.unbind(-1)
        c, d, e = self.affine
        radius = _polynomial(self.inverse, off_axis(direction).double() - math.pi / 2)  # its large terms cancel
        scale = radius.to(x.dtype) / length(direction[..., :2])
        return vectors((x + e * y) * scale + self.centre[0], (c * y + d * x) * scale + self.centre[1])

    def unproject(self, pixel: Tensor) -> Tensor:
        column, row = (pixel - pixel.new_tensor(self.centre)).unbind(-1)
        c, d, e = self.affine
        x, y = (c * column - e * row) / (c - d * e), (row - d * column) / (c - d * e)
        return normalise(vectors(x, y, -_polynomial(self.direct, torch.hypot(x, y))))


@dataclass(frozen=True)
class DoubleSphere:
    """Usenko, Demmel and Cremers (2018): through two unit spheres `xi` apart, then a pinhole set back by `alpha`."""

    size: Size
    focal: Pair
    centre: Pair
    xi: float
    alpha: float

    @property
    def reach(self) -> float:
        # Where the second sphere turns away from the pinhole, as an angle at the centre of the first.
        turning = math.acos(-min(self.alpha, 1 - self.alpha) / max(self.alpha, 1 - self.alpha))
        return min(turning + math.asin(self.xi * math.sin(turning)), math.pi)

    def project(self, direction: Tensor) -> Tensor:
        x, y, z = direction.unbind(-1)
        shifted = self.xi * length(direction) + z
        depth = (self.alpha * length(vectors(x, y, shifted)) + (1 - self.alpha) * shifted).clamp_min(1e-9)
        return vectors(self.focal[0] * x / depth + self.centre[0], self.focal[1] * y / depth + self.centre[1])

    def unproject(self, pixel: Tensor) -> Tensor:
        x, y = ((pixel - pixel.new_tensor(self.centre)) / pixel.new_tensor(self.focal)).unbind(-1)
        squared, alpha, xi = x * x + y * y, self.alpha, self.xi
        z = (1 - alpha**2 * squared) / (alpha * (1 - (2 * alpha - 1) * squared).clamp_min(1e-12).sqrt() + 1 - alpha)
        scale = (z * xi + (z * z + (1 - xi**2) * squared).sqrt()) / (z * z + squared)
        return vectors(scale * x, scale * y, scale * z - xi)


@dataclass(frozen=True)
class KannalaBrandt:
    """A direction θ off the axis lies at f θ (1 + k₁ θ² + k₂ θ⁴ + …). With no `k` the lens is equidistant."""

    size: Size
    focal: Pair
    centre: Pair
    k: tuple[float, ...] = ()

    @property
    def _radius(self) -> list[float]:
        """The coefficients of θ⁰, θ¹, θ², …. Those of the even powers are 0."""
        return [term for coefficient in (1.0, *self.k) for term in (0.0, coefficient)]

    @cached_property
    def reach(self) -> float:
        return _rises_until(self._radius)

    def project(self, direction: Tensor) -> Tensor:
        scale = _polynomial(self._radius, off_axis(direction)) / length(direction[..., :2])
        x, y, _ = direction.unbind(-1)
        return vectors(self.focal[0] * x * scale + self.centre[0], self.focal[1] * y * scale + self.centre[1])

    def unproject(self, pixel: Tensor) -> Tensor:
        plane = (pixel - pixel.new_tensor(self.centre)) / pixel.new_tensor(self.focal)
        radius, angles = length(plane), torch.linspace(0, self.reach, 4096, dtype=torch.float64)
        # The polynomial has no inverse in closed form, so it is read backwards from a table.
        angle = pixel.new_tensor(np.interp(radius.detach().cpu(), _polynomial(self._radius, angles), angles))
        return vectors(*(plane * (angle.sin() / radius)[..., None]).unbind(-1), angle.cos())
