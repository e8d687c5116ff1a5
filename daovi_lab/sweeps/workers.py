"""Hand runs to workers: threads of this process, each minding a notebook, or those of a Dask scheduler."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from threading import Event

import psutil

from .._support.errors import InputError, missing_extra
from .._support.threads import available_cores
from .run import FAILED, Outcome, Run, execute, gpus

BYTES_A_WORKER = 2e9
CONNECT_SECONDS = 10

Workers = Callable[[Sequence[Run]], Iterator[tuple[Run, Outcome]]]  # yields each run as it ends


def default_count(runs: Sequence[Run]) -> int:
    """A worker for each GPU, or else as many as the cores and the memory hold."""
    if (found := gpus()) and any(run.parameters.get("device") != "cpu" for run in runs):
        return len(found)
    threads = max((value for run in runs if isinstance(value := run.parameters.get("threads"), int)), default=1)
    by_cores = available_cores() // max(threads, 1)
    by_memory = int(psutil.virtual_memory().available / BYTES_A_WORKER)
    return max(min(by_cores, by_memory), 1)


@contextmanager
def local(count: int) -> Iterator[Workers]:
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
def on_dask(address: str, say: Callable[[str], object]) -> Iterator[Workers]:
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
        futures = {client.submit(_until_cancelled, run, pure=False, priority=-n): run for n, run in enumerate(runs)}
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
