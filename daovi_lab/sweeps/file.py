"""A sweep file: its own keys, the parameters that it gives each arm, and what its notebook makes of them."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import nbformat
from pydantic import Field, field_validator, model_validator

from .._support import parameters, revision
from .._support.errors import InputError, check_file, check_version, suggestion
from .._support.paths import SWEEPS
from .._support.settings import Checked
from .._support.values import flattened, read_yaml
from ..experiments import Experiment, StereoExperiment, plugins, runs
from ..experiments.experiment import BaseExperiment, placed
from ..training import TrainSettings

FORMAT_VERSION = 2  # in version 1, the method `blend` was called `daovi`, and some presets differed
MAX_RUNS = 2000

Parameters = dict[str, Any]


@dataclass(frozen=True)
class Arm:
    name: str
    parameters: Parameters  # its own, without those that all arms share
    apart: bool  # it runs once, and stands below the others in a table


class SweepFile(Checked):
    """The keys that are the sweep's own. Every other one is a parameter of the notebook."""

    version: int = Field(default=1, ge=1)
    notebook: Path | None = None
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[0, 1, 2], min_length=1)
    arms: dict[str, Parameters] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    apart: dict[str, Parameters] = Field(default_factory=dict)
    reference: str | None = None
    timeout: float | None = Field(default=None, gt=0, le=1_000_000)  # minutes
    watch: list[Path] = Field(default_factory=list)

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple | range):
            return list(seeds)
        if not (str(seeds).isdecimal() and 0 < float(seeds) <= MAX_RUNS):
            raise ValueError(
                f"seeds should be a count from 1 to {MAX_RUNS}, or a list such as [0, 1, 2], not {seeds!r}"
            )
        return list(range(int(seeds)))

    @field_validator("watch", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("arms", "apart", mode="before")
    @classmethod
    def _named(cls, arms: Any) -> Any:
        if not isinstance(arms, Mapping):
            raise ValueError("arms and apart should have a line an arm, as in `without depth: {depth: off}`")
        for name, own in arms.items():
            if not isinstance(own, Mapping):
                raise ValueError(f"the arm {name!r} should hold parameters, as in {{depth: off}}, not {own!r}")
            if not name.strip() or not name.isprintable() or len(name) > 200:
                raise ValueError(f"an arm's name should be one short line, not {name[:200]!r}")
        return arms

    @field_validator("grid", mode="before")
    @classmethod
    def _lists(cls, grid: Any) -> Any:
        axes = flattened(grid) if isinstance(grid, Mapping) else {"": None}
        if not all(isinstance(values, list) and values for values in axes.values()):
            raise ValueError("grid should have a line a parameter, as in `lr: [1e-4, 1e-3]`")
        return axes

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice")
        runs = max(len(self.arms), 1) * math.prod(map(len, self.grid.values())) * len(self.seeds) + len(self.apart)
        if runs > MAX_RUNS:
            raise ValueError(f"that makes {runs} runs: the limit is {MAX_RUNS}")
        return self

    def all_arms(self, spelled: Callable[[Parameters], Parameters]) -> list[Arm]:
        """Each arm at each point of the grid, then those apart. `spelled` gives every parameter its one name."""
        arms = []
        for (name, own), point in product((self.arms or {"": {}}).items(), product(*self.grid.values())):
            values = dict(zip(self.grid, point, strict=True))
            if twice := spelled(own).keys() & spelled(values).keys():
                raise InputError(f"{min(twice)} is set by the grid and by the arm {name!r}")
            title = ", ".join(filter(None, [name, *(f"{key}={value}" for key, value in values.items())]))
            arms.append(Arm(title or "default", spelled(own) | spelled(values), apart=False))
        arms += [Arm(name, spelled(own), apart=True) for name, own in self.apart.items()]
        names = [arm.name for arm in arms]
        if len(set(names)) < len(names):
            raise InputError(f"two arms are named {max(names, key=names.count)!r}")
        if self.reference not in (None, *names):
            raise InputError(f"the reference {self.reference!r} is no arm: {suggestion(str(self.reference), names)}")
        return arms


def find_file(name: Path) -> Path:
    """A file, or else the shipped sweep of that name."""
    path, shipped = name.expanduser(), SWEEPS / f"{name}.yaml"
    return shipped if not path.is_file() and len(name.parts) == 1 and shipped.is_file() else path


def read_file(path: Path) -> Parameters:
    typed = read_yaml(path, named_groups=("arms", "apart"))
    if (version := str(typed.get("version"))).isdecimal():
        check_version(path, float(version), FORMAT_VERSION)
    return typed


def parameters_in(typed: Mapping[str, Any], known: Collection[str]) -> Parameters:
    """The keys that are not the sweep's own. One that looks more like those than like the `known` is refused."""
    parameters = {name: value for name, value in typed.items() if name not in SweepFile.model_fields}
    names = {*SweepFile.model_fields, *known} - {"seed"}
    for name in (name for name in parameters if name not in known):
        if close := SweepFile.model_fields.keys() & get_close_matches(name.lower(), names, 1):
            raise InputError(f"unknown key {name!r}: did you mean {min(close)!r}?")
    return parameters


MAX_BYTES = 200_000_000
# A second tag on a notebook's parameters, which its copies keep, names the class that checks them.
KINDS: dict[str, type[BaseExperiment]] = {"experiment": Experiment, "stereo-experiment": StereoExperiment}
_FROM_THE_SWEEP = {"seed": "list them as seeds", "output": "each run gets a folder of its own"}
_CHOOSE_THE_NETWORK = ("preset", "network", "model.network", "model.decoder", "method", "checkpoint")


class Prepared(NamedTuple):
    """As in `Run`, for all of an arm's seeds."""

    parameters: Parameters
    resolved: Parameters
    identity: dict[str, str]
    experiment: BaseExperiment | None = None


class Notebook:
    """Any notebook with a cell tagged `parameters`."""

    def __init__(self, path: Path, cwd: Path) -> None:
        check_file(path, "a notebook", MAX_BYTES)
        try:
            node = nbformat.read(path, 4)
            code = [cell for cell in node.cells if cell.cell_type == "code"]
            tagged = next((cell for cell in code if "parameters" in cell.metadata.get("tags", [])), None)
            self.defaults = parameters.defaults_in(tagged.source) if tagged else {}
        except SyntaxError as error:
            raise InputError(f"the parameters of {path} are not valid Python: {error.msg}") from None
        except (ValueError, AttributeError, TypeError, KeyError, RecursionError, nbformat.ValidationError):
            raise InputError(f"{path} is not a notebook") from None
        if tagged is None:
            raise InputError(f"{path} has no cell tagged `parameters`, so nothing can be passed to it")
        node.cells = [cell for cell in node.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
        node.metadata.pop("widgets", None)
        for cell in code:
            cell.outputs, cell.execution_count = [], None
        # It runs from this text, so editing the file changes no sweep that is under way.
        self.path, self.text, self._cwd = path, nbformat.writes(node), cwd
        source = "\n".join(cell.source for cell in node.cells if cell.cell_type == "code")
        self.identity = revision.digest(plugins.with_imports(source.encode(), cwd))
        self.kind = next((KINDS[tag] for tag in tagged.metadata.tags if tag in KINDS), None)
        self._others = self.defaults.keys() - (self.kind.model_fields.keys() if self.kind else set())

    @property
    def names(self) -> list[str]:
        return [*self.defaults, *(TrainSettings.names() if self.kind else [])]

    def spelled(self, typed: Parameters, folder: Path) -> Parameters:
        """The parameters under their own names. Paths that are known to be such are taken from `folder`."""
        if self.kind:
            spelled = self.kind.spelled(typed, folder, self._others)
            if "trained_run" in spelled:
                raise InputError("a sweep sets trained_run itself: give the folder of all its runs as --trained")
        else:
            spelled = dict(typed)
            if unknown := [name for name in typed if name not in self.defaults]:
                raise InputError(f"unknown parameter {unknown[0]!r}: {suggestion(unknown[0], self.defaults)}")
        for name, instead in _FROM_THE_SWEEP.items():
            if name in spelled and name in self.supplied(Path(), 0, Path()):
                raise InputError(f"a sweep sets {name} itself: {instead}")
        return spelled

    def supplied(self, folder: Path, seed: int, cache: Path) -> Parameters:
        """What a sweep tells a run of itself, as far as the notebook has a parameter that can take it."""
        places = {"output": str(folder), "cache": str(cache)}
        taken: Parameters = {
            name: place for name, place in places.items() if isinstance(self.defaults.get(name, 0), str | None)
        }
        return taken | ({"seed": seed} if "seed" in self.defaults else {})

    def prepare(self, shared: Parameters, arms: list[Arm], try_arms: bool) -> dict[str, Prepared]:
        """Check and convert each arm's parameters. A `shared` one goes to the arms in which it has an effect."""
        prepared, ignored = {}, []
        for arm in arms:
            try:
                ignored.append(self._ignored(shared, arm))
                prepared[arm.name] = self._prepare({n: shared[n] for n in shared if n not in ignored[-1]}, arm)
                if try_arms and (experiment := prepared[arm.name].experiment):
                    runs.check(experiment)
            except InputError as error:
                raise InputError(f"in the arm {arm.name!r}, {error}") from None
        for name, reason in ignored[0].items():
            if self.kind and self.kind.is_about_the_network(name) and all(name in each for each in ignored):
                raise InputError(f"no arm uses {name}: {reason}")
        return prepared

    def bare_experiment(self, given: Parameters) -> BaseExperiment:
        """With only those of the `given` parameters that choose its network or method. It knows what others it has."""
        assert self.kind
        return self.kind.of(self._with_defaults({name: given[name] for name in _CHOOSE_THE_NETWORK if name in given}))

    def _ignored(self, shared: Parameters, arm: Arm) -> dict[str, str]:
        """The `shared` parameters that would have no effect in this arm, with the reasons. Its own are refused."""
        if not self.kind:
            return {}
        bare = self.bare_experiment(shared | arm.parameters)
        if own := bare.ignored(arm.parameters):
            raise InputError(bare.no_effect(own[0]))
        return {name: bare.no_effect(name) for name in bare.ignored(shared)}

    def _prepare(self, shared: Parameters, arm: Arm) -> Prepared:
        given = shared | arm.parameters
        others = parameters.checked(self.defaults, {name: given[name] for name in given if name in self._others})
        identity = {"the notebook": self.identity, "the package": revision.revision(revision.SCORES)}
        identity["a parameter"] = revision.digest({name: others[name] for name in sorted(others) if name != "cache"})
        resolved = flattened({name: self.defaults[name] for name in self.defaults if name in self._others} | others)
        if not self.kind:
            return Prepared(others, resolved, identity)

        own = {name: value for name, value in given.items() if name not in self._others}
        experiment = self.kind.of(self._with_defaults(own))
        passed = {name if name in self.kind.model_fields else "settings" for name in own}
        if missing := passed - self.defaults.keys():
            raise InputError(f"{self.path.name} lacks the parameter {min(missing)}")
        if "settings" in passed:  # that replaces the notebook's own, some of which now go by their short names
            passed |= experiment.model_fields_set & self.kind.SHORT.keys() & self.defaults.keys()
        settings = experiment.resolved()
        if "trained_run" not in self.defaults:
            del settings["trained_run"]
        values = experiment.model_dump(mode="json", include=passed)
        return Prepared(values | others, settings | resolved, identity | experiment.identity(), experiment)

    def _with_defaults(self, own: Parameters) -> Parameters:
        """The parameters as the notebook will have them, with the training settings among its `settings`."""
        assert self.kind
        # The notebook will take the paths among its own defaults from where it runs.
        defaults = {name: placed(name, value, self._cwd) for name, value in self.defaults.items()}
        fields = {name: value for name, value in own.items() if name in self.kind.model_fields}
        more = {name: value for name, value in own.items() if name not in fields}
        return defaults | fields | {"settings": (defaults.get("settings") or {}) | more}
