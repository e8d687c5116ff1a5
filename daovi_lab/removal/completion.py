"""The removal tool's flow completion: like `motion.complete`, but on a coarser grid and for all frames at once.

It gives other frames more weight, which it can afford because it first corrects their flow by this frame's. Where the
camera travels, it also uses the scene's `planes`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map, while_wanted
from ..inpainting.staged import Pairs
from ..motion import Motion, PairFlow, then_turn
from ..motion.completion import SAME_PLACE, accumulate_over_time, pool_in_place
from ..motion.lucas_kanade import for_whole_flow, solve, with_prior
from ..sphere import size_of
from .planes import with_planes

# Beside the equations of the same frame, those of other frames count for this much, in place and along the flow:
CORRECTED_SAME_PLACE, CORRECTED_ALONG_FLOW = 0.06, 0.08
DECAY = 0.55  # of the latter, for each frame between
MIN_HEIGHT = 32  # rows of the grid
BATCH = 16  # frames; more would not fit the processor's cache


def complete_with_planes(pairs: Pairs) -> Motion:
    """The motion of a clip, holes included, from what `motion.measure` found between each two frames."""
    forward, backward = zip(*pairs, strict=True)
    forward_flows, backward_flows = parallel_map(_complete_one_way, [forward, backward[::-1]])
    return Motion(forward_flows, backward_flows.flip(0))


def _complete_one_way(steps: Sequence[PairFlow]) -> Tensor:
    """The flows (N, 3, H, W) of consecutive steps in one direction of time."""
    size = _halved(size_of(steps[0].equations), MIN_HEIGHT)
    batches = [slice(first, first + BATCH) for first in range(0, len(steps), BATCH)]
    own = torch.stack([sphere.resize(step.equations, size) for step in steps])  # (N, 9, h, w)
    in_place = pool_in_place(own)

    # A first solution says how things move, and the equations of other frames are carried along with it.
    rough = [
        _whole_flow(steps[part], _solve_roughly(own[part] + SAME_PLACE * in_place[part]), size) for part in batches
    ]
    earlier, later = accumulate_over_time(own, torch.cat(rough), DECAY)
    others = CORRECTED_SAME_PLACE * in_place + CORRECTED_ALONG_FLOW * (earlier + later)
    flow_size = size_of(steps[0].flow)
    flows = [
        _whole_flow(steps[part], _solve_both(own[part], others[part]), flow_size) for part in while_wanted(batches)
    ]
    return torch.cat(flows)


def _solve_both(own: Tensor, others: Tensor) -> Tensor:
    """The flow (N, 3, h, w) from each frame's `own` equations (N, 9, h, w), and those pooled from the `others`.

    The camera's speed changes, so other frames give the shape of the flow better than its level. The visible pixels
    round a hole show the difference.
    """
    predicted = _solve_nearby(others)
    correction = _solve_roughly(for_whole_flow(own, -predicted), power=4, core=2)
    pooled = own + for_whole_flow(others, correction)
    return with_planes(_solve_nearby(pooled), own, pooled)


def _solve_nearby(equations: Tensor, power: float = 5, core: float = 0.5) -> Tensor:
    return solve(with_prior(sphere.shepard_filter(equations, power, core), 1e-8))


def _solve_roughly(equations: Tensor, power: float = 5, core: float = 1) -> Tensor:
    """`_solve_nearby` on a grid of half the size, for a flow that need only be smooth."""
    size = size_of(equations)
    half = _halved(size, MIN_HEIGHT // 2)
    return sphere.resize(_solve_nearby(sphere.resize(equations, half), power, core * half[0] / size[0]), size)


def _halved(size: sphere.Size, least_height: int) -> sphere.Size:
    return (size[0] // 2, size[1] // 2) if size[0] // 2 >= least_height else size


def _whole_flow(steps: Sequence[PairFlow], solved: Tensor, size: sphere.Size) -> Tensor:
    """The flows (N, 3, *size) with the camera's rotation: as measured where visible, and elsewhere as `solved`."""
    measured = sphere.resize(torch.stack([step.flow for step in steps]), size)
    visible = sphere.resize(torch.stack([step.visible for step in steps])[:, None] ** 2, size)
    flows = torch.lerp(sphere.resize(solved, size), measured, visible)
    return then_turn(flows, torch.stack([step.rotation for step in steps]))
