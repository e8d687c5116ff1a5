"""From a sweep file to its runs, with everything checked that can be."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .._support import revision
from .._support.errors import InputError
from .._support.shipped import NOTEBOOKS
from .._support.values import flattened
from .file import Arm, SweepFile, find_file, parameters_in, read_file
from .notebook import Notebook
from .run import Run


@dataclass(frozen=True)
class Plan:
    """The runs go seed by seed, so that a sweep which is stopped early can already compare its arms."""

    arms: list[Arm]
    reference: str
    typed: list[str]  # the parameters that the sweep sets
    runs: list[Run]


def plan(file: Path, folder: Path, changes: Mapping[str, Any]) -> Plan:
    """The runs of the sweep in `file`, to go in `folder`. Paths are from the file, and in `changes` from here."""
    file = find_file(file)
    typed, changes = read_file(file), json.loads(json.dumps(dict(changes), default=os.fspath))
    try:
        return _plan(typed, file.parent.resolve(), folder.resolve(), changes)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _plan(typed: Mapping[str, Any], home: Path, folder: Path, changes: Mapping[str, Any]) -> Plan:
    def origin(key: str) -> Path:
        return Path.cwd() if key in changes else home

    sweep = SweepFile.checked(
        **{key: value for key, value in {**typed, **changes}.items() if key in SweepFile.model_fields}
    )
    named = (sweep.notebook or NOTEBOOKS / "experiment.ipynb").expanduser()
    own, shipped = origin("notebook") / named, NOTEBOOKS / named
    notebook = Notebook(shipped if shipped.is_file() and not own.exists() else own, home)
    shared = notebook.spelled(parameters_in(typed, notebook.names), home)
    changed = notebook.spelled(parameters_in(changes, notebook.names), Path.cwd())
    arms = sweep.all_arms(partial(notebook.spelled, folder=home))
    if overruled := [name for name in changed if all(name in arm.parameters for arm in arms if not arm.apart)]:
        raise InputError(f"every arm sets {overruled[0]} itself, so changing it would do nothing")
    if "seed" not in notebook.defaults and "seeds" in sweep.model_fields_set and len(sweep.seeds) > 1:
        raise InputError(f"{notebook.path.name} has no parameter seed, so its seeds would all be one run")
    seeds = sweep.seeds if "seed" in notebook.defaults else sweep.seeds[:1]
    watched = {"a watched file": revision.digest([_state(origin("watch") / each.expanduser()) for each in sweep.watch])}

    prepared, places, runs = {}, _folder_names(arms), []
    for arm in arms:
        try:
            prepared[arm.name] = notebook.prepare(shared | changed, arm)
        except InputError as error:
            raise InputError(f"in the arm {arm.name!r}, {error}") from None
    for seed, arm in ((seed, arm) for seed in seeds for arm in arms if seed == seeds[0] or not arm.apart):
        place, (given, resolved, identity) = folder / "runs" / places[arm.name] / f"seed-{seed}", prepared[arm.name]
        offered = notebook.offered(place, seed, folder / "cache")
        parameters, resolved = offered | given, {name: resolved[name] for name in resolved if name not in offered}
        source = notebook.path.name, notebook.text, home
        runs.append(Run(arm.name, seed, place, *source, parameters, resolved, identity | watched, sweep.timeout))
    typed_names = (name for own in (shared, changed, *(arm.parameters for arm in arms)) for name in flattened(own))
    return Plan(arms, sweep.reference or arms[0].name, list(dict.fromkeys(typed_names)), runs)


def _folder_names(arms: list[Arm]) -> dict[str, str]:
    """For each arm, a name that any disk takes, and that differs from the others even where capitals do not count."""
    names: dict[str, str] = {}
    for arm in arms:
        plain = re.sub(r"[^a-z0-9.]+", "-", arm.name.lower())[:60].strip("-.")
        is_free = plain and plain not in names.values()
        names[arm.name] = plain if is_free else f"{plain or 'arm'}-{revision.digest(arm.name)[:8]}"
    return names


def _state(path: Path) -> list[tuple[str, int, int]]:
    if not path.exists():
        raise InputError(f"{path} is watched, but does not exist")
    files = [each for each in (path, *sorted(path.rglob("*"))) if each.is_file()]
    return [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
