"""Generated inputs, and the plain work that jobs on them are held against."""

from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from daovi_lab import media, scenes, sphere
from daovi_lab.media import Frame


def save(frames: Iterable[Frame], size: tuple[int, int], count: int, path: Path) -> Path:
    like = media.Footage("array", size, count, lambda _: iter([media.Pixels(np.zeros((*size, 3), np.uint8))]))
    media.write_footage(((frame, np.ones(size, bool)) for frame in frames), path, like)
    return path


@cache
def walk(count: int, width: int, gait: str = "walk") -> Frame:
    return media.to_frames(scenes.film(scenes.make_scene(7, gait, seconds=count / 30), count, width).clean)


def drifting_mask(t: int) -> Frame:
    """Five discs that cover about 12% of a 304×152 frame."""
    discs = [sphere.cap((152, 304), 18, 72 * i + (0.8 + 0.4 * i) * t, 55 * np.sin(2 * i + t / 60)) for i in range(5)]
    return np.any(discs, 0)[..., None].repeat(3, -1) * np.uint8(255)


def encode_again(clip: Path, output: Path) -> None:
    with av.open(str(clip)) as source, av.open(str(output), "w") as copy:
        stream, given = copy.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"}), source.streams.video[0]
        stream.codec_context.width, stream.codec_context.height = given.codec_context.width, given.codec_context.height
        stream.codec_context.thread_type = given.codec_context.thread_type = "AUTO"
        for index, frame in enumerate(source.decode(given)):
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, 30), 0
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode())


def large_clip(folder: Path, gait: str, count: int, width: int) -> Path:
    """A generated clip, played forward and back, upsampled, and given a sensor's noise."""
    if (path := folder / f"{gait}-{count}-{width}.mp4").exists():
        return path
    small, size = walk(100, 640, gait), (width // 2, width)
    noise = np.random.default_rng(0).normal(0, 2, (size[0] + 64, width, 1)).repeat(3, -1).astype(np.int16)
    frames = (
        cv2.resize(small[abs((t + 99) % 198 - 99)], size[::-1], interpolation=cv2.INTER_CUBIC) for t in range(count)
    )
    noisy = (cv2.add(frame, noise[t * 37 % 64 :][: size[0]], dtype=cv2.CV_8U) for t, frame in enumerate(frames))
    return save(noisy, size, count, path)
