"""One run of an ablation: what to train or take as it is, and what to score it on. `experiment.ipynb` does one."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Self, get_args

from pydantic import Field, field_validator

from .._support import revision
from .._support.errors import InputError, suggestion
from .._support.settings import NETWORKS, Checked, Method, Settings
from .._support.values import flattened, guess
from ..training import TrainSettings, choose
from ..training.settings import Data
from . import plugins
from .cases import Protocol, find_cases, training_data_of
from .methods import stamped
from .metrics import I3d

GENERATED = "generated"
_SWITCHES = ("gfcip", "geodesic", "odafp", "depth", "acdconv", "guidance", "sphere_padding", "transformer")
_GROUPS = ("settings", "model")  # parameters that hold several training settings
_PATHS = ("data", "checkpoint", "trained_run", "i3d", "cache", "output", "start", "data.panoramas")
_PATHS_OR_NAMES = ("flow_completion", "depth_completion", "data.flow", "data.depth")
_NOT_FOR_EVERY_RUN = {"modify", "consistency"}  # beside the training settings
_PLACES = ("output", "cache", "device", "workers", "save_every")  # change how a run is done, and not what it finds


class BaseExperiment(Checked):
    """What experiments of every kind share. The fields are a notebook's parameters, and have its defaults."""

    SHORT: ClassVar[dict[str, str]]  # the parameters that stand for training settings, with those settings' names

    seed: int = Field(default=0, ge=0, lt=2**32)
    preset: str
    data: str = ""
    steps: int | None = Field(default=None, ge=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    modify: str = ""
    trained_run: str = ""  # a folder with this very run, trained elsewhere

    method: str = ""
    checkpoint: str = ""

    device: str = "auto"
    threads: int = Field(default=1, ge=1, le=1024)
    cache: str = "runs/cache"
    output: str = ""

    @field_validator("steps", mode="before")
    @classmethod
    def _with_exponent(cls, value: Any) -> Any:
        return number if isinstance(number := guess(value), float) else value  # 8e4

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From a notebook's `globals()`, or any mapping that has the parameters among its names."""
        given = {}
        for name, field in cls.model_fields.items():
            unset = ("", field.default) if NoneType in get_args(field.annotation) else ("", field.default, None)
            if name in values and values[name] not in unset:
                given[name] = values[name]
        groups = [cls.spelled({name: given.pop(name)}) for name in reversed(_GROUPS) if name in given]
        every = {name: value for layer in (*groups, given) for name, value in layer.items()}
        fields = {name: every.pop(name) for name in cls.model_fields if name in every}
        return cls.checked(**fields, settings=every)

    @classmethod
    def spelled(cls, typed: Mapping[str, Any], folder: Path = Path(), others: Collection[str] = ()) -> dict[str, Any]:
        """Parameters and training settings, each under one name whatever it was typed as, with paths from `folder`.

        `others` are a notebook's further parameters. They pass unchanged.
        """
        known = [*cls.model_fields, *others, *TrainSettings.names()]
        spelled = {name: value for name, value in typed.items() if name in others}
        for long, value in flattened({name: typed[name] for name in typed if name not in others}).items():
            long = long.removeprefix("settings.")
            if (name := cls._short(long)) not in known:
                inside = [each for each in known if each.endswith(f".{name}")]
                raise InputError(f"unknown parameter {long!r}: {suggestion(inside[0] if inside else name, known)}")
            if name in spelled:
                raise InputError(f"{name} is set twice, under two of its names")
            spelled[name] = placed(name, value, folder)
        return spelled

    @classmethod
    def _short(cls, setting: str) -> str:
        return next((short for short, long in cls.SHORT.items() if long == setting), setting)

    @property
    def trains(self) -> bool:
        return not (self.method or self.checkpoint)

    @property
    def _changes(self) -> dict[str, Any]:
        """The training settings that the parameters give, by their full names."""
        given = {long: getattr(self, short) for short, long in self.SHORT.items()}
        return self.settings | {name: value for name, value in given.items() if value not in (None, "")}

    @cached_property
    def data_settings(self) -> Data:
        """Those of the training. A method that trains nothing takes its tests' size from them too."""
        if self.trains:
            return self.training.data
        own = {name.removeprefix("data."): value for name, value in self._changes.items() if name.startswith("data.")}
        return Data.checked(**dict(choose(self.preset).data) | own)

    @cached_property
    def training(self) -> TrainSettings:
        """The preset with the changes."""
        changes = self._changes | {"seed": self.seed, "device": self.device, "validate_untrained": True}
        if self.modify:
            file, function = plugins.split(self.modify)
            changes["model.modified_by"] = f"{file.name}:{function}"
        return self._choose(changes)

    @property
    def trained_on(self) -> Path | None:
        """The folder whose training part no test may use."""
        if self.data:
            return Path(self.data).expanduser()
        return training_data_of(Path(self.checkpoint)) if self.checkpoint else None

    def ignored(self, names: Collection[str]) -> list[str]:
        """Those of `names` that could have no effect: settings that this network lacks, or that only training reads."""
        every = set(map(self._short, TrainSettings.names())) - {"seed", "device", "cache"}
        if self.trains:
            read = {*map(self._short, flattened(self.training.model_dump())), "modify"}
        else:
            read = self._read_without_training()
        return [name for name in names if name in every | _NOT_FOR_EVERY_RUN and name not in read]

    @classmethod
    def is_about_the_network(cls, name: str) -> bool:
        """Whether a parameter says what a network is or what it learns. To ignore it would be to report a falsehood."""
        return name in _NOT_FOR_EVERY_RUN or cls.SHORT.get(name, name).startswith(("model.", "loss."))

    def no_effect(self, name: str) -> str:
        """The reason why the parameter `name` is `ignored`."""
        if self.trains:
            return f"{self.training.model.network} has no setting {name}"
        return f"{name} has no effect beside {'method' if self.method else 'checkpoint'}"

    def resolved(self) -> dict[str, Any]:
        """Every setting that counts, with the preset's filled in."""
        own = self.model_dump(mode="json", exclude=set(_GROUPS))
        own = {name: value for name, value in own.items() if name not in self.ignored(own)}
        if not self.trains:
            return own | self.settings
        preset = {self._short(name): value for name, value in flattened(self.training.model_dump(mode="json")).items()}
        return own | {name: value for name, value in preset.items() if name in self.SHORT or name not in own}

    def network_identity(self) -> str:
        """Changes with anything that the trained weights depend on."""
        settings = flattened(self.training.model_dump(exclude=set(_PLACES)))
        code = self.modify and plugins.identity(self.modify)
        return revision.digest(stamped(settings), code, self.threads, revision.revision(revision.NETWORKS))

    def identity(self) -> dict[str, str]:
        """What the scores depend on, in parts that a user would know by these names."""
        method = self.network_identity() if self.trains else self._method_identity()
        return {"the method or its training": revision.digest(method), "the tests": revision.digest(self._tests())}

    @abstractmethod
    def check_tests(self) -> None:
        """Refuse tests that could not be carried out."""

    @abstractmethod
    def _choose(self, changes: dict[str, Any]) -> TrainSettings:
        """The preset with the `changes`, if it is of a network that this kind of experiment can score."""

    @abstractmethod
    def _read_without_training(self) -> set[str]:
        """The training settings, by their short names, that count for the method or the checkpoint too."""

    @abstractmethod
    def _method_identity(self) -> object:
        """Changes whenever the method or the checkpoint might."""

    @abstractmethod
    def _tests(self) -> object:
        """Changes whenever the tests might."""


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

    test_data: list[str] = Field(default_factory=list)
    test_clips: int | None = Field(default=None, ge=1)
    test_frames: int | None = Field(default=None, ge=1)
    test_width: int | None = Field(default=None, ge=32, multiple_of=2)
    test_seed: int | None = Field(default=None, ge=0)
    i3d: str = ""
    dino: bool = False

    @field_validator("test_data", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return list(map(str, value)) if isinstance(value, list) else [str(value)]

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
        if self.method and ".py" not in self.method and self.method not in get_args(Method):
            raise InputError(f"unknown method {self.method!r}: {suggestion(self.method, get_args(Method))}")
        return ".py" in self.method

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
        if not (self.is_own_method or self.method == "telea"):
            read |= {"data.flow", "epsilon"}
        if self.method == "gfcip":
            read |= {"geodesic", "consistency"}
        if self.checkpoint:
            read.add("modify")
        return read

    def _method_identity(self) -> object:
        if self.is_own_method:
            return plugins.identity(self.method)
        settings = self.fill_settings().model_dump(exclude_unset=True)
        return stamped(settings), self.modify and plugins.identity(self.modify)

    def _tests(self) -> object:
        tests = {name: stamped(protocol.model_dump()) for name, protocol in self.tests.items()}
        return tests, stamped({"i3d": Path(self.i3d) if self.i3d else None}), self.dino


def placed(name: str, value: Any, folder: Path) -> Any:
    """A value with any path in it taken from `folder`."""
    if isinstance(value, list):
        return [placed(name, item, folder) for item in value]
    if not (isinstance(value, str) and value):
        return value
    is_path = (
        name in _PATHS
        or (name == "test_data" and value != GENERATED)
        or (name in ("method", "modify") and ".py" in value)
        or (name in _PATHS_OR_NAMES and (folder / value).exists())
    )
    return str(folder / Path(value).expanduser()) if is_path else value
