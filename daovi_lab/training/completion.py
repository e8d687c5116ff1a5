"""The tasks of completing flow and depth. The target is what the same estimator finds without the masks."""

from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .. import motion, sphere
from ..motion import DEGREES, CoarseFlow, lucas_kanade
from ..nets import Candidates, Completion, CompletionArchitecture
from .examples import Material, Pairs, Task, Tensors


class Sample(NamedTuple):
    """One frame."""

    candidates: Candidates
    hidden: Tensor  # (1, h, w)
    wanted: Tensor  # (C, h, w): the target minus the interpolated field
    certainty: Tensor  # of the target. Depth: (1, h, w). Flow: (6, h, w), a matrix, as in `evidence`.


def draw_frame(example: Path, random: Random) -> Sample:
    """A random frame. Mirroring it changes no length, and the network sees and is scored by lengths alone."""
    with safe_open(example, "pt") as file:
        t, mirror = random.randrange(len(file.get_tensor("hidden"))), random.choice([(), (-1,), (-2,), (-1, -2)])
        fields = [file.get_tensor(name)[t].float().flip(mirror) for name in (*Candidates._fields, *Sample._fields[1:])]
    return Sample(Candidates(*fields[:3]), *fields[3:])


def _coarse_flow(pairs: Pairs) -> CoarseFlow:
    return CoarseFlow.of(pairs, motion.complete(pairs))


class CompletionTask(Task):
    """The error in the holes, relative to interpolation's. For flow, error along an edge hardly counts."""

    network: Completion

    def __init__(self, network: Completion, design: CompletionArchitecture) -> None:
        super().__init__()
        self.network, self.design, self.draw = network, design, draw_frame

    def recipe(self) -> str:
        return self.design.network

    def prepare(self, material: Material) -> Tensors:
        masked, whole = _coarse_flow(material.pairs()), _coarse_flow(material.pairs(masked=False))
        if self.network.field == "flow":
            candidates, hidden, certainty = motion.flow_candidates(masked), masked.hidden, whole.equations[:, :6]
            turn = masked.rotation.mT @ whole.rotation  # the two estimates of the camera's rotation differ a little
            target = (
                motion.then_turn(lucas_kanade.solve(lucas_kanade.with_prior(whole.equations, 1e-4, whole.flow)), turn)
                * DEGREES
            )
        else:
            measured = motion.depth_from_motion(masked)
            candidates, hidden = motion.depth_candidates(measured, masked.whole_flow), 1 - measured[:, 1:]
            target, certainty = motion.depth_from_motion(whole).split(1, 1)
            inside = torch.cat([masked.hidden, masked.hidden[-1:]]) > 0.5
            certainty = certainty * inside * (measured[:, 1:].amax((2, 3), keepdim=True) > 0)
        fields = candidates._asdict() | {
            "hidden": hidden,
            "wanted": target - candidates.interpolated,
            "certainty": certainty,
        }
        return {name: field.half() for name, field in fields.items()}

    def _errors(self, batch: Sample) -> tuple[Tensor, Tensor, Tensor]:
        """The mean error (B,) of the network and of interpolation, and the network's change (B, C, h, w)."""
        change = self.network(batch.candidates) * batch.hidden
        area = batch.hidden[:, 0] * sphere.area_weights(change.shape[-2], change.device)
        flow = self.network.field == "flow"
        total = (area * (batch.certainty[:, :3].sum(1) / (2 if flow else 1))).sum((1, 2)) + 1e-3

        def error(miss: Tensor) -> Tensor:
            if not flow:
                return (miss[:, 0].abs() * batch.certainty[:, 0] * area).sum((1, 2)) / total
            strength = batch.certainty[:, :3].sum(1) / 2
            squared = (miss * lucas_kanade.matvec(batch.certainty, miss)).sum(1).clamp_min(0) * strength
            return ((squared + 1e-10).sqrt() * area).sum((1, 2)) / total

        return error(change - batch.wanted), error(batch.wanted), change

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        ours, interpolated, _ = self._errors(batch)
        return {"error": ((ours + 0.02) / (interpolated + 0.02)).mean()}

    def score(self, batch: Sample) -> tuple[dict[str, Tensor], list[Tensor]]:
        ours, interpolated, change = self._errors(batch)
        base = batch.candidates.interpolated[0]
        fields = torch.stack([base * (1 - batch.hidden[0]), base, base + change[0], base + batch.wanted[0]])
        if self.network.field == "flow":
            fields = 0.5 + fields / (6 * fields[-1].std() + 1e-6)
        return {"error": ours, "error_before": interpolated}, list(fields.expand(-1, 3, -1, -1))
