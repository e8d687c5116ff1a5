"""Learned flow completion: several guesses at the flow in a hole, for a network to choose among."""

import math

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import parallel_map
from ..nets import Completion, Guesses
from ..sphere import size_of
from . import evidence
from .complete import carry_along
from .fields import Motion, destinations, flow_to, then_turn, warp
from .survey import Survey

MEMORY = 0.85  # what evidence keeps of its weight for each frame that it is carried
DEGREES = 180 / math.pi
_BATCH = 8  # steps at a time, which keeps the work in the cache


def log_scale(values: Tensor, floor: float) -> Tensor:
    """Sizes that span several powers of ten, as cues for a network: 0 at 0, and 1 at 20 times `floor`."""
    return torch.log1p(values.clamp_min(0) / floor) / 3


def from_other_times(found: Tensor, flow: Tensor) -> Tensor:
    """Evidence (N, C, h, w) as (N, 4, C, h, w): before and after at the same place, then along `flow` (N, 3, h, w)."""
    return torch.stack([*carry_along(found, None, MEMORY), *carry_along(found, flow, MEMORY)], 1)


def flow_guesses(survey: Survey) -> Guesses:
    """The guesses for each step, in degrees.

    Four come from other times, and four more are those shifted to meet the flow round the hole. The rest
    are: from this step's surroundings alone; as a rigid scene would move; and standing still in the picture.
    """
    others, travel = from_other_times(survey.found, survey.whole_flow), survey.travel
    depth_sums = travel.sums(survey.found + 0.01 * others.sum(1))
    still = then_turn(torch.zeros_like(survey.flow), survey.rotation.mT)

    def guess(part: slice) -> Guesses:
        found, base = survey.found[part, None], survey.flow[part, None]
        remembered, near = sphere.soften(others[part]), evidence.with_prior(sphere.spread(found), 1e-8)
        recalled = evidence.solve(evidence.with_prior(remembered, 1e-6, base))
        gaps = sphere.spread(found[:, :, 6:] - evidence.times(found, recalled))
        shifts = evidence.solve(torch.cat([near[:, :, :6].expand(-1, 4, -1, -1, -1), gaps], 2))
        pull, weight = sphere.spread(depth_sums[part], 5).split(1, 1)
        rigid = travel.spin[part] + travel.slide[part] * (pull / weight.clamp_min(1e-9)).clamp(0, 0.5)
        flows = torch.cat([recalled, recalled + shifts, evidence.solve(near), rigid[:, None], still[part, None]], 1)

        off = (flows - base) * DEGREES
        support, edges = near[:, :, :3].sum(2), found[:, :, :3].sum(2)
        error_nearby = sphere.spread((off * evidence.times(found, off)).sum(2)) / support
        recall = remembered[:, :, :3].sum(2)
        cues = [
            log_scale(_length(off), 0.03),
            log_scale(error_nearby.clamp_min(0).sqrt(), 0.01),
            log_scale(torch.cat([recall, support, weight, edges], 1), 1e-4) / 2,
            log_scale(_length(torch.cat([recalled[:, ::2] - recalled[:, 1::2], base], 1)) * DEGREES, 0.03),
            travel.moving[part, None, None, None].expand_as(weight),
            survey.hidden[part],
            sphere.area_weights(off.shape[-2], off.device).expand_as(weight),
        ]
        return Guesses(base[:, 0] * DEGREES, off, torch.cat(cues, 1))

    parts = parallel_map(guess, (slice(first, first + _BATCH) for first in range(0, len(still), _BATCH)))
    return Guesses(*map(torch.cat, zip(*parts, strict=True)))


def _length(vectors: Tensor) -> Tensor:
    return sphere.length(vectors.movedim(-3, -1))


def refine_motion(motion: Motion, survey: Survey, network: Completion) -> Motion:
    """Interpolated `motion`, corrected inside the holes by a trained network."""
    guesses = flow_guesses(survey)

    def correct(part: slice) -> tuple[Tensor, Tensor]:
        change = network(Guesses(*(field[part] for field in guesses))) * survey.hidden[part] / DEGREES
        change = sphere.turn(change.movedim(1, -1), survey.rotation[part]).movedim(-1, 1)
        forward, backward = motion.forward[part], motion.backward[part]
        # The way back changes by the opposite amount, so the round trip still tells how far the two ways disagreed.
        back = warp(change, sphere.resize(backward, size_of(change)))
        forward, backward = (
            forward + sphere.resize(change, size_of(forward)),
            backward - sphere.resize(back, size_of(forward)),
        )
        return flow_to(destinations(forward)), flow_to(destinations(backward))

    parts = parallel_map(correct, (slice(first, first + _BATCH) for first in range(0, len(motion.forward), _BATCH)))
    return Motion(*map(torch.cat, zip(*parts, strict=True)))
