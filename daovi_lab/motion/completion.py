"""Flow completion: the flow inside the holes, from the flow round them and from other frames.

Each hidden vector is the least-squares fit to the normal equations of the visible pixels nearby. An edge that runs
into a hole thus fixes the motion across itself, and a blank sky, whose flow is a guess, has little say.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map
from .estimators import FlowEstimator, dis
from .fields import Motion, destinations, then_turn
from .lucas_kanade import solve, with_prior
from .pair_flow import measure_clip
from .refinement import PairFlow

# Beside the equations of the same frame at the same distance, those of other frames count for this much:
SAME_PLACE = 0.02  # over the square of the frames between; suits a camera that travels steadily
ALONG_FLOW = 0.005  # times DECAY for each frame between; suits things that move on their own
DECAY = 0.75


def estimate_motion(frames: Tensor, holes: Tensor, estimator: FlowEstimator = dis) -> Motion:
    """The completed flow of two or more frames (T, 3, H, W) in 0 to 1. What lies under `holes` (T, H, W) is unused."""
    if len(frames) < 2:
        raise ValueError("motion needs at least two frames")
    return complete(measure_clip(frames, holes, estimator))


def complete(pairs: Sequence[tuple[PairFlow, PairFlow]]) -> Motion:
    """The motion of a clip, holes included, from what `measure` found between each two frames."""
    forward, backward = zip(*pairs, strict=True)
    forward_flows, backward_flows = parallel_map(_complete_one_way, [forward, backward[::-1]])
    return Motion(torch.stack(forward_flows), torch.stack(backward_flows[::-1]))


def _complete_one_way(steps: Sequence[PairFlow]) -> list[Tensor]:
    """The flows (3, h, w) of consecutive steps in one direction of time."""
    equations = torch.stack([step.equations for step in steps])
    pooled = equations + SAME_PLACE * pool_in_place(equations)

    # A first solution says how things move, and the equations of other frames are then carried along with it.
    rough = [sphere.resize(flow, sphere.size_of(equations)) for flow in map(_solve_in_holes, steps, pooled)]
    for accumulated in accumulate_over_time(equations, torch.stack(rough), DECAY):
        pooled = pooled.add(accumulated, alpha=ALONG_FLOW)
    return list(map(_solve_in_holes, steps, pooled))


def pool_in_place(fields: Tensor) -> Tensor:
    """For each of the fields (N, C, h, w), the sum of the others, each divided by its squared distance in time."""
    times = torch.arange(len(fields), device=fields.device)
    weights = (1 / (times - times[:, None]).square().clamp_min(1)).fill_diagonal_(0)
    return (weights @ fields.flatten(1)).view_as(fields)


def accumulate_over_time(fields: Tensor, flow: Tensor | None, decay: float) -> tuple[Tensor, Tensor]:
    """For fields (N, C, h, w), the sum of the earlier ones at each step, and then the sum of the later ones.

    The sum moves with `flow` (N, 3, h, w), or stays in place, and is multiplied by `decay` at each step.
    """
    # The two sums run through the clip in opposite directions, as one batch.
    sums = fields.new_zeros(len(fields), 2, *fields.shape[1:])
    if flow is not None:
        ends = sphere.direction_to_lonlat(destinations(torch.stack([-flow[:-1], flow[:-1].flip(0)], 1)))
    for last in range(len(fields) - 1):
        total = decay * (sums[last] + torch.stack([fields[last], fields[-1 - last]]))
        sums[last + 1] = total if flow is None else sphere.sample_lonlat(total, ends[last])
    return sums[:, 0], sums[:, 1].flip(0)


def _solve_in_holes(step: PairFlow, equations: Tensor) -> Tensor:
    """The whole flow (3, h, w) of a step: as measured where visible, and elsewhere from the `equations` nearby."""
    solved = solve(with_prior(sphere.shepard_filter(equations, power=5), 1e-8))
    flow = torch.lerp(sphere.resize(solved, sphere.size_of(step.flow)), step.flow, step.visible**2)
    return then_turn(flow, step.rotation)
