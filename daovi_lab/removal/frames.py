"""What the pipeline holds of each frame: a copy at the working size, and the full-size rows round its hole.

Both have the hole painted over, so no method can see what it hid. All of this stays on the CPU.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, chain, pairwise
from threading import Lock
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from .._support.threads import batches, parallel_map, while_wanted
from ..media import Edit, Frame, Hole, Picture, Pixels
from ..motion import PairFlow
from ..sphere import Size, size_of

MARGIN = 25.0  # degrees kept round a hole: more than a frame's motion, and room to find texture in
CUT_CORRELATION = 0.5  # aligned frames of real clips score above 0.9 within a shot, and about 0.2 across a cut
DOWNSAMPLED_AT_ONCE = 4  # frames, which are held whole until then

Frames = Iterable[tuple[Frame | Picture, Hole]]


@dataclass(frozen=True)
class Finished:
    """One frame of the result."""

    edits: tuple[Edit, ...] = ()  # none if it has no hole
    area: float = 0.0  # of the hole, as a share of the sphere
    invented: float = 0.0  # the share of the hole that no other frame could fill


class CroppedMask:
    """A hole, cropped to the rows that it touches. Frames with the same hole share one."""

    def __init__(self, hole: Hole, working_size: Size) -> None:
        used = np.flatnonzero(hole.any(1))
        self.size = size_of(hole)
        self.rows = range(int(used[0]), int(used[-1]) + 1) if len(used) else range(0)
        self.where = hole[self.rows.start : self.rows.stop].copy()
        self.small = masks.fit(hole, working_size).copy() if len(used) else np.zeros(working_size, bool)

    def __bool__(self) -> bool:
        return bool(self.rows)

    def same_as(self, other: "CroppedMask") -> bool:
        return self is other or (self.rows == other.rows and np.array_equal(self.where, other.where))

    def within(self, rows: range) -> Hole:
        """The hole in some rows, which need not hold all of it."""
        hole = np.zeros((len(rows), self.size[1]), bool)
        if common := overlap(rows, self.rows):
            hole[_among(common, rows)] = self.where[_among(common, self.rows)]
        return hole

    @cached_property
    def area(self) -> float:
        """As a share of the sphere."""
        return masks.coverage(self.within(range(self.size[0]))) if self else 0.0


def overlap(first: range, second: range) -> range:
    """The rows that are in both."""
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _among(rows: range, held: range) -> slice:
    """Where `rows` lie in an array that has only the rows `held`."""
    return slice(rows.start - held.start, rows.stop - held.start)


def rows_round(*holes: CroppedMask) -> range:
    """The rows within `MARGIN` of any of the holes."""
    spans = [hole.rows for hole in holes if hole]
    if not spans:
        return range(0)
    height = holes[0].size[0]
    margin = math.ceil(MARGIN / 180 * height)
    top, bottom = min(span.start for span in spans), max(span.stop for span in spans)
    return overlap(range(top - margin, bottom + margin), range(height))


@dataclass(frozen=True)
class RowCrop:
    """Some whole rows (h, W, C) of a stored frame that is `height` rows high."""

    pixels: Frame
    top: int
    height: int

    @classmethod
    def of(cls, picture: Picture, rows: range) -> Self:
        return cls(np.array(picture.rows(rows.start, rows.stop), order="C"), rows.start, picture.size[0])

    @property
    def rows(self) -> range:
        return range(self.top, self.top + len(self.pixels))

    @property
    def size(self) -> Size:
        """Of the whole frame."""
        return self.height, self.pixels.shape[1]

    @property
    def peak(self) -> int:
        """The value of white."""
        return int(np.iinfo(self.pixels.dtype).max)

    def part(self, rows: range) -> Frame:
        """A view of rows that it holds."""
        return self.pixels[_among(rows, self.rows)]

    def edited(self, edit: Edit) -> "RowCrop":
        shifted = Edit(edit.top - self.top, edit.pixels, edit.where)
        return RowCrop(media.edited(self.pixels, [shifted]), self.top, self.height)

    def read(self, x: NDArray[Any], y: NDArray[Any], mode: int = cv2.INTER_CUBIC) -> Frame:
        """The colours (h, w, 3) at the frame's pixel positions (h, w). It wraps at the seam, but not over a pole."""
        y = (y - np.float32(self.top)).clip(1, max(len(self.pixels) - 2, 1))
        return cv2.remap(self.pixels, x, y, mode, borderMode=cv2.BORDER_WRAP)[..., :3]


def blank(frame: Frame, hole: Hole) -> Frame:
    """A copy of a frame with an opaque black hole. What a method sees passes through here, or `painted_over`."""
    blanked = cv2.copyTo(frame, (~hole).view(np.uint8), np.zeros_like(frame, order="C"))
    if frame.shape[2] == 4:
        blanked[hole, 3] = np.iinfo(frame.dtype).max
    return blanked


def small_and_blanked(picture: Picture, mask: CroppedMask) -> Frame:
    """A frame at the working size, with a black hole."""
    size = size_of(mask.small)
    return blank(media.whole(picture) if size == picture.size else picture.small(size), mask.small)


def smoothly_filled(small: Frame, mask: CroppedMask) -> Tensor:
    """A blanked frame as (3, h, w). It gets a smooth fill, because interpolation reads a little way into a hole."""
    image = media.to_tensor(small)
    return sphere.fill_smoothly(image, ~torch.from_numpy(mask.small)[None]) if mask else image


def painted_over(stored: Frame, rows: range, mask: CroppedMask, image: Tensor) -> RowCrop:
    """A copy of a frame's `rows`, with the fill of its small `image` in place of all that its hole hides."""
    height, width = mask.size
    crop = RowCrop(np.array(stored, order="C"), rows.start, height)
    if hidden := overlap(rows, mask.rows):
        small_rows = np.arange(hidden.start, hidden.stop) * image.shape[1] // height
        rough = media.to_frames(image[:, torch.from_numpy(small_rows)], stored.dtype)
        if stored.shape[2] == 4:
            rough = cv2.cvtColor(rough, cv2.COLOR_RGB2RGBA)
        media.copy_where(crop.part(hidden), cv2.resize(rough, (width, len(hidden))), mask.within(hidden))
    return crop


@dataclass
class BufferedFrame:
    """A frame in the window, with the work done on it that the next window can reuse."""

    index: int
    mask: CroppedMask
    rows: range  # those round its hole and its neighbours'; none if they have no hole, and then it holds no pixels
    blanked: Frame | None = None  # at the working size
    stored: Callable[[], Frame] | None = None  # gives the `rows`, until `crop` is made
    depth: Tensor | None = None  # its measurement, if that does not come from motion
    shadow: Hole | None = None  # (h, w): outside the hole, but no more to be read than the hole is
    flow_to_next: tuple[PairFlow, PairFlow] | None = None  # and the flow back

    _image: Tensor | None = None
    _crop: RowCrop | None = None
    _cropping: Lock = field(default_factory=Lock)

    @property
    def size(self) -> Size:
        """The working size."""
        return size_of(self.mask.small)

    @property
    def hole(self) -> Tensor:
        """(h, w)."""
        return torch.from_numpy(self.mask.small)

    @property
    def unusable(self) -> Tensor:
        """The hole and its shadow (h, w)."""
        return self.hole if self.shadow is None else self.hole | torch.from_numpy(self.shadow)

    @property
    def image(self) -> Tensor:
        """(3, h, w), with a smooth fill in the hole. It is made when first asked for."""
        if self._image is None:
            assert self.blanked is not None
            self._image = smoothly_filled(self.blanked, self.mask)
        return self._image

    @property
    def crop(self) -> RowCrop:
        """The `rows` at full size, made when first asked for. Under a still camera most never are."""
        with self._cropping:
            if self._crop is None:
                assert self.stored
                self._crop = painted_over(self.stored(), self.rows, self.mask, self.image)
                self.stored = None
            return self._crop

    def release(self) -> None:
        """Let go of the full-size rows."""
        self._crop = self.stored = None

    def canvas(self) -> Frame:
        """New pixels (h, W, C) for the rows of its hole, all opaque white."""
        assert self.blanked is not None
        shape = len(self.mask.rows), self.mask.size[1], self.blanked.shape[2]
        return np.full(shape, np.iinfo(self.blanked.dtype).max, self.blanked.dtype)

    def continues(self) -> bool:
        """Whether the next frame belongs to the same shot."""
        return self.flow_to_next is not None and all(step.correlation > CUT_CORRELATION for step in self.flow_to_next)


def make_images(frames: Sequence[BufferedFrame]) -> None:
    """Make the `image` of all frames that hold pixels, which is quicker in batches."""

    def make(times: range) -> None:
        batch = frames[times.start : times.stop]
        images = torch.stack([media.to_tensor(frame.blanked) for frame in batch if frame.blanked is not None])
        filled = sphere.fill_smoothly(images, ~torch.stack([frame.hole for frame in batch])[:, None])
        for frame, image in zip(batch, filled, strict=True):
            frame._image = image

    new = [t for t, frame in enumerate(frames) if frame.rows and frame._image is None]
    parallel_map(make, batches(new, frames[0].size))


def as_picture(frame: Frame | Picture) -> Picture:
    return frame if isinstance(frame, Picture) else Pixels(frame)


def with_cropped_masks(frames: Frames, working_size: Callable[[Size], Size]) -> Iterator[tuple[Picture, CroppedMask]]:
    last_hole, mask = None, None
    for frame, hole in while_wanted(frames):
        picture = as_picture(frame)
        if mask is None or hole is not last_hole:
            last_hole, mask = hole, CroppedMask(hole, working_size(picture.size))
        yield picture, mask


def buffer_frames(frames: Frames, working_size: Callable[[Size], Size], first: int = 0) -> Iterator[BufferedFrame]:
    """The frames, numbered from `first`.

    A chain ends at the first frame that shows its spot, so only rows near a hole, or near a neighbour's, are kept.
    """

    def with_rows() -> Iterator[tuple[Picture, CroppedMask, range]]:
        previous: list[CroppedMask] = []
        for current, following in pairwise(chain(with_cropped_masks(frames, working_size), [None])):
            assert current
            picture, mask = current
            rows = rows_round(mask, *previous, following[1]) if following else rows_round(mask, *previous)
            yield picture, mask, range(picture.size[0]) if rows and mask.small.shape == picture.size else rows
            previous = [mask]

    def buffered(numbered: tuple[int, tuple[Picture, CroppedMask, range]]) -> BufferedFrame:
        index, (picture, mask, rows) = numbered
        if not rows:
            return BufferedFrame(index, mask, rows)
        return BufferedFrame(index, mask, rows, small_and_blanked(picture, mask), picture.kept(rows.start, rows.stop))

    for batch in batched(enumerate(with_rows(), first), DOWNSAMPLED_AT_ONCE, strict=False):
        yield from parallel_map(buffered, batch)
