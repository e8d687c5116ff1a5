"""Spread independent jobs over the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Answer = TypeVar("Answer")
MAX_WORKERS = 8  # beyond this the interpreter lock is the limit, and each worker costs memory


def parallel_map(job: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`[job(item) for item in items]` without gradients, one core to a job.

    The tensors of one frame are too small for torch to share an operation between cores with profit.
    """
    cores = torch.get_num_threads()

    def start_worker() -> None:
        torch.get_num_threads()  # a thread's first call resets its count, so that must come first
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)

    try:
        with ThreadPoolExecutor(min(cores, MAX_WORKERS), initializer=start_worker) as pool:
            return list(pool.map(job, items))
    finally:
        torch.set_num_threads(cores)
