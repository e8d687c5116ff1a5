"""The choices that a removal has. This module does not import torch, so that `--help` is quick."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from .errors import InputError

Method = Literal["blend", "daovi", "propagate", "gfcip", "telea", "propainter", "sttn", "fuseformer"]
Layout = Literal["mono", "top-bottom", "side-by-side"]
Consistency = Literal["geodesic", "euclidean", "pixels"]
NETWORKS = ("blend", "daovi", "propainter", "sttn", "fuseformer")
PAPER_EPSILON = 0.4  # degrees


class Checked(BaseModel):
    """Settings that refuse a name they do not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _no_empty_path(cls, fields: Any) -> Any:
        for name, value in fields.items() if isinstance(fields, dict) else ():
            known = cls.model_fields.get(name)
            if known and isinstance(value, str) and not value and known.annotation == Path | None:
                raise ValueError(f"{name} has no value")  # it would mean the current folder
        return fields

    @classmethod
    def checked(cls, /, **fields: Any) -> Self:
        """These settings, or an `InputError` that names the first one at fault."""
        return cls.checked_within("", fields)

    @classmethod
    def checked_within(cls, group: str, fields: Mapping[str, Any]) -> Self:
        """`checked`, for settings whose names a user types after the prefix `group`."""
        try:
            return cls(**fields)
        except ValidationError as error:
            fault = error.errors()[0]
        name, names = group + ".".join(map(str, fault["loc"])), [group + name for name in cls.names()]
        if fault["type"] == "extra_forbidden":
            close = get_close_matches(name, names, 1) or [n for n in names if n.endswith(f".{name}")]
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(cls.model_fields)}"
            raise InputError(f"unknown setting {name!r}: {hint}")
        if fault["type"] == "value_error":
            raise InputError(str(fault["ctx"]["error"]))
        raise InputError(f"{name} {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}")

    @classmethod
    def names(cls) -> list[str]:
        """Every setting, with those in a group as `group.name`."""
        names = []
        for name, field in cls.model_fields.items():
            group = field.default
            names += [f"{name}.{inner}" for inner in group.names()] if isinstance(group, Checked) else [name]
        return names


class Coding(Checked):
    """How a video is written."""

    codec: Literal["h264", "hevc", "vp9", "av1", "prores", "ffv1"] | None = None  # None: the source's
    lossless: bool = False


class Settings(Checked):
    """How holes are shaped and filled. `docs/command-line.md` explains each field."""

    nadir: float | None = Field(None, ge=0, le=90)
    grow: float | None = Field(None, ge=0, le=45)
    bridge: int = Field(0, ge=0, le=30)
    shadows: bool | None = None  # None: only clicked objects take theirs
    invert: bool | None = None  # None: refuse a mask that marks most of the sphere
    projection: Layout | None = None
    method: Method = "blend"
    fill: Literal["texture", "smooth", "blur"] = "texture"
    plate: Path | None = None
    inpainter: Path | Callable[..., Any] | None = None  # an ONNX file, or a function of a picture and its hole
    logo: Path | None = None
    checkpoint: Path | None = None
    plugins: Any = ()  # the files or functions with the user's own parts, for a checkpoint that has some
    network: Any = None  # a `nets.Inpainter`, in place of a checkpoint
    flow: str | Path = "dis"
    depth: str | Path = "motion"
    adapt: float = Field(0, ge=0, le=86_400)
    epsilon: float = Field(PAPER_EPSILON, gt=0, le=180)
    consistency: Consistency = "geodesic"
    quality: Literal["auto", "full", "standard", "fast", "draft"] = "auto"
    working_width: int | None = Field(None, ge=128, le=2048)
    device: str = "cpu"

    @property
    def has_own_code(self) -> bool:
        """Whether the result depends on code of the user's. An interrupted job then cannot tell if it is the same."""
        return bool(self.plugins) or self.network is not None or callable(self.inpainter)

    @property
    def inpainter_file(self) -> Path | None:
        return self.inpainter if isinstance(self.inpainter, Path) else None

    @field_validator("inpainter", mode="before")
    @classmethod
    def _is_a_file_or_a_function(cls, given: Any) -> Any:
        if given is None or callable(given) or (isinstance(given, str | Path) and given != ""):
            return given
        raise ValueError(f"inpainter should be an ONNX file or a function, not {given!r:.60}")

    @model_validator(mode="after")
    def _options_suit_the_method(self) -> Self:
        if self.consistency != "geodesic" and self.method != "gfcip":
            raise ValueError(f"the {self.consistency} consistency test is for the method gfcip only")
        if self.network is not None and self.checkpoint:
            raise ValueError("give a network or a checkpoint, and not both")
        if self.plugins and not self.checkpoint:
            raise ValueError("plugins rebuild the network of a checkpoint: give that too")
        if self.method not in NETWORKS and self.network is not None:
            raise ValueError(f"the method {self.method} takes no network")
        if self.method not in NETWORKS and (self.checkpoint or self.adapt or self.depth != "motion"):
            raise ValueError(f"the method {self.method} has no network, so it takes no checkpoint, depth or adapt")
        if self.method in ("propainter", "sttn", "fuseformer") and not self.checkpoint and self.network is None:
            raise ValueError(f"no weights ship for {self.method}: give a checkpoint from `daovi-lab train`")
        if self.logo and not self.nadir:
            raise ValueError("a logo lies on the nadir cap: give --nadir too")
        if self.plate and self.inpainter:
            raise ValueError("a plate leaves nothing for an inpainter to fill: give one of the two")
        if (self.plate or self.inpainter) and (self.fill != "texture" or self.method not in ("blend", "propagate")):
            given = "a plate" if self.plate else "an inpainter"
            raise ValueError(
                f"{given} takes the place of the texture of blend or propagate, and goes with no other fill"
            )
        return self
