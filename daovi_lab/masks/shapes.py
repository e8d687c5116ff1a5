"""The shapes, clicks and regions of a mask recipe. Places are [longitude, latitude]. All angles are in degrees."""

import math
from bisect import bisect_right
from itertools import groupby, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from .._support.errors import InputError
from .._support.settings import Checked
from ..media import Hole
from ..sphere import Size
from .raster import Floats, axes, direction, paint_caps, paint_polygon, polar

DABS_PER_RADIUS = 8  # the edge of a stroke then ripples by under 1/500 of its radius


def _not_true_or_false(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _a_place(place: tuple[float, ...]) -> tuple[float, ...]:
    if len(place) != 2 or abs(place[0]) > 360 or abs(place[1]) > 90:
        raise ValueError(f"should be [longitude, latitude], within ±360 and ±90, not {list(place[:4])}")
    return place


def arcs(points: Floats) -> Floats:
    """The angles (N - 1,) from each of the directions (N, 3) to the next."""
    return 2 * np.arcsin(np.minimum(np.linalg.norm(np.diff(points, axis=0), axis=1) / 2, 1))


def check_joined(places: list[tuple[float, ...]], count: int) -> None:
    """Refuse two places in a row that no one great circle joins. The list may end with a repeat of the first."""
    if len(places) > 1 and (lengths := arcs(direction(places))).max() > math.pi - 1e-5:
        first = int(lengths.argmax())
        raise ValueError(f"[{first}] and [{(first + 1) % count}] are on opposite sides of the sphere: put one between")


def _a_line(points: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
    check_joined(points, len(points))
    return points


def _a_ring(points: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
    check_joined([*points, points[0]], len(points))
    return points


Number = Annotated[float, BeforeValidator(_not_true_or_false)]
Whole = Annotated[int, BeforeValidator(_not_true_or_false)]
Place = Annotated[tuple[Number, ...], AfterValidator(_a_place)]
Radius = Annotated[Number, Field(ge=0.05, le=90)]
Side = Annotated[Number, Field(ge=0.05, le=170)]
Turn = Annotated[Number, Field(ge=-360, le=360)]
FrameNumber = Annotated[Whole, Field(ge=0, le=10_000_000)]


class Cap(Checked):
    """A disc on the sphere."""

    kind: Literal["cap"] = "cap"
    centre: Place
    radius: Radius
    erase: bool = False

    def directions(self) -> Floats:
        return direction([self.centre])


class Stroke(Checked):
    """A round brush, drawn along the great circles from each point to the next."""

    kind: Literal["stroke"] = "stroke"
    points: Annotated[list[Place], Field(min_length=1), AfterValidator(_a_line)]
    radius: Radius
    erase: bool = False

    def directions(self) -> Floats:
        return direction(self.points)


class Box(Checked):
    """A rectangle in a view that looks at its centre, turned clockwise by `turn`."""

    kind: Literal["box"] = "box"
    centre: Place
    width: Side
    height: Side
    turn: Turn = 0.0
    erase: bool = False

    def directions(self) -> Floats:
        x, y = (math.tan(math.radians(side) / 2) for side in (self.width, self.height))
        corners = np.array([[-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1]]) / math.hypot(x, y, 1)
        return corners @ axes(self.centre[0], self.centre[1], self.turn).T


class Polygon(Checked):
    """Corners joined by great circles."""

    kind: Literal["polygon"] = "polygon"
    points: Annotated[list[Place], Field(min_length=3, max_length=2000), AfterValidator(_a_ring)]
    erase: bool = False

    def directions(self) -> Floats:
        return direction(self.points)


Shape = Annotated[Cap | Stroke | Box | Polygon, Field(discriminator="kind")]


class Prompt(Checked):
    """What shows an object in one frame: a `point` on it, or a `box` round it. An erasing point is off it."""

    frame: FrameNumber = 0
    point: Place | None = None
    box: Box | None = None
    erase: bool = False

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.point is None) == (self.box is None) or (self.box and self.erase):
            raise ValueError("should have either a point, which may erase, or a box")
        return self


def _an_outline(numbers: list[float]) -> list[float]:
    if len(numbers) % 2 or max(map(abs, numbers[::2])) > 360 or max(map(abs, numbers[1::2])) > 90:
        raise ValueError("should be longitudes and latitudes in turn")
    return numbers


Outlines = list[Annotated[list[float], Field(min_length=6, max_length=4000), AfterValidator(_an_outline)]]


class Track(Checked):
    """What the tracker found: from frame `first` on, each frame's polygons. `of` is a hash of prompts and clip."""

    of: str = Field(max_length=64)
    first: FrameNumber
    outlines: list[Outlines]
    shadows: list[Outlines] | None = None  # None: they have not been looked for

    def polygons(self, frame: int, *, with_shadow: bool = False) -> list[Floats]:
        """Their corners (N, 3)."""
        at, kinds = frame - self.first, [self.outlines, *([self.shadows] if with_shadow and self.shadows else [])]
        own = [numbers for kind in kinds if 0 <= at < len(kind) for numbers in kind[at]]
        return [direction(np.reshape(numbers, (-1, 2))) for numbers in own]

    def hole(self, size: Size, frame: int, *, with_shadow: bool = False) -> Hole:
        """The pixels (H, W) of those polygons."""
        hole = np.zeros(size, bool)
        for corners in self.polygons(frame, with_shadow=with_shadow):
            paint_polygon(hole, corners)
        return hole


def dab_counts(points: Floats, radius: float) -> Any:
    """How many dabs (N - 1,) a brush of `radius` radians makes from each of the points (N, 3) to the next."""
    return np.ceil(arcs(points) * (DABS_PER_RADIUS / radius)).astype(np.int64)


def dabs(points: Floats, radius: float) -> Floats:
    """The centres (M, 3) of the caps that make up a stroke through `points` (N, 3)."""
    counts = dab_counts(points, radius)
    arc = np.repeat(np.arange(len(counts)), counts)
    share, angle = (np.arange(len(arc)) - (counts.cumsum() - counts)[arc]) / counts[arc], arcs(points)[arc]
    between = np.sin((1 - share) * angle) * points[arc].T + np.sin(share * angle) * points[arc + 1].T
    return np.concatenate([(between / np.sin(angle)).T, points[-1:]])


_FARTHEST = math.radians(178)  # scaling stops short of the point opposite the anchor, where all bearings meet


class Keyframe(Checked):
    """Where a region's anchor is in one frame. With `turn` 0, what was above the anchor still is."""

    frame: FrameNumber
    centre: Place
    scale: Annotated[Number, Field(ge=0.1, le=10)] = 1.0
    turn: Turn = 0.0

    def pose(self) -> Floats:
        return axes(self.centre[0], self.centre[1], self.turn)


class Region(Checked):
    """One thing to remove. A shape that erases takes away only from the shapes before it in the same region."""

    name: str = Field(default="", max_length=200)
    shapes: list[Shape] = Field(default=[])
    prompts: list[Prompt] | None = Field(default=None, min_length=1, max_length=1000)  # show an object to follow
    whole: bool | None = None  # whether a click means all of that object, or its most distinct part; None: all
    shadow: bool | None = None  # whether that object takes its shadow with it; None: it does
    track: Track | None = None
    anchor: Place | None = None  # the point among the shapes that keyframes place; None: the first keyframe's centre
    keyframes: list[Keyframe] = Field(default=[], max_length=20_000)
    first: FrameNumber = 0
    last: FrameNumber | None = None

    @field_validator("keyframes")
    @classmethod
    def _in_order(cls, keyframes: list[Keyframe]) -> list[Keyframe]:
        for a, b in pairwise(keyframes):
            if b.frame <= a.frame:
                raise ValueError(f"should be in order of their frames, but {b.frame} follows {a.frame}")
        check_joined([keyframe.centre for keyframe in keyframes], len(keyframes))
        return keyframes

    @model_validator(mode="after")
    def _marks_something(self) -> Self:
        if not self.prompts and "shapes" not in self.model_fields_set:
            raise ValueError("should have shapes, prompts or both")
        if self.prompts and all(prompt.erase for prompt in self.prompts):
            raise ValueError("has only prompts that erase: one should show the object")
        return self

    @property
    def takes_whole(self) -> bool:
        return bool(self.prompts) and self.whole is not False

    @property
    def takes_shadow(self) -> bool:
        return bool(self.prompts) and self.shadow is not False

    @property
    def is_steady(self) -> bool:
        return not self.prompts and len(self.keyframes) < 2 and not self.first and self.last is None

    def moment(self, frame: int) -> int | None:
        """A frame that looks the same as this one: the region rests outside its keyframes. None if it is absent."""
        if frame < self.first or (self.last is not None and frame > self.last):
            return None
        if self.prompts:
            return frame
        return min(max(frame, self.keyframes[0].frame), self.keyframes[-1].frame) if self.keyframes else 0

    def pose(self, frame: int) -> tuple[Floats, float]:
        """The axes (3, 3) at the anchor, and the scale. Between keyframes it keeps to a great circle, at one speed."""
        after = bisect_right(self.keyframes, frame, key=lambda keyframe: keyframe.frame)
        a, b = self.keyframes[max(after - 1, 0)], self.keyframes[min(after, len(self.keyframes) - 1)]
        if a is b:
            return a.pose(), a.scale
        share, start = (frame - a.frame) / (b.frame - a.frame), a.pose()
        x, y, z = direction(b.centre) @ start
        bearing, distance = math.degrees(math.atan2(y, x)), math.degrees(math.atan2(math.hypot(x, y), z))
        track = start @ axes(0, 0, bearing)  # in these axes, the way to `b` is a turn to the right
        rest = (track @ axes(distance, 0, -bearing)).T @ b.pose()
        twist = math.degrees(math.atan2(rest[1, 0], rest[0, 0]))
        return track @ axes(share * distance, 0, share * twist - bearing), a.scale + share * (b.scale - a.scale)

    def hole(self, size: Size, frame: int) -> Hole:
        """The region's pixels (H, W) in a frame."""
        hole = np.zeros(size, bool)
        if self.moment(frame) is None:
            return hole
        if self.prompts and not self.track:
            raise InputError("a recipe with clicks needs its clip: give both to inpaint, or to masks.tracked")
        if self.track and self.prompts:
            hole = self.track.hole(size, frame, with_shadow=self.takes_shadow)
        pose, scale = self.pose(frame) if self.keyframes else (np.eye(3), 1.0)
        home = axes(*(self.anchor or self.keyframes[0].centre)) if self.keyframes else pose

        def placed(shape: Shape) -> Floats:
            return _scaled(shape.directions() @ home, scale) @ pose.T

        for (erase, is_round), shapes in groupby(self.shapes, lambda s: (s.erase, isinstance(s, Cap | Stroke))):
            centres, radii = [], []
            for shape in shapes:
                if isinstance(shape, Cap | Stroke):
                    radius = math.radians(min(shape.radius * scale, 90))
                    centres.append(dabs(placed(shape), radius))
                    radii.append(np.full(len(centres[-1]), radius))
                else:
                    paint_polygon(hole, placed(shape), not erase)
            if is_round:
                paint_caps(hole, np.concatenate(centres), np.concatenate(radii), not erase)
        return hole


def _scaled(points: Floats, scale: float) -> Floats:
    """Directions (N, 3), each `scale` times as far from the forward one."""
    if scale == 1:
        return points
    x, y, z = points.T
    return polar(np.minimum(np.arctan2(np.hypot(x, y), z) * scale, _FARTHEST), np.arctan2(y, x))
