"""A modulated deformable convolution (Zhu et al., 2019) that samples round the sphere."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import sphere
from ..sphere import size_of

TAPS = 9  # the sampling locations of a 3×3 kernel


def sample_pixels(features: Tensor, places: Tensor, on_sphere: bool) -> Tensor:
    """Features (N, C, H, W) at pixel positions (N, A, B, 2), as (N, C, A, B). Outside a flat picture they are zero."""
    height, width = size = size_of(features)
    if on_sphere:
        return sphere.sample_lonlat(features, sphere.pixel_to_lonlat(sphere.wrap_pixel(places, size), size))
    x, y = (places + 0.5).unbind(-1)
    grid = torch.stack([x / (width / 2), y / (height / 2)], -1) - 1  # `grid_sample` counts from -1 to 1
    return F.grid_sample(features.to(grid.dtype), grid, align_corners=False)


class DeformableConv(nn.Module):
    """A 3×3 convolution in which every pixel p moves and weights its nine sampling locations, or taps:

        y(p) = b + Σ_k W_k · m_k(p) · x(p + p_k + Δ_k(p))

    p_k is the tap's place in the kernel, Δ_k its offset and m_k its modulation. Each of G groups of channels
    has offsets and modulation of its own. With `start_as_warp`, the initial kernel passes on the centre tap only.
    """

    def __init__(self, channels: int, on_sphere: bool = True, *, start_as_warp: bool = False) -> None:
        super().__init__()
        self.kernel = nn.Conv2d(channels, channels, 3)
        self.on_sphere, self.start_as_warp = on_sphere, start_as_warp
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.start_as_warp:
            nn.init.dirac_(self.kernel.weight).mul_(2)  # the modulation starts at one half
            self.kernel.get_parameter("bias").zero_()

    @staticmethod
    def places(offsets: Tensor) -> Tensor:
        """p + p_k + Δ_k, as (N, G, 9, H, W, 2) in pixels, for offsets (N, G, 9, 2, H, W) in the order (x, y)."""
        pixels = sphere.pixel_grid(size_of(offsets), offsets.device)  # (H, W, 2)
        taps = (sphere.pixel_grid((3, 3), offsets.device) - 1).reshape(TAPS, 1, 1, 2)
        return offsets.movedim(3, -1) + (pixels + taps)

    def forward(self, features: Tensor, offsets: Tensor, modulation: Tensor) -> Tensor:
        """Convolve (N, C, H, W), with `offsets` (N, G, 9, 2, H, W) and `modulation` (N, G, 9, H, W)."""
        count, channels, height, width = features.shape
        groups = count * offsets.shape[1]  # each group is sampled like a picture of its own
        grouped = features.reshape(groups, -1, height, width).contiguous()
        places = self.places(offsets).reshape(groups, TAPS, height * width, 2)
        samples = sample_pixels(grouped, places, self.on_sphere) * modulation.reshape(groups, 1, TAPS, -1)
        # What is left of the convolution is one matrix product, over channels and taps.
        samples = samples.reshape(count, channels * TAPS, height * width)
        output = F.linear(samples.mT, self.kernel.weight.flatten(1), self.kernel.bias)  # (N, H·W, C)
        return output.unflatten(1, (height, width)).permute(0, 3, 1, 2)
