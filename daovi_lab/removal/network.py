"""Run a network over a shot. Training prepares its examples with the same code."""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import motion, sphere
from .._support.threads import MAX_WORKERS, parallel_map
from ..inpainting.gfcip import gfcip
from ..motion import Measured, Motion, Survey
from ..nets import Inpainter, Inputs, feature_size, in_holes
from ..sphere import size_of
from .chain import frames_hidden, stand_still
from .fill import SteadyFill
from .offers import Choices, make_offers, mixed_patch
from .propagate import DRIFT_PASSES, blend, follow
from .shot import Patch, Shot
from .windows import MAX_REACH

SIGHT = 24  # rows
REFERENCE_STRIDE = 10  # frames between references


class Staged:
    """A shot after all that comes before the encoder: flow completion, depth and image propagation."""

    def __init__(
        self,
        network: Inpainter,
        frames: Tensor,
        holes: Tensor,
        pairs: Sequence[tuple[Measured, Measured]],
        targets: range | None = None,
        depth: Tensor | None = None,
        epsilon: float | None = None,
        reach: int = MAX_REACH,
        fill: SteadyFill | None = None,
        *,
        corners: bool = False,
        passes: int = DRIFT_PASSES,
    ) -> None:
        """Stage frames (T, 3, H, W), as `sizes.smoothed` leaves them, with the motion measured between each two.

        `depth` is a measurement (T, 2, h, w) to use in place of the one from motion. `corners` prepares the
        patches for pasting into larger frames.
        """
        self.network, self.design, self.size = network, network.design, feature_size(size_of(frames))
        self.targets, self.reach, self.corners = targets or range(len(frames)), reach, corners
        self.epsilon = epsilon or self.design.epsilon
        flows, self.depth = self._geometry(frames, pairs, depth)
        self.shot = Shot(frames, holes, flows)
        if self.design.blends:
            self._propagate(fill or SteadyFill(), passes)
        elif self.design.gfcip:
            result = gfcip(frames, holes, flows, self.epsilon, "geodesic" if self.design.geodesic else "euclidean")
            self.patches = {t: _grey(*pair) for t, pair in enumerate(zip(result.frames, result.unfilled, strict=True))}
        else:
            self.patches = {t: _grey(*pair) for t, pair in enumerate(zip(frames, holes, strict=True))}

    def _geometry(
        self, frames: Tensor, pairs: Sequence[tuple[Measured, Measured]], measured: Tensor | None
    ) -> tuple[Motion, Tensor]:
        """The completed motion, and depth (T, 2, h, w) at the size of the features."""
        flows = motion.complete(pairs) if pairs else Motion(frames[:0], frames[:0])
        wants_parallax = self.design.reads_depth and measured is None
        if pairs and (wants_parallax or self.network.flow_completion):
            survey = Survey.of(pairs, flows)
            if self.network.flow_completion:
                flows = motion.refine_motion(flows, survey, self.network.flow_completion)
            if wants_parallax:
                measured = motion.depth_from_motion(survey)
        if measured is None or not self.design.reads_depth:
            return flows, frames.new_zeros(len(frames), 2, *self.size)
        depth = motion.complete_depth(measured, flows.forward, self.network.depth_completion)
        return flows, sphere.resize(depth, self.size)

    def _propagate(self, fill: SteadyFill, passes: int) -> None:
        """`propagate`'s result for the targets. With GFCIP off, no chain reaches any frame."""
        shot, self.tolerance = self.shot, self.epsilon if self.design.geodesic else math.inf
        self.uncorrected, self.traced = follow(
            shot, self.targets, self.reach * self.design.gfcip, corners=self.corners, passes=passes
        )
        self.hidden = frames_hidden(shot.holes)
        patches = parallel_map(
            lambda t: blend(shot.frames[t], shot.holes[t], self.traced[t], self.reach, self.tolerance), self.targets
        )
        self.patches = dict(zip(self.targets, patches, strict=True))
        self.finished = dict(zip(self.targets, fill.finish_each(patches, self.targets, shot.motion), strict=True))

    def choices(self, t: int) -> Choices:
        """What the blend decoder may choose from in frame `t`."""
        own = self.finished[t]
        still = stand_still(self.shot, t, self.traced[t][0].pixels, self.hidden[:, t], self.reach)
        neighbours = (self.finished.get(t - 1, own) + self.finished.get(t + 1, own)) / 2
        return Choices(self.patches[t], own, self.shot.holes[t], self.traced[t], self.uncorrected[t], still, neighbours)

    def inputs(self, times: Sequence[int], choices: Sequence[Choices] = (), rows: range | None = None) -> Inputs:
        """The frames `times` as a batch of one clip. Their `choices` are made here unless given.

        `rows`, which hold the holes, crop the pictures for a network that has no ODAFP.
        """
        crop = slice(rows.start, rows.stop) if rows else slice(None)
        holes, depth = self.shot.holes[list(times), crop], self.depth[list(times)]
        if self.design.blends:
            frames = [self.finished[t][:, crop] for t in times]
            made = (make_offers(each, self.reach, self.tolerance) for each in choices or map(self.choices, times))
            offers, cues = (in_holes(torch.cat(parts), holes) for parts in zip(*made, strict=True))
        else:
            frames = [self.patches[t].image for t in times]
            offers = cues = self.depth.new_zeros(len(times), *size_of(frames[0]), 0)
        unfilled = torch.stack([1 - self.patches[t].known[crop] for t in times])
        links = (torch.stack([self._link(t, t + step) for t in times]) for step in (1, -1))
        return Inputs(*(field[None] for field in (torch.stack(frames), holes, unfilled, *links, depth, offers, cues)))

    def _link(self, t: int, other: int) -> Tensor:
        """The flow to a neighbour in feature pixels, and its validity: (3, h, w)."""
        if not 0 <= other < len(self.shot.frames) or not self.design.odafp:
            return self.depth.new_zeros(3, *self.size)
        there, back = (sphere.resize(flow, self.size) for flow in self.shot.motion.between(t, other))
        if self.design.geodesic:
            valid = motion.geodesic_error(there, back) < self.epsilon
        else:
            valid = motion.euclidean_consistent(there, back)
        return torch.cat([motion.to_pixels(there), valid[None]])

    def run(self) -> Iterable[tuple[Patch, Tensor]]:
        """For each target, its patch and the finished frame (3, H, W)."""
        length = self.design.local_frames
        if self.design.blends:
            chunks = [self.targets[first : first + length] for first in range(0, len(self.targets), length)]
            batches = (chunks[first : first + MAX_WORKERS] for first in range(0, len(chunks), MAX_WORKERS))
            return (frame for batch in batches for chunk in parallel_map(self._blend, batch) for frame in chunk)
        # As in ProPainter, passes overlap by half and are averaged.
        count = len(self.shot.frames)
        firsts = {min(t, max(count - length, 0)) for t in self.targets[:: length // 2]}
        passes = [range(first, min(first + length, count)) for first in sorted(firsts)]
        painted = list(zip(passes, parallel_map(self._paint, passes), strict=True))
        means = (torch.stack([out[t - own[0]] for own, out in painted if t in own]).mean(0) for t in self.targets)
        return [(self.patches[t], mean) for t, mean in zip(self.targets, means, strict=True)]

    def _blend(self, times: range) -> list[tuple[Patch, Tensor]]:
        choices = [self.choices(t) for t in times]
        rows = self._rows_to_blend(times)
        frames, shares, sharpness = (field[0] for field in self.network(self.inputs(times, choices, rows)))
        if len(rows) < len(choices[0].hole):
            margins = (0, 0, rows.start, len(choices[0].hole) - rows.stop)
            holes, own = self.shot.holes[list(times), None], torch.stack([each.finished for each in choices])
            frames, shares, sharpness = (
                F.pad(frames, margins).where(holes, own),
                F.pad(shares, margins),
                F.pad(sharpness, margins),
            )
        patches = map(mixed_patch, choices, shares, sharpness) if self.corners else (each.patch for each in choices)
        return list(zip(patches, frames, strict=True))

    def _rows_to_blend(self, times: range) -> range:
        """A network of convolutions alone sees only so far, and can be spared the rest of the sphere."""
        height, used = self.shot.holes.shape[1], self.shot.holes[list(times)].any(2).any(0).nonzero()
        if self.design.odafp or self.design.transformer or not len(used):
            return range(height)
        return range(max(int(used[0]) - SIGHT, 0) // 4 * 4, min((int(used[-1]) + SIGHT) // 4 * 4 + 4, height))

    def _paint(self, times: range) -> Tensor:
        others = (t for t in range(0, len(self.shot.frames), REFERENCE_STRIDE) if t not in times)
        references = sorted(others, key=lambda t: abs(t - times[len(times) // 2]))[: self.design.reference_frames]
        inputs = self.inputs([*times, *references])
        painted = self.network(inputs, len(times)).frames
        return painted.where(inputs.holes[:, :, None], inputs.frames)[0, : len(times)]


def _grey(frame: Tensor, unfilled: Tensor) -> Patch:
    """What is unfilled goes into the paper's network as zero, which is mid grey."""
    return Patch(frame.where(~unfilled, 0.5), (~unfilled).float())
