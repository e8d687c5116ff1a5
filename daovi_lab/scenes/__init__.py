"""A small seeded ray caster, for clips whose true background, flow, depth and pose are known."""

from .paths import GAITS
from .render import Film, Layer, View, film, render
from .scene import PANORAMAS, Scene, load_panorama, make_scene

__all__ = ["GAITS", "PANORAMAS", "Film", "Layer", "Scene", "View", "film", "load_panorama", "make_scene", "render"]
