"""Perspective and cube views of a panorama, and the way back."""

from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .cameras import Pinhole, rays
from .coordinates import Size, direction_to_pixel, pixel_directions
from .rotation import Degrees, look, rotation_matrix, turn
from .sampling import Interpolation

# The yaw and pitch of each face, in the order in which they are stacked.
CUBE_FACES = {"front": (0, 0), "right": (90, 0), "back": (180, 0), "left": (-90, 0), "up": (0, 90), "down": (0, -90)}
_OPENCV = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_SPARED_ROWS = {"nearest": 0, "bilinear": 0, "bicubic": 1}  # OpenCV would wrap from one pole to the other


def to_perspective(
    image: Tensor,
    size: Size,
    fov: float = 90.0,
    yaw: Degrees = 0.0,
    pitch: Degrees = 0.0,
    roll: Degrees = 0.0,
    mode: Interpolation = "bilinear",
) -> Tensor:
    """A flat view (*B, C, h, w) of panoramas (*B, C, H, W). The angles are degrees, each a number or (*B,)."""
    return look(image, rays(Pinhole(size, fov), image.device), rotation_matrix(yaw, pitch, roll), mode)


def stored_view(
    frames: NDArray[Any],
    size: Size,
    fov: float = 90.0,
    yaw: float = 0.0,
    pitch: float = 0.0,
    roll: float = 0.0,
    mode: Interpolation = "bilinear",
) -> NDArray[Any]:
    """`to_perspective` for arrays as they are stored, (..., H, W, C), with no conversion to floats: (..., h, w, C)."""
    height, width = frames.shape[-3:-1]
    directions = turn(rays(Pinhole(size, fov)), rotation_matrix(yaw, pitch, roll))
    x, y = direction_to_pixel(directions, (height, width)).movedim(-1, 0).numpy()
    y = y.clip(_SPARED_ROWS[mode], height - 1 - _SPARED_ROWS[mode])
    views = np.empty((*frames.shape[:-3], *size, frames.shape[-1]), frames.dtype)
    for index in np.ndindex(frames.shape[:-3]):
        cv2.remap(frames[index], x, y, _OPENCV[mode], views[index], cv2.BORDER_WRAP)
    return views


def from_perspective(
    view: Tensor,
    size: Size,
    fov: float = 90.0,
    yaw: Degrees = 0.0,
    pitch: Degrees = 0.0,
    roll: Degrees = 0.0,
    mode: Interpolation = "bilinear",
) -> tuple[Tensor, Tensor]:
    """Flat views (*B, C, h, w) laid on panoramas (*B, C, H, W), and the pixels (*B, H, W) that they cover."""
    *batch, channels, height, width = view.shape
    directions = pixel_directions(size, view.device).reshape(*[1] * len(batch), *size, 3)
    pixel = Pinhole((height, width), fov).project(turn(directions, rotation_matrix(yaw, pitch, roll).mT))
    grid = ((pixel + 0.5) / pixel.new_tensor([width / 2, height / 2]) - 1).expand(*batch, *size, 2)
    covered = (grid.abs() <= 1 + 1e-5).all(-1)
    dtype = torch.promote_types(view.dtype, grid.dtype)
    views, grid = view.to(dtype).reshape(-1, channels, height, width), grid.to(dtype).reshape(-1, *size, 2)
    laid = F.grid_sample(views, grid, mode, padding_mode="border", align_corners=False)
    return laid.reshape(*batch, channels, *size) * covered.unsqueeze(-3), covered


def to_cube(image: Tensor, side: int, fov: float = 90.0, mode: Interpolation = "bilinear") -> Tensor:
    """The `CUBE_FACES` (..., 6, C, side, side) of panoramas (..., C, H, W). They overlap if `fov` is above 90°."""
    return torch.stack([to_perspective(image, (side, side), fov, *aim, mode=mode) for aim in CUBE_FACES.values()], -4)


def from_cube(faces: Tensor, size: Size, fov: float = 90.0, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (..., C, H, W) from cube faces (..., 6, C, side, side), averaged where they overlap."""
    aims = CUBE_FACES.values()
    laid = [
        from_perspective(face, size, fov, *aim, mode=mode) for face, aim in zip(faces.unbind(-4), aims, strict=True)
    ]
    images, covered = zip(*laid, strict=True)
    return torch.stack(images).sum(0) / torch.stack(covered).sum(0).unsqueeze(-3)
