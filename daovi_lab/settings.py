"""The choices that a removal has. This module does not import torch, so that `--help` is quick."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from .errors import InputError

Method = Literal["propagate", "gfcip", "telea"]
Consistency = Literal["geodesic", "euclidean"]
PAPER_EPSILON = 0.4  # degrees


class Settings(BaseModel):
    """How holes are shaped and filled. `docs/command-line.md` explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    nadir: float | None = Field(None, ge=0, le=90)
    grow: float | None = Field(None, ge=0, le=45)
    method: Method = "propagate"
    flow: str = "dis"
    epsilon: float = Field(PAPER_EPSILON, gt=0, le=180)
    consistency: Consistency = "geodesic"
    device: str = "cpu"

    @model_validator(mode="after")
    def _euclidean_needs_gfcip(self) -> Self:
        if self.consistency == "euclidean" and self.method != "gfcip":
            raise ValueError("the euclidean consistency test is for the method gfcip only")
        return self

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """These settings, or an `InputError` that names the first one at fault."""
        try:
            return cls(**fields)
        except ValidationError as error:
            fault = error.errors()[0]
        if fault["type"] == "extra_forbidden":
            raise InputError(f"unknown setting {fault['loc'][0]!r}: choose from {', '.join(cls.model_fields)}")
        if not fault["loc"]:
            raise InputError(str(fault["ctx"]["error"]))
        raise InputError(f"{fault['loc'][0]} {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}")
