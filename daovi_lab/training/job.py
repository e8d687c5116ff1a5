"""A whole training job: from settings to a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm.auto import tqdm

from . import team as teams
from .batches import passes_of
from .examples import Cache
from .loop import fit
from .run_folder import Record, RunFolder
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
