"""What passes between a notebook and whoever runs it: parameters go in, and recorded figures come out.

papermill passes the parameters, but it only warns of a misspelt one, and passes `false` as text. So `start` checks
them. The figures travel in the notebook's own outputs, so it needs no file for them.
"""

import ast
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, SupportsFloat

from IPython.core.getipython import get_ipython
from IPython.core.inputtransformer2 import TransformerManager
from IPython.display import display
from pydantic import TypeAdapter, ValidationError

from .errors import InputError, suggestion
from .values import guess

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
_KINDS = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)} | {"tuple": list, "Path": str}
MIME = "application/x-daovi-lab-figures"
WHOLE = ""  # in place of a clip's name, for figures of a whole run; and of a test set's, if there is none

Figures = dict[str, dict[str, dict[str, float | None]]]  # by test set, clip and name; None where there is no figure


def start() -> None:
    """Call this in the cell after the one tagged `parameters`. Each given value takes the type of its default."""
    shell = get_ipython()
    cells = shell.user_ns["In"] if shell else []
    if len(cells) > 2 and cells[-2].startswith(INJECTED) and not cells[-3].startswith(INJECTED):
        with suppress(SyntaxError):  # someone is running cells by hand, out of order
            shell.user_ns.update(checked(defaults_in(cells[-3]), defaults_in(cells[-2])))  # type: ignore[union-attr]


def defaults_in(cell: str) -> dict[str, Any]:
    """What a cell assigns to each name. Where that is no constant, or is `None`, an annotation gives the type."""
    values: dict[str, Any] = {}
    for line in ast.parse(TransformerManager().transform_cell(cell)).body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            name, value = ast.unparse(line.target if isinstance(line, ast.AnnAssign) else line.targets[0]), None
            with suppress(ValueError):
                value = ast.literal_eval(line.value)
            hint = line.annotation if isinstance(line, ast.AnnAssign) else getattr(line.value, "func", None)
            kind = _KINDS.get(ast.unparse(hint).removesuffix(" | None")) if hint else None
            if kind and value is None:
                value = kind()
            elif kind is float and type(value) is int:
                value = float(value)
            values[name] = value
    return values


def checked(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` values, converted, or an `InputError` that names the one at fault."""
    values = {}
    for name, value in given.items():
        if name.startswith("PAPERMILL_"):  # its own, from --inject-paths
            continue
        if name not in defaults:
            raise InputError(f"unknown parameter {name!r}: {suggestion(name, defaults)}")
        values[name] = _like(defaults[name], value, name)
    return values


def _like(default: Any, value: Any, name: str) -> Any:
    if default is None or value is None:
        return guess(value)
    if isinstance(default, dict) and isinstance(value, dict):
        return {key: _like(default.get(key), inner, f"{name}.{key}") for key, inner in value.items()}
    if isinstance(default, list | tuple) and (isinstance(value, list) or isinstance(default, list)):
        alike = default[0] if len(set(map(type, default))) == 1 else None
        return type(default)(_like(alike, item, name) for item in (value if isinstance(value, list) else [value]))
    if isinstance(default, str) and not isinstance(value, list | dict):
        return str(value)  # a folder named 2024 reaches us as a number
    if type(default) is int and isinstance(value := guess(value), float) and value.is_integer():
        return int(value)  # 8e4
    try:
        if isinstance(value, bool) and not isinstance(default, bool):
            raise TypeError
        return TypeAdapter(type(default)).validate_python(value)
    except (ValidationError, TypeError):
        raise InputError(f"the parameter {name} should be of type {type(default).__name__}, not {value!r}") from None


def record(
    clips: Mapping[str, Mapping[str, SupportsFloat]] | None = None, test: str = WHOLE, /, **figures: SupportsFloat
) -> None:
    """Hand a sweep `figures` of the whole run and, by name, the figures of each of the `clips` of a `test` set."""
    rows = {str(clip): own for clip, own in (clips or {}).items()} | ({WHOLE: figures} if figures else {})
    try:
        numbers = {clip: {str(name): _finite(value) for name, value in own.items()} for clip, own in rows.items()}
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise InputError("record takes numbers: record(loss=0.2), or record({'a clip': {'psnr': 31.5}})") from None
    names = dict.fromkeys(name for own in numbers.values() for name in own)
    text = f"Recorded {', '.join(names)}{on_test(test)}."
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


def on_test(test: str) -> str:
    """The words that name a test set after a figure, if there is a test set."""
    return f" on {test}" if test else ""
