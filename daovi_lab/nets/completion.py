"""The small network that completes flow or depth in a hole, by choosing among guesses."""

from typing import Literal, NamedTuple

from torch import Tensor, nn

from ..sphere import size_of
from .layers import SphereConv, activate, enlarge, join, shares_from

Field = Literal["flow", "depth"]
GUESSES = {"flow": 11, "depth": 4}  # `motion.guesses` lists them
WIDTHS = {"flow": 32, "depth": 16}


class Guesses(NamedTuple):
    """What a field might be inside the holes of N frames."""

    interpolated: Tensor  # (N, C, h, w)
    others: Tensor  # (N, K, C, h, w): each minus `interpolated`
    cues: Tensor  # (N, 3 K + 2, h, w): evidence of which to believe


class Completion(nn.Module):
    """A U-Net of three levels. Untrained, it returns the interpolated field."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field, width = field, WIDTHS[field]
        self.read = nn.Conv2d(3 * GUESSES[field] + 2, width, 1)
        self.down = nn.ModuleList(SphereConv(width, width, stride=stride) for stride in (1, 2, 2))
        self.bottom = SphereConv(width, width)
        self.up = nn.ModuleList(SphereConv(2 * width, width) for _ in range(2))
        self.choose = SphereConv(width, GUESSES[field], gain=0)

    def forward(self, guesses: Guesses) -> Tensor:
        """What to add (N, C, h, w) to the interpolated field."""
        levels = [activate(self.read(join(guesses.cues)))]
        for layer in self.down:
            levels.append(activate(layer(levels[-1])))
        features = activate(self.bottom(levels.pop()))
        for layer in self.up:
            skipped = levels.pop()
            features = activate(layer(join(enlarge(features, size_of(skipped), True), skipped)))
        return (shares_from(self.choose(features), 1, keep=2.5)[:, :, None] * guesses.others).sum(1)
