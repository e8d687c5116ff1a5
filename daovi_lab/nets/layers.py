"""Convolutions that know a panorama has no edge."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import sphere
from ..sphere import Size, size_of

LEAK = 0.2


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def padded_index(size: Size, rows: int, columns: int, on_sphere: bool, device: torch.device) -> Tensor:
    """Which pixel each place of a padded picture shows, (H + 2 rows, W + 2 columns). H·W stands for none."""
    height, width = size
    if not on_sphere:
        index = torch.arange(height * width, device=device).view(size)
        return F.pad(index, (columns, columns, rows, rows), value=height * width)
    places = sphere.pixel_grid((height + 2 * rows, width + 2 * columns)) - torch.tensor([columns, rows])
    x, y = sphere.wrap_pixel(places, size).long().unbind(-1)
    return (y * width + x).to(device)


def pad(features: Tensor, rows: int, columns: int, on_sphere: bool) -> Tensor:
    """Pad (N, C, H, W) across the seam and the poles, or else with zeros.

    This is `sphere.pad` as one lookup, which keeps the channels last in memory: there, a CPU convolves twice as fast.
    """
    if not on_sphere:
        return F.pad(features, (columns, columns, rows, rows)).contiguous(memory_format=torch.channels_last)
    index = padded_index(size_of(features), rows, columns, True, features.device)
    pixels = features.permute(0, 2, 3, 1).flatten(1, 2).contiguous()
    return pixels.index_select(1, index.flatten()).unflatten(1, index.shape).permute(0, 3, 1, 2)


def enlarge(features: Tensor, size: Size, on_sphere: bool) -> Tensor:
    """Double (N, C, h, w) bilinearly, to a `size` that was halved and rounded up."""
    rim = 2 * on_sphere
    doubled = F.interpolate(pad(features, 1, 1, True) if on_sphere else features, scale_factor=2.0, mode="bilinear")
    return doubled[..., rim : rim + size[0], rim : rim + size[1]]


def enlarge_at(features: Tensor, size: Size, pixels: Tensor, on_sphere: bool) -> Tensor:
    """`enlarge`, for only some `pixels` (P,) of the flattened (N, H, W): (P, C)."""
    padded = pad(features, 1, 1, on_sphere)
    height, width = size_of(padded)
    picture, y, x = pixels // (size[0] * size[1]), pixels // size[1] % size[0], pixels % size[1]
    # The nearest coarse pixel has 3/4 of the weight each way, and the next nearest the rest.
    nearest, across, down = (picture * height + y // 2 + 1) * width + x // 2 + 1, x % 2 * 2 - 1, (y % 2 * 2 - 1) * width
    table = padded.permute(0, 2, 3, 1).flatten(0, 2)
    taps = (table.index_select(0, nearest + step) for step in (0, across, down, across + down))
    return torch.lerp(torch.lerp(next(taps), next(taps), 0.25), torch.lerp(next(taps), next(taps), 0.25), 0.25)


def join(*features: Tensor) -> Tensor:
    """Concatenate the channels of (N, C, H, W), keeping them last in memory."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in features], -1).permute(0, 3, 1, 2)


def activate(features: Tensor) -> Tensor:
    return F.leaky_relu(features, LEAK)


@torch.no_grad()
def _start(layer: nn.Conv2d, gain: float) -> None:
    if not layer.weight.is_meta:  # there it would import torch's compiler, which takes over a second
        nn.init.kaiming_normal_(layer.weight, LEAK).mul_(gain)
    layer.get_parameter("bias").zero_()


class SphereConv(nn.Conv2d):
    """A 3×3 convolution of (N, C, H, W), padded by `pad`. `gain` scales its first weights; 0 starts it silent."""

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
        super().__init__(inputs, outputs, 3, stride, dilation=dilation, groups=groups)
        self.on_sphere = on_sphere
        _start(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(pad(input, self.dilation[0], self.dilation[1], self.on_sphere))


def pad_band(features: Tensor, rim: int, wraps: bool) -> Tensor:
    """Pad (N, C, H, W) by repeating its edge, but across the seam if it is a band that `wraps` round the sphere."""
    if wraps:
        return F.pad(sphere.pad(features, 0, rim), (0, 0, rim, rim), "replicate")
    return F.pad(features, (rim,) * 4, "replicate")


def band_blur(features: Tensor, radius: int) -> Tensor:
    """The mean of a band (N, C, H, W) over squares that reach `radius` pixels."""
    side, padded = 2 * radius + 1, pad_band(features, radius, True).contiguous(memory_format=torch.channels_last)
    return F.avg_pool2d(F.avg_pool2d(padded, (side, 1), 1), (1, side), 1)


class BandConv(nn.Conv2d):
    """A 3×3 convolution of a picture that has a top and a bottom, and that either `wraps` or has sides too."""

    def __init__(self, inputs: int, outputs: int, wraps: bool, *, dilation: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, 3, padding=(dilation, 0 if wraps else dilation), dilation=dilation)
        self.wraps = wraps
        _start(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        if self.wraps:  # as `sphere.pad`, but it keeps the channels last in memory
            rim = self.dilation[1]
            pixels = input.permute(0, 2, 3, 1)
            input = torch.cat([pixels[:, :, -rim:], pixels, pixels[:, :, :rim]], 2).permute(0, 3, 1, 2)
        return super().forward(input)


class ACDConv(nn.Module):
    """Adaptively Combined Dilated Convolution (Zhuang et al., 2022): four dilations, mixed by attention.

    The original normalises by batch. This does not, so that it trains one clip at a time and inside a recurrence.
    """

    DILATIONS = ((1, 1), (1, 2), (1, 4), (2, 1))

    def __init__(self, channels: int, on_sphere: bool = True) -> None:
        super().__init__()
        self.branches = nn.ModuleList(SphereConv(channels, channels, on_sphere, dilation=d) for d in self.DILATIONS)
        squeezed = max(channels // 16, 32)
        self.attention = nn.Sequential(
            nn.Linear(channels, squeezed),
            nn.ReLU(),
            nn.Linear(squeezed, len(self.DILATIONS) * channels),
            nn.Unflatten(1, (len(self.DILATIONS), channels)),
            nn.Softmax(1),  # (N, 4, C): a weight for each branch and channel, the same all over the picture
        )

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) to the same shape."""
        branches = torch.stack([branch(features).relu().permute(0, 2, 3, 1) for branch in self.branches], 1)
        weights = self.attention(branches.mean((1, 2, 3)))
        return (branches * weights[:, :, None, None]).sum(1).permute(0, 3, 1, 2)


def shares_from(logits: Tensor, dim: int, keep: float) -> Tensor:
    """How far to move from a first guess towards each of K others, given a logit for each along `dim`.

    It is a softmax in which the first guess has the logit `keep`, less its value at zero logits. So a
    silent network changes nothing, and a trained one cannot go far past any guess.
    """

    odds = logits.float().clamp_max(30).exp()
    return odds / (odds.sum(dim, keepdim=True) + math.exp(keep)) - 1 / (logits.shape[dim] + math.exp(keep))
