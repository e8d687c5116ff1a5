"""The choices that a training run has, and the presets. `docs/training.md` explains each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .._support.errors import InputError
from .._support.settings import Checked
from .._support.values import read_yaml
from ..nets import ARCHITECTURES, Architecture


class Data(Checked):
    """Where the examples come from. An example is a stretch of a clip under random masks, with its flow."""

    clips: Path | None = None  # None: generated scenes
    panoramas: Path | None = None  # pictures for those scenes, in place of the shipped ones
    clean: float = Field(default=0.5, ge=0, le=1)  # the share of them without noise or compression
    examples: int = Field(default=256, ge=1, le=1_000_000)
    validation_examples: int = Field(default=16, ge=1, le=10_000)
    frames: int = Field(default=32, ge=2, le=200)
    width: int = Field(default=256, ge=64, le=1024, multiple_of=8)
    shapes: int = Field(default=7, ge=1, le=30)
    flow: str = "dis"
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.clips and self.panoramas:
            raise ValueError("data.panoramas is for generated scenes, so it cannot go with data.clips")
        return self


class Loss(Checked):
    """The weight of each term. The defaults are ProPainter's."""

    hole: float = Field(default=1, ge=0)
    valid: float = Field(default=1, ge=0)
    adversarial: float = Field(default=0.01, ge=0)
    log_error: float = Field(default=0, ge=0)
    local_error: float = Field(default=0, ge=0)
    change: float = Field(default=0, ge=0)
    detail: float = Field(default=0, ge=0)
    flicker: float = Field(default=0, ge=0)


class TrainSettings(Checked):
    """One run. The defaults are the paper's."""

    model: Architecture = Architecture()
    data: Data = Data()
    loss: Loss = Loss()
    start: Path | None = None  # a checkpoint to take the first weights from
    flow_completion: Path | None = None  # checkpoints that hold the frozen networks
    depth_completion: Path | None = None
    discriminator_width: int = Field(default=32, ge=1, le=256)

    steps: int | None = Field(default=80_000, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    batch: int = Field(default=8, ge=1, le=4096)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=1.5e-4, gt=0)
    betas: tuple[float, float] = (0.0, 0.99)
    schedule: Literal["constant", "cosine"] = "constant"
    clip_norm: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)

    # These change how a run is carried out but not what it learns, so they may differ when it resumes.
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    at_once: int | None = Field(default=None, ge=1)  # clips in one pass; a batch takes as many passes as it needs
    workers: int | None = Field(default=None, ge=0, le=64)
    cache: Path | None = None
    validate_every: int = Field(default=1000, ge=1)  # steps
    validate_untrained: bool = False  # before the first step too
    save_every: float = Field(default=60, ge=0)  # seconds

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.steps is None and self.minutes is None:
            raise ValueError("give a budget: steps, minutes or both")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas should each be at least 0 and below 1")
        if self.data.frames < self.model.frames:
            raise ValueError(f"data.frames should be at least the {self.model.frames} frames that the model takes")
        if not any(self.loss.model_dump().values()):
            raise ValueError("every loss has the weight 0")
        for name in ("flow_completion", "depth_completion"):
            if getattr(self.model, name) and not (getattr(self, name) or self.start):
                raise ValueError(f"model.{name} needs trained weights: set {name} to a checkpoint, or to shipped")
        return self


MAY_CHANGE = {"steps", "minutes", "device", "precision", "at_once", "workers", "cache"}
MAY_CHANGE |= {"validate_every", "validate_untrained", "save_every"}

_QUICK: dict[str, Any] = {"betas": (0.9, 0.99), "schedule": "cosine", "clip_norm": 1.0, "validate_every": 500}
_MINI: dict[str, Any] = _QUICK | {
    "model": ARCHITECTURES["paper-mini"].model_dump(),
    "data": {"examples": 96, "validation_examples": 8, "frames": 24, "width": 128},
    "discriminator_width": 8,
    "steps": 2000,
    "batch": 2,
    "learning_rate": 1e-3,
}
_ABLATION = _MINI | {
    # ε is a third of a pixel, as the paper's is at its width, and STTN gets as many parameters as the others.
    "model": _MINI["model"] | {"epsilon": 0.95, "sttn_width": 96},
    "data": _MINI["data"] | {"examples": 64},
    "optimiser": "muon",
    "learning_rate": 6e-3,
    "steps": 500,
    "validate_every": 250,
}
_BLEND = _QUICK | {
    "optimiser": "muon",
    "loss": {
        "hole": 0,
        "valid": 0,
        "adversarial": 0,
        "log_error": 0.5,
        "local_error": 0.5,
        "change": 0.2,
        "detail": 4,
        "flicker": 0.2,
    },
}
_COMPLETION = _QUICK | {"data": {"examples": 160, "clean": 0}, "steps": 3000, "batch": 8, "learning_rate": 1e-3}
_MATCHING = _QUICK | {"optimiser": "muon", "learning_rate": 4e-3, "steps": 2000, "batch": 1}
_RIG = _MATCHING | {"data": {"examples": 200, "validation_examples": 8, "width": 640}}
_PAIR = _MATCHING | {"data": {"examples": 300, "width": 192}, "batch": 2}
_RECURRENT = {"iterations": 6, "update_width": 32}
_RAFT = _RECURRENT | {"channels": 32, "borrowing": True}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "data": {"examples": 840, "validation_examples": 20, "frames": 50, "width": 304, "shapes": 5},
        "at_once": 1,  # a clip takes gigabytes
    },
    "paper-mini": _MINI,
    "ablation": _ABLATION,
    "small": _BLEND
    | {"model": ARCHITECTURES["small"].model_dump(), "steps": 3000, "batch": 2, "learning_rate": 2.5e-3},
    "tiny": _BLEND
    | {
        "model": ARCHITECTURES["tiny"].model_dump(),
        "data": {"examples": 24, "validation_examples": 4, "frames": 16, "width": 128},
        "steps": 300,
        "batch": 2,
        "learning_rate": 4e-3,
        "validate_every": 50,
    },
    **{name: _MINI | {"model": _MINI["model"] | {"network": name}} for name in ("propainter", "sttn", "fuseformer")},
    **{name: _COMPLETION | {"model": {"network": name}} for name in ("flow-completion", "depth-completion")},
    **{name: _RIG | {"model": {"network": name, "spheres": 48}} for name in ("sweepnet", "omnimvs")},
    "romnistereo": _RIG | {"model": _RECURRENT | {"network": "romnistereo", "spheres": 48}},
    "romnistereo-quick": _RIG
    | {
        "model": _RECURRENT
        | {"network": "romnistereo", "spheres": 48, "channels": 8, "update_levels": 3}
        | {"warm_start": True, "borrowing": True}
    },
    "raft": _PAIR | {"model": _RAFT | {"network": "raft"}},
    "raft-stereo": _PAIR | {"model": _RAFT | {"network": "raft-stereo", "update_levels": 3}},
}


def choose(preset: str | None = None, file: str | os.PathLike[str] | None = None, /, **changes: Any) -> TrainSettings:
    """A preset, changed by a YAML `file` and then by `changes`, whose names may be dotted: `model.odafp`."""
    layers = [_nested(read_yaml(Path(file).expanduser())) if file else {}, _nested(changes)]
    written = layers[0].pop("preset", "small")
    preset = preset or str(written)
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    fields = PRESETS[preset]
    for layer in layers:
        if layer.get("minutes") is not None:  # a budget in time replaces the steps that came with the preset
            layer = {"steps": None} | layer
        fields = _merged(fields, layer)
    for name in ("flow_completion", "depth_completion"):
        if fields.get(name) and isinstance(fields.get("model", {}), Mapping):
            fields = _merged(fields, {"model": {name: True}})
    return TrainSettings.checked(**fields)


def _nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in fields.items():
        group, dot, inner = str(name).partition(".")
        result = _merged(result, {group: {inner: value} if dot else value})
    return result


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    groups = (name for name in new if isinstance(new[name], Mapping) and isinstance(old.get(name), Mapping))
    return {**old, **new, **{name: {**old[name], **new[name]} for name in groups}}
