"""A picture of the holes over some frames of a clip, in which to check a mask before a long job."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from .. import masks, media, sphere
from .._support.errors import InputError
from .._support.outputs import claim_file
from ..media import Footage, Frame, Hole
from .inputs import as_path
from .invent import View

FRAMES = 5
HEIGHT = 400  # of each frame in the picture
TINT = np.array([255, 214, 10])
SUFFIXES = (".jpg", ".jpeg", ".png")


def checked_picture_path(given: str | os.PathLike[str]) -> Path:
    path = as_path(given)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write the mask's picture to {path}: choose a name that ends in .jpg or .png")
    return path


def write_picture(
    path: Path, footage: Footage, holes: masks.Holes, span: range, inputs: Sequence[Path], *, overwrite: bool
) -> None:
    """Write a row for each of some frames of the `span`: the panorama, and a closer view of its hole."""
    rows = []
    for index in np.unique(np.linspace(span[0], span[-1], FRAMES).round()).astype(int).tolist():
        frame = media.to_eight_bits(next(footage.read(index))[..., :3])
        rows.append(_row(frame, next(holes.read(index)), f"frame {index}"))
    file = cv2.imencode(path.suffix.lower(), cv2.cvtColor(np.vstack(rows), cv2.COLOR_RGB2BGR))[1].tobytes()
    # A job that is repeated after an interruption finds its own picture.
    is_same = path.is_file() and path.stat().st_size == len(file) and path.read_bytes() == file
    with claim_file(path, overwrite=overwrite or is_same, inputs=inputs) as claim:
        claim.draft.write_bytes(file)


def _row(frame: Frame, hole: Hole, title: str) -> Frame:
    size = (HEIGHT, 2 * HEIGHT)
    small_hole = masks.fit(hole, size)
    panorama = _tinted(cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA), small_hole)
    close = np.zeros((HEIGHT, HEIGHT, 3), np.uint8)
    if small_hole.any():
        view = View.round(small_hole, sphere.size_of(hole))
        rays = sphere.turn(sphere.rays(view.camera), view.axes)
        x, y = sphere.direction_to_pixel(rays, sphere.size_of(hole)).movedim(-1, 0).contiguous().numpy()
        colours, inside = (
            cv2.resize(
                cv2.remap(each, x, y.clip(0, len(hole) - 1), cv2.INTER_LINEAR, None, cv2.BORDER_WRAP),
                close.shape[:2],
                interpolation=cv2.INTER_AREA,
            )
            for each in (np.ascontiguousarray(frame), hole * np.uint8(255))
        )
        close = _tinted(colours, inside > 127)
    text = f"{title}: {masks.coverage(hole):.1%} of the sphere"
    panorama[:26, :290] //= 4
    cv2.putText(panorama, text, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return np.hstack([panorama, close])


def _tinted(picture: Frame, hole: Hole) -> Frame:
    """With the hole washed in a colour, so that what it hides still shows, and outlined."""
    outline = hole & (cv2.erode(hole.view(np.uint8), np.ones((3, 3), np.uint8)) == 0)
    opacity = np.maximum(0.35 * hole, outline)[..., None]
    return (picture + opacity * (TINT - picture)).round().astype(np.uint8)
