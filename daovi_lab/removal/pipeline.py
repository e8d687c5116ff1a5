"""From frames and holes to edits: blank → shrink → motion → propagate → fill → network → texture → paste."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise, takewhile
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import media
from .._support.process import give_back_memory
from .._support.threads import MAX_WORKERS, parallel_map
from ..inpainting import complete_flow_and_depth, daovi, gfcip
from ..media import Edit, Frame, Hole
from ..motion import Motion, complete, measure_depth
from ..nets import BlendNet, feature_size
from .fill import SteadyFill
from .method import Method
from .network import BlendStaged
from .propagate import propagate
from .shot import Patch, Shot
from .sizes import Band, blank, rows_round
from .slots import Frames, Slot, read_slots
from .stillness import stands_still
from .texture import Aids, Draft, Texture, plain
from .windows import Plan, windows

WORKING_BYTES = 130  # roughly what a method holds for each pixel of a working frame

Progress = Callable[[float], object]  # is told of each share of a frame's work that is done


@dataclass(frozen=True)
class Finished:
    """One frame of the result."""

    edits: tuple[Edit, ...] = ()  # none if it has no hole
    area: float = 0.0  # of the hole, as a share of the sphere
    invented: float = 0.0  # the share of the hole that no other frame could fill


def fill_holes(
    frames: Frames,
    method: Method,
    progress: Progress = lambda _: None,
    only: range = range(sys.maxsize),
    first: int = 0,
    aids: Aids | None = None,
) -> Iterator[Finished]:
    """Fill the hole of every frame, or of `only` some, reading no more than a window ahead. They count from `first`."""
    slots = read_slots(frames, method.working_size, first)
    if method.settings.method != "telea" and method.settings.fill != "blur":
        return _Propagator(method, progress, aids or Aids()).run(slots, only)
    return _one_by_one(_among(slots, only), method, progress)


def _among(slots: Iterable[Slot], wanted: range) -> Iterator[Slot]:
    return (slot for slot in takewhile(lambda slot: slot.index < wanted.stop, slots) if slot.index >= wanted.start)


def fill_clip(frames: Frame, holes: Hole, method: Method) -> Frame:
    """`fill_holes` for frames (T, H, W, 3) and holes (T, H, W) in memory."""
    aids = Aids(lambda start: zip(frames[start:], holes[start:], strict=True))
    filled = fill_holes(zip(frames, holes, strict=True), method, aids=aids)
    return np.stack([media.edited(frame, each.edits) for frame, each in zip(frames, filled, strict=True)])


def _one_by_one(slots: Iterator[Slot], method: Method, progress: Progress) -> Iterator[Finished]:
    def alone(slot: Slot) -> Finished:
        if not slot.outline:
            return Finished()
        if method.settings.fill != "blur":
            return Finished((_telea(slot),), slot.outline.area, 1.0)
        image, hole = slot.prepared(method.device)
        return _pasted(plain([slot], 0, Patch(image, (~hole).float()), image))

    while batch := list(islice(slots, MAX_WORKERS)):
        yield from parallel_map(alone, batch)
        progress(len(batch))


def _telea(slot: Slot) -> Edit:
    """The plain baseline: OpenCV's inpainting of each frame alone, as if it were flat."""
    assert slot.stored
    hole, outline = slot.outline.within(slot.rows), slot.outline
    band = Band(blank(slot.stored(), hole), slot.rows.start, outline.size[0])
    filled = cv2.inpaint(media.to_eight_bits(band.pixels[..., :3]), hole.view(np.uint8), 3, cv2.INPAINT_TELEA)
    band.pixels[..., :3] = filled * band.pixels.dtype.type(band.peak // 255)
    return Edit(outline.rows.start, band.part(outline.rows), outline.where)


def _pasted(draft: Draft | None) -> Finished:
    return Finished((draft.edit(),), draft.slot.outline.area, draft.invented) if draft else Finished()


class _Propagator:
    """Runs a method that looks at other frames over a stream of them."""

    def __init__(self, method: Method, progress: Progress, aids: Aids) -> None:
        self.method, self.progress, self.aids = method, progress, aids
        self.fill, self.texture = SteadyFill(), Texture(aids)

    @torch.inference_mode()  # most tensors here are small, so the bookkeeping for gradients would show
    def run(self, slots: Iterator[Slot], only: range) -> Iterator[Finished]:
        first, self.only = next(slots), only
        self.size, (height, width) = first.size, first.outline.size
        self.enlarged = self.size != (height, width)
        row_bytes = width * (3 if first.blanked is None else first.blanked[0, 0].nbytes)
        stored = len(rows_round(first.outline)) * row_bytes if self.aids.steady else height * (row_bytes + width // 2)
        self.plan = Plan.for_frames(self.aids.eyes * (stored + WORKING_BYTES * math.prod(self.size)), width)
        slots = _among(chain([first], slots), range(only.start - self.plan.reach, only.stop + self.plan.reach))
        del first
        for window, due in windows(slots, self.plan):
            due = range(max(due.start, only.start - window[0].index), min(due.stop, only.stop - window[0].index))
            if due:
                yield from self._window(window, due)
                give_back_memory()

    def _window(self, window: list[Slot], due: range) -> Iterator[Finished]:
        parallel_map(lambda slot: slot.prepared(self.method.device), (slot for slot in window if slot.rows))
        if self.method.textures and stands_still(window):
            yield from self._pasted(window, due, self._still(list(window), due))
            self.fill = SteadyFill()
            return
        self._measure(window)
        cuts = [0, *(t + 1 for t, slot in enumerate(window[:-1]) if not slot.continues()), len(window)]
        for start, stop in pairwise(cuts):
            if targets := range(max(start, due.start) - start, min(stop, due.stop) - start):
                yield from self._pasted(window[start:stop], targets, self._drafts(window[start:stop], targets))

    def _measure(self, window: list[Slot]) -> None:
        """Measure what is new in this window. A chain only ever steps out of a frame with a hole."""

        def depth(slot: Slot) -> None:
            if (source := self.method.depth) and slot.small and slot.depth is None:
                hole = slot.outline.within(range(slot.outline.size[0]))
                slot.depth = measure_depth(source, slot.index, slot.small[0], hole, feature_size(self.size))

        def link(pair: tuple[Slot, Slot]) -> None:
            pair[0].link = self.method.measure(*_stacked(pair), self.method.estimator)
            self.progress(0.5 * (pair[0].index in self.only))

        parallel_map(depth, window)
        parallel_map(link, [(a, b) for a, b in pairwise(window) if a.link is None and (a.outline or b.outline)])

    def _pasted(self, slots: list[Slot], targets: range, drafts: Iterator[Draft | None]) -> Iterator[Finished]:
        times = iter(targets)
        while batch := list(islice(drafts, MAX_WORKERS)):
            for finished, t in zip(parallel_map(_pasted, batch), times, strict=False):
                self.progress(0.5 if slots[t].link else 1)
                if (past := t - self.plan.reach - 1) >= 0:  # the next window starts later than that
                    slots[past].release()
                yield finished

    def _still(self, slots: list[Slot], targets: range) -> Iterator[Draft | None]:
        for t in targets:
            image, hole = slots[t].prepared()
            patch = Patch(image, (~hole).float())
            yield self.texture.finish(
                slots, t, patch, self.fill.finish(patch, None) if t == targets[0] else image, None
            )

    def _drafts(self, slots: list[Slot], targets: range) -> Iterator[Draft | None]:
        """The frames `targets` of one shot."""
        if not any(slots[t].outline for t in targets):
            self.fill = SteadyFill()
            self.texture.forget()
            yield from (None for _ in targets)
            return
        filled, motion = self._filled(slots, targets)
        for t, (patch, finished) in zip(targets, filled, strict=True):
            if not slots[t].outline:
                self.texture.forget()
                yield None
            elif self.method.textures:
                yield self.texture.finish(slots, t, patch, finished, motion.backward[t - 1] if motion and t else None)
            else:
                yield plain(slots, t, patch, finished)

    def _filled(self, slots: list[Slot], targets: range) -> tuple[Iterable[tuple[Patch, Tensor]], Motion | None]:
        """The patch and the finished frame (3, h, w) of each of the `targets`, and the shot's motion."""
        (frames, holes), pairs = _stacked(slots), [slot.link for slot in slots[:-1] if slot.link]
        network, epsilon, reach = self.method.network, self.method.epsilon, self.plan.reach
        options: dict[str, Any] = {"corners": self.enlarged, "passes": self.method.drift_passes}
        depths = [slot.depth for slot in slots if slot.depth is not None]
        depth = torch.stack(depths) if depths else None
        if isinstance(network, BlendNet):
            if pairs:
                staged = BlendStaged(
                    network, frames, holes, pairs, depth=depth, targets=targets, reach=reach, fill=self.fill, **options
                )
                return staged.run(), staged.motion
        elif network:
            motion, depth = complete_flow_and_depth(network, frames, pairs, depth)
            painted = daovi(network, frames, holes, motion, depth, targets)
            return [(Patch(frame, 1 - unfilled), frame) for frame, unfilled in zip(*painted, strict=True)], motion
        if not pairs:
            patch = Patch(frames[0], (~holes[0]).float())
            return [(patch, self.fill.finish(patch, None))], None

        motion = complete(pairs)
        if self.method.settings.method == "gfcip":
            result = gfcip(frames, holes, motion, epsilon, self.method.settings.consistency)
            patches = [Patch(result.frames[t], (~result.unfilled[t]).float()) for t in targets]
        else:
            patches = propagate(Shot(frames, holes, motion), targets, reach, epsilon, **options)
        return zip(patches, self.fill.finish_each(patches, targets, motion), strict=True), motion


def _stacked(slots: Iterable[Slot]) -> tuple[Tensor, Tensor]:
    """The frames (T, 3, h, w) and holes (T, h, w) of prepared slots."""
    frames, holes = zip(*(slot.prepared() for slot in slots), strict=True)
    return torch.stack(frames), torch.stack(holes)
