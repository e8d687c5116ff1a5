"""The networks. Read `daovi.py` first: it is Figure 2 of the paper, and each of its parts has a file beside it.

`blend/` holds our own network, and `stereo/` those that match pictures.
"""

from .architecture import Architecture, FamilyArchitecture, InpainterArchitecture
from .attention import DenseAttention, SparseAttention
from .baselines import FuseFormer, Sttn
from .blend.network import CUES, OFFERS, BlendArchitecture, BlendDecoder, Blended, BlendInputs, BlendNet, in_holes
from .catalogue import ARCHITECTURES, architecture_of, build, initialise_by_name
from .checkpoints import (
    SHIPPED,
    SHIPPED_DAOVI,
    SHIPPED_POINTWISE,
    is_checkpoint,
    load_blend,
    load_completion,
    load_inpainter,
    load_network,
    save_network,
)
from .completion import Candidates, Completion, CompletionArchitecture
from .daovi import Daovi, Inpainter, Inputs, Painted
from .deformable import DeformableConv
from .discriminator import Discriminator
from .encoder_decoder import Encoder, RgbDecoder, feature_size
from .layers import ACDConv, SphereConv
from .odafp import ODAFP, DistortionGuidance, OffsetNetwork, PropagationBranch, Sampling
from .stereo.matching import PairArchitecture, RigArchitecture, RigMethod
from .stereo.omnimvs import OmniMvs
from .stereo.raft import Raft
from .stereo.romnistereo import RomniStereo
from .stereo.sweepnet import SweepNet
from .transformer import VideoTransformer

__all__ = [
    "ARCHITECTURES",
    "CUES",
    "ODAFP",
    "OFFERS",
    "SHIPPED",
    "SHIPPED_DAOVI",
    "SHIPPED_POINTWISE",
    "ACDConv",
    "Architecture",
    "BlendArchitecture",
    "BlendDecoder",
    "BlendInputs",
    "BlendNet",
    "Blended",
    "Candidates",
    "Completion",
    "CompletionArchitecture",
    "Daovi",
    "DeformableConv",
    "DenseAttention",
    "Discriminator",
    "DistortionGuidance",
    "Encoder",
    "FamilyArchitecture",
    "FuseFormer",
    "Inpainter",
    "InpainterArchitecture",
    "Inputs",
    "OffsetNetwork",
    "OmniMvs",
    "Painted",
    "PairArchitecture",
    "PropagationBranch",
    "Raft",
    "RgbDecoder",
    "RigArchitecture",
    "RigMethod",
    "RomniStereo",
    "Sampling",
    "SparseAttention",
    "SphereConv",
    "Sttn",
    "SweepNet",
    "VideoTransformer",
    "architecture_of",
    "build",
    "feature_size",
    "in_holes",
    "initialise_by_name",
    "is_checkpoint",
    "load_blend",
    "load_completion",
    "load_inpainter",
    "load_network",
    "save_network",
]
