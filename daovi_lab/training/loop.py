"""The training loop, for any task, device and number of processes, and the job round it."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._support.errors import InputError
from .._support.outputs import locked, resolved
from .._support.process import interrupts_delayed
from .acceleration import choose_micro_batch
from .batches import ProcessGroup, Samples, init_distributed, training_batches, validation_batches
from .examples import Cache, Task
from .presets import choose_settings
from .run_folder import Record, RunFolder, began_as
from .settings import TrainSettings
from .step import GRADIENT, Step, learning_rate, mixed_precision
from .tensorboard import EVENTS, TensorBoardLog, check_tensorboard

PICTURE_ROWS = 4


def fit(
    task: Task,
    examples: Sequence[Path],
    held_out: Sequence[Path],
    run: RunFolder,
    group: ProcessGroup,
    report: Callable[[Record], object] = lambda _: None,
) -> None:
    """Train `task` until the budget of `run` is spent, from its last state if it has one."""
    settings, trainer = run.settings, Step(task, run.settings, group)
    step, seconds = run.restore(task, trainer.optimiser)
    batches = training_batches(Samples(examples, task.draw, settings.seed), settings, group, step)
    if settings.at_once is None:
        first, precision = next(batches), mixed_precision(settings, group.device)
        trainer.micro_batch = choose_micro_batch(task, first, trainer.samples, group.device, precision)
        batches = chain([first], batches)

    def log_validation() -> None:
        # Its few batches have another size, for which compiling again would not pay.
        with torch.compiler.set_stance("force_eager") if settings.compile else nullcontext():
            scores, picture = validate(task, held_out, group.device)
        _check_finite({f"the validation's {name}": value for name, value in scores.items()}, step, run)
        report(run.add({"step": step, "validation": scores, "picture": run.add_picture(picture, step)}))

    # A forward pass changes buffers, such as spectral normalisation's. A saved state needs them as they were before.
    buffers, saved_at = _buffers(task), seconds
    try:
        if group.is_main:
            run.rewind(step)
        if group.is_main and step == 0 and settings.validate_untrained:
            log_validation()
        while (spent := budget_spent(settings, step, seconds)) < 1:
            began, rate = time.perf_counter(), learning_rate(settings, spent)
            found = trainer.gradients(next(batches))
            values = group.mean(torch.stack(list(found.values())).tolist())  # the step's one wait for the device
            terms = dict(zip(found, values, strict=True))
            norm = terms.pop(GRADIENT)
            _check_finite(
                {f"the {name} loss": value for name, value in terms.items()} | {"the gradient": norm}, step, run
            )

            with interrupts_delayed():  # half an update could not be resumed from
                # These weights have just given a finite loss, so they are safe to keep. The next ones may not be.
                if group.is_main and (step == 0 or seconds - saved_at >= settings.save_every):
                    run.save(task, trainer.optimiser, step, seconds, buffers)
                    saved_at = seconds
                trainer.update(rate)
                step, seconds = step + 1, seconds + group.mean([time.perf_counter() - began])[0]
                buffers, spent = _buffers(task), min(budget_spent(settings, step, seconds), 1)
                record = {
                    "step": step,
                    "seconds": round(seconds, 2),
                    "spent": spent,
                    "learning_rate": rate,
                    "loss": terms,
                }
                if group.is_main:
                    run.add(record)
            if group.is_main:
                report(record)
            if group.is_main and spent < 1 and step % settings.validate_every == 0:
                log_validation()
        if group.is_main and "validation" not in run.last_record():
            log_validation()
    except KeyboardInterrupt as interrupt:
        if group.is_main and step:
            with interrupts_delayed():
                run.save(task, trainer.optimiser, step, seconds, buffers)
            interrupt.add_note(f"Training stopped after {step} steps. {run.folder} keeps them: run it again to resume.")
        raise
    if group.is_main:
        with interrupts_delayed():
            run.save(task, trainer.optimiser, step, seconds, buffers)


def budget_spent(settings: TrainSettings, step: int, seconds: float) -> float:
    """The share of the budget that is gone."""
    return max(step / (settings.steps or math.inf), seconds / 60 / (settings.minutes or math.inf))


def _buffers(task: Task) -> dict[str, Tensor]:
    return {name: buffer.clone() for name, buffer in task.named_buffers()}


def _check_finite(values: dict[str, float], step: int, run: RunFolder) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            kept = f"{run.checkpoint} holds the last good weights" if run.checkpoint.exists() else "nothing was saved"
            raise InputError(f"{name} became {value} after {step} steps; {kept}. Try a lower learning_rate")


@torch.no_grad()
def validate(task: Task, examples: Sequence[Path], device: torch.device) -> tuple[dict[str, float], Tensor]:
    """The mean of each score over samples of the `examples`, and a picture (3, H, W) of the first few."""
    task.eval()
    scores, rows = defaultdict[str, list[float]](list), list[Tensor]()
    for batch in validation_batches(examples, task.draw, device):
        found, pictures = task.score(batch)
        for name, value in found.items():
            scores[name].append(float(value))
        if len(rows) < PICTURE_ROWS:
            rows.append(torch.cat(pictures, -1))
    task.train()
    return {name: sum(values) / len(values) for name, values in scores.items()}, torch.cat(rows, -2)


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
    events: Path | None = None,
) -> Trained:
    """`train`, with the settings already chosen. Everything that can be checked is, before anything is written.

    `events` is the folder for TensorBoard, if the settings ask for it. By default it is in the run's.
    """
    if settings.tensorboard:
        check_tensorboard()
    with init_distributed(settings.device) as group, torch.random.fork_rng([]), ExitStack() as stack:
        if settings.batch % group.size:
            raise InputError(f"a batch of {settings.batch} cannot be shared equally among {group.size} processes")
        if settings.cuda_graph and (group.device.type != "cuda" or group.size > 1):
            raise InputError("cuda_graph needs one process on one CUDA device")
        if group.is_main:
            stack.enter_context(locked(output))
        torch.manual_seed(settings.seed)
        run, task = RunFolder(resolved(output), settings), make(settings)
        progress = progress and group.is_main
        examples, held_out = prepare_data(task, run, group, progress=progress)
        board = None
        if settings.tensorboard and group.is_main:
            board = stack.enter_context(closing(TensorBoardLog(run.folder, events or run.folder / EVENTS)))

        layout = "{percentage:3.0f}% {bar} {elapsed} so far, {remaining} to go{postfix}"
        with tqdm(total=1, bar_format=layout, disable=not progress, leave=False) as bar:

            def show(record: Record) -> None:
                if "loss" in record:
                    bar.set_postfix_str(f"step {record['step']}, loss {sum(record['loss'].values()):.3f}", False)
                    bar.update(record["spent"] - bar.n)
                elif progress:
                    bar.write(f"Step {record['step']}. {_described(record['validation'])}")
                if board:
                    board.update()
                if report:
                    report(record)

            fit(task, examples, held_out, run, group, show)
        if board:
            board.update()  # a finished run reports nothing
        return Trained(run.checkpoint, run.records() if group.is_main else [])
