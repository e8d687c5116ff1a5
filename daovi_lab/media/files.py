"""Open a photo, an animation, a video or a folder, and tell the frames of one clip from a batch."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import accumulate
from pathlib import Path

import cv2
import numpy as np

from .._support.errors import InputError
from .._support.outputs import resolved, visible_entries
from .footage import DEFAULT_RATE, NARROWEST, Footage, Timeline, check_size, to_eight_bits
from .photo_tags import is_photo, read_tags
from .pictures import Frame, Picture, Pixels
from .sphere_tags import photo_layout
from .stills import (
    IMAGE_SUFFIXES,
    PICTURE_SUFFIXES,
    READABLE_SUFFIXES,
    Header,
    read_durations,
    read_frames,
    read_header,
    read_image,
)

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


VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")  # that can be written
READ_SUFFIXES = (*VIDEO_SUFFIXES, ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".wmv", ".mxf")  # in a batch

_PAIRS = 5  # of neighbouring pictures, which vote on whether a folder is a clip
_THUMBNAIL = (64, 32)  # width and height
_MAX_TURN = 6  # columns of a thumbnail, or 34°, between two frames
_MIN_CORRELATION = 0.6  # consecutive frames of real clips reach over 0.8, and unrelated panoramas about 0.1
_MAX_COLOUR_STEP = 24  # levels of 255, between two frames' median colours


def open_any(path: Path, without: Iterable[Path] = ()) -> Footage:
    """A video, a folder of frames or a photo, whatever it shows. The files `without` are not among the frames."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return open_images(path, without)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return open_images(path)
    from .video_in import open_video  # PyAV loads only for video, so that training can do without it

    return open_video(path)


def open_footage(path: str | os.PathLike[str]) -> Footage:
    """A video, a folder of frames or a photo which, by its tags and its size, shows one whole sphere."""
    footage = open_any(Path(path).expanduser())
    (height, width), layout = footage.size, footage.layout
    if footage.fault or layout not in (None, "mono"):
        raise InputError(f"{path} {footage.fault or 'is tagged as stereo: export one eye'}")
    if width < NARROWEST * height:
        raise InputError(f"{path} is {width}×{height}, but an equirectangular panorama is about twice as wide as high")
    return footage


@dataclass(frozen=True)
class Contents:
    """The visible entries of a folder, by kind."""

    videos: list[Path]
    pictures: list[Path]  # in the order of frames
    others: list[Path]  # files of any other kind, and folders

    @property
    def is_mostly_videos(self) -> bool:
        return len(self.videos) >= max(len(self.pictures), 1)

    def is_clip(self) -> bool:
        """Whether the pictures are the frames of one clip. If not, the folder is a batch of separate files.

        Frames are numbered as one series, carry no camera's tags, and each looks like the one before.
        """
        if len(self.pictures) < 2 or self.is_mostly_videos:
            return False
        series, length = Counter(map(_series, self.pictures)).most_common(1)[0]
        if 2 * length <= len(self.pictures) or "#" not in series:
            return False
        if series in map(_series, self.videos):  # as on a camera's card
            return False
        with suppress(InputError):  # the job will name a damaged file
            if is_photo(self.pictures[len(self.pictures) // 2]):
                return False
        return are_consecutive(self.pictures)


def folder_contents(folder: Path, without: Iterable[Path] = ()) -> Contents:
    """What a folder holds, apart from the paths `without`, such as a mask that lies among the frames."""
    left_out = set(map(resolved, without))
    entries = {entry for entry in visible_entries(folder) if resolved(entry) not in left_out}
    files = {entry for entry in entries if not entry.is_dir()}
    videos = sorted(file for file in files if file.suffix.lower() in READ_SUFFIXES)
    pictures = [file for file in image_files(folder) if file in files]
    return Contents(videos, pictures, sorted(entries - {*videos, *pictures}))


def are_consecutive(pictures: Sequence[Path]) -> bool:
    """Whether most pictures look like the next frame of the one before. A few cuts or damaged files do not matter."""

    @cache
    def look(index: int) -> tuple[tuple[int, ...], Frame]:
        picture = to_eight_bits(read_image(pictures[index]))[..., :3]
        return picture.shape, cv2.resize(picture, _THUMBNAIL, interpolation=cv2.INTER_AREA)

    pairs = range(len(pictures) - 1)
    votes = Counter[bool]()
    for index in pairs[:: len(pairs) // _PAIRS or 1][:_PAIRS]:
        with suppress(InputError):
            (size, first), (next_size, second) = look(index), look(index + 1)
            votes[size == next_size and _look_alike(first, second)] += 1
        if max(votes.values(), default=0) > _PAIRS / 2:
            break
    return votes[True] > votes[False] or not votes


def _look_alike(first: Frame, second: Frame) -> bool:
    """Whether two thumbnails have the same colours and, after some turn of the camera, the same detail."""
    band = slice(len(first) // 6, -len(first) // 6)  # all photos from one tripod are alike at the poles
    a, b = (each[band].astype(np.float32) for each in (first, second))
    if np.abs(np.median(a, (0, 1)) - np.median(b, (0, 1))).max() > _MAX_COLOUR_STEP:
        return False
    a, b = (each - np.median(each, 1, keepdims=True) for each in (a, b))  # and all have a horizon
    # Coarse detail survives a small tilt. Clipping keeps one strong edge, as of a hole painted over, from deciding.
    details = (cv2.GaussianBlur(each, (0, 0), 0.7) - cv2.GaussianBlur(each, (0, 0), 3) for each in (a, b))
    a, b = (np.asarray(each.clip(-4, 4), np.float32) for each in details)
    covariance = max(np.mean(a * np.roll(b, turn, 1)) for turn in range(-_MAX_TURN, _MAX_TURN + 1))
    return bool(covariance >= _MIN_CORRELATION * np.sqrt(np.mean(a * a) * np.mean(b * b)))


def _series(file: Path) -> str:
    """A name without its numbers, such as `frame_#` for `frame_012.png` and for `frame_0.25.png`."""
    return re.sub(r"\d[\d.]*", "#", file.stem.lower())
