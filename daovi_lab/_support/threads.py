"""Spread independent jobs over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from threading import Event, Thread
from typing import TypeVar, cast

import torch

Item = TypeVar("Item")
Answer = TypeVar("Answer")
MAX_WORKERS = 8  # beyond this the interpreter lock is the limit, and each worker costs memory

_unwanted: ContextVar[Event | None] = ContextVar("unwanted", default=None)


def parallel_map(job: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`[job(item) for item in items]` without gradients, one core to a job.

    The tensors of one frame are too small for torch to share an operation between cores with profit.
    """
    cores, setup = torch.get_num_threads(), partial(_start_thread, 1, _unwanted.get())

    @torch.inference_mode(torch.is_inference_mode_enabled())
    @torch.no_grad()
    def if_wanted(item: Item) -> Answer:
        _stop_if_unwanted()
        return job(item)

    try:
        with ThreadPoolExecutor(min(cores, MAX_WORKERS), initializer=setup) as pool:
            return list(pool.map(if_wanted, items))
    finally:
        torch.set_num_threads(cores)


def in_background(job: Callable[[], object]) -> Event:
    """Start a job in a thread. Setting the event ends it at its next step in `parallel_map` or `while_wanted`."""
    cores, unwanted = torch.get_num_threads(), Event()

    def run() -> None:
        _start_thread(cores, unwanted)
        with suppress(CancelledError):
            job()

    Thread(target=run, daemon=True).start()
    return unwanted


@contextmanager
def ahead(items: Iterable[Item], count: int) -> Iterator[Iterator[Item]]:
    """The items, made in another thread and up to `count` early, so that both sides of a stream have work."""
    cores, unwanted, stream, end = torch.get_num_threads(), Event(), iter(items), object()

    def fetched(pool: ThreadPoolExecutor) -> Iterator[Item]:
        coming = deque(pool.submit(next, stream, end) for _ in range(count))
        while (item := coming.popleft().result()) is not end:
            coming.append(pool.submit(next, stream, end))
            yield cast(Item, item)

    pool = ThreadPoolExecutor(1, initializer=partial(_start_thread, cores, unwanted))
    try:
        yield fetched(pool)
    finally:
        unwanted.set()
        pool.shutdown(cancel_futures=True)


def while_wanted(items: Iterable[Item]) -> Iterator[Item]:
    """The items of a long loop, between which a job in the background can be ended."""
    for item in items:
        _stop_if_unwanted()
        yield item


def _stop_if_unwanted() -> None:
    if (unwanted := _unwanted.get()) and unwanted.is_set():
        raise CancelledError


def _start_thread(cores: int, unwanted: Event | None) -> None:
    _unwanted.set(unwanted)
    torch.get_num_threads()  # a thread's first call resets its count, so that must come first
    torch.set_num_threads(cores)
    torch.set_grad_enabled(False)
