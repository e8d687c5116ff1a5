"""Read ahead of the pipeline, track the camera over a plane, and keep a view of it every so often.

Views are spaced by the distance travelled, not by time. So a fixed number of them reaches as far as the ground can be
seen, however slowly the camera goes, and memory does not grow with the clip.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from .. import masks, media
from ..media import Frame, Hole, Picture, Pixels
from ..motion.ground import KEYFRAME_AGE, Array, PlaneTracker, Step
from ..sphere import Size
from .frames import Frames, as_picture, blank
from .method import MAX_REACH
from .mosaic import Mosaic, View, chart_axes

TRACKING_HEIGHT = 320  # rows, at most
SPACING = 0.22  # camera heights between views
VIEWS_EACH_WAY = 16
FRAMES_AHEAD = 300  # how far the search for those views goes
COMPARED = 3  # views each way, with which a view is compared to find what rides with the camera
FEWEST_VIEWS = 3
# The plane is used if this share of the corners round the hole moves like it:
SUPPORT = 0.35
# There is always ground, though not always a ceiling. So less will do if the camera surely travels, and the ground
# stays hidden for longer than flow can follow it:
WEAK_SUPPORT, PARALLAX = 0.04, 0.3


@dataclass
class _Stop:
    """A place where a view was taken. Homographies lead from chart to chart."""

    view: View
    to_previous: Array  # (3, 3)
    gain: Array  # (3,): to the previous view's light
    steps: list[Step]  # the last few on the way here
    index: int  # of its frame
    path: "_Path"
    number: int


@dataclass
class _Path:
    """The stops between two losses of the plane."""

    is_ground: bool  # and not a ceiling
    stops: dict[int, _Stop] = field(default_factory=dict)
    mosaics: dict[int, Mosaic | None] = field(default_factory=dict)

    def mosaic(self, number: int) -> Mosaic | None:
        """The mosaic at a stop. None if too little moved like a plane there."""
        if number not in self.mosaics:
            self.mosaics[number] = self._build(number)
        return self.mosaics[number]

    def forget_before(self, number: int) -> None:
        self.stops = {n: stop for n, stop in self.stops.items() if n >= number - VIEWS_EACH_WAY}
        self.mosaics = {n: mosaic for n, mosaic in self.mosaics.items() if n >= number}

    def _build(self, number: int) -> Mosaic | None:
        stops = [stop for n, stop in self.stops.items() if abs(n - number) <= VIEWS_EACH_WAY]
        # Once the plane is in use, half of the evidence will do, so that the fill does not switch to and fro.
        enough = 0.5 if self.mosaics.get(number - 1) else 1
        if len(stops) < FEWEST_VIEWS or _evidence(stops, self.stops[number].view, is_ground=self.is_ground) < enough:
            return None
        to_first, gains = [np.eye(3)], [np.ones(3, np.float32)]
        for stop in stops[1:]:
            to_first.append(to_first[-1] @ stop.to_previous)
            gains.append(gains[-1] * stop.gain)
        own = number - stops[0].number
        homographies = np.linalg.inv(np.stack(to_first)) @ to_first[own]
        return Mosaic.of([stop.view for stop in stops], homographies, np.stack(gains) / gains[own], own)


def _evidence(stops: list[_Stop], view: View, *, is_ground: bool) -> float:
    """Above 1 if the visible pixels say that the plane will fill the hole of a `view` better than flow would."""
    # The steps that are farthest from their keyframes tell a plane from other surfaces best.
    support = np.median([min(step.support for step in stop.steps) for stop in stops[1:]])
    parallax = np.median([max(step.parallax for step in stop.steps) for stop in stops[1:]])
    speed = SPACING * (len(stops) - 1) / (stops[-1].index - stops[0].index)
    frames_hidden = 2 * math.tan(view.hole_radius) / speed
    only_hope = is_ground and frames_hidden > MAX_REACH and parallax > PARALLAX
    return float(support / (WEAK_SUPPORT if only_hope else SUPPORT))


@dataclass(frozen=True)
class _Pose:
    index: int
    stop: _Stop  # the last one
    to_stop: Array  # (3, 3): from the frame's axes to its chart
    normal: Array  # (3,)


@dataclass(frozen=True)
class Placed:
    """A mosaic as one frame uses it."""

    mosaic: Mosaic
    homography: Array  # (3, 3): from the frame's axes to the mosaic's chart
    weight: float


def _distance(homography: Array, normal: Array) -> float:
    """How far a camera is from a chart's middle, along the plane and in camera heights."""
    x, y, z = homography @ normal
    return math.hypot(x, y) / abs(z)


def tracking_size(size: Size) -> Size:
    height = min(size[0], TRACKING_HEIGHT)
    return height, 2 * height


def blanked_at(picture: Picture, hole: Hole, size: Size) -> Frame:
    """A picture (h, w, C) at another size, with a black hole. Nothing that the hole hid leaks out of it."""
    if picture.size[0] < size[0] or picture.size[1] < size[1]:  # upsampling would spread it beyond the hole
        return Pixels(blank(media.whole(picture), hole)).small(size)
    return blank(picture.small(size), masks.fit(hole, size))


def _poses(frames: Frames, first: int, pole: Array) -> Iterator[_Pose]:
    tracker: PlaneTracker | None = None
    pose: _Pose | None = None
    steps = deque[Step](maxlen=KEYFRAME_AGE)
    for index, (frame, hole) in enumerate(frames, first):
        picture = as_picture(frame)
        size = tracking_size(picture.size)
        small_hole = masks.fit(hole, size)
        small = media.to_eight_bits(blanked_at(picture, hole, size)[..., :3])
        step = tracker.step(small, small_hole) if tracker else None
        if step and pose:
            pose = _Pose(index, pose.stop, pose.to_stop @ np.linalg.inv(step.homography), step.normal)
            steps.append(step)
            if _distance(pose.to_stop, pose.normal) > SPACING:
                pose = _with_new_stop(pose, picture, hole, list(steps))
                steps.clear()
        else:
            tracker, axes = PlaneTracker(pole, small, small_hole), chart_axes(pole)
            stop = _Stop(
                View.of(picture, hole, axes), np.eye(3), np.ones(3), [], index, _Path(is_ground=pole[1] > 0), 0
            )
            stop.path.stops[0], pose = stop, _Pose(index, stop, axes, pole)
        yield pose


def _with_new_stop(pose: _Pose, picture: Picture, hole: Hole, steps: list[Step]) -> _Pose:
    axes, last = chart_axes(pose.normal), pose.stop
    view, to_previous = View.of(picture, hole, axes), pose.to_stop @ axes.T
    stop = _Stop(view, to_previous, view.gain_to(last.view, to_previous), steps, pose.index, last.path, last.number + 1)
    stops, homography = stop.path.stops, np.eye(3)
    stops[stop.number] = stop
    for number in range(stop.number, max(stop.number - COMPARED, 0), -1):
        earlier, homography = stops[number - 1].view, stops[number].to_previous @ homography
        view.compare(earlier, homography)
        earlier.compare(view, np.linalg.inv(homography))
    return _Pose(pose.index, stop, axes, pose.normal)


class Survey:
    """The plane that lies towards `pole` (3,) in a stream of frames, which count from `first`."""

    def __init__(self, frames: Frames, first: int, pole: Array) -> None:
        self._poses, self._ahead = _poses(frames, first, pole), deque[_Pose]()
        self.reached = first - 1  # the last frame that has been read

    def mosaics_for(self, index: int) -> list[Placed]:
        """The mosaics of the stops before and after a frame. Ask for frames in order."""
        while not self._is_far_enough(index) and (pose := next(self._poses, None)):
            self._ahead.append(pose)
            self.reached = pose.index
        pose = self._ahead[0]
        path, number = pose.stop.path, pose.stop.number
        homographies = {number: pose.to_stop}
        if following := path.stops.get(number + 1):
            homographies[number + 1] = np.linalg.inv(following.to_previous) @ pose.to_stop
        return [
            Placed(mosaic, homography, 1 / (_distance(homography, pose.normal) + 1e-6))
            for n, homography in homographies.items()
            if (mosaic := path.mosaic(n))
        ]

    def _is_far_enough(self, index: int) -> bool:
        """Drop what lies before a frame, and say whether all that it needs has been read."""
        while self._ahead and self._ahead[0].index < index:
            passed = self._ahead.popleft().stop
            passed.path.forget_before(passed.number)
        if not self._ahead:
            return False
        own, last = self._ahead[0].stop, self._ahead[-1].stop
        return last.path is not own.path or last.number > own.number + VIEWS_EACH_WAY or len(self._ahead) > FRAMES_AHEAD
