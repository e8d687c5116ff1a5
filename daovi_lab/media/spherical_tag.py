"""Mark an MP4 file as 360 video, with the `sv3d` box of Google's Spherical Video V2. FFmpeg cannot create it."""

import struct
from pathlib import Path

# The way down to the video's sample entry, and the bytes before the first child of each box.
_ROUTE = ((b"trak", 0), (b"mdia", 0), (b"minf", 0), (b"stbl", 0), (b"stsd", 8), (b"avc1", 78))


def add_spherical_tag(path: Path, pose: tuple[int, int, int]) -> None:
    """Tag a file just written by FFmpeg: H.264 in the first track, and the index last, so no offset moves."""
    with path.open("r+b") as file:
        while True:
            start = file.tell()
            size, kind = struct.unpack(">I4s", file.read(8))
            if kind == b"moov":
                break
            file.seek(start + (size if size != 1 else int.from_bytes(file.read(8))))
        content = file.read(size - 8)
        projection = _box(b"prhd", struct.pack(">4x3i", *pose)) + _box(b"equi", bytes(20))
        tag = _box(b"sv3d", _box(b"svhd", bytes(4) + b"daovi-lab\0") + _box(b"proj", projection))
        file.seek(start)
        file.write(_box(b"moov", _append(content, 0, _ROUTE, tag)))


def _box(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content


def _append(content: bytes, start: int, route: tuple[tuple[bytes, int], ...], tag: bytes) -> bytes:
    """`content`, whose children begin at `start`, with `tag` added inside the box that `route` leads to."""
    if not route:
        return content + tag
    wanted, preamble = route[0]
    while True:
        size, kind = struct.unpack_from(">I4s", content, start)
        if kind == wanted:
            child = _box(kind, _append(content[start + 8 : start + size], preamble, route[1:], tag))
            return content[:start] + child + content[start + size :]
        start += size
