"""What experiments of every kind share: their parameters, how those are spelt, and what their results depend on."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Self, get_args

from pydantic import Field, field_validator, model_validator

from .._support import revision
from .._support.errors import InputError, suggestion
from .._support.plugins import SINGLE_SLOTS, Plugin, as_settings, gather, is_plugin, is_plugin_setting, refuse_misplaced
from .._support.settings import Checked
from .._support.values import flattened, guess
from ..training import TrainSettings, choose
from ..training.settings import Data
from .cases import training_data_of
from .methods import stamped

GENERATED = "generated"
_GROUPS = ("settings", "model")  # parameters that hold several training settings
_PATHS = (
    "data",
    "checkpoint",
    "trained_run",
    "i3d",
    "cache",
    "output",
    "outputs",
    "start",
    "data.panoramas",
    "plugins",
)
_PATHS_OR_NAMES = ("flow_completion", "depth_completion", "data.flow", "data.depth")
_NOT_FOR_EVERY_RUN = {"modify", "consistency"}  # beside the training settings
_PLACES = ("output", "cache", "device", "workers", "save_every", "tensorboard")  # none changes what a run finds


class BaseExperiment(Checked):
    """The fields are a notebook's parameters, and have its defaults."""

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

    @model_validator(mode="before")
    @classmethod
    def _with_arguments(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Each plug-in takes its arguments into its own text."""
        single = {name: fields[name] for name in SINGLE_SLOTS if name in fields}
        plugins, (_, settings) = gather(single, fields.get("settings") or {})
        own = {slot: plugins.pop(slot) for slot in single if slot in plugins}
        return fields | own | {"settings": settings | plugins}

    @cached_property
    def plugins(self) -> dict[str, str]:
        """All of the user's functions, by slot."""
        return gather({name: getattr(self, name, "") for name in SINGLE_SLOTS}, self.settings)[0]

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
            if long in _GROUPS and value:
                raise InputError(f"{long} is a group of settings: give each by its own name, as in model.blocks=4")
            long = long.removeprefix("settings.")
            refuse_misplaced(name := cls._short(long), value)
            if name not in known and not is_plugin_setting(name, value):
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
        settings = {name: value for name, value in self.settings.items() if not name.startswith("metric.")}
        return settings | {
            name: value for name, value in (given | {"modify": self.modify}).items() if value not in (None, "")
        }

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
        return self._choose(self._changes | {"seed": self.seed, "device": self.device, "validate_untrained": True})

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

        def is_ignored(name: str) -> bool:
            if name in every | _NOT_FOR_EVERY_RUN or not _is_for_a_plugin(name):
                return name in every | _NOT_FOR_EVERY_RUN and name not in read
            slot = name if name in self.plugins else name.rpartition(".")[0]
            return slot not in self.plugins or slot.partition(".")[0] not in self._kinds_of_plugin()

        return list(filter(is_ignored, names))

    def _kinds_of_plugin(self) -> set[str]:
        """The kinds of slot that have an effect."""
        return set()

    @classmethod
    def is_about_the_network(cls, name: str) -> bool:
        """Whether a parameter says what a network is or what it learns. To ignore it would be to report a falsehood."""
        return (
            _is_for_a_plugin(name)
            or name in _NOT_FOR_EVERY_RUN
            or cls.SHORT.get(name, name).startswith(("model.", "loss."))
        )

    def no_effect(self, name: str) -> str:
        """The reason why the parameter `name` is `ignored`."""
        if _is_for_a_plugin(name) and not {name, slot := name.rpartition(".")[0]} & self.plugins.keys():
            if slot in ("part", "metric"):
                return f"{name} should name a function of yours, as in mine.py:fill"
            return f"{name} is an argument for {slot}, which is not plugged in here. An arm can have a grid of its own"
        if self.trains:
            return f"{self.training.model.network} has no setting {name}"
        return (
            f"{name} has no effect beside {'method' if self.method else 'checkpoint' if self.checkpoint else 'outputs'}"
        )

    def resolved(self) -> dict[str, Any]:
        """Every setting that counts, with the preset's filled in."""
        own = self.model_dump(mode="json", exclude=set(_GROUPS))
        own = {name: value for name, value in own.items() if name not in self.ignored(own)}
        if not self.trains:
            return own | self.settings | as_settings(self.plugins)
        training = flattened(self.training.model_dump(mode="json", exclude={"plugins"}))
        preset = {self._short(name): value for name, value in training.items()}
        preset = {name: value for name, value in preset.items() if name in self.SHORT or name not in own}
        return own | preset | as_settings(self.plugins)

    def network_identity(self) -> str:
        """Changes with anything that the trained weights depend on."""
        settings = flattened(self.training.model_dump(exclude={*_PLACES, "plugins"}))
        code = identities(self.training.plugins)
        return revision.digest(stamped(settings), code, self.threads, revision.revision(revision.NETWORKS))

    def method_identity(self) -> str:
        """Changes with anything that the filled clips depend on, but for the tests."""
        return revision.digest(self.network_identity() if self.trains else self._method_identity())

    def identity(self) -> dict[str, str]:
        """What the scores depend on, in parts that a user would know by these names."""
        parts = {"the method or its training": self.method_identity(), "the tests": revision.digest(self._tests())}
        return parts | ({"tensorboard": "on"} if self.trains and self.training.tensorboard else {})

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


def _is_for_a_plugin(name: str) -> bool:
    """By the name alone: whether it is a slot such as `part.guidance`, or an argument."""
    return "." in name and name not in TrainSettings.names() and is_plugin_setting(name, "any.py:function")


def identities(plugins: Mapping[str, str]) -> list[object]:
    return [(slot, Plugin.parse(plugins[slot]).identity()) for slot in sorted(plugins)]


def placed(name: str, value: Any, folder: Path) -> Any:
    """A value with any path in it taken from `folder`."""
    if isinstance(value, list):
        return [placed(name, item, folder) for item in value]
    if not (isinstance(value, str) and value):
        return value
    if is_plugin(value) and is_plugin_setting(name, value):
        plugin = Plugin.parse(value)
        return str(replace(plugin, path=folder / plugin.path))
    is_path = (
        name in _PATHS
        or (name == "test_data" and value != GENERATED)
        or (name in _PATHS_OR_NAMES and (folder / value).exists())
    )
    return str(folder / Path(value).expanduser()) if is_path else value
