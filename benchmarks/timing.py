"""Time and peak memory. Linux and macOS."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cv2
import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Run from a small process: a child's peak memory counts from that of its parent.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def timed(job: Callable[[], object], repeats: int = 1) -> float:
    """The median seconds that a job takes."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def operations(job: Callable[[], object]) -> tuple[int, int]:
    """How many tensor operations a job makes, views aside, and how many calls of OpenCV."""
    count, calls, threads = 0, 0, torch.get_num_threads()

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            nonlocal count
            count += not operation.is_view
            return operation(*arguments, **keywords or {})

    def count_opencv(_: object, event: str, function: Any) -> None:
        nonlocal calls
        calls += event == "c_call" and getattr(cv2, function.__name__, None) is function

    torch.set_num_threads(1)  # so that all of the work stays in this thread
    sys.setprofile(count_opencv)
    with Counter():
        job()
    sys.setprofile(None)
    torch.set_num_threads(threads)
    return count, calls


def command(*words: object, repeats: int = 1) -> tuple[float, float]:
    """The seconds and the peak gigabytes of `daovi-lab`, start-up included."""
    return measured([sys.executable, "-m", "daovi_lab", *words], repeats)


def measured(program: Iterable[object], repeats: int = 1) -> tuple[float, float]:
    """The seconds that a program takes, and the peak gigabytes of its largest process."""
    line = [sys.executable, "-c", PEAK_MEMORY, *map(str, program)]
    peaks = []
    seconds = timed(lambda: peaks.append(int(subprocess.check_output(line))), repeats)
    return seconds, max(peaks) / 1e9


class Row(NamedTuple):
    """Some work, beside a `reference` of so many seconds that was timed in the same run."""

    work: str
    seconds: float
    reference: float
    unit: str
    gigabytes: float | None = None

    def __str__(self) -> str:
        ratio = f"{float(f'{self.seconds / self.reference:.3g}'):g}× {self.unit} ({_shown(self.reference)})"
        memory = f"{self.gigabytes:.2f} GB" if self.gigabytes else ""
        return f"| {self.work} | {_shown(self.seconds)} | {ratio} | {memory} |"


def _shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
