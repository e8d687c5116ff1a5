"""Check the parameters that papermill gave a notebook. It only warns of a misspelt one, and passes `false` as text."""

import ast
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython
from pydantic import TypeAdapter, ValidationError

from ..errors import InputError, suggestion

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds


def start() -> None:
    """Call this in the cell after the one tagged `parameters`. Each given value takes the type of its default."""
    shell = get_ipython()
    cells = shell.user_ns["In"] if shell else []
    if len(cells) > 2 and cells[-2].startswith(INJECTED) and not cells[-3].startswith(INJECTED):
        with suppress(SyntaxError):  # someone is running cells by hand, out of order
            shell.user_ns.update(checked(_literals(cells[-3]), _literals(cells[-2])))  # type: ignore[union-attr]


def checked(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The `given` values, converted, or an `InputError` that names the one at fault."""
    values = {}
    for name, value in given.items():
        if name.startswith("PAPERMILL_"):  # its own, from --inject-paths
            continue
        if name not in defaults:
            raise InputError(f"unknown parameter {name!r}: {suggestion(name, defaults)}")
        kind = type(defaults[name])
        try:
            # A folder named 2024 reaches us as a number.
            values[name] = str(value) if kind is str and value is not None else TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise InputError(f"the parameter {name} should be of type {kind.__name__}, not {value!r}") from None
    return values


def _literals(cell: str) -> dict[str, Any]:
    """What a cell's lines of the form `name = constant` assign."""
    values = {}
    for line in ast.parse(cell).body:
        if isinstance(line, ast.Assign):
            with suppress(ValueError):
                values[ast.unparse(line.targets[0])] = ast.literal_eval(line.value)
    return values
