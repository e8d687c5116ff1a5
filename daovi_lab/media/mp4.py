"""The parts of an MP4 or MOV file that FFmpeg neither reads nor writes: 360 and ambisonic tags, and kinds of data."""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import BinaryIO

from . import sphere_tags
from .footage import Layout, Pose

Change = Callable[[bytes], bytes]  # of a track's content
_TO_ENTRY = (b"mdia", b"minf", b"stbl", b"stsd")
_STEREO_MODES = {"mono": 0, "top-bottom": 1, "side-by-side": 2}
_V1_ID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_MAX_INDEX_BYTES = 1 << 29


def sample_entries(path: Path) -> dict[int, bytes]:
    """The box that says how each track is coded, by the track's ID. Nothing for another kind of file."""
    return {number: reduce(_child, _TO_ENTRY, track)[8:] for number, track in _tracks(path).items()}


def v1_packet(path: Path, track_id: int) -> bytes:
    """The XML of a track's Spherical Video V1 tag, if it has one."""
    track = _tracks(path).get(track_id, b"")
    boxes = (track[start:stop] for kind, start, stop in _boxes(track) if kind == b"uuid")
    return next((box.removeprefix(_V1_ID) for box in boxes if box.startswith(_V1_ID)), b"")


def _tracks(path: Path) -> dict[int, bytes]:
    """The content of each track's box, by its ID."""
    with path.open("rb") as file:
        _, index = _read_index(file)
    tracks = {}
    for track in (index[start:stop] for kind, start, stop in _boxes(index) if kind == b"trak"):
        header = _child(track, b"tkhd")
        tracks[int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16])] = track
    return tracks


def find(entry: bytes, *kinds: bytes) -> bytes:
    """The boxes of these kinds, from anywhere in a sample entry."""
    starts = [at - 4 for kind in kinds if (at := entry.find(kind)) >= 4]
    ends = [start + int.from_bytes(entry[start : start + 4]) for start in starts]
    return b"".join(entry[start:end] for start, end in zip(starts, ends, strict=True) if start + 8 <= end <= len(entry))


def as_sphere(layout: Layout, pose: Pose, v1_fields: sphere_tags.Fields, more: bytes = b"") -> Change:
    """Tag a video track in both versions of Google's Spherical Video, since some sites read only one.

    Version 2 has no field for the first view, and players prefer it. So a version 1 tag that has one stays alone.
    """
    projection = _box(b"prhd", struct.pack(">4x3i", *pose)) + _box(b"equi", bytes(20))
    v2 = _box(b"st3d", struct.pack(">4xB", _STEREO_MODES[layout]))
    v2 += _box(b"sv3d", _box(b"svhd", bytes(4) + b"daovi-lab\0") + _box(b"proj", projection))
    if sphere_tags.has_first_view(v1_fields) and not any(pose):
        v2 = b""
    v1 = _box(b"uuid", _V1_ID + sphere_tags.v1_packet(v1_fields, layout))
    return lambda track: extended(v2 + more)(track) + v1


def extended(boxes: bytes) -> Change:
    """Add boxes to a track's sample entry, unless it has the first already."""
    return _of_entry(lambda entry: entry if find(entry, boxes[4:8]) else _box(entry[4:8], entry[8:] + boxes))


def coded_as(entry: bytes) -> Change:
    """Replace a track's sample entry."""
    return _of_entry(lambda _: entry)


def change_tracks(path: Path, changes: Mapping[int, Change]) -> None:
    """Change tracks, by position, in a file just written by FFmpeg. Its index is last, so no offset moves."""
    with path.open("r+b") as file:
        start, index = _read_index(file)
        tracks = [(first, stop) for kind, first, stop in _boxes(index) if kind == b"trak"]
        for position in sorted(changes, reverse=True):
            first, stop = tracks[position]
            index = index[: first - 8] + _box(b"trak", changes[position](index[first:stop])) + index[stop:]
        file.seek(start)
        file.write(_box(b"moov", index))
        file.truncate()


def _of_entry(change: Change) -> Change:
    def descend(content: bytes, depth: int = 0) -> bytes:
        if depth == len(_TO_ENTRY):
            return content[:8] + change(content[8:])
        kind, start, stop = next(box for box in _boxes(content) if box[0] == _TO_ENTRY[depth])
        return content[: start - 8] + _box(kind, descend(content[start:stop], depth + 1)) + content[stop:]

    return descend


def _read_index(file: BinaryIO) -> tuple[int, bytes]:
    """Where the `moov` box starts, and its content."""
    start = 0
    while len(header := file.read(16)) == 16:
        size, kind, large = struct.unpack(">I4sQ", header)
        if kind == b"moov" and 16 <= size < _MAX_INDEX_BYTES:
            return start, header[8:] + file.read(size - 16)
        if not 8 <= (size := large if size == 1 else size) < 1 << 48 or not kind.isalnum():
            break
        start = file.seek(start + size)
    return 0, b""


def _boxes(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each box's kind, and where its content starts and stops."""
    start = 0
    while (size := int.from_bytes(content[start : start + 4])) >= 8:
        yield content[start + 4 : start + 8], start + 8, start + size
        start += size


def _child(content: bytes, wanted: bytes) -> bytes:
    return next((content[start:stop] for kind, start, stop in _boxes(content) if kind == wanted), b"")


def _box(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content
