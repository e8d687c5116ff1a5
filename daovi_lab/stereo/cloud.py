"""Coloured points from a panorama with depth."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import media, sphere

SPAN = 100  # points more than this many times as far as the nearest have too little parallax to be placed
STEEPEST = 0.08  # the change of depth from pixel to pixel, as a share, above which a point hangs between two surfaces


def point_cloud(panorama: Tensor, inverse_depth: Tensor) -> tuple[Tensor, NDArray[np.uint8]]:
    """Points (N, 3) in metres, in the rig's axes, and their colours (N, 3): one for each pixel of sure depth."""
    size = sphere.size_of(inverse_depth)
    slope = torch.hypot(*sphere.gradients(inverse_depth)) * (size[0] / 320)
    sure = (inverse_depth > inverse_depth.nan_to_num().max() / SPAN) & (slope < STEEPEST * inverse_depth)
    colours = media.to_frames(sphere.resize(panorama, size))
    return sphere.pixel_directions(size)[sure] / inverse_depth[sure, None], colours[sure.numpy()]


def write_ply(path: Path, points: Tensor, colours: NDArray[np.uint8]) -> None:
    """A binary PLY file."""
    fields = [*(f"float {axis}" for axis in "xyz"), *(f"uchar {name}" for name in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", "comment metres; x right, y down, z forward"]
    header += [f"element vertex {len(points)}", *(f"property {field}" for field in fields), "end_header", ""]
    rows = np.hstack([np.ascontiguousarray(points.numpy(), "<f4").view(np.uint8), colours])
    path.write_bytes("\n".join(header).encode() + rows.tobytes())
