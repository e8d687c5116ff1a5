"""The five measures of the slides' tables."""

from torch import Tensor

from ..nets.stereo.matching import INDICES


def index_error(found: Tensor, truth: Tensor, min_depth: float) -> Tensor:
    """The error (h, w) of inverse depth, in per cent of the sweep's 192 spheres. NaN where the truth is too near."""
    error = (found - truth).abs() * min_depth * (INDICES - 1) * 100 / INDICES
    return error.nan_to_num(100).where(truth * min_depth * (INDICES - 1) <= INDICES, float("nan"))


def scores(found: Tensor, truth: Tensor, min_depth: float) -> dict[str, float]:
    """Of one frame: the per cent of pixels whose `index_error` is over 1, 3 and 5, its mean, and its RMS.

    A pixel that was left unknown counts as wholly wrong.
    """
    error = index_error(found, truth, min_depth)
    error = error[error.isfinite()]
    shares = {f"over_{limit}": 100 * float((error > limit).float().mean()) for limit in (1, 3, 5)}
    return shares | {"mae": float(error.mean()), "rms": float(error.square().mean().sqrt())}
