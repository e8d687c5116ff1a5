"""Flow as vectors on the sphere, and warping by it.

A flow is (..., 3, H, W): for each pixel, the direction it moves to minus its own direction. Unlike
flow in pixels, this is smooth across the seam and over the poles, so it can be resized, averaged and
interpolated like any picture, and it means the same at every resolution.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .. import sphere
from ..sphere import Interpolation, size_of


@dataclass(frozen=True)
class Motion:
    """The flow between every two consecutive frames of a clip of T frames."""

    forward: Tensor  # (T - 1, 3, h, w): from frame t to t + 1, on frame t's pixels
    backward: Tensor  # (T - 1, 3, h, w): from frame t + 1 to t, on frame t + 1's pixels

    def between(self, start: int, end: int) -> tuple[Tensor, Tensor]:
        """The flow (3, h, w) from a frame to the one before or after it, and the flow back."""
        if end > start:
            return self.forward[start], self.backward[start]
        return self.backward[end], self.forward[end]


def destinations(flow: Tensor) -> Tensor:
    """Where a flow (..., 3, H, W) takes every pixel, (..., H, W, 3)."""
    return sphere.pixel_directions(size_of(flow), flow.device) + flow.movedim(-3, -1)


def flow_to(ends: Tensor) -> Tensor:
    """The flow (..., 3, H, W) that takes every pixel in the directions `ends` (..., H, W, 3)."""
    starts = sphere.pixel_directions((ends.shape[-3], ends.shape[-2]), ends.device)
    return (sphere.normalise(ends) - starts).movedim(-1, -3)


def then_turn(flow: Tensor, rotation: Tensor) -> Tensor:
    """The flow (..., 3, H, W) that follows `flow` and then the rotation (..., 3, 3)."""
    return flow_to(sphere.turn(destinations(flow), rotation))


def warp(image: Tensor, flow: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """Fetch for every pixel what (..., C, H', W') holds where the flow (..., 3, H, W) takes it: 𝒲 of Eq. 1."""
    return sphere.sample(image, destinations(flow), mode)


def to_pixels(flow: Tensor) -> Tensor:
    """A flow (..., 3, H, W) in pixels, (..., 2, H, W), going the short way round the seam."""
    size = size_of(flow)
    step = sphere.direction_to_pixel(destinations(flow), size) - sphere.pixel_grid(size, flow.device)
    across, down = step.unbind(-1)
    return torch.stack([(across + size[1] / 2) % size[1] - size[1] / 2, down], -3)


def from_pixels(flow: Tensor) -> Tensor:
    """A flow in pixels (..., 2, H, W) as vectors on the sphere, (..., 3, H, W)."""
    size = size_of(flow)
    return flow_to(sphere.pixel_to_direction(sphere.pixel_grid(size, flow.device) + flow.movedim(-3, -1), size))
