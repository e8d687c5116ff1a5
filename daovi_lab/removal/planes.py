"""Complete flow from the camera's motion and the planes round a hole.

When the camera travels through a rigid scene, the flow at a pixel has one unknown: its inverse depth. On a plane that
is m · d, where d is the pixel's direction and m is the plane's normal over its distance. So each pixel gets the plane
that best fits the normal equations nearby (moving least squares). Interpolation can only average the flow at a hole's
rim. A plane also continues its slope, and an edge that shows one component of the flow is enough to place it.
"""

import math

import torch
from torch import Tensor

from .. import sphere
from ..motion import EgoMotion, fit_ego_motion
from ..motion.lucas_kanade import matvec, outer, solve, trace, with_prior
from ..sphere import size_of

FACING = 1e-3  # the weight of the prior that a plane faces the camera, over that of its equations
MAX_SHARE = 0.85  # of the planes' flow in the result
MISFIT = math.radians(0.08)  # where the planes miss the visible flow by this much, their share is halved


def with_planes(flow: Tensor, own: Tensor, pooled: Tensor) -> Tensor:
    """An interpolated `flow` (N, 3, h, w), moved towards that of planes as far as the visible pixels agree with them.

    `own` (N, 9, h, w) are each frame's normal equations, and `pooled` includes those of other frames. The planes have
    no say if the camera only turns, and little near things that move on their own.
    """
    ego = fit_ego_motion(flow, trace(own))
    if not ego.moving.any():
        return flow
    difference = planar_flow(ego, pooled) - flow
    squared = (difference * matvec(own, difference)).sum(1)  # only across edges, where flow can be seen
    misfit, texture = sphere.shepard_filter(torch.stack([squared, trace(own)]), power=5, core=2).clamp_min(1e-12)
    share = MAX_SHARE * ego.moving[:, None, None] / (1 + misfit / texture / MISFIT**2)
    return flow + share[:, None] * difference


def planar_flow(ego: EgoMotion, equations: Tensor) -> Tensor:
    """The flow (N, 3, h, w) of the plane that fits the `equations` (N, 9, h, w) near each pixel."""
    rays = sphere.pixel_directions(size_of(equations), equations.device).movedim(-1, 0)
    # Each pixel says a (m · d) = b. These are the normal equations for m.
    b, a = ego.depth_equations(equations).split(1, 1)
    nearby = sphere.shepard_filter(torch.cat([a * outer(rays, rays), b * rays], 1), power=5, core=0.5)
    weight = trace(nearby)[:, None].clamp_min(1e-12)
    mean_inverse_depth = (nearby[:, 6:] * rays).sum(1, keepdim=True) / weight
    planes = solve(with_prior(nearby, FACING * weight + 1e-9, mean_inverse_depth * rays))
    return ego.rotational + (planes * rays).sum(1, keepdim=True) * ego.translational
