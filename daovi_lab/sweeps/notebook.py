"""A sweep's notebook, and what it makes of the parameters of each arm."""

from pathlib import Path
from typing import NamedTuple

import nbformat

from .._support import parameters, revision
from .._support.errors import InputError, check_file, suggestion
from .._support.plugins import SINGLE_SLOTS, is_plugin, is_plugin_setting
from .._support.source_code import with_imports
from .._support.values import flattened
from ..experiments import Experiment, StereoExperiment, runs
from ..experiments.base import BaseExperiment, placed
from ..training import TrainSettings
from .file import Arm, Parameters

MAX_BYTES = 200_000_000
# A second tag on a notebook's parameters, which its copies keep, names the class that checks them.
KINDS: dict[str, type[BaseExperiment]] = {"experiment": Experiment, "stereo-experiment": StereoExperiment}
_FROM_THE_SWEEP = {"seed": "list them as seeds", "output": "each run gets a folder of its own"}
_CHOOSE_THE_NETWORK = ("preset", "network", "model.network", "model.decoder", "method", "checkpoint", "outputs")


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
        self.identity = revision.digest(with_imports(source.encode(), cwd))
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
        chosen = {name: given[name] for name in _CHOOSE_THE_NETWORK if name in given}
        slots = {name: value for name, value in given.items() if is_plugin(value) and is_plugin_setting(name, value)}
        return self.kind.of(self._with_defaults(chosen | slots))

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
            passed |= experiment.model_fields_set & {*self.kind.SHORT, *SINGLE_SLOTS} & self.defaults.keys()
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
