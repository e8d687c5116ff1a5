"""A clean plate: a photo of the same place without the object, aligned to a frame of the clip.

Matched features give the rotation between the two, however large. The camera may also have stood a little elsewhere,
so a homography is then fitted to the surface round the hole, which is exact if that is a plane.
"""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from .._support.errors import InputError
from .._support.threads import parallel_map
from ..media import Footage, Frame, Hole, Picture
from .frames import BufferedFrame, RowCrop
from .invent import View

FEATURES = 1500
TRIALS = 300  # of RANSAC
FEWEST_MATCHES = 12
SAME_PLACE = 2.0  # degrees between two features that match, which leaves room for parallax
SIDES = (96, 192, 384, 768)  # of the views in which the homography is refined, from coarse to fine
UNMOVED = 0.15  # pixels; a plate that is out by less than this is not resampled
_ROWS = 64  # resampled at a time


def open_plate(path: Path, footage: Footage) -> Picture:
    """A photo, or a video's first frame, at the size and depth of the footage."""
    plate, dtype = next(media.open_any(path).read()), next(footage.pictures()).rows(0, 1).dtype
    (height, width), (rows, columns) = footage.size, plate.shape[:2]
    if abs(columns / rows * height / width - 1) > 0.15:
        raise InputError(f"the plate {path} is {columns}×{rows}, but should show what a {width}×{height} frame does")
    mode = cv2.INTER_AREA if columns > width else cv2.INTER_CUBIC
    plate = cv2.resize(plate[..., :3], (width, height), interpolation=mode)
    return media.Pixels(
        media.to_eight_bits(plate) if dtype == np.uint8 else plate * np.uint16(257 if plate.itemsize == 1 else 1)
    )


def aligned(plate: Picture, frame: BufferedFrame) -> RowCrop:
    """The whole plate as the frame's camera would see it. Where nothing matches, it is taken as it is."""
    whole, hole = RowCrop(media.whole(plate), 0, plate.size[0]), frame.mask.small
    small = media.to_eight_bits(plate.small(frame.size)[..., :3])
    homography = _refined(_rotation(media.to_frames(frame.image), small, hole), frame.crop, whole, hole)
    rays = sphere.pixel_directions(frame.size)[frame.hole]
    moved = sphere.geodesic_distance(rays, sphere.normalise(rays @ homography.T)).max()
    if moved < UNMOVED * math.pi / whole.height:
        return whole

    def strip(pixels: Tensor) -> Frame:
        return _seen_along(whole, sphere.pixel_to_direction(pixels, whole.size) @ homography.T)

    return RowCrop(np.concatenate(parallel_map(strip, sphere.pixel_grid(whole.size).split(_ROWS))), 0, whole.height)


def _seen_along(crop: RowCrop, rays: Tensor) -> Frame:
    return crop.read(*sphere.direction_to_pixel(rays, crop.size).movedim(-1, 0).contiguous().numpy())


def _rotation(frame: Frame, plate: Frame, hole: Hole) -> Tensor:
    """The rotation (3, 3) from the directions of a small frame to those of the plate, by RANSAC on SIFT features."""
    sift, size = cv2.SIFT.create(FEATURES, contrastThreshold=0.01), sphere.size_of(hole)
    shown = cv2.erode((~hole).view(np.uint8), np.ones((5, 5), np.uint8))
    (points, looks), (others, other_looks) = sift.detectAndCompute(frame, shown), sift.detectAndCompute(plate, None)
    if min(len(points), len(others)) < FEWEST_MATCHES:
        return torch.eye(3)
    matches = cv2.BFMatcher(crossCheck=True).match(looks, other_looks)
    places = torch.tensor([[points[match.queryIdx].pt, others[match.trainIdx].pt] for match in matches])
    start, end = sphere.pixel_to_direction(places, size).unbind(1)

    def agreeing(rotations: Tensor) -> Tensor:
        return ((start @ rotations.mT) * end).sum(-1) > math.cos(math.radians(SAME_PLACE))

    pairs = torch.randint(len(start), (TRIALS, 2), generator=torch.Generator().manual_seed(0))
    inliers = agreeing(sphere.fit_rotation(start[pairs], end[pairs], torch.ones(TRIALS, 2)))
    best = inliers[inliers.sum(1).argmax()]
    return sphere.fit_rotation(start, end, best.float()) if best.sum() >= FEWEST_MATCHES else torch.eye(3)


def _refined(homography: Tensor, frame: RowCrop, plate: RowCrop, hole: Hole) -> Tensor:
    """A homography (3, 3) between directions, improved round the hole by ECC (Evangelidis and Psarakis, 2008)."""
    view = View.round(hole, frame.size)
    if not isinstance(view.camera, sphere.Pinhole):  # the hole is spread over the sphere, and lies on no one plane
        return homography
    full = view.camera.size[0]
    camera = sphere.Pinhole((min(full, SIDES[-1]),) * 2, view.camera.fov)
    rays, side = sphere.turn(sphere.rays(camera), view.axes), camera.size[0]
    row = sphere.direction_to_pixel(rays, frame.size)[..., 1].numpy()
    hidden = sphere.sample(torch.from_numpy(hole)[None].float(), rays)[0].numpy() > 0
    hidden |= (row < frame.rows.start - 1) | (row > frame.rows.stop)
    own, other = _seen_along(frame, rays), _seen_along(plate, rays @ homography.T)

    # The warp maps the view's tangent plane to itself, whatever the size at which it is refined.
    warp = np.eye(3)
    for size in (each for each in SIDES if each < 2 * side):
        focal, centre = camera.focal_length * size / side, (size - 1) / 2
        to_pixels = np.array([[focal, 0, centre], [0, focal, centre], [0, 0, 1]])
        shown = cv2.erode((~masks.fit(hidden, (size, size))).view(np.uint8), np.ones((7, 7), np.uint8))
        first, second = _detail(other, size, np.ones_like(shown)), _detail(own, size, shown)
        guess = (to_pixels @ warp @ np.linalg.inv(to_pixels)).astype(np.float32)
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30 if size < 300 else 6, 1e-4)
        try:
            likeness, found = cv2.findTransformECC(first, second, guess, cv2.MOTION_HOMOGRAPHY, criteria, shown, 3)
        except cv2.error:  # it did not converge, as on a blank floor
            continue
        if likeness > 0.5:
            warp = np.linalg.inv(to_pixels) @ found @ to_pixels
    return homography @ view.axes @ torch.from_numpy(np.linalg.inv(warp)).float() @ view.axes.T


def _detail(view: Frame, side: int, shown: NDArray[Any]) -> NDArray[Any]:
    """A view as (side, side), without its broad light, in which the plate may differ."""
    large = cv2.cvtColor(np.ascontiguousarray(view), cv2.COLOR_RGB2GRAY).astype(np.float32)
    grey, weight = cv2.resize(large, (side, side), interpolation=cv2.INTER_AREA), shown.astype(np.float32)
    broad = cv2.blur(grey * weight, (side // 6,) * 2) / (cv2.blur(weight, (side // 6,) * 2) + 1e-6)
    return (grey - broad) * weight
