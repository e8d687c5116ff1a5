"""Upsample a hole that was filled at the working size, and add fine detail from the stored frames.

A *cell* is a pixel of the working size. The detail of a source is its full-size colours minus its upsampled ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import media, sphere
from ..media import Edit, Frame
from ..sphere import Size, size_of
from .chains import Sources
from .frames import BufferedFrame, CroppedMask, RowCrop
from .scattered import Scattered, as_table, indices_of

STRIP = 14  # rows of the working size that are upsampled at a time
OVERSAMPLING = 1.2  # towards a pole, columns are thinned out until they are this much denser than at the equator
_WORTH_THINNING = 0.75  # the density below which they are
_FAINT = 0.06  # a source with less weight than this is not worth reading at full size
_GAP = 8  # columns of the working size: a strip is split where its hole has a wider gap

Floats = NDArray[np.float32]
Noise = Callable[[Size], Floats]  # (h, w, 3), in the frame's levels


@dataclass(frozen=True)
class Layer:
    """Pixels of the working size whose detail can be read, with `weight` (N,), from the crop `stored(frames_away)`."""

    sources: Sources
    weight: Tensor
    stored: Callable[[int], RowCrop]
    grain: Noise | None = None


def paste(frame: BufferedFrame, finished: Tensor, layers: Sequence[Layer] = ()) -> Edit:
    """The hole of a frame, taken from `finished` (3, h, w) and, where the frame is larger, from the `layers`."""
    pixels, mask, top = frame.canvas(), frame.mask, frame.mask.rows.start
    if size_of(finished) == mask.size:
        pixels[..., :3] = media.to_frames(finished[:, top : mask.rows.stop], pixels.dtype)
        return Edit(top, pixels, mask.where)
    smooth = _padded(finished, pixels.dtype)
    useful = (layer for layer in layers if (layer.weight.abs() > _FAINT).any())
    details = [_Detail(layer, finished, mask.size, pixels.dtype) for layer in useful]
    for down, across in _blocks(mask):
        colours = _upsampled(smooth, down, across)
        for detail in details:
            detail.add_to(colours, down, across)
        _put(pixels, top, colours, down, across)
    return Edit(top, pixels, mask.where)


def paste_relit(frame: BufferedFrame, key: RowCrop, gain: float, change: Tensor, grain: Noise | None) -> Edit:
    """`paste` for a hole that is all read in place: `gain` times the `key`, plus a smooth `change` (3, h, w)."""
    pixels, top = frame.canvas(), frame.mask.rows.start
    smooth = _padded(change, pixels.dtype)
    for down, across in _blocks(frame.mask):
        colours = _upsampled(smooth, down, across)
        if grain:
            colours = colours + grain(colours.shape[:2])
        from_key = key.part(down.pixels)[:, across.pixels.start : across.pixels.stop, :3]
        _put(pixels, top, colours, down, across, from_key, gain)
    return Edit(top, pixels, frame.mask.where)


def _put(
    pixels: Frame, top: int, colours: Any, down: "_Axis", across: "_Axis", base: Frame | None = None, gain: float = 1
) -> None:
    """Write a block's `colours`, plus `gain` times `base`, into the rows that begin at `top`."""
    if len(across.cells) != len(across.pixels):
        colours = cv2.resize(colours, (len(across.pixels), len(down.pixels)), interpolation=cv2.INTER_CUBIC)
    depth = cv2.CV_8U if pixels.dtype == np.uint8 else cv2.CV_16U
    block = pixels[down.pixels.start - top : down.pixels.stop - top, across.pixels.start : across.pixels.stop]
    base = np.zeros(colours.shape, pixels.dtype) if base is None else base
    block[..., :3] = cv2.addWeighted(colours, 1, base, gain, 0, dtype=depth)


class _Axis:
    """Evenly spaced samples over some rows or columns of a frame, and their cells at the working size."""

    def __init__(self, pixels: range, samples: int, cells_a_pixel: float) -> None:
        self.pixels = pixels
        self.step = len(pixels) / samples * cells_a_pixel  # in cells
        self.first = pixels.start * cells_a_pixel + self.step / 2  # in cells, from the frame's edge
        places = self.first + self.step * np.arange(samples)
        self.cells = places.astype(int)
        self.distinct, starts, self.which = np.unique(self.cells, return_index=True, return_inverse=True)
        within = np.arange(samples) - starts[self.which]
        # Each cell gets a tile of the same number of samples. `order` picks the true ones from the tiles.
        self.tile = int(within.max()) + 1
        self.order = self.which * self.tile + within
        self.offsets = ((places[starts] % 1 - 0.5)[:, None] + self.step * np.arange(self.tile)).astype(np.float32)


def _blocks(mask: CroppedMask) -> Iterator[tuple[_Axis, _Axis]]:
    """Rectangles that cover a hole."""
    height, width = mask.size
    rows, columns = mask.small.shape
    strip_height = math.ceil(STRIP * height / rows)
    for top in mask.rows[::strip_height]:
        strip = range(top, min(top + strip_height, mask.rows.stop))
        used = np.flatnonzero(mask.within(strip).any(0))
        if len(used) == 0:
            continue
        nearest_equator = min(max(height / 2, strip.start), strip.stop)
        density = OVERSAMPLING * math.sin(math.pi * nearest_equator / height)
        for run in np.split(used, np.flatnonzero(np.diff(used) > _GAP * width / columns) + 1):
            across = range(int(run[0]), int(run[-1]) + 1)
            samples = len(across)
            if density <= _WORTH_THINNING:  # but each cell keeps two samples
                samples = min(samples, math.ceil(samples * max(density, 2 * columns / width)))
            yield _Axis(strip, len(strip), rows / height), _Axis(across, samples, columns / width)


def _padded(image: Tensor, dtype: Any) -> Floats:
    """(3, h, w) in 0 to 1 as (h + 2, w + 2, 3) in the levels of `dtype`."""
    return as_table(image * np.iinfo(dtype).max)


def _upsampled(padded: Floats, down: _Axis, across: _Axis) -> Any:
    """A padded picture of the working size, read bilinearly at the samples of a block."""
    matrix = np.array([[across.step, 0, across.first + 0.5], [0, down.step, down.first + 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(padded, matrix, (len(across.cells), len(down.cells)), None, flags, cv2.BORDER_REPLICATE)


class _Detail:
    """The fine detail that one layer can give. Within a cell, the way to its source is taken to be affine."""

    def __init__(self, layer: Layer, finished: Tensor, size: Size, dtype: Any) -> None:
        self.layer, self.dtype = layer, dtype
        sources = layer.sources
        found = indices_of(sources.frames_away)
        coarse = Scattered(sources.pixels[found]).written(sources.colours.index_select(1, found), finished[:, None])
        self.coarse = _padded(coarse[:, 0], dtype)
        found = indices_of((sources.frames_away != 0) & (layer.weight.abs() > _FAINT))
        cells, self.away, weight = (
            field.index_select(0, found).numpy() for field in (sources.pixels, sources.frames_away, layer.weight)
        )

        # Where each cell's centre lies in its source, and how far that moves for one cell east and one south.
        centre, *edges = sphere.direction_to_pixel(sources.directions.index_select(1, found), size)
        steps, width = torch.stack(edges) - centre, size[1]
        steps[..., 0] = (steps[..., 0] + width / 2) % width - width / 2
        self.centre, self.east, self.south = (part.numpy() for part in (centre, *(2 * steps)))

        # Only the rows round a frame's holes were kept.
        distinct, which = np.unique(self.away, return_inverse=True)
        kept = [layer.stored(away).rows for away in distinct.tolist()]
        top, bottom = np.array([(rows.start - 1, rows.stop) for rows in kept], int).reshape(-1, 2)[which].T
        useful = np.flatnonzero((top <= self.centre[:, 1]) & (self.centre[:, 1] <= bottom))
        self.index = np.full(size_of(finished), -1)  # of each cell among the sources
        self.index.flat[cells[useful]] = useful
        weights = np.zeros(size_of(finished), np.float32)
        weights.flat[cells[useful]] = weight[useful]
        self.weight = sphere.pad(torch.from_numpy(weights), 1).numpy()

    def add_to(self, colours: Floats, down: _Axis, across: _Axis) -> None:
        """Sharpen the `colours` (h, w, 3) of a block."""
        index = self.index[down.distinct[:, None], across.distinct]
        row, column = np.nonzero(index >= 0)
        if not len(row):
            return
        # Cells are sorted by their source frame, so that each frame is read in one call.
        order = np.argsort(self.away[index[row, column]], kind="stable")
        row, column = row[order], column[order]
        cell = index[row, column]
        along = self.centre[cell, :, None] + self.east[cell, :, None] * across.offsets[column, None]
        below = self.south[cell, :, None] * down.offsets[row, None]
        x, y = ((along[:, axis, None] + below[:, axis, :, None]).reshape(len(cell), -1) for axis in range(2))

        tiles = np.zeros((len(down.distinct), down.tile, len(across.distinct), across.tile, 3), self.dtype)
        distinct, starts = np.unique(self.away[cell], return_index=True)
        groups = zip(distinct.tolist(), np.split(x, starts[1:]), np.split(y, starts[1:]), strict=True)
        read = np.concatenate([self.layer.stored(away).read(xs, ys) for away, xs, ys in groups])
        tiles[row, :, column] = read.reshape(-1, down.tile, across.tile, 3)
        sharp = tiles.reshape(len(tiles) * down.tile, -1, 3)[down.order].take(across.order, 1)

        detail: Any = cv2.subtract(sharp, _upsampled(self.coarse, down, across), dtype=cv2.CV_32F)
        if self.layer.grain:
            detail += self.layer.grain((len(down.cells), len(across.cells)))
        weight = _upsampled(self.weight, down, across) * (index >= 0).take(across.which, 1)[down.which]
        cv2.accumulateProduct(detail, cv2.merge([weight] * 3), colours)
