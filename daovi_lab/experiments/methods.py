"""What can be scored: one of our methods, a function, or the files that another tool wrote. And a user's metrics."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .. import media, sphere
from .._support.errors import InputError
from .._support.plugins import Plugin, is_plugin
from .._support.settings import Settings
from ..media import Frame, Hole
from ..media.files import VIDEO_SUFFIXES
from ..nets.checkpoints import checkpoint_file
from ..removal.method import Method
from ..removal.pipeline import fill_clip
from ..show.pictures import as_frame
from ..training.clips import stamp
from .evaluation import DISTANCES, ZONES
from .metrics import METRICS

# Another tool's output was made from other masks if more than `MAX_CHANGED` of the pixels that lie over
# `MARGIN` degrees from a hole differ from the input by more than `CHANGED` levels.
MARGIN, CHANGED, MAX_CHANGED = 10.0, 16, 0.01
_PROPAINTERS = ("frames", "inpaint_out.mp4")  # what its script writes into a clip's folder. The first is lossless.

Filler = Callable[[Frame, Hole], Frame]  # frames (T, H, W, 3) with black holes (T, H, W), to filled frames
Fill = Callable[[str, Frame, Hole], Frame]  # a `Filler` that is also told the clip's name


@dataclass(frozen=True)
class Prepared:
    """A method that is ready to fill clips."""

    fill: Fill
    identity: object = None  # changes whenever its results might. None if there is no telling, as with a function.


# Settings, or those loaded; a function, or a plug-in that names one; a folder of outputs
AnyMethod = Mapping[str, Any] | Method | Prepared | Filler | str | os.PathLike[str]
OwnMetric = Callable[[Frame, Frame, Hole], Any]  # the filled frames, the true ones and the holes, to a number


def prepare(method: AnyMethod, clips: Sequence[str], device: str) -> Prepared:
    """Load a method, and check what can be checked before any of the `clips` is filled."""
    if isinstance(method, Mapping):
        if unsuited := {"nadir", "grow", "bridge", "adapt", "projection", "plate", "logo"} & method.keys():
            raise InputError(f"an evaluation takes no {min(unsuited)}")
        settings = Settings.checked(**{"fill": "smooth", "device": device, **method})
        fill = _ours(Method.load(settings))
        return Prepared(fill, None if settings.has_own_code else stamped(settings.model_dump(exclude_unset=True)))
    if isinstance(method, Prepared):
        return method
    if isinstance(method, Method):
        return Prepared(_ours(method))
    if isinstance(method, os.PathLike):
        return Prepared(_from_files(Path(method).expanduser(), clips))
    if is_plugin(method):
        plugin = Plugin.parse(method)
        return Prepared(_checked(plugin.load("frames", "holes"), plugin.label))
    if not callable(method):
        raise InputError(f"a method should be a dict of settings, a function or a Path, not {method!r}")
    return Prepared(_checked(method, getattr(method, "__name__", "the method")))


def _checked(function: Filler, name: str) -> Fill:
    def fill(_: str, frames: Frame, holes: Hole) -> Frame:
        filled = np.asarray(function(frames, holes))
        if filled.shape != frames.shape or filled.dtype != np.uint8:
            raise InputError(f"{name} should return uint8 {frames.shape}, not {filled.dtype} {filled.shape}")
        return filled

    return fill


def keeping(method: Prepared, folder: Path) -> Prepared:
    """The method, with each filled clip kept as frames in `folder`. A clip that is there is not filled again."""

    def fill(name: str, frames: Frame, holes: Hole) -> Frame:
        if (folder / name).is_dir():
            return _read(media.open_footage(folder / name))
        filled = np.where(holes[..., None], method.fill(name, frames.copy(), holes.copy()), frames)
        media.write_footage(zip(filled, holes, strict=True), folder / name, media.from_array(filled))
        return filled

    return Prepared(fill)


def prepare_metric(name: str, metric: OwnMetric | str) -> Callable[[Frame, Frame, Hole], float]:
    """A user's metric, or the plug-in that names one, as a function that can spoil nothing that it is given."""
    if name in (*METRICS, *ZONES, *DISTANCES, "method", "arm", "seed", "test", "clip"):
        raise InputError(f"{name} is the name of one of our own columns: give your metric another")
    function = metric if callable(metric) else Plugin.parse(metric).load("filled", "truth", "holes")

    def score(filled: Frame, truth: Frame, holes: Hole) -> float:
        value = function(filled.copy(), truth.copy(), holes.copy())
        shape = tuple(getattr(value, "shape", ()))
        if not hasattr(value, "__float__") or math.prod(shape) != 1:
            raise InputError(f"the metric {name} should return one number, not {type(value).__name__} {shape or ''}")
        number = float(value.item() if hasattr(value, "item") else value)
        return number if math.isfinite(number) else math.nan

    return score


def checkpoint_of(method: AnyMethod) -> Path | None:
    """The checkpoint that a method's settings name."""
    checkpoint = method.get("checkpoint") if isinstance(method, Mapping) else None
    return Path(checkpoint) if isinstance(checkpoint, str | os.PathLike) else None


def stamped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each path replaced by a stamp that changes when its files do, but not when they move."""

    def known(name: str, value: Any) -> Any:
        named_file = name in ("flow", "data.flow") and checkpoint_file(Path(value)).is_file()
        named_file |= name in ("depth", "data.depth") and isinstance(value, str) and Path(value).is_dir()
        if not (named_file or isinstance(value, Path)) or str(value) == "shipped":
            return value
        path = Path(value).expanduser()
        return stamp(checkpoint_file(path) if checkpoint_file(path).is_file() else path)

    return {name: known(name, value) for name, value in settings.items()}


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
        inside = (path for each in _PROPAINTERS if (path := paths[0] / each).exists())
        found[name] = media.open_footage(next(inside, paths[0]))

    def fill(name: str, frames: Frame, holes: Hole) -> Frame:
        footage, (count, height, width) = found[name], frames.shape[:3]
        if (footage.count, *footage.size) != (count, height, width):
            has = f"{footage.count} frames of {footage.size[1]}×{footage.size[0]}"
            raise InputError(f"{footage.path} has {has}, but its clip has {count} of {width}×{height}")
        filled = _read(footage)
        # Made under other masks, it would show the truth in our holes, and score too well.
        if (changed := np.mean(list(map(_share_changed, filled, frames, holes)))) > MAX_CHANGED:
            raise InputError(
                f"{footage.path} differs from its clip on {changed:.0%} of the pixels outside the holes:"
                " was it made from this test set?"
            )
        return filled

    return fill


def _read(footage: media.Footage) -> Frame:
    return np.stack([as_frame(frame) for frame in footage.read()])


def _share_changed(filled: Frame, given: Frame, hole: Hole) -> float:
    """Of the pixels well clear of the hole, since many tools widen a mask, and by more than compression would."""
    clear = ~sphere.grow(torch.from_numpy(hole), MARGIN).numpy()
    difference = cv2.absdiff(cv2.blur(filled, (3, 3)), cv2.blur(given, (3, 3))).max(-1)
    changed = difference > CHANGED + 3 * np.median(difference)
    return float((changed & clear).sum() / max(clear.sum(), 1))
