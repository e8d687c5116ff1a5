"""Line charts as pictures, for a `Gallery`. Apart from the rest because matplotlib is slow to import."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ..media import Frame
from .pictures import BLUE, GREEN, RED

COLOURS = (BLUE, RED, GREEN, (0.6, 0.4, 0.8), (0.85, 0.65, 0.0), (0.4, 0.4, 0.4))


def curves(x: Iterable[Any], lines: Mapping[str, Iterable[Any]], xlabel: str, ylabel: str, **axes: Any) -> Frame:
    """A chart of named lines. `axes` are matplotlib's properties, such as `ylim` or `xscale`."""
    figure = Figure((5.6, 3.1), dpi=135, layout="constrained")
    plot, across = figure.subplots(), [float(value) for value in x]
    for index, (name, line) in enumerate(lines.items()):
        style = "." * (len(across) < 16) + ("--" if index % 2 else "-")
        plot.plot(
            across,
            [float(value) for value in line],
            style,
            label=name.replace("$", r"\$"),
            color=COLOURS[index % len(COLOURS)],
        )
    plot.set(xlabel=xlabel, ylabel=ylabel, **axes)
    plot.grid(alpha=0.25)
    plot.spines[["top", "right"]].set_visible(False)
    if len(lines) > 1:
        figure.legend(loc="outside upper center", ncols=min(len(lines), 4), fontsize=9, frameon=False, columnspacing=1)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
