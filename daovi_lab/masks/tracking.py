"""Follow a clicked object through a clip, in a view that turns and zooms with it and so meets no seam and no pole.

SAM 2.1 finds the object in keyframes. Between them its mask is carried by flow, from both sides.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import media, sphere
from .._support import revision
from .._support.errors import InputError
from .._support.threads import while_wanted
from ..media import Footage, Frame
from .raster import direction
from .recipe import Recipe
from .regions import Region
from .segmenter import BOTTOM_RIGHT, OFF, ON, SIDE, TOP_LEFT, Segmenter
from .shapes import Prompt, Track

KEYFRAMES = 3  # frames apart at most
STRAYED = 0.2  # of the view's side: an object that has moved this far makes a keyframe at once
ROOM = 2.0  # a view's reach, over its object's
REACHES = (8.0, 100.0)  # degrees
FIRST_REACH = 45.0  # for a click, which does not tell the object's size
MAX_WIDTH = 3072  # of the frames that views are cut from
FLOW_SIDE = 256
MAX_PARTS = 12
_CHUNK = 24  # frames held at once when going backwards

Logits = NDArray[Any]  # (FLOW_SIDE, FLOW_SIDE), positive on the object
Progress = Callable[[int], object]  # is told of each frame that is done


def tracked(recipe: Recipe, footage: Footage, progress: Progress = lambda _: None, only: int | None = None) -> Recipe:
    """The recipe with a track on this footage for each region with prompts; or on `only` one frame, for a look."""
    regions = []
    for region in recipe.regions:
        if region.prompts and not _is_tracked(region, footage):
            region = region.model_copy(update={"track": _track(region, footage, progress, only)})
        regions.append(region)
    return recipe.model_copy(update={"regions": regions})


def frames_to_track(recipe: Recipe, footage: Footage) -> int:
    due = (region for region in recipe.regions if region.prompts and not _is_tracked(region, footage))
    return sum(len(_span(region, footage)) for region in due)


def _span(region: Region, footage: Footage) -> range:
    frames = [prompt.frame for prompt in region.prompts or ()]
    if max(frames) >= footage.count:
        raise InputError(f"the recipe has a click in frame {max(frames)}, but {footage} ends at {footage.count - 1}")
    last = footage.count - 1 if region.last is None else min(region.last, footage.count - 1)
    return range(min(region.first, *frames), max(last, *frames) + 1)


def _fingerprint(region: Region, footage: Footage) -> str:
    thumbnail = media.to_eight_bits(next(footage.pictures()).small((8, 16)))[..., 1] // 16
    return revision.digest([prompt.model_dump() for prompt in region.prompts or ()], footage.count, thumbnail.tolist())


def _is_tracked(region: Region, footage: Footage) -> bool:
    track, span = region.track, _span(region, footage)
    if track is None or track.first > span.start or track.first + len(track.outlines) < span.stop:
        return False
    return track.of == _fingerprint(region, footage)


def _track(region: Region, footage: Footage, progress: Progress, only: int | None) -> Track | None:
    span, prompts = _span(region, footage), dict[int, list[Prompt]]()
    for prompt in region.prompts or ():
        prompts.setdefault(prompt.frame, []).append(prompt)
    start = min(frame for frame, own in prompts.items() if not all(prompt.erase for prompt in own))
    if only is not None:
        if all(prompt.erase for prompt in prompts.get(only, [])):
            return region.track
        return Track(of="", first=only, outlines=list(_follow(_frames(footage, range(only, only + 1)), prompts)))
    outlines = {}
    for times in (range(start, span.stop), range(start, span.start - 1, -1)):
        if start not in outlines or len(times) > 1:
            for frame, outline in zip(times, _follow(_frames(footage, times), prompts), strict=True):
                progress(frame not in outlines)
                outlines[frame] = outline
    return Track(of=_fingerprint(region, footage), first=span.start, outlines=[outlines[frame] for frame in span])


def _frames(footage: Footage, times: range) -> Iterator[tuple[int, Frame]]:
    shrink = math.ceil(footage.size[1] / MAX_WIDTH)
    size = (footage.size[0] // shrink, footage.size[1] // shrink)

    def read(start: int, count: int) -> Iterator[Frame]:
        pictures = while_wanted(islice(footage.pictures(start), count))
        return (media.to_eight_bits(picture.small(size)[..., :3]) for picture in pictures)

    if times.step > 0:
        yield from zip(times, read(times.start, len(times)), strict=True)
        return
    for chunk in (times[at : at + _CHUNK] for at in range(0, len(times), _CHUNK)):
        yield from zip(chunk, list(read(chunk[-1], len(chunk)))[::-1], strict=True)


@dataclass(frozen=True)
class _View:
    axes: Tensor
    reach: float  # degrees from its centre to its edge

    @classmethod
    def round(cls, directions: Tensor, least: float = 0.0) -> "_View":
        """An upright view with `ROOM` round some directions (N, 3)."""
        centre = sphere.normalise(directions.mean(0))
        radius = math.degrees(sphere.geodesic_distance(directions, centre).max())
        axes = sphere.rotation_matrix(*sphere.direction_to_lonlat(centre).rad2deg())
        return cls(axes, min(max(ROOM * radius, least, REACHES[0]), REACHES[1]))

    def after(self, logits: Logits) -> "_View":
        """The view for the next keyframe. It turns the shortest way, or it would spin at a pole."""
        if not (logits > 0).any():
            return _View(self.axes, min(1.1 * self.reach, max(self.reach, FIRST_REACH)))
        aim = _View.round(self.rays[torch.from_numpy(logits > 0)], 0.9 * self.reach)
        forward = aim.axes[:, 2]
        # Away from the poles it slowly rights itself.
        right = self.axes[:, 0] + 0.3 * (1 - forward[1] ** 2) ** 2 * aim.axes[:, 0]
        right = sphere.normalise(right - forward * sphere.dot(right, forward))
        return _View(torch.stack([right, sphere.cross(forward, right), forward], 1), min(aim.reach, 1.3 * self.reach))

    def directions(self, pixels: Tensor, side: int = FLOW_SIDE) -> Tensor:
        return sphere.turn(sphere.Wide(side, self.reach).unproject(pixels), self.axes)

    def places(self, directions: Tensor, side: int = FLOW_SIDE) -> NDArray[Any]:
        return sphere.Wide(side, self.reach).project(sphere.turn(directions, self.axes.mT)).contiguous().numpy()

    @cached_property
    def rays(self) -> Tensor:
        return self.directions(sphere.pixel_grid((FLOW_SIDE, FLOW_SIDE)))

    def of(self, frame: Frame) -> Frame:
        """(SIDE, SIDE, 3) of a panorama."""
        rays = self.directions(sphere.pixel_grid((SIDE, SIDE)), SIDE)
        x, y = sphere.direction_to_pixel(rays, (len(frame), frame.shape[1])).movedim(-1, 0).contiguous().numpy()
        return cv2.remap(frame, x, y.clip(0, len(frame) - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    def grey(self, frame: Frame) -> Frame:
        return cv2.cvtColor(
            cv2.resize(self.of(frame), (FLOW_SIDE,) * 2, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY
        )


def _follow(frames: Iterator[tuple[int, Frame]], prompts: dict[int, list[Prompt]]) -> Iterator[list[list[float]]]:
    """The outlines in each frame. The first has prompts."""
    index, frame = next(frames)
    segmenter, view, logits = _begin(frame, prompts[index])
    yield _outlines(view, logits)
    following, flow = next(frames, None), cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def carried(logits: Logits, source: Frame, target: Frame) -> Logits:
        places = flow.calc(target, source, None) + sphere.pixel_grid(logits.shape).numpy()  # type: ignore[call-overload]
        return _read(logits, places)

    while following:
        greys, forward = [view.grey(frame)], [logits]
        while following and len(greys) <= KEYFRAMES and not _has_strayed(logits, forward[-1]):
            (index, frame), following = following, next(frames, None)
            greys.append(view.grey(frame))
            forward.append(carried(forward[-1], *greys[-2:]))
            if index in prompts:
                break
        own, ahead = prompts.get(index, []), view.after(forward[-1])
        if any(abs(ahead.places(_points([each])[0]) / FLOW_SIDE - 0.5).max() > 0.45 for each in own if not each.erase):
            segmenter, ahead, logits = _begin(frame, own)  # the object was lost, and is shown again
        else:
            logits = _segment(segmenter, ahead, frame, own)
        backward = [_read(logits, ahead.places(view.rays))]
        for at in range(len(greys) - 1, 1, -1):
            backward.insert(0, carried(backward[0], greys[at], greys[at - 1]))
        for at, (early, late) in enumerate(zip(forward[1:-1], backward[:-1], strict=True), 1):
            # Where one side has lost the object, the other alone must cover it.
            share = at / len(backward) if early.max() > 0 and late.max() > 0 else late.max() > 0
            yield _outlines(view, early + (late - early) * float(share))
        yield _outlines(view := ahead, logits)


def _begin(frame: Frame, prompts: Sequence[Prompt]) -> tuple[Segmenter, _View, Logits]:
    """Find the object from its prompts. After clicks alone, look again in a view that suits its size."""
    boxed, given = any(prompt.box for prompt in prompts), _points([each for each in prompts if not each.erase])[0]
    view = _View.round(given, 0 if boxed else FIRST_REACH)
    logits = _segment(segmenter := Segmenter(), view, frame, prompts)
    if not boxed and (logits > 0).any():
        view = _View.round(torch.cat([view.rays[torch.from_numpy(logits > 0)], given]))
        logits = _segment(segmenter := Segmenter(), view, frame, prompts)
    return segmenter, view, logits


def _points(prompts: Sequence[Prompt]) -> tuple[Tensor, list[int]]:
    """The directions (N, 3) of the last box's four corners and of the clicks, and the labels of the clicks."""
    corners = [prompt.box.directions() for prompt in prompts if prompt.box][-1:]
    clicks = [prompt for prompt in prompts if prompt.point]
    places = np.concatenate([np.zeros((0, 3)), *corners, *(direction([prompt.point]) for prompt in clicks)])
    return torch.from_numpy(places).float(), [OFF if prompt.erase else ON for prompt in clicks]


def _segment(segmenter: Segmenter, view: _View, frame: Frame, prompts: Sequence[Prompt]) -> Logits:
    directions, labels = _points(prompts)
    places = view.places(directions, SIDE)
    if len(places) > len(labels):
        places = np.concatenate([[places[:4].min(0), places[:4].max(0)], places[4:]])
        labels = [TOP_LEFT, BOTTOM_RIGHT, *labels]
    logits = segmenter(view.of(frame), places.clip(0, SIDE - 1), labels)
    return cv2.resize(logits.clip(-8, 8), (FLOW_SIDE,) * 2)


def _read(logits: Logits, places: NDArray[Any]) -> Logits:
    return cv2.remap(logits, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=[-8])


def _has_strayed(start: Logits, now: Logits) -> bool:
    before, after = np.argwhere(start > 0), np.argwhere(now > 0)
    return bool(len(before) and len(after) and abs(before.mean(0) - after.mean(0)).max() > STRAYED * FLOW_SIDE)


def _outlines(view: _View, logits: Logits) -> list[list[float]]:
    """The largest parts, each as longitude, latitude, longitude and so on."""
    side = 4 * FLOW_SIDE  # a contour runs inside its pixels, so they should be small
    inside = (cv2.resize(logits, (side, side)) > 0).view(np.uint8)
    contours = sorted(cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    corners = (cv2.approxPolyDP(contour, 2, True)[:, 0] for contour in contours[-MAX_PARTS:])
    places = (view.directions(torch.from_numpy(each).float(), side) for each in corners if len(each) >= 3)
    return [sphere.direction_to_lonlat(each).rad2deg().double().numpy().round(2).ravel().tolist() for each in places]
