"""Video frames as they are stored, in planes of luma and chroma. What is not edited never passes through RGB."""

import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray

from ..sphere import Size, size_of
from .pictures import Edit, Frame, Orientation, Picture, Pixels, copy_where

Colours = tuple[int, int, int, int]  # the `COLOUR_TAGS`, as code points of ITU-T H.273
COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
PLANAR = re.compile(r"yuv[ja]?4(20|22|44)p(\d+le)?")
# Without these, a trip to RGB and back darkens a picture by a level or two.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def colours_of(frame: av.VideoFrame) -> Colours:
    return frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc


def tag_colours(target: Any, colours: Colours) -> None:
    for tag, value in zip(COLOUR_TAGS, colours, strict=True):
        setattr(target, tag, value)


def bits_of(pixels: str) -> int:
    """The depth of a channel in a pixel format."""
    return av.VideoFormat(pixels).components[0].bits


def has_alpha(pixels: str) -> bool:
    layout = av.VideoFormat(pixels)
    return layout.has_palette or any(part.is_alpha for part in layout.components)


def chroma_of(pixels: str) -> int:
    """How many colour samples a pixel format has in a square of four pixels: 4, 2 or 1."""
    layout = av.VideoFormat(pixels)
    return layout.chroma_width(2) * layout.chroma_height(2)


def converted(frame: av.VideoFrame, pixels: str, size: Size | None = None, **options: Any) -> av.VideoFrame:
    height, width = size or (frame.height, frame.width)
    return VideoReformatter().reformat(frame, width, height, pixels, interpolation=_EXACT, threads=1, **options)


def to_rgb(frame: av.VideoFrame) -> Frame:
    # Deep colour is planar, because with `_EXACT` FFmpeg turns deep 4:2:0 into wrong colours in packed rgb48.
    rgb, rgba = ("gbrp16le", "gbrap16le") if bits_of(frame.format.name) > 8 else ("rgb24", "rgba")
    return converted(frame, rgba if has_alpha(frame.format.name) else rgb).to_ndarray()


def from_rgb(frame: Frame, pixels: str, colours: Colours) -> av.VideoFrame:
    rgb, rgba = ("rgb48le", "rgba64le") if frame.dtype == np.uint16 else ("rgb24", "rgba")
    picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), rgba if frame.shape[2] == 4 else rgb)
    tag_colours(picture, colours)
    return recoded(picture, pixels, colours)


def recoded(frame: av.VideoFrame, pixels: str, colours: Colours) -> av.VideoFrame:
    """A frame in another pixel format, in the range that `colours` name."""
    frame = converted(frame, pixels, dst_color_range=colours[1] or ColorRange.MPEG)
    tag_colours(frame, colours)
    return frame


class Unpacker:
    """Turns decoded frames into pictures as they are shown, in the size and format of the video's first frame."""

    def __init__(self, first: av.VideoFrame, orientation: Orientation) -> None:
        self.size, self.orientation, layout = (first.height, first.width), orientation, first.format
        self.pixels = layout.name
        is_yuv = not layout.is_rgb and len(layout.components) >= 3
        if is_yuv and (not PLANAR.fullmatch(layout.name) or (orientation.transposed and "422" in layout.name)):
            chroma = "422" if "422" in layout.name and not orientation.transposed else "444"
            depth = "" if bits_of(layout.name) <= 8 else "10le" if bits_of(layout.name) <= 10 else "16le"
            self.pixels = f"{'yuva' if has_alpha(layout.name) else 'yuv'}{chroma}p{depth}"

    def __call__(self, frame: av.VideoFrame) -> Picture:
        if ((frame.height, frame.width), frame.format.name) != (self.size, self.pixels):
            frame = converted(frame, self.pixels, self.size, dst_color_range=frame.color_range)
        if not PLANAR.fullmatch(self.pixels):
            return Pixels(np.ascontiguousarray(self.orientation.upright(to_rgb(frame))))
        return Planes([self.orientation.upright(plane) for plane in _samples(frame)], self.pixels, colours_of(frame))


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """From the display matrix, which may mirror as well as turn. It shows (x, y) at (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)


class Planes:
    """A `Picture` in one of the `PLANAR` formats."""

    def __init__(self, samples: Sequence[NDArray[Any]], pixels: str, colours: Colours) -> None:
        self.samples, self.pixels, self.colours = samples, pixels, colours
        self.size = size_of(samples[0])
        self._rows_a_chroma = 2 if "420" in pixels else 1

    def rows(self, top: int, bottom: int) -> Frame:
        return self.kept(top, bottom)()

    def kept(self, top: int, bottom: int) -> Callable[[], Frame]:
        start = max(top - 2, 0) // 2 * 2  # chroma is interpolated from a row further
        band = self._frame(self._band(self.samples, start, bottom + 2 + bottom % 2))
        return lambda: to_rgb(band)[top - start : bottom - start]

    def small(self, size: Size) -> Frame:
        if size == self.size:
            return self.rows(0, size[0])
        planes = [cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA) for plane in self.samples]
        return to_rgb(self._frame(planes, re.sub("42[02]", "444", self.pixels)))

    def edited(self, edits: Iterable[Edit], *, strictly: bool) -> av.VideoFrame:
        """A copy with the edits made. `strictly` spares the chroma that is shared with a pixel outside them."""
        frame = self._frame(self.samples)
        for edit in (edit for edit in edits if edit.where.size):
            (height, width), (rows, columns) = self.size, edit.where.shape
            top, bottom = edit.top // 2 * 2, min((edit.top + rows + 1) // 2 * 2, height)
            margins = (edit.top - top, bottom - edit.top - rows, edit.left, width - edit.left - columns)
            rgb = cv2.copyMakeBorder(edit.pixels, *margins, cv2.BORDER_REPLICATE)
            where = cv2.copyMakeBorder(edit.where * np.uint8(255), *margins, cv2.BORDER_CONSTANT)
            new = _samples(from_rgb(rgb, self.pixels, self.colours))
            for old, plane in zip(self._band(_samples(frame), top, bottom), new, strict=True):
                share = cv2.resize(where, plane.shape[::-1], interpolation=cv2.INTER_AREA)
                copy_where(old, plane, share == 255 if strictly else share > 0)
        return frame

    def _band(self, samples: Sequence[NDArray[Any]], top: int, bottom: int) -> list[NDArray[Any]]:
        steps = (1, self._rows_a_chroma, self._rows_a_chroma, 1)  # luma, two of chroma, and perhaps alpha
        return [plane[top // step : math.ceil(bottom / step)] for plane, step in zip(samples, steps, strict=False)]

    def _frame(self, samples: Sequence[NDArray[Any]], pixels: str | None = None) -> av.VideoFrame:
        frame = av.VideoFrame(samples[0].shape[1], samples[0].shape[0], pixels or self.pixels)
        for target, plane in zip(_samples(frame), samples, strict=True):
            target[:] = plane
        tag_colours(frame, self.colours)
        return frame


def _samples(frame: av.VideoFrame) -> list[NDArray[Any]]:
    dtype = np.uint16 if bits_of(frame.format.name) > 8 else np.uint8
    planes: Sequence[Any] = frame.planes
    return [np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in planes]
