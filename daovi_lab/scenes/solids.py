"""Boxes and capsules, and where rays meet them. Lengths are metres; y is down and the ground is y = 0."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import sphere

Triple = tuple[float, float, float]
Pose = tuple[Tensor, Tensor]  # rotation (..., 3, 3) and position (..., 3): from own axes to the world's


@dataclass(frozen=True)
class Solid:
    """A box with these half sizes or, if `round`, a capsule of radius x whose axis runs y each way."""

    half: Triple
    colour: Triple
    texture: int
    round: bool = False
    tile: float = 1.5  # the width of its texture


@dataclass(frozen=True)
class Thing:
    """A named group of solids, and where they are at each time in seconds."""

    name: str
    solids: tuple[Solid, ...]
    poses: Callable[[float], Pose]  # (K, 3, 3) and (K, 3)
    unwanted: bool = False  # left out of the clean background


def meet(solid: Solid, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """Which (n,) of the rays (N, 3), in the solid's own axes, may meet it, and how far on (n,): infinite for a miss."""
    near, distance = (_capsule if solid.round else _box)(solid.half, origin, direction)
    return near, distance.where(distance > 0, torch.inf)


def _box(half: Triple, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    middle, slack = -origin / direction, (origin.new_tensor(half) / direction).abs()
    enter = (middle - slack).nan_to_num(-torch.inf).amax(-1)
    leave = (middle + slack).nan_to_num(torch.inf).amin(-1)
    near = (enter <= leave).nonzero()[:, 0]
    return near, enter[near]


def _capsule(half: Triple, origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    radius, reach, _ = half
    (ox, oy, oz), (dx, dy, dz) = origin.unbind(-1), direction.unbind(-1)
    a, b, c = (dx * dx + dz * dz).clamp_min(1e-12), ox * dx + oz * dz, ox * ox + oz * oz - radius**2
    tube_room = b * b - a * c
    near = (tube_room > 0).nonzero()[:, 0]  # most rays miss even the endless tube
    a, b, c, oy, dy = (term.expand_as(tube_room)[near] for term in (a, b, c, oy, dy))
    tube = (-b - tube_room[near].sqrt()) / a
    height = oy + tube * dy
    above_end = oy - height.clamp(-reach, reach)
    along = b + above_end * dy
    end_room = along * along - c - above_end * above_end
    end = (-along - end_room.abs().sqrt()).where(end_room > 0, torch.inf)
    return near, tube.where(height.abs() <= reach, end)


def surface(half: Tensor, is_round: Tensor, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The normals (N, 3) and the texture's two coordinates (N,) at points (N, 3) on solids with `half` (N, 3)."""
    x, y, z = point.unbind(-1)
    ball = sphere.normalise(sphere.vectors(x, y - y.clamp(-half[:, 1], half[:, 1]), z))
    face = torch.eye(3, device=point.device)[(point.abs() / half.clamp_min(1e-6)).argmax(-1)] * point.sign()
    lid = (face[:, 1] != 0) & ~is_round
    u = torch.where(is_round, torch.atan2(x, z) * half[:, 0], torch.where(lid, x, x + z))
    return torch.where(is_round[:, None], ball, face), u, torch.where(lid, z, y)
