"""A small seeded ray caster, for clips whose true background, flow, depth and pose are known."""

from .cluttered import cluttered_scene
from .flaws import add_flaws
from .paths import GAITS
from .render import Film, Layer, View, distances, film, render
from .scene import PANORAMAS, Scene, load_panorama, make_scene
from .varied import between, varied_scene

__all__ = [
    "GAITS",
    "PANORAMAS",
    "Film",
    "Layer",
    "Scene",
    "View",
    "add_flaws",
    "between",
    "cluttered_scene",
    "distances",
    "film",
    "load_panorama",
    "make_scene",
    "render",
    "varied_scene",
]
