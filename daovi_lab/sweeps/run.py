"""Do a notebook's runs, each in a process and a folder of its own, on this machine or on a Dask scheduler's."""

import json
import operator
import os
import pickle
import platform
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any
from uuid import uuid4

import psutil
import torch
from filelock import FileLock, Timeout

from .._support import revision
from .._support.errors import InputError, missing_extra
from .._support.outputs import write_texts
from .._support.parameters import Figures, recorded_in
from .._support.threads import available_cores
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


def execute(run: Run, cores: int | None = None, stop: Event | None = None) -> Outcome:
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
        environment = {"JUPYTER_PREFER_ENV_PATH": "1"} | ({"OMP_NUM_THREADS": str(cores)} if cores else {}) | gpu
        outcome = _papermill(run, environment, stop or Event())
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


def _papermill(run: Run, environment: Mapping[str, str], stop: Event) -> Outcome:
    wanted = FileLock(run.root / LOCKS / f"wanted-{uuid4().hex}")  # the notebook's process ends once this is free
    command = [sys.executable, "-m", "daovi_lab._support.notebooks", _file_name(run), str(run.cwd), wanted.lock_file]
    began, limit = time.monotonic(), 60 * (run.timeout or float("inf"))
    with wanted, (run.folder / LOG).open("wb") as log:
        # In a session of its own, Ctrl-C does not reach it, and so cannot pass for a failure of the notebook.
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=run.folder,
            env={**os.environ, **environment},
            start_new_session=True,
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(json.dumps(run.parameters, default=str).encode())
        while process.poll() is None and time.monotonic() - began < limit and not stop.wait(_TICK):
            pass
        status, seconds = process.returncode, round(time.monotonic() - began, 1)
    process.wait()
    Path(wanted.lock_file).unlink(missing_ok=True)
    if status == 0:
        return Outcome(DONE, seconds, figures=recorded_in(json.loads((run.folder / _file_name(run)).read_bytes())))
    if stop.is_set():
        return Outcome(PENDING, error="unfinished")
    if status is None:
        return Outcome(TIMED_OUT, seconds, f"stopped after {run.timeout:g} min")
    lines = (run.folder / LOG).read_text(errors="replace").splitlines()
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


BYTES_A_WORKER = 2e9
CONNECT_SECONDS = 10

Workers = Callable[[Sequence[Run]], Iterator[tuple[Run, Outcome]]]  # yields each run as it ends


def default_workers(runs: Sequence[Run]) -> int:
    """A worker for each GPU, or else as many as the cores and the memory hold."""
    if (found := gpus()) and any(run.parameters.get("device") != "cpu" for run in runs):
        return len(found)
    threads = max((value for run in runs if isinstance(value := run.parameters.get("threads"), int)), default=1)
    by_cores = available_cores() // max(threads, 1)
    by_memory = int(psutil.virtual_memory().available / BYTES_A_WORKER)
    return max(min(by_cores, by_memory), 1)


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    stop, cores = Event(), max(available_cores() // count, 1)

    def work(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        futures = {pool.submit(_attempt, run, cores, stop): run for run in runs}
        return ((futures[future], future.result()) for future in as_completed(futures))

    pool = ThreadPoolExecutor(count)
    try:
        yield work
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop.set()
        pool.shutdown()


@contextmanager
def dask_workers(address: str, say: Callable[[str], object]) -> Iterator[Workers]:
    """The scheduler gives a dead worker's run to another, and waits for one if there is none."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError):
        raise InputError(f"no Dask scheduler answers at {address}") from None

    def work(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        if runs and not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        futures = {}
        for number, run in enumerate(runs):
            # Only a worker unpickles it. The scheduler would answer no one while it imported torch to do so.
            job = client.submit(pickle.loads, pickle.dumps(partial(_until_cancelled, run)), pure=False)
            futures[client.submit(operator.call, job, pure=False, priority=-number)] = run
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except Exception as error:  # such as a run that has killed several workers, or a lost scheduler
                yield futures[future], Outcome(FAILED, error=f"{type(error).__name__}: {error}"[:500])

    with client:
        yield work


class _Cancelled(Event):
    """Is set once the scheduler no longer wants the task that made it, as after Ctrl-C. Dask would let it run on."""

    def __init__(self) -> None:
        from distributed import get_worker

        super().__init__()
        self._task = get_worker().state.tasks[get_worker().get_current_task()]

    def wait(self, timeout: float | None = None) -> bool:
        if self._task.state == "cancelled":
            self.set()
        return super().wait(timeout)


def _until_cancelled(run: Run) -> Outcome:
    return _attempt(run, None, _Cancelled())


def _attempt(run: Run, cores: int | None, stop: Event) -> Outcome:
    """A run that cannot even be set up fails alone too."""
    try:
        return execute(run, cores, stop)
    except (InputError, OSError) as error:
        return Outcome(FAILED, error=str(error))
