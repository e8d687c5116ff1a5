"""The stream of batches, shared among processes. Sample n depends only on the seed, so resuming loses nothing."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from .._support.devices import best_device, usable_device
from .._support.errors import InputError
from .._support.threads import available_cores
from .settings import TrainSettings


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


VALIDATION_DRAWS = 4  # from each example
MAX_WORKERS = 8


@dataclass(frozen=True)
class Samples(Dataset[Any]):
    """An endless sequence that goes through the examples in a new order in each epoch."""

    examples: Sequence[Path]
    draw: Callable[[Path, Random], Any]
    seed: int

    def __getitem__(self, index: int) -> Any:
        epoch, place = divmod(index, len(self.examples))
        example = self.examples[_order(len(self.examples), self.seed, epoch)[place]]
        try:
            return self.draw(example, Random(f"{self.seed} {index}"))
        except SafetensorError:
            raise InputError(f"{example} is damaged: delete it, and it will be made again") from None


@lru_cache(maxsize=2)
def _order(examples: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} turn {epoch}").sample(range(examples), examples)


def training_batches(samples: Samples, settings: TrainSettings, group: ProcessGroup, first_step: int) -> Iterator[Any]:
    """This process's part of each batch from `first_step` on, on its device. For a GPU, workers read ahead."""
    on_gpu = group.device.type == "cuda"
    places = group.share(range(settings.batch))
    indices = ([step * settings.batch + place for place in places] for step in count(first_step))
    workers = settings.workers
    if workers is None:
        cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(MAX_WORKERS, cores) if on_gpu else 0
    # Workers that start afresh would run a user's script again, unless it has a `__main__` guard.
    start = "fork" if workers and sys.platform == "linux" else None
    loader = DataLoader(
        samples, batch_sampler=indices, num_workers=workers, pin_memory=on_gpu, multiprocessing_context=start
    )
    return (to_device(batch, group.device) for batch in loader)


def validation_batches(
    examples: Sequence[Path], draw: Callable[[Path, Random], Any], device: torch.device
) -> Iterator[Any]:
    """The same samples every time, one to a batch."""
    samples = Samples(examples, draw, 0)
    return (to_device(default_collate([samples[i]]), device) for i in range(VALIDATION_DRAWS * len(examples)))


def to_device(batch: Any, device: torch.device) -> Any:
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)


def map_tensors(function: Callable[..., Tensor], *batches: Any) -> Any:
    """Apply `function` to the tensors of one batch, or of several with the same structure: tensors in tuples."""
    first = batches[0]
    if isinstance(first, Tensor):
        return function(*batches)
    parts = [map_tensors(function, *same) for same in zip(*batches, strict=True)]
    return first._make(parts) if hasattr(first, "_make") else parts
