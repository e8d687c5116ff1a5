"""Pixels, angles and directions. The package's one convention is stated here.

- A panorama is (..., C, H, W) in the equirectangular projection (ERP). It covers the whole sphere, whatever its shape.
- A pixel position is (x, y), and whole numbers are pixel centres: the image spans -0.5 to W - 0.5.
- Longitude is 0 at the middle column and grows to the right. Latitude is positive up.
- A direction is a unit vector (..., 3) with x right, y down and z forward, as in OpenCV.
- Angles are radians, except in arguments that a user types, which are named or documented as degrees.
- Geometry is float32 or better, and its matrix products stay outside autocast, which would round them.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

Size = tuple[int, int]  # (height, width)
Device = torch.device | str | None


def constant[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a private function that makes small tables, so that each is computed and sent to its device once.

    No table is ever dropped, because a CUDA graph may hold its address. It is made outside inference mode, or
    it could not take part in training later.
    """
    return cast(Function, cache(torch.inference_mode(False)(function)))


def without_autocast(device: torch.device) -> torch.autocast:
    """A context in which matrix products keep their precision. The meta device, for tests, has no autocast."""
    return torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)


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

        lon = 2π (x + ½) / W − π        lat = π/2 − π (y + ½) / H

    Eq. 6 prints the colatitude π (y + ½) / H, but Eq. 4 needs the latitude.
    """
    x, y = pixel.unbind(-1)
    height, width = size
    lon = (x + 0.5) * (math.tau / width) - math.pi
    lat = math.pi / 2 - (y + 0.5) * (math.pi / height)
    return vectors(lon, lat)


def lonlat_to_pixel(lonlat: Tensor, size: Size) -> Tensor:
    """Longitude and latitude (..., 2) to pixel positions (..., 2)."""
    lon, lat = lonlat.unbind(-1)
    height, width = size
    return vectors(lon * (width / math.tau) + (width - 1) / 2, (height - 1) / 2 - lat * (height / math.pi))


def lonlat_to_direction(lonlat: Tensor) -> Tensor:
    """Longitude and latitude (..., 2) to directions (..., 3): (cos lat sin lon, −sin lat, cos lat cos lon)."""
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
    x, y = pixel.unbind(-1)
    height, width = size
    poles_crossed = ((y + 0.5) / height).floor()
    y = y - poles_crossed * height
    # Crossing one pole reverses the rows, and leads half a turn away. Crossing a second one undoes that.
    flips = poles_crossed - 2 * (poles_crossed / 2).floor()
    x = x + flips * (width / 2)
    y = y + flips * (height - 1 - 2 * y)
    seams_crossed = ((x + 0.5) / width).floor()
    return vectors(x - seams_crossed * width, y)


def pixel_grid(size: Size, device: Device = None) -> Tensor:
    """The position (x, y) of every pixel, (H, W, 2)."""
    rows, columns = (torch.arange(count, dtype=torch.float32, device=device) for count in size)
    return vectors(columns, rows[:, None])


def pixel_directions(size: Size, device: Device = None) -> Tensor:
    """The direction of every pixel, (H, W, 3): `pixel_to_direction` of the whole `pixel_grid`."""
    by_row, by_column = _direction_factors(size, device)
    return (by_row * by_column).movedim(0, -1)


@constant
def _direction_factors(size: Size, device: Device) -> tuple[Tensor, Tensor]:
    """Each part of a direction is a function of the row (3, H, 1) times a function of the column (3, 1, W)."""
    lon, lat = pixel_to_lonlat(pixel_grid(size, device), size).unbind(-1)
    lon, lat = lon[:1], lat[:, :1]
    return torch.stack([lat.cos(), -lat.sin(), lat.cos()]), torch.stack([lon.sin(), torch.ones_like(lon), lon.cos()])


def row_latitudes(height: int, device: Device = None) -> Tensor:
    """The latitude of every row, (H,)."""
    return math.pi / 2 - (torch.arange(height, device=device) + 0.5) * (math.pi / height)


def area_weights(height: int, device: Device = None) -> Tensor:
    """A pixel's area on the sphere over that of a pixel at the equator, (H, 1): Eq. 10 of the paper.

    w(y) = cos(lat) = cos((y + ½ − H/2) π / H)
    """
    return row_latitudes(height, device).cos()[:, None]


def geodesic_distance(a: Tensor, b: Tensor) -> Tensor:
    """The angle in radians between vectors (..., 3), as (...): Eq. 4 of the paper.

        E(a, b) = arccos(sin lat_a sin lat_b + cos lat_a cos lat_b cos(lon_a − lon_b)) = arccos(a · b)

    It is computed as atan2(|a × b|, a · b), because in float32 arccos rounds angles below about 0.02° to zero.
    """
    return torch.atan2(length(cross(a, b)), dot(a, b))
