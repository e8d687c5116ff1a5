"""An evaluation as one HTML page that needs no other file."""

from collections.abc import Mapping
from html import escape
from importlib.metadata import version

import torch
from torch import Tensor

from .. import sphere
from ..show import Gallery, Heat, Table
from ..show.charts import curves
from ..show.pictures import Picture
from .evaluation import DISTANCES, Evaluation
from .intervals import CONFIDENCE
from .scores import METRICS
from .similarity import decibels, window_for

BANDS = 9  # of latitude
WORST = 3  # clips
_STYLE = """:root { color-scheme: light dark } body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px;
margin: 2em auto; padding: 0 1em } table { border-collapse: collapse } h2 { margin-top: 1.6em }
th, td { padding: 4px 10px; border-bottom: 1px solid #8885 }
.grid { display: grid; grid-template-columns: repeat(3, 1fr); gap: 0 8px }"""


def report(evaluation: Evaluation) -> str:
    reference, *others = evaluation.scores
    clips = evaluation.scores[reference]
    window = window_for(len(next(iter(clips.values())).hole_count))
    meanings = {metric.title: metric.meaning.format(window=window) for metric in METRICS.values()}
    meanings |= {name: DISTANCES[name] for name in evaluation.distances.get(reference, {})}
    compared = {each: {m.title: evaluation.compared(each, name) for name, m in METRICS.items()} for each in others}

    page = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Evaluation</title><style>{_STYLE}</style>',
        f"<h1>Evaluation</h1><p>{escape(evaluation.description)} Clips: {len(clips)}.</p>",
        f"<h2>Scores</h2><p>Means over the clips, with {CONFIDENCE:.0%} confidence intervals.</p>",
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
    page += [f"<li><b>{title}:</b> {escape(meaning)}.</li>" for title, meaning in meanings.items()]
    return "\n".join([*page, f"</ul><p>Made by daovi-lab {version('daovi-lab')}.</p></html>"])


def _grid(pictures: Mapping[str, Picture]) -> str:
    """All at one size, however many the last row has."""
    cells = "".join(Gallery({title: picture})._repr_html_() for title, picture in pictures.items())
    return f'<div class="grid">{cells}</div>'


def _error_maps(evaluation: Evaluation) -> str:
    size = sphere.size_of(next(iter(next(iter(evaluation.scores.values())).values())).hole_count)
    sums: dict[str, Tensor] = {}  # (2, H, W): the squared error, and how often a pixel was hidden
    for method, clips in evaluation.scores.items():
        both = (sphere.resize(torch.stack([clip.squared_error, clip.hole_count]), size) for clip in clips.values())
        sums[method] = sum(both, torch.zeros(2, *size))

    errors = {method: (error / count).sqrt() for method, (error, count) in sums.items()}
    top = max(round(float(torch.stack(list(errors.values())).flatten().nanquantile(0.98))), 1)
    area, latitudes = sphere.area_weights(size[0]), sphere.row_latitudes(size[0]).rad2deg()
    lines = {
        method: [decibels(float(torch.div(*band.sum((1, 2))))) for band in (both * area).tensor_split(BANDS, 1)]
        for method, both in sums.items()
    }
    chart = curves([band.mean() for band in latitudes.tensor_split(BANDS)], lines, "latitude (°)", "hole PSNR (dB)")
    maps = _grid({method: Heat(error, top, unit=" levels") for method, error in errors.items()})
    caption = "<p>The root mean square error of each pixel while it was hidden. Grey was never hidden.</p>"
    return caption + maps + Gallery({"By latitude, pooled over the clips": chart})._repr_html_()


def _worst(evaluation: Evaluation) -> str:
    def score(clip: str) -> float:
        return sum(clips[clip].figures["hole_psnr"] for clips in evaluation.scores.values())

    hardest = sorted(evaluation.samples, key=score)[:WORST]
    return "".join(f"<h3>{escape(clip)}</h3>{_grid(evaluation.samples[clip])}" for clip in hardest)
