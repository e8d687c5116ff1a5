"""The noise that changes from frame to frame. A patch without it looks frozen."""

import math
from collections.abc import Sequence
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


def grain_between(band: Band, other: Band, cells: Hole, seed: int) -> Noise | None:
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
    kernel = cv2.getGaussianKernel(9, 0.5 / math.sqrt(-math.log(likeness)))
    kernel, mix, random = (
        kernel / np.linalg.norm(kernel),
        axes * np.sqrt(variances.clip(0)),
        np.random.default_rng(seed),
    )

    def noise(size: Size) -> NDArray[Any]:
        white = random.random((*size, 3), np.float32) - 0.5
        return cv2.transform(cv2.sepFilter2D(white, -1, kernel, kernel), mix * math.sqrt(12))

    return noise


def without_grain(band: Band, others: Sequence[Band]) -> Band:
    """The mean of frames with the same rows, where they differ by no more than grain."""
    own = band.pixels.astype(np.float32)
    total = np.zeros_like(own)
    for other in others:
        change = other.pixels - own
        total += change * (abs(change) < 2 * STRONGEST * band.peak)
    return Band((own + total / (len(others) + 1)).round().astype(band.pixels.dtype), band.top, band.height)
