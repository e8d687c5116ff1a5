"""A mosaic of the ground: what many frames saw of it, laid together as one of them would see it.

Views and mosaics are stereographic charts round the plane's normal. Such a chart has no seam and no pole, and keeps
about the panorama's resolution. Colours are premultiplied by a fourth channel, which is 0 where a hole hid the ground.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import cv2
import numpy as np
import torch

from .. import sphere
from ..media import Frame, Hole, Picture
from ..motion.ground import Array

WIDEST = math.radians(76)  # from the normal to the edge of a chart
CELLS = 96  # across the coarse grid on which views are weighed
MAX_SIDE = 2112  # pixels across a chart, which bounds memory
MAX_CUBIC_SIDE = 1056  # larger charts are read bilinearly, which is several times faster
OVERSAMPLING = 1.2  # so that resampling loses little
FEATHER = 2.0  # cells over which a view fades in beside its hole
SHARPNESS = 8  # a view's weight is this power of the cosine of its angle to the normal
SAME_COLOUR = 0.05  # views that differ by more probably show something that is not the ground
FAINT = 0.04  # a view with less of a cell's weight is not worth reading at full size
FAINT_DETAIL = 0.02  # says nothing about motion
RIDING = 0.25  # a cell starts to count as riding when detail correlates this much better in place than on the ground
DARK = 0.02  # is added before colours are divided
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_RADIUS = math.tan(WIDEST / 2)


def chart_axes(normal: Array) -> Array:
    """The rotation (3, 3) from a frame's axes to those of its chart, whose z is the `normal`."""
    right = np.cross(normal, [0, 0, 1])
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(normal, right), normal])


def to_chart(rays: Array) -> Array:
    """Vectors (..., 3, h, w) in a chart's axes as places (..., 2, h, w), from 0 to 1 across it."""
    length = np.sqrt(np.square(rays).sum(-3, keepdims=True))
    return rays[..., :2, :, :] / (2 * _RADIUS * (length + rays[..., 2:, :, :]) + 1e-6) + 0.5


@cache
def _chart_rays(side: int) -> Array:
    """The directions (3, side, side) of a chart's pixels."""
    x, y = np.meshgrid(*[((np.arange(side, dtype=np.float32) + 0.5) / side * 2 - 1) * _RADIUS] * 2)
    return np.stack([2 * x, 2 * y, 1 - x * x - y * y]) / (1 + x * x + y * y)


def transformed(matrix: Array, rays: Array) -> Array:
    """Matrices (..., 3, 3) times vectors (3, h, w): (..., 3, h, w)."""
    return (matrix.astype(np.float32) @ rays.reshape(3, -1)).reshape(*matrix.shape[:-1], *rays.shape[1:])


def read(chart: Array, places: Array) -> Array:
    """A chart (n, n, ...) at places (2, h, w). It is 0 beyond its edge."""
    x, y = places * len(chart) - 0.5
    return cv2.remap(chart, x, y, cv2.INTER_LINEAR)


def read_pixels(chart: Frame, x: Array, y: Array) -> Frame:
    """A full-size chart at pixel positions (h, w)."""
    return cv2.remap(chart, x, y, cv2.INTER_CUBIC if len(chart) <= MAX_CUBIC_SIDE else cv2.INTER_LINEAR)


def _coarse(pixels: Frame) -> Array:
    """A chart (n, n, 4) on the coarse grid, in 0 to 1."""
    return cv2.resize(pixels, (CELLS, CELLS), interpolation=cv2.INTER_AREA) / np.float32(np.iinfo(pixels.dtype).max)


def _nearby(cells: Array) -> Array:
    return cv2.GaussianBlur(cells, (0, 0), 2.5)


def colours_of(premultiplied: Array) -> Array:
    """(..., 4) as (..., 3) in 0 to 1."""
    return premultiplied[..., :3] / np.maximum(premultiplied[..., 3:], np.float32(1e-4))


@dataclass(frozen=True)
class View:
    """What one frame shows of the plane."""

    pixels: Frame  # (n, n, 4)
    coarse: Array  # (CELLS, CELLS, 4): colours in 0 to 1, and how far the cell is clear of the hole
    hidden: Array  # (CELLS, CELLS)
    riding: Array = field(default_factory=lambda: np.zeros((CELLS, CELLS, 2), np.float32))  # sums of `compare`

    @classmethod
    def of(cls, picture: Picture, hole: Hole, axes: Array) -> "View":
        height = picture.size[0]
        side = min(CELLS * math.ceil(OVERSAMPLING * 4 * _RADIUS * height / math.pi / CELLS), MAX_SIDE)
        rays = torch.from_numpy(transformed(axes.T, _chart_rays(side))).movedim(0, -1)
        x, y = sphere.direction_to_pixel(rays, picture.size).movedim(-1, 0).numpy()
        y = y.clip(1, height - 2)
        top, bottom = int(y.min()) - 1, min(int(y.max()) + 3, height)
        rows = cv2.cvtColor(np.ascontiguousarray(picture.rows(top, bottom)[..., :3]), cv2.COLOR_RGB2RGBA)
        rows = cv2.copyTo(rows, (~hole[top:bottom]).view(np.uint8), np.zeros_like(rows))
        pixels = cv2.remap(rows, x, y - top, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)

        coarse = _coarse(pixels)
        inside = _chart_rays(CELLS)[2] > math.cos(WIDEST)
        hidden = (coarse[..., 3] < 0.5) & inside
        clearance = cv2.distanceTransform((inside & ~hidden).view(np.uint8), cv2.DIST_L2, 3)
        return cls(pixels, np.dstack([colours_of(coarse), ((clearance - 0.5) / FEATHER).clip(0, 1)]), hidden)

    @property
    def hole_radius(self) -> float:
        """The angle of the cap that has the hole's area in the chart."""
        return 2 * math.atan(2 * _RADIUS * math.sqrt(self.hidden.mean() / math.pi))

    @cached_property
    def _detail(self) -> Array:
        """The coarse high-pass (CELLS, CELLS, 2), and 1 where it is known."""
        shown = (self.coarse[..., 3] > 0).astype(np.float32)
        grey = self.coarse[..., :3].mean(-1) * shown
        return np.dstack([(grey - _nearby(grey) / (_nearby(shown) + 1e-6)) * shown, shown])

    def compare(self, other: "View", homography: Array) -> None:
        """Gather evidence for what rides with the camera: its detail is found in place, and not where the ground went.

        The `homography` leads to the chart of the `other` view.
        """
        moved = read(other._detail, to_chart(transformed(homography, _chart_rays(CELLS))))
        own, known = self._detail[..., 0], moved[..., 1] * other._detail[..., 1]
        self.riding[..., 0] += own * (other._detail[..., 0] - moved[..., 0]) * known
        self.riding[..., 1] += (own**2 + FAINT_DETAIL**2) * known

    def usable(self) -> Array:
        """The `coarse` cells, with no weight on what rides with the camera."""
        gained, possible = np.moveaxis(_nearby(self.riding), -1, 0)
        rides = cv2.dilate((gained / (possible + 1e-9) / RIDING - 1).clip(0, 1), _NEIGHBOURS)
        return np.dstack([self.coarse[..., :3], self.coarse[..., 3] * (1 - rides)])

    def gain_to(self, other: "View", homography: Array) -> Array:
        """The factors (3,) that give this view the light of an `other`, to whose chart the `homography` leads."""
        theirs = read(other.coarse, to_chart(transformed(homography, _chart_rays(CELLS))))
        common = (self.coarse[..., 3] > 0.99) & (theirs[..., 3] > 0.99)
        if not common.any():
            return np.ones(3, np.float32)
        change = np.log((theirs[common][:, :3] + DARK) / (self.coarse[common][:, :3] + DARK))
        usual = np.median(change, 0)
        weight = 1 / (1 + np.square((change - usual) / 0.03).sum(1)) ** 2
        return np.exp(weight @ change / weight.sum())


@dataclass(frozen=True)
class Mosaic:
    pixels: Frame  # (n, n, 3)
    coarse: Array  # (CELLS, CELLS, 4): colours in 0 to 1, and 1 where the ground is known

    @classmethod
    def of(cls, views: Sequence[View], homographies: Array, gains: Array, own: int) -> "Mosaic":
        """In the chart of the view `own`, from which `homographies` (K, 3, 3) lead to the charts of all K views.

        `gains` (K, 3) bring their colours to its light.
        """
        rays = transformed(homographies, _chart_rays(CELLS))
        places = to_chart(rays)
        stack = np.stack([read(view.usable(), place) for view, place in zip(views, places, strict=True)])
        colours, clear = stack[..., :3] * gains[:, None, None], stack[..., 3] ** 2
        cosine = np.maximum(rays[:, 2], 0) / np.sqrt(np.square(rays).sum(1))
        agreement = _agreement(colours, clear * cosine**2)

        # The sharpest views count most. Of those, the ones that were taken nearby fit the frame's own ground best.
        apart = np.square(homographies[:, :2, 2] / homographies[:, 2:, 2]).sum(1).astype(np.float32)
        weights = clear * agreement * cosine**SHARPNESS / (apart[:, None, None] + 0.2)
        weights /= weights.sum(0) + 1e-20
        weights = np.maximum(weights - FAINT, 0) * _round_holes(views[max(own - 1, 0) : own + 2])

        total = _weighted_sum(views, places, weights, gains)
        cells = cv2.resize(total, (CELLS, CELLS), interpolation=cv2.INTER_AREA)
        peak = np.iinfo(views[0].pixels.dtype).max
        known = (cells[..., 3] > 0.3 * peak) & (np.minimum(clear, 1).sum(0) > 0.5)
        alpha = cv2.cvtColor(cv2.extractChannel(total, 3) + 1e-3, cv2.COLOR_GRAY2RGB)
        depth = cv2.CV_8U if peak == 255 else cv2.CV_16U
        pixels = cv2.divide(cv2.cvtColor(total, cv2.COLOR_RGBA2RGB), alpha, scale=peak, dtype=depth)
        return cls(pixels, np.dstack([colours_of(cells), known]))


def _agreement(colours: Array, weights: Array) -> Array:
    """How near (K, h, w) the `colours` (K, h, w, 3) of each view are to their weighted median, from 0 to 1.

    What rides with the camera, or walks by, covers a spot of the ground in only some views, and is outvoted.
    """
    order = colours.sum(-1).argsort(0)
    below = np.take_along_axis(weights, order, 0).cumsum(0)
    middle = np.take_along_axis(order, (below < below[-1] / 2).sum(0, keepdims=True), 0)
    apart = np.square(colours - np.take_along_axis(colours, middle[..., None], 0)).mean(-1)
    apart = np.stack([cv2.blur(each, (3, 3)) for each in apart * (weights > 0)])
    return 1 / (1 + apart / SAME_COLOUR**2) ** 3


def _round_holes(views: Sequence[View]) -> Array:
    """The cells that the frames near these views may need: a disc that holds their holes, and a ring."""
    angles = np.arccos(_chart_rays(CELLS)[2])
    return angles < max(angles[view.hidden].max(initial=0) for view in views) + math.radians(15)


def _weighted_sum(views: Sequence[View], places: Array, weights: Array, gains: Array) -> Array:
    """The views (n, n, 4) at full size, read at `places` (K, 2, CELLS, CELLS) and summed with their `weights`."""
    side = len(views[0].pixels)
    scale, total = side // CELLS, np.zeros((side, side, 4), np.float32)
    for view, place, weight, gain in zip(views, places, weights, gains, strict=True):
        left, top, width, height = cv2.boundingRect(cv2.dilate((weight > 0).view(np.uint8), _NEIGHBOURS))
        if width == 0:
            continue
        box, size = np.s_[top : top + height, left : left + width], (width * scale, height * scale)
        x, y = (cv2.resize(axis[box] * side - 0.5, size) for axis in place)
        factors = cv2.resize(weight[box][..., None] * np.append(gain, np.float32(1)), size)
        colours = cv2.multiply(read_pixels(view.pixels, x, y), factors, dtype=cv2.CV_32F)
        total[top * scale : (top + height) * scale, left * scale : (left + width) * scale] += colours
    return total
