"""What the widgets are built from, and `Explore`, whose sliders and clicks redraw some pictures."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import ipywidgets
import torch
import traitlets
from IPython.display import display
from torch import Tensor

from .. import sphere
from ..show import RED, Gallery, Table, tinted
from ..show.pictures import Picture, address, as_frame, jpeg
from ..show.viewer import joined

WEB = Path(__file__).parent / "web"
PLOTLY = "application/vnd.plotly.v1+json"
STILL = "daovi_still"  # in the metadata of the output that stands in for a widget


class _Script(anywidget.AnyWidget):
    _esm = traitlets.Unicode().tag(sync=True)
    owner = traitlets.Unicode().tag(sync=True)


class Scripted(ipywidgets.VBox):
    """A widget that is drawn by `scripts`. The last of them defines `render`, which `web/attach.js` calls.

    anywidget gives a script two seconds to load. On a busy machine it can miss that, and its widget then ignores the
    kernel for good ("Failed to initialize model"), although it is still drawn. So anywidget only loads the scripts
    here. The state and the messages belong to this ordinary box round it, which has no such deadline.
    """

    scripts: ClassVar[tuple[Path, ...]]

    def __init__(self, **state: Any) -> None:
        super().__init__(**state)
        script = _Script(_esm=joined(*self.scripts, WEB / "attach.js"), owner=self.model_id)
        # The browser takes the kernel's messages in order, and holds this one until the script has loaded.
        # Heavy output that follows then cannot be what delays it.
        script.send({})
        self.children = [script]

    def close(self) -> None:
        for child in self.children:
            child.close()
        super().close()


class WithStill:
    """Goes before a widget's class among the bases, and shows `still` wherever the widget cannot run."""

    def still(self) -> Gallery:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return bundle | {"text/html": self.still()._repr_html_(), "text/plain": f"<{type(self).__name__}>"}

    def _ipython_display_(self) -> None:
        """JupyterLab prefers a dead widget to the HTML beside it, so the still is an output of its own."""
        self.add_class("daovi-live")  # type: ignore[attr-defined]
        bundle = self._repr_mimebundle_()
        note = "<p>Run this cell again, after those above it, to use its controls.</p>"
        still = f'<div class="daovi-still"><div>{bundle.pop("text/html")}</div>{note}</div>'
        display({"text/html": f"<style>{joined(WEB / 'still.css')}</style>{still}"}, raw=True, metadata={STILL: True})
        display(bundle, raw=True)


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
        self.output.value = self._html()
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
    def _html(self) -> str:
        self._shown = Gallery(self.draw(**self.values), self.columns)
        return f'<div style="contain: inline-size">{self._shown._repr_html_()}</div>'  # never wider than the cell

    def _redraw(self, _: object) -> None:
        try:
            self.output.value = self._html()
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
    look = {"style": {"description_width": "initial"}, "layout": {"width": f"calc(260px + {len(label)}ch)"}}
    return slider(min=low, max=high, step=step, value=value, description=label, **look)
