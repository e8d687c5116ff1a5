"""A rig: fisheye cameras that are fixed to each other, and what each of them sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Lens, Window

USUAL_FOV = 220.0  # degrees, where a calibration gives none
USUAL_NEAREST = 2.6  # radii of the rig, likewise


@dataclass(frozen=True, eq=False)
class Fisheye:
    """One camera of a rig."""

    name: str
    lens: Lens
    rotation: Tensor  # (3, 3): from its axes to the rig's
    position: Tensor  # (3,): metres from the rig's centre
    fov: float = USUAL_FOV  # degrees, from rim to rim
    usable: Tensor | None = None  # (H, W): false where the rig itself is in the picture

    @property
    def reach(self) -> float:
        """Radians from the axis to the rim."""
        return min(math.radians(self.fov / 2), self.lens.reach)

    @cached_property
    def resolution(self) -> float:
        """Pixels to a radian, halfway to the rim."""
        ends = self.lens.project(sphere.lonlat_to_direction(torch.tensor([[0.45, 0], [0.55, 0]]) * self.reach))
        return float(sphere.length(ends[1] - ends[0])) / (0.1 * self.reach)

    def locate(self, towards: Tensor) -> tuple[Tensor, Tensor]:
        """Where vectors (h, w, 3) in the rig's axes fall: a grid (h, w, 2) for `read`, and (h, w) if it sees them."""
        own, (height, width) = sphere.turn(towards, self.rotation.T), self.lens.size
        grid = (2 * self.lens.project(own) + 1) / own.new_tensor([width, height]) - 1
        seen = (sphere.off_axis(own) < self.reach) & (grid.abs() < 1).all(-1)
        grid = grid.nan_to_num(2).clamp(-2, 2).contiguous()
        if self.usable is not None:
            seen &= self.read(self.usable[None].float(), grid)[0] > 0.99
        return grid, seen

    @staticmethod
    def read(image: Tensor, grid: Tensor, mode: sphere.Interpolation = "bilinear") -> Tensor:
        """Its picture (C, H, W), at any size, on a grid (h, w, 2): (C, h, w)."""
        return F.grid_sample(image[None], grid[None], mode, "border", align_corners=False)[0]

    def shrink(self, image: Tensor, width: int) -> Tensor:
        """Its picture (C, H, W), masked, and with no more detail than a panorama of this width can hold."""
        image = image if self.usable is None else image * self.usable
        if (scale := 1.25 * width / math.tau / self.resolution) > 0.9:
            return image
        size = [round(side * scale) for side in self.lens.size]
        return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]

    def disc(self, directions: Tensor) -> Tensor:
        """Where an upright, equidistant lens with this one's axis and reach shows directions (h, w, 3): (2, h, w)."""
        upright = sphere.rotation_matrix(*sphere.direction_to_lonlat(self.rotation[:, 2]).rad2deg())
        ideal = sphere.KannalaBrandt((1, 1), (1 / self.reach, 1 / self.reach), (0, 0))
        return ideal.project(sphere.turn(directions, upright.T)).clamp(-1, 1).movedim(-1, 0)


@dataclass(frozen=True, eq=False)
class Rig:
    """Its axes are x right, y down and z forward, and depth is measured from its origin."""

    cameras: tuple[Fisheye, ...]
    min_depth: float  # metres: the radius of the nearest sphere

    @property
    def positions(self) -> Tensor:
        """(K, 3)."""
        return torch.stack([camera.position for camera in self.cameras])

    @property
    def radius(self) -> float:
        """Metres from the origin to the farthest camera."""
        return float(sphere.length(self.positions).max())

    @property
    def ring(self) -> tuple[int, ...] | None:
        """The cameras as front, right, back and left, if they are two pairs that face opposite ways."""
        if len(self.cameras) != 4:
            return None
        axes = torch.stack([camera.rotation[:, 2] for camera in self.cameras])
        cosines = axes @ axes.T
        back = int(cosines[0].argmin())
        sides = [index for index in (1, 2, 3) if index != back]
        opposed = max(cosines[0, back], cosines[sides[0], sides[1]]) < -0.7
        return (0, sides[0], back, sides[1]) if opposed and cosines[0, sides].abs().max() < 0.7 else None

    def turned(self, rotation: Tensor) -> Self:
        """The same rig in other axes. `rotation` (3, 3) takes those to the present ones."""
        cameras = (replace(c, rotation=rotation.T @ c.rotation, position=rotation.T @ c.position) for c in self.cameras)
        return replace(self, cameras=tuple(cameras))

    def knocked(self, index: int, yaw: float = 0, pitch: float = 0, roll: float = 0) -> Self:
        """With one camera turned about its own axes, by degrees."""
        camera = self.cameras[index]
        camera = replace(camera, rotation=camera.rotation @ sphere.rotation_matrix(yaw, pitch, roll))
        return replace(self, cameras=(*self.cameras[:index], camera, *self.cameras[index + 1 :]))


@dataclass(frozen=True, repr=False)
class Capture:
    """What a rig's cameras saw at one instant."""

    rig: Rig
    images: list[Tensor]  # (3, H, W) in 0 to 1
    truth: Tensor | None = None  # (h, 2h): inverse depth in 1/m, NaN where unknown

    def __repr__(self) -> str:
        return f"<Capture: {len(self.images)} cameras>"


class Views:
    """Redraws a rig's pictures as views of a window and its margin. From there on, no method meets a lens."""

    def __init__(self, rig: Rig, window: Window) -> None:
        self.rig, self.window = rig, window
        directions = window.widened.directions()
        self._grids, seen = zip(*(camera.locate(directions) for camera in rig.cameras), strict=True)
        discs = torch.stack([camera.disc(directions) for camera in rig.cameras])
        self.sights = torch.cat([discs, torch.stack(seen)[:, None]], 1)  # (K, 3, H, W), as `Sweep` takes them

    def __call__(self, images: Sequence[Tensor]) -> Tensor:
        """A picture (3, H, W) from each camera to (K, 4, H, W): the colours, and 1 where there are any."""
        parts = zip(self.rig.cameras, images, self._grids, strict=True)
        colours = torch.stack([c.read(c.shrink(image, self.window.width), grid) for c, image, grid in parts])
        return torch.cat([colours * self.sights[:, 2:], self.sights[:, 2:]], 1)

    def sweep(self, inverse_depths: Tensor, stride: int = 1) -> sphere.Sweep:
        """The table for spheres at `inverse_depths` (D,), in 1/m."""
        return sphere.Sweep.of(self.window, self.rig.positions, inverse_depths, self.sights, stride)
