"""Estimate the flow between two panoramas from their visible pixels alone."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import map_batches
from ..sphere import Size, size_of
from .charts import charts_for
from .estimators import FlowEstimator, dis
from .fields import destinations, then_turn
from .lucas_kanade import LEVEL, brightness
from .refinement import PairFlow, refinements

ROTATION_REFITS = 6
SMALL_ROTATION = 0.5  # rows of the flow: the estimator follows this much as well as it follows no motion
FAINT_TEXTURE = 3 * LEVEL  # a gradient that gives a pixel half its say in the rotation


def measure(frames: Tensor, holes: Tensor, estimator: FlowEstimator) -> tuple[PairFlow, PairFlow]:
    """Estimate the forward and the backward flow between two frames (2, 3, H, W) with holes (2, H, W)."""
    return measure_batch(frames, holes, estimator)[0]


def measure_clip(frames: Tensor, holes: Tensor, estimator: FlowEstimator) -> list[tuple[PairFlow, PairFlow]]:
    """`measure` for each two consecutive frames of a clip (T, 3, H, W) of any length."""

    def measured(steps: range) -> list[tuple[PairFlow, PairFlow]]:
        part = slice(steps.start, steps.stop + 1)
        return measure_batch(frames[part], holes[part], estimator)

    return map_batches(measured, range(len(frames) - 1), size_of(frames))


def measure_batch(
    frames: Tensor, holes: Tensor, estimator: FlowEstimator, *, quick: bool = False
) -> list[tuple[PairFlow, PairFlow]]:
    """`measure` for a few consecutive frames at once.

    The estimator finds the large movements at half size, once the camera's rotation is taken out, and refinement then
    adds precision. If `quick`, a small rotation is left in, and the backward flow starts as the forward one's inverse.
    """
    shown = sphere.as_float(~holes[:, None])
    grey, size = brightness(frames)[:, None] * shown, _flow_size(size_of(frames))
    small = sphere.resize(grey if estimator is dis else frames * shown, size)  # DIS reads no colour
    pairs = _Pairs.of(small, sphere.resize(shown, size))
    rotation, forward, backward = _quick_flows(pairs, estimator) if quick else _both_flows(pairs, estimator)

    there, back = refinements(grey, shown, rotation)
    forward = there.step(forward)
    backward = _inverse(forward, rotation) if backward is None else back.step(backward)
    return list(zip(there.finish(forward), back.finish(backward), strict=True))


def _flow_size(size: Size) -> Size:
    """A flow vector rests on several pixels, so half the size loses nothing, unless the frames are tiny."""
    return size if size == sphere.coarse_size(size) else (size[0] // 2, size[1] // 2)


class _Pairs(NamedTuple):
    """P pairs of frames at the estimator's size."""

    first: Tensor  # (P, C, h, w)
    second: Tensor
    first_shown: Tensor  # (P, 1, h, w): the share of a pixel that is in view
    second_shown: Tensor

    @classmethod
    def of(cls, frames: Tensor, shown: Tensor) -> "_Pairs":
        return cls(frames[:-1], frames[1:], shown[:-1], shown[1:])

    @property
    def shown_in_both(self) -> Tensor:
        return torch.minimum(self.first_shown, self.second_shown)

    def turned_back(self, rotation: Tensor) -> "_Pairs":
        """Without the camera's rotations (P, 3, 3)."""
        turned = sphere.rotate(torch.cat([self.second, self.second_shown], 1), rotation)
        return self._replace(second=turned[:, :-1], second_shown=turned[:, -1:])


def _both_flows(pairs: _Pairs, estimator: FlowEstimator) -> tuple[Tensor, Tensor, Tensor | None]:
    """The camera's rotations (P, 3, 3), and the forward and backward flows (P, 3, h, w) that they do not explain."""
    rotation, _ = _rotation_and_flow(pairs, sphere.coarse_size(size_of(pairs.first)), estimator)
    forward, backward = _estimate(pairs.turned_back(rotation), estimator, both_ways=True).chunk(2, 1)
    # The backward flow was measured on the first frame's pixels and in its axes. The second frame needs its own.
    return rotation, forward, _turned(sphere.rotate(backward, rotation.mT), rotation)


def _quick_flows(pairs: _Pairs, estimator: FlowEstimator) -> tuple[Tensor, Tensor, Tensor | None]:
    """`_both_flows` with no backward flow. The estimator runs a second time only after a large rotation."""
    size = size_of(pairs.first)
    estimator = partial(dis, smoothing=1) if estimator is dis else estimator  # refinement will do the rest
    rotation, flow = _rotation_and_flow(pairs, size, estimator)
    forward = sphere.fill_smoothly(then_turn(flow, rotation.mT), pairs.shown_in_both > 0.99)
    cosine = (rotation.diagonal(0, -2, -1).sum(-1) - 1) / 2  # of the rotation's angle
    if (large := cosine <= math.cos(SMALL_ROTATION * math.pi / size[0])).any():
        turned = _Pairs(*(field[large] for field in pairs)).turned_back(rotation[large])
        forward[large] = _estimate(turned, estimator, both_ways=False)
    return rotation, forward, None


def _rotation_and_flow(pairs: _Pairs, size: Size, estimator: FlowEstimator) -> tuple[Tensor, Tensor]:
    """The camera's rotations (P, 3, 3), and the flows (P, 3, *size) that they were fitted to."""
    shown, charts = sphere.resize(pairs.shown_in_both, size) > 0.99, charts_for(size, pairs.first.device)
    filled = _fill_both_holes(pairs, shown)
    first, second = charts.cut(filled)
    flow = charts.flow(first, second, estimator)
    return _fit_rotation(flow, brightness(filled.chunk(2, 1)[0]), shown[:, 0]), flow


def _estimate(pairs: _Pairs, estimator: FlowEstimator, *, both_ways: bool) -> Tensor:
    """The forward flows (P, 3, h, w), with a smooth fill in the holes. `both_ways` adds the backward as 3 channels."""
    shown, charts = pairs.shown_in_both > 0.99, charts_for(size_of(pairs.first), pairs.first.device)
    first, second = charts.cut(_fill_both_holes(pairs, shown))
    ways = [(first, second), (second, first)] if both_ways else [(first, second)]
    return sphere.fill_smoothly(torch.cat([charts.flow(*way, estimator) for way in ways], 1), shown)


def _fill_both_holes(pairs: _Pairs, shown: Tensor) -> Tensor:
    """Both frames (P, 2 C, h, w), filled outside `shown` (P, 1, h, w). Otherwise the flow would follow the holes."""
    return sphere.fill_smoothly(sphere.resize(torch.cat([pairs.first, pairs.second], 1), size_of(shown)), shown)


def _fit_rotation(flow: Tensor, grey: Tensor, shown: Tensor) -> Tensor:
    """The rotations (P, 3, 3) that explain most of flows (P, 3, h, w), where pictures (P, h, w) show texture."""
    east, south = sphere.gradients(grey)
    texture = sphere.soften(east**2 + south**2)
    weight = shown * sphere.area_weights(grey.shape[-2], flow.device) * texture / (texture + FAINT_TEXTURE**2)
    start, end = sphere.pixel_directions(size_of(flow), flow.device)[None], destinations(flow)
    start, end, weight = (field[:, ::3, ::3].flatten(1, 2) for field in (start, end, weight))
    rotation = sphere.fit_rotation(start, end, weight)
    # Iteratively reweighted least squares minimises the sum of distances, which things that move hardly affect.
    for _ in range(ROTATION_REFITS):
        residual = sphere.length(sphere.turn(start, rotation) - end)
        rotation = sphere.fit_rotation(start, end, weight / (residual + 1e-4))
    return rotation


def _turned(flow: Tensor, rotation: Tensor) -> Tensor:
    """Flows (P, 3, h, w) with each vector turned by (P, 3, 3)."""
    return sphere.turn(flow.movedim(1, -1), rotation).movedim(-1, 1)


def _inverse(flow: Tensor, rotation: Tensor) -> Tensor:
    """The backward flows (P, 3, h, w) that undo these forward ones, by one step of fixed-point iteration."""
    ends = sphere.turn(sphere.pixel_directions(size_of(flow), flow.device)[None], rotation.mT)
    starts = ends - sphere.sample(flow, ends).movedim(1, -1)
    return -_turned(sphere.sample(flow, starts), rotation)
