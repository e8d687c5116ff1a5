"""Estimate the flow between two panoramas from their visible pixels alone.

A flat estimator, such as DIS or RAFT, knows neither the seam nor the poles. So it runs on two charts that have
none. Each chart is the middle of a panorama, and the second is turned so that the two cover the sphere like the
halves of a tennis ball (the Yin-Yang grid of Kageyama and Sato).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size, size_of
from .estimators import FlowEstimator, dis
from .fields import destinations, flow_to, then_turn
from .lucas_kanade import LEVEL, brightness, for_whole_flow, normal_equations, solve, with_prior

CHART_HALF_SPAN = (150.0, 60.0)  # degrees of longitude and latitude; (135, 45) would just cover the sphere
CHART_EDGE = 8.0  # degrees along a chart's edge in which its flow is not used
CHART_FADE = 14.0  # degrees further in, over which its weight rises
MIN_CHART_HEIGHT = 48  # of the panorama that charts are cut from: estimators need a few patches
ROTATION_REFITS = 6
SMALL_ROTATION = 0.5  # rows of the flow: the estimator follows this much as well as it follows no motion
FAINT_TEXTURE = 3 * LEVEL  # a gradient that gives a pixel half its say in the rotation
REFINEMENT_STEPS = 2
PADDING = 3  # pixels: bicubic upsampling reads two past the edge, and the sampling after it one more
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


def measure(
    frames: Tensor, holes: Tensor, estimator: FlowEstimator, *, quick: bool = False
) -> tuple[PairFlow, PairFlow]:
    """Estimate the forward and the backward flow between two frames (2, 3, H, W) with holes (2, H, W).

    The estimator finds the large movements at half size, once the camera's rotation is taken out. If `quick`, a small
    rotation is left in. Lucas-Kanade steps at full size, which can leave out hidden pixels exactly, then add precision.
    """
    shown = (~holes).float()[:, None]
    grey, size = brightness(frames)[:, None] * shown, _flow_size(size_of(frames))
    small = sphere.resize(grey if estimator is dis else frames * shown, size)  # DIS reads no colour
    rotation, flows = _rotation_and_flows(small, sphere.resize(shown, size), estimator, quick=quick)

    # Interpolation reads a pixel or two into a hole: let it find the rim's brightness there, not black.
    grey = torch.where(holes[:, None], sphere.soften(grey, where=shown), grey)
    return _refine(grey, shown, flows, torch.stack([rotation, rotation.mT]))


def _flow_size(size: Size) -> Size:
    """A flow vector rests on several pixels, so half the size loses nothing, unless the frames are tiny."""
    return size if size == sphere.coarse_size(size) else (size[0] // 2, size[1] // 2)


def _rotation_and_flows(
    frames: Tensor, shown: Tensor, estimator: FlowEstimator, *, quick: bool
) -> tuple[Tensor, Tensor]:
    """The camera's rotation (3, 3) between frames (2, C, h, w), and the flows (2, 3, h, w) that it does not explain."""
    size = size_of(frames) if quick else sphere.coarse_size(size_of(frames))
    shown_in_both = sphere.resize(shown.amin(0), size) > 0.99
    pair, charts = _fill_both_holes(sphere.resize(frames, size), shown_in_both), _charts_for(size, frames.device)
    first, second = charts.cut(pair)
    forward = charts.flow(first, second, estimator)
    rotation = _fit_rotation(forward, brightness(pair[0]), shown_in_both[0])
    if quick and (rotation.trace() - 1) / 2 > math.cos(SMALL_ROTATION * math.pi / size[0]):
        flows = torch.stack([forward, charts.flow(second, first, estimator)])
        return rotation, _fill_both_holes(then_turn(flows, torch.stack([rotation.mT, rotation])), shown_in_both)
    return rotation, _residual_flows(frames, shown, rotation, estimator)


def _fill_both_holes(pair: Tensor, shown_in_both: Tensor) -> Tensor:
    """Fill the same pixels of two fields (2, C, h, w). Otherwise the estimator would follow the holes' outlines."""
    return sphere.fill_smoothly(pair.flatten(0, 1), shown_in_both).view_as(pair)


def _fit_rotation(flow: Tensor, grey: Tensor, shown: Tensor) -> Tensor:
    """The rotation (3, 3) that explains most of a flow (3, h, w), where a picture (h, w) is `shown` and has texture."""
    east, south = sphere.gradients(grey)
    texture = sphere.soften(east**2 + south**2)
    weight = shown * sphere.area_weights(len(grey), flow.device) * texture / (texture + FAINT_TEXTURE**2)
    start, end = sphere.pixel_directions(size_of(flow), flow.device), destinations(flow)
    start, end, weight = (field[::3, ::3].flatten(0, 1) for field in (start, end, weight))
    rotation = sphere.fit_rotation(start, end, weight)
    # Iteratively reweighted least squares minimises the sum of distances, which things that move hardly affect.
    for _ in range(ROTATION_REFITS):
        residual = sphere.length(sphere.turn(start, rotation) - end)
        rotation = sphere.fit_rotation(start, end, weight / (residual + 1e-4))
    return rotation


def _residual_flows(frames: Tensor, shown: Tensor, rotation: Tensor, estimator: FlowEstimator) -> Tensor:
    """The forward and the backward flow (2, 3, h, w) between frames (2, C, h, w), once the second is turned back."""
    turned = sphere.rotate(torch.cat([frames[1], shown[1]]), rotation)
    shown_in_both = (shown[0] > 0.99) & (turned[-1:] > 0.99)
    charts = _charts_for(size_of(frames), frames.device)
    first, second = charts.cut(_fill_both_holes(torch.stack([frames[0], turned[:-1]]), shown_in_both))
    flows = torch.cat([charts.flow(first, second, estimator), charts.flow(second, first, estimator)])
    forward, backward = sphere.fill_smoothly(flows, shown_in_both).chunk(2)
    # The backward flow was measured on the first frame's pixels and in its axes. The second frame needs its own.
    backward = sphere.rotate(backward, rotation.mT)
    return torch.stack([forward, sphere.turn(backward.movedim(0, -1), rotation).movedim(-1, 0)])


def _refine(grey: Tensor, shown: Tensor, flow: Tensor, rotation: Tensor) -> tuple[PairFlow, PairFlow]:
    """Lucas-Kanade refinement of the flows (2, 3, h, w) from each of two pictures (2, 1, H, W) to the other."""
    own, other = grey[:, 0], _upsample_three_times(grey.flip(0))
    size, flow_size = size_of(grey), size_of(flow)
    row_angle = math.pi / size[0]
    for step in range(REFINEMENT_STEPS):
        ends = sphere.direction_to_lonlat(sphere.turn(destinations(sphere.resize(flow, size)), rotation))
        warped = sphere.sample_padded(other, ends, 3 * PADDING)[:, 0]
        if step == 0:
            visible = shown[:, 0] * (sphere.sample_lonlat(shown.flip(0), ends)[:, 0] > 0.9)
        change = own - warped
        east, south = sphere.gradients((own + warped) / 2)
        weight = visible * (1 + (change / OUTLIER) ** 2).rsqrt()  # the weights of the Charbonnier loss
        equations = for_whole_flow(normal_equations(east, south, change * row_angle, weight, flow_size), flow)
        flow = solve(with_prior(sphere.soften(equations), REFINEMENT_DAMPING, flow))
    flow = flow_to(destinations(flow))  # back onto the sphere

    # For flow completion: equations whose solution is this flow, and which are firm only across edges.
    visible_share = sphere.resize(visible, flow_size)
    weight = visible / (east**2 + south**2 + FULL_EDGE**2)
    equations = for_whole_flow(normal_equations(east, south, torch.zeros_like(east), weight, flow_size), flow)
    equations = with_prior(equations, ALONG_EDGES * visible_share[:, None], flow)
    equations = sphere.resize(equations, sphere.coarse_size(flow_size))
    forward, backward = map(PairFlow, rotation, flow, visible_share, equations, _correlations(own, warped, visible))
    return forward, backward


def _upsample_three_times(grey: Tensor) -> Tensor:
    """Pictures (N, 1, H, W), padded and upsampled, so that bilinear sampling has no bias at fractions of a pixel.

    torch's usual bicubic kernel overstates small shifts by half. Its antialiased one is Catmull-Rom's.
    """
    return F.interpolate(sphere.pad(grey, PADDING), scale_factor=3, mode="bicubic", antialias=True)


def _correlations(first: Tensor, second: Tensor, visible: Tensor) -> Iterator[float]:
    """The correlation of the fine detail of pictures (N, H, W) with others, where they are visible.

    Plain brightness would not do: almost any two panoramas have a bright top and a dark bottom.
    """
    size = sphere.coarse_size(size_of(first))
    pair = sphere.resize(torch.stack([first, second]), size)
    clear = sphere.resize(visible, size) > 0.99
    a, b = pair - sphere.soften(pair, 2, where=clear)
    return map(partial(cross_correlation, noise=LEVEL), a, b, clear * sphere.area_weights(size[0], first.device))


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

    def cut(self, images: Tensor) -> Tensor:
        """Both charts (N, 2, C, h, w) of panoramas (N, C, H, W)."""
        charts = sphere.sample_lonlat(images.flatten(0, 1), self.lonlat, "bicubic")
        return charts.unflatten(0, images.shape[:2]).transpose(1, 2)

    def flow(self, first: Tensor, second: Tensor, estimator: FlowEstimator) -> Tensor:
        """The flow (3, H, W) between two panoramas, given as their charts (2, C, h, w)."""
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
