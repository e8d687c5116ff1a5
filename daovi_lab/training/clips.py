"""The clips that training draws on: generated scenes, ODV360, or any folder of videos and frame folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import media, scenes
from .._support.errors import InputError
from .._support.revision import digest
from ..media.files import VIDEO_SUFFIXES, image_files
from ..motion import DepthSource, find_depth
from ..sphere import Size
from .settings import Data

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
    """A clip in segments of equal length."""

    identity: str  # changes whenever the pictures would
    segments: int
    # For rising indices of segments: `frames` (T, 3, H, W) in uint8 and, if some are not to be learned, `hidden`.
    read: Callable[[Sequence[int]], Iterator[dict[str, Tensor]]]
    length: int  # frames in a segment
    depth: DepthSource | None  # for the whole clip; None: from parallax
    depth_identity: str


def choose_segments(clips: Sequence[Clip], count: int, seed: int) -> list[tuple[Clip, int]]:
    """Each clip with the index of each of its segments, or `count` of those at random if there are more."""
    segments = [(clip, index) for clip in clips for index in range(clip.segments)]
    return Random(seed).sample(segments, count) if len(segments) > count else segments


def find_clips(data: Data, shortest: int) -> tuple[list[Clip], list[Clip]]:
    """The clips to train on, and those to validate on. A clip needs `shortest` frames."""
    folder = Path(data.depth).expanduser()
    is_maps = data.depth not in ("motion", "none") and folder.is_dir() and not (folder / "config.json").exists()
    maps, depth = (folder, None) if is_maps else (None, find_depth(data.depth, None))
    if data.clips is None:
        if maps:
            raise InputError(f"the depth maps in {maps} belong to recorded clips: give those as data.clips")
        panoramas, source = panoramas_of(data)
        clips = [_generated(seed, panoramas, source, data, depth) for seed in generated_seeds(data)]
        return clips[: data.examples], clips[data.examples :]
    root = data.clips.expanduser()

    def recorded(path: Path) -> Clip:
        # A clip's maps have the same place under their folder as the clip has under its own.
        name = path.name if path.is_dir() else path.stem
        place = Path() if path == root else path.relative_to(root).with_name(name)
        return _recorded(path, data, shortest, maps / place if maps else depth)

    train, validation = split_folder(root, low_resolution=data.low_resolution)
    return list(map(recorded, train)), list(map(recorded, validation))


def sets_under(root: Path, *, low_resolution: bool = False) -> dict[str, list[Path]]:
    """The videos and frame folders under `root`, as `train`, `val` and `test`.

    Folder names decide, as in ODV360. A set that has several copies gives one: its `LR` copy if
    `low_resolution`, and else its best.
    """
    if not root.exists():
        raise InputError(f"{root} does not exist")
    preference = ("lr", "other lr", "full") if low_resolution else ("full", "lr", "other lr")
    sets = {split: {copy: list[Path]() for copy in preference} for split in ("train", "val", "test")}
    for path in _clip_paths(root):
        folders = [part.lower() for part in path.relative_to(root).parts[:-1]]
        words = [folder.split("_")[0] for folder in folders]
        split = next((_SPLITS[word] for word in words if word in _SPLITS), "train")
        copy = "lr" if "lr" in folders else "other lr" if "lr" in words else "full"  # another is LR_BIx4
        sets[split][copy].append(path)
    return {split: next((paths for paths in copies.values() if paths), []) for split, copies in sets.items()}


def split_folder(root: Path, *, low_resolution: bool = False) -> tuple[list[Path], list[Path]]:
    """The clips under `root` for training and for validation. A test set is left alone."""
    sets = sets_under(root, low_resolution=low_resolution)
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


def _generated(seed: int, panoramas: Sequence[Path], source: str, data: Data, depth: DepthSource | None) -> Clip:
    # On clean, calm footage an error of a tenth of a pixel shows, so that is where precision is learned.
    lot = Random(f"clean {seed}").random()
    clean, calm = lot < data.clean, lot < CALM * data.clean

    def read(_: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        scene = scenes.varied_scene(seed, panoramas, data.frames / RATE, calm=calm)
        frames = scenes.add_flaws(scenes.film(scene, data.frames, data.width, RATE).clean, seed, clean=clean)
        yield {"frames": (frames * 255).round().byte()}

    return Clip(f"{seed} {source} {clean=} {calm=}", 1, read, data.frames, depth, data.depth)


def _recorded(path: Path, data: Data, shortest: int, depth: DepthSource | Path | None) -> Clip:
    footage, size = media.open_footage(path), (data.width // 2, data.width)
    if footage.count < shortest:
        raise InputError(f"{path} has {footage.count} frames, but training needs {shortest} in each clip")
    length = min(data.frames, footage.count)

    def read(wanted: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        for segment in segments_of(footage.read(), length, wanted):
            yield {"frames": torch.stack([to_bytes(frame, size) for frame in segment])}

    depth_identity = data.depth
    if isinstance(depth, Path):
        if not depth.is_dir():
            raise InputError(f"the depth maps of {path} should be in {depth}, which is not a folder")
        depth_identity = _identity(image_files(depth))
        depth = find_depth(depth, footage)
    identity = f"{path.resolve()} {_identity(footage.files or [path])}"
    return Clip(identity, footage.count // length, read, length, depth, depth_identity)


def segments_of[Item](items: Iterator[Item], length: int, wanted: Sequence[int]) -> Iterator[Iterator[Item]]:
    """Of a stream cut every `length` items, those with the rising indices `wanted`. Read each in turn."""
    for last, index in pairwise([-1, *wanted]):
        yield islice(items, (index - last - 1) * length, (index - last) * length)


def to_bytes(frame: media.Frame, size: Size) -> Tensor:
    """A stored frame as (3, h, w) in uint8."""
    small = cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)[..., :3]
    return torch.from_numpy(np.moveaxis(media.to_eight_bits(small), -1, 0).copy())
