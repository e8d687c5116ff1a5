"""Generated clips for the lessons, with the exact answers that no real clip has."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .. import masks, motion, scenes, sphere
from .._support.threads import parallel_map
from ..inpainting.staged import Pairs, Staged
from ..motion import Motion
from ..nets import Inpainter

BANDS = (90, 70, 45, 20, -20, -45, -70, -90)


@dataclass(frozen=True, repr=False)
class KnownFilm(scenes.Film):
    """A `Film` with the geometry of its `clean` frames."""

    motion: Motion
    depth: Tensor  # (T, H, W) in metres; infinite on the surroundings
    turns: Tensor  # (T - 1, 3, 3): what the camera's rotation alone does to directions, from each frame to the next


def known_film(frames: int, width: int = 304, gait: str = "walk", seed: int = 5, rate: float = 15) -> KnownFilm:
    """A way across a square, at `rate` frames a second. `gait` is stand, walk, shake or drive."""
    scene, camera = scenes.make_scene(seed, gait, "sunset", frames / rate), sphere.Equirectangular((width // 2, width))
    views = parallel_map(lambda t: scenes.render(scene, t / rate, camera), range(frames))
    forward = parallel_map(lambda t: views[t].flow((t + 1) / rate, clean=True), range(frames - 1))
    backward = parallel_map(lambda t: views[t + 1].flow(t / rate, clean=True), range(frames - 1))
    layers = ((view.seen.image, view.clean.image, view.hole, view.clean.depth, view.rotation) for view in views)
    seen, clean, holes, depth, poses = map(torch.stack, zip(*layers, strict=True))
    flows = Motion(torch.stack(forward), torch.stack(backward))
    return KnownFilm(seen, clean, holes, flows, depth, poses[1:].mT @ poses[:-1])


@dataclass(frozen=True, repr=False)
class MaskedClip:
    """A clip under masks, with the flow that could be measured without looking under them."""

    truth: Tensor  # (T, 3, H, W)
    holes: Tensor  # (T, H, W)
    masked: Tensor  # (T, 3, H, W): with the holes filled smoothly
    pairs: Pairs

    def inputs(self, network: Inpainter) -> Any:
        """All that comes before the encoder of this network, as a batch of one clip."""
        return Staged(network, self.masked, self.holes, self.pairs).inputs(range(len(self.holes)))

    def score(self, frames: Tensor) -> Tensor:
        """The WS-PSNR in the holes of a result (T, 3, H, W), as the mean over its frames."""
        return sphere.ws_psnr(frames.clamp(0, 1), self.truth, where=self.holes).mean()


def masked_clip(frames: int, width: int = 304, seed: int = 5) -> MaskedClip:
    """A walk across a square at 15 frames a second, under masks that drift quickly enough to uncover things."""
    truth = scenes.film(scenes.make_scene(seed, "walk", "sunset"), frames, width, rate=15).clean
    holes = masks.random_masks(frames, sphere.size_of(truth), seed, count=12, radius=(7, 16), speed=(5, 9), still=0)
    masked = sphere.fill_smoothly(truth * ~holes[:, None], ~holes[:, None])
    pairs = motion.measure_clip(masked, holes, motion.dis)
    return MaskedClip(truth, holes, masked, pairs)


def by_latitude(values: Tensor) -> dict[str, float]:
    """The mean by area of values (..., H, W) in each band of latitude, from the zenith down."""
    height = values.shape[-2]
    rows, degrees = values.float().movedim(-2, 0).flatten(1).mean(1), sphere.row_latitudes(height).rad2deg()
    weights = (sphere.area_weights(height)[:, 0] * (degrees <= top) * (degrees > low) for top, low in pairwise(BANDS))
    names = (f"{top}° to {low}°".replace("-", "−") for top, low in pairwise(BANDS))
    return {name: float(rows @ weight / weight.sum()) for name, weight in zip(names, weights, strict=True)}
