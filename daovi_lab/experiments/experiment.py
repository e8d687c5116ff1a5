"""One run of an ablation: what to train or take as it is, and what to score it on. `experiment.ipynb` does one."""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

from pydantic import Field, field_validator, model_validator

from .._support import revision
from .._support.errors import InputError, suggestion
from .._support.plugins import is_plugin, of_kind
from .._support.settings import NETWORKS, Method, Settings
from .._support.source_code import read_code, with_imports
from ..training import TrainSettings, choose
from ..training.clips import stamp
from .base import GENERATED, BaseExperiment, identities
from .cases import Protocol, find_cases
from .methods import stamped
from .metrics import I3d

_SWITCHES = ("gfcip", "geodesic", "odafp", "depth", "acdconv", "guidance", "sphere_padding", "transformer")


class Experiment(BaseExperiment):
    """An experiment in inpainting. `docs/experiments.md` explains each field. `None` is as the preset has it."""

    SHORT: ClassVar = {name: f"model.{name}" for name in ("network", "epsilon", *_SWITCHES)} | {
        "lr": "learning_rate",
        "data": "data.clips",
        **{name: name for name in ("steps", "minutes", "batch")},
    }

    preset: str = "ablation"
    minutes: float | None = Field(default=None, gt=0)
    batch: int | None = Field(default=None, ge=1)
    lr: float | None = Field(default=None, gt=0)
    network: str = ""
    epsilon: float | None = Field(default=None, gt=0, le=180)
    gfcip: bool | None = None
    geodesic: bool | None = None
    odafp: bool | None = None
    depth: bool | None = None
    acdconv: bool | None = None
    guidance: bool | None = None
    sphere_padding: bool | None = None
    transformer: bool | None = None
    consistency: str = ""
    outputs: str = ""  # a folder with another tool's clips

    test_data: list[str] = Field(default_factory=list)
    test_clips: int | None = Field(default=None, ge=1)
    test_frames: int | None = Field(default=None, ge=1)
    test_width: int | None = Field(default=None, ge=32, multiple_of=2)
    test_seed: int | None = Field(default=None, ge=0)
    i3d: str = ""
    dino: bool = False
    keep_clips: bool = False

    @field_validator("test_data", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return list(map(str, value)) if isinstance(value, list) else [str(value)]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.outputs and (self.method or self.checkpoint):
            raise ValueError("outputs are filled already, so they take no method or checkpoint")
        return self

    @property
    def trains(self) -> bool:
        return super().trains and not self.outputs

    @property
    def metrics(self) -> dict[str, str]:
        """The user's own, by name."""
        return {name: str(plugin) for name, plugin in of_kind(self.plugins, "metric").items()}

    def outputs_for(self, test: str) -> Path:
        """The folder with a test set's filled clips. With several test sets, each has a folder of its name."""
        if not self.tests[test].is_exported:
            raise InputError(
                f"outputs are scored against the test set that they were made from, and {test} is not one:"
                " write one with `daovi-lab evaluate --export`, and give it as test_data"
            )
        return Path(self.outputs).expanduser() / (test if len(self.tests) > 1 else "")

    def identity(self) -> dict[str, str]:
        metrics = {"a metric": revision.digest(identities(self.metrics))}
        return super().identity() | metrics | ({"keep_clips": "on"} if self.keep_clips else {})

    @cached_property
    def tests(self) -> dict[str, Protocol]:
        """The test sets by name: by default, what training holds out."""
        data, tests = self.data_settings, {}
        sizes = {"frames": self.test_frames, "width": self.test_width, "seed": self.test_seed}
        given = {name: value for name, value in sizes.items() if value is not None}
        usual = {
            "frames": 100 if self.preset == "paper" else data.frames,
            "width": data.width,
            "low_resolution": data.low_resolution,
        }
        for source in self.test_data or [self.data or GENERATED]:
            path = None if source == GENERATED else Path(source).expanduser()
            name = Path(path.absolute()).name if path else GENERATED
            if name in tests:
                raise InputError(f"two of the test_data are named {name}: rename one")
            own = given if Protocol(data=path).is_exported else usual | given
            tests[name] = Protocol.checked(data=path, clips=self.test_clips, trained_on=path and self.trained_on, **own)
        return tests

    def fill_settings(self, checkpoint: Path | None = None) -> Settings:
        """How one of our methods fills the tests: with `checkpoint`, or with the one that the parameters name."""
        if self.consistency and self.geodesic is not None:
            raise InputError("geodesic and consistency both choose the consistency test: give one")
        given = {
            "method": self.method,
            "checkpoint": checkpoint or self.checkpoint,
            "plugins": self.settings.get("plugins"),
            "epsilon": self.epsilon,
            "consistency": "euclidean" if self.geodesic is False and not self.trains else self.consistency,
            "flow": self.data_settings.flow,
            "depth": self._depth_for_tests(),
        }
        fields = {"fill": "smooth"} | {name: value for name, value in given.items() if value}
        return Settings.checked(**fields)

    def _depth_for_tests(self) -> str | None:
        """The depth that the network trained with, unless that is a folder of maps, which belong to other clips."""
        if not (self.trains and getattr(self.training.model, "reads_depth", False)):
            return None
        source = self.training.data.depth
        is_maps = Path(source).is_dir() and not Path(source, "config.json").exists()
        return None if is_maps else source

    @property
    def is_own_method(self) -> bool:
        if self.method and not is_plugin(self.method) and self.method not in get_args(Method):
            raise InputError(f"unknown method {self.method!r}: {suggestion(self.method, get_args(Method))}")
        return is_plugin(self.method)

    def check_tests(self) -> None:
        for name, protocol in self.tests.items():
            if len(find_cases(protocol)[0]) < 2 and (self.i3d or self.dino):
                raise InputError(f"a Fréchet distance needs at least two clips, and {name} has one")
        if self.i3d:
            I3d(Path(self.i3d).expanduser())

    def _choose(self, changes: dict[str, Any]) -> TrainSettings:
        chosen = choose(self.preset, **changes)
        if chosen.model.network not in NETWORKS:
            raise InputError(f"{chosen.model.network} fills no frames, so an experiment cannot score it")
        drawn = chosen.data.examples if chosen.steps is None else chosen.steps * chosen.batch  # more would go unused
        return choose(self.preset, **changes | {"data.examples": min(drawn, chosen.data.examples)})

    def _read_without_training(self) -> set[str]:
        read = {"data", "data.frames", "data.width", "data.low_resolution"}
        if not (self.outputs or self.is_own_method or self.method == "telea"):
            read |= {"data.flow", "epsilon"}
        if self.method == "gfcip":
            read |= {"geodesic", "consistency"}
        if self.checkpoint:
            read |= {"modify", "plugins"}
        return read

    def _kinds_of_plugin(self) -> set[str]:
        if self.trains:
            return {"metric", "network", "part", "modify", "loss"}
        return {"metric", "part", "modify"} if self.checkpoint else {"metric", "method"}

    def _method_identity(self) -> object:
        if self.outputs:
            return [stamp(self.outputs_for(test)) for test in self.tests]
        code = identities({slot: text for slot, text in self.plugins.items() if not slot.startswith("metric.")})
        if self.is_own_method:
            return code
        settings = self.fill_settings().model_dump(exclude_unset=True)
        files = settings.pop("plugins", [])
        paths = map(Path, files if isinstance(files, list) else [files])
        return stamped(settings), code, [with_imports(read_code(path), path.parent) for path in paths]

    def _tests(self) -> object:
        tests = {name: stamped(protocol.model_dump()) for name, protocol in self.tests.items()}
        return tests, stamped({"i3d": Path(self.i3d) if self.i3d else None}), self.dino
