"""Read video."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from .._support.errors import InputError
from . import mp4
from .footage import DEFAULT_RATE, Footage, Layout, Pose, Timeline, Track, check_limit, check_size
from .pictures import Picture
from .planes import Planes, colours_of, upright

_EXTRAS = {
    "MASTERING_DISPLAY_METADATA": "HDR mastering data",
    "DOVI_METADATA": "Dolby Vision data",
    "A53_CC": "captions",
}
_LAYOUTS: dict[int, Layout] = {1: "side-by-side", 2: "top-bottom"}  # FFmpeg's AVStereo3DType
# Cameras write tags that are not UTF-8. PyAV 18, the last for Python 3.11, must be told to allow them.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@contextmanager
def opened(path: Path, *, probe: bool = True) -> Iterator[InputContainer]:
    """The file's container, which is known to hold a video stream.

    Probing decodes a frame. The packets of an MP4 file can be read without it.
    """
    options = {} if probe else {"codec_whitelist": "none"}
    try:
        container = av.open(str(path.absolute()), container_options=options, **_LENIENT)  # "a:b" would be a URL
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except av.FFmpegError:
        raise InputError(f"{path} is not a video, or is truncated") from None
    with container:
        streams = [stream for stream in container.streams.video if not _is_cover(stream)]
        if not streams or streams[0].codec_context is None:
            raise InputError(f"{path} has no video track that can be decoded")
        streams[0].codec_context.thread_type = "AUTO"
        yield container


def picture_track(container: InputContainer) -> av.VideoStream:
    return next(stream for stream in container.streams.video if not _is_cover(stream))


def _is_cover(stream: av.VideoStream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def open_video(path: Path) -> Footage:
    """A video file, checked to be whole."""
    with _damage_reported(path), opened(path) as container:
        stream = picture_track(container)
        context, rate = stream.codec_context, as_fraction(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
        check_limit(context.width, context.height, path)
        timeline, seekable = _scan(path, rate, probe="mp4" not in container.format.name)
        codec, entry = context.codec.canonical_name, mp4.sample_entries(path).get(stream.id, b"")
        aspect = as_fraction(stream.sample_aspect_ratio) if stream.sample_aspect_ratio else None
        context.thread_type = "SLICE"  # frame threads would decode several frames to give one
        first = next(container.decode(stream), None)
    if first is None or not (count := len(timeline.stamps) - 1):
        raise InputError(f"{path} holds no frames")
    picture = upright(first, first)
    check_size(picture.size[1], picture.size[0], path)

    def seek(start: int) -> Iterator[Picture]:
        shown = start
        with _damage_reported(path), opened(path, probe=not entry) as container:
            for shown, frame in enumerate(_decode(container, start, timeline if seekable else None), start + 1):
                if frame.is_corrupt or shown > count:
                    raise InputError(f"{path} is damaged at frame {shown}")
                yield upright(frame, first)
        if shown < count:
            raise InputError(f"{path} is damaged: only {shown} of its {count} frames can be decoded")

    extras = tuple(name for kind, name in _EXTRAS.items() if first.side_data.get(kind) is not None)
    pixels = picture.pixels if isinstance(picture, Planes) else first.format.name
    aspect = 1 / aspect if aspect and first.rotation % 180 else aspect
    track = Track(codec, pixels, colours_of(first), aspect, timeline, extras)
    pose, layout, fault = _tags(first, entry)
    return Footage("video", picture.size, count, seek, path, (), rate, pose, layout, fault, track)


def _decode(container: InputContainer, start: int, timeline: Timeline | None) -> Iterator[av.VideoFrame]:
    """The frames from `start` on. With a `timeline` it jumps to a keyframe, further back each time that one is late."""
    stream, back = picture_track(container), 0
    while timeline and back < start:
        container.seek(timeline.stamps[start - back], stream=stream)
        frames, wanted = container.decode(stream), timeline.stamps[start]
        first = next((frame for frame in frames if (frame.pts or 0) >= wanted), None)
        if first is not None and first.pts == wanted:
            yield first
            yield from frames
            return
        back = 4 * back + 8
    if timeline and back:
        container.seek(min(timeline.stamps[0], 0), stream=stream)
    yield from islice(container.decode(stream), start, None)


def as_fraction(ratio: Any) -> Fraction:
    """A rate or a time base as a `Fraction`. PyAV 19 has a type of its own for them."""
    return Fraction(ratio.numerator, ratio.denominator)


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"{path} is truncated or damaged ({error.strerror})") from None


def _scan(path: Path, rate: Fraction, *, probe: bool) -> tuple[Timeline, bool]:
    """When the frames are shown, and whether one can seek by that. An edit list may cut off some that are stored."""
    stored = shown = 0
    seconds, spans = 0.0, []
    with opened(path, probe=probe) as container:
        stream, kind = picture_track(container), container.format.name
        unit = as_fraction(stream.time_base or Fraction(1, 90000))
        for packet in container.demux():
            if packet.is_corrupt:
                raise InputError(f"{path} is truncated or damaged after {shown} frames")
            if packet.pts is not None and packet.time_base:
                seconds = max(seconds, float((packet.pts + (packet.duration or 0)) * as_fraction(packet.time_base)))
            if packet.size and packet.stream is stream:
                stored += 1
                shown += not packet.is_discard
                stamp = packet.dts if kind == "avi" else packet.pts  # AVI stores no pts
                if not packet.is_discard and stamp is not None:
                    spans.append((stamp, packet.duration or 0))
        if "mp4" in kind:
            short = stored < len(stream.index_entries)
        elif "matroska" in kind:
            short = path.stat().st_size < _matroska_size(path)
        else:  # other containers state only a rough length
            short = seconds < (container.duration or 0) / av.time_base - 0.25
    if short:
        raise InputError(f"{path} is truncated: it ends after {shown} frames, at {seconds:.1f} s")
    stamps = [stamp for stamp, _ in sorted(spans)]
    if not shown or len(stamps) < shown or any(a == b for a, b in pairwise(stamps)):
        return Timeline(range(shown + 1), 1 / rate), False
    end = stamps[-1] + (max(spans)[1] or max(1, round(1 / (rate * unit))))
    return Timeline([*stamps, end], unit), "mp4" in kind or "matroska" in kind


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


def _tags(frame: av.VideoFrame, entry: bytes) -> tuple[Pose | None, Layout | None, str | None]:
    """The `pose`, `layout` and `fault` of a video, from its first frame and its MP4 sample entry."""
    spherical, stereo = frame.side_data.get("SPHERICAL"), frame.side_data.get("STEREO3D")
    layout = None if stereo is None else _LAYOUTS.get(struct.unpack_from("i", bytes(stereo))[0])
    advice = "export the whole sphere as equirectangular"
    if mp4.find(entry, b"mshp"):
        return None, layout, f"is tagged as a mesh, as VR180 and other parts of a sphere are: {advice}"
    if spherical is None:
        return None, layout, None
    projection, yaw, pitch, roll = struct.unpack_from("4i", bytes(spherical))  # FFmpeg's AVSphericalMapping
    if projection:
        kind = {1: "a cube map", 4: "flat video", 5: "a fisheye"}.get(projection, "part of a sphere")
        return None, layout, f"is tagged as {kind}: {advice}"
    return (yaw, pitch, roll), layout or "mono", None
