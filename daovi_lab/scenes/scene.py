"""A scene and the camera's path through it, and the seeded making of a town square."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from .. import media, sphere
from .._support.errors import InputError
from . import things
from .textures import PAVING, make_textures, mipmaps
from .things import Pose, Thing, Triple

PANORAMAS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "assets" / "panoramas").glob("*.jpg"))}
GROUND_MARGIN = 24.0  # metres from the camera's lane to the edge of the ground


@dataclass(frozen=True)
class Gait:
    """How the camera is carried."""

    speed: float  # metres a second, along z
    bob: float  # metres
    wobble: float  # degrees
    tempo: float  # radians a second, of the fastest wobble


GAITS = {
    "stand": Gait(0, 0, 0, 0),
    "walk": Gait(1.2, 0.015, 1.0, 6),
    "shake": Gait(0, 0.03, 3.5, 14),
    "drive": Gait(6.0, 0.004, 0.25, 18),
}


def camera_path(random: Random, gait: Gait) -> Callable[[float], Pose]:
    """The camera's pose at each time in seconds. It starts over the origin."""
    height = random.uniform(1.4, 1.7)

    def wobble() -> Callable[[float], float]:
        """A sum of three sine waves, mostly within -1 to 1."""
        waves = [(gait.tempo * random.uniform(0.6, 1) / 2.3**i, random.uniform(0, math.tau)) for i in range(3)]
        return lambda time: sum(math.sin(rate * time + phase) for rate, phase in waves) / 2

    wobbles = [wobble() for _ in range(5)]

    def pose(time: float) -> Pose:
        yaw, pitch, roll, sway, lift = (each(time) for each in wobbles)
        rotation = sphere.rotation_matrix(2 * gait.wobble * yaw, gait.wobble * pitch, gait.wobble * roll)
        return rotation, torch.tensor([gait.bob * sway, gait.bob * lift - height, gait.speed * time])

    return pose


@dataclass(frozen=True)
class Scene:
    """A stretch of ground with things on it, under a panorama at infinity, and a camera's way through it."""

    surroundings: Tensor  # (3, H, W)
    textures: Tensor  # the volume of `mipmaps`
    ground_colour: Triple
    ground_length: float  # of the camera's lane, in metres
    things: tuple[Thing, ...]
    sun: Tensor  # (3,): the direction towards it
    camera_pose: Callable[[float], Pose]  # at a time in seconds
    ground_texture: int = PAVING
    ground_tile: float = 3.0  # the width of that texture, in metres


def load_panorama(name: str | Path) -> Tensor:
    """One of `PANORAMAS` by name, or any panorama by its path, as (3, H, W) in 0 to 1."""
    return media.to_tensor(next(media.open_footage(PANORAMAS.get(str(name), Path(name))).read()))


def make_scene(seed: int = 0, gait: str = "walk", panorama: str | Path | None = None, seconds: float = 4.0) -> Scene:
    """The same scene for the same arguments. `gait` is one of `GAITS`; the square is laid out for `seconds`.

    A tripod under the camera and a passer-by are marked as unwanted.
    """
    if gait not in GAITS:
        raise InputError(f"unknown gait {gait!r}: choose from {', '.join(GAITS)}")
    random = Random(seed)
    shipped = random.choice(list(PANORAMAS))
    surroundings = load_panorama(panorama or shipped)
    surroundings = surroundings.roll(random.randrange(surroundings.shape[-1]), -1)
    camera_pose, lane = camera_path(random, GAITS[gait]), GAITS[gait].speed * seconds

    # The passer-by meets the camera halfway through the clip.
    side = random.choice([-1, 1])
    passer_by = things.person(random, (1.3 * side, lane / 2 + 0.62 * seconds), 180, unwanted=True)
    contents = [things.tripod(camera_pose), passer_by, things.ball(random, (-2.0 * side, random.uniform(0, lane + 2)))]
    contents += [things.person(random, (x, random.uniform(-5, lane + 5)), random.choice([0, 180])) for x in (-5.4, 5.4)]
    for x, spacing in ((-8.0, 6.0), (-3.7, 3.6), (3.7, 3.6), (8.0, 6.0)):
        for row in range(math.ceil((lane + 14) / spacing)):
            place = x + random.uniform(-0.5, 0.5), (row + random.uniform(0, 0.5)) * spacing - 7
            contents.append(things.fixture(random, *place))

    grey, warmth = random.uniform(0.5, 0.66), random.uniform(0, 0.07)
    textures = mipmaps(make_textures(torch.Generator().manual_seed(seed)))
    sun = find_sun(surroundings, random.uniform(48, 65))
    return Scene(surroundings, textures, (grey + warmth, grey, grey - warmth), lane, tuple(contents), sun, camera_pose)


def find_sun(surroundings: Tensor, elevation: float) -> Tensor:
    """A direction (3,) above the brightest longitude of the sky."""
    columns = sphere.resize(surroundings.mean(0), (2, 16))[0]
    longitude = (int(columns.argmax()) + 0.5) / 16 * 360 - 180
    return sphere.rotation_matrix(longitude, elevation)[:, 2]
