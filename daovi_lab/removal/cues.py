"""The blend network's inputs: the candidate colours that it mixes, and their confidence features (cues).

Its training prepares examples with the same code. The shipped weights were trained on exactly these cues, so a change
to their order or their scales needs new weights.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import sphere
from ..motion import LEVEL, brightness, log_scale
from ..nets import feature_size
from ..sphere import size_of
from .chains import PastAndFuture
from .propagate import weigh_sources
from .scattered import Scattered, indices_of, sample_frames


@dataclass(frozen=True)
class Findings:
    """All that was found for B frames. The sources are of the same N pixels: each hole, and a ring round it."""

    filled: Tensor  # (3, B, H, W): what was propagated, with the smooth fill in its gaps
    known: Tensor  # (B, H, W), as in `Propagated`
    holes: Tensor  # (B, H, W)
    traced: PastAndFuture
    weights: Tensor  # (2, N): of those two sides in propagation
    uncorrected: PastAndFuture  # traced before the drift was corrected
    in_place: PastAndFuture  # as if nothing moved
    neighbours: Tensor  # (3, B, H, W): the mean of the filled frames before and after

    def at_pixels(self, field: Tensor) -> Tensor:
        """(..., B, H, W) at the N pixels: (..., N)."""
        return Scattered(self.traced[0].pixels).read(field)


def candidates_and_cues(found: Findings, reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """For the holes' M pixels: the K candidates of `nets.OFFERS` minus the filled frame (M, 3 K), and cues (M, Q)."""
    inside, nearby = found.at_pixels(found.holes), _Neighbourhood(found.traced[0].pixels, found.holes)
    ages = torch.stack([side.frames_away for side in (*found.traced, *found.in_place)]).float().abs()
    on_ring = (~inside).float()
    offsets, ring_errors = _candidates(found, nearby, ages, on_ring, reach, epsilon)
    cues = torch.cat(list(_cues(found, nearby, ages, on_ring, offsets, ring_errors, epsilon).values()))
    hidden = indices_of(inside)
    return offsets.flatten(0, 1).index_select(1, hidden).T, cues.index_select(1, hidden).T


def _candidates(
    found: Findings, nearby: "_Neighbourhood", ages: Tensor, on_ring: Tensor, reach: int, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The candidates minus the filled frame (7, 3, N), and the errors (5, N) on the ring of those that were fetched.

    `ages` (4, N) says how many frames away the traced sources and those in place are, or is 0 where there is none.
    """
    own = found.at_pixels(found.filled)
    past, future = found.traced
    still_past, still_future = found.in_place
    uncorrected, _, confidence = weigh_sources(found.uncorrected, reach, epsilon)
    fetched = torch.stack([past.colours, future.colours, uncorrected, still_past.colours, still_future.colours]) - own
    uncorrected_age = ages[:2].amax(0, keepdim=True) * confidence.sign()
    ages = torch.cat([ages[:2], uncorrected_age, ages[2:]])[:, None]

    # On the ring each candidate can be compared with the truth: to match its light, and then to see how wrong it is.
    # A long chain says more about the hole than a short one.
    exists = ages.sign()
    offsets = (fetched - nearby.mean(fetched, exists * on_ring)) * exists
    ring_errors = nearby.mean(_mean_square(offsets)[:, None], ages * on_ring)[:, 0].clamp_min(0).sqrt()

    seen, smooth = (found.known > 0.99).float(), torch.zeros_like(own)
    if seen.min() == 0:
        interpolated = sphere.interpolate(found.filled.transpose(0, 1), seen[:, None]).transpose(0, 1)
        has_gap = (seen.amax((1, 2)) - seen.amin((1, 2)))[:, None, None]
        smooth = (found.at_pixels(interpolated) - own) * found.at_pixels((1 - found.known) * has_gap)
    neighbours = found.at_pixels(found.neighbours) - own
    return torch.cat([offsets, neighbours[None], smooth[None]]), ring_errors


def _mean_square(colours: Tensor) -> Tensor:
    """Of (K, 3, N), as (K, N)."""
    return (colours * colours).sum(1) / 3


def _cues(
    found: Findings,
    nearby: "_Neighbourhood",
    ages: Tensor,
    on_ring: Tensor,
    offsets: Tensor,
    ring_errors: Tensor,
    epsilon: float,
) -> dict[str, Tensor]:
    """Groups of cues (q, N) by name, in the order in which the network reads them."""
    exists = ages.sign()
    past_minus_future = (offsets[0:4:3] - offsets[1:5:3]) * (exists[::2] * exists[1::2])[:, None]

    grey = brightness(found.filled.transpose(0, 1))
    blurred = sphere.soften(grey)
    band_pass = torch.stack([grey - blurred, blurred - sphere.soften(blurred, 3)])
    detail = found.at_pixels(sphere.soften(band_pass.abs()))

    travelled = torch.stack([sphere.length(side.directions[0] - nearby.directions) for side in found.traced])
    travelled = travelled * exists[:2] * (grey.shape[1] / math.pi)  # in rows
    return {
        "each candidate's distance from the fill": log_scale(_mean_square(offsets).sqrt(), 2 * LEVEL),
        "the past's distance from the future": log_scale(_mean_square(past_minus_future).sqrt(), 2 * LEVEL),
        "each fetched candidate's error on the ring": log_scale(ring_errors, LEVEL),
        "the fill's fine and coarser detail": log_scale(detail, LEVEL),
        "the ring's fine detail": log_scale(nearby.mean(detail[:1], on_ring[None]), LEVEL),
        "frames to each source": log_scale(ages, 1),
        "rows travelled by each chain": log_scale(travelled, 1),
        "each chain's forward-backward error": log_scale(torch.stack([s.error for s in found.traced]) / epsilon, 0.3),
        "rows travelled in a frame": log_scale(travelled.sum(0, keepdim=True) / ages[:2].sum(0).clamp_min(1), 0.1),
        "closeness to the ring": log_scale(nearby.total(on_ring[None]), 0.1),
        "the past's weight in propagation": found.weights[:1],
        "the unfilled share": 1 - found.at_pixels(found.known)[None],
        "the cosine of the latitude": sphere.length(nearby.directions[:, ::2])[None],
    }


class _Neighbourhood:
    """`sphere.shepard_filter` for values at N scattered pixels of a batch of frames, on a coarse grid."""

    CORE = 0.7  # rows of that grid

    def __init__(self, pixels: Tensor, like: Tensor) -> None:
        """`pixels` (N,) are indices into the flattened `like` (B, H, W)."""
        size, count = size_of(like), len(like)
        coarse = sphere.coarse_size(feature_size(size))
        lonlat = sphere.pixel_to_lonlat(sphere.pixel_grid(size), size)
        x, y = sphere.lonlat_to_pixel(lonlat, coarse).round().unbind(-1)
        by_pixel = torch.stack([y * coarse[1] + x, *lonlat.unbind(-1), *sphere.pixel_directions(size).unbind(-1)])

        self.shape, self.frames = (count, *coarse), pixels // math.prod(size)
        picked = by_pixel.flatten(1).index_select(1, pixels - self.frames * math.prod(size))
        self.cells = picked[0].long() + self.frames * math.prod(coarse)
        self.lonlat, self.directions = picked[1:3].T, picked[3:].T

    def total(self, values: Tensor) -> Tensor:
        """At each pixel, the sum of `values` (C, N) nearby."""
        return sample_frames(self._filtered(values), self.frames, self.lonlat)

    def mean(self, values: Tensor, weight: Tensor) -> Tensor:
        """At each pixel, the mean of `values` (..., C, N) nearby, weighted by (..., 1, N)."""
        sums = self._filtered(torch.cat([values * weight, weight], -2))
        field = sums[..., :-1, :, :, :] / sums[..., -1:, :, :, :].clamp_min(1e-5)
        return sample_frames(field.flatten(0, -4), self.frames, self.lonlat).view_as(values)

    def _filtered(self, values: Tensor) -> Tensor:
        grid = torch.zeros(*values.shape[:-1], math.prod(self.shape))
        grid.scatter_add_(-1, self.cells.expand_as(values), values)
        return sphere.shepard_filter(grid.unflatten(-1, self.shape), core=self.CORE)
