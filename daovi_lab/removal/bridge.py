"""Fill a gap in one picture by bridging it along great circles, so that edges and horizons run on."""

import math

import torch
from torch import Tensor

from .. import sphere
from ..motion import LEVEL, brightness, lucas_kanade
from ..sphere import size_of

BRIDGES = 16  # through every pixel, at even angles
FAINT_EDGE = LEVEL
COLOUR_NOISE = 10 * LEVEL
_BLOCK = 2048  # pixels bridged at a time, which bounds memory


def bridge_gaps(image: Tensor, known: Tensor) -> Tensor:
    """Fill (3, H, W) outside `known` (H, W).

    Each bridge through a pixel blends the colours at its two ends. It counts for more if it is short,
    if the ends match, and if it leaves them along an edge and not across one.
    """
    if not known.any():
        return torch.full_like(image, 0.5)
    size, gap = size_of(image), (~known).flatten().nonzero()[:, 0]
    banks = torch.cat([image * known, known[None], _structure(brightness(image), known)])
    axes = torch.stack(
        [sphere.pixel_directions(size, image.device).movedim(-1, 0), *sphere.tangents(size, image.device)]
    )
    # Neighbours take different bearings and are then averaged, or the few bearings would show as streaks.
    x, y = sphere.pixel_grid(size, image.device).flatten(0, 1).unbind(-1)
    turn = (x % 2 * 2 + y % 2 + (x // 2 + y // 2) % 2 / 2) / 4
    filled = [_bridge(banks, axes.flatten(2)[..., pixels], turn[pixels]) for pixels in gap.split(_BLOCK)]
    image = image.flatten(1).index_copy(1, gap, torch.cat(filled, 1)).view_as(image)
    return image.where(known, sphere.soften(image, where=~known))


def _bridge(banks: Tensor, axes: Tensor, turn: Tensor) -> Tensor:
    """The colours (3, N) of N pixels, from `banks` (10, H, W): colour, known and structure.

    `axes` (3, 3, N) is each pixel's direction, east and south. Its bridges are turned by `turn` (N,) of their spacing.
    """
    start, east, south = axes[:, :, None]
    bearings = (torch.arange(2 * BRIDGES, device=banks.device)[:, None] + turn) * (math.pi / BRIDGES)
    heading = east * bearings.cos() + south * bearings.sin()
    distance = _distance_to_bank(banks[3:4], start, heading)
    ends = sphere.sample(banks, _travel(start, heading, distance))
    colours, (xx, yy, zz, xy, xz, yz) = ends[:3] / ends[3].clamp_min(1e-6), ends[4:]

    x, y, z = heading * distance.cos() - start * distance.sin()
    slope_squared = (x * (xx * x + 2 * xy * y) + y * (yy * y + 2 * yz * z) + z * (zz * z + 2 * xz * x)).clamp_min(0)
    crossing = (slope_squared + FAINT_EDGE**2) / (xx + yy + zz + 2 * FAINT_EDGE**2)  # 0 along an edge, 1 across

    (near, far), (colour, opposite) = distance.chunk(2), colours.chunk(2, 1)
    along = near / (near + far)
    mismatch = (colour - opposite).square().mean(0) + 10 * torch.add(*slope_squared.chunk(2)) + COLOUR_NOISE**2
    crossing = torch.lerp(crossing[:BRIDGES], crossing[BRIDGES:], along) + 0.01
    weight = (ends[3, :BRIDGES] * ends[3, BRIDGES:] > 0) / (near * far * mismatch * crossing**2)
    # Where so little is known that no bridge lands, its mean colour stands in.
    mean = banks[:3].sum((1, 2))[:, None] / banks[3].sum()
    return ((torch.lerp(colour, opposite, along) * weight).sum(1) + 1e-3 * mean) / (weight.sum(0) + 1e-3)


def _travel(start: Tensor, heading: Tensor, distance: Tensor) -> Tensor:
    """The directions (..., 3) at `distance` radians along great circles from `start` (3, ...)."""
    return (start * distance.cos() + heading * distance.sin()).movedim(0, -1)


def _distance_to_bank(known: Tensor, start: Tensor, heading: Tensor) -> Tensor:
    """How far (K, N) each heading (3, K, N) goes to a known pixel (1, H, W): by growing strides, then by halving."""

    def lands(distance: Tensor) -> Tensor:
        return sphere.sample(known, _travel(start, heading, distance), "nearest")[0] > 0

    row = math.pi / known.shape[1]
    short, enough = torch.zeros_like(heading[0]), torch.full_like(heading[0], row)
    while (failed := ~lands(enough) & (enough < math.tau)).any():
        short, enough = enough.where(failed, short), (1.5 * enough + row).where(failed, enough)
    for _ in range(4):
        middle = (short + enough) / 2
        landed = lands(middle)
        short, enough = short.where(landed, middle), middle.where(landed, enough)
    return enough


def _structure(grey: Tensor, known: Tensor) -> Tensor:
    """The structure tensor (6, H, W) of the known pixels, laid out as in `evidence`."""
    east, south = sphere.gradients(sphere.soften(grey, 2, where=known))
    clear = sphere.soften(known.float()) > 0.999
    tensor = lucas_kanade.normal_equations(east, south, torch.zeros_like(grey), torch.ones_like(grey), size_of(grey))[
        :6
    ]
    return sphere.soften(tensor, 2, where=clear)
