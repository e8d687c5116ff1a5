"""The tasks of RAFT and RAFT-Stereo: two flat pictures of a generated scene, and the exact flow between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from .. import scenes, sphere
from .._support.errors import InputError
from ..nets import PairArchitecture, Raft
from ..training.clips import generated_seeds, panoramas_of
from ..training.examples import ListedTask, Source, Tensors, recolour
from ..training.settings import Data

NEAREST = 1.0  # metres


class Pair(NamedTuple):
    first: Tensor  # (3, H, W)
    second: Tensor
    flow: Tensor  # (2, H, W) in pixels


def generate_pair(seed: int, panoramas: Sequence[Path] = (), width: int = 192, *, rectified: bool = False) -> Pair:
    """Two pinhole pictures. The second camera stands to the right if `rectified`, and else has moved in any way."""
    random, camera = Random(f"pair {seed}"), sphere.Pinhole((width // 3 * 2, width), 80)
    scene = scenes.cluttered_scene(seed, panoramas, NEAREST)
    rotation, position = scene.camera_pose(0)
    turn, shift = torch.eye(3), torch.tensor([random.uniform(0.08, 0.25), 0, 0])
    if not rectified:
        pace = scenes.between(random, 0.05, 1)
        turn = sphere.rotation_matrix(*(random.gauss(0, 2 * pace) for _ in range(3)))
        shift = torch.tensor([random.gauss(0, 0.12 * pace) for _ in range(3)])
    moved = rotation @ turn, position + rotation @ shift
    # Hardly any time passes between the two, so whatever walks stands still.
    scene = replace(scene, camera_pose=lambda time: moved if time else (rotation, position))
    first, second = scenes.render(scene, 0, camera), scenes.render(scene, 1e-6, camera)
    ends = camera.project(sphere.rays(camera) + first.flow(1e-6).movedim(0, -1))
    return Pair(first.seen.image, second.seen.image, (ends - sphere.pixel_grid(camera.size)).movedim(-1, 0))


def draw_pair(example: Path, random: Random, *, rectified: bool = False) -> Pair:
    """A crop of each picture, recoloured, and upside down half the time.

    The scenes mostly move by less than a cell, which one update finds, so the later ones would have nothing to
    learn. Half the time, therefore, the second crop is cut from another place, which adds a long motion.
    """
    stored = load_file(example)
    height, width = sphere.size_of(stored["flow"])
    rows, columns = height - height // 4, width - width // 3
    reach = random.choice([0, width // 10])
    right = random.randint(0 if rectified else -reach, reach)  # disparity has one sign, and stays in its row
    down = 0 if rectified else random.randint(-reach // 2, reach // 2)
    top = random.randint(max(0, -down), height - rows - max(0, down))
    left = random.randint(max(0, -right), width - columns - max(0, right))

    def crop(planes: Tensor, x: int, y: int) -> Tensor:
        return planes[:, y : y + rows, x : x + columns].float()

    first, second = stored["pictures"]
    pictures = torch.stack([crop(first, left, top), crop(second, left + right, top + down)])
    flow = crop(stored["flow"], left, top) - torch.tensor([right, down]).view(2, 1, 1)
    if random.random() < 0.5:
        pictures, flow = pictures.flip(-2), flow.flip(-2) * torch.tensor([1, -1]).view(2, 1, 1)
    first, second = recolour(pictures / 255, random)
    return Pair(first, second, flow)


class PairTask(ListedTask):
    network: Raft

    def __init__(self, network: Raft, design: PairArchitecture) -> None:
        super().__init__()
        self.network, self.design = network, design
        self.draw = partial(draw_pair, rectified=network.dimensions == 1)

    def sources(self, data: Data) -> tuple[Sequence[Source], Sequence[Source]]:
        if data.clips:
            raise InputError(f"{self.design.network} needs exact flow, so it trains on generated scenes only")
        (panoramas, pictures), name = panoramas_of(data), self.design.network

        def example(seed: int) -> Tensors:
            first, second, flow = generate_pair(seed, panoramas, data.width, rectified=self.network.dimensions == 1)
            return {"pictures": (255 * torch.stack([first, second])).round().byte(), "flow": flow.half()}

        found = [Source(f"{name} {n} {pictures} {data.width}", partial(example, n)) for n in generated_seeds(data)]
        return found[: data.examples], found[data.examples :]

    def forward(self, batch: Pair) -> dict[str, Tensor]:
        return self.network.loss(*batch)

    def score(self, batch: Pair) -> tuple[dict[str, Tensor], list[Tensor]]:
        found, truth = self.network(batch.first, batch.second), batch.flow[:, : self.network.dimensions]
        errors = {"end_point_error": found - truth, "end_point_error_before": truth}
        shown = [(0.5 + flow[0, :1] / (2 * truth.abs().max() + 1e-6)).expand(3, -1, -1) for flow in (found, truth)]
        return {name: miss.norm(dim=1).mean((1, 2)) for name, miss in errors.items()}, [batch.first[0], *shown]
