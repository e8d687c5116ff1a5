"""Read video."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from ..errors import InputError
from .footage import DEFAULT_RATE, Footage, Frame, check_limit, check_size

# Without these, a trip to RGB and back darkens a picture by a level or two.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# Cameras write tags that are not UTF-8. PyAV 18, the last for Python 3.11, must be told to allow them.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@contextmanager
def opened(path: Path) -> Iterator[InputContainer]:
    """The file's container, which is known to hold a video stream."""
    try:
        container = av.open(str(path.absolute()), **_LENIENT)  # "a:b.mp4" alone would be a URL
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except av.FFmpegError:
        raise InputError(f"{path} is not a video, or is truncated") from None
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError(f"{path} has no video track that can be decoded")
        container.streams.video[0].codec_context.thread_type = "AUTO"
        yield container


def open_video(path: Path) -> Footage:
    """A video file, checked to be whole and to show a single equirectangular sphere."""
    with _damage_reported(path):
        count = _count_frames(path)
        with opened(path) as container:
            stream = container.streams.video[0]
            check_limit(stream.codec_context.width, stream.codec_context.height, path)
            first = next(container.decode(stream), None)
            rate = as_fraction(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
    if first is None:
        raise InputError(f"{path} holds no frames")
    size = (first.width, first.height) if first.rotation % 180 else (first.height, first.width)
    pose = _pose(first, path)
    check_size(size[1], size[0], path)

    def read() -> Iterator[Frame]:
        reformatter, shown = VideoReformatter(), 0
        # Planar, because with EXACT FFmpeg turns deep 4:2:0 into wrong colours in packed rgb48.
        rgb = "gbrp16le" if is_deep(first) else "rgb24"
        rgb = "rgba" if any(component.is_alpha for component in first.format.components) else rgb
        with _damage_reported(path), opened(path) as container:
            for shown, frame in enumerate(container.decode(video=0), 1):
                if frame.is_corrupt or shown > count:
                    raise InputError(f"{path} is damaged at frame {shown}")
                pixels = reformatter.reformat(frame, first.width, first.height, rgb, interpolation=EXACT).to_ndarray()
                yield np.ascontiguousarray(np.rot90(pixels, round(first.rotation / 90)))
        if shown < count:
            raise InputError(f"{path} is damaged: only {shown} of its {count} frames can be decoded")

    return Footage("video", size, count, read, path, rate=rate, pose=pose)


def as_fraction(ratio: Any) -> Fraction:
    """A rate or a time base as a `Fraction`. PyAV 19 has a type of its own for them."""
    return Fraction(ratio.numerator, ratio.denominator)


def is_deep(frame: av.VideoFrame) -> bool:
    """Whether a frame has more than 8 bits a channel."""
    return frame.format.components[0].bits > 8


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"{path} is truncated or damaged ({error.strerror})") from None


def _count_frames(path: Path) -> int:
    """How many frames are shown. The header's count includes those that an edit list cuts off."""
    stored = shown = 0
    seconds = 0.0
    with opened(path) as container:
        stream = container.streams.video[0]
        for packet in container.demux():
            if packet.is_corrupt:
                raise InputError(f"{path} is truncated or damaged after {shown} frames")
            if packet.pts is not None and packet.time_base:
                seconds = max(seconds, float((packet.pts + (packet.duration or 0)) * as_fraction(packet.time_base)))
            if packet.size and packet.stream is stream:
                stored += 1
                shown += not packet.is_discard
        if "mp4" in container.format.name:
            short = stored < len(stream.index_entries)
        elif "matroska" in container.format.name:
            short = path.stat().st_size < _matroska_size(path)
        else:  # other containers state only a rough length
            short = seconds < (container.duration or 0) / av.time_base - 0.25
    if short:
        raise InputError(f"{path} is truncated: it ends after {shown} frames, at {seconds:.1f} s")
    return shown


def _matroska_size(path: Path) -> int:
    """The size in bytes that a Matroska or WebM file claims; 0 for a live recording, which claims none."""
    with path.open("rb") as file:
        header, marker, rest = file.read(256).partition(b"\x18\x53\x80\x67")  # the ID of the segment
    if not rest:
        return 0
    digits = 9 - rest[0].bit_length()
    unknown = (1 << 7 * digits) - 1
    size = int.from_bytes(rest[:digits]) & unknown
    return 0 if size == unknown else len(header + marker) + digits + size


def _pose(frame: av.VideoFrame, path: Path) -> tuple[int, int, int] | None:
    """The orientation in a frame's 360 tag, if it has one. Refuses a tag for anything but one whole sphere."""
    spherical, stereo = frame.side_data.get("SPHERICAL"), frame.side_data.get("STEREO3D")
    if spherical is None:
        return None
    projection, yaw, pitch, roll = struct.unpack_from("4i", bytes(spherical))  # FFmpeg's AVSphericalMapping
    if projection != 0:
        raise InputError(f"{path} is tagged as a cube map, a fisheye or part of a sphere: export it as equirectangular")
    if stereo is not None and struct.unpack_from("i", bytes(stereo))[0] != 0:
        raise InputError(f"{path} is tagged as stereo, which is not supported: export one eye")
    return yaw, pitch, roll
