"""Does a GPU give the CPU's results, and how fast does it train? This is `daovi-lab check-device`."""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from .. import masks, media, scenes, stereo
from .._support.devices import best_device, usable_device
from ..removal import inpaint
from ..tasks import make_task
from ..training import TrainSettings, choose
from ..training.acceleration import WARM_UP_CALLS, choose_micro_batch
from ..training.batches import ProcessGroup, Samples, to_device
from ..training.examples import Cache
from ..training.step import Step, mixed_precision

TOLERANCE = 0.02  # relative; a GPU's float32 convolutions round their inputs to ten bits
TIMED_STEPS = 6
CPU = torch.device("cpu")


class Timing(NamedTuple):
    micro_batch: int
    gigabytes: float  # at the peak; NaN unless the device is CUDA
    seconds: float  # for one step


def check_device(
    device: str = "auto", preset: str = "paper", *, compile: bool = True, report: Callable[[str], object] = print
) -> bool:
    """Report the differences from the CPU, and the speed of `preset`. Returns whether all results agree."""
    chosen, settings = usable_device(best_device(device)), choose(preset)
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else str(chosen)
    report(f"{name}, torch {torch.__version__}\n\n| result | relative difference from the CPU |\n|---|---|")
    agree = True
    for result, difference in differences_from_cpu(chosen):
        agree = agree and difference < TOLERANCE
        report(f"| {result} | {difference:.1e}{'' if difference < TOLERANCE else ': too large'} |")

    report(f"\nThe preset {preset}, with a batch of {settings.batch} that is already on the device:\n")
    report(f"| precision | compiled | micro-batch | GB | steps a second | hours for {settings.steps:,} steps |")
    report("|---|---|---|---|---|---|")
    batch = to_device(one_batch(settings), chosen)
    for compiled in (False, True) if compile else (False,):
        for precision in ("bfloat16", "float32"):
            timing = time_step(settings.model_copy(update={"precision": precision, "compile": compiled}), batch, chosen)
            hours = timing.seconds * (settings.steps or 0) / 3600
            figures = f"{timing.micro_batch} | {timing.gigabytes:.1f} | {1 / timing.seconds:.2f} | {hours:.1f}"
            report(f"| {precision} | {'yes' if compiled else 'no'} | {figures} |")
    return agree


def differences_from_cpu(device: torch.device) -> Iterator[tuple[str, float]]:
    """For each kind of job, ‖device's result - CPU's‖ / ‖CPU's‖."""
    frames = media.to_frames(scenes.film(scenes.make_scene(1, "walk", "city", seconds=0.3), 6, 128).clean)
    holes = masks.random_masks(6, (64, 128), 1).numpy()
    capture = stereo.record(scenes.cluttered_scene(1, (), 0.5), stereo.make_rig(side=160), width=160)
    settings = choose("paper-mini", precision="float32", model={"residual": False})
    batch = one_batch(settings)

    def filled(method: str) -> Callable[[torch.device], Tensor]:
        options: dict[str, Any] = {"method": method, "fill": "smooth", "grow": 0}
        return lambda on: torch.from_numpy(inpaint(frames, holes, device=str(on), **options).after[holes]).float()

    def gradients(on: torch.device) -> Tensor:
        step = Step(make_task(settings), settings, ProcessGroup(on))
        step.gradients(to_device(batch, on))
        return torch.cat([weight.grad.cpu().flatten() for weight in step.task.parameters() if weight.grad is not None])

    def depth(on: torch.device) -> Tensor:
        finder = stereo.DepthFinder(capture.rig, stereo.load_method("romnistereo"), 160, device=on)
        return finder(capture.images).nan_to_num()

    jobs = {f"`inpaint` with `{method}`, in the holes": filled(method) for method in ("blend", "daovi")}
    jobs |= {"The gradients of a training step": gradients, "A rig's inverse depth": depth}
    for name, job in jobs.items():
        expected = job(CPU)
        yield name, float((job(device) - expected).norm() / expected.norm())


def one_batch(settings: TrainSettings) -> Any:
    """A batch of the size that `settings` give, drawn from one short generated example."""
    frames = settings.data.propagation_frames or settings.model.frames
    data = settings.data.model_copy(update={"examples": 1, "validation_examples": 1, "frames": frames})
    with tempfile.TemporaryDirectory() as folder:
        task, cache = make_task(settings), Cache(Path(folder), shared=False)
        examples = task.examples(task.sources(data)[0], range(1), data, cache, ProcessGroup(), progress=False)
        samples = Samples(examples, task.draw, settings.seed)
        return default_collate([samples[index] for index in range(settings.batch)])


def time_step(settings: TrainSettings, batch: Any, device: torch.device) -> Timing:
    """The median of a few training steps, after a warm-up in which anything is compiled."""
    gc.collect()  # the last network's memory
    if settings.compile:
        torch.compiler.reset()
    step, seconds = Step(make_task(settings), settings, ProcessGroup(device)), []
    step.micro_batch = choose_micro_batch(step.task, batch, step.samples, device, mixed_precision(settings, device))
    for _ in range(WARM_UP_CALLS + TIMED_STEPS):
        began = time.perf_counter()
        torch.stack(list(step.gradients(batch).values())).tolist()  # waits for the device, as the loop does
        step.update(settings.learning_rate)
        seconds.append(time.perf_counter() - began)
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else float("nan")
    return Timing(step.micro_batch, peak / 1e9, median(seconds[WARM_UP_CALLS:]))
