"""Where the holes are. True, or white, is the hole."""

from .drifting import random_masks
from .holes import coverage, holes_of, is_recipe
from .pictures import fit, write_masks
from .recipe import RandomShapes, Recipe
from .regions import Keyframe, Region
from .shapes import Box, Cap, Polygon, Stroke

__all__ = [
    "Box",
    "Cap",
    "Keyframe",
    "Polygon",
    "RandomShapes",
    "Recipe",
    "Region",
    "Stroke",
    "coverage",
    "fit",
    "holes_of",
    "is_recipe",
    "random_masks",
    "write_masks",
]
