"""Rotations of directions and of whole panoramas."""

import math

import torch
from torch import Tensor

from .coordinates import pixel_directions, size_of
from .sampling import Interpolation, sample

Degrees = float | Tensor


def rotation_matrix(yaw: Degrees = 0.0, pitch: Degrees = 0.0, roll: Degrees = 0.0) -> Tensor:
    """The rotation (..., 3, 3) from the axes of a turned camera to those of the panorama.

    The camera turns right by `yaw`, looks up by `pitch`, then leans clockwise by `roll`, all in
    degrees. It then faces longitude `yaw` and latitude `pitch`.
    """
    device = next((angle.device for angle in (yaw, pitch, roll) if isinstance(angle, Tensor)), None)
    angles = torch.broadcast_tensors(*(torch.as_tensor(angle, device=device) * 1.0 for angle in (yaw, pitch, roll)))
    radians = torch.stack(angles).deg2rad()
    (cy, cp, cr), (sy, sp, sr) = radians.cos(), radians.sin()
    entries = [
        *(cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, sy * cp),
        *(cp * sr, cp * cr, -sp),
        *(cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, cy * cp),
    ]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))


def turn(directions: Tensor, rotation: Tensor) -> Tensor:
    """Apply rotations (*B, 3, 3) to vectors (*B, *S, 3)."""
    batch, dtype = rotation.ndim - 2, torch.promote_types(directions.dtype, rotation.dtype)
    planes = directions[(None,) * (batch + 1 - directions.ndim)].movedim(-1, batch)
    columns = planes.reshape(*planes.shape[: batch + 1], math.prod(planes.shape[batch + 1 :]))
    with torch.autocast("cpu" if directions.is_meta else directions.device.type, enabled=False):
        turned = rotation.to(directions.device, dtype) @ columns.to(dtype)
    return turned.view(*turned.shape[:-1], *planes.shape[batch + 1 :]).movedim(batch, -1)


def rotate(image: Tensor, rotation: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """Panoramas (*B, C, H, W) as a camera turned by `rotation`, (3, 3) or (*B, 3, 3), would record them."""
    return look(image, pixel_directions(size_of(image), image.device), rotation, mode)


def look(image: Tensor, rays: Tensor, rotation: Tensor, mode: Interpolation = "bilinear") -> Tensor:
    """What a camera's rays (h, w, 3), turned by (3, 3) or (*B, 3, 3), see of (*B, C, H, W): (*B, C, h, w)."""
    batch = [1] * (image.ndim - 3)
    return sample(image, turn(rays.reshape(*batch, *rays.shape), rotation), mode)


def fit_rotation(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """The rotation (..., 3, 3) that best takes directions `start` to `end` (..., N, 3), weighted by (..., N).

    This is Kabsch's least-squares solution. With no weight anywhere it is the identity.
    """
    moments = ((end * weight[..., None])[..., :, None] * start[..., None, :]).sum(-3)
    u, _, vh = torch.linalg.svd(moments + 1e-12 * torch.eye(3, device=start.device))
    handedness = torch.linalg.det(u) * torch.linalg.det(vh)
    u = torch.cat([u[..., :2], u[..., 2:] * handedness[..., None, None]], -1)
    return (u[..., None] * vh[..., None, :, :]).sum(-2)
