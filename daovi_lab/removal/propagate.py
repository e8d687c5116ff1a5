"""`propagate`: fill the holes with what other frames saw, with no trained weights."""

from dataclasses import replace

import torch
from torch import Tensor

from .. import sphere
from .._support.settings import PAPER_EPSILON
from .._support.threads import parallel_map
from ..sphere import size_of
from .chain import trace, ways_through
from .drift import correct_drift
from .shot import Patch, Shot, Sources

RING = 2.05  # rows round a hole on which fetched pixels are compared with real ones
DRIFT_PASSES = 2
FRAMES_PER_EPSILON = 3.0  # a geodesic error of ε costs a source as much as this many frames of age
BROKEN = 25.0  # once its errors sum to this many ε, a chain starts to give way to the invented fill
FADE = 4  # frames over which a source fades out at the end of its reach


Sides = tuple[Sources, Sources]  # in the past, and in the future


def propagate(
    shot: Shot,
    targets: range,
    reach: int,
    epsilon: float = PAPER_EPSILON,
    *,
    corners: bool = False,
    passes: int = DRIFT_PASSES,
) -> list[Patch]:
    """Patches for the frames `targets`, from the frames up to `reach` before and after each."""
    _, traced = follow(shot, targets, reach, corners=corners, passes=passes)
    return parallel_map(lambda t: blend(shot.frames[t], shot.holes[t], traced[t], reach, epsilon), targets)


def follow(
    shot: Shot, targets: range, reach: int, *, corners: bool = False, passes: int = DRIFT_PASSES
) -> tuple[list[Sides], list[Sides]]:
    """Each frame's sources for its hole and a ring round it: before the drift is corrected, and after `passes`."""
    ring = RING * 180 / shot.holes.shape[1]
    wanted = parallel_map(lambda hole: sphere.grow(hole, ring).flatten().nonzero()[:, 0], shot.holes)
    ways = ways_through(shot, reach) if passes else []
    first = trace(shot, wanted, reach, ways) if passes else []
    for index in range(passes):
        shot = replace(shot, motion=correct_drift(shot, trace(shot, wanted, reach, ways) if index else first))
    wanted = [pixels if t in targets else pixels[:0] for t, pixels in enumerate(wanted)]
    return first, trace(shot, wanted, reach, corners=corners)


def weigh(sides: Sides, reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The weights (2, N) of the past and the future, the nearer and more consistent first; and trust (N,) in them."""
    age = torch.stack([side.frames_away.abs() for side in sides])
    doubt = torch.stack([side.doubt for side in sides]) / epsilon
    fade = (age > 0) * ((reach + 1 - age) / FADE).clamp(0, 1)
    weights = fade / (age + FRAMES_PER_EPSILON * doubt).clamp_min(1)
    return weights / weights.sum(0).clamp_min(1e-20), (fade * (2 - doubt / BROKEN).clamp(0, 1)).amax(0)


def blend(frame: Tensor, hole: Tensor, sides: Sides, reach: int, epsilon: float) -> Patch:
    """Mix what the past and the future offer, and match it to the frame."""

    def scatter(values: Tensor, onto: Tensor) -> Tensor:
        return onto.flatten(-2).index_copy(-1, sides[0].pixels, values).unflatten(-1, size_of(frame))

    weights, trusted = weigh(sides, reach, epsilon)
    fetched = scatter(weights[0] * sides[0].colours + weights[1] * sides[1].colours, frame)
    trust = scatter(trusted, torch.zeros_like(frame[0]))
    # The light changes over time. The ring shows by how much.
    fetched = fetched + sphere.interpolate(frame - fetched, (trust * ~hole)[None], power=3)
    layers = tuple(zip(sides, weights * trusted, strict=True))
    return Patch(torch.where(hole, fetched, frame), torch.where(hole, trust, 1), layers)
