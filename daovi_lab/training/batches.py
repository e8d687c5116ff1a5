"""The stream of batches. Sample n is the same in every run with the same seed, so resuming loses nothing."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from .._support.errors import InputError
from .._support.threads import available_cores
from .distributed import ProcessGroup
from .settings import TrainSettings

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
