"""What can be scored: one of our methods, a function, or the files that another tool wrote."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .. import media, sphere
from .._support.errors import InputError
from .._support.settings import Settings
from ..media import Frame, Hole
from ..media.files import VIDEO_SUFFIXES
from ..removal.method import Method
from ..removal.pipeline import fill_clip
from ..show.pictures import as_frame

MARGIN, CHANGED, MAX_CHANGED = 10.0, 16, 0.01  # degrees, levels, and a share of the pixels

Filler = Callable[[Frame, Hole], Frame]  # frames (T, H, W, 3) with black holes (T, H, W), to filled frames
Entrant = Mapping[str, Any] | Method | Filler | os.PathLike[str]  # settings, or those loaded; a function; outputs
Fill = Callable[[str, Frame, Hole], Frame]  # a `Filler` that is also told the clip's name


def prepare(entrant: Entrant, clips: Sequence[str]) -> Fill:
    """Check what can be checked before any clip is filled."""
    if isinstance(entrant, Mapping):
        if unsuited := {"nadir", "grow", "bridge", "adapt", "projection", "plate", "logo"} & entrant.keys():
            raise InputError(f"an evaluation takes no {min(unsuited)}")
        return _ours(Method.load(Settings.checked(**{"fill": "smooth", **entrant})))
    if isinstance(entrant, Method):
        return _ours(entrant)
    if isinstance(entrant, os.PathLike):
        return _from_files(Path(entrant).expanduser(), clips)
    if not callable(entrant):
        raise InputError(f"a method should be a dict of settings, a function or a Path, not {entrant!r}")
    return lambda _, frames, holes: np.asarray(entrant(frames, holes))


def _ours(method: Method) -> Fill:
    return lambda _, frames, holes: fill_clip(frames, holes, method)


def _from_files(folder: Path, clips: Sequence[str]) -> Fill:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = {}
    for name in clips:
        paths = [path for suffix in ("", *VIDEO_SUFFIXES) if (path := folder / f"{name}{suffix}").exists()]
        if len(paths) != 1:
            raise InputError(f"{folder} should hold one folder of frames or one video named {name}, not {len(paths)}")
        found[name] = media.open_footage(paths[0])

    def fill(name: str, frames: Frame, holes: Hole) -> Frame:
        footage, (count, height, width) = found[name], frames.shape[:3]
        if (footage.count, *footage.size) != (count, height, width):
            has = f"{footage.count} frames of {footage.size[1]}×{footage.size[0]}"
            raise InputError(f"{footage.path} has {has}, but its clip has {count} of {width}×{height}")
        filled = np.stack([as_frame(frame) for frame in footage.read()])
        # Made under other masks, it would show the truth in our holes, and score too well.
        if (changed := np.mean(list(map(_share_changed, filled, frames, holes)))) > MAX_CHANGED:
            raise InputError(
                f"{footage.path} differs from its clip on {changed:.0%} of the pixels outside the holes:"
                " was it made from this test set?"
            )
        return filled

    return fill


def _share_changed(filled: Frame, given: Frame, hole: Hole) -> float:
    """Of the pixels well clear of the hole, since many tools widen a mask, and by more than compression would."""
    clear = ~sphere.grow(torch.from_numpy(hole), MARGIN).numpy()
    difference = cv2.absdiff(cv2.blur(filled, (3, 3)), cv2.blur(given, (3, 3))).max(-1)
    changed = difference > CHANGED + 3 * np.median(difference)
    return float((changed & clear).sum() / max(clear.sum(), 1))
