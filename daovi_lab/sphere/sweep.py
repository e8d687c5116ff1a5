"""Spherical sweeping: where each camera of a rig would see a point, for every direction and every distance.

A *view* is one camera's picture, redrawn as part of a panorama with the rig's axes. The views agree on what is
infinitely far. For anything nearer they differ by parallax, which depends on the cameras' positions alone.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch.nn.functional as F
from torch import Tensor

from .coordinates import Size, direction_to_pixel, pixel_grid, pixel_to_direction, vectors

WIDTH_STEP = 80  # a panorama whose width is a multiple of this has windows and margins of an even size


@dataclass(frozen=True)
class Window:
    """A rectangle of the pixels of a 2:1 panorama. It may run past the seam and the poles."""

    width: int  # of the whole panorama
    top: int
    left: int
    size: Size

    @classmethod
    def around(cls, width: int, latitude: float = 45, longitude: float = 180) -> Self:
        """What lies within so many degrees of the panorama's middle."""
        rows, columns = (2 * math.ceil(degrees / 360 * width - 1e-6) for degrees in (latitude, longitude))
        return cls(width, (width // 2 - rows) // 2, (width - columns) // 2, (rows, columns))

    @property
    def whole(self) -> Size:
        return self.width // 2, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.size[0]), slice(self.left, self.left + self.size[1])

    @property
    def widened(self) -> "Window":
        """With the margin, 18° above and below and 36° to each side, into which parallax carries near things."""
        rows, columns = self.width // 20, self.width // 10
        size = self.size[0] + 2 * rows, self.size[1] + 2 * columns
        return Window(self.width, self.top - rows, self.left - columns, size)

    def pixels(self, stride: int = 1) -> Tensor:
        """The middles (h, w, 2) of cells of `stride` × `stride` pixels, as positions on the whole panorama."""
        cells = pixel_grid((self.size[0] // stride, self.size[1] // stride))
        return cells * stride + cells.new_tensor([self.left, self.top]) + (stride - 1) / 2

    def directions(self, stride: int = 1) -> Tensor:
        """(h, w, 3)."""
        return pixel_to_direction(self.pixels(stride), self.whole)


class Sweep(NamedTuple):
    """A spherical sweep: the look-up table of K cameras for D spheres of h × w cells.

    Called on the cameras' features, it gives a feature volume. All fields may have a batch dimension in front.
    """

    grid: Tensor  # (K, D, h, w, 2): places in the views, from -1 to 1
    seen: Tensor  # (K, 1, D, h, w): 1 where the camera sees the cell, else 0
    place: Tensor  # (K, 2, D, h, w): where in the fisheye's disc it does, from -1 to 1; else -2

    @classmethod
    def of(cls, window: Window, positions: Tensor, nearness: Tensor, sights: Tensor, stride: int = 1) -> "Sweep":
        """For cameras at `positions` (K, 3), and spheres at the inverse depths `nearness` (D,).

        `sights` (K, 3, H, W) covers the widened window: the place in the disc, and then 1 where the camera sees.
        """
        wide = window.widened
        cells = window.pixels(stride).to(sights.device)
        rays = pixel_to_direction(cells, window.whole)
        nearness = nearness.view(-1, 1, 1)
        grid = sights.new_empty(len(positions), len(nearness), *cells.shape)
        for camera_grid, position in zip(grid, positions, strict=True):
            # The point is ray / nearness. Scaled by the nearness it lies in the same direction, and stays finite.
            towards = vectors(*(rays[..., axis] - nearness * position[axis] for axis in range(3)))
            x, y = direction_to_pixel(towards, window.whole).unbind(-1)
            x = x - window.width * ((x - cells[..., 0]) / window.width).round()  # on the cell's side of the seam
            camera_grid[..., 0] = (2 * (x - wide.left) + 1) / wide.size[1] - 1
            camera_grid[..., 1] = (2 * (y - wide.top) + 1) / wide.size[0] - 1
        place, seen = _read(sights, grid).split([2, 1], -4)
        seen = (seen > 0.99).to(place.dtype)
        return cls(grid, seen, place.where(seen > 0, -2))

    def __call__(self, features: Tensor) -> Tensor:
        """Features (K, C, H, W) of the views, at any size, as a volume (K, C, D, h, w). Valid only where `seen`."""
        return _read(features, self.grid)

    def at(self, views: Tensor, nearness: Tensor) -> Tensor:
        """Views (B, K, C, ·, ·) at each pixel's own `nearness` (B, H, W), from 0 to 1: (B, K, C, H, W).

        The spheres must be evenly spaced. Pixels may be finer than cells, and then have their cell's parallax.
        """
        cameras, spheres, rows = self.grid.shape[1:4]
        stride = nearness.shape[1] // rows
        index = F.pixel_unshuffle(nearness[:, None].clamp(0, 1) * (spheres - 1), stride)[:, None, ..., None]
        below = index.floor().clamp_max(spheres - 2)  # (B, 1, stride², h, w, 1)
        places = below.long().expand(-1, cameras, -1, -1, -1, 2)
        grid = self.grid.gather(2, places).lerp(self.grid.gather(2, places + 1), index - below)
        within_cell = pixel_grid((stride, stride), grid.device).reshape(-1, 1, 1, 2) - (stride - 1) / 2
        grid[..., 0] += within_cell[..., 0] * (2 / views.shape[-1])
        grid[..., 1] += within_cell[..., 1] * (2 / views.shape[-2])
        return F.pixel_shuffle(_read(views, grid).flatten(2, 3), stride)

    def on(self, spheres: Tensor | slice) -> "Sweep":
        """For some of the spheres only."""
        return Sweep(self.grid[..., spheres, :, :, :], self.seen[..., spheres, :, :], self.place[..., spheres, :, :])


def _read(features: Tensor, grid: Tensor) -> Tensor:
    places = grid.flatten(0, -5).flatten(1, 2)
    volume = F.grid_sample(features.flatten(0, -4).float().contiguous(), places, align_corners=False)
    return volume.view(*features.shape[:-2], *grid.shape[-4:-1])
