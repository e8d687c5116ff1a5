"""The task of finding depth with a rig. A sample is a small window of the band round the horizon."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .. import sphere, stereo
from .._support.errors import InputError
from ..nets import RigArchitecture, RigMethod
from ..sphere import Sweep, Window
from ..training.clips import generated_seeds, panoramas_of, stamp
from ..training.examples import ListedTask, Source, Tensors, recolour
from ..training.settings import Data
from . import Capture

UPENDED = 0.25  # the share of examples that look at a pole, as the charts of the caps do


class Sample(NamedTuple):
    views: Tensor  # (4, 4, H, W)
    sweep: Sweep
    truth: Tensor  # (h, w): nearness, NaN where unknown or out of range


def draw_window(example: Path, random: Random, spheres: int, stride: int) -> Sample:
    """A window of 45° by 90°, mirrored and recoloured at random, with the cameras in any order that makes a ring."""
    with safe_open(example, "pt") as file:
        band_rows, width = file.get_slice("truth").get_shape()
        rows, columns = width // 16 * 2, width // 8 * 2
        top, left = random.randint(0, band_rows - rows), random.randint(0, width - columns)
        window = Window(width, (width // 2 - band_rows) // 2 + top, left, (rows, columns))
        wide = window.widened.size
        planes = file.get_slice("views")[:, :, top : top + wide[0], left : left + wide[1]] / 255
        truth = file.get_slice("truth")[top : top + rows, left : left + columns].float()
        positions = file.get_tensor("positions")
    planes[:, 4:] = 2 * planes[:, 4:] - 1
    if random.random() < 0.5:
        planes, truth, positions = planes.flip(-1), truth.flip(-1), positions * torch.tensor([-1, 1, 1])
        planes[:, 4] *= -1
        window = Window(width, window.top, width - left - columns, window.size)
    first, way = random.randrange(4), random.choice([1, -1])
    order = [(first + way * step) % 4 for step in range(4)]
    colours, valid, disc = planes[order].split([3, 1, 2], 1)
    sweep = Sweep.of(window, positions[order], torch.linspace(0, 1, spheres), torch.cat([disc, valid], 1), stride)
    return Sample(torch.cat([recolour(colours, random) * valid, valid], 1), sweep, truth.where(truth <= 1, torch.nan))


class RigTask(ListedTask):
    """Each network brings its own loss. All are scored alike."""

    network: RigMethod

    def __init__(self, network: RigMethod, design: RigArchitecture) -> None:
        super().__init__()
        self.network, self.design = network, design
        self.draw = partial(draw_window, spheres=network.spheres, stride=network.stride)

    def sources(self, data: Data) -> tuple[Sequence[Source], Sequence[Source]]:
        stereo.check_width(data.width, "data.width")

        def source(identity: str, capture: Callable[[], Capture]) -> Source:
            return Source(f"rig {identity} {data.width}", lambda: _example(capture(), data.width, Random(identity)))

        if data.clips is None:
            panoramas, pictures = panoramas_of(data)
            seeds = generated_seeds(data)
            found = [source(f"{n} {pictures}", partial(stereo.generate, n, panoramas, data.width)) for n in seeds]
            return found[: data.examples], found[data.examples :]
        recording = stereo.open_data_set(data.clips.expanduser(), unit=data.unit, min_depth=data.min_depth)
        state = f"{stamp(recording.folder)} {recording.rig.positions.tolist()} {recording.rig.min_depth}"
        frames = {name: source(f"{name} {state}", partial(recording.capture, name)) for name in recording.names}
        training, held_out = ([frames[name] for name in names] for names in recording.split())
        return training[: data.examples], held_out[-data.validation_examples :]

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        return self.network.loss(*batch)

    def score(self, batch: Sample) -> tuple[dict[str, Tensor], list[Tensor]]:
        found = self.network(batch.views, batch.sweep).clamp(0, 1)
        scores = {name: torch.tensor(value) for name, value in stereo.scores(found[0], batch.truth[0], 1).items()}
        shown = [found[0], batch.truth[0].nan_to_num(1)]
        return {name: scores[name].nan_to_num() for name in ("mae", "over_3")}, [x.expand(3, -1, -1) for x in shown]


def _example(capture: Capture, width: int, random: Random) -> Tensors:
    rig, truth = stereo.within_range(capture.rig), capture.truth
    if not rig.ring:
        raise InputError("the networks train on rigs of four cameras in two opposite pairs")
    assert truth is not None
    upended = random.random() < UPENDED and bool(truth.isfinite().all())
    turn = sphere.rotation_matrix(random.uniform(0, 360), 90, random.uniform(0, 360)) if upended else torch.eye(3)
    window, ring = Window.around(width, stereo.BAND), list(rig.ring)
    views = stereo.Views(rig.turned(turn), window)
    planes = torch.cat([views(capture.images), views.sights[:, :2] / 2 + 0.5], 1)[ring]
    nearness = sphere.look(truth[None], window.directions(), turn, "nearest")[0] * rig.min_depth
    positions = views.rig.positions[ring] / rig.min_depth
    return {"views": (255 * planes).round().byte(), "truth": nearness.half(), "positions": positions}
