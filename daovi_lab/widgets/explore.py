"""Sliders and clicks that redraw some pictures."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from inspect import signature
from typing import Any

import ipywidgets
import torch
import traitlets
from torch import Tensor

from .. import sphere
from ..show import RED, Gallery, Table, tinted
from ..show.pictures import Picture, address, as_frame, jpeg
from .base import WEB, Scripted, WithStill

Drawn = Mapping[str, Picture | Table]


class Picker(Scripted):
    """A panorama (3, H, W) on which a click chooses `point`, a longitude and a latitude in degrees."""

    scripts = (WEB / "picker.js",)
    picture = traitlets.Unicode().tag(sync=True)
    point: Any = traitlets.List().tag(sync=True)

    def __init__(self, image: Tensor, point: Sequence[float]) -> None:
        layout = ipywidgets.Layout(width="100%", max_width="640px")
        super().__init__(picture=address(jpeg(as_frame(image))), point=list(point), layout=layout)
        self.image = image

    def marked(self) -> Tensor:
        """The panorama with the point drawn on it."""
        return tinted(self.image, sphere.cap(sphere.size_of(self.image), 2.5, *self.point), RED, 1)


class Explore(WithStill, ipywidgets.VBox):
    """Shows what `draw` returns, pictures and tables by title, and calls it again whenever a control changes.

    Each keyword is an argument of `draw`: a tuple (low, high, step) gives a slider, a list of names gives buttons,
    and True or False gives a checkbox. They start at `draw`'s defaults. With a panorama as `click`, `draw` also gets
    `longitude` and `latitude`.
    """

    def __init__(
        self, draw: Callable[..., Drawn], *, click: Tensor | None = None, columns: int | None = None, **ranges: Any
    ) -> None:
        self.draw, self.columns, self.output = draw, columns, ipywidgets.HTML()
        start = {
            name: each.default for name, each in signature(draw).parameters.items() if each.default is not each.empty
        }
        self.controls = {name: _control(name, span, start.get(name)) for name, span in ranges.items()}
        self.picker = None if click is None else Picker(click, [start.get("longitude", 0), start.get("latitude", 0)])
        self.output.value = self._gallery()._repr_html_()
        for control in self.controls.values():
            control.observe(self._redraw, "value")
        if self.picker:
            self.picker.observe(self._redraw, "point")
        row = ipywidgets.HBox(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        super().__init__([*filter(None, [self.picker]), row, self.output])

    @property
    def values(self) -> dict[str, Any]:
        """The arguments that `draw` was last given."""
        point = dict(zip(("longitude", "latitude"), self.picker.point, strict=True)) if self.picker else {}
        return point | {name: control.value for name, control in self.controls.items()}

    def still(self) -> Gallery:
        return self._shown

    @torch.no_grad()
    def _gallery(self) -> Gallery:
        self._shown = Gallery(self.draw(**self.values), self.columns)
        return self._shown

    def _redraw(self, _: object) -> None:
        try:
            self.output.value = self._gallery()._repr_html_()
        except Exception as error:  # Jupyter would hide it in its log
            self.output.value = f"<pre>{escape(repr(error))}</pre>"


def _control(name: str, span: Sequence[Any] | bool, value: Any) -> Any:
    label = name.replace("_", " ")
    if isinstance(span, bool):
        ticked = span if value is None else value
        return ipywidgets.Checkbox(ticked, description=label, indent=False, layout={"width": "auto"})
    value = span[0] if value is None else value
    if isinstance(span, list):
        return ipywidgets.RadioButtons(options=span, value=value, orientation="horizontal", layout={"width": "auto"})
    low, high, step = span
    slider = ipywidgets.IntSlider if all(isinstance(end, int) for end in span) else ipywidgets.FloatSlider
    return slider(min=low, max=high, step=step, value=value, description=label, style={"description_width": "initial"})
