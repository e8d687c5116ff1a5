"""Pictures of a result: before above after, each as a panorama and as a look at the hole."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from .. import masks, media, sphere
from ..jobs import Result
from ..media import Frame, Hole
from ..threads import parallel_map

FOV = 80  # degrees
OUTLINE = (255, 214, 10)


def comparison(result: Result, frame: int | None = None, width: int = 640) -> Frame:
    """One frame, by default the middle one, as an RGB picture (width, 1.5 width, 3)."""
    index = len(result.after) // 2 if frame is None else frame
    return _sheet(result, index, width, _aim(result.holes[[index]]))


def comparison_video(result: Result, path: Path, width: int = 640, frames: int | None = None) -> None:
    """Write `comparison` of every frame, or of the first `frames`, as a flat video. `path` is replaced."""
    aim, shown = _aim(result.holes[:frames]), range(len(result.after))[:frames]
    sheets = np.stack(parallel_map(lambda index: _sheet(result, index, width, aim), shown))
    like = replace(media.from_array(sheets), rate=result.source.rate)
    everywhere = np.ones(like.size, bool)
    media.write_footage(((sheet, everywhere) for sheet in sheets), path, like, spherical=False)


def _aim(holes: Hole) -> tuple[float, float]:
    """The yaw and pitch in degrees at which holes (T, H, W) are thickest."""
    size = (32, 64)
    cover = np.mean([masks.fit(hole, size) for hole in holes[:: 1 + len(holes) // 16]], 0)
    peak = sphere.spread(torch.from_numpy(cover), core=4).argmax()
    yaw, pitch = sphere.direction_to_lonlat(sphere.pixel_directions(size).flatten(0, 1)[peak]).rad2deg().tolist()
    return (0.0, np.sign(pitch) * 90.0) if abs(pitch) > 70 else (yaw, pitch)


def _sheet(result: Result, index: int, width: int, aim: tuple[float, float]) -> Frame:
    side = width // 4 * 2
    rows = []
    for label, clip in (("before", result.before), ("after", result.after)):
        frame = np.ascontiguousarray(media.to_eight_bits(clip[index][..., :3]))
        flat = cv2.resize(
            frame, (2 * side, side), interpolation=cv2.INTER_AREA if len(frame) > side else cv2.INTER_CUBIC
        )
        source = (
            cv2.resize(frame, (4 * side, 2 * side), interpolation=cv2.INTER_AREA) if len(frame) > 2 * side else frame
        )
        view = media.to_frames(sphere.to_perspective(media.to_tensor(source), (side, side), FOV, *aim, mode="bicubic"))
        if label == "before":
            hole = masks.fit(result.holes[index], (side, 2 * side))
            flat[_outline(hole)] = OUTLINE
            view[
                _outline(sphere.to_perspective(torch.tensor(hole)[None], (side, side), FOV, *aim)[0].numpy() > 0.5)
            ] = OUTLINE
        view[:, :2] = 255
        cv2.rectangle(flat, (6, 6), (22 + 10 * len(label), 30), (25, 25, 25), cv2.FILLED)
        cv2.putText(flat, label, (13, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
        rows.append(np.hstack([flat, view]))
    rows[1][:2] = 255
    return np.vstack(rows)


def _outline(hole: Hole) -> Hole:
    return (cv2.dilate(hole.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hole
