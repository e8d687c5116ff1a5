"""One run of an ablation: what to train or take as it is, and what to score it on. `experiment.ipynb` does one."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import Field, field_validator

from .._support import revision
from .._support.errors import InputError, suggestion
from .._support.settings import NETWORKS, Checked, Method, Settings
from .._support.values import flattened, guess
from ..training import TrainSettings, choose
from ..training.clips import stamp
from . import plugins
from .cases import Protocol
from .methods import stamped

GENERATED = "generated"
_SWITCHES = ("gfcip", "geodesic", "odafp", "depth", "acdconv", "guidance", "sphere_padding", "transformer")
# The parameters that stand for training settings.
SHORT = {name: f"model.{name}" for name in ("network", "epsilon", *_SWITCHES)}
SHORT |= {"steps": "steps", "minutes": "minutes", "batch": "batch", "lr": "learning_rate", "data": "data.clips"}
_SHORT_FOR = {long: short for short, long in SHORT.items()}
_PATHS = ("data", "checkpoint", "i3d", "cache", "output", "start", "data.panoramas")
_PATHS_OR_NAMES = ("flow_completion", "depth_completion", "data.flow")
_PLACES = ("output", "cache", "device")  # change where a run is done, and not what it finds


class Experiment(Checked):
    """`docs/experiments.md` explains each field. Those that are `None` are as the preset has them."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    preset: str = "ablation"
    data: str = ""
    steps: int | None = Field(default=None, ge=1)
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
    settings: dict[str, Any] = Field(default_factory=dict)
    modify: str = ""

    method: str = ""
    checkpoint: str = ""

    test_data: list[str] = Field(default_factory=list)
    test_clips: int | None = Field(default=None, ge=1)
    test_frames: int | None = Field(default=None, ge=1)
    test_width: int | None = Field(default=None, ge=32, multiple_of=2)
    test_seed: int | None = Field(default=None, ge=0)
    i3d: str = ""
    dino: bool = False

    device: str = "auto"
    threads: int = Field(default=1, ge=1, le=1024)
    cache: str = "runs/cache"
    output: str = ""

    @field_validator("test_data", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return list(map(str, value)) if isinstance(value, list) else [str(value)]

    @field_validator("steps", mode="before")
    @classmethod
    def _with_exponent(cls, value: Any) -> Any:
        return number if isinstance(number := guess(value), float) else value  # 8e4

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From a notebook's `globals()`, or any mapping that has the parameters among its names."""
        given = {name: values[name] for name in cls.model_fields if values.get(name) not in (None, "")}
        more = cls.spelled({"settings": given.pop("settings", {})})
        fields = {name: value for name, value in (more | given).items() if name in cls.model_fields}
        return cls.checked(**fields, settings={name: more[name] for name in more if name not in cls.model_fields})

    @classmethod
    def spelled(cls, typed: Mapping[str, Any], folder: Path = Path(), others: Collection[str] = ()) -> dict[str, Any]:
        """Parameters and training settings, each under one name whatever it was typed as, with paths from `folder`.

        `others` are a notebook's further parameters. They pass unchanged.
        """
        known = [*cls.model_fields, *others, *TrainSettings.names()]
        spelled = {name: value for name, value in typed.items() if name in others}
        for long, value in flattened({name: typed[name] for name in typed if name not in others}).items():
            long = long.removeprefix("settings.")
            if (name := _SHORT_FOR.get(long, long)) not in known:
                inside = [each for each in known if each.endswith(f".{name}")]
                raise InputError(f"unknown parameter {long!r}: {suggestion(inside[0] if inside else name, known)}")
            if name in spelled:
                raise InputError(f"{name} is set twice, under two of its names")
            spelled[name] = placed(name, value, folder)
        return spelled

    @property
    def trains(self) -> bool:
        return not (self.method or self.checkpoint)

    @cached_property
    def training(self) -> TrainSettings:
        """The preset with the changes. A method that trains nothing takes only its tests' size from it."""
        changes = self.settings | {long: getattr(self, short) for short, long in SHORT.items()}
        changes = {name: value for name, value in changes.items() if name in self.settings or value not in (None, "")}
        if self.modify:
            file, function = plugins.split(self.modify)
            changes["model.modified_by"] = f"{file.name}:{function}"
        changes |= {"seed": self.seed, "device": self.device, "validate_untrained": True}
        chosen = choose(self.preset, **changes)
        if chosen.model.network not in NETWORKS:
            raise InputError(f"{chosen.model.network} fills no frames, so an experiment cannot score it")
        for switch in _SWITCHES:
            if getattr(self, switch) and not getattr(chosen.model, switch):
                raise InputError(f"{chosen.model.network} has no {switch} to turn on")
        drawn = chosen.data.examples if chosen.steps is None else chosen.steps * chosen.batch
        return choose(self.preset, **changes | {"data.examples": min(drawn, chosen.data.examples)})

    @cached_property
    def tests(self) -> dict[str, Protocol]:
        """The test sets by name: by default, what training holds out."""
        data, tests = self.training.data, {}
        sizes = {"frames": self.test_frames, "width": self.test_width, "seed": self.test_seed}
        given = {name: value for name, value in sizes.items() if value is not None}
        usual = {
            "frames": 100 if self.preset == "paper" else data.frames,
            "width": data.width,
        }
        for source in self.test_data or [self.data or GENERATED]:
            path = None if source == GENERATED else Path(source).expanduser()
            name = Path(path.absolute()).name if path else GENERATED
            if name in tests:
                raise InputError(f"two of the test_data are named {name}: rename one")
            own = given if Protocol(data=path).is_exported else usual | given
            tests[name] = Protocol.checked(data=path, clips=self.test_clips, trained_on=path and data.clips, **own)
        return tests

    def fill_settings(self, checkpoint: Path | None = None) -> Settings:
        """How one of our methods fills the tests: with `checkpoint`, or with the one that the parameters name."""
        fields: dict[str, Any] = {"flow": self.training.data.flow, "fill": "smooth"}
        fields |= {"method": self.method} if self.method else {}
        fields |= {"checkpoint": checkpoint or self.checkpoint} if checkpoint or self.checkpoint else {}
        fields |= {"epsilon": self.epsilon} if self.epsilon else {}
        fields |= {"consistency": "euclidean"} if self.geodesic is False and not self.trains else {}
        return Settings.checked(**fields)

    @property
    def is_own_method(self) -> bool:
        if self.method and ".py" not in self.method and self.method not in get_args(Method):
            raise InputError(f"unknown method {self.method!r}: {suggestion(self.method, get_args(Method))}")
        return ".py" in self.method

    def ignored(self, names: Collection[str]) -> list[str]:
        """Those of `names` that have no effect, because they are about training and nothing is trained."""
        read = {"data", "data.flow", "data.frames", "data.width"} | (
            set() if self.is_own_method else {"epsilon", "geodesic"}
        )
        about_training = {*SHORT, *self.settings} | (set() if self.checkpoint else {"modify"})
        return [] if self.trains else [name for name in names if name in about_training - read]

    def resolved(self) -> dict[str, Any]:
        """Every setting that counts, with the preset's filled in."""
        own = self.model_dump(mode="json", exclude={"settings"})
        preset = flattened(self.training.model_dump(mode="json"))
        every = own | {
            _SHORT_FOR.get(name, name): value for name, value in preset.items() if name not in own or name in SHORT
        }
        if self.trains:
            return every
        return {name: value for name, value in own.items() if name not in self.ignored(own)} | self.settings

    def network_identity(self) -> str:
        """Changes with anything that the trained weights depend on."""
        settings = flattened(self.training.model_dump(exclude={*_PLACES, "workers", "save_every"}))
        code = self.modify and plugins.identity(self.modify)
        return revision.digest(stamped(settings), code, self.threads, revision.revision(revision.NETWORKS))

    def identity(self) -> dict[str, str]:
        """What the scores depend on, in parts that a user would know by these names."""
        if self.trains:
            method: object = self.network_identity()
        elif self.is_own_method:
            method = plugins.identity(self.method)
        else:
            method = stamped(self.fill_settings().model_dump()), self.modify and plugins.identity(self.modify)
        tests = {name: stamped(protocol.model_dump()) for name, protocol in self.tests.items()}
        return {
            "the method or its training": revision.digest(method),
            "the tests": revision.digest(tests, self.i3d and stamp(Path(self.i3d).expanduser()), self.dino),
        }


def placed(name: str, value: Any, folder: Path) -> Any:
    """A value with any path in it taken from `folder`."""
    if isinstance(value, list):
        return [placed(name, item, folder) for item in value]
    if not (isinstance(value, str) and value):
        return value
    is_path = name in _PATHS or (name == "test_data" and value != GENERATED)
    is_path |= (name in ("method", "modify") and ".py" in value) or (
        name in _PATHS_OR_NAMES and (folder / value).exists()
    )
    return str(folder / Path(value).expanduser()) if is_path else value
