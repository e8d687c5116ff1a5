"""Losses and scores on clips (B, T, 3, H, W). `where` is (B, T, H, W), and every pixel counts by its area."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..motion import LEVEL

CELL = 16  # pixels over which edge strength is compared


def area_mean(values: Tensor, where: Tensor) -> Tensor:
    """The mean (B,) of values (B, T, C, H, W) over the pixels `where`; 0 if there are none."""
    weight = where * sphere.area_weights(where.shape[-2], where.device)
    return (values.mean(2) * weight).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp_min(1e-6)


def l1(result: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """On colours from -1 to 1, as in ProPainter, so that its weights carry over."""
    return 2 * area_mean((result - truth).abs(), where)


def log_error(result: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """The log of the squared error, so that a decibel gained counts the same on an easy clip as on a hard one."""
    return torch.log1p(area_mean((result - truth).square(), where) / (2 * LEVEL) ** 2)


def flicker(result: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """The log of how much the error changes from one frame to the next."""
    change = (result - truth).diff(dim=1).abs()
    return torch.log1p(area_mean(change, where[:, 1:] & where[:, :-1]) / (0.5 * LEVEL))


def edges(clip: Tensor) -> Tensor:
    """Edge strength (B, T, 1, H, W)."""
    across, down = clip - clip.roll(1, -1), clip.diff(dim=-2, prepend=clip[..., :1, :])
    return (across.abs() + down.abs()).mean(2, keepdim=True)


def lost_detail(result: Tensor, before: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """The squared share of edge strength that is gone, cell by cell, of what both `before` and the truth have.

    Squared error rewards blur wherever an edge's place is in doubt. This makes a little blur cheap and a smear dear.
    """
    weight = where * sphere.area_weights(where.shape[-2], where.device)
    ours, had, true = (
        F.avg_pool2d(edges(clip)[:, :, 0] * weight, CELL, ceil_mode=True) for clip in (result, before, truth)
    )
    due = torch.minimum(had, true)
    return ((due - ours).relu().square() / (due + 1e-6)).sum((1, 2, 3)) / (due.sum((1, 2, 3)) + 1e-6)
