"""Under a still camera, fetch what a frame far beyond the window shows of a gap."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media, sphere
from ..media import Frame
from .sizes import Band, painted_over, shrunk, smoothed
from .slots import Frames, outlined
from .stillness import SAME_VIEW, STILL, details, in_view, mismatch, nearness

WORTH_TAKING = 0.25  # of what is still missing: each frame that is taken leaves a seam
DARK = 0.05  # is added before colours are divided, so that black has a gain too
STRAY = 0.15  # a change of light this far from the usual one is probably something passing by


def gain_to(image: Tensor, other: Tensor, weight: Tensor) -> Tensor:
    """The smooth factor (3, H, W) that gives `other` + `DARK` the light of `image` + `DARK`, judged by `weight`."""
    change = ((image + DARK) / (other + DARK).clamp_min(DARK / 2)).clamp_min(1e-3).log()
    usual = change[:, ::4, ::4].flatten(1).median(1).values[:, None, None]
    weight = weight / (1 + (change - usual).square().mean(0) / STRAY**2)
    return sphere.interpolate(change, weight[None], core=2).exp()


def recall(band: Band, image: Tensor, hole: Tensor, gap: Tensor, later: Frames) -> Iterator[Tensor]:
    """Write into a frame's `band` what the `later` frames show of its `gap` (h, w), and yield each part.

    It stops at a cut, or when the camera has moved. `image` and `hole` are the frame at the working size.
    """
    own, gap, last = details(image), gap.clone(), None
    for picture, outline in outlined(later, lambda _: sphere.size_of(hole)):
        if outline is not last:
            last, hidden = outline, torch.from_numpy(outline.small).to(gap.device)
            clear, shown = in_view(hole, hidden), gap & (in_view(hidden) > 0)
        other = media.to_tensor(small := shrunk(picture, outline)).to(gap.device)
        if mismatch(own, theirs := details(other), clear) > SAME_VIEW:
            return
        part = shown & gap
        if part.sum() < WORTH_TAKING * gap.sum() or mismatch(own, theirs, nearness(part) * (clear > 0)) > 4 * STILL:
            continue
        other = smoothed(small, outline, gap.device)[0]
        donor = painted_over(picture.rows(band.top, band.rows.stop), band.rows, outline, other)
        copy_cells(band, donor, part, gain_to(image, other, (clear > 0).float()))
        yield part
        if not (gap := gap & ~part).any():
            return


def copy_cells(band: Band, donor: Band, cells: Tensor, gain: Tensor | None = None) -> None:
    """Copy the pixels that lie in `cells` (h, w) of the working size, where both bands have them."""
    rows = range(max(band.top, donor.top), min(band.rows.stop, donor.rows.stop))
    if not rows:
        return
    colours: Frame = donor.part(rows)[..., :3].astype(np.float32)
    if gain is not None:
        tall = cv2.resize(gain.permute(1, 2, 0).cpu().numpy(), (gain.shape[2], band.height))[rows.start : rows.stop]
        colours = (colours + DARK * band.peak) * cv2.resize(tall, colours.shape[1::-1]) - DARK * band.peak
    where = masks.fit(cells.cpu().numpy(), band.size)[rows.start : rows.stop, :, None]
    np.copyto(band.part(rows)[..., :3], colours.clip(0, band.peak).round(), "unsafe", where)
