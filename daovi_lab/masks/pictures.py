"""Masks as pictures: read however they were saved, and written as PNG.

A mask is marks on a background. `choose_reading` looks at samples of a whole source, and decides once which channel
holds the marks, what the background is, and whether faint levels are labels or noise.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ..media import Footage, Frame, Hole, write_footage
from ..sphere import Size

Levels = NDArray[Any]  # (H, W), of the picture's own type
Channel = Literal["colour", "opacity", "transparency"]

SAMPLES = 12  # frames that decide a reading
# These are shares of the contrast between the strongest mark and the background.
NOISE = 1 / 20  # up to here a level is noise, unless it forms flat shapes
SPECK = 1 / 4  # up to here a mark must have an area: compression leaves specks
TOLERANCE = 1 / 8  # colours this close are one background

DARK = 1 / 8  # of white; a brighter background is not black
FLAT = 0.6  # the share of a label's pixels that equal their neighbours
FAINT_LABELS = 0.25  # the most of a picture that faint labels cover; more is an uneven background
ERASED = 0.25  # the most of a picture that is taken for a part erased
_SAMPLE_WIDTH = 2048
_RARE = 0.005  # a share of pixels that ringing alone can reach
_AREA = np.ones((5, 5), np.uint8)
_RINGING = np.ones((17, 17), np.uint8)  # how far compression disturbs an edge's surroundings


@dataclass(frozen=True)
class Reading:
    """The rule by which every picture of one source becomes a hole."""

    channel: Channel
    background: tuple[int, ...]  # a level for each colour, or the one of alpha
    is_two_sided: bool  # whether a mark may be darker than the background too
    contrast: int = 0  # of the strongest mark
    is_exact: bool = False  # whether every level but the background's is a mark, as in a picture of labels
    is_lossy: bool = False
    is_plain: bool = True  # False if no colour fills much of it, as in a photo
    notes: tuple[str, ...] = ()  # each continues "The mask ..."

    def levels(self, picture: Frame) -> Levels:
        """How far each pixel stands out from the background."""
        difference = cv2.absdiff if self.is_two_sided else cv2.subtract  # which stops at 0
        planes = zip(cv2.split(_channel(picture, self.channel)), self.background, strict=True)
        return reduce(np.maximum, (difference(plane, np.full_like(plane, level)) for plane, level in planes))

    def hole(self, picture: Frame) -> Hole:
        """The pixels (H, W) that a picture (H, W, C) marks."""
        levels, noise = self.levels(picture), int(NOISE * self.contrast)
        if self.is_exact:
            return levels > min(levels.min(), noise)  # one frame's black may be a little lighter than the rest
        hole = np.zeros(levels.shape, bool)
        if len(marked := np.flatnonzero(levels.max(1) > noise)):
            rows = slice(max(marked[0] - len(_AREA), 0), marked[-1] + len(_AREA))
            hole[rows] = self._marks_among_noise(levels[rows], noise)
        return hole

    def _marks_among_noise(self, levels: Levels, noise: int) -> Hole:
        """Areas of any brightness, out to where their edge has faded, and thin marks if they are strong."""
        inside = cv2.erode(levels, _AREA) > noise
        near = cv2.dilate(inside.view(np.uint8), _AREA).view(bool)
        # A soft edge is part of the object. But after compression, only half its height is surely above the ringing.
        edge = cv2.dilate(levels, _RINGING) // (2 if self.is_lossy else 8)
        speck = int((SPECK if self.is_lossy else TOLERANCE) * self.contrast)
        return inside | ((levels > edge) & (near | (levels > speck)))


def choose_reading(masks: Footage, invert: bool | None = None) -> Reading:
    """How to read a source of masks. `invert` says whether its black, or transparent, part is the hole."""
    samples = _samples(masks)
    white = np.iinfo(samples[0].dtype).max
    channel = _choose_channel(samples, invert, white)
    inverted = bool(invert) and channel == "colour"
    pixels = _by_channel([_some_pixels(_channel(sample, channel)) for sample in samples])
    strongest = max(_strongest(_channel(sample, channel)) for sample in samples)
    background = _background(pixels, strongest, white, inverted=inverted)
    is_coloured = channel == "colour" and max(background) > DARK * white
    reading = Reading(channel, background, inverted or is_coloured, is_lossy=masks.is_lossy)

    levels = [reading.levels(sample) for sample in samples]
    contrast = max(int(each.max()) for each in levels)
    if masks.is_lossy:  # its faintest marks cannot be told from noise
        contrast = max(contrast, int(DARK * white))
    noise = int(NOISE * contrast)
    faint, flat = _faint_levels(levels, noise)
    # Compression leaves flat blocks too, but at most levels it leaves ringing.
    are_labels = 2 * len(flat) >= len(faint) and sum(faint.values()) <= FAINT_LABELS
    is_exact = are_labels and not masks.is_lossy
    notes = {
        "is mostly opaque, so its transparent part was taken for the hole (--no-invert takes the opaque part)": (
            channel == "transparency" and not invert
        ),
        f"is not on black, so the colour {background} was taken for its background": is_coloured and not inverted,
        "has almost black shapes beside bright ones, and both were taken for holes": is_exact and flat,
        "has almost black shapes beside bright ones, and only the bright ones were taken for holes": (
            not is_exact and max(flat, default=0) > noise / 4
        ),
    }
    is_plain = channel != "colour" or _share_of_commonest(pixels, NOISE * white) > 1 / 3
    said = tuple(note for note, applies in notes.items() if applies)
    return replace(reading, contrast=contrast, is_exact=is_exact, is_plain=is_plain, notes=said)


def _samples(masks: Footage) -> list[Frame]:
    """Frames from all along a source, one of which has marks if any has."""
    samples = [_thinned(frame, _SAMPLE_WIDTH) for frame in masks.every(math.ceil(masks.count / SAMPLES))]
    if masks.count > len(samples) and all(_span(sample) <= DARK for sample in samples):
        samples.append(_thinned(max(masks.read(), key=_span), _SAMPLE_WIDTH))  # the object is in view only briefly
    return samples


def _thinned(picture: Frame, width: int) -> Frame:
    """Evenly spread pixels, at most `width` across. Averaging would make levels that the mask does not have."""
    if (scale := width / picture.shape[1]) >= 1:
        return picture
    return np.atleast_3d(cv2.resize(picture, (width, math.ceil(scale * len(picture))), interpolation=cv2.INTER_NEAREST))


def _span(picture: Frame) -> float:
    """The greatest difference within a channel, as a share of white."""
    return float(max(np.ptp(plane) for plane in cv2.split(picture))) / np.iinfo(picture.dtype).max


def _strongest(picture: Frame) -> int:
    """The greatest sum over a pixel's channels."""
    return int(np.max(sum(plane.astype(np.int32) for plane in cv2.split(picture))))


def _some_pixels(picture: Frame) -> NDArray[np.int32]:
    """Enough pixels (N, C) to judge shares by."""
    return _thinned(picture, 256).reshape(-1, picture.shape[2]).astype(np.int32)


def _by_channel(parts: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    """Pixels (N, C) joined, with each channel in one piece of memory. Sums and medians are then much quicker."""
    return np.asfortranarray(np.concatenate(parts))


def _channel(picture: Frame, channel: Channel) -> Frame:
    """The part (H, W, 3 or 1) of a picture that holds the marks."""
    if picture.shape[2] == 3:
        return picture
    colours, alpha, white = picture[..., :3], picture[..., 3:], np.iinfo(picture.dtype).max
    if channel == "colour":
        return colours * (alpha > DARK * white)
    if channel == "transparency":
        return white - alpha
    # Among cut-outs, a frame with nothing to cut out may have been saved as opaque black.
    return alpha if alpha.min() < white else colours.max(-1, keepdims=True)


def _choose_channel(samples: Sequence[Frame], invert: bool | None, white: int) -> Channel:
    """Alpha holds the marks wherever it has a shape, unless it only trims a mask that is painted on black."""
    with_alpha = [sample for sample in samples if sample.shape[2] == 4]
    shaped = [each for each in with_alpha if each[..., 3].min() < min(each[..., 3].max(), white / 2)]
    if not shaped:
        return "colour"
    pixels = np.concatenate([_some_pixels(each) for each in shaped])
    visible = pixels[pixels[:, 3] > white / 2, :3]
    opaque = len(visible) / len(pixels)
    if opaque > 0.5 and _share_of_commonest(visible, 0) > 0.5:
        brightest = max((each[..., :3] * (each[..., 3:] > white / 2)).max() for each in shaped)
        if np.median(visible, axis=0).max() <= DARK * white < brightest:
            return "colour"
    is_erased = opaque >= 1 - ERASED if invert is None else invert
    return "transparency" if is_erased else "opacity"


def _share_of_commonest(pixels: NDArray[np.int32], tolerance: float) -> float:
    """The share of pixels (N, C) that have the median colour, which is the commonest if any has a majority."""
    return float(np.mean(np.abs(pixels - np.median(pixels, axis=0)).max(1) <= tolerance))


def _background(pixels: NDArray[np.int32], strongest: int, white: int, *, inverted: bool) -> tuple[int, ...]:
    """The background's colour among pixels (N, C).

    It is the median pixel, if that lies at the dark end of the picture's range; when `inverted`, if it does not.
    """
    dark, median, brightest = pixels[np.argsort(pixels.sum(1))[[int(_RARE * len(pixels)), len(pixels) // 2, -1]]]
    is_at_dark_end = median.sum() - dark.sum() <= TOLERANCE * (strongest - dark.sum())
    is_white = median.max() > DARK * white and median.sum() >= (1 - TOLERANCE) * strongest
    if is_at_dark_end and not is_white:
        colour = brightest if inverted else median
    elif inverted:
        colour = median
    else:
        colour = np.zeros_like(dark) if is_at_dark_end else dark
    return tuple(colour.tolist())


def _faint_levels(samples: Sequence[Levels], noise: int) -> tuple[dict[int, float], list[int]]:
    """The share of the pixels that each faint level has, and the levels that form flat shapes, as labels do."""
    counts, flat_counts = np.zeros(noise + 1), np.zeros(noise + 1)  # by level
    for levels in samples:
        own = levels[:-1, :-1]
        is_faint = (own > levels.min()) & (own <= noise)
        is_flat = (own == levels[1:, :-1]) & (own == levels[:-1, 1:])
        counts += np.bincount(own[is_faint], minlength=noise + 1)
        flat_counts += np.bincount(own[is_faint & is_flat], minlength=noise + 1)
    total = sum(levels.size for levels in samples)
    shares = {level: count / total for level, count in enumerate(counts.tolist()) if count}
    return shares, np.flatnonzero(flat_counts > FLAT * counts).tolist()


def write_masks(holes: Iterable[Hole], folder: Path, like: Footage, *, overwrite: bool = True) -> None:
    """Write the hole of each frame of `like` in white on black, under the frame's name and without its tags."""
    pictures = ((cv2.cvtColor(hole * np.uint8(255), cv2.COLOR_GRAY2RGB), hole) for hole in holes)
    write_footage(pictures, folder, replace(like, kind="array", gamut=None), overwrite=overwrite)


def fit(hole: Hole, size: Size) -> Hole:
    """A hole at another size. Shrinking keeps every pixel that it touches, so that no thin part is lost."""
    if hole.shape == size:
        return hole
    if hole.shape[0] >= size[0] and hole.shape[1] >= size[1]:
        return _any_in_cells(np.ascontiguousarray(_any_in_cells(hole, size[0]).T), size[1]).T.copy()
    return cv2.resize(hole * np.uint8(255), size[::-1], interpolation=cv2.INTER_LINEAR) > 127


def _any_in_cells(hole: Hole, cells: int) -> Hole:
    """For each of so many equal bands of rows, whether any row that it touches is true."""
    edges = np.arange(cells + 1) * len(hole)
    first, last = edges[:-1] // cells, (edges[1:] - 1) // cells
    found = hole[first]
    for step in range(1, int((last - first).max()) + 1):
        found |= hole[np.minimum(first + step, last)]
    return found
