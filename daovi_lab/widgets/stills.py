"""A widget needs a kernel. Where there is none, as in the book, a still picture stands in for it."""

from pathlib import Path
from typing import Any

from ..show import Gallery

WEB = Path(__file__).parent / "web"


class WithStill:
    """Goes before a widget's class among the bases, and adds `still` to what the widget puts in a cell's output."""

    def still(self) -> Gallery:
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> Any:
        own = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        bundle = own[0] if isinstance(own, tuple) else own  # anywidget adds metadata
        return bundle | {"text/html": self.still()._repr_html_(), "text/plain": f"<{type(self).__name__}>"}
