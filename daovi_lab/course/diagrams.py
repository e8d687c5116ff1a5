"""The lessons' diagrams: SVG files in `notebooks/diagrams/`, shown by `![what it shows](diagrams/NAME.svg)`."""

import base64
import os
import re
from pathlib import Path

from .._support.outputs import staged
from .._support.paths import NOTEBOOKS

DIAGRAMS = NOTEBOOKS / "diagrams"


def copy_diagrams(folder: Path) -> None:
    """Add the diagrams that a `folder` of lessons lacks. No file is replaced."""
    for diagram in DIAGRAMS.glob("*.svg"):
        copy = folder / DIAGRAMS.name / diagram.name
        if not os.path.lexists(copy):
            with staged(copy) as draft:
                draft.write_bytes(diagram.read_bytes())


def embed_diagrams(page: str) -> str:
    """An HTML page with its diagrams inside it, so that it needs no other file."""

    def embedded(link: re.Match[str]) -> str:
        return f'src="data:image/svg+xml;base64,{base64.b64encode((DIAGRAMS / link[1]).read_bytes()).decode()}"'

    return re.sub(r'src="diagrams/([\w-]+\.svg)"', embedded, page)
