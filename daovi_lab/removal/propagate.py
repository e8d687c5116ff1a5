"""The method `propagate`: fill the holes with what other frames saw, with no trained weights.

It follows chains into the past and the future, corrects the drift of the flow from what they fetch, follows them
again, and mixes the two sides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import sphere
from .._support.settings import PAPER_EPSILON
from .._support.threads import parallel_map
from ..motion import LEVEL, Motion, brightness, lucas_kanade
from ..sphere import size_of
from .chain import PastAndFuture, Shot, Sources, time_directions, trace

RING = 2.05  # rows round a hole on which fetched pixels are compared with real ones
FRAMES_PER_EPSILON = 3.0  # a forward-backward error of ε costs a source as much as this many frames of age
BROKEN = 25.0  # once its errors sum to this many ε, a chain starts to give way to the invented fill
FADE = 4  # frames over which a source fades out at the end of its reach

DRIFT_PASSES = 2
DRIFT_NOISE = 5 * LEVEL  # a difference in brightness that says nothing about drift
DRIFT_DAMPING = 0.2  # the weight of the prior that there is none
LONGEST_LEVER = 10  # frames; a longer chain shows the drift no better, because the drift changes along it


@dataclass(frozen=True)
class Propagated:
    """One frame after propagation, at the working size."""

    image: Tensor  # (3, H, W)
    known: Tensor  # (H, W): 1 where `image` is real or propagated, down to 0 where it must be invented
    layers: tuple[tuple[Sources, Tensor], ...] = ()  # what `image` was mixed from, with weights (N,)

    @classmethod
    def without_sources(cls, image: Tensor, unfilled: Tensor) -> "Propagated":
        """From a frame (3, H, W), and its pixels (H, W) that are still `unfilled`."""
        return cls(image, (~unfilled).float())


def propagate(
    shot: Shot, targets: range, reach: int, epsilon: float = PAPER_EPSILON, *, passes: int = DRIFT_PASSES
) -> list[Propagated]:
    """The frames `targets`, filled from the frames up to `reach` before and after each."""
    _, sources = find_sources(shot, targets, reach, passes)
    return parallel_map(lambda t: mix_sources(shot.frames[t], shot.holes[t], sources[t], reach, epsilon), targets)


def find_sources(
    shot: Shot, targets: range, reach: int, passes: int
) -> tuple[list[PastAndFuture], list[PastAndFuture]]:
    """Each frame's sources for its hole and a ring round it: before the drift is corrected, and after `passes`."""
    ring = RING * 180 / shot.holes.shape[1]
    wanted = parallel_map(lambda hole: sphere.grow(hole, ring).flatten().nonzero()[:, 0], shot.holes)
    for_targets = [pixels if t in targets else pixels[:0] for t, pixels in enumerate(wanted)]
    if passes == 0:
        sources = trace(shot, for_targets, reach)
        return sources, sources

    directions = time_directions(shot, reach)
    corrected = replace(shot, downsampled=False)  # these passes need the pixels' centres only
    uncorrected = trace(corrected, wanted, reach, directions)
    for done in range(passes):
        sources = uncorrected if done == 0 else trace(corrected, wanted, reach, directions)
        corrected = replace(corrected, motion=correct_drift(corrected, sources))
    return uncorrected, trace(replace(shot, motion=corrected.motion), for_targets, reach)


def weigh_sources(sides: PastAndFuture, reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The weights (2, N) of the past and the future, and the confidence (N,) in their mix.

    The side that is nearer in time, and whose flow is more consistent, counts for more.
    """
    age = torch.stack([side.frames_away.abs() for side in sides])
    error = torch.stack([side.error for side in sides]) / epsilon
    fade = torch.where(age > 0, ((reach + 1 - age) / FADE).clamp(0, 1), 0)
    weights = fade / (age + FRAMES_PER_EPSILON * error).clamp_min(1)
    confidence = (fade * (2 - error / BROKEN).clamp(0, 1)).amax(0)
    return weights / weights.sum(0).clamp_min(1e-20), confidence


def mix_sources(frame: Tensor, hole: Tensor, sides: PastAndFuture, reach: int, epsilon: float) -> Propagated:
    """Fill the hole (H, W) of a frame (3, H, W) with a mix of the past and the future, in the frame's own light."""
    past, future = sides

    def scatter(values: Tensor, onto: Tensor) -> Tensor:
        return onto.flatten(-2).index_copy(-1, past.pixels, values).unflatten(-1, size_of(frame))

    weights, confidence = weigh_sources(sides, reach, epsilon)
    fetched = scatter(weights[0] * past.colours + weights[1] * future.colours, frame)
    known = scatter(confidence, torch.zeros_like(frame[0]))
    # The light changes over time. The ring shows by how much.
    fetched = fetched + sphere.interpolate(frame - fetched, (known * ~hole)[None], power=3)
    layers = tuple(zip(sides, weights * confidence, strict=True))
    return Propagated(torch.where(hole, fetched, frame), torch.where(hole, known, 1), layers)


def correct_drift(shot: Shot, sources: Sequence[PastAndFuture]) -> Motion:
    """The shot's motion, corrected inside the holes so that the `sources` found along it agree better.

    If the flow falls short by δ a frame, what comes from a frames before lies a·δ to one side, and what
    comes from b frames after lies b·δ to the other. So the two fetched pictures differ by (a + b)·δ, and
    on the ring round the hole each differs from the real frame by its own share.
    """
    size = size_of(shot.motion.forward)

    def drift(t: int) -> Tensor:
        equations = sphere.shepard_filter(_drift_equations(shot.frames[t], shot.holes[t], *sources[t]), core=2)
        delta = lucas_kanade.solve(lucas_kanade.with_prior(equations, DRIFT_DAMPING))
        return sphere.resize(delta, size) * sphere.resize(shot.holes[t], size)

    delta = torch.stack(parallel_map(drift, range(len(sources))))
    return Motion(shot.motion.forward + delta[:-1], shot.motion.backward - delta[1:])


def _drift_equations(frame: Tensor, hole: Tensor, past: Sources, future: Sources) -> Tensor:
    """The normal equations (9, h, w) for δ in one frame (3, H, W)."""
    size, pixels = size_of(frame), past.pixels
    own, inside = brightness(frame).flatten(), hole.flatten()[pixels]
    a, b = -past.frames_away, future.frames_away
    before, after = (brightness(side.colours[..., None])[:, 0] for side in (past, future))

    # Inside the hole both sides are needed. On the ring the real frame stands in for the side with the shorter chain.
    use_past = (a > 0) & (inside | (a >= b))
    use_future = (b > 0) & (inside | (a < b))
    comparable = ~inside | (use_past & use_future)
    frames_apart = (a.where(use_past, 0) + b.where(use_future, 0)).where(comparable, 0)
    stand_in = torch.where(inside & use_past, before, torch.where(inside & use_future, after, own[pixels]))
    pair = own.repeat(2, 1)
    pair[:, pixels] = torch.stack([before.where(use_past, stand_in), after.where(use_future, stand_in)])
    pair = sphere.soften(pair.view(2, *size))
    frames_apart = torch.zeros_like(own).index_put_((pixels,), frames_apart.float()).view(size)

    east, south = sphere.gradients(pair.mean(0))
    change = pair[0] - pair[1]
    weight = frames_apart.clamp_max(LONGEST_LEVER) ** 2 / ((east**2 + south**2) / 4 + change**2 + DRIFT_NOISE**2)
    change_a_frame = change * (math.pi / size[0]) / frames_apart.clamp_min(1)
    return lucas_kanade.normal_equations(east, south, change_a_frame, weight, sphere.coarse_size(size))
