"""Give the gaps a sharp texture that is steady in time, by reading them from a keyframe.

`KeyframeFlow` says where in the keyframe to read: in place under a still camera, and otherwise along the accumulated
flow. `Texture` says when to take a new keyframe, and renders each frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from .. import sphere
from ..media import Picture
from ..motion import destinations, warp
from ..sphere import size_of
from .chains import Sources, centres_and_edges
from .fill import interpolate_along_edges
from .frames import MARGIN, BufferedFrame
from .grain import SteadyGrain
from .keyframes import FADE, SMOOTH_FILL_BLUR, JobContext, Keyframe, TextureSource, UnpastedFrame, make_keyframe
from .paste import Layer, Noise, paste, paste_relit
from .propagate import Propagated
from .still import (
    DARK,
    clear_of,
    closeness,
    fixed_to_camera,
    gain_to,
    high_pass,
    mismatch,
    same_around,
    still_background,
)

GAP_THRESHOLD = 0.2  # a pixel with more than this share of smooth fill is in a gap
KEYFRAME_INTERVAL = 16  # frames, under a moving camera
STILL_FRAMES = 4  # over which a new gap's surroundings must stay the same, for its texture to start in place
SPARE_ROWS = MARGIN / 5  # degrees that a gap must keep from the edge of the keyframe's crop
# The texture follows the flow only if that cuts the mismatch round the gap to this share, and by this much more:
FOLLOW_RATIO, FOLLOW_MARGIN = 0.8, 0.005
DISCARD_RATIO = 0.7  # if staying in place cuts it to this share, the accumulated flow is only noise
DETAIL_ONLY_STRENGTH = 0.5  # of invented fine detail, where invented shapes do not show
REAL_POWER = 4  # a pixel that is a little invented soon counts as all invented
SAME_LIGHT = 0.08  # while the light changes as evenly as this, one gain serves for all fine detail


def with_smooth_fill(frames: Sequence[BufferedFrame], t: int, propagated: Propagated, filled: Tensor) -> UnpastedFrame:
    """Frame `t` of a shot as its method `filled` it (3, h, w), with no texture."""
    unseen = 1 - propagated.known
    to_paste = partial(paste, frames[t], filled, _detail_layers(frames, t, propagated))
    return UnpastedFrame(frames[t], filled, unseen, SMOOTH_FILL_BLUR * unseen, unseen > GAP_THRESHOLD, to_paste)


def unpropagated(frame: BufferedFrame) -> Propagated:
    """A frame whose whole hole is a gap."""
    return Propagated.without_sources(frame.image, frame.hole)


def _detail_layers(frames: Sequence[BufferedFrame], t: int, propagated: Propagated) -> list[Layer]:
    return [Layer(sources, weight, lambda away: frames[t + away].crop) for sources, weight in propagated.layers]


@dataclass
class KeyframeFlow:
    """The way from the current frame back to the keyframe."""

    accumulated: Tensor | None = None  # (3, h, w); None if nothing has moved
    age: int = 0  # in frames
    in_place: bool = True  # the texture stays where it is, whatever the flow says

    @property
    def followed(self) -> Tensor | None:
        """The flow along which to read the keyframe, or None to read it in place."""
        return None if self.in_place else self.accumulated

    def advance(self, backward: Tensor | None) -> None:
        """Move on by one frame, whose flow to the one before is `backward`."""
        self.age += 1
        if backward is not None:
            self.accumulated = backward if self.accumulated is None else backward + warp(self.accumulated, backward)

    def decide_whether_to_follow(self, key: Keyframe, frame: UnpastedFrame) -> None:
        """Noise in the flow adds up. So the texture stays in place unless the flow clearly does better round it."""
        if self.accumulated is None:
            self.in_place = True
        elif self.in_place or self.age >= KEYFRAME_INTERVAL:
            detail = high_pass(frame.source.image)
            weight = closeness(frame.gap) * clear_of(frame.source.hole)
            warped = warp(key.image, sphere.resize(self.accumulated, frame.source.size), "bicubic")
            staying = mismatch(detail, high_pass(key.image), weight)
            following = mismatch(detail, high_pass(warped), weight)
            self.in_place = following > FOLLOW_RATIO * staying - FOLLOW_MARGIN
            if self.in_place and staying < DISCARD_RATIO * following:
                self.accumulated = None

    def still_serves(self, key: Keyframe, gap: Tensor) -> bool:
        """Whether the keyframe is recent enough, and has texture for all of a gap (h, w)."""
        if self.in_place and (gap & ~key.gap).any():
            return False
        if not self.in_place and self.age >= KEYFRAME_INTERVAL:
            return False
        directions = sphere.pixel_directions(size_of(gap))[gap]
        if self.followed is not None:
            directions = directions + sphere.sample(self.followed, directions).T
        rows = sphere.direction_to_pixel(directions, key.crop.size)[:, 1]
        held, height = key.crop.rows, key.crop.height
        spare = SPARE_ROWS / 180 * height
        fits_above = held.start == 0 or rows.min() >= held.start + spare
        fits_below = held.stop == height or rows.max() <= held.stop - spare
        return bool(fits_above and fits_below)


class Texture:
    """Finishes the frames of one shot, in order. `resumed` is the frame before them, if an earlier job wrote it."""

    def __init__(self, context: JobContext, resumed: Picture | None = None) -> None:
        self._plate, self._resumed = context.plate, resumed
        self._source, self._flow, self._grain = TextureSource(context), KeyframeFlow(), SteadyGrain(context.eye)
        self._key: Keyframe | None = None
        self._previous: UnpastedFrame | None = None
        self._shapes = 1.0  # how far invented shapes show; at 0 only their fine detail does

    def finish(
        self, frames: Sequence[BufferedFrame], t: int, propagated: Propagated, filled: Tensor, backward: Tensor | None
    ) -> UnpastedFrame:
        """Frame `t` with texture, given its smooth fill and its flow to the frame before: None if nothing moved."""
        frame = with_smooth_fill(frames, t, propagated, filled)
        if frame.gap.sum() < frame.least_gap:
            self._key = None
        else:
            self._key = self._keyframe_for(frames, t, frame, backward)
            frame = self._render(self._key.after(self._flow.age), frames, t, propagated, frame)
        self._previous = frame
        return frame

    def finish_still(self, frames: Sequence[BufferedFrame], t: int) -> UnpastedFrame:
        """`finish` a frame of a shot that `stands_still`. Its texture comes from the background, with no passers-by."""
        if self._previous is None and not self._resumed:
            background = still_background(frames, t)
            filled = interpolate_along_edges(background.image, ~background.hole)
            self._previous = with_smooth_fill([background], 0, unpropagated(background), filled)
            self._key = self._first_keyframe(self._previous, wants_shapes=True)
        return self.finish(frames, t, unpropagated(frames[t]), frames[t].image, None)

    def _keyframe_for(
        self, frames: Sequence[BufferedFrame], t: int, frame: UnpastedFrame, backward: Tensor | None
    ) -> Keyframe:
        """The present keyframe while it serves, and then a new one."""
        old, flow = self._key, self._flow
        if old is None:
            other = min(t + STILL_FRAMES, len(frames) - 1) if self._previous is None else max(t - STILL_FRAMES, 0)
            flow.in_place = same_around(frame.gap, frames[t], frames[other])
        # When both camera and hole move, a gap is a scrap between pieces of real background, and the smooth fill
        # joins those better than invented shapes do.
        wants_shapes = bool(self._plate) or flow.in_place or fixed_to_camera(frame.gap, frames, t)
        step = 1 if old is None else 1 / FADE
        self._shapes = min(self._shapes + step, 1) if wants_shapes else max(self._shapes - step, 0)

        if self._previous is None:
            return self._first_keyframe(frame, wants_shapes)
        if old:
            flow.advance(backward)
            flow.decide_whether_to_follow(old, frame)
            if flow.still_serves(old, frame.gap):
                return old

        covered = frame.gap | old.gap if old and flow.in_place else frame.gap
        key = replace(self._new_keyframe(self._previous, wants_shapes), gap=covered)
        flow.accumulated, flow.age = backward, 1
        if flow.in_place:
            flow.decide_whether_to_follow(key, frame)
        return key

    def _first_keyframe(self, frame: UnpastedFrame, wants_shapes: bool) -> Keyframe:
        if self._resumed and not self._plate:
            return Keyframe.of_resumed(self._resumed, frame)
        return replace(self._new_keyframe(frame, wants_shapes), fading=None)

    def _new_keyframe(self, frame: UnpastedFrame, wants_shapes: bool) -> Keyframe:
        if self._plate:  # it is aligned again only when the camera has moved
            return self._key if self._key and self._flow.in_place else Keyframe.of_plate(self._plate, frame)
        key = make_keyframe(frame, self._key, in_place=self._flow.in_place)
        if not wants_shapes and frame.source.size == key.crop.size:  # no finer detail exists
            return key
        return self._source.renew(key, frame, in_place=self._flow.in_place)

    def _render(
        self, key: Keyframe, frames: Sequence[BufferedFrame], t: int, propagated: Propagated, frame: UnpastedFrame
    ) -> UnpastedFrame:
        """The frame with the keyframe's texture in its gap, in the frame's own light."""
        source, flow, in_place = frame.source, self._flow.followed, self._flow.in_place
        unseen = 1 - propagated.known
        colours, invented, blur = _read_keyframe(key, flow, unseen > 0)
        # Along a flow the keyframe can go astray, so there the method's own fill sets the broad colours.
        gain = gain_to(frame.image, colours, propagated.known if in_place else torch.ones_like(unseen))
        real = (1 - invented).clamp(0, 1) ** REAL_POWER
        shown = real + self._shapes * (1 - real)
        relit, gain_in_gap = (colours + DARK) * gain - DARK, gain[:, frame.gap]
        image = torch.lerp(frame.image, relit, unseen * shown)
        grain = self._grain.for_frame(frames, t) if in_place else None

        all_from_keyframe = flow is None and not propagated.layers and self._shapes == 1
        if source.size == source.mask.size:
            noise = torch.from_numpy(grain(source.size)).movedim(-1, 0) / source.crop.peak if grain else 0
            to_paste = partial(paste, source, image + unseen * noise)
        elif all_from_keyframe and (gain_in_gap - (usual := gain_in_gap.mean().item())).abs().max() < SAME_LIGHT:
            to_paste = partial(paste_relit, source, key.crop, usual, relit - usual * colours, grain)
        else:
            strength = unseen * gain.mean(0) * (DETAIL_ONLY_STRENGTH + (1 - DETAIL_ONLY_STRENGTH) * shown)
            layer = _keyframe_layer(key, flow, sphere.soften(unseen) > 0, colours, strength, grain)
            to_paste = partial(paste, source, image, [*_detail_layers(frames, t, propagated), layer])
        return UnpastedFrame(source, image, invented * unseen, blur * unseen, frame.gap, to_paste)


def _read_keyframe(key: Keyframe, flow: Tensor | None, sharp: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its image, invented share and blur, warped by the flow if there is one. The pixels `sharp` are bicubic."""
    if flow is None:
        return key.image, key.invented, key.blur
    ends = destinations(sphere.resize(flow, size_of(sharp)))
    warped = sphere.sample(torch.cat([key.image, key.invented[None], key.blur[None]]), ends)
    warped[:3, sharp] = sphere.sample(key.image, ends[sharp], "bicubic")
    return warped[:3], warped[3], warped[4]


def _keyframe_layer(
    key: Keyframe, flow: Tensor | None, region: Tensor, colours: Tensor, strength: Tensor, grain: Noise | None
) -> Layer:
    """The keyframe as a source of full-size detail for a region (h, w), whose small `colours` (3, h, w) it gave."""
    pixels = region.flatten().nonzero()[:, 0]
    directions = centres_and_edges(size_of(region), pixels)
    if flow is not None:
        directions = directions + sphere.sample(flow, directions).movedim(0, -1)
    weight = strength.flatten()[pixels]
    sources = Sources(
        pixels, torch.ones_like(pixels), torch.zeros_like(weight), directions, colours.flatten(1)[:, pixels]
    )
    return Layer(sources, weight, lambda _: key.crop, grain)
