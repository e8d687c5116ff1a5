"""Follow the flow from hidden pixels to a frame that shows them, and read the colour there, once."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from .. import sphere
from ..motion import geodesic_error, warp
from ..sphere import Size, size_of
from ..threads import parallel_map, while_wanted
from .shot import Shot, Sources

HIDDEN = 0.25  # a spot is hidden while more than this share of it lies in a hole
_CORNERS = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5))


def trace(shot: Shot, wanted: Sequence[Tensor], reach: int, *, corners: bool = False) -> list[tuple[Sources, Sources]]:
    """For each frame, the sources of its `wanted` pixels (N,) in the past and in the future.

    A chain ends at the first frame that shows its spot, or fails after `reach` frames. With `corners`
    two more points go along with each pixel, and tell how its square was stretched on the way.
    """
    times = range(len(shot.frames))
    past, future = parallel_map(lambda order: _sweep(shot, wanted, order, reach, corners), [times[::-1], times])
    return list(zip(past, future, strict=True))


def stand_still(shot: Shot, t: int, pixels: Tensor, reach: int) -> tuple[Sources, Sources]:
    """The sources of `pixels` (N,) in frame `t` if nothing moved: the same pixels, when last and next in view."""
    directions = cell_corners(size_of(shot.frames), pixels)

    def side(step: int) -> Sources:
        away = torch.zeros_like(pixels, dtype=torch.int16)
        for distance in range(min(reach, t if step < 0 else len(shot.frames) - 1 - t), 0, -1):
            away += (step * distance - away) * ~shot.holes[t + step * distance].flatten().index_select(0, pixels)
        away, planes = away.long(), torch.arange(3, device=pixels.device)[:, None]
        colours = shot.frames.take((3 * (t + away) + planes) * shot.holes[0].numel() + pixels)
        return Sources(pixels, away, torch.zeros_like(colours[0]), directions, colours)

    return side(-1), side(1)


def cell_corners(size: Size, pixels: Tensor) -> Tensor:
    """The `Sources.directions` (3, N, 3) of `pixels` (N,) that have not moved."""
    return _starts(size, True, pixels.device)[..., pixels].movedim(0, -1)


@lru_cache(maxsize=4)
def _starts(size: Size, corners: bool, device: torch.device) -> Tensor:
    """The directions (3, K, H W) of every pixel's centre and, with `corners`, of two more points on its edge."""
    offsets = torch.tensor(_CORNERS[: 3 if corners else 1], device=device)[:, None, None]
    return sphere.pixel_to_direction(sphere.pixel_grid(size, device) + offsets, size).movedim(-1, 0).flatten(2)


def _sweep(shot: Shot, wanted: Sequence[Tensor], order: range, reach: int, corners: bool) -> list[Sources]:
    """Visit the frames in `order`, carrying along every point that is still hidden."""
    size, device = size_of(shot.frames), shot.frames.device
    grid = _starts(size, corners, device)
    counts = [len(pixels) for pixels in wanted]
    born = torch.arange(len(counts), device=device).repeat_interleave(torch.tensor(counts, device=device))
    tickets = torch.arange(len(born), device=device).split(counts)
    hopeful = _may_come_into_view(shot, order, reach)

    # One row a quantity and one column a point: frames away, doubt, colour, then the directions.
    found = torch.zeros(5 + 3 * grid.shape[1], len(born), device=device)
    ticket, doubt, points = tickets[0][:0], found[0, :0], grid[..., :0]
    for t in while_wanted(order):
        if len(ticket):
            lonlat = sphere.direction_to_lonlat(points[:, 0].T)
            hidden = sphere.sample_lonlat(shot.holes[t, None], lonlat)[0] > HIDDEN
            away = t - born[ticket]
            arrived = (~hidden).nonzero()[:, 0]
            colours = sphere.sample_lonlat(shot.frames[t], lonlat[arrived], "bicubic")
            record = [away[None, arrived], doubt[None, arrived], colours, points[..., arrived].flatten(0, 1)]
            found[:, ticket[arrived]] = torch.cat(record)
            stay = (hidden & (away.abs() < reach)).nonzero()[:, 0]
            ticket, doubt, points = ticket[stay], doubt[stay], points[..., stay]
        if t == order[-1]:
            break
        joining = hopeful[t].flatten()[wanted[t]]
        ticket = torch.cat([ticket, tickets[t][joining]])
        points = torch.cat([points, grid[..., wanted[t][joining]]], -1)
        there, back = shot.motion.between(t, t + order.step)
        step = sphere.sample(torch.cat([there, geodesic_error(there, back)[None]]), points.movedim(0, -1))
        doubt = torch.cat([doubt, doubt.new_zeros(len(ticket) - len(doubt))]) + step[3, 0]
        points = points + step[:3]
    return [
        Sources(pixels, rows[0].long(), rows[1], rows[5:].unflatten(0, (3, -1)).movedim(0, -1), rows[2:5])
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
