"""Caps and polygons on the sphere, as pixels. A pixel belongs to a shape if its centre does.

A column of a panorama is half a great circle, so it meets a cap in one run of rows and an edge in one
point. The cost thus follows a shape's width, and the seam and the poles need no special case.
`widgets/web/raster.js` does the same in the browser, and a test compares the two.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from .. import sphere
from ..media import Hole

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_RUNS_AT_ONCE = 1 << 20  # bounds memory
_NUDGE = np.array([1.3e-9, 0.7e-9, 2.1e-9])  # takes a corner off a pole, and an edge off a meridian


def direction(degrees: object) -> Floats:
    """Longitudes and latitudes (..., 2) in degrees as directions (..., 3), in double precision."""
    return sphere.lonlat_to_direction(torch.tensor(degrees, dtype=torch.float64).deg2rad()).numpy()


def polar(away: Floats, bearing: Floats) -> Floats:
    """The directions (N, 3) that lie `away` (N,) radians from the forward one, at bearings (N,) from the right."""
    return np.stack([np.sin(away) * np.cos(bearing), np.sin(away) * np.sin(bearing), np.cos(away)], -1)


def axes(yaw: float, pitch: float = 0.0, roll: float = 0.0) -> Floats:
    """`sphere.rotation_matrix`, in double precision."""
    return sphere.rotation_matrix(*torch.tensor([yaw, pitch, roll], dtype=torch.float64)).numpy()


def paint_caps(hole: Hole, centres: Floats, radii: Floats, value: bool = True) -> None:
    """Set the pixels of `hole` (H, W) within `radii` (N,), up to a quarter turn, of `centres` (N, 3)."""
    height, width = hole.shape
    lon, lat = _lonlat(centres)
    reach = np.where(abs(lat) + radii < math.pi / 2, np.arcsin(np.minimum(np.sin(radii) / np.cos(lat), 1)), math.pi)
    first = _next_column(lon - reach, width)
    counts = np.minimum(_next_column(lon + reach, width) - first, width)
    batch = counts.cumsum() // _RUNS_AT_ONCE
    for caps in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(batch)) + 1):
        which, columns = _each_column(first[caps], counts[caps])
        cap = caps[which]
        # Along a meridian, the cosine of the distance to the centre is `peak` cos(latitude - `middle`).
        up, out = np.sin(lat)[cap], np.cos(lat)[cap] * np.cos(_longitude(columns, width) - lon[cap])
        peak, middle = np.hypot(up, out), np.arctan2(up, out)
        half = np.arccos(np.minimum(np.cos(radii)[cap] / peak, 1))
        rows = np.concatenate([_next_row(middle + half, height), _next_row(middle - half, height)])
        _paint(hole, rows, np.tile(columns, 2), np.repeat([1, -1], len(cap)), value, even_odd=False)


def paint_polygon(hole: Hole, corners: Floats, value: bool = True) -> None:
    """Set the pixels of `hole` (H, W) inside the great-circle arcs that join `corners` (N, 3).

    The outside is the side that holds the point opposite their mean. Where the outline loops twice, it is outside too.
    """
    height, width = hole.shape
    corners = corners + _NUDGE
    normals, (lon, _) = np.cross(corners, np.roll(corners, -1, 0)), _lonlat(corners)
    west, east = np.where(normals[:, 1] > 0, [lon, np.roll(lon, -1)], [np.roll(lon, -1), lon])

    def latitude(edges: Integers, at: Floats) -> Floats:
        x, y, z = normals[edges].T
        return np.arctan2((x * np.sin(at) + z * np.cos(at)) * np.sign(y), abs(y))

    first = _next_column(west, width)
    counts = (_next_column(east, width) - first) % width
    edges, columns = _each_column(first, counts)
    rows = _next_row(latitude(edges, _longitude(columns, width)), height)

    far_lon, far_lat = _lonlat(-corners.sum(0) + _NUDGE[::-1])
    crossed = np.flatnonzero((far_lon - west) % math.tau < (east - west) % math.tau)
    zenith_inside = int((latitude(crossed, far_lon) > far_lat).sum()) % 2
    # A run also ends at the bottom of a column, and starts at the top of each if the zenith is inside.
    tops = np.arange(width * zenith_inside)
    bottoms = np.flatnonzero((np.bincount(columns % width, minlength=width) + zenith_inside) % 2)
    rows = np.concatenate([rows, np.zeros_like(tops), np.full_like(bottoms, height)])
    _paint(hole, rows, np.concatenate([columns, tops, bottoms]), np.ones_like(rows), value, even_odd=True)


def polygon_area(corners: Floats) -> float:
    """The steradians inside `corners` (N, 3), as a fan of triangles by the formula of Van Oosterom and Strackee."""
    a, b, c = corners[0], corners[1:-1], corners[2:]
    return abs(2 * np.arctan2(np.cross(b, c) @ a, 1 + b @ a + c @ a + (b * c).sum(-1)).sum())


def _paint(hole: Hole, rows: Integers, columns: Integers, steps: Integers, value: bool, *, even_odd: bool) -> None:
    """Sum the `steps` at (`rows`, `columns`) down each column, and set the pixels where the sum says inside."""
    if not len(rows):
        return
    top, bottom, width = rows.min(), rows.max(), hole.shape[1]
    used = np.bincount(columns % width, minlength=width) > 0
    sums = np.zeros((bottom - top + 1, used.sum()), np.int32)
    np.add.at(sums, (rows - top, used.cumsum()[columns % width] - 1), steps.astype(np.int32))
    sums = sums[:-1].cumsum(0, dtype=np.int32)
    inside = (sums & 1 if even_odd else sums) > 0
    ends, done = np.flatnonzero(np.diff(used, prepend=False, append=False)), 0
    for left, right in ends.reshape(-1, 2).tolist():
        np.copyto(hole[top:bottom, left:right], value, where=inside[:, done : done + right - left])
        done += right - left


def _each_column(first: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """For N spans of columns: which span, and which column, for every column of every span."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (first - counts.cumsum() + counts)[which]


def _lonlat(directions: Floats) -> Floats:
    return sphere.direction_to_lonlat(torch.from_numpy(directions)).movedim(-1, 0).numpy()


def _longitude(columns: Integers, width: int) -> Floats:
    return (columns + 0.5) * (math.tau / width) - math.pi


def _next_column(lon: Floats, width: int) -> Integers:
    return np.ceil((lon + math.pi) * (width / math.tau) - 0.5).astype(np.int64)


def _next_row(lat: Floats, height: int) -> Integers:
    return np.ceil((0.5 - lat / math.pi) * height - 0.5).clip(0, height).astype(np.int64)
