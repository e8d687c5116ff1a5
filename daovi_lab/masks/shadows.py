"""Find the shadow of a masked object, by comparing each frame with what other frames show of the same ground.

The frames are aligned by the ground's homography, which a moving shadow cannot drag along as it does optical flow.
A shadow is darker than the ground is at other times, by about one factor and with little change of hue, and it touches
its object. One that never leaves its spot of ground is not found.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from .. import media, sphere
from .._support.threads import while_wanted
from ..media import Footage, Frame, Hole, Picture
from ..motion.ground import PlaneTracker
from .pictures import fit

Floats = NDArray[Any]

WIDTH = 512  # at most, of the frames that are compared
STEPS = (2, 5, 9, 15, 23, 34)  # frames before and after, with which each is compared
REACH = STEPS[-1]
DOWN = np.array([0.0, 1.0, 0.0])
BLACK = 0.04  # is added before the logarithm, so that noise in the dark does not count
# Darkening is measured as a logarithm: 0.1 is about 10%.
FAINTEST = 0.1
SAME_GROUND = 0.4  # the least share of the ground that must look the same in two frames; else they are not aligned
HUE = 0.3  # how much the channels' darkening may differ, over their mean
TOUCHING = 3.0  # degrees between a shadow and its object
DETACHED = 1.5  # how far, over the size of its object, a shadow may run on through shade that was there already
FARTHEST = 45.0  # degrees, for a large object
SAME_TEXTURE = 0.4  # the correlation with the lit ground that such a detached shadow must have
OTHER_ANGLE = 30.0  # degrees of latitude; seen at a lower angle than this, wet or smooth ground is much brighter
NOISE = 3.0  # a shadow is darker by this many times the difference between two frames that have none
SMALLEST = 0.02  # of the object's area
_HIDDEN = -9.0  # is below any logarithm
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class GroundView:
    """A small frame, and where it lies over the ground."""

    picture: Frame  # (h, w, 4): its colours, and 255 where they are not hidden
    hole: Hole
    pose: Floats  # (3, 3): the homography from the first frame's directions to this one's
    normal: Floats  # (3,), towards the ground


def find_shadows(frames: Iterable[tuple[Picture, Hole]], skip: int = 0, width: int = WIDTH) -> Iterator[Hole]:
    """The shadow (h, w) of each frame's hole, up to `width` wide. The first `skip` frames only serve the rest."""
    window: dict[int, GroundView] = {}
    for newest, view in enumerate(chain(ground_views(frames, width), [None] * REACH)):
        if view:
            window[newest] = view
        index = newest - REACH
        if index in window and index >= skip:
            # Near the clip's ends, the first or the last frame stands in for those beyond it.
            times = {min(max(index + sign * step, 0), max(window)) for step in STEPS for sign in (-1, 1)}
            yield shadow_in(window[index], [window[time] for time in sorted(times - {index})])
        window.pop(index - REACH, None)


class Shadows:
    """The shadows of a clip's holes, read from any frame on. A job reads some twice, so they are kept, compressed."""

    def __init__(self, footage: Footage, holes: Callable[[int], Iterator[Hole]]) -> None:
        self._footage, self._holes = footage, holes
        self._found: dict[int, NDArray[np.uint8]] = {}

    def read(self, start: int) -> Iterator[Hole]:
        stream = None
        for index in range(start, self._footage.count):
            if index in self._found:
                stream = None
            else:
                stream = stream or self._find(index)
                self._found[index] = cv2.imencode(".png", next(stream).view(np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1])[1]
            yield np.asarray(cv2.imdecode(self._found[index], cv2.IMREAD_GRAYSCALE)) > 0

    def _find(self, start: int) -> Iterator[Hole]:
        first = max(start - REACH, 0)
        return find_shadows(zip(self._footage.pictures(first), self._holes(first), strict=True), start - first)


def ground_views(frames: Iterable[tuple[Picture, Hole]], width: int) -> Iterator[GroundView]:
    """Follow the ground through the frames, at up to `width` pixels across."""
    tracker, pose, normal = None, np.eye(3), DOWN
    for picture, full_hole in while_wanted(frames):
        height = min(picture.size[1], width) // 2
        size = height, 2 * height
        small, hole = media.to_eight_bits(picture.small(size)[..., :3]), np.ascontiguousarray(fit(full_hole, size))
        if step := tracker and tracker.step(small, hole):
            pose, normal = step.homography @ pose, step.normal
            pose /= np.cbrt(np.linalg.det(pose))
        else:  # at a cut, or over a blank floor: frames that do not match in place are then left out of the comparison
            tracker = PlaneTracker(DOWN, small, hole)
        shown = cv2.erode((~hole).view(np.uint8), _SQUARE) * np.uint8(255)
        yield GroundView(np.dstack([small * ~hole[..., None], shown]), hole, pose, normal)


def shadow_in(view: GroundView, others: Sequence[GroundView]) -> Hole:
    """The shadow (h, w) of the hole in one frame."""
    shadow, size = np.zeros_like(view.hole), sphere.size_of(view.hole)
    rays = sphere.pixel_directions(size).numpy()
    on_ground = (rays @ view.normal.astype(np.float32) > 0) & ~view.hole
    if not (view.hole.any() and on_ground.any()):
        return shadow
    rows = slice(int(on_ground.any(1).argmax()), None)
    own, on_ground = _logarithm(view.picture[rows]), on_ground[rows]
    aligned = [each for other in others if (each := _aligned(other, view, rays[rows], own, on_ground)) is not None]
    if aligned:
        area = np.broadcast_to(sphere.area_weights(size[0]).numpy(), size) * np.float32((180 / size[0]) ** 2)
        of_object, hole = float(area[view.hole].sum()), torch.from_numpy(view.hole)  # in square degrees
        touching = sphere.grow(hole, max(TOUCHING, 400 / size[0])).numpy()[rows]
        coarse = torch.from_numpy(fit(view.hole, (32, 64)).copy())
        nearby = fit(sphere.grow(coarse, min(DETACHED * math.sqrt(of_object), FARTHEST)).numpy(), size)[rows]
        found = _darkened(own, *_in_light(np.stack(aligned)), on_ground, touching, nearby)
        shadow[rows] = found & (area[rows][found].sum() > SMALLEST * of_object)
    return shadow


_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) / 255 + BLACK)


def _logarithm(picture: Frame) -> Floats:
    return cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), _LOGARITHMS)


def _grey(colours: Floats) -> Floats:
    return colours @ np.full(3, 1 / 3, np.float32)


def _aligned(other: GroundView, view: GroundView, rays: Floats, own: Floats, on_ground: Hole) -> Floats | None:
    """What another frame shows along `rays` (h, w, 3) of the ground, in this one's exposure, or else `_HIDDEN`."""
    homography = (other.pose @ np.linalg.inv(view.pose)).astype(np.float32)
    places = sphere.direction_to_pixel(torch.from_numpy(rays @ homography.T), sphere.size_of(view.hole))
    x, y = places.movedim(-1, 0).contiguous().numpy()
    warped = cv2.remap(other.picture, x, y.clip(0, len(view.hole) - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    colours, shown = _logarithm(warped), warped[..., 3] == 255
    own_rows = np.arange(len(view.hole) - len(y), len(view.hole))[:, None]
    shown &= abs(y - own_rows) < OTHER_ANGLE / 180 * len(view.hole)
    change = (own[::3, ::3] - colours[::3, ::3])[(shown & on_ground)[::3, ::3]]
    if not len(change):
        return None
    exposure = np.median(change, 0)
    if (abs(_grey(change - exposure)) < FAINTEST).mean() < SAME_GROUND:
        return None
    colours += exposure
    colours[~shown] = _HIDDEN - 1
    return colours


def _in_light(aligned: Floats) -> tuple[Floats, Floats]:
    """The ground's colours (h, w, 3) with no shadow on it, from K aligned frames (K, h, w, 3), and their error (h, w).

    Each pixel takes the second brightest, since something bright may have passed there once.
    """
    grey = _grey(aligned)
    second, counts = np.zeros((1, *grey.shape[1:]), int), (grey > _HIDDEN).sum(0)
    brightest, order = grey.max(0), np.argsort(-grey, 0)
    second[:, counts >= 3] = 1
    lit = np.take_along_axis(aligned, np.take_along_axis(order, second, 0)[..., None], 0)[0]
    return lit, cv2.blur(np.minimum(brightest - _grey(lit), 3 * FAINTEST), (15, 15))


def _darkened(own: Floats, lit: Floats, error: Floats, on_ground: Hole, touching: Hole, nearby: Hole) -> Hole:
    """The pixels (h, w) of a shadow that reaches those `touching` its object, if need be through shade `nearby`."""
    change, grey, lit_grey = lit - own, _grey(own), _grey(lit)
    darkening = lit_grey - grey
    hue = np.maximum(abs(change[..., 0] - change[..., 2]), abs(change[..., 1] - darkening))
    possible = on_ground & (hue < HUE * darkening + FAINTEST)
    # An edge that is a pixel out of line looks darkened too, but not against the darkest pixel near it.
    certain = np.minimum(cv2.erode(np.where(lit_grey > _HIDDEN, lit_grey, np.float32(0)), _SQUARE) - grey, darkening)
    core = possible & (certain > np.maximum(FAINTEST, NOISE * error))
    solid = cv2.morphologyEx(core.view(np.uint8), cv2.MORPH_OPEN, _SQUARE) > 0
    textured = _keeping_texture(solid & nearby, grey, lit_grey)
    if not (sample := _reaching(core, touching) | textured).any():
        return sample
    usual, light = np.median(darkening[sample]), np.median(lit_grey[sample])
    core &= (certain > usual / 2) & (darkening < 2 * usual + FAINTEST)
    # In the shade of a tree a shadow does not show, and it comes out again on the other side.
    shade = on_ground & nearby & (cv2.blur(np.maximum(grey, lit_grey), (3, 3)) < light - usual / 2)
    detached = textured & _reaching(core | shade, touching)
    core = _reaching(core, touching | detached)
    edge = possible & (darkening > usual / 4) & (cv2.dilate(core.view(np.uint8), _SQUARE) > 0)
    return cv2.morphologyEx(edge.view(np.uint8), cv2.MORPH_CLOSE, _SQUARE) > 0


def _keeping_texture(region: Hole, grey: Floats, lit: Floats) -> Hole:
    """The parts of a region (h, w) in which the ground's texture still shows. It does not on a thing that hides it."""
    # The outline is left out, where the darkening itself changes.
    inner = cv2.erode(region.view(np.uint8), _SQUARE) > 0
    weight = inner.astype(np.float32)
    near = cv2.blur(weight, (5, 5)) + 1e-6
    a, b = ((each - cv2.blur(each * weight, (5, 5)) / near)[inner] for each in (grey, lit))
    count, labels = cv2.connectedComponents(region.view(np.uint8))
    parts = np.asarray(labels, np.int32)
    size, ab, aa, bb = (np.bincount(parts[inner], each, count) for each in (None, a * b, a * a, b * b))
    return ((ab > SAME_TEXTURE * np.sqrt(aa * bb)) & (size > 8))[parts]


def _reaching(region: Hole, goal: Hole) -> Hole:
    """The parts of a region (h, w) that reach a `goal`, over the seam and over cracks too."""
    joined = cv2.dilate(region.view(np.uint8), _SQUARE)
    labels = np.asarray(cv2.connectedComponents(np.tile(joined, 2))[1])
    reaches = np.isin(labels, labels[np.tile(region & goal, 2)])
    return region & reaches.reshape(len(region), 2, -1).any(1)
