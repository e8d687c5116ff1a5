"""Charts as pictures, for a `Gallery`. Apart from the rest because matplotlib is slow to import."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from ..media import Frame
from .pictures import BLUE, GREEN, RED

COLOURS = (BLUE, RED, GREEN, (0.6, 0.4, 0.8), (0.85, 0.65, 0.0), (0.5, 0.5, 0.5))
INK = "#7a7a7a"  # can be read on a white page and on a black one


def curves(x: Iterable[Any], lines: Mapping[str, Iterable[Any]], xlabel: str, ylabel: str, **axes: Any) -> Frame:
    """A chart of named lines. `axes` are matplotlib's properties, such as `ylim` or `xscale`."""
    figure = Figure((5.6, 3.1), dpi=135, layout="constrained")
    plot, across = figure.subplots(), [float(value) for value in x]
    for index, (name, line) in enumerate(lines.items()):
        marker = "." if len(across) < 16 else ""
        style = marker + ("--" if index % 2 else "-")
        plot.plot(
            across,
            [float(value) for value in line],
            style,
            label=_plain(name),
            color=COLOURS[index % len(COLOURS)],
        )
    plot.set(xlabel=xlabel, ylabel=ylabel, **axes)
    return _with_legend(figure, list(lines) if len(lines) > 1 else [])


def bands(lines: Mapping[str, tuple[NDArray[Any], NDArray[Any]]], xlabel: str, ylabel: str) -> Frame:
    """For each name, x (N,) and several y (N, M): their mean as a line, and their range as a band.

    A name with no points is left out, and the others keep their colours.
    """
    figure = Figure((5.6, 3.4), dpi=135, layout="constrained")
    plot = figure.subplots()
    for index, (name, (x, y)) in enumerate(lines.items()):
        if len(x):
            colour, style = COLOURS[index % len(COLOURS)], "." * (len(x) < 16) + ("-", "--")[index // len(COLOURS) % 2]
            plot.plot(x, np.nanmean(y, 1), style, label=_plain(name), color=colour)
            plot.fill_between(x, np.nanmin(y, 1), np.nanmax(y, 1), color=colour, alpha=0.15, linewidth=0)
    plot.set(xlabel=xlabel, ylabel=_plain(ylabel))
    plot.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _with_legend(figure, list(lines))


def _with_legend(figure: Figure, names: list[str]) -> Frame:
    figure.axes[0].grid(alpha=0.25)
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    if names:
        fitting = 72 // (max(map(len, names)) + 6)  # the chart is about 72 characters wide
        columns = max(1, min(len(names), 4, fitting))
        figure.legend(loc="outside upper center", ncols=columns, fontsize=9, frameon=False, columnspacing=1)
    return _drawn(figure)


class Spread(NamedTuple):
    """A mean, give or take `margin`, and the `points` that it came from."""

    mean: float
    margin: float
    points: Sequence[float] = ()
    faint: bool = False


def spreads(panels: Sequence[Mapping[str, Mapping[str, Spread]]], xlabel: str) -> Frame:
    """Rows of panels by title. Each has a bar a name, red if it stays clear of zero."""
    names, columns = list(next(iter(panels[0].values()))), max(map(len, panels))
    labels = [_plain(name if len(name) < 40 else f"{name[:18]}…{name[-20:]}") for name in names]
    size = 0.085 * max(map(len, labels)) + 3.6 * columns, (0.95 + 0.3 * len(names)) * len(panels)
    figure = Figure(size, dpi=135, layout="constrained")
    for row, plots in zip(panels, figure.subplots(len(panels), columns, sharey=True, squeeze=False), strict=True):
        for plot in plots[len(row) :]:
            plot.set_visible(False)
        for (title, bars), plot in zip(row.items(), plots, strict=False):
            plot.axvline(0, color=INK, linewidth=0.8)
            for place, bar in enumerate(bars.values()):
                colour = COLOURS[-1] if bar.faint else RED if abs(bar.mean) > bar.margin else BLUE
                margin = bar.margin if math.isfinite(bar.margin) else None
                plot.errorbar(bar.mean, place, xerr=margin, fmt="o", color=colour, capsize=3, markersize=5)
                plot.plot(bar.points, [place + 0.28] * len(bar.points), "|", color=INK, markersize=5)
            plot.set_yticks(range(len(names)), labels)
            plot.set(xlabel=_plain(xlabel), ylim=(len(names) - 0.4, -0.5))
            plot.set_title(_plain(title), fontsize=10)
            plot.grid(alpha=0.25, axis="x")
            plot.spines[["top", "right"]].set_visible(False)
    return _drawn(figure)


def _plain(text: str) -> str:
    """matplotlib reads what stands between dollars as mathematics."""
    return text.replace("$", r"\$")


def _drawn(figure: Figure) -> Frame:
    """RGBA bytes (H, W, 4), with no background, so that they suit both themes."""
    figure.set_facecolor("none")
    for text in figure.findobj(Text):
        text.set_color(INK)
    for plot in figure.axes:
        plot.set_facecolor("none")
        plot.spines[:].set_color(INK)
        plot.tick_params(colors=INK)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())
