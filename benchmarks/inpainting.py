"""Removing things, from small clips and large."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from daovi_lab import Recipe, Studio, inpaint, inpaint_file, masks, media

from .clips import drifting_mask, encode_again, large_clip, save, walk
from .timing import Row, command, measured, operations, timed


def start(folder: Path, _: Namespace) -> Iterator[Row]:
    """Starting up. Each is the whole command."""
    python, torch = (measured([sys.executable, "-c", code], 5)[0] for code in ("pass", "import torch"))
    yield Row("`daovi-lab --help`", command("--help", repeats=5)[0], python, "starting Python")
    seconds, peak = command("demo", "-o", folder / "demo")
    yield Row("`daovi-lab demo`", seconds, torch, "importing torch", peak)
    yield Row("`daovi-lab info`", command("info", folder / "demo" / "after.mp4")[0], torch, "importing torch")


def small(folder: Path, options: Namespace) -> Iterator[Row]:
    """Small frames. 100 frames at 304×152, of which 12% is hidden. A Telea loop is `cv2.inpaint` on the same frames,
    already in memory. Views of a tensor do not count as operations. The default's row is the median of five runs."""
    frames = options.frames or save(walk(100, 304), (152, 304), 100, folder / "frames")
    drawn = options.masks or save(map(drifting_mask, range(100)), (152, 304), 100, folder / "masks")
    pictures = np.stack(list(media.open_footage(frames).read()))
    holes = np.stack([mask[..., 0] for mask in media.open_footage(drawn).read()])
    words = ("inpaint", frames, "--mask", drawn, "--grow", 0, "-o", folder / "out", "--overwrite")

    def unit() -> float:
        return timed(
            lambda: [cv2.inpaint(*pair, 3, cv2.INPAINT_TELEA) for pair in zip(pictures, holes, strict=True)], 3
        )

    def row(work: str, run: Callable[[], tuple[float, float | None]], repeats: int = 1) -> Row:
        """The machine's speed drifts, so each run has its own loops just before and after it."""
        rows = []
        for _ in range(repeats):
            before, (seconds, peak), after = unit(), run(), unit()
            rows.append(Row(work, seconds, (before + after) / 2, "a Telea loop", peak))
        return sorted(rows, key=lambda each: each.seconds / each.reference)[repeats // 2]

    yield row("`blend`, command", partial(command, *words), 5)
    for method in ("daovi", "propagate", "gfcip", "telea"):
        yield row(f"`{method}`, command", partial(command, *words, "--method", method))
    yield row("`blend` with `--quality full`, command", partial(command, *words, "--quality", "full"))
    job = partial(inpaint, pictures, holes, grow=0)
    tensors, calls = (round(count / len(pictures)) for count in operations(job))
    work = f"`blend`, function ({tensors:,} tensor operations and {calls:,} calls of OpenCV a frame)"
    yield row(work, lambda: (timed(job), None), 3)


def large(folder: Path, options: Namespace) -> Iterator[Row]:
    """Large frames. `--nadir 25` on 100 frames, which are upsampled and given noise. A re-encode decodes the clip and
    encodes it with the same settings, with no start-up."""
    sizes = () if options.clip else (("stand", 3840), ("walk", 3840), ("walk", 5760))
    clips = {f"{width}×{width // 2}, {gait}ing": large_clip(folder, gait, 100, width) for gait, width in sizes}
    for index, (name, clip) in enumerate((clips or {options.clip.name: options.clip}).items()):
        output, unit = folder / "out.mp4", timed(partial(encode_again, clip, folder / "again.mp4"))
        words = ("inpaint", clip, "--nadir", 25, "-o", output, "--overwrite")
        seconds, peak = command(*words)
        yield Row(f"{name}, command", seconds, unit, "a re-encode", peak)
        if index == 0:
            seconds = timed(partial(inpaint_file, clip, output, nadir=25, overwrite=True))
            yield Row(f"{name}, function", seconds, unit, "a re-encode")
        if index == min(len(clips), 1):
            opened = Studio(clip, recipe=Recipe.of(masks.Cap(centre=(0, -90), radius=25)))
            yield Row(f"{name}, the studio's first preview", timed(opened.preview), unit, "a re-encode")


def tenfold(folder: Path, _: Namespace) -> Iterator[Row]:
    """Ten times the length. The walk at 2560×1280, with `--nadir 25`."""
    (short, least), (seconds, peak) = (
        command("inpaint", large_clip(folder, "walk", count, 2560), "--nadir", 25, "-o", folder / f"{count}.mp4")
        for count in (60, 600)
    )
    yield Row("600 frames, command", seconds, short, f"60 frames in {least:.2f} GB", peak)


def tracking(folder: Path, _: Namespace) -> Iterator[Row]:
    """Click to remove. One box, followed through 30 frames. It includes loading SAM 2.1."""
    recipe = Recipe.parse({"regions": [{"prompts": [{"box": {"centre": [40, -10], "width": 25, "height": 40}}]}]})
    recipe.save(folder / "box.json")
    Recipe.of(masks.Box(centre=(40, -10), width=25, height=40)).save(folder / "still.json")
    for width in (960, 3840):
        clip, size = large_clip(folder, "walk", 30, width), f"{width}×{width // 2}"
        words = ("inpaint", clip, "--method", "telea", "-o", folder / "out.mp4", "--overwrite", "--mask")
        (unit, _), (seconds, peak) = command(*words, folder / "still.json"), command(*words, folder / "box.json")
        yield Row(f"{size}, command with `telea`", seconds, unit, "that with a fixed box", peak)
        yield Row(
            f"{size}, function", timed(partial(masks.tracked, recipe, media.open_footage(clip))), unit, "the same"
        )
