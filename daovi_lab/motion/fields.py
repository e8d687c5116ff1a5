"""Flow as vectors on the sphere, warping by it, and the forward-backward check of its consistency.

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
    """Where a flow F (..., 3, H, W) takes every pixel p: p + F(p), as (..., H, W, 3)."""
    return sphere.pixel_directions(size_of(flow), flow.device) + flow.movedim(-3, -1)


def flow_to(ends: Tensor) -> Tensor:
    """The flow (..., 3, H, W) that takes every pixel in the directions `ends` (..., H, W, 3)."""
    starts = sphere.pixel_directions((ends.shape[-3], ends.shape[-2]), ends.device)
    return (sphere.normalise(ends) - starts).movedim(-1, -3)


def then_turn(flow: Tensor, rotation: Tensor) -> Tensor:
    """The flow (..., 3, H, W) that follows `flow` and then the rotation (..., 3, 3)."""
    return flow_to(sphere.turn(destinations(flow), rotation))


def to_pixels(flow: Tensor) -> Tensor:
    """A flow (..., 3, H, W) in pixels, (..., 2, H, W), going the short way round the seam."""
    size, width = size_of(flow), flow.shape[-1]
    step = sphere.direction_to_pixel(destinations(flow), size) - sphere.pixel_grid(size, flow.device)
    across, down = step.unbind(-1)
    across = (across + width / 2) % width - width / 2
    return torch.stack([across, down], -3)


def from_pixels(flow: Tensor) -> Tensor:
    """A flow in pixels (..., 2, H, W) as vectors on the sphere, (..., 3, H, W)."""
    size = size_of(flow)
    ends = sphere.pixel_grid(size, flow.device) + flow.movedim(-3, -1)
    return flow_to(sphere.pixel_to_direction(ends, size))


def warp(image: Tensor, flow: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """Backward warping of a picture X (..., C, H', W') by a flow F (..., 3, H, W): 𝒲 of Eq. 1.

        𝒲(X, F)(p) = X(p + F(p))

    If F leads from frame t to frame t + 1 and X is frame t + 1, the result (..., C, H, W) looks like frame t.
    """
    return sphere.sample(image, destinations(flow), mode)


def round_trip(forward: Tensor, backward: Tensor) -> Tensor:
    """Where each pixel ends after a flow (..., 3, H, W) and then the flow back, as (..., H, W, 3): Eq. 3.

    p′ = p + forward(p) + backward(p + forward(p))
    """
    return destinations(forward + warp(backward, forward))


def geodesic_error(forward: Tensor, backward: Tensor) -> Tensor:
    """The forward-backward error on the sphere, in degrees (..., H, W): E(p, p′) of Eq. 4, with p′ the `round_trip`.

    Eq. 7 calls the flow at p consistent if E(p, p′) < ε.
    """
    starts = sphere.pixel_directions(size_of(forward), forward.device)
    return sphere.geodesic_distance(starts, round_trip(forward, backward)).rad2deg()


def euclidean_consistent(forward: Tensor, backward: Tensor) -> Tensor:
    """ProPainter's forward-backward check (..., H, W), which the paper replaces with `geodesic_error` < ε.

        |f + b|² < 0.01 (|f|² + |b|²) + 0.5

    f is forward(p) and b is backward(p + f), both in pixels.
    """
    f, b = _steps_in_pixels(forward, backward)
    error_squared = (f + b).square().sum(-3)
    lengths_squared = (f.square() + b.square()).sum(-3)
    return error_squared < 0.01 * lengths_squared + 0.5


def pixel_error(forward: Tensor, backward: Tensor) -> Tensor:
    """The forward-backward error measured in ERP pixels, (..., H, W), and scaled to degrees at the equator.

        |f + b| · 360 / W

    At the equator of a 2:1 panorama it equals `geodesic_error`. Elsewhere it overstates a horizontal error
    by 1 / cos(latitude), which is the distortion that the paper removes.
    """
    f, b = _steps_in_pixels(forward, backward)
    return sphere.length((f + b).movedim(-3, -1)) * (360 / forward.shape[-1])


def _steps_in_pixels(forward: Tensor, backward: Tensor) -> tuple[Tensor, Tensor]:
    """f = forward(p) and b = backward(p + f), both in pixels (..., 2, H, W)."""
    return to_pixels(forward), sphere.sample(to_pixels(backward), destinations(forward), pixel_flow=True)
