"""The small network that completes flow or depth in a hole, by mixing candidates."""

import math
from typing import Literal, NamedTuple

from torch import Tensor, nn

from ..sphere import size_of
from .architecture import FamilyArchitecture
from .layers import SphereConv, activate, concat, upsample

Field = Literal["flow", "depth"]
CANDIDATES = {"flow": 11, "depth": 4}  # `motion.candidates` lists them
WIDTHS = {"flow": 32, "depth": 16}


class CompletionArchitecture(FamilyArchitecture):
    """A completion network has no sizes to set."""

    network: Literal["flow-completion", "depth-completion"] = "flow-completion"


def mixing_weights(logits: Tensor, dim: int, keep: float) -> Tensor:
    """How far to move from a first estimate towards each of K candidates, given a logit for each along `dim`.

    It is a softmax in which the first estimate has the logit `keep`, minus that softmax's value at zero logits.
    So a network whose output is zero changes nothing, and a trained one cannot go far past any candidate.
    """
    odds = logits.float().clamp_max(30).exp()
    return odds / (odds.sum(dim, keepdim=True) + math.exp(keep)) - 1 / (logits.shape[dim] + math.exp(keep))


class Candidates(NamedTuple):
    """What a field might be inside the holes of N frames."""

    interpolated: Tensor  # (N, C, h, w)
    others: Tensor  # (N, K, C, h, w): each minus `interpolated`
    cues: Tensor  # (N, 3 K + 2, h, w): evidence of which to believe


class Completion(nn.Module):
    """A U-Net of three levels. Untrained, it returns the interpolated field."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field, width = field, WIDTHS[field]
        self.read = nn.Conv2d(3 * CANDIDATES[field] + 2, width, 1)
        self.down = nn.ModuleList(SphereConv(width, width, stride=stride) for stride in (1, 2, 2))
        self.bottom = SphereConv(width, width)
        self.up = nn.ModuleList(SphereConv(2 * width, width) for _ in range(2))
        self.choose = SphereConv(width, CANDIDATES[field], gain=0)

    def forward(self, candidates: Candidates) -> Tensor:
        """What to add (N, C, h, w) to the interpolated field."""
        levels = [activate(self.read(concat(candidates.cues)))]
        for layer in self.down:
            levels.append(activate(layer(levels[-1])))
        features = activate(self.bottom(levels.pop()))
        for layer in self.up:
            skipped = levels.pop()
            features = activate(layer(concat(upsample(features, size_of(skipped), True), skipped)))
        return (mixing_weights(self.choose(features), 1, keep=2.5)[:, :, None] * candidates.others).sum(1)
