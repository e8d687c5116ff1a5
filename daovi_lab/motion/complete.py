"""Complete the flow inside the holes, from round them and from other times.

Each hidden vector is the least-squares fit to the evidence nearby. An edge that runs into a hole
thus fixes the motion across itself, and a blank sky, whose flow is a guess, has little say.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map, while_wanted
from . import evidence
from .estimators import FlowEstimator, dis
from .fields import Motion, then_turn, warp
from .measure import Measured, measure

# Beside evidence of the same moment at the same distance, other times count for this much:
SAME_PLACE = 0.02  # over the square of the frames between; suits a camera that travels steadily
SAME_SPOT = 0.005  # times MEMORY for each frame between; suits things that move on their own
MEMORY = 0.75


def estimate_motion(frames: Tensor, holes: Tensor, estimator: FlowEstimator = dis) -> Motion:
    """The motion of two or more frames (T, 3, H, W) in 0 to 1. What lies under `holes` (T, H, W) has no effect."""
    if len(frames) < 2:
        raise ValueError("motion needs at least two frames")
    return complete(
        parallel_map(lambda t: measure(frames[t : t + 2], holes[t : t + 2], estimator), range(len(frames) - 1))
    )


def complete(pairs: Sequence[tuple[Measured, Measured]]) -> Motion:
    """The motion of a clip, holes included, from what was measured between each two frames."""
    forward, backward = zip(*pairs, strict=True)
    flows = parallel_map(_complete_one_way, [forward, backward[::-1]])
    return Motion(torch.stack(flows[0]), torch.stack(flows[1][::-1]))


def _complete_one_way(steps: Sequence[Measured]) -> list[Tensor]:
    """The flows (3, h, w) of consecutive steps in one direction of time."""
    found = torch.stack([step.evidence for step in steps])
    times = torch.arange(len(steps), device=found.device)
    weights = (SAME_PLACE / (times - times[:, None]).square().clamp_min(1)).fill_diagonal_(1)
    pooled = (weights @ found.flatten(1)).view_as(found)

    def patched() -> Iterator[Tensor]:
        return (_patch(step, near) for step, near in while_wanted(zip(steps, pooled, strict=True)))

    rough = [sphere.resize(flow, sphere.size_of(found)) for flow in patched()]
    for carried in carry_along(found, torch.stack(rough), MEMORY):
        pooled.add_(carried, alpha=SAME_SPOT)
    return list(patched())


def carry_along(found: Tensor, flow: Tensor | None, memory: float) -> Iterator[Tensor]:
    """What earlier steps found (N, C, h, w), summed at each step, and then what later ones did.

    It moves with `flow` (N, 3, h, w), or stays in place, and keeps `memory` of its weight at each step.
    """
    for order in (range(len(found)), range(len(found))[::-1]):
        carried = torch.zeros_like(found)
        for last, t in while_wanted(pairwise(order)):
            total = memory * (carried[last] + found[last])
            carried[t] = total if flow is None else warp(total, flow[t] if last > t else -flow[last])
        yield carried


def _patch(step: Measured, near: Tensor) -> Tensor:
    """The whole flow (3, h, w) of a step: as measured where visible, and from the evidence `near` elsewhere."""
    guess = evidence.solve(evidence.with_prior(sphere.spread(near, power=5), 1e-8))
    flow = torch.lerp(sphere.resize(guess, sphere.size_of(step.flow)), step.flow, step.visible**2)
    return then_turn(flow, step.rotation)
