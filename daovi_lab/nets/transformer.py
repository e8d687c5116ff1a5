"""The video transformer, on overlapping patches (FuseFormer's soft split and composition: Liu et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import Size, size_of
from .architecture import Architecture
from .attention import DenseAttention, SparseAttention
from .layers import SphereConv, padded_index

PATCH, STRIDE = 7, 3
POSITIONS = (20, 36)  # FuseFormer's learned grid, which is stretched to fit


class Patches:
    """The overlapping patches of feature maps of one size."""

    def __init__(self, size: Size, on_sphere: bool, device: torch.device) -> None:
        padded = padded_index(size, PATCH // 2, PATCH // 2, on_sphere, device)
        index = padded.unfold(0, PATCH, STRIDE).unfold(1, PATCH, STRIDE)
        self.size, self.grid, self.index = size, index.shape[:2], index.flatten()
        self.overlap = self.compose(torch.ones(1, *self.grid, PATCH**2, device=device))

    def split(self, features: Tensor) -> Tensor:
        """Features (N, H, W, C) as patches (N, h, w, 49 C)."""
        pixels = F.pad(features.flatten(1, 2), (0, 0, 0, 1))
        return pixels.index_select(1, self.index).view(len(features), *self.grid, -1)

    def compose(self, patches: Tensor) -> Tensor:
        """Patches (N, h, w, 49 C) summed into features (N, H, W, C)."""
        pixels = patches.reshape(len(patches), len(self.index), -1)
        canvas = pixels.new_zeros(len(patches), self.size[0] * self.size[1] + 1, pixels.shape[-1])
        return canvas.scatter_add(1, self.index[:, None].expand_as(pixels), pixels)[:, :-1].unflatten(1, self.size)


class Block(nn.Module):
    """Attention, then a feed-forward layer in whose middle the patches are laid together and cut again."""

    def __init__(self, attention: nn.Module, width: int, fusion_width: int) -> None:
        super().__init__()
        self.attention, self.before_attention, self.before_fusion = attention, nn.LayerNorm(width), nn.LayerNorm(width)
        self.to_patch = nn.Linear(width, fusion_width * PATCH**2)
        self.from_patch = nn.Linear(fusion_width * PATCH**2, width)

    def forward(self, tokens: Tensor, touched: Tensor, patches: Patches) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape."""
        tokens = tokens + self.attention(self.before_attention(tokens), touched)
        picture = patches.compose(self.to_patch(self.before_fusion(tokens)).flatten(0, 1)) / patches.overlap
        return tokens + self.from_patch(patches.split(F.gelu(picture))).view_as(tokens)


class VideoTransformer(nn.Module):
    """The mask-guided sparse video transformer or, if `dense`, FuseFormer's."""

    def __init__(self, design: Architecture, *, dense: bool = False) -> None:
        super().__init__()
        width, heads, self.on_sphere = design.token_width, design.heads, design.sphere_padding
        self.embed = nn.Linear(design.features * PATCH**2, width)
        self.positions = nn.Parameter(torch.zeros(1, width, *POSITIONS)) if dense else None
        self.blocks = nn.ModuleList(
            Block(
                DenseAttention(width, heads) if dense else SparseAttention(width, heads, index % 2, self.on_sphere),
                width,
                design.fusion_width,
            )
            for index in range(design.blocks)
        )
        self.unembed = nn.Linear(width, design.features * PATCH**2)
        self.smooth = SphereConv(design.features, design.features, self.on_sphere, gain=0.1)

    def forward(self, features: Tensor, holes: Tensor) -> Tensor:
        """Features (B, T, C, H, W) with what other places and frames add. `holes` (B, H, W) guides the attention."""
        clips, patches = features.shape[:2], Patches(size_of(features), self.on_sphere, features.device)
        tokens = self.embed(patches.split(features.flatten(0, 1).permute(0, 2, 3, 1))).unflatten(0, clips)
        if self.positions is not None:
            tokens = tokens + F.interpolate(self.positions, patches.grid, mode="bilinear").permute(0, 2, 3, 1)
        touched = patches.split(holes[..., None]).amax(-1) > 0
        for block in self.blocks:
            tokens = block(tokens, touched, patches)
        composed = patches.compose(self.unembed(tokens).flatten(0, 1)) / patches.overlap
        return features + self.smooth(composed.permute(0, 3, 1, 2)).unflatten(0, clips)
