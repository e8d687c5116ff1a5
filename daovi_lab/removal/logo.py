"""Lay a logo over the nadir cap, as it would lie on the floor."""

import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from .. import sphere
from .._support.errors import InputError
from ..media import Edit
from ..media.images import read_image
from ..sphere import Size


class Logo:
    """The picture's shorter side spans the cap. Looking straight down from the forward view, it reads upright."""

    def __init__(self, path: Path, nadir: float, size: Size) -> None:
        if not path.is_file():
            raise InputError(f"the logo {path} does not exist")
        picture = read_image(path)
        picture = picture.astype(np.float32) / np.iinfo(picture.dtype).max
        alpha = picture[..., 3:] if picture.shape[2] == 4 else np.ones_like(picture[..., :1])
        picture, (height, width) = np.dstack([picture[..., :3] * alpha, alpha]), picture.shape[:2]
        # A square logo fills the cap. A longer one fits inside it, so that no letter is cut off.
        across = max(height, width) if max(height, width) < 1.2 * min(height, width) else math.hypot(height, width)
        self.top = size[0] - int(sphere.cap((size[0], 2), nadir)[:, 0].sum())
        if (scale := 2.5 * (size[0] - self.top) / across) < 1:
            fewer = (max(round(width * scale), 1), max(round(height * scale), 1))
            picture = cv2.resize(picture, fewer, interpolation=cv2.INTER_AREA)
        pixels = sphere.pixel_grid((size[0] - self.top, size[1])) + torch.tensor([0, self.top])
        right, down, forward = sphere.pixel_to_direction(pixels, size).movedim(-1, 0).numpy()
        bend = max(1.0, nadir / 45)  # a flat logo cannot reach the horizon
        out = (
            np.tan(np.arccos(down.clip(-1, 1)) / bend) / math.tan(math.radians(nadir / bend)) / np.hypot(right, forward)
        )
        x, y = 0.5 + right * out * across / 2 / width, 0.5 - forward * out * across / 2 / height
        places = ((x * picture.shape[1] - 0.5).astype(np.float32), (y * picture.shape[0] - 0.5).astype(np.float32))
        laid = cv2.remap(picture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        laid *= ((abs(x - 0.5) <= 0.5) & (abs(y - 0.5) <= 0.5))[..., None]
        self.colours, self.through = laid[..., :3].copy(), 1 - laid[..., 3:]
        self.is_opaque = bool(self.through.mean() < 0.01)

    def over(self, edit: Edit) -> Edit:
        """The edit of a frame whose hole holds the cap, with the logo on top."""
        cap, peak = edit.pixels[self.top - edit.top :, :, :3], np.iinfo(edit.pixels.dtype).max
        pixels = edit.pixels.copy()
        pixels[self.top - edit.top :, :, :3] = (cap * self.through + self.colours * peak + 0.5).clip(0, peak)
        return replace(edit, pixels=pixels)
