"""A method, with everything that its settings name loaded and checked."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import nets
from .._support.devices import usable_device
from .._support.errors import InputError
from .._support.settings import NETWORKS, Settings
from ..media import Footage
from ..motion import DepthSource, FlowEstimator, PairFlow, find_depth, find_estimator, measure
from ..nets.checkpoints import Modify
from .windows import Quality, choose_quality


@dataclass(frozen=True)
class Method:
    settings: Settings
    quality: Quality
    device: torch.device  # of the networks; everything else runs on the CPU
    estimator: FlowEstimator
    network: nets.Inpainter | None
    depth: DepthSource | None  # None: from motion, if the network reads depth at all
    measure: Callable[[Tensor, Tensor, FlowEstimator], tuple[PairFlow, PairFlow]] = measure  # or a cached version

    @classmethod
    def load(cls, settings: Settings, footage: Footage | None = None, modify: Modify | None = None) -> "Method":
        """The `footage` chooses the quality, and goes with a folder of depth maps. A changed network needs `modify`."""
        quality = choose_quality(settings, footage.eyes[0].size[1] if footage else 0)
        device = usable_device(settings.device)
        estimator = find_estimator(settings.flow, device)
        if settings.method not in NETWORKS:
            return cls(settings, quality, device, estimator, None, None)
        shipped = nets.SHIPPED_DAOVI if settings.method == "daovi" else nets.SHIPPED
        as_shipped = settings.method == "blend" and not (settings.checkpoint or settings.adapt)
        lighter = not quality.whole_network and as_shipped and settings.depth == "motion"
        switches = {"odafp": False, "transformer": False} if lighter else {}
        network = nets.load_inpainter(settings.checkpoint or shipped, modify, **switches).to(device)
        if "method" in settings.model_fields_set and network.design.network != settings.method:
            raise InputError(f"{settings.checkpoint} holds {network.design.network}, not {settings.method}")
        if "epsilon" in settings.model_fields_set:  # else it keeps the threshold that it was trained with
            network.design = network.design.model_copy(update={"epsilon": settings.epsilon})
        if settings.depth not in ("motion", "none") and not network.design.reads_depth:
            raise InputError(f"the network in {settings.checkpoint} takes no depth")
        return cls(settings, quality, device, estimator, network, find_depth(settings.depth, footage))

    @property
    def uses_other_frames(self) -> bool:
        return self.settings.method != "telea" and self.settings.fill != "blur"

    @property
    def textures(self) -> bool:
        """The paper's methods and the baselines keep their own fill, so that they are scored as they are."""
        ours = isinstance(self.network, nets.BlendNet) if self.network else self.settings.method == "propagate"
        return ours and self.settings.fill == "texture"
