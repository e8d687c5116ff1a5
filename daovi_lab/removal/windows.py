"""How much work a frame gets, and the overlapping windows that keep memory from growing with a clip's length."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from .._support.settings import Settings
from ..sphere import Size

MAX_REACH = 48  # frames; no method looks further, so this much context is always enough
MIN_REACH = 2
LARGE = 2048  # pixels wide
GFCIP_WIDTH = 1024  # `gfcip` has no sources to take fine detail from, so it works larger
WINDOW_BYTES = 2_000_000_000  # for the frames, and the work done on them


@dataclass(frozen=True)
class Quality:
    """A preset that trades speed for quality. A job chooses one at its start."""

    name: str
    working_width: int  # wider frames are downsampled to this width or less
    reach: int  # frames that are searched each way, if memory allows
    drift_passes: int
    whole_network: bool  # if not, the shipped blend network runs without ODAFP and the transformer

    def working_size(self, size: Size) -> Size:
        """`size` if it is narrow enough, or else a 2:1 size that is about a whole fraction of its width."""
        if size[1] <= self.working_width:
            return size
        factor = math.ceil(size[1] / self.working_width)
        height = size[1] // factor // 4 * 2
        return height, 2 * height

    def __str__(self) -> str:
        return f"{self.name} (working width up to {self.working_width}, reach up to {self.reach} frames)"


QUALITIES = {
    "full": Quality("full", working_width=512, reach=MAX_REACH, drift_passes=2, whole_network=True),
    "fast": Quality("fast", working_width=320, reach=20, drift_passes=1, whole_network=False),
    "draft": Quality("draft", working_width=256, reach=MAX_REACH, drift_passes=0, whole_network=False),
}


def choose_quality(settings: Settings, width: int) -> Quality:
    """The preset for frames that are `width` pixels wide. Nothing else in the pipeline asks how wide they are."""
    name = settings.quality
    if name == "auto":
        name = "fast" if width > LARGE and not settings.working_width else "full"
    quality = QUALITIES[name]
    if width > LARGE:  # their encoder needs much of the memory
        quality = replace(quality, reach=min(quality.reach, QUALITIES["fast"].reach))
    usual_width = GFCIP_WIDTH if settings.method == "gfcip" else quality.working_width
    return replace(quality, working_width=settings.working_width or usual_width)


@dataclass(frozen=True)
class Plan:
    """Each window has `length` frames, and finishes those with `reach` frames of context on both sides."""

    length: int
    reach: int

    @classmethod
    def for_frames(cls, frame_bytes: int, reach: int) -> "Plan":
        """The longest window that fits the memory budget, with half to two thirds of it context."""
        fitting = WINDOW_BYTES // frame_bytes
        reach = max(MIN_REACH, min(reach, MAX_REACH, fitting // 3))
        return cls(max(3 * reach, min(4 * reach, fitting)), reach)


def windows[Item](items: Iterable[Item], plan: Plan) -> Iterator[tuple[list[Item], range]]:
    """Each window, and the part of it to finish now. Every item is in exactly one such part.

    The list is reused, so that items no longer needed are let go before the next are read.
    """
    stream, window, start = iter(items), list[Item](), 0
    while True:
        window.extend(islice(stream, plan.length - len(window)))
        following = list(islice(stream, 1))
        stop = len(window) - plan.reach if following else len(window)
        yield window, range(start, stop)
        if not following:
            return
        del window[: stop - plan.reach]
        window.extend(following)
        start = plan.reach
