"""The paper's method, from frames to frames: GFCIP, and then the network (Figure 2).

Here time is the first dimension: frames are (T, ..., 3, H, W), where ... may be a batch of clips.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import sphere
from ..motion import Motion, to_pixels
from ..nets import Architecture, Inpainter, InpainterArchitecture, Inputs, feature_size
from ..sphere import Size, size_of
from .gfcip import gfcip, is_consistent

REFERENCE_STRIDE = 10  # every tenth frame can be a reference frame

Fill = Callable[[Tensor, Tensor, Motion], Tensor]  # does the job of `first_fill`: from a clip's X′, M̂ and motion


class Inpainted(NamedTuple):
    frames: Tensor  # (T, 3, H, W): outside the holes, the pixels that were given
    unfilled: Tensor  # (T, H, W): M̂, 1 where GFCIP found no colour, so that the network had to


@torch.no_grad()
def daovi(
    network: Inpainter,
    frames: Tensor,
    holes: Tensor,
    motion: Motion,
    depth: Tensor | None = None,
    targets: range | None = None,
    fill: Fill | None = None,
) -> Inpainted:
    """Fill the `holes` (T, H, W) of `frames` (T, 3, H, W), which are in 0 to 1.

    `motion` is the completed flow, as from `motion.estimate_motion`. `depth` (T, 2, h, w) is the completed depth,
    as from `motion.complete_depth`; without it the network is told that depth is unknown. `targets` are the
    frames to return, by default all. `fill` replaces `first_fill`.
    """
    assert isinstance(network.design, Architecture)
    targets = targets or range(len(frames))
    inputs = prepare_inputs(network.design, frames, holes, motion, depth, fill)
    return Inpainted(paint(network, inputs, targets), inputs.unfilled[0, list(targets)])


def prepare_inputs(
    design: Architecture,
    frames: Tensor,
    holes: Tensor,
    motion: Motion,
    depth: Tensor | None = None,
    fill: Fill | None = None,
) -> Inputs:
    """All that comes before the encoder, for one clip. The result is a batch of that one clip."""
    size = feature_size(size_of(frames))
    frames, unfilled = propagate_images(design, frames, holes, motion)
    to_next, to_previous = feature_flows(design, motion, size)
    depth = frames.new_zeros(len(frames), 2, *size) if depth is None else sphere.resize(depth, size)
    start = fill(frames, unfilled, motion) if fill else first_fill(design, frames, unfilled)
    fields = (start, holes, unfilled.float(), to_next, to_previous, depth)
    return Inputs(*(field[None] for field in fields))


def propagate_images(design: Architecture, frames: Tensor, holes: Tensor, motion: Motion) -> tuple[Tensor, Tensor]:
    """X′ (T, ..., 3, H, W) and M̂ (T, ..., H, W): the frames after GFCIP, and what it could not fill."""
    if not design.gfcip:
        return frames, holes
    result = gfcip(frames, holes, motion, design.epsilon, design.consistency)
    return result.frames, result.unfilled


def first_fill(design: Architecture, frames: Tensor, unfilled: Tensor) -> Tensor:
    """Frames (..., 3, H, W) with something in the `unfilled` pixels (..., H, W), for the network to start from.

    In the paper that is mid grey, which is 0 to the network. The `residual` form starts from a smooth fill.
    """
    known = ~unfilled.unsqueeze(-3)
    return sphere.fill_smoothly(frames * known, known) if design.residual else frames.where(known, 0.5)


def flow_and_validity(design: InpainterArchitecture, forward: Tensor, backward: Tensor, size: Size) -> Tensor:
    """What ODAFP reads of a flow (..., 3, H, W) and the flow back, at the features' `size`: (..., 3, h, w).

    The first two channels are the flow in feature pixels. The third is V: 1 where the two flows are consistent.
    """
    forward, backward = sphere.resize(forward, size), sphere.resize(backward, size)
    valid = is_consistent(forward, backward, design.epsilon, design.consistency)
    return torch.cat([to_pixels(forward), valid.unsqueeze(-3).float()], -3)


def feature_flows(design: Architecture, motion: Motion, size: Size) -> tuple[Tensor, Tensor]:
    """`flow_and_validity` from each frame to the next, and to the previous: both (T, ..., 3, h, w)."""
    steps, *batch = motion.forward.shape[:-3]
    none = motion.forward.new_zeros(1, *batch, 3, *size)  # the last frame has no next, and the first no previous
    if not (design.odafp and steps):
        zeros = none.expand(steps + 1, *none.shape[1:])
        return zeros, zeros
    to_next = flow_and_validity(design, motion.forward, motion.backward, size)
    to_previous = flow_and_validity(design, motion.backward, motion.forward, size)
    return torch.cat([to_next, none]), torch.cat([none, to_previous])


def paint(network: Inpainter, inputs: Inputs, targets: range) -> Tensor:
    """The finished frames `targets` (N, 3, H, W) of the one clip in `inputs`.

    A clip is too long for one forward pass. As in ProPainter, each pass takes some consecutive *local* frames and some
    *reference* frames from elsewhere. The passes overlap by half, and their results are averaged.
    """
    design, count = network.design, inputs.frames.shape[1]
    assert isinstance(design, Architecture)
    length = min(design.test_local_frames or design.local_frames, count)
    references = design.reference_frames if design.test_reference_frames is None else design.test_reference_frames

    results: list[list[Tensor]] = [[] for _ in range(count)]
    for first in sorted({min(t, count - length) for t in targets[:: max(length // 2, 1)]}):
        local = range(first, first + length)
        times = [*local, *reference_frames(local, count)[:references]]
        painted = network(select_frames(inputs, times), length).frames[0]
        for t, frame in zip(local, painted, strict=False):
            results[t].append(frame)

    means = torch.stack([torch.stack(results[t]).mean(0) for t in targets]).clamp(0, 1)
    given = select_frames(inputs, targets)
    return means.where(given.holes[0, :, None], given.frames[0])


def reference_frames(local: range, count: int) -> list[int]:
    """Every tenth frame of a clip of `count` frames that is not among the `local` ones, nearest first."""
    middle = local[len(local) // 2]
    return sorted((t for t in range(0, count, REFERENCE_STRIDE) if t not in local), key=lambda t: abs(t - middle))


def select_frames(inputs: Inputs, times: Sequence[int]) -> Inputs:
    """The frames `times` of each clip."""
    return Inputs(*(field[:, list(times)] for field in inputs))
