"""A whole sweep: from a file to a folder of runs and reports."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from .. import media
from .._support.errors import InputError, check_folder
from .._support.values import flattened
from ..training.clips import SWEEP
from . import reports
from . import workers as pools
from .plan import Plan, plan
from .results import Results
from .run import DONE, LOCKS, PENDING, Outcome

MAX_WORKERS = 256


def sweep(
    file: str | os.PathLike[str],
    output: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Do the runs of the sweep in `file` that the folder `output` lacks, and write its reports.

    `changes` replace lines of the file. A run that fails raises nothing: see the results' `unfinished`.
    """
    if workers is not None and (scheduler or not 1 <= workers <= MAX_WORKERS):
        raise InputError(
            f"workers should be from 1 to {MAX_WORKERS}, and cannot go with a scheduler, which has its own"
        )
    folder, planned = _checked(file, output, changes)

    def say(text: str) -> None:
        if progress:
            tqdm.write(text, sys.stderr)

    with (
        pools.on_dask(scheduler, say)
        if scheduler
        else pools.local(workers or pools.default_count(planned.runs)) as work
    ):
        try:
            lock = FileLock(folder / LOCKS / "sweep").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another sweep is at work in {folder}") from None
        with lock:
            outcomes = {run.folder: run.stored() for run in planned.runs}
            due = [run for run in planned.runs if outcomes[run.folder].status != DONE]
            say(f"{len(due)} to run, {len(outcomes) - len(due)} done before.")
            reports.write(Results.of(planned, outcomes), folder)
            try:
                ended = tqdm(work(due), total=len(due), unit="run", leave=False, disable=None if progress else True)
                for number, (run, outcome) in enumerate(ended, 1):
                    outcomes[run.folder] = outcome
                    say(f"[{number}/{len(due)}] {run.arm}, seed {run.seed}: {_described(outcome)}")
                    media.write_texts(folder, {reports.RUNS: reports.runs_csv(Results.of(planned, outcomes))})
            finally:
                results = Results.of(planned, outcomes)
                if due:
                    reports.write(results, folder)
    return results


def rehearse(
    file: str | os.PathLike[str], output: str | os.PathLike[str], changes: Mapping[str, Any] | None = None
) -> str:
    """Check all that `sweep` would, write nothing, and say what it would run."""
    _, planned = _checked(file, output, changes)
    lines, own, due = [], {arm.name: arm.parameters for arm in planned.arms}, 0
    for run in planned.runs:
        stored = run.stored()
        state = (
            DONE if stored.status == DONE else f"to run ({stored.error if stored.status == PENDING else stored.status})"
        )
        typed = ", ".join(f"{name}={run.resolved.get(name)}" for name in flattened(own[run.arm]))
        lines.append(f"{run.arm}, seed {run.seed}: {state}" + f". {typed}" * bool(typed))
        due += stored.status != DONE
    return "\n".join([*lines, f"{due} to run, {len(lines) - due} done before. Nothing was written."])


def _checked(
    file: str | os.PathLike[str], output: str | os.PathLike[str], changes: Mapping[str, Any] | None
) -> tuple[Path, Plan]:
    folder = Path(output).expanduser()
    check_folder(folder)
    if (folder / SWEEP).exists():
        Results.load(folder)  # refuses a newer format, and someone else's file of that name
    elif not (folder / LOCKS).is_dir() and (
        foreign := [each.name for each in folder.glob("[!.]*") if each.name != "Thumbs.db"]
    ):
        raise InputError(f"{folder} holds {min(foreign)} and no sweep: choose a new folder")
    return folder, plan(Path(file), folder, changes or {})


def _described(outcome: Outcome) -> str:
    return f"done in {outcome.seconds:.0f} s" if outcome.status == DONE else f"{outcome.status}: {outcome.error}"
