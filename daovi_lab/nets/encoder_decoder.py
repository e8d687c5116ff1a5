"""The 9-layer encoder and the 4-layer decoder of Figure 2. Their layout is ProPainter's (Zhou et al., 2023)."""

import math

import torch
from torch import Tensor, nn

from ..sphere import Size
from .architecture import Architecture, InpainterArchitecture
from .layers import LEAK, SphereConv, activate, upsample

STRIDES = (2, 1, 2, 1, 1, 1, 1, 1, 1)
GROUPS = (1, 1, 1, 1, 1, 2, 4, 8, 1)
SKIP_FROM, SKIP_TO = 3, 5  # counting from 0: the output of layer 3 also goes into layer 5 and all later ones


def feature_size(size: Size) -> Size:
    """The size (h, w) of the features of frames (H, W): a quarter, rounded up."""
    return math.ceil(size[0] / 4), math.ceil(size[1] / 4)


def interleave(first: Tensor, second: Tensor, groups: int) -> Tensor:
    """Concatenate the channels of two maps (N, C, h, w), so that each of the `groups` gets a share of both."""
    parts = [part.permute(0, 2, 3, 1).unflatten(-1, (groups, -1)) for part in (first, second)]  # (N, h, w, groups, ·)
    return torch.cat(parts, -1).flatten(-2).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """Nine convolutions, from pictures to features at a quarter of their size."""

    def __init__(self, inputs: int, design: InpainterArchitecture) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for index, (width, stride, groups) in enumerate(zip(design.encoder_widths, STRIDES, GROUPS, strict=True)):
            if index >= SKIP_TO:
                inputs += design.encoder_widths[SKIP_FROM]
            self.layers.append(SphereConv(inputs, width, design.sphere_padding, stride=stride, groups=groups))
            inputs = width

    def activations(self, pictures: Tensor) -> list[Tensor]:
        """The output of each layer, for pictures (N, inputs, H, W)."""
        features = pictures
        outputs: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            if index >= SKIP_TO:
                features = interleave(outputs[SKIP_FROM], features, GROUPS[index])
            features = activate(layer(features))
            outputs.append(features)
        return outputs

    def forward(self, pictures: Tensor) -> Tensor:
        """The features (N, C, H / 4, W / 4) of pictures (N, inputs, H, W)."""
        return self.activations(pictures)[-1]


class RgbDecoder(nn.Module):
    """Twice: upsample by 2, and two convolutions. It paints colours.

    In the paper the output is the picture itself: (tanh(y) + 1) / 2. With `residual` it is a correction
    to the network's input X′: X′ + tanh(y). That learns far sooner, as it need not first learn to copy.
    """

    def __init__(self, inputs: int, design: Architecture) -> None:
        super().__init__()
        width, self.on_sphere, self.residual = design.decoder_width, design.sphere_padding, design.residual
        self.upsample = upsample
        self.at_half = nn.Sequential(
            SphereConv(inputs, 2 * width, self.on_sphere),
            nn.LeakyReLU(LEAK),
            SphereConv(2 * width, width, self.on_sphere),
            nn.LeakyReLU(LEAK),
        )
        self.at_full = nn.Sequential(
            SphereConv(width, width, self.on_sphere),
            nn.LeakyReLU(LEAK),
            SphereConv(width, 3, self.on_sphere, gain=0.0 if self.residual else 0.1),
        )

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        """Pictures (N, 3, H, W) in 0 to 1, from their features (N, C, h, w) and the input `frames` (N, 3, H, W)."""
        height, width = frames.shape[-2:]
        half = math.ceil(height / 2), math.ceil(width / 2)
        features = self.at_half(self.upsample(features, half, self.on_sphere))
        output = self.at_full(self.upsample(features, (height, width), self.on_sphere)).float().tanh()
        return frames + output if self.residual else (output + 1) / 2
