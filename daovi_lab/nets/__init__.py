"""Modules that take and return tensors: DAOVI, its parts, the baselines, and the networks that match pictures."""

from .architecture import ARCHITECTURES, Architecture
from .attention import DenseAttention, SparseAttention
from .baselines import FuseFormer, Sttn
from .checkpoints import SHIPPED, build, is_checkpoint, load_completion, load_inpainter, load_network, save_network
from .codec import BlendDecoder, Encoder, RgbDecoder
from .completion import Completion, Guesses
from .daovi import Daovi, Inpainter
from .deformable import DeformableConv
from .discriminator import Discriminator
from .inputs import CUES, OFFERS, Inputs, Painted, feature_size, in_holes
from .layers import ACDConv, SphereConv
from .odafp import ODAFP, DistortionGuidance, OffsetNetwork, Sampling
from .stereo.matching import RigMethod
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
    "ACDConv",
    "Architecture",
    "BlendDecoder",
    "Completion",
    "Daovi",
    "DeformableConv",
    "DenseAttention",
    "Discriminator",
    "DistortionGuidance",
    "Encoder",
    "FuseFormer",
    "Guesses",
    "Inpainter",
    "Inputs",
    "OffsetNetwork",
    "OmniMvs",
    "Painted",
    "Raft",
    "RgbDecoder",
    "RigMethod",
    "RomniStereo",
    "Sampling",
    "SparseAttention",
    "SphereConv",
    "Sttn",
    "SweepNet",
    "VideoTransformer",
    "build",
    "feature_size",
    "in_holes",
    "is_checkpoint",
    "load_completion",
    "load_inpainter",
    "load_network",
    "save_network",
]
