"""A method as loaded, how much work it gives a frame, and the windows that keep its memory use constant."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice

import torch

from .. import nets
from .._support.devices import usable_device
from .._support.errors import InputError
from .._support.settings import NETWORKS, Settings
from ..inpainting.staged import Pairs
from ..media import Footage
from ..motion import DepthSource, FlowEstimator, find_depth, find_estimator, measure_batch
from ..nets.plugins import Modify
from ..sphere import Size
from .fill import SteadyFill
from .propagate import DriftCorrection

MAX_REACH = 48  # frames; no method looks further, so this much context is always enough
MIN_REACH = 2
LARGE = 2048  # pixels wide
GFCIP_WIDTH = 1024  # `gfcip` has no sources to take fine detail from, so it works larger
WINDOW_BYTES = 2_000_000_000  # for the frames, and the work done on them


@dataclass(frozen=True)
class Quality:
    """A preset that trades speed for quality. A job chooses one at its start."""

    name: str
    working_width: int  # wider frames are downsampled to this width or less
    reach: int  # frames that are searched each way, if memory allows
    drift: DriftCorrection

    def working_size(self, size: Size) -> Size:
        """`size` if it is narrow enough, or else a 2:1 size that is about a whole fraction of its width."""
        if size[1] <= self.working_width:
            return size
        factor = math.ceil(size[1] / self.working_width)
        height = size[1] // factor // 4 * 2
        return height, 2 * height

    def __str__(self) -> str:
        return f"{self.name} (working width up to {self.working_width}, reach up to {self.reach} frames)"


QUALITIES = {
    "full": Quality("full", working_width=512, reach=MAX_REACH, drift=DriftCorrection()),
    "standard": Quality("standard", working_width=512, reach=MAX_REACH, drift=DriftCorrection(stride=8, refill=True)),
    "fast": Quality("fast", working_width=320, reach=20, drift=DriftCorrection(passes=1, stride=4, refill=True)),
    "draft": Quality("draft", working_width=256, reach=MAX_REACH, drift=DriftCorrection(passes=0)),
}


def choose_quality(settings: Settings, width: int, *, quick: bool) -> Quality:
    """The preset for frames that are `width` pixels wide. Nothing else in the pipeline asks how wide they are."""
    name: str = settings.quality
    if name == "auto":
        usual = "standard" if quick else "full"
        name = "fast" if width > LARGE and not settings.working_width else usual
    quality = QUALITIES[name]
    if width > LARGE:  # their encoder needs much of the memory
        quality = replace(quality, reach=min(quality.reach, QUALITIES["fast"].reach))
    usual_width = GFCIP_WIDTH if settings.method == "gfcip" else quality.working_width
    return replace(quality, working_width=settings.working_width or usual_width)


@dataclass(frozen=True)
class Plan:
    """Each window has `length` frames, and finishes those with `reach` frames of context on both sides."""

    length: int
    reach: int

    @classmethod
    def for_frames(cls, frame_bytes: int, reach: int) -> "Plan":
        """The longest window that fits the memory budget, with half to two thirds of it context."""
        fitting = WINDOW_BYTES // frame_bytes
        reach = max(MIN_REACH, min(reach, MAX_REACH, fitting // 3))
        return cls(max(3 * reach, min(4 * reach, fitting)), reach)


def windows[Item](items: Iterable[Item], plan: Plan) -> Iterator[tuple[list[Item], range]]:
    """Each window, and the part of it to finish now. Every item is in exactly one such part.

    The list is reused, so that items no longer needed are let go before the next are read.
    """
    stream, window, start = iter(items), list[Item](), 0
    while True:
        window.extend(islice(stream, plan.length - len(window)))
        following = list(islice(stream, 1))
        stop = len(window) - plan.reach if following else len(window)
        yield window, range(start, stop)
        if not following:
            return
        del window[: stop - plan.reach]
        window.extend(following)
        start = plan.reach


@dataclass(frozen=True)
class Method:
    settings: Settings
    quality: Quality
    device: torch.device  # of the networks; everything else runs on the CPU
    estimator: FlowEstimator
    network: nets.Inpainter | None
    depth: DepthSource | None  # None: from motion, if the network reads depth at all
    quick: bool  # it takes a shortcut in measuring flow, completes it with planes, and has the fitted smooth fill
    measure: Callable[..., Pairs] = measure_batch  # or a cached version

    @classmethod
    def load(cls, settings: Settings, footage: Footage | None = None, modify: Modify | None = None) -> "Method":
        """The `footage` chooses the quality, and goes with a folder of depth maps. A changed network needs `modify`."""
        device = usable_device(settings.device)
        estimator, network, depth = find_estimator(settings.flow, device), None, None
        quick = settings.method == "propagate" and settings.quality != "full"
        if settings.method in NETWORKS:
            network, depth = _load_network(settings, modify).to(device), find_depth(settings.depth, footage)
            quick = isinstance(network, nets.BlendNet) and network.design.pointwise  # as it was trained
        quality = choose_quality(settings, footage.eyes[0].size[1] if footage else 0, quick=quick)
        return cls(settings, quality, device, estimator, network, depth, quick)

    def new_fill(self) -> SteadyFill:
        """The smooth fill for a new shot."""
        return SteadyFill(fitted=self.quick)

    @property
    def uses_other_frames(self) -> bool:
        return self.settings.method != "telea" and self.settings.fill != "blur"

    @property
    def is_ours(self) -> bool:
        """The paper's methods and the baselines get no help from the ground or texture, so they score as they are."""
        return isinstance(self.network, nets.BlendNet) if self.network else self.settings.method == "propagate"

    @property
    def textures(self) -> bool:
        return self.is_ours and self.settings.fill == "texture"


def _load_network(settings: Settings, modify: Modify | None) -> nets.Inpainter:
    """The user's network, or else the shipped one that suits the settings."""
    if settings.network is None:
        needs_context = settings.quality == "full" or settings.adapt or settings.depth not in ("motion", "none")
        blend = nets.SHIPPED if needs_context else nets.SHIPPED_POINTWISE
        shipped = nets.SHIPPED_DAOVI if settings.method == "daovi" else blend
        network = nets.load_inpainter(settings.checkpoint or shipped, modify, settings.plugins)
    elif isinstance(settings.network, nets.Inpainter):
        network = deepcopy(settings.network).eval()  # the caller's keeps its mode and its device
    else:
        raise InputError(f"network should be a nets.Inpainter, not {type(settings.network).__name__}")
    source = settings.checkpoint or "the network"
    if "method" in settings.model_fields_set and network.design.network != settings.method:
        raise InputError(f"{source} holds {network.design.network}, not {settings.method}")
    if "epsilon" in settings.model_fields_set:  # else it keeps the threshold that it was trained with
        network.design = network.design.model_copy(update={"epsilon": settings.epsilon})
    if settings.depth not in ("motion", "none") and not network.design.reads_depth:
        raise InputError(f"{source} takes no depth")
    return network
