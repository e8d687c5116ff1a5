"""The network of Figure 2: encoder → ODAFP → sparse video transformer → decoder.

GFCIP has no weights, and runs before this: see `inpainting.network`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import sphere
from ..sphere import size_of
from .architecture import Architecture
from .codec import BlendDecoder, Encoder, RgbDecoder
from .completion import Completion
from .inputs import CUES, Inputs, Painted, in_holes
from .odafp import ODAFP
from .transformer import VideoTransformer


class Inpainter(nn.Module):
    """A network that fills holes, with the frozen networks that complete flow and depth for it, if it has them."""

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        self.design = design
        self.flow_completion = Completion("flow").requires_grad_(False) if design.flow_completion else None
        self.depth_completion = Completion("depth").requires_grad_(False) if design.depth_completion else None


class Daovi(Inpainter):
    """DAOVI, or with its sphere-aware parts off, ProPainter."""

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        self.encoder = Encoder(5 + CUES * design.blends, design)
        self.odafp = ODAFP(design) if design.odafp else None
        self.transformer = VideoTransformer(design) if design.transformer else None
        self.decoder = BlendDecoder(design) if design.blends else RgbDecoder(design.features, design)

    def forward(self, inputs: Inputs, local: int | None = None) -> Painted:
        """Fill the clips. If only the first `local` frames are consecutive, the rest serve as references."""
        clips, masks = inputs.holes.shape[:2], torch.stack([inputs.holes.float(), inputs.unfilled], 2)
        # Cues with about zero mean and unit spread are learned from sooner.
        cues = 3 * inputs.cues.flatten(0, 3).index_select(0, inputs.holes.flatten().nonzero()[:, 0]) - 1.2
        pictures = in_holes(F.pad(cues, (5, 0)), inputs.holes)
        pictures[..., :5] = torch.cat([2 * inputs.frames - 1, masks], 2).movedim(2, -1)
        features, early = self.encoder(pictures.flatten(0, 1).permute(0, 3, 1, 2))
        features, masks = features.unflatten(0, clips), sphere.resize(masks, size_of(features))

        if self.odafp:
            near: list[Tensor] = [features, masks, inputs.to_next, inputs.to_previous, inputs.depth]
            carried = self.odafp(*(part[:, :local] for part in near))
            references = features[:, carried.shape[1] :]
            features = torch.cat([carried, references], 1) if references.numel() else carried
        if self.transformer:
            # Training scores the references too; otherwise only the local frames need filling.
            features = self.transformer(features, masks[:, : None if self.training else local, 0].amax(1))

        if self.design.blends:
            return self.decoder(features.flatten(0, 1), early, cues, inputs)
        return Painted(self.decoder(features.flatten(0, 1), size_of(inputs.frames)).unflatten(0, clips))
