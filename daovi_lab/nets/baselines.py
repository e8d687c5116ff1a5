"""STTN and FuseFormer, rewritten from their descriptions. They use no flow, and take any frame size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import size_of
from .architecture import Architecture
from .daovi import Inpainter, Inputs, Painted
from .encoder_decoder import Encoder, RgbDecoder
from .layers import LEAK, SphereConv, activate
from .transformer import VideoTransformer

DIVISIONS = (1, 3, 6, 12)  # each of STTN's heads cuts a frame into this many patches each way


def _encoder_input(inputs: Inputs, design: Architecture) -> Tensor:
    """The frames (B·T, 3, H, W) in -1 to 1, with 0 in the holes.

    In the `residual` form the holes are smoothly filled, so a fourth channel says where they are.
    """
    frames, holes = 2 * inputs.frames - 1, inputs.holes[:, :, None]
    return (torch.cat([frames, holes.float()], 2) if design.residual else frames * ~holes).flatten(0, 1)


class FuseFormer(Inpainter):
    """Liu et al., 2021: dense attention among overlapping patches."""

    design: Architecture

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        self.encoder = Encoder(4 if design.residual else 3, design)
        self.transformer = VideoTransformer(design, dense=True) if design.transformer else None
        self.decoder = RgbDecoder(design.features, design)

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. The order of the frames does not matter, so neither does `local`."""
        batch_and_time = inputs.holes.shape[:2]
        features = self.encoder(_encoder_input(inputs, self.design)).unflatten(0, batch_and_time)
        if self.transformer:
            features = self.transformer(features, torch.ones_like(features[:, 0, 0]))
        return Painted(self.decoder(features.flatten(0, 1), inputs.frames.flatten(0, 1)).unflatten(0, batch_and_time))


class PatchBlock(nn.Module):
    """One block of STTN: each head matches whole patches of its own size across all frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value, self.out = nn.Conv2d(width, 3 * width, 1), SphereConv(width, width, False, gain=0.1)
        self.feed_forward = nn.Sequential(
            SphereConv(width, width, False, dilation=(2, 2)),
            nn.LeakyReLU(LEAK),
            SphereConv(width, width, False, gain=0.1),
            nn.LeakyReLU(LEAK),
        )

    def forward(self, features: Tensor, clips: int) -> Tensor:
        """Features (B T, C, h, w) of B `clips` to the same shape."""
        (height, width), heads = size_of(features), []
        for head, cuts in zip(self.query_key_value(features).chunk(len(DIVISIONS), 1), DIVISIONS, strict=True):
            whole = F.pad(head, (0, -width % cuts, 0, -height % cuts))
            patch = (whole.shape[2] // cuts, whole.shape[3] // cuts)
            tokens = F.unfold(whole, patch, stride=patch).mT.reshape(clips, 1, -1, whole[0].numel() // cuts**2)
            query, key, value = tokens.chunk(3, -1)
            found = F.scaled_dot_product_attention(query, key, value).reshape(len(features), cuts**2, -1)
            heads.append(F.fold(found.mT, size_of(whole), patch, stride=patch)[..., :height, :width])
        features = features + activate(self.out(torch.cat(heads, 1)))
        return features + self.feed_forward(features)


class Sttn(Inpainter):
    """The Spatial-Temporal Transformer Network (Zeng et al., 2020)."""

    design: Architecture

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        channels = 4 if design.residual else 3
        widths = (channels, *design.encoder_widths[:3], design.sttn_width or design.encoder_widths[3])
        self.encoder = nn.Sequential()
        for inputs, outputs, stride in zip(widths, widths[1:], (2, 1, 2, 1), strict=False):
            self.encoder.extend(nn.Sequential(SphereConv(inputs, outputs, False, stride=stride), nn.LeakyReLU(LEAK)))
        self.blocks = nn.ModuleList(PatchBlock(widths[-1]) for _ in range(design.blocks if design.transformer else 0))
        self.decoder = RgbDecoder(widths[-1], design)

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. The order of the frames does not matter, so neither does `local`."""
        features = self.encoder(_encoder_input(inputs, self.design))
        for block in self.blocks:
            features = block(features, len(inputs.frames))
        return Painted(self.decoder(features, inputs.frames.flatten(0, 1)).unflatten(0, inputs.holes.shape[:2]))
