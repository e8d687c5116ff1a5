"""The figures that a notebook hands to a sweep. They travel in its outputs, so it needs no file of its own."""

import json
import math
from collections.abc import Mapping
from typing import Any, SupportsFloat

from .errors import InputError

MIME = "application/x-daovi-lab-figures"
WHOLE = ""  # in place of a clip's name, for figures of a whole run; and of a test set's, if there is none

Figures = dict[str, dict[str, dict[str, float | None]]]  # by test set, clip and name; None where there is no figure


def record(
    clips: Mapping[str, Mapping[str, SupportsFloat]] | None = None, test: str = WHOLE, /, **figures: SupportsFloat
) -> None:
    """Hand a sweep `figures` of the whole run and, by name, the figures of each of the `clips` of a `test` set."""
    from IPython.display import display

    rows = {str(clip): own for clip, own in (clips or {}).items()} | ({WHOLE: figures} if figures else {})
    try:
        numbers = {clip: {str(name): _finite(value) for name, value in own.items()} for clip, own in rows.items()}
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise InputError("record takes numbers: record(loss=0.2), or record({'a clip': {'psnr': 31.5}})") from None
    names = dict.fromkeys(name for own in numbers.values() for name in own)
    text = f"Recorded {', '.join(names)}" + f" on {test}" * bool(test) + "."
    display({MIME: json.dumps({test: numbers}), "text/plain": text}, raw=True)


def recorded_in(notebook: Mapping[str, Any]) -> Figures:
    """All that an executed notebook recorded. A later figure replaces an earlier one of its name."""
    figures: Figures = {}
    for output in (output for cell in notebook["cells"] for output in cell.get("outputs", [])):
        for test, clips in json.loads("".join(output.get("data", {}).get(MIME, "{}"))).items():
            for clip, own in clips.items():
                figures.setdefault(test, {}).setdefault(clip, {}).update(own)
    return figures


def _finite(value: SupportsFloat) -> float | None:
    return number if math.isfinite(number := float(value)) else None
