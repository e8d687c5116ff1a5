"""Turn a user's mask, nadir cap and margin into the hole of every frame."""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import sphere
from ..errors import InputError
from ..media import Footage, Hole, open_footage
from .pictures import fit, hole_in
from .recipe import Recipe

Mask = Path | NDArray[Any] | Recipe

DEFAULT_GROWTH = 1.0  # degrees
DEFAULT_GROWTH_IN_ROWS = 2.5  # on small frames a degree is less than a mask's usual error
INVERTED = 0.75  # share of the sphere
_FRAMES_TO_JUDGE = 10
_LOSSY_SUFFIXES = {".jpg", ".jpeg", ".webp"}


def holes_of(footage: Footage, mask: Mask | None, nadir: float | None, grow: float | None) -> Iterator[Hole]:
    """The hole (H, W) of each frame: the mask grown by `grow` degrees, and a cap of radius `nadir`.

    A recipe has a growth of its own, which `grow` replaces.
    """
    if mask is None and not nadir:
        raise InputError("nothing to remove: give --mask, --nadir or both")
    size = footage.size
    floor = sphere.cap(size, nadir).numpy() if nadir else np.zeros(size, bool)
    if mask is None:
        if not floor.any():
            raise InputError(f"a nadir cap of {nadir:g}° covers no pixel of a {size[1]}×{size[0]} frame")
        return repeat(floor, footage.count)

    name = mask if isinstance(mask, Path) else "the mask"
    if isinstance(mask, Path) and is_recipe(mask):
        mask = Recipe.load(mask)
    if isinstance(mask, Recipe):
        recipe = mask if grow is None else mask.model_copy(update={"grow": grow})
        nothing = f"{name} marks no pixel of this clip ({size[1]}×{size[0]}, frames 0 to {footage.count - 1})"
        return (hole | floor for hole in _not_empty(recipe.holes(size, range(footage.count)), nothing))

    degrees = max(DEFAULT_GROWTH, DEFAULT_GROWTH_IN_ROWS * 180 / size[0]) if grow is None else grow
    drawn, count = _from_file(mask) if isinstance(mask, Path) else _from_array(mask)
    if count not in (None, footage.count):
        raise InputError(f"{name} has {count} masks for {footage.count} frames: give one a frame, or a single image")
    drawn = _not_empty(_not_inverted(drawn, name), f"{name} is all black: white marks what to remove")
    holes = (sphere.grow(torch.from_numpy(fit(hole, size).copy()), degrees).numpy() | floor for hole in drawn)
    if count is None:
        (still,) = holes
        return repeat(still, footage.count)
    return holes


def is_recipe(mask: object) -> bool:
    """Whether a mask is a recipe, or the path of one."""
    return isinstance(mask, Recipe) or (isinstance(mask, str | Path) and Path(mask).suffix.lower() == ".json")


def coverage(hole: Hole) -> float:
    """The share of the sphere's area that a hole (H, W) covers."""
    weights = sphere.area_weights(len(hole))[:, 0].numpy()
    return float(np.count_nonzero(hole, axis=1) @ weights / (weights.sum() * hole.shape[1]))


def _from_file(path: Path) -> tuple[Iterator[Hole], int | None]:
    """The masks, and how many there are: None for one that serves every frame."""
    masks = open_footage(path)
    still = masks.count == 1 and masks.kind != "folder"
    lossy = masks.kind == "video" or any(file.suffix.lower() in _LOSSY_SUFFIXES for file in masks.files)
    return (hole_in(picture, lossy=lossy) for picture in masks.read()), None if still else masks.count


def _from_array(masks: NDArray[Any]) -> tuple[Iterator[Hole], int | None]:
    if masks.ndim not in (2, 3) or masks.shape[-1] <= 4 or not masks.size:
        raise InputError(f"a mask must be (H, W) or (T, H, W), not {masks.shape}")
    threshold = 0.5 if masks.dtype.kind == "f" else 0
    if masks.ndim == 2:
        return iter([masks > threshold]), None
    return (mask > threshold for mask in masks), len(masks)


def _not_inverted(holes: Iterator[Hole], name: object) -> Iterator[Hole]:
    first = list(islice(holes, _FRAMES_TO_JUDGE))
    if (share := min(map(coverage, first))) > INVERTED:
        raise InputError(f"{name} covers {share:.0%} of the sphere: is it inverted? White marks what to remove")
    return chain(first, holes)


def _not_empty(holes: Iterator[Hole], complaint: str) -> Iterator[Hole]:
    marked = False
    for hole in holes:
        marked = marked or bool(hole.any())
        yield hole
    if not marked:
        raise InputError(complaint)
