"""Say what a file is."""

from itertools import pairwise
from pathlib import Path

from .._support.errors import InputError
from . import mp4
from .files import folder_contents, open_any
from .footage import Footage
from .photo_tags import read_tags
from .projection import guess
from .stills import read_header

_RANGES = {1: "limited range", 2: "full range"}
_MATRICES = {0: "RGB", 1: "BT.709", 5: "BT.601", 6: "BT.601", 9: "BT.2020"}
_CURVES = {16: "HDR (PQ)", 18: "HDR (HLG)"}


def describe(path: Path) -> str:
    """The projection, size, length, coding, other tracks and tags of a video, a photo or a folder."""
    contents = folder_contents(path) if path.is_dir() else None
    if not contents or not (files := contents.videos + contents.pictures):
        return _described(path)
    if contents.is_clip():
        blocks, skipped = [_described(path)], contents.videos + contents.others
    else:
        blocks, skipped = [_described_or_refused(file) for file in files], contents.others
    if skipped:
        blocks.append(_printable(f"Skipped: {', '.join(file.name for file in skipped)}"))
    return "\n\n".join(blocks)


def _described_or_refused(path: Path) -> str:
    try:
        return _described(path)
    except InputError as error:  # one bad file does not hide the rest
        return str(error)


def _printable(text: str) -> str:
    """Tags and names are someone else's text, and may hold a terminal's control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def _described(path: Path) -> str:
    footage = open_any(path)
    lines = [("projection", _projection(footage)), ("size", f"{footage.size[1]}×{footage.size[0]}")]
    if footage.kind in ("folder", "animation"):
        lines.append(("length", f"{footage.count} frames"))
    lines += _video(footage, path) if footage.track else _images(footage)
    lines += [("note", note) for note in footage.notes]
    return "\n".join([str(path), *(f"  {name:11}{_printable(text)[:200]}" for name, text in lines)])


def _projection(footage: Footage) -> str:
    tagged = bool(footage.layout or footage.fault)
    layout, remark = (footage.layout, footage.fault) if tagged else guess(footage)
    if footage.fault or not layout:
        return f"not one whole sphere: it {remark}"
    kind = "mono" if layout == "mono" else f"{layout} stereo"
    text = f"equirectangular, {kind} ({'tagged' if tagged else 'no 360 tag: a guess'})"
    if remark:
        text += f", although it {remark}"
    if footage.pose and any(footage.pose):
        text += ", turned by " + ", ".join(f"{angle / 65536:g}°" for angle in footage.pose)
    return text


def _video(footage: Footage, path: Path) -> list[tuple[str, str]]:
    from . import video_in
    from .planes import bits_of
    from .tracks import described

    assert footage.track
    track, stamps, seconds = footage.track, footage.timeline.stamps, float(footage.timeline.seconds(footage.count))
    steps = [b - a for a, b in pairwise(stamps[:-1])] or [1]
    pace = f"{footage.count / seconds:.4g} a second"
    if max(steps) > 1.2 * min(steps) + 1:
        pace += " on average (variable)"
    colour = [_MATRICES.get(track.colours[0]), _RANGES.get(track.colours[1]), _CURVES.get(track.colours[3])]
    coding = [track.codec, f"{bits_of(track.pixels)}-bit {track.pixels}", *filter(None, colour), *track.extras]
    lines = [("length", f"{footage.count} frames, {seconds:.2f} s, {pace}"), ("video", ", ".join(coding))]
    with video_in.opened(path) as container:
        entries, video = mp4.sample_entries(path), video_in.picture_track(container)
        lines += [
            ("audio" if stream.type == "audio" else "track", described(stream, entries))
            for stream in container.streams
            if stream is not video
        ]
        if not container.streams.audio:
            lines.append(("audio", "none"))
        return lines + [("tag", f"{name}: {value}") for name, value in container.metadata.items()]


def _images(footage: Footage) -> list[tuple[str, str]]:
    header, tags = read_header(footage.files[0]), read_tags(footage.files[0])
    coding = [header.format, f"{header.bits}-bit", _CURVES.get(tags.gamut[1]) if tags.gamut else None]
    return [("picture", ", ".join(filter(None, coding))), ("tags", ", ".join(tags.names()) or "none")]
