"""The video transformer. Flow links only neighbouring frames; attention can copy from any place in any frame.

The features are cut into overlapping patches (the soft split of FuseFormer: Liu et al., 2021). Each patch
becomes one vector, a token. After the blocks, the tokens become patches again, and their overlaps are averaged.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sphere import Size, size_of
from .architecture import InpainterArchitecture
from .attention import DenseAttention, SparseAttention
from .layers import SphereConv, padded_index

PATCH, STRIDE = 7, 3  # feature pixels
POSITIONS = (20, 36)  # the grid of FuseFormer's learned position embedding, which is resized to fit


class Patches:
    """The overlapping patches of feature maps of one size: `F.unfold` and `F.fold`, on the sphere."""

    def __init__(self, size: Size, on_sphere: bool, device: torch.device) -> None:
        padded = padded_index(size, PATCH // 2, PATCH // 2, on_sphere, device)
        index = padded.unfold(0, PATCH, STRIDE).unfold(1, PATCH, STRIDE)  # (h, w, 7, 7): the pixels of each patch
        self.size, self.grid, self.index = size, index.shape[:2], index.flatten()
        self.overlap = self.compose(torch.ones(1, *self.grid, PATCH**2, device=device))  # patches on each pixel

    def split(self, features: Tensor) -> Tensor:
        """Features (N, H, W, C) as patches (N, h, w, 49 C)."""
        pixels = F.pad(features.flatten(1, 2), (0, 0, 0, 1))  # one more pixel, of zeros, for flat padding
        return pixels.index_select(1, self.index).view(len(features), *self.grid, -1)

    def compose(self, patches: Tensor) -> Tensor:
        """Patches (N, h, w, 49 C) summed into features (N, H, W, C), in float32."""
        pixels = patches.float().reshape(len(patches), len(self.index), -1)
        canvas = pixels.new_zeros(len(patches), self.size[0] * self.size[1] + 1, pixels.shape[-1])
        canvas = canvas.scatter_add(1, self.index[:, None].expand_as(pixels), pixels)
        return canvas[:, :-1].unflatten(1, self.size)


class Block(nn.Module):
    """x + attention(norm(x)), and then x + feed-forward(norm(x)).

    In the middle of the feed-forward layer the patches are composed and split again, so that neighbours agree.
    """

    def __init__(self, attention: nn.Module, width: int, fusion_width: int) -> None:
        super().__init__()
        self.attention = attention
        self.before_attention = nn.LayerNorm(width)
        self.before_fusion = nn.LayerNorm(width)
        self.to_patch = nn.Linear(width, fusion_width * PATCH**2)
        self.from_patch = nn.Linear(fusion_width * PATCH**2, width)

    def forward(self, tokens: Tensor, masked: Tensor, patches: Patches) -> Tensor:
        """Tokens (B, T, h, w, C) to the same shape. `masked` (B, h, w) marks those that cover part of a hole."""
        tokens = tokens + self.attention(self.before_attention(tokens), masked)
        hidden = self.to_patch(self.before_fusion(tokens)).flatten(0, 1)
        hidden = F.gelu(patches.compose(hidden) / patches.overlap)
        return tokens + self.from_patch(patches.split(hidden)).view_as(tokens)


class VideoTransformer(nn.Module):
    """The mask-guided sparse video transformer or, if `dense`, FuseFormer's."""

    def __init__(self, design: InpainterArchitecture, *, dense: bool = False) -> None:
        super().__init__()
        width, heads, self.on_sphere = design.token_width, design.heads, design.sphere_padding
        self.embed = nn.Linear(design.features * PATCH**2, width)
        self.positions = nn.Parameter(torch.zeros(1, width, *POSITIONS)) if dense else None
        self.blocks = nn.ModuleList()
        for index in range(design.blocks):
            parity = index % 2  # the blocks read the even and the odd frames in turn
            attention = DenseAttention(width, heads) if dense else SparseAttention(width, heads, parity, self.on_sphere)
            self.blocks.append(Block(attention, width, design.fusion_width))
        self.unembed = nn.Linear(width, design.features * PATCH**2)
        self.smooth = SphereConv(design.features, design.features, self.on_sphere, gain=0.1)
        self.average_overlaps = True  # on the sphere their number is uneven, and a sum would show that as a pattern

    def forward(self, features: Tensor, holes: Tensor) -> Tensor:
        """Features (B, T, C, H, W) with what other places and frames add. `holes` (B, H, W) guides the attention."""
        batch_and_time = features.shape[:2]
        patches = Patches(size_of(features), self.on_sphere, features.device)
        tokens = self.embed(patches.split(features.flatten(0, 1).permute(0, 2, 3, 1)))
        tokens = tokens.unflatten(0, batch_and_time)  # (B, T, h, w, width)
        if self.positions is not None:
            tokens = tokens + F.interpolate(self.positions, patches.grid, mode="bilinear").permute(0, 2, 3, 1)

        masked = patches.split(holes[..., None]).amax(-1) > 0  # (B, h, w)
        for block in self.blocks:
            tokens = block(tokens, masked, patches)

        composed = patches.compose(self.unembed(tokens).flatten(0, 1))
        if self.average_overlaps:
            composed = composed / patches.overlap
        return features + self.smooth(composed.permute(0, 3, 1, 2)).unflatten(0, batch_and_time)
