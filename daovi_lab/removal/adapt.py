"""Fine-tune a network on the clip that it is about to fill.

More holes are cut where the clip is visible, and the network learns to fill those. What is under the
user's own mask is blanked first, and is neither an input nor a target.
"""

import copy
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import torch

from .. import masks
from .._support.errors import InputError
from .._support.threads import MAX_WORKERS, available_cores, parallel_map
from ..media import Footage, Frame, Hole
from ..nets import BlendNet, Inpainter
from ..sphere import Size
from ..training.batches import ProcessGroup
from ..training.clips import segments_of, to_bytes
from ..training.examples import Cache, Material
from ..training.inpainting import InpaintingTask, ReconstructionTask
from ..training.loop import fit, validate
from ..training.presets import choose
from ..training.run_folder import RunFolder
from .blend_task import BlendTask
from .frames import blank
from .method import Method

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
