"""Geodesic Flow-Consistent Image Propagation: section 3.2 of the paper, Eq. 1 to 9.

A hidden pixel takes the colour that the flow F leads to in a neighbouring frame, if that can be trusted:

    X′_t = 𝒲(X_{t+1}, F) · M_r + X_t · (1 - M_r)      Eq. 1
    M_r = C1 and C2 and C3                             Eq. 2
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .. import sphere
from .._support.settings import PAPER_EPSILON, Consistency
from ..motion import Motion, euclidean_consistent, geodesic_error, pixel_error, warp
from ..sphere import size_of


@dataclass(frozen=True)
class Conditions:
    """Which pixels (..., H, W) of a frame may take their colour from a neighbouring frame."""

    c1: Tensor  # Eq. 7: the forward-backward error, as an angle on the sphere, is below ε
    c2: Tensor  # Eq. 8: the pixel is in the hole
    c3: Tensor  # Eq. 9: the place that the flow leads to is not in the neighbour's hole

    @property
    def reliable(self) -> Tensor:
        """M_r of Eq. 2."""
        return self.c1 & self.c2 & self.c3


@dataclass(frozen=True)
class Propagation:
    """What GFCIP makes of a clip."""

    frames: Tensor  # (T, ..., 3, H, W): X′, black where unfilled
    unfilled: Tensor  # (T, ..., H, W): M̂
    conditions: dict[tuple[int, int], Conditions]  # by (frame, neighbour), in the order of the steps


def is_consistent(there: Tensor, back: Tensor, epsilon: float, consistency: Consistency = "geodesic") -> Tensor:
    """C1 (..., H, W): does the flow (..., 3, H, W) there and back return a pixel to within `epsilon` degrees?

    The paper's test is `geodesic`. `pixels` measures the same error on the flat picture, and agrees with it on the
    equator. `euclidean` is ProPainter's test, which is in pixels too and has a threshold of its own.
    """
    if consistency == "euclidean":
        return euclidean_consistent(there, back)
    error = geodesic_error(there, back) if consistency == "geodesic" else pixel_error(there, back)
    return error < epsilon


def gfcip_step(
    frame: Tensor,
    hole: Tensor,
    neighbour: Tensor,
    neighbour_hole: Tensor,
    there: Tensor,
    back: Tensor,
    epsilon: float = PAPER_EPSILON,
    consistency: Consistency = "geodesic",
    mode: Literal["bilinear", "nearest"] = "bilinear",
) -> tuple[Tensor, Conditions]:
    """Eq. 1: a frame (..., 3, H, W) with what one neighbour can give to its hole (..., H, W).

    `there` is the flow (..., 3, H, W) to the neighbour, and `back` the flow from it. `epsilon` is in degrees.
    The paper does not say how 𝒲 interpolates. ProPainter takes the nearest pixel, which loses slow motion.
    """
    consistent = is_consistent(there, back, epsilon, consistency)
    hidden = neighbour_hole.unsqueeze(-3)
    conditions = Conditions(consistent, hole, warp(hidden, there, "nearest").squeeze(-3) == 0)
    # 𝒲 reads only the neighbour's visible pixels, so that its hole cannot bleed in.
    colours, share = warp(torch.cat([neighbour * ~hidden, ~hidden], -3), there, mode).split(3, -3)
    return torch.where(conditions.reliable.unsqueeze(-3), colours / share.clamp_min(1e-6), frame), conditions


def gfcip(
    frames: Tensor,
    holes: Tensor,
    motion: Motion,
    epsilon: float = PAPER_EPSILON,
    consistency: Consistency = "geodesic",
    mode: Literal["bilinear", "nearest"] = "bilinear",
) -> Propagation:
    """Apply Eq. 1 through frames (T, ..., 3, H, W) with holes (T, ..., H, W), last to first and then first to last.

    The paper gives one step. The order is ProPainter's, in which a filled pixel can fill others.
    """
    filled, unfilled = list(frames * ~holes.unsqueeze(-3)), list(holes)
    conditions = {}
    steps = [(t, t + 1) for t in reversed(range(len(frames) - 1))] + [(t, t - 1) for t in range(1, len(frames))]
    for t, other in steps:
        there, back = (sphere.resize(flow, size_of(frames)) for flow in motion.between(t, other))
        filled[t], met = gfcip_step(
            filled[t], unfilled[t], filled[other], unfilled[other], there, back, epsilon, consistency, mode
        )
        unfilled[t] = unfilled[t] & ~met.reliable
        conditions[t, other] = met
    return Propagation(torch.stack(filled), torch.stack(unfilled), conditions)
