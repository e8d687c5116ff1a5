"""The paper's method, on tensors in memory."""

from .gfcip import Conditions, Propagation, gfcip, gfcip_step

__all__ = ["Conditions", "Propagation", "gfcip", "gfcip_step"]
