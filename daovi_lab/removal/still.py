"""What a camera that stands still allows: telling so without flow, a search of the whole shot, and film grain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from ..media import Frame, Hole
from ..motion import LEVEL, brightness, cross_correlation
from ..sphere import Size, size_of
from .frames import (
    BufferedFrame,
    Frames,
    RowCrop,
    overlap,
    painted_over,
    small_and_blanked,
    smoothly_filled,
    with_cropped_masks,
)
from .paste import Noise

# Levels of `mismatch`:
STILL = 0.05  # round the hole, noise and a change of light stay under this
SAME_PLACE = 4 * STILL  # round a gap, in a frame that is long after
SAME_VIEW = 0.35  # over the whole sphere, where people may come and go

FIXED_SHARE = 0.4  # a part of a hole is fixed to the camera if this share of it is hidden throughout...
FIXED_FRAMES = 30  # ...this many frames each way
WORTH_TAKING = 0.25  # of what is still missing: each frame that the search takes from leaves a seam
DARK = 0.05  # is added before colours are divided, so that black has a gain too
STRAY_LIGHT = 0.15  # a change of light this far from the usual one is probably something passing by
FAINTEST_GRAIN = 0.3 / 255
STRONGEST_GRAIN = 16 / 255  # a larger change is not grain
GRAIN_SAMPLES = 30  # the fewest pixels from which grain is measured


def high_pass(image: Tensor) -> Tensor:
    """The fine detail (H, W) of a frame (3, H, W)."""
    grey = brightness(image)
    return grey - sphere.soften(grey, 2)


def mismatch(first: Tensor, second: Tensor, weight: Tensor) -> float:
    """1 − NCC of two frames' `high_pass` (H, W). It is near 0 if they have no detail."""
    return 1 - cross_correlation(first, second, weight, LEVEL / 2)


def closeness(region: Tensor) -> Tensor:
    """A weight (H, W) that falls with the square of the distance from a region (H, W)."""
    size = size_of(region)
    near = sphere.resize(sphere.shepard_filter(sphere.resize(region, sphere.coarse_size(size))), size)
    return near.clamp_min(0) * sphere.area_weights(size[0])


def clear_of(*holes: Tensor) -> Tensor:
    """The pixels (H, W) whose `high_pass` none of the holes affects."""
    return sphere.soften(torch.stack(holes).any(0).float(), 2) == 0


def _by_area(region: Tensor) -> Tensor:
    return region * sphere.area_weights(len(region))


def same_around(region: Tensor, first: BufferedFrame, second: BufferedFrame) -> bool:
    """Whether two frames are the same round a region (h, w)."""
    weight = closeness(region) * clear_of(first.hole, second.hole)
    return mismatch(high_pass(first.image), high_pass(second.image), weight) < STILL


def stands_still(frames: Sequence[BufferedFrame]) -> bool:
    """Whether the frames have one hole, round which nothing moves. Then none shows what another hides."""
    first = frames[0]
    if not all(frame.mask and frame.mask.same_as(first.mask) for frame in frames):
        return False
    detail, clear = high_pass(first.image), clear_of(first.hole)
    near, everywhere = closeness(first.hole) * clear, _by_area(clear)
    others = (high_pass(frame.image) for frame in frames[:0:-1])  # the last is the likeliest to differ
    return all(
        mismatch(detail, each, near) < STILL and mismatch(detail, each, everywhere) < SAME_VIEW for each in others
    )


def fixed_to_camera(region: Tensor, frames: Sequence[BufferedFrame], t: int) -> bool:
    """Whether most of a region (h, w) of frame `t` lies in parts of its hole that stay in place, as a rig does."""
    hole, nearby = frames[t].mask.small, frames[max(t - FIXED_FRAMES, 0) : t + FIXED_FRAMES + 1]
    always_hidden = np.logical_and.reduce([frame.mask.small for frame in (*nearby[::4], nearby[-1])])
    count, labels = cv2.connectedComponents(hole.view(np.uint8))
    parts = np.asarray(labels, np.int32)
    areas = np.bincount(parts[hole], minlength=count)
    is_fixed = np.bincount(parts[always_hidden], minlength=count) > FIXED_SHARE * areas
    return bool(is_fixed[parts[region.numpy()]].mean() > 0.5)


def gain_to(image: Tensor, other: Tensor, weight: Tensor) -> Tensor:
    """The smooth factor (3, H, W) that gives `other` + `DARK` the light of `image` + `DARK`, judged by `weight`."""
    change = ((image + DARK) / (other + DARK).clamp_min(DARK / 2)).clamp_min(1e-3).log()
    usual = change[:, ::4, ::4].flatten(1).median(1).values[:, None, None]
    weight = weight / (1 + (change - usual).square().mean(0) / STRAY_LIGHT**2)
    return sphere.interpolate(change, weight[None], core=2).exp()


def search_background(crop: RowCrop, frame: BufferedFrame, gap: Tensor, later: Frames) -> Iterator[Tensor]:
    """Write into a frame's `crop` what the `later` frames show of its `gap` (h, w), and yield each part that is found.

    The search goes far beyond the window. It stops at a cut, or when the camera has moved.
    """
    detail, last_mask = high_pass(frame.image), None
    for picture, mask in with_cropped_masks(later, lambda _: frame.size):
        if mask is not last_mask:
            last_mask, other_hole = mask, torch.from_numpy(mask.small)
            clear, shown = clear_of(frame.hole, other_hole), clear_of(other_hole)
        small = small_and_blanked(picture, mask)
        other_detail = high_pass(media.to_tensor(small))
        if mismatch(detail, other_detail, _by_area(clear)) > SAME_VIEW:
            return
        part = shown & gap
        if (
            part.sum() < WORTH_TAKING * gap.sum()
            or mismatch(detail, other_detail, closeness(part) * clear) > SAME_PLACE
        ):
            continue
        other = smoothly_filled(small, mask)
        donor = painted_over(picture.rows(crop.top, crop.rows.stop), crop.rows, mask, other)
        copy_region(crop, donor, part, gain_to(frame.image, other, clear.float()))
        yield part
        gap = gap & ~part
        if not gap.any():
            return


def copy_region(crop: RowCrop, donor: RowCrop, region: Tensor, gain: Tensor | None = None) -> None:
    """Copy the pixels that lie in a `region` (h, w) of the working size, where both crops have them."""
    rows = overlap(crop.rows, donor.rows)
    if not rows:
        return
    colours: Frame = donor.part(rows)[..., :3].astype(np.float32)
    if gain is not None:
        tall = cv2.resize(gain.permute(1, 2, 0).numpy(), (gain.shape[2], crop.height))[rows.start : rows.stop]
        colours = (colours + DARK * crop.peak) * cv2.resize(tall, colours.shape[1::-1]) - DARK * crop.peak
    where = masks.fit(region.numpy(), crop.size)[rows.start : rows.stop, :, None]
    np.copyto(crop.part(rows)[..., :3], colours.clip(0, crop.peak).round(), "unsafe", where)


@dataclass(frozen=True)
class Grain:
    """The sensor's noise, which changes from frame to frame. A fill without it looks frozen."""

    kernel: NDArray[Any]  # (K, 1), which sets its size
    mix: NDArray[Any]  # (3, 3), which sets its strength and colour

    def seeded(self, seed: int) -> Noise:
        random = np.random.default_rng(seed)

        def noise(size: Size) -> NDArray[Any]:
            # Random bytes are the quickest noise. Their mean is 127.5, and their standard deviation 256 / √12.
            white = np.frombuffer(random.bytes(3 * math.prod(size)), np.uint8).reshape(*size, 3)
            mean = 127.5 * self.kernel.sum() ** 2
            blurred = cv2.sepFilter2D(white, cv2.CV_32F, self.kernel, self.kernel, delta=-mean)
            return cv2.transform(blurred, self.mix * math.sqrt(12) / 256)

        return noise


def measure_grain(frame: BufferedFrame, other: BufferedFrame) -> Grain | None:
    """Noise like that by which two frames differ on a ring round the hole: in strength, colour and size."""
    ring = (sphere.soften(frame.hole.float(), 6) > 0) & clear_of(frame.hole, other.hole)
    change = _change_between(frame.crop, other.crop, ring.numpy())
    peak = frame.crop.peak
    if change.shape[1] < GRAIN_SAMPLES:
        return None
    change -= np.median(change, (0, 1))
    largest = abs(change).max((0, 2))
    is_grain = largest <= min(3 * np.percentile(largest, 75) + peak / 255, 3 * STRONGEST_GRAIN * peak)
    change = change[:, is_grain]
    if change.shape[1] < GRAIN_SAMPLES or change.std() < FAINTEST_GRAIN * peak:
        return None
    variances, axes = np.linalg.eigh(np.cov(change.reshape(-1, 3).T) / 2)  # a difference has the grain of both
    above, below = change.mean(-1)
    correlation = float(np.clip((above * below).mean() / max(np.square(above).mean(), 1e-9), 0.01, 0.9))
    kernel = cv2.getGaussianKernel(5, 0.5 / math.sqrt(-math.log(correlation)))
    return Grain(kernel / np.linalg.norm(kernel), axes * np.sqrt(variances.clip(0)))


def _change_between(crop: RowCrop, other: RowCrop, region: Hole) -> NDArray[Any]:
    """The difference (2, N, 3) at the middle of each pixel of a small `region` (h, w), and in the row below that."""
    height, width = crop.size
    row, column = np.nonzero(region)
    row = (2 * row + 1) * height // (2 * region.shape[0])
    column = (2 * column + 1) * width // (2 * region.shape[1])
    common = overlap(crop.rows, other.rows)
    held = (row >= common.start) & (row + 1 < common.stop)
    rows, column = row[held] + np.arange(2)[:, None], column[held]
    return crop.pixels[rows - crop.top, column, :3].astype(np.float32) - other.pixels[rows - other.top, column, :3]


def denoised(crop: RowCrop, others: Sequence[RowCrop]) -> RowCrop:
    """The mean of crops with the same rows, where they differ by no more than grain."""
    mean = crop.pixels.astype(np.float32)
    for other in others:
        alike = cv2.absdiff(other.pixels, crop.pixels) < math.ceil(2 * STRONGEST_GRAIN * crop.peak)
        cv2.accumulate(cv2.copyTo(other.pixels, alike.view(np.uint8), crop.pixels.copy()), mean)
    mean *= 1 / (len(others) + 1)
    return RowCrop(mean.round(out=mean).astype(crop.pixels.dtype), crop.top, crop.height)
