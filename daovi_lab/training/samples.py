"""Samples for DAOVI and its baselines. A clip and its flow are stored once, and every sample gets new masks."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .. import motion, sphere
from ..masks.drifting import drifters, masks_at
from ..motion import CoarseFlow, DepthSource, FlowEstimator
from ..nets import feature_size
from ..sphere import size_of
from .examples import STILL_SHAPES, Tensors
from .settings import Data


class Sample(NamedTuple):
    """S consecutive frames, through which GFCIP runs, and then any references that lie outside them: N in all."""

    frames: Tensor  # (N, 3, H, W) in uint8: the truth
    holes: Tensor  # (N, H, W)
    hidden: Tensor  # (N, H, W): the part of the holes that the clip came with, where there is no truth
    flows: Tensor  # (S - 1, 2, 3, h, w): forward and backward, without the camera's rotation, and with no mask
    rotations: Tensor  # (S - 1, 2, 3, 3)
    depth: Tensor  # (N, 2, h′, w′): as measured, with no mask
    chosen: Tensor  # (T,): which of the N frames the network gets: its local frames, then its references
    with_gfcip: Tensor  # (): false for the share of samples that leave GFCIP out
    colours: Tensor  # (3, 3): a matrix that changes the colours


def measure_clip(
    frames: Tensor, hidden: Tensor | None, estimator: FlowEstimator, depth_source: DepthSource | None, first: int = 0
) -> Tensors:
    """What is stored of a clip (T, 3, H, W) in uint8: its frames, flow and depth.

    `hidden` marks holes of its own. `first` is the index of its first frame, for the `depth_source`.
    """
    pictures, size = frames / 255, feature_size(size_of(frames))
    holes = torch.zeros_like(frames[:, 0], dtype=torch.bool) if hidden is None else hidden
    pairs = motion.measure_clip(pictures, holes, estimator)
    if depth_source:
        maps = [
            motion.measure_depth(depth_source, first + t, pictures[t], holes[t].numpy(), size)
            for t in range(len(frames))
        ]
        depth = torch.stack(maps)
    else:
        depth = sphere.resize(motion.depth_from_motion(CoarseFlow.of(pairs, motion.complete(pairs))), size)
    stored = {
        "frames": frames,
        "flows": torch.stack([torch.stack([step.flow for step in pair]) for pair in pairs]).half(),
        "rotations": torch.stack([torch.stack([step.rotation for step in pair]) for pair in pairs]),
        "depth": depth.half(),
    }
    return stored if hidden is None else stored | {"hidden": hidden}


@dataclass(frozen=True)
class ClipSampler:
    """Draws `local` consecutive frames and `references` others. It mirrors or reverses each half of the time."""

    local: int
    references: int
    data: Data

    def __call__(self, example: Path, random: Random) -> Sample:
        with safe_open(example, "pt") as file:
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        run, outside, chosen = self._frames(len(stored["frames"]), random)
        times = [*run, *outside]

        frames, depth = stored["frames"][times], stored["depth"][times]
        steps = [min(pair) for pair in pairwise(run)]
        flows, rotations = stored["flows"][steps], stored["rotations"][steps]
        if run.step < 0:  # time runs backwards, so the two directions change places
            flows, rotations = flows.flip(1), rotations.flip(1)
        hidden = stored["hidden"][times] if "hidden" in stored else torch.zeros_like(frames[:, 0], dtype=torch.bool)
        if random.random() < 0.5:  # in a mirror, x changes its sign
            sign = torch.tensor([-1, 1, 1])
            frames, depth, hidden = frames.flip(-1), depth.flip(-1), hidden.flip(-1)
            flows, rotations = flows.flip(-1) * sign[:, None, None], rotations * sign * sign[:, None]

        shapes = drifters(random.getrandbits(62), self.data.shapes, self.data.radius, self.data.speed, STILL_SHAPES)
        holes = masks_at(times, size_of(frames), shapes) | hidden
        with_gfcip = torch.tensor(random.random() >= self.data.without_gfcip)
        colours = _colour_change(random) if self.data.recolour else torch.eye(3)
        return Sample(frames, holes, hidden, flows, rotations, depth, torch.tensor(chosen), with_gfcip, colours)

    def _frames(self, count: int, random: Random) -> tuple[range, list[int], list[int]]:
        """Of a clip of `count` frames: the consecutive ones, the references outside those, and `Sample.chosen`."""
        length = self.data.propagation_frames or self.local
        first = random.randint(0, count - length)
        run = range(first, first + length)[:: random.choice([1, -1])]
        if length == self.local:  # as in ProPainter: the references come from anywhere, and keep their whole holes
            outside = random.sample([t for t in range(count) if t not in run], self.references)
            return run, outside, list(range(self.local + self.references))
        start = random.randint(0, length - self.local)
        local = range(start, start + self.local)
        return run, [], [*local, *random.sample([t for t in range(length) if t not in local], self.references)]


def _colour_change(random: Random) -> Tensor:
    """A matrix (3, 3) that may swap the channels, and changes their saturation and brightness."""
    swap = torch.eye(3)[random.sample(range(3), 3)] if random.random() < 0.5 else torch.eye(3)
    return torch.lerp(torch.full((3, 3), 1 / 3), swap, random.uniform(0.5, 1.3)) * random.uniform(0.7, 1.3)
