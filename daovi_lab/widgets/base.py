"""What the widgets share: a way to run a script in the browser, and a still picture for where there is no kernel."""

from pathlib import Path
from typing import Any, ClassVar

import anywidget
import ipywidgets
import traitlets

from ..show import Gallery
from ..show.viewer import joined

WEB = Path(__file__).parent / "web"
PLOTLY = "application/vnd.plotly.v1+json"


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
    """Goes before a widget's class among the bases, and adds `still` to what the widget puts in a cell's output."""

    def still(self) -> Gallery:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return bundle | {"text/html": self.still()._repr_html_(), "text/plain": f"<{type(self).__name__}>"}
