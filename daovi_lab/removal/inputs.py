"""Open what a user gives: a clip, a mask, a logo and a range of time."""

import math
import os
import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, get_args

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from .._support.errors import InputError
from .._support.settings import Layout, Settings
from ..media import Edit, Footage, Hole
from ..media.files import folder_contents
from ..media.stills import read_image
from ..sphere import Size

Data = str | os.PathLike[str] | NDArray[Any] | Tensor
Mask = Data | masks.Recipe | None
Time = float | str | None  # seconds, or as in "1:30"

_MAX_NAMES = 20  # that a report lists
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d{1,9}\.?\d{0,9}|\.\d{1,9})s?")


def as_path(given: str | os.PathLike[str]) -> Path:
    return Path(given).expanduser()


def files_among(*given: Mask) -> list[Path]:
    return [as_path(data) for data in given if isinstance(data, str | os.PathLike)]


def open_clip(clip: Data, without: Sequence[Path] = ()) -> Footage:
    """The footage of a path, an array or a tensor, whatever it shows. The files `without` are not a folder's frames."""
    if not isinstance(clip, str | os.PathLike):
        return media.from_array(clip)
    path = as_path(clip)
    footage = media.open_any(path, without)
    if footage.kind != "folder":
        return footage
    contents = folder_contents(path, without)
    names = [entry.name for entry in (*contents.videos, *contents.others)]
    if len(names) > _MAX_NAMES:
        names[_MAX_NAMES:] = [f"and {len(names) - _MAX_NAMES} more"]
    return replace(footage, notes=(*footage.notes, f"Skipped, as not frames: {', '.join(names)}")) if names else footage


def open_sphere(clip: Data, mask: Mask, settings: Settings) -> Footage:
    """The same with its layout, or an error that says what it is instead."""
    footage, given = open_clip(clip, files_among(mask, settings.plate, settings.logo, settings.depth)), as_mask(mask)
    if isinstance(given, Path) and masks.is_recipe(given):
        given = masks.Recipe.load(given)
    if isinstance(given, masks.Recipe):
        given = given.drawn()  # tracking needs the layout first

    def hidden(frame: int, size: Size) -> Hole:
        """What the mask and the cap would cover in any of the layouts, with a margin."""
        hole, recipe = np.zeros(size, bool), isinstance(given, masks.Recipe)
        with suppress(InputError):  # the job itself reports these
            if given is not None:
                whole = replace(footage, size=size, layout="mono")
                hole = next(
                    masks.holes_of(whole, given, None, None if recipe else 0, invert=settings.invert).read(frame)
                ).copy()
        drawn = hole.copy()
        for eye in (eye for layout in get_args(Layout) for eye in replace(footage, size=size, layout=layout).eyes):
            eye.cut(hole)[:] |= masks.fit(drawn, eye.size)
            eye.cut(hole)[:] |= sphere.cap(eye.size, settings.nadir or 0).numpy()
        return sphere.grow(torch.from_numpy(hole), (settings.grow or 0) + 540 / size[0]).numpy()

    return media.with_layout(footage, settings.projection, hidden)


def open_holes(footage: Footage, mask: Mask, grow: float | None = None) -> masks.Holes:
    """`masks.holes_of`, for a mask in any form that a user gives."""
    return masks.holes_of(footage, as_mask(mask), None, grow)


def as_mask(mask: Mask) -> Path | NDArray[Any] | masks.Recipe | None:
    if isinstance(mask, str | os.PathLike):
        return as_path(mask)
    if mask is None or isinstance(mask, masks.Recipe):
        return mask
    return np.asarray(mask.detach().cpu() if isinstance(mask, Tensor) else mask)


def span_of(footage: Footage, start: Time, end: Time) -> range:
    """The frames that begin from `start` up to `end`."""
    first, stop = (
        default if time is None else bisect_left(range(footage.count), _seconds(time), key=footage.timeline.seconds)
        for time, default in ((start, 0), (end, footage.count))
    )
    if first >= stop:
        length = float(footage.timeline.seconds(footage.count))
        raise InputError(
            f"no frame lies from {start or 0} to {'the end' if end is None else end}: {footage} lasts {length:.2f} s"
        )
    return range(first, stop)


def _seconds(time: float | str) -> Fraction:
    if not (match := _TIME.fullmatch(time.strip() if isinstance(time, str) else f"{time:.6f}")):
        raise InputError(f"a time should be seconds, or like 1:30.5, not {time!r}")
    return sum(
        (Fraction(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True)), Fraction()
    )


SQUARE = 1.2  # a logo whose sides differ by less than this factor counts as square
PIXELS_A_ROW = 2.5  # across the logo, for each row of the cap; a larger one is downsampled so that it does not alias


class Logo:
    """The picture's shorter side spans the cap. Looking straight down from the forward view, it reads upright."""

    def __init__(self, path: Path, nadir: float, size: Size) -> None:
        picture = _premultiplied(path)
        height, width = picture.shape[:2]
        # A square logo fills the cap. A longer one fits inside it, so that no letter is cut off.
        is_square = max(height, width) < SQUARE * min(height, width)
        diameter = max(height, width) if is_square else math.hypot(height, width)  # of the cap, in the logo's pixels
        cap_rows = int(sphere.cap((size[0], 2), nadir)[:, 0].sum())
        self.top = size[0] - cap_rows
        if (scale := PIXELS_A_ROW * cap_rows / diameter) < 1:
            fewer = (max(round(width * scale), 1), max(round(height * scale), 1))
            picture = cv2.resize(picture, fewer, interpolation=cv2.INTER_AREA)

        pixels = sphere.pixel_grid((cap_rows, size[1])) + torch.tensor([0, self.top])
        right, down, forward = sphere.pixel_to_direction(pixels, size).movedim(-1, 0).numpy()
        bend = max(1.0, nadir / 45)  # a flat logo cannot reach the horizon
        radius = np.tan(np.arccos(down.clip(-1, 1)) / bend) / math.tan(math.radians(nadir / bend))  # 1 at the rim
        outwards = radius / np.hypot(right, forward)
        x = 0.5 + right * outwards * diameter / 2 / width  # from 0 to 1 across the logo
        y = 0.5 - forward * outwards * diameter / 2 / height
        places = ((x * picture.shape[1] - 0.5).astype(np.float32), (y * picture.shape[0] - 0.5).astype(np.float32))
        laid = cv2.remap(picture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        laid *= ((abs(x - 0.5) <= 0.5) & (abs(y - 0.5) <= 0.5))[..., None]
        self.colours, self.transparency = laid[..., :3].copy(), 1 - laid[..., 3:]
        self.is_opaque = bool(self.transparency.mean() < 0.01)

    def over(self, edit: Edit) -> Edit:
        """The edit of a frame whose hole holds the cap, with the logo on top."""
        cap, peak = edit.pixels[self.top - edit.top :, :, :3], np.iinfo(edit.pixels.dtype).max
        pixels = edit.pixels.copy()
        pixels[self.top - edit.top :, :, :3] = (cap * self.transparency + self.colours * peak + 0.5).clip(0, peak)
        return replace(edit, pixels=pixels)


def _premultiplied(path: Path) -> NDArray[Any]:
    """A picture as RGBA (h, w, 4) in 0 to 1, with its colours multiplied by its alpha."""
    if not path.is_file():
        raise InputError(f"the logo {path} does not exist")
    stored = read_image(path)
    picture = stored.astype(np.float32) / np.iinfo(stored.dtype).max
    alpha = picture[..., 3:] if picture.shape[2] == 4 else np.ones_like(picture[..., :1])
    return np.dstack([picture[..., :3] * alpha, alpha])
