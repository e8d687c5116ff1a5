"""Open a photo, an animation or a folder of frames as footage."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import cv2
import numpy as np

from .._support.errors import InputError
from .footage import DEFAULT_RATE, Footage, Timeline, check_size
from .photo_tags import read_tags
from .pictures import Frame, Picture, Pixels
from .sphere_tags import photo_layout
from .stills import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from .stills import PICTURE_SUFFIXES, READABLE_SUFFIXES, Header, read_durations, read_frames, read_header
from .stills import opened as opened
from .stills import read_image as read_image
from .stills import read_values as read_values

_MINUS = r"(?:(?<![^_ =])-)?"  # after a letter or a digit it is a hyphen
_INTEGER = re.compile(rf"({_MINUS}\d+)")
_FRACTION = re.compile(r"(?<!\d\.)(?<!\d)\d+\.(\d+)(?!\.?\d)")  # but not a date such as 2024.5.17
_DECIMAL = re.compile(rf"({_MINUS}(?:(?<!\d\.)\d+\.\d+(?!\.?\d)|\d+))")


def open_images(path: Path, without: Iterable[Path] = ()) -> Footage:
    """A photo, an animation, or a folder of frames. The files `without`, such as a mask, are not frames."""
    files, notes = _frames_in(path, without) if path.is_dir() else ([path], ())
    headers = [read_header(file) for file in files]
    if path.is_dir():
        _check_alike(files, headers)
    height, width = read_image(files[0]).shape[:2]
    check_size(width, height, files[0])
    # An optimiser saves each frame in the least that holds it, so the richest one gives the type of all.
    deep, has_alpha = any(each.bits > 8 for each in headers), any(each.has_alpha for each in headers)

    def seek(start: int) -> Iterator[Picture]:
        frames = map(read_image, files[start:]) if path.is_dir() else read_frames(path, start)
        for index, frame in enumerate(frames, start):
            if frame.shape[:2] != (height, width):
                raise InputError(f"{files[index % len(files)]} is on its side, unlike the first frame")
            yield Pixels(_widened(frame, deep=deep, has_alpha=has_alpha))

    tags = read_tags(files[0])
    footage = Footage("folder" if path.is_dir() else "photo", (height, width), len(files), seek, path, tuple(files))
    layout, fault = photo_layout(tags.sphere, footage.size)
    is_lossy = any(each.is_lossy for each in headers)
    footage = replace(footage, layout=layout, fault=fault, notes=notes, gamut=tags.gamut, is_lossy=is_lossy)
    if len(headers[0].pages) == 1:
        return footage
    times = _timeline(read_durations(path, headers[0]))
    count = len(headers[0].pages)
    return replace(footage, kind="animation", count=count, times=times, rate=count / times.seconds(count))


def image_files(folder: Path) -> list[Path]:
    """The pictures in a folder that can be read, hidden files aside, in the order of the numbers in their names."""
    files = sorted(_visible(folder, READABLE_SUFFIXES))
    number = _DECIMAL if _are_decimals([file.stem for file in files]) else _INTEGER

    def natural(file: Path) -> list[Decimal | str]:
        parts = number.split(file.stem.lower())  # text and numbers by turns
        return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(files, key=natural)


def _visible(folder: Path, suffixes: set[str]) -> list[Path]:
    return [file for file in folder.glob("[!.]*") if file.suffix.lower() in suffixes and not file.is_dir()]


def _are_decimals(names: Sequence[str]) -> bool:
    """Whether the digits after a dot are a fraction, as in the times 0.25 and 0.5, or a count, as in 2.9 and 2.10.

    Where their number varies, only a fraction starts with 0, and only a count ends with it.
    """
    fractions = [digits for name in names for digits in _FRACTION.findall(name) if len(digits) > 1]
    return any(digits[0] == "0" for digits in fractions) or not any(digits[-1] == "0" for digits in fractions)


def _frames_in(folder: Path, without: Iterable[Path]) -> tuple[list[Path], tuple[str, ...]]:
    """The frames in a folder, and a note that names the pictures which are left out."""
    others = {other.resolve() for other in without}
    files = [file for file in image_files(folder) if not others or file.resolve() not in others]
    unreadable = sorted(_visible(folder, PICTURE_SUFFIXES - READABLE_SUFFIXES))
    if not files:
        for file in unreadable:
            read_header(file)  # which says why
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")

    pattern, count = Counter(_pattern(file) for file in files).most_common(1)[0]
    strays = []
    if count > len(files) / 2 and "#" in pattern:  # one numbered series, to which "cover.jpg" does not belong
        strays = [file for file in files if "#" not in _pattern(file) and not pattern.startswith(_pattern(file))]
    files = [file for file in files if file not in strays]
    _check_distinct(files, folder)
    if left_out := [file.name for file in strays + unreadable]:
        listed = ", ".join(left_out[:5]) + (f" and {len(left_out) - 5} more" if len(left_out) > 5 else "")
        return files, (f"Left out of the frames in {folder}: {listed}",)
    return files, ()


def _check_distinct(files: Sequence[Path], folder: Path) -> None:
    """Refuse two pictures with one number, such as 7.jpg and 7.png, or frame_7.png and mask_7.png."""
    seen: dict[tuple[str, ...] | str, Path] = {}
    for file in files:
        other = seen.setdefault(tuple(_INTEGER.findall(file.stem)) or file.stem.lower(), file)
        if other is not file:
            raise InputError(
                f"{folder} holds the same frame twice, as {other.name} and {file.name}: give each series its own folder"
            )


def _pattern(file: Path) -> str:
    """A name with # in place of each number."""
    return _DECIMAL.sub("#", file.stem.lower())


def _check_alike(files: Sequence[Path], headers: Sequence[Header]) -> None:
    first = headers[0].size
    for file, header in zip(files, headers, strict=True):
        if sorted(size := header.size) != sorted(first):  # either may be stored on its side
            raise InputError(f"{file} is {size[1]}×{size[0]}, but {files[0].name} is {first[1]}×{first[0]}")
        if len(header.pages) > 1:
            raise InputError(f"{file} holds {len(header.pages)} frames of its own, so it cannot be one of a folder's")


def _widened(frame: Frame, *, deep: bool, has_alpha: bool) -> Frame:
    if deep and frame.dtype == np.uint8:
        frame = frame * np.uint16(257)
    return cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA) if has_alpha and frame.shape[2] == 3 else frame


def _timeline(milliseconds: Sequence[float]) -> Timeline:
    if min(milliseconds) < 1:
        return Timeline(range(len(milliseconds) + 1), 1 / DEFAULT_RATE)
    return Timeline([round(time) for time in accumulate(milliseconds, initial=0)], Fraction(1, 1000))
