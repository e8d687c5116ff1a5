"""Run independent jobs on several cores, in the background, or ahead of their reader.

A job keeps its caller's gradient mode, and the caller keeps its own number of torch threads. For a debugger or
a profiler, set OMP_NUM_THREADS=1 or call `torch.set_num_threads(1)`: `parallel_map` then starts no thread.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Event, Lock, Thread
from typing import cast

import cv2
import torch

from .process import allotted_cores

MAX_WORKERS = 8  # beyond this the interpreter lock is the limit, and each worker costs memory
BATCH_PIXELS = 200_000  # with fewer, threads wait for that lock; more do not fit the processor's cache

_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


class _OneOpenCVThread:
    """A context in which OpenCV starts no threads: beside busy workers they triple the cost of DIS.

    The setting is the whole process's, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._usual = Lock(), 0, 1

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._usual = cv2.getNumThreads()
                cv2.setNumThreads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                cv2.setNumThreads(self._usual)


_one_opencv_thread = _OneOpenCVThread()


def available_cores() -> int:
    """torch's number of threads, or fewer if a scheduler or a container allows fewer cores.

    OpenCV's count respects both the process's affinity and its cgroup's quota.
    """
    cores = min(torch.get_num_threads(), cv2.getNumberOfCPUs())
    return min(cores, allotted_cores() or cores)


def parallel_map[Item, Answer](job: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`[job(item) for item in items]`, with one core to a job.

    The tensors of one frame are too small for torch to share an operation between cores with profit.
    """
    threads = torch.get_num_threads()
    if threads == 1:
        with _one_opencv_thread:
            return [job(item) for item in while_wanted(items)]
    workers = min(available_cores(), MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=_start_thread, initargs=(1, _cancelled.get()))
    try:
        with _one_opencv_thread, pool:
            return list(pool.map(_as_caller(job), items))
    finally:
        torch.set_num_threads(threads)  # threads that start later inherit the count that was set last


def batches(times: Sequence[int], size: tuple[int, int]) -> list[range]:
    """Frame numbers in rising order, as runs of consecutive frames that each make one batch at this size."""
    halves = math.ceil(len(times) / 2)  # a few frames still keep two cores busy
    length, runs = max(min(BATCH_PIXELS // (size[0] * size[1]), halves), 1), list[range]()
    for t in times:
        start = runs.pop().start if runs and runs[-1].stop == t and len(runs[-1]) < length else t
        runs.append(range(start, t + 1))
    return runs


def map_batches[Answer](
    job: Callable[[range], Iterable[Answer]], times: Sequence[int], size: tuple[int, int]
) -> list[Answer]:
    """`parallel_map` of a job that takes one of the `batches`, and gives an answer for each of its frames."""
    return [answer for answers in parallel_map(job, batches(times, size)) for answer in answers]


def in_background(job: Callable[[], object]) -> Event:
    """Start a job in a thread. Setting the event cancels it at its next step in `parallel_map` or `while_wanted`."""
    threads, cancelled, job = torch.get_num_threads(), Event(), _as_caller(job)

    def run() -> None:
        _start_thread(threads, cancelled)
        with suppress(CancelledError):
            job()

    Thread(target=run, daemon=True).start()
    return cancelled


@contextmanager
def ahead[Item](items: Iterable[Item], count: int) -> Iterator[Iterator[Item]]:
    """Prefetch: the items, made in another thread and up to `count` early, so that both sides of a stream have work."""
    cancelled, stream, end = Event(), iter(items), object()
    pool = ThreadPoolExecutor(1, initializer=_start_thread, initargs=(torch.get_num_threads(), cancelled))
    fetch = _as_caller(lambda: next(stream, end))

    def fetched() -> Iterator[Item]:
        coming = deque(pool.submit(fetch) for _ in range(count))
        while (item := coming.popleft().result()) is not end:
            coming.append(pool.submit(fetch))
            yield cast(Item, item)

    try:
        yield fetched()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def prefetched[Item](items: Iterable[Item], count: int) -> Iterator[Item]:
    """`ahead` for a stream that may be dropped half way, which ends its thread."""
    with ahead(items, count) as stream:
        yield from stream


def while_wanted[Item](items: Iterable[Item]) -> Iterator[Item]:
    """The items of a long loop, between which a job in the background can be cancelled."""
    for item in items:
        _stop_if_cancelled()
        yield item


def _stop_if_cancelled() -> None:
    cancelled = _cancelled.get()
    if cancelled and cancelled.is_set():
        raise CancelledError


def _start_thread(threads: int, cancelled: Event | None) -> None:
    _cancelled.set(cancelled)
    torch.get_num_threads()  # a thread's first call resets its count, so that must come first
    torch.set_num_threads(threads)


def _as_caller[**Arguments, Answer](job: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The job, to be run in another thread in the gradient mode that this thread has now."""
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        _stop_if_cancelled()
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return job(*arguments, **keywords)

    return run
