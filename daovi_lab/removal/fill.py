"""The smooth fill of what no frame sees: directional interpolation along great circles, kept steady in time."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .. import sphere
from ..motion import LEVEL, Motion, brightness, lucas_kanade, warp
from ..sphere import size_of
from .propagate import Propagated

KEEP = 0.95  # the share of the last frame's fill that each frame keeps
LIGHT_CORE = 2.0  # coarse rows over which the light is averaged, so that noise at the rim stays out
PIXELS_A_FRAME = 500  # the budget for interpolating: a larger gap is interpolated afresh less often

LINES = 16  # great circles through every pixel, at even angles
FAINT_EDGE = LEVEL
COLOUR_NOISE = 10 * LEVEL
GRADIENT_PENALTY = 10  # of a colour that is still changing along a line at its ends, beside ends that differ
ALONG_EDGE = 0.02  # a ray that crosses an edge by less than this counts as running along it
TENSOR_BLUR = 8  # passes over the structure tensor, so that it tells a long edge from texture
_BLOCK = 2048  # pixels at a time, which bounds memory


class SteadyFill:
    """Fills the gaps of a clip's frames in order.

    The fill moves with the flow, takes on the light round it, and drifts slowly towards a fresh interpolation.
    """

    def __init__(self, *, fitted: bool = False) -> None:
        self._fitted = fitted
        self._last: Tensor | None = None  # (6, H, W): the finished frame, and the latest interpolation
        self._budget = 0

    def finish(self, frame: Propagated, backward: Tensor | None) -> Tensor:
        """The finished frame (3, H, W), given the flow (3, h, w) to the one before: None at the start of a shot."""
        seen = frame.known > 0.99
        gap = int((~seen).sum())
        self._budget += PIXELS_A_FRAME
        if gap == 0:
            fill = fresh = frame.image
        elif backward is None or self._last is None:
            fill = fresh = self._interpolate(frame.image, seen)
        else:
            carried, fresh = warp(self._last, sphere.resize(backward, size_of(seen))).chunk(2)
            if self._budget >= gap and seen.any():
                fresh = self._interpolate(frame.image, seen)
            fill = torch.lerp(fresh, carried, KEEP)
            fill = fill + sphere.interpolate(frame.image - fill, seen[None].float(), core=LIGHT_CORE)
        finished = torch.lerp(fill, frame.image, frame.known)
        self._last = torch.cat([finished, fresh])
        return finished

    def finish_each(self, frames: Iterable[Propagated], times: range, motion: Motion) -> Iterator[Tensor]:
        """`finish` the frames `times` of a shot."""
        for t, frame in zip(times, frames, strict=True):
            yield self.finish(frame, motion.backward[t - 1] if t > 0 else None)

    def _interpolate(self, image: Tensor, seen: Tensor) -> Tensor:
        self._budget = 0
        return interpolate_along_edges(image, seen, fitted=self._fitted)


def fill_steadily(frames: Tensor, unfilled: Tensor, motion: Motion) -> Tensor:
    """A clip (T, 3, H, W) on any device, with its `unfilled` pixels (T, H, W) filled as the method `gfcip` does."""
    gaps = map(Propagated.without_sources, frames.cpu(), unfilled.cpu())
    flows = Motion(motion.forward.cpu(), motion.backward.cpu())
    return torch.stack(list(SteadyFill().finish_each(gaps, range(len(frames)), flows))).to(frames.device)


def interpolate_along_edges(image: Tensor, known: Tensor, *, fitted: bool = True) -> Tensor:
    """Fill (3, H, W) outside `known` (H, W), so that edges and horizons run on through the gap.

    A pixel mixes the known colours at the ends of the lines through it. An end counts for more if it is near, if its
    line is short, if the line's two ends match, and if the line meets them along an edge and not across one.
    The `fitted` weights are about 0.25 dB more accurate than the plain ones.
    """
    if not known.any():
        return torch.full_like(image, 0.5)
    size, device = size_of(image), image.device
    gap = (~known).flatten().nonzero()[:, 0]
    tensor = _structure_tensor(brightness(image), known, TENSOR_BLUR if fitted else 2)
    surroundings = torch.cat([image * known, known[None], tensor])
    axes = torch.stack([sphere.pixel_directions(size, device).movedim(-1, 0), *sphere.tangents(size, device)])
    # Neighbours take different bearings and are then averaged, or the few bearings would show as streaks.
    x, y = sphere.pixel_grid(size, device).flatten(0, 1).unbind(-1)
    dither = (x % 2 * 2 + y % 2 + (x // 2 + y // 2) % 2 / 2) / 4
    filled = [
        _mix_lines(surroundings, axes.flatten(2)[..., pixels], dither[pixels], fitted) for pixels in gap.split(_BLOCK)
    ]
    image = image.flatten(1).index_copy(1, gap, torch.cat(filled, 1)).view_as(image)
    return image.where(known, sphere.soften(image, where=~known))


def _mix_lines(surroundings: Tensor, axes: Tensor, dither: Tensor, fitted: bool) -> Tensor:
    """The colours (3, N) of N pixels, from `surroundings` (10, H, W): colour, known, and the structure tensor.

    `axes` (3, 3, N) is each pixel's direction, east and south. Its lines are turned by `dither` (N,) of their spacing.
    """
    # A line is two opposite rays, which are `LINES` apart in the 2 `LINES` bearings.
    start, east, south = axes[:, :, None]
    bearings = (torch.arange(2 * LINES, device=axes.device)[:, None] + dither) * (math.pi / LINES)
    heading = east * bearings.cos() + south * bearings.sin()
    distance = _distance_to_known(surroundings[3:4], start, heading)
    ends = sphere.sample(surroundings, _along_great_circle(start, heading, distance))
    colours = ends[:3] / ends[3].clamp_min(1e-6)

    xx, yy, zz, xy, xz, yz = ends[4:]
    x, y, z = heading * distance.cos() - start * distance.sin()  # the heading at the end
    gradient_squared = (x * (xx * x + 2 * xy * y) + y * (yy * y + 2 * yz * z) + z * (zz * z + 2 * xz * x)).clamp_min(0)
    crossing = (gradient_squared + FAINT_EDGE**2) / (xx + yy + zz + 2 * FAINT_EDGE**2)  # 0 along an edge, 1 across
    weight = (
        _fitted_weights(colours, distance, crossing)
        if fitted
        else _plain_weights(colours, distance, crossing, gradient_squared)
    )
    weight = weight * (ends[3] * _opposite(ends[3]) > 0)
    total = (colours * weight).sum(1)
    # Where so little is known that no line lands, its mean colour stands in.
    mean = surroundings[:3].sum((1, 2))[:, None] / surroundings[3].sum()
    return (total + 1e-3 * mean) / (weight.sum(0) + 1e-3)


def _opposite(field: Tensor) -> Tensor:
    """For each ray of (..., 2 `LINES`, N), the value of the other half of its line."""
    return field.roll(LINES, -2)


def _plain_weights(colours: Tensor, distance: Tensor, crossing: Tensor, gradient_squared: Tensor) -> Tensor:
    """Linear interpolation along each line. `gfcip` is defined with it, and `small` and `daovi` were trained on it."""
    along = distance / (distance + _opposite(distance))
    mismatch = (colours - _opposite(colours)).square().mean(0) + COLOUR_NOISE**2
    mismatch = mismatch + GRADIENT_PENALTY * (gradient_squared + _opposite(gradient_squared))
    crossing = torch.lerp(crossing, _opposite(crossing), along) + 0.01
    return (1 - along) / (distance * _opposite(distance) * mismatch * crossing**2)


def _fitted_weights(colours: Tensor, distance: Tensor, crossing: Tensor) -> Tensor:
    """The same cues, with exponents that were fitted on holes in still panoramas."""
    mismatch = ((colours - _opposite(colours)).square().mean(0) + COLOUR_NOISE**2).sqrt()
    length, crossing = distance + _opposite(distance), crossing + ALONG_EDGE
    return 1 / (distance * length * mismatch * crossing**1.5 * _opposite(crossing))


def _along_great_circle(start: Tensor, heading: Tensor, distance: Tensor) -> Tensor:
    """The directions (..., 3) at `distance` radians from `start` (3, ...)."""
    return (start * distance.cos() + heading * distance.sin()).movedim(0, -1)


def _distance_to_known(known: Tensor, start: Tensor, heading: Tensor) -> Tensor:
    """How far (K, N) each heading (3, K, N) goes to a known pixel (1, H, W): by growing strides, then by bisection."""

    def lands(distance: Tensor) -> Tensor:
        return sphere.sample(known, _along_great_circle(start, heading, distance), "nearest")[0] > 0

    row = math.pi / known.shape[1]
    short, enough = torch.zeros_like(heading[0]), torch.full_like(heading[0], row)
    while (failed := ~lands(enough) & (enough < math.tau)).any():
        short = enough.where(failed, short)
        enough = (1.5 * enough + row).where(failed, enough)
    for _ in range(4):
        middle = (short + enough) / 2
        landed = lands(middle)
        short, enough = short.where(landed, middle), middle.where(landed, enough)
    return enough


def _structure_tensor(grey: Tensor, known: Tensor, blur: int) -> Tensor:
    """The structure tensor (6, H, W) of the known pixels, laid out as in `lucas_kanade`."""
    east, south = sphere.gradients(sphere.soften(grey, 2, where=known))
    clear = sphere.soften(known.float()) > 0.999
    equations = lucas_kanade.normal_equations(east, south, None, torch.ones_like(grey), size_of(grey))
    return sphere.soften(equations[:6], blur, where=clear)
