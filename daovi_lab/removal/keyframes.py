"""Keyframes: finished frames from which later frames read the texture of their gaps.

A gap is the part of a hole that no frame within reach shows. The keyframe is the frame before the gap opened, so it
remembers real background. Only what that lacks is searched for in the rest of the shot, or else invented.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media
from ..media import Edit, Picture
from .frames import BufferedFrame, CroppedMask, Frames, RowCrop
from .inpainter import StillInpainter
from .invent import invent
from .plate import aligned
from .quilting import SEARCH_SIDE
from .still import copy_region, gain_to, search_background

LEAST_GAP = 6  # pixels of the working size; a smaller gap keeps its smooth fill
FADE = 8  # frames over which a fresh texture replaces a blurred one
# Each keyframe of a moving camera resamples a texture. Its `blur` is the number of those resamplings.
MAX_BLUR = 4.0  # beyond this it is invented anew
SMOOTH_FILL_BLUR = 2 * MAX_BLUR
NEW_TEXTURE_BLUR = 0.2
REAL_BLUR = 0.1  # up to this a pixel is real background, which is never replaced
BLURRED_SHARE = 0.3  # of the gap: under a moving camera, less than this is not worth inventing anew


class SharedTexture:
    """The texture that was invented last for one eye of a stereo clip. The other eye must see the same."""

    def __init__(self) -> None:
        self._by_frame: dict[int, tuple[RowCrop, CroppedMask]] = {}

    def put(self, frame: BufferedFrame, crop: RowCrop) -> None:
        self._by_frame = {frame.index: (crop, frame.mask)}

    def take(self, frame: BufferedFrame) -> RowCrop | None:
        """The texture, if it was invented for the same moment and the same hole."""
        crop, mask = self._by_frame.pop(frame.index, (None, None))
        return crop if mask and frame.mask.same_as(mask) else None


@dataclass(frozen=True)
class JobContext:
    """What a whole job knows beyond the stream of one eye's frames."""

    again: Callable[[int], Frames] | None = None  # the stream anew, from a frame on
    plate: Picture | None = None  # the same view without the object
    inpainter: StillInpainter | None = None  # invents texture in place of quilting
    search_side: int = SEARCH_SIDE  # of the copy in which quilting finds its patches
    before: Picture | None = None  # the finished frame before the first to do, when a job is resumed
    steady: bool = False  # every frame has the same hole
    eye: int = 0
    eyes: int = 1
    shared: SharedTexture = field(default_factory=SharedTexture)  # by the contexts of both eyes


@dataclass(frozen=True)
class UnpastedFrame:
    """A frame whose fill is decided at the working size. Calling `paste` gives its hole at full size."""

    source: BufferedFrame
    image: Tensor  # (3, h, w)
    invented: Tensor  # (h, w): the share of each pixel that no frame saw
    blur: Tensor  # (h, w)
    gap: Tensor  # (h, w)
    paste: Callable[[], Edit]

    @property
    def invented_share(self) -> float:
        """The share of the hole that no frame saw."""
        hole = self.source.mask.small
        area = masks.coverage(hole)
        return masks.coverage((self.invented > 0.5).numpy() & hole) / area if area else 0.0

    @property
    def least_gap(self) -> int:
        """`LEAST_GAP`, or the whole hole if that is smaller."""
        return min(LEAST_GAP, int(self.source.mask.small.sum()))


@dataclass(frozen=True)
class Keyframe:
    crop: RowCrop  # at full size
    image: Tensor  # (3, h, w)
    invented: Tensor  # (h, w)
    blur: Tensor  # (h, w)
    gap: Tensor  # (h, w): where it has been given texture
    fading: "Keyframe | None" = None  # the same frame with the blurred texture, which is fading out

    @classmethod
    def of_plate(cls, plate: Picture, frame: UnpastedFrame) -> "Keyframe":
        """From a photo of the same view without the object."""
        crop, zeros = aligned(plate, frame.source), torch.zeros_like(frame.blur)
        return cls(crop, media.to_tensor(media.Pixels(crop.pixels).small(frame.source.size)), zeros, zeros, frame.gap)

    @classmethod
    def of_resumed(cls, written: Picture, frame: UnpastedFrame) -> "Keyframe":
        """From the last frame that an interrupted job wrote, so that its texture goes on."""
        crop = RowCrop.of(written, frame.source.rows)
        return cls(crop, _with_hole_from(crop, frame), frame.invented, torch.zeros_like(frame.blur), frame.gap)

    def after(self, frames: int) -> "Keyframe":
        """As it shows so many frames later, when the blurred texture has partly faded out."""
        if self.fading is None or frames >= FADE:
            return self
        share = frames / FADE
        pixels = cv2.addWeighted(self.crop.pixels, share, self.fading.crop.pixels, 1 - share, 0)
        image = torch.lerp(self.fading.image, self.image, share)
        return replace(self, crop=replace(self.crop, pixels=pixels), image=image, fading=None)


def make_keyframe(frame: UnpastedFrame, old: Keyframe | None, *, in_place: bool) -> Keyframe:
    """A finished frame as the keyframe after `old`. `in_place` says that the texture does not follow the flow."""
    crop = frame.source.crop.edited(frame.paste())
    if old and in_place:  # or grain and blur would pile up, keyframe after keyframe
        copy_region(crop, old.crop, old.gap & frame.gap, gain_to(frame.image, old.image, frame.gap.float()))
    blur = frame.blur if in_place else torch.where(frame.blur > REAL_BLUR, frame.blur + 1, frame.blur)
    return Keyframe(crop, frame.image, frame.invented, blur, frame.gap)


class TextureSource:
    """Gives the keyframes of one shot new texture: real background from far ahead if there is any, or else invented."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._searched = False  # the search reads the rest of the shot, so it runs once

    def renew(self, key: Keyframe, frame: UnpastedFrame, *, in_place: bool) -> Keyframe:
        """The keyframe of `frame` with its smooth or blurred pixels replaced, if there are enough of them."""
        source = frame.source
        blurred = (key.blur > MAX_BLUR) & source.hole
        if blurred.sum() < frame.least_gap or (not in_place and blurred.sum() < BLURRED_SHARE * frame.gap.sum()):
            return key

        crop = replace(key.crop, pixels=key.crop.pixels.copy())
        invented, blur = key.invented, key.blur.masked_fill(blurred, NEW_TEXTURE_BLUR)
        if self._context.again and not self._context.steady and in_place and not self._searched:
            self._searched = True
            for found in search_background(crop, source, blurred, self._context.again(source.index + 1)):
                invented, blur, blurred = invented.masked_fill(found, 0), blur.masked_fill(found, 0), blurred & ~found
        self._invent(crop, blurred, frame)
        return Keyframe(crop, _with_hole_from(crop, frame), invented, blur, key.gap, fading=key)

    def _invent(self, crop: RowCrop, region: Tensor, frame: UnpastedFrame) -> None:
        context = self._context
        first_eyes = context.shared.take(frame.source)
        if first_eyes and context.eye > 0:
            copy_region(crop, first_eyes, region)
        elif region.any():
            invent(crop, region.numpy(), frame.image, context.inpainter, context.search_side)
            if context.eye < context.eyes - 1:
                context.shared.put(frame.source, crop)


def _with_hole_from(crop: RowCrop, frame: UnpastedFrame) -> Tensor:
    """A frame's image (3, h, w), with its hole downsampled from a crop of the same frame."""
    whole = np.zeros((*crop.size, 3), crop.pixels.dtype)
    whole[crop.top : crop.rows.stop] = crop.pixels[..., :3]
    small = media.to_tensor(media.Pixels(whole).small(frame.source.size))
    return small.where(frame.source.hole, frame.image)
