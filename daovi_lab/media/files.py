"""Choose a reader by the path, and tell the frames of one clip from a batch of photos and videos."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from .._support.errors import InputError
from .._support.outputs import resolved, visible_entries
from .footage import NARROWEST, Footage, to_eight_bits
from .images import image_files, open_images
from .photo_tags import is_photo
from .pictures import Frame
from .stills import PICTURE_SUFFIXES, read_image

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


def open_footage(path: Path) -> Footage:
    """A video, a folder of frames or a photo which, by its tags and its size, shows one whole sphere."""
    footage = open_any(path)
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
        if 2 * length <= len(self.pictures) or series in map(_series, self.videos):  # as on a camera's card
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
    a, b = ((cv2.GaussianBlur(each, (0, 0), 0.7) - cv2.GaussianBlur(each, (0, 0), 3)).clip(-4, 4) for each in (a, b))
    covariance = max(np.mean(a * np.roll(b, turn, 1)) for turn in range(-_MAX_TURN, _MAX_TURN + 1))
    return bool(covariance >= _MIN_CORRELATION * np.sqrt(np.mean(a * a) * np.mean(b * b)))


def _series(file: Path) -> str:
    """A name without its numbers, such as `frame_#` for `frame_012.png` and for `frame_0.25.png`."""
    return re.sub(r"\d[\d.]*", "#", file.stem.lower())
