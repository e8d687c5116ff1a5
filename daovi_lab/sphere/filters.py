"""Blurs and slopes that mean the same at every latitude, and the smooth fill built on them."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from .coordinates import Size, area_weights, dot, pixel_directions, pixel_grid, pixel_to_lonlat, size_of
from .sampling import pad, resize

COARSE_HEIGHT = 76  # `spread` costs the cube of the height, and what it makes is smooth
_OR_HEIGHT = 80  # for its multiples: resizing by a whole factor is several times faster


def coarse_size(size: Size) -> Size:
    """The size at which smooth fields are computed for panoramas of this size."""
    if size[0] <= _OR_HEIGHT:
        return size
    height = COARSE_HEIGHT if size[0] % _OR_HEIGHT else _OR_HEIGHT
    return height, 2 * height


def spread(image: Tensor, power: float = 4.0, core: float = 1.0) -> Tensor:
    """Convolve (..., H, W) on the sphere with the unit-sum kernel (d² + core²)^(-power/2).

    d is the chord between two points, in rows. The tail reaches across any hole, so spreading
    weighted values and dividing by the spread weights interpolates them (Shepard's method).
    """
    height, width = size_of(image)
    kernel = _kernel_spectrum((height, width), power, core, image.device)
    with torch.autocast(image.device.type, enabled=False):
        # Along a row the kernel is the same everywhere, so each frequency only mixes rows.
        waves = torch.fft.rfft(image.reshape(-1, height, width).float()).permute(2, 1, 0).contiguous()
        mixed = kernel @ torch.view_as_real(waves).flatten(2)
        waves = torch.view_as_complex(mixed.unflatten(2, (-1, 2))).permute(2, 1, 0).contiguous()
        return torch.fft.irfft(waves, width).reshape(image.shape)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _kernel_spectrum(size: Size, power: float, core: float, device: torch.device) -> Tensor:
    """(W // 2 + 1, H, H): for each frequency along a row, what each row takes from each other."""
    directions = pixel_directions(size).double()
    chord_squared = (2 - 2 * dot(directions[:, :1, None], directions[None])).clamp_min(0) * (size[0] / math.pi) ** 2
    kernel = (chord_squared + core**2) ** (-power / 2) * area_weights(size[0])
    # The floor keeps the far tail above the rounding noise of the transform.
    kernel = kernel / kernel.sum((1, 2), keepdim=True) + 1e-5 / math.prod(size)
    spectrum = torch.fft.rfft(kernel / kernel.sum((1, 2), keepdim=True)).real.permute(2, 0, 1)
    return spectrum.where(spectrum.abs() > 1e-12, 0).float().contiguous().to(device)  # denormals are slow


def interpolate(values: Tensor, weight: Tensor, power: float = 4.0, core: float = 1.0) -> Tensor:
    """A smooth field (..., C, H, W) that follows `values` where `weight` (..., 1, H, W) is large."""
    size = size_of(values)
    sums = spread(resize(torch.cat([values * weight, weight], -3), coarse_size(size)), power, core)
    return resize(sums[..., :-1, :, :] / sums[..., -1:, :, :].clamp_min(1e-9), size)


def fill_smoothly(image: Tensor, known: Tensor) -> Tensor:
    """Keep (..., C, H, W) where `known` (..., 1, H, W) is 1, and continue it smoothly where that is 0."""
    known = known.to(image.dtype)
    height, width = size = size_of(image)
    if size == coarse_size(size):
        return torch.lerp(interpolate(image, known), image, known)
    smaller = coarse_size(size) if height < 3 * COARSE_HEIGHT else (height // 2, width // 2)
    share = resize(known, smaller)
    rough = fill_smoothly(resize(image * known, smaller) / share.clamp_min(1e-6), (4 * share).clamp_max(1))
    return torch.lerp(resize(rough, size), image, known)


def soften(image: Tensor, passes: int = 1, where: Tensor | None = None) -> Tensor:
    """Blur (..., H, W), reading only the pixels `where` if given. Each pass adds a variance of half a pixel squared."""
    if where is not None:
        return soften(image * where, passes) / soften(where.to(image.dtype), passes).clamp_min(1e-6)
    for _ in range(passes):
        padded = pad(image, 1)
        rows = torch.add(padded[..., :-2, :] + padded[..., 2:, :], padded[..., 1:-1, :], alpha=2)
        image = torch.add(rows[..., :-2] + rows[..., 2:], rows[..., 1:-1], alpha=2) / 16
    return image


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """How fast (..., H, W) rises to the east and to the south, per row's worth of angle."""
    height, width = size_of(image)
    padded = pad(image, 1)
    # Next to a pole the columns oversample the picture, and their differences are mostly noise.
    column_width = area_weights(height, image.device).clamp_min(0.15) * (2 * height / width)
    east = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / (2 * column_width)
    return east, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def tangents(size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """The unit vectors (3, H, W) that point east and south at every pixel. Cached: do not write to them."""
    lon, lat = pixel_to_lonlat(pixel_grid(size, device), size).unbind(-1)
    east = torch.stack([lon.cos(), torch.zeros_like(lon), -lon.sin()])
    return east, torch.stack([lat.sin() * lon.sin(), lat.cos(), lat.sin() * lon.cos()])
