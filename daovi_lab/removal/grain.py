"""The noise that changes from frame to frame. A patch without it looks frozen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..media import Hole
from ..sphere import Size
from .paste import Noise
from .sizes import Band

FAINTEST = 0.3 / 255
STRONGEST = 16 / 255  # a larger change is not grain


@dataclass(frozen=True)
class Grain:
    kernel: NDArray[Any]  # (K, 1), which sets its size
    mix: NDArray[Any]  # (3, 3), which sets its strength and colour

    def seeded(self, seed: int) -> Noise:
        random = np.random.default_rng(seed)

        def noise(size: Size) -> NDArray[Any]:
            white = np.frombuffer(random.bytes(3 * math.prod(size)), np.uint8).reshape(*size, 3)
            blurred = cv2.sepFilter2D(
                white, cv2.CV_32F, self.kernel, self.kernel, delta=-127.5 * self.kernel.sum() ** 2
            )
            return cv2.transform(blurred, self.mix * math.sqrt(12) / 256)

        return noise


def grain_between(band: Band, other: Band, cells: Hole) -> Grain | None:
    """Noise like that by which two frames of a still camera differ in `cells` (h, w): in strength, colour and size."""
    (height, width), (row, column) = band.size, np.nonzero(cells)
    row, column = (2 * row + 1) * height // (2 * len(cells)), (2 * column + 1) * width // (2 * cells.shape[1])
    held = (row >= max(band.top, other.top)) & (row + 1 < min(band.rows.stop, other.rows.stop))
    rows, column = row[held] + np.arange(2)[:, None], column[held]
    if held.sum() < 30:
        return None
    change = band.pixels[rows - band.top, column, :3].astype(np.float32) - other.pixels[rows - other.top, column, :3]
    change -= np.median(change, (0, 1))
    size = abs(change).max((0, 2))
    change = change[:, size <= min(3 * np.percentile(size, 75) + band.peak / 255, 3 * STRONGEST * band.peak)]
    if change.shape[1] < 30 or change.std() < FAINTEST * band.peak:
        return None
    variances, axes = np.linalg.eigh(np.cov(change.reshape(-1, 3).T) / 2)
    above, below = change.mean(-1)
    likeness = float(np.clip((above * below).mean() / max(np.square(above).mean(), 1e-9), 0.01, 0.9))
    kernel = cv2.getGaussianKernel(5, 0.5 / math.sqrt(-math.log(likeness)))
    return Grain(kernel / np.linalg.norm(kernel), axes * np.sqrt(variances.clip(0)))


def without_grain(band: Band, others: Sequence[Band]) -> Band:
    """The mean of frames with the same rows, where they differ by no more than grain."""
    mean = band.pixels.astype(np.float32)
    for other in others:
        alike = cv2.absdiff(other.pixels, band.pixels) < math.ceil(2 * STRONGEST * band.peak)
        cv2.accumulate(cv2.copyTo(other.pixels, alike.view(np.uint8), band.pixels.copy()), mean)
    mean *= 1 / (len(others) + 1)
    return Band(mean.round(out=mean).astype(band.pixels.dtype), band.top, band.height)
