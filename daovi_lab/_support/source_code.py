"""The part of a user's code that a function depends on. A result is reused for as long as that stays the same."""

import ast
import re
from pathlib import Path

from .errors import InputError

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_BY_COMPUTED_NAME = {"globals", "vars", "eval", "exec"}  # with these, code can reach any other


def read_code(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    return path.read_bytes()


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


def needed_by(name: str, source: bytes, folder: Path) -> str:
    """A file in `folder`, without its comments and the definitions and imports that `name` does not use.

    So a new metric in a file does not make the networks from that file train again.
    """
    body = [line for line in ast.parse(source).body if not _is_docstring(line)]
    defined = {id(line): _names_defined(line, folder) for line in body}
    own = {each for line in body if not isinstance(line, ast.Import | ast.ImportFrom) for each in defined[id(line)]}
    # What defines nothing is there for its effect, and so may be a function with a decorator from this file.
    kept = [line for line in body if not defined[id(line)] or own & _names_used(*getattr(line, "decorator_list", []))]
    while True:
        used = {name} | _names_used(*kept)
        more = [line for line in body if line not in kept and (defined[id(line)] & used or used & _BY_COMPUTED_NAME)]
        if not more:
            return "\n".join(ast.unparse(line) for line in body if line in kept)
        kept += more


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


def _names_used(*nodes: ast.AST) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _names_defined(line: ast.stmt, folder: Path) -> set[str]:
    """Empty for a statement that may do more than define names."""
    match line:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            is_own_module = len(with_imports(ast.unparse(line).encode(), folder)) > 1
            names = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
            return set() if is_own_module or "*" in names else names
    return set()
