"""Train the blend network, and fine-tune a network on the clip that it is about to fill.

The blend's candidates are slow to find, so each example keeps one set of masks. To fine-tune, more holes are cut where
the clip is visible. What is under the user's own mask is blanked first, and is neither an input nor a target.
"""

import copy
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from random import Random

import torch
from safetensors import safe_open

from .. import masks, sphere
from .._support.errors import InputError
from .._support.threads import MAX_WORKERS, available_cores, parallel_map
from ..inpainting import Staged
from ..media import Footage, Frame, Hole
from ..nets import BlendArchitecture, BlendInputs, BlendNet, Inpainter, in_holes
from ..nets.checkpoints import fingerprint
from ..sphere import Size
from ..training.batches import ProcessGroup
from ..training.clips import segments_of, to_bytes
from ..training.examples import Cache, Material, Tensors
from ..training.inpainting import InpaintingTask, Prepared, ReconstructionTask
from ..training.loop import fit, validate
from ..training.presets import choose
from ..training.run_folder import RunFolder
from ..training.settings import Loss
from .frames import blank
from .method import Method
from .network import SPARSE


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
            fields = {name: file.get_tensor(name)[rows if name in SPARSE else frames] for name in names}
        sparse, holes = {name: fields.pop(name) for name in SPARSE}, fields["holes"]
        fields = {name: field.float() if field.is_floating_point() else field for name, field in fields.items()}
        if random.random() < 0.5:
            fields = {name: field.flip(-1) for name, field in fields.items()}
            order = holes.flatten().cumsum(0).view_as(holes).flip(-1)[fields["holes"]] - 1
            sparse = {name: rows[order] for name, rows in sparse.items()}
            fields["to_next"][:, 0] *= -1
            fields["to_previous"][:, 0] *= -1
        fields |= {name: in_holes(rows, fields["holes"]) for name, rows in sparse.items()}
        truth, hidden = fields.pop("truth") / 255, fields.pop("hidden")
        return Prepared(BlendInputs(**fields), truth, hidden)


class BlendTask(ReconstructionTask):
    design: BlendArchitecture

    def __init__(self, network: BlendNet, weights: Loss, discriminator_width: int = 32) -> None:
        super().__init__(network, weights, discriminator_width)
        self.draw = BlendSampler(self.design.local_frames)

    def recipe(self) -> str:
        design = self.design
        frozen = {name: tensor for name, tensor in self.network.state_dict().items() if "_completion." in name}
        staging = (design.gfcip, design.geodesic, design.epsilon, design.odafp, design.reads_depth, design.pointwise)
        return f"blend {staging} {fingerprint(frozen)}"

    @torch.no_grad()
    def prepare(self, material: Material) -> Tensors:
        holes = material.holes
        frames = sphere.fill_smoothly(material.truth * ~holes[:, None], ~holes[:, None])
        inputs = Staged(self.network, frames, holes, material.pairs()).inputs(range(len(holes)))
        fields = {name: field if name in SPARSE else field[0] for name, field in inputs._asdict().items()}
        fields = {name: field.half() if field.is_floating_point() else field for name, field in fields.items()}
        starts = torch.cat([torch.zeros(1, dtype=torch.long), holes.sum((1, 2)).cumsum(0)])
        return fields | {"starts": starts, "truth": (material.truth * 255).round().byte(), "hidden": material.hidden}

    def prepared(self, batch: Prepared) -> Prepared:
        """To be batched, the sparse fields came as whole maps."""
        sparse = {name: getattr(batch.inputs, name)[batch.inputs.holes].float() for name in SPARSE}
        return batch._replace(inputs=batch.inputs._replace(**sparse))


SEGMENT = 24  # frames
MAX_SEGMENTS = 16
PREPARING = 0.45  # of the time goes into examples
HELD_OUT = 4  # one example in this many only judges whether the tuning helped
MAX_EXAMPLES = 200


@dataclass(frozen=True)
class Adapted:
    """The network to use: the tuned one only if it did better on holes that it was not tuned on."""

    network: Inpainter
    gain: float  # of the tuned one, in dB


def adapt(method: Method, footage: Footage, frames: Iterable[tuple[Frame, Hole]], seconds: float) -> Adapted:
    """Tune the method's network for about `seconds`, once `frames` and their holes have been read."""
    assert method.network is not None
    design, group = method.network.design, ProcessGroup(method.device)
    if footage.count < design.frames:
        raise InputError(f"adapting needs {design.frames} frames or more, and the clip has {footage.count}")
    length = min(max(SEGMENT, design.frames), footage.count)
    network, flow = copy.deepcopy(method.network).cpu(), {"flow": str(method.settings.flow)}
    if isinstance(network, BlendNet):
        settings = choose("small", data=flow, learning_rate=4e-4)
        task: ReconstructionTask = BlendTask(network, settings.loss)
    else:
        settings = choose(
            "daovi", data=flow | {"propagation_frames": length}, model=design, learning_rate=1e-4, batch=1
        )
        task = InpaintingTask(network, settings.loss, settings.data)

    with tempfile.TemporaryDirectory(prefix="daovi-lab-adapt-") as scratch, torch.random.fork_rng([]):
        cache = Cache(Path(scratch), shared=False)
        segments = _store_segments(frames, footage, length, method.quality.working_size(footage.size), cache)
        began = time.perf_counter()

        @torch.no_grad()
        def example(number: int) -> Path:
            turn, which = divmod(number, len(segments))
            material = Material(segments[which], number, turn % 2 == 1, settings.data, cache)
            cache.write(path := cache.path("example", number), task.prepare(material))
            return path

        examples: list[Path] = []
        numbers = count()
        at_once = max(2, min(available_cores(), MAX_WORKERS))  # one of the first two is held out
        while not examples or (time.perf_counter() - began < PREPARING * seconds and len(examples) < MAX_EXAMPLES):
            examples += parallel_map(example, list(islice(numbers, at_once)))
        held_out = examples[::HELD_OUT]
        before = validate(task.to(group.device), held_out, group.device)[0]["hole_psnr"]

        left = max(0.9 * seconds - (time.perf_counter() - began), 1e-3)
        changes = {"model": design, "steps": None, "minutes": left / 60}
        changes |= {"validate_every": 10**9, "save_every": seconds}
        run = RunFolder(cache.folder / "run", settings.model_copy(update=changes))
        fit(task, [path for path in examples if path not in held_out], held_out, run, group)
        gain = run.records()[-1]["validation"]["hole_psnr"] - before
    return Adapted(task.network.eval() if gain > 0 else method.network, gain)


def _store_segments(
    frames: Iterable[tuple[Frame, Hole]], footage: Footage, length: int, size: Size, cache: Cache
) -> list[Path]:
    """Files of segments at the working size, spread evenly over the clip."""
    whole, files = footage.count // length, []
    wanted = torch.linspace(0, whole - 1, min(whole, MAX_SEGMENTS)).round().long().tolist()
    for index, segment in enumerate(segments_of(iter(frames), length, wanted)):
        small = [(to_bytes(blank(frame, hole), size), torch.tensor(masks.fit(hole, size))) for frame, hole in segment]
        pictures, hidden = map(torch.stack, zip(*small, strict=True))
        files.append(cache.path("frames", index))
        cache.write(files[-1], {"frames": pictures, "hidden": hidden})
    return files
