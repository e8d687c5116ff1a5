"""The clips and masks that methods are scored on. The same settings always give the same ones."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import Field

from .. import masks, media, scenes
from .._support.errors import InputError, check_version
from .._support.settings import Checked
from ..media import Footage, Frame, Hole
from ..nets.checkpoints import checkpoint_file
from ..show.pictures import as_frame
from ..training.clips import RATE, TEST_SET, sets_under, split_folder, to_bytes

FORMAT_VERSION = 1
GENERATED_CLIPS = 10
MAX_PIXELS = 250_000_000  # of one clip, which is held in memory several times over


class Protocol(Checked):
    """The paper's size and length, by default."""

    data: Path | None = None  # None: generated scenes
    clips: int | None = Field(default=None, ge=1, le=10_000)
    frames: int = Field(default=100, ge=1, le=10_000)
    width: int = Field(default=304, ge=32, le=4096, multiple_of=2)
    seed: int = Field(default=0, ge=0)
    low_resolution: bool = False  # take a data set's LR copy, as the paper did with ODV360
    trained_on: Path | None = None  # a folder whose training clips are left out

    @property
    def is_exported(self) -> bool:
        return self.data is not None and (self.data.expanduser() / TEST_SET).is_file()


@dataclass(frozen=True)
class Case:
    """One clip. `load` gives its truth (T, H, W, 3) and its holes (T, H, W)."""

    name: str
    load: Callable[[], tuple[Frame, Hole]]


def training_data_of(checkpoint: Path) -> Path | None:
    """The folder that a network was trained on, if its run's description lies beside it and the folder is there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        run = json.loads(checkpoint_file(checkpoint.expanduser()).with_name("run.json").read_bytes())
        return Path(run["settings"]["data"]["clips"]).expanduser().resolve(strict=True)
    return None


def find_cases(protocol: Protocol, checkpoints: Iterable[Path] = ()) -> tuple[list[Case], str]:
    """The cases, and a sentence that says what they are. Clips that the `checkpoints` trained on are left out."""
    if protocol.frames * protocol.width**2 // 2 > MAX_PIXELS:
        raise InputError(f"{protocol.frames} frames at a width of {protocol.width} are too much to hold: lower one")
    rest = f"{protocol.width}×{protocol.width // 2}, up to {protocol.frames} frames each, with the seed {protocol.seed}"
    if protocol.data is None:
        names = [f"scene-{index:03}" for index in range(protocol.clips or GENERATED_CLIPS)]
        return [Case(name, partial(_generated, name, protocol)) for name in names], f"Generated scenes at {rest}."
    root = protocol.data.expanduser()
    if protocol.is_exported:
        return _exported(root, protocol)
    sets = sets_under(root, low_resolution=protocol.low_resolution)
    split = next((name for name in ("test", "val", "train") if sets[name]), None)
    if split is None:
        raise InputError(f"{root} holds no videos or frame folders")
    trained_on = filter(None, [protocol.trained_on, *map(training_data_of, checkpoints)])
    learned = {path.resolve() for folder in trained_on for path in _training_clips(folder.expanduser())}
    unseen = [path for path in sets[split] if path.resolve() not in learned]
    if not unseen:
        raise InputError(f"every clip in {root} is trained on, so none is left to score on: give other clips")
    paths = {_name(path, root): path for path in unseen}
    if len({name.lower() for name in paths}) < len(unseen):
        raise InputError(f"two clips under {root} differ only in their suffix or their capitals: rename one")
    cases = [
        Case(name, partial(_recorded, _own_name(path), media.open_footage(path), protocol))
        for name, path in islice(paths.items(), protocol.clips)
    ]
    which = {"test": "The test clips", "val": "The validation clips", "train": "The clips"}[split]
    if len(unseen) < len(sets[split]):
        which += " not trained on"
    return cases, f"{which} in {root.resolve().name!r}, at {rest}."


def _training_clips(folder: Path) -> list[Path]:
    """In either copy: a clip that was learned at one resolution is no test at another."""
    return [path for low in (False, True) for path in split_folder(folder, low_resolution=low)[0]]


def _own_name(clip: Path) -> str:
    """A clip's name without its folders, which is the same however the path to it is spelt."""
    whole = Path(os.path.normpath(clip.absolute()))
    return whole.name if whole.is_dir() else whole.stem


def _name(clip: Path, root: Path) -> str:
    return "-".join([*clip.relative_to(root).parts[:-1], _own_name(clip)])


def _seed(name: str, protocol: Protocol) -> int:
    """By its own name, so that a clip keeps its masks when others come or go. Training's seeds are far smaller."""
    return 2**60 + int.from_bytes(hashlib.sha256(f"{protocol.seed} {name}".encode(errors="replace")).digest()[:7])


def _with_holes(name: str, truth: Frame, protocol: Protocol) -> tuple[Frame, Hole]:
    return truth, masks.random_masks(len(truth), (truth.shape[1], truth.shape[2]), _seed(name, protocol)).numpy()


def _generated(name: str, protocol: Protocol) -> tuple[Frame, Hole]:
    seed = _seed(name, protocol)
    film = scenes.film(scenes.varied_scene(seed, seconds=protocol.frames / RATE), protocol.frames, protocol.width, RATE)
    return _with_holes(name, media.to_frames(scenes.add_flaws(film.clean, seed)), protocol)


def _recorded(name: str, footage: Footage, protocol: Protocol) -> tuple[Frame, Hole]:
    frames = (
        to_bytes(frame, (protocol.width // 2, protocol.width)) for frame in islice(footage.read(), protocol.frames)
    )
    return _with_holes(name, np.stack([frame.permute(1, 2, 0).contiguous().numpy() for frame in frames]), protocol)


def export_cases(cases: Iterable[Case], description: str, folder: Path) -> None:
    """Write each case's `truth`, its `frames` with black holes, and its `masks` into a new folder."""
    names = []
    for case in cases:
        truth, holes = case.load()
        like = media.from_array(truth)
        for part, frames in (("truth", truth), ("frames", truth * ~holes[..., None])):
            media.write_footage(zip(frames, holes, strict=True), folder / part / case.name, like)
        masks.write_masks(holes, folder / "masks" / case.name, like)
        names.append(case.name)
    stored = {"version": FORMAT_VERSION, "description": description, "clips": names}
    (folder / TEST_SET).write_text(json.dumps(stored, indent=1) + "\n")


def exported_files(root: Path) -> list[str]:
    """The files of the test set that was exported to `root`, as paths within it. Empty if there is no such set."""
    if not (root / TEST_SET).is_file():
        return []
    folders = [root / part / name for part in ("truth", "frames", "masks") for name in _contents(root)[0]]
    frames = [file for folder in folders for file in folder.glob("*.png") if file.stem.isdecimal()]
    return [TEST_SET, *(file.relative_to(root).as_posix() for file in frames)]


def _contents(root: Path) -> tuple[list[str], str]:
    """The names of an exported test set's clips, and its description."""
    try:
        stored = json.loads((root / TEST_SET).read_bytes())
        check_version(root, stored["version"], FORMAT_VERSION)
        return [str(name) for name in stored["clips"]], str(stored["description"])
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(f"{root / TEST_SET} is damaged") from None


def _exported(root: Path, protocol: Protocol) -> tuple[list[Case], str]:
    if fixed := protocol.model_fields_set - {"data", "clips", "trained_on"}:
        raise InputError(f"{root} is an exported test set, so its {min(fixed)} cannot be changed")
    names, description = _contents(root)
    if not names:
        raise InputError(f"{root / TEST_SET} lists no clips")

    def load(name: str, footage: Footage) -> tuple[Frame, Hole]:
        truth = np.stack([as_frame(frame) for frame in footage.read()])
        return truth, np.stack(list(masks.holes_of(footage, root / "masks" / name, None, 0, invert=False)))

    opened = {name: media.open_footage(root / "truth" / name) for name in names[: protocol.clips]}
    return [Case(name, partial(load, name, footage)) for name, footage in opened.items()], description
