"""Regions measured in degrees on the sphere, so that they keep their size at any latitude."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from .coordinates import Size, pixel_grid, pixel_to_lonlat, row_latitudes, size_of


def cap(size: Size, degrees: float, longitude: float = 0.0, latitude: float = -90.0) -> Tensor:
    """The pixels (H, W) within `degrees` of a point, by default the nadir. All angles are degrees."""
    lon = pixel_to_lonlat(pixel_grid((1, size[1])), size)[0, :, 0].double() - math.radians(longitude)
    lat, centre = row_latitudes(size[0]).double()[:, None], math.radians(latitude)
    return lon.cos() >= (math.cos(math.radians(degrees)) - lat.sin() * math.sin(centre)) / (
        lat.cos() * math.cos(centre)
    )


def grow(mask: Tensor, degrees: float) -> Tensor:
    """The pixels whose centre lies within `degrees` of a true pixel of `mask` (..., H, W)."""
    height, width = size_of(mask)
    used = mask.reshape(-1, height, width).view(torch.uint8).amax((0, 2)).nonzero()
    if degrees <= 0 or not len(used):
        return mask
    first, last = int(used[0]), int(used[-1]) + 1
    gaps = _columns_to_nearest(mask[..., first:last, :])
    slack = torch.full(mask.shape, -1, dtype=gaps.dtype, device=mask.device)
    for shift, reach in _reach_in_columns((height, width), degrees, mask.device):
        top, bottom = max(first, -shift), min(last, height - shift)
        if top < bottom:
            rows = slack[..., top + shift : bottom + shift, :]
            torch.maximum(rows, reach[top:bottom] - gaps[..., top - first : bottom - first, :], out=rows)
    return slack >= 0


def _columns_to_nearest(mask: Tensor) -> Tensor:
    """How far along its row, round the seam, each pixel is from a true one. W where the row has none."""
    width = mask.shape[-1]
    gaps = (~mask).to(torch.int16) * width
    for step in (2**power for power in range((width // 2).bit_length())):
        gaps = torch.minimum(gaps, torch.minimum(gaps.roll(step, -1), gaps.roll(-step, -1)) + step)
    return gaps


@lru_cache(maxsize=16)
def _reach_in_columns(size: Size, degrees: float, device: torch.device) -> list[tuple[int, Tensor]]:
    """For each shift in rows, how many columns (H, 1) a disc round a pixel of each row spans there."""
    height, width = size
    radius = math.radians(min(degrees, 180)) * (1 + 1e-6)
    lat = (math.pi / 2 - (torch.arange(height, dtype=torch.float64) + 0.5) * math.pi / height)[:, None]
    rows = min(int(radius / math.pi * height), height - 1)
    reaches = []
    for shift in range(-rows, rows + 1):
        other = lat - shift * math.pi / height
        cosine = (math.cos(radius) - lat.sin() * other.sin()) / (lat.cos() * other.cos())
        columns = cosine.clamp(-1, 1).arccos() / math.tau * width + 1e-6
        reaches.append((shift, columns.to(device, torch.int16)))
    return reaches
