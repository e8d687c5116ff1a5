"""STTN and FuseFormer, rewritten from their descriptions. They use no flow, and take any frame size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import size_of
from .architecture import Architecture
from .codec import Encoder, RgbDecoder
from .daovi import Inpainter
from .inputs import Inputs, Painted
from .layers import LEAK, SphereConv, activate
from .transformer import VideoTransformer

DIVISIONS = (1, 3, 6, 12)  # each of STTN's heads cuts a frame into this many patches each way


def _blanked(inputs: Inputs) -> Tensor:
    """The frames (B T, 3, H, W) in -1 to 1, with 0 in the holes."""
    return ((2 * inputs.frames - 1) * ~inputs.holes[:, :, None]).flatten(0, 1)


class FuseFormer(Inpainter):
    """Liu et al., 2021: dense attention among overlapping patches."""

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        self.encoder = Encoder(3, design)
        self.transformer = VideoTransformer(design, dense=True) if design.transformer else None
        self.decoder = RgbDecoder(design.features, design)

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. The order of the frames does not matter, so neither does `local`."""
        clips = inputs.holes.shape[:2]
        features = self.encoder(_blanked(inputs))[0].unflatten(0, clips)
        if self.transformer:
            features = self.transformer(features, torch.ones_like(features[:, 0, 0]))
        return Painted(self.decoder(features.flatten(0, 1), size_of(inputs.frames)).unflatten(0, clips))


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

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        widths = (3, *design.encoder_widths[:3], design.sttn_width or design.encoder_widths[3])
        self.encoder = nn.Sequential()
        for inputs, outputs, stride in zip(widths, widths[1:], (2, 1, 2, 1), strict=False):
            self.encoder.extend(nn.Sequential(SphereConv(inputs, outputs, False, stride=stride), nn.LeakyReLU(LEAK)))
        self.blocks = nn.ModuleList(PatchBlock(widths[-1]) for _ in range(design.blocks * design.transformer))
        self.decoder = RgbDecoder(widths[-1], design)

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. The order of the frames does not matter, so neither does `local`."""
        features = self.encoder(_blanked(inputs))
        for block in self.blocks:
            features = block(features, len(inputs.frames))
        return Painted(self.decoder(features, size_of(inputs.frames)).unflatten(0, inputs.holes.shape[:2]))
