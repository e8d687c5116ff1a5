"""Blurs and gradients that continue across the seam and the poles, and the smooth fill that is built on them."""

import math

import torch
from torch import Tensor

from ._shortcuts import as_float, blur_padded
from .coordinates import (
    Device,
    Size,
    area_weights,
    constant,
    pixel_directions,
    pixel_grid,
    pixel_to_lonlat,
    size_of,
    without_autocast,
)
from .sampling import pad, resize

COARSE_HEIGHT = 76  # `shepard_filter` costs the cube of the height, and what it makes is smooth
_ROUND_COARSE_HEIGHT = 80  # for its multiples: resizing by a whole factor is several times faster
_NARROWEST_COLUMN = 0.15  # of one at the equator: nearer a pole, differences between columns are mostly noise
_KERNEL_FLOOR = 1e-5  # this share of the kernel is uniform, which keeps its far tail above the FFT's rounding noise


def soften(image: Tensor, passes: int = 1, where: Tensor | None = None) -> Tensor:
    """Blur (..., H, W) with the binomial kernel [1, 2, 1] / 4 along each axis, `passes` times.

    That is close to a Gaussian blur with a variance of `passes` / 2 pixels². Given `where`, it reads only those
    pixels (normalised convolution).
    """
    if where is not None:
        return soften(image * where, passes) / soften(where.to(image.dtype), passes).clamp_min(1e-6)
    for _ in range(passes):
        image = blur_padded(pad(image, 1))
    return image


def gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of (..., H, W) to the east and to the south, by central differences.

    Both are per π / H radians, the height of a row, so they mean the same at every latitude.
    """
    height, width = size_of(image)
    padded = pad(image, 1)
    column_width = area_weights(height, image.device).clamp_min(_NARROWEST_COLUMN) * (2 * height / width)
    east = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / (2 * column_width)
    south = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    return east, south


def tangents(size: Size, device: Device = None) -> tuple[Tensor, Tensor]:
    """The unit vectors (3, H, W) that point east and south at every pixel."""
    lon, lat = pixel_to_lonlat(pixel_grid(size, device), size).unbind(-1)
    east = torch.stack([lon.cos(), torch.zeros_like(lon), -lon.sin()])
    south = torch.stack([lat.sin() * lon.sin(), lat.cos(), lat.sin() * lon.cos()])
    return east, south


def fill_smoothly(image: Tensor, known: Tensor) -> Tensor:
    """Keep (..., C, H, W) where `known` (..., 1, H, W) is 1, and continue it smoothly where that is 0.

    This is push-pull interpolation: downsample the known pixels, fill that smaller picture, and upsample it again.
    """
    known = as_float(known, image.dtype)
    height, width = size = size_of(image)
    if size == coarse_size(size):
        return torch.lerp(interpolate(image, known), image, known)
    smaller = coarse_size(size) if height < 3 * COARSE_HEIGHT else (height // 2, width // 2)
    known_share = resize(known, smaller)
    small_image = resize(image * known, smaller) / known_share.clamp_min(1e-6)
    small_known = (4 * known_share).clamp_max(1)  # one known pixel in four is enough
    return torch.lerp(resize(fill_smoothly(small_image, small_known), size), image, known)


def interpolate(values: Tensor, weight: Tensor, power: float = 4.0, core: float = 1.0) -> Tensor:
    """A smooth field (..., C, H, W) that follows `values` where `weight` (..., 1, H, W) is large.

    This is Shepard's inverse distance weighting: shepard_filter(weight · values) / shepard_filter(weight).
    """
    size = size_of(values)
    weighted = resize(torch.cat([values * weight, weight], -3), coarse_size(size))
    sums = shepard_filter(weighted, power, core)
    return resize(sums[..., :-1, :, :] / sums[..., -1:, :, :].clamp_min(1e-9), size)


def coarse_size(size: Size) -> Size:
    """The size at which smooth fields are computed for panoramas of this size."""
    if size[0] <= _ROUND_COARSE_HEIGHT:
        return size
    height = _ROUND_COARSE_HEIGHT if size[0] % _ROUND_COARSE_HEIGHT == 0 else COARSE_HEIGHT
    return height, 2 * height


def shepard_filter(image: Tensor, power: float = 4.0, core: float = 1.0) -> Tensor:
    """Convolve (..., H, W) on the sphere with Shepard's kernel (d² + core²)^(-power/2), scaled to sum to 1.

    d is the straight distance between two points of the sphere, in rows. The kernel's tail reaches across any hole.
    """
    height, width = size_of(image)
    kernel = _kernel_spectrum((height, width), power, core, image.device)
    with without_autocast(image.device):
        # Along a row the kernel is the same everywhere. After an FFT of each row, a frequency only mixes rows.
        spectrum = torch.fft.rfft(image.reshape(-1, height, width).float())  # (N, H, F)
        spectrum = torch.view_as_real(spectrum.permute(2, 1, 0).contiguous()).flatten(2)  # (F, H, 2 N)
        spectrum = torch.view_as_complex((kernel @ spectrum).unflatten(2, (-1, 2)))  # (F, H, N)
        return torch.fft.irfft(spectrum.permute(2, 1, 0).contiguous(), width).reshape(image.shape)


@constant
def _kernel_spectrum(size: Size, power: float, core: float, device: torch.device) -> Tensor:
    """(W // 2 + 1, H, H): for each frequency along a row, what each row takes from each other row."""
    directions = pixel_directions(size).double()
    cosine = torch.einsum("ik,jwk->ijw", directions[:, 0], directions)  # from each row's first pixel to every pixel
    distance_squared = (2 - 2 * cosine).clamp_min(0) * (size[0] / math.pi) ** 2
    kernel = (distance_squared + core**2) ** (-power / 2) * area_weights(size[0])
    kernel = kernel / kernel.sum((1, 2), keepdim=True) + _KERNEL_FLOOR / math.prod(size)
    kernel = kernel / kernel.sum((1, 2), keepdim=True)
    spectrum = torch.fft.rfft(kernel).real.permute(2, 0, 1)
    return spectrum.where(spectrum.abs() > 1e-12, 0).float().contiguous().to(device)  # denormal numbers are slow
