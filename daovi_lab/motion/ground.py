"""Visual odometry over a plane: how the camera moves above the ground, or below a ceiling.

With the camera's height as the unit, the ground in direction a has the inverse depth n·a, where n is its normal. If
the camera moves by t and then turns by R, it sees that spot in the direction

    b ∝ R (a − t (n·a)) = H a,    with the homography H = R (I − t nᵀ).

H also holds where a hole hides the ground. All corners of the scene give R and the direction of t, as each stays in
its epipolar plane. Only those that move like the ground give n and the length of t.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from .. import sphere
from ..sphere import size_of

Array = NDArray[Any]

NEAR_GROUND = math.cos(math.radians(72))  # n·a; nearer the horizon the ground is too foreshortened to track
TOLERANCES = (3.0, 1.5, 1.0, 0.6, 0.4, 0.4)  # pixels: the scale of the robust loss, in each Gauss-Newton step
EPIPOLAR_WEIGHT = 0.2  # of a corner at any depth, beside one on the ground
STEADINESS = 0.5  # the weight of the prior that the speed stays the same, in corners
FIRST_TILT, TILT_A_KEYFRAME = 0.2, 0.004  # radians: how uncertain the normal is at first, and how fast it may change
MAX_TILT = math.radians(45)  # from the pole; beyond this the plane is probably a wall
KEYFRAME_TRAVEL, KEYFRAME_AGE = 0.2, 15  # camera heights and frames, after which corners are found anew
WINDOW = 11  # pixels across the patch round a corner
CORNERS = 250  # on the ground, and as many elsewhere
FEWEST_CORNERS = 20
MATCHES = 3  # a frame is matched again, with a better warp, while the motion is far from what was expected


@dataclass(frozen=True)
class PlaneMotion:
    """The camera's motion from one frame to another, in the first frame's axes."""

    rotation: Array  # R (3, 3)
    travel: Array  # t (3,), in camera heights
    normal: Array  # n (3,), from the camera towards the plane

    @property
    def homography(self) -> Array:
        """H (3, 3)."""
        return self.rotation @ (np.eye(3) - np.outer(self.travel, self.normal))

    def moved(self, directions: Array, inverse_depth: Array | None = None) -> Array:
        """Where the second frame shows `directions` (..., 3): on the plane, or infinitely far above its horizon."""
        if inverse_depth is None:
            inverse_depth = np.maximum(directions @ self.normal, 0)
        return _unit(directions - inverse_depth[..., None] * self.travel) @ self.rotation.T

    def inverse_depths(self, starts: Array, ends: Array) -> Array:
        """Triangulate matched directions (N, 3)."""
        ends = ends @ self.rotation
        baseline = _cross(self.travel, ends)
        return (_dot(_cross(starts, ends), baseline) / (_dot(baseline, baseline) + 1e-9)).clip(0, 3)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i", a, b)


def _cross(a: Array, b: Array) -> Array:
    """`np.cross`, which is slow for few vectors."""
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def _unit(vectors: Array) -> Array:
    return vectors / np.sqrt(_dot(vectors, vectors) + 1e-18)[..., None]


@dataclass(frozen=True)
class Fit:
    motion: PlaneMotion
    covariance: Array  # (3, 3), of the normal
    on_plane: Array  # (N,): the corners that move like the plane
    with_parallax: Array  # (N,): those that clearly move, and as a rigid scene would


def fit_plane_motion(starts: Array, ends: Array, guess: PlaneMotion, prior: tuple[Array, Array], pixel: float) -> Fit:
    """The motion that takes directions `starts` to `ends` (N, 3), by robust Gauss-Newton steps from a `guess`.

    `prior` is the expected normal and its covariance (3, 3), and `pixel` the angle of a pixel.
    """
    motion, (expected, covariance), noise = guess, prior, 0.0
    information = np.linalg.inv(covariance)
    for step, pixels in enumerate(TOLERANCES):
        tolerance = max(pixels * pixel, 2 * noise)  # real lenses are not as exact as the model
        errors = _Errors(starts, ends, motion, tolerance)
        if step == 1:  # the rotation is now roughly known
            voted = _Errors(starts, ends, _vote_on_travel(starts, ends, motion, pixel), tolerance)
            errors = voted if voted.rigid.sum() > 0.9 * errors.rigid.sum() else errors  # the whole scene has a veto
        motion, noise = errors.motion, float(np.median(abs(errors.residuals[0]))) * tolerance
        hessian, gradient = errors.normal_equations()
        hessian[6:, 6:] += information + 1e8 * np.outer(motion.normal, motion.normal)  # n keeps its length
        gradient[6:] += information @ (motion.normal - expected)
        # What the corners leave open stays near the guess, unless that is far off.
        surprise = motion.travel - guess.travel
        steadiness = STEADINESS / (tolerance**2 + surprise @ surprise / 9)
        hessian[:6, :6] += steadiness * np.eye(6)
        gradient[3:6] += steadiness * surprise
        spin, travel, tilt = np.linalg.solve(hessian, -gradient).reshape(3, 3)
        rotation = motion.rotation @ cv2.Rodrigues(-spin)[0]
        motion = PlaneMotion(rotation, motion.travel + travel, _unit(motion.normal + tilt))
    moves = np.linalg.norm(ends @ motion.rotation - starts, axis=1) > 4 * tolerance
    return Fit(motion, np.linalg.inv(hessian)[6:, 6:], errors.on_plane > 0.2, moves & (errors.rigid > 0.2))


class _Errors:
    """Each corner has two residuals: across its epipolar line, and along it. Only the second depends on its depth."""

    def __init__(self, starts: Array, ends: Array, motion: PlaneMotion, tolerance: float) -> None:
        self.starts, self.ends, self.motion, self.tolerance = starts, ends, motion, tolerance
        self.inverse_depths = starts @ motion.normal  # if the corners lay on the plane
        expected = starts - np.maximum(self.inverse_depths, 0)[:, None] * motion.travel
        self.distances = np.sqrt(_dot(expected, expected))
        across = _unit(_cross(motion.travel if motion.travel.any() else motion.normal, starts))
        self.axes = np.stack([across, _cross(across, expected) / self.distances[:, None]])  # (2, N, 3)
        self.residuals = _dot(self.axes, ends @ motion.rotation) / tolerance
        # The weights (N,) of the Geman-McClure loss.
        self.rigid = (1 + self.residuals[0] ** 2) ** -2
        self.on_plane = (1 + (self.residuals**2).sum(0)) ** -2 * (self.inverse_depths > NEAR_GROUND)

    def normal_equations(self) -> tuple[Array, Array]:
        """JᵀWJ (9, 9) and JᵀWr (9,), for changes of R, t and n."""
        motion, axes, on_plane = self.motion, self.axes, self.on_plane
        own_depths = on_plane * self.inverse_depths + (1 - on_plane) * motion.inverse_depths(self.starts, self.ends)
        by_spin = _cross(self.ends @ motion.rotation, axes)
        by_travel = axes * (np.stack([own_depths, self.inverse_depths]) / self.distances)[..., None]
        by_tilt = self.starts * (axes @ motion.travel / self.distances)[..., None]
        jacobian = np.concatenate([by_spin, by_travel, by_tilt], -1).reshape(-1, 9) / self.tolerance
        weighted = jacobian.T * np.concatenate([on_plane + EPIPOLAR_WEIGHT * self.rigid, on_plane])
        return weighted @ jacobian, weighted @ self.residuals.ravel()


def _vote_on_travel(starts: Array, ends: Array, motion: PlaneMotion, pixel: float) -> PlaneMotion:
    """One-point RANSAC: each corner says how far the camera went if it lies on the plane, and most agree on the truth.

    The corners of a wall each say something else. Those that ride with the camera say 0, and have little say.
    """
    normal, unturned = motion.normal, ends @ motion.rotation
    near = (starts @ normal > NEAR_GROUND) & (unturned @ normal > NEAR_GROUND / 2)
    if not near.any():
        return motion
    starts, unturned = starts[near], unturned[near]
    height, climb = starts @ normal, motion.travel @ normal
    votes = starts / height[:, None] - unturned * ((1 - climb) / (unturned @ normal))[:, None]
    lengths = np.sqrt(_dot(votes, votes))
    say = height**2 * np.minimum(2 * lengths / (np.median(lengths) + 1e-9), 1) ** 4
    apart = lengths[:, None] ** 2 + lengths**2 - 2 * votes @ votes.T
    support = say / (1 + apart / (0.3 * pixel / height**2 + 0.04 * np.median(lengths)) ** 2) ** 2
    best = support[support.sum(1).argmax()]
    return replace(motion, travel=best @ votes / (best.sum() + 1e-18))


@dataclass(frozen=True)
class Step:
    """What the tracker found from one frame to the next."""

    homography: Array  # (3, 3)
    normal: Array  # (3,), in the later frame
    support: float  # the share of the corners near the plane's foot that move like it
    parallax: float  # the share of all corners that show that the camera has travelled since the keyframe


class _Frame:
    """A panorama (H, W, 3) of 8 bits as the tracker sees it: its fine detail, with none in the hole (H, W)."""

    def __init__(self, picture: Array, hole: Array) -> None:
        shown = (~hole).astype(np.float32)
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) * shown
        patch = (WINDOW + 4, WINDOW + 4)
        detail = (grey - cv2.blur(grey, patch) / (cv2.blur(shown, patch) + 1e-6)) * shown
        # Strong edges are compressed, so that 8 bits keep the faint texture of a floor.
        self.detail = (128 + 127 * detail / (abs(detail) + 24)).astype(np.uint8)
        self.clear = cv2.erode((~hole).view(np.uint8), np.ones((WINDOW - 2, WINDOW - 2), np.uint8))


class PlaneTracker:
    """Follows the plane that lies towards `pole` (3,), through frames that are given in order.

    Each frame is matched with a keyframe, after a warp by the expected motion. The ground then looks the same in
    both, and the long baseline tells it from walls.
    """

    def __init__(self, pole: Array, picture: Array, hole: Array) -> None:
        self._pole, self._size = pole, size_of(hole)
        self._rays = sphere.pixel_directions(self._size)
        self._spin, self._speed = np.zeros(3), np.zeros(3)  # of the last step; the spin as its axis times its angle
        self._set_keyframe(_Frame(picture, hole), pole, FIRST_TILT**2 * np.eye(3))

    def _set_keyframe(self, frame: _Frame, normal: Array, covariance: Array) -> None:
        self._key, self._age, self._prior = frame, 0, (normal, covariance)
        self._motion = PlaneMotion(np.eye(3), np.zeros(3), normal)
        rays = self._rays.numpy()
        usable = (frame.clear > 0) & (abs(rays[..., 1]) < 0.97)
        usable[:, : WINDOW // 2] = usable[:, -WINDOW // 2 :] = False
        near = rays @ normal.astype(np.float32) > NEAR_GROUND
        found = [
            cv2.goodFeaturesToTrack(
                frame.detail, CORNERS, 0.003, WINDOW // 2 + 1, mask=part.view(np.uint8), blockSize=7
            )
            for part in (usable & near, usable & ~near)
        ]
        self._corners = np.concatenate([np.zeros((0, 2), np.float32), *(c[:, 0] for c in found if c is not None)])
        columns, rows = self._corners.astype(int).T
        self._starts = rays[rows, columns].astype(float)
        self._inverse_depths = np.maximum(self._starts @ normal, 0)
        self._contrast = cv2.blur(abs(frame.detail - np.float32(128)), (WINDOW, WINDOW))[rows, columns]

    def step(self, picture: Array, hole: Array) -> Step | None:
        """The step to the next frame. None if the plane is lost, as at a cut; the tracker is then of no more use."""
        frame, last = _Frame(picture, hole), self._motion
        guess = PlaneMotion(cv2.Rodrigues(self._spin)[0] @ last.rotation, last.travel + self._speed, last.normal)
        for _ in range(MATCHES):
            ends, found = self._match(frame, guess)
            if found.sum() < FEWEST_CORNERS:
                return None
            starts, pixel = self._starts[found], math.pi / self._size[0]
            fit = fit_plane_motion(starts, ends[found], guess, self._prior, pixel)
            surprise, guess = np.linalg.norm(fit.motion.travel - guess.travel), fit.motion
            if surprise < 2 * pixel:
                break
        motion = fit.motion
        normal, height = motion.rotation @ motion.normal, 1 - motion.travel @ motion.normal
        if normal @ self._pole < math.cos(MAX_TILT) or not 0.5 < height < 2:
            return None

        self._spin = np.array(cv2.Rodrigues(motion.rotation @ last.rotation.T)[0], float).ravel()
        self._speed = motion.travel - last.travel
        self._motion, self._age = motion, self._age + 1
        self._inverse_depths = np.maximum(self._starts @ motion.normal, 0)
        self._inverse_depths[found] = motion.inverse_depths(starts, ends[found])
        nearness = np.where(starts @ motion.normal > NEAR_GROUND, starts @ motion.normal, 0) ** 2
        support = fit.on_plane @ nearness / (nearness.sum() + 2)  # a handful of corners prove little
        if np.linalg.norm(motion.travel) > KEYFRAME_TRAVEL or self._age >= KEYFRAME_AGE:
            self._speed = motion.rotation @ self._speed / height
            covariance = motion.rotation @ fit.covariance @ motion.rotation.T + TILT_A_KEYFRAME**2 * np.eye(3)
            self._set_keyframe(frame, normal, covariance)
        return Step(
            motion.homography @ np.linalg.inv(last.homography), normal, float(support), float(fit.with_parallax.mean())
        )

    def _match(self, frame: _Frame, guess: PlaneMotion) -> tuple[Array, Array]:
        """Where a frame shows the keyframe's corners (N, 3), and which of them were found (N,)."""
        if len(self._corners) == 0:
            return self._starts, np.zeros(0, bool)
        rotation, travel, normal = (torch.from_numpy(part).float() for part in vars(guess).values())
        rays = self._rays.movedim(-1, 0).flatten(1)
        moved = rotation @ (rays - travel[:, None] * (normal @ rays).clamp_min(0))
        x, y = sphere.direction_to_pixel(moved.T, self._size).T.unflatten(1, self._size).numpy()
        warped = cv2.remap(frame.detail, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

        # What is nearer than the plane moves further, by as much as its depth in the last frame says.
        off_plane = self._inverse_depths - np.maximum(self._starts @ guess.normal, 0)
        expected = self._to_pixels(self._starts - off_plane[:, None] * guess.travel).astype(np.float32, order="C")
        places, status, error = cv2.calcOpticalFlowPyrLK(
            self._key.detail,
            warped,
            self._corners,
            expected,
            winSize=(WINDOW, WINDOW),
            maxLevel=3,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        ends = guess.moved(sphere.pixel_to_direction(torch.from_numpy(places).double(), self._size).numpy())
        columns, rows = self._to_pixels(ends).astype(int).T
        alike = (status[:, 0] > 0) & (error[:, 0] < 0.7 * self._contrast)
        return ends, alike & (frame.clear[rows, columns] > 0)

    def _to_pixels(self, directions: Array) -> Array:
        return sphere.direction_to_pixel(torch.from_numpy(directions), self._size).numpy()
