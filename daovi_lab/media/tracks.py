"""Carry over what a video holds beside its picture: sound, subtitles, data, chapters and tags."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from .._support.errors import InputError
from . import mp4
from .footage import LONGEST_TAG, Footage
from .photo_tags import read_tags
from .sphere_tags import has_first_view
from .video_in import as_fraction, opened, picture_track

_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_REMADE = (b"tmcd", b"text")  # FFmpeg writes these tracks anew, from the timecode tag and the chapters
_TIMECODE = re.compile(r"(\d+):(\d+):(\d+)([:;.])(\d+)")  # with ; or . it is drop-frame
_HDR_BOXES = {"HDR mastering data": b"mdcv", "HDR light levels": b"clli"}
_OUTDATED_TAGS = (
    *("encoder", "duration", "bps", "number_of_", "_statistics"),
    *("stereo_mode", "spherical", "alpha_mode", "rotate"),
)


def create(file: Any, suffix: str, options: dict[str, str]) -> OutputContainer:
    return av.open(file, "w", format=_FORMATS[suffix], container_options=options)


def described(stream: Any, entries: dict[int, bytes]) -> str:
    """A track in a few words, given its file's `mp4.sample_entries`."""
    entry, context = entries.get(stream.id, b""), stream.codec_context
    name = context.codec.canonical_name if context else entry[4:8].decode("ascii", "replace") or "unknown"
    if stream.type == "audio":
        channels = "1 channel" if context.layout.nb_channels == 1 else f"{context.layout.nb_channels} channels"
        return f"{name} sound, {channels}" + (", ambisonic" if _is_ambisonic(stream, entry) else "")
    if stream.type == "video":
        return "a cover picture" if stream.disposition & av.stream.Disposition.attached_pic else "a second video"
    return f"{name} {stream.type}"


class Tracks:
    """What of a source's other tracks a container will hold, for the frames `span`."""

    def __init__(self, like: Footage, suffix: str, span: range) -> None:
        self.like, self.suffix, self.span, self.is_mp4 = like, suffix, span, suffix not in (".mkv", ".webm")
        self.kept: list[int] = []
        self.changes: dict[int, mp4.Change] = {}  # by position in the output
        self.dropped: list[str] = []
        self.options: dict[str, str] = {}
        self.hdr, self.sound = b"", list[int]()  # the size of each packet of sound that is copied
        if like.track and like.path:
            self.entries = mp4.sample_entries(like.path)
            with opened(like.path) as source:
                self._plan(source)
            copied = [name for name, box in _HDR_BOXES.items() if box in self.hdr]
            self.dropped += [name for name in like.track.extras if name not in copied]
            if has_first_view(like.track.sphere) and not self.is_mp4:
                self.dropped.append("the first view in the 360 tag (.mp4 and .mov keep it)")
        elif like.kind != "array" and (names := read_tags(like.files[0]).names()):
            self.dropped.append(f"the pictures' tags ({', '.join(names)})")

    def _plan(self, source: InputContainer) -> None:
        video = picture_track(source)
        if self.is_mp4:
            self.hdr = mp4.find(self.entries.get(video.id, b""), *_HDR_BOXES.values())
            self.options = {"movflags": "use_metadata_tags"} if any("." in name for name in source.metadata) else {}
        for stream in (stream for stream in source.streams if stream is not video):
            entry, name = self.entries.get(stream.id, b""), described(stream, self.entries)
            if stream.type == "data" and entry[4:8] in _REMADE:
                continue
            if not self._fits(stream):
                if stream.type == "audio":
                    raise InputError(
                        f"{self.suffix} cannot hold the {name.split(',')[0]} of {self.like.path}: write .mkv"
                    )
                self.dropped.append(f"track {stream.index} ({name})")
                continue
            self.kept.append(stream.index)
            if stream.type == "data" and entry:
                self.changes[len(self.kept)] = mp4.coded_as(entry)
            elif (ambisonic := mp4.find(entry, b"SA3D")) and self.is_mp4:
                self.changes[len(self.kept)] = mp4.extended(ambisonic)
            elif ambisonic:
                self.dropped.append(f"the ambisonic tag of track {stream.index} (.mp4 and .mov keep it)")

    def _fits(self, stream: Any) -> bool:
        """Other pictures never do: they would still show the object."""
        if stream.type in ("video", "attachment") or (stream.type == "data" and stream.id not in self.entries):
            return False
        try:
            with create(io.BytesIO(), self.suffix, {}) as trial:
                copy = _add(trial, stream)
                trial.start_encoding()
                if stream.type == "audio":  # some kinds are refused only when a file that holds them is closed
                    packet = next(stream.container.demux(stream))
                    packet.stream = copy
                    trial.mux([packet] if packet.size else [])
        except (ValueError, av.FFmpegError):
            return False
        return True

    @contextmanager
    def added_to(self, output: OutputContainer, video: Any) -> Iterator[Iterator[Any]]:
        """Add the tracks to an output that has its `video`, and give their packets."""
        if not self.like.track or not self.like.path:
            yield iter(())
            return
        timeline, whole = self.like.timeline, len(self.span) == self.like.count
        start, stop = (timeline.start(index) * timeline.unit for index in (self.span.start, self.span.stop))
        with opened(self.like.path) as source:
            copies = {index: _add(output, source.streams[index]) for index in self.kept}
            output.metadata.update(_tags(source))
            video.metadata.update(_tags(picture_track(source)))
            for owner in (output, video, *copies.values()):
                _move_timecode(owner.metadata, timeline.seconds(self.span.start), self.like.rate)
            output.set_chapters(source.chapters() if whole else _chapters_within(source.chapters(), start, stop))
            packets = source.demux([source.streams[index] for index in self.kept]) if self.kept else ()
            yield self._copied(iter(packets), copies, None if whole else (start, stop))

    def _copied(self, packets: Iterator[Any], copies: dict[int, Any], times: tuple[Fraction, Fraction] | None) -> Any:
        for packet in (packet for packet in packets if packet.size):
            if not self.is_mp4 and packet.is_discard and packet.pts * as_fraction(packet.time_base) < -0.1:
                continue  # an edit list had cut it off, and Matroska has none
            if times and packet.pts is not None:
                unit = as_fraction(packet.time_base)
                if not times[0] <= packet.pts * unit < times[1]:
                    continue
                packet.dts = packet.pts = packet.pts - round(times[0] / unit)
            if packet.stream.type == "audio":
                self.sound.append(packet.size)
            packet.stream = copies[packet.stream.index]
            yield packet


def _add(output: OutputContainer, stream: Any) -> Any:
    # Into MP4, FFmpeg writes only GoPro's kind of data track. `mp4.coded_as` then gives it back its own.
    disguised = stream.type == "data" and output.format.name == "mp4"
    copy = output.add_data_stream("bin_data") if disguised else output.add_stream_from_template(stream)
    copy.time_base, copy.disposition = stream.time_base, stream.disposition
    copy.metadata.update(_tags(stream))
    return copy


def _tags(owner: Any) -> dict[str, str]:
    return {
        name: value
        for name, value in owner.metadata.items()
        if len(value) <= LONGEST_TAG and not name.lower().startswith(_OUTDATED_TAGS)
    }


def has_timecode(path: Path) -> bool:
    with opened(path, probe=False) as container:
        return any(name.lower() == "timecode" for owner in (container, *container.streams) for name in owner.metadata)


def _move_timecode(tags: dict[str, str], seconds: Fraction, rate: Fraction) -> None:
    """A timecode is that of the first frame, so it moves when a later frame becomes the first."""
    for name in [name for name in tags if name.lower() == "timecode" and seconds]:
        if moved := later_timecode(tags.pop(name), round(seconds * rate), round(rate)):
            tags[name] = moved


def later_timecode(timecode: str, frames: int, rate: int) -> str | None:
    """The SMPTE timecode so many `frames` later, at a nominal `rate`. None if it is not one."""
    if not (match := _TIMECODE.fullmatch(timecode)) or not rate:
        return None
    hours, minutes, seconds, frame = (int(match[group]) for group in (1, 2, 3, 5))
    # Drop-frame timecode skips the first labels of each minute, except in every tenth minute.
    skipped = 0 if match[4] == ":" else rate // 15
    minutes += 60 * hours
    count = (60 * minutes + seconds) * rate + frame - skipped * (minutes - minutes // 10) + frames
    tens, within = divmod(count, 600 * rate - 9 * skipped)
    label = count + skipped * (9 * tens + max(within - skipped, 0) // (60 * rate - skipped))
    seconds, frame = divmod(label, rate)
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{match[4]}{frame:02}"


def _chapters_within(chapters: list[Any], start: Fraction, stop: Fraction) -> list[Any]:
    """The chapters from `start` to `stop` seconds, cut to that time and counted from its start."""
    kept = []
    for chapter in chapters:
        first, last = (round(time / as_fraction(chapter["time_base"])) for time in (start, stop))
        if chapter["start"] < last and chapter["end"] > first:
            kept.append(
                chapter | {"start": max(chapter["start"], first) - first, "end": min(chapter["end"], last) - first}
            )
    return kept


def _is_ambisonic(stream: Any, entry: bytes) -> bool:
    return bool(mp4.find(entry, b"SA3D")) or "ambisonic" in stream.codec_context.layout.name
