"""A shot's forward motion on a coarse grid, and the camera's travel that explains it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .. import sphere
from ..sphere import size_of
from . import evidence
from .fields import Motion, then_turn
from .measure import Measured

REFITS = 5
PARALLAX = math.radians(0.02)  # the least flow that counts as the camera's doing
TRAVELLING = 0.25  # the share of the textured scene that must show it


@dataclass(frozen=True)
class Travel:
    """In a rigid scene, the flow of N steps is `spin` + inverse depth × `slide`."""

    spin: Tensor  # (N, 3, h, w): what is left of the camera's rotation
    slide: Tensor  # (N, 3, h, w): away from where the camera is heading
    heading: Tensor  # (N, 3)
    moving: Tensor  # (N,): false where the camera only turns or stands, and so shows no depth

    def sums(self, found: Tensor) -> Tensor:
        """Evidence about flow (N, 9, h, w) as evidence about inverse depth (N, 2, h, w): weight × it, and weight."""
        pull = found[:, 6:] - evidence.times(found, self.spin)
        return torch.stack([(self.slide * pull).sum(1), (self.slide * evidence.times(found, self.slide)).sum(1)], 1)


@dataclass(frozen=True)
class Survey:
    """The N steps from each frame to the next, without the camera's measured rotation."""

    rotation: Tensor  # (N, 3, 3)
    found: Tensor  # (N, 9, h, w): the evidence of the visible pixels
    hidden: Tensor  # (N, 1, h, w): the share of a pixel that is not visible
    flow: Tensor  # (N, 3, h, w): interpolated where hidden
    whole_flow: Tensor  # (N, 3, h, w): with the rotation

    @classmethod
    def of(cls, pairs: Sequence[tuple[Measured, Measured]], motion: Motion) -> "Survey":
        """From what `measure` found between each two frames, and what `complete` made of that."""
        steps = [forward for forward, _ in pairs]
        height, width = size_of(steps[0].evidence)
        size = (-(-height // 2), -(-width // 2))
        found = torch.stack([sphere.resize(step.evidence, size) for step in steps])
        hidden = 1 - torch.stack([sphere.resize(step.visible[None], size) for step in steps])
        rotation, whole = torch.stack([step.rotation for step in steps]), sphere.resize(motion.forward, size)
        # Averaging shortens a large turn's chords, so the rotation comes out before the flow is shrunk.
        flow = [sphere.resize(then_turn(*step), size) for step in zip(motion.forward, rotation.mT, strict=True)]
        return cls(rotation, found, hidden, torch.stack(flow), whole)

    @cached_property
    def travel(self) -> Travel:
        return fit_travel(self.flow, self.found[:, :3].sum(1))


def fit_travel(flow: Tensor, weight: Tensor) -> Travel:
    """The camera's motion, from small flows (N, 3, h, w) that are believed by `weight` (N, h, w).

    Whatever its depth, a point slides along the great circle through the heading. So the heading and the
    spin are fitted to leave no flow across those circles: by Gauss-Newton steps, reweighted to ignore movers.
    """
    rays = sphere.pixel_directions(size_of(flow), flow.device)
    weight = (weight * sphere.area_weights(len(rays), flow.device))[:, ::2, ::2].flatten(1)[..., None]
    weight = weight / weight.sum(1, keepdim=True).clamp_min(1e-12)
    starts, steps = rays[None, ::2, ::2].flatten(1, 2), flow[..., ::2, ::2].flatten(2).mT
    spin, eye = steps.new_zeros(len(steps), 1, 3), torch.eye(6, device=flow.device)

    normals = sphere.cross(starts, steps)
    moments = (normals * weight / (sphere.length(normals)[..., None] + PARALLAX)).mT @ normals
    heading = torch.linalg.eigh(moments.cpu()).eigenvectors[:, None, :, 0].to(flow.device)
    for _ in range(REFITS):
        normals = sphere.cross(starts, steps - sphere.cross(spin, starts)) / PARALLAX
        across = sphere.dot(normals, heading)[..., None]
        slopes = torch.cat([normals - across * heading, _slide(starts, heading)], -1)  # the heading only turns
        weighted = (slopes * weight / (across.abs() + 0.3)).mT
        change = torch.linalg.solve(weighted @ slopes + 1e-3 * eye, -weighted @ across).mT
        heading, spin = sphere.normalise(heading + change[..., :3]), spin + change[..., 3:] * PARALLAX

    rest, outward = steps - sphere.cross(spin, starts), sphere.normalise(_slide(starts, heading))
    along = sphere.dot(rest, outward)
    clear = along.abs() > PARALLAX + 2 * sphere.length(rest - along[..., None] * outward)
    vote = (weight[..., 0] * clear * along.sign()).sum(1)
    heading = (heading * torch.where(vote < 0, -1, 1)[:, None, None])[:, None]  # depth is positive
    fields = (sphere.cross(spin[:, None], rays), _slide(rays, heading))
    return Travel(fields[0].movedim(-1, 1), fields[1].movedim(-1, 1), heading[:, 0, 0], vote.abs() > TRAVELLING)


def _slide(rays: Tensor, heading: Tensor) -> Tensor:
    """How directions (..., 3) to points at unit depth change as the camera moves along `heading`."""
    return rays * sphere.dot(rays, heading)[..., None] - heading
