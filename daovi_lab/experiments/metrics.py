"""PSNR, SSIM and their forms for the sphere, our scores of a hole, and the Fréchet distance between sets of clips."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from .. import media, sphere
from .._support.errors import InputError, missing_extra
from .._support.threads import parallel_map
from ..media import Frame, Hole, standardised

Floats = NDArray[Any]

SSIM_WINDOW = 65  # ProPainter's, which the paper's baselines use; the usual one is 7 or 11
WS_WINDOW, WS_SIGMA = 11, 1.5
PERFECT = 100.0  # dB, in place of infinity, so that means exist
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


@dataclass(frozen=True)
class Metric:
    title: str
    digits: int | None  # None: four significant ones
    meaning: str

    @property
    def style(self) -> str:
        return ".4g" if self.digits is None else f".{self.digits}f"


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


FeatureExtractor = Callable[[Tensor], Tensor]  # a clip (T, 3, H, W) in 0 to 1, to a vector on the CPU

DINO = "facebook/dinov2-small"
DINO_FRAMES = 8
DINO_SIZE = (154, 308)  # whole patches of 14 pixels


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """|μ₁ - μ₂|² + tr(Σ₁ + Σ₂ - 2 √(Σ₁Σ₂)) between vectors (N, D) and (M, D), two or more of each.

    With 20 clips the covariances are singular, and a matrix square root of their product is unstable. Its trace
    is the sum of the singular values of one set's centred vectors against the other's, which is exact.
    """
    a, b = ((each.double() - each.double().mean(0)) / math.sqrt(len(each) - 1) for each in (first, second))
    shift = (first.double().mean(0) - second.double().mean(0)).square().sum()
    return max(float(shift + a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()), 0.0)


def load_dino(device: torch.device | str = "cpu") -> FeatureExtractor:
    """DINOv2's class token, averaged over a few frames. It does not see motion, so its distance is not VFID."""
    try:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(DINO).eval().to(device)
    except ImportError:
        raise missing_extra("DINOv2", "hub") from None
    except OSError as error:
        raise InputError(f"cannot load {DINO}: {str(error).splitlines()[0]}") from None

    @torch.no_grad()
    def features_of(clip: Tensor) -> Tensor:
        chosen = clip[torch.linspace(0, len(clip) - 1, min(DINO_FRAMES, len(clip))).round().long()]
        pictures = F.interpolate(chosen, DINO_SIZE, mode="bicubic", antialias=True)
        return model(pixel_values=standardised(pictures).to(device)).pooler_output.mean(0).cpu()

    return features_of


class I3d:
    """Inception I3D (Carreira and Zisserman, 2017) up to its last mixed block, averaged over time and space.

    The file is a state with the names of `i3d_rgb_imagenet.pt`. Clips go in whole and at their own size, as for VFID.
    The published scripts leave the network in training mode, and so does this: each batch normalisation uses the
    statistics of the one clip that passes through it, and not the running ones in the file.
    """

    def __init__(self, path: Path, device: torch.device | str = "cpu") -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        self.device = device
        try:
            weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            self.weights = {name: tensor.float().to(device) for name, tensor in weights.items()}
            self(torch.zeros(2, 3, 32, 64))
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, AttributeError):
            raise InputError(f"{path} does not hold the weights of I3D, as i3d_rgb_imagenet.pt does") from None

    @torch.no_grad()
    def __call__(self, clip: Tensor) -> Tensor:
        if len(clip) <= 8 and max(clip.shape[2:]) <= 32:  # it would shrink to one value, which has no variance
            raise InputError("VFID needs clips of more than 8 frames, or more than 32 pixels wide")
        features = self._unit(clip.to(self.device).transpose(0, 1)[None], "Conv3d_1a_7x7", 2)
        features = _pool(features, (1, 3, 3), (1, 2, 2))
        features = self._unit(self._unit(features, "Conv3d_2b_1x1"), "Conv3d_2c_3x3")
        stages = ((3, "bc", (1, 3, 3), (1, 2, 2)), (4, "bcdef", (3, 3, 3), (2, 2, 2)), (5, "bc", (2, 2, 2), (2, 2, 2)))
        for stage, blocks, kernel, stride in stages:
            features = _pool(features, kernel, stride)
            for block in blocks:
                features = self._mixed(features, f"Mixed_{stage}{block}")
        return features.mean((2, 3, 4))[0].cpu()

    def _mixed(self, features: Tensor, name: str) -> Tensor:
        deep = (self._unit(self._unit(features, f"{name}.b{n}a"), f"{name}.b{n}b") for n in (1, 2))
        pooled = self._unit(_pool(features, (3, 3, 3), (1, 1, 1)), f"{name}.b3b")
        return torch.cat([self._unit(features, f"{name}.b0"), *deep, pooled], 1)

    def _unit(self, features: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel, scale, shift = (self.weights[f"{name}.{part}"] for part in ("conv3d.weight", "bn.weight", "bn.bias"))
        features = F.conv3d(_pad_same(features, kernel.shape[2:], (stride,) * 3), kernel, stride=stride)
        return F.batch_norm(features, None, None, scale, shift, training=True, eps=1e-3).relu()


def _pool(features: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    return F.max_pool3d(_pad_same(features, kernel, stride), kernel, stride)


def _pad_same(features: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """TensorFlow's padding, in which the weights were trained: an odd amount has its extra at the end."""
    needed = [max(k - (size % s or s), 0) for size, k, s in zip(features.shape[2:], kernel, stride, strict=True)]
    return F.pad(features, [side for amount in reversed(needed) for side in (amount // 2, amount - amount // 2)])
