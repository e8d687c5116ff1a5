"""An evaluation as one HTML page that needs no other file."""

import os
from collections.abc import Collection, Iterable, Mapping
from html import escape
from importlib.metadata import version

import torch

from ..show import Gallery, Heat, Table
from ..show.charts import curves
from ..show.pictures import Picture
from .evaluation import DISTANCES, Evaluation
from .intervals import CONFIDENCE
from .metrics import METRICS, window_for

WORST = 3  # clips
LONGEST_LABEL = 30  # characters, in a chart's legend
_STYLE = """:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  overflow-wrap: anywhere }
h2 { margin-top: 1.6em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: 4px 10px; border-bottom: 1px solid #8885 }
tbody th { min-width: 9em }
td { overflow-wrap: normal }
.grid { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 0 8px }"""


def html_page(title: str, parts: Iterable[str]) -> str:
    """A whole page, from pieces of HTML."""
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    return "\n".join([head, f"<h1>{title}</h1>", *parts, f"<p>Made by daovi-lab {version('daovi-lab')}.</p></html>"])


def report(evaluation: Evaluation) -> str:
    reference, *others = evaluation.scores
    clips = evaluation.scores[reference]
    window = window_for(len(next(iter(clips.values())).hole_count))
    meanings = {metric.title: metric.meaning.format(window=window) for metric in METRICS.values()}
    meanings |= {name: DISTANCES[name] for name in evaluation.distances.get(reference, {})}
    compared = {each: {m.title: evaluation.compared(each, name) for name, m in METRICS.items()} for each in others}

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
    page += [f"<li><b>{title}:</b> {escape(meaning)}.</li>" for title, meaning in meanings.items()]
    return html_page("Evaluation", [*page, "</ul>"])


def _grid(pictures: Mapping[str, Picture]) -> str:
    """All at one size, however many the last row has."""
    cells = "".join(Gallery({title: picture})._repr_html_() for title, picture in pictures.items())
    return f'<div class="grid">{cells}</div>'


def _error_maps(evaluation: Evaluation) -> str:
    errors = {method: torch.div(*evaluation.error_sums(method)).sqrt() for method in evaluation.scores}
    top = max(round(float(torch.stack(list(errors.values())).flatten().nanquantile(0.98))), 1)
    maps = _grid({method: Heat(error, top, unit=" levels") for method, error in errors.items()})
    bands = [evaluation.by_latitude(method) for method in evaluation.scores]
    lines = {label: own.values() for label, own in zip(short_labels(evaluation.scores), bands, strict=True)}
    chart = curves(bands[0], lines, "latitude (°)", "hole PSNR (dB)", xlim=(-90, 90))
    title = "By latitude, pooled over the clips. A band in which few pixels were hidden has no point."
    caption = "<p>The root mean square error of each pixel while it was hidden. Grey was never hidden.</p>"
    return caption + maps + Gallery({title: chart})._repr_html_()


def short_labels(names: Collection[str]) -> list[str]:
    """Labels that fit a legend, and still differ. Long names, such as paths, show the part in which they differ."""
    long = [name for name in names if len(name) > LONGEST_LABEL]
    shared_start = len(os.path.commonprefix(long))  # noqa: RUF071 (these are any text, not paths)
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
    return "".join(f"<h3>{escape(clip)}</h3>{_grid(evaluation.samples[clip])}" for clip in hardest)
