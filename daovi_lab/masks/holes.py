"""Turn a user's mask, nadir cap and margin into the hole of every frame."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from .. import sphere
from .._support.errors import InputError
from ..media import Eye, Footage, Hole, Pixels, open_any
from ..sphere import Size
from .pictures import choose_reading, fit
from .recipe import Recipe
from .shadows import Shadows
from .tracking import frames_to_track, track_warnings, tracked

Mask = Path | NDArray[Any] | Recipe
Stream = Callable[[int], Iterator[Hole]]  # from a frame on

DEFAULT_GROWTH = 1.0  # degrees
DEFAULT_GROWTH_IN_ROWS = 2.5  # on small frames a degree is less than a mask's usual error
# Shares of the sphere. A mask that covers more in every frame was more likely meant the other way round.
INVERTED_PICTURE, INVERTED_ARRAY = 0.5, 0.75
SAME_SHAPE, MOST_STRETCH = 1.02, 2.5  # ratios of a mask's aspect to the frame's
DROPOUT = 0.6  # a mask with less than this share of the area before and after it has dropped out
_FRAMES_TO_JUDGE = 10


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
    shadows: bool | None = None,
    progress: bool = False,
) -> Holes:
    """One eye's holes: the mask grown by `grow` degrees, and a cap of radius `nadir`.

    A recipe has a growth of its own, which `grow` replaces. Dropouts of up to `bridge` frames are closed.
    `invert` says whether a picture's black, or transparent, part is the hole. With None a doubtful mask is refused.
    `shadows` says whether the holes take their shadows with them. With None only a recipe's clicked objects do.
    """
    if shadows:
        plain = holes_of(footage, mask, nadir, grow, bridge, eye, invert=invert, progress=progress)
        return _with_shadows(plain, footage.one_eye(eye), DEFAULT_GROWTH if grow is None else grow)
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
        if invert:
            raise InputError(f"{name} is a recipe, and only a picture or an array can be inverted")
        recipe, degrees = mask if grow is None else mask.model_copy(update={"grow": grow}), 0.0
        if shadows is False:
            recipe = recipe.without_shadows()
        if due := frames_to_track(recipe, footage.one_eye(eye)):
            with tqdm(desc="Following", total=due, unit="frame", disable=not progress, leave=False) as bar:
                recipe = tracked(recipe, footage.one_eye(eye), bar.update)
        nothing = f"{name} marks no pixel of this clip ({size[1]}×{size[0]}, frames 0 to {count - 1})"
        warnings = tuple(warning.text.removesuffix(".") for warning in track_warnings(recipe))
        drawn = Holes(lambda start: recipe.holes(size, range(start, count)), recipe.is_steady, warnings)
        drawn = _not_empty(drawn, nothing)
    else:
        degrees = max(DEFAULT_GROWTH, DEFAULT_GROWTH_IN_ROWS * 180 / size[0]) if grow is None else grow
        drawn = _pictures(mask, name, footage, eye, invert)

    def read(start: int) -> Iterator[Hole]:
        first = max(start - bridge, 0)
        return _shaped(islice(_bridged(drawn.read(first), bridge), start - first, None), size, degrees, floor)

    if not drawn.steady:
        return Holes(read, False, drawn.notes)
    still = next(_shaped(drawn.read(0), size, degrees, floor))
    return Holes(lambda start: repeat(still, count - start), True, drawn.notes)


def is_recipe(mask: object) -> bool:
    """Whether a mask is a recipe, or the path of one."""
    return isinstance(mask, Recipe) or (isinstance(mask, str | Path) and Path(mask).suffix.lower() == ".json")


def coverage(hole: Hole) -> float:
    """The share of the sphere's area that a hole (H, W) covers."""
    weights, used = sphere.area_weights(len(hole))[:, 0].numpy(), hole.any(1)
    return float(np.count_nonzero(hole[used], axis=1) @ weights[used] / (weights.sum() * hole.shape[1]))


def _with_shadows(holes: Holes, footage: Footage, degrees: float) -> Holes:
    """Each hole with its shadow, which is grown by so many `degrees`."""
    shadows = Shadows(footage, holes.read)

    def read(start: int) -> Iterator[Hole]:
        for hole, shadow in zip(holes.read(start), shadows.read(start), strict=True):
            grown = sphere.grow(torch.from_numpy(shadow), degrees).numpy()
            yield hole | fit(grown, footage.size) if shadow.any() else hole

    return Holes(read, False, holes.notes)


def _shaped(holes: Iterator[Hole], size: Size, degrees: float, floor: Hole | None) -> Iterator[Hole]:
    last = None
    for hole in holes:
        if last is None or not (hole is last or np.array_equal(hole, last)):
            last, shaped = hole, sphere.grow(torch.from_numpy(fit(hole, size).copy()), degrees).numpy()
            shaped = shaped if floor is None else shaped | floor
        yield shaped


@dataclass(frozen=True)
class _Masks:
    """The masks of a file or an array, at their own size."""

    read: Stream
    count: int | None  # None: one mask serves every frame
    is_plain: bool = True
    notes: tuple[str, ...] = ()


def _pictures(mask: Path | NDArray[Any], name: object, footage: Footage, eye: int, invert: bool | None) -> Holes:
    """A mask in the shape of a stereo frame has a half for each eye. Any other serves both."""
    masks = _from_file(mask, footage.count, invert) if isinstance(mask, Path) else _from_array(mask, invert)
    if masks.count not in (None, footage.count):
        raise InputError(
            f"{name} has {masks.count} masks for {footage.count} frames: give one a frame, or a single image"
        )
    first, own = next(masks.read(0)), footage.eyes[eye]
    height, width = first.shape
    has_halves = own.size != footage.size and _stretch(first.shape, footage.size) <= SAME_SHAPE
    notes = list(masks.notes)
    if not has_halves and (stretch := _stretch(first.shape, own.size)) > SAME_SHAPE:
        shapes = f"is {width}×{height}, another shape than the {own.size[1]}×{own.size[0]} picture"
        if stretch > MOST_STRETCH or height > width:
            raise InputError(f"{name} {shapes}: is it on its side, or of another picture?")
        notes.append(f"{shapes}, and was stretched to fit")
    if invert is None:
        _check_not_inverted(masks, first, name, INVERTED_PICTURE if isinstance(mask, Path) else INVERTED_ARRAY)

    whole = Holes(masks.read, masks.count is None, tuple(f"The mask {note}" for note in notes))
    nothing = "has nothing to invert" if invert else "is all black, or all transparent: white marks what to remove"
    whole = _not_empty(whole, f"{name} {nothing}")
    if not has_halves:
        return whole
    rows, columns = own.size[0] * height // footage.size[0], own.size[1] * width // footage.size[1]
    half = Eye(height - rows if own.top else 0, width - columns if own.left else 0, (rows, columns))
    return replace(whole, read=lambda start: map(half.cut, whole.read(start)))


def _stretch(size: tuple[int, ...], other: Size) -> float:
    """By how much two aspects differ: 1 or more."""
    ratio = size[1] / size[0] * other[0] / other[1]
    return max(ratio, 1 / ratio)


def _check_not_inverted(masks: _Masks, first: Hole, name: object, most: float) -> None:
    """Empty frames say nothing, because a tool that finds no object may write black whichever way round it works."""
    count = masks.count or 1
    later = (next(masks.read(index)) for index in range(count - 1, 0, -math.ceil(count / _FRAMES_TO_JUDGE)))
    shares = []
    for share in map(coverage, chain([first], later)):
        if 0 < share <= most:
            return
        shares.append(share)
    # Whole frames among empty ones mark frames that are to be replaced.
    if min(shares) == 0 and all(share == 0 or math.isclose(share, 1, abs_tol=1e-5) for share in shares):
        return
    if not masks.is_plain:
        raise InputError(
            f"{name} has no plain background, so it looks like a photo and not a mask:"
            " paint the hole in white on black, or erase it to transparency"
        )
    raise InputError(
        f"{name} covers {max(shares):.0%} of the sphere: is it inverted? White, or opaque, marks what to remove."
        " Pass --invert to remove the other part, or --no-invert if it is right"
    )


def _from_file(path: Path, frames: int, invert: bool | None) -> _Masks:
    """The masks in a picture, an animation, a folder or a video, for a clip of so many `frames`."""
    source = open_any(path)
    reading, repeats = choose_reading(source, invert), _repeats(source, frames)

    def read(start: int) -> Iterator[Hole]:
        if not repeats:
            return map(reading.hole, source.read(start))
        holes = map(repeat, map(reading.hole, source.read()), repeats)
        return islice(chain.from_iterable(holes), start, None)

    count = frames if repeats else source.count
    is_still = count == 1 and source.kind != "folder"
    notes = (*reading.notes, *(f"is a folder. {note}" for note in source.notes))
    return _Masks(read, None if is_still else count, reading.is_plain, notes)


def _repeats(masks: Footage, frames: int) -> list[int] | None:
    """For how many of a clip's `frames` each mask stands, if equal ones were stored as one, as GIF and WebP do."""
    if not 1 < masks.count < frames:
        return None
    starts = np.array([float(masks.timeline.seconds(index)) for index in range(masks.count + 1)])
    starts *= frames / starts[-1]
    repeats = np.diff(starts.round()).astype(int)
    fits = np.abs(starts - starts.round()).max() < 0.2 and repeats.min() >= 1 and len(set(repeats)) > 1
    return repeats.tolist() if fits else None


def _from_array(masks: NDArray[Any], invert: bool | None) -> _Masks:
    """Floats are probabilities. Whole numbers are read as a picture's levels would be."""
    if masks.ndim not in (2, 3) or masks.shape[-1] <= 4 or not masks.size:
        raise InputError(f"a mask must be (H, W) or (T, H, W), not {masks.shape}")
    stack, count = masks.reshape(-1, *masks.shape[-2:]), len(masks) if masks.ndim == 3 else None
    if masks.dtype not in (np.uint8, np.uint16):
        threshold = 0.5 if masks.dtype.kind == "f" else 0
        return _Masks(lambda start: ((mask > threshold) != bool(invert) for mask in stack[start:]), count)

    def seek(start: int) -> Iterator[Pixels]:
        return (Pixels(np.dstack([mask] * 3)) for mask in stack[start:])

    source = Footage("array", stack.shape[1:], len(stack), seek)
    reading = choose_reading(source, invert)
    return _Masks(lambda start: map(reading.hole, source.read(start)), count, notes=reading.notes)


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

    return replace(holes, read=read)
