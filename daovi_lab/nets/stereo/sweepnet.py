"""SweepNet (Won, Ryu and Lim, 2019): a 2-D network computes a matching cost for each sphere on its own.

Semi-global matching then makes neighbouring pixels agree.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import sphere
from ...sphere import Sweep
from ..layers import concat
from .matching import DEEP_DILATIONS, BandConv, Residual, RigArchitecture, RigMethod, contrast_and_colour, lowest

SMALL_STEP, JUMP = 0.1, 12.0  # the paper's penalties P1 and P2
UNSEEN = 0.5  # the cost of a cell that no pair sees
AT_ONCE = 4  # spheres


class SweepNet(RigMethod):
    def __init__(self, design: RigArchitecture) -> None:
        super().__init__()
        width, self.spheres = 4 * design.channels, design.spheres
        self.correlates = design.correlation
        self.penalties = design.step_penalty, design.jump_penalty
        self.first = nn.Conv2d(4 if design.colour else 1, width, 5, 2, (2, 0))
        blocks = (Residual(width, each, wraps=True) for each in (DEEP_DILATIONS if design.deep_encoder else (1,)))
        self.siamese = nn.Sequential(nn.ReLU(), *blocks, BandConv(width, width, True))
        self.joint = nn.Sequential(BandConv(2 * width, 2 * width, True), nn.ReLU(), nn.Conv2d(2 * width, width, 1))
        self.head = nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(width, 1, 4, 2, 1))

    def planes(self, views: Tensor) -> Tensor:
        """What is swept (B, 4, 1 or 4, H, W): the local contrast in grey, and perhaps the colours."""
        return contrast_and_colour(views)[:, :, : self.first.in_channels]

    def pair_logits(self, planes: Tensor, sweep: Sweep) -> tuple[Tensor, Tensor]:
        """The logit of a mismatch (B, 4, D, h, w) between each camera and the next, and 1 where both see."""
        swept, seen = (sweep(planes) * sweep.seen).transpose(2, 3).flatten(0, 2), sweep.seen[:, :, 0]
        swept = sphere.pad(swept, 0, 2).contiguous(memory_format=torch.channels_last)
        features = self.siamese(self.first(swept))
        following = features.unflatten(0, seen.shape[:3]).roll(-1, 1).flatten(0, 2)
        pair = (features * following, (features - following).abs()) if self.correlates else (features, following)
        logits = self.head(sphere.pad(self.joint(concat(*pair)), 0, 1))[..., 2:-2]
        return logits.float().reshape(seen.shape), seen * seen.roll(-1, 1)

    def costs(self, views: Tensor, sweep: Sweep) -> Tensor:
        """(B, D, h, w) in 0 to 1: the mean over the pairs that see a cell."""
        planes, costs = self.planes(views), []
        for first in range(0, self.spheres, AT_ONCE):
            logits, both = self.pair_logits(planes, sweep.on(slice(first, first + AT_ONCE)))
            costs.append(((logits.sigmoid() * both).sum(1) + 1e-3 * UNSEEN) / (both.sum(1) + 1e-3))
        return torch.cat(costs, 1)

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        return lowest(semi_global(self.costs(views, sweep), *self.penalties)) / (self.spheres - 1)

    def loss(self, views: Tensor, sweep: Sweep, truth: Tensor) -> dict[str, Tensor]:
        """Tell matches from mismatches, on the spheres that hold most of the scene."""
        index = truth * (self.spheres - 1)
        held = torch.bincount(index.nan_to_num(-1).round().long().flatten() + 1, minlength=self.spheres + 1)[1:]
        spheres = torch.searchsorted(held.cumsum(0), held.sum() * truth.new_tensor([0.1, 0.35, 0.65, 0.9]))
        logits, both = self.pair_logits(self.planes(views), sweep.on(spheres))
        miss = (index[:, None, None] - spheres.view(-1, 1, 1)).abs()
        right, wrong = both * (miss < 0.6), both * (miss > 1.2)
        return {
            "match": (F.softplus(logits) * right).sum() / right.sum().clamp_min(1),
            "mismatch": (F.softplus(-logits) * wrong).sum() / wrong.sum().clamp_min(1),
        }


def semi_global(costs: Tensor, small_step: float = SMALL_STEP, jump: float = JUMP) -> Tensor:
    """The sum (B, D, h, w) over eight directions of the cheapest path to each cell (Hirschmüller, 2008).

    A path pays `small_step` to change by one sphere, and `jump` for more. Paths cross the seam.
    """

    def onward(paths: Tensor) -> Tensor:
        paths = paths - paths.amin(-1, keepdim=True)
        beside = F.pad(paths, (1, 1), value=jump)
        return torch.minimum(paths, torch.minimum(beside[..., :-2], beside[..., 2:]) + small_step).clamp_max(jump)

    costs = costs.permute(2, 3, 0, 1).contiguous()  # (h, w, B, D)
    total, (height, width) = torch.zeros_like(costs), costs.shape[:2]
    paths = costs.new_zeros(2, 3, *costs.shape[1:])  # down and up; to the left, straight and to the right
    for row in range(height):
        moved = torch.stack([paths[:, slant].roll(slant - 1, 1) for slant in range(3)], 1)
        paths = onward(moved) + costs[[row, -1 - row], None]
        total[row] += paths[0].sum(0)
        total[-1 - row] += paths[1].sum(0)
    paths = costs.new_zeros(2, height, *costs.shape[2:])
    for column in range(-width, width):  # a row is a circle: the first time round only lets the path forget its start
        right, left = column % width, (-1 - column) % width
        paths = onward(paths) + torch.stack([costs[:, right], costs[:, left]])
        if column >= 0:
            total[:, right] += paths[0]
            total[:, left] += paths[1]
    return total.permute(2, 3, 0, 1)
