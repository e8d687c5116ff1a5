"""Does a calibration fit the frames? Refine the poses by reprojection, with the scene's own corners for a board."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from .. import media, sphere
from ..media import Frame
from . import poses
from .rig import Rig, Views
from .stitching import stitch

WIDTH, FEATURES = 1280, 2500  # of the views in which corners are found, and their most in one view
WORST_KNOCK = math.radians(12)  # matches that would need a camera to have turned further are taken for false
USUAL_TURN, USUAL_SHIFT = math.radians(0.3), 0.005  # how far a sound calibration may be off; the second in radii
SURE_MATCHES = 100  # errors of neighbouring corners are alike, so any number of matches weighs only as this many
HOLD = 1e4  # the weight that keeps the cameras from all turning together: far more than any matches have
MOST_MATCHES, STEPS = 2000, 25


class Matches(NamedTuple):
    """N points, each of which two cameras saw."""

    cameras: Tensor  # (N, 2): indices
    pixels: Tensor  # (N, 2, 2): where in their pictures


def find_matches(rig: Rig, frames: Iterable[Sequence[Tensor]]) -> Matches:
    """SIFT's matches between every two cameras, in frames of a picture (3, H, W) each."""
    views, sift = Views(rig, sphere.Window.around(WIDTH, 54, 150)), cv2.SIFT.create(FEATURES, contrastThreshold=0.01)
    wide, cameras, pixels = views.window.widened, [torch.zeros(0, 2, dtype=torch.long)], [torch.zeros(0, 2, 2)]
    for images in frames:
        corners = []
        for camera, view in zip(rig.cameras, views(images), strict=True):
            grey = media.to_frames(view[:3].mean(0, keepdim=True).sqrt())  # the root brings out what is dark
            inside = cv2.erode(view[3].byte().numpy(), np.ones((13, 13), np.uint8))
            found, descriptors = sift.detectAndCompute(grey, inside)
            places = torch.tensor([corner.pt for corner in found]).view(-1, 2) + torch.tensor([wide.left, wide.top])
            own = sphere.turn(sphere.pixel_to_direction(places, wide.whole), camera.rotation.T)
            corners.append((camera.lens.project(own), descriptors))
        for (a, (here, ours)), (b, (there, theirs)) in combinations(enumerate(corners), 2):
            if min(len(here), len(there)) >= 2:
                nearest, index = torch.cdist(torch.from_numpy(ours), torch.from_numpy(theirs)).topk(2, largest=False)
                distinct = nearest[:, 0] < 0.7 * nearest[:, 1]
                pixels.append(torch.stack([here[distinct], there[index[distinct, 0]]], 1))
                cameras.append(torch.tensor([a, b]).expand(len(pixels[-1]), 2))
    return Matches(torch.cat(cameras), torch.cat(pixels))


def triangulate(rig: Rig, matches: Matches) -> Tensor:
    """The point (N, 3) of each match, as longitude, latitude and inverse depth. Noise can make the last negative."""
    rays = torch.zeros(*matches.cameras.shape, 3, dtype=torch.float64)
    for index, camera in enumerate(rig.cameras):
        own = matches.cameras == index
        rays[own] = sphere.turn(camera.lens.unproject(matches.pixels[own].double()), camera.rotation)
    places, mean = rig.positions[matches.cameras].double(), sphere.normalise(rays.sum(1))
    across = sphere.cross(mean, places[:, 1] - places[:, 0])
    inverse = sphere.dot(sphere.cross(mean, rays[:, 0] - rays[:, 1]), across) / (sphere.dot(across, across) + 1e-12)
    scaled = mean + inverse[:, None] * places.mean(1)
    points = torch.cat([sphere.direction_to_lonlat(scaled), (inverse / sphere.length(scaled))[:, None]], 1)
    for _ in range(3):
        points = points - (_fitter(_by_points(rig, matches, points), rig) @ reprojection(rig, matches, points))[..., 0]
    return points


def reprojection(rig: Rig, matches: Matches, points: Tensor) -> Tensor:
    """Where the two cameras would show each of the `points`, less where they did: (N, 4, 1) in pixels."""
    shown = torch.zeros_like(matches.pixels, dtype=torch.float64)
    for index, camera in enumerate(rig.cameras):
        own = matches.cameras == index
        chosen = points[own.nonzero()[:, 0]]
        towards = sphere.lonlat_to_direction(chosen[:, :2]) - chosen[:, 2:] * camera.position
        shown[own] = camera.lens.project(sphere.turn(towards, camera.rotation.T))
    return (shown - matches.pixels).nan_to_num(1e4).clamp(-1e4, 1e4).view(-1, 4, 1)


def misses(rig: Rig, matches: Matches) -> Tensor:
    """How far apart the two rays of each match pass, (N,) in radians. Rays that part do not meet behind the rig."""
    points = triangulate(rig, matches)
    points[:, 2].clamp_(0, 1 / rig.radius)
    resolution = torch.tensor([camera.resolution for camera in rig.cameras])[matches.cameras]
    return (sphere.length(reprojection(rig, matches, points).view(-1, 2, 2)) / resolution).sum(1)


def refine(rig: Rig, matches: Matches) -> Rig:
    """The poses with the least reprojection error. The lenses, and the rig's size and axes, stay as they are."""
    plausible = misses(rig, matches) < WORST_KNOCK
    if not plausible.any():
        return rig
    matches = Matches(*(part[plausible][:: 1 + int(plausible.sum()) // MOST_MATCHES] for part in matches))
    turned, shifted = (_bundle_adjust(rig, matches, shift * rig.radius) for shift in (0, USUAL_SHIFT))
    # Corners tell positions far less surely than turns do, so cameras are shifted only for a clear gain.
    return shifted if misses(shifted, matches).median() < 0.75 * misses(turned, matches).median() else turned


def _bundle_adjust(rig: Rig, matches: Matches, usual_shift: float) -> Rig:
    """Gauss-Newton steps over the poses and the points together.

    False matches get little weight. Of the poses that fit equally well, it takes those that move the fewest cameras.
    """
    usual, count = torch.tensor([USUAL_TURN] * 3 + [usual_shift] * 3).double(), len(rig.cameras)
    pixel, change = 1 / rig.cameras[0].resolution, torch.zeros(count, 6).double()  # in units of the usual
    owner = torch.eye(count).double()[matches.cameras].repeat_interleave(2, 1)  # (N, 4, K)
    for step in range(STEPS):
        now = _moved(rig, change * usual)
        points = triangulate(now, matches)
        error, by_points = reprojection(now, matches, points), _by_points(now, matches, points)
        # The Jacobian (N, 4, 6K) by finite differences, less what the points would take up (the Schur complement).
        nudged = (reprojection(_moved(rig, (change + nudge) * usual), matches, points) for nudge in 1e-3 * torch.eye(6))
        by_poses = (owner[..., None] * ((torch.cat(list(nudged), -1) - error) / 1e-3)[:, :, None]).flatten(2)
        by_poses = by_poses - by_points @ (_fitter(by_points, rig) @ by_poses)
        # Cauchy weights for the matches and for the changes. Both grow stricter from step to step.
        tolerated = max(WORST_KNOCK / 4 * 0.75**step, math.radians(0.1)) / pixel
        weight = 1 / (tolerated**2 + error.square().sum((1, 2), keepdim=True)) * min(SURE_MATCHES / len(error), 1) * 4
        prior = (0.1 / (1 + change.view(-1, 3).square().sum(1))).repeat_interleave(3) * min(1, 0.01 * 1.5**step)
        shared = _shared_turn(change)
        penalty = prior.diag() + HOLD * shared.T @ shared
        hessian = (by_poses.mT @ (weight * by_poses)).sum(0) + penalty
        gradient = (by_poses.mT @ (weight * error)).sum(0)[:, 0] + penalty @ change.flatten()
        change = change - torch.linalg.solve(hessian, gradient).view(count, 6)
    return _moved(rig, change * usual, torch.float32)


def _shared_turn(change: Tensor) -> Tensor:
    """The matrix (3, 6K) that takes the cameras' changes (K, 6) to the turn that they have in common.

    Matches hardly notice if all cameras of a small rig turn together, but the whole panorama would tilt. So that turn
    is held at zero. It is a mean in which a camera counts by how many others turn as it does, so that one which was
    knocked counts for little.
    """
    turns = change[:, :3]
    weights = (1 / (1 + torch.cdist(turns, turns).square())).fill_diagonal_(0).sum(1)
    return torch.kron(weights[None] / weights.sum(), torch.eye(3, 6).double())


def _by_points(rig: Rig, matches: Matches, points: Tensor) -> Tensor:
    """The derivative (N, 4, 3) of the reprojection."""
    nudged = torch.cat([reprojection(rig, matches, points + nudge) for nudge in 1e-6 * torch.eye(3).double()], -1)
    return (nudged - reprojection(rig, matches, points)) / 1e-6


def _fitter(by_points: Tensor, rig: Rig) -> Tensor:
    """The matrices (N, 3, 4) that give the change of a point that best explains a change of its pixels."""
    damping = torch.tensor([1, 1, rig.radius**2]).diag() * 1e-2  # on the baseline itself a point has no depth
    return torch.linalg.solve(by_points.mT @ by_points + damping, by_points.mT)


def _moved(rig: Rig, changes: Tensor, dtype: torch.dtype = torch.float64) -> Rig:
    """With each camera turned by a rotation vector and then shifted: `changes` is (K, 6)."""
    turns = torch.from_numpy(Rotation.from_rotvec(changes[:, :3].numpy()).as_matrix())
    cameras = (
        replace(
            camera, rotation=(turn @ camera.rotation.double()).to(dtype), position=(camera.position + shift).to(dtype)
        )
        for camera, turn, shift in zip(rig.cameras, turns, changes[:, 3:], strict=True)
    )
    return replace(rig, cameras=tuple(cameras))


AGREE = 0.3  # degrees within which two rays count as meeting: half a pixel of a depth map
FEWEST = 25  # matches of a camera, to judge it by
TURNED, SHIFTED = 0.5, 0.05  # degrees, and radii of the rig, beyond which a camera has moved
_GOOD, _BAD = (40, 150, 245), (245, 90, 25)


@dataclass(frozen=True, repr=False)
class Check:
    """A rig as calibrated, and as its frames show it."""

    rig: Rig
    refined: Rig
    matches: Matches
    images: Sequence[Tensor]  # of the first frame

    @cached_property
    def misses(self) -> Tensor:
        """In degrees (2, N): with the rig as calibrated, and as refined."""
        return torch.stack([poses.misses(rig, self.matches) for rig in (self.rig, self.refined)]).rad2deg()

    @cached_property
    def rows(self) -> dict[str, dict[str, float]]:
        """For each camera: its matches, the share that agree before and after, and how far refining moves it."""
        rows = {}
        for index, (old, new) in enumerate(zip(self.rig.cameras, self.refined.cameras, strict=True)):
            agree = self.misses[:, (self.matches.cameras == index).any(1)] < AGREE
            chord = float((new.rotation - old.rotation).norm()) / math.sqrt(8)
            rows[old.name] = {
                "matches": agree.shape[1],
                "agree": float(agree[0].float().mean().nan_to_num()),
                "agree refined": float(agree[1].float().mean().nan_to_num()),
                "turned": math.degrees(2 * math.asin(min(chord, 1))),
                "shifted": float(sphere.length(new.position - old.position)),
            }
        return rows

    @property
    def hopeless(self) -> str | None:
        """Why refining cannot be trusted, if it cannot."""
        for name, row in self.rows.items():
            if row["matches"] < FEWEST:
                return f"{name} shares too few corners with the others to tell: film a scene with more detail"
        for name, row in sorted(self.rows.items(), key=lambda each: each[1]["agree"]):
            far = row["turned"] > math.degrees(poses.WORST_KNOCK) or row["shifted"] > self.rig.radius / 3
            if far or row["agree refined"] < 0.3:
                return f"no small change of pose fits {name}. Is this its calibration, and are the folders in order?"
        return None

    @property
    def moved(self) -> list[str]:
        """The cameras that are not where the calibration has them."""
        gains = {name: row for name, row in self.rows.items() if row["agree refined"] > row["agree"] + 0.1}
        return [n for n, row in gains.items() if row["turned"] > TURNED or row["shifted"] > SHIFTED * self.rig.radius]

    @property
    def fits(self) -> bool:
        return not (self.hopeless or self.moved)

    def __repr__(self) -> str:
        lines = [f"The rig's radius is {self.rig.radius:.3g} m, and depth starts at {self.rig.min_depth:.3g} m."]
        lines.append(
            f"{'camera':8} {'view':>5} {'matches':>8} {'agree':>6} {'refined':>8} {'turned':>7} {'shifted':>9}"
        )
        for camera, row in zip(self.rig.cameras, self.rows.values(), strict=True):
            lines.append(
                f"{camera.name:8} {2 * math.degrees(camera.reach):4.0f}° {row['matches']:8} {row['agree']:6.0%}"
                f" {row['agree refined']:8.0%} {row['turned']:6.2f}° {1000 * row['shifted']:6.1f} mm"
            )
        moved = f"The calibration is off for {', '.join(self.moved)}: `daovi-lab depth --refine` corrects that."
        verdict = (
            f"Not confirmed: {self.hopeless}" if self.hopeless else moved if self.moved else "The calibration fits."
        )
        return "\n".join([*lines, verdict])

    def picture(self, *, refined: bool = False, width: int = 1280) -> Frame:
        """The scene with a dot on each match: blue where the two cameras agree, and orange where they do not."""
        rig = self.refined if refined else self.rig
        picture = media.to_frames(0.7 * stitch(rig, self.images, torch.zeros(16, 32), width))
        places = sphere.lonlat_to_pixel(poses.triangulate(rig, self.matches)[:, :2], (width // 2, width))
        for place, miss in zip(places.nan_to_num().round().int().tolist(), self.misses[int(refined)], strict=True):
            cv2.circle(picture, place, max(width // 400, 1), _GOOD if miss < AGREE else _BAD, cv2.FILLED, cv2.LINE_AA)
        return picture


def check(rig: Rig, *frames: Sequence[Tensor]) -> Check:
    """Match the cameras with each other in `frames`, each a picture (3, H, W) a camera, and refine the poses."""
    matches = poses.find_matches(rig, frames)
    return Check(rig, poses.refine(rig, matches), matches, frames[0])
