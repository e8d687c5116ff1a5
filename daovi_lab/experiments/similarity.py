"""PSNR, SSIM and their weighted forms on stored frames, by the conventions of the published figures."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .. import sphere
from ..media import Frame

Floats = NDArray[Any]

SSIM_WINDOW = 65  # ProPainter's, which the paper's baselines use; the usual one is 7 or 11
WS_WINDOW, WS_SIGMA = 11, 1.5
PERFECT = 100.0  # dB, in place of infinity, so that means exist
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def decibels(squared_error: float) -> float:
    """The PSNR of a mean squared error in 8-bit levels."""
    return 10 * math.log10(255**2 / max(squared_error, 255**2 / 10 ** (PERFECT / 10)))


def window_for(height: int) -> int:
    """`SSIM_WINDOW`, or the largest odd one that fits a smaller frame."""
    return min(SSIM_WINDOW, height - 1 + height % 2)


def frame_scores(frame: Frame, truth: Frame) -> dict[str, float]:
    """The four scores of a whole frame (H, W, 3) in uint8.

    SSIM has a uniform window and the sample covariance, as in scikit-image. WS-SSIM has a Gaussian one. Both drop
    the border and do not wrap at the seam. As in the NTIRE 2023 script, WS-SSIM's weights are those of a
    panorama as high as what is left, and not the middle of the whole one's.
    """
    total = cv2.add(frame, truth, dtype=cv2.CV_32F) - 255  # centred, for precision in float32
    gap = cv2.subtract(frame, truth, dtype=cv2.CV_32F)
    moments = (total, gap, total * total, gap * gap)
    errors, window = moments[3].reshape(len(frame), -1).mean(1), window_for(len(frame))
    box = partial(cv2.blur, ksize=(window, window))
    bell = partial(cv2.GaussianBlur, ksize=(WS_WINDOW, WS_WINDOW), sigmaX=WS_SIGMA)
    return {
        "psnr": decibels(float(errors.mean())),
        "ssim": float(_ssim_rows(moments, box, window, window**2 / (window**2 - 1)).mean()),
        "ws_psnr": decibels(_by_area(errors)),
        "ws_ssim": _by_area(_ssim_rows(moments, bell, WS_WINDOW, 1)),
    }


def _by_area(rows: Floats) -> float:
    return float(np.average(rows, weights=sphere.area_weights(len(rows))[:, 0].double().numpy()))


def _ssim_rows(moments: tuple[Floats, ...], blur: Callable[[Floats], Floats], window: int, bessel: float) -> Floats:
    """The mean SSIM of each row inside the border, from x + y - 255, x - y and their squares.

    With s = x + y and d = x - y, each factor of SSIM is (s² - d² + 2C) / (s² + d² + 2C), in means or in
    variances. That takes four filters in place of five, and is exactly 1 where the pictures agree.
    """
    rim = window // 2
    total, gap, total_squared, gap_squared = (blur(moment)[rim:-rim, rim:-rim] for moment in moments)
    off = cv2.multiply(gap, gap)
    light: Floats = np.square(total + 255)
    noise = cv2.subtract(gap_squared, off)
    spread: Floats = cv2.subtract(total_squared, cv2.multiply(total, total))
    light += 2 * _C1
    spread += 2 * _C2 / bessel
    index: Floats = light - off
    index *= spread - noise
    light += off  # in place: new arrays would cost as much as the filters
    spread += noise
    light *= spread
    index /= light
    return index.reshape(len(index), -1).mean(1).astype(np.float64)
