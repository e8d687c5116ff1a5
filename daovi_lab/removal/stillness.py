"""Tell whether the camera stands still, which needs no flow."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import sphere
from ..motion import LEVEL, brightness
from ..sphere import size_of
from .slots import Slot

STILL = 0.05  # a `mismatch` round the hole that noise and a change of light stay under
SAME_VIEW = 0.35  # over the whole sphere, where people may come and go
STAYING, SPAN = 0.4, 30  # the share of a part of a hole that is hidden throughout so many frames each way


def details(image: Tensor) -> Tensor:
    """The fine detail (H, W) of a frame (3, H, W)."""
    grey = brightness(image)
    return grey - sphere.soften(grey, 2)


def mismatch(first: Tensor, second: Tensor, weight: Tensor) -> float:
    """One less the correlation of two frames' `details` (H, W); near 0 if they have none."""
    products = torch.stack([first * second, first * first, second * second])
    ab, aa, bb = (products * weight).sum((1, 2)) / weight.sum().clamp_min(1e-12) + (LEVEL / 2) ** 2
    return 1 - float(ab / (aa * bb).sqrt())


def nearness(region: Tensor) -> Tensor:
    """A weight (H, W) that falls with the square of the distance from a region (H, W)."""
    size = size_of(region)
    near = sphere.resize(sphere.shepard_filter(sphere.resize(region, sphere.coarse_size(size))), size)
    return near.clamp_min(0) * sphere.area_weights(size[0], region.device)


def in_view(*holes: Tensor) -> Tensor:
    """A weight (H, W): the area of the pixels whose `details` none of the holes affects."""
    clear = sphere.soften(torch.stack(holes).any(0).float(), 2) == 0
    return clear * sphere.area_weights(len(clear), clear.device)


def stays_put(first: Slot, second: Slot, region: Tensor) -> bool:
    """Whether two prepared frames are the same round a region (H, W)."""
    (one, hole), (other, its_hole) = first.prepared(), second.prepared()
    return mismatch(details(one), details(other), nearness(region) * (in_view(hole, its_hole) > 0)) < STILL


def rides_along(region: Tensor, slots: Sequence[Slot], t: int) -> bool:
    """Whether most of a region (h, w) lies in parts of the hole that stay in place, as a rig and its bearer do."""
    hole, near = slots[t].outline.small, slots[max(t - SPAN, 0) : t + SPAN + 1]
    core = np.logical_and.reduce([slot.outline.small for slot in (*near[::4], near[-1])])
    count, parts = cv2.connectedComponents(hole.view(np.uint8))
    stays = np.bincount(parts[core], minlength=count) > STAYING * np.bincount(parts[hole], minlength=count)
    return bool(stays[parts[region.cpu().numpy()]].mean() > 0.5)


def stands_still(slots: Sequence[Slot]) -> bool:
    """Whether prepared frames have one hole, round which nothing moves. Then none shows what another hides."""
    if not all(slot.outline and slot.outline.same_as(slots[0].outline) for slot in slots):
        return False
    image, hole = slots[0].prepared()
    first, everywhere = details(image), in_view(hole)
    near = nearness(hole) * (everywhere > 0)
    others = (details(slot.prepared()[0]) for slot in slots[:0:-1])
    return all(mismatch(first, each, near) < STILL and mismatch(first, each, everywhere) < SAME_VIEW for each in others)
