"""A mask as shapes on the sphere, which gives its holes at any resolution. `docs/formats.md` has the file's format."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from .. import sphere
from .._support.errors import InputError, check_file, check_version, suggestion
from .._support.outputs import claim_file
from .._support.settings import Checked
from ..media import Hole
from ..sphere import Size
from . import drifting
from .raster import paint_polygon
from .shapes import Box, Cap, Keyframe, Number, Polygon, Prompt, Region, Shape, Stroke, Track, Whole, dab_counts

FORMAT_VERSION = 3  # 2 added prompts and tracks, and 3 shadows. A recipe is written as the first that can hold it.
MAX_FILE_BYTES = 5_000_000
TRACKED_GROWTH = 2.0  # degrees
NADIR = (0, -90)
MAX_SHAPES = 5_000
MAX_DABS = 500_000  # a stroke of 1° that goes 170 times round the sphere

_Radius = Annotated[Number, Field(ge=0.5, le=45)]
_Speed = Annotated[Number, Field(ge=0, le=45)]


class RandomShapes(Checked):
    """The arguments of `random_masks`."""

    seed: Annotated[Whole, Field(ge=0, lt=2**53)]
    count: Annotated[Whole, Field(ge=1, le=50)] = drifting.COUNT
    radius: tuple[_Radius, _Radius] = drifting.RADIUS
    speed: tuple[_Speed, _Speed] = drifting.SPEED
    still: Annotated[Number, Field(ge=0, le=1)] = drifting.STILL

    def drifters(self) -> list[drifting.Drifter]:
        return drifting.drifters(**self.model_dump())


class Recipe(Checked):
    """The hole is all the `regions` and the `random` shapes together, grown by `grow` degrees."""

    version: Literal[1, 2, 3] = 1
    grow: Annotated[Number, Field(ge=0, le=45)] = 0.0
    regions: list[Region] = Field(default=[], max_length=200)
    random: RandomShapes | None = None

    @model_validator(mode="before")
    @classmethod
    def _grows_what_is_tracked(cls, fields: Any) -> Any:
        """A tracked outline is tight, and would leave the object's fringe."""
        regions = fields.get("regions") if isinstance(fields, dict) else None
        clicked = isinstance(regions, list) and any(
            region.get("prompts") if isinstance(region, dict) else getattr(region, "prompts", None)
            for region in regions
        )
        return {"grow": TRACKED_GROWTH} | fields if clicked else fields

    @model_validator(mode="before")
    @classmethod
    def _reads_clicks_as_its_version_did(cls, fields: Any) -> Any:
        """An earlier file keeps the holes that it had."""
        if not (
            isinstance(fields, dict) and fields.get("version") in (1, 2) and isinstance(fields.get("regions"), list)
        ):
            return fields
        regions = [
            {"whole": False, "shadow": False} | region if isinstance(region, dict) and region.get("prompts") else region
            for region in fields["regions"]
        ]
        return fields | {"regions": regions}

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        for index, region in enumerate(self.regions):
            if region.last is not None and region.last < region.first:
                raise ValueError(f"regions[{index}].last should not be before its first frame, {region.first}")
        shapes = [shape for region in self.regions for shape in region.shapes]
        if len(shapes) > MAX_SHAPES:
            raise ValueError(f"regions hold {len(shapes):,} shapes, above the limit of {MAX_SHAPES:,}")
        strokes = (shape for shape in shapes if isinstance(shape, Stroke))
        if sum(dab_counts(s.directions(), math.radians(s.radius)).sum() for s in strokes) > MAX_DABS:
            raise ValueError("regions hold strokes that are too long for their radius: use a wider brush, or polygons")
        return self

    @classmethod
    def of(cls, *shapes: Shape, keyframes: Iterable[Keyframe] = (), grow: float = 0.0) -> Self:
        """A recipe of one region."""
        return cls.parse({"grow": grow, "regions": [{"shapes": list(shapes), "keyframes": list(keyframes)}]})

    @classmethod
    def parse(cls, fields: Any, name: object = "the recipe") -> Self:
        """The recipe that a file's JSON describes, or an `InputError` that names the field at fault."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            # A misspelt name is also a missing one, and the misspelling is the cause.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise InputError(f"{name}: {_described(fault)}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The recipe in a JSON file."""
        path = Path(path).expanduser()
        check_file(path, "a recipe", MAX_FILE_BYTES)
        try:
            fields = json.loads(path.read_bytes(), object_pairs_hook=_each_once)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(fields, dict) or "version" not in fields:
            raise InputError(f'{path}: version is missing. A mask recipe begins {{"version": 1,')
        if isinstance(version := fields["version"], int):
            check_version(path, version, FORMAT_VERSION)
        return cls.parse(fields, path)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the recipe as JSON."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".json" or path.is_dir():
            raise InputError(f"cannot write a recipe to {path}: choose a file whose name ends in .json")
        version = max(
            (3 if each.takes_whole or each.takes_shadow else 2 if each.prompts else 1 for each in self.regions),
            default=1,
        )

        def encoded(left_out: dict[str, Any]) -> bytes:
            regions = [region.model_dump(exclude=left_out, exclude_none=True) for region in self.regions]
            return _as_json(self.model_dump(exclude_none=True) | {"version": version, "regions": regions})

        newer: dict[str, Any] = {} if version == 3 else {"whole": True, "shadow": True, "track": {"shadows"}}
        if len(data := encoded(newer)) > MAX_FILE_BYTES:  # tracks can be found again
            data = encoded(newer | {"track": True})
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"the recipe is too large to save: the limit is {MAX_FILE_BYTES // 10**6} MB")
        with claim_file(path, overwrite=overwrite) as claim:
            claim.draft.write_bytes(data)

    @property
    def is_steady(self) -> bool:
        """Whether every frame has the same hole."""
        return not self.random and all(region.is_steady for region in self.regions)

    def with_nadir(self, radius: float) -> Self:
        """The recipe with its cap at the nadir set to `radius` degrees. One is added if it has none; 0 removes it."""
        caps: list[Shape] = [Cap.checked(centre=NADIR, radius=radius)] if radius else []
        regions = list(self.regions)
        for index, region in enumerate(regions):
            for at, shape in enumerate(region.shapes):
                if isinstance(shape, Cap) and shape.centre == NADIR and not shape.erase:
                    shapes = [*region.shapes[:at], *caps, *region.shapes[at + 1 :]]
                    regions[index] = region.model_copy(update={"shapes": shapes})
                    return self.model_copy(update={"regions": regions})
        if caps:
            regions.insert(0, Region(name="tripod", shapes=caps))
        return self.model_copy(update={"regions": regions})

    def without_shadows(self) -> Self:
        """The recipe with each clicked object alone."""
        return self.model_copy(update={"regions": [each.model_copy(update={"shadow": False}) for each in self.regions]})

    def drawn(self) -> Self:
        """The recipe without what the tracker has yet to find."""
        found = [each if each.track else each.model_copy(update={"prompts": None}) for each in self.regions]
        return self.model_copy(update={"regions": found})

    def holes(self, size: Size, frames: Iterable[int]) -> Iterator[Hole]:
        """The hole (H, W) in each of the `frames`. Frames in which nothing moves share one array."""
        fixed, changing = np.zeros(size, bool), []
        for region in self.regions:
            if not region.is_steady:
                changing.append(region)
            else:
                fixed |= region.hole(size, 0)
        drifters, last = self.random.drifters() if self.random else [], None
        for frame in frames:
            moments = [region.moment(frame) for region in changing]
            if drifters or moments != last:
                hole, last = fixed.copy(), moments
                for region in changing:
                    hole |= region.hole(size, frame)
                for drifter in drifters:
                    paint_polygon(hole, drifter.corners(frame))
                hole = sphere.grow(torch.from_numpy(hole), self.grow).numpy()
            yield hole

    def masks(self, size: Size, frames: int) -> torch.Tensor:
        """The holes (T, H, W) of a clip of so many `frames`."""
        return torch.from_numpy(np.stack(list(self.holes(size, range(frames)))))


def _as_json(fields: dict[str, Any]) -> bytes:
    """With each place, and each outline, on one line."""
    text = json.dumps(fields, indent=1, ensure_ascii=False) + "\n"
    return re.sub(r"\[\n[-\d.e,\s]+\]", lambda numbers: f"[{' '.join(numbers[0][1:-1].split())}]", text).encode()


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name[:40]!r} is set twice in one object")
        fields[name] = value
    return fields


_PARTS: dict[object, type[Checked]] = {"regions": Region, "keyframes": Keyframe, "random": RandomShapes}
_PARTS |= {"prompts": Prompt, "track": Track}
_KINDS: dict[object, type[Checked]] = {"cap": Cap, "stroke": Stroke, "box": Box, "polygon": Polygon}


def _described(fault: ErrorDetails) -> str:
    """Pydantic's complaint, about a field named as in `regions[0].shapes[2].radius`."""
    steps, kind, given = fault["loc"], fault["type"], f"{fault['input']!r:.60}"
    path = [step for index, step in enumerate(steps) if steps[max(index - 2, 0) : index - 1] != ("shapes",)]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.40}" for step in path).removeprefix(".")
    if kind == "extra_forbidden":
        owners = [(_PARTS | _KINDS)[step] for step in steps[:-1] if step in _PARTS | _KINDS]
        known = (owners[-1] if owners else Recipe).model_fields
        return f"{field} is unknown: {suggestion(str(steps[-1]).lower(), known)}"
    if kind.startswith("union_tag"):
        return f"{field}.kind should be one of {', '.join(map(str, _KINDS))}"
    if kind == "missing":
        return f"{field} is missing"
    if kind == "value_error":
        return f"{field} {fault['ctx']['error']}".strip()
    if kind in ("model_type", "model_attributes_type", "tuple_type"):
        return f"{field} should be {'a list in [ ]' if kind == 'tuple_type' else 'an object in { }'}, not {given}"
    message = fault["msg"][fault["msg"].find("should") :].replace(" after validation", "").split(", unable")[0]
    return f"{field} {message}" if ", not " in message else f"{field} {message}, not {given}"
