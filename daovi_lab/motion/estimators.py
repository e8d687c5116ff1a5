"""Optical flow between flat pictures. The rest of `motion` takes any such estimator to the sphere."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from .._support.errors import InputError
from ..nets.checkpoints import SHIPPED, checkpoint_file
from .raft import MODELS, load_raft

# Takes two batches of RGB pictures (B, 3, h, w) in 0 to 1, and gives the flow in pixels (B, 2, h, w)
# from the first to the second. It is called from several threads at once.
FlowEstimator = Callable[[Tensor, Tensor], Tensor]


def brightness(image: Tensor) -> Tensor:
    """The luma (..., h, w) of RGB pictures (..., 3, h, w)."""
    red, green, blue = image.unbind(-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def dis(first: Tensor, second: Tensor) -> Tensor:
    """OpenCV's Dense Inverse Search (Kroeger et al., 2016), down to its finest scale."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setGradientDescentIterations(12)
    starts, ends = ((255 * brightness(batch)).round().clamp(0, 255).byte().cpu().numpy() for batch in (first, second))
    flows = [search.calc(start, end, None) for start, end in zip(starts, ends, strict=True)]  # type: ignore[call-overload]
    return torch.from_numpy(np.stack(flows)).to(first.device).movedim(-1, 1)


OURS = "raft-mini"  # the shipped weights of our own RAFT
ESTIMATORS: dict[str, FlowEstimator] = {"dis": dis}


def find_estimator(name: str | Path) -> FlowEstimator:
    """One of `ESTIMATORS`, or RAFT by name or from a file."""
    if name in ESTIMATORS:
        return ESTIMATORS[str(name)]
    if name in MODELS:
        return load_raft(name)
    path = SHIPPED.with_stem("raft") if name == OURS else Path(name).expanduser()
    if (path := checkpoint_file(path)).is_file():
        return load_raft(str(path), path.stat().st_mtime)
    names = ", ".join(map(repr, [*ESTIMATORS, OURS, *MODELS]))
    raise InputError(f"flow should be {names} or a file of RAFT's weights, not {str(name)!r}")
