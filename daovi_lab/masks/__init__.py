"""Where the holes are. True, or white, is the hole."""

from .drifting import random_masks
from .holes import Holes, coverage, holes_of, is_recipe
from .pictures import fit, write_masks
from .recipe import RandomShapes, Recipe
from .shapes import Box, Cap, Keyframe, Polygon, Prompt, Region, Stroke
from .tracking import clip_id, frames_to_track, track_warnings, tracked, without_stale_tracks

__all__ = [
    "Box",
    "Cap",
    "Holes",
    "Keyframe",
    "Polygon",
    "Prompt",
    "RandomShapes",
    "Recipe",
    "Region",
    "Stroke",
    "clip_id",
    "coverage",
    "fit",
    "frames_to_track",
    "holes_of",
    "is_recipe",
    "random_masks",
    "track_warnings",
    "tracked",
    "without_stale_tracks",
    "write_masks",
]
