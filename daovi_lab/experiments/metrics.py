"""PSNR, SSIM and their forms for the sphere, by the conventions of the published figures, and our scores of a hole."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import media, sphere
from .._support.threads import parallel_map
from ..media import Frame, Hole

Floats = NDArray[Any]

SSIM_WINDOW = 65  # ProPainter's, which the paper's baselines use; the usual one is 7 or 11
WS_WINDOW, WS_SIGMA = 11, 1.5
PERFECT = 100.0  # dB, in place of infinity, so that means exist
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


@dataclass(frozen=True)
class Metric:
    title: str
    digits: int
    meaning: str


METRICS = {
    "psnr": Metric("PSNR", 2, "in dB, on each whole frame, then averaged"),
    "ssim": Metric("SSIM", 4, "per channel, with a uniform window of {window} pixels and its border dropped"),
    "ws_psnr": Metric("WS-PSNR", 2, "PSNR with each row weighted by its area"),
    "ws_ssim": Metric(
        "WS-SSIM", 4, "with a Gaussian window of 11 pixels, weighted as a panorama 10 rows lower (as in NTIRE 2023)"
    ),
    "hole_psnr": Metric("Hole PSNR", 2, "in dB, inside the holes alone, by area, pooled over the clip"),
    "sharpness": Metric("Sharpness", 3, "the strength of edges in the holes, over the truth's: 1 is right"),
    "flicker": Metric(
        "Flicker", 2, "the mean change of the error from frame to frame, in 8-bit levels: lower is better"
    ),
}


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
    window = window_for(len(frame))
    uniform = partial(cv2.blur, ksize=(window, window))
    gaussian = partial(cv2.GaussianBlur, ksize=(WS_WINDOW, WS_WINDOW), sigmaX=WS_SIGMA)
    row_errors = np.square(frame.astype(np.float32) - truth).mean((1, 2))
    return {
        "psnr": decibels(float(row_errors.mean())),
        "ssim": float(_ssim_of_rows(frame, truth, uniform, window, bessel=window**2 / (window**2 - 1)).mean()),
        "ws_psnr": decibels(_mean_by_area(row_errors)),
        "ws_ssim": _mean_by_area(_ssim_of_rows(frame, truth, gaussian, WS_WINDOW, bessel=1)),
    }


def _mean_by_area(rows: Floats) -> float:
    return float(np.average(rows, weights=sphere.area_weights(len(rows))[:, 0].double().numpy()))


def _ssim_of_rows(frame: Frame, truth: Frame, blur: Callable[[Floats], Floats], window: int, bessel: float) -> Floats:
    """The mean SSIM of each row inside the border. With means μ, variances v and covariance c in each window:

    SSIM = (2 μx μy + C₁) (2 c + C₂) / ((μx² + μy² + C₁) (vx + vy + C₂))
    """
    x, y = frame.astype(np.float32) - 128, truth.astype(np.float32) - 128  # centred, for precision in float32
    inner = slice(window // 2, -(window // 2))
    mean_x, mean_y, mean_squares, mean_product = (blur(each)[inner, inner] for each in (x, y, x * x + y * y, x * y))
    variances = bessel * (mean_squares - mean_x**2 - mean_y**2)
    covariance = bessel * (mean_product - mean_x * mean_y)
    mean_x, mean_y = mean_x + 128, mean_y + 128
    luminance = (2 * mean_x * mean_y + _C1) / (mean_x**2 + mean_y**2 + _C1)
    structure = (2 * covariance + _C2) / (variances + _C2)
    return (luminance * structure).reshape(len(luminance), -1).mean(1).astype(np.float64)


@dataclass(frozen=True)
class ClipScores:
    """`figures` has each of the `METRICS`. One that the clip cannot show, such as flicker in one frame, is NaN."""

    figures: dict[str, float]
    squared_error: Tensor  # (H, W): summed over the frames, in 8-bit levels
    hole_count: Tensor  # (H, W): in how many frames each pixel is hidden
    frames: int


def score_clip(filled: Frame, truth: Frame, holes: Hole) -> ClipScores:
    """Score frames (T, H, W, 3) in uint8. Only their holes (T, H, W) are read, and frames with none do not count."""
    times, area = np.flatnonzero(holes.any((1, 2))), sphere.area_weights(holes.shape[1])
    if not len(times):
        raise ValueError("there is no hole to score")
    pasted = np.where(holes[..., None], filled, truth)
    whole = parallel_map(lambda t: frame_scores(pasted[t], truth[t]), times)
    figures = {name: float(np.mean([frame[name] for frame in whole])) for name in whole[0]}

    hidden, last_error = torch.from_numpy(np.array(holes)), None
    squared_error = torch.zeros(holes.shape[1:])
    edges = torch.zeros(2)  # in the holes: of the filled clip, and of the truth
    flicker, flicker_area = torch.zeros(()), torch.zeros(())
    for t, hole in enumerate(hidden):
        pair = 255 * media.to_tensor(np.stack([pasted[t], truth[t]]))
        error = pair[0] - pair[1]
        squared_error += error.square().mean(0)
        edges += (_gradient_magnitude(pair) * area * hole).sum((1, 2))
        if last_error is not None:
            hidden_twice = area * (hole & hidden[t - 1])
            flicker += ((error - last_error).abs().mean(0) * hidden_twice).sum()
            flicker_area += hidden_twice.sum()
        last_error = error
    count = hidden.sum(0)
    figures["hole_psnr"] = decibels(float((squared_error * area).sum() / (count * area).sum()))
    figures["sharpness"] = float(edges[0] / edges[1]) if edges[1] > 0 else math.nan
    figures["flicker"] = float(flicker / flicker_area)
    return ClipScores(figures, squared_error, count, len(holes))


def _gradient_magnitude(frames: Tensor) -> Tensor:
    """|∂x| + |∂y| (N, H, W) of frames (N, 3, H, W), averaged over the colours. It wraps at the seam."""
    across, down = frames - frames.roll(1, -1), frames.diff(dim=-2, prepend=frames[..., :1, :])
    return (across.abs() + down.abs()).mean(1)
