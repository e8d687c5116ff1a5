"""Training, scoring and sweeps."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from daovi_lab import evaluate
from daovi_lab.experiments import Experiment, export_test_set, frame_scores, runs

from .clips import walk
from .timing import Row, command, measured, timed


def training(folder: Path, options: Namespace) -> Iterator[Row]:
    """A training step. The time is the log's, in float32, without start-up or preparation. On the CPU, `paper` takes
    one of its batch's eight clips: they go one after another, in the same memory."""
    unit, rigs = 0.0, ("sweepnet", "omnimvs", "romnistereo", "romnistereo-quick", "raft", "raft-stereo")
    for preset, steps in ({"tiny": 20, "small": 8, "paper-mini": 8, "paper": 1} | dict.fromkeys(rigs, 8)).items():
        changes: tuple[str, ...] = ("data.examples=1", "data.validation_examples=1", "save_every=1e9")
        changes += ("data.frames=16",) * (preset not in rigs)
        changes += ("batch=1",) * (preset == "paper" and options.device == "cpu")
        words = ("--preset", preset, "--steps", steps, "--device", options.device)
        _, peak = command("train", "-o", folder / preset, *words, *(f"--set={change}" for change in changes))
        log = map(json.loads, (folder / preset / "log.jsonl").read_text().splitlines())
        seconds = max(record.get("seconds", 0) for record in log) / steps
        unit = unit or seconds
        yield Row(f"`{preset}`", seconds, unit, "one of `tiny`", peak)


def evaluation(folder: Path, _: Namespace) -> Iterator[Row]:
    """Scoring. `evaluate` reads two clips of 30 frames, fills them with `telea`, scores them and writes its report."""
    truth = walk(100, 304)
    pairs = list(zip(np.roll(truth, 1, 2), truth, strict=True))

    def theirs() -> None:
        for pair in pairs:
            peak_signal_noise_ratio(*pair), structural_similarity(*pair, win_size=65, channel_axis=-1)

    ours, unit = timed(lambda: [frame_scores(*pair) for pair in pairs], 5), timed(theirs, 5)
    yield Row("Four metrics on 100 frames at 304×152", ours, unit, "scikit-image's PSNR and SSIM")
    for width in (304, 960):
        export_test_set(data := folder / f"test-{width}", clips=2, frames=30, width=width)
        seconds = timed(partial(evaluate, {"telea": {"method": "telea"}}, folder / f"one-{width}", data=data))
        yield Row(f"`evaluate`, {width} wide, function", seconds, unit, "the same")
        seconds, peak = command("evaluate", "--data", data, "--method", "telea", "-o", folder / f"other-{width}")
        yield Row(f"`evaluate`, {width} wide, command", seconds, unit, "the same", peak)


def sweep(folder: Path, _: Namespace) -> Iterator[Row]:
    """Sweeps. The overhead is a small experiment as a notebook, less the same as calls in a warm process."""
    given = {"method": "telea", "test_clips": 2, "test_frames": 4, "test_width": 64, "cache": str(folder / "cache")}
    work = timed(lambda: runs.score(Experiment.checked(**given)), 3)
    seconds = {}
    for count in (1, 6):
        (folder / "sweep.yaml").write_text(json.dumps(given | {"seeds": count}))
        seconds[count], _ = command("sweep", folder / "sweep.yaml", "-o", folder / f"sweep-{count}", "--workers", 1)
    unit = measured([sys.executable, "-c", "import torch"], 3)[0]
    yield Row("A run's overhead in a sweep", (seconds[6] - seconds[1]) / 5 - work, unit, "importing torch")
    again, _ = command("sweep", folder / "sweep.yaml", "-o", folder / "sweep-6")
    yield Row("A sweep with nothing left to do", again, unit, "importing torch")
    smoke, peak = command("sweep", "smoke", "-o", folder / "smoke")
    yield Row("`daovi-lab sweep smoke`", smoke, unit, "importing torch", peak)
