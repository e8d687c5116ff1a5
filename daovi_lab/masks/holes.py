"""Turn a user's mask, nadir cap and margin into the hole of every frame."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from .. import sphere
from .._support.errors import InputError
from ..media import Eye, Footage, Hole, open_any
from ..sphere import Size
from .pictures import fit, hole_in
from .recipe import Recipe
from .tracking import frames_to_track, tracked

Mask = Path | NDArray[Any] | Recipe
Stream = Callable[[int], Iterator[Hole]]  # from a frame on

DEFAULT_GROWTH = 1.0  # degrees
DEFAULT_GROWTH_IN_ROWS = 2.5  # on small frames a degree is less than a mask's usual error
INVERTED = 0.75  # share of the sphere
DROPOUT = 0.6  # a mask with less than this share of the area before and after it has dropped out
_FRAMES_TO_JUDGE = 10
_LOSSY_SUFFIXES = {".jpg", ".jpeg", ".webp"}


@dataclass(frozen=True)
class Holes:
    """The hole (H, W) of each frame. Frames in which nothing changes share one array."""

    read: Stream
    steady: bool  # the same in every frame
    notes: tuple[str, ...] = ()  # what the user should be told about how the mask was read

    def __iter__(self) -> Iterator[Hole]:
        return self.read(0)


def holes_of(
    footage: Footage,
    mask: Mask | None,
    nadir: float | None,
    grow: float | None,
    bridge: int = 0,
    eye: int = 0,
    *,
    invert: bool | None = None,
    progress: bool = False,
) -> Holes:
    """One eye's holes: the mask grown by `grow` degrees, and a cap of radius `nadir`.

    A recipe has a growth of its own, which `grow` replaces. Dropouts of up to `bridge` frames are closed.
    """
    if mask is None and not nadir:
        raise InputError("nothing to remove: give --mask, --nadir or both")
    size, count = footage.eyes[eye].size, footage.count
    floor = sphere.cap(size, nadir).numpy() if nadir else None
    if mask is None:
        if floor is None or not floor.any():
            raise InputError(f"a nadir cap of {nadir:g}° covers no pixel of a {size[1]}×{size[0]} frame")
        return Holes(lambda start: repeat(floor, count - start), True)

    name = mask if isinstance(mask, Path) else "the mask"
    if isinstance(mask, Path) and is_recipe(mask):
        mask = Recipe.load(mask)
    if isinstance(mask, Recipe):
        recipe, degrees = mask if grow is None else mask.model_copy(update={"grow": grow}), 0.0
        if due := frames_to_track(recipe, footage.one_eye(eye)):
            with tqdm(desc="Following", total=due, unit="frame", disable=not progress, leave=False) as bar:
                recipe = tracked(recipe, footage.one_eye(eye), bar.update)
        nothing = f"{name} marks no pixel of this clip ({size[1]}×{size[0]}, frames 0 to {count - 1})"
        drawn = _not_empty(Holes(lambda start: recipe.holes(size, range(start, count)), recipe.is_steady), nothing)
    else:
        degrees = max(DEFAULT_GROWTH, DEFAULT_GROWTH_IN_ROWS * 180 / size[0]) if grow is None else grow
        drawn = _pictures(mask, name, footage, eye)

    def read(start: int) -> Iterator[Hole]:
        first = max(start - bridge, 0)
        return _shaped(islice(_bridged(drawn.read(first), bridge), start - first, None), size, degrees, floor)

    if not drawn.steady:
        return Holes(read, False)
    still = next(_shaped(drawn.read(0), size, degrees, floor))
    return Holes(lambda start: repeat(still, count - start), True)


def is_recipe(mask: object) -> bool:
    """Whether a mask is a recipe, or the path of one."""
    return isinstance(mask, Recipe) or (isinstance(mask, str | Path) and Path(mask).suffix.lower() == ".json")


def coverage(hole: Hole) -> float:
    """The share of the sphere's area that a hole (H, W) covers."""
    weights, used = sphere.area_weights(len(hole))[:, 0].numpy(), hole.any(1)
    return float(np.count_nonzero(hole[used], axis=1) @ weights[used] / (weights.sum() * hole.shape[1]))


def _shaped(holes: Iterator[Hole], size: Size, degrees: float, floor: Hole | None) -> Iterator[Hole]:
    last = None
    for hole in holes:
        if last is None or not (hole is last or np.array_equal(hole, last)):
            last, shaped = hole, sphere.grow(torch.from_numpy(fit(hole, size).copy()), degrees).numpy()
            shaped = shaped if floor is None else shaped | floor
        yield shaped


def _pictures(mask: Path | NDArray[Any], name: object, footage: Footage, eye: int) -> Holes:
    """A mask in the shape of a stereo frame has a half for each eye. Any other serves both."""
    read, count = _from_file(mask) if isinstance(mask, Path) else _from_array(mask)
    if count not in (None, footage.count):
        raise InputError(f"{name} has {count} masks for {footage.count} frames: give one a frame, or a single image")
    first = next(rest := islice(read(0), _FRAMES_TO_JUDGE))
    if (share := coverage(first)) > INVERTED and all(coverage(hole) > INVERTED for hole in rest):
        raise InputError(f"{name} covers {share:.0%} of the sphere: is it inverted? White marks what to remove")
    (height, width), own = first.shape, footage.eyes[eye]
    whole = _not_empty(Holes(read, count is None), f"{name} is all black: white marks what to remove")
    if own.size == footage.size or abs(width / height * footage.size[0] / footage.size[1] - 1) > 0.02:
        return whole
    rows, columns = own.size[0] * height // footage.size[0], own.size[1] * width // footage.size[1]
    half = Eye((height - rows) * bool(own.top), (width - columns) * bool(own.left), (rows, columns))
    return Holes(lambda start: map(half.cut, whole.read(start)), whole.steady)


def _from_file(path: Path) -> tuple[Stream, int | None]:
    """The masks, and how many there are: None for one that serves every frame."""
    masks = open_any(path)
    still = masks.count == 1 and masks.kind != "folder"
    lossy = masks.kind == "video" or any(file.suffix.lower() in _LOSSY_SUFFIXES for file in masks.files)
    return lambda start: (
        hole_in(picture, lossy=lossy) for picture in masks.read(start)
    ), None if still else masks.count


def _from_array(masks: NDArray[Any]) -> tuple[Stream, int | None]:
    if masks.ndim not in (2, 3) or masks.shape[-1] <= 4 or not masks.size:
        raise InputError(f"a mask must be (H, W) or (T, H, W), not {masks.shape}")
    threshold = 0.5 if masks.dtype.kind == "f" else 0
    if masks.ndim == 2:
        return lambda _: iter([masks > threshold]), None
    return lambda start: (mask > threshold for mask in masks[start:]), len(masks)


def _bridged(holes: Iterator[Hole], frames: int) -> Iterator[Hole]:
    """Where a mask shrinks for up to so many `frames` and comes back, add the masks on both sides of the dropout."""
    if not frames:
        yield from holes
        return
    near: deque[tuple[Hole, int] | None] = deque([None] * frames, 2 * frames + 1)
    for following in chain(((hole, int(np.count_nonzero(hole))) for hole in holes), [None] * frames):
        near.append(following)
        if len(near) == near.maxlen and (own := near[frames]):
            larger = [(at, each[0]) for at, each in enumerate(near) if each and own[1] < DROPOUT * each[1]]
            before, after = [each for each in larger if each[0] < frames], [each for each in larger if each[0] > frames]
            closes = before and after and after[0][0] - before[-1][0] <= frames + 1
            yield own[0] | before[-1][1] | after[0][1] if closes else own[0]


def _not_empty(holes: Holes, complaint: str) -> Holes:
    """The same, but reading them all raises an error if none marks anything."""

    def read(start: int) -> Iterator[Hole]:
        marked = start > 0
        for hole in holes.read(start):
            marked = marked or bool(hole.any())
            if holes.steady and not marked:
                break
            yield hole
        if not marked:
            raise InputError(complaint)

    return Holes(read, holes.steady)
