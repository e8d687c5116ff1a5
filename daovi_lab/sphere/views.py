"""Perspective and cube views of a panorama, and the way back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .cameras import Pinhole, rays
from .coordinates import Size, pixel_directions
from .rotation import Degrees, look, rotation_matrix, turn
from .sampling import Interpolation

# The yaw and pitch of each face, in the order in which they are stacked.
CUBE_FACES = {"front": (0, 0), "right": (90, 0), "back": (180, 0), "left": (-90, 0), "up": (0, 90), "down": (0, -90)}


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
