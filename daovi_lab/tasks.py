"""Train any of the package's networks: choose its task, and hand that to the training loop."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import nets
from ._support.errors import InputError
from .nets.checkpoints import has_plugins, weights_to_start_from
from .nets.plugins import modification, modified
from .removal.blend_training import BlendTask
from .removal.fill import fill_steadily
from .stereo.pair_task import PairTask
from .stereo.rig_task import RigTask
from .training import CompletionTask, InpaintingTask, Task, Trained, TrainSettings, settings_for, train_with
from .training.inpainting import ReconstructionTask
from .training.plugins import check_plugins, own_losses
from .training.run_folder import Record


def train(
    output: str | os.PathLike[str],
    preset: str | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    task: Callable[[TrainSettings], Task] | None = None,
    report: Callable[[Record], object] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Trained:
    """Train a network in the folder `output`, or resume the run that is there.

    `settings` and the YAML `file` change the `preset`. `task` makes a task of your own from the settings,
    and `report` is called with each line of the log.
    """
    chosen = settings_for(Path(output), preset, file, settings)
    return train_with(Path(output), chosen, task or make_task, report, progress=progress)


def make_task(settings: TrainSettings) -> Task:
    """`build_task`, once the user's plug-ins have passed a trial."""
    check_plugins(settings, build_task)
    return build_task(settings)


def build_task(settings: TrainSettings) -> Task:
    """The task for the network that the settings name, with its first weights and the user's plug-ins."""
    design, network, modify = settings.model, nets.build(settings.model), modification(settings.plugins)
    if isinstance(network, nets.Inpainter):
        nets.initialise_by_name(network, settings.seed)
        torch.manual_seed(settings.seed)  # for a discriminator, and for what the plug-ins add
    if settings.start:
        if modify and ("network" in settings.plugins or has_plugins(settings.start)):  # it has their weights too
            weights = nets.load_network(settings.start, modify).state_dict()
            network, modify = modified(network, modify), None
        else:
            weights = weights_to_start_from(settings.start, network)
        needed = network.state_dict()
        given = [f"{name}." for name in ("flow_completion", "depth_completion") if getattr(settings, name)]
        for name in (name for name in needed if not name.startswith(tuple(given))):
            if name not in weights or weights[name].shape != needed[name].shape:
                raise InputError(f"{settings.start} is another model than this run's: it has no weights for {name}")
            needed[name] = weights[name]
        network.load_state_dict(needed)
    if isinstance(network, nets.Completion) and isinstance(design, nets.CompletionArchitecture):
        return CompletionTask(network, design)
    if isinstance(network, nets.RigMethod) and isinstance(design, nets.RigArchitecture):
        return RigTask(network, design)
    if isinstance(network, nets.Raft) and isinstance(design, nets.PairArchitecture):
        return PairTask(network, design)
    assert isinstance(network, nets.Inpainter)
    for part, path in (
        (network.flow_completion, settings.flow_completion),
        (network.depth_completion, settings.depth_completion),
    ):
        if part and path:
            part.load_state_dict(nets.load_completion(path, part.field).state_dict())
    network = modified(network, modify)
    task: ReconstructionTask
    if isinstance(network, nets.BlendNet):
        task = BlendTask(network, settings.loss, settings.discriminator_width)
    else:
        task = InpaintingTask(network, settings.loss, settings.data, settings.discriminator_width)
        task.fill = fill_steadily if settings.data.steady_fill else None
    task.own_losses = own_losses(settings.plugins)
    return task
