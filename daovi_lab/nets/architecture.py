"""The sizes and switches of DAOVI and its baselines. A checkpoint stores them, so its network can be rebuilt."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from .._support.settings import PAPER_EPSILON, Checked, Consistency

Width = Annotated[int, Field(ge=1, le=2048)]  # a number of channels

SPHERE_AWARE = {"geodesic", "depth", "acdconv", "guidance", "sphere_padding", "depth_completion"}
_FLOW_SWITCHES = {"gfcip", "odafp", "flow_completion"}
# The switches that each baseline has off.
_SWITCHED_OFF = {
    "propainter": SPHERE_AWARE,
    "sttn": SPHERE_AWARE | _FLOW_SWITCHES,
    "fuseformer": SPHERE_AWARE | _FLOW_SWITCHES,
}
_SPHERE_SIZES = {"epsilon", "depth_width"}
_ODAFP_SIZES = {"offset_width", "offset_groups", "start_as_warp", "gated"}
# The other settings that mean nothing to each network.
_UNUSED = {
    "daovi": {"sttn_width"},
    "propainter": {"sttn_width"} | _SPHERE_SIZES,
    "sttn": {"token_width", "fusion_width", "heads", "official", "steady_fill"} | _SPHERE_SIZES | _ODAFP_SIZES,
    "fuseformer": {"sttn_width", "official", "steady_fill"} | _SPHERE_SIZES | _ODAFP_SIZES,
}


class FamilyArchitecture(Checked):
    """The settings of one family of networks. `model_dump` gives only those that the chosen `network` has."""

    network: str
    modified_by: str | None = None  # names the user's plug-ins that altered the network. It is only a label.

    def unused(self) -> set[str]:
        """The family's settings that have no effect on this network."""
        return set()

    @property
    def frames(self) -> int:
        """How many frames one training sample has."""
        return 2

    @model_serializer(mode="wrap")
    def _without_unused(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = self.unused()
        return {name: value for name, value in serialise(self).items() if name not in unused}


class InpainterArchitecture(FamilyArchitecture):
    """What every network that fills holes has. The defaults are the paper's."""

    encoder_widths: tuple[Width, ...] = Field(
        default=(64, 64, 128, 256, 384, 512, 384, 256, 128), min_length=9, max_length=9
    )
    decoder_width: Width = 64
    offset_width: Width = 128  # inside the offset network
    offset_groups: Width = 16  # groups of channels, each with offsets of its own
    depth_width: Width = 32  # of the depth features
    token_width: Width = 512
    fusion_width: Width = 40  # of the feature map inside the transformer's feed-forward layer
    blocks: int = Field(default=8, ge=1, le=32)
    heads: Width = 4
    local_frames: int = Field(default=10, ge=2, le=64)  # consecutive frames in one forward pass
    epsilon: float = Field(default=PAPER_EPSILON, gt=0, le=180)  # ε of Eq. 7, in degrees
    start_as_warp: bool = False  # before training, a step of ODAFP only warps by the flow
    gated: bool = False  # ODAFP carries features only into the holes, and a skip connection passes them on

    gfcip: bool = True
    geodesic: bool = True  # off: ProPainter's consistency test, in pixels
    odafp: bool = True
    depth: bool = True
    acdconv: bool = True
    guidance: bool = True
    sphere_padding: bool = True
    transformer: bool = True
    flow_completion: bool = False  # a frozen network in place of interpolation
    depth_completion: bool = False

    @property
    def features(self) -> int:
        """The number of channels between the encoder and the decoder."""
        return self.encoder_widths[-1]

    @property
    def frames(self) -> int:
        return self.local_frames

    @property
    def consistency(self) -> Consistency:
        """The test that GFCIP and ODAFP apply to the flow."""
        return "geodesic" if self.geodesic else "euclidean"

    @property
    def reads_depth(self) -> bool:
        return self.odafp and self.depth

    @model_validator(mode="after")
    def _widths_divide(self) -> Self:
        if any(width % 8 for width in self.encoder_widths[3:]):
            raise ValueError("the last six encoder_widths should be multiples of 8")
        if self.features % self.offset_groups and "offset_groups" not in self.unused():
            raise ValueError(f"offset_groups should divide the last encoder width, {self.features}")
        if self.token_width % self.heads:
            raise ValueError(f"heads should divide token_width, {self.token_width}")
        return self


class Architecture(InpainterArchitecture):
    """DAOVI, or one of the three networks that the paper compares it with."""

    network: Literal["daovi", "propainter", "sttn", "fuseformer"] = "daovi"
    reference_frames: int = Field(default=6, ge=0, le=64)  # frames from elsewhere, which only the transformer reads
    test_local_frames: int | None = Field(default=None, ge=2, le=64)  # at inference; None: as in training
    test_reference_frames: int | None = Field(default=None, ge=0, le=64)
    residual: bool = False  # add the decoder's output to a smoothly filled input. The paper paints from nothing.
    steady_fill: bool = False  # `inpaint` starts the residual form from `gfcip`'s fill, which follows edges and flow
    official: bool = False  # compute as ProPainter's official code does, which its weights need: see `propainter.py`
    sttn_width: int | None = Field(default=None, ge=4, le=2048, multiple_of=4)  # None: the fourth encoder width

    def unused(self) -> set[str]:
        return _UNUSED[self.network] | _SWITCHED_OFF.get(self.network, set())

    @property
    def frames(self) -> int:
        return self.local_frames + self.reference_frames

    @model_validator(mode="after")
    def _forms_agree(self) -> Self:
        if self.official and self.residual:
            raise ValueError("ProPainter's official weights need the widths and the decoder of the preset paper")
        return self

    @model_validator(mode="before")
    @classmethod
    def _baselines_are_flat(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return fields | dict.fromkeys(_SWITCHED_OFF.get(str(fields.get("network")), ()), False)
