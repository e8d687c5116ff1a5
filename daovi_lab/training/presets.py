"""The presets, and how a user's changes go over them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._support.errors import InputError
from .._support.plugins import gather
from .._support.values import flattened, read_yaml
from ..nets import ARCHITECTURES, propainter
from ..nets.catalogue import family_of
from ..nets.plugins import record_of
from .settings import TrainSettings

Fields = dict[str, Any]


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> Fields:
    """`old` with the changes in `new`. Groups such as `model` are merged, and not replaced."""
    groups = (name for name in new if isinstance(new[name], Mapping) and isinstance(old.get(name), Mapping))
    return {**old, **new, **{name: {**old[name], **new[name]} for name in groups}}


def _model(name: str, **changes: Any) -> Fields:
    return ARCHITECTURES[name].model_dump() | changes


_SHORT_RUN: Fields = {"betas": (0.9, 0.99), "schedule": "cosine", "clip_norm": 1.0, "validate_every": 500}
_LOG_LOSSES = {"hole": 0, "valid": 0, "adversarial": 0, "log_error": 0.5, "local_error": 0.5}
_DAOVI_LOSSES = _LOG_LOSSES | {"log_error": 1, "local_error": 0}
_RECURRENT_RATE = 0.02

_MINI: Fields = _SHORT_RUN | {
    "model": _model("paper-mini"),
    "data": {"examples": 96, "validation_examples": 8, "frames": 24, "width": 128},
    # In the residual form the visible pixels need no painting, and their L1 loss would hold the output at zero.
    "loss": {"valid": 0},
    "discriminator_width": 8,
    "steps": 2000,
    "batch": 2,
    "learning_rate": 1e-3,
    "recurrent_rate": _RECURRENT_RATE,
}
# Small enough that two cores can train a table of it. Fast masks let ODAFP learn from four frames.
_ABLATION = _MINI | {
    "model": _model("ablation", sttn_width=48),  # which gives STTN about as many parameters as the others
    "data": _MINI["data"]
    | {"examples": 160, "width": 96, "shapes": 14, "radius": (5, 22), "speed": (1, 9), "recolour": True},
    "loss": _DAOVI_LOSSES,
    "optimiser": "muon",
    "learning_rate": 4e-3,
    "steps": 5000,
    "batch": 1,
    "validate_every": 1000,
}
_DAOVI = _SHORT_RUN | {
    "model": _model("daovi"),
    "data": {"examples": 400, "frames": 48, "width": 304, "shapes": 10, "radius": (4, 28), "recolour": True}
    | {"propagation_frames": 40, "without_gfcip": 0.3},
    "loss": _DAOVI_LOSSES | {"detail": 2},
    "optimiser": "muon",
    "learning_rate": 3e-3,
    "recurrent_rate": _RECURRENT_RATE,
    "steps": 8000,
    "batch": 4,
    "validate_every": 2000,
}
_BLEND = _SHORT_RUN | {
    "loss": _LOG_LOSSES | {"change": 0.2, "detail": 4, "flicker": 0.2},
    "optimiser": "muon",
    "batch": 2,
}
_COMPLETION = _SHORT_RUN | {"data": {"examples": 160, "clean": 0}, "steps": 3000, "batch": 8, "learning_rate": 1e-3}
_MATCHING = _SHORT_RUN | {"optimiser": "muon", "learning_rate": 4e-3, "steps": 2000, "batch": 1}
_RIG = _MATCHING | {"data": {"examples": 200, "validation_examples": 8, "width": 640}}
_PAIR = _MATCHING | {"data": {"examples": 300, "width": 192}, "batch": 2}
_RECURRENT = {"iterations": 6, "update_width": 32}
_RAFT = _RECURRENT | {"channels": 32, "borrowing": True}
_ROMNISTEREO = _RECURRENT | {"network": "romnistereo", "spheres": 48}
_QUICK = _ROMNISTEREO | {"channels": 8, "update_levels": 3, "warm_start": True, "borrowing": True}
_SWEEPNET = {"correlation": True, "colour": True, "step_penalty": 1.0, "jump_penalty": 4.0}
# RomniStereo's 30 epochs of OmniThings. Eight windows are one of its frames.
_RIG_PAPER = _SHORT_RUN | {
    "data": {"examples": 9216, "validation_examples": 16, "width": 640},
    "betas": (0.9, 0.999),
    "learning_rate": 5e-4,
    "steps": 30 * 9216,
    "batch": 8,
    "validate_every": 9216,
}
_PAPER_SIZES: dict[str, Fields] = {
    "sweepnet": {"channels": 8, "spheres": 192},
    "omnimvs": {"channels": 32, "spheres": 96},
    "romnistereo": {"channels": 32, "spheres": 96, "iterations": 12, "update_width": 64},
}
_BASELINES = ("propainter", "sttn", "fuseformer")

PRESETS: dict[str, Fields] = {
    "paper": {
        "model": _model("paper"),
        "data": {"examples": 210, "validation_examples": 20, "frames": 100, "width": 304, "shapes": 5}
        | {"low_resolution": True},
        "save_every": 900,  # its state is 700 MB
    },
    "daovi": _DAOVI,
    "paper-mini": _MINI,
    "ablation": _ABLATION,
    "pointwise": _BLEND | {"model": _model("pointwise"), "steps": 3000, "learning_rate": 6e-3},
    "small": _BLEND | {"model": _model("small"), "steps": 3000, "learning_rate": 2.5e-3},
    "tiny": _BLEND
    | {
        "model": _model("tiny"),
        "data": {"examples": 24, "validation_examples": 4, "frames": 16, "width": 128},
        "steps": 300,
        "learning_rate": 4e-3,
        "validate_every": 50,
    },
    **{name: _MINI | {"model": _model("paper-mini", network=name)} for name in _BASELINES},
    **{name: _COMPLETION | {"model": {"network": name}} for name in ("flow-completion", "depth-completion")},
    "sweepnet": _RIG | {"model": {"network": "sweepnet", "spheres": 48} | _SWEEPNET},
    "omnimvs": _RIG | {"model": {"network": "omnimvs", "spheres": 48, "correlation": True, "matching_loss": True}},
    "romnistereo": _RIG | {"model": _ROMNISTEREO | {"matching_loss": True}},
    "romnistereo-quick": _RIG | {"model": _QUICK | {"further_iterations": 3}},
    **{
        f"{name}-paper": _RIG_PAPER | {"model": {"network": name, "deep_encoder": True} | sizes}
        for name, sizes in _PAPER_SIZES.items()
    },
    "raft": _PAIR | {"model": _RAFT | {"network": "raft"}},
    "raft-stereo": _PAIR | {"model": _RAFT | {"network": "raft-stereo", "update_levels": 3}},
}

# Where the presets of format version 1 differed. The command that began such a run must still resume it.
_PAINTING = {"residual": False, "start_as_warp": False, "gated": False}
_VERSION_1: dict[str, Fields] = {
    "paper": {
        "model": {"test_local_frames": None, "test_reference_frames": None},
        "data": {"examples": 840, "frames": 50, "low_resolution": False},
    },
    "ablation": {
        "model": _model("paper-mini", epsilon=0.95, sttn_width=96) | _PAINTING,
        "data": {"examples": 64, "width": 128, "shapes": 7, "radius": (10, 30), "speed": (0.3, 3.5), "recolour": False},
        "batch": 2,
        "loss": {"hole": 1, "valid": 1, "adversarial": 0.01, "log_error": 0},
        "recurrent_rate": 1,
        "learning_rate": 6e-3,
        "steps": 500,
        "validate_every": 250,
    },
    **{name: {"model": _PAINTING, "loss": {"valid": 1}, "recurrent_rate": 1} for name in ("paper-mini", *_BASELINES)},
    "sweepnet": {"model": {"correlation": False, "colour": False, "step_penalty": 0.1, "jump_penalty": 12}},
    "omnimvs": {"model": {"correlation": False, "matching_loss": False}},
    "romnistereo": {"model": {"matching_loss": False}},
    "romnistereo-quick": {"model": {"further_iterations": None}},
}


def choose(preset: str | None = None, file: str | os.PathLike[str] | None = None, /, **changes: Any) -> TrainSettings:
    """A preset, changed by a YAML `file` and then by `changes`, whose names may be dotted: `model.odafp`."""
    return choose_settings(preset, file, changes)


def choose_settings(
    preset: str | None, file: str | os.PathLike[str] | None, changes: Mapping[str, Any], *, version_1: bool = False
) -> TrainSettings:
    """`choose`, with today's presets or with those that a run of format version 1 began from."""
    plugins, typed = gather(read_yaml(Path(file).expanduser()) if file else {}, changes)
    layers = list(map(_nested, typed))
    written = layers[0].pop("preset", "small")
    preset = preset or str(written)
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")

    given: Fields = {}
    for layer in layers:
        if layer.get("minutes") is not None:  # a budget in time replaces the steps that came with the preset
            layer = {"steps": None} | layer
        given = _merged(given, layer)
    fields = _merged(PRESETS[preset], _VERSION_1.get(preset, {}) if version_1 else {})
    if isinstance(model := given.get("model", {}), Mapping):
        # Another network keeps those of the preset's sizes that it has too.
        known = family_of(model.get("network", fields["model"]["network"])).model_fields
        fields["model"] = {name: value for name, value in fields["model"].items() if name in known}
        fields["model"] |= {
            name: True for name in ("flow_completion", "depth_completion") if given.get(name) and name in known
        }
        if "official" in known and Path(str(given.get("start"))).suffix.lower() in propainter.SUFFIXES:
            fields["model"]["official"] = True
        if foreign := [name for name in model if name not in known and f"model.{name}" in TrainSettings.names()]:
            raise InputError(f"{model.get('network', fields['model']['network'])} has no setting model.{foreign[0]}")

    settings = TrainSettings.checked(**{"plugins": plugins} | _merged(fields, given))
    if record := record_of(plugins):
        settings = settings.model_copy(update={"model": settings.model.model_copy(update={"modified_by": record})})
    # A setting with no effect would let an ablation compare a thing with itself.
    if unused := sorted(settings.unused() & flattened(given).keys()):
        raise InputError(f"{settings.model.network} has no setting {unused[0]}")
    return settings


def _nested(fields: Mapping[str, Any]) -> Fields:
    """{"model.odafp": False} as {"model": {"odafp": False}}."""
    result: Fields = {}
    for name, value in fields.items():
        group, dot, inner = str(name).partition(".")
        result = _merged(result, {group: {inner: value} if dot else value})
    return result
