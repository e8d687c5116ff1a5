"""Fill a gap of a flat picture by exemplar-based inpainting.

Straight lines are joined across the gap first, and cut it into parts. Each part is filled from its rim inwards with
patches of its own surface. Large patches keep tiles, boards and grass sharp and in step, as in Efros and Freeman's
quilting. The order is Criminisi's: edges first. Each patch is found in a small copy, aligned at full size, levelled,
and cut to fit.
"""

import math
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ..media import Hole
from .lines import Floats, Line, downsampled, draw_lines, find_lines, label_surfaces

SEARCH_SIDE = 240  # pixels of the small copy, at most
PATCH = 0.55  # a patch's side, over the gap's depth
SMALLEST_PATCH = 9  # pixels of the small copy
LEVELLING = 0.6  # the share of a difference in mean colour that is forgiven, since a patch is levelled anyway
GUIDANCE = 0.8  # the weight of the guide in the gap, beside that of a real pixel
ROUGHNESS = 3.0  # the penalty on more or less fine detail than expected, without which smooth patches would win
REUSE = 0.15  # how much worse a patch counts for each time that its pixels have been used
FAR = 8.0  # likewise, for coming from the other side of the picture
LIKE_COLOUR = 0.05  # colours that differ by less than this are expected to be equally rough
MOST_LEVELLING = 0.06  # the largest step in colour that is taken for a change of light
CONFIDENCE = (0.3, 0.8)  # the least and the most that filled pixels get, beside 1 for real ones
FOREIGN = 12.0  # how much worse a patch counts if all of it shows another surface
PALETTE = 24  # colours by which surfaces are told apart
OCTAVES = 6  # of roughness, likewise
SAME_SURFACE = 0.1  # the distance between two colours that one surface may have
AT_HOME = 0.25  # a surface that has this share of the rim nearby is not foreign at all
OBJECTS = 3.0  # the penalty on copying an object into the gap, beside the same contrast as a mismatch round it
USUAL_CONTRAST = 70  # a percentile of the real pixels: contrast up to there is texture, and not an object
FAINT_OBJECT = 0.05  # the contrast beyond that at which a pixel stops counting as a sample of the surface
_FLAT = 0.002  # fine detail that is as good as none


def quilt(
    image: Floats,
    gap: Hole,
    usable: Hole,
    guide: Floats,
    vertical_cost: float = 1.0,
    *,
    flat: bool = True,
    search_side: int = SEARCH_SIDE,
) -> Floats:
    """Fill the `gap` of (H, W, 3) with patches of what is `usable`. `guide` (H, W, 3) has roughly the right colours.

    A patch from above or below counts as `vertical_cost` times as far, in squared distance, as one from the side.
    Lines are joined only in a `flat` view, which keeps them straight. A smaller `search_side` is quicker, and gives
    larger patches that fit less well.
    """
    scale = math.ceil(max(gap.shape) / search_side)
    depth = cv2.distanceTransform(gap.view(np.uint8), cv2.DIST_L2, 3).max() / scale
    half = max(SMALLEST_PATCH, round(PATCH * depth)) // 2
    clear = downsampled(usable.astype(np.float32), scale) > 0.999
    while half >= 2 and _centres(clear, half).sum() < (2 * half + 1) ** 2:  # too few patches to choose from
        half = half * 3 // 4
    if half < 2 or not gap.any():
        return np.where(gap[..., None], guide, image)
    border = (half + 2) * scale
    extra = [(border, border + -side % scale) for side in gap.shape]
    image, guide = (np.pad(each, [*extra, (0, 0)], "edge") for each in (image, guide))
    inner = np.s_[border : border + gap.shape[0], border : border + gap.shape[1]]
    gap, usable = np.pad(gap, extra), np.pad(usable, extra)
    lines = find_lines(image, gap, usable) if flat else []
    canvas = _Canvas(image, gap, usable, guide, lines, scale, half, vertical_cost)
    while (place := canvas.next_place()) is not None:
        canvas.lay(place, canvas.best_patch(place))
    draw_lines(lines, canvas.image, gap, image)
    return canvas.image[inner]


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
        self,
        image: Floats,
        gap: Hole,
        usable: Hole,
        guide: Floats,
        lines: list[Line],
        scale: int,
        half: int,
        vertical_cost: float,
    ) -> None:
        self.scale, self.half, self.vertical_cost = scale, half, vertical_cost
        self.source, self.image, self.gap = image, image.copy(), gap
        self.open, self.present = gap.copy(), usable & ~gap  # still to fill; real or filled

        self.small = downsampled(np.where(gap[..., None], guide, image), scale)
        self.small_open = downsampled(gap.astype(np.float32), scale) > 0
        clear = downsampled(usable.astype(np.float32), scale) > 0.999
        self.confidence = (clear & ~self.small_open).astype(np.float32)
        self.forbidden = np.where(_centres(clear, half), 0, np.inf).astype(np.float32)
        self.used = np.zeros_like(self.confidence)

        labels, self.on_line = label_surfaces(lines, image)
        self.small_labels = labels[scale // 2 :: scale, scale // 2 :: scale]
        self.off_line = downsampled(self.on_line.astype(np.float32), scale) < 0.5
        real = (self.confidence > 0) & self.off_line
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        fine = downsampled(abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.5)), scale)
        self.surfaces = _Surfaces(self.small, fine, real, self.small_open, self.small_labels)
        if lines:
            self._guide_by_surface(real)

        self.shape = [cv2.getOptimalDFTSize(side) for side in clear.shape]
        planes = np.moveaxis(self.small, -1, 0)
        self.spectra = self._spectrum(np.concatenate([planes, (planes**2).sum(0)[None]]))
        self.log_roughness, self.mean_colours = np.log(self._mean(fine) + _FLAT), self._mean(self.small)
        objects = _object_contrast(self.small, clear, half)
        self.objects = self._spectrum(objects)
        # For each part, where a patch would bring in a line, or what lies beyond a border.
        self.beyond = {
            label: self._spectrum((self.small_labels != label) | ~self.off_line)
            for label in (np.unique(self.small_labels[self.small_open]) if lines else ())
        }
        rows, columns = np.nonzero((_centres(clear, 0) & self.off_line)[::2, ::2])
        rows, columns = 2 * rows, 2 * columns
        self.samples = rows, columns, cv2.blur(self.small, (3, 3))[rows, columns], fine[rows, columns]
        self.sample_weights = 1 / (1 + (cv2.blur(objects, (5, 5))[rows, columns] / FAINT_OBJECT**2) ** 2)

    def _guide_by_surface(self, real: Hole) -> None:
        """Give each part the colours of its own rim, so that neither a line nor a neighbour bleeds into it."""
        for label in np.unique(self.small_labels[self.small_open]):
            own = self.small_labels == label
            if (own & real).any():
                row, column = np.mean(np.nonzero(own & self.small_open), 1).astype(int)
                foreign = self.surfaces.foreign_at((row, column), label)
                smooth = push_pull(self.small, (own & real) * (1 - 0.99 * foreign) ** 4)
                np.copyto(self.small, smooth, where=(own & self.small_open)[..., None])

    def next_place(self) -> tuple[int, int] | None:
        """The open pixel on the rim that has most round it, and the strongest edges."""
        left, top, width, height = cv2.boundingRect(self.small_open.view(np.uint8))
        if not width:
            return None
        margin, square = self.half + 2, np.ones((3, 3), np.uint8)
        near = np.s_[top - margin : top + height + margin, left - margin : left + width + margin]
        is_open, confidence = self.small_open[near], self.confidence[near]
        rim = is_open & (cv2.erode(is_open.view(np.uint8), square) == 0)
        edges = cv2.morphologyEx(cv2.cvtColor(self.small[near], cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, square)
        edges = edges * cv2.erode(confidence, square) * self.off_line[near]
        priority = self._mean(confidence) * np.sqrt(self._mean(edges).clip(0) + 0.01)
        row, column = np.unravel_index(np.where(rim, priority, -1).argmax(), rim.shape)
        return int(row) + top - margin, int(column) + left - margin

    def best_patch(self, place: tuple[int, int]) -> tuple[int, int]:
        """The centre of the patch that best continues what lies round `place`.

        The weighted sum of squared differences to every patch is a cross-correlation, so FFTs give them all at once.
        """
        window = self._window(place)
        weight = self.confidence[window] + np.float32(GUIDANCE) * self.small_open[window]
        label = self.small_labels[place]
        weight *= (self.small_labels[window] == label) * np.maximum(self.off_line[window], np.float32(1e-3))
        weight /= max(weight.sum(), 1e-6)
        wanted = np.moveaxis(self.small[window], -1, 0)
        means = (wanted * weight).sum((1, 2))
        planes = np.concatenate([(wanted - LEVELLING * means[:, None, None]) * weight, weight[None]])
        kernels = self._spectrum(planes).conj_physical()
        squares = self.spectra[3] * kernels[3] - 2 * (self.spectra[:3] * kernels[:3]).sum(0)
        sums = torch.fft.irfft2(torch.cat([squares[None], self.spectra[:3] * kernels[3]]), self.shape).numpy()
        error = sums[0] - LEVELLING * (sums[1:] ** 2).sum(0) + (wanted**2 * weight).sum() - LEVELLING * means @ means
        error, foreign = self._centred(error), self._mean(self.surfaces.foreign_at(place, label))
        if self.beyond:
            foreign += 3 * self._correlated(self.beyond[label], kernels[3])
        still_open = self._spectrum(self.small_open[window] / self.small_open[window].sum()).conj_physical()
        error += OBJECTS * self._correlated(self.objects, still_open)

        unlike = self.log_roughness - math.log(self._roughness(place) + _FLAT)
        error = error.clip(1e-6) * (1 + ROUGHNESS * unlike**2) * (1 + FOREIGN * foreign)
        down, across = (
            np.square((np.arange(n, dtype=np.float32) - at) / n) for n, at in zip(error.shape, place, strict=True)
        )
        error *= 1 + REUSE * self._mean(self.used) + FAR * (self.vertical_cost * down[:, None] + across)
        row, column = np.unravel_index((error + self.forbidden).argmin(), error.shape)
        return int(row), int(column)

    def _spectrum(self, planes: NDArray[Any]) -> Tensor:
        """Of (..., h, w), padded with zeros. NumPy's FFT is slower, and SciPy's takes a third of a second to import."""
        return torch.fft.rfft2(torch.from_numpy(planes.astype(np.float32)), self.shape)

    def _correlated(self, spectrum: Tensor, kernel: Tensor) -> Floats:
        """For each patch, the sum of a plane times a kernel, from their spectra. The kernel's is conjugated."""
        return self._centred(torch.fft.irfft2(spectrum * kernel, self.shape).numpy())

    def _centred(self, correlation: Floats) -> Floats:
        """A cross-correlation, which is indexed by a patch's corner, indexed by its centre."""
        return np.roll(correlation, (self.half, self.half), (0, 1))[: len(self.small), : self.small.shape[1]]

    def _roughness(self, place: tuple[int, int]) -> float:
        """The strength of fine detail to expect: that of real pixels nearby which have the guide's colour."""
        rows, columns, colours, fine = self.samples
        unlike = np.square(colours - self.mean_colours[place]) @ np.ones(3, np.float32) + LIKE_COLOUR**2
        squared_distance = (rows - place[0]) ** 2 * self.vertical_cost + (columns - place[1]) ** 2 + self.half**2
        weight = self.sample_weights / squared_distance**2 / unlike
        return float(fine @ weight / weight.sum())

    def lay(self, place: tuple[int, int], patch: tuple[int, int]) -> None:
        """Copy the patch centred at `patch` to `place`: aligned, matched in colour, and cut where the two agree."""
        window, scale = self._window(place, self.scale), self.scale
        small, label = self._window(place), self.small_labels[place]
        done = self.small_open[small] & (self.small_labels[small] == label)
        own = (self.small_labels[small] == label).repeat(scale, 0).repeat(scale, 1)
        there, gap, is_open = self.image[window], self.gap[window] & own, self.open[window] & own
        present = self.present[window] & own & ~self.on_line[window]
        new = self._aligned(there, present, self.source[self._window(patch, scale, scale // 2)])
        weight = present.astype(np.float32)
        near = cv2.GaussianBlur(weight, (0, 0), 1 + scale / 2)
        level = cv2.GaussianBlur((there - new) * weight[..., None], (0, 0), 1 + scale / 2)
        level /= np.maximum(near, 1e-6)[..., None]
        taken = _boundary_cut(cv2.cvtColor(cv2.absdiff(there, new), cv2.COLOR_RGB2GRAY), is_open | ~present, gap)
        if (kept := present & ~taken).any():
            # A large step is an edge that does not run on, and not a change of light. It must not tint the whole patch.
            slight = level.clip(-MOST_LEVELLING, MOST_LEVELLING)
            reach = np.exp(-cv2.distanceTransform((~kept).view(np.uint8), cv2.DIST_L2, 3) / (2 * scale))[..., None]
            new = new + (1 - reach) * push_pull(slight, weight * kept) + reach * push_pull(level, weight * kept)
        share = np.maximum(cv2.GaussianBlur(taken.astype(np.float32), (3, 3), 0), is_open) * gap
        there += share[..., None] * (new - there)
        self.present[window] |= is_open
        self.open[window] &= ~is_open

        np.copyto(self.small[small], downsampled(there, scale), where=own[::scale, ::scale, None])
        confidence = self.confidence[small]
        confidence[done] = np.clip(1.5 * confidence.mean(), *CONFIDENCE)
        self.used[self._window(patch)] += done
        self.small_open[small] &= ~done

    def _aligned(self, there: Floats, present: Hole, around: Floats) -> Floats:
        """The part of `around`, which is a little larger, that best matches what is present."""
        if around.shape == there.shape or not present.any():
            return around[: len(there), : len(there)]
        grey, wanted = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (around, there))
        pattern = (wanted - wanted[present].mean()) * present
        scores = cv2.matchTemplate(grey, pattern, cv2.TM_CCORR)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        return around[row : row + len(there), column : column + len(there)]

    def _window(self, place: tuple[int, int], scale: int = 1, margin: int = 0) -> tuple[slice, ...]:
        return tuple(slice((at - self.half) * scale - margin, (at + self.half + 1) * scale + margin) for at in place)

    def _mean(self, field: Floats) -> Floats:
        return cv2.blur(field, (2 * self.half + 1,) * 2)


class _Surfaces:
    """Tells by colour and roughness which pixels show a surface that touches the rim near a place in the gap."""

    def __init__(self, image: Floats, fine: Floats, real: Hole, gap: Hole, labels: NDArray[Any]) -> None:
        colours = cv2.medianBlur(image, 5)  # so that joints and specks count as the surface that they lie on
        quantised = Image.fromarray((colours.clip(0, 1) * 255).astype(np.uint8)).quantize(PALETTE)
        palette = np.reshape(quantised.getpalette() or [], (-1, 3)) / 255
        by_colour = np.exp(-np.square(palette[:, None] - palette).sum(-1) / (2 * SAME_SURFACE**2))
        octaves = np.arange(OCTAVES)
        by_roughness = np.exp(-np.square(octaves[:, None] - octaves) / 2)
        weight = real.astype(np.float32)
        roughness = cv2.blur(fine * weight, (7, 7)) / cv2.blur(weight, (7, 7)).clip(1e-3)
        octave = np.log2(1 + roughness.clip(0) / _FLAT).astype(int).clip(max=OCTAVES - 1)
        self.labels, self.kind = labels, np.asarray(quantised, int) * OCTAVES + octave
        self.likeness = np.kron(by_colour, by_roughness)
        self.rim = np.nonzero(real & (cv2.dilate(gap.view(np.uint8), np.ones((7, 7), np.uint8)) > 0))

    def foreign_at(self, place: tuple[int, int], label: int) -> Floats:
        """How foreign (H, W) each pixel would be at `place`, from 0 to 1."""
        rows, columns = self.rim
        nearness = (self.labels[self.rim] == label) / ((rows - place[0]) ** 2 + (columns - place[1]) ** 2 + 9)
        shares = np.bincount(self.kind[self.rim], nearness, len(self.likeness)) / max(nearness.sum(), 1e-9)
        foreign = (1 - self.likeness @ shares / AT_HOME).clip(0, 1) ** 2
        return foreign.astype(np.float32).take(self.kind)


def _object_contrast(image: Floats, real: Hole, half: int) -> Floats:
    """How much (H, W) each pixel of (H, W, 3) stands out from the median of its patch, beyond what is usual, squared.

    A cable or a patch of sunlight fits in anywhere on its floor, so a match alone would scatter copies of it.
    """
    surface = cv2.medianBlur((image.clip(0, 1) * 255).astype(np.uint8), 2 * half + 1) / np.float32(255)
    contrast = np.linalg.norm(cv2.blur(image, (3, 3)) - surface, axis=-1)
    return np.square((contrast - np.percentile(contrast[real], USUAL_CONTRAST)).clip(0))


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
