"""The task of filling holes, for DAOVI and the baselines."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .. import sphere
from ..nets import Discriminator, Inpainter, Inputs, in_holes
from ..nets.checkpoints import fingerprint
from ..removal.network import Staged
from . import losses
from .examples import Material, Tensors
from .settings import Loss
from .task import Task

_SPARSE = ("offers", "cues")  # stored for the hole's pixels only


class Sample(NamedTuple):
    """Consecutive frames, then references."""

    inputs: Inputs
    truth: Tensor  # (T, 3, H, W)
    hidden: Tensor  # (T, H, W): where there is no truth


@dataclass(frozen=True)
class ClipSampler:
    """Draws `local` consecutive frames and `references` others, mirrored half of the time."""

    local: int
    references: int

    def __call__(self, example: Path, random: Random) -> Sample:
        with safe_open(example, "pt") as file:
            starts = file.get_tensor("starts").tolist()
            first = random.randrange(len(starts) - self.local)
            times = list(range(first, first + self.local))
            times += random.sample([t for t in range(len(starts) - 1) if t not in times], self.references)

            def read(name: str) -> Tensor:
                spans = [(starts[t], starts[t + 1]) if name in _SPARSE else (t, t + 1) for t in times]
                stored = file.get_tensor(name)
                values = torch.cat([stored[start:stop] for start, stop in spans])
                return values.float() if values.is_floating_point() else values

            fields = {name: read(name) for name in (*Inputs._fields, "truth", "hidden")}
        fields |= {name: in_holes(fields[name], fields["holes"]) for name in _SPARSE}
        if random.random() < 0.5:
            fields = {name: field.flip(-2 if name in _SPARSE else -1) for name, field in fields.items()}
            fields["to_next"][:, 0] *= -1
            fields["to_previous"][:, 0] *= -1
        truth, hidden = fields.pop("truth") / 255, fields.pop("hidden")
        return Sample(Inputs(**fields), truth, hidden)


class InpaintingTask(Task):
    """Reconstruction losses and, if it has a weight, the hinge loss against a temporal patch discriminator."""

    network: Inpainter

    def __init__(self, network: Inpainter, weights: Loss, discriminator_width: int = 32) -> None:
        super().__init__()
        self.network, self.design, self.weights = network, network.design, weights
        self.discriminator = Discriminator(discriminator_width) if weights.adversarial else None
        self.draw = ClipSampler(self.design.local_frames, self.design.reference_frames)

    def recipe(self) -> str:
        design = self.design
        frozen = {name: tensor for name, tensor in self.network.state_dict().items() if "_completion." in name}
        staging = (design.decoder, design.gfcip, design.geodesic, design.epsilon, design.odafp, design.reads_depth)
        return f"inpainting {staging} {fingerprint(frozen)}"

    def prepare(self, material: Material) -> Tensors:
        holes = material.holes
        frames = sphere.fill_smoothly(material.truth * ~holes[:, None], ~holes[:, None])
        pairs = material.pairs() if self.design.gfcip or self.design.odafp or self.design.blends else []
        inputs = Staged(self.network, frames, holes, pairs).inputs(range(len(holes)))
        fields = {name: field[0][holes] if name in _SPARSE else field[0] for name, field in inputs._asdict().items()}
        fields = {name: field.half() if field.is_floating_point() else field for name, field in fields.items()}
        starts = torch.cat([torch.zeros(1, dtype=torch.long), holes.sum((1, 2)).cumsum(0)])
        return fields | {"starts": starts, "truth": (material.truth * 255).round().byte(), "hidden": material.hidden}

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        inputs, truth, local = batch.inputs, batch.truth, self.design.local_frames
        painted, scored = self.network(inputs, local).frames, inputs.holes & ~batch.hidden
        result, before = (clip.where(scored[:, :, None], truth) for clip in (painted, inputs.frames))
        terms = {
            "hole": lambda: losses.l1(painted, truth, scored),
            "valid": lambda: losses.l1(painted, truth, ~inputs.holes),
            "log_error": lambda: losses.log_error(result, truth, scored),
            "local_error": lambda: losses.local_error(result, truth, scored),
            "change": lambda: losses.change(result, before, truth, scored),
            "detail": lambda: losses.lost_detail(result, before, truth, scored),
            "flicker": lambda: losses.flicker(result[:, :local], truth[:, :local], scored[:, :local]),
        }
        weights = self.weights.model_dump()
        found = {name: weights[name] * term().mean() for name, term in terms.items() if weights[name]}
        return found | self._adversarial(result, truth)

    def _adversarial(self, result: Tensor, truth: Tensor) -> dict[str, Tensor]:
        """Both players' losses. Each reaches only its own player's weights, so one backward pass serves both."""
        if self.discriminator is None:
            return {}
        fooling = -self.discriminator.requires_grad_(False)(result).mean()
        real, filled = self.discriminator.requires_grad_(True)(torch.cat([truth, result.detach()])).chunk(2)
        judging = ((1 - real).relu().mean() + (1 + filled).relu().mean()) / 2
        return {"adversarial": self.weights.adversarial * fooling, "discriminator": judging}

    def score(self, batch: Sample) -> tuple[dict[str, Tensor], list[Tensor]]:
        inputs, truth, local = batch.inputs, batch.truth[:, : self.design.local_frames], self.design.local_frames
        scored, before = (inputs.holes & ~batch.hidden)[:, :local], inputs.frames[:, :local]
        after = self.network(inputs, local).frames[:, :local].clamp(0, 1).where(scored[:, :, None], before)
        scores = {}
        for suffix, clip in (("", after), ("_before", before)):
            scores[f"hole_psnr{suffix}"] = -10 * (losses.area_mean((clip - truth).square(), scored) + 1e-6).log10()
            ours, true = (losses.area_mean(losses.edges(each), scored) + 1e-6 for each in (clip, truth))
            scores[f"detail{suffix}"] = ours / true
        masked = truth * ~inputs.holes[:, :local, None]
        return scores, [clip[0, local // 2] for clip in (masked, before, after, truth)]
