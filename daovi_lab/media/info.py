"""Say what a file is."""

from itertools import pairwise
from pathlib import Path

from . import mp4
from .files import clips_in, open_any
from .footage import Footage
from .images import opened, sphere_fields
from .projection import guess

_RANGES = {1: "limited range", 2: "full range"}
_MATRICES = {0: "RGB", 1: "BT.709", 5: "BT.601", 6: "BT.601", 9: "BT.2020"}
_CURVES = {16: "HDR (PQ)", 18: "HDR (HLG)"}


def describe(path: Path) -> str:
    """The projection, size, length, coding, other tracks and tags of a video, a photo or a folder."""
    if clips := clips_in(path):
        return "\n\n".join(map(describe, clips))
    footage = open_any(path)
    lines = [("projection", _projection(footage)), ("size", f"{footage.size[1]}×{footage.size[0]}")]
    if footage.kind == "folder":
        lines.append(("length", f"{footage.count} frames"))
    lines += _video(footage, path) if footage.track else _images(footage)
    # Tags are someone else's text, and may hold a terminal's control codes.
    shown = ((name, "".join(c if c.isprintable() else " " for c in text)[:200]) for name, text in lines)
    return "\n".join([str(path), *(f"  {name:11}{text}" for name, text in shown)])


def _projection(footage: Footage) -> str:
    tagged = bool(footage.layout or footage.fault)
    layout, fault = (footage.layout, footage.fault) if tagged else guess(footage)
    if fault:
        return f"not one whole sphere: it {fault}"
    kind = "mono" if layout == "mono" else f"{layout} stereo"
    text = f"equirectangular, {kind} ({'tagged' if tagged else 'no 360 tag: a guess'})"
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
    pace = f"{footage.count / seconds:.4g} a second" + " on average (variable)" * (max(steps) > 1.2 * min(steps) + 1)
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
        lines += [("audio", "none")] * (not container.streams.audio)
        return lines + [("tag", f"{name}: {value}") for name, value in container.metadata.items()]


def _images(footage: Footage) -> list[tuple[str, str]]:
    with opened(footage.files[0]) as image:
        found = {"EXIF": image.getexif(), "ICC profile": image.info.get("icc_profile"), "GPano": sphere_fields(image)}
        coding = f"{image.format}, {8 * next(footage.read()).itemsize}-bit"
    return [("picture", coding), ("tags", ", ".join(name for name in found if found[name]) or "none")]
