"""One run of a sweep's notebook, in a process and a folder of its own."""

import json
import os
import platform
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any
from uuid import uuid4

import torch
from filelock import FileLock, Timeout

from .._support import revision
from .._support.errors import InputError
from .._support.launcher import Launcher, Request
from .._support.outputs import write_texts
from .._support.parameters import Figures, recorded_in
from ..training.clips import SWEEP

FORMAT_VERSION = 2  # in version 1, the method that is now `blend` was called `daovi`
DONE, FAILED, TIMED_OUT, PENDING = "done", "failed", "timed out", "pending"
SETTINGS, VERSIONS, METRICS, LOG = "settings.json", "versions.json", "metrics.json", "papermill.log"
LOCKS = ".locks"
_PACKAGES = ("daovi-lab", "numpy", "opencv-python-headless", "av", "papermill")
_TICK = 0.1  # seconds between looks at the clock and at `stop`


@dataclass(frozen=True)
class Outcome:
    """How a run ended. `error` is the cause of a failure, or why a pending run has yet to be done."""

    status: str
    seconds: float | None = None
    error: str = ""
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    arm: str
    seed: int
    folder: Path  # SWEEP/runs/ARM/seed-N
    name: str  # of the notebook
    notebook: str  # its text
    cwd: Path
    parameters: dict[str, Any]  # as papermill is to pass them
    resolved: dict[str, Any]  # every setting, with the defaults filled in and groups as `group.name`
    identity: dict[str, str]  # a hash of each thing that the result depends on
    timeout: float | None  # minutes
    imports: list[str]  # modules that the notebook is known to need
    awaits: str = ""  # why it cannot be done yet, if it cannot

    @property
    def root(self) -> Path:
        return self.folder.parents[2]

    @property
    def place(self) -> str:
        """ARM/seed-N."""
        return f"{self.folder.parent.name}/{self.folder.name}"

    def stored(self) -> Outcome:
        """The outcome that the folder holds, if it is of this very run."""
        try:
            stored = json.loads((self.folder / SETTINGS).read_bytes())["identity"]
            changed = [part for part, value in self.identity.items() if stored.get(part) != value]
            if not changed:
                return Outcome(**json.loads((self.folder / METRICS).read_bytes()))
            reason = f"{'the package' if 'the package' in changed else changed[0]} changed"
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            reason = "unfinished" if self.folder.exists() else "new"
        return Outcome(PENDING, error=self.awaits or reason)


def execute(run: Run, launcher: Launcher, stop: Event) -> Outcome:
    """Do the run, on this machine, and store its outcome. One that `stop` cuts short stays pending."""
    if not (run.root / SWEEP).is_file():
        raise InputError(f"{socket.gethostname()} cannot see {run.root}: every worker needs it at that very path")
    if run.identity["the package"] != revision.revision(revision.SCORES):
        raise InputError(f"{socket.gethostname()} has another daovi-lab than the one that started the sweep")
    # A scheduler may hand a run out again while a worker that it took for dead is still at it.
    with FileLock(run.root / LOCKS / f"{run.folder.parent.name}-{run.folder.name}"), _own_gpu(run.root) as gpu:
        if (outcome := run.stored()).status == DONE:
            return outcome
        _begin(run)
        outcome = _papermill(run, launcher, gpu, stop)
        if outcome.status != PENDING:
            write_texts(run.folder, {METRICS: _json(vars(outcome))})
        return outcome


def _begin(run: Run) -> None:
    """Start in an empty folder. What was there is moved, never deleted."""
    if run.folder.exists():
        places = (run.root / "replaced" / run.folder.parent.name / f"{run.folder.name}-{n}" for n in count(1))
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(parents=True, exist_ok=True)
        run.folder.rename(place)
    run.folder.mkdir(parents=True)
    settings = {"version": FORMAT_VERSION, "arm": run.arm, "seed": run.seed, "parameters": run.parameters}
    versions = {"python": platform.python_version(), "system": platform.platform()}
    versions["torch"] = str(torch.__version__)  # unlike its metadata, this names the build, such as +cpu
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    texts = {
        SETTINGS: _json(settings | {"resolved": run.resolved, "identity": run.identity}),
        VERSIONS: _json(versions),
    }
    write_texts(run.folder, texts | {_file_name(run): run.notebook})


def _papermill(run: Run, launcher: Launcher, environment: dict[str, str], stop: Event) -> Outcome:
    wanted = FileLock(run.root / LOCKS / f"wanted-{uuid4().hex}")  # the notebook's process ends once this is free
    request = Request(
        str(run.folder / _file_name(run)),
        run.parameters,
        cwd=str(run.cwd),
        log=str(run.folder / LOG),
        lock=wanted.lock_file,
        environment=environment,
        imports=[] if gpus() else run.imports,  # an import may start CUDA, which no fork can then use
    )
    began, limit = time.monotonic(), 60 * (run.timeout or float("inf"))
    with ThreadPoolExecutor(1) as waiter, wanted:
        ended = waiter.submit(launcher.run, request)
        while not wait([ended], _TICK).done and time.monotonic() - began < limit and not stop.wait(0):
            pass
        status, seconds = ended.result() if ended.done() else None, round(time.monotonic() - began, 1)
    Path(wanted.lock_file).unlink(missing_ok=True)
    if status == 0:
        return Outcome(DONE, seconds, figures=recorded_in(json.loads((run.folder / _file_name(run)).read_bytes())))
    if stop.is_set():
        return Outcome(PENDING, error="unfinished")
    if status is None:
        return Outcome(TIMED_OUT, seconds, f"stopped after {run.timeout:g} min")
    lines = (run.folder / LOG).read_text(errors="replace").splitlines() if (run.folder / LOG).exists() else []
    return Outcome(FAILED, seconds, lines[-1][:500] if lines and status > 0 else f"ended by signal {-status}")


def _file_name(run: Run) -> str:
    """papermill reads braces in a name as places for parameters."""
    return f"{Path(run.name).stem}.ipynb".replace("{", "(").replace("}", ")")


def _json(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, default=str) + "\n"


def gpus() -> list[str]:
    """The CUDA devices that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    found, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:found] if named else [str(index) for index in range(found)]


@contextmanager
def _own_gpu(root: Path) -> Iterator[dict[str, str]]:
    """The environment for a run that is to see one GPU: another than the runs beside it, while they go round."""
    if len(visible := gpus()) < 2:
        yield {}
        return
    for slot in count():
        lock = FileLock(root / LOCKS / f"{socket.gethostname()}-slot-{slot}", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    try:
        yield {"CUDA_VISIBLE_DEVICES": visible[slot % len(visible)]}
    finally:
        lock.release()
