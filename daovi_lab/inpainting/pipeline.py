"""From frames and holes to finished frames: blank → shrink → motion → propagate → fill → paste."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media
from ..errors import InputError
from ..media import Frame, Hole
from ..motion import ESTIMATORS, Measured, complete, measure
from ..settings import Settings
from ..threads import MAX_WORKERS, parallel_map
from .fill import SteadyFill
from .gfcip import gfcip
from .propagate import propagate
from .shot import Patch, Shot
from .sizes import blank, paste, shrink, working_size
from .windows import Plan, windows

# `gfcip` has no sources to take fine detail from, so it gets the larger working size.
MAX_WORKING_WIDTH = {"propagate": 512, "gfcip": 1024}
CUT_LIKENESS = 0.5  # real clips score above 0.9 within a shot, and about 0.2 across a cut
WORKING_BYTES = 130  # roughly what a method holds for each pixel of a working frame

Progress = Callable[[float], object]  # is told of each share of a frame's work that is done


@dataclass(frozen=True)
class Finished:
    """One frame of the result."""

    frame: Frame
    hole: Hole
    invented: float  # the share of the hole that no other frame could fill


def fill_holes(frames: Iterable[tuple[Frame, Hole]], settings: Settings, progress: Progress) -> Iterator[Finished]:
    """Fill the hole of every frame, reading only a window ahead."""
    if settings.flow not in ESTIMATORS:
        raise InputError(f"flow should be {' or '.join(map(repr, ESTIMATORS))}, not {settings.flow!r}")
    device = _usable_device(settings.device)
    slots = (_Slot(blank(frame, hole), hole, bool(hole.any())) for frame, hole in frames)
    return _telea(slots, progress) if settings.method == "telea" else _Propagator(settings, device, progress).run(slots)


def _usable_device(name: str) -> torch.device:
    try:
        return torch.ones(1, device=name).add(1).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"torch has no device {name!r} on this machine") from None


@dataclass
class _Slot:
    """A frame in the window, with the work done on it that the next window can reuse."""

    frame: Frame
    hole: Hole
    has_hole: bool
    small: tuple[Tensor, Tensor] | None = None  # the frame and its hole at the working size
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
    """Runs a method that follows the flow over a stream of frames."""

    def __init__(self, settings: Settings, device: torch.device, progress: Progress) -> None:
        self.settings, self.device, self.progress = settings, device, progress
        self.fill = SteadyFill()

    def run(self, slots: Iterator[_Slot]) -> Iterator[Finished]:
        first = next(slots)
        self.size = working_size((first.hole.shape[0], first.hole.shape[1]), MAX_WORKING_WIDTH[self.settings.method])
        self.plan = Plan.for_frames(first.frame.nbytes + first.hole.nbytes + WORKING_BYTES * math.prod(self.size))
        for window, due in windows(chain([first], slots), self.plan):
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
                slot.small = shrink(slot.frame, slot.hole, self.size, self.device)

        def link(pair: tuple[_Slot, _Slot]) -> None:
            pair[0].link = measure(*_stacked(pair), ESTIMATORS[self.settings.flow])
            self.progress(0.5)

        parallel_map(prepare, window)
        parallel_map(link, pairs)

    def _finish(self, slots: list[_Slot], targets: range) -> Iterator[Finished]:
        """The frames `targets` of one shot."""
        if not any(slots[t].has_hole for t in targets):
            yield from (self._done(slots[t], slots[t].frame, 0) for t in targets)
            self.fill = SteadyFill()
            return

        def pasted(job: tuple[int, Patch, Tensor]) -> Frame:
            t, patch, finished = job
            return paste(slots[t].frame, slots[t].hole, finished, patch, lambda away: slots[t + away].frame)

        patches, flows_back = self._propagate(slots, targets)
        for first in range(0, len(targets), MAX_WORKERS):
            batch = list(zip(targets[first : first + MAX_WORKERS], patches[first:], strict=False))
            jobs = [(t, patch, self.fill.finish(patch, flows_back[t - 1] if t else None)) for t, patch in batch]
            for (t, patch), frame in zip(batch, parallel_map(pasted, jobs), strict=True):
                yield self._done(slots[t], frame, _invented(slots[t], patch))

    def _propagate(self, slots: list[_Slot], targets: range) -> tuple[list[Patch], Tensor]:
        """The patches of the frames `targets`, and the flow (T - 1, 3, h, w) back from each frame of the shot."""
        frames, holes = _stacked(slots)
        if len(slots) == 1:
            return [Patch(frames[0], (~holes[0]).float())], frames[:0]
        motion = complete([slot.link for slot in slots[:-1] if slot.link])
        if self.settings.method == "gfcip":
            result = gfcip(frames, holes, motion, self.settings.epsilon, self.settings.consistency)
            return [Patch(result.frames[t], (~result.unfilled[t]).float()) for t in targets], motion.backward
        enlarged = self.size != slots[0].hole.shape
        shot = Shot(frames, holes, motion)
        return propagate(shot, targets, self.plan.reach, self.settings.epsilon, corners=enlarged), motion.backward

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
