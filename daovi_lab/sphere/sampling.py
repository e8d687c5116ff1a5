"""Read a panorama between its pixels, across the seam and over the poles."""

import math
from functools import lru_cache, reduce
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .coordinates import Size, direction_to_lonlat, lonlat_to_pixel, pixel_grid, pixel_to_lonlat, size_of, wrap_pixel

Interpolation = Literal["nearest", "bilinear", "bicubic"]
_REACH = 2  # pixels that bicubic interpolation reads past an edge
_WORTH_SPARING = 2**20  # pixels: a larger picture of which little is read is not copied to pad it


def pad(image: Tensor, rows: int, columns: int | None = None, *, pixel_flow: bool = False) -> Tensor:
    """Surround (..., H, W) with its neighbours on the sphere: (..., H + 2 rows, W + 2 columns).

    Past a pole come the same rows in reverse order, half a turn away. Set `pixel_flow` for
    (..., 2, H, W) vectors in pixels: past a pole their vertical part changes sign.
    """
    height, width = size_of(image)
    columns = rows if columns is None else columns
    if not (0 <= rows <= height and 0 <= columns <= width):
        raise ValueError(f"cannot pad a {width}×{height} panorama by {columns} columns and {rows} rows")

    padded = image.new_empty(*image.shape[:-2], height + 2 * rows, width + 2 * columns)
    padded[..., rows : rows + height, columns : columns + width] = image
    rim, source, beside, sign = _rim((height, width), rows, columns, image.device)
    pixels = image.flatten(-2)
    values = pixels.index_select(-1, source)
    if width % 2 and image.is_floating_point():  # half a turn falls between two columns
        values = (values + pixels.index_select(-1, beside)) / 2
    padded.flatten(-2).index_copy_(-1, rim, values * sign.to(image.dtype) if pixel_flow else values)
    return padded


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _rim(size: Size, rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For the N places that `pad` adds: their indices, the two pixels that each may show, and a flow's signs (2, N)."""
    (height, width), added = size, np.ones((size[0] + 2 * rows, size[1] + 2 * columns), bool)
    added[rows : rows + height, columns : columns + width] = False
    rim = torch.from_numpy(np.flatnonzero(added)).to(device)
    y, x = rim // added.shape[1] - rows, rim % added.shape[1] - columns
    crossed = (y < 0) | (y >= height)
    start = torch.where(crossed, (-1 - y) % height, y) * width
    source, beside = (start + (x + crossed * shift) % width for shift in (width - width // 2, width // 2))
    return rim, source, beside, torch.stack([torch.ones_like(x), 1 - 2 * crossed])


def sample_lonlat(
    image: Tensor, lonlat: Tensor, mode: Interpolation = "bilinear", *, pixel_flow: bool = False
) -> Tensor:
    """`sample` at longitudes and latitudes (*B, *S, 2), each within its usual range."""
    *batch, channels, height, width = image.shape
    points = lonlat.shape[len(batch) : -1]
    dtype = torch.promote_types(image.dtype, lonlat.dtype)
    if not pixel_flow and width % 2 == 0 and height * width > _WORTH_SPARING + 4 * math.prod(points):
        places = lonlat_to_pixel(lonlat.to(dtype), (height, width)).expand(*batch, *points, 2)
        pictures = image.to(dtype).reshape(-1, channels, height, width)
        return _unpadded(pictures, places.reshape(len(pictures), -1, 2), mode).reshape(*batch, channels, *points)
    padded = pad(image.to(dtype), _REACH, pixel_flow=pixel_flow)
    scale = [width / (width + 2 * _REACH) / math.pi, -2 * height / (height + 2 * _REACH) / math.pi]
    lon, lat = lonlat.to(dtype).expand(*batch, *points, 2).unbind(-1)
    grid = _paired(lon * scale[0], lat * scale[1])
    values = F.grid_sample(
        padded.reshape(-1, *padded.shape[-3:]),
        grid.reshape(math.prod(batch), 1, math.prod(points), 2),
        mode=mode,
        align_corners=False,
    )
    return values.reshape(*batch, channels, *points)


def _paired(first: Tensor, second: Tensor) -> Tensor:
    """`torch.stack([first, second], -1)`, eight times as fast."""
    return torch.view_as_real(torch.complex(first, second))


def _unpadded(pictures: Tensor, places: Tensor, mode: Interpolation) -> Tensor:
    """Panoramas (B, C, H, W) at pixel positions (B, N, 2), as (B, C, N). Only what lies round an edge is copied."""
    size, side = size_of(pictures), 2 * _REACH
    extent = places.new_tensor(size[::-1])
    grid = ((places + 0.5) * (2 / extent) - 1).contiguous()
    values = F.grid_sample(pictures, grid[:, None], mode, align_corners=False)[:, :, 0]
    x, y = places.unbind(-1)
    picture, point = ((x < 1) | (x > size[1] - 2) | (y < 1) | (y > size[0] - 2)).nonzero().T
    corner = places[picture, point].floor() - (_REACH - 1)
    x, y = wrap_pixel(corner[:, None, None] + pixel_grid((side, side), places.device), size).long().unbind(-1)
    patches = pictures.movedim(1, -1)[picture[:, None, None], y, x].movedim(-1, 1)
    within = (places[picture, point] - corner + 0.5) * (2 / side) - 1
    values = values.clone()
    values[picture, :, point] = F.grid_sample(patches, within[:, None, None], mode, align_corners=False)[..., 0, 0]
    return values


def sample(image: Tensor, directions: Tensor, mode: Interpolation = "bilinear", *, pixel_flow: bool = False) -> Tensor:
    """The values of panoramas (*B, C, H, W) in directions (*B, *S, 3), as floats (*B, C, *S).

    A batch dimension of `directions` may be 1, to read every panorama at the same places.
    """
    return sample_lonlat(image, direction_to_lonlat(directions), mode, pixel_flow=pixel_flow)


def resize(image: Tensor, size: Size) -> Tensor:
    """Panoramas (..., H, W) at another size, as floats: averaged to shrink, bilinear to enlarge."""
    image = image if image.is_floating_point() else image.float()
    height, width = size_of(image)
    if (height, width) == size:
        return image
    planes = image.reshape(1, -1, height, width)
    if size[0] <= height and size[1] <= width:
        if height % size[0] == 0 and width % size[1] == 0:
            rows, columns = height // size[0], width // size[1]
            planes = reduce(torch.add, (planes[..., row::rows, :] for row in range(rows)))  # faster than avg_pool2d
            planes = reduce(torch.add, (planes[..., column::columns] for column in range(columns))) / (rows * columns)
        else:
            planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
    elif size == (2 * height, 2 * width) and planes.dtype == torch.float32:  # the usual case, and five times as fast
        padded = pad(planes, 1)
        wide = _paired(*(torch.lerp(padded[..., 1:-1], padded[..., x : x + width], 0.25) for x in (0, 2))).flatten(-2)
        planes = torch.stack([torch.lerp(wide[:, :, 1:-1], wide[:, :, y : y + height], 0.25) for y in (0, 2)], -2)
    elif size[0] % height == 0 and size[1] % width == 0:
        rows, columns = size[0] // height, size[1] // width
        planes = F.interpolate(pad(planes, 1), scale_factor=(rows, columns), mode="bilinear")
        planes = planes[..., rows:-rows, columns:-columns]
    else:
        planes = sample_lonlat(planes[0], pixel_to_lonlat(pixel_grid(size, image.device), size))
    return planes.reshape(*image.shape[:-2], *size)
