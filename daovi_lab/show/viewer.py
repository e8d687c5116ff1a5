"""The 360° viewer. Its frames and its code are part of the cell's output, so it needs no kernel and no network."""

import html
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .. import masks
from .._support.errors import InputError
from .._support.threads import parallel_map
from ..media import Eye, Footage, Frame, Hole
from ..removal import Data, Mask, Result, open_clip, open_holes
from ..scenes import Film
from .panels import sheet
from .pictures import address, aim_at, jpeg, png, shrunk

WEB = Path(__file__).parent / "web"
SHARED_SCRIPTS = [WEB / f"{name}.js" for name in ("sphere", "projector", "controls", "stage")]
MAX_FRAMES = 150
MAX_WIDTH = 4096
PIXELS_A_CLIP = 30_000_000  # keeps an output to about 15 MB

Clip = Data | Footage | Result | Film


def joined(*files: Path) -> str:
    """Several scripts or style sheets as one. They share a scope, which spares the project a bundler."""
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


class Viewer:
    """Look round a clip, play it, and wipe between it and another.

    `clips` is a `Result`, a `Film`, anything that `inpaint` takes, or several by name. `mask` is outlined.
    `frames` chooses which to show: the fewer they are, the larger they can be.
    """

    def __init__(
        self,
        clips: Clip | Mapping[str, Clip],
        mask: Mask = None,
        *,
        frames: range | None = None,
        aim: tuple[float, float] | None = None,
    ) -> None:
        notes = [str(clips.report)] if isinstance(clips, Result) else []
        layers = {str(name): footage_of(clip).one_eye() for name, clip in _named(clips).items()}
        if len({(layer.size, layer.count) for layer in layers.values()}) != 1:
            described = (f"{name} has {e.count} of {e.size[1]}×{e.size[0]}" for name, e in layers.items())
            raise InputError(f"the viewer needs clips with frames alike in number and size: {', '.join(described)}")
        first = next(iter(layers.values()))
        frames = range(first.count) if frames is None else frames
        if frames.step != 1 or not 0 <= frames.start < min(frames.stop, first.count):
            raise InputError(f"frames should be consecutive, and start within the clip's {first.count}, not {frames}")
        self.frames = frames = range(frames.start, min(frames.stop, first.count, frames.start + MAX_FRAMES))
        self.rate = float(clips.source.rate if isinstance(clips, Result) else first.rate)

        width = min(MAX_WIDTH, 2 * math.isqrt(PIXELS_A_CLIP // len(frames) // 2))
        self.layers = {
            name: [shrunk(frame, width) for frame in islice(layer.read(frames.start), len(frames))]
            for name, layer in layers.items()
        }
        size = next(iter(self.layers.values()))[0].shape[:2]
        if mask is None and isinstance(clips, Result | Film):
            holes: Iterator[Hole] = map(Eye(0, 0, first.size).cut, np.asarray(clips.holes))
        else:
            holes = (
                iter(()) if mask is None else open_holes(first, mask, grow=None if masks.is_recipe(mask) else 0).read(0)
            )
        self.holes = [masks.fit(hole, size) for hole in islice(holes, frames.start, frames.stop)]
        self.aims = [aim_at(hole[None]) if hole.any() else None for hole in self.holes]
        self.aim = aim or next(filter(None, [*self.aims[len(frames) // 2 :], *self.aims]), (0.0, 0.0))

        if len(frames) < first.count:
            notes.append(f"Showing frames {frames.start} to {frames[-1]} of {first.count}")
        if size != first.size:
            notes.append(f"Reduced to {size[1]}×{size[0]} for viewing")
        self.caption = "".join(f"{note}. " for note in notes).strip()

    def still(self) -> Frame:
        """The middle frame of each clip, flat and in view, as an RGB picture."""
        middle = len(self.frames) // 2
        pictures = {name: frames[middle] for name, frames in self.layers.items()}
        return sheet(pictures, self.holes[middle] if self.holes else None, 640, self.aim)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        base, *others = self.layers.values()
        encoded = [parallel_map(lambda frame: {"picture": address(jpeg(frame))}, base)]
        encoded += [parallel_map(lambda pair: _patch(*pair), zip(layer, base, strict=True)) for layer in others]
        clip = {
            "layers": [{"name": name, "frames": frames} for name, frames in zip(self.layers, encoded, strict=True)],
            "holes": parallel_map(lambda hole: address(png(hole * np.uint8(255))), self.holes) or None,
            "aim": [float(degrees) for degrees in self.aim],
            "aims": self.aims,
            "count": len(self.frames),
            "first": self.frames.start,
            "start": len(self.frames) // 2,
            "rate": self.rate,
            "styles": joined(WEB / "panel.css"),
        }
        still = address(jpeg(self.still(), 80))
        page = (
            f'<daovi-viewer-1 data-lm-suppress-shortcuts="true" data-clip="{html.escape(json.dumps(clip))}">'
            f'<img src="{still}" alt="A still of the 360° clip" style="max-width: 100%"></daovi-viewer-1>'
            f'<script type="module">{joined(*SHARED_SCRIPTS, WEB / "viewer.js")}</script>'
        )
        caption = f"<p>{html.escape(self.caption)}</p>" if self.caption else ""
        return {"text/html": page + caption, "image/jpeg": still.partition(",")[2]}

    def __repr__(self) -> str:
        return f"<Viewer of {', '.join(self.layers)}>"


def _named(clips: Clip | Mapping[str, Clip]) -> Mapping[str, Clip]:
    if isinstance(clips, Result):
        return {"before": _like(clips.source, clips.before), "after": _like(clips.source, clips.after)}
    if isinstance(clips, Film):
        return {"as filmed": clips.frames, "true background": clips.clean}
    return clips if isinstance(clips, Mapping) else {"clip": clips}


def footage_of(clip: Clip) -> Footage:
    """Of a `Result`, what came after; of a `Film`, what was filmed."""
    if isinstance(clip, Footage):
        return clip
    if isinstance(clip, Result):
        return _like(clip.source, clip.after)
    return open_clip(clip.frames if isinstance(clip, Film) else clip)


def _like(source: Footage, frames: Frame) -> Footage:
    return replace(open_clip(frames), layout=source.layout)


def _patch(frame: Frame, base: Frame) -> dict[str, str]:
    """A frame that is mostly the same as `base` is stored only where it differs, which halves an output."""
    differs = cv2.absdiff(frame, base).max(-1) > 0
    if differs.mean() > 0.6:
        return {"picture": address(jpeg(frame))}
    part = cv2.dilate(differs * np.uint8(255), np.ones((3, 3), np.uint8))
    blocks = cv2.dilate(part, np.ones((17, 17), np.uint8))  # JPEG codes 8×8 pixels together
    kept = cv2.copyTo(frame, blocks, np.zeros_like(frame))
    return {"picture": address(jpeg(kept)), "patch": address(png(cv2.merge([np.zeros_like(part)] * 3 + [part])))}
