"""The network of Figure 2: encoder → ODAFP → sparse video transformer → decoder.

GFCIP has no weights, and runs before it. `inpainting.daovi` joins the two.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .. import sphere
from ..sphere import Size, size_of
from .architecture import Architecture, InpainterArchitecture
from .completion import Completion
from .encoder_decoder import Encoder, RgbDecoder
from .odafp import ODAFP
from .transformer import VideoTransformer


class Inputs(NamedTuple):
    """B clips of T frames. (h, w) is the `feature_size`. Nothing here has seen under a hole."""

    frames: Tensor  # (B, T, 3, H, W) in 0 to 1: X′, the frames after GFCIP
    holes: Tensor  # (B, T, H, W): M, true where the original frame is hidden
    unfilled: Tensor  # (B, T, H, W): M̂, 1 where GFCIP found no colour
    to_next: Tensor  # (B, T, 3, h, w): the flow (x, y) to the next frame in feature pixels, and its validity V
    to_previous: Tensor  # (B, T, 3, h, w): likewise, to the previous frame
    depth: Tensor  # (B, T, 2, h, w): nearness in 0 to 1, and whether it is known


class Painted(NamedTuple):
    """A network's output."""

    frames: Tensor  # (B, T, 3, H, W): X̂. The decoder paints outside the holes too.


class Inpainter(nn.Module):
    """A network that fills holes, with the frozen networks that complete flow and depth for it, if it has them."""

    staged_by: ClassVar[str | None] = None  # a subclass of `inpainting.Staged`, if its inputs are not the paper's

    def __init__(self, design: InpainterArchitecture) -> None:
        super().__init__()
        self.design = design
        self.flow_completion = Completion("flow").requires_grad_(False) if design.flow_completion else None
        self.depth_completion = Completion("depth").requires_grad_(False) if design.depth_completion else None


class Daovi(Inpainter):
    """DAOVI. With its sphere-aware parts switched off, it is ProPainter."""

    design: Architecture

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        self.encoder = Encoder(5, design)  # it reads RGB, M and M̂
        self.odafp = ODAFP(design) if design.odafp else None
        self.transformer = VideoTransformer(design) if design.transformer else None
        self.decoder = RgbDecoder(design.features, design)
        self.downsample: Callable[[Tensor, Size], Tensor] = sphere.resize  # for the masks

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. The first `local` frames are consecutive, and any others are reference frames."""
        batch, count = inputs.holes.shape[:2]
        local = local or count
        masks = torch.stack([inputs.holes.float(), inputs.unfilled], 2)  # (B, T, 2, H, W)

        # The encoder and the decoder see one frame at a time, so time is folded into the batch for them.
        pictures = torch.cat([2 * inputs.frames - 1, masks], 2)
        features = self.encoder(pictures.flatten(0, 1)).unflatten(0, (batch, count))  # (B, T, C, h, w)
        masks = self.downsample(masks, size_of(features))

        # ODAFP follows the flow, which joins only the local frames.
        if self.odafp:
            parts = (features, masks, inputs.to_next, inputs.to_previous, inputs.depth)
            propagated = self.odafp(*(part[:, :local] for part in parts))
            features = torch.cat([propagated, features[:, local:]], 1)

        # The transformer reads all frames. Training scores the references too, so then their holes count.
        if self.transformer:
            holes = masks[:, :, 0] if self.training else masks[:, :local, 0]
            features = self.transformer(features, holes.amax(1))

        frames = self.decoder(features.flatten(0, 1), inputs.frames.flatten(0, 1))
        return Painted(frames.unflatten(0, (batch, count)))
