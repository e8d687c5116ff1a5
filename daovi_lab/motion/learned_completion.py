"""Learned completion of flow and depth: a small network weighs several candidates for each pixel of a hole.

It judges them by confidence features, called cues. The shipped weights were trained on exactly these cues, so a change
to their order or their scales needs new weights.
"""

import math

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map
from ..nets import Candidates, Completion
from ..sphere import size_of
from .completion import accumulate_over_time
from .depth import CoarseFlow
from .fields import Motion, destinations, flow_to, then_turn, warp
from .lucas_kanade import matvec, solve, trace, with_prior

DECAY = 0.85  # what another frame keeps of its weight for each frame between
OTHER_FRAMES_DEPTH = 0.01  # the weight of other frames in the depth of the rigid candidate
MAX_INVERSE_DEPTH = 0.5  # in the camera's steps: nothing is taken to be nearer than two of them
DEGREES = 180 / math.pi  # in a radian
_BATCH = 8  # steps at a time, which keeps the work in the cache


def log_scale(values: Tensor, floor: float) -> Tensor:
    """Sizes that span several powers of ten, as cues for a network: 0 at 0, and 1 at 20 times `floor`."""
    return torch.log1p(values.clamp_min(0) / floor) / 3


def _from_other_frames(fields: Tensor, flow: Tensor) -> Tensor:
    """Fields (N, C, h, w) as (N, 4, C, h, w): the past and the future in place, then both along `flow` (N, 3, h, w)."""
    return torch.stack([*accumulate_over_time(fields, None, DECAY), *accumulate_over_time(fields, flow, DECAY)], 1)


def _batches(count: int) -> list[slice]:
    return [slice(first, first + _BATCH) for first in range(0, count, _BATCH)]


def _length(vectors: Tensor) -> Tensor:
    return sphere.length(vectors.movedim(-3, -1))


def flow_candidates(coarse: CoarseFlow) -> Candidates:
    """Eleven candidates for the flow of each step, in degrees.

    Four come from other frames, and four more are those shifted to meet the flow round the hole. The rest
    are: from this step's surroundings alone; as a rigid scene would move; and standing still in the picture.
    """
    ego = coarse.ego_motion
    other_frames = _from_other_frames(coarse.equations, coarse.whole_flow)
    depth_equations = ego.depth_equations(coarse.equations + OTHER_FRAMES_DEPTH * other_frames.sum(1))
    still = then_turn(torch.zeros_like(coarse.flow), coarse.rotation.mT)

    def candidates(batch: slice) -> Candidates:
        # Fields are (steps, candidates, channels, h, w).
        own, interpolated = coarse.equations[batch, None], coarse.flow[batch, None]
        others = sphere.soften(other_frames[batch])
        nearby = with_prior(sphere.shepard_filter(own), 1e-8)

        from_others = solve(with_prior(others, 1e-6, interpolated))
        residuals = sphere.shepard_filter(own[:, :, 6:] - matvec(own, from_others))
        shifts = solve(torch.cat([nearby[:, :, :6].expand(-1, 4, -1, -1, -1), residuals], 2))
        weighted_depth, depth_weight = sphere.shepard_filter(depth_equations[batch], 5).split(1, 1)
        inverse_depth = (weighted_depth / depth_weight.clamp_min(1e-9)).clamp(0, MAX_INVERSE_DEPTH)
        rigid = ego.rotational[batch] + ego.translational[batch] * inverse_depth
        flows = torch.cat([from_others, from_others + shifts, solve(nearby), rigid[:, None], still[batch, None]], 1)
        offsets = (flows - interpolated) * DEGREES

        error_nearby = sphere.shepard_filter((offsets * matvec(own, offsets)).sum(2)) / trace(nearby)
        support = torch.cat([trace(others), trace(nearby), depth_weight, trace(own)], 1)
        past_against_future = from_others[:, ::2] - from_others[:, 1::2]
        cues = [
            log_scale(_length(offsets), 0.03),
            log_scale(error_nearby.clamp_min(0).sqrt(), 0.01),
            log_scale(support, 1e-4) / 2,
            log_scale(_length(torch.cat([past_against_future, interpolated], 1)) * DEGREES, 0.03),
            ego.moving[batch, None, None, None].expand_as(depth_weight),
            coarse.hidden[batch],
            sphere.area_weights(offsets.shape[-2], offsets.device).expand_as(depth_weight),
        ]
        return Candidates(interpolated[:, 0] * DEGREES, offsets, torch.cat(cues, 1))

    batches = parallel_map(candidates, _batches(len(still)))
    return Candidates(*map(torch.cat, zip(*batches, strict=True)))


def refine_motion(motion: Motion, coarse: CoarseFlow, network: Completion) -> Motion:
    """Interpolated `motion`, corrected inside the holes by a trained network."""
    candidates = flow_candidates(coarse)

    def corrected(batch: slice) -> tuple[Tensor, Tensor]:
        change = _run(network, Candidates(*(field[batch] for field in candidates))) * coarse.hidden[batch] / DEGREES
        change = sphere.turn(change.movedim(1, -1), coarse.rotation[batch]).movedim(-1, 1)
        forward, backward = motion.forward[batch], motion.backward[batch]
        # The backward flow changes by the opposite amount, so the forward-backward error keeps its meaning.
        change_at_end = warp(change, sphere.resize(backward, size_of(change)))
        forward = forward + sphere.resize(change, size_of(forward))
        backward = backward - sphere.resize(change_at_end, size_of(backward))
        return flow_to(destinations(forward)), flow_to(destinations(backward))

    forward, backward = zip(*parallel_map(corrected, _batches(len(motion.forward))), strict=True)
    return Motion(torch.cat(forward), torch.cat(backward))


def depth_candidates(measured: Tensor, flow: Tensor) -> Candidates:
    """Four candidates for nearness from other frames, for a measurement (T, 2, h, w) and the forward flow."""
    nearness, weight = measured.split(1, 1)
    interpolated = sphere.interpolate(nearness, weight)
    flow = sphere.resize(torch.cat([flow, flow[-1:]]), size_of(measured))
    total, support = sphere.soften(_from_other_frames(torch.cat([nearness * weight, weight], 1), flow)).unbind(2)
    offsets = (total + 1e-6 * interpolated) / (support + 1e-6) - interpolated
    error_nearby = sphere.interpolate((interpolated + offsets - nearness).abs(), weight)
    cues = [
        log_scale(offsets.abs(), 0.01),
        log_scale(error_nearby, 0.01),
        log_scale(support, 1e-4) / 2,
        weight,
        log_scale(sphere.shepard_filter(weight), 1e-3),
    ]
    return Candidates(interpolated, offsets[:, :, None], torch.cat(cues, 1))


def complete_depth(measured: Tensor, flow: Tensor, network: Completion | None = None) -> Tensor:
    """Nearness everywhere and whether it is known, (T, 2, h, w). Both are 0 in a frame with no measurement."""
    nearness, weight = measured.split(1, 1)
    if network is None or len(flow) == 0:
        completed = sphere.interpolate(nearness, weight)
    else:
        candidates = depth_candidates(measured, flow)
        completed = candidates.interpolated + _run(network, candidates)
    known = (weight.amax((2, 3), keepdim=True) > 0).expand_as(weight)
    return torch.cat([torch.lerp(completed, nearness, weight).clamp(0, 1) * known, known], 1)


def _run(network: Completion, candidates: Candidates) -> Tensor:
    """The network's answer on the candidates' device, wherever the network is."""
    device = next(network.parameters()).device
    return network(Candidates(*(field.to(device) for field in candidates))).to(candidates.interpolated.device)
