"""Three models of a fisheye lens. Each is a `Camera`, and says how far from its axis its formulas hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from .cameras import Camera
from .coordinates import Size, length, normalise, vectors

Pair = tuple[float, float]  # (x, y)


class Lens(Camera, Protocol):
    @property
    def reach(self) -> float:
        """Radians from the axis, beyond which two directions may share a pixel."""


def off_axis(direction: Tensor) -> Tensor:
    """The angle (...) of vectors (..., 3) from +z."""
    return torch.atan2(length(direction[..., :2]), direction[..., 2])


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Of rising powers, by Horner's rule."""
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
        (x, y, _), (c, d, e) = direction.unbind(-1), self.affine
        radius = _polynomial(self.inverse, off_axis(direction).double() - math.pi / 2)  # its large terms cancel
        scale = radius.to(x.dtype) / length(direction[..., :2])
        return vectors((x + e * y) * scale + self.centre[0], (c * y + d * x) * scale + self.centre[1])

    def unproject(self, pixel: Tensor) -> Tensor:
        (column, row), (c, d, e) = (pixel - pixel.new_tensor(self.centre)).unbind(-1), self.affine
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
