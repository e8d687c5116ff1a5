"""A small seeded ray caster, for clips whose true background, flow, depth and pose are known."""

from .render import Film, Layer, View, add_flaws, distances, film, render
from .scene import GAITS, PANORAMAS, Scene, load_panorama, make_scene
from .varied import between, cluttered_scene, varied_scene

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
