"""Cut a stream into overlapping windows, so that memory does not grow with a clip's length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

MAX_REACH = 48  # frames
MIN_REACH = 2
LARGE = 2048  # pixels wide
LARGE_REACH = 20  # for wider frames, whose encoder needs much of the memory
WINDOW_BYTES = 2_000_000_000  # for the frames, and the work done on them


@dataclass(frozen=True)
class Plan:
    """Each window has `length` frames, and finishes those with `reach` frames of context on both sides."""

    length: int
    reach: int

    @classmethod
    def for_frames(cls, frame_bytes: int, width: int) -> "Plan":
        """The longest window that fits the memory budget, with half to two thirds of it context."""
        most = MAX_REACH if width <= LARGE else min(MAX_REACH, LARGE_REACH)
        reach = max(MIN_REACH, min(most, WINDOW_BYTES // frame_bytes // 3))
        return cls(max(3 * reach, min(4 * reach, WINDOW_BYTES // frame_bytes)), reach)


def windows(items: Iterable[Item], plan: Plan) -> Iterator[tuple[list[Item], range]]:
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
