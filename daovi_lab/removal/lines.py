"""Join the straight lines that enter a gap on one side and leave it on the other, in a flat view.

Every two points of the rim define a chord. It is a line if an edge runs outwards from both ends, in the chord's own
direction. Two such edges side by side make a stripe, such as a rail or a joint. One alone is a border between surfaces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..media import Hole

Floats = NDArray[Any]

SEARCH_SIDE = 400  # pixels, at most, of the copy in which lines are found. The lengths below are in its pixels.
RUN = 0.75  # how far an edge must run outside the gap, over the gap's depth
SHORTEST_RUN = 10
LONGEST_CHORD = 5  # runs
SAMPLES = 16  # along a run
INTERRUPTED = 6  # of those may miss the edge, as where another line crosses
BEARINGS = 180
SALIENCE = 1.5  # an edge's gradient, over that of the texture round the gap
FAINTEST = 0.6 / 255  # a gradient, for each pixel
WIDEST_STRIPE = 0.4  # runs
FRINGE = 2.5  # to each side of a line, which its blur reaches
OTHER_SURFACE = 0.06  # the difference in colour between the two sides of a border
ASKEW = 3.0  # degrees by which an edge may point away from its chord
ALIKE = 0.8  # the least correlation between the profiles at the two ends
# The factor by which their mean colours may differ. A stripe's profile is telling enough to allow a change of light.
BORDER_LIGHT, STRIPE_LIGHT = 1.4, 2.2
LIGHT = 0.06  # by how much a line may be brightened or darkened, to match the surface beside it
MAX_TRIES = 120  # chords
MAX_POINTS = 500  # of the rim
MAX_LINES = 24
MAX_BORDERS = 4


@dataclass(frozen=True)
class Line:
    """A band along a chord. Its own coordinates are `along`, from the chord's start, and `across`, in pixels."""

    start: Floats  # (2,): x and y
    heading: Floats  # (2,), of length 1
    length: float
    run: float
    edges: Floats  # (2, 2): at each end of the chord, how far across the band begins and ends
    fringe: float

    def places(self, along: Floats, across: Floats) -> tuple[Floats, Floats]:
        """The x and y of points in its own coordinates."""
        (x, y), (dx, dy) = self.start, self.heading
        return (x + along * dx - across * dy).astype(np.float32), (y + along * dy + across * dx).astype(np.float32)

    def coordinates(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The inverse of `places`."""
        x, y, (dx, dy) = x - self.start[0], y - self.start[1], self.heading
        return x * dx + y * dy, y * dx - x * dy

    def limits(self, along: Floats) -> tuple[Floats, Floats]:
        """How far across the band begins and ends, with its fringe. In perspective it narrows."""
        share = (along / self.length).clip(-1, 2)
        low, high = (near + share * (far - near) for near, far in self.edges.T)
        return low - self.fringe, np.maximum(low, high) + self.fringe

    def outside(self, count: int) -> Floats:
        """Places (2, `count`) along the runs before and after the chord, from the rim outwards."""
        steps = np.linspace(0, self.run, count)
        return np.stack([-steps, self.length + steps])

    def scaled(self, by: float) -> "Line":
        start = (self.start + 0.5) * by - 0.5
        return Line(start, self.heading, self.length * by, self.run * by, self.edges * by, self.fringe * by)


def find_lines(image: Floats, gap: Hole, usable: Hole) -> list[Line]:
    """The lines that cross the `gap` of (H, W, 3), judged by its `usable` pixels. The strongest is first."""
    scale = math.ceil(max(gap.shape) / SEARCH_SIDE)
    image = downsampled(image, scale)
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), 0.7)
    gap = downsampled(gap.astype(np.float32), scale) > 0
    clear = cv2.erode((downsampled(usable.astype(np.float32), scale) > 0.999).view(np.uint8), np.ones((3, 3))) > 0
    depth = float(cv2.distanceTransform(gap.view(np.uint8), cv2.DIST_L2, 3).max())
    run = max(min(RUN * depth, min(gap.shape) / 2 - depth), SHORTEST_RUN)
    distance = cv2.distanceTransform((~gap).view(np.uint8), cv2.DIST_L2, 5)
    rim = np.argwhere(clear & (distance > 1.5) & (distance <= 2.5))[:, ::-1].astype(np.float32)
    if len(rim) < 2:
        return []
    gradient = np.dstack([cv2.Sobel(grey, cv2.CV_32F, *order, scale=1 / 8) * clear for order in ((1, 0), (0, 1))])
    least = max(SALIENCE * float(np.median(np.linalg.norm(gradient[clear & (distance < run)], axis=1))), FAINTEST)

    starts, ends, signs = _chords(gradient, rim, run, least)
    lines: list[Line] = []
    for _ in range(MAX_TRIES):
        if not len(starts) or len(lines) == MAX_LINES:
            break
        line = _fitted(gradient, starts[0], ends[0], signs[0], run)
        rest = np.arange(len(starts)) > 0
        if _ends_agree(line, image, gradient) and _holds_where_visible(line, gradient, clear, signs[0] * least):
            lines.append(line)
            rest &= ~_continues(line, starts, ends)
        else:
            rest &= np.maximum(abs(starts - starts[0]), abs(ends - ends[0])).max(1) > 1
        starts, ends, signs = starts[rest], ends[rest], signs[rest]
    return [line.scaled(scale) for line in lines]


def _chords(gradient: Floats, rim: Floats, run: float, least: float) -> tuple[Floats, Floats, Floats]:
    """The two ends (N, 2) of the chords that continue an edge at both, the strongest first, and the edge's sign."""
    angles = np.arange(BEARINGS, dtype=np.float32) * (math.tau / BEARINGS)
    dx, dy, steps = np.cos(angles)[:, None], np.sin(angles)[:, None], np.linspace(1, run, SAMPLES, dtype=np.float32)
    found = _read(gradient, rim[:, :1, None] + dx * steps, rim[:, 1:, None] + dy * steps)
    across = np.sort(found[..., 1] * dx - found[..., 0] * dy)
    # The gradient across each ray (points, bearings) that all but a few of its samples reach.
    edge = across[..., INTERRUPTED].clip(min=0) + across[..., -1 - INTERRUPTED].clip(max=0)
    best = abs(edge).max(1)
    kept = np.argsort(-best)[: min(MAX_POINTS, np.count_nonzero(best > least))]
    rim, edge, best = rim[kept], edge[kept], best[kept]

    first, second = np.triu_indices(len(rim), 1)
    x, y = (rim[second] - rim[first]).T
    bearing = np.round(np.arctan2(y, x) * (BEARINGS / math.tau)).astype(int)
    before, after = -edge[first, (bearing + BEARINGS // 2) % BEARINGS], edge[second, bearing % BEARINGS]
    weaker, stronger = np.minimum(abs(before), abs(after)), np.maximum(abs(before), abs(after))
    length = np.hypot(x, y)
    is_line = (before * after > 0) & (weaker > np.maximum(least, stronger / 3))
    is_line &= (length > 4) & (length < LONGEST_CHORD * run)
    # An edge that points past the other end belongs to another line.
    is_line &= (abs(before) / best[first] + abs(after) / best[second]) > 1.3
    order = np.flatnonzero(is_line)[np.argsort(-(before * after)[is_line], kind="stable")]
    return rim[first[order]], rim[second[order]], np.sign(after[order])


def _across(line: Line, gradient: Floats, along: Floats, across: Floats) -> Floats:
    """The gradient across a line, at places in its own coordinates."""
    found = _read(gradient, *line.places(along, across))
    return found[..., 1] * line.heading[0] - found[..., 0] * line.heading[1]


def _fitted(gradient: Floats, start: Floats, end: Floats, sign: float, run: float) -> Line:
    """The line along a chord, with its edge placed to a fraction of a pixel, and its other edge if it is a stripe."""
    length = math.dist(start, end)
    line = Line(start, (end - start) / length, length, run, np.zeros((2, 2)), FRINGE)
    widest = max(WIDEST_STRIPE * run, 6)
    offsets = np.arange(-widest, widest, 0.25)
    along = line.outside(SAMPLES)[..., None]
    profiles = sign * np.median(_across(line, gradient, along, offsets), 1)  # (2, offsets)
    own = np.where(abs(offsets) <= 1.5, profiles, -np.inf).argmax(1)
    edges, strength = np.stack([offsets[own]] * 2, 1), profiles[[0, 1], own]

    # A stripe's other edge is the nearest that has the opposite sign, and is about as strong.
    is_peak = (profiles <= np.roll(profiles, 1, 1)) & (profiles <= np.roll(profiles, -1, 1))
    is_peak &= profiles < -0.45 * strength.min()
    sides = [np.where(is_peak & (side * offsets > 0), abs(offsets), np.inf).min(1) for side in (-1, 1)]
    side = int(np.argmin([widths.sum() for widths in sides]))
    if np.isfinite(widths := sides[side]).all() and widths.max() < 2 * widths.min() + 1:
        edges[:, side] = (2 * side - 1) * widths
    return Line(start, line.heading, length, run, edges, FRINGE)


def _ends_agree(line: Line, image: Floats, gradient: Floats) -> bool:
    """Whether both runs point along the chord, and have the same colours across it. Chance edges seldom do."""
    along = line.outside(2 * SAMPLES)[..., None]
    low, high = line.limits(along)
    places = line.places(along, low + (high - low) * np.linspace(0, 1, 12))
    found = _read(gradient, *places)
    forward, across = found @ line.heading, found[..., 1] * line.heading[0] - found[..., 0] * line.heading[1]
    slopes = (forward * across).sum(-1) / (np.square(across).sum(-1) + 1e-12)
    lower, upper = np.percentile(slopes, [30, 70], 1)  # not the median, which a line close by would tilt
    if max(lower.max(), -upper.min()) > math.tan(math.radians(ASKEW)):
        return False
    profiles = np.median(_read(image, *places), 1)
    means = profiles.mean(1, keepdims=True)
    before, after = (profiles - means).reshape(2, -1)
    is_alike = before @ after > ALIKE * np.linalg.norm(before) * np.linalg.norm(after)
    light = ((means.max(0) + 0.05) / (means.min(0) + 0.05)).max()
    return bool(is_alike and light < (STRIPE_LIGHT if np.ptp(line.edges[0]) else BORDER_LIGHT))


def _continues(line: Line, starts: Floats, ends: Floats) -> Hole:
    """Which chords (N,) start or end on a line, and run nearly its way."""
    on_line = np.zeros(len(starts), bool)
    for points in (starts, ends):
        along, across = line.coordinates(*points.T)
        low, high = line.limits(along)
        on_line |= (across > low) & (across < high) & (along > -line.run) & (along < line.length + line.run)
    cosine = (ends - starts) @ line.heading / np.linalg.norm(ends - starts, axis=1)
    return on_line & (abs(cosine) > math.cos(math.radians(8)))


def _holds_where_visible(line: Line, gradient: Floats, clear: Hole, least: float) -> bool:
    """Whether a chord crosses the gap, and has its edge in what shows on the way, as between a tripod's legs."""
    along = np.arange(1, line.length - 1)[None]
    visible = _read(clear.astype(np.float32), *line.places(along, 0 * along)) > 0.99
    missing = visible & (_across(line, gradient, along, 0 * along) / least < 0.5)
    return bool(visible.mean() < 0.7 and missing.sum() < line.run / 3)


def label_surfaces(lines: Sequence[Line], image: Floats) -> tuple[NDArray[Any], Hole]:
    """A number (H, W) for each part into which the borders among the lines cut a view, and the lines' own pixels."""
    labels, covered = np.zeros(image.shape[:2], np.uint8), np.zeros(image.shape[:2], np.uint8)
    far = 2.0 * max(labels.shape)
    for line in lines:
        along = np.array([-far, -line.length, 2 * line.length, far])
        low, high = line.limits(along)
        _paint(covered, line.places(np.r_[along, along[::-1]], np.r_[low, high[::-1]]))
    for bit, line in enumerate([line for line in lines if _is_border(line, image)][:MAX_BORDERS]):
        along = np.array([-far, -line.length, 2 * line.length, far, far, -far])
        middle = np.mean(line.limits(along), 0) + np.array([0, 0, 0, 0, far, far])
        labels |= _paint(np.zeros_like(labels), line.places(along, middle)) << bit
    return labels, covered > 0


def _paint(canvas: NDArray[Any], corners: tuple[Floats, Floats]) -> NDArray[Any]:
    return cv2.fillPoly(canvas, [np.stack(corners, 1).round().astype(np.int32)], [1])


def _is_border(line: Line, image: Floats) -> bool:
    """Whether the surfaces to its two sides differ, in the same way at both ends."""
    along, away = line.outside(SAMPLES)[..., None], np.linspace(0, line.run / 2, 8)
    low, high = line.limits(along)
    left, right = (np.median(_read(image, *line.places(along, side)), (1, 2)) for side in (low - away, high + away))
    before, after = left - right
    return bool(before @ after / 3 > OTHER_SURFACE**2)


def draw_lines(lines: Sequence[Line], image: Floats, gap: Hole, source: Floats) -> None:
    """Draw the lines across the `gap` of `image` (H, W, 3), in place, as they look outside it in `source`."""
    rows, columns = np.nonzero(gap)
    x, y = columns.astype(np.float32), rows.astype(np.float32)
    cores, under = [], image.copy()
    for line in reversed(lines):
        along, across = line.coordinates(x, y)
        near = np.flatnonzero(abs(across) < 3 * abs(line.edges).max() + line.fringe)
        along, across = along[near], across[near]
        low, high = line.limits(along)
        depth = np.minimum(across - low, high - across) / line.fringe  # 1 at the band's edges
        shown = (depth > 0) & (along > -line.run / 2) & (along < line.length + line.run / 2)
        if shown.any():
            colours = _colours(line, source, along[shown], ((across - low) / (high - low))[shown])
            at, depth = (rows[near[shown]], columns[near[shown]]), depth[shown, None]
            colours += _smoothed_along(along[shown] / line.run, under[at] - colours, depth[:, 0] < 0.4)
            image[at] += (2 * depth).clip(0, 1) * (colours - image[at])
            cores.append((at, (2.5 * depth - 2).clip(0, 1), colours))
    # A fringe has the colour of the floor, and must not cut a line that it crosses.
    for at, opacity, colours in cores:
        image[at] += opacity * (colours - image[at])


def _smoothed_along(along: Floats, values: Floats, counted: Hole) -> Floats:
    """The local mean (N, 3) of the `counted` values, over about 1 of `along` (N,), limited to `LIGHT`."""
    knots = np.arange(along.min(), along.max() + 0.25, 0.25)
    weight = np.exp(-8 * np.square(knots[:, None] - along[counted]))
    means = weight @ values[counted].clip(-LIGHT, LIGHT) / (weight.sum(1, keepdims=True) + 1)
    return np.stack([np.interp(along, knots, channel) for channel in means.T], 1)


def _colours(line: Line, source: Floats, along: Floats, share: Floats) -> Floats:
    """The colours (N, 3) of a band at `along` (N,), and a `share` (N,) of the way across it.

    Its profile changes smoothly from one end to the other. Its texture is that of the nearer run, mirrored.
    """
    count, width = math.ceil(line.run), 2 * math.ceil(np.ptp(line.edges) + 2 * line.fringe)
    outside = line.outside(count)[..., None]
    low, high = line.limits(outside)
    runs = _read(source, *line.places(outside, low + (high - low) * np.linspace(0, 1, width)), cv2.INTER_CUBIC)
    profiles = np.median(runs, 1, keepdims=True)  # (2, 1, width, 3)
    texture = runs - profiles
    # What differs much from the profile is something that crosses the line, and must not be repeated.
    strength = abs(texture).mean(-1, keepdims=True)
    texture *= strength < 3 * np.median(strength, 1, keepdims=True)

    column, progress = (share * (width - 1))[:, None], (along / line.length).clip(0, 1)[:, None]
    before, after = (_read(profile, column, 0 * column)[:, 0] for profile in profiles)
    row = abs((np.minimum(along, line.length - along)[:, None] + count - 1) % (2 * count - 2) - (count - 1))
    detail = _read(texture.reshape(-1, width, 3), column, row + count * (progress > 0.5))[:, 0]
    return before + progress * (after - before) + detail


def _read(image: Floats, x: Floats, y: Floats, mode: int = cv2.INTER_LINEAR) -> Floats:
    """The values of (H, W) or (H, W, C) at places of any shape."""
    x, y = np.broadcast_arrays(x, y)
    count, columns = x.size, 1024  # OpenCV takes fewer than 32,767 rows or columns
    x_map, y_map = (np.resize(each.astype(np.float32), (-(-count // columns), columns)) for each in (x, y))
    found = cv2.remap(image, x_map, y_map, mode, borderMode=cv2.BORDER_REPLICATE)
    return found.reshape(-1, *image.shape[2:])[:count].reshape(*x.shape, *image.shape[2:])


def downsampled(image: Floats, scale: int) -> Floats:
    """The means of squares of `scale` pixels. What is left over at the right and the bottom is dropped."""
    height, width = image.shape[0] // scale, image.shape[1] // scale
    return cv2.resize(image[: height * scale, : width * scale], (width, height), interpolation=cv2.INTER_AREA)
