"""Train many small runs on one GPU at once. So far it has run only on a CPU, without graphs.

    python scripts/train_side_by_side.py RUNS.json OUTPUT

RUNS.json maps each run's folder, under OUTPUT, to its training settings. One small network leaves most of a GPU idle.
So each run gets a CUDA graph and a stream of its own, and runs that would draw the same samples share one loader.
A run sees the same batches and takes the same steps as under `daovi-lab train`. It is not saved until its end.
"""

import json
import multiprocessing
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # hardware queues, so that streams do not share one

import torch

from daovi_lab._support.devices import best_device, usable_device
from daovi_lab._support.threads import available_cores
from daovi_lab.tasks import make_task
from daovi_lab.training import Task, TrainSettings
from daovi_lab.training.batches import ProcessGroup, Samples, training_batches
from daovi_lab.training.loop import prepare_data, validate
from daovi_lab.training.run_folder import RunFolder
from daovi_lab.training.step import Step, learning_rate

LOG_EVERY = 100  # steps
MAX_RUNS = 32  # torch has this many streams, and two graphs on one stream would share its workspace


class Run:
    def __init__(self, folder: RunFolder, task: Task, group: ProcessGroup) -> None:
        self.folder, self.task, self.device = folder, task, group.device
        self.examples, self.held_out = prepare_data(task, folder, group)
        on_gpu = group.device.type == "cuda"
        self.step = Step(task, folder.settings.model_copy(update={"cuda_graph": on_gpu}), group)
        self.stream = self.step.stream if on_gpu else None

    def validate(self, step: int) -> None:
        scores, picture = validate(self.task, self.held_out, self.device)
        self.folder.add({"step": step, "validation": scores, "picture": self.folder.add_picture(picture, step)})
        print(self.folder.folder, step, {name: round(value, 3) for name, value in scores.items()}, flush=True)


def prepare(folder: RunFolder) -> None:
    """Processes that do this together share the work, since each takes the missing examples in a random order."""
    torch.set_num_threads(1)
    prepare_data(make_task(folder.settings), folder, ProcessGroup())


def train(folders: list[RunFolder]) -> None:
    first = folders[0].settings
    if not first.cache or any(
        (each.settings.steps, each.settings.cache) != (first.steps, first.cache) for each in folders
    ):
        sys.exit("the runs need the same steps, and one shared cache")
    if len(folders) > MAX_RUNS:
        sys.exit(f"give at most {MAX_RUNS} runs")
    with multiprocessing.get_context("fork").Pool(cores := available_cores()) as pool:
        pool.map(prepare, [folders[0]] * cores, chunksize=1)

    group = ProcessGroup(usable_device(best_device(first.device)))
    runs = [Run(folder, make_task(folder.settings), group) for folder in folders]
    loaders, sharing = {}, []
    for run in runs:
        settings = run.folder.settings
        sharing.append(key := (tuple(run.examples), run.task.draw, settings.seed, settings.batch))
        if key not in loaders:
            loaders[key] = training_batches(Samples(run.examples, run.task.draw, settings.seed), settings, group, 0)

    began = time.perf_counter()
    batches = {key: next(loader) for key, loader in loaders.items()}
    for step in range(1, first.steps + 1):
        found = []
        wait_for(group.device)
        for run, key in zip(runs, sharing, strict=True):
            with torch.cuda.stream(run.stream) if run.stream else nullcontext():
                found.append(run.step.gradients(batches[key]))
                run.step.update(learning_rate(run.folder.settings, (step - 1) / first.steps))
        # The GPU may still be reading the last batches, so they are kept while the next ones are fetched.
        _in_use, batches = batches, {key: next(loader) for key, loader in loaders.items()}
        if step % LOG_EVERY == 0 or step in (1, first.steps):
            wait_for(group.device)
            seconds = round(time.perf_counter() - began, 2)
            print(f"step {step} after {seconds} s", flush=True)
            for run, terms in zip(runs, found, strict=True):
                loss = {name: float(term) for name, term in terms.items() if name != "gradient"}
                run.folder.add({"step": step, "seconds": seconds, "spent": step / first.steps, "loss": loss})
    for run in runs:
        run.folder.save(run.task, run.step.optimiser, first.steps, seconds, {})
    for run in runs:
        run.validate(first.steps)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


if __name__ == "__main__":
    torch.set_num_threads(1)
    listed, output = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")), Path(sys.argv[2])
    train([RunFolder(output / name, TrainSettings.checked(**settings)) for name, settings in listed.items()])
