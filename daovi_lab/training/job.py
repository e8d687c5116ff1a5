"""A whole training job: from settings to a checkpoint."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from .._support.errors import InputError
from .._support.outputs import locked, resolved
from .distributed import ProcessGroup, init_distributed
from .examples import Cache
from .loop import fit
from .presets import choose_settings
from .run_folder import Record, RunFolder, began_as
from .settings import TrainSettings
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


def settings_for(
    output: Path, preset: str | None, file: str | os.PathLike[str] | None, changes: Mapping[str, Any]
) -> TrainSettings:
    """`choose`, for a run in the folder `output`. A run that is there keeps the presets that it began with."""
    return choose_settings(preset, file, changes, version_1=began_as(resolved(output)) == 1)


def prepare_data(
    task: Task, run: RunFolder, group: ProcessGroup, *, progress: bool = False
) -> tuple[list[Path], list[Path]]:
    """Check the data, begin the run, and return the files of the training and the validation examples."""
    settings, data = run.settings, run.settings.data
    training, validation = task.sources(data)
    group.barrier()
    if group.is_main:
        run.begin()
    cache = Cache((settings.cache or run.folder / "cache").expanduser(), shared=settings.cache is not None)
    numbers = range(data.examples + data.validation_examples)
    return (
        task.examples(training, numbers[: data.examples], data, cache, group, progress=progress),
        task.examples(validation, numbers[data.examples :], data, cache, group, progress=progress),
    )


def train_with(
    output: Path,
    settings: TrainSettings,
    make: Callable[[TrainSettings], Task],
    report: Callable[[Record], object] | None = None,
    *,
    progress: bool = False,
) -> Trained:
    """`train`, with the settings already chosen. Everything that can be checked is, before anything is written."""
    with init_distributed(settings.device) as group, torch.random.fork_rng([]), ExitStack() as lock:
        if settings.batch % group.size:
            raise InputError(f"a batch of {settings.batch} cannot be shared equally among {group.size} processes")
        if settings.cuda_graph and (group.device.type != "cuda" or group.size > 1):
            raise InputError("cuda_graph needs one process on one CUDA device")
        if group.is_main:
            lock.enter_context(locked(output))
        torch.manual_seed(settings.seed)
        run, task = RunFolder(resolved(output), settings), make(settings)
        progress = progress and group.is_main
        examples, held_out = prepare_data(task, run, group, progress=progress)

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

            fit(task, examples, held_out, run, group, show)
        return Trained(run.checkpoint, run.records() if group.is_main else [])
