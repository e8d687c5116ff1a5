"""Invent texture for the gaps of a panorama, each in a view of its own that has no pole and no seam."""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from .._support.threads import parallel_map
from ..media import Hole
from .sizes import MARGIN, Band

MAX_GAPS = 8  # the largest get texture
WIDEST = 70.0  # degrees from a gap's centre; a larger gap is done in parts
CONTEXT = 2.0  # how far round a gap to look, over its radius
OVERSAMPLING = 1.2  # of a small view, because it is resampled twice
LAYERED = 3.0  # at the horizon a scene changes this much faster upwards than sideways
SHARPENING = 0.3  # gives back what those resamplings take
MAX_SIDE = 2400  # pixels of a view
LEAST_CONTEXT = 14  # rows of the working size round a gap
_ROWS = 32  # worked on at a time, which stay in the cache
_PARTS = 4  # of a large gap, at most


def invent(band: Band, gap: Hole, guide: Tensor) -> None:
    """Give a band texture in the `gap` (h, w), in place, in roughly the colours of `guide` (3, h, w)."""
    left, colours = gap.copy(), Band(media.to_frames(guide), 0, len(gap))
    for part in _parts(gap):
        _fill(band, part, left, colours)
        left &= ~part


def _parts(gap: Hole) -> Iterator[Hole]:
    """The connected parts of a gap, the largest first."""
    count, labels = cv2.connectedComponents(gap.view(np.uint8))
    for row in np.flatnonzero(gap[:, 0] & gap[:, -1]):
        labels[labels == labels[row, -1]] = labels[row, 0]
    areas = np.bincount(labels.ravel(), np.broadcast_to(sphere.area_weights(len(gap)), gap.shape).ravel(), count)[1:]
    rays = sphere.pixel_directions(sphere.size_of(gap)).numpy()
    for label in np.argsort(-areas, kind="stable")[: min(MAX_GAPS, np.count_nonzero(areas))] + 1:
        rest = labels == label
        for _ in range(_PARTS):
            centre = _centre(rest)
            if (rays[rest] @ centre).min() < math.cos(math.radians(WIDEST)):
                centre = rays[rest][(rays[rest] @ centre).argmin()]
            part = rest & (rays @ centre >= math.cos(math.radians(WIDEST)))
            yield part
            if not (rest := rest & ~part).any():
                break


def _centre(part: Hole) -> NDArray[Any]:
    weighted = sphere.pixel_directions(sphere.size_of(part)) * sphere.area_weights(len(part))[..., None]
    return sphere.normalise(weighted[torch.from_numpy(part)].sum(0) + 1e-6).numpy()


def _view_round(part: Hole, size: sphere.Size) -> tuple[sphere.Wide, Tensor]:
    """A camera that sees a gap and its surroundings at the frame's own sharpness, and its axes."""
    centre, row = torch.from_numpy(_centre(part)), 180 / len(part)
    rays = sphere.pixel_directions(sphere.size_of(part))[torch.from_numpy(part)]
    radius = math.degrees(sphere.geodesic_distance(rays, centre).max()) + row
    reach = min(radius + min(max(CONTEXT * radius, LEAST_CONTEXT * row), MARGIN), 130)
    native = size[0] / math.pi / sphere.Wide(1, reach).focal_length
    side = min(OVERSAMPLING * native, max(native, MAX_SIDE / 2), MAX_SIDE)
    axes = sphere.rotation_matrix(*sphere.direction_to_lonlat(centre).rad2deg().round().tolist())
    return sphere.Wide(math.ceil(side), reach), axes


def _fill(band: Band, part: Hole, gaps: Hole, guide: Band) -> None:
    """Quilt one `part` of the `gaps` in place."""
    from .quilt import quilt

    camera, axes = _view_round(part, band.size)

    def places(pixels: Tensor) -> Tensor:
        return sphere.direction_to_pixel(sphere.turn(camera.unproject(pixels), axes), band.size).movedim(-1, 0)

    x, y = torch.cat(parallel_map(places, sphere.pixel_grid(camera.size).split(2 * _ROWS)), 1).numpy()
    small_x, small_y = (x + 0.5) * (guide.size[1] / band.size[1]) - 0.5, (y + 0.5) * (len(part) / band.height) - 0.5

    def seen_in_view(hole: Hole) -> Hole:
        found = cv2.remap(hole.view(np.uint8), small_x, small_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return cv2.dilate(found, np.ones((5, 5), np.uint8)) > 0  # interpolation reads this far

    image: NDArray[Any] = band.read(x, y).astype(np.float32) / band.peak
    usable = ~seen_in_view(gaps) & (y >= band.rows.start - 1) & (y <= band.rows.stop)
    image = quilt(
        image,
        seen_in_view(part),
        usable,
        guide.read(small_x, small_y, cv2.INTER_LINEAR).astype(np.float32) / 255,
        1 + LAYERED * (1 - float(axes[1, 2]) ** 2),
    )

    image = cv2.addWeighted(image, 1 + SHARPENING, cv2.GaussianBlur(image, (0, 0), 1), -SHARPENING, 0)
    where = masks.fit(part, band.size)[band.rows.start : band.rows.stop]
    used = np.flatnonzero(where.any(1))

    def lay_back(top: int) -> None:
        rows = slice(top, min(top + _ROWS, used[-1] + 1))
        pixels = sphere.pixel_grid((rows.stop - top, band.size[1])) + torch.tensor([0, band.top + top])
        directions = sphere.turn(sphere.pixel_to_direction(pixels, band.size), axes.mT)
        x, y = camera.project(directions).movedim(-1, 0).contiguous().numpy()
        colours = cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        np.copyto(band.pixels[rows, :, :3], (colours.clip(0, 1) * band.peak).round(), "unsafe", where[rows, :, None])

    parallel_map(lay_back, range(used[0], used[-1] + 1, _ROWS) if len(used) else ())
