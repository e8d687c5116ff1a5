"""Run the blend network over a shot. Its training prepares examples with the same code."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._support.threads import MAX_WORKERS, batches, parallel_map
from ..inpainting.daovi import flow_and_validity
from ..inpainting.staged import Pairs, Staged, complete_flow_and_depth
from ..motion import complete
from ..nets import OFFERS, BlendInputs, BlendNet, feature_size
from .chains import Shot, frames_hidden, joined, sources_in_place
from .completion import complete_with_planes
from .cues import Findings, candidates_and_cues
from .fill import SteadyFill
from .method import MAX_REACH, QUALITIES, Quality
from .propagate import Propagated, find_sources, mix_sources

SPARSE = ("candidates", "cues")  # the inputs that have a row for each hidden pixel
_WITH_SOURCES = [OFFERS.index(name) for name in ("past", "future", "still past", "still future")]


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
        quality: Quality | None = None,
    ) -> None:
        """Stage frames (T, 3, H, W) that have a smooth fill in their holes, with the flow measured between each two.

        `depth` is a measurement (T, 2, h, w) to use in place of the one from motion. `downsampled` is as in `Shot`.
        With no `quality`, drift is corrected as in training.
        """
        self.network, self.design = network, network.design
        self.targets, self.reach = targets or range(len(frames)), reach
        self.epsilon = self.design.epsilon if self.design.geodesic else math.inf
        quality = quality or QUALITIES["standard" if self.design.pointwise else "full"]
        completion = complete_with_planes if self.design.pointwise else complete  # as it was trained
        self.motion, self.depth = complete_flow_and_depth(network, frames, pairs, depth, completion)
        self.shot = Shot(frames, holes, self.motion, downsampled)
        self.hidden = frames_hidden(holes)

        # With GFCIP switched off, no chain reaches another frame.
        self.uncorrected, self.traced = find_sources(
            self.shot, self.targets, reach if self.design.gfcip else 0, quality.drift
        )
        mixed = mix_sources(self.shot, self.targets, self.traced, reach, self.epsilon)
        filled = (fill or SteadyFill(fitted=self.design.pointwise)).finish_each(mixed, self.targets, self.motion)
        self.propagated = dict(zip(self.targets, mixed, strict=True))
        self.filled = dict(zip(self.targets, filled, strict=True))

    def inputs(self, times: Sequence[int]) -> BlendInputs:
        """The frames `times` as a batch of one clip."""
        parts = [self._inputs_of(batch, self._findings(batch)) for batch in batches(times, self.shot.size)]
        fields = zip(BlendInputs._fields, zip(*parts, strict=True), strict=True)
        return BlendInputs(*(torch.cat(field, 0 if name in SPARSE else 1) for name, field in fields))

    def run(self) -> Iterator[tuple[Propagated, Tensor]]:
        """For each target, what went into the network and the finished frame (3, H, W)."""
        if self.design.pointwise:
            chunks = batches(self.targets, self.shot.size)
        else:
            length = self.design.local_frames
            chunks = [self.targets[first : first + length] for first in range(0, len(self.targets), length)]
        for first in range(0, len(chunks), MAX_WORKERS):
            for results in parallel_map(self._blend, chunks[first : first + MAX_WORKERS]):
                yield from results

    def _findings(self, times: range) -> Findings:
        part, filled, propagated = slice(times.start, times.stop), self.filled, [self.propagated[t] for t in times]
        traced = joined(self.traced[part], self.shot.size)
        before, after = filled.get(times.start - 1, filled[times[0]]), filled.get(times.stop, filled[times[-1]])
        padded = torch.stack([before, *(filled[t] for t in times), after], 1)
        return Findings(
            filled=padded[:, 1:-1].contiguous(),
            known=torch.stack([each.known for each in propagated]),
            holes=self.shot.holes[part],
            traced=traced,
            weights=torch.stack([torch.cat([each.layers[side][1] for each in propagated]) for side in (0, 1)]),
            uncorrected=joined(self.uncorrected[part], self.shot.size),
            in_place=sources_in_place(self.shot, times, traced[0].pixels, self.hidden, self.reach),
            neighbours=torch.lerp(padded[:, :-2], padded[:, 2:], 0.5),
        )

    def _inputs_of(self, times: range, found: Findings) -> BlendInputs:
        candidates, cues = candidates_and_cues(found, self.reach, self.epsilon)
        return BlendInputs(
            frames=found.filled.transpose(0, 1)[None],
            holes=found.holes[None],
            unfilled=1 - found.known[None],
            to_next=torch.stack([self._flow(t, t + 1) for t in times])[None],
            to_previous=torch.stack([self._flow(t, t - 1) for t in times])[None],
            depth=self.depth[None, times.start : times.stop],
            candidates=candidates,
            cues=cues,
        )

    def _flow(self, t: int, other: int) -> Tensor:
        """The flow to a neighbour in feature pixels, and its validity: (3, h, w)."""
        size = feature_size(self.shot.size)
        if not 0 <= other < len(self.shot.frames) or not self.design.odafp:
            return self.depth.new_zeros(3, *size)
        return flow_and_validity(self.design, *self.motion.between(t, other), size)

    @torch.no_grad()
    def _blend(self, times: range) -> list[tuple[Propagated, Tensor]]:
        found, device = self._findings(times), next(self.network.parameters()).device
        inputs = BlendInputs(*(field.to(device) for field in self._inputs_of(times, found)))
        frames, shares, sharpness = (field[0].cpu() for field in self.network(inputs))
        if self.shot.downsampled:
            return list(zip(self._with_shares(times, found, shares, sharpness), frames, strict=True))
        return [(self.propagated[t], frame) for t, frame in zip(times, frames, strict=True)]

    def _with_shares(self, times: range, found: Findings, shares: Tensor, sharpness: Tensor) -> Iterator[Propagated]:
        """The propagated frames, with layers that give a larger frame the fine detail of the network's mix.

        `shares` (B, K, H, W) and `sharpness` (B, H, W) are the network's. Candidates with no source of their own were
        made from the same frames as `propagate`'s result, and take its detail.
        """
        exists = torch.stack([side.frames_away != 0 for side in (*found.traced, *found.in_place)])
        weights = found.at_pixels(shares.transpose(0, 1))[_WITH_SOURCES] * exists
        weights[:2] += found.weights * (1 - weights.sum(0))
        weights *= found.at_pixels(sharpness).clamp_max(1)
        pixels = [self.traced[t][0].pixels for t in times]
        in_place = zip(*(side.split(pixels) for side in found.in_place), strict=True)
        for t, still, own in zip(times, in_place, weights.split(list(map(len, pixels)), 1), strict=True):
            yield replace(self.propagated[t], layers=tuple(zip((*self.traced[t], *still), own, strict=True)))
