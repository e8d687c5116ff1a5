"""Run a flat flow estimator on the sphere.

DIS and RAFT know neither the seam nor the poles. So they run on two charts that have none. Each chart is the middle of
a panorama, and the second is turned so that the two cover the sphere like the halves of a tennis ball (the Yin-Yang
grid of Kageyama and Sato).
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size
from .estimators import FlowEstimator

CHART_HALF_SPAN = (150.0, 60.0)  # degrees of longitude and latitude; (135, 45) would just cover the sphere
CHART_EDGE = 8.0  # degrees along a chart's edge in which its flow is not used
CHART_FADE = 14.0  # degrees further in, over which its weight rises
MIN_CHART_HEIGHT = 48  # of the panorama that charts are cut from: estimators need a few patches


@dataclass(frozen=True)
class Charts:
    """The two charts of panoramas of one size."""

    size: Size  # of the panorama whose middle a chart is
    pixels: Tensor  # (h, w, 2): where a chart's pixels lie in that panorama
    rotations: Tensor  # (2, 3, 3): from each chart's axes to the sphere's
    rays: Tensor  # (2, h, w, 3): the directions of the charts' pixels
    lonlat: Tensor  # (2, h, w, 2): the same, as angles
    grid: Tensor  # (2, H, W, 2): each panorama pixel's place in each chart, from -1 to 1
    weight: Tensor  # (2, 1, H, W), summing to 1 over the charts

    def cut(self, pairs: Tensor) -> Tensor:
        """The charts (2, P, 2, C, h, w) of the first and the second frames of pairs (P, 2 C, H, W)."""
        charts = sphere.sample_lonlat(pairs.flatten(0, 1), self.lonlat, "bicubic")
        return charts.unflatten(0, (len(pairs), 2, -1)).permute(1, 0, 3, 2, 4, 5)

    def flow(self, first: Tensor, second: Tensor, estimator: FlowEstimator) -> Tensor:
        """The flows (P, 3, H, W) between panoramas, given as their charts (P, 2, C, h, w)."""
        steps = estimator(first.flatten(0, 1), second.flatten(0, 1)).unflatten(0, (-1, 2)).movedim(2, -1)
        ends = sphere.pixel_to_direction(self.pixels + steps, self.size)
        chart_flows = (sphere.turn(ends, self.rotations[None]) - self.rays).permute(1, 0, 4, 2, 3).flatten(1, 2)
        flows = F.grid_sample(chart_flows, self.grid, padding_mode="border", align_corners=False)
        return (flows * self.weight).sum(0).unflatten(0, (-1, 3))


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def charts_for(panorama: Size, device: torch.device) -> Charts:
    height = max(panorama[0], MIN_CHART_HEIGHT)
    size = (height, 2 * height)
    columns, rows = (round(degrees / 90 * height) for degrees in CHART_HALF_SPAN)
    corner = torch.tensor([(size[1] - columns) // 2, (height - rows) // 2], device=device)
    pixels = sphere.pixel_grid((rows, columns), device) + corner
    rotations = torch.stack([sphere.rotation_matrix(), sphere.rotation_matrix(yaw=180, roll=90)]).to(device)
    rays = sphere.turn(sphere.pixel_to_direction(pixels, size)[None], rotations)

    in_charts = sphere.direction_to_lonlat(sphere.turn(sphere.pixel_directions(panorama, device)[None], rotations.mT))
    grid = (sphere.lonlat_to_pixel(in_charts, size) - corner + 0.5) / corner.new_tensor([columns, rows]) * 2 - 1
    to_edge = (torch.tensor(CHART_HALF_SPAN, device=device) - in_charts.rad2deg().abs()).amin(-1)
    weight = (to_edge - CHART_EDGE).clamp(0, CHART_FADE)
    weight = (weight / weight.sum(0))[:, None]
    return Charts(size, pixels, rotations, rays, sphere.direction_to_lonlat(rays), grid.contiguous(), weight)
