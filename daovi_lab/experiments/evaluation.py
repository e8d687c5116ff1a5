"""What an evaluation found."""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .. import sphere
from ..media import Frame
from ..show import Table
from .intervals import Difference, Interval
from .metrics import METRICS, ClipScores, decibels

BANDS = 9  # of latitude
# A band gets a score only if this many of its pixels were hidden, over all frames, and this share of them.
FEWEST_PIXELS, LEAST_SHARE = 500, 0.01
# Degrees from the equator, north and south together.
ZONES = {f"hole_psnr_{low}_{low + 30}": (low, low + 30) for low in (0, 30, 60)}
DISTANCES = {
    "VFID": "the Fréchet distance between I3D's features of the filled clips and the true ones: lower is better",
    "FD-DINOv2": "the Fréchet distance on DINOv2's features of 8 frames a clip. It is not VFID: lower is better",
}


@dataclass(repr=False)
class Evaluation:
    """Each method's scores on each clip. The first method is the reference. In a notebook it shows its table."""

    description: str
    scores: dict[str, dict[str, ClipScores]]  # by method, then by clip
    distances: dict[str, dict[str, float]] = field(default_factory=dict)  # by method, then by one of `DISTANCES`
    samples: dict[str, dict[str, Frame]] = field(default_factory=dict)  # by clip: its middle frame in each version

    def mean(self, method: str, metric: str) -> Interval:
        """Over the clips."""
        return Interval.of(clip.figures[metric] for clip in self.scores[method].values())

    def difference(self, method: str, metric: str) -> Difference:
        """From the reference, clip by clip. Clips differ far more than methods, and pairing takes that out."""
        pairs = zip(self.scores[method].values(), next(iter(self.scores.values())).values(), strict=True)
        return Difference.of_pairs([[own.figures[metric] - reference.figures[metric] for own, reference in pairs]])

    def error_sums(self, method: str) -> Tensor:
        """(2, H, W), over all clips: each pixel's squared error, and in how many frames it was hidden."""
        clips = [torch.stack([clip.squared_error, clip.hole_count]) for clip in self.scores[method].values()]
        return torch.stack([sphere.resize(clip, sphere.size_of(clips[0])) for clip in clips]).sum(0)

    def by_latitude(self, method: str) -> dict[float, float]:
        """The hole PSNR of each band, by the latitude of its middle. NaN where too few pixels were hidden to tell."""
        sums, frames = self.error_sums(method), sum(clip.frames for clip in self.scores[method].values())
        latitudes = sphere.row_latitudes(sums.shape[1]).rad2deg()
        bands = torch.arange(len(latitudes)).tensor_split(BANDS)
        return {float(latitudes[rows].mean()): _hole_psnr_of_rows(sums[0], sums[1], frames, rows) for rows in bands}

    def table(self) -> Table:
        rows = {}
        for method in self.scores:
            rows[method] = {m.title: f"{self.mean(method, name):.{m.digits}f}" for name, m in METRICS.items()}
            rows[method] |= {name: f"{value:.3f}" for name, value in self.distances.get(method, {}).items()}
        return Table(rows)

    def compared(self, method: str, metric: str) -> str:
        """A `difference` in words."""
        return self.difference(method, metric).in_words(f"+.{METRICS[metric].digits}f")

    def csv(self) -> str:
        """A row for each method and clip."""
        rows = (
            [method, clip, *map(own.get, METRICS)]
            for method in self.scores
            for clip, own in self.figures(method).items()
        )
        return to_csv([["method", "clip", *METRICS], *rows])

    def figures(self, method: str) -> dict[str, dict[str, float]]:
        """One method's scores by clip, as `record` takes them: the `METRICS`, and the hole PSNR in the `ZONES`."""
        return {name: clip.figures | _by_zone(clip) for name, clip in self.scores[method].items()}

    def __repr__(self) -> str:
        reference, *others = self.scores
        lines = [f"{reference}: {self.mean(reference, 'hole_psnr'):.2f} dB in the holes"]
        lines += [
            f"{m}: {self.mean(m, 'hole_psnr'):.2f} dB; against {reference}, {self.compared(m, 'hole_psnr')}"
            for m in others
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _by_zone(clip: ClipScores) -> dict[str, float]:
    degrees = sphere.row_latitudes(len(clip.hole_count)).rad2deg().abs()
    return {
        name: _hole_psnr_of_rows(clip.squared_error, clip.hole_count, clip.frames, (degrees >= low) & (degrees < high))
        for name, (low, high) in ZONES.items()
    }


def _hole_psnr_of_rows(squared_error: Tensor, count: Tensor, frames: int, rows: Tensor) -> float:
    """From sums (H, W) over this many frames. NaN if too few pixels of the `rows` were hidden."""
    if count[rows].sum() < max(FEWEST_PIXELS, LEAST_SHARE * frames * count[rows].numel()):
        return math.nan
    area = sphere.area_weights(len(count))
    return decibels(float((squared_error * area)[rows].sum() / (count * area)[rows].sum()))


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return f"{value:.7g}" if isinstance(value, float) else value
