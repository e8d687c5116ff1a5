"""What an evaluation found: as figures, as CSV, and as one HTML page that needs no other file."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from itertools import takewhile
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import sphere
from .._support import __version__
from ..media import Frame
from ..show import Gallery, Heat, Table
from ..show.pictures import Picture
from .intervals import CONFIDENCE, Difference, Interval
from .metrics import METRICS, ClipScores, Metric, decibels, window_for

if TYPE_CHECKING:
    import pandas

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

    @property
    def metrics(self) -> dict[str, Metric]:
        """Ours, and then the user's own."""
        first = next(clip for clips in self.scores.values() for clip in clips.values())
        return METRICS | {name: Metric(name, None, "your own") for name in first.figures if name not in METRICS}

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
            rows[method] = {m.title: format(self.mean(method, name), m.style) for name, m in self.metrics.items()}
            rows[method] |= {name: f"{value:.3f}" for name, value in self.distances.get(method, {}).items()}
        return Table(rows)

    def compared(self, method: str, metric: str) -> str:
        """A `difference` in words."""
        return self.difference(method, metric).in_words(f"+{self.metrics[metric].style}")

    def csv(self) -> str:
        """A row for each method and clip."""
        rows = (
            [method, clip, *map(own.get, self.metrics)]
            for method in self.scores
            for clip, own in self.figures(method).items()
        )
        return to_csv([["method", "clip", *self.metrics], *rows])

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each method and clip, with its `figures`."""
        import pandas

        rows = ((method, *each) for method in self.scores for each in self.figures(method).items())
        return pandas.DataFrame([{"method": method, "clip": clip, **own} for method, clip, own in rows])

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


WORST = 3  # clips
LONGEST_LABEL = 30  # characters, in a chart's legend
_STYLE = """:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  overflow-wrap: anywhere }
h2 { margin-top: 1.6em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: 4px 10px; border-bottom: 1px solid #8885 }
tbody th { min-width: 12em }
thead th, td { overflow-wrap: normal; min-width: 0 !important }
.grid { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 0 8px }
.two { grid-template-columns: repeat(2, minmax(0, 1fr)); align-items: end }"""


def html_page(title: str, parts: Iterable[str]) -> str:
    """A whole page, from pieces of HTML."""
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    return "\n".join([head, f"<h1>{title}</h1>", *parts, f"<p>Made by daovi-lab {__version__}.</p></html>"])


def report(evaluation: Evaluation) -> str:
    reference, *others = evaluation.scores
    clips = evaluation.scores[reference]
    window = window_for(len(next(iter(clips.values())).hole_count))
    meanings = {metric.title: metric.meaning.format(window=window) for metric in evaluation.metrics.values()}
    meanings |= {name: DISTANCES[name] for name in evaluation.distances.get(reference, {})}
    compared = {
        each: {m.title: evaluation.compared(each, name) for name, m in evaluation.metrics.items()} for each in others
    }

    intervals = f"with {CONFIDENCE:.0%} confidence intervals" if len(clips) > 1 else "of which there is only one"
    page = [
        f"<p>{escape(evaluation.description)} Clips: {len(clips)}.</p>",
        f"<h2>Scores</h2><p>Means over the clips, {intervals}.</p>",
        evaluation.table()._repr_html_(),
    ]
    if others:
        page += [
            f"<h2>Against {escape(reference)}</h2><p>Differences taken clip by clip. The intervals cover the choice of"
            " clips and masks, and not that of a network's training seed. Each stands alone: among many, one in"
            " twenty will exclude zero by chance.</p>",
            Table.of_columns(compared)._repr_html_(),
        ]
    page += ["<h2>Where the error lies</h2>", _error_maps(evaluation), "<h2>The hardest clips</h2>", _worst(evaluation)]
    page += ["<h2>Conventions</h2><p>Outside the holes every result is replaced by the truth.</p><ul>"]
    page += [f"<li><b>{escape(title)}:</b> {escape(meaning)}.</li>" for title, meaning in meanings.items()]
    return html_page("Evaluation", [*page, "</ul>"])


def picture_grid(pictures: Mapping[str, Picture]) -> str:
    """All at one size, however many the last row has."""
    cells = "".join(Gallery({title: picture})._repr_html_() for title, picture in pictures.items())
    return f'<div class="grid">{cells}</div>'


def _error_maps(evaluation: Evaluation) -> str:
    from ..show.charts import curves

    errors = {method: torch.div(*evaluation.error_sums(method)).sqrt() for method in evaluation.scores}
    top = max(round(float(torch.stack(list(errors.values())).flatten().nanquantile(0.98))), 1)
    maps = picture_grid({method: Heat(error, top, unit=" levels") for method, error in errors.items()})
    bands = [evaluation.by_latitude(method) for method in evaluation.scores]
    lines = {label: own.values() for label, own in zip(short_labels(evaluation.scores), bands, strict=True)}
    chart = curves(bands[0], lines, "latitude (°)", "hole PSNR (dB)", xlim=(-90, 90))
    title = "By latitude, pooled over the clips. A band in which few pixels were hidden has no point."
    caption = "<p>The root mean square error of each pixel while it was hidden. Grey was never hidden.</p>"
    return caption + maps + Gallery({title: chart})._repr_html_()


def short_labels(names: Collection[str]) -> list[str]:
    """Labels that fit a legend, and still differ. Long names, such as paths, show the part in which they differ."""
    long = [name for name in names if len(name) > LONGEST_LABEL]
    shared_start = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*long, strict=False))))
    labels = []
    for name in names:
        start = max(min(shared_start - LONGEST_LABEL // 3, len(name) - LONGEST_LABEL), 0)
        end = start + LONGEST_LABEL
        labels.append(("…" if start else "") + name[start:end] + ("…" if end < len(name) else ""))
    if len(set(labels)) < len(labels):
        return [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return labels


def _worst(evaluation: Evaluation) -> str:
    def score(clip: str) -> float:
        return sum(clips[clip].figures["hole_psnr"] for clips in evaluation.scores.values())

    hardest = sorted(evaluation.samples, key=score)[:WORST]
    return "".join(f"<h3>{escape(clip)}</h3>{picture_grid(evaluation.samples[clip])}" for clip in hardest)
