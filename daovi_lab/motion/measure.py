"""Measure the motion between two frames from their visible pixels alone."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size, size_of
from . import evidence
from .charts import charts_for
from .estimators import FlowEstimator, brightness
from .evidence import LEVEL
from .fields import destinations, flow_to

ROTATION_REFITS = 6
POLISH_STEPS = 2
POLISH_DAMPING = 10 * LEVEL**2  # below this squared slope, a pixel keeps the estimator's flow
OUTLIER = 10 * LEVEL  # a change of brightness beyond this is probably not motion
FULL_EDGE = 17 * LEVEL  # a slope that counts fully as evidence
ALONG_EDGES = 0.01  # how far flow is believed where there is no edge to show it


@dataclass(frozen=True)
class Measured:
    """The motion from one frame to a neighbour: first `flow`, then the camera's `rotation`."""

    rotation: Tensor  # (3, 3)
    flow: Tensor  # (3, h, w); only a guess where it is not `visible`
    visible: Tensor  # (h, w): the share of a pixel that is in view in both frames
    evidence: Tensor  # (9, h', w') at the coarse size: what the visible pixels say about `flow`
    likeness: float  # the correlation of the two frames once aligned; low across a scene cut


def measure(frames: Tensor, holes: Tensor, estimator: FlowEstimator) -> tuple[Measured, Measured]:
    """The motion forward and backward between two frames (2, 3, H, W) with holes (2, H, W).

    The estimator finds the large movements at half size, once the camera's rotation is taken out.
    Lucas-Kanade steps at full size, which can leave out hidden pixels exactly, then make them precise.
    """
    shown = (~holes).float()[:, None]
    frames = frames * shown
    size = _flow_size(size_of(frames))
    small, share = sphere.resize(frames, size), sphere.resize(shown, size)
    rotation = _camera_rotation(small, share, estimator)
    there, back = _remaining_flow(small, share, rotation, estimator)

    grey = brightness(frames)[:, None]
    # Interpolation reads a pixel or two into a hole: let it find the rim's brightness there, not black.
    grey = torch.where(holes[:, None], sphere.soften(grey, where=shown), grey)
    return _polish(grey, shown, there, rotation), _polish(grey.flip(0), shown.flip(0), back, rotation.mT)


def _flow_size(size: Size) -> Size:
    """A flow vector rests on several pixels, so half the size loses nothing, unless the frames are tiny."""
    return size if size == sphere.coarse_size(size) else (size[0] // 2, size[1] // 2)


def _hide_union(first: Tensor, second: Tensor, both: Tensor) -> tuple[Tensor, ...]:
    """Blank the same pixels in two frames (3, h, w), or the estimator would follow the holes' outlines."""
    return sphere.fill_smoothly(torch.cat([first, second]), both).chunk(2)


def _camera_rotation(frames: Tensor, share: Tensor, estimator: FlowEstimator) -> Tensor:
    """The rotation (3, 3) that explains most of the textured scene's motion between frames (2, 3, h, w)."""
    size = sphere.coarse_size(size_of(frames))
    both = sphere.resize(share.amin(0), size) > 0.99
    first, second = _hide_union(sphere.resize(frames[0], size), sphere.resize(frames[1], size), both)
    charts = charts_for(size, frames.device)
    flow = charts.flow(charts.cut(first), charts.cut(second), estimator)

    east, south = sphere.slopes(brightness(first))
    texture = sphere.soften(east**2 + south**2)
    weight = both[0] * sphere.area_weights(size[0], frames.device) * texture / (texture + (3 * LEVEL) ** 2)
    starts = sphere.pixel_directions(size, frames.device)
    start, end, weight = (field[::3, ::3].flatten(0, 1) for field in (starts, destinations(flow), weight))
    rotation = sphere.fit_rotation(start, end, weight)
    for _ in range(ROTATION_REFITS):  # reweighting turns least squares into least distances, which ignore movers
        miss = sphere.length(sphere.turn(start, rotation) - end)
        rotation = sphere.fit_rotation(start, end, weight / (miss + 1e-4))
    return rotation


def _remaining_flow(frames: Tensor, share: Tensor, rotation: Tensor, estimator: FlowEstimator) -> tuple[Tensor, Tensor]:
    """The flows (3, h, w) there and back between frames (2, 3, h, w) that the rotation does not explain."""
    turned, turned_share = sphere.rotate(torch.cat([frames[1], share[1]]), rotation).split(3)
    both = (share[0] > 0.99) & (turned_share > 0.99)
    charts = charts_for(size_of(frames), frames.device)
    first, second = map(charts.cut, _hide_union(frames[0], turned, both))
    flows = torch.cat([charts.flow(first, second, estimator), charts.flow(second, first, estimator)])
    there, back = sphere.fill_smoothly(flows, both).chunk(2)
    # `back` was measured in the first frame's axes, and the second frame needs it in its own.
    return there, sphere.turn(sphere.rotate(back, rotation.mT).movedim(0, -1), rotation).movedim(-1, 0)


def _polish(grey: Tensor, shown: Tensor, flow: Tensor, rotation: Tensor) -> Measured:
    """Refine `flow` (3, h, w) between the two pictures `grey` (2, 1, H, W), where both are `shown`."""
    first, second = grey[0, 0], _treble(grey[1])
    size, row = size_of(first), math.pi / len(first)
    for step in range(POLISH_STEPS):
        ends = sphere.direction_to_lonlat(sphere.turn(destinations(sphere.resize(flow, size)), rotation))
        fetched = sphere.sample_lonlat(second, ends)[0]
        if step == 0:
            visible = shown[0, 0] * (sphere.sample_lonlat(shown[1], ends)[0] > 0.9)
        change = first - fetched
        east, south = sphere.slopes((first + fetched) / 2)
        weight = visible * (1 + (change / OUTLIER) ** 2).rsqrt()
        local = evidence.added_to(evidence.gather(east, south, change * row, weight, size_of(flow)), flow)
        flow = evidence.solve(evidence.with_prior(sphere.soften(local), POLISH_DAMPING, flow))

    flow, share = flow_to(destinations(flow)), sphere.resize(visible, size_of(flow))
    weight = visible / (east**2 + south**2 + FULL_EDGE**2)
    edges = evidence.gather(east, south, torch.zeros_like(east), weight, size_of(flow))
    found = evidence.with_prior(evidence.added_to(edges, flow), ALONG_EDGES * share, flow)
    found = sphere.resize(found, sphere.coarse_size(size_of(flow)))
    return Measured(rotation, flow, share, found, _likeness(first, fetched, visible))


def _treble(grey: Tensor) -> Tensor:
    """(1, H, W) at three times the size, so that bilinear sampling has no bias at fractions of a pixel.

    torch's usual bicubic kernel overstates small shifts by half. Its antialiased one is Catmull-Rom's.
    """
    return F.interpolate(sphere.pad(grey[None], 2), scale_factor=3, mode="bicubic", antialias=True)[0, :, 6:-6, 6:-6]


def _likeness(first: Tensor, second: Tensor, visible: Tensor) -> float:
    """The correlation of the details of two pictures (H, W) where visible; near 1 if they have none.

    Plain brightness would not do: almost any two panoramas have a bright top and a dark bottom.
    """
    size = sphere.coarse_size(size_of(first))
    pair, clear = sphere.resize(torch.stack([first, second]), size), sphere.resize(visible, size) > 0.99
    a, b = pair - sphere.soften(pair, 2, where=clear)
    weight = clear * sphere.area_weights(size[0], first.device)
    ab, aa, bb = (torch.stack([a * b, a * a, b * b]) * weight).sum((1, 2)) / weight.sum().clamp_min(1e-6) + LEVEL**2
    return float(ab / (aa * bb).sqrt())
