"""Camera models: how pixels and directions correspond."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .coordinates import Device, Size, direction_to_pixel, normalise, pixel_grid, pixel_to_direction, vectors


class Camera(Protocol):
    """Any camera with one centre."""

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
    """The whole sphere, with longitude across and latitude down."""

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
        behind = 4.0 * width * (z <= 0)  # even straight behind, where x is 0, must fall outside
        return vectors(x * scale + (width - 1) / 2 + behind * x.sign().where(x != 0, 1), y * scale + (height - 1) / 2)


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
