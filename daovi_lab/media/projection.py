"""Guess what an untagged picture shows, from its visible pixels alone. In doubt it is taken for one sphere."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .._support.errors import InputError
from ..sphere import Size
from .footage import NARROWEST, Footage, Layout
from .pictures import Hole

Grey = NDArray[Any]  # (H, W) in 0 to 1, and NaN under the mask

SAMPLES = (0, 8, 24)  # frames; the first may be black
WIDTH = 512
ALIKE = 0.55  # the correlation of two eyes' detail
BROKEN = 0.6  # a step across a join, over that between unrelated places
# The same for a picture that is not 2:1, which must look more like a sphere to be taken for one.
SUSPECT = 0.25
WIDEST = 2.5
RAW_FOOTAGE = "a camera's raw footage, unstitched: export it as equirectangular from the camera's own app"
_RAW_SUFFIXES = (".insv", ".insp", ".360", ".osv")
_LEAST_CONTRAST = 3 / 255
_OVERRIDE = "If that is wrong, pass --projection mono, top-bottom or side-by-side"


def with_layout(footage: Footage, given: Layout | None, hidden: Callable[[int, Size], Hole] | None = None) -> Footage:
    """Footage whose layout is `given`, tagged or guessed. `hidden(frame, size)` is what the guess may not look at."""
    if given:
        return replace(footage, layout=given, pose=None if footage.fault else footage.pose)
    if footage.fault:
        raise InputError(f"{footage} {footage.fault}. {_OVERRIDE}")
    if footage.layout:
        return footage
    layout, remark = guess(footage, hidden)
    if not layout:
        raise InputError(f"{footage} {remark}. {_OVERRIDE}")
    if footage.kind == "array" and layout == "mono":  # an array cannot have a tag
        return replace(footage, layout=layout)
    note = f"The input has no 360 tag, so its projection is a guess: {'one sphere' if layout == 'mono' else layout}"
    if remark:
        note += f", although it {remark}. So the output has no 360 tag either. --projection mono would add one"
    return replace(footage, layout=layout, may_be_flat=bool(remark), notes=(*footage.notes, note))


def guess(footage: Footage, hidden: Callable[[int, Size], Hole] | None = None) -> tuple[Layout | None, str | None]:
    """The layout and any doubt about it, or else None and what is wrong. Every sample with contrast must agree."""
    height, width = footage.size
    if footage.kind == "array" and abs(width / height - 2) < 0.05:
        return "mono", None
    if footage.path and footage.kind != "folder" and footage.path.suffix.lower() in _RAW_SUFFIXES:
        return None, f"is {RAW_FOOTAGE}"
    size = (max(min(height, round(WIDTH * height / width)) // 2 * 2, 2), min(width, WIDTH) // 2 * 2)
    verdicts = set()
    for index, picture in enumerate(islice(footage.pictures(), SAMPLES[-1] + 1)):
        if index in SAMPLES:
            small = picture.small(size)
            grey = small[..., :3].mean(-1, np.float32) / np.iinfo(small.dtype).max
            grey = np.where(hidden(index, size), np.nan, grey) if hidden else grey
            if _mean(abs(grey - _mean(grey))) > _LEAST_CONTRAST:
                verdicts.add(verdict := _verdict(grey, width / height))
                if verdict in ("mono", "doubtful"):
                    break
    verdict = verdicts.pop() if len(verdicts) == 1 else "mono"
    if footage.kind == "array" and verdict in _FAULTS:  # a program made it, and not a camera
        verdict = "mono"
    if verdict == "mono" and width < NARROWEST * height:
        verdict = "narrow"
    if verdict == "doubtful":
        return "mono", _FAULTS["flat"]
    layouts: dict[str, Layout] = {"mono": "mono", "top-bottom": "top-bottom", "side-by-side": "side-by-side"}
    return (layouts[verdict], None) if verdict in layouts else (None, _FAULTS[verdict].format(f"{width}×{height}"))


_FAULTS = {
    "fisheyes": "looks like raw fisheyes, unstitched: export it as equirectangular from the camera's own app",
    "half": "looks like VR180, which is half a sphere for each eye",
    "flat": "looks like flat video: its left and right edges do not meet",
    "strip": "is {} and looks like part of a sphere: it stops short of the poles",
    "narrow": "is {}, but an equirectangular panorama is about twice as wide as high",
}


def _verdict(grey: Grey, aspect: float) -> str:
    height, width = grey.shape
    top, bottom, left, right = grey[: height // 2], grey[height // 2 :], grey[:, : width // 2], grey[:, width // 2 :]
    grids = [(1, 2), *(grid for grid in ((1, 1), (2, 1)) if abs(aspect * grid[0] / grid[1] - 1) < 0.05)]
    if any(_has_discs(grey, *grid) for grid in grids):
        return "fisheyes"
    if _likeness(top, bottom) > ALIKE and _closes(top) and (aspect < NARROWEST or _are_poles(top[-1], bottom[0], grey)):
        return "top-bottom"
    if _likeness(left, right) > ALIKE:
        if not _closes(left) and not _closes(grey):
            return "half"
        if aspect > WIDEST:
            return "side-by-side"
    if _are_poles(grey[0], grey[-1], grey):
        return "mono"
    if abs(aspect - 2) < 0.05:
        return "mono" if _closes(grey) else "doubtful"
    # An encoder may leave a dark line along an edge, so the columns further in get a second chance.
    if not _closes(grey, SUSPECT, 3) and not _closes(grey[:, 2:-2], SUSPECT, 3):
        return "flat"
    return "strip" if aspect > WIDEST else "mono"


def _mean(values: Grey) -> float:
    """NaN, which fails every comparison, if all is hidden."""
    seen = values[np.isfinite(values)]
    return float(seen.mean()) if len(seen) else math.nan


def _has_discs(grey: Grey, rows: int, columns: int) -> bool:
    """Whether there is a grid of round pictures, with even darkness between them and in the corners."""
    y, x = np.mgrid[0 : 2 * rows : len(grey) * 1j, 0 : 2 * columns : grey.shape[1] * 1j] % 2 - 1  # within a cell
    out = np.hypot(x, y)
    corners, rim, poles = grey[out > 1.15], grey[(out > 0.7) & (out < 0.9)], grey[(abs(y) > 0.75) & (out < 0.92)]
    return _mean(corners) < min(0.1, 0.35 * _mean(rim), 0.35 * _mean(poles))


def _likeness(first: Grey, second: Grey) -> float:
    a, b = (each - cv2.blur(np.nan_to_num(each), (13, 13)) for each in (first, second))
    a[cv2.blur(np.isnan(first + second).astype(np.float32), (13, 13)) > 1e-4] = np.nan
    b = b + 0 * a
    a, b = (cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for each in (a, b))
    for axis in (0, 1):  # a horizon, or a bar from top to bottom, is in both halves of any picture
        a, b = (
            each - np.nansum(each, axis, keepdims=True) / np.isfinite(a).sum(axis, keepdims=True).clip(1)
            for each in (a, b)
        )
    return _mean(a * b) / math.sqrt(_mean(a * a) * _mean(b * b) + 255**-4)


def _closes(grey: Grey, broken: float = BROKEN, steps: float = 4) -> bool:
    """Whether the left edge continues the right, to within so many usual `steps` from one column to the next."""
    step, usual = _mean(abs(grey[:, 0] - grey[:, -1])), _mean(abs(np.diff(grey, axis=1)))
    unrelated = _mean(abs(grey - np.roll(grey, grey.shape[1] // 3, 1)))
    return not step > max(broken * unrelated, steps * usual, _LEAST_CONTRAST)


def _are_poles(first: Grey, second: Grey, grey: Grey) -> bool:
    """Whether two rows are each of one colour, as a point's is, and not the same one."""
    usual = _mean(abs(grey - np.roll(grey, grey.shape[1] // 3, 1)))
    spreads = [_mean(abs(row - np.roll(row, len(row) // 3))) for row in (first, second)]
    return not any(spread > 0.25 * usual for spread in spreads) and not _mean(abs(first - second)) < _LEAST_CONTRAST
