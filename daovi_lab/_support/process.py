"""What concerns the whole process: the signals that stop it, its share of cores, and its speed and memory."""

import atexit
import ctypes
import gc
import importlib
import mmap
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has one

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # glibc's names for `mallopt`
_HUGE_HEAP = 900 << 20  # bytes
# Idle threads would keep the encoder off its cores.
_NO_SPINNING = {"OMP_WAIT_POLICY": "passive"} | {
    f"OPENCV_THREAD_POOL_ACTIVE_WAIT_{who}": "0" for who in ("MAIN", "WORKER")
}

_process_is_ours = False
_needs_teardown = True


@contextmanager
def interrupts_delayed() -> Iterator[None]:
    """Hold back Ctrl-C and the `ENDING_SIGNALS` until the block has ended. Only the main thread receives signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, *ENDING_SIGNALS)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def allotted_cores() -> int | None:
    """The cores that Slurm gave this job. Not every cluster enforces them, and the libraries would take them all."""
    shares = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"))
    return next((int(share) for share in shares if share.isdecimal()), None)


def thread_limits(cores: int) -> dict[str, str]:
    """The environment in which torch, BLAS and OpenCV use this many cores. They read it when they are imported."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), str(cores))


def keep_to_allotted_cores() -> None:
    """Call it before torch is imported. A limit that the user has set stays."""
    if cores := allotted_cores():
        for variable, setting in thread_limits(cores).items():
            os.environ.setdefault(variable, setting)


def tune_for_video() -> None:
    """Save a tenth of a job's time. Call it before torch is imported.

    It changes the whole process, so only the command calls it, and never a user's program or a notebook's kernel.
    """
    global _process_is_ours
    _process_is_ours = True
    for variable, setting in _NO_SPINNING.items():
        os.environ.setdefault(variable, setting)
    if _GLIBC:
        _tune_heap(_GLIBC)
    # Python would otherwise look through torch's objects for garbage while importing it, and again later.
    gc.disable()
    importlib.import_module("torch")
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)


def _tune_heap(glibc: ctypes.CDLL) -> None:
    """Reuse freed memory, in place of asking the system for new pages each time, and ask for huge pages."""
    settings = {_ARENA_MAX: 1, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 2 * _HUGE_HEAP, _TOP_PAD: _HUGE_HEAP}
    for name, value in settings.items():
        glibc.mallopt(name, value)
    glibc.sbrk.restype = ctypes.c_size_t
    start = -(-glibc.sbrk(0) // mmap.PAGESIZE) * mmap.PAGESIZE
    bytes(16 << 20)  # makes the heap grow by its pad, which takes no memory until it is used
    glibc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(glibc.sbrk(0) - start, 0)), mmap.MADV_HUGEPAGE)
    glibc.mallopt(_TOP_PAD, 1 << 20)


def spare_teardown() -> None:
    """Say that the command's work is done, and that all of its files are closed."""
    global _needs_teardown
    _needs_teardown = False


def leave_if_spared() -> None:
    """After `spare_teardown`, end the process now. Freeing torch's objects one by one takes a third of a second."""
    if not _needs_teardown:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def give_back_memory() -> None:
    """After `tune_for_video`, return the gaps in the heap to the system. Over a long clip they would add up."""
    if _GLIBC and _process_is_ours:
        _GLIBC.malloc_trim(0)
