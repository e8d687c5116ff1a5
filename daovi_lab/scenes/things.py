"""What stands and moves in a scene, built from boxes and capsules.

Lengths are metres. y points down, and the ground is y = 0.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from .. import sphere
from .textures import BRICKS, CLOTH, LEAVES, PLANKS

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


PAINTS: list[Triple] = [(0.85, 0.2, 0.16), (0.14, 0.42, 0.75), (0.95, 0.7, 0.14), (0.1, 0.58, 0.52), (0.6, 0.3, 0.62)]
SKINS: list[Triple] = [(0.9, 0.7, 0.58), (0.72, 0.52, 0.38), (0.45, 0.3, 0.22)]
WOOD, METAL, STONE, DENIM = (0.62, 0.42, 0.25), (0.17, 0.18, 0.2), (0.7, 0.44, 0.34), (0.16, 0.2, 0.33)

Placed = tuple[Solid, Triple]  # a solid and its centre


def _box(half: Triple, centre: Triple, colour: Triple, texture: int) -> Placed:
    return Solid(half, colour, texture), centre


def _rod(radius: float, reach: float, centre: Triple, colour: Triple, texture: int = CLOTH) -> Placed:
    return Solid((radius, reach, radius), colour, texture, round=True), centre


def _moved(pose: Pose, yaw: float, place: Sequence[float]) -> Pose:
    turn = sphere.rotation_matrix(yaw)
    return turn @ pose[0], pose[1] @ turn.T + torch.tensor(place)


def fixture(random: Random, x: float, z: float) -> Thing:
    """A tree, a lamp, a bench, a planter or a stack of crates, standing at (x, z)."""
    name = random.choice(["tree", "tree", "lamp", "bench", "planter", "crates"])
    size, paint = random.uniform(0.8, 1.2), random.choice(PAINTS)
    green = (random.uniform(0.2, 0.4), random.uniform(0.42, 0.52), 0.14)
    if name == "tree":
        parts = [_rod(0.11, 1.3 * size, (0, -1.3 * size, 0), (0.36, 0.26, 0.18), LEAVES)]
        for _ in range(6):
            centre = (random.uniform(-0.6, 0.6), -size * random.uniform(2.6, 3.6), random.uniform(-0.6, 0.6))
            parts.append(_rod(size * random.uniform(0.5, 0.8), 0, centre, green, LEAVES))
    elif name == "lamp":
        parts = [_rod(0.05, 1.7, (0, -1.7, 0), METAL), _rod(0.11, 0.3, (0, -0.3, 0), METAL)]
        parts += [
            _rod(0.22, 0, (0, -3.55, 0), (1.3, 1.25, 1.1)),
            _box((0.24, 0.45, 0.01), (0.3, -2.6, 0), paint, CLOTH),
        ]
    elif name == "bench":
        parts = [
            _box((0.9, 0.04, 0.24), (0, -0.45, 0), WOOD, PLANKS),
            _box((0.9, 0.2, 0.03), (0, -0.75, 0.24), WOOD, PLANKS),
        ]
        parts += [_box((0.04, 0.21, 0.22), (side, -0.21, 0), METAL, CLOTH) for side in (-0.7, 0.7)]
    elif name == "planter":
        parts = [_box((0.8, 0.28, 0.45), (0, -0.28, 0), STONE, BRICKS)]
        parts += [_rod(random.uniform(0.3, 0.42), 0, (side, -0.7, 0), green, LEAVES) for side in (-0.42, 0, 0.42)]
    else:
        half = 0.45 * size
        parts = [_box((half, half, half), (0, -half, 0), paint, PLANKS)]
        parts.append(_box((0.3, 0.3, 0.3), (0.1, -2 * half - 0.3, 0), WOOD, PLANKS))
    solids, centres = zip(*parts, strict=True)
    pose = _moved((torch.eye(3).expand(len(parts), 3, 3), torch.tensor(centres)), random.uniform(0, 360), (x, 0.0, z))
    return Thing(name, solids, lambda _: pose)


def person(
    random: Random, start: tuple[float, float], heading: float, *, speed: float | None = None, unwanted: bool = False
) -> Thing:
    """Someone who walks from (x, z) in the direction `heading`, in degrees, swinging arms and legs."""
    shirt, usual, phase = random.choice(PAINTS), random.uniform(1.1, 1.4), random.uniform(0, math.tau)
    speed = usual if speed is None else speed
    # Each part hangs from a joint, and swings about it by so many degrees.
    parts = [(_rod(0.11, 0.02, (0, -1.66, 0), random.choice(SKINS)), 0), (_rod(0.112, 0, (0, -1.69, -0.025), METAL), 0)]
    for side in (-1, 1):
        parts.append((_rod(0.125, 0.19, (0.065 * side, -1.41, 0), shirt), 0))
        parts.append((_rod(0.052, 0.27, (0.23 * side, -1.43, 0), shirt), -24 * side))
        parts.append((_rod(0.08, 0.41, (0.09 * side, -0.9, 0), DENIM), 22 * side))
    solids = tuple(solid for (solid, _), _ in parts)
    joints = torch.tensor([joint for (_, joint), _ in parts])
    swings, lengths = torch.tensor([swing for _, swing in parts]), torch.tensor([solid.half[1] for solid in solids])

    def poses(time: float) -> Pose:
        turns = sphere.rotation_matrix(pitch=swings * math.sin(4.6 * min(speed, 2) * time + phase))
        way, angle = speed * time, math.radians(heading)
        place = (start[0] + way * math.sin(angle), 0.0, start[1] + way * math.cos(angle))
        return _moved((turns, joints + turns[:, :, 1] * lengths[:, None]), heading, place)

    return Thing("passer-by" if unwanted else "person", solids, poses, unwanted)


def ball(random: Random, start: tuple[float, float]) -> Thing:
    """A ball that rolls and bounces along z from (x, z)."""
    radius, speed = random.uniform(0.2, 0.35), random.choice([-1, 1]) * random.uniform(0.8, 1.8)

    def poses(time: float) -> Pose:
        centre = [start[0], -radius - 0.6 * abs(math.sin(3 * time)), start[1] + speed * time]
        return sphere.rotation_matrix(pitch=-math.degrees(speed * time / radius))[None], torch.tensor([centre])

    return Thing("ball", (Solid((radius, 0, radius), random.choice(PAINTS), BRICKS, round=True),), poses)


def tripod(camera_pose: Callable[[float], Pose]) -> Thing:
    """A tripod on wheels, which goes along under the camera."""
    height = -float(camera_pose(0)[1][1])
    hub, spread = 0.55, 0.48  # how far below the camera the legs meet, and how far out they stand
    lean, reach = math.degrees(math.atan2(spread, height - hub)), math.hypot(spread, height - hub) / 2
    legs = sphere.rotation_matrix(yaw=torch.tensor([20.0, 140.0, 260.0]), pitch=lean)
    along, top = legs[:, :, 1], torch.tensor([0.0, hub, 0.0])
    solids = [Solid((0.022, reach, 0.022), METAL, CLOTH, round=True)] * 3
    solids += [Solid((0.06, 0, 0.06), (0.9, 0.35, 0.1), CLOTH, round=True)] * 3
    solids += [Solid((0.045, 0.12, 0.045), METAL, CLOTH, round=True)]
    turns = torch.cat([legs, torch.eye(3).expand(4, 3, 3)])
    centres = top + torch.cat([along * reach, along * (2 * reach - 0.06), torch.zeros(1, 3)])
    return Thing("tripod", tuple(solids), lambda time: (turns, centres + camera_pose(time)[1]), unwanted=True)
