"""Project 2: a fixed distortion guidance G in place of the learned one. Change `Secant`."""

import torch
from torch import nn

from daovi_lab import sphere


class Secant(nn.Module):
    """G = 1 / cos(latitude) for sideways offsets, up to a `limit`, and 1 for everything else."""

    def __init__(self, old, design, limit=4.0):
        super().__init__()
        self.limit, taps = limit, 9 * design.offset_groups
        self.register_buffer("sideways", torch.tensor([True, False, False]).repeat(taps))  # x, y, modulation

    def forward(self, height):
        """G (3 · taps, height, 1)."""
        stretch = (1 / sphere.area_weights(height, self.sideways.device)).clamp_max(self.limit)
        return torch.where(self.sideways[:, None, None], stretch, 1.0)
