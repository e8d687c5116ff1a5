"""A user's own code, named as `file.py:function`."""

import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._support.errors import InputError, suggestion

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def split(name: str) -> tuple[Path, str]:
    """The file and the function."""
    file, _, function = name.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise InputError(f"{name!r} should name a function of yours, as in mine.py:fill")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"{path} does not exist")
    return path, function


def load(name: str) -> Callable[..., Any]:
    """Run the file, which may import those beside it, and return the function."""
    path, function = split(name)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        defined = runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise InputError(f"{path} does not run: {type(error).__name__}: {error}") from None
    own = [key for key, value in defined.items() if callable(value) and not key.startswith("_")]
    if not callable(defined.get(function)):
        raise InputError(f"{path} has no function {function}" + (f": {suggestion(function, own)}" if own else ""))
    return defined[function]


def with_imports(source: bytes, folder: Path) -> list[bytes]:
    """Some code, and that of the modules and packages in `folder` which it imports, at any remove."""
    sources, seen = [source], {"daovi_lab"}
    for text in sources:  # the list grows as it is read
        for name in re.findall(r"\w+", b" ".join(map(b" ".join, _IMPORT.findall(text))).decode()):
            if name not in seen:
                seen.add(name)
                package = sorted((folder / name).rglob("*.py"))
                sources += [path.read_bytes() for path in (folder / f"{name}.py", *package) if path.is_file()]
    return sources


def identity(name: str) -> tuple[str, list[bytes]]:
    """Changes whenever the function might."""
    path, function = split(name)
    return function, with_imports(path.read_bytes(), path.parent)
