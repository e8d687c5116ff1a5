"""Measure the sensor's noise round a hole, and make new noise like it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .. import sphere
from ..media import Hole
from ..sphere import Size
from .frames import BufferedFrame, RowCrop, overlap
from .paste import Noise
from .still import clear_of

FAINTEST_GRAIN = 0.3 / 255
STRONGEST_GRAIN = 16 / 255  # a larger change is not grain
GRAIN_SAMPLES = 30  # the fewest pixels from which grain is measured
MEASURING_INTERVAL = 16  # frames


@dataclass(frozen=True)
class Grain:
    """The sensor's noise, which changes from frame to frame. A fill without it looks frozen."""

    kernel: NDArray[Any]  # (K, 1), which sets its size
    mix: NDArray[Any]  # (3, 3), which sets its strength and colour

    def seeded(self, seed: int) -> Noise:
        random = np.random.default_rng(seed)

        def noise(size: Size) -> NDArray[Any]:
            # Random bytes are the quickest noise. Their mean is 127.5, and their standard deviation 256 / √12.
            white = np.frombuffer(random.bytes(3 * math.prod(size)), np.uint8).reshape(*size, 3)
            mean = 127.5 * self.kernel.sum() ** 2
            blurred = cv2.sepFilter2D(white, cv2.CV_32F, self.kernel, self.kernel, delta=-mean)
            return cv2.transform(blurred, self.mix * math.sqrt(12) / 256)

        return noise


def measure_grain(frame: BufferedFrame, other: BufferedFrame) -> Grain | None:
    """Noise like that by which two frames differ on a ring round the hole: in strength, colour and size."""
    ring = (sphere.soften(frame.hole.float(), 6) > 0) & clear_of(frame.hole, other.hole)
    change = _change_between(frame.crop, other.crop, ring.numpy())
    peak = frame.crop.peak
    if change.shape[1] < GRAIN_SAMPLES:
        return None
    change -= np.median(change, (0, 1))
    largest = abs(change).max((0, 2))
    is_grain = largest <= min(3 * np.percentile(largest, 75) + peak / 255, 3 * STRONGEST_GRAIN * peak)
    change = change[:, is_grain]
    if change.shape[1] < GRAIN_SAMPLES or change.std() < FAINTEST_GRAIN * peak:
        return None
    variances, axes = np.linalg.eigh(np.cov(change.reshape(-1, 3).T) / 2)  # a difference has the grain of both
    above, below = change.mean(-1)
    correlation = float(np.clip((above * below).mean() / max(np.square(above).mean(), 1e-9), 0.01, 0.9))
    kernel = cv2.getGaussianKernel(5, 0.5 / math.sqrt(-math.log(correlation)))
    return Grain(kernel / np.linalg.norm(kernel), axes * np.sqrt(variances.clip(0)))


def _change_between(crop: RowCrop, other: RowCrop, region: Hole) -> NDArray[Any]:
    """The difference (2, N, 3) at the middle of each pixel of a small `region` (h, w), and in the row below that."""
    height, width = crop.size
    row, column = np.nonzero(region)
    row = (2 * row + 1) * height // (2 * region.shape[0])
    column = (2 * column + 1) * width // (2 * region.shape[1])
    common = overlap(crop.rows, other.rows)
    held = (row >= common.start) & (row + 1 < common.stop)
    rows, column = row[held] + np.arange(2)[:, None], column[held]
    return crop.pixels[rows - crop.top, column, :3].astype(np.float32) - other.pixels[rows - other.top, column, :3]


class SteadyGrain:
    """New grain for each frame of a shot, like the grain round its hole."""

    def __init__(self, eye: int) -> None:
        self._eye = eye
        self._grain: Grain | None = None
        self._next_measurement = 0  # a frame's index

    def for_frame(self, frames: Sequence[BufferedFrame], t: int) -> Noise | None:
        frame = frames[t]
        if len(frames) > 1 and frame.index >= self._next_measurement:
            self._grain = measure_grain(frame, frames[t - 1 if t > 0 else 1])
            self._next_measurement = frame.index + MEASURING_INTERVAL
        return self._grain.seeded(2 * frame.index + self._eye) if self._grain else None
