"""Frames from any source, behind one description."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError

Frame = NDArray[Any]  # (H, W, 3) RGB or (H, W, 4) RGBA, uint8 or uint16
Hole = NDArray[np.bool_]  # (H, W)

DEFAULT_RATE = Fraction(30)
MIN_HEIGHT = 16
MAX_WIDTH = 16384


@dataclass(frozen=True)
class Footage:
    """A video, a folder of frames, a photo or an array. No frame is held: `read` streams them."""

    kind: Literal["video", "folder", "photo", "array"]
    size: tuple[int, int]  # (height, width)
    count: int
    read: Callable[[], Iterator[Frame]]
    path: Path | None = None
    files: tuple[Path, ...] = ()  # of a folder or a photo
    rate: Fraction = DEFAULT_RATE  # frames a second
    pose: tuple[int, int, int] | None = None  # yaw, pitch and roll of a 360 tag, in 1/65536 degrees


def check_limit(width: int, height: int, name: object) -> None:
    """Refuse a picture that is too large, whichever way up it is. Called before it is decoded."""
    if max(width, height) > MAX_WIDTH or min(width, height) > MAX_WIDTH // 2:
        raise InputError(f"{name} is {width}×{height}, above the limit of {MAX_WIDTH}×{MAX_WIDTH // 2}")


def check_size(width: int, height: int, name: object) -> None:
    """Refuse an upright size that no whole panorama has, or that is past our limits."""
    check_limit(width, height, name)
    if height < MIN_HEIGHT:
        raise InputError(f"{name} is {width}×{height}, below the limit of {2 * MIN_HEIGHT}×{MIN_HEIGHT}")
    if width < 1.25 * height:
        raise InputError(f"{name} is {width}×{height}, but an equirectangular panorama is about twice as wide as high")


def from_array(frames: NDArray[Any] | Tensor) -> Footage:
    """Footage of frames (T, H, W, 3) in uint8 or uint16, or of a float tensor (T, 3, H, W) in 0 to 1."""
    if isinstance(frames, Tensor) and frames.is_floating_point() and frames.ndim in (3, 4):
        frames = to_frames(frames)
    array = np.asarray(frames)
    array = array[None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[-1] not in (3, 4) or array.dtype not in (np.uint8, np.uint16) or not len(array):
        raise InputError(f"frames must be (T, H, W, 3) in uint8 or uint16, not {array.shape} in {array.dtype}")
    check_size(array.shape[2], array.shape[1], "the clip")
    return Footage("array", (array.shape[1], array.shape[2]), len(array), lambda: iter(array))


def to_tensor(frames: Frame) -> Tensor:
    """Stored frames (..., H, W, 3 or 4) as RGB floats (..., 3, H, W) in 0 to 1."""
    planes = np.moveaxis(frames[..., :3], -1, -3).astype(np.float32, order="C")
    return torch.from_numpy(planes).div_(np.iinfo(frames.dtype).max)


def to_frames(images: Tensor, dtype: Any = np.uint8) -> Frame:
    """RGB floats (..., 3, H, W) in 0 to 1 as stored frames (..., H, W, 3)."""
    levels = (images.detach().float().clamp(0, 1) * np.iinfo(dtype).max).round().movedim(-3, -1)
    return levels.cpu().numpy().astype(dtype, order="C")


def to_eight_bits(frame: Frame) -> Frame:
    """A frame with at most 8 bits a channel."""
    return frame if frame.dtype == np.uint8 else (frame / np.float32(257)).round().astype(np.uint8)
