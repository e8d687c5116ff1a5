"""Work on the pixels near holes alone: pick them out of a batch of frames, put them back, and sample between them.

Everything here is on the CPU, where NumPy and OpenCV do some of these steps several times as fast as torch.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import sphere
from ..sphere import Interpolation

_MARGIN = 2  # pixels that bicubic interpolation reads past an edge
_LONGEST_ROW = 32_000  # of positions that `cv2.remap` takes
_HALF = torch.tensor(0.5)


def indices_of(mask: Tensor | NDArray[np.bool_]) -> Tensor:
    """The indices (N,) of the true values in the flattened mask."""
    return torch.from_numpy(np.flatnonzero(np.asarray(mask)))


@dataclass(frozen=True)
class Scattered:
    """N pixels of a batch of frames."""

    indices: Tensor  # (N,): into the flattened (B, H, W)

    def read(self, field: Tensor) -> Tensor:
        """A field (..., B, H, W) at these pixels: (..., N)."""
        return field.flatten(-3).index_select(-1, self.indices)

    def written(self, values: Tensor, onto: Tensor) -> Tensor:
        """A copy of the field `onto` (..., B, H, W), with `values` (..., N) at these pixels."""
        field = onto.clone(memory_format=torch.contiguous_format)
        field.flatten(-3).scatter_(-1, self.indices.expand_as(values), values)
        return field


def sample_frames(frames: Tensor, which: Tensor, lonlat: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (C, B, H, W) at angles (N, 2), each in its own frame `which` (N,): (C, N)."""
    channels, count, height, _ = frames.shape
    # Padded frames lie one below another in memory, so they can be read as one tall picture.
    tall = sphere.pad(frames, _MARGIN).flatten(1, 2)
    lon, lat = lonlat.unbind(-1)
    scale = height / (height + 2 * _MARGIN)
    lat = (lat * scale - (which - (count - 1) / 2) * math.pi) * (tall.shape[1] / (tall.shape[1] - 2 * _MARGIN) / count)
    places = sphere.vectors(lon, lat)[None, None]
    return sphere.sample_padded(tall[None], places, _MARGIN, mode).view(channels, -1)


def as_table(field: Tensor) -> NDArray[Any]:
    """A panorama (C, H, W) in the layout that `Lookup` reads: padded, and with its channels last."""
    return cv2.merge(list(sphere.pad(field, 1).numpy()))


class Lookup:
    """Reads tables in N directions, five times as fast as `sphere.sample`.

    OpenCV's arctangent is off by up to 0.01°. That is nothing to a mask or a smooth flow, but too much for colours.
    """

    def __init__(self, vectors: Tensor) -> None:
        """From vectors (N, 4) of any length, with N above 0. The fourth component is not used."""
        x, y, z, _ = cv2.split((-vectors).numpy()[None])
        radius, from_seam = cv2.cartToPolar(z, x)
        self._from_seam, self._from_zenith = torch.from_numpy(from_seam), torch.from_numpy(cv2.phase(y, radius))

    def read(self, table: NDArray[Any], every: int = 1) -> Tensor:
        """The bilinear values (N, C) of a panorama `as_table`, or (N,) of one channel. `every` skips directions."""
        height, width = (side - 2 for side in table.shape[:2])
        # The padding moves every pixel by one, and a pixel's centre is half a pixel in.
        x = torch.add(_HALF, self._from_seam[:, ::every], alpha=width / math.tau).numpy()
        y = torch.add(_HALF, self._from_zenith[:, ::every], alpha=height / math.pi).numpy()
        values = np.empty((1, x.size, *table.shape[2:]), np.float32)
        for first in range(0, x.size, _LONGEST_ROW):
            part = slice(first, first + _LONGEST_ROW)
            cv2.remap(table, x[:, part], y[:, part], cv2.INTER_LINEAR, values[:, part])
        return torch.from_numpy(values[0])
