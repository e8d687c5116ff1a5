"""A whole training job: from settings to a checkpoint."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from .. import nets
from ..errors import InputError
from ..nets.checkpoints import Modify
from . import team as teams
from .batches import passes_of
from .completion import CompletionTask
from .examples import Cache
from .inpainting import InpaintingTask
from .loop import fit
from .pairs import PairTask
from .rigs import RigTask
from .run_folder import Record, RunFolder
from .settings import TrainSettings, choose
from .task import Task


@dataclass(frozen=True)
class Trained:
    """What a run left."""

    checkpoint: Path
    log: list[Record]  # empty in all but the first of several processes

    @property
    def scores(self) -> dict[str, float]:
        """Of the last validation."""
        return next((record["validation"] for record in reversed(self.log) if "validation" in record), {})

    def __str__(self) -> str:
        steps = max((record["step"] for record in self.log), default=0)
        return f"{self.checkpoint} after {steps} steps. {_described(self.scores)}"


def _described(scores: dict[str, float]) -> str:
    ours = (name for name in scores if not name.endswith("_before"))
    before = {name: f" (without the network {value:.4g})" for name, value in scores.items()}
    return "Validation: " + ", ".join(f"{name} {scores[name]:.4g}{before.get(f'{name}_before', '')}" for name in ours)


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
    return train_with(Path(output), choose(preset, file, **settings), task or make_task, report, progress=progress)


def train_with(
    output: Path,
    settings: TrainSettings,
    make: Callable[[TrainSettings], Task],
    report: Callable[[Record], object] | None = None,
    *,
    progress: bool = False,
) -> Trained:
    """`train`, with the settings already chosen. Everything that can be checked is, before anything is written."""
    data = settings.data
    with teams.join(settings.device) as team, torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        run, task = RunFolder(output.expanduser(), settings), make(settings)
        passes_of(settings, team)
        sources = task.sources(data)
        team.wait()
        if team.leads:
            run.begin()

        progress &= team.leads
        cache = Cache((settings.cache or run.folder / "cache").expanduser(), shared=settings.cache is not None)
        numbers = range(data.examples), range(data.examples, data.examples + data.validation_examples)
        examples, held_out = (
            task.examples(source, indices, data, cache, team, progress=progress)
            for source, indices in zip(sources, numbers, strict=True)
        )
        layout = "{percentage:3.0f}% {bar} {elapsed} so far, {remaining} to go{postfix}"
        with tqdm(total=1, bar_format=layout, disable=not progress, leave=False) as bar:

            def show(record: Record) -> None:
                if "loss" in record:
                    bar.set_postfix_str(f"step {record['step']}, loss {sum(record['loss'].values()):.3f}", False)
                    bar.update(record["spent"] - bar.n)
                elif progress:
                    bar.write(f"Step {record['step']}. {_described(record['validation'])}")
                if report:
                    report(record)

            fit(task, examples, held_out, run, team, show)
        return Trained(run.checkpoint, run.records() if team.leads else [])


def make_task(settings: TrainSettings, modify: Modify | None = None) -> Task:
    """The task for the network that the settings name, with its first weights. `modify` then alters the network."""
    design, network = settings.model, nets.build(settings.model)
    if settings.start:
        weights, needed = nets.load_network(settings.start).state_dict(), network.state_dict()
        given = [f"{name}." for name in ("flow_completion", "depth_completion") if getattr(settings, name)]
        for name in (name for name in needed if not name.startswith(tuple(given))):
            if name not in weights or weights[name].shape != needed[name].shape:
                raise InputError(f"{settings.start} is another model than this run's: it has no weights for {name}")
            needed[name] = weights[name]
        network.load_state_dict(needed)
    if isinstance(network, nets.Completion):
        return CompletionTask(network, design)
    if isinstance(network, nets.RigMethod):
        return RigTask(network, design)
    if isinstance(network, nets.Raft):
        return PairTask(network, design)
    assert isinstance(network, nets.Inpainter)
    for part, path in (
        (network.flow_completion, settings.flow_completion),
        (network.depth_completion, settings.depth_completion),
    ):
        if part and path:
            part.load_state_dict(nets.load_completion(path, part.field).state_dict())
    if modify:
        modify(network)
    return InpaintingTask(network, settings.loss, settings.discriminator_width)
