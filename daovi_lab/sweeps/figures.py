"""The charts and pictures of a sweep's report: intervals, scores by latitude, worst cases and training curves."""

import json
import os
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from .._support.parameters import WHOLE, on_test
from ..experiments.evaluation import WORST, picture_grid, short_labels
from ..experiments.runs import LOG, SAMPLES
from ..media import Frame
from ..show.pictures import Picture, lossless_address
from .results import Results, title

MAX_PLOTTED_ARMS, MAX_PLOTTED_TESTS = 60, 6
MAX_SHOWN_ARMS = 10  # side by side, or as curves
MAX_POINTS = 100  # of a curve
_WORST_BY = "hole_psnr"


def image(picture: Frame, text: str) -> str:
    """A chart as HTML."""
    style = f"width: {picture.shape[1] * 3 // 4}px; max-width: 100%"
    return f'<img src="{lossless_address(picture)}" alt="{escape(text)}" style="{style}">'


def plot(results: Results, metrics: list[str] | None = None, test: str | None = None) -> Frame | None:
    """Each arm's difference from the reference, with its interval and each seed's mean. None if there is none."""
    arms = [arm for arm in results.arms if arm != results.reference and results.arms[arm]][:MAX_PLOTTED_ARMS]
    tests = [test for test in results.tests if test != WHOLE][:MAX_PLOTTED_TESTS] or list(results.tests)
    tests = tests if test is None else [test]
    if not (arms and tests and results.arms[results.reference]):
        return None
    from ..show.charts import Spread, spreads

    def spread(arm: str, metric: str, test: str) -> Spread:
        found, paired = results.difference(arm, metric, test), results.paired(arm, metric, test)
        return Spread(found.mean, found.margin, list(paired.mean(1)) if paired.size else [], arm in results.apart)

    panels = [
        {
            f"{title(metric)}{on_test(test)}": {arm: spread(arm, metric, test) for arm in arms}
            for metric in metrics or results.headline(test)
        }
        for test in tests
    ]
    return spreads(panels, f"difference from {results.reference}")


def by_latitude(results: Results, test: str, zones: list[str]) -> list[str]:
    """The differences in each zone of latitude, as HTML."""
    picture = plot(results, zones, test)
    return [] if picture is None else [image(picture, "Differences by latitude")]


def worst_cases(results: Results, test: str, folder: Path) -> list[str]:
    """As HTML: the clips on which the arms score lowest, and the one on which they differ most."""
    if _WORST_BY not in results.tests[test]:
        return []
    runs = {arm: own[0] for arm in _shown_arms(results) if (own := results.arms[arm]) and test in own[0].figures}
    scores = pd.DataFrame(
        {arm: {clip: own.get(_WORST_BY) for clip, own in run.figures[test].items()} for arm, run in runs.items()},
        dtype=float,
    ).dropna()
    if scores.empty:
        return []
    headings = dict.fromkeys(scores.mean(axis="columns").nsmallest(WORST).index, "")
    if len(runs) > 1:
        headings[(scores.max(axis="columns") - scores.min(axis="columns")).idxmax()] = ", on which the arms differ most"
    parts = []
    for clip, remark in headings.items():
        pictures: dict[str, Picture] = {}
        for arm, run in runs.items():
            with suppress(OSError), Image.open(folder / "runs" / run.place / SAMPLES / test / f"{clip}.png") as file:
                given, filled, truth = np.hsplit(np.array(file), 3)
                pictures |= {"The input": given, "The truth": truth, f"{arm}: {scores[arm][clip]:.2f} dB": filled}
        if pictures:
            parts += [f"<h4>{escape(clip)}{remark}</h4>", picture_grid(pictures)]
    caption = "<h3>The hardest clips</h3><p>The middle frame, and the clip's hole PSNR, with each arm's first seed.</p>"
    return [caption, *parts] if parts else []


def training_log(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The logs of a sweep's finished runs: a row for each arm, seed and step.

    The columns are `learning_rate`, `loss.NAME` for each term and, at some steps, `validation.NAME`.
    """
    return _logs(results := Results.load(folder), list(results.arms), Path(folder).expanduser())


def _logs(results: Results, arms: list[str], folder: Path) -> pd.DataFrame:
    logs = []
    for run in (run for arm in arms for run in results.arms[arm] if run.place):
        with suppress(OSError, ValueError, KeyError):  # a notebook of the user's may keep no log, or another kind
            lines = (folder / "runs" / run.place / LOG).read_bytes().splitlines()
            log = pd.json_normalize(list(map(json.loads, lines))).drop(columns="picture", errors="ignore")
            logs.append(log.groupby("step", as_index=False).first().assign(arm=run.arm, seed=run.seed))
    first = ["arm", "seed", "step"]
    return pd.concat(logs).set_index(first).reset_index() if logs else pd.DataFrame(columns=first)


def training_curves(results: Results, folder: Path) -> list[str]:
    """As HTML: the first validation score, and each term of the loss."""
    log = _logs(results, _shown_arms(results), folder)
    columns = [name for name in log.columns if name.startswith("validation.")][:1]
    columns += [name for name in log.columns if name.startswith("loss.")]
    if not columns:
        return []
    from ..show.charts import bands

    arms = list(log["arm"].unique())
    labels, charts = dict(zip(arms, short_labels(arms), strict=True)), []
    for column in columns:
        lines = {}
        for arm in arms:
            own = log[log["arm"] == arm].dropna(subset=column).pivot(index="step", columns="seed", values=column)
            own = own.reset_index()
            own = own.groupby(np.arange(len(own)) * MAX_POINTS // max(len(own), 1)).mean().set_index("step")
            lines[labels[arm]] = own.index.to_numpy(float), own.to_numpy(float)
        kind, _, name = column.partition(".")
        charts.append(image(bands(lines, "step", f"{kind}: {title(name)}"), column))
    caption = (
        "<h2>Training</h2><p>A line is the mean of an arm's seeds, and its band their range. The terms of the loss have"
        f" their weights applied, and are averaged down to {MAX_POINTS} points.</p>"
    )
    return [caption, '<div class="grid two">', *charts, "</div>"]


def _shown_arms(results: Results) -> list[str]:
    return list(dict.fromkeys([results.reference, *results.arms]))[:MAX_SHOWN_ARMS]
