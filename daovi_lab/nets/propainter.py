"""ProPainter's official generator (Zhou et al., 2023): how it computes, and how its weights map onto ours.

Our layers have its shapes, but differ from it in a few details (`docs/network.md`). Weights are only right with the
details that they were trained with, so the setting `official` puts those back.
"""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support.errors import InputError
from ..sphere import Size, constant, size_of
from .architecture import Architecture
from .attention import SURROUND, WINDOW, SparseAttention, Windows
from .daovi import Daovi
from .layers import ACDConv
from .odafp import DistortionGuidance, PropagationBranch
from .transformer import PATCH

SUFFIXES = (".pth", ".pt")


class OfficialDaovi(Daovi):
    """`Daovi` with the official details. With its sphere-aware parts off, it gives the official output."""

    def __init__(self, design: Architecture) -> None:
        super().__init__(design)
        self.downsample = _every_fourth_pixel
        self.decoder.upsample = _upsample_with_aligned_corners
        if self.transformer:
            self.transformer.average_overlaps = False
            for index, block in enumerate(self.transformer.blocks):
                block.attention = RolledAttention(design.token_width, design.heads, parity=index % 2)
        for part in self.modules():
            if isinstance(part, PropagationBranch):
                part.compress = torch.clone  # the offset network reads the plain flow
            elif isinstance(part, ACDConv):
                part.activation = torch.clone  # with a ReLU inside, it could not start as a plain convolution


def _every_fourth_pixel(masks: Tensor, size: Size) -> Tensor:
    return masks[..., ::4, ::4]


def _upsample_with_aligned_corners(features: Tensor, size: Size, on_sphere: bool) -> Tensor:
    return F.interpolate(features, size, mode="bilinear", align_corners=True)


class RolledAttention(SparseAttention):
    """Sparse attention on tokens that are padded to whole windows. The padding is attended to like any other token."""

    def forward(self, tokens: Tensor, masked: Tensor) -> Tensor:
        height, width = size_of(masked)
        padding = (0, -width % WINDOW[1], 0, -height % WINDOW[0])
        return super().forward(F.pad(tokens, (0, 0, *padding)), F.pad(masked, padding))[:, :, :height, :width]

    def global_tokens(self, tokens: Tensor) -> Tensor:
        rows, columns = (side - side % self.pool.stride[0] for side in tokens.shape[2:4])  # the rest is dropped
        return super().global_tokens(tokens[:, :, :rows, :columns])

    def windows(self, size: Size, device: torch.device) -> Windows:
        return _rolled_windows(size, device)


@constant
def _rolled_windows(size: Size, device: torch.device) -> Windows:
    """A window's surround is the window moved along each diagonal, less the part that still lies inside it.

    It wraps round both edges of the grid, and some tokens count twice.
    """
    grid = torch.arange(size[0] * size[1], device=device).view(size)

    def moved(rows: int, columns: int) -> Tensor:
        """The windows (N, 5, 9) after a move down and to the right."""
        index = grid.roll((-rows, -columns), (0, 1))
        return index.unfold(0, WINDOW[0], WINDOW[0]).unfold(1, WINDOW[1], WINDOW[1]).flatten(0, 1)

    nearby = [members := moved(0, 0).flatten(1)]
    for rows in (SURROUND[0], -SURROUND[0]):
        for columns in (SURROUND[1], -SURROUND[1]):
            outside = [
                y * WINDOW[1] + x
                for y in range(WINDOW[0])
                for x in range(WINDOW[1])
                if not (0 <= y + rows < WINDOW[0] and 0 <= x + columns < WINDOW[1])
            ]
            nearby.append(moved(rows, columns).flatten(1)[:, outside])
    return Windows(members, torch.cat(nearby, 1), members.flatten().argsort())


# A pattern for the start of one of our names, and what the official file has in its place. They are applied in order.
_NAMES = {
    r"odafp\.from_future\.(\w+)": r"feat_prop_module.\1.backward_1",
    r"odafp\.from_past\.(\w+)": r"feat_prop_module.\1.forward_1",
    r"odafp\.fuse": "feat_prop_module.fuse",
    r"feat_prop_module\.offsets\.(\w+)\.layers": r"feat_prop_module.deform_align.\1.conv_offset",
    r"feat_prop_module\.deformable\.(\w+)\.kernel": r"feat_prop_module.deform_align.\1",
    r"feat_prop_module\.merge": "feat_prop_module.backbone",
    r"transformer\.embed": "ss.embedding",
    r"transformer\.unembed": "sc.embedding",
    r"transformer\.smooth": "sc.bias_conv",
    r"transformer\.blocks\.(\d+)\.attention\.out": r"transformer.blocks.\1.attention.proj",
    r"transformer\.blocks\.(\d+)\.attention\.pool": r"transformer.blocks.\1.attention.pool_layer",
    r"transformer\.blocks\.(\d+)\.before_attention": r"transformer.blocks.\1.norm1",
    r"transformer\.blocks\.(\d+)\.before_fusion": r"transformer.blocks.\1.norm2",
    r"transformer\.blocks\.(\d+)\.to_patch": r"transformer.blocks.\1.mlp.fc1.0",
    r"transformer\.blocks\.(\d+)\.from_patch": r"transformer.blocks.\1.mlp.fc2.1",
    r"transformer\.blocks": "transformers.transformer",
    r"decoder\.at_half\.0": "decoder.0.conv",
    r"decoder\.at_half\.2": "decoder.2",
    r"decoder\.at_full\.0": "decoder.4.conv",
    r"decoder\.at_full\.2": "decoder.6",
    **{rf"encoder\.layers\.{index}\.": f"encoder.layers.{2 * index}." for index in reversed(range(9))},
}


def official_names(name: str) -> list[str]:
    """The official tensors that make one of ours. Our keys and values share a layer, so that has two."""
    for pattern, replacement in _NAMES.items():
        name = re.sub(f"^{pattern}", replacement, name)
    return [name.replace("key_value", part) for part in ("key", "value")] if "key_value" in name else [name]


def read_official(path: Path, shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
    """The weights of a file such as ProPainter.pth, under our names and in our order, for a network with `shapes`."""
    try:
        official = torch.load(path, "cpu", weights_only=True)  # which refuses all but tensors, and so runs no code
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
        raise InputError(f"{path} is cut short, damaged, or holds more than weights") from None
    weights = {}
    for name, shape in shapes.items():
        sources = official_names(name)
        for source in sources:
            tensor = official.get(source) if isinstance(official, dict) else None
            if not isinstance(tensor, Tensor) or tensor.shape != (shape[0] // len(sources), *shape[1:]):
                raise InputError(f"{path} is not ProPainter's generator: it has no weights for {source}")
        weights[name] = _in_our_order(name, torch.cat([official[source] for source in sources]))
    return weights


def _in_our_order(name: str, tensor: Tensor) -> Tensor:
    def channels_last(axis: int) -> Tensor:
        """The official patches are (C, 49), and ours are (49, C)."""
        return tensor.unflatten(axis, (-1, PATCH**2)).transpose(axis, axis + 1).flatten(axis, axis + 1)

    if name.endswith((".embed.weight", ".from_patch.weight")):
        return channels_last(1)
    if ".unembed." in name or ".to_patch." in name:
        return channels_last(0)
    if ".offsets.layers.6." in name:  # officially every tap's (y, x), then every tap's modulation; ours are (x, y, m)
        offsets, modulation = tensor.split(2 * len(tensor) // 3)
        return torch.cat([offsets.unflatten(0, (-1, 2)).flip(1), modulation[:, None]], 1).flatten(0, 1)
    return tensor


@torch.no_grad()
def with_neutral_parts(weights: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """A ProPainter's `weights`, with those that DAOVI adds in `network`, set so that they change nothing at first.

    Each new part ends in zeros and keeps its random weights before them, so it learns from the first step.
    """
    own, grown = network.state_dict(), dict(weights)

    def keep(prefix: str, zeros: tuple[str, ...] = ()) -> None:
        for name in (name for name in own if name.startswith(f"{prefix}.")):
            is_zero = name.removeprefix(f"{prefix}.").startswith(zeros)
            grown[name] = torch.zeros_like(own[name]) if is_zero else own[name]

    keep("odafp.depth_encoder")
    for name, part in network.named_modules():
        if isinstance(part, DistortionGuidance):
            keep(name, zeros=("value.weight", "attention"))  # G = 2 · sigmoid(0)
        elif isinstance(part, ACDConv):
            keep(name, zeros=("branches", "attention.2"))  # each branch has an equal share, so the first is scaled up
            for kind in ("weight", "bias"):
                grown[f"{name}.branches.0.{kind}"] = len(part.branches) * weights[f"{name}.{kind}"]
        elif isinstance(part, PropagationBranch):
            first = f"{name}.offsets.layers.0.weight"  # the depth features are its last inputs
            grown[first] = F.pad(weights[first], (0, 0, 0, 0, 0, own[first].shape[1] - weights[first].shape[1]))
    return grown
