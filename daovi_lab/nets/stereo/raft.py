"""RAFT (Teed and Deng, 2020) and RAFT-Stereo (Lipson, Teed and Deng, 2021), both small, on the recurrent core."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...sphere import pixel_grid, size_of
from .matching import PairArchitecture, Unary
from .recurrent import LEVELS, Pyramid, Refiner, State, sequence_loss

STRIDE = 4
SHARPNESS = 12  # turns cosines into logits
FADING = 0.8**12  # RAFT's: each of its 12 updates counts 0.8 times as much as the next


class Raft(nn.Module):
    """Where each pixel of one flat picture lies in another: anywhere or, for `raft-stereo`, in the same row."""

    def __init__(self, design: PairArchitecture) -> None:
        super().__init__()
        self.dimensions, self.radius = (1, 4) if design.network == "raft-stereo" else (2, 2)
        channels, matches = design.channels, LEVELS * (2 * self.radius + 1) ** self.dimensions
        self.features, self.context = Unary(channels, max(16, channels), STRIDE), Unary(16, 16, STRIDE)
        self.refiner = Refiner(design, self.dimensions, matches, 16, STRIDE, wraps=False)

    def correlation(self, first: Tensor, second: Tensor) -> Tensor:
        """Of each cell of the first picture with the cells that it may lie in: (B, h, w, h or 1, w)."""
        one, other = F.normalize(self.features(_all_valid(torch.cat([first, second]))).float(), dim=1).chunk(2)
        with torch.autocast(one.device.type, enabled=False):
            if self.dimensions == 1:
                return torch.einsum("bchw,bchx->bhwx", one, other)[..., None, :]
            return torch.einsum("bchw,bcyx->bhwyx", one, other)

    def _refined(self, first: Tensor, second: Tensor, every: bool) -> tuple[list[Tensor], Tensor, Tensor]:
        """The flows, the correlation, and each cell's own place."""
        height, width = size_of(first)
        rims = (0, -width % STRIDE, 0, -height % STRIDE)
        first, second = F.pad(first, rims, "replicate"), F.pad(second, rims, "replicate")
        correlation, context = self.correlation(first, second), self.context(_all_valid(first))
        cells = pixel_grid(size_of(context), first.device).movedim(-1, 0)[: self.dimensions]
        pyramid, still = Pyramid(3 * correlation, self.radius), torch.zeros_like(cells).expand(len(first), -1, -1, -1)
        *earlier, last = self.refiner(
            State(still), lambda flow: pyramid(cells + flow), lambda _: context, self.refiner.iterations
        )
        flows = map(self.refiner.upsampled, [*earlier, last] if every else [last])
        return [STRIDE * flow[..., :height, :width] for flow in flows], correlation, cells

    def iterations(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """The flow in pixels (B, 2 or 1, H, W) after each update, between pictures (B, 3, H, W) in 0 to 1."""
        return self._refined(first, second, every=True)[0]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """The last of `iterations`. For a left and a right picture it is minus the disparity."""
        return self._refined(first, second, every=False)[0][-1]

    def loss(self, first: Tensor, second: Tensor, flow: Tensor) -> dict[str, Tensor]:
        """The papers' loss, and one of ours on the correlation itself, from which the features learn far sooner."""
        flows, correlation, cells = self._refined(first, second, every=True)
        flow = flow[:, : self.dimensions]
        odds = (SHARPNESS * correlation).flatten(3).log_softmax(-1).view_as(correlation)
        at_truth = Pyramid(odds, 0)(cells + F.avg_pool2d(flow, STRIDE, ceil_mode=True) / STRIDE)[:, 0]
        return {"flow": sequence_loss(flows, flow, FADING), "choice": -at_truth.mean()}


def _all_valid(pictures: Tensor) -> Tensor:
    return torch.cat([pictures, torch.ones_like(pictures[:, :1])], 1)
