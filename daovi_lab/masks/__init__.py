"""Where the holes are. True, or white, is the hole."""

from .holes import coverage, holes_of
from .pictures import fit
from .shapes import random_masks

__all__ = ["coverage", "fit", "holes_of", "random_masks"]
