"""Every network by name: its settings, its presets, and how it is built."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from .._support.errors import InputError, suggestion
from .architecture import Architecture, FamilyArchitecture
from .baselines import FuseFormer, Sttn
from .blend.network import BlendArchitecture, BlendNet
from .completion import Completion, CompletionArchitecture
from .daovi import Daovi
from .propainter import OfficialDaovi
from .stereo.matching import PairArchitecture, RigArchitecture
from .stereo.omnimvs import OmniMvs
from .stereo.raft import Raft
from .stereo.romnistereo import RomniStereo
from .stereo.sweepnet import SweepNet


def _daovi(design: Architecture) -> Daovi:
    return OfficialDaovi(design) if design.official else Daovi(design)


NETWORKS: dict[str, tuple[type[FamilyArchitecture], Callable[[Any], nn.Module]]] = {
    "daovi": (Architecture, _daovi),
    "propainter": (Architecture, _daovi),
    "sttn": (Architecture, Sttn),
    "fuseformer": (Architecture, FuseFormer),
    "blend": (BlendArchitecture, BlendNet),
    "flow-completion": (CompletionArchitecture, lambda _: Completion("flow")),
    "depth-completion": (CompletionArchitecture, lambda _: Completion("depth")),
    "sweepnet": (RigArchitecture, SweepNet),
    "omnimvs": (RigArchitecture, OmniMvs),
    "romnistereo": (RigArchitecture, RomniStereo),
    "raft": (PairArchitecture, Raft),
    "raft-stereo": (PairArchitecture, Raft),
}

_NARROW: dict[str, Any] = {"depth_width": 8, "fusion_width": 4, "heads": 2}
_MINI: dict[str, Any] = _NARROW | {
    "encoder_widths": (16, 16, 32, 32, 48, 64, 48, 32, 32),
    "decoder_width": 16,
    "offset_width": 24,
    "offset_groups": 2,
    "token_width": 64,
    "blocks": 2,
    "residual": True,
    "start_as_warp": True,
    "gated": True,
}
ARCHITECTURES: dict[str, Architecture | BlendArchitecture] = {
    # ProPainter's evaluation takes 21 consecutive frames, and every tenth frame of a clip of 100.
    "paper": Architecture(test_local_frames=21, test_reference_frames=10),
    "daovi": Architecture(**_MINI, local_frames=6, reference_frames=1, test_local_frames=12, steady_fill=True),
    "paper-mini": Architecture(**_MINI, local_frames=4, reference_frames=2),
    "ablation": Architecture(
        encoder_widths=(16, 16, 16, 16, 16, 32, 16, 16, 16),
        decoder_width=8,
        offset_width=16,
        offset_groups=1,
        depth_width=4,
        token_width=32,
        fusion_width=2,
        blocks=2,
        heads=2,
        local_frames=4,
        reference_frames=1,
        test_local_frames=12,
        residual=True,
        start_as_warp=True,
        gated=True,
        epsilon=1.25,  # a third of a pixel, as the paper's is at its width
    ),
    "pointwise": BlendArchitecture(pointwise=True, decoder_width=64, local_frames=2),
    "small": BlendArchitecture(
        **_NARROW,
        encoder_widths=(16, 16, 32, 32, 32, 32, 32, 32, 24),
        decoder_width=24,
        offset_width=16,
        offset_groups=2,
        token_width=64,
        blocks=2,
        local_frames=3,
    ),
    "tiny": BlendArchitecture(
        **_NARROW,
        encoder_widths=(8, 8, 16, 16, 16, 16, 16, 16, 16),
        decoder_width=16,
        offset_width=8,
        offset_groups=1,
        token_width=32,
        blocks=1,
        local_frames=3,
    ),
}


def family_of(network: object) -> type[FamilyArchitecture]:
    """The settings class of the network with this name."""
    if not isinstance(network, str) or network not in NETWORKS:
        raise InputError(f"unknown network {network!r}: {suggestion(str(network), NETWORKS)}")
    return NETWORKS[network][0]


def architecture_of(fields: Mapping[str, Any], prefix: str = "") -> FamilyArchitecture:
    """These settings, checked by the class of the `network` that they name. An error puts `prefix` before a name."""
    return family_of(fields.get("network", "daovi")).checked_within(prefix, fields)


def from_version_1(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Format version 1 stored the settings of all families in one record, and knew `blend` by its decoder."""
    network = fields.get("network", "daovi")
    if network == "daovi" and fields.get("decoder") == "blend":
        network = "blend"
    known = family_of(network).model_fields
    return {name: value for name, value in fields.items() if name in known} | {"network": network}


def build(design: FamilyArchitecture) -> nn.Module:
    """The untrained network that `design` describes."""
    return NETWORKS[design.network][1](design)


def initialise_by_name(network: nn.Module, seed: int) -> None:
    """Draw each layer's initial weights from `seed` and the layer's name.

    Two arms of an ablation then start with the same weights in every layer that they share.
    """
    with torch.random.fork_rng([]):
        for name, module in reversed(list(network.named_modules())):  # parts come before the module that adjusts them
            if reset := getattr(module, "reset_parameters", None):
                torch.default_generator.manual_seed(zlib.crc32(f"{seed} {name}".encode()))
                reset()
