"""Convolutions for panoramas, which have no edge: past the seam or a pole, the picture goes on."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import sphere
from ..sphere import Size, size_of

LEAK = 0.2  # the slope of the leaky ReLU below zero


def activate(features: Tensor) -> Tensor:
    return F.leaky_relu(features, LEAK)


def concat(*features: Tensor) -> Tensor:
    """`torch.cat(features, 1)` for maps (N, C, H, W). The channels stay last in memory, which convolutions prefer."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in features], -1).permute(0, 3, 1, 2)


def stack(features: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.stack(features, dim)` for maps (N, C, H, W), with the channels last in memory. `dim` is 0 or 1."""
    return torch.stack([part.permute(0, 2, 3, 1) for part in features], dim).permute(0, 1, 4, 2, 3)


@sphere.constant
def padded_index(size: Size, rows: int, columns: int, on_sphere: bool, device: torch.device) -> Tensor:
    """For each place of a padded map (H + 2 rows, W + 2 columns), the index of the pixel that it shows.

    On a flat picture the padding shows no pixel, and gets the index H·W. The table is cached, so it is only read.
    """
    height, width = size
    if not on_sphere:
        index = torch.arange(height * width, device=device).view(size)
        return F.pad(index, (columns, columns, rows, rows), value=height * width)
    x, y = sphere.pixel_grid((height + 2 * rows, width + 2 * columns), device).unbind(-1)
    x, y = sphere.wrap_pixel(torch.stack([x - columns, y - rows], -1), size).long().unbind(-1)
    return y * width + x


def pad(features: Tensor, rows: int, columns: int, on_sphere: bool) -> Tensor:
    """Pad (N, C, H, W) across the seam and the poles as `sphere.pad` does, or else with zeros.

    This is the paper's circular padding. It is done as one lookup, which keeps the channels last in memory.
    """
    if not on_sphere:
        return F.pad(features, (columns, columns, rows, rows)).contiguous(memory_format=torch.channels_last)
    index = padded_index(size_of(features), rows, columns, True, features.device)
    pixels = features.permute(0, 2, 3, 1).flatten(1, 2).contiguous()  # (N, H·W, C)
    return pixels.index_select(1, index.flatten()).unflatten(1, index.shape).permute(0, 3, 1, 2)


def upsample(features: Tensor, size: Size, on_sphere: bool) -> Tensor:
    """Double the size of (N, C, h, w) bilinearly. `size` is the result's, which may be odd."""
    if on_sphere:
        doubled = F.interpolate(pad(features, 1, 1, True), scale_factor=2.0, mode="bilinear")[..., 2:, 2:]
    else:
        doubled = F.interpolate(features, scale_factor=2.0, mode="bilinear")
    return doubled[..., : size[0], : size[1]]


@torch.no_grad()
def he_initialise(layer: nn.Conv2d, gain: float) -> None:
    """He's initialisation, which keeps the variance of the activations, times `gain`. The bias is zero."""
    nn.init.kaiming_normal_(layer.weight, LEAK).mul_(gain)
    layer.get_parameter("bias").zero_()


class SphereConv(nn.Conv2d):
    """A 3×3 convolution of (N, C, H, W), padded by `pad`. `gain` scales its initial weights."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        on_sphere: bool = True,
        *,
        stride: int = 1,
        dilation: tuple[int, int] = (1, 1),
        groups: int = 1,
        gain: float = 1.0,
    ) -> None:
        self.on_sphere, self.gain = on_sphere, gain
        super().__init__(inputs, outputs, 3, stride, dilation=dilation, groups=groups)

    def reset_parameters(self) -> None:
        he_initialise(self, self.gain)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(pad(input, self.dilation[0], self.dilation[1], self.on_sphere))


class ACDConv(nn.Module):
    """Adaptively Combined Dilated Convolution (Zhuang et al., 2022): four dilations, mixed by attention.

        y_k = ReLU(conv_k(x)),    a = softmax over k of MLP(mean of the y_k over the picture),    y = Σ_k a_k y_k

    A panorama stretches things sideways, so most of the dilations are wide. The original also has batch
    normalisation. This has none, so that it can train on one clip at a time and inside a recurrence.
    """

    DILATIONS = ((1, 1), (1, 2), (1, 4), (2, 1))  # (rows, columns)

    def __init__(self, channels: int, on_sphere: bool = True) -> None:
        super().__init__()
        self.branches = nn.ModuleList(SphereConv(channels, channels, on_sphere, dilation=d) for d in self.DILATIONS)
        self.activation: Callable[[Tensor], Tensor] = torch.relu
        squeezed = max(channels // 16, 32)
        self.attention = nn.Sequential(
            nn.Linear(channels, squeezed),
            nn.ReLU(),
            nn.Linear(squeezed, len(self.DILATIONS) * channels),
            nn.Unflatten(1, (len(self.DILATIONS), channels)),
            nn.Softmax(1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) to the same shape."""
        branches = stack([self.activation(branch(features)) for branch in self.branches], 1)  # (N, 4, C, H, W)
        weights = self.attention(branches.mean((1, 3, 4)))  # (N, 4, C): the same all over the picture
        return (branches * weights[..., None, None]).sum(1)
