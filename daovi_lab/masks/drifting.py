"""Random masks as in the paper: several shapes, each moving over the sphere on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor

from ..sphere import Size
from .raster import Floats, axes, paint_polygon, polar

COUNT, RADIUS, SPEED, STILL = 5, (10.0, 30.0), (0.3, 3.5), 0.2


@dataclass(frozen=True)
class Drifter:
    """An outline that makes the same `step` in every frame."""

    outline: Floats  # (360, 3), round the forward direction
    pose: Floats  # (3, 3) in frame 0
    step: Floats  # (3, 3)

    def corners(self, frame: int) -> Floats:
        return self.outline @ (self.pose @ np.linalg.matrix_power(self.step, frame)).T


def random_masks(
    frames: int,
    size: Size,
    seed: int,
    count: int = COUNT,
    radius: tuple[float, float] = RADIUS,
    speed: tuple[float, float] = SPEED,
    still: float = STILL,
) -> Tensor:
    """The holes (T, H, W) of `count` shapes, anywhere on the sphere.

    `radius` is a range of degrees and `speed` of degrees a frame. Each shape stands still with chance `still`.
    """
    return masks_at(range(frames), size, drifters(seed, count, radius, speed, still))


def masks_at(frames: Sequence[int], size: Size, shapes: Sequence[Drifter]) -> Tensor:
    """The holes (T, H, W) that `shapes` make in the frames with these indices."""
    holes = np.zeros((len(frames), *size), bool)
    for drifter in shapes:
        for frame, hole in zip(frames, holes, strict=True):
            paint_polygon(hole, drifter.corners(frame))
    return torch.from_numpy(holes)


def drifters(
    seed: int, count: int, radius: tuple[float, float], speed: tuple[float, float], still: float
) -> list[Drifter]:
    """The shapes of `random_masks`. Recipes store only the seed, so the order of the draws must never change."""
    random, shapes = Random(f"masks {seed}"), []
    for _ in range(count):
        outline = _outline(random, math.radians(random.uniform(*radius)))
        pace = 0.0 if random.random() < still else random.uniform(*speed)
        latitude = math.degrees(math.asin(random.uniform(-1, 1)))
        pose = axes(random.uniform(0, 360), latitude, random.uniform(0, 360))
        shapes.append(Drifter(outline, pose, axes(pace, 0, pace * random.gauss(0, 0.7))))  # forward, along a curve
    return shapes


def _outline(random: Random, radius: float) -> Floats:
    """The directions (360, 3) round a lumpy ellipse."""
    bearing = np.radians(np.arange(360.0))
    stretch, turn, roughness = random.uniform(1, 1.7), random.uniform(0, math.pi), random.uniform(0, 0.35)
    reach = radius / np.hypot(np.cos(bearing + turn) / stretch, np.sin(bearing + turn) * stretch)
    for lobes in range(3, 8):
        reach *= 1 + random.gauss(0, roughness / lobes) * np.cos(lobes * bearing + random.uniform(0, math.tau))
    return polar(reach.clip(0, math.pi), bearing)
