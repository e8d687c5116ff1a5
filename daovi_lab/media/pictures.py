"""A stored frame that is read only as far as it is needed, and a change to one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import cv2
import numpy as np
from numpy.typing import NDArray

from ..sphere import Size

Frame = NDArray[Any]  # (H, W, 3) RGB or (H, W, 4) RGBA, uint8 or uint16
Hole = NDArray[np.bool_]  # (H, W)


@runtime_checkable
class Picture(Protocol):
    """Turning a whole 4K frame into RGB costs about as much as encoding it. No answer may be written to."""

    @property
    def size(self) -> Size: ...

    def rows(self, top: int, bottom: int) -> Frame: ...

    def kept(self, top: int, bottom: int) -> Callable[[], Frame]:
        """Hold only these rows, as compactly as they are stored, and give them when asked."""

    def small(self, size: Size) -> Frame:
        """The whole picture, averaged down."""


@dataclass(frozen=True)
class Pixels:
    """A picture that is RGB already."""

    frame: Frame

    @property
    def size(self) -> Size:
        return self.frame.shape[0], self.frame.shape[1]

    def rows(self, top: int, bottom: int) -> Frame:
        return self.frame[top:bottom]

    def kept(self, top: int, bottom: int) -> Callable[[], Frame]:
        rows = self.frame[top:bottom].copy()
        return lambda: rows

    def small(self, size: Size) -> Frame:
        return cv2.resize(self.frame, size[::-1], interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Eye:
    """The part of a frame that one eye sees. Mono footage has one, which is all of it."""

    top: int
    left: int
    size: Size

    def of(self, picture: Picture) -> Picture:
        return picture if picture.size == self.size else _Half(picture, self)

    def cut(self, array: NDArray[Any]) -> NDArray[Any]:
        return array[self.top : self.top + self.size[0], self.left : self.left + self.size[1]]


@dataclass(frozen=True)
class _Half:
    whole: Picture
    eye: Eye

    @property
    def size(self) -> Size:
        return self.eye.size

    def rows(self, top: int, bottom: int) -> Frame:
        return self.kept(top, bottom)()

    def kept(self, top: int, bottom: int) -> Callable[[], Frame]:
        rows, half = self.whole.kept(self.eye.top + top, self.eye.top + bottom), replace(self.eye, top=0)
        return lambda: half.cut(rows())

    def small(self, size: Size) -> Frame:
        (height, width), down, across = size, *(a // b for a, b in zip(self.whole.size, self.size, strict=True))
        half = Eye(height * bool(self.eye.top), width * bool(self.eye.left), size)
        return half.cut(self.whole.small((height * down, width * across)))


@dataclass(frozen=True)
class Edit:
    """New `pixels` (h, w, C) for a rectangle of a frame. They count only `where` (h, w) says."""

    top: int
    pixels: Frame
    where: Hole
    left: int = 0

    def on(self, frame: NDArray[Any]) -> NDArray[Any]:
        """The rectangle, as a view into a frame."""
        return Eye(self.top, self.left, (len(self.where), self.where.shape[1])).cut(frame)


def edited(frame: Frame, edits: Iterable[Edit]) -> Frame:
    """A copy of a frame with the edits made."""
    frame = frame.copy()
    for edit in edits:
        copy_where(edit.on(frame), edit.pixels, edit.where)
    return frame


def holes_in(size: Size, edits: Iterable[Edit]) -> Hole:
    """The pixels (H, W) that the edits change."""
    hole = np.zeros(size, bool)
    for edit in edits:
        edit.on(hole)[:] |= edit.where
    return hole


def copy_where(target: NDArray[Any], source: NDArray[Any], where: Hole) -> None:
    """`np.copyto` for (H, W) or (H, W, C), at ten times its speed."""
    if where.size:
        cv2.copyTo(source, where.view(np.uint8), target)


def whole(picture: Picture) -> Frame:
    return picture.rows(0, picture.size[0])
