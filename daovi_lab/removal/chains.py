"""Follow hidden pixels along the flow to the frames that show them.

A pixel's trajectory is called a chain, and the place where it comes into view is its source. Its colour is read there,
once, whereas GFCIP resamples a colour at every frame that it passes, which blurs it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from .._support.threads import batches, parallel_map, while_wanted
from ..motion import Motion, destinations, geodesic_error
from ..sphere import Interpolation, Size, size_of
from .scattered import Lookup, as_table, indices_of, sample_frames

HIDDEN = 0.25  # a spot is hidden while more than this share of it lies in a hole
NEVER = 250  # frames, more than any reach
_CENTRE_AND_EDGES = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5))  # of a pixel, as (x, y)


@dataclass(frozen=True)
class Shot:
    """Consecutive frames with no cut between them, at the working size. Nothing under a hole is real."""

    frames: Tensor  # (T, 3, H, W) in 0 to 1
    holes: Tensor  # (T, H, W)
    motion: Motion
    downsampled: bool = False  # the stored frames are larger, and will give their fine detail along the same chains

    @property
    def size(self) -> Size:
        return size_of(self.holes)


@dataclass(frozen=True)
class Sources:
    """For N pixels of a frame, where a frame before it (or after it) shows the same spot."""

    pixels: Tensor  # (N,): indices into the flattened frame, or batch of frames
    frames_away: Tensor  # (N,): negative in the past; 0 where no frame within reach shows the spot
    error: Tensor  # (N,): the forward-backward error in degrees, summed along the chain
    directions: Tensor  # (K, N, 3): the spot; if K is 3, also the spots half a pixel east and south of it
    colours: Tensor  # (3, N)

    def split(self, pixels: Sequence[Tensor]) -> list["Sources"]:
        """The sources of a batch as those of its frames, which have these `pixels`."""
        counts = [len(each) for each in pixels]
        by_pixel = self.frames_away.split(counts), self.error.split(counts)
        return list(map(Sources, pixels, *by_pixel, self.directions.split(counts, 1), self.colours.split(counts, 1)))


PastAndFuture = tuple[Sources, Sources]


def joined(frames: Sequence[PastAndFuture], size: Size) -> PastAndFuture:
    """The sources of several frames of this size, as those of one batch."""
    pixels = torch.cat([past.pixels + place * size[0] * size[1] for place, (past, _) in enumerate(frames)])

    def side(parts: Sequence[Sources]) -> Sources:
        return Sources(
            pixels,
            torch.cat([part.frames_away for part in parts]),
            torch.cat([part.error for part in parts]),
            torch.cat([part.directions.movedim(-1, 0) for part in parts], -1).movedim(0, -1),
            torch.cat([part.colours for part in parts], 1),
        )

    past, future = zip(*frames, strict=True)
    return side(past), side(future)


class TimeDirection(NamedTuple):
    """The past or the future of a shot, with what the passes that correct its flow can share."""

    order: range
    errors: Tensor  # (T - 1, 1, h, w): the forward-backward error of each step, laid out like its flow
    reachable: dict[int, Tensor]  # by frame, (H, W): the pixels whose chains may end within reach


def time_directions(shot: Shot, reach: int) -> list[TimeDirection]:
    """Into the past, and into the future."""

    def direction(order: range) -> TimeDirection:
        there, back = _flows(shot, order), _flows(shot, order[::-1])
        parts = (slice(part.start, part.stop) for part in while_wanted(batches(range(len(there)), size_of(there))))
        errors = torch.cat([geodesic_error(there[part], back[part]) for part in parts])
        return TimeDirection(order, errors[:, None], _reachable(shot, order, reach))

    times = range(len(shot.frames))
    return parallel_map(direction, [times[::-1], times])


def _flows(shot: Shot, order: range) -> Tensor:
    """The flows (T - 1, 3, h, w) that lead through the frames in this order. Flow i joins the frames i and i + 1."""
    return shot.motion.forward if order.step > 0 else shot.motion.backward


def _reachable(shot: Shot, order: range, reach: int) -> dict[int, Tensor]:
    """For each frame but the last, the pixels (H, W) that are worth following.

    Under a tripod most chains never end. A rough count of the steps to go finds them, for one warp a frame.
    """
    flows, reachable = _flows(shot, order), dict[int, Tensor]()
    size, ahead = size_of(flows), int(order.step > 0)
    steps_to_go = torch.full((1, *size), 4.0 * reach)  # the shot's end is as good as never
    for steps in while_wanted(batches(range(len(flows)), shot.size)[:: -order.step]):
        hidden_next = (sphere.resize(shot.holes[steps.start + ahead : steps.stop + ahead], size) > 0.99).float()
        ends = sphere.direction_to_lonlat(destinations(flows[steps.start : steps.stop]))
        counts = {}
        for step in steps[:: -order.step]:
            place = step - steps.start
            steps_to_go = counts[step + 1 - ahead] = 1 + sphere.sample_lonlat(
                steps_to_go * hidden_next[place], ends[place]
            )
        within_reach = sphere.resize(torch.cat(list(counts.values())), shot.size) < 2 * reach
        reachable |= zip(counts, within_reach, strict=True)
    return reachable


def trace(
    shot: Shot,
    wanted: Sequence[Tensor],
    reach: int,
    directions: Sequence[TimeDirection] = (),
    refill: Callable[[list[PastAndFuture]], Tensor] | None = None,
) -> list[PastAndFuture]:
    """For each frame, the sources of its `wanted` pixels (N,) in the past and in the future.

    A chain ends at the first frame that shows its spot, or fails after `reach` frames. In a `downsampled` shot
    two more points go along with each pixel, and tell how its square was stretched on the way.

    `refill` makes better frames (T, 3, H, W) from a first reading of the sources, and these are then read again.
    """

    def follow(direction: TimeDirection) -> _Ends:
        return _Ends(shot, wanted, _follow_chains(shot, wanted, direction, reach))

    def read(frames: Tensor, mode: Interpolation) -> list[PastAndFuture]:
        past, future = parallel_map(lambda ends: ends.read(frames, mode), both)
        return list(zip(past, future, strict=True))

    both = parallel_map(follow, directions or time_directions(shot, reach))
    return read(refill(read(shot.frames, "bilinear")) if refill else shot.frames, "bicubic")


class _Chains(NamedTuple):
    """Some chains. Their ids count through the wanted pixels of all frames."""

    ids: Tensor  # (N,)
    state: Tensor  # (N, K, 4): each point's direction, and the error so far

    def only(self, chosen: Tensor) -> "_Chains":
        return _Chains(self.ids.index_select(0, chosen), self.state.index_select(0, chosen))


def _follow_chains(shot: Shot, wanted: Sequence[Tensor], direction: TimeDirection, reach: int) -> dict[int, _Chains]:
    """Visit the frames in order, and carry along every chain that is still hidden. Give those that end, by frame."""
    order, flows = direction.order, _flows(shot, direction.order)
    starts = _pixel_points(shot.size, 3 if shot.downsampled else 1)
    first_ids = [0, *accumulate(len(pixels) for pixels in wanted)]
    chains, arrived = _Chains(wanted[0][:0], starts[:0]), {}
    for t in while_wanted(order):
        old = len(chains.ids)  # a chain cannot end in the frame that it starts from
        if t != order[-1] and len(wanted[t]) and reach:
            new = indices_of(direction.reachable[t].flatten().index_select(0, wanted[t]))
            state = starts.index_select(0, wanted[t].index_select(0, new))
            chains = _Chains(torch.cat([chains.ids, first_ids[t] + new]), torch.cat([chains.state, state]))
        if not len(chains.ids):
            continue

        places = Lookup(chains.state.flatten(0, 1))
        goes_on = places.read(as_table(sphere.as_float(shot.holes[t, None])), every=len(starts[0])).numpy() > HIDDEN
        goes_on[old:] = True
        arrived[t] = chains.only(indices_of(~goes_on))
        if t == order[-1]:
            break

        step = min(t, t + order.step)
        table = as_table(torch.cat([flows[step], direction.errors[step]]))
        chains.state.add_(places.read(table).view_as(chains.state))
        if (oldest := t - reach * order.step) in order:
            ids = chains.ids.numpy()
            goes_on &= (ids < first_ids[oldest]) | (ids >= first_ids[oldest + 1])
        chains = chains.only(indices_of(goes_on))
    return arrived


class _Ends:
    """Where the chains of each frame's `wanted` pixels end, from those that `arrived` in each frame."""

    def __init__(self, shot: Shot, wanted: Sequence[Tensor], arrived: dict[int, _Chains]) -> None:
        own_frame, points = _frame_of_each([len(pixels) for pixels in wanted]), 3 if shot.downsampled else 1
        self._wanted, self._batches = wanted, list[tuple[range, Tensor, Tensor, Tensor]]()
        table = torch.zeros(2 + 3 * points, len(own_frame))  # by id: frames away, error and directions
        for times in while_wanted(batches(sorted(arrived), shot.size)):
            which = _frame_of_each([len(arrived[t].ids) for t in times])
            ids, state = map(torch.cat, zip(*(arrived.pop(t) for t in times), strict=True))
            directions = state[..., :3].permute(2, 1, 0).contiguous()  # (3, K, N)
            away = which + times.start - own_frame.index_select(0, ids)
            rows = torch.cat([away[None], state[None, :, 0, 3], directions.flatten(0, 1)])
            table.scatter_(1, ids.expand_as(rows), rows)
            self._batches.append((times, ids, which, sphere.direction_to_lonlat(directions[:, 0].T)))
        self._away, self._error = table[0].long(), table[1]
        self._directions = table[2:].unflatten(0, (3, points)).movedim(0, -1)

    def read(self, frames: Tensor, mode: Interpolation) -> list[Sources]:
        """Each frame's sources, with the colours that `frames` (T, 3, H, W) have there."""
        colours = torch.zeros(3, len(self._away))
        for times, ids, which, lonlat in while_wanted(self._batches):
            read = sample_frames(frames[times.start : times.stop].transpose(0, 1), which, lonlat, mode)
            colours.scatter_(1, ids.expand_as(read), read)
        return Sources(torch.empty(0), self._away, self._error, self._directions, colours).split(self._wanted)


def _frame_of_each(counts: Sequence[int]) -> Tensor:
    """For pixels that are listed frame by frame, with so many in each: their frames (N,)."""
    return torch.from_numpy(np.repeat(np.arange(len(counts), dtype=np.float32), counts))


def frames_hidden(holes: Tensor) -> Tensor:
    """For holes (T, H, W), how many frames ago each pixel was in view, and in how many it will be: (2, T, H, W).

    The frame itself does not count, and `NEVER` stands for that many or more.
    """
    counts = torch.full((2, *holes.shape), NEVER, dtype=torch.uint8)
    times, hidden = range(len(holes)), holes.view(torch.uint8)
    for side, order in enumerate((times, times[::-1])):
        for last, t in pairwise(order):
            torch.mul(counts[side, last], hidden[last], out=counts[side, t]).add_(1).clamp_max_(NEVER)
    return counts


def sources_in_place(shot: Shot, times: range, pixels: Tensor, hidden: Tensor, reach: int) -> PastAndFuture:
    """The sources of `pixels` (N,) of the batch `times` if nothing moved, given the shot's `frames_hidden`."""
    area = shot.holes[0].numel()
    frame, within = pixels // area + times.start, pixels % area
    directions = centres_and_edges(shot.size, within) if shot.downsampled else torch.empty(0, len(pixels), 3)
    in_frames = 3 * area * frame + within + area * torch.arange(3)[:, None]

    def side(hidden_for: Tensor, step: int) -> Sources:
        count = hidden_for[times.start : times.stop].flatten().index_select(0, pixels)
        away = (count * (count <= reach)).long() * step
        colours = shot.frames.flatten().index_select(0, in_frames.add(away, alpha=3 * area).flatten()).view(3, -1)
        return Sources(pixels, away, torch.zeros_like(colours[0]), directions, colours)

    return side(hidden[0], -1), side(hidden[1], 1)


def centres_and_edges(size: Size, pixels: Tensor) -> Tensor:
    """The `Sources.directions` (3, N, 3) of `pixels` (N,) that have not moved."""
    return _pixel_points(size, 3).index_select(0, pixels)[..., :3].transpose(0, 1)


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def _pixel_points(size: Size, count: int) -> Tensor:
    """The state (H W, `count`, 4) of chains that start at every pixel's centre, and at two points on its edge."""
    places = sphere.pixel_grid(size).flatten(0, 1)[:, None] + torch.tensor(_CENTRE_AND_EDGES[:count])
    return F.pad(sphere.pixel_to_direction(places, size), (0, 1)).contiguous()
