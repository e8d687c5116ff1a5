"""A region: shapes that are painted in order, and move together from keyframe to keyframe."""

import math
from bisect import bisect_right
from itertools import groupby, pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from .._support.errors import InputError
from .._support.settings import Checked
from ..media import Hole
from ..sphere import Size
from .raster import Floats, axes, direction, paint_caps, paint_polygon, polar
from .shapes import Cap, FrameNumber, Number, Place, Prompt, Shape, Stroke, Track, Turn, check_joined, dabs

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
        for corners in self.track.polygons(frame) if self.track and self.prompts else ():
            paint_polygon(hole, corners)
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
