"""The method `propagate`: fill the holes with what other frames saw, with no trained weights.

Each hidden pixel follows the flow to a frame that shows it. That trajectory is called a chain. Its colour is read
there, once, whereas GFCIP resamples a colour at every frame that it passes, which blurs it. The method follows chains
into the past and the future, corrects the flow's drift from what they fetch, follows them again, and mixes the two.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from .._support.settings import PAPER_EPSILON
from .._support.threads import parallel_map, while_wanted
from ..motion import LEVEL, Motion, brightness, geodesic_error, lucas_kanade, warp
from ..nets import feature_size
from ..sphere import Size, size_of

HIDDEN = 0.25  # a spot is hidden while more than this share of it lies in a hole
NEVER = 250  # frames, more than any reach
_CENTRE_AND_EDGES = ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5))  # of a pixel, as (x, y)
_AWAY, _ERROR, _DIRECTIONS = 0, 1, 2  # the rows of a chain's state: one, one, and all the rest


@dataclass(frozen=True)
class Shot:
    """Consecutive frames with no cut between them, at the working size. Nothing under a hole is real."""

    frames: Tensor  # (T, 3, H, W) in 0 to 1
    holes: Tensor  # (T, H, W)
    motion: Motion
    downsampled: bool = False  # the stored frames are larger, and will give their fine detail along the same chains


@dataclass(frozen=True)
class Sources:
    """For N pixels of a frame, where a frame before it (or after it) shows the same spot."""

    pixels: Tensor  # (N,): indices into the flattened frame
    frames_away: Tensor  # (N,): negative in the past; 0 where no frame within reach shows the spot
    error: Tensor  # (N,): the forward-backward error in degrees, summed along the chain
    directions: Tensor  # (K, N, 3): the spot; if K is 3, also the spots half a pixel east and south of it
    colours: Tensor  # (3, N)


PastAndFuture = tuple[Sources, Sources]


class TimeDirection(NamedTuple):
    """The past or the future of a shot, with what the passes that correct its flow can share."""

    order: range
    errors: dict[int, Tensor]  # by frame, (1, h, w): the forward-backward error of the step out of it
    reachable: dict[int, Tensor]  # by frame, (H, W): the pixels whose chains may end within reach


def time_directions(shot: Shot, reach: int) -> list[TimeDirection]:
    """Into the past, and into the future."""

    def direction(order: range) -> TimeDirection:
        errors = {t: geodesic_error(*shot.motion.between(t, t + order.step))[None] for t in while_wanted(order[:-1])}
        return TimeDirection(order, errors, _reachable(shot, order, reach))

    times = range(len(shot.frames))
    return parallel_map(direction, [times[::-1], times])


def trace(
    shot: Shot, wanted: Sequence[Tensor], reach: int, directions: Sequence[TimeDirection] = ()
) -> list[PastAndFuture]:
    """For each frame, the sources of its `wanted` pixels (N,) in the past and in the future.

    A chain ends at the first frame that shows its spot, or fails after `reach` frames. In a `downsampled` shot
    two more points go along with each pixel, and tell how its square was stretched on the way.
    """
    directions = directions or time_directions(shot, reach)
    past, future = parallel_map(lambda direction: _follow_chains(shot, wanted, direction, reach), directions)
    return list(zip(past, future, strict=True))


def _follow_chains(shot: Shot, wanted: Sequence[Tensor], direction: TimeDirection, reach: int) -> list[Sources]:
    """Visit the frames in order, and carry along every chain that is still hidden."""
    device, order = shot.frames.device, direction.order
    starts = _pixel_points(size_of(shot.frames), 3 if shot.downsampled else 1, device).flatten(0, 1)
    counts = [len(pixels) for pixels in wanted]
    ids_by_frame = torch.arange(sum(counts), device=device).split(counts)

    # Each chain is one column of a table, so that one operation adds or drops chains.
    state_rows = _DIRECTIONS + len(starts)
    ended = torch.zeros(state_rows + 3, sum(counts), device=device)  # by id: the last state, and then the colour
    ids, state = ids_by_frame[0][:0], ended[:state_rows, :0]  # the chains that are under way
    for t in while_wanted(order):
        if t != order[-1]:
            starting = direction.reachable[t].flatten().index_select(0, wanted[t]).nonzero()[:, 0]
            new_directions = starts.index_select(1, wanted[t].index_select(0, starting))
            ids = torch.cat([ids, ids_by_frame[t].index_select(0, starting)])
            state = torch.cat([state, F.pad(new_directions, (0, 0, _DIRECTIONS, 0))], 1)

        lonlat = sphere.direction_to_lonlat(_as_vectors(state[_DIRECTIONS:]))  # (K, N, 2)
        in_hole = sphere.sample_lonlat(shot.holes[t, None], lonlat[0])[0] > HIDDEN
        goes_on = in_hole | (state[_AWAY] == 0)  # a chain cannot end in the frame that it starts from
        arrived = (~goes_on).nonzero()[:, 0]
        colours = sphere.sample_lonlat(shot.frames[t], lonlat[0].T.index_select(1, arrived).T, "bicubic")
        ended.index_copy_(1, ids.index_select(0, arrived), torch.cat([state.index_select(1, arrived), colours]))
        if t == order[-1]:
            break

        flow, _ = shot.motion.between(t, t + order.step)
        step = sphere.sample_lonlat(torch.cat([direction.errors[t], flow]), lonlat)  # (4, K, N)
        kept = (goes_on & (state[_AWAY].abs() < reach)).nonzero()[:, 0]
        state[_AWAY] += order.step
        state[_ERROR] += step[0, 0]
        state[_DIRECTIONS:] += step[1:].flatten(0, 1)
        ids, state = ids.index_select(0, kept), state.index_select(1, kept)
    return [
        Sources(pixels, rows[_AWAY].long(), rows[_ERROR], _as_vectors(rows[_DIRECTIONS:-3]), rows[-3:])
        for pixels, rows in zip(wanted, ended.split(counts, 1), strict=True)
    ]


def _as_vectors(rows: Tensor) -> Tensor:
    """(3 K, N) as (K, N, 3)."""
    return rows.unflatten(0, (3, -1)).movedim(0, -1)


def _reachable(shot: Shot, order: range, reach: int) -> dict[int, Tensor]:
    """For each frame but the last, the pixels (H, W) that are worth following.

    Under a tripod most chains never end. A rough count of the steps to go finds them, for one warp a frame.
    """
    reachable = {}
    steps_to_go = torch.full_like(shot.frames[0, :1], 4 * reach)  # the shot's end is as good as never
    for t in while_wanted(order[-2::-1]):
        flow, _ = shot.motion.between(t, t + order.step)
        hidden_next = sphere.resize(shot.holes[t + order.step, None], size_of(flow)) > 0.99
        steps_to_go = 1 + warp(sphere.resize(steps_to_go, size_of(flow)) * hidden_next, flow)
        reachable[t] = sphere.resize(steps_to_go[0], size_of(shot.holes)) < 2 * reach
    return reachable


def frames_hidden(holes: Tensor) -> Tensor:
    """For holes (T, H, W), how many frames ago each pixel was in view, and in how many it will be: (2, T, H, W).

    The frame itself does not count, and `NEVER` stands for that many or more.
    """
    counts = torch.full((2, *holes.shape), NEVER, dtype=torch.uint8, device=holes.device)
    times = range(len(holes))
    for side, order in enumerate((times, times[::-1])):
        for last, t in pairwise(order):
            counts[side, t] = (counts[side, last] * holes[last] + 1).clamp_max_(NEVER)
    return counts


def sources_in_place(shot: Shot, t: int, pixels: Tensor, hidden: Tensor, reach: int) -> PastAndFuture:
    """The sources of `pixels` (N,) in frame `t` if nothing moved, given its part (2, H, W) of `frames_hidden`."""
    directions = centres_and_edges(size_of(shot.frames), pixels)
    channels = torch.arange(3, device=pixels.device)[:, None]

    def side(hidden_for: Tensor, step: int) -> Sources:
        count = hidden_for.flatten().index_select(0, pixels).long()
        away = torch.where(count <= reach, step * count, 0)
        places = (3 * (t + away) + channels) * shot.holes[0].numel() + pixels
        colours = shot.frames.flatten().index_select(0, places.flatten()).view_as(places)
        return Sources(pixels, away, torch.zeros_like(colours[0]), directions, colours)

    return side(hidden[0], -1), side(hidden[1], 1)


def centres_and_edges(size: Size, pixels: Tensor) -> Tensor:
    """The `Sources.directions` (3, N, 3) of `pixels` (N,) that have not moved."""
    return _pixel_points(size, 3, pixels.device).index_select(2, pixels).movedim(0, -1)


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def _pixel_points(size: Size, count: int, device: torch.device) -> Tensor:
    """The directions (3, `count`, H W) of every pixel's centre, and then of two points on its edge."""
    offsets = torch.tensor(_CENTRE_AND_EDGES[:count], device=device)[:, None, None]
    return sphere.pixel_to_direction(sphere.pixel_grid(size, device) + offsets, size).movedim(-1, 0).flatten(2)


RING = 2.05  # rows round a hole on which fetched pixels are compared with real ones
FRAMES_PER_EPSILON = 3.0  # a forward-backward error of ε costs a source as much as this many frames of age
BROKEN = 25.0  # once its errors sum to this many ε, a chain starts to give way to the invented fill
FADE = 4  # frames over which a source fades out at the end of its reach

FIXED_SHARE = 0.25  # of the holes must be hidden throughout, or they are not fixed to the camera
STANDING = 0.12  # rows a frame; a slower flow is noise
CLEAR_EDGE = 15 * LEVEL  # a gradient that gives a pixel half its say in whether the camera stands

DRIFT_NOISE = 5 * LEVEL  # a difference in brightness that says nothing about drift
DRIFT_DAMPING = 0.2  # the weight of the prior that there is none
LONGEST_LEVER = 10  # frames; a longer chain shows the drift no better, because the drift changes along it


@dataclass(frozen=True)
class DriftCorrection:
    """How much work goes into correcting the flow's drift. The defaults are those that `small` was trained with."""

    passes: int = 2
    stride: int = 1  # drift changes slowly, so a pass may measure it in one frame of so many
    refill: bool = False  # fill the holes from the first pass, for the last chains to read at a hole's rim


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
    shot: Shot, targets: range, reach: int, epsilon: float = PAPER_EPSILON, drift: DriftCorrection | None = None
) -> list[Propagated]:
    """The frames `targets`, filled from the frames up to `reach` before and after each."""
    _, sources = find_sources(shot, targets, reach, drift or DriftCorrection())
    return parallel_map(lambda t: mix_sources(shot.frames[t], shot.holes[t], sources[t], reach, epsilon), targets)


def find_sources(
    shot: Shot, targets: range, reach: int, drift: DriftCorrection
) -> tuple[list[PastAndFuture], list[PastAndFuture]]:
    """The targets' sources for their hole and a ring round it: before the drift is corrected, and after.

    Each pass measures the drift in other frames. Behind a hole that is fixed to the camera the shortcuts are less
    accurate, so there every frame is measured.
    """
    ring, times = RING * 180 / shot.holes.shape[1], range(len(shot.frames))
    wanted = parallel_map(lambda hole: sphere.grow(hole, ring).flatten().nonzero()[:, 0], shot.holes)

    def only(*chosen: Container[int]) -> list[Tensor]:
        return [pixels if any(t in each for each in chosen) else pixels[:0] for t, pixels in enumerate(wanted)]

    is_fixed = shot.holes.all(0).sum() > FIXED_SHARE * shot.holes.sum() / len(times)
    pin = _pin_still_holes(shot) if is_fixed else lambda motion: motion
    passes, stride, refill = astuple(DriftCorrection(drift.passes) if is_fixed else drift)
    shot = replace(shot, motion=pin(shot.motion))
    if passes == 0:
        sources = trace(shot, only(targets), reach)
        return sources, sources

    directions = time_directions(shot, reach)
    corrected = replace(shot, downsampled=False)  # these passes need the pixels' centres only
    measured = [sorted({0, *times[done * stride // passes :: stride], times[-1]}) for done in range(passes)]
    uncorrected = trace(corrected, only(targets, measured[0]), reach, directions)
    for done, frames in enumerate(measured):
        sources = uncorrected if done == 0 else trace(corrected, only(frames), reach, directions)
        corrected = replace(corrected, motion=pin(correct_drift(corrected, sources, frames)))
    filled = _roughly_filled(shot, uncorrected) if refill else shot.frames
    return uncorrected, trace(replace(shot, frames=filled, motion=corrected.motion), only(targets), reach, directions)


def _roughly_filled(shot: Shot, sources: Sequence[PastAndFuture]) -> Tensor:
    """The frames with these sources' colours in their holes.

    A chain ends at a hole's rim, where interpolation also reads pixels inside. These are truer than a smooth fill.
    """
    frames = shot.frames.clone()
    for frame, hole, sides in zip(frames.flatten(2), shot.holes.flatten(1), sources, strict=True):
        pixels, mix = sides[0].pixels, weigh_sources(sides, NEVER, PAPER_EPSILON)
        frame[:, pixels] = torch.lerp(frame[:, pixels], mix.colours, mix.confidence * hole[pixels])
    return frames


def _pin_still_holes(shot: Shot) -> Callable[[Motion], Motion]:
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


class Mix(NamedTuple):
    """The past and the future of N pixels, mixed."""

    colours: Tensor  # (3, N)
    weights: Tensor  # (2, N)
    confidence: Tensor  # (N,)


def weigh_sources(sides: PastAndFuture, reach: int, epsilon: float) -> Mix:
    """The side that is nearer in time, and whose flow is more consistent, counts for more."""
    age = torch.stack([side.frames_away.abs() for side in sides])
    error = torch.stack([side.error for side in sides]) / epsilon
    fade = torch.where(age > 0, ((reach + 1 - age) / FADE).clamp(0, 1), 0)
    weights = fade / (age + FRAMES_PER_EPSILON * error).clamp_min(1)
    confidence = (fade * (2 - error / BROKEN).clamp(0, 1)).amax(0)
    weights = weights / weights.sum(0).clamp_min(1e-20)
    return Mix(weights[0] * sides[0].colours + weights[1] * sides[1].colours, weights, confidence)


def mix_sources(frame: Tensor, hole: Tensor, sides: PastAndFuture, reach: int, epsilon: float) -> Propagated:
    """Fill the hole (H, W) of a frame (3, H, W) with a mix of the past and the future, in the frame's own light."""

    def scatter(values: Tensor, onto: Tensor) -> Tensor:
        return onto.flatten(-2).index_copy(-1, sides[0].pixels, values).unflatten(-1, size_of(frame))

    colours, weights, confidence = weigh_sources(sides, reach, epsilon)
    fetched = scatter(colours, frame)
    known = scatter(confidence, torch.zeros_like(frame[0]))
    # The light changes over time. The ring shows by how much.
    fetched = fetched + sphere.interpolate(frame - fetched, (known * ~hole)[None], power=3)
    layers = tuple(zip(sides, weights * confidence, strict=True))
    return Propagated(torch.where(hole, fetched, frame), torch.where(hole, known, 1), layers)


def correct_drift(shot: Shot, sources: Sequence[PastAndFuture], measured: Sequence[int] = ()) -> Motion:
    """The shot's motion, corrected inside the holes so that the `sources` found along it agree better.

    If the flow falls short by δ a frame, what comes from a frames before lies a·δ to one side, and what
    comes from b frames after lies b·δ to the other. So the two fetched pictures differ by (a + b)·δ, and
    on the ring round the hole each differs from the real frame by its own share.

    If only some frames are `measured`, with the first and the last among them, δ is interpolated between those.
    """
    size, measured = size_of(shot.motion.forward), measured or range(len(sources))

    def drift(t: int) -> Tensor:
        equations = sphere.shepard_filter(_drift_equations(shot.frames[t], shot.holes[t], *sources[t]), core=2)
        return sphere.resize(lucas_kanade.solve(lucas_kanade.with_prior(equations, DRIFT_DAMPING)), size)

    found = parallel_map(drift, measured)
    between = [
        torch.lerp(first, second, (t - start) / (stop - start))
        for (start, stop), (first, second) in zip(pairwise(measured), pairwise(found), strict=True)
        for t in range(start, stop)
    ]
    delta = torch.stack([*between, found[-1]]) * sphere.resize(shot.holes[:, None], size)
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
