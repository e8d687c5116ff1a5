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
from ..sphere import Size
from .propagate import DRIFT_PASSES
from .sizes import working_size
from .windows import LARGE

DRAFT_WIDTH, HURRIED_WIDTH = 256, 320


@dataclass(frozen=True)
class Method:
    settings: Settings
    device: torch.device
    estimator: FlowEstimator
    network: nets.Inpainter | None
    depth: DepthSource | None  # None: from motion, if the network reads depth at all
    draft: bool = False  # for a quick look: a smaller working size, and no correction of drift
    hurried: bool = False  # for large frames: likewise but less so, and only the parts of the network that pay
    measure: Callable[[Tensor, Tensor, FlowEstimator], tuple[PairFlow, PairFlow]] = measure  # or one that remembers

    @classmethod
    def load(cls, settings: Settings, footage: Footage | None = None, modify: Modify | None = None) -> "Method":
        """The `footage` matters if it is large, or for a folder of depth maps. A modified network needs `modify`."""
        device, estimator = usable_device(settings.device), find_estimator(settings.flow)
        hurried = footage is not None and footage.eyes[0].size[1] > LARGE and not settings.working_width
        if settings.method not in NETWORKS:
            return cls(settings, device, estimator, None, None, hurried=hurried)
        shipped = nets.SHIPPED_DAOVI if settings.method == "daovi" else nets.SHIPPED
        as_shipped = settings.method == "blend" and not (settings.checkpoint or settings.adapt)
        lighter = hurried and as_shipped and settings.depth == "motion"
        switches = {"odafp": False, "transformer": False} if lighter else {}
        network = nets.load_inpainter(settings.checkpoint or shipped, modify, **switches).to(device)
        if "method" in settings.model_fields_set and network.design.network != settings.method:
            raise InputError(f"{settings.checkpoint} holds {network.design.network}, not {settings.method}")
        if "epsilon" in settings.model_fields_set:  # else it keeps the threshold that it was trained with
            network.design = network.design.model_copy(update={"epsilon": settings.epsilon})
        if settings.depth not in ("motion", "none") and not network.design.reads_depth:
            raise InputError(f"the network in {settings.checkpoint} takes no depth")
        return cls(settings, device, estimator, network, find_depth(settings.depth, footage), hurried=hurried)

    def working_size(self, size: Size) -> Size:
        """`gfcip` has no sources to take fine detail from, so it works larger."""
        usual = 1024 if self.settings.method == "gfcip" else HURRIED_WIDTH if self.hurried else 512
        return working_size(size, DRAFT_WIDTH if self.draft else self.settings.working_width or usual)

    @property
    def drift_passes(self) -> int:
        return 0 if self.draft else 1 if self.hurried else DRIFT_PASSES

    @property
    def textures(self) -> bool:
        """The paper's methods and the baselines keep their own fill, so that they are scored as they are."""
        ours = isinstance(self.network, nets.BlendNet) if self.network else self.settings.method == "propagate"
        return ours and self.settings.fill == "texture"

    @property
    def epsilon(self) -> float:
        return self.network.design.epsilon if self.network else self.settings.epsilon
