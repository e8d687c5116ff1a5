"""Training the blend network. Its candidates are slow to find, so each example keeps one set of masks."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from safetensors import safe_open

from .. import sphere
from ..inpainting import Staged
from ..nets import BlendInputs, BlendNet, in_holes
from ..nets.checkpoints import fingerprint
from ..training.examples import Material, Tensors
from ..training.inpainting import Prepared, ReconstructionTask
from ..training.settings import Loss

_SPARSE = ("candidates", "cues")  # stored for the holes' pixels only


@dataclass(frozen=True)
class BlendSampler:
    """Draws `count` consecutive frames, mirrored half of the time."""

    count: int

    def __call__(self, example: Path, random: Random) -> Prepared:
        with safe_open(example, "pt") as file:
            starts = file.get_tensor("starts").tolist()  # where each frame's rows begin in the sparse fields
            first = random.randrange(len(starts) - self.count)
            frames, rows = slice(first, first + self.count), slice(starts[first], starts[first + self.count])
            names = (*BlendInputs._fields, "truth", "hidden")
            fields = {name: file.get_tensor(name)[rows if name in _SPARSE else frames] for name in names}
        fields = {name: field.float() if field.is_floating_point() else field for name, field in fields.items()}
        fields |= {name: in_holes(fields[name], fields["holes"]) for name in _SPARSE}
        if random.random() < 0.5:
            fields = {name: field.flip(-2 if name in _SPARSE else -1) for name, field in fields.items()}
            fields["to_next"][:, 0] *= -1
            fields["to_previous"][:, 0] *= -1
        truth, hidden = fields.pop("truth") / 255, fields.pop("hidden")
        return Prepared(BlendInputs(**fields), truth, hidden)


class BlendTask(ReconstructionTask):
    def __init__(self, network: BlendNet, weights: Loss, discriminator_width: int = 32) -> None:
        super().__init__(network, weights, discriminator_width)
        self.draw = BlendSampler(self.design.local_frames)

    def recipe(self) -> str:
        design = self.design
        frozen = {name: tensor for name, tensor in self.network.state_dict().items() if "_completion." in name}
        staging = (design.gfcip, design.geodesic, design.epsilon, design.odafp, design.reads_depth)
        return f"blend {staging} {fingerprint(frozen)}"

    @torch.no_grad()
    def prepare(self, material: Material) -> Tensors:
        holes = material.holes
        frames = sphere.fill_smoothly(material.truth * ~holes[:, None], ~holes[:, None])
        inputs = Staged(self.network, frames, holes, material.pairs()).inputs(range(len(holes)))
        fields = {name: field[0][holes] if name in _SPARSE else field[0] for name, field in inputs._asdict().items()}
        fields = {name: field.half() if field.is_floating_point() else field for name, field in fields.items()}
        starts = torch.cat([torch.zeros(1, dtype=torch.long), holes.sum((1, 2)).cumsum(0)])
        return fields | {"starts": starts, "truth": (material.truth * 255).round().byte(), "hidden": material.hidden}

    def prepared(self, batch: Prepared) -> Prepared:
        return batch
