"""Time and memory of whole commands, as ratios to a reference measured in the same run. Linux and macOS.

python benchmarks/speed.py                       every case, on generated clips
python benchmarks/speed.py small --frames FOLDER --masks FOLDER
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from daovi_lab import Recipe, Studio, inpaint, masks, media, scenes, sphere
from daovi_lab.experiments import Experiment, frame_scores, runs
from daovi_lab.media import Frame

# Run from a small process: a child's peak memory counts from that of its parent.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def timed(job: Callable[[], object], repeats: int = 1) -> float:
    """The median seconds that a job takes."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def command(*words: object, repeats: int = 1) -> tuple[float, float]:
    """The seconds and the peak gigabytes of `daovi-lab`, start-up included."""
    return measured([sys.executable, "-m", "daovi_lab", *words], repeats)


def measured(program: Iterable[object], repeats: int = 1) -> tuple[float, float]:
    """The seconds that a program takes, and the peak gigabytes of its largest process."""
    line = [sys.executable, "-c", PEAK_MEMORY, *map(str, program)]
    peaks = []
    seconds = timed(lambda: peaks.append(int(subprocess.check_output(line))), repeats)
    return seconds, max(peaks) / 1e9


def show(case: str, seconds: float, reference: float, unit: str, gigabytes: float | None = None) -> None:
    memory = f"{gigabytes:.2f} GB" if gigabytes else ""
    print(
        f"| {case} | {seconds:.3g} s | {seconds / reference:.3g}× {unit} ({reference:.3g} s) | {memory} |", flush=True
    )


def save(frames: Iterable[Frame], size: tuple[int, int], count: int, path: Path) -> Path:
    like = media.Footage("array", size, count, lambda _: iter([media.Pixels(np.zeros((*size, 3), np.uint8))]))
    media.write_footage(((frame, np.ones(size, bool)) for frame in frames), path, like)
    return path


def walk(count: int, width: int) -> Frame:
    return media.to_frames(scenes.film(scenes.make_scene(7, "walk", seconds=count / 30), count, width).clean)


def drifting_mask(t: int) -> Frame:
    """Five discs that cover about 12% of a 304×152 frame."""
    discs = [sphere.cap((152, 304), 18, 72 * i + (0.8 + 0.4 * i) * t, 55 * np.sin(2 * i + t / 60)) for i in range(5)]
    return np.any(discs, 0)[..., None].repeat(3, -1) * np.uint8(255)


def small(folder: Path, options: argparse.Namespace) -> None:
    """100 frames at 304×152, beside OpenCV's Telea on the same frames, already in memory."""
    frames = options.frames or save(walk(100, 304), (152, 304), 100, folder / "frames")
    drawn = options.masks or save(map(drifting_mask, range(100)), (152, 304), 100, folder / "masks")
    pictures = np.stack(list(media.open_footage(frames).read()))
    holes = np.stack([mask[..., 0] for mask in media.open_footage(drawn).read()])
    unit = timed(lambda: [cv2.inpaint(*pair, 3, cv2.INPAINT_TELEA) for pair in zip(pictures, holes, strict=True)], 5)
    words, times = ("inpaint", frames, "--mask", drawn, "--grow", 0, "-o", folder / "out", "--overwrite"), {}
    for method in ("daovi", "propagate", "gfcip", "telea"):
        times[method], peak = command(*words, "--method", method, repeats=3)
        show(f"`{method}`, 100 frames at 304×152, command", times[method], unit, "a Telea loop", peak)
    show("`daovi`, command", times["daovi"], times["propagate"], "`propagate`")
    ours, plain = (timed(partial(inpaint, pictures, holes, grow=0, method=name), 3) for name in ("daovi", "propagate"))
    show("`daovi`, function", ours, plain, "`propagate`")
    seconds, peak = command("demo", "-o", folder / "demo")
    show("`daovi-lab demo`", seconds, unit, "a Telea loop", peak)


def _encode_again(clip: Path, output: Path) -> None:
    with av.open(str(clip)) as source, av.open(str(output), "w") as copy:
        stream, given = copy.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"}), source.streams.video[0]
        stream.codec_context.width, stream.codec_context.height = given.codec_context.width, given.codec_context.height
        stream.codec_context.thread_type = given.codec_context.thread_type = "AUTO"
        for index, frame in enumerate(source.decode(given)):
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, 30), 0
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode())


def _large_clip(folder: Path, gait: str, count: int, width: int) -> Path:
    """A generated clip, played forward and back, enlarged, and given a sensor's noise."""
    film = scenes.film(scenes.make_scene(7, gait, seconds=100 / 30), 100, 640)
    small, size = media.to_frames(film.clean), (width // 2, width)
    noise = np.random.default_rng(0).normal(0, 2, (size[0] + 64, width, 1)).repeat(3, -1).astype(np.int16)
    frames = (
        cv2.resize(small[abs((t + 99) % 198 - 99)], size[::-1], interpolation=cv2.INTER_CUBIC) for t in range(count)
    )
    noisy = (cv2.add(frame, noise[t * 37 % 64 :][: size[0]], dtype=cv2.CV_8U) for t, frame in enumerate(frames))
    return save(noisy, size, count, folder / f"{gait}-{count}-{width}.mp4")


def _beside_encoding(name: str, clip: Path, folder: Path) -> tuple[float, float]:
    seconds, peak = command("inpaint", clip, "--nadir", 25, "-o", folder / "out.mp4", "--overwrite")
    show(
        f"`--nadir 25`, {name}", seconds, timed(partial(_encode_again, clip, folder / "again.mp4")), "a re-encode", peak
    )
    return seconds, peak


def large(folder: Path, options: argparse.Namespace) -> None:
    """100 large frames, beside decoding them and encoding them again with the same settings."""
    if options.clip:
        _beside_encoding(options.clip.name, options.clip, folder)
        return
    for gait, width in (("stand", 3840), ("walk", 3840), ("walk", 5760)):
        _beside_encoding(f"100 frames at {width}×{width // 2}, {gait}", _large_clip(folder, gait, 100, width), folder)


def tenfold(folder: Path, _: argparse.Namespace) -> None:
    """1,000 frames of 4K beside 100."""
    (short, least), (seconds, peak) = (
        command("inpaint", _large_clip(folder, "walk", count, 3840), "--nadir", 25, "-o", folder / f"{count}.mp4")
        for count in (100, 1000)
    )
    show("`--nadir 25`, 1,000 frames at 3840×1920, walk", seconds, short, f"100 frames in {least:.2f} GB", peak)


def studio(folder: Path, options: argparse.Namespace) -> None:
    """A draft of one frame of a 4K clip, straight after the studio opens."""
    clip = options.clip or _large_clip(folder, "walk", 100, 3840)
    unit = timed(partial(_encode_again, clip, folder / "again.mp4")) / media.open_any(clip).count
    opened = Studio(clip, recipe=Recipe.of(masks.Cap(centre=(0, -90), radius=25)))
    show("The studio's first preview of a 4K frame", timed(opened.preview), unit, "re-encoding a frame")


def training(folder: Path, options: argparse.Namespace) -> None:
    """A step of each preset, beside one of `tiny`. The time is the log's, so start-up and preparation are left out."""
    unit = 0.0
    for preset, steps in (("tiny", 20), ("small", 10), ("paper-mini", 10), ("paper", 1)):
        changes: tuple[str, ...] = ("data.examples=2", "data.validation_examples=1", "data.frames=16", "save_every=1e9")
        if preset == "paper" and options.device == "cpu":  # a whole batch takes minutes, one clip after another
            changes += ("batch=1",)
        words = ("--preset", preset, "--steps", steps, "--device", options.device)
        _, peak = command("train", "-o", folder / preset, *words, *(f"--set={change}" for change in changes))
        log = map(json.loads, (folder / preset / "log.jsonl").read_text().splitlines())
        seconds = max(record.get("seconds", 0) for record in log) / steps
        unit = unit or seconds
        show(f"A training step of `{preset}`", seconds, unit, "one of `tiny`", peak)


def metrics(_: Path, __: argparse.Namespace) -> None:
    """PSNR, SSIM, WS-PSNR and WS-SSIM on 100 frames at 304×152, beside scikit-image's first two."""
    truth = walk(100, 304)
    pairs = list(zip(np.roll(truth, 1, 2), truth, strict=True))

    def theirs() -> None:
        for pair in pairs:
            peak_signal_noise_ratio(*pair), structural_similarity(*pair, win_size=65, channel_axis=-1)

    ours = timed(lambda: [frame_scores(*pair) for pair in pairs], 5)
    show("Four metrics, one frame after another", ours, timed(theirs, 5), "scikit-image's two")


def sweep(folder: Path, _: argparse.Namespace) -> None:
    """What a sweep adds to a run: the same small experiment as a notebook, and as calls in a warm process."""
    given = {"method": "telea", "test_clips": 2, "test_frames": 4, "test_width": 64, "cache": str(folder / "cache")}
    work = timed(lambda: runs.score(Experiment.checked(**given)), 3)
    seconds = {}
    for count in (1, 10):
        (folder / "sweep.yaml").write_text(json.dumps(given | {"seeds": count}))
        seconds[count], _ = command("sweep", folder / "sweep.yaml", "-o", folder / f"sweep-{count}", "--workers", 1)
    unit = measured([sys.executable, "-c", "import torch"], 3)[0]
    show("A run's overhead in a sweep", (seconds[10] - seconds[1]) / 9 - work, unit, "importing torch")
    again, _ = command("sweep", folder / "sweep.yaml", "-o", folder / "sweep-10")
    show("A sweep with nothing left to do", again, unit, "importing torch")
    smoke, peak = command("sweep", "smoke", "-o", folder / "smoke")
    show("`daovi-lab sweep smoke`", smoke, unit, "importing torch", peak)


def main() -> None:
    cases = {case.__name__: case for case in (small, large, tenfold, studio, training, metrics, sweep)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", nargs="?", choices=cases)
    parser.add_argument("--frames", type=Path, help="for `small`: your own 100 frames")
    parser.add_argument("--masks", type=Path, help="and their masks")
    parser.add_argument("--clip", type=Path, help="for `large` and `studio`: your own video")
    parser.add_argument("--device", default="cpu", help="for `training`")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores\n\n| work | time | ratio | peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.case] if options.case else cases:
            cases[name](Path(folder), options)


if __name__ == "__main__":
    main()
