"""A sweep whose bilinear weights are worked out once, for a rig that many frames will pass through."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..sphere import Size, Sweep


class IndexedSweep(Sweep):
    """Reads features as a weighted sum of four pixels a cell, with all of a pixel's channels at once.

    `grid_sample` fetches each channel by itself, which takes several times as long on a CPU.
    """

    pixels: Tensor  # (cells, 4): rows of the table of all views' pixels, with a rim of zeros round each view
    weights: Tensor  # (cells, 4)

    @classmethod
    def for_views(cls, sweep: Sweep, size: Size) -> Self:
        """`sweep`, for features of this `size` only."""
        self, (height, width), grids = cls(*sweep), size, sweep.grid.flatten(0, -5).flatten(1, -2)
        self.weights = grids.new_empty(*grids.shape[:2], 4)
        self.pixels = torch.empty_like(self.weights, dtype=torch.int32)
        for view, grid in enumerate(grids):
            x, y = (((grid[:, axis] + 1) * side / 2 + 0.5).clamp(0, side + 1) for axis, side in enumerate(size[::-1]))
            left, top = x.floor().clamp_max(width), y.floor().clamp_max(height)
            first, x, y = (top.int() + view * (height + 2)) * (width + 2) + left.int(), x - left, y - top
            torch.stack([first, first + 1, first + width + 2, first + width + 3], 1, out=self.pixels[view])
            torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], 1, out=self.weights[view])
        self.pixels, self.weights = self.pixels.flatten(0, 1), self.weights.flatten(0, 1)
        return self

    def __call__(self, features: Tensor) -> Tensor:
        table = F.pad(features.float().movedim(-3, -1), (0, 0, 1, 1, 1, 1)).flatten(0, -2).contiguous()
        volume = F.embedding_bag(self.pixels, table, per_sample_weights=self.weights, mode="sum")
        return volume.view(*self.grid.shape[:-1], -1).movedim(-1, -4)
