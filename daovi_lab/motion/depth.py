"""Depth for ODAFP, from the parallax that the camera's own motion (its ego-motion) causes.

One camera cannot tell scale, so depth is kept as nearness: 0 at infinity, 1/2 at the frame's mean
inverse depth, and 1 at the camera. A measurement is (N, 2, h, w): nearness, and the confidence in it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .. import sphere
from ..sphere import size_of
from .fields import Motion, then_turn
from .lucas_kanade import matvec, trace
from .refinement import PairFlow

GAUSS_NEWTON_STEPS = 5
PARALLAX = math.radians(0.02)  # the least flow that counts as the camera's doing
INLIER = 0.3  # times PARALLAX: a larger residual counts for less, as it probably lies on something that moves
TRAVELLING = 0.25  # the share of the textured scene that must show parallax
HALF_CONFIDENCE = 0.03  # the weight in a pixel's equation for depth at which it is half believed


@dataclass(frozen=True)
class EgoMotion:
    """The camera's motion over N steps. A rigid scene's flow is `rotational` + inverse depth × `translational`."""

    rotational: Tensor  # (N, 3, h, w): the flow of what is left of the camera's rotation
    translational: Tensor  # (N, 3, h, w): the flow at unit depth, which leads away from the heading
    heading: Tensor  # (N, 3): the direction of travel, or focus of expansion
    moving: Tensor  # (N,): false where the camera only turns or stands, and so shows no depth

    def depth_equations(self, equations: Tensor) -> Tensor:
        """Equations for flow (N, 9, h, w) as equations a d = b for inverse depth d: b and then a, (N, 2, h, w)."""
        right_side = equations[:, 6:] - matvec(equations, self.rotational)
        b = (self.translational * right_side).sum(1)
        a = (self.translational * matvec(equations, self.translational)).sum(1)
        return torch.stack([b, a], 1)


@dataclass(frozen=True)
class CoarseFlow:
    """The N steps from each frame of a shot to the next, on a coarse grid and without the camera's rotation."""

    rotation: Tensor  # (N, 3, 3)
    equations: Tensor  # (N, 9, h, w): the normal equations of the visible pixels
    hidden: Tensor  # (N, 1, h, w): the share of a pixel that is not visible
    flow: Tensor  # (N, 3, h, w): interpolated where hidden
    whole_flow: Tensor  # (N, 3, h, w): with the rotation

    @classmethod
    def of(cls, pairs: Sequence[tuple[PairFlow, PairFlow]], motion: Motion) -> "CoarseFlow":
        """From what `measure` found between each two frames, and what `complete` made of that."""
        steps = [forward for forward, _ in pairs]
        height, width = size_of(steps[0].equations)
        size = (math.ceil(height / 2), math.ceil(width / 2))
        rotation = torch.stack([step.rotation for step in steps])
        equations = torch.stack([sphere.resize(step.equations, size) for step in steps])
        hidden = 1 - torch.stack([sphere.resize(step.visible[None], size) for step in steps])
        # Averaging shortens a large turn's chords, so the rotation comes out before the flow is downsampled.
        flows = [sphere.resize(flow, size) for flow in map(then_turn, motion.forward, rotation.mT)]
        return cls(rotation, equations, hidden, torch.stack(flows), sphere.resize(motion.forward, size))

    @cached_property
    def ego_motion(self) -> EgoMotion:
        return fit_ego_motion(self.flow, trace(self.equations))


def fit_ego_motion(flow: Tensor, weight: Tensor) -> EgoMotion:
    """The camera's motion, from small flows (N, 3, h, w) with the confidence `weight` (N, h, w).

    Whatever its depth, a point moves along the great circle through the heading: the epipolar constraint. The heading
    and the rotation are fitted to leave no flow across those circles, by reweighted Gauss-Newton steps.
    """
    rays = sphere.pixel_directions(size_of(flow), flow.device)
    # Every second row and column is enough. From here on, fields are (N, points, ...).
    starts = rays[None, ::2, ::2].flatten(1, 2)
    steps = flow[..., ::2, ::2].flatten(2).mT
    weight = (weight * sphere.area_weights(len(rays), flow.device))[:, ::2, ::2].flatten(1)[..., None]
    weight = weight / weight.sum(1, keepdim=True).clamp_min(1e-12)

    # The first heading is the direction that lies most nearly in the planes of all the steps.
    normals = sphere.cross(starts, steps)
    moments = (normals * weight / (sphere.length(normals)[..., None] + PARALLAX)).mT @ normals
    heading = torch.linalg.eigh(moments.cpu()).eigenvectors[:, None, :, 0].to(flow.device)
    spin = steps.new_zeros(len(steps), 1, 3)  # the rotation, as its axis times its angle
    damping = 1e-3 * torch.eye(6, device=flow.device)
    for _ in range(GAUSS_NEWTON_STEPS):
        normals = sphere.cross(starts, steps - sphere.cross(spin, starts)) / PARALLAX
        residual = sphere.dot(normals, heading)[..., None]
        jacobian = torch.cat([normals - residual * heading, _translational_flow(starts, heading)], -1)
        weighted = (jacobian * weight / (residual.abs() + INLIER)).mT
        update = torch.linalg.solve(weighted @ jacobian + damping, -weighted @ residual).mT
        heading = sphere.normalise(heading + update[..., :3])
        spin = spin + update[..., 3:] * PARALLAX

    # Depth is positive, so points move away from the heading. Those that clearly move vote on its sign.
    parallax = steps - sphere.cross(spin, starts)
    outward = sphere.normalise(_translational_flow(starts, heading))
    along = sphere.dot(parallax, outward)
    across = sphere.length(parallax - along[..., None] * outward)
    clearly_moves = along.abs() > PARALLAX + 2 * across
    vote = (weight[..., 0] * clearly_moves * along.sign()).sum(1)
    heading = torch.where(vote[:, None, None] < 0, -heading, heading)

    rotational = sphere.cross(spin[:, None], rays).movedim(-1, 1)
    translational = _translational_flow(rays, heading[:, None]).movedim(-1, 1)
    return EgoMotion(rotational, translational, heading[:, 0], vote.abs() > TRAVELLING)


def _translational_flow(rays: Tensor, heading: Tensor) -> Tensor:
    """How directions (..., 3) to points at unit depth change as the camera moves along `heading`."""
    return rays * sphere.dot(rays, heading)[..., None] - heading


def to_nearness(inverse_depth: Tensor, weight: Tensor) -> Tensor:
    """The measurement (..., 2, h, w) of inverse depth d (..., h, w) at any scale: d / (d + mean d), and `weight`."""
    inverse_depth = inverse_depth.clamp_min(0)
    area = weight * sphere.area_weights(weight.shape[-2], weight.device)
    mean = (inverse_depth * area).sum((-2, -1), keepdim=True) / area.sum((-2, -1), keepdim=True).clamp_min(1e-20)
    return torch.stack([inverse_depth / (inverse_depth + mean).clamp_min(1e-20), weight], -3)


def depth_from_motion(coarse: CoarseFlow) -> Tensor:
    """The measurement (T, 2, h, w) of each frame, from parallax. It has no weight where the camera does not move."""
    weighted_depth, weight = coarse.ego_motion.depth_equations(coarse.equations).unbind(1)
    confidence = weight.clamp_min(0) / (weight.clamp_min(0) + HALF_CONFIDENCE)
    usable = coarse.ego_motion.moving[:, None, None] & (coarse.hidden[:, 0] < 0.5)
    measured = to_nearness(weighted_depth / weight.clamp_min(1e-6), confidence * usable)
    return torch.cat([measured, measured[-1:]])  # no step leaves the last frame
