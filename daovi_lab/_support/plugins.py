"""A plug-in is a user's function or class, named as `file.py:name`. It goes into a slot, and may take arguments:

    part.guidance: mine.py:Secant
    part.guidance.limit: 4

Both lines together are kept as one text, `mine.py:Secant(limit=4)`, which a user may type too.
"""

import ast
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch

from .errors import InputError, suggestion
from .source_code import needed_by, read_code, with_imports
from .values import flattened, guess

SINGLE_SLOTS = ("network", "modify", "method")
_NAMED = re.compile(r"(.*?\.py):(\w+)(\(.*\))?")


@dataclass(frozen=True)
class Plugin:
    """Naming one reads no file. Only `load` runs code."""

    path: Path
    name: str
    arguments: dict[str, Any]

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (parts := _NAMED.fullmatch(str(text).strip())):
            raise InputError(f"{text!r} should name a function of yours, as in mine.py:fill")
        try:
            call = ast.parse(f"f{parts[3] or '()'}", mode="eval").body
            if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
                raise ValueError
            arguments = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        except (SyntaxError, ValueError, TypeError):
            raise InputError(f"the arguments of {text} should be named constants, as in (limit=4, kind='l1')") from None
        return cls(Path(parts[1]).expanduser(), parts[2], arguments)

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in sorted(self.arguments.items()))
        return f"{self.path}:{self.name}" + (f"({arguments})" if arguments else "")

    @property
    def label(self) -> str:
        """Without the file's folder, which differs between machines."""
        return str(replace(self, path=Path(self.path.name)))

    def source(self) -> str:
        """The code that it depends on: its part of its file, and the modules beside that which it imports."""
        text = read_code(self.path)
        with self.blamed(f"{self.path} does not run"):
            own = needed_by(self.name, text, self.path.parent).encode()
        return b"\n\n".join(with_imports(own, self.path.parent)).decode(errors="replace")

    def identity(self) -> tuple[str, str]:
        """Changes whenever its results might, but not with the other functions of its file."""
        return self.label.partition(".py:")[2], self.source()

    def load(self, *parameters: str, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """A function of the `parameters` alone, whose failures name the plug-in. `function` stands in for the file."""
        if function is None:
            defined = definitions_in(self.path)
            if not callable(function := defined.get(self.name)):
                own = [name for name in defined if is_defined_in(self.path, defined[name])]
                hint = f": {suggestion(self.name, own)}" if own else ""
                raise InputError(f"{self.path} has no function {self.name}{hint}")
        self._check_arguments(inspect.signature(function), parameters)

        def call(*given: Any) -> Any:
            with self.blamed(f"{self.label} failed"):
                return function(*given, **self.arguments)

        return call

    def _check_arguments(self, signature: inspect.Signature, parameters: tuple[str, ...]) -> None:
        try:
            signature.bind(*parameters, **self.arguments)
        except TypeError as error:
            free = list(signature.parameters)[len(parameters) :]
            if free and (unknown := [name for name in self.arguments if name not in signature.parameters]):
                raise InputError(f"{self.label} has no argument {unknown[0]}: {suggestion(unknown[0], free)}") from None
            raise InputError(f"{self.label} is called with ({', '.join(parameters)}): {error}") from None

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Turn a failure into one line: `what`, the line of the user's file, and the cause."""
        try:
            yield
        except torch.OutOfMemoryError:  # training tries a smaller batch
            raise
        except (Exception, SystemExit) as error:
            stack = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in stack if Path(frame.f_code.co_filename) == self.path]
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"{what}{f' in line {lines[-1]}' if lines else ''}: {kind}{cause}") from error


def definitions_in(path: Path) -> dict[str, Any]:
    """Run the file, which may import those beside it. It runs again only after an edit."""
    return _run(path, path.resolve(), read_code(path))


@lru_cache(maxsize=16)
def _run(path: Path, place: Path, _contents: bytes) -> dict[str, Any]:
    if str(place.parent) not in sys.path:
        sys.path.append(str(place.parent))
    with Plugin(path, "", {}).blamed(f"{path} does not run"):
        return runpy.run_path(str(path), run_name=path.stem)


def is_defined_in(path: Path, value: object) -> bool:
    """Whether a function or a class is that file's own, and not one that it imports."""
    return callable(value) and getattr(value, "__module__", None) == path.stem


def is_plugin(value: object) -> bool:
    return isinstance(value, str) and bool(re.search(r"\.py(:|$)", value))


def is_plugin_setting(name: str, value: object) -> bool:
    """Whether a setting is a slot with a plug-in, or an argument for one. Some slots take other values too."""
    kind, _, rest = name.partition(".")
    if kind == "loss":
        return "." in rest or (bool(rest) and is_plugin(value))
    if rest:
        return kind in ("part", "metric", *SINGLE_SLOTS)
    return bool(value) if kind == "modify" else kind in SINGLE_SLOTS and is_plugin(value)


def refuse_misplaced(name: str, value: object) -> None:
    """Refuse a plug-in as the value of a setting that is no slot."""
    if isinstance(value, str) and _NAMED.fullmatch(value) and not is_plugin_setting(name, value):
        slots = ", ".join(("part.NAME", "loss.NAME", "metric.NAME", *SINGLE_SLOTS))
        raise InputError(f"{name} cannot take a function of yours: the slots are {slots}")


def gather(*layers: Mapping[str, Any]) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """The plug-ins among layers of settings, by slot and with their arguments, and each layer's other settings.

    A later layer goes over an earlier one.
    """
    lines, others = {}, [dict[str, Any]() for _ in layers]
    for layer, rest in zip(layers, others, strict=True):
        for name, value in flattened(layer).items():
            slot = "network" if name == "model.network" else name.removeprefix("plugins.")  # as run.json has them
            if is_plugin_setting(slot, value):
                lines[slot] = value
            else:
                refuse_misplaced(slot, value)
                rest[name] = value

    def is_argument(name: str) -> bool:
        return name.rpartition(".")[0] in lines and not is_plugin(lines[name])

    slots = {}
    for name in (name for name in lines if not is_argument(name)):
        if not is_plugin(lines[name]) and (slot := name.rpartition(".")[0]) not in ("", "part", "metric"):
            raise InputError(f"{name} is an argument for {slot}, which names no function of yours")
        slots[name] = Plugin.parse(lines[name])
    for name in filter(is_argument, lines):
        slot, _, argument = name.rpartition(".")
        if slot not in slots or not argument.isidentifier():
            raise InputError(f"{name} should be an argument of a function of yours, as in part.guidance.limit")
        slots[slot].arguments[argument] = guess(lines[name])
    return {slot: str(plugin) for slot, plugin in slots.items()}, others


def as_settings(plugins: Mapping[str, str]) -> dict[str, Any]:
    """The reverse of `gather`: a line for each slot, and one for each argument."""
    lines: dict[str, Any] = {}
    for slot, plugin in ((slot, Plugin.parse(text)) for slot, text in plugins.items()):
        lines[slot] = str(replace(plugin, arguments={}))
        lines |= {f"{slot}.{name}": value for name, value in plugin.arguments.items()}
    return lines


def of_kind(plugins: Mapping[str, str], kind: str) -> dict[str, Plugin]:
    """Those in the slots `kind.NAME`, by NAME."""
    named = ((slot.partition("."), text) for slot, text in plugins.items())
    return {name: Plugin.parse(text) for (own, _, name), text in named if own == kind}
