"""Invent texture for the gaps of a panorama by exemplar-based inpainting, each gap in a flat view of its own.

A gap is filled from its rim inwards with patches of its surroundings. Large patches keep tiles, boards and grass sharp
and in step, as in Efros and Freeman's quilting. The order is Criminisi's: edges first. Each patch is found in a small
copy, aligned at full size, levelled, and cut to fit.
"""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from .. import masks, media, sphere
from .._support.threads import parallel_map
from ..media import Hole
from .frames import MARGIN, RowCrop

Floats = NDArray[Any]

SEARCH_SIDE = 240  # pixels of the small copy, at most
PATCH = 0.55  # a patch's side, over the gap's depth
SMALLEST_PATCH = 9  # pixels of the small copy
LEVELLING = 0.6  # the share of a difference in mean colour that is forgiven, since a patch is levelled anyway
GUIDANCE = 0.35  # the weight of the guide in the gap, beside that of a real pixel
ROUGHNESS = 3.0  # the penalty on more or less fine detail than expected, without which smooth patches would win
REUSE = 0.15  # how much worse a patch counts for each time that its pixels have been used
FAR = 8.0  # likewise, for coming from the other side of the picture
LIKE_COLOUR = 0.05  # colours that differ by less than this are expected to be equally rough
MOST_LEVELLING = 0.06  # the largest step in colour that is taken for a change of light
CONFIDENCE = (0.3, 0.8)  # the least and the most that filled pixels get, beside 1 for real ones
_FLAT = 0.002  # fine detail that is as good as none


def quilt(image: Floats, gap: Hole, usable: Hole, guide: Floats, vertical_cost: float = 1.0) -> Floats:
    """Fill the `gap` of (H, W, 3) with patches of what is `usable`. `guide` (H, W, 3) has roughly the right colours.

    A patch from above or below counts as `vertical_cost` times as far, in squared distance, as one from the side.
    """
    scale = math.ceil(max(gap.shape) / SEARCH_SIDE)
    depth = cv2.distanceTransform(gap.view(np.uint8), cv2.DIST_L2, 3).max() / scale
    half = max(SMALLEST_PATCH, round(PATCH * depth)) // 2
    clear = _downsampled(usable.astype(np.float32), scale) > 0.999
    while half >= 2 and _centres(clear, half).sum() < (2 * half + 1) ** 2:  # too few patches to choose from
        half = half * 3 // 4
    if half < 2 or not gap.any():
        return np.where(gap[..., None], guide, image)
    border = (half + 2) * scale
    extra = [(border, border + -side % scale) for side in gap.shape]
    image, guide = (np.pad(each, [*extra, (0, 0)], "edge") for each in (image, guide))
    canvas = _Canvas(image, np.pad(gap, extra), np.pad(usable, extra), guide, scale, half, vertical_cost)
    while (place := canvas.next_place()) is not None:
        canvas.lay(place, canvas.best_patch(place))
    return canvas.image[border : border + gap.shape[0], border : border + gap.shape[1]]


def push_pull(values: Floats, weight: Floats) -> Floats:
    """`values` (H, W, C) where `weight` (H, W) is 1, continued smoothly elsewhere, by an image pyramid."""
    height, width = weight.shape
    if max(height, width) <= 2:
        return np.broadcast_to((values * weight[..., None]).sum((0, 1)) / max(weight.sum(), 1e-9), values.shape).copy()
    share = cv2.pyrDown(weight)
    sums = cv2.pyrDown(values * weight[..., None]).reshape(*share.shape, -1)
    coarse = push_pull(sums / np.maximum(share, 1e-9)[..., None], np.minimum(2 * share, 1))
    fine = cv2.pyrUp(coarse, dstsize=(width, height)).reshape(values.shape)
    return fine + weight[..., None] * (values - fine)


class _Canvas:
    """The picture as it fills, at full size and downsampled. Places are (row, column) in the small copy."""

    def __init__(
        self, image: Floats, gap: Hole, usable: Hole, guide: Floats, scale: int, half: int, vertical_cost: float
    ) -> None:
        self.scale, self.half, self.vertical_cost = scale, half, vertical_cost
        self.source, self.image, self.gap = image, image.copy(), gap
        self.open, self.present = gap.copy(), usable & ~gap  # still to fill; real or filled

        self.small = _downsampled(np.where(gap[..., None], guide, image), scale)
        self.small_open = _downsampled(gap.astype(np.float32), scale) > 0
        clear = _downsampled(usable.astype(np.float32), scale) > 0.999
        self.confidence = (clear & ~self.small_open).astype(np.float32)
        self.forbidden = np.where(_centres(clear, half), 0, np.inf).astype(np.float32)
        self.used = np.zeros_like(self.confidence)

        self.shape = [fft.next_fast_len(side, real=True) for side in clear.shape]
        planes = np.moveaxis(self.small, -1, 0)
        self.spectra = fft.rfft2(np.concatenate([planes, (planes**2).sum(0)[None]]), self.shape)
        grey = image.mean(-1)
        fine = _downsampled(abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.5)), scale)
        self.patch_roughness, self.mean_colours = self._mean(fine), self._mean(self.small)
        rows, columns = np.nonzero(_centres(clear, 0)[::2, ::2])
        rows, columns = 2 * rows, 2 * columns
        self.samples = rows, columns, cv2.blur(self.small, (3, 3))[rows, columns], fine[rows, columns]

    def next_place(self) -> tuple[int, int] | None:
        """The open pixel on the rim that has most round it, and the strongest edges."""
        rim = self.small_open & (cv2.dilate((~self.small_open).view(np.uint8), np.ones((3, 3), np.uint8)) > 0)
        if not rim.any():
            return None
        grey = self.small.mean(-1)
        edges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        inner = cv2.erode(self.confidence, np.ones((3, 3), np.uint8))
        priority = self._mean(self.confidence) * np.sqrt(self._mean(edges * inner).clip(0) + 0.01)
        row, column = np.unravel_index(np.where(rim, priority, -1).argmax(), rim.shape)
        return int(row), int(column)

    def best_patch(self, place: tuple[int, int]) -> tuple[int, int]:
        """The centre of the patch that best continues what lies round `place`.

        The weighted sum of squared differences to every patch is a cross-correlation, so FFTs give them all at once.
        """
        window = self._window(place)
        weight = self.confidence[window] + np.float32(GUIDANCE) * self.small_open[window]
        weight /= max(weight.sum(), 1e-6)
        wanted = np.moveaxis(self.small[window], -1, 0)
        means = (wanted * weight).sum((1, 2))
        kernels = np.concatenate([(wanted - LEVELLING * means[:, None, None]) * weight, weight[None]])
        kernels = fft.fft(fft.rfft(kernels, self.shape[1]), self.shape[0], -2).conj()
        squares = self.spectra[3] * kernels[3] - 2 * (self.spectra[:3] * kernels[:3]).sum(0)
        sums = fft.irfft2(np.concatenate([squares[None], self.spectra[:3] * kernels[3]]), self.shape)
        error = sums[0] - LEVELLING * (sums[1:] ** 2).sum(0) + (wanted**2 * weight).sum() - LEVELLING * means @ means
        error = np.roll(error, (self.half, self.half), (0, 1))[: len(self.confidence), : self.confidence.shape[1]]

        unlike = np.log((self.patch_roughness + _FLAT) / (self._roughness(place) + _FLAT))
        error = error.clip(1e-6) * (1 + ROUGHNESS * unlike**2)
        down, across = (
            np.square((np.arange(n, dtype=np.float32) - at) / n) for n, at in zip(error.shape, place, strict=True)
        )
        error *= 1 + REUSE * self._mean(self.used) + FAR * (self.vertical_cost * down[:, None] + across)
        row, column = np.unravel_index((error + self.forbidden).argmin(), error.shape)
        return int(row), int(column)

    def _roughness(self, place: tuple[int, int]) -> float:
        """The strength of fine detail to expect: that of real pixels nearby which have the guide's colour."""
        rows, columns, colours, fine = self.samples
        unlike = np.square(colours - self.mean_colours[place]).sum(1) + LIKE_COLOUR**2
        weight = (
            1 / ((rows - place[0]) ** 2 * self.vertical_cost + (columns - place[1]) ** 2 + self.half**2) ** 2 / unlike
        )
        return float(fine @ weight / weight.sum())

    def lay(self, place: tuple[int, int], patch: tuple[int, int]) -> None:
        """Copy the patch centred at `patch` to `place`: aligned, matched in colour, and cut where the two agree."""
        window, scale = self._window(place, self.scale), self.scale
        there, present, is_open = self.image[window], self.present[window], self.open[window]
        new = self._aligned(there, present, self.source[self._window(patch, scale, scale // 2)])
        weight = present.astype(np.float32)
        near = cv2.GaussianBlur(weight, (0, 0), 1 + scale / 2)
        level = cv2.GaussianBlur((there - new) * weight[..., None], (0, 0), 1 + scale / 2)
        level /= np.maximum(near, 1e-6)[..., None]
        taken = _boundary_cut(abs(there - new).sum(-1), is_open | ~present, self.gap[window])
        if (kept := present & ~taken).any():
            # A large step is an edge that does not run on, and not a change of light. It must not tint the whole patch.
            slight = level.clip(-MOST_LEVELLING, MOST_LEVELLING)
            reach = np.exp(-cv2.distanceTransform((~kept).view(np.uint8), cv2.DIST_L2, 3) / (2 * scale))[..., None]
            new = new + (1 - reach) * push_pull(slight, weight * kept) + reach * push_pull(level, weight * kept)
        share = np.maximum(cv2.GaussianBlur(taken.astype(np.float32), (3, 3), 0), is_open) * self.gap[window]
        there += share[..., None] * (new - there)
        present |= is_open
        is_open[:] = False

        small = self._window(place)
        self.small[small] = _downsampled(there, scale)
        confidence = self.confidence[small]
        confidence[self.small_open[small]] = np.clip(1.5 * confidence.mean(), *CONFIDENCE)
        self.used[self._window(patch)] += self.small_open[small]
        self.small_open[small] = False

    def _aligned(self, there: Floats, present: Hole, around: Floats) -> Floats:
        """The part of `around`, which is a little larger, that best matches what is present."""
        if around.shape == there.shape or not present.any():
            return around[: len(there), : len(there)]
        grey, wanted = (each.mean(-1) for each in (around, there))
        pattern = (wanted - wanted[present].mean()) * present
        scores = cv2.matchTemplate(grey, pattern, cv2.TM_CCORR)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        return around[row : row + len(there), column : column + len(there)]

    def _window(self, place: tuple[int, int], scale: int = 1, margin: int = 0) -> tuple[slice, ...]:
        return tuple(slice((at - self.half) * scale - margin, (at + self.half + 1) * scale + margin) for at in place)

    def _mean(self, field: Floats) -> Floats:
        return cv2.blur(field, (2 * self.half + 1,) * 2)


def _boundary_cut(difference: Floats, needed: Hole, allowed: Hole) -> Hole:
    """The pixels to take from a new patch: those `needed`, and as far among those `allowed` as the two look alike."""
    markers = np.where(needed, 1, np.where(allowed, 0, 2)).astype(np.int32)
    frame = np.ones_like(needed)
    frame[1:-1, 1:-1] = False
    markers[frame & ~needed] = 2
    if not (markers == 0).any():
        return needed
    # A watershed runs where its picture changes most, so likeness becomes the height of a chequered pattern.
    difference = cv2.GaussianBlur(difference, (5, 5), 0)
    likeness = 255 / (1 + difference / (difference[markers == 0].mean() + 1e-6))
    relief = (likeness * (np.indices(needed.shape).sum(0) % 2)).astype(np.uint8)
    regions = cv2.watershed(cv2.merge([np.pad(relief, 1)] * 3), np.pad(markers, 1))[1:-1, 1:-1]
    return (regions == 1) | needed


def _centres(clear: Hole, half: int) -> Hole:
    """The places round which a whole patch is clear, with room to align it."""
    square = np.ones((2 * half + 3,) * 2, np.uint8)
    return cv2.erode(clear.view(np.uint8), square, borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0


def _downsampled(image: Floats, scale: int) -> Floats:
    return cv2.resize(image, (image.shape[1] // scale, image.shape[0] // scale), interpolation=cv2.INTER_AREA)


MAX_GAPS = 8  # the largest get texture
WIDEST = 70.0  # degrees from a gap's centre; a larger gap is done in parts
CONTEXT = 2.0  # how far round a gap to look, over its radius
OVERSAMPLING = 1.2  # of a small view, because it is resampled twice
LAYERED = 3.0  # at the horizon a scene changes this much faster upwards than sideways
SHARPENING = 0.3  # of an unsharp mask, which gives back what those resamplings take
MAX_SIDE = 2400  # pixels of a view
LEAST_CONTEXT = 14  # rows of the working size round a gap
_ROWS = 32  # worked on at a time, which stay in the cache
_WIDEST_VIEW = 130  # degrees from its centre
_PARTS = 4  # of a large gap, at most


def invent(crop: RowCrop, gap: Hole, guide: Tensor) -> None:
    """Give a frame's `crop` texture in the `gap` (h, w), in place, in roughly the colours of `guide` (3, h, w)."""
    unfilled, colours = gap.copy(), RowCrop(media.to_frames(guide), 0, len(gap))
    for part in _parts(gap):
        _fill(crop, part, unfilled, colours)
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


def _view_round(part: Hole, size: sphere.Size) -> tuple[sphere.Wide, Tensor]:
    """A camera that sees a gap and its surroundings at the frame's own sharpness, and its axes."""
    centre, row = torch.from_numpy(_centre(part)), 180 / len(part)
    rays = sphere.pixel_directions(sphere.size_of(part))[torch.from_numpy(part)]
    radius = math.degrees(sphere.geodesic_distance(rays, centre).max()) + row
    reach = min(radius + min(max(CONTEXT * radius, LEAST_CONTEXT * row), MARGIN), _WIDEST_VIEW)
    native = size[0] / math.pi / sphere.Wide(1, reach).focal_length
    side = min(OVERSAMPLING * native, max(native, MAX_SIDE / 2), MAX_SIDE)
    axes = sphere.rotation_matrix(*sphere.direction_to_lonlat(centre).rad2deg().round().tolist())
    return sphere.Wide(math.ceil(side), reach), axes


def _fill(crop: RowCrop, part: Hole, gaps: Hole, guide: RowCrop) -> None:
    """Quilt one `part` of the `gaps` in place."""

    camera, axes = _view_round(part, crop.size)

    def places(pixels: Tensor) -> Tensor:
        return sphere.direction_to_pixel(sphere.turn(camera.unproject(pixels), axes), crop.size).movedim(-1, 0)

    x, y = torch.cat(parallel_map(places, sphere.pixel_grid(camera.size).split(2 * _ROWS)), 1).numpy()
    small_x = (x + 0.5) * (guide.size[1] / crop.size[1]) - 0.5
    small_y = (y + 0.5) * (guide.height / crop.height) - 0.5

    def seen_in_view(hole: Hole) -> Hole:
        found = cv2.remap(hole.view(np.uint8), small_x, small_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return cv2.dilate(found, np.ones((5, 5), np.uint8)) > 0  # interpolation reads this far

    image: NDArray[Any] = crop.read(x, y).astype(np.float32) / crop.peak
    usable = ~seen_in_view(gaps) & (y >= crop.rows.start - 1) & (y <= crop.rows.stop)
    guide_view = guide.read(small_x, small_y, cv2.INTER_LINEAR).astype(np.float32) / 255
    near_horizon = 1 - float(axes[1, 2]) ** 2  # cos² of the view's latitude
    image = quilt(image, seen_in_view(part), usable, guide_view, 1 + LAYERED * near_horizon)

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
