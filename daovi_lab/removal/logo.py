"""Lay a logo over the nadir cap, as it would lie on the floor."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from .. import sphere
from .._support.errors import InputError
from ..media import Edit
from ..media.images import read_image
from ..sphere import Size

SQUARE = 1.2  # a logo whose sides differ by less than this factor counts as square
PIXELS_A_ROW = 2.5  # across the logo, for each row of the cap; a larger one is downsampled so that it does not alias


class Logo:
    """The picture's shorter side spans the cap. Looking straight down from the forward view, it reads upright."""

    def __init__(self, path: Path, nadir: float, size: Size) -> None:
        picture = _premultiplied(path)
        height, width = picture.shape[:2]
        # A square logo fills the cap. A longer one fits inside it, so that no letter is cut off.
        is_square = max(height, width) < SQUARE * min(height, width)
        diameter = max(height, width) if is_square else math.hypot(height, width)  # of the cap, in the logo's pixels
        cap_rows = int(sphere.cap((size[0], 2), nadir)[:, 0].sum())
        self.top = size[0] - cap_rows
        if (scale := PIXELS_A_ROW * cap_rows / diameter) < 1:
            fewer = (max(round(width * scale), 1), max(round(height * scale), 1))
            picture = cv2.resize(picture, fewer, interpolation=cv2.INTER_AREA)

        pixels = sphere.pixel_grid((cap_rows, size[1])) + torch.tensor([0, self.top])
        right, down, forward = sphere.pixel_to_direction(pixels, size).movedim(-1, 0).numpy()
        bend = max(1.0, nadir / 45)  # a flat logo cannot reach the horizon
        radius = np.tan(np.arccos(down.clip(-1, 1)) / bend) / math.tan(math.radians(nadir / bend))  # 1 at the rim
        outwards = radius / np.hypot(right, forward)
        x = 0.5 + right * outwards * diameter / 2 / width  # from 0 to 1 across the logo
        y = 0.5 - forward * outwards * diameter / 2 / height
        places = ((x * picture.shape[1] - 0.5).astype(np.float32), (y * picture.shape[0] - 0.5).astype(np.float32))
        laid = cv2.remap(picture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        laid *= ((abs(x - 0.5) <= 0.5) & (abs(y - 0.5) <= 0.5))[..., None]
        self.colours, self.transparency = laid[..., :3].copy(), 1 - laid[..., 3:]
        self.is_opaque = bool(self.transparency.mean() < 0.01)

    def over(self, edit: Edit) -> Edit:
        """The edit of a frame whose hole holds the cap, with the logo on top."""
        cap, peak = edit.pixels[self.top - edit.top :, :, :3], np.iinfo(edit.pixels.dtype).max
        pixels = edit.pixels.copy()
        pixels[self.top - edit.top :, :, :3] = (cap * self.transparency + self.colours * peak + 0.5).clip(0, peak)
        return replace(edit, pixels=pixels)


def _premultiplied(path: Path) -> NDArray[Any]:
    """A picture as RGBA (h, w, 4) in 0 to 1, with its colours multiplied by its alpha."""
    if not path.is_file():
        raise InputError(f"the logo {path} does not exist")
    stored = read_image(path)
    picture = stored.astype(np.float32) / np.iinfo(stored.dtype).max
    alpha = picture[..., 3:] if picture.shape[2] == 4 else np.ones_like(picture[..., :1])
    return np.dstack([picture[..., :3] * alpha, alpha])
