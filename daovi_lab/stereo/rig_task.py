"""The task of finding depth with a rig. A sample is a small window of the band round the horizon."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from .. import sphere, stereo
from .._support.errors import InputError
from ..nets import RigArchitecture, RigMethod, RomniStereo
from ..nets.checkpoints import fingerprint
from ..nets.stereo import outlines
from ..nets.stereo.matching import INDICES
from ..nets.stereo.recurrent import sequence_loss
from ..sphere import Sweep, Window
from ..training.clips import generated_seeds, panoramas_of, stamp
from ..training.examples import ListedTask, Source, Tensors, recolour
from ..training.settings import Data
from . import Capture

UPENDED = 0.25  # the share of examples that look at a pole, as the charts of the caps do
OUTLINE_SPHERES = 8  # that stage reads only the parallax from a sweep, and parallax is nearly linear in nearness


class Sample(NamedTuple):
    views: Tensor  # (4, 4, H, W)
    sweep: Sweep
    truth: Tensor  # (h, w): nearness, NaN where unknown or out of range


class OutlineSample(NamedTuple):
    views: Tensor
    sweep: Sweep
    estimate: Tensor  # (h, w): the nearness after the last update
    truth: Tensor


def draw_window(example: Path, random: Random, spheres: int, stride: int) -> Sample:
    """A window of 45° by 90°, mirrored and recoloured at random, with the cameras in any order that makes a ring."""
    views, sweep, maps = _draw(example, random, spheres, stride, ["truth"])
    return Sample(views, sweep, maps[0])


def draw_outlines(example: Path, random: Random) -> OutlineSample:
    """`draw_window`, with the estimate that was stored."""
    views, sweep, maps = _draw(example, random, OUTLINE_SPHERES, outlines.STRIDE, ["estimate", "truth"])
    return OutlineSample(views, sweep, maps[0], maps[1])


def _draw(example: Path, random: Random, spheres: int, stride: int, names: list[str]) -> tuple[Tensor, Sweep, Tensor]:
    """The views, the sweep, and the maps of nearness (n, h, w) with these `names`."""
    with safe_open(example, "pt") as file:
        band_rows, width = file.get_slice("truth").get_shape()
        rows, columns = width // 16 * 2, width // 8 * 2
        top, left = random.randint(0, band_rows - rows), random.randint(0, width - columns)
        window = Window(width, (width // 2 - band_rows) // 2 + top, left, (rows, columns))
        wide = window.widened.size
        planes = file.get_slice("views")[:, :, top : top + wide[0], left : left + wide[1]] / 255
        maps = torch.stack([file.get_slice(name)[top : top + rows, left : left + columns] for name in names]).float()
        positions = file.get_tensor("positions")
    planes[:, 4:] = 2 * planes[:, 4:] - 1
    if random.random() < 0.5:
        planes, maps, positions = planes.flip(-1), maps.flip(-1), positions * torch.tensor([-1, 1, 1])
        planes[:, 4] *= -1
        window = Window(width, window.top, width - left - columns, window.size)
    first, way = random.randrange(4), random.choice([1, -1])
    order = [(first + way * step) % 4 for step in range(4)]
    colours, valid, disc = planes[order].split([3, 1, 2], 1)
    sweep = Sweep.of(window, positions[order], torch.linspace(0, 1, spheres), torch.cat([disc, valid], 1), stride)
    return torch.cat([recolour(colours, random) * valid, valid], 1), sweep, maps.where(maps <= 1, torch.nan)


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
        return _scored(self.network(batch.views, batch.sweep)[0].clamp(0, 1), batch.truth[0])


class OutlineTask(RigTask):
    """Trains only the last stage of a RomniStereo. The rest is frozen, so its estimate is stored with each example."""

    network: RomniStereo

    def __init__(self, network: RomniStereo, design: RigArchitecture) -> None:
        super().__init__(network.requires_grad_(False), design)
        self.network.get_submodule("outlines").requires_grad_(True)
        self.draw = draw_outlines

    def sources(self, data: Data) -> tuple[Sequence[Source], Sequence[Source]]:
        frozen = {name: weight for name, weight in self.network.named_parameters() if not weight.requires_grad}
        identity = f"{fingerprint(dict(frozen))} {self.design.iterations} {self.design.spheres}"

        def estimated(source: Source) -> Source:
            return Source(f"{source.identity} {identity}", lambda: self.with_estimate(source.make()))

        training, held_out = super().sources(data)
        return list(map(estimated, training)), list(map(estimated, held_out))

    @torch.no_grad()
    def with_estimate(self, example: Tensors) -> Tensors:
        colours, valid, disc = (example["views"] / 255).split([3, 1, 2], 1)
        window, spheres = Window.around(example["truth"].shape[1], stereo.BAND), self.network.spheres
        sights = torch.cat([2 * disc - 1, valid], 1)
        sweep = Sweep.of(window, example["positions"], torch.linspace(0, 1, spheres), sights, self.network.stride)
        estimate = self.network.updated(torch.cat([colours, valid], 1)[None], Sweep(*(part[None] for part in sweep)))
        return example | {"estimate": estimate[0].clamp(0, 1).half()}

    def _sharpened(self, batch: OutlineSample) -> Tensor:
        return self.network.get_submodule("outlines")(batch.views, batch.sweep, batch.estimate)

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return {"index": sequence_loss([self._sharpened(batch)], batch.truth) * (INDICES - 1)}

    def score(self, batch: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        scores, pictures = _scored(self._sharpened(batch)[0], batch.truth[0])
        before, _ = _scored(batch.estimate[0], batch.truth[0])
        return scores | {f"{name}_before": score for name, score in before.items()}, pictures


def _scored(found: Tensor, truth: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The scores of one window's nearness (h, w), and pictures of it and of the truth."""
    scores = stereo.scores(found, truth, 1)
    pictures = [each.expand(3, -1, -1) for each in (found, truth.nan_to_num(1))]
    return {name: torch.tensor(scores[name]).nan_to_num() for name in ("mae", "over_3")}, pictures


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
