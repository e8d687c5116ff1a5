"""From the flow measured between frames to a network's inputs, kept so that they can be looked at."""

from collections.abc import Callable, Iterable, Sequence
from pkgutil import resolve_name
from typing import Any, Self

import torch
from torch import Tensor

from .. import motion, sphere
from ..motion import CoarseFlow, Motion, PairFlow
from ..nets import Architecture, Inpainter, feature_size
from ..sphere import size_of
from .daovi import paint, prepare_inputs, select_frames

Pairs = Sequence[tuple[PairFlow, PairFlow]]  # what `motion.measure` gives for each two consecutive frames


def complete_flow_and_depth(
    network: Inpainter,
    frames: Tensor,
    pairs: Pairs,
    depth: Tensor | None = None,
    complete: Callable[[Pairs], Motion] = motion.complete,
) -> tuple[Motion, Tensor]:
    """The flow and the depth (T, 2, h, w) of frames (T, 3, H, W), both continued into the holes.

    `depth` is a measurement (T, 2, h′, w′), such as a depth model's. Without one, depth comes from parallax.
    """
    size = feature_size(size_of(frames))
    flows = complete(pairs) if pairs else Motion(frames[:0], frames[:0])
    needs_parallax = network.design.reads_depth and depth is None
    if pairs and (needs_parallax or network.flow_completion):
        coarse = CoarseFlow.of(pairs, flows)
        if network.flow_completion:
            flows = motion.refine_motion(flows, coarse, network.flow_completion)
        if needs_parallax:
            depth = motion.depth_from_motion(coarse)
    if depth is None or not network.design.reads_depth:
        return flows, frames.new_zeros(len(frames), 2, *size)
    return flows, sphere.resize(motion.complete_depth(depth, flows.forward, network.depth_completion), size)


class Staged:
    """A clip after all that comes before the encoder: flow completion, depth completion and image propagation.

    A network with other inputs than the paper's names its own subclass in `staged_by`, and gets one of those.
    """

    def __new__(cls, network: Inpainter, *_: Any, **__: Any) -> Self:
        return super().__new__(resolve_name(network.staged_by) if network.staged_by else cls)

    def __init__(
        self, network: Inpainter, frames: Tensor, holes: Tensor, pairs: Pairs, *, depth: Tensor | None = None
    ) -> None:
        """Stage frames (T, 3, H, W) in 0 to 1 with holes (T, H, W)."""
        assert isinstance(network.design, Architecture)
        self.network = network
        self.motion, self.depth = complete_flow_and_depth(network, frames, pairs, depth)
        self._inputs = prepare_inputs(network.design, frames, holes, self.motion, self.depth)

    def inputs(self, times: Sequence[int]) -> Any:
        """The network's inputs for the frames `times`, as a batch of one clip."""
        return select_frames(self._inputs, times)

    @torch.no_grad()
    def run(self) -> Iterable[tuple[Any, Tensor]]:
        """For each frame, what went into the network and the finished frame (3, H, W)."""
        before = self._inputs.frames[0]
        return zip(before, paint(self.network, self._inputs, range(len(before))), strict=True)
