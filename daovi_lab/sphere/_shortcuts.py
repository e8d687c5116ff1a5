"""Faster ways to do on a CPU what `sampling` defines. They add no mathematics, so a first reading can skip them."""

from functools import reduce

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from .coordinates import pixel_grid, size_of, wrap_pixel

LARGE_PICTURE = 2**20  # pixels
_PATCH_SIDE = 4  # the pixels that bicubic interpolation reads along each axis


def as_float(field: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`field.to(dtype)`. On a CPU, a mask converts eight times as fast if it is read as bytes."""
    return (field.view(torch.uint8) if field.dtype == torch.bool and field.is_cpu else field).to(dtype)


def interleave(first: Tensor, second: Tensor) -> Tensor:
    """`torch.stack([first, second], -1)`. On a CPU, making complex numbers does that eight times as fast."""
    if first.is_cpu:
        return torch.view_as_real(torch.complex(first, second))
    return torch.stack([first, second], -1)


def average_blocks(planes: Tensor, rows: int, columns: int) -> Tensor:
    """`F.avg_pool2d(planes, (rows, columns))`. On a CPU, adding strided views is faster."""
    if not planes.is_cpu:
        return F.avg_pool2d(planes, (rows, columns))
    row_sums = reduce(torch.add, (planes[..., row::rows, :] for row in range(rows)))
    block_sums = reduce(torch.add, (row_sums[..., column::columns] for column in range(columns)))
    return block_sums / (rows * columns)


def upsample_padded(padded: Tensor, rows: int, columns: int) -> Tensor:
    """Upsample (B, C, H + 2, W + 2) bilinearly by whole factors, and drop the padding: (B, C, rows H, columns W)."""
    is_plain = padded.is_cpu and padded.dtype == torch.float32
    if is_plain and not padded.requires_grad and not torch.compiler.is_compiling():
        # The padding keeps the planes apart, so OpenCV can take them as one tall picture.
        tall = torch.from_numpy(cv2.resize(padded.flatten(0, 2).numpy(), None, fx=columns, fy=rows))
        return tall.unflatten(0, (*padded.shape[:2], -1))[..., rows:-rows, columns:-columns]
    if not (is_plain and rows == columns == 2):
        upsampled = F.interpolate(padded, scale_factor=(rows, columns), mode="bilinear")
        return upsampled[..., rows:-rows, columns:-columns]
    # Doubling is the usual case. Each new pixel lies a quarter of the way from an old one to its neighbour.
    left, middle, right = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    wide = interleave(torch.lerp(middle, left, 0.25), torch.lerp(middle, right, 0.25)).flatten(-2)
    above, middle, below = wide[..., :-2, :], wide[..., 1:-1, :], wide[..., 2:, :]
    return torch.stack([torch.lerp(middle, above, 0.25), torch.lerp(middle, below, 0.25)], -2).flatten(-3, -2)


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
