"""The processes that train together: one, or as many as torchrun started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import torch
import torch.distributed as dist

from .._support.devices import best_device, usable_device


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among them."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes to the run's folder."""
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """The items that this process takes."""
        return items[self.rank :: self.size]

    def mean(self, values: Sequence[float]) -> list[float]:
        """Each value's mean over the processes. Decisions that all must take alike are made on these."""
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return (total / self.size).tolist()

    def barrier(self) -> None:
        """Wait until every process has come this far."""
        self.mean([0])


@contextmanager
def init_distributed(device_name: str) -> Iterator[ProcessGroup]:
    """Join the other processes, if there are any, with a GPU to each."""
    device_name = best_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(usable_device(device_name))
        return
    device = usable_device(f"cuda:{os.environ['LOCAL_RANK']}" if device_name == "cuda" else device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # One process may prepare examples for hours after another has finished its share.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    try:
        yield ProcessGroup(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
