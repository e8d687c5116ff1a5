"""What the training loop needs to know about a problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import motion
from ..nets import FamilyArchitecture
from .clips import find_clips
from .distributed import ProcessGroup
from .examples import Cache, Material, Tensors, prepare_examples, write_missing
from .settings import Data


class Task(nn.Module, ABC):
    """A network with its data and losses. The loop trains every parameter in here that requires a gradient."""

    network: nn.Module  # what a checkpoint holds
    design: FamilyArchitecture
    # Takes a random sample from an example's file: tensors in tuples, with no batch dimension.
    # It goes to the loader's workers, so it must pickle.
    draw: Callable[[Path, Random], Any]

    def recipe(self) -> str:
        """The cache key: all that `prepare` depends on. Tasks with the same recipe share their examples."""
        raise NotImplementedError

    def prepare(self, material: Material) -> Tensors:
        """What to store for one example of a masked clip. It runs once, on the CPU."""
        raise NotImplementedError

    def sources(self, data: Data) -> tuple[Sequence[Any], Sequence[Any]]:
        """What to train on, and what to validate on. It checks the data and writes nothing."""
        motion.find_estimator(data.flow)
        return find_clips(data, self.design.frames)

    def examples(
        self, sources: Sequence[Any], indices: range, data: Data, cache: Cache, group: ProcessGroup, *, progress: bool
    ) -> list[Path]:
        """The files of the examples `indices`, from one of the two lists of `sources`."""
        return prepare_examples(sources, indices, data, cache, self.prepare, self.recipe(), group, progress=progress)

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Tensor]:
        """The terms of the loss for a batch of samples, each with its weight applied."""

    @abstractmethod
    def score(self, batch: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The scores (B,) of a batch, and pictures (3, H, W) of its first sample to show side by side."""


class Source(NamedTuple):
    identity: str  # changes whenever the example would
    make: Callable[[], Tensors]


class ListedTask(Task):
    """A task that has no masked clips: each of its `sources` is a `Source` of one example."""

    def examples(
        self,
        sources: Sequence[Source],
        indices: range,
        data: Data,
        cache: Cache,
        group: ProcessGroup,
        *,
        progress: bool,
    ) -> list[Path]:
        files = [cache.path("example", source.identity) for source in sources]
        return write_missing(files, lambda number: sources[number].make(), cache, group, progress=progress)


def recolour(pictures: Tensor, random: Random) -> Tensor:
    """Pictures (N, 3, H, W) of one scene in other colours or none, lighter or darker, and not all quite alike."""
    pictures = pictures[:, random.sample(range(3), 3)]
    if random.random() < 0.25:
        pictures = pictures.mean(1, keepdim=True).expand_as(pictures)
    exposure, spread = random.uniform(-0.7, 0.4), random.choice([0, 0, 0.1])
    gains = torch.tensor([math.exp(exposure + random.gauss(0, spread)) for _ in pictures])
    return (pictures * gains.view(-1, 1, 1, 1)).clamp_max(1)
