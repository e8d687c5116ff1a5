"""Run the blend network over a shot. Its training prepares examples with the same code."""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support.threads import MAX_WORKERS, parallel_map
from ..inpainting.daovi import flow_and_validity
from ..inpainting.staged import Pairs, Staged, complete_flow_and_depth
from ..nets import BlendInputs, BlendNet, feature_size, in_holes
from ..sphere import size_of
from .candidates import Findings, candidates_and_cues, with_blend_weights
from .chain import Shot, frames_hidden, sources_in_place
from .fill import SteadyFill
from .propagate import DRIFT_PASSES, Propagated, find_sources, mix_sources
from .windows import MAX_REACH

RECEPTIVE_FIELD = 24  # rows that the convolutions reach, and so the margin of a crop
STRIDE = 4  # of the encoder: a crop begins and ends on its grid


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
        downsampled: bool = False,
        passes: int = DRIFT_PASSES,
    ) -> None:
        """Stage frames (T, 3, H, W) that have a smooth fill in their holes, with the flow measured between each two.

        `depth` is a measurement (T, 2, h, w) to use in place of the one from motion. `downsampled` is as in `Shot`.
        """
        self.network, self.design = network, network.design
        self.targets, self.reach = targets or range(len(frames)), reach
        self.epsilon = self.design.epsilon if self.design.geodesic else math.inf
        self.motion, self.depth = complete_flow_and_depth(network, frames, pairs, depth)
        self.shot = Shot(frames, holes, self.motion, downsampled)
        self.hidden = frames_hidden(holes)

        # With GFCIP switched off, no chain reaches another frame.
        self.uncorrected, self.traced = find_sources(self.shot, self.targets, reach if self.design.gfcip else 0, passes)
        mixed = parallel_map(
            lambda t: mix_sources(frames[t], holes[t], self.traced[t], reach, self.epsilon), self.targets
        )
        filled = (fill or SteadyFill()).finish_each(mixed, self.targets, self.motion)
        self.propagated = dict(zip(self.targets, mixed, strict=True))
        self.filled = dict(zip(self.targets, filled, strict=True))

    def inputs(self, times: Sequence[int]) -> BlendInputs:
        """The frames `times` as a batch of one clip."""
        return self._inputs_in(range(self.shot.holes.shape[1]), times, [self._findings(t) for t in times])

    def run(self) -> Iterator[tuple[Propagated, Tensor]]:
        """For each target, what went into the network and the finished frame (3, H, W)."""
        length = self.design.local_frames
        chunks = [self.targets[first : first + length] for first in range(0, len(self.targets), length)]
        for first in range(0, len(chunks), MAX_WORKERS):
            for results in parallel_map(self._blend, chunks[first : first + MAX_WORKERS]):
                yield from results

    def _findings(self, t: int) -> Findings:
        own, traced = self.filled[t], self.traced[t]
        in_place = sources_in_place(self.shot, t, traced[0].pixels, self.hidden[:, t], self.reach)
        neighbours = (self.filled.get(t - 1, own) + self.filled.get(t + 1, own)) / 2
        return Findings(self.propagated[t], own, self.shot.holes[t], traced, self.uncorrected[t], in_place, neighbours)

    def _inputs_in(self, rows: range, times: Sequence[int], findings: Sequence[Findings]) -> BlendInputs:
        """The inputs with their pictures cropped to `rows`, which hold the holes."""
        crop = slice(rows.start, rows.stop)
        holes = self.shot.holes[list(times), crop]
        candidates, cues = zip(*(candidates_and_cues(each, self.reach, self.epsilon) for each in findings), strict=True)
        clip = BlendInputs(
            frames=torch.stack([each.filled[:, crop] for each in findings]),
            holes=holes,
            unfilled=torch.stack([1 - each.propagated.known[crop] for each in findings]),
            to_next=torch.stack([self._flow(t, t + 1) for t in times]),
            to_previous=torch.stack([self._flow(t, t - 1) for t in times]),
            depth=self.depth[list(times)],
            candidates=in_holes(torch.cat(candidates), holes),
            cues=in_holes(torch.cat(cues), holes),
        )
        return BlendInputs(*(field[None] for field in clip))

    def _flow(self, t: int, other: int) -> Tensor:
        """The flow to a neighbour in feature pixels, and its validity: (3, h, w)."""
        size = feature_size(size_of(self.shot.frames))
        if not 0 <= other < len(self.shot.frames) or not self.design.odafp:
            return self.depth.new_zeros(3, *size)
        return flow_and_validity(self.design, *self.motion.between(t, other), size)

    @torch.no_grad()
    def _blend(self, times: range) -> list[tuple[Propagated, Tensor]]:
        findings, holes = [self._findings(t) for t in times], self.shot.holes[list(times)]
        rows, device = self._rows_to_blend(holes), next(self.network.parameters()).device
        inputs = BlendInputs(*(field.to(device) for field in self._inputs_in(rows, times, findings)))
        frames, blend_weights, sharpness = (field[0].to(holes.device) for field in self.network(inputs))
        if len(rows) < holes.shape[1]:
            margins = (0, 0, rows.start, holes.shape[1] - rows.stop)
            frames = F.pad(frames, margins).where(holes[:, None], torch.stack([each.filled for each in findings]))
            blend_weights, sharpness = F.pad(blend_weights, margins), F.pad(sharpness, margins)
        if self.shot.downsampled:
            return list(zip(map(with_blend_weights, findings, blend_weights, sharpness), frames, strict=True))
        return [(each.propagated, frame) for each, frame in zip(findings, frames, strict=True)]

    def _rows_to_blend(self, holes: Tensor) -> range:
        """A network of convolutions alone sees only so far from the holes (T, H, W), and can skip the other rows."""
        height, used = holes.shape[1], holes.any(2).any(0).nonzero()
        if self.design.odafp or self.design.transformer or len(used) == 0:
            return range(height)
        first_cell = (int(used[0]) - RECEPTIVE_FIELD) // STRIDE
        last_cell = (int(used[-1]) + RECEPTIVE_FIELD) // STRIDE
        return range(max(first_cell * STRIDE, 0), min((last_cell + 1) * STRIDE, height))
