"""A whole sweep: from a file to a folder of runs and reports."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock
from tqdm.auto import tqdm

from .._support.errors import InputError, check_folder
from .._support.outputs import claim_folder, locked, resolved, visible_entries, write_texts
from .._support.plugins import as_settings
from .._support.values import flattened
from ..training import TrainSettings
from ..training.clips import SWEEP
from . import reports
from .plan import Plan, plan, with_trained_runs
from .results import Results
from .run import DONE, LOCKS, PENDING, Outcome
from .workers import Workers, dask_workers, default_workers, local_workers

MAX_WORKERS = 256

Place = str | os.PathLike[str]


def sweep(
    file: Place,
    output: Place,
    changes: Mapping[str, Any] | None = None,
    *,
    trained: Place | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Do the runs of the sweep in `file` that the folder `output` lacks, and write its reports.

    `changes` replace lines of the file. With `trained`, a folder of ARM/seed-N, the networks are taken from there and
    only scored. A run that fails raises nothing: see the results' `unfinished`.
    """
    if workers is not None and (scheduler or not 1 <= workers <= MAX_WORKERS):
        raise InputError(
            f"workers should be from 1 to {MAX_WORKERS}, and cannot go with a scheduler, which has its own"
        )

    def say(text: str) -> None:
        if progress:
            tqdm.write(text, sys.stderr)

    with locked(Path(output)):
        planned = _checked(file, output, changes, trained)
        folder, count = resolved(output), workers or default_workers(planned.runs)
        pool = dask_workers(scheduler, say) if scheduler else local_workers(count, folder)
        return _carry_out(planned, folder, pool, say, progress=progress)


def run_one(
    file: Place, output: Place, number: int, changes: Mapping[str, Any] | None = None, *, trained: Place | None = None
) -> str:
    """Do the run that `rehearse` lists under this `number`, unless it is done, and say how it ended.

    Any number of these can work in one folder at once, as the tasks of a job array do. A failure is an `InputError`.
    """
    planned, folder = _checked(file, output, changes, trained, try_arms=False), resolved(output)
    if not 1 <= number <= len(planned.runs):
        raise InputError(f"the runs of {file} have the numbers 1 to {len(planned.runs)}, so there is no run {number}")
    run = planned.runs[number - 1]
    name = f"Run {number} ({run.arm}, seed {run.seed})"
    if run.stored().status == DONE:
        return f"{name} was done before."
    if run.awaits:
        raise InputError(f"{name} cannot start: {run.awaits}")
    with FileLock(folder / LOCKS / "start"):
        if not (folder / SWEEP).exists():
            reports.write_results(Results.of(planned, _stored(planned)), folder)
    try:
        with local_workers(1, folder) as work:
            ((_, outcome),) = work([run])
    except KeyboardInterrupt as stop:
        stop.add_note(f"{name} is unfinished. Start it again to go on from its last save.")
        raise
    if outcome.status != DONE:
        raise InputError(f"{name} {_described(outcome)}")
    return f"{name} is {_described(outcome)}."


def gather(
    file: Place, output: Place, changes: Mapping[str, Any] | None = None, *, trained: Place | None = None
) -> Results:
    """Write the reports of the runs that are done, and run nothing."""
    if not (resolved(output) / SWEEP).is_file():
        raise InputError(f"{output} holds no sweep, so there is nothing to report")
    with locked(Path(output)):
        planned = _checked(file, output, changes, trained, try_arms=False)
        outcomes = _stored(planned)
        if not _count_done(outcomes):  # an empty report would replace that of the runs as they were
            first = planned.runs[0]
            raise InputError(
                f"no run in {output} is done ({first.arm}, seed {first.seed}: {_described(outcomes[first.folder])})."
                " Give the same file and --set as for the runs"
            )
        reports.write(results := Results.of(planned, outcomes), resolved(output))
    return results


def _carry_out(
    planned: Plan,
    folder: Path,
    pool: AbstractContextManager[Workers],
    say: Callable[[str], None],
    *,
    progress: bool,
) -> Results:
    outcomes = _stored(planned)
    due = [run for run in planned.runs if outcomes[run.folder].status != DONE and not run.awaits]
    with pool as work:
        say(f"{len(due)} to run, {_count_done(outcomes)} done before.")
        reports.write(Results.of(planned, outcomes), folder)
        try:
            ended = tqdm(work(due), total=len(due), unit="run", leave=False, disable=None if progress else True)
            for number, (run, outcome) in enumerate(ended, 1):
                outcomes[run.folder] = outcome
                say(f"[{number}/{len(due)}] {run.arm}, seed {run.seed}: {_described(outcome)}")
                write_texts(folder, {reports.RUNS: reports.runs_csv(Results.of(planned, outcomes))})
        except KeyboardInterrupt as stop:
            kept = f"Stopped with {_count_done(outcomes)} of {len(outcomes)} runs done: see {folder / reports.PAGE}."
            training = " Training that was under way is saved." if planned.trainings else ""
            stop.add_note(f"{kept}{training} Repeat the same sweep to go on.")
            raise
        finally:
            results = Results.of(planned, outcomes)
            if due:
                reports.write(results, folder)
    return results


def rehearse(
    file: Place, output: Place, changes: Mapping[str, Any] | None = None, *, trained: Place | None = None
) -> str:
    """Check all that `sweep` would, write nothing, and say what it would run."""
    planned = _checked(file, output, changes, trained)
    own = {arm.name: arm.parameters for arm in planned.arms}
    outcomes = _stored(planned)
    lines, due = [], []
    for number, run in enumerate(planned.runs, 1):
        stored = outcomes[run.folder]
        if stored.status == DONE:
            state = DONE
        elif run.awaits:
            state = f"waits ({run.awaits})"
        else:
            state = f"to run ({stored.error if stored.status == PENDING else stored.status})"
            due.append(number)
        typed = ", ".join(f"{name}={run.resolved.get(name)}" for name in flattened(own[run.arm]))
        lines.append(f"{number}. {run.arm}, seed {run.seed}: {state}" + (f". {typed}" if typed else ""))
    array = [f"For a job array, the numbers to run are {_as_ranges(due)}."] if due else []
    summary = f"{len(due)} to run, {_count_done(outcomes)} done before. Nothing was written."
    return "\n".join([*lines, *planned.notes, *array, summary])


def _as_ranges(numbers: list[int]) -> str:
    """[1, 2, 3, 7] as 1-3,7."""
    groups = ([number for _, number in own] for _, own in groupby(enumerate(numbers), lambda each: each[1] - each[0]))
    return ",".join(f"{own[0]}-{own[-1]}" if len(own) > 1 else str(own[0]) for own in groups)


def export_training(
    file: Place, output: Place, changes: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> dict[str, TrainSettings]:
    """Write ARM/seed-N.yaml for each run that trains a network, for `daovi-lab train --settings` on any machine.

    Returns the settings by ARM/seed-N.
    """
    planned, found, texts = plan(Path(file), resolved(output), changes or {}), {}, {}
    for run in planned.runs:
        if experiment := planned.trainings.get(run.folder):
            found[run.place] = experiment.training
            settings = experiment.training.model_dump(mode="json", exclude={"cache", "plugins"})
            settings |= as_settings(experiment.training.plugins)
            texts[f"{run.place}.yaml"] = yaml.safe_dump({"preset": experiment.preset} | settings, sort_keys=False)
    if not found:
        raise InputError(f"no arm of {file} trains a network")
    with claim_folder(Path(output).expanduser(), texts, overwrite=overwrite) as claim:
        write_texts(claim.draft, texts)
    return found


def _checked(
    file: Place, output: Place, changes: Mapping[str, Any] | None, trained: Place | None, *, try_arms: bool = True
) -> Plan:
    folder = resolved(output)
    check_folder(folder)
    if (folder / SWEEP).exists():
        Results.load(folder)  # refuses a newer format, and someone else's file of that name
    elif (foreign := visible_entries(folder)) and not (folder / LOCKS).is_dir():
        raise InputError(f"{output} holds {foreign[0].name} and no sweep: choose a new folder")
    planned = plan(Path(file), folder, changes or {}, try_arms=try_arms)
    return planned if trained is None else with_trained_runs(planned, resolved(trained))


def _stored(planned: Plan) -> dict[Path, Outcome]:
    return {run.folder: run.stored() for run in planned.runs}


def _count_done(outcomes: Mapping[Path, Outcome]) -> int:
    return sum(outcome.status == DONE for outcome in outcomes.values())


def _described(outcome: Outcome) -> str:
    return f"done in {outcome.seconds:.0f} s" if outcome.status == DONE else f"{outcome.status}: {outcome.error}"
