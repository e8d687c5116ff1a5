"""The streaming engine: from frames and holes to edits, one window of frames at a time.

the ground → blank and downsample → measure flow → split at cuts → the method → texture → paste
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, dropwhile, islice, pairwise, takewhile

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import media
from .._support.process import give_back_memory
from .._support.threads import MAX_WORKERS, batches, parallel_map
from ..inpainting import complete_flow_and_depth, daovi, gfcip
from ..inpainting.staged import Pairs
from ..media import Edit, Frame, Hole
from ..motion import Motion, complete, measure_depth
from ..nets import Architecture, BlendNet, Inpainter, feature_size
from .chains import Shot
from .completion import complete_with_planes
from .fill import fill_steadily
from .frames import BufferedFrame, Finished, Frames, RowCrop, blank, buffer_frames, make_images, overlap, rows_round
from .ground import POLES, GroundStage
from .keyframes import JobContext, UnpastedFrame
from .method import Method, Plan, windows
from .network import BlendStaged
from .propagate import Propagated, propagate
from .rim_shadows import mark_shadows
from .still import stands_still
from .texture import Texture, unpropagated, with_smooth_fill

WORKING_BYTES = 130  # roughly what a method holds for each pixel of a working frame
TELEA_RADIUS = 3  # pixels

Progress = Callable[[float], object]  # is told of each share of a frame's work that is done
# What a method makes of a shot: each target after propagation and with its gaps filled (3, h, w); and the motion.
Filled = tuple[Iterable[tuple[Propagated, Tensor]], Motion | None]


def fill_holes(
    frames: Frames,
    method: Method,
    progress: Progress = lambda _: None,
    only: range = range(sys.maxsize),
    first: int = 0,
    context: JobContext | None = None,
) -> Iterator[Finished]:
    """Fill the hole of every frame, or of `only` some, reading no more than a window ahead. They count from `first`."""
    if not method.uses_other_frames:
        return _each_alone(_among(buffer_frames(frames, method.quality.working_size, first), only), method, progress)
    context, stages = context or JobContext(), []
    if context.again and method.is_ours and not context.plate:
        stages = [GroundStage(context.again, pole, only) for pole in POLES]
    for stage in stages:
        frames = stage.paint(frames, first)
    results = _Engine(method, progress, context, only).run(buffer_frames(frames, method.quality.working_size, first))
    for stage in reversed(stages):
        results = stage.finish(results)
    return results


def fill_clip(frames: Frame, holes: Hole, method: Method) -> Frame:
    """`fill_holes` for frames (T, H, W, 3) and holes (T, H, W) in memory."""
    context = JobContext(again=lambda start: zip(frames[start:], holes[start:], strict=True))
    filled = fill_holes(zip(frames, holes, strict=True), method, context=context)
    return np.stack([media.edited(frame, each.edits) for frame, each in zip(frames, filled, strict=True)])


def _among(frames: Iterable[BufferedFrame], wanted: range) -> Iterator[BufferedFrame]:
    from_start = dropwhile(lambda frame: frame.index < wanted.start, frames)
    return takewhile(lambda frame: frame.index < wanted.stop, from_start)


def _each_alone(frames: Iterator[BufferedFrame], method: Method, progress: Progress) -> Iterator[Finished]:
    def alone(frame: BufferedFrame) -> Finished:
        if not frame.mask:
            return Finished()
        if method.settings.fill == "blur":
            return _paste(with_smooth_fill([frame], 0, unpropagated(frame), frame.image))
        return Finished((_telea(frame),), frame.mask.area, 1.0)

    while batch := list(islice(frames, MAX_WORKERS)):
        yield from parallel_map(alone, batch)
        progress(len(batch))


def _telea(frame: BufferedFrame) -> Edit:
    """The plain baseline: OpenCV's inpainting of each frame alone, as if it were flat."""
    assert frame.stored
    mask, hole = frame.mask, frame.mask.within(frame.rows)
    crop = RowCrop(blank(frame.stored(), hole), frame.rows.start, mask.size[0])
    colours = media.to_eight_bits(crop.pixels[..., :3])
    filled = cv2.inpaint(colours, hole.view(np.uint8), TELEA_RADIUS, cv2.INPAINT_TELEA)
    crop.pixels[..., :3] = filled * crop.pixels.dtype.type(crop.peak // 255)
    return Edit(mask.rows.start, crop.part(mask.rows), mask.where)


def _paste(frame: UnpastedFrame | None) -> Finished:
    return Finished((frame.paste(),), frame.source.mask.area, frame.invented_share) if frame else Finished()


def _shifted(times: range, origin: int) -> range:
    """The same frames, counted from `origin`."""
    return range(times.start - origin, times.stop - origin)


class _Engine:
    """Runs a method that looks at other frames over a stream of them. Only the networks leave the CPU."""

    def __init__(self, method: Method, progress: Progress, context: JobContext, only: range) -> None:
        self.method, self.progress, self.context, self.only = method, progress, context, only
        # These two carry the fill of a shot from one window into the next.
        self.fill = method.new_fill()
        self.texture = Texture(context, resumed=context.before)

    @torch.inference_mode()  # most tensors here are small, so the bookkeeping for gradients would show
    def run(self, frames: Iterator[BufferedFrame]) -> Iterator[Finished]:
        first = next(frames)
        self.plan = Plan.for_frames(self.context.eyes * self._bytes_held(first), self.method.quality.reach)
        needed = range(self.only.start - self.plan.reach, self.only.stop + self.plan.reach)
        frames = _among(chain([first], frames), needed)
        del first
        for window, due in windows(frames, self.plan):
            if due := overlap(due, _shifted(self.only, window[0].index)):
                yield from self._finish_window(window, due)
                give_back_memory()

    def _bytes_held(self, frame: BufferedFrame) -> int:
        """About how much memory a frame like this one takes in the window."""
        height, width = frame.mask.size
        row_bytes = width * (3 if frame.blanked is None else frame.blanked[0, 0].nbytes)
        working = WORKING_BYTES * math.prod(frame.size)
        if self.context.steady and frame.mask:
            return working + len(rows_round(frame.mask)) * row_bytes
        return working + height * (row_bytes + width // 2)  # the hole may come anywhere, and each frame has its own

    def _finish_window(self, window: list[BufferedFrame], due: range) -> Iterator[Finished]:
        make_images(window)
        if self.method.textures and stands_still(window):  # no frame shows what another hides
            yield from self._paste_each(window, due, (self._texture_at(t).finish_still(window, t) for t in due))
            self.fill = self.method.new_fill()
            return
        if self.method.is_ours and self.context.again and not self.context.steady:  # the studio's drafts skip it
            mark_shadows(window)
        self._measure(window)
        cuts = [t + 1 for t, frame in enumerate(window[:-1]) if not frame.continues()]
        for start, stop in pairwise([0, *cuts, len(window)]):
            shot, targets = window[start:stop], _shifted(overlap(range(start, stop), due), start)
            if targets:
                yield from self._paste_each(shot, targets, self._moving_shot(shot, targets))

    def _measure(self, window: list[BufferedFrame]) -> None:
        """Measure what is new in this window. A chain only ever steps out of a frame with a hole."""
        source, device = self.method.depth, self.method.device

        def depth(frame: BufferedFrame) -> None:
            if source and frame.rows and frame.depth is None:
                hole = frame.mask.within(range(frame.mask.size[0]))
                frame.depth = measure_depth(
                    source, frame.index, frame.image.to(device), hole, feature_size(frame.size)
                ).cpu()

        def flow(steps: range) -> None:
            frames = window[steps.start : steps.stop + 1]
            pairs = self.method.measure(*_stacked(frames), self.method.estimator, quick=self.method.quick)
            for frame, pair in zip(frames, pairs, strict=False):
                frame.flow_to_next = pair
                self.progress(0.5 * (frame.index in self.only))

        if source:
            parallel_map(depth, window)
        new = [t for t, (a, b) in enumerate(pairwise(window)) if a.flow_to_next is None and (a.mask or b.mask)]
        parallel_map(flow, batches(new, window[0].size))

    def _paste_each(
        self, shot: list[BufferedFrame], targets: range, unpasted: Iterator[UnpastedFrame | None]
    ) -> Iterator[Finished]:
        times = iter(targets)
        while batch := list(islice(unpasted, MAX_WORKERS)):
            for finished, t in zip(parallel_map(_paste, batch), times, strict=False):
                self.progress(0.5 if shot[t].flow_to_next else 1)
                if t > self.plan.reach:  # the next window starts later than that frame
                    shot[t - self.plan.reach - 1].release()
                yield finished

    def _moving_shot(self, shot: list[BufferedFrame], targets: range) -> Iterator[UnpastedFrame | None]:
        """The frames `targets` of a shot. None stands for a frame with no hole."""
        if not any(shot[t].mask for t in targets):
            self.fill, self.texture = self.method.new_fill(), Texture(self.context)
            yield from (None for _ in targets)
            return
        results, motion = self._run_method(shot, targets)
        for t, (propagated, filled) in zip(targets, results, strict=True):
            if not shot[t].mask:
                self.texture = Texture(self.context)
                yield None
            elif self.method.textures:
                backward = motion.backward[t - 1] if motion and t > 0 else None
                yield self._texture_at(t).finish(shot, t, propagated, filled, backward)
            else:
                yield with_smooth_fill(shot, t, propagated, filled)

    def _texture_at(self, t: int) -> Texture:
        """The texture for frame `t` of a shot, which is a new one at its start."""
        if t == 0:
            self.texture = Texture(self.context)
        return self.texture

    def _run_method(self, shot: list[BufferedFrame], targets: range) -> Filled:
        frames, holes = _stacked(shot)
        pairs = [frame.flow_to_next for frame in shot[:-1] if frame.flow_to_next]
        depths = [frame.depth for frame in shot if frame.depth is not None]
        depth = torch.stack(depths) if depths else None
        network, settings = self.method.network, self.method.settings
        reach, quality = self.plan.reach, self.method.quality
        downsampled = shot[0].size != shot[0].mask.size

        if network and not isinstance(network, BlendNet):
            return _run_daovi(network, frames, holes, pairs, depth, targets, self.method.device)
        if not pairs:
            alone = Propagated.without_sources(frames[0], holes[0])
            return [(alone, self.fill.finish(alone, None))], None
        if isinstance(network, BlendNet):
            staged = BlendStaged(
                network,
                frames,
                holes,
                pairs,
                depth=depth,
                targets=targets,
                reach=reach,
                fill=self.fill,
                downsampled=downsampled,
                quality=quality,
            )
            return staged.run(), staged.motion
        motion = complete_with_planes(pairs) if self.method.quick else complete(pairs)
        if settings.method == "gfcip":
            result = gfcip(frames, holes, motion, settings.epsilon, settings.consistency)
            propagated = [Propagated.without_sources(result.frames[t], result.unfilled[t]) for t in targets]
        else:
            whole = Shot(frames, holes, motion, downsampled)
            propagated = propagate(whole, targets, reach, settings.epsilon, quality.drift)
        return zip(propagated, self.fill.finish_each(propagated, targets, motion), strict=True), motion


def _run_daovi(
    network: Inpainter,
    frames: Tensor,
    holes: Tensor,
    pairs: Pairs,
    depth: Tensor | None,
    targets: range,
    device: torch.device,
) -> Filled:
    """The paper's method, or one of its baselines. GFCIP goes to the network's device too."""
    motion, depth = complete_flow_and_depth(network, frames, pairs, depth)
    flows = Motion(motion.forward.to(device), motion.backward.to(device))
    design = network.design
    assert isinstance(design, Architecture)
    # From this fill, the network corrects just what the method `gfcip` gives.
    fill = fill_steadily if design.steady_fill and design.residual and design.gfcip else None
    painted, unfilled = daovi(network, frames.to(device), holes.to(device), flows, depth.to(device), targets, fill)
    return [
        (Propagated(frame, 1 - gap), frame) for frame, gap in zip(painted.cpu(), unfilled.cpu(), strict=True)
    ], motion


def _stacked(frames: Iterable[BufferedFrame]) -> tuple[Tensor, Tensor]:
    """The frames (T, 3, h, w) and holes (T, h, w) at the working size."""
    images, holes = zip(*((frame.image, frame.unusable) for frame in frames), strict=True)
    return torch.stack(images), torch.stack(holes)
