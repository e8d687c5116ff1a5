"""What a camera that stands still allows: telling so without flow, its background, and a search of the whole shot."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import masks, media, sphere
from ..media import Frame
from ..motion import LEVEL, brightness, cross_correlation
from ..sphere import size_of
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

# Levels of `mismatch`:
STILL = 0.05  # round the hole, noise and a change of light stay under this
SAME_PLACE = 4 * STILL  # round a gap, in a frame that is long after
SAME_VIEW = 0.35  # over the whole sphere, where people may come and go

BACKGROUND_FRAMES = 7  # whose median is the background
TILE = 8  # pixels of the working size
CLEAR_TEXTURE = 2 * LEVEL
SAME_TILE, LIKE_TILE = 0.9, 0.7  # NCC with the background. A shift of a third of a pixel takes it below the first.
MOST_PASSING = 0.5  # of the textured tiles, which passers-by and their shadows may change in one frame
PASSING_TIME = 0.75  # of the shot: a tile that is changed for longer shows something that flows
MOST_FLOWING = 0.2  # of the tiles round the hole

FIXED_SHARE = 0.4  # a part of a hole is fixed to the camera if this share of it is hidden throughout...
FIXED_FRAMES = 30  # ...this many frames each way
WORTH_TAKING = 0.25  # of what is still missing: each frame that the search takes from leaves a seam
DARK = 0.05  # is added before colours are divided, so that black has a gain too
STRAY_LIGHT = 0.15  # a change of light this far from the usual one is probably something passing by


def high_pass(image: Tensor) -> Tensor:
    """The fine detail (H, W) of a frame (3, H, W)."""
    grey = brightness(image)
    return grey - sphere.soften(grey, 2)


def mismatch(first: Tensor, second: Tensor, weight: Tensor) -> float:
    """1 − NCC of two frames' `high_pass` (H, W). It is near 0 if they have no detail."""
    return 1 - cross_correlation(first, second, weight, LEVEL / 2).item()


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
    """Whether the frames have one hole, past which only passers-by move. Then none shows what another hides.

    Each tile of each frame is compared with the background. A passer-by changes some tiles for a while. A camera that
    moves changes most tiles, and a road or water beside the hole changes the same tiles all the time.
    """
    first = frames[0]
    if not all(frame.mask and frame.mask.same_as(first.mask) for frame in frames):
        return False
    clear = clear_of(first.hole)
    background = torch.stack([high_pass(frame.image) for frame in _spread(frames)]).median(0).values * clear
    area, background_energy = _tiles(_by_area(clear)), _tiles(background**2) + (LEVEL / 2) ** 2
    same, changed = torch.zeros(2, *area.shape)  # the share of the time that each tile shows texture like that
    for frame in frames:
        detail = high_pass(frame.image) * clear
        product, energy = _tiles(torch.stack([detail * background, detail**2]))
        correlation = (product + (LEVEL / 2) ** 2) / ((energy + (LEVEL / 2) ** 2) * background_energy).sqrt()
        textured = energy > min(CLEAR_TEXTURE**2, energy.quantile(0.8))  # a blank tile shows only grain
        if (area * textured * (correlation < SAME_TILE)).sum() > MOST_PASSING * (area * textured).sum():
            return False
        same += (textured & (correlation > LIKE_TILE)) / len(frames)
        changed += (textured & (correlation <= LIKE_TILE)) / len(frames)
    near = _tiles(closeness(first.hole) * clear)
    flowing, standing = (near * (changed > PASSING_TIME)).sum(), (near * (same > 1 - PASSING_TIME)).sum()
    return bool(flowing <= MOST_FLOWING * (flowing + standing))


def _tiles(field: Tensor) -> Tensor:
    """The mean of each tile of (..., H, W)."""
    return F.avg_pool2d(field[None], TILE, ceil_mode=True)[0]


def _spread(frames: Sequence[BufferedFrame]) -> list[BufferedFrame]:
    """`BACKGROUND_FRAMES` of them, at even steps from the first to the last."""
    return [frames[t] for t in np.unique(np.linspace(0, len(frames) - 1, BACKGROUND_FRAMES).round().astype(int))]


def still_background(frames: Sequence[BufferedFrame], t: int) -> BufferedFrame:
    """Frame `t` of a shot that `stands_still`, as the median over time: with no passers-by, and with less grain."""
    frame = frames[t]
    chosen = _spread([other for other in frames[t:] if other.rows == frame.rows])
    small = _median([other.blanked for other in chosen if other.blanked is not None])
    return BufferedFrame(frame.index, frame.mask, frame.rows, small, lambda: _median([f.crop.pixels for f in chosen]))


def _median(pictures: list[Frame]) -> Frame:
    """By a bubble sort of whole pictures, which for so few is many times as fast as `np.median`."""
    lower, upper = (len(pictures) - 1) // 2, len(pictures) // 2
    for last in reversed(range(lower, len(pictures))):
        for i in range(last):
            pictures[i : i + 2] = np.minimum(*pictures[i : i + 2]), np.maximum(*pictures[i : i + 2])
    return cv2.addWeighted(pictures[lower], 0.5, pictures[upper], 0.5, 0)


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
