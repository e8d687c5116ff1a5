"""The training loop, for any task, device and number of processes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._support.errors import InputError
from .batches import Samples, passes_of, training_batches, validation_batches
from .muon import Muon
from .run_folder import Record, RunFolder
from .settings import TrainSettings
from .task import Task
from .team import Team

WARM_UP = 0.03  # of the budget, under the cosine schedule
PICTURE_ROWS = 4


def fit(
    task: Task,
    examples: Sequence[Path],
    held_out: Sequence[Path],
    run: RunFolder,
    team: Team,
    report: Callable[[Record], object] = lambda _: None,
) -> None:
    """Train `task` until the budget of `run` is spent, from its last state if it has one."""
    settings = run.settings
    parameters = [parameter for parameter in task.to(team.device).train().parameters() if parameter.requires_grad]
    optimiser = (Muon if settings.optimiser == "muon" else torch.optim.Adam)(
        parameters, settings.learning_rate, settings.betas
    )
    step, seconds = run.restore(task, optimiser)
    shared = DistributedDataParallel(task) if team.size > 1 else task
    batches = training_batches(Samples(examples, task.draw, settings.seed), settings, team, step)
    saved_at = seconds

    def log(record: Record) -> None:
        if team.leads:
            run.add(record)
            report(record)

    def check() -> None:
        scores, picture = validate(task, held_out, team)
        _check_finite({f"the validation's {name}": value for name, value in scores.items()}, step, run)
        log({"step": step, "validation": scores, "picture": run.add_picture(picture, step)})

    if team.leads:
        run.rewind(step)
    if team.leads and step == 0 and settings.validate_untrained:
        check()
    while (spent := _spent(settings, step, seconds)) < 1:
        began, rate = time.perf_counter(), _learning_rate(settings, spent)
        saving = team.leads and (step == 0 or seconds - saved_at >= settings.save_every)
        # A pass moves the buffers, such as spectral norm's, and a resumed run will make this pass again.
        buffers = {name: buffer.clone() for name, buffer in task.named_buffers() if saving}
        optimiser.zero_grad()
        terms = _add_gradients(shared, batches, settings, team)
        norms = [
            nn.utils.clip_grad_norm_(part.parameters(), settings.clip_norm or math.inf) for part in task.children()
        ]
        _check_finite({f"the {name} loss": value for name, value in terms.items()}, step, run)
        _check_finite({"the gradient": float(sum(norms))}, step, run)
        # These weights have just given a finite loss, so they are safe to keep. The next ones may not be.
        if saving:
            run.save(task, optimiser, step, seconds, buffers)
            saved_at = seconds
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()

        step, seconds = step + 1, seconds + team.mean([time.perf_counter() - began])[0]
        spent = min(_spent(settings, step, seconds), 1)
        log({"step": step, "seconds": round(seconds, 2), "spent": spent, "learning_rate": rate, "loss": terms})
        if team.leads and (step % settings.validate_every == 0 or spent == 1):
            check()
    if team.leads and step:
        run.save(task, optimiser, step, seconds, {})


def _spent(settings: TrainSettings, step: int, seconds: float) -> float:
    """The share of the budget that is gone."""
    return max(step / (settings.steps or math.inf), seconds / 60 / (settings.minutes or math.inf))


def _learning_rate(settings: TrainSettings, spent: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * min(0.1 + spent / WARM_UP, (1 + math.cos(math.pi * spent)) / 2)


def _add_gradients(task: nn.Module, batches: Iterator[Any], settings: TrainSettings, team: Team) -> dict[str, float]:
    """Back-propagate one batch, in as many passes as it takes. Returns the mean of each term of the loss."""
    passes, totals = passes_of(settings, team), defaultdict[str, float](float)
    on_gpu = team.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    mixed = on_gpu if settings.precision == "auto" else settings.precision == "bfloat16"
    for places in passes:
        batch, share = next(batches), len(places) * team.size / settings.batch
        alone = isinstance(task, DistributedDataParallel) and places != passes[-1]
        with task.no_sync() if alone else nullcontext():  # type: ignore[operator]
            with torch.autocast(team.device.type, torch.bfloat16, mixed):
                terms = task(batch)
            (share * torch.stack(list(terms.values())).sum()).backward()
        for name, term in terms.items():
            totals[name] += share * float(term.detach())
    return dict(zip(totals, team.mean(list(totals.values())), strict=True))


def _check_finite(values: dict[str, float], step: int, run: RunFolder) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            kept = f"{run.checkpoint} holds the last good weights" if run.checkpoint.exists() else "nothing was saved"
            raise InputError(f"{name} became {value} after {step} steps; {kept}. Try a lower learning_rate")


@torch.no_grad()
def validate(task: Task, examples: Sequence[Path], team: Team) -> tuple[dict[str, float], torch.Tensor]:
    """The mean of each score over samples of the `examples`, and a picture (3, H, W) of the first few."""
    task.eval()
    scores, rows = defaultdict[str, list[float]](list), list[torch.Tensor]()
    for batch in validation_batches(examples, task.draw, team):
        found, pictures = task.score(batch)
        for name, value in found.items():
            scores[name].append(float(value))
        if len(rows) < PICTURE_ROWS:
            rows.append(torch.cat(pictures, -1))
    task.train()
    return {name: sum(values) / len(values) for name, values in scores.items()}, torch.cat(rows, -2)
