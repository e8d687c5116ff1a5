"""The clips and masks that methods are scored on. The same settings always give the same ones."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import Field

from .. import masks, media, scenes
from .._support.errors import InputError
from .._support.settings import Checked
from ..media import Footage, Frame, Hole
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
    trained_on: Path | None = None  # a folder whose training clips are left out

    @property
    def is_exported(self) -> bool:
        return self.data is not None and (self.data.expanduser() / TEST_SET).is_file()


@dataclass(frozen=True)
class Case:
    """One clip. `load` gives its truth (T, H, W, 3) and its holes (T, H, W)."""

    name: str
    load: Callable[[], tuple[Frame, Hole]]


def find_cases(protocol: Protocol) -> tuple[list[Case], str]:
    """The cases, and a sentence that says what they are."""
    if protocol.frames * protocol.width**2 // 2 > MAX_PIXELS:
        raise InputError(f"{protocol.frames} frames at a width of {protocol.width} are too much to hold: lower one")
    rest = f"{protocol.width}×{protocol.width // 2}, up to {protocol.frames} frames each, with the seed {protocol.seed}"
    if protocol.data is None:
        names = [f"scene-{index:03}" for index in range(protocol.clips or GENERATED_CLIPS)]
        return [Case(name, partial(_generated, name, protocol)) for name in names], f"Generated scenes at {rest}."
    root = protocol.data.expanduser()
    if protocol.is_exported:
        return _exported(root, protocol)
    sets = sets_under(root)
    split = next((name for name in ("test", "val", "train") if sets[name]), None)
    if split is None:
        raise InputError(f"{root} holds no videos or frame folders")
    if protocol.trained_on:
        learned = {path.resolve() for path in split_folder(protocol.trained_on.expanduser())[0]}
        sets[split] = [path for path in sets[split] if path.resolve() not in learned]
        if not sets[split]:
            raise InputError(f"every clip in {root} is trained on, so none is left to score on: give other clips")
    paths = {_name(path, root): path for path in sets[split]}
    if len({name.lower() for name in paths}) < len(sets[split]):
        raise InputError(f"two clips under {root} differ only in their suffix or their capitals: rename one")
    opened = {name: media.open_footage(path) for name, path in islice(paths.items(), protocol.clips)}
    cases = [Case(name, partial(_recorded, name, footage, protocol)) for name, footage in opened.items()]
    which = {"test": "The test clips", "val": "The validation clips", "train": "The clips"}[split]
    which += " not trained on" * (split == "train" and protocol.trained_on is not None)
    return cases, f"{which} in {root.resolve().name!r}, at {rest}."


def _name(path: Path, root: Path) -> str:
    *folders, last = path.relative_to(root).parts or [root.resolve().name]
    return "-".join([*folders, last if path.is_dir() else Path(last).stem])


def _seed(name: str, protocol: Protocol) -> int:
    """By name, so that a clip keeps its masks when others come or go. Training's seeds are far smaller."""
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


def _exported(root: Path, protocol: Protocol) -> tuple[list[Case], str]:
    if fixed := protocol.model_fields_set - {"data", "clips", "trained_on"}:
        raise InputError(f"{root} is an exported test set, so its {min(fixed)} cannot be changed")
    try:
        stored = json.loads((root / TEST_SET).read_bytes())
        if stored["version"] > FORMAT_VERSION:
            raise InputError(f"{root} is from a newer daovi-lab: upgrade to use it")
        names, description = [str(name) for name in stored["clips"]], str(stored["description"])
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(f"{root / TEST_SET} is damaged") from None
    if not names:
        raise InputError(f"{root / TEST_SET} lists no clips")

    def load(name: str, footage: Footage) -> tuple[Frame, Hole]:
        truth = np.stack([as_frame(frame) for frame in footage.read()])
        return truth, np.stack(list(masks.holes_of(footage, root / "masks" / name, None, 0)))

    opened = {name: media.open_footage(root / "truth" / name) for name in names[: protocol.clips]}
    return [Case(name, partial(load, name, footage)) for name, footage in opened.items()], description
