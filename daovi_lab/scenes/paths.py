"""How the camera moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch

from .. import sphere
from .solids import Pose


@dataclass(frozen=True)
class Gait:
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
    waves = [
        [(gait.tempo * random.uniform(0.6, 1) / 2.3**i, random.uniform(0, math.tau)) for i in range(3)]
        for _ in range(5)
    ]

    def pose(time: float) -> Pose:
        yaw, pitch, roll, sway, lift = (
            sum(math.sin(rate * time + phase) for rate, phase in axis) / 2 for axis in waves
        )
        rotation = sphere.rotation_matrix(2 * gait.wobble * yaw, gait.wobble * pitch, gait.wobble * roll)
        return rotation, torch.tensor([gait.bob * sway, gait.bob * lift - height, gait.speed * time])

    return pose
