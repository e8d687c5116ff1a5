"""Read video."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer

from .._support.errors import InputError
from . import mp4, sphere_tags
from .files import open_images
from .footage import DEFAULT_RATE, Footage, Layout, Pose, Timeline, Track, check_limit, check_size, unusual_gamut
from .pictures import Picture
from .planes import Unpacker, colours_of, orientation_of
from .projection import RAW_FOOTAGE

_EXTRAS = {
    "MASTERING_DISPLAY_METADATA": "HDR mastering data",
    "CONTENT_LIGHT_LEVEL": "HDR light levels",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "ICC_PROFILE": "the ICC profile",
    "DOVI_METADATA": "Dolby Vision data",
    "A53_CC": "captions",
}
_LAYOUTS: dict[int, Layout] = {1: "side-by-side", 2: "top-bottom"}  # FFmpeg's AVStereo3DType
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders ignore a WebM's alpha
_STILL_BRANDS = ("avif", "heic", "heix", "mif1")


@contextmanager
def opened(path: Path, *, probe: bool = True) -> Iterator[InputContainer]:
    """The file's container, which is known to hold a video stream.

    Probing decodes a frame. The packets of an MP4 file can be read without it.
    """
    options = {} if probe else {"codec_whitelist": "none"}
    try:
        container = av.open(str(path.absolute()), container_options=options)  # "a:b" would be a URL
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except av.FFmpegError:
        raise InputError(f"{path} is not a video, or is truncated") from None
    with container:
        if not _picture_tracks(container):
            raise InputError(f"{path} has no video track that can be decoded")
        picture_track(container).codec_context.thread_type = "AUTO"
        yield container


def picture_track(container: InputContainer) -> av.VideoStream:
    """The main picture: the largest track, and of equal ones the default. A smaller one is a preview."""

    def rank(stream: av.VideoStream) -> tuple[int, bool]:
        return math.prod(_size(stream)), bool(stream.disposition & av.stream.Disposition.default)

    return max(_picture_tracks(container), key=rank)


def _size(stream: av.VideoStream) -> tuple[int, int]:
    return stream.codec_context.height, stream.codec_context.width


def _picture_tracks(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if stream.codec_context and not _is_cover(stream)]


def _is_cover(stream: av.VideoStream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def open_video(path: Path) -> Footage:
    """A video file, checked to be whole. A still picture under an unusual suffix goes to the reader of pictures."""
    with _damage_reported(path), opened(path) as container:
        if _is_still(container):
            return open_images(path)
        stream = picture_track(container)
        context, rate = stream.codec_context, as_fraction(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
        check_limit(context.width, context.height, path)
        timeline, seekable = _scan(path, rate, probe="mp4" not in container.format.name)
        codec, entry = context.codec, mp4.sample_entries(path).get(stream.id, b"")
        aspect = as_fraction(stream.sample_aspect_ratio) if stream.sample_aspect_ratio else None
        v1_packet = mp4.v1_packet(path, stream.id) or _tag(stream, "spherical-video").encode()
        lenses = sum(_size(each) == _size(stream) for each in _picture_tracks(container))
        context.thread_type = "SLICE"  # frame threads would decode several frames to give one
        first = sample = next(container.decode(stream), None)
        if _tag(stream, "alpha_mode") == "1":  # the decoder that knows of alpha knows nothing of the tags
            with opened(path) as again:
                sample = next(_frames(again), None)
    if first is None or sample is None or not (count := len(timeline.stamps) - 1):
        raise InputError(f"{path} holds no frames")
    unpack = Unpacker(sample, orientation_of(first))
    try:
        picture = unpack(sample)
        picture.rows(0, 1)
    except av.FFmpegError:
        raise InputError(
            f"{path} has a colour matrix such as YCgCo or ICtCp, which cannot be read: export it as BT.709 or BT.2020"
        ) from None
    height, width = picture.size
    check_size(width, height, path)

    def seek(start: int) -> Iterator[Picture]:
        shown = start
        with _damage_reported(path), opened(path, probe=not entry) as container:
            for shown, frame in enumerate(_decode(container, start, timeline if seekable else None), start + 1):
                if frame.is_corrupt or shown > count:
                    raise InputError(f"{path} is damaged at frame {shown}")
                yield unpack(frame)
        if shown < count:
            raise InputError(f"{path} is damaged: only {shown} of its {count} frames can be decoded")

    extras = [name for kind, name in _EXTRAS.items() if first.side_data.get(kind) is not None]
    extras += ["interlacing"] if first.interlaced_frame else []
    v1_fields = sphere_tags.fields_in(sphere_tags.parse(v1_packet), "GSpherical")
    track = Track(
        codec=codec.canonical_name,
        pixels=unpack.pixels,
        colours=colours_of(first),
        aspect=1 / aspect if aspect and unpack.orientation.transposed else aspect,
        timeline=timeline,
        extras=tuple(extras),
        chroma_location=first.chroma_location,
        sphere=v1_fields,
    )
    pose, layout, fault = _projection(first, entry, v1_fields)
    if lenses > 1 and pose is None and not fault and not 1.7 < width / height < 2.1:
        fault = f"has a video track for each of {lenses} lenses, so it is {RAW_FOOTAGE}"
    footage = Footage("video", (height, width), count, seek, path, (), rate, pose, layout, fault, track)
    return replace(footage, gamut=unusual_gamut(*track.colours[2:]), is_lossy=codec.lossy)


def _is_still(container: InputContainer) -> bool:
    kind = container.format.name
    if kind == "image2" or kind.endswith("_pipe"):  # one picture, or many end to end, as in Motion JPEG
        with av.open(container.name) as again:
            return sum(1 for packet in islice(again.demux(), 2) if packet.size) == 1
    return container.metadata.get("major_brand") in _STILL_BRANDS


def _tag(stream: av.VideoStream, wanted: str) -> str:
    """Matroska has the names of tags in capitals."""
    return next((text for name, text in stream.metadata.items() if name.lower() == wanted), "")


def _frames(container: InputContainer) -> Iterator[av.VideoFrame]:
    """The frames of the main picture, from where the container stands."""
    stream = picture_track(container)
    name = _ALPHA_DECODERS.get(stream.codec_context.codec.canonical_name)
    if not name or _tag(stream, "alpha_mode") != "1":
        return container.decode(stream)
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    return (frame for packet in container.demux(stream) for frame in decoder.decode(packet))


def _decode(container: InputContainer, start: int, timeline: Timeline | None) -> Iterator[av.VideoFrame]:
    """The frames from `start` on. With a `timeline` it jumps to a keyframe, further back each time that one is late."""
    stream, back = picture_track(container), 0
    while timeline and back < start:
        container.seek(timeline.stamps[start - back], stream=stream)
        frames, wanted = _frames(container), timeline.stamps[start]
        first = next((frame for frame in frames if (frame.pts or 0) >= wanted), None)
        if first is not None and first.pts == wanted:
            yield first
            yield from frames
            return
        back = 4 * back + 8
    if timeline and back:
        container.seek(min(timeline.stamps[0], 0), stream=stream)
    yield from islice(_frames(container), start, None)


def as_fraction(ratio: Any) -> Fraction:
    """A rate or a time base as a `Fraction`. PyAV has a type of its own for them."""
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
                if packet.is_discard:
                    continue
                shown += 1
                stamp = packet.dts if kind == "avi" else packet.pts  # AVI stores no pts
                if stamp is not None:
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


def _projection(
    frame: av.VideoFrame, entry: bytes, v1_fields: sphere_tags.Fields
) -> tuple[Pose | None, Layout | None, str | None]:
    """The `pose`, `layout` and `fault` of a video, from its first frame, its MP4 sample entry and its V1 tag."""
    spherical, stereo = frame.side_data.get("SPHERICAL"), frame.side_data.get("STEREO3D")
    layout = None if stereo is None else _LAYOUTS.get(struct.unpack_from("i", bytes(stereo))[0])
    advice = sphere_tags.EXPORT_THE_SPHERE
    if mp4.find(entry, b"mshp"):
        return None, layout, f"is tagged as a mesh, as VR180 and other parts of a sphere are: {advice}"
    v1_layout, v1_fault = sphere_tags.video_layout(v1_fields)
    if v1_fault:  # FFmpeg reads no crop from version 1
        return None, layout, v1_fault
    if v1_fields.get("Spherical", "").lower() == "true" and spherical is None:
        return (0, 0, 0), layout or v1_layout, None
    if spherical is None:
        return None, layout, None
    projection, yaw, pitch, roll = struct.unpack_from("4i", bytes(spherical))  # FFmpeg's AVSphericalMapping
    if projection:
        kind = {1: "a cube map", 4: "flat video", 5: "a fisheye"}.get(projection, "part of a sphere")
        return None, layout, f"is tagged as {kind}: {advice}"
    return (yaw, pitch, roll), layout or "mono", None
