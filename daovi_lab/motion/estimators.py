"""Optical flow between flat pictures, by DIS or RAFT. `pair_flow` takes any such estimator to the sphere."""

import copy
import math
import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import nets
from .._support.errors import InputError, missing_extra
from ..nets.checkpoints import SHIPPED, checkpoint_file
from .lucas_kanade import brightness

# Takes two batches of RGB pictures (B, 3, h, w) in 0 to 1, and gives the flow in pixels (B, 2, h, w)
# from the first to the second. It is called from several threads at once.
FlowEstimator = Callable[[Tensor, Tensor], Tensor]

SHIPPED_RAFT = "raft-mini"
TORCHVISION_RAFTS = {"raft": "raft_large", "raft-small": "raft_small"}


def dis(first: Tensor, second: Tensor, smoothing: int = 5) -> Tensor:
    """OpenCV's Dense Inverse Search (Kroeger et al., 2016), down to its finest scale. It takes grey pictures too.

    `smoothing` counts the iterations of its variational refinement, which take most of its time.
    """
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setGradientDescentIterations(12)
    search.setVariationalRefinementIterations(smoothing)
    starts, ends = ((255 * brightness(batch)).round().clamp(0, 255).byte().cpu().numpy() for batch in (first, second))
    flows = [search.calc(start, end, None) for start, end in zip(starts, ends, strict=True)]  # type: ignore[call-overload]
    return torch.from_numpy(np.stack(flows)).to(first.device).movedim(-1, 1)


ESTIMATORS: dict[str, FlowEstimator] = {"dis": dis}


def find_estimator(name: str | Path, device: torch.device | str = "cpu") -> FlowEstimator:
    """One of `ESTIMATORS`, or RAFT by name or from a file. RAFT computes on `device`, wherever the pictures are."""
    if name in ESTIMATORS:
        return ESTIMATORS[str(name)]
    if name in TORCHVISION_RAFTS:
        return load_raft(name, device)
    path = checkpoint_file(SHIPPED.with_stem("raft") if name == SHIPPED_RAFT else Path(name).expanduser())
    if path.is_file():
        return load_raft(str(path), device, path.stat().st_mtime)
    names = ", ".join(map(repr, [*ESTIMATORS, SHIPPED_RAFT, *TORCHVISION_RAFTS]))
    raise InputError(f"flow should be {names} or a file of RAFT's weights, not {str(name)!r}")


class Raft:
    """RAFT (Teed and Deng, 2020) as a `FlowEstimator`. The network stays on one device, and the pictures go to it."""

    def __init__(self, network: nn.Module, device: torch.device | str = "cpu") -> None:
        self.network, self.device = network.eval().to(device), device

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        height, width = first.shape[-2:]
        rows, columns = size = self._input_size(height, width)
        flow = self._estimate(_resized(first.to(self.device), size), _resized(second.to(self.device), size))
        across, down = _resized(flow, (height, width)).unbind(1)
        return torch.stack([across * (width / columns), down * (height / rows)], 1).to(first.device)

    def _input_size(self, height: int, width: int) -> Sequence[int]:
        raise NotImplementedError

    def _estimate(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError


class SmallRaft(Raft):
    """This package's own, `nets.Raft`."""

    MAX_PIXELS = 256 * 384  # its correlation volume compares all pairs of cells

    def _input_size(self, height: int, width: int) -> Sequence[int]:
        zoom = min(1, math.sqrt(self.MAX_PIXELS / (height * width)))
        return round(height * zoom), round(width * zoom)

    def _estimate(self, first: Tensor, second: Tensor) -> Tensor:
        return self.network(first, second)


class TorchvisionRaft(Raft):
    """torchvision's, which needs the extra `raft`."""

    MIN_SIDE = 128  # pixels, which its correlation pyramid needs
    UPDATES = 12

    def _input_size(self, height: int, width: int) -> Sequence[int]:
        zoom = max(1, self.MIN_SIDE / min(height, width))
        return [8 * math.ceil(side * zoom / 8) for side in (height, width)]

    def _estimate(self, first: Tensor, second: Tensor) -> Tensor:
        # It keeps its correlation pyramid in `corr_block`, so each call needs its own. The weights are all shared.
        shared = {id(part): part for name, part in self.network.named_children() if name != "corr_block"}
        network = copy.deepcopy(self.network, shared)
        return network(2 * first - 1, 2 * second - 1, num_flow_updates=self.UPDATES)[-1]


def _resized(pictures: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(pictures, size, mode="bilinear", antialias=True)


@lru_cache(maxsize=2)
def load_raft(name: str, device: torch.device | str = "cpu", changed: float = 0) -> Raft:
    """One of `TORCHVISION_RAFTS`, or a file of torchvision's weights or of ours.

    `changed` is the file's modification time, so that a file that was written again is loaded again.
    """
    if name in TORCHVISION_RAFTS or not nets.is_checkpoint(Path(name)):
        return TorchvisionRaft(_torchvision_network(name), device)
    network = nets.load_network(Path(name))
    if not (isinstance(network, nets.Raft) and network.dimensions == 2):
        raise InputError(f"{name} holds a network that estimates no flow: train one with the preset raft")
    return SmallRaft(network, device)


def _torchvision_network(name: str) -> nn.Module:
    try:
        from torchvision.models import optical_flow
    except (ImportError, RuntimeError) as error:
        raise missing_extra(f"torchvision does not load ({error}). Its RAFT", "raft") from None
    if name in TORCHVISION_RAFTS:
        try:
            return getattr(optical_flow, TORCHVISION_RAFTS[name])(weights="DEFAULT", progress=False)
        except OSError as error:
            raise InputError(f"cannot download the weights of {name} ({error}): give the path of a file") from None
    try:
        if Path(name).suffix == ".safetensors":
            weights = safetensors.torch.load_file(name)
        else:
            weights = torch.load(name, "cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise InputError(f"{name} is damaged, or is not a file of weights") from None
    for builder in TORCHVISION_RAFTS.values():
        network = getattr(optical_flow, builder)()
        try:
            network.load_state_dict(weights)
        except (RuntimeError, TypeError):
            continue
        return network
    raise InputError(f"{name} holds the weights of neither torchvision's raft_large nor its raft_small")
