"""Refine an estimator's flow by Lucas-Kanade steps at full size, which can leave out hidden pixels exactly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .. import sphere
from ..sphere import size_of
from .fields import destinations, flow_to
from .lucas_kanade import LEVEL, for_whole_flow, normal_equations, solve, with_prior

# What five pixels in a row give to the three thirds of the middle one, in 27ths:
CATMULL_ROM = ((-1, 0, 0), (9, 0, -2), (21, 27, 21), (-2, 0, 9), (0, 0, -1))
REFINEMENT_DAMPING = 10 * LEVEL**2  # below this squared gradient, a pixel keeps the estimator's flow
OUTLIER = 10 * LEVEL  # a change of brightness beyond this is probably not motion
FULL_EDGE = 17 * LEVEL  # a steeper gradient counts for little more in flow completion
ALONG_EDGES = 0.01  # how far flow is believed where there is no edge to show it


@dataclass(frozen=True)
class PairFlow:
    """The motion from one frame to a neighbour: first `flow`, then the camera's `rotation`."""

    rotation: Tensor  # (3, 3)
    flow: Tensor  # (3, h, w); only a guess where it is not `visible`
    visible: Tensor  # (h, w): the share of a pixel that is in view in both frames
    equations: Tensor  # (9, h', w') at the coarse size: the visible pixels' normal equations for `flow`
    correlation: float  # of the two frames once aligned (NCC); low across a scene cut


def refinements(grey: Tensor, shown: Tensor, rotation: Tensor) -> tuple["Refinement", "Refinement"]:
    """The forward and the backward one, for pictures (P + 1, 1, H, W) and the rotations (P, 3, 3) between them."""
    # Interpolation reads a pixel or two into a hole: let it find the rim's brightness there, not black.
    grey = torch.lerp(sphere.soften(grey, where=shown), grey, shown)
    upsampled, padded = _upsample_three_times(grey), sphere.pad(shown, 1)
    return (
        Refinement(grey[:-1, 0], shown[:-1, 0], upsampled[1:], padded[1:], rotation),
        Refinement(grey[1:, 0], shown[1:, 0], upsampled[:-1], padded[:-1], rotation.mT),
    )


class _Warped(NamedTuple):
    """The other pictures after warping, and the gradients that they share with the own ones. All are (P, H, W)."""

    grey: Tensor
    east: Tensor
    south: Tensor


@dataclass
class Refinement:
    """Improves the flows (P, 3, h, w) from P pictures to P others."""

    own: Tensor  # (P, H, W)
    own_shown: Tensor
    other: Tensor  # (P, 1, ·, ·): padded and upsampled
    other_shown: Tensor  # (P, 1, H + 2, W + 2)
    rotation: Tensor  # (P, 3, 3)
    _visible: Tensor | None = None  # (P, H, W): in view in both, by the first flow that was given

    def step(self, flow: Tensor) -> Tensor:
        """The flow after one step."""
        return self._solve(flow, *self._warp(flow))

    def finish(self, flow: Tensor) -> Iterator[PairFlow]:
        """Take a last step, and say what the pictures show of the result."""
        warped, visible = self._warp(flow)
        flow = flow_to(destinations(self._solve(flow, warped, visible)))  # back onto the sphere

        # For flow completion: equations whose solution is this flow, and which are firm only across edges.
        size, (_, east, south) = size_of(flow), warped
        visible_share = sphere.resize(visible, size)
        weight = visible / (east**2 + south**2 + FULL_EDGE**2)
        equations = for_whole_flow(normal_equations(east, south, None, weight, size), flow)
        equations = with_prior(equations, ALONG_EDGES * visible_share[:, None], flow)
        equations = sphere.resize(equations, sphere.coarse_size(size))
        correlations = _correlations(self.own, warped.grey, visible).tolist()
        return map(PairFlow, self.rotation, flow, visible_share, equations, correlations)

    def _warp(self, flow: Tensor) -> tuple[_Warped, Tensor]:
        ends = sphere.turn(destinations(sphere.resize(flow, size_of(self.own))), self.rotation)
        lonlat = sphere.direction_to_lonlat(ends)
        if self._visible is None:
            self._visible = self.own_shown * (sphere.sample_padded(self.other_shown, lonlat, 1)[:, 0] > 0.9)
        grey = sphere.sample_padded(self.other, lonlat, 3)[:, 0]
        return _Warped(grey, *sphere.gradients(torch.lerp(self.own, grey, 0.5))), self._visible

    def _solve(self, flow: Tensor, warped: _Warped, visible: Tensor) -> Tensor:
        change, row_angle = self.own - warped.grey, math.pi / self.own.shape[1]
        weight = visible * (1 + (change / OUTLIER) ** 2).rsqrt()  # the weights of the Charbonnier loss
        equations = normal_equations(warped.east, warped.south, change * row_angle, weight, size_of(flow))
        return solve(with_prior(sphere.soften(for_whole_flow(equations, flow)), REFINEMENT_DAMPING, flow))


def _upsample_three_times(pictures: Tensor) -> Tensor:
    """Pictures (N, 1, H, W) as (N, 1, 3 H + 6, 3 W + 6), so that bilinear sampling has no bias between pixels.

    torch's usual bicubic kernel overstates small shifts by half. Catmull-Rom's does not.
    """
    pictures = sphere.pad(pictures, 3)  # the kernel uses up two of these pixels
    weights = pictures.new_tensor(CATMULL_ROM)[..., None] / 27
    for _ in ("across", "down"):
        windows = pictures.mT.contiguous().unfold(-2, 5, 1).movedim(-1, 0).unsqueeze(-2)
        tripled = windows[0] * weights[0]
        for rows, weight in zip(windows[1:], weights[1:], strict=True):
            tripled.addcmul_(rows, weight)
        pictures = tripled.flatten(-3, -2)
    return pictures


def _correlations(first: Tensor, second: Tensor, visible: Tensor) -> Tensor:
    """The correlation (...) of the fine detail of pictures (..., H, W) with others, where they are visible.

    Plain brightness would not do: almost any two panoramas have a bright top and a dark bottom.
    """
    size = sphere.coarse_size(size_of(first))
    pair = torch.stack([sphere.resize(first, size), sphere.resize(second, size)])
    clear = (sphere.resize(visible, size) > 0.99).float()
    a, b = pair - sphere.soften(pair, 2, where=clear)
    return cross_correlation(a, b, clear * sphere.area_weights(size[0], first.device), LEVEL)


def cross_correlation(a: Tensor, b: Tensor, weight: Tensor, noise: float) -> Tensor:
    """The normalised cross-correlation (NCC) of pictures (..., H, W) with a mean of 0, weighted by (..., H, W).

    It is near 1 for two pictures that vary by less than `noise`.
    """
    sums = (torch.stack([a * b, a * a, b * b]) * weight).sum((-2, -1))
    ab, aa, bb = sums / weight.sum((-2, -1)).clamp_min(1e-12) + noise**2
    return ab / (aa * bb).sqrt()
