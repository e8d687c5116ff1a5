"""What the networks that match pictures share: their settings, their matching features, and a rig method's form."""

from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ... import sphere
from ...sphere import Sweep, size_of
from ..architecture import FamilyArchitecture
from ..layers import concat, he_initialise


class MatcherArchitecture(FamilyArchitecture):
    """What the networks for rigs and for pairs share."""

    channels: int = Field(default=4, ge=4, le=64)  # of the matching features: the C in RomniStereo-C
    iterations: int = Field(default=12, ge=1, le=64)  # recurrent updates
    update_width: int = Field(default=64, ge=8, le=256, multiple_of=2)
    update_levels: int = Field(default=1, ge=1, le=4)  # resolutions at which the recurrent unit works
    borrowing: bool = False  # ours: an update may take over a neighbour's estimate


class PairArchitecture(MatcherArchitecture):
    """RAFT, for optical flow, or RAFT-Stereo, for disparity."""

    network: Literal["raft", "raft-stereo"] = "raft"


class RigArchitecture(MatcherArchitecture):
    """A network that finds depth with a fisheye rig. Only RomniStereo has a recurrent update."""

    network: Literal["sweepnet", "omnimvs", "romnistereo"] = "romnistereo"
    spheres: int = Field(default=96, ge=8, le=192)  # depths that the sweep tries
    adaptive_weighting: bool = True
    grid_embedding: bool = True
    deep_encoder: bool = False  # the papers' eight residual blocks
    step_penalty: float = Field(default=0.1, ge=0)  # P1 of semi-global matching
    jump_penalty: float = Field(default=12, gt=0)  # P2
    # The rest are ours, and off in the papers.
    warm_start: bool = False  # begin at the best match, and not at infinity. It brings the matching loss with it.
    matching_loss: bool = False  # train the correlation itself to peak on the true sphere
    correlation: bool = False  # give the network the similarity of the cameras' features
    colour: bool = False  # sweep colours as well as grey contrast
    outlines: bool = False  # a last stage at full size, which moves the outlines to where the pictures show them
    further_iterations: int | None = Field(default=None, ge=1, le=64)  # updates of a frame that starts from the last

    def unused(self) -> set[str]:
        return set().union(*_OWN_SETTINGS.values()) - _OWN_SETTINGS[self.network]


_OWN_SETTINGS = {
    "sweepnet": {"correlation", "colour", "step_penalty", "jump_penalty"},
    "omnimvs": {"correlation", "matching_loss"},
    "romnistereo": {"iterations", "update_width", "update_levels", "borrowing", "warm_start", "matching_loss"}
    | {"adaptive_weighting", "grid_embedding", "further_iterations", "outlines"},
}

INDICES = 192  # the spheres of the published work, in whose steps errors are counted
DEEP_DILATIONS = (1, 1, 1, 1, 1, 2, 3, 4)  # of the residual blocks in their encoder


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
        he_initialise(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        if self.wraps:  # as `sphere.pad`, but it keeps the channels last in memory
            rim = self.dilation[1]
            pixels = input.permute(0, 2, 3, 1)
            input = torch.cat([pixels[:, :, -rim:], pixels, pixels[:, :, :rim]], 2).permute(0, 3, 1, 2)
        return super().forward(input)


def local_contrast(images: Tensor, valid: Tensor, cell: int = 4) -> Tensor:
    """Pictures (N, C, H, W) less their local mean, over their local spread. Exposure and shading drop out."""

    def blurred(planes: Tensor) -> Tensor:
        cells = F.avg_pool2d(F.avg_pool2d(planes, cell, ceil_mode=True), 3, 1, 1)
        return F.interpolate(cells, size_of(planes), mode="bilinear")

    weight = blurred(valid) + 1e-6
    detail = (images - blurred(images * valid) / weight) * valid
    return detail * (blurred(detail.square().mean(1, keepdim=True)) / weight + 1e-4).rsqrt()


def contrast_and_colour(views: Tensor) -> Tensor:
    """Views (B, K, 4, H, W) as four planes of like size: local contrast, brightness and two tints. Unseen is 0."""
    colours, valid = views.flatten(0, 1).split([3, 1], 1)
    grey = colours.mean(1, keepdim=True)
    planes = [local_contrast(grey, valid), (4 * grey - 2) * valid, 8 * (colours[:, ::2] - grey)]
    return torch.cat(planes, 1).unflatten(0, views.shape[:2])


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1, wraps: bool = False) -> None:
        super().__init__()
        self.first = BandConv(width, width, wraps, dilation=dilation)
        self.second = BandConv(width, width, wraps, dilation=dilation, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.second(self.first(features).relu())).relu()


class Unary(nn.Module):
    """The siamese encoder: pictures (N, 4, H, W), the last plane saying which pixels count, to `channels` features.

    It works at 1 / `stride` of their size. With `full`, each cell then gives the features of all its pixels.
    """

    def __init__(self, channels: int, width: int, stride: int = 2, *, full: bool = False, deep: bool = False) -> None:
        super().__init__()
        upscale = stride if full else 1
        self.layers = nn.Sequential(
            nn.Conv2d(7, width, 2 * stride + 2, stride, stride // 2 + 1),
            nn.ReLU(),
            *(Residual(width, dilation) for dilation in (DEEP_DILATIONS if deep else (1, 2))),
            BandConv(width, channels * upscale**2, False),
            nn.PixelShuffle(upscale),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        colours, valid = pictures.split([3, 1], 1)
        return self.layers(concat(local_contrast(colours, valid), (2 * colours - 1) * valid, 1 - valid))


class RigMethod(nn.Module):
    """Finds *nearness*, inverse depth as a share of the nearest sphere's, from views (B, K, 4, H, W)."""

    spheres: int  # spaced evenly in nearness, from 0 to 1
    stride = 1  # pixels to a cell of the sweep
    needs_ring = True  # four cameras: front, right, back and left
    further_iterations: int | None = None  # updates of a frame that starts from the last, if the method can
    checkpoint: Path | None = None  # where its weights came from, so that a test can leave out what they trained on

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        """(B, h · stride, w · stride)."""
        raise NotImplementedError

    def follow(self, views: Tensor, sweep: Sweep, previous: Tensor | None) -> Tensor:
        """`forward`, for a frame of a video. A method may start from its answer for the `previous` frame."""
        return self(views, sweep)

    def loss(self, views: Tensor, sweep: Sweep, truth: Tensor) -> dict[str, Tensor]:
        """The terms to train by. `truth` is NaN where it is unknown."""
        raise NotImplementedError


def lowest(costs: Tensor) -> Tensor:
    """The index (B, h, w) of the least of `costs` (B, D, h, w), refined by a parabola through its neighbours."""
    least, best = costs.min(1, keepdim=True)
    before, after = (costs.gather(1, (best + step).clamp(0, costs.shape[1] - 1)) for step in (-1, 1))
    shift = (before - after) / (2 * (before + after - 2 * least)).clamp_min(1e-9)
    return (best + shift).clamp(0, costs.shape[1] - 1)[:, 0]


def unit_features(unary: Unary, views: Tensor) -> Tensor:
    """Features (B, K, C, H, W) of length 1, so that the dot product of two is their cosine."""
    features = unary(views.flatten(0, 1)).float().unflatten(0, views.shape[:2])
    return features * (features.square().sum(2, keepdim=True) + 1e-6).rsqrt()


def match_logits(correlation: Tensor, sharpness: Tensor | tuple[float, ...] = (1, 1, 1)) -> Tensor:
    """Logits (B, D, h, w) for the spheres: the correlation, averaged over neighbourhoods of three sizes."""
    near = band_blur(correlation, 1)
    return 4 * (sharpness[0] * correlation + sharpness[1] * near + sharpness[2] * band_blur(near, 3))


def matching_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """The `choice_loss` of logits (B, D, h, w) for the true nearness (B, H, W), which may be finer than they are.

    Untrained features hardly tell the spheres apart, so the mean depth is the easiest guess. A loss on the depth
    alone can stay there for good, whereas this one tells the features at once what to tell apart.
    """
    nearness = F.avg_pool2d(truth, truth.shape[-1] // logits.shape[-1])
    return 3 * choice_loss(logits, nearness * (logits.shape[1] - 1))


def choice_loss(logits: Tensor, index: Tensor) -> Tensor:
    """The cross-entropy of `logits` (B, D, h, w) with an `index` (B, h, w) that lies between two, or is NaN."""
    steps = torch.arange(logits.shape[1], device=index.device).view(-1, 1, 1)
    wanted = (1 - (steps - index[:, None]).abs()).clamp_min(0).nan_to_num()
    return -(wanted * logits.float().log_softmax(1)).sum() / wanted.sum().clamp_min(1)
