"""From frames and holes to finished frames: blank → shrink → motion → propagate → fill → network → paste."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media
from ..media import Frame, Hole
from ..motion import Measured, complete, measure_depth
from ..nets import feature_size
from ..threads import MAX_WORKERS, parallel_map, while_wanted
from .fill import SteadyFill
from .gfcip import gfcip
from .method import Method
from .network import Staged
from .propagate import DRIFT_PASSES, propagate
from .shot import Patch, Shot
from .sizes import blank, paste, shrink, working_size
from .windows import Plan, windows

CUT_LIKENESS = 0.5  # real clips score above 0.9 within a shot, and about 0.2 across a cut
WORKING_BYTES = 130  # roughly what a method holds for each pixel of a working frame

Progress = Callable[[float], object]  # is told of each share of a frame's work that is done


@dataclass(frozen=True)
class Finished:
    """One frame of the result."""

    frame: Frame
    hole: Hole
    invented: float  # the share of the hole that no other frame could fill


def fill_holes(
    frames: Iterable[tuple[Frame, Hole]],
    method: Method,
    progress: Progress = lambda _: None,
    only: range = range(sys.maxsize),
) -> Iterator[Finished]:
    """Fill the hole of every frame, or of `only` some, reading no more than a window ahead."""
    numbered = while_wanted(enumerate(frames))
    slots = (_Slot(index, blank(frame, hole), hole, bool(hole.any())) for index, (frame, hole) in numbered)
    if method.settings.method == "telea":
        return _telea(islice(slots, only.start, only.stop), progress)
    return _Propagator(method, progress).run(slots, only)


@dataclass
class _Slot:
    """A frame in the window, with the work done on it that the next window can reuse."""

    index: int
    frame: Frame
    hole: Hole
    has_hole: bool
    small: tuple[Tensor, Tensor] | None = None  # the frame and its hole at the working size
    depth: Tensor | None = None  # its measurement, if that does not come from motion
    link: tuple[Measured, Measured] | None = None  # the motion to the next frame and back

    def continues(self) -> bool:
        return self.link is not None and min(step.likeness for step in self.link) > CUT_LIKENESS


def _telea(slots: Iterable[_Slot], progress: Progress) -> Iterator[Finished]:
    """The plain baseline: OpenCV's inpainting of each frame alone, as if it were flat."""
    for slot in slots:
        colour = slot.frame[..., :3]
        filled = cv2.inpaint(media.to_eight_bits(colour), slot.hole.view(np.uint8), 3, cv2.INPAINT_TELEA)
        np.copyto(colour, filled * colour.dtype.type(np.iinfo(colour.dtype).max // 255), where=slot.hole[..., None])
        progress(1)
        yield Finished(slot.frame, slot.hole, 1.0)


class _Propagator:
    """Runs a method that looks at other frames over a stream of them."""

    def __init__(self, method: Method, progress: Progress) -> None:
        self.method, self.settings, self.progress = method, method.settings, progress
        self.fill = SteadyFill()

    def run(self, slots: Iterator[_Slot], only: range) -> Iterator[Finished]:
        first = next(slots)
        self.size = working_size((first.hole.shape[0], first.hole.shape[1]), self.method.max_width)
        self.plan = Plan.for_frames(first.frame.nbytes + first.hole.nbytes + WORKING_BYTES * math.prod(self.size))
        for window, due in windows(chain([first], slots), self.plan):
            due = range(max(due.start, only.start - window[0].index), min(due.stop, only.stop - window[0].index))
            if not due:
                continue
            self._measure(window)
            cuts = [0, *(t + 1 for t, slot in enumerate(window[:-1]) if not slot.continues()), len(window)]
            for start, stop in pairwise(cuts):
                if targets := range(max(start, due.start) - start, min(stop, due.stop) - start):
                    yield from self._finish(window[start:stop], targets)

    def _measure(self, window: list[_Slot]) -> None:
        """Measure the motion that is new in this window. A chain only ever steps out of a frame with a hole."""
        pairs = [(a, b) for a, b in pairwise(window) if a.link is None and (a.has_hole or b.has_hole)]
        needed = {id(slot) for pair in pairs for slot in pair}

        def prepare(slot: _Slot) -> None:
            if slot.small is None and (slot.has_hole or id(slot) in needed):
                slot.small = shrink(slot.frame, slot.hole, self.size, self.method.device)
                if source := self.method.depth:
                    slot.depth = measure_depth(source, slot.index, slot.small[0], slot.hole, feature_size(self.size))

        def link(pair: tuple[_Slot, _Slot]) -> None:
            pair[0].link = self.method.measure(*_stacked(pair), self.method.estimator)
            self.progress(0.5)

        parallel_map(prepare, window)
        parallel_map(link, pairs)

    def _finish(self, slots: list[_Slot], targets: range) -> Iterator[Finished]:
        """The frames `targets` of one shot."""
        if not any(slots[t].has_hole for t in targets):
            yield from (self._done(slots[t], slots[t].frame, 0) for t in targets)
            self.fill = SteadyFill()
            return

        def pasted(job: tuple[int, tuple[Patch, Tensor]]) -> Frame:
            t, (patch, finished) = job
            return paste(slots[t].frame, slots[t].hole, finished, patch, lambda away: slots[t + away].frame)

        jobs = zip(targets, self._filled(slots, targets), strict=True)
        while batch := list(islice(jobs, MAX_WORKERS)):
            for (t, (patch, _)), frame in zip(batch, parallel_map(pasted, batch), strict=True):
                yield self._done(slots[t], frame, _invented(slots[t], patch))

    def _filled(self, slots: list[_Slot], targets: range) -> Iterable[tuple[Patch, Tensor]]:
        """The patch and the finished frame (3, h, w) of each of the `targets`."""
        (frames, holes), pairs = _stacked(slots), [slot.link for slot in slots[:-1] if slot.link]
        network, epsilon, reach = self.method.network, self.method.epsilon, self.plan.reach
        enlarged = self.size != slots[0].hole.shape
        if network and (pairs or not network.design.blends):
            depths = [slot.depth for slot in slots if slot.depth is not None]
            depth = torch.stack(depths) if depths else None
            return Staged(
                network, frames, holes, pairs, targets, depth, epsilon, reach, self.fill, corners=enlarged
            ).run()
        if not pairs:
            patch = Patch(frames[0], (~holes[0]).float())
            return [(patch, self.fill.finish(patch, None))]

        motion = complete(pairs)
        if self.settings.method == "gfcip":
            result = gfcip(frames, holes, motion, epsilon, self.settings.consistency)
            patches = [Patch(result.frames[t], (~result.unfilled[t]).float()) for t in targets]
        else:
            passes = 0 if self.method.draft else DRIFT_PASSES
            patches = propagate(Shot(frames, holes, motion), targets, reach, epsilon, corners=enlarged, passes=passes)
        return zip(patches, self.fill.finish_each(patches, targets, motion), strict=True)

    def _done(self, slot: _Slot, frame: Frame, invented: float) -> Finished:
        self.progress(0.5 if slot.link else 1)
        return Finished(frame, slot.hole, invented)


def _stacked(slots: Iterable[_Slot]) -> tuple[Tensor, Tensor]:
    """The frames (T, 3, h, w) and holes (T, h, w) of prepared slots."""
    frames, holes = zip(*(slot.small for slot in slots if slot.small), strict=True)
    return torch.stack(frames), torch.stack(holes)


def _invented(slot: _Slot, patch: Patch) -> float:
    """The share of a frame's hole that no other frame saw, measured at the working size."""
    if slot.small is None or not slot.has_hole:
        return 0.0
    return masks.coverage((patch.known < 0.5).cpu().numpy()) / masks.coverage(slot.small[1].cpu().numpy())
