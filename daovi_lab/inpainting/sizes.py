"""Between a frame as stored and the smaller size at which methods work."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import masks, media, sphere
from ..media import Frame, Hole
from ..sphere import Size, size_of
from .shot import Patch, Sources

_BLOCK = 1 << 17  # pixels enlarged at a time, which bounds memory
_FAINT = 0.03  # a source with less weight than this is not worth reading at full size


def working_size(size: Size, max_width: int) -> Size:
    """`size` if it is narrow enough, or else a 2:1 size that is about a whole fraction of its width."""
    if size[1] <= max_width:
        return size
    height = size[1] // math.ceil(size[1] / max_width) // 4 * 2
    return height, 2 * height


def blank(frame: Frame, hole: Hole) -> Frame:
    """A copy of a frame with an opaque black hole. Every frame passes through here before a method sees it."""
    blanked = cv2.copyTo(frame, (~hole).view(np.uint8), np.zeros_like(frame, order="C"))
    if frame.shape[2] == 4:
        blanked[hole, 3] = np.iinfo(frame.dtype).max
    return blanked


def shrink(frame: Frame, hole: Hole, size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """A blanked frame (3, h, w) and its hole (h, w) at the working size.

    Both that and `frame` itself get a smooth fill, because interpolation reads a little into a hole.
    """
    small_hole = torch.from_numpy(masks.fit(hole, size).copy()).to(device)
    small = media.to_tensor(cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)).to(device)
    if not small_hole.any():
        return small, small_hole
    small = sphere.fill_smoothly(small, ~small_hole[None])
    if size != hole.shape:
        rough = media.to_frames(small, frame.dtype)
        if frame.shape[2] == 4:
            rough = cv2.cvtColor(rough, cv2.COLOR_RGB2RGBA)
        cv2.copyTo(cv2.resize(rough, hole.shape[::-1]), hole.view(np.uint8), frame)
    return small, small_hole


def paste(frame: Frame, hole: Hole, finished: Tensor, patch: Patch, neighbour: Callable[[int], Frame]) -> Frame:
    """A copy of a stored frame with its hole taken from `finished` (3, h, w), the completed `patch`.

    Where the frame is larger, the patch's sources give back the fine detail, straight from the stored
    frames `neighbour(frames_away)`.
    """
    result, finished = frame.copy(), finished.cpu()
    if size_of(finished) == hole.shape:
        np.copyto(result[..., :3], media.to_frames(finished, frame.dtype), where=hole[..., None])
        return result
    enlargers = [_Detail(*layer, finished) for layer in patch.layers if (layer[1].abs() > _FAINT).any()]
    images = torch.cat([finished, *(detail.coarse for detail in enlargers)])
    (height, width), (rows, columns) = hole.shape, size_of(finished)
    for pixels in torch.from_numpy(np.flatnonzero(hole)).split(_BLOCK):
        # A pixel's place in the working frame, from its corner: the whole part is its cell.
        x, y = (pixels % width + 0.5) * (columns / width), (pixels // width + 0.5) * (rows / height)
        lonlat = sphere.pixel_to_lonlat(sphere.vectors(x, y) - 0.5, (rows, columns))
        colours, *coarse = sphere.sample_lonlat(images, lonlat).split(3)
        for detail, blurred in zip(enlargers, coarse, strict=True):
            detail.add_to(colours, blurred, x, y, neighbour)
        result.reshape(height * width, -1)[pixels.numpy(), :3] = media.to_frames(colours[:, None], frame.dtype)[0]
    return result


class _Detail:
    """The fine detail that one layer of a patch can give."""

    def __init__(self, sources: Sources, weight: Tensor, finished: Tensor) -> None:
        found = (sources.frames_away != 0).cpu()
        pixels, self.columns = sources.pixels.cpu()[found], finished.shape[-1]
        self.coarse = finished.flatten(1).index_copy(1, pixels, sources.colours.cpu()[:, found]).view_as(finished)
        weight = weight.cpu()[found]
        rows = torch.arange(len(pixels)).where(weight.abs() > _FAINT, -1)
        self.index = torch.full((finished[0].numel(),), -1).index_copy(0, pixels, rows)
        self.frames_away = sources.frames_away.cpu()[found].to(torch.int16)
        centre, east, south = sources.directions.cpu()[:, found].mT
        self.table = torch.cat([centre, 2 * (east - centre), 2 * (south - centre), weight[None]])

    def add_to(self, colours: Tensor, blurred: Tensor, x: Tensor, y: Tensor, neighbour: Callable[[int], Frame]) -> None:
        """Sharpen `colours` (3, N) at the places (x, y), where this layer at the working size gives `blurred`."""
        index = self.index[y.long() * self.columns + x.long()]
        served = (index >= 0).nonzero()[:, 0]
        frames_away = self.frames_away[index[served]].numpy()
        order = np.argsort(frames_away, kind="stable")
        if not len(order):
            return
        served = served[order]
        centre, east, south, weight = self.table.index_select(1, index[served]).split(3)
        directions = centre + (x[served] % 1 - 0.5) * east + (y[served] % 1 - 0.5) * south
        places = sphere.direction_to_pixel(directions.T, neighbour(0).shape[:2]).numpy()
        distinct, starts = np.unique(frames_away[order], return_index=True)
        groups = zip(distinct.tolist(), np.split(places, starts[1:]), strict=True)
        sharp = torch.cat([read_stored(neighbour(away), group) for away, group in groups], 1)
        colours.index_add_(1, served, weight * (sharp - blurred.index_select(1, served)))


def read_stored(frame: Frame, places: NDArray[Any]) -> Tensor:
    """Bicubic colours (3, N) of a stored frame at pixel positions (N, 2).

    `sphere.sample` would first turn the whole frame into floats. This wraps at the seam too, but
    takes the second row for the last two before a pole.
    """
    count, width = len(places), 1024  # OpenCV takes a grid, of under 32,768 a side
    grid = np.zeros((2, math.ceil(count / width) * width), np.float32)
    grid[0, :count], grid[1, :count] = places[:, 0], places[:, 1].clip(1, len(frame) - 2)
    x, y = grid.reshape(2, -1, width)
    return media.to_tensor(cv2.remap(frame, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)).flatten(1)[:, :count]
