"""Invent texture for the gaps of a panorama, each gap in a flat view of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from .._support.threads import parallel_map
from ..media import Hole
from .frames import MARGIN, RowCrop
from .inpainter import StillInpainter, inpainted
from .quilting import SEARCH_SIDE, quilt

MAX_GAPS = 8  # the largest get texture
WIDEST = 70.0  # degrees from a gap's centre; a larger gap is done in parts
CONTEXT = 2.0  # how far round a gap to look, over its radius
OVERSAMPLING = 1.2  # of a small view, because it is resampled twice
LAYERED = 3.0  # at the horizon a scene changes this much faster upwards than sideways
SHARPENING = 0.2  # of an unsharp mask, which gives back what those resamplings take
MAX_SIDE = 2400  # pixels of a view
LEAST_CONTEXT = 14  # rows of the working size round a gap
FLAT_RADIUS = 50.0  # degrees; a larger gap is seen in a view that bends lines, as a flat one would stretch too much
FLAT_CONTEXT = 12.0  # degrees round a gap, at least, in a view that is narrowed to stay flat
_ROWS = 32  # worked on at a time, which stay in the cache
_WIDEST_VIEW = 130  # degrees from its centre
_PARTS = 4  # of a large gap, at most


def invent(
    crop: RowCrop, gap: Hole, guide: Tensor, inpainter: StillInpainter | None = None, search_side: int = SEARCH_SIDE
) -> None:
    """Give a frame's `crop` texture in the `gap` (h, w), in place, in roughly the colours of `guide` (3, h, w).

    An `inpainter` takes the place of quilting, and chooses its own colours.
    """
    unfilled, colours = gap.copy(), RowCrop(media.to_frames(guide), 0, len(gap))
    for part in _parts(gap):
        _fill(crop, part, unfilled, colours, inpainter, search_side)
        unfilled &= ~part


def _parts(gap: Hole) -> Iterator[Hole]:
    """The connected parts of a gap, the largest first."""
    count, labels = cv2.connectedComponents(gap.view(np.uint8))
    for row in np.flatnonzero(gap[:, 0] & gap[:, -1]):  # join the parts that meet at the seam
        labels[labels == labels[row, -1]] = labels[row, 0]
    weights = np.broadcast_to(sphere.area_weights(len(gap)), gap.shape)
    areas = np.bincount(np.asarray(labels, np.int32).ravel(), weights.ravel(), count)[1:]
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
    """Its mean direction (3,)."""
    weighted = sphere.pixel_directions(sphere.size_of(part)) * sphere.area_weights(len(part))[..., None]
    return sphere.normalise(weighted[torch.from_numpy(part)].sum(0) + 1e-6).numpy()


@dataclass(frozen=True)
class View:
    """A camera that sees a gap and its surroundings at the frame's own sharpness."""

    camera: sphere.Pinhole | sphere.Wide
    axes: Tensor  # (3, 3)

    @classmethod
    def round(cls, part: Hole, size: sphere.Size) -> Self:
        """For a `part` (h, w) of a frame whose full `size` is given."""
        centre, row = torch.from_numpy(_centre(part)), 180 / len(part)
        rays = sphere.pixel_directions(sphere.size_of(part))[torch.from_numpy(part)]
        radius = math.degrees(sphere.geodesic_distance(rays, centre).max()) + row
        reach = min(radius + min(max(CONTEXT * radius, LEAST_CONTEXT * row), MARGIN), _WIDEST_VIEW)
        if is_flat := radius <= FLAT_RADIUS:
            reach = min(reach, max(sphere.Wide.FLAT_UP_TO, radius + FLAT_CONTEXT))

        def camera(side: int) -> sphere.Pinhole | sphere.Wide:
            return sphere.Pinhole((side, side), 2 * reach) if is_flat else sphere.Wide(side, reach)

        native = size[0] / math.pi / camera(1).focal_length
        side = min(OVERSAMPLING * native, max(native, MAX_SIDE / 2), MAX_SIDE)
        axes = sphere.rotation_matrix(*sphere.direction_to_lonlat(centre).rad2deg().round().tolist())
        return cls(camera(math.ceil(side)), axes)


def _fill(
    crop: RowCrop, part: Hole, gaps: Hole, guide: RowCrop, inpainter: StillInpainter | None, search_side: int
) -> None:
    """Fill one `part` of the `gaps` in place."""
    view = View.round(part, crop.size)
    camera, axes = view.camera, view.axes

    def places(pixels: Tensor) -> Tensor:
        return sphere.direction_to_pixel(sphere.turn(camera.unproject(pixels), axes), crop.size).movedim(-1, 0)

    x, y = torch.cat(parallel_map(places, sphere.pixel_grid(camera.size).split(2 * _ROWS)), 1).numpy()
    small_x = (x + 0.5) * (guide.size[1] / crop.size[1]) - 0.5
    small_y = (y + 0.5) * (guide.height / crop.height) - 0.5

    def seen_in_view(hole: Hole) -> Hole:
        found = cv2.remap(hole.view(np.uint8), small_x, small_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return cv2.dilate(found, np.ones((5, 5), np.uint8)) > 0  # interpolation reads this far

    image: NDArray[Any] = crop.read(x, y).astype(np.float32) / crop.peak
    if inpainter:
        image = inpainted(inpainter, image, seen_in_view(gaps))
    else:
        usable = ~seen_in_view(gaps) & (y >= crop.rows.start - 1) & (y <= crop.rows.stop)
        guide_view = guide.read(small_x, small_y, cv2.INTER_LINEAR).astype(np.float32) / 255
        vertical_cost = 1 + LAYERED * (1 - float(axes[1, 2]) ** 2)  # by cos² of the view's latitude
        is_flat = isinstance(camera, sphere.Pinhole)
        image = quilt(
            image, seen_in_view(part), usable, guide_view, vertical_cost, flat=is_flat, search_side=search_side
        )

    image = cv2.addWeighted(image, 1 + SHARPENING, cv2.GaussianBlur(image, (0, 0), 1), -SHARPENING, 0)
    where = masks.fit(part, crop.size)[crop.rows.start : crop.rows.stop]
    used = np.flatnonzero(where.any(1))

    def lay_back(top: int) -> None:
        rows = slice(top, min(top + _ROWS, int(used[-1]) + 1))
        pixels = sphere.pixel_grid((rows.stop - top, crop.size[1])) + torch.tensor([0, crop.top + top])
        directions = sphere.turn(sphere.pixel_to_direction(pixels, crop.size), axes.mT)
        x, y = camera.project(directions).movedim(-1, 0).contiguous().numpy()
        colours = cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        np.copyto(crop.pixels[rows, :, :3], (colours.clip(0, 1) * crop.peak).round(), "unsafe", where[rows, :, None])

    if len(used):
        parallel_map(lay_back, range(used[0], used[-1] + 1, _ROWS))
