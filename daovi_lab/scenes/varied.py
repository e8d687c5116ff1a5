"""Scenes to train on: streets, corridors and open ground, papered with photographs, seen by all kinds of camera.

`varied_scene` is for inpainting. `cluttered_scene` adds things at every distance, for learning depth.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch

from .. import sphere
from . import things
from .scene import PANORAMAS, Gait, Scene, camera_path, find_sun, load_panorama
from .textures import CLOTH, PAVING, make_textures, mipmaps, photo_texture
from .things import Pose, Solid, Thing, Triple

FLOOR, CEILING, *WALLS = range(5, 10)  # the photographs, which follow the drawn textures
_PITCHES = (-55, 40, 0, 0, 0)


def varied_scene(seed: int, panoramas: Sequence[Path] = (), seconds: float = 2.0, *, calm: bool = False) -> Scene:
    """The same scene for the same arguments, with pictures from `panoramas` or else from the shipped ones.

    A `calm` camera creeps, so that the picture moves by a fraction of a pixel a frame.
    """
    random = Random(f"varied {seed}")
    surroundings, *others = (load_panorama(random.choice(panoramas or list(PANORAMAS.values()))) for _ in range(3))
    surroundings = surroundings.roll(random.randrange(surroundings.shape[-1]), -1)
    photos = [photo_texture(random.choice([surroundings, *others]), random, pitch) for pitch in _PITCHES]
    textures = torch.cat([make_textures(torch.Generator().manual_seed(random.getrandbits(32))), torch.stack(photos)])

    gait = _creep(random) if calm else _gait(random)
    lane, carrier = gait.speed * seconds, camera_path(random, gait)
    contents = [*_buildings(random, lane), *_movers(random, lane), *_riders(random, gait, carrier)]
    for _ in range(random.randint(1, 5)):
        contents.append(things.fixture(random, _aside(random, 1.8, 6), random.uniform(-4, lane + 4)))
    contents = [_papered(thing, random) if random.random() < 0.6 else thing for thing in contents]

    tilt = 90 if random.random() < 0.2 else 4
    mount = sphere.rotation_matrix(random.uniform(0, 360), random.uniform(-tilt, tilt), random.uniform(-tilt, tilt))
    pan_rate = random.gauss(0, 20)  # degrees a second
    pans = gait.wobble > 0 and random.random() < 0.3

    def camera_pose(time: float) -> Pose:
        rotation, position = carrier(time)
        return rotation @ sphere.rotation_matrix(pan_rate * time if pans else 0.0) @ mount, position

    sun = find_sun(surroundings, random.uniform(35, 70))
    ground = FLOOR if random.random() < 0.75 else PAVING
    shade = random.uniform(0.9, 1.2) if ground == FLOOR else random.uniform(0.3, 0.7)
    tile = between(random, 1.5, 8)
    return Scene(surroundings, mipmaps(textures), (shade,) * 3, lane, tuple(contents), sun, camera_pose, ground, tile)


def between(random: Random, low: float, high: float) -> float:
    """A log-uniform number: it is as likely in each doubling."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _aside(random: Random, near: float, far: float) -> float:
    return random.choice([-1, 1]) * between(random, near, far)


def _gait(random: Random) -> Gait:
    """On a tripod, in a hand, or on wheels."""
    kind, tempo = random.random(), random.uniform(3, 16)
    if kind < 0.22:
        return Gait(0, 0, 0, 0)
    if kind < 0.62:
        return Gait(between(random, 0.15, 2), random.uniform(0, 0.03), between(random, 0.1, 3), tempo)
    return Gait(between(random, 2, 12), random.uniform(0, 0.01), between(random, 0.02, 0.8), tempo)


def _creep(random: Random) -> Gait:
    return Gait(between(random, 0.01, 0.6), random.uniform(0, 0.004), between(random, 0.02, 1), random.uniform(1, 8))


def _photo_solid(random: Random, half: Triple, *, rounded: bool = False) -> Solid:
    light = random.uniform(0.8, 1.7)
    return Solid(half, (light,) * 3, random.choice(WALLS), rounded, between(random, 1.5, 10))


def _drifting(name: str, solid: Solid, start: Triple, velocity: Triple = (0, 0, 0), yaw: float = 0) -> Thing:
    turn = sphere.rotation_matrix(yaw)[None]
    return Thing(name, (solid,), lambda time: (turn, torch.tensor([start]) + time * torch.tensor(velocity)))


def _buildings(random: Random, lane: float) -> list[Thing]:
    """Nothing, a wall or two along the lane, or a corridor with a ceiling."""
    sides, reach = random.choice([0, 0, 1, 2, 2, 3]), lane / 2 + between(random, 3, 25)
    height = random.uniform(2.4, 4.5) if sides == 3 else random.uniform(1, 9)
    walls = []
    for side in random.sample([-1, 1], min(sides, 2)):
        centre = (side * between(random, 1.3, 7), -height / 2, lane / 2)
        walls.append(_drifting("wall", _photo_solid(random, (0.2, height / 2, reach)), centre))
    if sides == 3:
        ceiling = replace(_photo_solid(random, (7, 0.1, reach)), texture=CEILING)
        walls.append(_drifting("ceiling", ceiling, (0, -height, lane / 2)))
    return walls


def _movers(random: Random, lane: float) -> list[Thing]:
    """People who walk or fidget, and traffic."""
    movers = []
    for _ in range(random.randint(0, 2 if lane else 5)):
        start, speed = (_aside(random, 0.9, 4), random.uniform(-2, lane + 2)), between(random, 0.08, 1.8)
        movers.append(things.person(random, start, random.choice([0, 180]) + random.gauss(0, 20), speed=speed))
    for _ in range(random.randint(0, 2)):
        half = (random.uniform(0.4, 1), random.uniform(0.4, 1.4), random.uniform(0.5, 3))
        place = (_aside(random, 2.2, 7), -half[1], random.uniform(-5, lane + 5))
        movers.append(_drifting("vehicle", _photo_solid(random, half), place, (0, 0, _aside(random, 0.5, 9))))
    return movers


def _riders(random: Random, gait: Gait, carrier: Callable[[float], Pose]) -> list[Thing]:
    """What travels with the camera, and so stands still in the picture: its vehicle, and whoever holds it."""
    riders = []
    if gait.speed and random.random() < 0.5:
        start = (_aside(random, 0.45, 0.9), random.uniform(-0.6, 0.6))
        riders.append(things.person(random, start, 0, speed=gait.speed))
    if random.random() < (0.7 if gait.speed > 2 else 0.2):
        solids, centres = [], []
        for _ in range(random.randint(1, 4)):
            half = (between(random, 0.04, 0.6), between(random, 0.05, 0.4), between(random, 0.1, 1.2))
            solids.append(replace(_photo_solid(random, half, rounded=random.random() < 0.5), tile=2.0))
            half_height = half[1] + half[0] if solids[-1].round else half[1]
            below = half_height + random.uniform(0.25, 0.6)
            centres.append([random.gauss(0, 0.35), below, random.gauss(0, 0.5)])

        def poses(time: float) -> Pose:
            rotation, position = carrier(time)
            return rotation.expand(len(solids), 3, 3), position + sphere.turn(torch.tensor(centres), rotation)

        riders.append(Thing("mount", tuple(solids), poses))
    return riders


def _papered(thing: Thing, random: Random) -> Thing:
    """A thing whose drawn textures are swapped for a photograph."""
    look = _photo_solid(random, (0, 0, 0))
    photo = {"colour": look.colour, "texture": look.texture, "tile": look.tile / 2}
    solids = (replace(solid, **photo) if solid.texture < FLOOR else solid for solid in thing.solids)  # type: ignore[arg-type]
    return replace(thing, solids=tuple(solids))


def cluttered_scene(seed: int, panoramas: Sequence[Path] = (), nearest: float = 0.5) -> Scene:
    """A still scene round an upright camera. Walls and floating things keep about `nearest` metres from it."""
    random = Random(f"cluttered {seed}")
    scene, height = varied_scene(seed, panoramas, 0.0), nearest * between(random, 1.15, 4)
    eye = torch.tensor([0.0, -height, 0.0])
    contents = [thing for thing in scene.things if thing.name != "mount" and _keeps_off(thing, eye, nearest)]
    if random.random() < 0.7:
        contents = [thing for thing in contents if thing.name not in ("wall", "ceiling")] + _room(
            random, nearest, height
        )
    for _ in range(random.choice([3, 8, 14, 22, 32])):
        contents.append(_afloat(random, eye, nearest))
    pose = sphere.rotation_matrix(random.uniform(0, 360), random.gauss(0, 3), random.gauss(0, 3)), eye
    return replace(
        scene, things=tuple(contents), camera_pose=lambda _: pose, ground_tile=height * between(random, 1, 5)
    )


def _keeps_off(thing: Thing, eye: torch.Tensor, distance: float) -> bool:
    """Whether the boxes round a thing's solids are all further than `distance` from the eye."""
    turns, centres = thing.poses(0)
    half = torch.tensor([solid.half for solid in thing.solids])
    outside = (sphere.turn(eye - centres, turns.mT).abs() - half).clamp_min(0)
    return bool(sphere.length(outside).min() > distance)


def _surface(random: Random, half: Triple, distance: float, *, rounded: bool = False) -> Solid:
    """Mostly a photograph. Some are drawn patterns, and some nearly blank, as painted walls are."""
    kind, tile = random.random(), distance * between(random, 0.7, 3.5)
    if kind < 0.75:
        return Solid(half, (random.uniform(0.9, 1.9),) * 3, random.choice([CEILING, *WALLS]), rounded, tile)
    grey = random.uniform(0.3, 1.2)
    colour = (grey * random.uniform(0.8, 1.2), grey, grey * random.uniform(0.8, 1.2))
    if kind < 0.87:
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
    yaw, pitch, roll = (random.uniform(0, 360) for _ in range(3))
    turn = sphere.rotation_matrix(yaw) if upright else sphere.rotation_matrix(yaw, pitch, roll)
    direction = sphere.rotation_matrix(random.uniform(0, 360), random.gauss(0, 28))[:, 2]
    distance = max(distance, nearest + 0.7 * math.hypot(*half))
    return _still("clutter", _surface(random, half, distance, rounded=kind >= 0.5), eye + distance * direction, turn)
