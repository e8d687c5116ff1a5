"""Two toy problems in which the flow is wrong in a known way, so that one part of ODAFP can be tried alone.

The scenes are sums of random waves on the sphere. They are alike at every latitude, and as many as are wanted.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .. import motion, sphere
from ..experiments.intervals import Interval
from ..show import Gallery, Table
from .plots import curves

SIZE = (24, 48)
WAVES = 8  # in each channel of a scene
TURN = 3.0  # degrees round each axis, as a standard deviation
STEP = 0.25  # how far the camera moves, as a share of the distance to the near things
NEAR_SEAM = 4  # columns on each side: as far as four convolutions carry the seam's effect


class Pairs(NamedTuple):
    """N pairs of frames. The flows are in pixels, and lead from the current frame to its neighbour."""

    current: Tensor  # (N, 3, h, w)
    neighbour: Tensor  # (N, 3, h, w)
    flow: Tensor  # (N, 2, h, w): as it is given, which is wrong
    true_flow: Tensor  # (N, 2, h, w)
    depth: Tensor  # (N, 1, h, w): the current frame's true inverse depth

    def take(self, index: Tensor) -> "Pairs":
        """The pairs with these indices."""
        return Pairs(*(field[index] for field in self))


def _waves(directions: Tensor, channels: int, frequency: float, seed: int) -> Tensor:
    """Random smooth fields of unit variance (N, channels, h, w), read in `directions` (N, h, w, 3)."""
    random, count = torch.Generator().manual_seed(seed), len(directions)
    vectors = frequency * torch.randn(count, channels * WAVES, 3, generator=random)
    phases = 2 * math.pi * torch.rand(count, channels * WAVES, 1, 1, generator=random)
    waves = (torch.einsum("nkd,nhwd->nkhw", vectors, directions) + phases).sin()
    return waves.unflatten(1, (channels, WAVES)).sum(2) * math.sqrt(2 / WAVES)


def _colours(directions: Tensor, seed: int) -> Tensor:
    return 0.5 + 0.2 * _waves(directions, 3, 3.0, seed)


def turning_pairs(count: int, seed: int) -> Pairs:
    """The camera turns by a few degrees, and the given flow misses that: it is zero."""
    angles = TURN * torch.randn(3, count, generator=torch.Generator().manual_seed(2 * seed))
    rotations, here = sphere.rotation_matrix(*angles), sphere.pixel_directions(SIZE).expand(count, -1, -1, -1)
    true_flow = motion.to_pixels(motion.flow_to(sphere.turn(here, rotations)))
    current, neighbour = (_colours(each, 2 * seed + 1) for each in (here, sphere.turn(here, rotations.mT)))
    return Pairs(current, neighbour, torch.zeros_like(true_flow), true_flow, torch.zeros(count, 1, *SIZE))


def parallax_pairs(count: int, seed: int) -> Pairs:
    """The camera moves past near things. The given flow is blurred across their edges, as in a hole.

    In a hole there are no colours to compare, so both frames are blank.
    """
    here = sphere.pixel_directions(SIZE).expand(count, -1, -1, -1)
    depth = 0.1 + 0.9 * (6 * _waves(here, 1, 2.5, 2 * seed + 1)).sigmoid()
    heading = sphere.normalise(torch.randn(count, 1, 1, 3, generator=torch.Generator().manual_seed(2 * seed)))
    true_flow = motion.flow_to(here - STEP * heading * depth.movedim(1, -1))
    blurred, blank = sphere.shepard_filter(true_flow, power=6, core=4), torch.zeros(count, 3, *SIZE)
    return Pairs(blank, blank, motion.to_pixels(blurred), motion.to_pixels(true_flow), depth)


def by_region(errors: Tensor) -> dict[str, Tensor]:
    """The mean (...) of errors (..., h, w) in the two columns at the seam, and in three bands away from it."""
    latitudes = sphere.row_latitudes(errors.shape[-2]).rad2deg().abs()
    rows = {
        "0° to 30°": latitudes < 30,
        "30° to 60°": (latitudes >= 30) & (latitudes < 60),
        "60° to 90°": latitudes >= 60,
    }
    means = {name: errors[..., band, NEAR_SEAM:-NEAR_SEAM].mean((-2, -1)) for name, band in rows.items()}
    return means | {"seam": errors[..., latitudes < 60, :][..., [0, -1]].mean((-2, -1))}


def gains(before: Tensor, after: Tensor) -> dict[str, Interval]:
    """By region, how much lower the errors (runs, scenes, h, w) are `after`. Intervals cover both runs and scenes."""
    return {name: Interval.crossed(table.numpy()) for name, table in by_region(before - after).items()}


def report(errors: Mapping[str, Tensor]) -> Gallery:
    """A chart of each arm's errors (runs, scenes, h, w) by latitude, and a table of its `gains` over the first arm."""
    (first, reference), *others = errors.items()
    lines = {name: each.mean((0, 1, 3)) for name, each in errors.items()}
    chart = curves(sphere.row_latitudes(SIZE[0]).rad2deg(), lines, "latitude (°)", "error (°)", ylim=(0, None))
    rows = {name: {at: f"{gain:+.2f}" for at, gain in gains(reference, each).items()} for name, each in others}
    title = f"Degrees of error saved against “{first}”, with 95% intervals. Above 0 is better."
    return Gallery({"The error on new scenes": chart, title: Table(rows)}, 1)
