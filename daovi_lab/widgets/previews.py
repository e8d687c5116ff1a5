"""What the studio shows: small copies of a clip's frames, one frame filled, and how much of a hole is ever seen."""

from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from itertools import tee
from threading import Condition, Thread
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image

from .. import media
from .._support.errors import InputError
from .._support.settings import Settings
from .._support.threads import parallel_map
from ..masks import Recipe, coverage, fit, holes_of
from ..media import Footage, Frame, Hole
from ..removal import Report
from ..removal.frames import Finished
from ..removal.keyframes import JobContext
from ..removal.method import MAX_REACH, QUALITIES, Method
from ..removal.pipeline import fill_holes
from ..removal.run import frames_and_holes
from ..show.pictures import jpeg, shrunk

MAX_WIDTH = 1024
MAX_FRAMES = 20_000  # at about 100 kB each

_videos: "WeakValueDictionary[object, Thumbnails]" = WeakValueDictionary()


class Thumbnails:
    """Reads the clip in the background, so that work on its first frames can start."""

    def __init__(self, footage: Footage) -> None:
        if footage.count > MAX_FRAMES:
            raise InputError(f"the studio takes up to {MAX_FRAMES:,} frames, not {footage.count:,}: cut the clip first")
        self.footage, self.files, self._progress = footage, list[bytes](), Condition()
        self._fault: Exception | None = None
        Thread(target=self._read, daemon=True).start()
        height, width = self.frame(0).shape[:2]
        self.size = (height, width)

    @classmethod
    def of(cls, footage: Footage) -> "Thumbnails":
        """A video is read once, however often the cell that opens it is run."""
        if footage.kind != "video" or footage.path is None:
            return cls(footage)
        file = footage.path.stat()
        key = (footage.path.resolve(), file.st_mtime_ns, file.st_size, footage.size)
        thumbnails = _videos[key] = _videos.get(key) or cls(footage)
        return thumbnails

    def _read(self) -> None:
        try:
            # A whole fraction of the size is the quickest to shrink to.
            height, width = (side // max(self.footage.size[1] // (MAX_WIDTH * 7 // 8), 1) for side in self.footage.size)
            for picture in self.footage.pictures():
                file = jpeg(shrunk(picture.small((height, width)), MAX_WIDTH), 92)
                with self._progress:
                    self.files.append(file)
                    self._progress.notify_all()
        except Exception as fault:  # raised again for whoever waits for a frame
            with self._progress:
                self._fault = fault
                self._progress.notify_all()

    def ready(self, index: int) -> bool:
        """Whether `file` would answer without waiting."""
        return index < len(self.files) or self._fault is not None

    def file(self, index: int) -> bytes:
        """A frame as a JPEG file."""
        with self._progress:
            self._progress.wait_for(lambda: self.ready(index))
        if index >= len(self.files) and self._fault:
            raise self._fault
        return self.files[index]

    def frame(self, index: int) -> Frame:
        return np.asarray(Image.open(BytesIO(self.file(index))))


# A pair of frames costs about the same at any small size, so a draft reaches further by skipping frames.
DRAFT_NEIGHBOURS, DRAFT_STRIDE = 6, 5
DRAFT_WIDTH = QUALITIES["draft"].working_width
DRAFT_SEARCH_SIDE = 80  # pixels; otherwise quilting takes most of a draft's time, and more with each stroke
SURVEY_FRAMES = 4 * MAX_REACH  # one window: every edit starts a survey, which must not run for minutes


@dataclass(frozen=True)
class Preview:
    before: Frame
    after: Frame
    hole: Hole
    invented: float

    @classmethod
    def of(cls, frame: Frame, finished: Finished) -> "Preview":
        hole = media.holes_in((frame.shape[0], frame.shape[1]), finished.edits)
        return cls(frame, media.edited(frame, finished.edits), hole, finished.invented)


def _quick(fill: str) -> Method:
    return Method.load(Settings.checked(method="propagate", fill=fill, quality="draft"))


def _around(frame: int, frames: range, count: int) -> range:
    """So many of the `frames`, with `frame` as near their middle as the ends allow."""
    return frames[max(min(frames.index(frame) - count // 2, len(frames) - count), 0) :][:count]


def draft(thumbnails: Thumbnails, recipe: Recipe, frame: int, settings: Settings) -> Preview:
    """One frame, filled by `propagate` from a few others, with their motion measured at a small size."""
    count = thumbnails.footage.count
    stride = max(1, min(DRAFT_STRIDE, count // (DRAFT_NEIGHBOURS + 1)))
    times = _around(frame, range(frame % stride, count, stride), DRAFT_NEIGHBOURS + 1)
    frames = parallel_map(lambda t: (thumbnails.frame(t), next(recipe.holes(thumbnails.size, [t]))), times)
    own = times.index(frame)
    filled = fill_holes(
        frames, _quick(settings.fill), only=range(own, own + 1), context=JobContext(search_side=DRAFT_SEARCH_SIDE)
    )
    return Preview.of(frames[own][0], next(filled))


def in_full(footage: Footage, recipe: Recipe, frame: int, settings: Settings) -> Preview:
    """One frame at its own size, filled as a whole job would fill it, from the ground and the frames within reach."""
    holes, first = holes_of(footage, recipe, None, None), max(frame - MAX_REACH, 0)
    frames = partial(frames_and_holes, footage, holes)
    only = range(max(frame - 1, 0), frame + 2)  # the network reads both neighbours
    context = JobContext(again=frames, steady=holes.steady)
    filled = list(fill_holes(frames(first), Method.load(settings, footage), only=only, first=first, context=context))
    return Preview.of(next(footage.read(frame)), filled[min(frame, 1)])


def survey(thumbnails: Thumbnails, recipe: Recipe, frame: int) -> tuple[range, Report]:
    """Which frames round `frame` a small copy of the job was run on, and its report."""
    times, report = _around(frame, range(thumbnails.footage.count), SURVEY_FRAMES), Report()
    small = (shrunk(thumbnails.frame(t), DRAFT_WIDTH) for t in times)
    size = shrunk(thumbnails.frame(0), DRAFT_WIDTH).shape[:2]
    holes, areas = tee(recipe.holes(thumbnails.size, times))
    filled = fill_holes(zip(small, (fit(hole, size) for hole in holes), strict=True), _quick("smooth"))
    for finished, hole in zip(filled, areas, strict=True):
        report.add([replace(finished, area=coverage(hole))])
    return times, report
