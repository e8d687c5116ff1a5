"""A widget needs a kernel. Where there is none, as in the book, a still picture stands in for it."""

import json
from pathlib import Path
from typing import Any

import ipywidgets

from ..show import Gallery

WEB = Path(__file__).parent / "web"
PLOTLY = "application/vnd.plotly.v1+json"


class WithStill:
    """Goes before a widget's class among the bases, and adds `still` to what the widget puts in a cell's output."""

    def still(self) -> Gallery:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        own = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        bundle = own[0] if isinstance(own, tuple) else own  # anywidget adds metadata
        return bundle | {"text/html": self.still()._repr_html_(), "text/plain": f"<{type(self).__name__}>"}


class WithFigure(WithStill, ipywidgets.VBox):
    """A box for a 3-D `figure` of plotly's, which needs no kernel to turn, and so goes into the output too."""

    def __init__(self, traces: list[Any], scene: dict[str, Any], height: int, width: int) -> None:
        import plotly.graph_objects as go  # the studio does without it

        layout = {"height": height, "width": width, "margin": dict.fromkeys("lrtb", 0), "showlegend": False}
        self.figure = go.FigureWidget(
            traces, layout | {"template": "none", "paper_bgcolor": "rgba(0,0,0,0)", "scene": scene}
        )
        super().__init__()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return super()._repr_mimebundle_(**options) | {PLOTLY: json.loads(self.figure.to_json())}
