"""The notebook that a sweep runs, and what it makes of the parameters that it is given."""

from pathlib import Path
from typing import NamedTuple

import nbformat

from .._support import parameters, revision
from .._support.errors import InputError, check_file, suggestion
from .._support.values import flattened
from ..experiments import Experiment, plugins, runs
from ..experiments.experiment import placed
from ..training import TrainSettings
from .file import Arm, Parameters

MAX_BYTES = 200_000_000
EXPERIMENT = "experiment"  # a second tag on the parameters of `experiment.ipynb`, which its copies keep
_FROM_THE_SWEEP = {"seed": "list them as seeds", "output": "each run gets a folder of its own"}


class Prepared(NamedTuple):
    """As in `Run`, for all of an arm's seeds."""

    parameters: Parameters
    resolved: Parameters
    identity: dict[str, str]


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
        self.is_experiment = EXPERIMENT in tagged.metadata.tags
        self._others = self.defaults.keys() - (Experiment.model_fields.keys() if self.is_experiment else set())

    @property
    def names(self) -> list[str]:
        return [*self.defaults, *(TrainSettings.names() if self.is_experiment else [])]

    def spelled(self, typed: Parameters, folder: Path) -> Parameters:
        """The parameters under their own names. Paths that are known to be such are taken from `folder`."""
        if self.is_experiment:
            spelled = Experiment.spelled(typed, folder, self._others)
        else:
            spelled = dict(typed)
            if unknown := [name for name in typed if name not in self.defaults]:
                raise InputError(f"unknown parameter {unknown[0]!r}: {suggestion(unknown[0], self.defaults)}")
        for name, instead in _FROM_THE_SWEEP.items():
            if name in spelled and name in self.offered(Path(), 0, Path()):
                raise InputError(f"a sweep sets {name} itself: {instead}")
        return spelled

    def offered(self, folder: Path, seed: int, cache: Path) -> Parameters:
        """What a sweep tells a run of itself, as far as the notebook has a parameter that can take it."""
        places = {"output": str(folder), "cache": str(cache)}
        taken: Parameters = {
            name: place for name, place in places.items() if isinstance(self.defaults.get(name, 0), str | None)
        }
        return taken | ({"seed": seed} if "seed" in self.defaults else {})

    def prepare(self, shared: Parameters, arm: Arm) -> Prepared:
        """Check and convert an arm's parameters."""
        given = shared | arm.parameters
        others = parameters.checked(self.defaults, {name: given[name] for name in given if name in self._others})
        identity = {"the notebook": self.identity, "the package": revision.revision(revision.SCORES)}
        identity["a parameter"] = revision.digest({name: others[name] for name in sorted(others) if name != "cache"})
        resolved = flattened({name: self.defaults[name] for name in self.defaults if name in self._others} | others)
        if not self.is_experiment:
            return Prepared(others, resolved, identity)

        own = {name: value for name, value in given.items() if name not in self._others}
        if more := {name: own.pop(name) for name in list(own) if name not in Experiment.model_fields}:
            own["settings"] = (self.defaults.get("settings") or {}) | more
        if missing := own.keys() - self.defaults.keys():
            raise InputError(f"{self.path.name} lacks the parameter {min(missing)}")
        # The notebook will take the paths among its own defaults from where it runs.
        defaults = {name: placed(name, value, self._cwd) for name, value in self.defaults.items()}
        experiment = Experiment.of(defaults | own)
        if ignored := experiment.ignored(arm.parameters):
            raise InputError(f"{ignored[0]} has no effect beside {'method' if experiment.method else 'checkpoint'}")
        runs.check(experiment)
        values = experiment.model_dump(mode="json", include=set(own))
        return Prepared(values | others, experiment.resolved() | resolved, identity | experiment.identity())
