"""From a sweep file and its notebook to the runs, with everything checked that can be."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._support import parameters, revision
from .._support.errors import InputError
from .._support.outputs import folder_names
from .._support.paths import NOTEBOOKS
from .._support.values import flattened
from ..experiments import Experiment, runs
from ..experiments.base import BaseExperiment
from ..experiments.methods import stamped
from ..training.presets import choose_settings
from .file import Arm, Parameters, SweepFile, find_file, parameters_in, read_file
from .notebook import Notebook
from .run import Run


@dataclass(frozen=True)
class Plan:
    """The runs go seed by seed, so that a sweep which is stopped early can already compare its arms."""

    arms: list[Arm]
    reference: str
    typed: list[str]  # the parameters that the sweep sets
    runs: list[Run]
    trainings: dict[Path, BaseExperiment]  # of the runs that train a network, by their folders
    notes: list[str]  # what a reader of the results should know


def plan(file: Path, folder: Path, changes: Mapping[str, Any], *, try_arms: bool = True) -> Plan:
    """The runs of the sweep in `file`, to go in `folder`. Paths are from the file, and in `changes` from here.

    `try_arms` builds each arm's network and runs its plug-ins, which a run also does for itself.
    """
    file = find_file(file)
    typed, changes = read_file(file), json.loads(json.dumps(dict(changes), default=os.fspath))
    try:
        return _plan(typed, file.parent.resolve(), folder.resolve(), changes, try_arms)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _plan(typed: Mapping[str, Any], home: Path, folder: Path, changes: Mapping[str, Any], try_arms: bool) -> Plan:
    def origin(key: str) -> Path:
        return Path.cwd() if key in changes else home

    sweep = SweepFile.checked(
        **{key: value for key, value in {**typed, **changes}.items() if key in SweepFile.model_fields}
    )
    named = (sweep.notebook or NOTEBOOKS / "experiment.ipynb").expanduser()
    users, shipped = origin("notebook") / named, NOTEBOOKS / named
    notebook = Notebook(shipped if shipped.is_file() and not users.exists() else users, home)
    shared = notebook.spelled(parameters_in(typed, notebook.names), home)
    changed = notebook.spelled(parameters_in(changes, notebook.names), Path.cwd())
    arms = sweep.all_arms(partial(notebook.spelled, folder=home), (notebook.defaults | shared | changed).get("preset"))
    if overruled := [name for name in changed if all(name in arm.parameters for arm in arms if not arm.apart)]:
        raise InputError(f"every arm sets {overruled[0]} itself, so changing it would do nothing")
    if "seed" not in notebook.defaults and "seeds" in sweep.model_fields_set and len(sweep.seeds) > 1:
        raise InputError(f"{notebook.path.name} has no parameter seed, so its seeds would all be one run")
    seeds = sweep.seeds if "seed" in notebook.defaults else sweep.seeds[:1]
    watched = {"a watched file": revision.digest([_state(origin("watch") / each.expanduser()) for each in sweep.watch])}

    meant, notes = arms, list[str]()
    if sweep.version == 1 and notebook.kind is Experiment:
        meant, notes = _in_version_1(arms, shared, changed, notebook)
    prepared, places = notebook.prepare(shared | changed, meant, try_arms), folder_names(arm.name for arm in arms)
    planned, trainings = [], {}
    for seed in seeds:
        for arm in (arm for arm in arms if seed == seeds[0] or not arm.apart):
            place, own = folder / "runs" / places[arm.name] / f"seed-{seed}", prepared[arm.name]
            supplied = notebook.supplied(place, seed, folder / "cache")
            run = Run(
                arm.name,
                seed,
                place,
                notebook.path.name,
                notebook.text,
                cwd=home,
                parameters=supplied | own.parameters,
                resolved={name: value for name, value in own.resolved.items() if name not in supplied},
                identity=own.identity | watched,
                timeout=sweep.timeout,
                imports=_imports(own.experiment),
            )
            planned.append(run)
            if own.experiment and own.experiment.trains:
                trainings[place] = own.experiment.of(dict(own.experiment) | {"seed": seed})
    typed_names = (name for own in (shared, changed, *(arm.parameters for arm in arms)) for name in flattened(own))
    return Plan(arms, sweep.reference or arms[0].name, list(dict.fromkeys(typed_names)), planned, trainings, notes)


def _imports(experiment: BaseExperiment | None) -> list[str]:
    """Nothing for a notebook of the user's own, which may have to set the environment before it imports torch."""
    if experiment is None:
        return []
    for_optimisers = ["torch._dynamo"] if experiment.trains else []  # they import it when they are first used
    return [runs.__name__, parameters.__name__, *for_optimisers]


def _in_version_1(
    arms: list[Arm], shared: Parameters, changed: Parameters, notebook: Notebook
) -> tuple[list[Arm], list[str]]:
    """The arms as a file of version 1 meant them, and a note on what that alters."""
    meant, differences = [], []
    for arm in arms:
        given, own = shared | changed | arm.parameters, dict(arm.parameters)
        # Then `daovi` named the blend's network too. A checkpoint and a preset each know which of the two they are.
        if given.get("method") == "daovi" and ("method" in own or "method" not in changed):
            own["method"] = "" if given.get("checkpoint") else "blend"
            differences.append("the method daovi is today's blend")
        if given.get("network") == "daovi" and given.get("preset") in ("small", "tiny"):
            own["network"] = "blend"
        with suppress(InputError):  # `prepare` reports it, with the arm's name
            bare = notebook.bare_experiment(given | own)
            if earlier := _earlier_preset(bare, given):
                own |= earlier
                differences.append(f"the preset {bare.preset} has its earlier settings")
        meant.append(replace(arm, parameters=own))
    note = "The sweep file does not say `version: 2`, so it is read as version 1: "
    note += ", and ".join(dict.fromkeys(differences)) + "."
    return meant, [note] if differences else []


def _earlier_preset(bare: BaseExperiment, given: Parameters) -> Parameters:
    """The settings in which the preset of version 1 differed, without those that are `given` or the notebook sets."""
    then, now = (flattened(choose_settings(bare.preset, None, {}, version_1=old).model_dump()) for old in (True, False))
    earlier = bare.spelled({name: value for name, value in then.items() if value != now[name]})
    overruled = {*given, *bare.model_fields_set, *bare.settings, *bare.ignored(earlier)}
    if given.get("minutes") or "minutes" in bare.model_fields_set:  # a budget in time replaces the preset's steps
        overruled.add("steps")
    return {name: value for name, value in earlier.items() if name not in overruled}


def with_trained_runs(planned: Plan, folder: Path) -> Plan:
    """The plan with each network taken from `folder`/ARM/seed-N, and not trained. One that is not there yet waits."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of trained runs")
    if not planned.trainings:
        raise InputError(f"no arm of this sweep trains a network, so nothing in {folder} would be used")
    if folder.is_relative_to(planned.runs[0].root / "runs"):
        raise InputError(f"the sweep would replace the runs in {folder}: score them into another folder")
    sourced, count = [], 0
    for run in planned.runs:
        experiment, source = planned.trainings.get(run.folder), folder / run.place
        if experiment and (source / runs.CHECKPOINT).is_file():
            if "trained_run" not in run.resolved:
                raise InputError(f"{run.name} lacks the parameter trained_run")
            runs.trained_elsewhere(source, experiment.training)
            identity = run.identity | stamped({"the trained network": source / runs.CHECKPOINT})
            run = replace(run, parameters=run.parameters | {"trained_run": str(source)}, identity=identity)
            count += 1
        elif experiment:
            run = replace(run, awaits=f"{source / runs.CHECKPOINT} is missing")
        sourced.append(run)
    notes = [f"{count} of the networks were trained elsewhere, so their runs' seconds are for scoring alone."]
    return replace(planned, runs=sourced, notes=planned.notes + notes if count else planned.notes)


def _state(path: Path) -> list[tuple[str, int, int]]:
    if not path.exists():
        raise InputError(f"{path} is watched, but does not exist")
    files = [each for each in (path, *sorted(path.rglob("*"))) if each.is_file()]
    return [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
