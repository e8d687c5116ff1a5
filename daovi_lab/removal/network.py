"""Run the blend network over a shot. Its training prepares examples with the same code."""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support.threads import MAX_WORKERS, parallel_map
from ..inpainting.daovi import flow_and_validity
from ..inpainting.staged import Pairs, Staged, complete_flow_and_depth
from ..nets import BlendInputs, BlendNet, feature_size, in_holes
from ..sphere import size_of
from .chain import frames_hidden, stand_still
from .fill import SteadyFill
from .offers import Choices, make_offers, mixed_patch
from .propagate import DRIFT_PASSES, blend, follow
from .shot import Patch, Shot
from .windows import MAX_REACH

RECEPTIVE_FIELD = 24  # rows that the convolutions reach, and so the margin of a crop


class BlendStaged(Staged):
    """A shot after all that comes before the blend network: `propagate`'s result, and the other candidates."""

    def __init__(
        self,
        network: BlendNet,
        frames: Tensor,
        holes: Tensor,
        pairs: Pairs,
        *,
        depth: Tensor | None = None,
        targets: range | None = None,
        reach: int = MAX_REACH,
        fill: SteadyFill | None = None,
        corners: bool = False,
        passes: int = DRIFT_PASSES,
    ) -> None:
        """Stage frames (T, 3, H, W), as `sizes.smoothed` leaves them, with the motion measured between each two.

        `depth` is a measurement (T, 2, h, w) to use in place of the one from motion. `corners` prepares the
        patches for pasting into larger frames.
        """
        self.network, self.design, self.size = network, network.design, feature_size(size_of(frames))
        self.targets, self.reach, self.corners = targets or range(len(frames)), reach, corners
        self.motion, self.depth = complete_flow_and_depth(network, frames, pairs, depth)
        self.shot = Shot(frames, holes, self.motion)
        self._propagate(fill or SteadyFill(), passes)

    def _propagate(self, fill: SteadyFill, passes: int) -> None:
        """`propagate`'s result for the targets. With GFCIP off, no chain reaches any frame."""
        shot, self.tolerance = self.shot, self.design.epsilon if self.design.geodesic else math.inf
        reach = self.reach if self.design.gfcip else 0
        self.uncorrected, self.traced = follow(shot, self.targets, reach, corners=self.corners, passes=passes)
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

    def inputs(self, times: Sequence[int], choices: Sequence[Choices] = (), rows: range | None = None) -> BlendInputs:
        """The frames `times` as a batch of one clip. Their `choices` are made here unless given.

        `rows`, which hold the holes, crop the pictures for a network that has no ODAFP.
        """
        crop = slice(rows.start, rows.stop) if rows else slice(None)
        holes, depth = self.shot.holes[list(times), crop], self.depth[list(times)]
        frames = torch.stack([self.finished[t][:, crop] for t in times])
        made = (make_offers(each, self.reach, self.tolerance) for each in choices or map(self.choices, times))
        candidates, cues = (in_holes(torch.cat(parts), holes) for parts in zip(*made, strict=True))
        unfilled = torch.stack([1 - self.patches[t].known[crop] for t in times])
        to_next, to_previous = (torch.stack([self._flow(t, t + step) for t in times]) for step in (1, -1))
        fields = (frames, holes, unfilled, to_next, to_previous, depth, candidates, cues)
        return BlendInputs(*(field[None] for field in fields))

    def _flow(self, t: int, other: int) -> Tensor:
        """The flow to a neighbour in feature pixels, and its validity: (3, h, w)."""
        if not 0 <= other < len(self.shot.frames) or not self.design.odafp:
            return self.depth.new_zeros(3, *self.size)
        return flow_and_validity(self.design, *self.motion.between(t, other), self.size)

    def run(self) -> Iterable[tuple[Patch, Tensor]]:
        """For each target, its patch and the finished frame (3, H, W)."""
        length = self.design.local_frames
        chunks = [self.targets[first : first + length] for first in range(0, len(self.targets), length)]
        batches = (chunks[first : first + MAX_WORKERS] for first in range(0, len(chunks), MAX_WORKERS))
        return (frame for batch in batches for chunk in parallel_map(self._blend, batch) for frame in chunk)

    @torch.no_grad()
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
        return range(
            max(int(used[0]) - RECEPTIVE_FIELD, 0) // 4 * 4, min((int(used[-1]) + RECEPTIVE_FIELD) // 4 * 4 + 4, height)
        )
