"""Exercises that check themselves. `checks` and `network_checks` have what each must do."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from .._support.errors import InputError
from . import checks, network_checks  # noqa: F401 (importing them registers their judges)
from .judging import JUDGES, Wrong
from .verdicts import Verdict


class _Unsolved(Exception):
    pass


def check(answer: Callable[..., Any]) -> Verdict:
    """Try a reader's function, which is known by its name. Nothing that it does stops the notebook."""
    name = getattr(answer, "__name__", None)
    if name not in JUDGES:
        raise InputError(f"no exercise is called {name!r}: keep the function's name, and pass it without calling it")

    def attempt(*arguments: Any) -> Any:
        try:
            result = answer(*deepcopy(arguments))  # it may write to them
        except Exception as error:
            raise Wrong(f"it raised {type(error).__name__}: {error}") from None
        if result is None or result is ...:
            raise _Unsolved
        return result

    try:
        JUDGES[name](attempt)
    except _Unsolved:
        return Verdict("○ Not yet", f"make {name} return an answer, and run this cell again.")
    except Wrong as fault:
        return Verdict("✗ Not quite", f"{fault}.")
    return Verdict("✓ Right", f"{name} passes every case.")
