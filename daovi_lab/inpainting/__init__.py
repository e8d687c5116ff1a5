"""The paper's method, on tensors in memory. Read `gfcip.py`, and then `daovi.py`."""

from .daovi import Inpainted, daovi, paint, prepare_inputs
from .gfcip import Conditions, Propagation, gfcip, gfcip_step
from .staged import Staged, complete_flow_and_depth

__all__ = [
    "Conditions",
    "Inpainted",
    "Propagation",
    "Staged",
    "complete_flow_and_depth",
    "daovi",
    "gfcip",
    "gfcip_step",
    "paint",
    "prepare_inputs",
]
