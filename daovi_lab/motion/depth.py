"""Depth for ODAFP: measured where the scene is visible, and completed in the holes.

One camera cannot tell scale, so depth is kept as nearness: 0 at infinity, 1/2 at the frame's mean
inverse depth, and 1 at the camera. A measurement is (N, 2, h, w): nearness, and how far to believe it.
"""

import torch
from torch import Tensor

from .. import sphere
from ..nets import Completion, Guesses
from .guesses import from_other_times, log_scale
from .survey import Survey


def to_nearness(inverse_depth: Tensor, weight: Tensor) -> Tensor:
    """The measurement (..., 2, h, w) of inverse depth (..., h, w) at any scale."""
    inverse_depth, area = inverse_depth.clamp_min(0), weight * sphere.area_weights(weight.shape[-2], weight.device)
    mean = (inverse_depth * area).sum((-2, -1), keepdim=True) / area.sum((-2, -1), keepdim=True).clamp_min(1e-20)
    return torch.stack([inverse_depth / (inverse_depth + mean).clamp_min(1e-20), weight], -3)


def depth_from_motion(survey: Survey) -> Tensor:
    """The measurement (T, 2, h, w) of each frame, from parallax. It has no weight where the camera does not move."""
    pull, weight = survey.travel.sums(survey.found).unbind(1)
    believed = weight.clamp_min(0) / (weight.clamp_min(0) + 0.03) * survey.travel.moving[:, None, None]
    measured = to_nearness(pull / weight.clamp_min(1e-6), believed * (survey.hidden[:, 0] < 0.5))
    return torch.cat([measured, measured[-1:]])  # no step leaves the last frame


def depth_guesses(measured: Tensor, flow: Tensor) -> Guesses:
    """Guesses at nearness from other times, for a measurement (T, 2, h, w) and the flow (T - 1, 3, h', w') onward."""
    nearness, weight = measured.split(1, 1)
    base = sphere.interpolate(nearness, weight)
    flow = sphere.resize(torch.cat([flow, flow[-1:]]), sphere.size_of(measured))
    total, support = sphere.soften(from_other_times(torch.cat([nearness * weight, weight], 1), flow)).unbind(2)
    off = (total + 1e-6 * base) / (support + 1e-6) - base
    error_nearby = sphere.interpolate((base + off - nearness).abs(), weight)
    cues = [log_scale(off.abs(), 0.01), log_scale(error_nearby, 0.01), log_scale(support, 1e-4) / 2]
    return Guesses(base, off[:, :, None], torch.cat([*cues, weight, log_scale(sphere.spread(weight), 1e-3)], 1))


def complete_depth(measured: Tensor, flow: Tensor, network: Completion | None = None) -> Tensor:
    """Nearness everywhere and whether it is known, (T, 2, h, w). Both are 0 in a frame with no measurement."""
    nearness, weight = measured.split(1, 1)
    if network is None or not len(flow):
        guess = sphere.interpolate(nearness, weight)
    else:
        guesses = depth_guesses(measured, flow)
        guess = guesses.interpolated + network(guesses)
    known = (weight.amax((2, 3), keepdim=True) > 0).expand_as(weight)
    return torch.cat([torch.lerp(guess, nearness, weight).clamp(0, 1) * known, known], 1)
