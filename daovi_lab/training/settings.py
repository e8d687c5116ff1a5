"""The choices that a training run has. `docs/training.md` explains each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from .._support.plugins import of_kind
from .._support.settings import Checked
from .._support.values import flattened
from ..masks.drifting import RADIUS, SPEED
from ..nets import (
    Architecture,
    CompletionArchitecture,
    FamilyArchitecture,
    InpainterArchitecture,
    RigArchitecture,
    architecture_of,
)
from ..nets.catalogue import NETWORKS


class Data(Checked):
    """Where the examples come from. An example is a segment of a clip, with its flow."""

    clips: Path | None = None  # None: generated scenes
    low_resolution: bool = False  # take a data set's LR copy, and not its HR one
    unit: Literal["m", "cm", "mm"] | None = None  # of a rig's poses.txt
    min_depth: float | None = Field(default=None, gt=0)  # metres to a rig's nearest sphere
    panoramas: Path | None = None  # pictures for generated scenes, in place of the shipped ones
    clean: float = Field(default=0.5, ge=0, le=1)  # the share of those scenes without noise or compression
    examples: int = Field(default=256, ge=1, le=1_000_000)
    validation_examples: int = Field(default=16, ge=1, le=10_000)
    frames: int = Field(default=32, ge=2, le=200)
    width: int = Field(default=256, ge=64, le=1024, multiple_of=8)
    shapes: int = Field(default=7, ge=1, le=30)  # masks in each frame
    radius: tuple[float, float] = RADIUS  # the least and the most that a mask has, in degrees
    speed: tuple[float, float] = SPEED  # likewise, in degrees a frame
    flow: str = "dis"
    depth: str = "motion"  # as for `inpaint`, but a folder holds a folder of maps for each clip
    propagation_frames: int | None = Field(default=None, ge=2, le=200)  # that GFCIP runs through; None: the local ones
    without_gfcip: float = Field(default=0, ge=0, le=1)  # the share of samples that leave GFCIP out
    steady_fill: bool = False  # after GFCIP, fill as `model.steady_fill` does in `inpaint`. It runs on the CPU.
    recolour: bool = False  # change each sample's colours at random
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.clips and self.panoramas:
            raise ValueError("data.panoramas is for generated scenes, so it cannot go with data.clips")
        if not 0 < self.radius[0] <= self.radius[1] <= 60:
            raise ValueError("data.radius should be two rising angles, above 0 and up to 60 degrees")
        if not 0 <= self.speed[0] <= self.speed[1] <= 90:
            raise ValueError("data.speed should be two rising angles, from 0 to 90 degrees")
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

    model: SerializeAsAny[FamilyArchitecture] = Architecture()
    data: Data = Data()
    loss: Loss = Loss()
    plugins: dict[str, str] = Field(default_factory=dict)  # the user's own parts and losses, by slot
    start: Path | None = None  # a checkpoint to take the first weights from
    flow_completion: Path | None = None  # checkpoints that hold the frozen networks
    depth_completion: Path | None = None
    discriminator_width: int = Field(default=32, ge=1, le=256)

    steps: int | None = Field(default=80_000, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    batch: int = Field(default=8, ge=1, le=4096)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=1.5e-4, gt=0)
    recurrent_rate: float = Field(default=1, gt=0, le=1)  # the share of that rate which ODAFP's two branches get
    betas: tuple[float, float] = (0.0, 0.99)
    schedule: Literal["constant", "cosine"] = "constant"
    clip_norm: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)

    # These change how a run is carried out but not what it learns, so they may differ when it resumes.
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    at_once: int | None = Field(default=None, ge=1)  # the micro-batch size; None: as many samples as fit
    compile: bool = False  # with `torch.compile`
    cuda_graph: bool = False  # record a step's kernels once, and replay them
    workers: int | None = Field(default=None, ge=0, le=64)
    cache: Path | None = None
    validate_every: int = Field(default=1000, ge=1)  # steps
    validate_untrained: bool = False  # before the first step too
    save_every: float = Field(default=60, ge=0)  # seconds
    tensorboard: bool = False  # write the log for TensorBoard too

    @field_validator("model", mode="before")
    @classmethod
    def _by_its_family(cls, model: Any) -> Any:
        return architecture_of(model, "model.") if isinstance(model, Mapping) else model

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.steps is None and self.minutes is None:
            raise ValueError("give a budget: steps, minutes or both")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas should each be at least 0 and below 1")
        if self.data.frames < self.model.frames:
            raise ValueError(f"data.frames should be at least the {self.model.frames} frames that the model takes")
        if self.data.propagation_frames and not self.model.frames <= self.data.propagation_frames <= self.data.frames:
            raise ValueError(
                f"data.propagation_frames should be from the model's {self.model.frames} frames"
                f" to data.frames, {self.data.frames}"
            )
        if self.data.steady_fill and self.cuda_graph:
            raise ValueError("data.steady_fill runs on the CPU, so it cannot go with cuda_graph")
        for slot in self.plugins:
            kind, _, name = slot.partition(".")
            if kind in ("metric", "method") or not isinstance(self.model, InpainterArchitecture):
                raise ValueError(f"training {self.model.network} takes no plug-in for {slot}")
            if kind == "loss" and name in (*Loss.model_fields, "discriminator", "gradient"):
                raise ValueError(f"{slot} is the name of one of our own terms: give yours another")
        if not (any(self.loss.model_dump().values()) or of_kind(self.plugins, "loss")):
            raise ValueError("every loss has the weight 0")
        for name in ("flow_completion", "depth_completion"):
            if getattr(self.model, name, False) and not (getattr(self, name) or self.start):
                raise ValueError(f"model.{name} needs trained weights: set {name} to a checkpoint, or to shipped")
        return self

    @classmethod
    def names(cls) -> list[str]:
        """Every setting of any network."""
        model = [f"model.{name}" for family, _ in NETWORKS.values() for name in family.model_fields]
        return list(dict.fromkeys([*model, *super().names()]))

    def unused(self) -> set[str]:
        """The settings that have no effect on this network. `model_dump` leaves them out."""
        unused = {f"model.{name}" for name in self.model.unused()}
        unused |= {name for name in ("flow_completion", "depth_completion") if f"model.{name}" in unused}
        if not isinstance(self.model, Architecture):
            unused |= {f"data.{name}" for name in ("speed", "depth", "propagation_frames", "without_gfcip", "recolour")}
        if not (isinstance(self.model, Architecture) and self.model.gfcip and self.model.residual):
            unused.add("data.steady_fill")
        if not isinstance(self.model, Architecture) or "model.odafp" in unused:
            unused.add("recurrent_rate")
        if not isinstance(self.model, RigArchitecture):
            unused |= {"data.unit", "data.min_depth"}
        if not isinstance(self.model, InpainterArchitecture):
            unused |= {f"loss.{name}" for name in Loss.model_fields}
            unused |= {"discriminator_width", "flow_completion", "depth_completion"}
        if not isinstance(self.model, InpainterArchitecture | CompletionArchitecture):
            unused |= {f"data.{name}" for name in ("frames", "shapes", "radius", "flow", "clean", "low_resolution")}
        return unused if isinstance(self.model, Architecture) else unused | {"cuda_graph"}

    def learned_from(self) -> dict[str, Any]:
        """The settings that decide what is learned, but for the budget. Plug-ins go by name, and not by place."""
        losses = [f"loss.{name}={plugin.label}" for name, plugin in sorted(of_kind(self.plugins, "loss").items())]
        return flattened(self.model_dump(exclude=MAY_CHANGE | {"plugins"})) | {"the own losses": losses or None}

    @model_serializer(mode="wrap")
    def _without_unused(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        for name in self.unused():
            group, _, inner = name.rpartition(".")
            (fields.get(group, {}) if group else fields).pop(inner, None)
        if not self.plugins:
            fields.pop("plugins", None)
        return fields


MAY_CHANGE = {"steps", "minutes", "device", "precision", "at_once", "compile", "cuda_graph", "workers", "cache"}
MAY_CHANGE |= {"validate_every", "validate_untrained", "save_every", "tensorboard"}
