"""A task tells the loop about a problem. Its examples are prepared once and kept on disk."""

import math
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm.auto import tqdm

from .. import masks, motion, sphere
from .._support.errors import InputError
from .._support.outputs import staged
from .._support.revision import EXAMPLES, digest, revision
from .._support.threads import parallel_map
from ..motion import FlowEstimator, PairFlow
from ..nets import FamilyArchitecture
from ..nets.checkpoints import checkpoint_file, fingerprint
from .batches import ProcessGroup
from .clips import Clip, choose_segments, find_clips, stamp
from .settings import Data

STILL_SHAPES = 0.15  # the share of the masks that do not move
_MEASURED = [field.name for field in fields(PairFlow)]

Tensors = dict[str, Tensor]
Pairs = list[tuple[PairFlow, PairFlow]]


class Cache:
    """A folder of files named by a hash of what made them, the package's code included.

    With `shared`, it also keeps the flow under each set of masks, for other runs.
    """

    def __init__(self, folder: Path, *, shared: bool) -> None:
        self.folder, self.shared, self._room_checked = folder, shared, False

    def path(self, kind: str, *recipe: object) -> Path:
        return self.folder / f"{kind}-{digest(revision(EXAMPLES), recipe)}.safetensors"

    def write(self, path: Path, tensors: Tensors) -> None:
        with staged(path) as draft:
            draft.write_bytes(save({name: tensor.contiguous() for name, tensor in tensors.items()}))

    def measure(
        self, name: str, frames: Tensor, holes: Tensor, estimator: FlowEstimator, *, quick: bool = False
    ) -> Pairs:
        """`motion.measure_batch`, done once for any frames and an estimator of this `name`."""
        path = self.path("pair", name, quick, fingerprint({"frames": frames, "holes": holes}))
        if not path.exists():
            self.write(path, _packed(motion.measure_batch(frames, holes, estimator, quick=quick)))
        return _unpacked(load_file(path, str(frames.device)))

    def check_room(self, written: Path, files: Iterable[Path]) -> None:
        """Stop early if the missing `files`, each as large as the one `written`, will not fit. It looks only once."""
        if self._room_checked:
            return
        self._room_checked = True
        needed = written.stat().st_size * sum(not path.exists() for path in files)
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"the examples need {needed / 1e9:.1f} GB in {self.folder}, which has {free / 1e9:.1f} GB free:"
                " lower data.examples, or set cache to another disk"
            )


@dataclass(frozen=True)
class Material:
    """A segment of a clip under random masks: what a task makes one example from."""

    segment: Path
    mask_seed: int
    backwards: bool
    data: Data
    cache: Cache

    @cached_property
    def _stored(self) -> Tensors:
        return {name: tensor.flip(0) if self.backwards else tensor for name, tensor in load_file(self.segment).items()}

    @cached_property
    def truth(self) -> Tensor:
        """(T, 3, H, W) in 0 to 1."""
        return self._stored["frames"] / 255

    @cached_property
    def hidden(self) -> Tensor:
        """(T, H, W): where the clip has holes of its own, and so no truth."""
        return self._stored.get("hidden", torch.zeros_like(self.truth[:, 0], dtype=torch.bool))

    @cached_property
    def holes(self) -> Tensor:
        """(T, H, W): those, and the random shapes."""
        size = sphere.size_of(self.truth)
        return self.hidden | masks.random_masks(
            len(self.truth), size, self.mask_seed, self.data.shapes, self.data.radius, still=STILL_SHAPES
        )

    def recipe(self, *, masked: bool = True) -> tuple[object, ...]:
        """The cache key of what is made from this."""
        mask = (self.mask_seed, self.data.shapes, self.data.radius) if masked else None
        return self.segment.name, self.backwards, estimator_identity(self.data.flow), mask

    def pairs(self, *, masked: bool = True) -> Pairs:
        """The motion between each two frames, estimated as at inference or, for a target, without the masks."""
        if (path := self.cache.path("flow", *self.recipe(masked=masked))).exists():
            return _unpacked(load_file(path))
        holes, estimator = self.holes if masked else self.hidden, motion.find_estimator(self.data.flow)
        pairs = motion.measure_clip(self.truth, holes, estimator)
        if self.cache.shared:
            self.cache.write(path, _packed(pairs))
        return pairs


def estimator_identity(flow: str) -> str:
    """A flow estimator's name, and the state of its weights if it names a file."""
    file = checkpoint_file(Path(flow).expanduser())
    return stamp(file) if file.is_file() else flow


def _packed(pairs: Pairs) -> Tensors:
    """Each field of `PairFlow`, as (T - 1, 2, ...)."""
    columns = {name: [torch.as_tensor(getattr(step, name)) for pair in pairs for step in pair] for name in _MEASURED}
    return {name: torch.stack(steps).unflatten(0, (-1, 2)) for name, steps in columns.items()}


def _unpacked(stored: Tensors) -> Pairs:
    steps = list(map(PairFlow, *(stored[name].flatten(0, 1) for name in _MEASURED)))
    return list(zip(steps[::2], steps[1::2], strict=True))


def prepare_examples(
    clips: Sequence[Clip],
    indices: range,
    data: Data,
    cache: Cache,
    make: Callable[[Material], Tensors],
    maker: str,
    group: ProcessGroup,
    *,
    progress: bool = False,
) -> list[Path]:
    """The files of the examples `indices`, of which the missing are made. `maker` identifies what `make` does."""
    segments = choose_segments(clips, len(indices), data.seed)
    files = [cache.path("frames", clip.identity, index, data.frames, data.width) for clip, index in segments]

    def material(number: int) -> Material:
        # A segment that comes round again gets other masks, and every second time it runs backwards.
        turn, which = divmod(number, len(files))
        return Material(files[which], data.seed * 10**7 + indices[number], turn % 2 == 1, data, cache)

    examples = [cache.path("example", maker, *material(number).recipe()) for number in range(len(indices))]
    missing = [number for number, path in enumerate(examples) if not path.exists()]
    unread: dict[Clip, dict[int, Path]] = defaultdict(dict)
    for which in {number % len(files) for number in missing}:
        if not files[which].exists():
            unread[segments[which][0]][segments[which][1]] = files[which]

    def read(clip: Clip) -> None:
        if wanted := sorted(index for index, path in unread[clip].items() if not path.exists()):
            for index, segment in zip(wanted, clip.read(wanted), strict=True):
                cache.write(unread[clip][index], segment)

    share_out(read, list(unread), group, "Reading clips", progress)
    return write_missing(examples, lambda number: make(material(number)), cache, group, progress=progress)


def write_missing(
    examples: list[Path], make: Callable[[int], Tensors], cache: Cache, group: ProcessGroup, *, progress: bool
) -> list[Path]:
    """The files `examples`, once each that is missing has been made from its place in the list."""
    missing = [number for number, path in enumerate(examples) if not path.exists()]

    def write(number: int) -> None:
        if not examples[number].exists():
            cache.write(examples[number], make(number))
        cache.check_room(examples[number], examples)

    share_out(write, missing, group, "Preparing examples", progress)
    return examples


def share_out[Item](
    job: Callable[[Item], object], items: list[Item], group: ProcessGroup, title: str, progress: bool
) -> None:
    """Do the `job` for each item once, spread over the processes and their cores."""
    group.barrier()  # every process has seen the same items missing
    own = list(group.share(items))
    Random().shuffle(own)  # so that runs which start together on one cache share the work
    with torch.no_grad(), tqdm(desc=title, total=len(own), disable=not (progress and own), leave=False) as bar:
        parallel_map(lambda item: (job(item), bar.update()), own)
    group.barrier()


class Task(nn.Module, ABC):
    """A network with its data and losses. The loop trains every parameter in here that requires a gradient."""

    network: nn.Module  # what a checkpoint holds
    design: FamilyArchitecture
    # Takes a random sample from an example's file: tensors in tuples, with no batch dimension.
    # It goes to the loader's workers, so it must pickle.
    draw: Callable[[Path, Random], Any]

    def recipe(self) -> str:
        """The cache key: all that `prepare` depends on. Tasks with the same recipe share their examples."""
        raise NotImplementedError

    def prepare(self, material: Material) -> Tensors:
        """What to store for one example of a masked clip. It runs once, on the CPU."""
        raise NotImplementedError

    def sources(self, data: Data) -> tuple[Sequence[Any], Sequence[Any]]:
        """What to train on, and what to validate on. It checks the data and writes nothing."""
        motion.find_estimator(data.flow)
        return find_clips(data, self.design.frames)

    def examples(
        self, sources: Sequence[Any], indices: range, data: Data, cache: Cache, group: ProcessGroup, *, progress: bool
    ) -> list[Path]:
        """The files of the examples `indices`, from one of the two lists of `sources`."""
        return prepare_examples(sources, indices, data, cache, self.prepare, self.recipe(), group, progress=progress)

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Tensor]:
        """The terms of the loss for a batch of samples, each with its weight applied."""

    @abstractmethod
    def score(self, batch: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The scores (B,) of a batch, and pictures (3, H, W) of its first sample to show side by side."""


class Source(NamedTuple):
    identity: str  # changes whenever the example would
    make: Callable[[], Tensors]


class ListedTask(Task):
    """A task that has no masked clips: each of its `sources` is a `Source` of one example."""

    def examples(
        self,
        sources: Sequence[Source],
        indices: range,
        data: Data,
        cache: Cache,
        group: ProcessGroup,
        *,
        progress: bool,
    ) -> list[Path]:
        files = [cache.path("example", source.identity) for source in sources]
        return write_missing(files, lambda number: sources[number].make(), cache, group, progress=progress)


def recolour(pictures: Tensor, random: Random) -> Tensor:
    """Pictures (N, 3, H, W) of one scene in other colours or none, lighter or darker, and not all quite alike."""
    pictures = pictures[:, random.sample(range(3), 3)]
    if random.random() < 0.25:
        pictures = pictures.mean(1, keepdim=True).expand_as(pictures)
    exposure, spread = random.uniform(-0.7, 0.4), random.choice([0, 0, 0.1])
    gains = torch.tensor([math.exp(exposure + random.gauss(0, spread)) for _ in pictures])
    return (pictures * gains.view(-1, 1, 1, 1)).clamp_max(1)
