"""What the training loop needs to know about a problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from torch import Tensor, nn

from ..nets import Architecture
from .examples import Material, Tensors


class Task(nn.Module, ABC):
    """A network with its data and losses. The loop trains every parameter in here that requires a gradient."""

    network: nn.Module  # what a checkpoint holds
    design: Architecture
    # Takes a random sample from an example's file: tensors in tuples, with no batch dimension.
    # It goes to the loader's workers, so it must pickle.
    draw: Callable[[Path, Random], Any]

    @abstractmethod
    def recipe(self) -> str:
        """All that `prepare` depends on. Tasks with the same recipe share their examples."""

    @abstractmethod
    def prepare(self, material: Material) -> Tensors:
        """What to store for one example. It runs once, on the CPU."""

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Tensor]:
        """The terms of the loss for a batch of samples, each with its weight applied."""

    @abstractmethod
    def score(self, batch: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The scores (B,) of a batch, and pictures (3, H, W) of its first sample to show side by side."""
