"""Read a panorama between its pixels, across the seam and over the poles."""

import math
from functools import reduce
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .coordinates import Size, direction_to_lonlat, pixel_grid, pixel_to_lonlat, size_of

Interpolation = Literal["nearest", "bilinear", "bicubic"]
_REACH = 2  # pixels that bicubic interpolation reads past an edge


def pad(image: Tensor, rows: int, columns: int | None = None, *, pixel_flow: bool = False) -> Tensor:
    """Surround (..., H, W) with its neighbours on the sphere: (..., H + 2 rows, W + 2 columns).

    Past a pole come the same rows in reverse order, half a turn away. Set `pixel_flow` for
    (..., 2, H, W) vectors in pixels: past a pole their vertical part changes sign.
    """
    height, width = size_of(image)
    columns = rows if columns is None else columns
    if not (0 <= rows <= height and 0 <= columns <= width):
        raise ValueError(f"cannot pad a {width}×{height} panorama by {columns} columns and {rows} rows")

    def over_pole(edge: Tensor) -> Tensor:
        edge = edge.flip(-2).roll(width // 2, -1)
        if width % 2 and edge.is_floating_point():  # half a turn falls between two columns
            edge = (edge + edge.roll(1, -1)) / 2
        return edge * edge.new_tensor([1, -1]).view(2, 1, 1) if pixel_flow else edge

    if rows:
        image = torch.cat([over_pole(image[..., :rows, :]), image, over_pole(image[..., height - rows :, :])], -2)
    return torch.cat([image[..., width - columns :], image, image[..., :columns]], -1)


def sample_lonlat(
    image: Tensor, lonlat: Tensor, mode: Interpolation = "bilinear", *, pixel_flow: bool = False
) -> Tensor:
    """`sample` at longitudes and latitudes (*B, *S, 2), each within its usual range."""
    *batch, channels, height, width = image.shape
    points = lonlat.shape[len(batch) : -1]
    dtype = torch.promote_types(image.dtype, lonlat.dtype)
    padded = pad(image.to(dtype), _REACH, pixel_flow=pixel_flow)
    scale = [width / (width + 2 * _REACH) / math.pi, -2 * height / (height + 2 * _REACH) / math.pi]
    lon, lat = lonlat.to(dtype).expand(*batch, *points, 2).unbind(-1)
    grid = torch.stack([lon * scale[0], lat * scale[1]], -1)
    values = F.grid_sample(
        padded.reshape(-1, *padded.shape[-3:]),
        grid.reshape(math.prod(batch), 1, math.prod(points), 2),
        mode=mode,
        align_corners=False,
    )
    return values.reshape(*batch, channels, *points)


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
    elif size[0] % height == 0 and size[1] % width == 0:
        rows, columns = size[0] // height, size[1] // width
        planes = F.interpolate(pad(planes, 1), scale_factor=(rows, columns), mode="bilinear")
        planes = planes[..., rows:-rows, columns:-columns]
    else:
        planes = sample_lonlat(planes[0], pixel_to_lonlat(pixel_grid(size, image.device), size))
    return planes.reshape(*image.shape[:-2], *size)
