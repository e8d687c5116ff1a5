"""Faster ways to do on a CPU what `sampling` defines. They add no mathematics, so a first reading can skip them."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .coordinates import pixel_grid, size_of, wrap_pixel

LARGE_PICTURE = 2**20  # pixels
_BINOMIAL = np.array([1, 2, 1], np.float32) / 4
_TALL = 4096  # rows
_PATCH_SIDE = 4  # the pixels that bicubic interpolation reads along each axis


def as_float(field: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`field.to(dtype)`. On a CPU, a mask converts eight times as fast if it is read as bytes."""
    return (field.view(torch.uint8) if field.dtype == torch.bool and field.is_cpu else field).to(dtype)


def interleave(first: Tensor, second: Tensor) -> Tensor:
    """`torch.stack([first, second], -1)`. On a CPU, making complex numbers does that eight times as fast."""
    if first.is_cpu:
        return torch.view_as_real(torch.complex(first, second))
    return torch.stack([first, second], -1)


def _suits_opencv(planes: Tensor) -> bool:
    """Planes that lie one below another in memory are one tall picture to OpenCV, which knows no gradients."""
    is_plain = planes.is_cpu and planes.dtype == torch.float32 and not planes.requires_grad
    return is_plain and planes.numel() > 0 and not torch.compiler.is_compiling()


def blur_padded(padded: Tensor) -> Tensor:
    """Blur (..., H + 2, W + 2) with [1, 2, 1] / 4 along each axis, and drop the padding: (..., H, W)."""
    if _suits_opencv(padded):
        tall = cv2.sepFilter2D(padded.flatten(0, -2).numpy(), -1, _BINOMIAL, _BINOMIAL)
        return torch.from_numpy(tall).view(padded.shape)[..., 1:-1, 1:-1]
    rows = torch.add(padded[..., :-2, :] + padded[..., 2:, :], padded[..., 1:-1, :], alpha=2)
    return torch.add(rows[..., :-2] + rows[..., 2:], rows[..., 1:-1], alpha=2) / 16


def average_blocks(planes: Tensor, rows: int, columns: int) -> Tensor:
    """`F.avg_pool2d(planes, (rows, columns))`, for (B, C, H, W) whose sides are multiples of those."""
    if not _suits_opencv(planes):
        return F.avg_pool2d(planes, (rows, columns))
    tall = planes.flatten(0, 2).numpy()
    small = cv2.resize(tall, (tall.shape[1] // columns, len(tall) // rows), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).unflatten(0, (*planes.shape[:2], -1))


def upsample_padded(padded: Tensor, rows: int, columns: int) -> Tensor:
    """Upsample (B, C, H + 2, W + 2) bilinearly by whole factors, and drop the padding: (B, C, rows H, columns W)."""
    # OpenCV's positions are float32. Halves and quarters are exact, but thirds are not, far down a tall picture.
    if _suits_opencv(padded) and (rows.bit_count() == 1 or padded[..., 0].numel() <= _TALL):
        tall = cv2.resize(padded.flatten(0, 2).numpy(), None, fx=columns, fy=rows)
        upsampled = torch.from_numpy(tall).unflatten(0, (*padded.shape[:2], -1))
    else:
        upsampled = F.interpolate(padded, scale_factor=(rows, columns), mode="bilinear")
    return upsampled[..., rows:-rows, columns:-columns]


def padding_would_dominate(image: Tensor, points: int) -> bool:
    """Whether so few points are read from so large a picture that `sample_unpadded` is faster."""
    height, width = size_of(image)
    return image.is_cpu and width % 2 == 0 and height * width > LARGE_PICTURE + 4 * points


def sample_unpadded(pictures: Tensor, places: Tensor, mode: str) -> Tensor:
    """Panoramas (B, C, H, W) at pixel positions (B, N, 2), as (B, C, N), without copying them to pad them."""
    height, width = size = size_of(pictures)
    grid = (places + 0.5) * (2 / places.new_tensor([width, height])) - 1
    values = F.grid_sample(pictures, grid.contiguous()[:, None], mode, align_corners=False)[:, :, 0].clone()

    # The few points near an edge are read again, each from a small patch that continues round the sphere.
    x, y = places.unbind(-1)
    picture, point = ((x < 1) | (x > width - 2) | (y < 1) | (y > height - 2)).nonzero().T
    corner = places[picture, point].floor() - 1
    x, y = wrap_pixel(corner[:, None, None] + pixel_grid((_PATCH_SIDE, _PATCH_SIDE)), size).long().unbind(-1)
    patches = pictures.movedim(1, -1)[picture[:, None, None], y, x].movedim(-1, 1)
    within = (places[picture, point] - corner + 0.5) * (2 / _PATCH_SIDE) - 1
    values[picture, :, point] = F.grid_sample(patches, within[:, None, None], mode, align_corners=False)[..., 0, 0]
    return values
