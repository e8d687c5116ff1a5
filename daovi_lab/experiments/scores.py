"""Everything that is measured on one filled clip."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import media, sphere
from .._support.threads import parallel_map
from ..media import Frame, Hole
from ..training.losses import edges
from .similarity import decibels, frame_scores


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


@dataclass(frozen=True)
class ClipScores:
    """`figures` has each of the `METRICS`. One that the clip cannot show, such as flicker in one frame, is NaN."""

    figures: dict[str, float]
    squared_error: Tensor  # (H, W): summed over the frames, in 8-bit levels
    hole_count: Tensor  # (H, W): in how many frames each pixel is hidden


def score_clip(filled: Frame, truth: Frame, holes: Hole) -> ClipScores:
    """Score frames (T, H, W, 3) in uint8. Only their holes (T, H, W) are read, and frames with none do not count."""
    times, area = np.flatnonzero(holes.any((1, 2))), sphere.area_weights(holes.shape[1])
    if not len(times):
        raise ValueError("there is no hole to score")
    pasted = np.where(holes[..., None], filled, truth)
    whole = parallel_map(lambda t: frame_scores(pasted[t], truth[t]), times)
    figures = {name: float(np.mean([frame[name] for frame in whole])) for name in whole[0]}

    hidden, last = torch.from_numpy(np.array(holes)), None
    squared, strengths, change = torch.zeros(holes.shape[1:]), torch.zeros(2), torch.zeros(2)
    for t, hole in enumerate(hidden):
        pair = 255 * media.to_tensor(np.stack([pasted[t], truth[t]]))
        error = pair[0] - pair[1]
        squared += error.square().mean(0)
        strengths += (edges(pair[None])[0, :, 0] * (area * hole)).sum((1, 2))
        if last is not None:
            both = area * (hole & hidden[t - 1])
            change += torch.stack([((error - last).abs().mean(0) * both).sum(), both.sum()])
        last = error
    count = hidden.sum(0)
    figures["hole_psnr"] = decibels(float((squared * area).sum() / (count * area).sum()))
    figures["sharpness"] = float(strengths[0] / strengths[1].where(strengths[1] > 0, torch.nan))
    figures["flicker"] = float(change[0] / change[1])
    return ClipScores(figures, squared, count)
