"""The sizes and switches of a network, and the presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from .._support.settings import NETWORKS, PAPER_EPSILON, Checked

Network = Literal[
    "daovi",
    "propainter",
    "sttn",
    "fuseformer",
    "flow-completion",
    "depth-completion",
    "sweepnet",
    "omnimvs",
    "romnistereo",
    "raft",
    "raft-stereo",
]
Width = Annotated[int, Field(ge=1, le=2048)]
SPHERE_AWARE = ("geodesic", "depth", "acdconv", "guidance", "sphere_padding")


class Architecture(Checked):
    """Everything that a checkpoint must say for its network to be rebuilt. The defaults are the paper's."""

    network: Network = "daovi"
    decoder: Literal["rgb", "blend"] = "rgb"  # paint colours, or mix what `propagate` found
    encoder_widths: tuple[Width, ...] = Field(
        default=(64, 64, 128, 256, 384, 512, 384, 256, 128), min_length=9, max_length=9
    )
    decoder_width: Width = 64
    offset_width: Width = 128
    offset_groups: Width = 16
    depth_width: Width = 32
    token_width: Width = 512
    fusion_width: Width = 40  # channels of the picture inside a feed-forward layer
    sttn_width: int | None = Field(default=None, ge=4, le=2048, multiple_of=4)  # None: the fourth encoder width
    blocks: int = Field(default=8, ge=1, le=32)
    heads: Width = 4
    local_frames: int = Field(default=10, ge=2, le=64)  # consecutive frames in one pass
    reference_frames: int = Field(default=6, ge=0, le=64)  # more from elsewhere, for the transformer alone
    epsilon: float = Field(default=PAPER_EPSILON, gt=0, le=180)

    gfcip: bool = True
    geodesic: bool = True
    odafp: bool = True
    depth: bool = True
    acdconv: bool = True
    guidance: bool = True
    sphere_padding: bool = True
    transformer: bool = True
    flow_completion: bool = False  # a frozen network in place of interpolation
    depth_completion: bool = False
    modified_by: str | None = None  # names a user's function that altered the network. It is a label, and never run.

    # For the networks that match pictures.
    channels: int = Field(default=4, ge=4, le=64)  # the slides' subscript
    spheres: int = Field(default=96, ge=8, le=192)
    iterations: int = Field(default=12, ge=1, le=64)
    update_width: int = Field(default=64, ge=8, le=256, multiple_of=2)
    update_levels: int = Field(default=1, ge=1, le=4)
    adaptive_weighting: bool = True
    grid_embedding: bool = True
    warm_start: bool = False  # ours: begin at the best match, and not at infinity
    borrowing: bool = False  # ours: an update may take over a neighbour's estimate

    @property
    def features(self) -> int:
        """Channels between the encoder and the decoder."""
        return self.encoder_widths[-1]

    @property
    def frames(self) -> int:
        """How many it takes at a time in training."""
        return self.local_frames + self.reference_frames if self.network in NETWORKS else 2

    @property
    def blends(self) -> bool:
        return self.decoder == "blend"

    @property
    def reads_depth(self) -> bool:
        return self.odafp and self.depth

    @model_validator(mode="before")
    @classmethod
    def _baselines_are_flat(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("network") in ("propainter", "sttn", "fuseformer"):
            unused = () if fields["network"] == "propainter" else ("gfcip", "odafp", "flow_completion")
            return fields | dict.fromkeys((*SPHERE_AWARE, "depth_completion", *unused), False) | {"decoder": "rgb"}
        return fields

    @model_validator(mode="after")
    def _widths_divide(self) -> Self:
        if any(width % 8 for width in self.encoder_widths[3:]):
            raise ValueError("the last six encoder_widths should be multiples of 8")
        if self.features % self.offset_groups:
            raise ValueError(f"offset_groups should divide the last encoder width, {self.features}")
        if self.token_width % self.heads:
            raise ValueError(f"heads should divide token_width, {self.token_width}")
        if self.blends and self.reference_frames:
            raise ValueError("the blend decoder takes no reference_frames")
        return self


_NARROW: dict[str, Any] = {"offset_groups": 2, "depth_width": 8, "fusion_width": 4, "blocks": 2, "heads": 2}
_BLEND: dict[str, Any] = _NARROW | {"decoder": "blend", "reference_frames": 0}
ARCHITECTURES = {
    "paper": Architecture(),
    "paper-mini": Architecture(
        **_NARROW,
        encoder_widths=(16, 16, 32, 32, 48, 64, 48, 32, 32),
        decoder_width=16,
        offset_width=24,
        token_width=64,
        local_frames=4,
        reference_frames=2,
    ),
    "small": Architecture(
        **_BLEND,
        encoder_widths=(16, 16, *[32] * 6, 24),
        decoder_width=24,
        offset_width=16,
        token_width=64,
        local_frames=3,
    ),
    "tiny": Architecture(
        **dict(_BLEND, blocks=1, offset_groups=1),
        encoder_widths=(8, 8, *[16] * 7),
        decoder_width=16,
        offset_width=8,
        token_width=32,
        local_frames=3,
    ),
}
