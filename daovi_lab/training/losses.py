"""Losses and scores on clips (B, T, 3, H, W). `where` is (B, T, H, W), and every pixel counts by its area."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..motion import LEVEL

CELL = 16  # pixels each way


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


def local_error(result: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """`log_error` cell by cell. Without it a clip's worst patch drowns the rest, and precision is never learned."""
    squared, share = _cell_errors(result, truth, where)
    return (torch.log1p(squared / LEVEL**2) * share).sum((1, 2, 3))


def change(result: Tensor, before: Tensor, truth: Tensor, where: Tensor) -> Tensor:
    """How far the result is from `before`, as a share of how wrong that was, cell by cell.

    Half of a good correction brings three quarters of its gain, and half of a bad one a quarter of its harm.
    So caution costs little on footage like the training's, and saves much on other footage.
    """
    (moved, share), (wrong, _) = _cell_errors(result, before, where), _cell_errors(before, truth, where)
    return (torch.log1p(moved / (wrong + LEVEL**2)) * share).sum((1, 2, 3))


def _cell_errors(result: Tensor, truth: Tensor, where: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's mean squared error over the frames, and its share of the area: both (B, 1, h, w)."""
    weight = where * sphere.area_weights(where.shape[-2], where.device)
    squared, area = (_cells(each.sum(1, keepdim=True)) for each in ((result - truth).square().mean(2) * weight, weight))
    return squared / area.clamp_min(1e-6), area / area.sum((1, 2, 3), keepdim=True).clamp_min(1e-6)


def _cells(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, CELL, ceil_mode=True, divisor_override=CELL**2)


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
    ours, had, true = (_cells(edges(clip)[:, :, 0] * weight) for clip in (result, before, truth))
    due = torch.minimum(had, true)
    return ((due - ours).relu().square() / (due + 1e-6)).sum((1, 2, 3)) / (due.sum((1, 2, 3)) + 1e-6)
