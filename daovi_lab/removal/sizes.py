"""From a frame as stored to what a method holds of it: a small copy, and the full-size rows round its hole."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from ..media import Edit, Frame, Hole, Picture
from ..sphere import Size

MARGIN = 25.0  # degrees kept round a hole: more than a frame's motion, and room to find texture in


def working_size(size: Size, max_width: int) -> Size:
    """`size` if it is narrow enough, or else a 2:1 size that is about a whole fraction of its width."""
    if size[1] <= max_width:
        return size
    height = size[1] // math.ceil(size[1] / max_width) // 4 * 2
    return height, 2 * height


class Outline:
    """A hole, reduced to the rows that it touches. Frames with the same hole share one."""

    def __init__(self, hole: Hole, small: Size) -> None:
        used = np.flatnonzero(hole.any(1))
        self.size = sphere.size_of(hole)
        self.rows = range(int(used[0]), int(used[-1]) + 1) if len(used) else range(0)
        self.where = hole[self.rows.start : self.rows.stop].copy()
        self.small = masks.fit(hole, small).copy() if len(used) else np.zeros(small, bool)

    def __bool__(self) -> bool:
        return bool(self.rows)

    def same_as(self, other: "Outline") -> bool:
        return self is other or (self.rows == other.rows and np.array_equal(self.where, other.where))

    def within(self, rows: range) -> Hole:
        """The hole in some rows, which need not hold all of it."""
        hole = np.zeros((len(rows), self.size[1]), bool)
        top, bottom = max(rows.start, self.rows.start), min(rows.stop, self.rows.stop)
        if top < bottom:
            hole[top - rows.start : bottom - rows.start] = self.where[top - self.rows.start : bottom - self.rows.start]
        return hole

    @cached_property
    def area(self) -> float:
        """As a share of the sphere."""
        return masks.coverage(self.within(range(self.size[0]))) if self else 0.0


def rows_round(*outlines: Outline) -> range:
    """The rows within `MARGIN` of any of the holes."""
    height, spans = outlines[0].size[0], [outline.rows for outline in outlines if outline]
    margin = math.ceil(MARGIN / 180 * height)
    if not spans:
        return range(0)
    return range(max(min(s.start for s in spans) - margin, 0), min(max(s.stop for s in spans) + margin, height))


@dataclass(frozen=True)
class Band:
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
        return self.height, self.pixels.shape[1]

    @property
    def peak(self) -> int:
        return int(np.iinfo(self.pixels.dtype).max)

    def part(self, rows: range) -> Frame:
        """A view of rows that it holds."""
        return self.pixels[rows.start - self.top : rows.stop - self.top]

    def edited(self, edit: Edit) -> "Band":
        shifted = Edit(edit.top - self.top, edit.pixels, edit.where)
        return Band(media.edited(self.pixels, [shifted]), self.top, self.height)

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


def shrunk(picture: Picture, outline: Outline) -> Frame:
    """A frame at the working size, blanked."""
    size = sphere.size_of(outline.small)
    return blank(media.whole(picture) if size == picture.size else picture.small(size), outline.small)


def smoothed(small: Frame, outline: Outline, device: torch.device) -> tuple[Tensor, Tensor]:
    """A blanked frame (3, h, w) with a smooth fill, because interpolation reads into a hole; and its hole (h, w)."""
    image, hole = media.to_tensor(small).to(device), torch.from_numpy(outline.small).to(device)
    return sphere.fill_smoothly(image, ~hole[None]) if outline else image, hole


def painted_over(stored: Frame, rows: range, outline: Outline, image: Tensor) -> Band:
    """A copy of a frame's `rows`, with the fill of its `smoothed` image in place of all that its hole hides."""
    band, (height, width) = Band(np.array(stored, order="C"), rows.start, outline.size[0]), outline.size
    if hidden := range(max(rows.start, outline.rows.start), min(rows.stop, outline.rows.stop)):
        cells = np.arange(hidden.start, hidden.stop) * image.shape[1] // height
        rough = media.to_frames(image[:, cells], stored.dtype)
        rough = cv2.cvtColor(rough, cv2.COLOR_RGB2RGBA) if stored.shape[2] == 4 else rough
        media.copy_where(band.part(hidden), cv2.resize(rough, (width, len(hidden))), outline.within(hidden))
    return band
