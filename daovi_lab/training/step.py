"""One training step: the gradients of a batch, and the update of the weights."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..nets.odafp import PropagationBranch
from .acceleration import CudaGraph, compile_parts
from .batches import ProcessGroup, map_tensors
from .examples import Task
from .muon import Muon
from .settings import TrainSettings

WARM_UP = 0.03  # of the budget, under the cosine schedule
GRADIENT = "gradient"  # the name of the gradient's norm, among the terms of the loss


def learning_rate(settings: TrainSettings, spent: float) -> float:
    """The rate once the share `spent` of the budget is gone: constant, or a linear warm-up and half a cosine."""
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * min(0.1 + spent / WARM_UP, (1 + math.cos(math.pi * spent)) / 2)


def parameter_groups(task: Task, settings: TrainSettings) -> list[dict[str, Any]]:
    """The trained parameters, grouped by their `share` of the learning rate.

    ODAFP's branches are applied again at every frame, so noise in their weights compounds along a clip.
    """
    branches = (module for module in task.modules() if isinstance(module, PropagationBranch))
    recurrent = {parameter for branch in branches for parameter in branch.parameters()}
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in task.parameters():
        if parameter.requires_grad:
            groups.setdefault(settings.recurrent_rate if parameter in recurrent else 1, []).append(parameter)
    return [{"params": parameters, "share": share} for share, parameters in groups.items()]


def mixed_precision(settings: TrainSettings, device: torch.device) -> torch.autocast:
    """Inside this context, convolutions and matrix products use bfloat16 if the settings say so."""
    enabled = settings.precision == "bfloat16"
    if settings.precision == "auto":
        enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled)


class Step:
    """Call `gradients` and then `update`. Neither waits for the device."""

    def __init__(self, task: Task, settings: TrainSettings, group: ProcessGroup) -> None:
        self.task, self.settings, self.device = task.to(group.device).train(), settings, group.device
        self.samples = settings.batch // group.size  # in this process's part of a batch
        self.micro_batch = settings.at_once or self.samples  # samples in one forward pass
        self.model = DistributedDataParallel(task) if group.size > 1 else task

        optimiser = Muon if settings.optimiser == "muon" else torch.optim.Adam
        recordable: dict[str, Any] = {"capturable": True, "fused": True} if settings.cuda_graph else {}
        self.optimiser = optimiser(
            parameter_groups(task, settings), settings.learning_rate, settings.betas, **recordable
        )
        self.gradients: Callable[[Any], dict[str, Tensor]] = self._gradients
        self._update: Callable[[Any], None] = self._apply
        if settings.compile:
            compile_parts(task.network)
        if settings.cuda_graph:
            self.stream = torch.cuda.Stream()
            self.gradients, self._update = CudaGraph(self._gradients, self.stream), CudaGraph(self._apply, self.stream)

    def _gradients(self, batch: Any) -> dict[str, Tensor]:
        """Back-propagate a batch, one micro-batch at a time. Returns each term of the loss, and the `GRADIENT`."""
        self.optimiser.zero_grad(set_to_none=False)
        totals: dict[str, Tensor] = {}
        for first in range(0, self.samples, self.micro_batch):
            last = min(first + self.micro_batch, self.samples)
            weight = (last - first) / self.samples
            # Processes average their gradients only once, after the last micro-batch.
            delay = isinstance(self.model, DistributedDataParallel) and last < self.samples
            with self.model.no_sync() if delay else nullcontext():  # type: ignore[operator]
                with mixed_precision(self.settings, self.device):
                    terms = self.model(map_tensors(itemgetter(slice(first, last)), batch))
                (weight * torch.stack(list(terms.values())).sum()).backward()
            totals = {name: totals.get(name, 0) + weight * term.detach() for name, term in terms.items()}

        # A network and its discriminator are clipped separately.
        limit = self.settings.clip_norm or math.inf
        norms = [nn.utils.clip_grad_norm_(part.parameters(), limit) for part in self.task.children()]
        return totals | {GRADIENT: torch.stack([norm.to(self.device) for norm in norms]).sum()}

    def update(self, rate: float) -> None:
        """Move the weights along the last gradients, at this learning rate."""
        # A CUDA graph repeats its operations exactly, so a value that changes must come to it as a tensor.
        self._update(torch.full((), rate, device=self.device) if self.settings.cuda_graph else rate)

    def _apply(self, rate: float | Tensor) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.optimiser.step()
