"""Find how wrong the flow is inside the holes, from the pictures that it fetches.

If the flow falls short by δ a frame, what comes from a frames before lies a·δ to one side, and what
comes from b frames after lies b·δ to the other. So the two fetched pictures differ by (a + b)·δ, and
on a ring round the hole each differs from the real frame by its own share.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map
from ..motion import LEVEL, Motion, brightness, lucas_kanade
from ..sphere import size_of
from .shot import Shot, Sources

NOISE = 5 * LEVEL
LONGEST_LEVER = 10  # frames; a longer chain shows δ no better, because δ changes along it
DAMPING = 0.2


def correct_drift(shot: Shot, traced: Sequence[tuple[Sources, Sources]]) -> Motion:
    """The shot's motion, corrected so that the sources `traced` along it agree better."""
    size = size_of(shot.motion.forward)

    def shortfall(t: int) -> Tensor:
        found = sphere.shepard_filter(_disagreement(shot.frames[t], shot.holes[t], *traced[t]), core=2)
        delta = lucas_kanade.solve(lucas_kanade.with_prior(found, DAMPING))
        return sphere.resize(delta, size) * sphere.resize(shot.holes[t], size)

    delta = torch.stack(parallel_map(shortfall, range(len(traced))))
    return Motion(shot.motion.forward + delta[:-1], shot.motion.backward - delta[1:])


def _disagreement(frame: Tensor, hole: Tensor, past: Sources, future: Sources) -> Tensor:
    """The evidence (9, h, w) about δ in one frame (3, H, W)."""
    size, pixels = size_of(frame), past.pixels
    own, inside = brightness(frame).flatten(), hole.flatten()[pixels]
    a, b = -past.frames_away, future.frames_away
    before, after = brightness(past.colours[..., None])[:, 0], brightness(future.colours[..., None])[:, 0]
    # On the ring the real frame stands in for the side that has the shorter way to go.
    use_past = (a > 0) & (inside | (a >= b))
    use_future = (b > 0) & (inside | (a < b))
    span = (a * use_past + b * use_future) * (~inside | (use_past & use_future))
    stand_in = torch.where(inside & use_past, before, torch.where(inside & use_future, after, own[pixels]))
    pair = own.repeat(2, 1)
    pair[:, pixels] = torch.stack([before.where(use_past, stand_in), after.where(use_future, stand_in)])
    pair = sphere.soften(pair.view(2, *size))
    span = torch.zeros_like(own).index_put_((pixels,), span.float()).view(size)

    east, south = sphere.gradients(pair.mean(0))
    change = pair[0] - pair[1]
    weight = span.clamp_max(LONGEST_LEVER) ** 2 / ((east**2 + south**2) / 4 + change**2 + NOISE**2)
    change_a_frame = change * (math.pi / size[0]) / span.clamp_min(1)
    return lucas_kanade.normal_equations(east, south, change_a_frame, weight, sphere.coarse_size(size))
