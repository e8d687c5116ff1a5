"""An experiment with the networks that match pictures, and the scores of a method of rig depth."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field, field_validator

from .. import sphere, stereo
from .._support.errors import InputError
from ..nets import PairArchitecture, RigArchitecture, RigMethod
from ..stereo import Capture, Recording
from ..training import TrainSettings, choose
from .base import GENERATED, BaseExperiment
from .cases import training_data_of
from .methods import stamped

FIRST_SEED = 10**15  # of the generated test scenes, far from any that training draws
SCORED = 45  # degrees from the horizon


class StereoExperiment(BaseExperiment):
    """The parameters of `stereo_experiment.ipynb`, which explains each."""

    SHORT: ClassVar = {"data": "data.clips", "examples": "data.examples", "width": "data.width"} | {
        name: name for name in ("steps", "precision")
    }

    preset: str = "romnistereo"
    steps: int | None = Field(default=500, ge=1)
    examples: int = Field(default=160, ge=1)
    width: int | None = Field(default=None, ge=1)
    precision: str = "auto"
    model: dict[str, Any] = Field(default_factory=dict)
    test_data: str = ""
    test_frames: int = Field(default=12, ge=1)
    output: str = "runs/stereo"

    @field_validator("width", mode="before")
    @classmethod
    def _zero_is_the_presets(cls, width: Any) -> Any:
        return None if width in (0, "0") else width

    @property
    def test_folder(self) -> Path | None:
        return None if self.test_data in ("", GENERATED) else Path(self.test_data).expanduser()

    @property
    def rig_options(self) -> dict[str, Any]:
        """What a data set's calibration leaves unsaid. It holds for the training folder and the test folder alike."""
        return {"unit": self.data_settings.unit, "min_depth": self.data_settings.min_depth}

    @property
    def test_width(self) -> int:
        return self.width or stereo.depth.WIDTH

    @property
    def has_rig(self) -> bool:
        """False for the networks that match a pair of flat pictures. Their only score is the validation's."""
        return not self.trains or isinstance(self.training.model, RigArchitecture)

    def check_tests(self) -> None:
        if self.has_rig:
            stereo.check_width(self.test_width, "width")
        if self.has_rig and self.test_folder:
            _test_frames(stereo.open_data_set(self.test_folder, **self.rig_options), self.trained_on)

    def _choose(self, changes: dict[str, Any]) -> TrainSettings:
        if self.modify:
            raise InputError("modify is for the networks that fill frames")
        chosen = choose(self.preset, **{"model": self.model} | changes)
        if not isinstance(chosen.model, RigArchitecture | PairArchitecture):
            raise InputError(f"{chosen.model.network} matches no pictures, so a stereo experiment cannot score it")
        return chosen

    def _read_without_training(self) -> set[str]:
        return {"data", "width", "data.unit", "data.min_depth"}

    def _method_identity(self) -> object:
        return self.method, stamped({"checkpoint": Path(self.checkpoint) if self.checkpoint else None})

    def _tests(self) -> object:
        folder = self.test_folder
        if folder is None or not self.has_rig:
            return self.test_frames, self.test_width
        recording = stereo.open_data_set(folder, **self.rig_options)
        names = _test_frames(recording, self.trained_on)[: self.test_frames]
        truths = {name: recording.truth_file(name) for name in names}
        return (
            stamped({"folder": folder, "calibration": recording.calibration} | truths),
            self.test_width,
            self.rig_options,
        )


def score_rig_method(
    method: RigMethod,
    data: str | os.PathLike[str] | None = None,
    frames: int | None = None,
    width: int = 640,
    device: str = "cpu",
    *,
    trained_on: Path | None = None,
    **options: Any,
) -> dict[str, dict[str, float]]:
    """By frame, `stereo.scores` and the `seconds` that depth took, on a data set's folder or on generated scenes.

    As in the slides, only what lies within 45° of the horizon counts. A published data set is scored on its test
    frames, and so is the folder `trained_on`, which by default is the one that the network's run names.
    `options` are those of `stereo.open_rig`.
    """
    if trained_on is None and (checkpoint := getattr(method, "checkpoint", None)):
        trained_on = training_data_of(checkpoint)
    rows, finder, rig = {}, None, None
    for name, capture in _captures(data, frames, width, trained_on, options):
        if finder is None or capture.rig is not rig:
            finder, rig = stereo.DepthFinder(capture.rig, method, width, SCORED, device), capture.rig
        assert capture.truth is not None
        began = time.perf_counter()
        found = finder(capture.images)[finder.window.slices]
        seconds = time.perf_counter() - began
        truth = sphere.look(capture.truth[None], finder.window.directions(), torch.eye(3), "nearest")[0]
        rows[name] = stereo.scores(found, truth, capture.rig.min_depth) | {"seconds": seconds}
    return rows


def _captures(
    data: str | os.PathLike[str] | None, count: int | None, width: int, trained_on: Path | None, options: dict[str, Any]
) -> Iterator[tuple[str, Capture]]:
    if data:
        recording = stereo.open_data_set(Path(data), **options)
        return ((name, recording.capture(name)) for name in _test_frames(recording, trained_on)[:count])
    return ((f"scene {index}", stereo.generate(FIRST_SEED + index, width=width)) for index in range(count or 10))


def _test_frames(recording: Recording, trained_on: Path | None) -> list[str]:
    if trained_on is None or trained_on.resolve() != recording.folder.resolve():
        return recording.published_test_frames or recording.names
    training, test = recording.split()
    if training == test:
        raise InputError(f"every frame in {recording.folder} is trained on, so none is left to score on")
    return test
