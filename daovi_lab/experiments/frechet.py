"""The Fréchet distance between two sets of clips, and the networks that extract a clip's features for it."""

import math
import pickle
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from .._support.errors import InputError, missing_extra
from ..media import standardised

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
