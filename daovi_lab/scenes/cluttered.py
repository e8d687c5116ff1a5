"""Scenes for learning depth: rooms and streets, with things afloat at every distance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch

from .. import sphere
from .scene import Scene
from .solids import Solid, Thing, Triple
from .textures import CLOTH
from .varied import CEILING, WALLS, between, varied_scene


def cluttered_scene(seed: int, panoramas: Sequence[Path] = (), nearest: float = 0.5) -> Scene:
    """A still scene round an upright camera. Walls and floating things keep about `nearest` metres from it."""
    random = Random(f"cluttered {seed}")
    scene, height = varied_scene(seed, panoramas, 0.0), nearest * between(random, 1.15, 4)
    eye = torch.tensor([0.0, -height, 0.0])
    cast = [thing for thing in scene.things if thing.name != "mount" and _keeps_off(thing, eye, nearest)]
    if random.random() < 0.7:
        cast = [thing for thing in cast if thing.name not in ("wall", "ceiling")] + _room(random, nearest, height)
    for _ in range(random.choice([3, 8, 14, 22, 32])):
        cast.append(_afloat(random, eye, nearest))
    pose = sphere.rotation_matrix(random.uniform(0, 360), random.gauss(0, 3), random.gauss(0, 3)), eye
    return replace(scene, things=tuple(cast), camera_pose=lambda _: pose, ground_tile=height * between(random, 1, 5))


def _keeps_off(thing: Thing, eye: torch.Tensor, distance: float) -> bool:
    turns, centres = thing.poses(0)
    half = torch.tensor([solid.half for solid in thing.solids])
    return bool(sphere.length((sphere.turn(eye - centres, turns.mT).abs() - half).clamp_min(0)).min() > distance)


def _surface(random: Random, half: Triple, distance: float, *, rounded: bool = False) -> Solid:
    """Mostly a photograph. Some are drawn patterns, and some nearly blank, as painted walls are."""
    lot, tile = random.random(), distance * between(random, 0.7, 3.5)
    if lot < 0.75:
        return Solid(half, (random.uniform(0.9, 1.9),) * 3, random.choice([CEILING, *WALLS]), rounded, tile)
    grey = random.uniform(0.3, 1.2)
    colour = (grey * random.uniform(0.8, 1.2), grey, grey * random.uniform(0.8, 1.2))
    if lot < 0.87:
        return Solid(half, colour, random.randrange(CLOTH + 1), rounded, tile / 2)
    return Solid(half, colour, CLOTH, rounded, 12 * tile)


def _still(name: str, solid: Solid, centre: torch.Tensor, turn: torch.Tensor) -> Thing:
    return Thing(name, (solid,), lambda _: (turn[None], centre[None]))


def _room(random: Random, nearest: float, height: float) -> list[Thing]:
    room, span = [], 30 * nearest
    for side in range(4):
        distance, turn = nearest * between(random, 1.6, 12), sphere.rotation_matrix(90 * side + random.gauss(0, 6))
        room.append(_still("wall", _surface(random, (span, span, 0.01), distance), distance * turn[:, 2], turn))
    above = nearest * between(random, 1.3, 5)
    ceiling = _surface(random, (span, 0.01, span), 2 * above)
    return [*room, _still("ceiling", ceiling, torch.tensor([0, -height - above, 0]), torch.eye(3))]


def _afloat(random: Random, eye: torch.Tensor, nearest: float) -> Thing:
    """A box, a board, a ball, a capsule or a thin rod."""
    distance = nearest / random.uniform(0.12, 0.95)
    size, kind = distance * between(random, 0.07, 0.42), random.random()
    if kind < 0.5:
        half = (size, size * random.uniform(0.25, 1), size * random.uniform(0.05, 1))
    else:
        thin = kind > 0.85
        radius = distance * between(random, 0.01, 0.04) if thin else size * random.uniform(0.6, 1)
        half = (radius, 3 * size if thin else size * random.choice([0, 0, 1]), radius)
    upright = random.random() < 0.35
    turn = sphere.rotation_matrix(*(random.uniform(0, 360) * (axis == 0 or not upright) for axis in range(3)))
    direction = sphere.rotation_matrix(random.uniform(0, 360), random.gauss(0, 28))[:, 2]
    distance = max(distance, nearest + 0.7 * math.hypot(*half))
    return _still("clutter", _surface(random, half, distance, rounded=kind >= 0.5), eye + distance * direction, turn)
