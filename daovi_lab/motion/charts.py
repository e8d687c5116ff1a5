"""Flow on the sphere from a flat estimator, through two charts that have no seam and no pole.

Each chart is the middle of a panorama, and the second is turned so that the two cover the sphere
like the halves of a tennis ball (the Yin-Yang grid of Kageyama and Sato).
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size
from .estimators import FlowEstimator

HALF_SPAN = (150.0, 60.0)  # degrees of longitude and latitude; (135, 45) would just cover the sphere
DISTRUSTED_EDGE = 8.0  # degrees
MIN_HEIGHT = 48  # of the panorama that charts are cut from: estimators need a few patches


@dataclass(frozen=True)
class Charts:
    """The two charts of panoramas of one size."""

    size: Size  # of the panorama whose middle a chart is
    pixels: Tensor  # (h, w, 2): where a chart's pixels lie in that panorama
    rotations: Tensor  # (2, 3, 3): from each chart's axes to the sphere's
    rays: Tensor  # (2, h, w, 3)
    lonlat: Tensor  # (2, h, w, 2)
    lookup: Tensor  # (2, H, W, 2): each panorama pixel's place in each chart, from -1 to 1
    trust: Tensor  # (2, 1, H, W), summing to 1 over the charts

    def cut(self, image: Tensor) -> Tensor:
        """Both charts (2, C, h, w) of a panorama (C, H, W)."""
        return sphere.sample_lonlat(image, self.lonlat, "bicubic").transpose(0, 1)

    def flow(self, first: Tensor, second: Tensor, estimator: FlowEstimator) -> Tensor:
        """The flow (3, H, W) between two panoramas, given as their charts (2, 3, h, w)."""
        ends = sphere.pixel_to_direction(self.pixels + estimator(first, second).movedim(1, -1), self.size)
        steps = (sphere.turn(ends, self.rotations) - self.rays).movedim(-1, 1)
        return (F.grid_sample(steps, self.lookup, padding_mode="border", align_corners=False) * self.trust).sum(0)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def charts_for(panorama: Size, device: torch.device) -> Charts:
    """The charts of panoramas of this size."""
    height = max(panorama[0], MIN_HEIGHT)
    size = (height, 2 * height)
    half_span = torch.tensor(HALF_SPAN, device=device)
    columns, rows = (round(degrees / 90 * height) for degrees in HALF_SPAN)
    corner = torch.tensor([(size[1] - columns) // 2, (height - rows) // 2], device=device)
    pixels = sphere.pixel_grid((rows, columns), device) + corner
    rotations = torch.stack([sphere.rotation_matrix(), sphere.rotation_matrix(yaw=180, roll=90)]).to(device)
    rays = sphere.turn(sphere.pixel_to_direction(pixels, size)[None], rotations)

    local = sphere.direction_to_lonlat(sphere.turn(sphere.pixel_directions(panorama, device)[None], rotations.mT))
    lookup = (sphere.lonlat_to_pixel(local, size) - corner + 0.5) / corner.new_tensor([columns, rows]) * 2 - 1
    trust = ((half_span - local.rad2deg().abs()).amin(-1) - DISTRUSTED_EDGE).clamp(0, 14)
    lonlat = sphere.direction_to_lonlat(rays)
    return Charts(size, pixels, rotations, rays, lonlat, lookup.contiguous(), (trust / trust.sum(0))[:, None])
