"""torchvision's RAFT (Teed and Deng, 2020) as a flow estimator. It needs the extra `raft`."""

import copy
import math
import pickle
import threading
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError

MODELS = {"raft": "raft_large", "raft-small": "raft_small"}
SMALLEST = 128  # pixels a side, which its correlation pyramid needs
UPDATES = 12


class Raft:
    """A `FlowEstimator`."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self._own = model.eval(), threading.local()

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        height, width = first.shape[-2:]
        zoom = max(1, SMALLEST / min(height, width))
        size = [8 * math.ceil(side * zoom / 8) for side in (height, width)]
        pictures = (F.interpolate(2 * batch - 1, size, mode="bilinear") for batch in (first, second))
        if not hasattr(self._own, "model"):  # it keeps its correlation pyramid in itself, so threads cannot share it
            self._own.model = copy.deepcopy(self.model)
        flow = self._own.model.to(first.device)(*pictures, num_flow_updates=UPDATES)[-1]
        scale = flow.new_tensor([width / size[1], height / size[0]]).view(2, 1, 1)
        return F.interpolate(flow, (height, width), mode="bilinear", antialias=True) * scale


@lru_cache(maxsize=2)
def load_raft(name: str, changed: float = 0) -> Raft:
    """One of `MODELS`, whose weights torchvision downloads, or the weights of either in a file, last `changed` then."""
    try:
        from torchvision.models import optical_flow
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"RAFT needs a torchvision that matches torch: pip install 'daovi-lab[raft]' ({error})"
        ) from None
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
