"""RomniStereo (Jiang et al., 2024): blend four swept views into two, and refine their match as RAFT-Stereo does."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...sphere import Sweep
from .matching import INDICES, RigArchitecture, RigMethod, Unary, lowest, match_logits, matching_loss, unit_features
from .outlines import Outlines
from .recurrent import LEVELS, Pyramid, Refiner, sequence_loss

RADIUS = 4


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
        inputs, count = volumes.flatten(1, 2), 2 * volumes.shape[2]
        weight = self.hidden.weight.expand(len(inputs), -1, -1)
        hidden = torch.baddbmm(self.hidden.bias[:, None], weight[..., :count], inputs)
        if self.embedding:
            hidden = hidden.baddbmm_(weight[..., count:], place.flatten(1, 2))
        logit = torch.baddbmm(self.out.bias, self.out.weight.expand(len(inputs), -1, -1), hidden.relu_())
        return torch.lerp(
            seen[:, 0], (4 * logit).sigmoid(), seen[:, 0] * seen[:, 1]
        )  # a camera that sees nothing gets no share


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
        self.trains_matching = design.matching_loss or design.warm_start
        self.outlines = Outlines() if design.outlines else None

    def match(self, views: Tensor, sweep: Sweep) -> Matched:
        features = unit_features(self.unary, views)
        blends, shares = [], []
        with torch.autocast(views.device.type, enabled=False):
            for first, weighting in enumerate(self.weightings):
                pair = Sweep(*(part[:, first::2] for part in sweep))
                volumes, seen = pair(features[:, first::2]).flatten(3), pair.seen.flatten(3)
                shares.append(weighting(volumes, seen, pair.place.flatten(3)))
                one, other = volumes.unbind(1)
                blends.append(torch.lerp(other, one, shares[-1]))
        both = (sweep.seen[:, 0] + sweep.seen[:, 2]) * (sweep.seen[:, 1] + sweep.seen[:, 3]) > 0
        cells = both.shape[2:]
        correlation = (blends[0] * blends[1]).sum(1).unflatten(1, cells) * both[:, 0]
        return Matched(correlation, blends[0].unflatten(2, cells), torch.cat(shares, 1).unflatten(2, cells))

    def _refined(self, matched: Matched, every: bool) -> tuple[list[Tensor], Tensor | None]:
        correlation, reference, _ = matched
        pyramid = Pyramid(3 * correlation.movedim(1, -1)[..., None, :], RADIUS)
        logits = None if self.sharpness is None else match_logits(correlation, self.sharpness)
        start = torch.zeros_like(correlation[:, 0]) if logits is None else lowest(-logits.detach())

        def context(index: Tensor) -> Tensor:
            nearest = index.round().clamp(0, self.spheres - 1).long()
            return 3 * reference.detach().gather(2, nearest[:, None].expand(-1, reference.shape[1], 1, -1, -1))[:, :, 0]

        indices = self.refiner(start[:, None], pyramid, context, every)
        return [index[:, 0] / (self.spheres - 1) for index in indices], logits

    def iterations(self, views: Tensor, sweep: Sweep) -> list[Tensor]:
        """The nearness after each update."""
        return self._refined(self.match(views, sweep), every=True)[0]

    def updated(self, views: Tensor, sweep: Sweep) -> Tensor:
        """The last of `iterations`."""
        return self._refined(self.match(views, sweep), every=False)[0][-1]

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        nearness = self.updated(views, sweep)
        return self.outlines(views, sweep, nearness) if self.outlines else nearness

    def loss(self, views: Tensor, sweep: Sweep, truth: Tensor) -> dict[str, Tensor]:
        matched = self.match(views, sweep)
        estimates, logits = self._refined(matched, every=True)
        terms = {"index": sequence_loss(estimates, truth) * (INDICES - 1)}
        if self.trains_matching:
            terms["choice"] = matching_loss(match_logits(matched.correlation) if logits is None else logits, truth)
        return terms
