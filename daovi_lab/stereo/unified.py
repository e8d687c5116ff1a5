"""The unified family of lens models, which Kalibr calls `omni` and `eucm`, and Basalt `ucm` and `eucm`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..sphere import Size, length, vectors

Pair = tuple[float, float]  # (x, y)
_TANGENTIAL_ROUNDS = 8  # of the fixed-point iteration. That distortion is small, so each gains a digit or more.


@dataclass(frozen=True)
class Unified:
    """The extended unified model (Khomutenko, Garcia and Martinet, 2016), then radial and tangential distortion.

    A point (x, y, z) lies at (x, y) / (`alpha` d + (1 - `alpha`) z), where d² = `beta` (x² + y²) + z².
    With `alpha` 0 it is a pinhole.
    """

    size: Size
    focal: Pair
    centre: Pair
    alpha: float = 0.0
    beta: float = 1.0
    radial: Pair = (0.0, 0.0)  # OpenCV's k₁ and k₂
    tangential: Pair = (0.0, 0.0)  # its p₁ and p₂

    @classmethod
    def from_mei(cls, size: Size, focal: Pair, centre: Pair, xi: float, radial: Pair, tangential: Pair) -> Self:
        """Mei's model, (x, y) / (z + `xi` d). It is the same but for the scale of the plane that is distorted."""
        scale = 1 / (1 + xi)
        radial, tangential = (
            (radial[0] * scale**2, radial[1] * scale**4),
            (tangential[0] * scale, tangential[1] * scale),
        )
        return cls(size, (focal[0] * scale, focal[1] * scale), centre, xi * scale, 1.0, radial, tangential)

    def _plane(self, direction: Tensor) -> Tensor:
        """Directions (..., 3) to undistorted places (..., 2). What the model cannot see lies far out."""
        x, y, z = direction.unbind(-1)
        distance = (self.beta * (x * x + y * y) + z * z).sqrt()
        return (
            direction[..., :2] / torch.maximum(self.alpha * distance + (1 - self.alpha) * z, 1e-3 * distance)[..., None]
        )

    def _stretched(self, plane: Tensor) -> Tensor:
        squared = plane.square().sum(-1, keepdim=True)
        return plane * (1 + squared * (self.radial[0] + squared * self.radial[1]))

    def _skew(self, plane: Tensor) -> Tensor:
        (x, y), (p1, p2) = plane.unbind(-1), self.tangential
        return vectors(2 * p1 * x * y + p2 * (3 * x * x + y * y), p1 * (x * x + 3 * y * y) + 2 * p2 * x * y)

    @cached_property
    def _profile(self) -> tuple[Tensor, Tensor]:
        """Angles off the axis, and the radius at each without the tangential part, for as long as that grows."""
        angles = torch.linspace(0, math.pi, 8192, dtype=torch.float64)
        plane = self._plane(vectors(angles.sin(), 0 * angles, angles.cos()))
        radii = self._stretched(plane)[:, 0]
        grows = (radii.diff() > 0) & (plane[:, 0].diff() > 0) & (plane[1:, 0] < 100)
        count = int(grows.cumprod(0).sum()) + 1
        return angles[:count], radii[:count]

    @property
    def reach(self) -> float:
        return float(self._profile[0][-1])

    def project(self, direction: Tensor) -> Tensor:
        plane = self._plane(direction)
        return (self._stretched(plane) + self._skew(plane)) * plane.new_tensor(self.focal) + plane.new_tensor(
            self.centre
        )

    def unproject(self, pixel: Tensor) -> Tensor:
        distorted = (pixel - pixel.new_tensor(self.centre)) / pixel.new_tensor(self.focal)
        direction = self._radial_inverse(distorted)
        for _ in range(_TANGENTIAL_ROUNDS if any(self.tangential) else 0):
            direction = self._radial_inverse(distorted - self._skew(self._plane(direction)))
        return direction

    def _radial_inverse(self, place: Tensor) -> Tensor:
        (angles, radii), radius = self._profile, length(place)
        angle = place.new_tensor(np.interp(radius.detach().cpu(), radii, angles))
        return vectors(*(place * (angle.sin() / radius)[..., None]).unbind(-1), angle.cos())
