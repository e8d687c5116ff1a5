"""Run the blend network over a shot: gather the candidate colours that it mixes, and their confidence features (cues).

Its training prepares examples with the same code. The shipped weights were trained on exactly these cues, so a change
to their order or their scales needs new weights.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import sphere
from .._support.threads import MAX_WORKERS, parallel_map
from ..inpainting.daovi import flow_and_validity
from ..inpainting.staged import Pairs, Staged, complete_flow_and_depth
from ..motion import LEVEL, brightness, complete, log_scale
from ..nets import OFFERS, BlendInputs, BlendNet, feature_size
from ..sphere import Size, size_of
from .completion import complete_with_planes
from .fill import SteadyFill
from .method import MAX_REACH, QUALITIES, Quality
from .propagate import (
    PastAndFuture,
    Propagated,
    Shot,
    find_sources,
    frames_hidden,
    mix_sources,
    sources_in_place,
    weigh_sources,
)

_WITH_SOURCES = ("past", "future", "still past", "still future")


@dataclass(frozen=True)
class Findings:
    """All that was found for one frame. The sources are of the same N pixels: the hole, and a ring round it."""

    propagated: Propagated
    filled: Tensor  # (3, H, W): that, with the smooth fill in its gaps
    hole: Tensor  # (H, W)
    traced: PastAndFuture
    uncorrected: PastAndFuture  # traced before the drift was corrected
    in_place: PastAndFuture  # as if nothing moved
    neighbours: Tensor  # (3, H, W): the mean of the filled frames before and after

    def at_pixels(self, field: Tensor) -> Tensor:
        """(..., H, W) at the N pixels: (..., N)."""
        return field.flatten(-2).index_select(-1, self.traced[0].pixels)


def candidates_and_cues(found: Findings, reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """For the hole's M pixels: the K candidates of `nets.OFFERS` minus the filled frame (M, 3 K), and cues (M, Q)."""
    inside = found.at_pixels(found.hole)
    nearby = _Neighbourhood(found.traced[0].pixels, size_of(found.filled))
    offsets, ring_errors = _candidates(found, nearby, reach, epsilon)
    cues = _cues(found, nearby, offsets, ring_errors, epsilon)
    return offsets.flatten(0, 1).T[inside], torch.cat(list(cues.values())).T[inside]


def _candidates(found: Findings, nearby: "_Neighbourhood", reach: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The candidates minus the filled frame (7, 3, N), and the errors (5, N) on the ring of those that were fetched."""
    own, on_ring = found.at_pixels(found.filled), ~found.at_pixels(found.hole)
    past, future = found.traced
    still_past, still_future = found.in_place
    uncorrected, _, confidence = weigh_sources(found.uncorrected, reach, epsilon)
    fetched = torch.stack([past.colours, future.colours, uncorrected, still_past.colours, still_future.colours])
    ages = _ages(found)
    uncorrected_age = ages[:2].amax(0, keepdim=True).where(confidence > 0, 0)
    ages = torch.cat([ages[:2], uncorrected_age, ages[2:]])[:, None]

    # On the ring each candidate can be compared with the truth: to match its light, and then to see how wrong it is.
    # A long chain says more about the hole than a short one.
    exists = ages > 0
    offsets = (fetched - own - nearby.mean(fetched - own, exists & on_ring)) * exists
    ring_errors = nearby.mean(offsets.square().mean(1, keepdim=True), ages * on_ring)[:, 0].clamp_min(0).sqrt()

    known = found.propagated.known
    seen, smooth = known[None] > 0.99, torch.zeros_like(own)
    if seen.any() and not seen.all():
        smooth = (found.at_pixels(sphere.interpolate(found.filled, seen.float())) - own) * (1 - found.at_pixels(known))
    neighbours = found.at_pixels(found.neighbours) - own
    return torch.cat([offsets, neighbours[None], smooth[None]]), ring_errors


def _ages(found: Findings) -> Tensor:
    """How many frames away (4, N) the candidates `_WITH_SOURCES` were found, or 0 if they were not."""
    return torch.stack([side.frames_away.abs().float() for side in (*found.traced, *found.in_place)])


def _cues(
    found: Findings, nearby: "_Neighbourhood", offsets: Tensor, ring_errors: Tensor, epsilon: float
) -> dict[str, Tensor]:
    """Groups of cues (q, N) by name, in the order in which the network reads them."""
    size, ages = size_of(found.filled), _ages(found)
    on_ring = ~found.at_pixels(found.hole)[None]
    both_sides_exist = (ages[::2] > 0) & (ages[1::2] > 0)
    past_minus_future = (offsets[[0, 3]] - offsets[[1, 4]]) * both_sides_exist[:, None]

    grey = brightness(found.filled)
    blurred = sphere.soften(grey)
    band_pass = torch.stack([grey - blurred, blurred - sphere.soften(blurred, 3)])
    detail = found.at_pixels(sphere.soften(band_pass.abs()))

    directions = found.at_pixels(sphere.pixel_directions(size, grey.device).movedim(-1, 0)).T
    travelled = torch.stack([sphere.length(side.directions[0] - directions) for side in found.traced])
    travelled = travelled.where(ages[:2] > 0, 0) * (size[0] / math.pi)  # in rows
    _, past_weight = found.propagated.layers[0]
    return {
        "each candidate's distance from the fill": log_scale(offsets.square().mean(1).sqrt(), 2 * LEVEL),
        "the past's distance from the future": log_scale(past_minus_future.square().mean(1).sqrt(), 2 * LEVEL),
        "each fetched candidate's error on the ring": log_scale(ring_errors, LEVEL),
        "the fill's fine and coarser detail": log_scale(detail, LEVEL),
        "the ring's fine detail": log_scale(nearby.mean(detail[:1], on_ring), LEVEL),
        "frames to each source": log_scale(ages, 1),
        "rows travelled by each chain": log_scale(travelled, 1),
        "each chain's forward-backward error": log_scale(torch.stack([s.error for s in found.traced]) / epsilon, 0.3),
        "rows travelled in a frame": log_scale(travelled.sum(0, keepdim=True) / ages[:2].sum(0).clamp_min(1), 0.1),
        "closeness to the ring": log_scale(nearby.total(on_ring), 0.1),
        "the past's weight in propagation": past_weight[None],
        "the unfilled share": 1 - found.at_pixels(found.propagated.known)[None],
        "the cosine of the latitude": sphere.length(directions[:, ::2])[None],
    }


class _Neighbourhood:
    """`sphere.shepard_filter` for values at N scattered pixels, on a coarse grid."""

    CORE = 0.7  # rows of that grid

    def __init__(self, pixels: Tensor, size: Size) -> None:
        self.size = sphere.coarse_size(feature_size(size))
        self.lonlat = sphere.pixel_to_lonlat(sphere.vectors(pixels % size[1], pixels // size[1]), size)
        x, y = sphere.lonlat_to_pixel(self.lonlat, self.size).round().long().unbind(-1)
        self.cells = y * self.size[1] + x

    def total(self, values: Tensor) -> Tensor:
        """At each pixel, the sum of `values` (C, N) nearby."""
        return sphere.sample_lonlat(self._filtered(values), self.lonlat)

    def mean(self, values: Tensor, weight: Tensor) -> Tensor:
        """At each pixel, the mean of `values` (..., C, N) nearby, weighted by (..., 1, N)."""
        field = self._filtered(values * weight) / self._filtered(weight).clamp_min(1e-5)
        return sphere.sample_lonlat(field.flatten(0, -3), self.lonlat).view_as(values)

    def _filtered(self, values: Tensor) -> Tensor:
        grid = torch.zeros(*values.shape[:-1], math.prod(self.size), device=values.device)
        grid.index_add_(-1, self.cells, values.float())
        return sphere.shepard_filter(grid.unflatten(-1, self.size), core=self.CORE)


def with_blend_weights(found: Findings, blend_weights: Tensor, sharpness: Tensor) -> Propagated:
    """The propagated frame, with layers that give a larger frame the fine detail of the network's mix.

    `blend_weights` (K, H, W) and `sharpness` (H, W) are the network's. Candidates with no source of their own were
    made from the same frames as `propagate`'s result, and take its detail.
    """
    sources = (*found.traced, *found.in_place)
    exists = torch.stack([side.frames_away != 0 for side in sources])
    weights = found.at_pixels(blend_weights[[OFFERS.index(name) for name in _WITH_SOURCES]]) * exists
    weights[:2] += torch.stack([weight for _, weight in found.propagated.layers]) * (1 - weights.sum(0))
    weights *= found.at_pixels(sharpness).clamp_max(1)
    return replace(found.propagated, layers=tuple(zip(sources, weights, strict=True)))


class BlendStaged(Staged):
    """A shot after all that comes before the blend network: `propagate`'s result, and the other candidates."""

    def __init__(
        self,
        network: BlendNet,
        frames: Tensor,
        holes: Tensor,
        pairs: Pairs,
        *,
        depth: Tensor | None = None,
        targets: range | None = None,
        reach: int = MAX_REACH,
        fill: SteadyFill | None = None,
        downsampled: bool = False,
        quality: Quality | None = None,
    ) -> None:
        """Stage frames (T, 3, H, W) that have a smooth fill in their holes, with the flow measured between each two.

        `depth` is a measurement (T, 2, h, w) to use in place of the one from motion. `downsampled` is as in `Shot`.
        With no `quality`, drift is corrected as in training.
        """
        self.network, self.design = network, network.design
        self.targets, self.reach = targets or range(len(frames)), reach
        self.epsilon = self.design.epsilon if self.design.geodesic else math.inf
        quality = quality or QUALITIES["standard" if self.design.pointwise else "full"]
        completion = complete_with_planes if self.design.pointwise else complete  # as it was trained
        self.motion, self.depth = complete_flow_and_depth(network, frames, pairs, depth, completion)
        self.shot = Shot(frames, holes, self.motion, downsampled)
        self.hidden = frames_hidden(holes)

        # With GFCIP switched off, no chain reaches another frame.
        self.uncorrected, self.traced = find_sources(
            self.shot, self.targets, reach if self.design.gfcip else 0, quality.drift
        )
        mixed = parallel_map(
            lambda t: mix_sources(frames[t], holes[t], self.traced[t], reach, self.epsilon), self.targets
        )
        filled = (fill or SteadyFill(fitted=self.design.pointwise)).finish_each(mixed, self.targets, self.motion)
        self.propagated = dict(zip(self.targets, mixed, strict=True))
        self.filled = dict(zip(self.targets, filled, strict=True))

    def inputs(self, times: Sequence[int]) -> BlendInputs:
        """The frames `times` as a batch of one clip."""
        return self._inputs_of(times, [self._findings(t) for t in times])

    def run(self) -> Iterator[tuple[Propagated, Tensor]]:
        """For each target, what went into the network and the finished frame (3, H, W)."""
        length = self.design.local_frames
        chunks = [self.targets[first : first + length] for first in range(0, len(self.targets), length)]
        for first in range(0, len(chunks), MAX_WORKERS):
            for results in parallel_map(self._blend, chunks[first : first + MAX_WORKERS]):
                yield from results

    def _findings(self, t: int) -> Findings:
        own, traced = self.filled[t], self.traced[t]
        in_place = sources_in_place(self.shot, t, traced[0].pixels, self.hidden[:, t], self.reach)
        neighbours = (self.filled.get(t - 1, own) + self.filled.get(t + 1, own)) / 2
        return Findings(self.propagated[t], own, self.shot.holes[t], traced, self.uncorrected[t], in_place, neighbours)

    def _inputs_of(self, times: Sequence[int], findings: Sequence[Findings]) -> BlendInputs:
        candidates, cues = zip(*(candidates_and_cues(each, self.reach, self.epsilon) for each in findings), strict=True)
        return BlendInputs(
            frames=torch.stack([each.filled for each in findings])[None],
            holes=self.shot.holes[None, list(times)],
            unfilled=torch.stack([1 - each.propagated.known for each in findings])[None],
            to_next=torch.stack([self._flow(t, t + 1) for t in times])[None],
            to_previous=torch.stack([self._flow(t, t - 1) for t in times])[None],
            depth=self.depth[None, list(times)],
            candidates=torch.cat(candidates),
            cues=torch.cat(cues),
        )

    def _flow(self, t: int, other: int) -> Tensor:
        """The flow to a neighbour in feature pixels, and its validity: (3, h, w)."""
        size = feature_size(size_of(self.shot.frames))
        if not 0 <= other < len(self.shot.frames) or not self.design.odafp:
            return self.depth.new_zeros(3, *size)
        return flow_and_validity(self.design, *self.motion.between(t, other), size)

    @torch.no_grad()
    def _blend(self, times: range) -> list[tuple[Propagated, Tensor]]:
        findings, device = [self._findings(t) for t in times], next(self.network.parameters()).device
        inputs = BlendInputs(*(field.to(device) for field in self._inputs_of(times, findings)))
        frames, blend_weights, sharpness = (field[0].to(self.shot.holes.device) for field in self.network(inputs))
        if self.shot.downsampled:
            return list(zip(map(with_blend_weights, findings, blend_weights, sharpness), frames, strict=True))
        return [(each.propagated, frame) for each, frame in zip(findings, frames, strict=True)]
