"""The candidates that the blend decoder mixes, and the cues by which it judges them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import sphere
from ..motion import LEVEL, brightness, log_scale
from ..nets import OFFERS, feature_size
from ..sphere import Size, size_of
from .propagate import Sides, weigh
from .shot import Patch

_WITH_SOURCES = ("past", "future", "still past", "still future")


@dataclass(frozen=True)
class Choices:
    """All that was found for one frame. The sources are of the same pixels: the hole, and a ring round it."""

    patch: Patch  # `propagate`'s
    finished: Tensor  # (3, H, W): the patch, with the rest invented
    hole: Tensor  # (H, W)
    traced: Sides
    uncorrected: Sides  # traced before the drift was corrected
    still: Sides
    neighbours: Tensor  # (3, H, W): the mean of the finished frames before and after


def make_offers(choices: Choices, reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """For the hole's N pixels: the `nets.OFFERS` (N, 3 K) minus the finished frame, and the cues (N, Q)."""
    image, known, pixels = choices.finished, choices.patch.known, choices.traced[0].pixels
    size, sources = size_of(image), (*choices.traced, *choices.still)

    def at(field: Tensor) -> Tensor:
        return field.flatten(-2).index_select(-1, pixels)

    own, inside, spread = at(image), at(choices.hole), _Spreader(pixels, size)
    weights, trust = weigh(choices.uncorrected, reach, epsilon)
    uncorrected = weights[0] * choices.uncorrected[0].colours + weights[1] * choices.uncorrected[1].colours
    fetched = torch.stack(
        [side.colours for side in choices.traced] + [uncorrected] + [s.colours for s in choices.still]
    )
    ages = torch.stack([side.frames_away.abs().float() for side in sources])
    spans = torch.cat([ages[:2], ages[:2].amax(0, keepdim=True) * (trust > 0), ages[2:]])[:, None]

    # On the ring each candidate can be held against the truth: to level its light, and then to see how wrong it is.
    # A long chain says more about the hole than a short one.
    off = (fetched - own - spread.mean(fetched - own, (spans > 0) * ~inside)) * (spans > 0)
    errors = spread.mean(off.square().mean(1, keepdim=True), spans * ~inside)[:, 0].clamp_min(0).sqrt()
    seen, smooth = known[None] > 0.99, torch.zeros_like(own)
    if seen.any() and not seen.all():
        smooth = (at(sphere.interpolate(image, seen.float())) - own) * (1 - at(known))
    off = torch.cat([off, (at(choices.neighbours) - own)[None], smooth[None]])

    grey = brightness(image)
    soft = sphere.soften(grey)
    bands = at(sphere.soften(torch.stack([grey - soft, soft - sphere.soften(soft, 3)]).abs()))
    between = (off[[0, 3]] - off[[1, 4]]) * (ages[::2] * ages[1::2] > 0)[:, None]
    rays = at(sphere.pixel_directions(size, image.device).movedim(-1, 0)).T
    travelled = torch.stack([sphere.length(side.directions[0] - rays) for side in choices.traced]) * (ages[:2] > 0)
    travelled = travelled * (size[0] / math.pi)
    cues = [
        log_scale(torch.cat([off, between]).square().mean(1).sqrt(), 2 * LEVEL),
        log_scale(torch.cat([errors, bands, spread.mean(bands[:1], ~inside[None])]), LEVEL),
        log_scale(torch.cat([ages, travelled]), 1),
        log_scale(torch.stack([side.doubt for side in choices.traced]) / epsilon, 0.3),
        log_scale(travelled.sum(0, keepdim=True) / ages[:2].sum(0).clamp_min(1), 0.1),
        log_scale(spread(~inside[None]), 0.1),
        torch.stack([choices.patch.layers[0][1], 1 - at(known), sphere.length(rays[:, ::2])]),
    ]
    return off.flatten(0, 1).T[inside], torch.cat(cues).T[inside]


class _Spreader:
    """`sphere.shepard_filter` for values at N scattered pixels, on a coarse grid."""

    def __init__(self, pixels: Tensor, size: Size) -> None:
        self.size = sphere.coarse_size(feature_size(size))
        self.lonlat = sphere.pixel_to_lonlat(sphere.vectors(pixels % size[1], pixels // size[1]), size)
        x, y = sphere.lonlat_to_pixel(self.lonlat, self.size).round().long().unbind(-1)
        self.cells = y * self.size[1] + x

    def _field(self, values: Tensor) -> Tensor:
        grid = torch.zeros(*values.shape[:-1], math.prod(self.size), device=values.device)
        return sphere.shepard_filter(grid.index_add_(-1, self.cells, values.float()).unflatten(-1, self.size), 4, 0.7)

    def __call__(self, values: Tensor) -> Tensor:
        """Values (C, N), spread."""
        return sphere.sample_lonlat(self._field(values), self.lonlat)

    def mean(self, values: Tensor, weight: Tensor) -> Tensor:
        """At each pixel, the mean of `values` (..., C, N) nearby, weighted by (..., 1, N)."""
        field = self._field(values * weight) / self._field(weight).clamp_min(1e-5)
        return sphere.sample_lonlat(field.flatten(0, -3), self.lonlat).view_as(values)


def mixed_patch(choices: Choices, shares: Tensor, sharpness: Tensor) -> Patch:
    """The patch whose layers give a larger frame the fine detail of the network's mix: see `nets.Painted`.

    Offers with no source of their own were made from the same frames as `propagate`'s result, and take its detail.
    """
    sources, own = (*choices.traced, *choices.still), [OFFERS.index(name) for name in _WITH_SOURCES]
    found = torch.stack([side.frames_away != 0 for side in sources])
    weights = shares[own].flatten(1)[:, sources[0].pixels] * found
    weights[:2] += torch.stack([weight for _, weight in choices.patch.layers]) * (1 - weights.sum(0))
    weights *= sharpness.flatten()[sources[0].pixels].clamp_max(1)
    return replace(choices.patch, layers=tuple(zip(sources, weights, strict=True)))
