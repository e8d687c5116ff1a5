"""A sweep file: its own keys, and the parameters that it gives each arm."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from .._support.errors import InputError, check_version, suggestion
from .._support.paths import SWEEPS
from .._support.settings import Checked
from .._support.values import flattened, read_yaml
from ..training import PRESETS

FORMAT_VERSION = 2  # in version 1, the method `blend` was called `daovi`, and some presets differed
MAX_RUNS = 2000

Parameters = dict[str, Any]


@dataclass(frozen=True)
class Arm:
    name: str
    parameters: Parameters  # its own, without those that all arms share
    apart: bool  # it runs once, and stands below the others in a table


class SweepFile(Checked):
    """The keys that are the sweep's own. Every other one is a parameter of the notebook."""

    version: int = Field(default=1, ge=1)
    notebook: Path | None = None
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[0, 1, 2], min_length=1)
    arms: dict[str, Parameters] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    apart: dict[str, Parameters] = Field(default_factory=dict)
    reference: str | None = None
    timeout: float | None = Field(default=None, gt=0, le=1_000_000)  # minutes
    watch: list[Path] = Field(default_factory=list)

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple | range):
            return list(seeds)
        if not (str(seeds).isdecimal() and 0 < float(seeds) <= MAX_RUNS):
            raise ValueError(
                f"seeds should be a count from 1 to {MAX_RUNS}, or a list such as [0, 1, 2], not {seeds!r}"
            )
        return list(range(int(seeds)))

    @field_validator("watch", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("arms", "apart", mode="before")
    @classmethod
    def _named(cls, arms: Any) -> Any:
        if not isinstance(arms, Mapping):
            raise ValueError("arms and apart should have a line an arm, as in `without depth: {depth: off}`")
        for name, own in arms.items():
            if not isinstance(own, Mapping):
                raise ValueError(f"the arm {name!r} should hold parameters, as in {{depth: off}}, not {own!r}")
            if not name.strip() or not name.isprintable() or len(name) > 200:
                raise ValueError(f"an arm's name should be one short line, not {name[:200]!r}")
        return arms

    @field_validator("grid", mode="before")
    @classmethod
    def _lists(cls, grid: Any) -> Any:
        return _axes(grid)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice")
        runs = sum(
            math.prod(map(len, grid.values())) * (1 if apart else len(self.seeds)) for *_, grid, apart in self._grids()
        )
        if runs > MAX_RUNS:
            raise ValueError(f"that makes {runs} runs: the limit is {MAX_RUNS}")
        return self

    def _grids(self) -> Iterator[tuple[str, Parameters, dict[str, list[Any]], bool]]:
        """Each arm's name, its parameters, the grid that it runs over, and whether it stands apart."""
        for arms, shared, apart in ((self.arms or {"": {}}, self.grid, False), (self.apart, {}, True)):
            for name, own in arms.items():
                grid = _axes(own.get("grid", {}))
                if twice := grid.keys() & shared.keys():
                    raise InputError(f"{min(twice)} is set by the grid and by the arm {name!r}")
                yield name, {key: value for key, value in own.items() if key != "grid"}, grid | shared, apart

    def all_arms(self, spelled: Callable[[Parameters], Parameters], preset: str | None) -> list[Arm]:
        """Each arm at each point of its grid, then those apart.

        `spelled` gives every parameter its one name. The `preset` is that of an arm which sets none.
        """
        arms = []
        for name, typed, grid, apart in self._grids():
            by_preset = _by_preset(typed.pop("with_preset", {}), spelled)
            for point in product(*grid.values()):
                values = dict(zip(grid, point, strict=True))
                if twice := spelled(typed).keys() & spelled(values).keys():
                    raise InputError(f"{min(twice)} is set by the grid and by the arm {name!r}")
                title = ", ".join(filter(None, [name, *(f"{key}={value}" for key, value in values.items())]))
                tuned = by_preset.get(str((typed | values).get("preset", preset)), {})
                arms.append(Arm(title or "default", spelled(typed) | tuned | spelled(values), apart))
        names = [arm.name for arm in arms]
        if len(set(names)) < len(names):
            raise InputError(f"two arms are named {max(names, key=names.count)!r}")
        if self.reference not in (None, *names):
            raise InputError(f"the reference {self.reference!r} is no arm: {suggestion(str(self.reference), names)}")
        return arms


def _axes(grid: Any) -> dict[str, list[Any]]:
    axes: dict[str, Any] = flattened(grid) if isinstance(grid, Mapping) else {"": None}
    if not all(isinstance(values, list) and values for values in axes.values()):
        raise InputError("grid should have a line a parameter, as in `lr: [1e-4, 1e-3]`")
    return axes


def _by_preset(typed: Any, spelled: Callable[[Parameters], Parameters]) -> dict[str, Parameters]:
    """An arm's `with_preset`: the parameters that it has only with one preset, such as a rate that was tuned for it."""
    if not (isinstance(typed, Mapping) and all(isinstance(own, Mapping) for own in typed.values())):
        raise InputError("with_preset should hold parameters by preset, as in {ablation: {lr: 2e-3}}")
    if unknown := [preset for preset in typed if preset not in PRESETS]:
        raise InputError(f"unknown preset {unknown[0]!r}: {suggestion(unknown[0], PRESETS)}")
    return {preset: spelled(own) for preset, own in typed.items()}


def find_file(name: Path) -> Path:
    """A file, or else the shipped sweep of that name."""
    path, shipped = name.expanduser(), SWEEPS / f"{name}.yaml"
    return shipped if not path.is_file() and len(name.parts) == 1 and shipped.is_file() else path


def read_file(path: Path) -> Parameters:
    typed = read_yaml(path, named_groups=("arms", "apart"))
    if (version := str(typed.get("version"))).isdecimal():
        check_version(path, float(version), FORMAT_VERSION)
    return typed


def parameters_in(typed: Mapping[str, Any], known: Collection[str]) -> Parameters:
    """The keys that are not the sweep's own. One that looks more like those than like the `known` is refused."""
    parameters = {name: value for name, value in typed.items() if name not in SweepFile.model_fields}
    names = {*SweepFile.model_fields, *known} - {"seed"}
    for name in (name for name in parameters if name not in known):
        if close := SweepFile.model_fields.keys() & get_close_matches(name.lower(), names, 1):
            raise InputError(f"unknown key {name!r}: did you mean {min(close)!r}?")
    return parameters
