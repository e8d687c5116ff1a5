"""One panorama from a rig's pictures, as seen from its centre, and its pixels as a cloud of points."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .. import media, sphere
from .rig import Fisheye, Rig

WORKING = (320, 640)  # places and shares are found at this size, and colours read at the panorama's
BLEND = 0.03  # in cosines off the axis: neighbours blend over some 5°. A wide blend would show errors of depth twice.
HIDDEN = 0.9  # what a camera loses, likewise, where something nearer is in its way
PARALLAX = math.radians(1.5)  # the least by which something nearer counts as in the way
SPAN = 100  # points more than this many times as far as the nearest have too little parallax to be placed
STEEPEST = 0.08  # the change of depth from pixel to pixel, as a share, above which a point hangs between two surfaces


def natural_width(rig: Rig) -> int:
    """Of a panorama that has the cameras' own resolution."""
    return 32 * math.ceil(math.tau * max(camera.resolution for camera in rig.cameras) / 32)


def stitch(rig: Rig, images: Sequence[Tensor], inverse_depth: Tensor, width: int | None = None) -> Tensor:
    """A panorama (3, H, `width`) from pictures (3, H, W) and inverse depth (h, 2h). What no camera sees is black."""
    width = width or natural_width(rig)
    known = inverse_depth.isfinite()[None]
    inverse = sphere.resize(sphere.fill_smoothly(inverse_depth.nan_to_num()[None], known), WORKING)[0].clamp_min(0)
    grids, scores, seen = map(torch.stack, zip(*(_view_of(camera, inverse) for camera in rig.cameras), strict=True))
    shares = sphere.soften((scores / BLEND).where(seen, -100).softmax(0).clamp_min(1e-12), 2) * seen
    shares = shares / shares.sum(0).clamp_min(1e-20)

    images = [camera.shrink(image, width) for camera, image in zip(rig.cameras, images, strict=True)]
    small = [Fisheye.read(image, grid).mean(0) for image, grid in zip(images, grids, strict=True)]
    panorama = torch.zeros(3, width // 2, width)
    for image, grid, share, gain in zip(images, grids, shares, _gains(torch.stack(small), shares), strict=True):
        fields = sphere.resize(torch.cat([grid.movedim(-1, 0), gain * share[None]]), (width // 2, width)).flatten(1)
        used = (fields[2] > 1e-3).nonzero()[:, 0]
        fields = fields[:, used]
        colours = Fisheye.read(image, fields[:2].T[None].contiguous(), "bicubic")[:, 0]
        panorama.view(3, -1).index_add_(1, used, colours * fields[2])
    return panorama.clamp_(0, 1)


def _view_of(camera: Fisheye, inverse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each point: the grid (h, w, 2) that samples a camera, a score (h, w) of its view, and whether it sees it."""
    towards = sphere.pixel_directions(WORKING) - inverse[..., None] * camera.position
    grid, seen = camera.locate(towards)
    seen = F.max_pool2d(sphere.pad(~seen[None], 1).float(), 3, 1)[0] == 0
    reach = sphere.length(towards)
    # A z-buffer in the camera's own directions. It is coarse, or near things would have cracks in it.
    coarse, own = (WORKING[0] // 2, WORKING[1] // 2), inverse / reach
    x, y = sphere.direction_to_pixel(towards, coarse).round().long().unbind(-1)
    cell = y.clamp(0, coarse[0] - 1) * coarse[1] + x % coarse[1]
    nearest = torch.zeros(math.prod(coarse)).scatter_reduce_(0, cell.flatten(), own.flatten(), "amax")[cell]
    hidden = (nearest - own) * sphere.length(camera.position) > PARALLAX
    return grid, sphere.dot(towards, camera.rotation[:, 2]) / reach - HIDDEN * hidden, seen


def _gains(brightness: Tensor, shares: Tensor) -> Tensor:
    """A factor (K,) for each camera, so that they are equally bright (K, h, w) where their `shares` meet."""
    weights = (shares * (brightness > 0.02) * (brightness < 0.95)).flatten(1)
    meeting = weights @ weights.T
    sums = (weights * brightness.flatten(1)) @ weights.T + 1e-6  # of camera i, where it meets camera j
    system = torch.diag(meeting.sum(1) + 1) - meeting
    return torch.linalg.solve(system, (meeting * (sums.T / sums).log()).sum(1)).exp()


def point_cloud(panorama: Tensor, inverse_depth: Tensor) -> tuple[Tensor, NDArray[np.uint8]]:
    """Points (N, 3) in metres, in the rig's axes, and their colours (N, 3): one for each pixel of sure depth."""
    size = sphere.size_of(inverse_depth)
    slope = torch.hypot(*sphere.gradients(inverse_depth)) * (size[0] / 320)
    sure = (inverse_depth > inverse_depth.nan_to_num().max() / SPAN) & (slope < STEEPEST * inverse_depth)
    colours = media.to_frames(sphere.resize(panorama, size))
    return sphere.pixel_directions(size)[sure] / inverse_depth[sure, None], colours[sure.numpy()]


def ply_file(points: Tensor, colours: NDArray[np.uint8]) -> bytes:
    """The content of a binary PLY file."""
    fields = [*(f"float {axis}" for axis in "xyz"), *(f"uchar {name}" for name in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", "comment metres; x right, y down, z forward"]
    header += [f"element vertex {len(points)}", *(f"property {field}" for field in fields), "end_header", ""]
    rows = np.hstack([np.ascontiguousarray(points.numpy(), "<f4").view(np.uint8), colours])
    return "\n".join(header).encode() + rows.tobytes()
