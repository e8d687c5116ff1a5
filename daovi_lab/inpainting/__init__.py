"""The methods, and the pipeline that runs them over a clip."""

from .bridge import bridge_gaps
from .fill import SteadyFill
from .gfcip import Conditions, Propagation, gfcip, gfcip_step
from .network import Staged
from .propagate import propagate
from .shot import Patch, Shot, Sources

__all__ = [
    "Conditions",
    "Patch",
    "Propagation",
    "Shot",
    "Sources",
    "Staged",
    "SteadyFill",
    "bridge_gaps",
    "gfcip",
    "gfcip_step",
    "propagate",
]
