"""RomniStereo (Jiang et al., 2024): blend four swept views into two, and refine their match as RAFT-Stereo does."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...sphere import Sweep
from .matching import INDICES, RigArchitecture, RigMethod, Unary, lowest, match_logits, matching_loss, unit_features
from .outlines import OutlineRefiner, candidates_and_cues
from .recurrent import LEVELS, Pyramid, Refiner, State, sequence_loss

RADIUS = 4
LEAD, LEAD_SPAN = 3.0, 3.0  # logits that the last frame's depth is given, and over how many spheres to each side
CONTRADICTED = 3.0  # logits by which another sphere must match better
CUT = 0.25  # the share of contradicted cells above which a frame is not taken to follow the last


class OppositeWeighting(nn.Module):
    """For each cell, the share of one camera against the camera that faces the other way."""

    def __init__(self, channels: int, *, adaptive: bool, embedding: bool) -> None:
        super().__init__()
        self.adaptive, self.embedding = adaptive, embedding
        if adaptive:
            self.hidden, self.out = nn.Linear(2 * channels + 4 * embedding, channels), nn.Linear(channels, 1)

    def forward(self, volumes: Tensor, seen: Tensor, place: Tensor) -> Tensor:
        """From the pair's volumes (B, 2, C, N), and the sweep's `seen` and `place` for them: (B, 1, N)."""
        if not self.adaptive:  # the camera in whose disc the cell lies nearer the middle
            radii = place.square().sum(2, keepdim=True)
            return (radii[:, 0] < radii[:, 1]).float()
        # One perceptron for every cell. Its inputs are not joined first, which would copy them.
        inputs = [*volumes.unbind(1), *(place.unbind(1) if self.embedding else ())]
        weights = self.hidden.weight.expand(len(volumes), -1, -1).split([part.shape[1] for part in inputs], -1)
        hidden = torch.baddbmm(self.hidden.bias[:, None], weights[0], inputs[0])
        for weight, part in zip(weights[1:], inputs[1:], strict=True):
            hidden = hidden.baddbmm_(weight, part)
        logit = torch.baddbmm(self.out.bias, self.out.weight.expand(len(volumes), -1, -1), hidden.relu_())
        # A camera that sees nothing gets no share.
        return torch.lerp(seen[:, 0], (4 * logit).sigmoid(), seen[:, 0] * seen[:, 1])


class Matched(NamedTuple):
    correlation: Tensor  # (B, D, h, w)
    reference: Tensor  # (B, C, D, h, w): front and back, blended
    shares: Tensor  # (B, 2, D, h, w): of the front against the back, and of the right against the left


class RomniStereo(RigMethod):
    stride = 2

    def __init__(self, design: RigArchitecture) -> None:
        super().__init__()
        channels, self.spheres = design.channels, design.spheres
        self.unary = Unary(channels, max(16, 2 * channels), full=True, deep=design.deep_encoder)
        self.weightings = nn.ModuleList(
            OppositeWeighting(channels, adaptive=design.adaptive_weighting, embedding=design.grid_embedding)
            for _ in range(2)
        )
        self.refiner = Refiner(design, 1, LEVELS * (2 * RADIUS + 1), channels, self.stride, wraps=True)
        self.sharpness = nn.Parameter(torch.ones(3)) if design.warm_start else None
        self.outlines = OutlineRefiner() if design.outlines else None
        self.trains_matching = design.matching_loss or design.warm_start
        self.further_iterations = design.further_iterations

    def match(self, views: Tensor, sweep: Sweep) -> Matched:
        swept = sweep(unit_features(self.unary, views))
        blends, shares = [], []
        with torch.autocast(views.device.type, enabled=False):
            for first, weighting in enumerate(self.weightings):
                volumes, seen, place = (part[:, first::2].flatten(3) for part in (swept, sweep.seen, sweep.place))
                shares.append(weighting(volumes, seen, place))
                one, other = volumes.unbind(1)
                blends.append(torch.lerp(other, one, shares[-1]))
        both = (sweep.seen[:, 0] + sweep.seen[:, 2]) * (sweep.seen[:, 1] + sweep.seen[:, 3]) > 0
        cells = both.shape[2:]
        correlation = (blends[0] * blends[1]).sum(1).unflatten(1, cells) * both[:, 0]
        return Matched(correlation, blends[0].unflatten(2, cells), torch.cat(shares, 1).unflatten(2, cells))

    def _updates(self, matched: Matched, start: State, count: int) -> Iterator[State]:
        correlation, reference, _ = matched
        pyramid = Pyramid(3 * correlation.movedim(1, -1)[..., None, :], RADIUS)

        def context(index: Tensor) -> Tensor:
            nearest = index.round().clamp(0, self.spheres - 1).long()
            return 3 * reference.detach().gather(2, nearest[:, None].expand(-1, reference.shape[1], 1, -1, -1))[:, :, 0]

        return self.refiner(start, pyramid, context, count)

    def _nearness(self, state: State) -> Tensor:
        return self.refiner.upsampled(state)[:, 0] / (self.spheres - 1)

    def _logits(self, matched: Matched) -> Tensor:
        """(B, D, h, w). With a warm start the network has learned how widely to average the correlation."""
        return match_logits(matched.correlation, (1, 1, 1) if self.sharpness is None else self.sharpness)

    def _states(self, matched: Matched, logits: Tensor | None = None) -> list[State]:
        """After each update of a frame by itself. It starts at infinity, or warmly at the best match."""
        start = torch.zeros_like(matched.correlation[:, 0])
        if self.sharpness is not None:
            start = lowest(-(self._logits(matched) if logits is None else logits).detach())
        return list(self._updates(matched, State(start[:, None]), self.refiner.iterations))

    def iterations(self, views: Tensor, sweep: Sweep) -> list[Tensor]:
        """The nearness after each update."""
        return list(map(self._nearness, self._states(self.match(views, sweep))))

    def follow(self, views: Tensor, sweep: Sweep, previous: Tensor | None) -> Tensor:
        """The nearness. With the `previous` frame's (B, H, W) it saves time: fewer updates, and no outline stage."""
        matched, logits = self.match(views, sweep), None
        if previous is not None and self.further_iterations:
            logits = self._logits(matched)
            if (start := self._start_from(previous, logits)) is not None:
                *_, last = self._updates(matched, State(start), self.further_iterations)
                return self._nearness(last)
        nearness = self._nearness(self._states(matched, logits)[-1])
        return self.outlines(nearness, views, sweep) if self.outlines else nearness

    def _start_from(self, previous: Tensor, logits: Tensor) -> Tensor | None:
        """The best match (B, 1, h, w), with a lead for the depth of the frame before. None if the scene is another.

        To start from that depth itself would drag outlines behind whatever moves.
        """
        before = previous[:, None, :: self.stride, :: self.stride].nan_to_num().clamp(0, 1) * (self.spheres - 1)
        loss = logits.amax(1, keepdim=True) - logits.gather(1, before.round().long())
        if (loss > CONTRADICTED).float().mean() > CUT:
            return None
        apart = torch.arange(self.spheres, device=logits.device).view(-1, 1, 1) - before
        return lowest(-logits - LEAD * (1 - apart.square_() / LEAD_SPAN**2).clamp_min_(0))[:, None]

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        return self.follow(views, sweep, None)

    def loss(self, views: Tensor, sweep: Sweep, truth: Tensor) -> dict[str, Tensor]:
        matched = self.match(views, sweep)
        logits = self._logits(matched) if self.trains_matching else None
        estimates = list(map(self._nearness, self._states(matched, logits)))
        terms = {"index": sequence_loss(estimates, truth) * (INDICES - 1)}
        if self.outlines:
            evidence = candidates_and_cues(estimates[-1].detach(), views, sweep)
            terms["outlines"] = self.outlines.loss(*evidence, truth) * (INDICES - 1)
        return terms if logits is None else terms | {"choice": matching_loss(logits, truth)}
