"""Pictures of a result: before above after, each as a panorama and as a look at the hole."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from .. import masks, media, sphere
from .._support.threads import parallel_map
from ..media import Frame, Hole
from ..removal import Result
from .pictures import YELLOW, aim_at, shrunk

FOV = 80  # degrees
_OUTLINE = [round(255 * level) for level in YELLOW]


def comparison(result: Result, frame: int | None = None, width: int = 640) -> Frame:
    """One frame, by default the middle one, as an RGB picture (width, 1.5 width, 3)."""
    index = len(result.after) // 2 if frame is None else frame
    return _before_and_after(result, index, width, aim_at(result.holes[[index]]))


def comparison_video(result: Result, path: Path, width: int = 640, frames: int | None = None) -> None:
    """Write `comparison` of every frame, or of the first `frames`, as a flat video. `path` is replaced."""
    aim, shown = aim_at(result.holes[:frames]), range(len(result.after))[:frames]
    sheets = np.stack(parallel_map(lambda index: _before_and_after(result, index, width, aim), shown))
    like = replace(media.from_array(sheets), rate=result.source.rate)
    everywhere = np.ones(like.size, bool)
    media.write_footage(((each, everywhere) for each in sheets), path, like, spherical=False)


def _before_and_after(result: Result, index: int, width: int, aim: tuple[float, float]) -> Frame:
    return sheet({"before": result.before[index], "after": result.after[index]}, result.holes[index], width, aim)


def sheet(frames: Mapping[str, Frame], hole: Hole | None, width: int, aim: tuple[float, float]) -> Frame:
    """A labelled row for each frame: the panorama, and the view towards `aim`. The first has its hole outlined."""
    side = width // 4 * 2
    rows: list[Frame] = []
    for label, stored in frames.items():
        frame = shrunk(stored, 4 * side)
        flat = cv2.resize(
            frame, (2 * side, side), interpolation=cv2.INTER_AREA if len(frame) > side else cv2.INTER_CUBIC
        )
        view = sphere.stored_view(frame, (side, side), FOV, *aim, mode="bicubic")
        if hole is not None and not rows:
            hole = masks.fit(hole, (side, 2 * side))
            in_view = sphere.to_perspective(torch.tensor(hole)[None], (side, side), FOV, *aim)[0].numpy() > 0.5
            flat[_outline(hole)] = view[_outline(in_view)] = _OUTLINE
        (length, _), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)
        cv2.rectangle(flat, (6, 6), (20 + length, 30), (25, 25, 25), cv2.FILLED)
        cv2.putText(flat, label, (13, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
        view[:, :2] = 255
        row = np.hstack([flat, view])
        if rows:
            row[:2] = 255
        rows.append(row)
    return np.vstack(rows)


def _outline(hole: Hole) -> Hole:
    return (cv2.dilate(hole.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hole
