"""Does the flow there and the flow back return a pixel to where it began?"""

import torch
from torch import Tensor

from .. import sphere
from .fields import destinations, to_pixels, warp


def round_trip(there: Tensor, back: Tensor) -> Tensor:
    """Where each pixel ends after both flows (..., 3, H, W), as (..., H, W, 3): p′ of Eq. 3."""
    return destinations(there + warp(back, there))


def geodesic_error(there: Tensor, back: Tensor) -> Tensor:
    """The angle in degrees (..., H, W) by which the round trip misses: E(p, p′) of Eq. 4 and 7."""
    starts = sphere.pixel_directions(sphere.size_of(there), there.device)
    return sphere.geodesic_distance(starts, round_trip(there, back)).rad2deg()


def euclidean_consistent(there: Tensor, back: Tensor) -> Tensor:
    """ProPainter's test (..., H, W): |f + b|² < 0.01 (|f|² + |b|²) + 0.5, with both flows in pixels."""
    step = to_pixels(there)
    step_back = sphere.sample(to_pixels(back), destinations(there), pixel_flow=True)
    miss, travel = (step + step_back).square().sum(-3), (step.square() + step_back.square()).sum(-3)
    return torch.lt(miss, 0.01 * travel + 0.5)
