"""The sizes and switches of the networks that match pictures."""

from typing import Literal

from pydantic import Field

from ..architecture import FamilyArchitecture


class MatcherArchitecture(FamilyArchitecture):
    """What the networks for rigs and for pairs share."""

    channels: int = Field(default=4, ge=4, le=64)  # of the matching features: the C in RomniStereo-C
    iterations: int = Field(default=12, ge=1, le=64)  # recurrent updates
    update_width: int = Field(default=64, ge=8, le=256, multiple_of=2)
    update_levels: int = Field(default=1, ge=1, le=4)  # resolutions at which the recurrent unit works
    borrowing: bool = False  # ours: an update may take over a neighbour's estimate


class PairArchitecture(MatcherArchitecture):
    """RAFT, for optical flow, or RAFT-Stereo, for disparity."""

    network: Literal["raft", "raft-stereo"] = "raft"


class RigArchitecture(MatcherArchitecture):
    """A network that finds depth with a fisheye rig. Only RomniStereo has a recurrent update."""

    network: Literal["sweepnet", "omnimvs", "romnistereo"] = "romnistereo"
    spheres: int = Field(default=96, ge=8, le=192)  # depths that the sweep tries
    adaptive_weighting: bool = True
    grid_embedding: bool = True
    warm_start: bool = False  # ours: begin at the best match, and not at infinity

    def unused(self) -> set[str]:
        if self.network == "romnistereo":
            return set()
        return set(type(self).model_fields) - {"network", "modified_by", "channels", "spheres"}
