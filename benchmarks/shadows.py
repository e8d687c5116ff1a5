"""How much of a passer-by's shadow one click finds, in generated scenes: python -m benchmarks.shadows"""

import argparse
from dataclasses import replace
from itertools import cycle

import cv2
import numpy as np
import torch

from daovi_lab import masks, media, scenes, sphere

SIZE, FRAMES, CLICKED = (192, 384), 26, 10
TRIPOD, PASSER_BY = 0, 1  # among a scene's things


def area(holes: media.Hole) -> float:
    return sum(map(masks.coverage, holes))


def score(seed: int, gait: str) -> tuple[float, float]:
    """The share of the shadow that is masked, and what is added beyond it, over its area. Nothing is grown."""
    scene = scenes.make_scene(seed, gait, seconds=2.0)
    scene = replace(scene, things=(replace(scene.things[TRIPOD], unwanted=False), *scene.things[PASSER_BY:]))
    views = [scenes.render(scene, 0.4 + t / 20, sphere.Equirectangular(SIZE)) for t in range(FRAMES)]
    footage = media.from_array(torch.stack([view.seen.image for view in views]))
    bodies = [(view.seen.things == PASSER_BY).numpy().view(np.uint8) for view in views]
    touched = np.stack([view.hole for view in views])
    shadow = touched & (np.stack([cv2.dilate(body, np.ones((3, 3))) for body in bodies]) == 0)

    middle = cv2.minMaxLoc(cv2.distanceTransform(bodies[CLICKED], cv2.DIST_L2, 3))[3]
    point = sphere.pixel_to_lonlat(torch.tensor(middle).float(), SIZE).rad2deg().tolist()
    recipe = masks.Recipe.parse({"grow": 0, "regions": [{"prompts": [{"frame": CLICKED, "point": point}]}]})
    recipe = masks.tracked(recipe, footage)
    found, alone = (each.masks(SIZE, FRAMES).numpy() for each in (recipe, recipe.without_shadows()))
    return area(found & shadow) / area(shadow), area(found & ~alone & ~touched) / area(shadow)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[10, 11, 12])
    for seed, gait in zip(parser.parse_args().seeds, cycle(["walk", "stand", "shake"])):
        masked, added = score(seed, gait)
        print(f"seed {seed}, {gait}: {masked:.0%} of the shadow masked, and {added:.0%} added beyond it", flush=True)
