"""Masks as pictures: read however they were saved, and written as PNG."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from ..media import Footage, Frame, Hole, to_eight_bits, write_footage
from ..sphere import Size

DARK = 32  # levels up to here are labels if nothing is brighter, and noise otherwise


def hole_in(picture: Frame, *, lossy: bool) -> Hole:
    """The pixels (H, W) that are white, coloured or labelled, and not black or transparent."""
    level = np.maximum(np.maximum(picture[..., 0], picture[..., 1]), picture[..., 2])
    if level.max() > 255:
        level = to_eight_bits(level)
    if picture.shape[2] == 4:
        opaque = to_eight_bits(picture[..., 3]) > DARK
        if not opaque.all():
            level = level * opaque
            if level.max() <= DARK:  # dark strokes on a clear layer
                return opaque
    peak = int(level.max())
    if lossy:
        return level > max(peak // 2, DARK)
    return level > (DARK if peak > DARK else 0)


def write_masks(holes: Iterable[Hole], folder: Path, like: Footage) -> None:
    """Write the hole of each frame of `like` in white on black, to a folder that `check_output` has passed."""
    write_footage(((cv2.cvtColor(hole * np.uint8(255), cv2.COLOR_GRAY2RGB), hole) for hole in holes), folder, like)


def fit(hole: Hole, size: Size) -> Hole:
    """A hole at another size. Shrinking keeps every pixel that it touches, so that no thin part is lost."""
    if hole.shape == size:
        return hole
    if hole.shape[0] >= size[0] and hole.shape[1] >= size[1]:
        return _any_in_cells(np.ascontiguousarray(_any_in_cells(hole, size[0]).T), size[1]).T.copy()
    return cv2.resize(hole * np.uint8(255), size[::-1], interpolation=cv2.INTER_LINEAR) > 127


def _any_in_cells(hole: Hole, cells: int) -> Hole:
    """For each of so many equal bands of rows, whether any row that it touches is true."""
    edges = np.arange(cells + 1) * len(hole)
    first, last = edges[:-1] // cells, (edges[1:] - 1) // cells
    found = hole[first]
    for step in range(1, int((last - first).max()) + 1):
        found |= hole[np.minimum(first + step, last)]
    return found
