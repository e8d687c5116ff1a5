"""Random masks: several shapes, each moving over the sphere on its own."""

import math
from random import Random

import torch
from torch import Tensor

from .. import sphere
from ..sphere import Size


def random_masks(
    frames: int,
    size: Size,
    seed: int,
    count: int = 5,
    radius: tuple[float, float] = (10, 30),
    speed: tuple[float, float] = (0.3, 3.5),
    still: float = 0.2,
) -> Tensor:
    """The holes (T, H, W) of `count` shapes, anywhere on the sphere.

    `radius` is a range of degrees and `speed` of degrees a frame. Each shape stands still with chance `still`.
    """
    random, holes = Random(f"masks {seed}"), torch.zeros(frames, *size, dtype=torch.bool)
    directions = sphere.pixel_directions(size).flatten(0, 1)
    for _ in range(count):
        outline = _outline(random, math.radians(random.uniform(*radius)))
        pace = 0.0 if random.random() < still else random.uniform(*speed)
        latitude = math.degrees(math.asin(random.uniform(-1, 1)))
        pose = sphere.rotation_matrix(random.uniform(0, 360), latitude, random.uniform(0, 360))
        step = sphere.rotation_matrix(yaw=pace, roll=pace * random.gauss(0, 0.7))  # forward, along a curve
        for hole in holes:
            near = (directions @ pose[:, 2] > outline.max().cos()).nonzero()[:, 0]
            x, y, z = (directions[near] @ pose).T
            bearing = (torch.atan2(y, x) / math.tau * len(outline)).long()
            hole.view(-1)[near[z > outline[bearing].cos()]] = True
            pose = pose @ step
    return holes


def _outline(random: Random, radius: float) -> Tensor:
    """How far a shape reaches from its centre at each of 360 bearings, in radians: a lumpy ellipse."""
    bearing = torch.arange(360.0).deg2rad()
    stretch, turn, roughness = random.uniform(1, 1.7), random.uniform(0, math.pi), random.uniform(0, 0.35)
    reach = radius / torch.hypot((bearing + turn).cos() / stretch, (bearing + turn).sin() * stretch)
    for lobes in range(3, 8):
        reach = reach * (1 + random.gauss(0, roughness / lobes) * (lobes * bearing + random.uniform(0, math.tau)).cos())
    return reach.clamp(0, math.pi)
