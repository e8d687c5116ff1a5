"""Write video: encode it in parts, join them to the source's other tracks, and check the result."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from heapq import merge
from itertools import count
from pathlib import Path
from typing import Any, cast

import av

from .._support.errors import InputError
from .._support.process import give_back_memory
from . import mp4
from .encoders import choose_encoding
from .footage import DEFAULT_RATE, Footage, Layout, Timeline
from .pictures import Edit, Picture, edited, whole
from .planes import Planes, from_rgb, recoded, tag_colours
from .tracks import Tracks, create, has_timecode
from .video_in import as_fraction, open_video, opened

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
