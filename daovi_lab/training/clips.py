"""The clips that training draws on: generated scenes, ODV360, or any folder of videos and frame folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from random import Random
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import media, scenes
from .._support.errors import InputError
from .._support.revision import digest
from ..media.files import VIDEO_SUFFIXES
from ..media.images import image_files
from ..sphere import Size
from .settings import Data

Item = TypeVar("Item")

CALM = 0.6  # of the clean generated clips
RATE = 30  # frames a second, of generated clips
HELD_OUT = 10  # where the folders name no validation set, one clip in this many is
TEST_SET = "test-set.json"  # marks a folder that `evaluate` exported
SWEEP = "sweep.json"  # and a sweep's
_READABLE = {*VIDEO_SUFFIXES, ".avi", ".mpg", ".mts", ".ts"}
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
_SPLITS |= {"test": "test", "testing": "test"}


@dataclass(frozen=True)
class Clip:
    """A clip in stretches of equal length."""

    identity: str  # changes whenever the pictures would
    stretches: int
    # For rising indices of stretches: `frames` (T, 3, H, W) in uint8 and, if some are not to be learned, `hidden`.
    read: Callable[[Sequence[int]], Iterator[dict[str, Tensor]]]


def find_clips(data: Data, shortest: int) -> tuple[list[Clip], list[Clip]]:
    """The clips to train on, and those to validate on. A clip needs `shortest` frames."""
    if data.clips is None:
        panoramas, source = panoramas_of(data)
        clips = [_generated(seed, panoramas, source, data) for seed in generated_seeds(data)]
        return clips[: data.examples], clips[data.examples :]
    train, validation = split_folder(data.clips.expanduser())
    return [_recorded(path, data, shortest) for path in train], [_recorded(path, data, shortest) for path in validation]


def sets_under(root: Path) -> dict[str, list[Path]]:
    """The videos and frame folders under `root`, as `train`, `val` and `test`.

    Folder names decide, as in ODV360. Low-resolution copies are used only if there is nothing better.
    """
    if not root.exists():
        raise InputError(f"{root} does not exist")
    sets: dict[str, list[tuple[bool, Path]]] = {"train": [], "val": [], "test": []}
    for path in _clip_paths(root):
        words = [part.lower().split("_")[0] for part in path.relative_to(root).parts[:-1]]
        split = next((_SPLITS[word] for word in words if word in _SPLITS), "train")
        sets[split].append(("lr" in words, path))
    return {name: [path for low, path in own if not low] or [path for _, path in own] for name, own in sets.items()}


def split_folder(root: Path) -> tuple[list[Path], list[Path]]:
    """The clips under `root` for training and for validation. A test set is left alone."""
    sets = sets_under(root)
    train, validation = sets["train"], sets["val"]
    if not train:
        found = "only clips for validation or testing" if sets["val"] or sets["test"] else "no videos or frame folders"
        raise InputError(f"{root} holds {found}, so there is nothing to train on")
    if validation or len(train) == 1:
        return train, validation or train
    return [path for index, path in enumerate(train) if index % HELD_OUT], train[::HELD_OUT]


def _clip_paths(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    visited = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        # A link back to a parent, a run's or a sweep's pictures, or the blanked frames of an exported test set.
        if folder.resolve() in visited or {"run.json", SWEEP, TEST_SET} & set(files):
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(entry for entry in folders if not entry.startswith((".", "__MACOSX")))
        videos = [folder / file for file in sorted(files) if Path(file).suffix.lower() in _READABLE and file[0] != "."]
        yield from videos
        if len(image_files(folder)) > 1 and not videos:
            yield folder


def stamp(path: Path) -> str:
    """Changes when a file does, or the clips and pictures in a folder, but not when they are moved."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    found = sorted(path.rglob("*")) if (path / TEST_SET).exists() else _clip_paths(path)
    return digest(
        [
            (each.relative_to(path).as_posix(), _identity(image_files(each) if each.is_dir() else [each]))
            for each in found
        ]
    )


def panoramas_of(data: Data) -> tuple[list[Path], str]:
    """The pictures for generated scenes, and a text that changes when they do."""
    files = list(scenes.PANORAMAS.values())
    if data.panoramas and not ((folder := data.panoramas.expanduser()).is_dir() and (files := image_files(folder))):
        raise InputError(f"{folder} is not a folder of panoramas")
    return files, _identity(files)


def generated_seeds(data: Data) -> range:
    """Those of the training examples, and then of the validation's."""
    return range(data.seed * 10**7, data.seed * 10**7 + data.examples + data.validation_examples)


def _identity(files: Sequence[Path]) -> str:
    return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _generated(seed: int, panoramas: Sequence[Path], source: str, data: Data) -> Clip:
    # On clean, calm footage an error of a tenth of a pixel shows, so that is where precision is learned.
    lot = Random(f"clean {seed}").random()
    clean, calm = lot < data.clean, lot < CALM * data.clean

    def read(_: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        scene = scenes.varied_scene(seed, panoramas, data.frames / RATE, calm=calm)
        frames = scenes.add_flaws(scenes.film(scene, data.frames, data.width, RATE).clean, seed, clean=clean)
        yield {"frames": (frames * 255).round().byte()}

    return Clip(f"{seed} {source}" + " clean" * clean + " calm" * calm, 1, read)


def _recorded(path: Path, data: Data, shortest: int) -> Clip:
    footage, size = media.open_footage(path), (data.width // 2, data.width)
    if footage.count < shortest:
        raise InputError(f"{path} has {footage.count} frames, but training needs {shortest} in each clip")
    length = min(data.frames, footage.count)

    def read(wanted: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        for stretch in chosen_stretches(footage.read(), length, wanted):
            yield {"frames": torch.stack([to_bytes(frame, size) for frame in stretch])}

    return Clip(f"{path.resolve()} {_identity(footage.files or [path])}", footage.count // length, read)


def chosen_stretches(items: Iterator[Item], length: int, wanted: Sequence[int]) -> Iterator[Iterator[Item]]:
    """Of a stream cut every `length` items, those with the rising indices `wanted`. Read each in turn."""
    for last, index in pairwise([-1, *wanted]):
        yield islice(items, (index - last - 1) * length, (index - last) * length)


def to_bytes(frame: media.Frame, size: Size) -> Tensor:
    """A stored frame as (3, h, w) in uint8."""
    small = cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)[..., :3]
    return torch.from_numpy(np.moveaxis(media.to_eight_bits(small), -1, 0).copy())
