"""Read a panorama between its pixels, across the seam and over the poles."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _shortcuts
from .coordinates import Size, constant, direction_to_lonlat, lonlat_to_pixel, pixel_grid, pixel_to_lonlat, size_of

Interpolation = Literal["nearest", "bilinear", "bicubic"]
_MARGIN = 2  # pixels that bicubic interpolation reads past an edge


def pad(image: Tensor, rows: int, columns: int | None = None, *, pixel_flow: bool = False) -> Tensor:
    """Surround (..., H, W) with its neighbours on the sphere: (..., H + 2 rows, W + 2 columns).

    Past the left edge comes the right edge. Past a pole come the same rows in reverse order, half a turn away.
    Set `pixel_flow` for (..., 2, H, W) vectors in pixels: past a pole their vertical part changes sign.
    """
    height, width = size_of(image)
    columns = rows if columns is None else columns
    if not (0 <= rows <= height and 0 <= columns <= width):
        raise ValueError(f"cannot pad a {width}×{height} panorama by {columns} columns and {rows} rows")

    border, source, other_source, signs = _padding_table((height, width), rows, columns, image.device)
    pixels = image.flatten(-2)
    values = pixels.index_select(-1, source)
    if width % 2 == 1 and image.is_floating_point():  # half a turn falls between two columns
        values = (values + pixels.index_select(-1, other_source)) / 2
    if pixel_flow:
        values = values * signs.to(image.dtype)

    padded = image.new_empty(*image.shape[:-2], height + 2 * rows, width + 2 * columns)
    padded[..., rows : rows + height, columns : columns + width] = image
    padded.flatten(-2).index_copy_(-1, border, values)
    return padded


@constant
def _padding_table(size: Size, rows: int, columns: int, device: torch.device) -> tuple[Tensor, ...]:
    """For the N pixels that `pad` adds: their flat indices, the two pixels that each shows, and a flow's signs (2, N).

    The two are the same pixel, except past a pole of a panorama with an odd width.
    """
    height, width = size
    added = F.pad(torch.zeros(size, dtype=torch.bool), (columns, columns, rows, rows), value=True)
    border = added.flatten().nonzero()[:, 0]
    y = border // added.shape[1] - rows
    x = border % added.shape[1] - columns

    past_pole = (y < 0) | (y >= height)
    y = torch.where(past_pole, (-1 - y) % height, y)
    source = y * width + torch.where(past_pole, x - width // 2, x) % width
    other_source = y * width + torch.where(past_pole, x + width // 2, x) % width
    signs = torch.stack([torch.ones_like(x), torch.where(past_pole, -1, 1)])
    return tuple(table.to(device) for table in (border, source, other_source, signs))


def sample(image: Tensor, directions: Tensor, mode: Interpolation = "bilinear", *, pixel_flow: bool = False) -> Tensor:
    """The values of panoramas (*B, C, H, W) in directions (*B, *S, 3), as floats (*B, C, *S).

    *B stands for any batch dimensions, and *S for any arrangement of the points, such as (h, w) or (N,).
    A batch dimension of `directions` may be 1, to read every panorama at the same places.
    """
    return sample_lonlat(image, direction_to_lonlat(directions), mode, pixel_flow=pixel_flow)


def sample_lonlat(
    image: Tensor, lonlat: Tensor, mode: Interpolation = "bilinear", *, pixel_flow: bool = False
) -> Tensor:
    """`sample` at longitudes in -π to π and latitudes in -π/2 to π/2, given as (*B, *S, 2)."""
    *batch, channels, height, width = image.shape
    points = lonlat.shape[len(batch) : -1]
    dtype = torch.promote_types(image.dtype, lonlat.dtype)
    pictures = image.to(dtype).reshape(-1, channels, height, width)
    lonlat = lonlat.to(dtype).expand(*batch, *points, 2)

    if not pixel_flow and _shortcuts.padding_would_dominate(image, math.prod(points)):
        places = lonlat_to_pixel(lonlat, (height, width)).reshape(len(pictures), -1, 2)
        values = _shortcuts.sample_unpadded(pictures, places, mode)
    else:
        places = lonlat.reshape(len(pictures), 1, math.prod(points), 2)
        values = sample_padded(pad(pictures, _MARGIN, pixel_flow=pixel_flow), places, _MARGIN, mode)
    return values.reshape(*batch, channels, *points)


def sample_padded(padded: Tensor, lonlat: Tensor, margin: int, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (B, C, ·, ·) that are padded by `margin` pixels, at the angles (B, h, w, 2): (B, C, h, w)."""
    height, width = size_of(padded)
    lon, lat = lonlat.unbind(-1)
    # `grid_sample` takes positions from -1 to 1 across the padded picture.
    x = lon * ((width - 2 * margin) / width / math.pi)
    y = lat * (-2 * (height - 2 * margin) / height / math.pi)
    return F.grid_sample(padded, _shortcuts.interleave(x, y), mode, align_corners=False)


def resize(image: Tensor, size: Size) -> Tensor:
    """Panoramas (..., H, W) at another size, as floats. It downsamples by averaging, and upsamples bilinearly."""
    image = image if image.is_floating_point() else _shortcuts.as_float(image)
    height, width = size_of(image)
    if (height, width) == size:
        return image
    new_height, new_width = size
    planes = image.reshape(1, -1, height, width)
    if height % new_height == 0 and width % new_width == 0:
        planes = _shortcuts.average_blocks(planes, height // new_height, width // new_width)
    elif new_height <= height and new_width <= width:
        planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
    elif new_height % height == 0 and new_width % width == 0:
        planes = _shortcuts.upsample_padded(pad(planes, 1), new_height // height, new_width // width)
    else:
        planes = sample_lonlat(planes[0], pixel_to_lonlat(pixel_grid(size, image.device), size))
    return planes.reshape(*image.shape[:-2], *size)
