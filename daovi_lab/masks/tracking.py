"""The tracks of a recipe: make them for a clip, tell whether stored ones fit it, and say where they look wrong."""

import math
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from .. import media
from .._support import revision
from .._support.errors import InputError
from .._support.threads import while_wanted
from ..media import Footage, Frame
from .following import KEYFRAMES, follow, outlines_of
from .raster import polygon_area
from .recipe import Recipe
from .shadows import WIDTH, find_shadows
from .shapes import Prompt, Region, Track

MAX_WIDTH = 3072  # of the frames that views are cut from
SUDDEN = 2.5  # real objects seldom change their area by this factor from one keyframe to the next
BALLOONED = 6.0  # times the largest area in any frame with a click
_CHUNK = 24  # frames held at once when going backwards

Progress = Callable[[int], object]  # is told of each frame that is done


def tracked(recipe: Recipe, footage: Footage, progress: Progress = lambda _: None, only: int | None = None) -> Recipe:
    """The recipe with a track on this footage for each region with prompts.

    With `only`, just the objects that were first clicked in that frame are outlined, and only there, for a quick look.
    """
    regions = []
    for region in recipe.regions:
        if region.prompts and not _is_tracked(region, footage):
            region = region.model_copy(update={"track": _track(region, footage, progress, only)})
        if only is None and region.track and _lacks_shadows(region, footage):
            track = region.track.model_copy(update={"shadows": _shadows(region.track, footage, progress)})
            region = region.model_copy(update={"track": track})
        regions.append(region)
    return recipe.model_copy(update={"regions": regions})


def frames_to_track(recipe: Recipe, footage: Footage) -> int:
    """How much work `tracked` has to do."""
    due = (region for region in recipe.regions if region.prompts and not _is_tracked(region, footage))
    shaded = (region for region in recipe.regions if _lacks_shadows(region, footage))
    return sum(len(_span(region, footage)) for region in (*due, *shaded))


def without_stale_tracks(recipe: Recipe, footage: Footage) -> Recipe:
    """The recipe without the tracks that were found for another clip, or for other prompts."""
    regions = []
    for region in recipe.regions:
        if region.track and region.track.of != _fingerprint(region, footage):
            region = region.model_copy(update={"track": None})
        regions.append(region)
    return recipe.model_copy(update={"regions": regions})


def clip_id(footage: Footage) -> str:
    """A short name for a clip's content, which tells two files of one name apart."""
    return revision.digest(footage.count, zlib.crc32(next(footage.read()).tobytes()))[:8]


class TrackWarning(NamedTuple):
    """Something that looks wrong in the track of the recipe's region number `region`, from `frame` on."""

    region: int
    frame: int
    text: str


def track_warnings(recipe: Recipe) -> list[TrackWarning]:
    """Where the recipe's tracked masks vanish, balloon or collapse. Real objects can too, so these are not errors."""
    warnings = []
    for index, region in enumerate(recipe.regions):
        name = region.name or f"region {index + 1}"
        for change, frames in _suspect_frames(region).items():
            if frames:
                warnings.append(TrackWarning(index, frames[0], f"The mask of “{name}” {change} in {_listed(frames)}"))
    return sorted(warnings)


def _suspect_frames(region: Region) -> dict[str, list[int]]:
    if not region.prompts or not (track := region.track):
        return {}
    frames = range(track.first, track.first + len(track.outlines))
    areas = {frame: sum(map(polygon_area, track.polygons(frame))) for frame in frames}
    largest_clicked = max(areas.get(prompt.frame, 0) for prompt in region.prompts)
    start = _start(region)
    suspects: dict[str, list[int]] = {"vanishes": [], "balloons": [], "shrinks suddenly": []}
    for frame, area in areas.items():
        if region.moment(frame) is None:
            continue
        # The tracker works outwards from the start, so for earlier frames the one before is a later one.
        before = areas.get(frame - int(np.clip(frame - start, -KEYFRAMES, KEYFRAMES)), 0)
        if not area:
            suspects["vanishes"].append(frame)
        elif 0 < before < area / SUDDEN or 0 < largest_clicked < area / BALLOONED:
            suspects["balloons"].append(frame)
        elif area < before / SUDDEN:
            suspects["shrinks suddenly"].append(frame)
    return suspects


def _listed(frames: list[int], most: int = 3) -> str:
    """Such as "frames 3 to 5, 9"."""
    runs = np.split(np.array(frames), np.flatnonzero(np.diff(frames) > 1) + 1)
    text = ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most])
    if len(runs) > most:
        text += " and later"
    return f"frames {text}" if len(frames) > 1 else f"frame {text}"


def _start(region: Region) -> int:
    """The frame in which the object was first shown. Later clicks are corrections, even those in earlier frames."""
    return next(prompt.frame for prompt in region.prompts or () if not prompt.erase)


def _span(region: Region, footage: Footage) -> range:
    frames = [prompt.frame for prompt in region.prompts or ()]
    if max(frames) >= footage.count:
        raise InputError(f"the recipe has a click in frame {max(frames)}, but {footage} ends at {footage.count - 1}")
    last = footage.count - 1 if region.last is None else min(region.last, footage.count - 1)
    return range(min(region.first, *frames), max(last, *frames) + 1)


def _fingerprint(region: Region, footage: Footage) -> str:
    thumbnail = media.to_eight_bits(next(footage.pictures()).small((8, 16)))[..., 1] // 16
    prompts = [prompt.model_dump() for prompt in region.prompts or ()]
    return revision.digest([*prompts, "whole"] if region.takes_whole else prompts, footage.count, thumbnail.tolist())


def _is_tracked(region: Region, footage: Footage) -> bool:
    track, span = region.track, _span(region, footage)
    if track is None or track.first > span.start or track.first + len(track.outlines) < span.stop:
        return False
    return track.of == _fingerprint(region, footage)


def _lacks_shadows(region: Region, footage: Footage) -> bool:
    if not region.takes_shadow:
        return False
    return not (region.track and region.track.shadows is not None and _is_tracked(region, footage))


def _shadows(track: Track, footage: Footage, progress: Progress) -> list[list[list[float]]]:
    """The outlines of the object's shadow in each frame of its track."""
    size = (min(footage.size[1], WIDTH) // 2, min(footage.size[1], WIDTH) // 2 * 2)
    holes = (track.hole(size, track.first + at) for at in range(len(track.outlines)))
    outlines = []
    for shadow in find_shadows(
        (picture, hole) for hole, picture in zip(holes, footage.pictures(track.first), strict=False)
    ):
        outlines.append(outlines_of(shadow))
        progress(1)
    return outlines


def _track(region: Region, footage: Footage, progress: Progress, only: int | None) -> Track | None:
    span, start, prompts = _span(region, footage), _start(region), dict[int, list[Prompt]]()
    whole = region.takes_whole
    for prompt in region.prompts or ():
        prompts.setdefault(prompt.frame, []).append(prompt)
    if only is not None:
        if only != start:
            return region.track
        return Track(of="", first=only, outlines=list(follow(_frames(footage, range(only, only + 1)), prompts, whole)))
    outlines = {}
    for times in (range(start, span.stop), range(start, span.start - 1, -1)):
        if start not in outlines or len(times) > 1:
            for frame, outline in zip(times, follow(_frames(footage, times), prompts, whole), strict=True):
                progress(0 if frame in outlines else 1)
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
