"""The stream of batches. Sample n is the same in every run with the same seed, so resuming loses nothing."""

import os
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
from .settings import TrainSettings
from .team import Team

VALIDATION_DRAWS = 4  # from each example


@dataclass(frozen=True)
class Samples(Dataset[Any]):
    """An endless sequence that goes through the examples in a new order each time round."""

    examples: Sequence[Path]
    draw: Callable[[Path, Random], Any]
    seed: int

    def __getitem__(self, index: int) -> Any:
        turn, place = divmod(index, len(self.examples))
        example = self.examples[_order(len(self.examples), self.seed, turn)[place]]
        try:
            return self.draw(example, Random(f"{self.seed} {index}"))
        except SafetensorError:
            raise InputError(f"{example} is damaged: delete it, and it will be made again") from None


@lru_cache(maxsize=2)
def _order(examples: int, seed: int, turn: int) -> list[int]:
    return Random(f"{seed} turn {turn}").sample(range(examples), examples)


def passes_of(settings: TrainSettings, team: Team) -> list[range]:
    """The places in a batch that this process takes in each of its passes."""
    if settings.batch % team.size:
        raise InputError(f"a batch of {settings.batch} cannot be shared equally among {team.size} processes")
    own = range(team.rank, settings.batch, team.size)
    at_once = settings.at_once or len(own)
    return [own[first : first + at_once] for first in range(0, len(own), at_once)]


def training_batches(samples: Samples, settings: TrainSettings, team: Team, first_step: int) -> Iterator[Any]:
    """This process's passes from `first_step` on, on its device. For a GPU, workers read them ahead."""
    passes, on_gpu = passes_of(settings, team), team.device.type == "cuda"
    indices = ([step * settings.batch + place for place in places] for step in count(first_step) for places in passes)
    spare = min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    workers = spare * on_gpu if settings.workers is None else settings.workers
    loader = DataLoader(samples, batch_sampler=indices, num_workers=workers, pin_memory=on_gpu)
    return (_moved(batch, team.device) for batch in loader)


def validation_batches(examples: Sequence[Path], draw: Callable[[Path, Random], Any], team: Team) -> Iterator[Any]:
    """The same samples every time, one to a batch."""
    samples = Samples(examples, draw, 0)
    return (_moved(default_collate([samples[i]]), team.device) for i in range(VALIDATION_DRAWS * len(examples)))


def _moved(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, Tensor):
        return batch.to(device, non_blocking=device.type == "cuda")
    parts = [_moved(part, device) for part in batch]
    return batch._make(parts) if hasattr(batch, "_make") else parts
