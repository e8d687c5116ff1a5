"""Correct the flow inside the holes from what its chains fetch, and stop it where the camera stands."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import map_batches
from ..motion import LEVEL, Motion, brightness, lucas_kanade
from ..nets import feature_size
from ..sphere import size_of
from .chains import PastAndFuture, Shot, Sources, joined
from .scattered import Scattered

STANDING = 0.12  # rows a frame; a slower flow is noise
CLEAR_EDGE = 15 * LEVEL  # a gradient that gives a pixel half its say in whether the camera stands

DRIFT_NOISE = 5 * LEVEL  # a difference in brightness that says nothing about drift
DRIFT_DAMPING = 0.2  # the weight of the prior that there is none
LONGEST_LEVER = 10  # frames; a longer chain shows the drift no better, because the drift changes along it


def correct_drift(shot: Shot, sources: Sequence[PastAndFuture], measured: Sequence[int] = ()) -> Motion:
    """The shot's motion, corrected inside the holes so that the `sources` found along it agree better.

    If the flow falls short by δ a frame, what comes from a frames before lies a·δ to one side, and what
    comes from b frames after lies b·δ to the other. So the two fetched pictures differ by (a + b)·δ, and
    on the ring round the hole each differs from the real frame by its own share.

    If only some frames are `measured`, with the first and the last among them, δ is interpolated between those.
    """
    size, measured = size_of(shot.motion.forward), measured or range(len(sources))

    def drift(places: range) -> Tensor:
        times = [measured[place] for place in places]
        sides = joined([sources[t] for t in times], shot.size)
        equations = sphere.shepard_filter(_drift_equations(shot.frames[times], shot.holes[times], *sides), core=2)
        return sphere.resize(lucas_kanade.solve(lucas_kanade.with_prior(equations, DRIFT_DAMPING)), size)

    found = map_batches(drift, range(len(measured)), shot.size)
    between = [
        torch.lerp(first, second, torch.arange(stop - start).view(-1, 1, 1, 1) / (stop - start))
        for (start, stop), (first, second) in zip(pairwise(measured), pairwise(found), strict=True)
    ]
    delta = torch.cat([*between, found[-1][None]]).mul_(sphere.resize(shot.holes[:, None], size))
    return Motion(shot.motion.forward + delta[:-1], shot.motion.backward - delta[1:])


def _drift_equations(frames: Tensor, holes: Tensor, past: Sources, future: Sources) -> Tensor:
    """The normal equations (B, 9, h, w) for δ in frames (B, 3, H, W)."""
    size, pixels = size_of(frames), Scattered(past.pixels)
    own, inside = brightness(frames), pixels.read(holes)
    a, b = -past.frames_away, future.frames_away
    before, after = (brightness(side.colours[..., None])[:, 0] for side in (past, future))

    # Inside the hole both sides are needed. On the ring the real frame stands in for the side with the shorter chain.
    use_past = (a > 0) & (inside | (a >= b))
    use_future = (b > 0) & (inside | (a < b))
    comparable = ~inside | (use_past & use_future)
    frames_apart = (a.where(use_past, 0) + b.where(use_future, 0)).where(comparable, 0)
    stand_in = torch.where(inside & use_past, before, torch.where(inside & use_future, after, pixels.read(own)))
    fetched = torch.stack([before.where(use_past, stand_in), after.where(use_future, stand_in)])
    pair = sphere.soften(pixels.written(fetched, own.expand(2, -1, -1, -1)))
    frames_apart = pixels.written(frames_apart.float(), torch.zeros_like(own))

    east, south = sphere.gradients(pair.mean(0))
    change = pair[0] - pair[1]
    weight = frames_apart.clamp_max(LONGEST_LEVER) ** 2 / ((east**2 + south**2) / 4 + change**2 + DRIFT_NOISE**2)
    change_a_frame = change * (math.pi / size[0]) / frames_apart.clamp_min(1)
    return lucas_kanade.normal_equations(east, south, change_a_frame, weight, sphere.coarse_size(size))


def pin_still_holes(shot: Shot) -> Callable[[Motion], Motion]:
    """A function that stops the flow in what is always hidden, in the steps when most of its surroundings stand still.

    Otherwise a passer-by's flow spreads into a tripod's cap, and chains fetch the boots as if they were the floor.
    """
    always, flow_size = shot.holes.all(0), size_of(shot.motion.forward)
    size = sphere.coarse_size(feature_size(size_of(always)))
    speed = sphere.length(sphere.resize(shot.motion.forward, size).movedim(1, -1)) * (len(always) / math.pi)
    grey = torch.stack([sphere.resize(brightness(frame), size) for frame in shot.frames[:-1]])
    texture = sum(gradient**2 for gradient in sphere.gradients(grey))  # without it the flow is only noise
    weight = (sphere.resize(shot.holes[:-1], size) < 0.01) * texture / (texture + CLEAR_EDGE**2)
    still = sphere.interpolate((speed[:, None] < STANDING).float(), weight[:, None], power=2, core=size[0] / 3)
    pinned = (sphere.resize(still, flow_size) > 0.5) & (sphere.resize(always, flow_size) > 0)
    return lambda motion: Motion(motion.forward * ~pinned, motion.backward * ~pinned)
