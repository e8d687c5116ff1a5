"""Fill what rides with a travelling camera, such as its bearer, with the ground that other frames saw.

This stage comes before the rest of the pipeline. It paints the ground into the frames and shrinks their holes. Where
nothing is left of a hole, no flow is measured at all. A ceiling is treated as the ground is.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, islice

import cv2
import numpy as np
import torch

from .. import masks, media, sphere
from .._support.threads import MAX_WORKERS, parallel_map, while_wanted
from ..media import Edit, Frame, Hole, Picture, Pixels
from ..motion.ground import Array
from ..sphere import Size
from .frames import CroppedMask, Finished, Frames, as_picture
from .mosaic import DARK, read, read_pixels, to_chart, transformed
from .still import STILL, clear_of, closeness, high_pass, mismatch
from .survey import Placed, Survey, blanked_at

POLES = (np.array([0.0, 1.0, 0.0]), np.array([0.0, -1.0, 0.0]))  # down and up
GLANCE = 12  # frames, over which a hole must stay in place while its surroundings move
NEAR_POLE = 50.0  # degrees
STAYS = 0.8  # the share of the hole there that must stay hidden
FRAMES_BACK = 150  # at which a survey begins
SMALL = (120, 240)  # the size at which light and coverage are judged
STRAY_LIGHT = 0.06  # a change of light this far from the usual one is probably not on the ground
GRID_ROWS = 240  # of the grid on which places in a mosaic are computed exactly; they are interpolated between

Again = Callable[[int], Frames]  # the stream anew, from a frame on


@dataclass(frozen=True)
class Patch:
    """The ground in one frame's hole, decided but not yet drawn at full size."""

    mask: CroppedMask
    mosaics: Sequence[Placed]
    gain: Array  # (h, w, 3), at the `SMALL` size
    covered: Hole  # (h, w): where the mosaics know the ground
    channels: int

    @classmethod
    def of(cls, picture: Picture, hole: Hole, mask: CroppedMask, mosaics: Sequence[Placed]) -> "Patch":
        rays = sphere.pixel_directions(SMALL).movedim(-1, 0).numpy()
        reads = [read(each.mosaic.coarse, to_chart(transformed(each.homography, rays))) for each in mosaics]
        covered = np.logical_and.reduce([each[..., 3] > 0.5 for each in reads])
        small = blanked_at(picture, hole, SMALL)
        real = media.to_tensor(small[..., :3])
        ground = torch.from_numpy(np.mean(reads, 0)[..., :3]).movedim(-1, 0)
        ring = torch.from_numpy(covered) & clear_of(torch.from_numpy(mask.small))
        return cls(
            mask, mosaics, _gain(real, ground, ring).movedim(0, -1).contiguous().numpy(), covered, small.shape[2]
        )

    def rest(self, hole: Hole) -> Hole:
        """What it leaves of the frame's hole (H, W)."""
        if not (self.mask.small & ~self.covered).any():
            return np.broadcast_to(False, hole.shape)
        return hole & ~masks.fit(self.covered, self.mask.size)

    def draw(self) -> Edit:
        """The rows of the whole hole. What is not `covered` is meaningless."""
        mask, (height, width) = self.mask, self.mask.size
        # The grid has a margin of one cell, as `resize` does not interpolate beyond the outermost cells' centres.
        step = math.ceil(height / GRID_ROWS)
        cells = (math.ceil(len(mask.rows) / step) + 2, math.ceil(width / step) + 2)
        grid = (sphere.pixel_grid(cells) - 0.5) * step - 0.5 + torch.tensor([0, mask.rows.start])
        rays = sphere.pixel_to_direction(grid, mask.size).movedim(-1, 0).numpy()

        def upsampled(field: Array) -> Array:
            return cv2.resize(field, None, fx=step, fy=step)[step : step + len(mask.rows), step : step + width]

        x, y = sphere.direction_to_pixel(torch.from_numpy(rays).movedim(0, -1), SMALL).movedim(-1, 0).numpy()
        gain = cv2.remap(self.gain, x, y.clip(0, SMALL[0] - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        pixels, total = None, 0.0
        for placed in self.mosaics:
            chart, total = placed.mosaic.pixels, total + placed.weight
            x, y = map(upsampled, to_chart(transformed(placed.homography, rays)) * len(chart) - 0.5)
            colours, share = read_pixels(chart, x, y), placed.weight / total
            pixels = colours if pixels is None else cv2.addWeighted(pixels, 1 - share, colours, share, 0)
        assert pixels is not None
        pixels = cv2.multiply(pixels, upsampled(gain), dtype=cv2.CV_8U if pixels.dtype == np.uint8 else cv2.CV_16U)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA) if self.channels == 4 else pixels
        return Edit(mask.rows.start, pixels, mask.where)

    def under(self, rest: Finished) -> Finished:
        """The frame's result, given the result for the `rest` of its hole."""
        edit = self.draw()
        for other in rest.edits:
            media.copy_where(replace(other, top=other.top - edit.top).on(edit.pixels), other.pixels, other.where)
        return Finished((edit,), self.mask.area, rest.invented * rest.area / self.mask.area)


def _gain(real: torch.Tensor, ground: torch.Tensor, ring: torch.Tensor) -> torch.Tensor:
    """The smooth factor (3, h, w) that gives the `ground` the light of the `real` frame on a `ring` (h, w)."""
    if not ring.any():
        return torch.ones_like(real)
    change = ((real + DARK) / (ground.clamp_min(0) + DARK)).log()
    usual = change[:, ring].median(1).values[:, None, None]
    weight = ring / (1 + (change - usual).square().mean(0) / STRAY_LIGHT**2) ** 2
    return sphere.interpolate(change, weight[None], core=4).exp()


@dataclass(frozen=True)
class _Painted:
    """A `Picture` with a patch drawn in. The pipeline reads it only if some hole is left in or next to it."""

    picture: Picture
    patch: Patch

    @property
    def size(self) -> Size:
        return self.picture.size

    @cached_property
    def _pixels(self) -> Pixels:
        return Pixels(media.edited(media.whole(self.picture), [self.patch.draw()]))

    def rows(self, top: int, bottom: int) -> Frame:
        return self._pixels.rows(top, bottom)

    def kept(self, top: int, bottom: int) -> Callable[[], Frame]:
        return self._pixels.kept(top, bottom)

    def small(self, size: Size) -> Frame:
        return self._pixels.small(size)


class _Glance:
    """A frame, small, where its hole is near a pole. Two of them tell at almost no cost whether to survey the plane."""

    def __init__(self, frame: Frame | Picture, hole: Hole, pole: Array) -> None:
        self.hole = torch.from_numpy(masks.fit(hole, SMALL).copy())
        self.near = self.hole & sphere.cap(SMALL, NEAR_POLE, latitude=-90 * pole[1])
        self.detail = None
        if self.near.any():
            self.detail = high_pass(media.to_tensor(blanked_at(as_picture(frame), hole, SMALL)[..., :3]))

    def rides_along(self, other: "_Glance") -> bool:
        """Whether the hole stays in place while the picture round it changes."""
        if self.detail is None or other.detail is None:
            return False
        stays, either = (masks.coverage(part.numpy()) for part in (self.near & other.near, self.near | other.near))
        weight = closeness(self.near) * clear_of(self.hole, other.hole)
        return stays > STAYS * either and mismatch(self.detail, other.detail, weight) > STILL


class GroundStage:
    """Wrap the pipeline's input in `paint`, and its output in `finish`. The output is of the frames `only`."""

    def __init__(self, again: Again, pole: Array, only: range) -> None:
        self._again, self._pole, self._only = again, pole, only
        self._survey: Survey | None = None
        self._patches = deque[Patch | None]()  # of the frames that are in the pipeline

    def paint(self, frames: Frames, first: int) -> Frames:
        """The frames, numbered from `first`, with what the ground leaves of their holes."""
        wanted, glance, patch, mask, last_hole = False, None, None, None, None
        for index, (frame, hole) in enumerate(while_wanted(frames), first):
            if (index - first) % GLANCE == 0:
                other, glance = glance, _Glance(frame, hole, self._pole)
                if other is None and glance.near.any():  # at the start, look ahead instead
                    other = _Glance(*deque(islice(self._again(index), GLANCE), 1)[0], self._pole)
                wanted = patch is not None or (other is not None and glance.rides_along(other))
            picture, patch = as_picture(frame), None
            if wanted and hole.any() and (mosaics := self._mosaics_for(index)):
                if mask is None or hole is not last_hole:
                    mask, last_hole = CroppedMask(hole, SMALL), hole
                patch = Patch.of(picture, hole, mask, mosaics)
            if index in self._only:
                self._patches.append(patch)
            yield (_Painted(picture, patch), patch.rest(hole)) if patch else (picture, hole)

    def finish(self, results: Iterator[Finished]) -> Iterator[Finished]:
        def whole(pair: tuple[Finished, Patch | None]) -> Finished:
            return pair[1].under(pair[0]) if pair[1] else pair[0]

        for batch in batched(results, MAX_WORKERS // 2, strict=False):
            yield from parallel_map(whole, [(rest, self._patches.popleft()) for rest in batch])

    def _mosaics_for(self, index: int) -> list[Placed]:
        start = max(index - FRAMES_BACK, 0)
        if self._survey is None or self._survey.reached < start:
            self._survey = Survey(self._again(start), start, self._pole)
        return self._survey.mosaics_for(index)
