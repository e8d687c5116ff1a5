"""A whole sweep: from a file to a folder of runs and reports."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import yaml
from tqdm.auto import tqdm

from .._support.errors import InputError, check_folder
from .._support.outputs import claim_folder, locked, resolved, visible_entries, write_texts
from .._support.values import flattened
from ..training import TrainSettings
from ..training.clips import SWEEP
from . import reports
from .plan import Plan, plan, with_trained_runs
from .results import Results
from .run import DONE, LOCKS, PENDING, Outcome, Workers, dask_workers, default_workers, local_workers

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
        pool = dask_workers(scheduler, say) if scheduler else local_workers(workers or default_workers(planned.runs))
        return _carry_out(planned, resolved(output), pool, say, progress=progress)


def _carry_out(
    planned: Plan,
    folder: Path,
    pool: AbstractContextManager[Workers],
    say: Callable[[str], None],
    *,
    progress: bool,
) -> Results:
    outcomes = {run.folder: run.stored() for run in planned.runs}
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
    outcomes = {run.folder: run.stored() for run in planned.runs}
    lines, due = [], 0
    for run in planned.runs:
        stored = outcomes[run.folder]
        if stored.status == DONE:
            state = DONE
        elif run.awaits:
            state = f"waits ({run.awaits})"
        else:
            state, due = f"to run ({stored.error if stored.status == PENDING else stored.status})", due + 1
        typed = ", ".join(f"{name}={run.resolved.get(name)}" for name in flattened(own[run.arm]))
        lines.append(f"{run.arm}, seed {run.seed}: {state}" + (f". {typed}" if typed else ""))
    summary = f"{due} to run, {_count_done(outcomes)} done before. Nothing was written."
    return "\n".join([*lines, *planned.notes, summary])


def export_training(
    file: Place, output: Place, changes: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> dict[str, TrainSettings]:
    """Write ARM/seed-N.yaml for each run that trains a network, for `daovi-lab train --settings` on any machine.

    Returns the settings by ARM/seed-N. Runs with `modify` are left out, because `train` runs no code of the user's.
    """
    planned, found, texts = plan(Path(file), resolved(output), changes or {}), {}, {}
    for run in planned.runs:
        if (experiment := planned.trainings.get(run.folder)) and not experiment.modify:
            found[run.place] = experiment.training
            settings = experiment.training.model_dump(mode="json", exclude={"cache"})
            texts[f"{run.place}.yaml"] = yaml.safe_dump({"preset": experiment.preset} | settings, sort_keys=False)
    if not found:
        raise InputError(f"no arm of {file} trains a network that `daovi-lab train` can")
    with claim_folder(Path(output).expanduser(), texts, overwrite=overwrite) as claim:
        write_texts(claim.draft, texts)
    return found


def _checked(file: Place, output: Place, changes: Mapping[str, Any] | None, trained: Place | None) -> Plan:
    folder = resolved(output)
    check_folder(folder)
    if (folder / SWEEP).exists():
        Results.load(folder)  # refuses a newer format, and someone else's file of that name
    elif not (folder / LOCKS).is_dir() and (foreign := visible_entries(folder)):
        raise InputError(f"{output} holds {foreign[0].name} and no sweep: choose a new folder")
    planned = plan(Path(file), folder, changes or {})
    return planned if trained is None else with_trained_runs(planned, resolved(trained))


def _count_done(outcomes: Mapping[Path, Outcome]) -> int:
    return sum(outcome.status == DONE for outcome in outcomes.values())


def _described(outcome: Outcome) -> str:
    return f"done in {outcome.seconds:.0f} s" if outcome.status == DONE else f"{outcome.status}: {outcome.error}"
