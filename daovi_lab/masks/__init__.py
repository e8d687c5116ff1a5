"""Where the holes are. True, or white, is the hole."""

from .holes import Mask, coverage, holes_of
from .pictures import fit

__all__ = ["Mask", "coverage", "fit", "holes_of"]
