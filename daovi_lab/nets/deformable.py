"""A modulated deformable convolution (Zhu et al., 2019) whose taps go round the sphere."""

import torch.nn.functional as F
from torch import Tensor, nn

from .. import sphere
from ..sphere import size_of

TAPS = 9


def read_at(features: Tensor, places: Tensor, on_sphere: bool) -> Tensor:
    """Features (N, C, H, W) at pixel positions (N, A, B, 2), as (N, C, A, B). Off a flat picture they are zero."""
    height, width = size = size_of(features)
    if on_sphere:
        return sphere.sample_lonlat(features, sphere.pixel_to_lonlat(sphere.wrap_pixel(places, size), size))
    grid = (places + 0.5) / places.new_tensor([width / 2, height / 2]) - 1
    return F.grid_sample(features.to(grid.dtype), grid, align_corners=False)


class DeformableConv(nn.Module):
    """A 3×3 convolution in which every pixel moves and weighs the nine taps, for each group of channels."""

    def __init__(self, channels: int, on_sphere: bool = True) -> None:
        super().__init__()
        self.kernel = nn.Conv2d(channels, channels, 3)
        self.on_sphere = on_sphere

    @staticmethod
    def places(offsets: Tensor) -> Tensor:
        """Where the taps read, (N, G, 9, H, W, 2) in pixels, given their offsets (N, G, 9, 2, H, W) as (x, y)."""
        taps = (sphere.pixel_grid((3, 3), offsets.device) - 1).reshape(TAPS, 1, 1, 2)
        return offsets.movedim(3, -1) + (sphere.pixel_grid(size_of(offsets), offsets.device) + taps)

    def forward(self, features: Tensor, offsets: Tensor, modulation: Tensor) -> Tensor:
        """Convolve (N, C, H, W), with `offsets` (N, G, 9, 2, H, W) and `modulation` (N, G, 9, H, W)."""
        count, channels, height, width = features.shape
        grouped = features.reshape(count * offsets.shape[1], -1, height, width).contiguous()
        taps = read_at(grouped, self.places(offsets).reshape(len(grouped), TAPS, -1, 2), self.on_sphere)
        taps = (taps * modulation.reshape(len(grouped), 1, TAPS, -1)).view(count, channels * TAPS, -1)
        mixed = F.linear(taps.mT, self.kernel.weight.flatten(1), self.kernel.bias)
        return mixed.unflatten(1, (height, width)).permute(0, 3, 1, 2)
