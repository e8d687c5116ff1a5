"""Rotations of directions and of panoramas, and the perspective and cube views that a turned camera has."""

import math
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ._shortcuts import interleave
from .cameras import Pinhole, rays
from .coordinates import (
    Size,
    direction_to_pixel,
    pixel_directions,
    pixel_grid,
    pixel_to_lonlat,
    size_of,
    without_autocast,
)
from .sampling import Interpolation, sample

Degrees = float | Tensor

# The yaw and pitch of each face, in the order in which they are stacked.
CUBE_FACES = {"front": (0, 0), "right": (90, 0), "back": (180, 0), "left": (-90, 0), "up": (0, 90), "down": (0, -90)}
_OPENCV = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_AVOIDED_ROWS = {"nearest": 0, "bilinear": 0, "bicubic": 1}  # OpenCV would wrap from one pole to the other


def rotation_matrix(yaw: Degrees = 0.0, pitch: Degrees = 0.0, roll: Degrees = 0.0) -> Tensor:
    """The rotation (..., 3, 3) from the axes of a turned camera to those of the panorama.

    The camera turns right by `yaw`, looks up by `pitch`, then leans clockwise by `roll`, all in
    degrees. It then faces longitude `yaw` and latitude `pitch`.
    """
    device = next((angle.device for angle in (yaw, pitch, roll) if isinstance(angle, Tensor)), None)
    angles = torch.broadcast_tensors(*(torch.as_tensor(angle, device=device) * 1.0 for angle in (yaw, pitch, roll)))
    radians = torch.stack(angles).deg2rad()
    (cy, cp, cr), (sy, sp, sr) = radians.cos(), radians.sin()
    rows = [
        [cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, sy * cp],
        [cp * sr, cp * cr, -sp],
        [cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, cy * cp],
    ]
    return torch.stack([entry for row in rows for entry in row], -1).unflatten(-1, (3, 3))


def turn(directions: Tensor, rotation: Tensor) -> Tensor:
    """Apply rotations (*B, 3, 3) to vectors (*B, *S, 3): R v for each vector v."""
    batch_dims = rotation.ndim - 2
    while directions.ndim <= batch_dims:
        directions = directions[None]
    batch, points = directions.shape[:batch_dims], directions.shape[batch_dims:-1]
    columns = directions.movedim(-1, batch_dims).reshape(*batch, 3, math.prod(points))
    dtype = torch.promote_types(directions.dtype, rotation.dtype)
    with without_autocast(directions.device):
        turned = rotation.to(directions.device, dtype) @ columns.to(dtype)
    return turned.view(*turned.shape[:-1], *points).movedim(batch_dims, -1)


def rotate(image: Tensor, rotation: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (*B, C, H, W) as a camera turned by `rotation`, (3, 3) or (*B, 3, 3), would record them."""
    return look(image, pixel_directions(size_of(image), image.device), rotation, mode)


def look(image: Tensor, rays: Tensor, rotation: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """What a camera's rays (h, w, 3), turned by (3, 3) or (*B, 3, 3), see of (*B, C, H, W): (*B, C, h, w)."""
    batch = [1] * (image.ndim - 3)
    return sample(image, turn(rays.reshape(*batch, *rays.shape), rotation), mode)


def fit_rotation(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """The rotation (..., 3, 3) that best takes directions `start` to `end` (..., N, 3), weighted by (..., N).

    This is Kabsch's solution of min Σ w |R start − end|²: R = U Vᵀ, where U S Vᵀ = Σ w end startᵀ.
    With no weight anywhere it is the identity.
    """
    covariance = ((end * weight[..., None])[..., :, None] * start[..., None, :]).sum(-3)
    # A 3×3 SVD is quickest on the CPU. MPS has none, and CUDA's may fail if several threads are the first to call it.
    u, _, vh = torch.linalg.svd(covariance.cpu() + 1e-12 * torch.eye(3))
    handedness = torch.linalg.det(u) * torch.linalg.det(vh)  # -1 if U Vᵀ would be a reflection
    u = torch.cat([u[..., :2], u[..., 2:] * handedness[..., None, None]], -1)
    rotation = (u[..., None] * vh[..., None, :, :]).sum(-2)  # u @ vh, which autocast would round
    return rotation.to(start.device)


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
    y = y.clip(_AVOIDED_ROWS[mode], height - 1 - _AVOIDED_ROWS[mode])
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
    faces = [to_perspective(image, (side, side), fov, yaw, pitch, mode=mode) for yaw, pitch in CUBE_FACES.values()]
    return torch.stack(faces, -4)


def from_cube(faces: Tensor, size: Size, fov: float = 90.0, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (..., C, H, W) from cube faces (..., 6, C, side, side), averaged where they overlap."""
    *batch, _, channels, side, _ = faces.shape
    height, width = size
    faces = faces.to(torch.promote_types(faces.dtype, torch.float32)).reshape(-1, 6, channels, side, side)
    total, count = faces.new_zeros(len(faces), channels, *size), faces.new_zeros(size)
    edge = math.tan(math.radians(fov) / 2)

    # A direction, divided by the cosine of its latitude. Each component depends on the column alone, or on the row.
    lon = pixel_to_lonlat(pixel_grid((1, width), faces.device), size)[..., 0]  # (1, W)
    lat = pixel_to_lonlat(pixel_grid((height, 1), faces.device), size)[..., 1]  # (H, 1)
    x, y, z = lon.sin(), -lat.tan(), lon.cos()
    in_each_faces_axes = [(x, y, z), (-z, y, x), (-x, y, -z), (z, y, -x), (x, z, -y), (x, -z, y)]

    for face, (yaw, pitch), axes in zip(faces.unbind(1), CUBE_FACES.values(), in_each_faces_axes, strict=True):
        for box in _boxes_round_face(size, fov, yaw, pitch):
            right, down, ahead = (axis.expand(size)[box] for axis in axes)
            scale = (edge * ahead).reciprocal_()
            across, along = right * scale, down * scale
            covered = (ahead > 0) & (torch.maximum(across.abs(), along.abs()) <= 1 + 1e-5)
            grid = interleave(across, along).nan_to_num_().to(faces.dtype).expand(len(faces), -1, -1, -1)
            total[(..., *box)].addcmul_(F.grid_sample(face, grid, mode, "border", align_corners=False), covered)
            count[box] += covered
    return total.div_(count).view(*batch, channels, *size)


def _boxes_round_face(size: Size, fov: float, yaw: float, pitch: float) -> list[tuple[slice, slice]]:
    """Rows and columns of a panorama that hold all of a cube's face. The face on the seam needs two such boxes."""
    height, width = size
    if pitch:
        to_corner = math.atan(math.sqrt(2) * math.tan(math.radians(fov) / 2))
        rows = math.ceil(height * to_corner / math.pi)
        return [(slice(rows) if pitch > 0 else slice(-rows, None), slice(width))]
    top = math.floor(height * (180 - fov) / 360)
    left, right = (width * (180 + yaw + turn * fov / 2) / 360 for turn in (-1, 1))
    columns = [slice(math.floor(left), math.ceil(right)), slice(0, max(math.ceil(right) - width, 0))]
    return [(slice(top, height - top), each) for each in columns if each.stop > each.start]
