"""Frames from any source, behind one description."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._support.errors import InputError
from .._support.settings import Layout as Layout
from .pictures import Eye, Frame, Picture, Pixels, whole

Pose = tuple[int, int, int]  # yaw, pitch and roll of a 360 tag, in 1/65536 degrees
Gamut = tuple[int, int]  # the colour primaries and the transfer curve, as code points of ITU-T H.273

DEFAULT_RATE = Fraction(30)
MIN_HEIGHT = 16
MAX_WIDTH = 16384
NARROWEST = 1.25  # a sphere's width over its height
LONGEST_TAG = 4096  # characters; a longer one may be a picture, and is not copied


@dataclass(frozen=True)
class Timeline:
    """When each frame starts, and when the last ends, in `unit`s of a second."""

    stamps: Sequence[int]
    unit: Fraction

    def start(self, index: int) -> int:
        """Before the first frame, time goes on at that frame's pace."""
        return self.stamps[index] if index >= 0 else self.stamps[0] + index * (self.stamps[1] - self.stamps[0])

    def seconds(self, index: int) -> Fraction:
        """From the first frame."""
        return (self.stamps[index] - self.stamps[0]) * self.unit

    def of(self, span: range) -> "Timeline":
        """Of some frames alone. Unless they are all, it starts at zero."""
        if len(span) == len(self.stamps) - 1:
            return self
        return Timeline(
            [stamp - self.stamps[span.start] for stamp in self.stamps[span.start : span.stop + 1]], self.unit
        )


@dataclass(frozen=True)
class Track:
    """How a video's picture is stored."""

    codec: str
    pixels: str  # FFmpeg's name for the format
    colours: tuple[int, int, int, int]  # see `planes.COLOUR_TAGS`
    aspect: Fraction | None  # of a pixel
    timeline: Timeline
    extras: tuple[str, ...]  # what else rides in the picture's stream, and is lost when it is encoded again
    chroma_location: int = 0  # FFmpeg's AVChromaLocation
    sphere: Mapping[str, str] = field(default_factory=dict)  # the fields of its Spherical Video V1 tag


@dataclass(frozen=True)
class Footage:
    """A video, a folder of frames, a photo, an animation or an array. `read` and `pictures` stream its frames."""

    kind: Literal["video", "folder", "photo", "animation", "array"]
    size: tuple[int, int]  # (height, width)
    count: int
    seek: Callable[[int], Iterator[Picture]]
    path: Path | None = None
    files: tuple[Path, ...] = ()  # of a folder, a photo or an animation
    rate: Fraction = DEFAULT_RATE  # frames a second
    pose: Pose | None = None
    layout: Layout | None = None  # None: no tag says that it is a sphere
    fault: str | None = None  # what its tags say that it is, if not a whole equirectangular sphere
    track: Track | None = None
    times: Timeline | None = None  # of an animation
    gamut: Gamut | None = None  # None: an ordinary one, as sRGB or BT.709
    is_lossy: bool = False  # whether its compression leaves noise
    may_be_flat: bool = False  # it is filled as a sphere but does not look like one, so its output gets no 360 tag
    notes: tuple[str, ...] = ()  # what the user should be told about how it was read

    def pictures(self, start: int = 0) -> Iterator[Picture]:
        return self.seek(start)

    def read(self, start: int = 0) -> Iterator[Frame]:
        return map(whole, self.seek(start))

    def every(self, step: int) -> Iterator[Frame]:
        """The frames 0, `step`, 2 `step` and so on."""
        if self.kind in ("folder", "array"):
            return (next(self.read(index)) for index in range(0, self.count, step))
        return map(whole, islice(self.pictures(), 0, None, step))  # seeking would decode many frames again

    @property
    def timeline(self) -> Timeline:
        return self.track.timeline if self.track else self.times or Timeline(range(self.count + 1), 1 / self.rate)

    @property
    def eyes(self) -> list[Eye]:
        height, width = self.size
        if self.layout == "top-bottom":
            return [Eye(top, 0, (height // 2, width)) for top in (0, height - height // 2)]
        if self.layout == "side-by-side":
            return [Eye(0, left, (height, width // 2)) for left in (0, width - width // 2)]
        return [Eye(0, 0, self.size)]

    def one_eye(self, index: int = 0) -> "Footage":
        """What one eye sees, as mono footage."""
        if (eye := self.eyes[index]).size == self.size:
            return self
        return replace(self, size=eye.size, seek=lambda start: map(eye.of, self.seek(start)), layout="mono", track=None)

    def __str__(self) -> str:
        return str(self.path or "the clip")


def unusual_gamut(primaries: int, transfer: int) -> Gamut | None:
    """The pair, unless a viewer that takes the picture for sRGB shows it well enough."""
    is_ordinary = primaries in (0, 1, 2, 5, 6, 7) and transfer in (0, 1, 2, 4, 5, 6, 7, 13)
    return None if is_ordinary else (primaries, transfer)


def check_limit(width: int, height: int, name: object) -> None:
    """Refuse a picture that is too large, whichever way up it is. Called before it is decoded."""
    if max(width, height) > MAX_WIDTH or min(width, height) > MAX_WIDTH // 2:
        raise InputError(f"{name} is {width}×{height}, above the limit of {MAX_WIDTH}×{MAX_WIDTH // 2}")


def check_size(width: int, height: int, name: object) -> None:
    """Refuse a size that is past our limits."""
    check_limit(width, height, name)
    if height < MIN_HEIGHT:
        raise InputError(f"{name} is {width}×{height}, below the limit of {2 * MIN_HEIGHT}×{MIN_HEIGHT}")


def from_array(frames: NDArray[Any] | Tensor) -> Footage:
    """Footage of frames (T, H, W, 3) in uint8 or uint16, or of a float tensor (T, 3, H, W) in 0 to 1."""
    if isinstance(frames, Tensor) and frames.is_floating_point() and frames.ndim in (3, 4):
        frames = to_frames(frames)
    array = np.asarray(frames)
    array = array[None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[-1] not in (3, 4) or array.dtype not in (np.uint8, np.uint16) or not len(array):
        raise InputError(f"frames must be (T, H, W, 3) in uint8 or uint16, not {array.shape} in {array.dtype}")
    check_size(array.shape[2], array.shape[1], "the clip")
    return Footage("array", (array.shape[1], array.shape[2]), len(array), lambda start: map(Pixels, array[start:]))


def to_tensor(frames: Frame) -> Tensor:
    """Stored frames (..., H, W, 3 or 4) as RGB floats (..., 3, H, W) in 0 to 1."""
    planes = np.moveaxis(frames[..., :3], -1, -3).astype(np.float32, order="C")
    return torch.from_numpy(planes).div_(np.iinfo(frames.dtype).max)


def to_frames(images: Tensor, dtype: Any = np.uint8) -> Frame:
    """RGB floats (..., 3, H, W) in 0 to 1 as stored frames (..., H, W, 3)."""
    levels = (images.detach().float().clamp(0, 1) * np.iinfo(dtype).max).round().movedim(-3, -1)
    return levels.cpu().numpy().astype(dtype, order="C")


def standardised(images: Tensor) -> Tensor:
    """RGB floats (..., 3, H, W) by ImageNet's mean and spread, as pretrained models take them."""
    mean, spread = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / spread


def to_eight_bits(frame: Frame) -> Frame:
    """A frame with at most 8 bits a channel."""
    return frame if frame.dtype == np.uint8 else (frame / np.float32(257)).round().astype(np.uint8)
