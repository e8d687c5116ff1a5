"""Estimate the flow between two panoramas from their visible pixels alone.

A flat estimator, such as DIS or RAFT, knows neither the seam nor the poles. So it runs on two charts that have
none. Each chart is the middle of a panorama, and the second is turned so that the two cover the sphere like the
halves of a tennis ball (the Yin-Yang grid of Kageyama and Sato).
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size, size_of
from .estimators import FlowEstimator
from .fields import destinations, flow_to
from .lucas_kanade import LEVEL, brightness, for_whole_flow, normal_equations, solve, with_prior

CHART_HALF_SPAN = (150.0, 60.0)  # degrees of longitude and latitude; (135, 45) would just cover the sphere
CHART_EDGE = 8.0  # degrees along a chart's edge in which its flow is not used
CHART_FADE = 14.0  # degrees further in, over which its weight rises
MIN_CHART_HEIGHT = 48  # of the panorama that charts are cut from: estimators need a few patches
ROTATION_REFITS = 6
FAINT_TEXTURE = 3 * LEVEL  # a gradient that gives a pixel half its say in the rotation
REFINEMENT_STEPS = 2
REFINEMENT_DAMPING = 10 * LEVEL**2  # below this squared gradient, a pixel keeps the estimator's flow
OUTLIER = 10 * LEVEL  # a change of brightness beyond this is probably not motion
FULL_EDGE = 17 * LEVEL  # a steeper gradient counts for little more in flow completion
ALONG_EDGES = 0.01  # how far flow is believed where there is no edge to show it


@dataclass(frozen=True)
class PairFlow:
    """The motion from one frame to a neighbour: first `flow`, then the camera's `rotation`."""

    rotation: Tensor  # (3, 3)
    flow: Tensor  # (3, h, w); only a guess where it is not `visible`
    visible: Tensor  # (h, w): the share of a pixel that is in view in both frames
    equations: Tensor  # (9, h', w') at the coarse size: the visible pixels' normal equations for `flow`
    correlation: float  # of the two frames once aligned (NCC); low across a scene cut


def measure(frames: Tensor, holes: Tensor, estimator: FlowEstimator) -> tuple[PairFlow, PairFlow]:
    """Estimate the forward and the backward flow between two frames (2, 3, H, W) with holes (2, H, W).

    The estimator finds the large movements at half size, once the camera's rotation is taken out.
    Lucas-Kanade steps at full size, which can leave out hidden pixels exactly, then make them precise.
    """
    shown = (~holes).float()[:, None]
    frames = frames * shown
    size = _flow_size(size_of(frames))
    small, small_shown = sphere.resize(frames, size), sphere.resize(shown, size)
    rotation = _camera_rotation(small, small_shown, estimator)
    forward, backward = _residual_flow(small, small_shown, rotation, estimator)

    grey = brightness(frames)[:, None]
    # Interpolation reads a pixel or two into a hole: let it find the rim's brightness there, not black.
    grey = torch.where(holes[:, None], sphere.soften(grey, where=shown), grey)
    return _refine(grey, shown, forward, rotation), _refine(grey.flip(0), shown.flip(0), backward, rotation.mT)


def _flow_size(size: Size) -> Size:
    """A flow vector rests on several pixels, so half the size loses nothing, unless the frames are tiny."""
    return size if size == sphere.coarse_size(size) else (size[0] // 2, size[1] // 2)


def _hide_both_holes(first: Tensor, second: Tensor, shown_in_both: Tensor) -> tuple[Tensor, ...]:
    """Paint over the same pixels in two frames (3, h, w), or the estimator would follow the holes' outlines."""
    return sphere.fill_smoothly(torch.cat([first, second]), shown_in_both).chunk(2)


def _camera_rotation(frames: Tensor, shown: Tensor, estimator: FlowEstimator) -> Tensor:
    """The rotation (3, 3) that explains most of the textured scene's motion between frames (2, 3, h, w)."""
    size = sphere.coarse_size(size_of(frames))
    shown_in_both = sphere.resize(shown.amin(0), size) > 0.99
    first, second = _hide_both_holes(sphere.resize(frames[0], size), sphere.resize(frames[1], size), shown_in_both)
    charts = _charts_for(size, frames.device)
    flow = charts.flow(charts.cut(first), charts.cut(second), estimator)

    east, south = sphere.gradients(brightness(first))
    texture = sphere.soften(east**2 + south**2)
    weight = shown_in_both[0] * sphere.area_weights(size[0], frames.device) * texture / (texture + FAINT_TEXTURE**2)
    start, end = sphere.pixel_directions(size, frames.device), destinations(flow)
    start, end, weight = (field[::3, ::3].flatten(0, 1) for field in (start, end, weight))
    rotation = sphere.fit_rotation(start, end, weight)
    # Iteratively reweighted least squares minimises the sum of distances, which things that move hardly affect.
    for _ in range(ROTATION_REFITS):
        residual = sphere.length(sphere.turn(start, rotation) - end)
        rotation = sphere.fit_rotation(start, end, weight / (residual + 1e-4))
    return rotation


def _residual_flow(frames: Tensor, shown: Tensor, rotation: Tensor, estimator: FlowEstimator) -> tuple[Tensor, Tensor]:
    """The forward and backward flow (3, h, w) between frames (2, 3, h, w) that the rotation does not explain."""
    turned, turned_shown = sphere.rotate(torch.cat([frames[1], shown[1]]), rotation).split(3)
    shown_in_both = (shown[0] > 0.99) & (turned_shown > 0.99)
    charts = _charts_for(size_of(frames), frames.device)
    first, second = map(charts.cut, _hide_both_holes(frames[0], turned, shown_in_both))
    flows = torch.cat([charts.flow(first, second, estimator), charts.flow(second, first, estimator)])
    forward, backward = sphere.fill_smoothly(flows, shown_in_both).chunk(2)
    # The backward flow was measured on the first frame's pixels and in its axes. The second frame needs its own.
    backward = sphere.rotate(backward, rotation.mT)
    return forward, sphere.turn(backward.movedim(0, -1), rotation).movedim(-1, 0)


def _refine(grey: Tensor, shown: Tensor, flow: Tensor, rotation: Tensor) -> PairFlow:
    """Lucas-Kanade refinement of `flow` (3, h, w) between the pictures `grey` (2, 1, H, W), where both are `shown`."""
    first, second = grey[0, 0], _upsample_three_times(grey[1])
    size, flow_size = size_of(first), size_of(flow)
    row_angle = math.pi / size[0]
    for step in range(REFINEMENT_STEPS):
        ends = sphere.direction_to_lonlat(sphere.turn(destinations(sphere.resize(flow, size)), rotation))
        warped = sphere.sample_lonlat(second, ends)[0]
        if step == 0:
            visible = shown[0, 0] * (sphere.sample_lonlat(shown[1], ends)[0] > 0.9)
        change = first - warped
        east, south = sphere.gradients((first + warped) / 2)
        weight = visible * (1 + (change / OUTLIER) ** 2).rsqrt()  # the weights of the Charbonnier loss
        equations = for_whole_flow(normal_equations(east, south, change * row_angle, weight, flow_size), flow)
        flow = solve(with_prior(sphere.soften(equations), REFINEMENT_DAMPING, flow))
    flow = flow_to(destinations(flow))  # back onto the sphere

    # For flow completion: equations whose solution is this flow, and which are firm only across edges.
    visible_share = sphere.resize(visible, flow_size)
    weight = visible / (east**2 + south**2 + FULL_EDGE**2)
    equations = for_whole_flow(normal_equations(east, south, torch.zeros_like(east), weight, flow_size), flow)
    equations = with_prior(equations, ALONG_EDGES * visible_share, flow)
    equations = sphere.resize(equations, sphere.coarse_size(flow_size))
    return PairFlow(rotation, flow, visible_share, equations, _correlation(first, warped, visible))


def _upsample_three_times(grey: Tensor) -> Tensor:
    """(1, H, W) as (1, 3 H, 3 W), so that bilinear sampling has no bias at fractions of a pixel.

    torch's usual bicubic kernel overstates small shifts by half. Its antialiased one is Catmull-Rom's.
    """
    upsampled = F.interpolate(sphere.pad(grey[None], 2), scale_factor=3, mode="bicubic", antialias=True)
    return upsampled[0, :, 6:-6, 6:-6]


def _correlation(first: Tensor, second: Tensor, visible: Tensor) -> float:
    """The correlation of the fine detail of two pictures (H, W), where they are visible.

    Plain brightness would not do: almost any two panoramas have a bright top and a dark bottom.
    """
    size = sphere.coarse_size(size_of(first))
    pair = sphere.resize(torch.stack([first, second]), size)
    clear = sphere.resize(visible, size) > 0.99
    details = pair - sphere.soften(pair, 2, where=clear)
    return cross_correlation(details[0], details[1], clear * sphere.area_weights(size[0], first.device), LEVEL)


def cross_correlation(a: Tensor, b: Tensor, weight: Tensor, noise: float) -> float:
    """The normalised cross-correlation (NCC) of pictures (H, W) with a mean of 0, weighted by (H, W).

    It is near 1 for two pictures that vary by less than `noise`.
    """
    sums = (torch.stack([a * b, a * a, b * b]) * weight).sum((1, 2))
    ab, aa, bb = sums / weight.sum().clamp_min(1e-12) + noise**2
    return (ab / (aa * bb).sqrt()).item()


@dataclass(frozen=True)
class _Charts:
    """The two charts of panoramas of one size."""

    size: Size  # of the panorama whose middle a chart is
    pixels: Tensor  # (h, w, 2): where a chart's pixels lie in that panorama
    rotations: Tensor  # (2, 3, 3): from each chart's axes to the sphere's
    rays: Tensor  # (2, h, w, 3): the directions of the charts' pixels
    lonlat: Tensor  # (2, h, w, 2): the same, as angles
    grid: Tensor  # (2, H, W, 2): each panorama pixel's place in each chart, from -1 to 1
    weight: Tensor  # (2, 1, H, W), summing to 1 over the charts

    def cut(self, image: Tensor) -> Tensor:
        """Both charts (2, C, h, w) of a panorama (C, H, W)."""
        return sphere.sample_lonlat(image, self.lonlat, "bicubic").transpose(0, 1)

    def flow(self, first: Tensor, second: Tensor, estimator: FlowEstimator) -> Tensor:
        """The flow (3, H, W) between two panoramas, given as their charts (2, 3, h, w)."""
        ends = sphere.pixel_to_direction(self.pixels + estimator(first, second).movedim(1, -1), self.size)
        chart_flows = (sphere.turn(ends, self.rotations) - self.rays).movedim(-1, 1)
        flows = F.grid_sample(chart_flows, self.grid, padding_mode="border", align_corners=False)
        return (flows * self.weight).sum(0)


@lru_cache(maxsize=4)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def _charts_for(panorama: Size, device: torch.device) -> _Charts:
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
    return _Charts(size, pixels, rotations, rays, sphere.direction_to_lonlat(rays), grid.contiguous(), weight)
