"""Write video: choose an encoding, encode in parts, join them to the source's other tracks, and check the result."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from heapq import merge
from itertools import count
from pathlib import Path
from typing import Any, cast

import av
import numpy as np

from .._support.errors import InputError
from .._support.process import give_back_memory
from . import mp4
from .footage import DEFAULT_RATE, Footage, Layout, Timeline
from .pictures import Edit, Picture, edited, whole
from .planes import PLANAR, Colours, Planes, bits_of, chroma_of, from_rgb, has_alpha, recoded, tag_colours
from .tracks import Tracks, create, has_timecode
from .video_in import as_fraction, open_video, opened

_MP4 = {".mp4", ".m4v", ".mkv"}
_RGB = re.compile(r"rgb24|bgr[0a]|gbra?p(\d+le)?")
_SRGB = (1, 13)  # the primaries and the curve, as code points of ITU-T H.273
_BT2020 = 9
_ENOUGH_BITS = 10  # more are not worth a change of codec
os.environ.setdefault("SVT_LOG", "1")  # or it prints its settings for every part


@dataclass(frozen=True)
class Codec:
    name: str  # as users type it
    encoder: str
    suffixes: set[str]
    usual: dict[str, str] | None  # options for no visible loss
    lossless: dict[str, str] | None
    delay: int = 0  # frames by which decoding runs ahead of showing
    part_format: str = "mp4"
    keeps_alpha: bool = False


_X264 = {"preset": "veryfast", "x264-params": "stitchable=1"}
_VP9 = {"cpu-used": "5", "row-mt": "1"}
CODECS = (
    Codec("h264", "libx264", _MP4 | {".mov"}, _X264 | {"crf": "18"}, _X264 | {"qp": "0"}, 2),
    Codec("h264", "libx264rgb", _MP4 | {".mov"}, _X264 | {"crf": "18"}, _X264 | {"qp": "0"}, 2),
    Codec(
        "hevc",
        "libx265",
        _MP4 | {".mov"},
        {"preset": "superfast", "crf": "18", "x265-params": "log-level=none"},
        {"preset": "superfast", "x265-params": "log-level=none:lossless=1"},
        2,
    ),
    Codec("vp9", "libvpx-vp9", _MP4 | {".webm"}, _VP9 | {"crf": "20", "b": "0"}, _VP9 | {"lossless": "1"}),
    Codec("av1", "libsvtav1", _MP4 | {".webm"}, {"preset": "9", "crf": "20"}, None),
    Codec("prores", "prores_ks", {".mov", ".mkv"}, {"bits_per_mb": "8000"}, None, part_format="mov", keeps_alpha=True),
    Codec("ffv1", "ffv1", {".mkv"}, {"level": "3"}, {"level": "3"}, keeps_alpha=True),
)


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    options: dict[str, str]
    pixels: str
    colours: Colours
    lossless: bool
    dropped: list[str]


@dataclass(frozen=True)
class _Source:
    """What an encoding should hold."""

    codec: str | None  # None for pictures
    pixels: str | None
    bits: int
    chroma: int  # see `chroma_of`
    is_yuv: bool
    is_transparent: bool  # in its first frame: many files have an alpha channel that they do not use

    @classmethod
    def of(cls, like: Footage) -> "_Source":
        track = like.track
        if track and not has_alpha(track.pixels):
            is_transparent = False
        else:
            first = next(like.read())
            is_transparent = first.shape[2] == 4 and bool(first[..., 3].min() < 0.99 * np.iinfo(first.dtype).max)
        if not track:
            return cls(None, None, 8 * first.itemsize, 1, False, is_transparent)  # players expect 4:2:0
        is_yuv = bool(PLANAR.fullmatch(track.pixels))
        chroma = chroma_of(track.pixels) if is_yuv or av.VideoFormat(track.pixels).is_rgb else 1
        return cls(track.codec, track.pixels, max(bits_of(track.pixels), 8), chroma, is_yuv, is_transparent)

    def is_exact_in(self, pixels: str) -> bool:
        if self.is_yuv:
            return bool(PLANAR.fullmatch(pixels)) and (bits_of(pixels), chroma_of(pixels)) == (self.bits, self.chroma)
        return bool(_RGB.fullmatch(pixels)) and bits_of(pixels) == (8 if self.bits == 8 else 16)

    def faults(self, codec: Codec, pixels: str) -> tuple[int, ...]:
        """How an encoding departs from the source, the gravest first. The least of these tuples is the best."""
        bits = self.bits if self.codec else min(self.bits, _ENOUGH_BITS)
        stays_rgb = not self.is_yuv and codec.name == self.codec and self.chroma == 4
        return (
            self.is_transparent and not has_alpha(pixels),
            bits_of(pixels) < min(bits, _ENOUGH_BITS),
            chroma_of(pixels) < self.chroma,
            codec.name != self.codec,
            bits_of(pixels) < bits,
            [each.name for each in CODECS].index(codec.name),
            bool(_RGB.fullmatch(pixels)) != stays_rgb,
            chroma_of(pixels),
            abs(bits_of(pixels) - bits),
            has_alpha(pixels) != has_alpha(self.pixels or "rgb24"),
            pixels != self.pixels,
        )


def choose_encoding(like: Footage, suffix: str, wanted: str | None = None, *, lossless: bool = False) -> Encoding:
    """The encoding that keeps most of `like`: its samples' format first, and then its codec."""
    codecs = [codec for codec in CODECS if suffix in codec.suffixes and wanted in (None, codec.name)]
    if not codecs:
        suffixes = sorted({each for codec in CODECS if codec.name == wanted for each in codec.suffixes})
        raise InputError(f"{suffix} cannot hold {wanted}: write {' or '.join(suffixes)}")
    source = _Source.of(like)
    lossless = lossless or (wanted == "ffv1" and not source.is_yuv)  # whoever asks for it expects RGB to stay exact
    candidates = [
        (codec, options, pixels)
        for codec in codecs
        if (options := codec.lossless if lossless else codec.usual) is not None
        for pixels in _formats_of(codec, like)
        if not lossless or source.is_exact_in(pixels)
    ]
    if not candidates:
        raise InputError(
            f"{wanted or suffix} cannot hold {source.bits}-bit frames of {like.size[1]}×{like.size[0]}"
            f"{' without loss' if lossless else ''}: write .mkv with no --codec, or a folder"
        )
    codec, options, pixels = min(candidates, key=lambda each: source.faults(each[0], each[2]))
    if like.track and like.track.chroma_location:
        options = options | {"chroma_sample_location": str(like.track.chroma_location)}
    same_samples = chroma_of(pixels) == source.chroma and bool(PLANAR.fullmatch(pixels)) == source.is_yuv
    lost = {
        f"{source.bits}-bit depth": bits_of(pixels) < source.bits,
        "transparency": source.is_transparent and not has_alpha(pixels),
        f"the codec ({source.codec} became {codec.name})": source.codec and not wanted and codec.name != source.codec,
        f"the chroma format ({source.pixels} became {pixels})": source.pixels and not same_samples,
    }
    dropped = [name for name, is_lost in lost.items() if is_lost]
    return Encoding(codec, options, pixels, _colours(like, pixels), lossless, dropped)


def _formats_of(codec: Codec, like: Footage) -> list[str]:
    """The pixel formats in which a codec can store frames of this size."""
    if codec.encoder not in av.codecs_available:
        return []
    needs_full_chroma = codec.name in ("h264", "hevc", "av1") and any(side % 2 for side in like.size)
    return [
        pixels
        for pixels in (each.name for each in av.Codec(codec.encoder, "w").video_formats or ())
        if (PLANAR.fullmatch(pixels) or _RGB.fullmatch(pixels))
        and (codec.keeps_alpha or not has_alpha(pixels))
        and (not needs_full_chroma or chroma_of(pixels) == 4)
    ]


def _colours(like: Footage, pixels: str) -> Colours:
    """The source's tags. Only where RGB is encoded anew are the matrix and the range ours to choose."""
    if like.track and PLANAR.fullmatch(like.track.pixels):
        return like.track.colours
    primaries, curve = like.track.colours[2:] if like.track else like.gamut or _SRGB
    if _RGB.fullmatch(pixels):
        return 0, 2, primaries, curve  # no matrix, and full range
    return _BT2020 if primaries == _BT2020 else 1, 1, primaries, curve  # limited range


_SLACK = Fraction(1, 999)  # seconds: Matroska keeps milliseconds


class VideoWriter:
    """Making one checks everything that can be checked before the first frame."""

    def __init__(
        self, suffix: str, like: Footage, span: range, layout: Layout | None, codec: str | None, *, lossless: bool
    ) -> None:
        """`span` is the frames of `like` that will be written. With no `layout` the video is not tagged."""
        self.like, self.span, self.layout, self.suffix = like, span, layout, suffix
        self.encoding = choose_encoding(like, suffix, codec, lossless=lossless)
        self.tracks = Tracks(like, suffix, span)

    def write_part(self, frames: Iterable[tuple[Picture, Sequence[Edit]]], first: int, folder: Path) -> None:
        if first > self.span.start:
            gc.collect()  # PyAV's objects refer to each other, and the last part's encoder holds a gigabyte
            give_back_memory()
        encoding, path = self.encoding, folder / f"{first:09}.part"
        flags = {"movflags": "write_colr"}  # FFV1's colour tags have no other place
        with (
            _as_os_errors(),
            av.open(str(path.absolute()), "w", format=encoding.codec.part_format, container_options=flags) as container,
        ):
            rate = self.like.rate.limit_denominator(1001) or DEFAULT_RATE  # the true times come back in `finish`
            stream = cast(av.VideoStream, container.add_stream(encoding.codec.encoder, rate, encoding.options))
            context = stream.codec_context
            context.height, context.width = self.like.size
            context.pix_fmt, context.thread_type = encoding.pixels, "AUTO"
            tag_colours(context, encoding.colours)
            if self.like.track and self.like.track.aspect:
                context.sample_aspect_ratio = self.like.track.aspect
            for index, (picture, edits) in enumerate(frames):
                frame = self._encodable(picture, edits)
                frame.pts, frame.time_base = index, 1 / Fraction(rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        if self.layout:  # Matroska gets its tag from this one
            mp4.change_tracks(path, {0: mp4.as_sphere(self.layout, self.like.pose or (0, 0, 0), {})})

    def last_written(self, stop: int, folder: Path) -> Picture:
        part = open_video(max(path for path in folder.glob("*.part") if int(path.stem) < stop))
        return next(part.pictures(part.count - 1))

    def finish(self, folder: Path, path: Path) -> list[str]:
        """Join the parts into `path`. Returns what was not kept."""
        parts, timeline = sorted(folder.glob("*.part")), self.like.timeline.of(self.span)
        with _as_os_errors(), create(str(path.absolute()), self.suffix, self.tracks.options) as output:
            with opened(parts[0]) as first:
                video = output.add_stream_from_template(first.streams.video[0], opaque=True)
                if self.encoding.codec.name == "prores":  # its tag names the profile, and editors go by it
                    video.codec_context.codec_tag = first.streams.video[0].codec_context.codec_tag
            video.time_base = timeline.unit
            if self.encoding.codec.name == "hevc" and self.suffix != ".mkv":
                video.codec_context.codec_tag = "hvc1"  # Apple's players take no other
            with self.tracks.added_to(output, video) as others:
                packets = merge(self._packets(parts, timeline, video), others, key=_seconds)
                for packet in packets:
                    output.mux(packet)
        if self.suffix not in (".mkv", ".webm"):
            changes = dict(self.tracks.changes)
            if self.layout:
                v1_fields = self.like.track.sphere if self.like.track else {}
                changes[0] = mp4.as_sphere(self.layout, self.like.pose or (0, 0, 0), v1_fields, self.tracks.hdr)
            mp4.change_tracks(path, changes)
        self._verify(path, timeline, int(parts[-1].stem) - self.span.start)
        dropped = self.encoding.dropped + self.tracks.dropped
        if self.like.track and self.like.path and has_timecode(self.like.path) and not has_timecode(path):
            dropped.append("the timecode")
        return dropped

    def _encodable(self, picture: Picture, edits: Sequence[Edit]) -> av.VideoFrame:
        if not isinstance(picture, Planes):
            return from_rgb(edited(whole(picture), edits), self.encoding.pixels, self.encoding.colours)
        frame = picture.edited(edits, strictly=self.encoding.lossless)
        if picture.pixels == self.encoding.pixels:
            return frame
        return recoded(frame, self.encoding.pixels, self.encoding.colours)

    def _packets(self, parts: Sequence[Path], timeline: Timeline, video: Any) -> Iterator[Any]:
        decoded, delay, first = count(), self.encoding.codec.delay, 0
        for path in parts:
            with opened(path, probe=False) as part:
                stamps = sorted(packet.pts or 0 for packet in part.demux(video=0) if packet.size)
            shown = {stamp: first + index for index, stamp in enumerate(stamps)}
            first += len(stamps)
            with opened(path, probe=False) as part:
                for packet in (packet for packet in part.demux(video=0) if packet.size):
                    index = shown[packet.pts or 0]
                    packet.stream, packet.time_base = video, timeline.unit
                    packet.pts, packet.dts = timeline.start(index), timeline.start(next(decoded) - delay)
                    packet.duration = timeline.start(index + 1) - timeline.start(index)
                    yield packet

    def _verify(self, path: Path, timeline: Timeline, last_part: int) -> None:
        try:
            written = open_video(path)
            next(written.pictures(min(last_part, written.count - 1)))
        except InputError:
            raise InputError("the written video does not decode, and was discarded") from None
        drift = max(
            abs(written.timeline.seconds(index) - timeline.seconds(index))
            for index in range(min(written.count, len(self.span)))
        )
        with opened(path) as container:
            tracks = tuple(container.streams.audio)
            sound = [packet.size for packet in container.demux(tracks) if packet.size] if tracks else []
        faults = {
            "length": written.count != len(self.span),
            "size": written.size != self.like.size,
            "timing": drift > _SLACK,
            # A container may cut raw sound into other packets, or take their headers off.
            "sound": all(measure(sound) < 0.98 * measure(self.tracks.sound) for measure in (len, sum)),
            "360 tag": bool(self.layout) and (written.layout != self.layout or written.pose is None),
        }
        if wrong := [name for name, fault in faults.items() if fault]:
            raise InputError(f"the written video came out with the wrong {wrong[0]}, and was discarded")


def _seconds(packet: Any) -> Fraction:
    return (packet.pts or 0 if packet.dts is None else packet.dts) * as_fraction(packet.time_base)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.strerror or error) from None
