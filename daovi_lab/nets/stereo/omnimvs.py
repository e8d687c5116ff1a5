"""OmniMVS (Won, Ryu and Lim, 2019): sweep features, and let a 3-D encoder-decoder turn the volume into costs."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import sphere
from ...sphere import Sweep
from .matching import INDICES, RigArchitecture, RigMethod, Unary, match_logits, matching_loss, unit_features
from .recurrent import sequence_loss

WIDTHS = (2, 4, 4, 4, 8)  # of the five scales, in multiples of the features' channels


class VolumeConv(nn.Conv3d):
    """A convolution of (B, C, D, h, w) that wraps at the seam, then a ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, depth: int = 3) -> None:
        super().__init__(inputs, outputs, (depth, 3, 3), stride, (depth // 2, 1, 0))
        nn.init.kaiming_normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(sphere.pad(input, 0, 1).contiguous(memory_format=torch.channels_last_3d)).relu()


class VolumeDeconv(nn.ConvTranspose3d):
    """Doubles (B, C, D, h, w) each way, and wraps at the seam."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, 2, 1, 1)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(sphere.pad(input, 0, 1))[..., 2:-2]


class OmniMvs(RigMethod):
    stride = 2

    def __init__(self, design: RigArchitecture) -> None:
        super().__init__()
        channels, self.spheres = design.channels, design.spheres
        self.correlates, self.trains_matching = design.correlation, design.matching_loss
        widths = [channels * factor for factor in WIDTHS]
        self.unary = Unary(channels, max(16, 2 * channels), full=True, deep=design.deep_encoder)
        self.transference = VolumeConv(channels, channels, depth=1)
        self.entries = nn.ModuleList(
            VolumeConv(inputs, outputs, 2 if scale else 1)
            for scale, (inputs, outputs) in enumerate(pairwise([4 * channels + (1 if self.correlates else 0), *widths]))
        )
        self.skips = nn.ModuleList(nn.Sequential(VolumeConv(each, each), VolumeConv(each, each)) for each in widths)
        self.decoder = nn.ModuleList(VolumeDeconv(coarse, fine) for fine, coarse in pairwise([1, *widths]))

    def costs(self, views: Tensor, sweep: Sweep) -> Tensor:
        """(B, 2 D, 2 h, 2 w)."""
        return self._costs(*self._swept(views, sweep))

    def _swept(self, views: Tensor, sweep: Sweep) -> tuple[Tensor, Tensor | None]:
        """The cameras' feature volumes (B, 4, C, D, h, w), and their correlation (B, D, h, w) if it is used."""
        if not (self.correlates or self.trains_matching):
            return sweep(self.unary(views.flatten(0, 1)).unflatten(0, views.shape[:2])) * sweep.seen, None
        volumes = sweep(unit_features(self.unary, views)) * sweep.seen
        # The mean over neighbouring cameras: (front + back) · (right + left) holds all four of their products.
        products = ((volumes[:, 0] + volumes[:, 2]) * (volumes[:, 1] + volumes[:, 3])).sum(1)
        pairs = (sweep.seen[:, 0] + sweep.seen[:, 2]) * (sweep.seen[:, 1] + sweep.seen[:, 3])
        return volumes, products / pairs[:, 0].clamp_min(1)

    def _costs(self, volumes: Tensor, correlation: Tensor | None) -> Tensor:
        volume = self.transference(volumes.flatten(0, 1)).unflatten(0, (-1, 4)).flatten(1, 2)
        if self.correlates and correlation is not None:
            volume = torch.cat([volume, 6 * correlation[:, None]], 1)  # as loud as all the other channels together
        skips = []
        for entry, skip in zip(self.entries, self.skips, strict=True):
            volume = entry(volume)
            skips.append(skip(volume))
        volume = skips.pop()
        for deconv in reversed(self.decoder[1:]):
            depth, height, width = skips[-1].shape[2:]
            volume = F.relu(deconv(volume)[..., :depth, :height, :width]) + skips.pop()
        return self.decoder[0](volume)[:, 0, :-1].float()

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        return soft_argmin(self.costs(views, sweep))

    def loss(self, views: Tensor, sweep: Sweep, truth: Tensor) -> dict[str, Tensor]:
        volumes, correlation = self._swept(views, sweep)
        costs = self._costs(volumes, correlation)
        terms = {"index": sequence_loss([soft_argmin(costs)], truth) * (INDICES - 1)}
        if self.trains_matching and correlation is not None:
            terms["choice"] = matching_loss(match_logits(correlation), truth)
            terms["costs"] = matching_loss(-costs, truth)  # the soft argmin alone lets weight lie on both sides
        return terms


def soft_argmin(costs: Tensor) -> Tensor:
    """The expected place (B, h, w), from 0 to 1, under the softmax of `-costs` (B, D, h, w). It has a gradient."""
    return ((-costs).softmax(1) * torch.linspace(0, 1, costs.shape[1], device=costs.device).view(-1, 1, 1)).sum(1)
