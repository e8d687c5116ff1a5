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
from .._support.threads import map_batches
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


def measure(frames: Tensor, holes: Tensor, estimator: FlowEstimator) -> tuple[PairFlow, PairFlow]:
    """Estimate the forward and the backward flow between two frames (2, 3, H, W) with holes (2, H, W)."""
    return measure_clip(frames, holes, estimator)[0]


def measure_clip(
    frames: Tensor, holes: Tensor, estimator: FlowEstimator, *, quick: bool = False
) -> list[tuple[PairFlow, PairFlow]]:
    """`measure` for each two consecutive frames of (T, 3, H, W). If `quick`, a small rotation is not taken out."""

    def measured(steps: range) -> list[tuple[PairFlow, PairFlow]]:
        part = slice(steps.start, steps.stop + 1)
        return _measure_batch(frames[part], holes[part], estimator, quick)

    return map_batches(measured, range(len(frames) - 1), size_of(frames))


def _measure_batch(
    frames: Tensor, holes: Tensor, estimator: FlowEstimator, quick: bool
) -> list[tuple[PairFlow, PairFlow]]:
    """The estimator finds the large movements at half size, once the camera's rotation is taken out.

    Lucas-Kanade steps at full size, which can leave out hidden pixels exactly, then add precision.
    """
    shown = (~holes).float()[:, None]
    grey, size = brightness(frames)[:, None] * shown, _flow_size(size_of(frames))
    small = sphere.resize(grey if estimator is dis else frames * shown, size)  # DIS reads no colour
    rotation, flows = _rotations_and_flows(_paired(small), _paired(sphere.resize(shown, size)), estimator, quick)

    # Interpolation reads a pixel or two into a hole: let it find the rim's brightness there, not black.
    grey = torch.lerp(sphere.soften(grey, where=shown), grey, shown)
    return _refine(grey, shown, flows, _both_ways(rotation))


def _paired(frames: Tensor) -> Tensor:
    """Frames (P + 1, ...) as P pairs, (2, P, ...): all the first frames, and then all the second."""
    return torch.stack([frames[:-1], frames[1:]])


def _both_ways(rotation: Tensor) -> Tensor:
    """Rotations (P, 3, 3) and their inverses, (2, P, 3, 3)."""
    return torch.stack([rotation, rotation.mT])


def _flow_size(size: Size) -> Size:
    """A flow vector rests on several pixels, so half the size loses nothing, unless the frames are tiny."""
    return size if size == sphere.coarse_size(size) else (size[0] // 2, size[1] // 2)


def _rotations_and_flows(pairs: Tensor, shown: Tensor, estimator: FlowEstimator, quick: bool) -> tuple[Tensor, Tensor]:
    """The camera's rotations (P, 3, 3) in pairs (2, P, C, h, w), and the flows (2, P, 3, h, w) that remain."""
    size = size_of(pairs) if quick else sphere.coarse_size(size_of(pairs))
    shown_in_both = sphere.resize(shown.amin(0), size) > 0.99
    filled, charts = _fill_both_holes(sphere.resize(pairs, size), shown_in_both), _charts_for(size, pairs.device)
    first, second = charts.cut(filled)
    forward = charts.flow(first, second, estimator)
    rotation = _fit_rotation(forward, brightness(filled[0]), shown_in_both[:, 0])

    cosine = (rotation.diagonal(0, -2, -1).sum(-1) - 1) / 2  # of the rotation's angle
    is_small = (cosine > math.cos(SMALL_ROTATION * math.pi / size[0])) & quick
    small, large = is_small.nonzero()[:, 0], (~is_small).nonzero()[:, 0]
    flows = pairs.new_empty(2, len(rotation), 3, *size_of(pairs))
    if len(small):
        whole = torch.stack([forward[small], charts.flow(second[small], first[small], estimator)])
        flows[:, small] = _fill_both_holes(then_turn(whole, _both_ways(rotation[small].mT)), shown_in_both[small])
    if len(large):
        flows[:, large] = _residual_flows(pairs[:, large], shown[:, large], rotation[large], estimator)
    return rotation, flows


def _fill_both_holes(pairs: Tensor, shown_in_both: Tensor) -> Tensor:
    """Fill the same pixels (P, 1, h, w) of pairs (2, P, C, h, w). Otherwise the flow would follow the holes."""
    return torch.stack(sphere.fill_smoothly(torch.cat([*pairs], 1), shown_in_both).chunk(2, 1))


def _fit_rotation(flow: Tensor, grey: Tensor, shown: Tensor) -> Tensor:
    """The rotations (P, 3, 3) that explain most of flows (P, 3, h, w), where pictures (P, h, w) show texture."""
    east, south = sphere.gradients(grey)
    texture = sphere.soften(east**2 + south**2)
    weight = shown * sphere.area_weights(grey.shape[-2], flow.device) * texture / (texture + FAINT_TEXTURE**2)
    start, end = sphere.pixel_directions(size_of(flow), flow.device)[None], destinations(flow)
    start, end, weight = (field[:, ::3, ::3].flatten(1, 2) for field in (start, end, weight))
    rotation = sphere.fit_rotation(start, end, weight)
    # Iteratively reweighted least squares minimises the sum of distances, which things that move hardly affect.
    for _ in range(ROTATION_REFITS):
        residual = sphere.length(sphere.turn(start, rotation) - end)
        rotation = sphere.fit_rotation(start, end, weight / (residual + 1e-4))
    return rotation


def _residual_flows(pairs: Tensor, shown: Tensor, rotation: Tensor, estimator: FlowEstimator) -> Tensor:
    """The flows (2, P, 3, h, w) both ways in pairs (2, P, C, h, w), once each second frame is turned back."""
    turned = sphere.rotate(torch.cat([pairs[1], shown[1]], 1), rotation)
    shown_in_both = (shown[0] > 0.99) & (turned[:, -1:] > 0.99)
    charts = _charts_for(size_of(pairs), pairs.device)
    first, second = charts.cut(_fill_both_holes(torch.stack([pairs[0], turned[:, :-1]]), shown_in_both))
    flows = torch.stack([charts.flow(first, second, estimator), charts.flow(second, first, estimator)])
    forward, backward = _fill_both_holes(flows, shown_in_both)
    # The backward flow was measured on the first frame's pixels and in its axes. The second frame needs its own.
    backward = sphere.rotate(backward, rotation.mT)
    return torch.stack([forward, sphere.turn(backward.movedim(1, -1), rotation).movedim(-1, 1)])


def _refine(grey: Tensor, shown: Tensor, flow: Tensor, rotation: Tensor) -> list[tuple[PairFlow, PairFlow]]:
    """Lucas-Kanade refinement of the flows (2, P, 3, h, w) both ways between pictures (P + 1, 1, H, W)."""
    own, upsampled = _paired(grey[:, 0]), _upsample_three_times(sphere.pad(grey, PADDING))
    size, flow_size = size_of(grey), size_of(flow)
    row_angle = math.pi / size[0]
    for step in range(REFINEMENT_STEPS):
        ends = sphere.direction_to_lonlat(sphere.turn(destinations(sphere.resize(flow, size)), rotation))
        warped = _read_other_frame(upsampled, ends, 3 * PADDING)
        if step == 0:
            visible = _paired(shown[:, 0]) * (_read_other_frame(sphere.pad(shown, 2), ends, 2) > 0.9)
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
    equations = with_prior(equations, ALONG_EDGES * visible_share.unsqueeze(-3), flow)
    equations = sphere.resize(equations, sphere.coarse_size(flow_size))
    fields = (rotation, flow, visible_share, equations, _correlations(own, warped, visible).tolist())
    forward, backward = (map(PairFlow, *one_way) for one_way in zip(*fields, strict=True))
    return list(zip(forward, backward, strict=True))


def _read_other_frame(padded: Tensor, ends: Tensor, margin: int) -> Tensor:
    """Padded pictures (P + 1, 1, ·, ·) where the flows from their neighbours end (2, P, H, W, 2): (2, P, H, W)."""
    others = zip((padded[1:], padded[:-1]), ends, strict=True)
    return torch.stack([sphere.sample_padded(pictures, places, margin)[:, 0] for pictures, places in others])


def _upsample_three_times(pictures: Tensor) -> Tensor:
    """Pictures (N, 1, H, W) at three times the size, so that bilinear sampling has no bias at fractions of a pixel.

    torch's usual bicubic kernel overstates small shifts by half. Catmull-Rom's does not.
    """
    for axis in (-1, -2):
        far_before, before, after, far_after = (pictures.roll(shift, axis) for shift in (2, 1, -1, -2))
        early = (21 * pictures).add_(before, alpha=9).sub_(after, alpha=2).sub_(far_before).div_(27)
        late = (21 * pictures).add_(after, alpha=9).sub_(before, alpha=2).sub_(far_after).div_(27)
        pictures = torch.stack([early, pictures, late], axis).flatten(axis - 1, axis)
    return pictures


def _correlations(first: Tensor, second: Tensor, visible: Tensor) -> Tensor:
    """The correlation (...) of the fine detail of pictures (..., H, W) with others, where they are visible.

    Plain brightness would not do: almost any two panoramas have a bright top and a dark bottom.
    """
    size = sphere.coarse_size(size_of(first))
    pair = torch.stack([sphere.resize(first, size), sphere.resize(second, size)])
    clear = (sphere.resize(visible, size) > 0.99).float()
    a, b = pair - sphere.soften(pair, 2, where=clear)
    return cross_correlation(a, b, clear * sphere.area_weights(size[0], first.device), LEVEL)


def cross_correlation(a: Tensor, b: Tensor, weight: Tensor, noise: float) -> Tensor:
    """The normalised cross-correlation (NCC) of pictures (..., H, W) with a mean of 0, weighted by (..., H, W).

    It is near 1 for two pictures that vary by less than `noise`.
    """
    sums = (torch.stack([a * b, a * a, b * b]) * weight).sum((-2, -1))
    ab, aa, bb = sums / weight.sum((-2, -1)).clamp_min(1e-12) + noise**2
    return ab / (aa * bb).sqrt()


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

    def cut(self, pairs: Tensor) -> Tensor:
        """Both charts (2, P, 2, C, h, w) of pairs of panoramas (2, P, C, H, W)."""
        charts = sphere.sample_lonlat(pairs.flatten(0, 2), self.lonlat, "bicubic")
        return charts.unflatten(0, pairs.shape[:3]).transpose(2, 3)

    def flow(self, first: Tensor, second: Tensor, estimator: FlowEstimator) -> Tensor:
        """The flows (P, 3, H, W) between panoramas, given as their charts (P, 2, C, h, w)."""
        steps = estimator(first.flatten(0, 1), second.flatten(0, 1)).unflatten(0, (-1, 2)).movedim(2, -1)
        ends = sphere.pixel_to_direction(self.pixels + steps, self.size)
        chart_flows = (sphere.turn(ends, self.rotations[None]) - self.rays).permute(1, 0, 4, 2, 3).flatten(1, 2)
        flows = F.grid_sample(chart_flows, self.grid, padding_mode="border", align_corners=False)
        return (flows * self.weight).sum(0).unflatten(0, (-1, 3))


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
