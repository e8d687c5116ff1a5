"""The method `propagate`: fill the holes with what other frames saw, with no trained weights.

It follows `chains` into the past and the future, corrects the flow's `drift` from what they fetch, follows them again,
and mixes the two sides.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .. import sphere
from .._support.settings import PAPER_EPSILON
from .._support.threads import batches, map_batches, parallel_map
from .chains import NEVER, PastAndFuture, Shot, Sources, joined, time_directions, trace
from .drift import correct_drift, pin_still_holes
from .scattered import Scattered, indices_of

RING = 2.05  # rows round a hole on which fetched pixels are compared with real ones
FRAMES_PER_EPSILON = 3.0  # a forward-backward error of ε costs a source as much as this many frames of age
BROKEN = 25.0  # once its errors sum to this many ε, a chain starts to give way to the invented fill
FADE = 4  # frames over which a source fades out at the end of its reach

FIXED_SHARE = 0.25  # of the holes must be hidden throughout, or they are not fixed to the camera


@dataclass(frozen=True)
class DriftCorrection:
    """How much work goes into correcting the flow's drift. The defaults are those that `small` was trained with."""

    passes: int = 2
    stride: int = 1  # drift changes slowly, so a pass may measure it in one frame of so many
    # Read the sources twice, which is truer at a hole's rim. They then stand in for the uncorrected ones too.
    refill: bool = False


@dataclass(frozen=True)
class Propagated:
    """One frame after propagation, at the working size."""

    image: Tensor  # (3, H, W)
    known: Tensor  # (H, W): 1 where `image` is real or propagated, down to 0 where it must be invented
    layers: tuple[tuple[Sources, Tensor], ...] = ()  # what `image` was mixed from, with weights (N,)

    @classmethod
    def without_sources(cls, image: Tensor, unfilled: Tensor) -> "Propagated":
        """From a frame (3, H, W), and its pixels (H, W) that are still `unfilled`."""
        return cls(image, (~unfilled).float())


def propagate(
    shot: Shot, targets: range, reach: int, epsilon: float = PAPER_EPSILON, drift: DriftCorrection | None = None
) -> list[Propagated]:
    """The frames `targets`, filled from the frames up to `reach` before and after each."""
    _, sources = find_sources(shot, targets, reach, drift or DriftCorrection())
    return mix_sources(shot, targets, sources, reach, epsilon)


def find_sources(
    shot: Shot, targets: range, reach: int, drift: DriftCorrection
) -> tuple[list[PastAndFuture], list[PastAndFuture]]:
    """The targets' sources for their hole and a ring round it: before the drift is corrected, and after.

    Each pass measures the drift in other frames. Behind a hole that is fixed to the camera the shortcuts are less
    accurate, so there every frame is measured.
    """
    ring, times = RING * 180 / shot.holes.shape[1], range(len(shot.frames))

    def hole_and_ring(batch: range) -> Iterator[Tensor]:
        return map(indices_of, sphere.grow(shot.holes[batch.start : batch.stop], ring))

    wanted = map_batches(hole_and_ring, times, shot.size)

    def only(*chosen: Container[int]) -> list[Tensor]:
        return [pixels if any(t in each for each in chosen) else pixels[:0] for t, pixels in enumerate(wanted)]

    is_fixed = shot.holes.all(0).sum() > FIXED_SHARE * shot.holes.sum() / len(times)
    pin = pin_still_holes(shot) if is_fixed else lambda motion: motion
    passes, stride, refill = astuple(DriftCorrection(drift.passes) if is_fixed else drift)
    shot = replace(shot, motion=pin(shot.motion))
    if passes == 0:
        sources = trace(shot, only(targets), reach)
        return sources, sources

    directions = time_directions(shot, reach)
    corrected = replace(shot, downsampled=False)  # these passes need the pixels' centres only
    measured = [sorted({0, *times[done * stride // passes :: stride], times[-1]}) for done in range(passes)]
    uncorrected = trace(corrected, only(measured[0], () if refill else targets), reach, directions)
    for done, frames in enumerate(measured):
        sources = uncorrected if done == 0 else trace(corrected, only(frames), reach, directions)
        corrected = replace(corrected, motion=pin(correct_drift(corrected, sources, frames)))
    refilled = partial(_roughly_filled, shot) if refill else None
    sources = trace(replace(shot, motion=corrected.motion), only(targets), reach, directions, refilled)
    return sources if refill else uncorrected, sources


def _roughly_filled(shot: Shot, sources: Sequence[PastAndFuture]) -> Tensor:
    """The frames with these sources' colours in their holes.

    A chain ends at a hole's rim, where interpolation also reads pixels inside. These are truer than a smooth fill.
    """
    filled = torch.empty_like(shot.frames)

    def fill(times: range) -> None:
        part = slice(times.start, times.stop)
        sides, frames = joined(sources[part], shot.size), shot.frames[part].transpose(0, 1).contiguous()
        pixels, mix = Scattered(sides[0].pixels), weigh_sources(sides, NEVER, PAPER_EPSILON)
        colours = torch.lerp(pixels.read(frames), mix.colours, mix.confidence * pixels.read(shot.holes[part]))
        filled[part] = pixels.written(colours, frames).transpose(0, 1)

    parallel_map(fill, batches(range(len(filled)), shot.size))
    return filled


class Mix(NamedTuple):
    """The past and the future of N pixels, mixed."""

    colours: Tensor  # (3, N)
    weights: Tensor  # (2, N)
    confidence: Tensor  # (N,)


def weigh_sources(sides: PastAndFuture, reach: int, epsilon: float) -> Mix:
    """The side that is nearer in time, and whose flow is more consistent, counts for more."""
    age = torch.stack([side.frames_away.abs() for side in sides]).float()
    error = torch.stack([side.error for side in sides]) / epsilon
    fade = ((reach + 1 - age) / FADE).clamp(0, 1) * age.sign()
    weights = fade / (age + FRAMES_PER_EPSILON * error).clamp_min(1)
    confidence = (fade * (2 - error / BROKEN).clamp(0, 1)).amax(0)
    weights = weights / weights.sum(0).clamp_min(1e-20)
    return Mix(weights[0] * sides[0].colours + weights[1] * sides[1].colours, weights, confidence)


def mix_sources(
    shot: Shot, targets: range, sources: Sequence[PastAndFuture], reach: int, epsilon: float
) -> list[Propagated]:
    """Fill the holes of the frames `targets` with a mix of their past and their future, in each frame's own light."""

    def mixed(times: range) -> Iterator[Propagated]:
        part = slice(times.start, times.stop)
        frames, holes, sides = shot.frames[part], sphere.as_float(shot.holes[part]), joined(sources[part], shot.size)
        pixels, (colours, weights, confidence) = Scattered(sides[0].pixels), weigh_sources(sides, reach, epsilon)
        fetched = pixels.written(colours, frames.transpose(0, 1)).transpose(0, 1)
        known = pixels.written(confidence, torch.zeros_like(holes))
        # The light changes over time. The ring shows by how much.
        fetched += sphere.interpolate(frames - fetched, (known * (1 - holes))[:, None], power=3)
        each_weights = (weights * confidence).split([len(past.pixels) for past, _ in sources[part]], 1)
        layers = (tuple(zip(*each, strict=True)) for each in zip(sources[part], each_weights, strict=True))
        return map(Propagated, torch.lerp(frames, fetched, holes[:, None]), torch.maximum(known, 1 - holes), layers)

    return map_batches(mixed, targets, shot.size)
