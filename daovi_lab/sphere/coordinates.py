"""Pixels, angles and directions. The package's one convention is stated here.

- A panorama is (..., C, H, W) and covers the whole sphere, whatever its aspect ratio.
- A pixel position is (x, y), and whole numbers are pixel centres: the image spans -0.5 to W - 0.5.
- Longitude is 0 at the middle column and grows to the right. Latitude is positive up.
- A direction is a unit vector (..., 3) with x right, y down and z forward, as in OpenCV.
- Angles are radians, except in arguments that a user types, which are named or documented as degrees.
- Geometry is float32 or better, and its matrix products stay outside autocast, which would round them.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Size = tuple[int, int]  # (height, width)
Device = torch.device | str | None


def size_of(image: Tensor | NDArray[Any]) -> Size:
    """(H, W) of (..., H, W)."""
    return image.shape[-2], image.shape[-1]


def vectors(*components: Tensor) -> Tensor:
    """Join components (...) into vectors (..., N).

    Each component stays contiguous in memory, which makes arithmetic on them several times faster.
    """
    return torch.stack(torch.broadcast_tensors(*components)).movedim(0, -1)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Dot product of vectors (..., N), as (...)."""
    return (a * b).sum(-1)


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Cross product of vectors (..., 3) that broadcast."""
    (ax, ay, az), (bx, by, bz) = a.unbind(-1), b.unbind(-1)
    return vectors(ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)


def length(vector: Tensor) -> Tensor:
    """Length of vectors (..., N), as (...), with a finite gradient at zero."""
    return dot(vector, vector).clamp_min(1e-30).sqrt()


def normalise(vector: Tensor) -> Tensor:
    """Vectors (..., N) scaled to unit length."""
    return vector / length(vector)[..., None]


def pixel_to_lonlat(pixel: Tensor, size: Size) -> Tensor:
    """Pixel positions (..., 2) to longitude and latitude (..., 2): Eq. 5 and 6 of the paper.

    Eq. 6 prints colatitude, but Eq. 4 needs latitude, so it is taken from a quarter turn here.
    """
    x, y = pixel.unbind(-1)
    return vectors((x + 0.5) * (math.tau / size[1]) - math.pi, math.pi / 2 - (y + 0.5) * (math.pi / size[0]))


def lonlat_to_pixel(lonlat: Tensor, size: Size) -> Tensor:
    """Longitude and latitude (..., 2) to pixel positions (..., 2)."""
    lon, lat = lonlat.unbind(-1)
    height, width = size
    return vectors(lon * (width / math.tau) + (width - 1) / 2, (height - 1) / 2 - lat * (height / math.pi))


def lonlat_to_direction(lonlat: Tensor) -> Tensor:
    """Longitude and latitude (..., 2) to directions (..., 3)."""
    lon, lat = lonlat.unbind(-1)
    radius = lat.cos()
    return vectors(radius * lon.sin(), -lat.sin(), radius * lon.cos())


def direction_to_lonlat(direction: Tensor) -> Tensor:
    """Vectors (..., 3) of any length to longitude and latitude (..., 2)."""
    x, y, z = direction.movedim(-1, 0).contiguous()
    z = z + 1e-12  # keeps the gradient finite exactly at a pole
    return vectors(torch.atan2(x, z), torch.atan2(-y, (x * x + z * z).sqrt()))


def pixel_to_direction(pixel: Tensor, size: Size) -> Tensor:
    """Pixel positions (..., 2) to directions (..., 3). Positions past an edge continue round the sphere."""
    return lonlat_to_direction(pixel_to_lonlat(pixel, size))


def direction_to_pixel(direction: Tensor, size: Size) -> Tensor:
    """Vectors (..., 3) of any length to pixel positions (..., 2)."""
    return lonlat_to_pixel(direction_to_lonlat(direction), size)


def wrap_pixel(pixel: Tensor, size: Size) -> Tensor:
    """Pixel positions (..., 2) that may lie past the seam or a pole, brought back onto the panorama."""
    (x, y), (height, width) = pixel.unbind(-1), size
    turns = ((y + 0.5) / height).floor()  # how many poles were crossed
    crossed = turns - 2 * (turns / 2).floor()
    x, y = x + crossed * (width / 2), y - turns * height
    return vectors(x - width * ((x + 0.5) / width).floor(), y + crossed * (height - 1 - 2 * y))


def pixel_grid(size: Size, device: Device = None) -> Tensor:
    """The position (x, y) of every pixel, (H, W, 2)."""
    rows, columns = (torch.arange(count, dtype=torch.float32, device=device) for count in size)
    return vectors(columns, rows[:, None])


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def pixel_directions(size: Size, device: Device = None) -> Tensor:
    """The direction of every pixel, (H, W, 3). The tensor is cached: do not write to it."""
    return pixel_to_direction(pixel_grid(size, device), size)


def row_latitudes(height: int, device: Device = None) -> Tensor:
    """The latitude of every row, (H,)."""
    return math.pi / 2 - (torch.arange(height, device=device) + 0.5) * (math.pi / height)


def area_weights(height: int, device: Device = None) -> Tensor:
    """A pixel's area on the sphere over that of a pixel at the equator, (H, 1): Eq. 10 of the paper."""
    return row_latitudes(height, device).cos()[:, None]


def geodesic_distance(a: Tensor, b: Tensor) -> Tensor:
    """The angle between vectors (..., 3), as (...): Eq. 4 of the paper.

    The paper's arccos cannot resolve a few hundredths of a degree in float32; atan2 can.
    """
    return torch.atan2(length(cross(a, b)), dot(a, b))
