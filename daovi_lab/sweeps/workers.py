"""Share a sweep's runs out among the cores or GPUs of this machine, or the workers of a Dask scheduler."""

import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event

import psutil

from .._support.errors import InputError, missing_extra
from .._support.launcher import Launcher
from .._support.process import thread_limits
from .._support.threads import available_cores
from .run import FAILED, Outcome, Run, execute, gpus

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
def local_workers(count: int, folder: Path) -> Iterator[Workers]:
    """`count` runs at a time of the sweep in `folder`, each with an equal share of the cores."""
    stop, limits = Event(), thread_limits(max(available_cores() // count, 1))
    idle, pool = SimpleQueue[Launcher](), ThreadPoolExecutor(count)

    def attempt(run: Run) -> Outcome:
        launcher = idle.get()
        try:
            return _attempt(run, launcher, stop)
        finally:
            idle.put(launcher)

    def work(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        futures = {pool.submit(attempt, run): run for run in runs}
        return ((futures[future], future.result()) for future in as_completed(futures))

    with ExitStack() as launchers:
        for _ in range(count):
            idle.put(launchers.enter_context(closing(Launcher(folder, limits))))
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
    with closing(Launcher(run.root, thread_limits(available_cores()))) as launcher:
        return _attempt(run, launcher, _Cancelled())


def _attempt(run: Run, launcher: Launcher, stop: Event) -> Outcome:
    """A run that cannot even be set up fails alone too."""
    try:
        return execute(run, launcher, stop)
    except (InputError, OSError) as error:
        return Outcome(FAILED, error=str(error))
