"""Regions of the sphere, measured in degrees so that they keep their size at any latitude, and PSNR over them."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from .coordinates import Size, area_weights, pixel_grid, pixel_to_lonlat, row_latitudes, size_of


def psnr(image: Tensor, truth: Tensor, peak: float = 1.0, where: Tensor | None = None) -> Tensor:
    """The peak signal-to-noise ratio (...) in dB of each picture (..., C, H, W): 10 log₁₀(peak² / MSE).

    The mean squared error is taken over all pixels, or weighted by `where` (..., H, W).
    """
    dtype = torch.promote_types(image.dtype, torch.float32)
    squared = (image.to(dtype) - truth.to(dtype)).square().mean(-3)
    weight = squared.new_ones(()) if where is None else where.to(dtype)
    squared, weight = torch.broadcast_tensors(squared, weight)
    return 10 * torch.log10(peak**2 * weight.sum((-2, -1)) / (squared * weight).sum((-2, -1)))


def ws_psnr(image: Tensor, truth: Tensor, peak: float = 1.0, where: Tensor | None = None) -> Tensor:
    """WS-PSNR (Sun, Lu and Yu, 2017): `psnr` with every pixel weighted by its area on the sphere."""
    area = area_weights(image.shape[-2], image.device)
    return psnr(image, truth, peak, area if where is None else area * where)


def cap(size: Size, degrees: float, longitude: float = 0.0, latitude: float = -90.0) -> Tensor:
    """A spherical cap: the pixels (H, W) within `degrees` of a point, by default the nadir. All angles are degrees."""
    lon = pixel_to_lonlat(pixel_grid((1, size[1])), size)[0, :, 0].double()
    lat = row_latitudes(size[0]).double()[:, None]
    centre_lat = lat.new_tensor(math.radians(latitude))
    return (lon - math.radians(longitude)).cos() >= _cosine_of_half_span(math.radians(degrees), centre_lat, lat)


def _cosine_of_half_span(radius: float, centre_lat: Tensor, lat: Tensor) -> Tensor:
    """cos Δlon, where a cap spans ±Δlon at latitude `lat`. This is Eq. 4 of the paper, solved for cos Δlon."""
    return (math.cos(radius) - lat.sin() * centre_lat.sin()) / (lat.cos() * centre_lat.cos())


def grow(mask: Tensor, degrees: float) -> Tensor:
    """Dilation on the sphere: the pixels whose centre lies within `degrees` of a true pixel of `mask` (..., H, W)."""
    height, width = size_of(mask)
    used_rows = mask.reshape(-1, height, width).view(torch.uint8).amax((0, 2)).nonzero()  # faster than `any`
    if degrees <= 0 or len(used_rows) == 0:
        return mask
    first, stop = int(used_rows[0]), int(used_rows[-1]) + 1
    distance = _columns_to_nearest(mask[..., first:stop, :])

    # A pixel is covered if, in some row nearby, the mask is no more columns away than a cap spans from there.
    spare_columns = torch.full(mask.shape, -1, dtype=distance.dtype, device=mask.device)
    for shift, span in _cap_spans((height, width), degrees, mask.device):
        top, bottom = max(first, -shift), min(stop, height - shift)
        if top < bottom:
            rows = spare_columns[..., top + shift : bottom + shift, :]
            torch.maximum(rows, span[top:bottom] - distance[..., top - first : bottom - first, :], out=rows)
    return spare_columns >= 0


def _columns_to_nearest(mask: Tensor) -> Tensor:
    """How far along its row, round the seam, each pixel is from a true one. W where the row has none."""
    width = mask.shape[-1]
    distance = (~mask).to(torch.int16) * width
    step = 1
    while step <= width // 2:
        by_neighbours = torch.minimum(distance.roll(step, -1), distance.roll(-step, -1)) + step
        distance = torch.minimum(distance, by_neighbours)
        step *= 2
    return distance


@lru_cache(maxsize=16)
def _cap_spans(size: Size, degrees: float, device: torch.device) -> list[tuple[int, Tensor]]:
    """For each shift in rows, how many columns (H, 1) to each side a cap round a pixel of each row spans there."""
    height, width = size
    radius = math.radians(min(degrees, 180)) * (1 + 1e-6)
    lat = (math.pi / 2 - (torch.arange(height, dtype=torch.float64) + 0.5) * math.pi / height)[:, None]
    rows = min(int(radius / math.pi * height), height - 1)
    spans = []
    for shift in range(-rows, rows + 1):
        cosine = _cosine_of_half_span(radius, lat, lat - shift * math.pi / height)
        columns = cosine.clamp(-1, 1).arccos() / math.tau * width + 1e-6
        spans.append((shift, columns.to(device, torch.int16)))
    return spans
