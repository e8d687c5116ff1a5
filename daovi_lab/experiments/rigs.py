"""Score a method of rig depth as the slides do: within 45° of the horizon, frame by frame."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from .. import sphere, stereo
from ..nets import RigMethod
from ..stereo import Capture

FIRST_SEED = 10**15  # of the generated test scenes, far from any that training draws
SCORED = 45  # degrees


def _captures(data: str | os.PathLike[str] | None, count: int | None, width: int) -> Iterator[tuple[str, Capture]]:
    if data:
        recording = stereo.open_data_set(Path(data))
        return ((name, recording.capture(name)) for name in recording.names[:count])
    return ((f"scene {index}", stereo.generate(FIRST_SEED + index, width=width)) for index in range(count or 10))


def score_rig_method(
    method: RigMethod,
    data: str | os.PathLike[str] | None = None,
    frames: int | None = None,
    width: int = 640,
    device: str = "cpu",
) -> dict[str, dict[str, float]]:
    """By frame, `stereo.scores` and the `seconds` that depth took, on a data set's folder or on generated scenes."""
    rows, finder, rig = {}, None, None
    for name, capture in _captures(data, frames, width):
        if finder is None or capture.rig is not rig:
            finder, rig = stereo.DepthFinder(capture.rig, method, width, SCORED, device), capture.rig
        assert capture.truth is not None
        began = time.perf_counter()
        found, seconds = finder(capture.images), time.perf_counter() - began
        band = finder.window.slices
        truth = sphere.look(capture.truth[None], finder.window.directions(), torch.eye(3), "nearest")[0]
        rows[name] = stereo.scores(found[band], truth, capture.rig.min_depth) | {"seconds": seconds}
    return rows
