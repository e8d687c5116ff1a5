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


@dataclass(frozen=True)
class Orientation:
    """How to bring a stored picture upright: first swap its axes, then reverse its rows or its columns."""

    transposed: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    @classmethod
    def of_exif(cls, code: object) -> "Orientation":
        return cls(code in (5, 6, 7, 8), code in (3, 4, 7, 8), code in (2, 3, 6, 7))

    def upright(self, stored: NDArray[Any]) -> NDArray[Any]:
        """A view of an array (H, W, ...)."""
        array = stored.swapaxes(0, 1) if self.transposed else stored
        return array[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


@runtime_checkable
class Picture(Protocol):
    """A read-only frame that is converted to RGB only where it is read.

    Converting a whole 4K frame costs about as much as encoding it. Do not write to the arrays that it returns.
    """

    @property
    def size(self) -> Size: ...

    def rows(self, top: int, bottom: int) -> Frame:
        """The rows from `top` up to `bottom`, in RGB."""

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
        half = Eye(height if self.eye.top else 0, width if self.eye.left else 0, size)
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
