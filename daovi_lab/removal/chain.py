"""Follow the flow from hidden pixels to a frame that shows them, and read the colour there, once."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map, while_wanted
from ..motion import geodesic_error, warp
from ..sphere import Size, size_of
from .shot import Shot, Sources

HIDDEN = 0.25  # a spot is hidden while more than this share of it lies in a hole
NEVER = 250  # frames, more than any reach
_CORNERS = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5))


class Way(NamedTuple):
    """One direction of time through a shot, with what the passes that correct its flow can share."""

    order: range
    errors: dict[int, Tensor]  # by frame, (1, h, w): the geodesic error of the step out of it
    hopeful: dict[int, Tensor]  # and (H, W): its pixels that are worth following


def ways_through(shot: Shot, reach: int) -> list[Way]:
    """Into the past, and into the future."""

    def way(order: range) -> Way:
        errors = {t: geodesic_error(*shot.motion.between(t, t + order.step))[None] for t in while_wanted(order[:-1])}
        return Way(order, errors, _may_come_into_view(shot, order, reach))

    return parallel_map(way, [range(len(shot.frames))[::step] for step in (-1, 1)])


def trace(
    shot: Shot, wanted: Sequence[Tensor], reach: int, ways: Sequence[Way] = (), *, corners: bool = False
) -> list[tuple[Sources, Sources]]:
    """For each frame, the sources of its `wanted` pixels (N,) in the past and in the future.

    A chain ends at the first frame that shows its spot, or fails after `reach` frames. With `corners`
    two more points go along with each pixel, and tell how its square was stretched on the way.
    """
    past, future = parallel_map(
        lambda way: _sweep(shot, wanted, way, reach, corners), ways or ways_through(shot, reach)
    )
    return list(zip(past, future, strict=True))


def frames_hidden(holes: Tensor) -> Tensor:
    """For holes (T, H, W), how many frames ago each pixel was in view, and in how many it will be: (2, T, H, W).

    The frame itself does not count, and `NEVER` stands for that many or more.
    """
    counts = torch.full((2, *holes.shape), NEVER, dtype=torch.uint8, device=holes.device)
    for side, order in enumerate((range(len(holes)), range(len(holes))[::-1])):
        for last, t in pairwise(order):
            counts[side, t] = (counts[side, last] * holes[last] + 1).clamp_max_(NEVER)
    return counts


def stand_still(shot: Shot, t: int, pixels: Tensor, hidden: Tensor, reach: int) -> tuple[Sources, Sources]:
    """The sources of `pixels` (N,) in frame `t` if nothing moved, given its part (2, H, W) of `frames_hidden`."""
    directions, planes = cell_corners(size_of(shot.frames), pixels), torch.arange(3, device=pixels.device)[:, None]

    def side(step: int) -> Sources:
        away = hidden[int(step > 0)].flatten().index_select(0, pixels).long()
        away *= step * (away <= reach)
        places = (3 * (t + away) + planes) * shot.holes[0].numel() + pixels
        colours = shot.frames.flatten().index_select(0, places.flatten()).view_as(places)
        return Sources(pixels, away, torch.zeros_like(colours[0]), directions, colours)

    return side(-1), side(1)


def cell_corners(size: Size, pixels: Tensor) -> Tensor:
    """The `Sources.directions` (3, N, 3) of `pixels` (N,) that have not moved."""
    return _starts(size, True, pixels.device).index_select(2, pixels).movedim(0, -1)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _starts(size: Size, corners: bool, device: torch.device) -> Tensor:
    """The directions (3, K, H W) of every pixel's centre and, with `corners`, of two more points on its edge."""
    offsets = torch.tensor(_CORNERS[: 3 if corners else 1], device=device)[:, None, None]
    return sphere.pixel_to_direction(sphere.pixel_grid(size, device) + offsets, size).movedim(-1, 0).flatten(2)


def _sweep(shot: Shot, wanted: Sequence[Tensor], way: Way, reach: int, corners: bool) -> list[Sources]:
    """Visit the frames in order, carrying along every point that is still hidden."""
    device, grid = shot.frames.device, _starts(size_of(shot.frames), corners, shot.frames.device).flatten(0, 1)
    counts = [len(pixels) for pixels in wanted]
    tickets = torch.arange(sum(counts), device=device).split(counts)

    # One row a quantity and one column a point: frames away, doubt, the directions, and when found the colour.
    found = torch.zeros(5 + len(grid), sum(counts), device=device)
    ticket, state = tickets[0][:0], found[:-3, :0]
    for t in while_wanted(way.order):
        if t != way.order[-1]:
            joining = way.hopeful[t].flatten().index_select(0, wanted[t]).nonzero()[:, 0]
            ticket = torch.cat([ticket, tickets[t].index_select(0, joining)])
            state = torch.cat([state, F.pad(grid.index_select(1, wanted[t].index_select(0, joining)), (0, 0, 2, 0))], 1)
        lonlat = sphere.direction_to_lonlat(state[2:].unflatten(0, (3, -1)).movedim(0, -1)).movedim(-1, 0)
        hidden = (sphere.sample_lonlat(shot.holes[t, None], lonlat[:, 0].T)[0] > HIDDEN) | (state[0] == 0)
        arrived = (~hidden).nonzero()[:, 0]
        colours = sphere.sample_lonlat(shot.frames[t], lonlat[:, 0].index_select(1, arrived).T, "bicubic")
        found.index_copy_(1, ticket.index_select(0, arrived), torch.cat([state.index_select(1, arrived), colours]))
        if t == way.order[-1]:
            break
        there, _ = shot.motion.between(t, t + way.order.step)
        step = sphere.sample_lonlat(torch.cat([way.errors[t], there]), lonlat.movedim(0, -1))
        stay = (hidden & (state[0].abs() < reach)).nonzero()[:, 0]
        state[0] += way.order.step
        state[1] += step[0, 0]
        state[2:] += step[1:].flatten(0, 1)
        ticket, state = ticket.index_select(0, stay), state.index_select(1, stay)
    return [
        Sources(pixels, rows[0].long(), rows[1], rows[2:-3].unflatten(0, (3, -1)).movedim(0, -1), rows[-3:])
        for pixels, rows in zip(wanted, found.split(counts, 1), strict=True)
    ]


def _may_come_into_view(shot: Shot, order: range, reach: int) -> dict[int, Tensor]:
    """For each frame but the last, the pixels (H, W) that are worth following.

    Under a tripod most chains never end. A rough count of the steps to go finds them for one warp a frame.
    """
    hopeful = {}
    steps = torch.full_like(shot.frames[0, :1], 4 * reach)  # the shot's end is as good as never
    for t in while_wanted(order[-2::-1]):
        there, _ = shot.motion.between(t, t + order.step)
        hidden = sphere.resize(shot.holes[t + order.step, None], size_of(there)) > 0.99
        steps = 1 + warp(sphere.resize(steps, size_of(there)) * hidden, there)
        hopeful[t] = sphere.resize(steps[0], size_of(shot.holes)) < 2 * reach
    return hopeful
