"""RAFT (Teed and Deng, 2020) as a flow estimator: our small one, or torchvision's, which needs the extra `raft`."""

import copy
import math
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import nets
from .._support.errors import InputError, missing_extra

MODELS = {"raft": "raft_large", "raft-small": "raft_small"}
SMALLEST = 128  # pixels a side, which its correlation pyramid needs
UPDATES = 12
LARGEST = 256 * 384  # pixels that ours takes: all pairs of its cells are compared


def _at_size(estimate: Callable[..., Tensor], first: Tensor, second: Tensor, size: Sequence[int]) -> Tensor:
    """The flow between two batches of pictures, estimated at another size."""
    height, width = first.shape[-2:]
    flow = estimate(*(F.interpolate(batch, size, mode="bilinear", antialias=True) for batch in (first, second)))
    scale = flow.new_tensor([width / size[1], height / size[0]]).view(2, 1, 1)
    return F.interpolate(flow, (height, width), mode="bilinear", antialias=True) * scale


class OurRaft:
    """A `FlowEstimator`."""

    def __init__(self, path: Path) -> None:
        self.network = nets.load_network(path)
        if not (isinstance(self.network, nets.Raft) and self.network.dimensions == 2):
            raise InputError(f"{path} holds a network that estimates no flow: train one with the preset raft")

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        zoom = min(1, math.sqrt(LARGEST / math.prod(first.shape[-2:])))
        return _at_size(self.network.to(first.device), first, second, [round(side * zoom) for side in first.shape[-2:]])


class Raft:
    """torchvision's, as a `FlowEstimator`."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self._own = model.eval(), threading.local()

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        zoom = max(1, SMALLEST / min(first.shape[-2:]))
        size = [8 * math.ceil(side * zoom / 8) for side in first.shape[-2:]]
        if not hasattr(self._own, "model"):  # it keeps its correlation pyramid in itself, so threads cannot share it
            self._own.model = copy.deepcopy(self.model)
        model = self._own.model.to(first.device)
        return _at_size(lambda *two: model(*two, num_flow_updates=UPDATES)[-1], 2 * first - 1, 2 * second - 1, size)


@lru_cache(maxsize=2)
def load_raft(name: str, changed: float = 0) -> Raft | OurRaft:
    """One of `MODELS`, whose weights torchvision downloads, or a file of theirs or of ours, last `changed` then."""
    if name not in MODELS and nets.is_checkpoint(Path(name)):
        return OurRaft(Path(name))
    try:
        from torchvision.models import optical_flow
    except (ImportError, RuntimeError) as error:
        raise missing_extra(f"torchvision does not load ({error}). Its RAFT", "raft") from None
    if name in MODELS:
        try:
            return Raft(getattr(optical_flow, MODELS[name])(weights="DEFAULT", progress=False))
        except OSError as error:
            raise InputError(f"cannot download the weights of {name} ({error}): give the path of a file") from None
    try:
        if Path(name).suffix == ".safetensors":
            weights = safetensors.torch.load_file(name)
        else:
            weights = torch.load(name, "cpu", weights_only=True)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise InputError(f"{name} is damaged, or is not a file of weights") from None
    for builder in MODELS.values():
        model = getattr(optical_flow, builder)()
        try:
            model.load_state_dict(weights)
        except (RuntimeError, TypeError):
            continue
        return Raft(model)
    raise InputError(f"{name} holds the weights of neither torchvision's raft_large nor its raft_small")
