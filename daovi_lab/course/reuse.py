"""Use the classes that the reader wrote in an earlier lesson."""

import ast
from pathlib import Path
from types import ModuleType

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

from .._support.errors import InputError
from .._support.paths import NOTEBOOKS

KEEP = "keep"  # the tag of a cell that later lessons use


def code_from(lesson: str) -> ModuleType:
    """Run the imports of a lesson such as "07_odafp" and its cells that are tagged `keep`, as a module.

    It reads the saved notebook in the current folder, with the reader's changes. If there is none, it reads ours.
    """
    name = f"{lesson}.ipynb"
    path = Path(name) if Path(name).is_file() else NOTEBOOKS / name
    if not path.is_file():
        raise InputError(f"there is no lesson called {name}")
    try:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    except (ValueError, nbformat.ValidationError):
        raise InputError(f"{path} is damaged: move it away, and the course's own copy is used") from None
    if not any(KEEP in cell.metadata.get("tags", []) for cell in cells):
        raise InputError(f"{path} has no cell tagged {KEEP}: move it away, and the course's own copy is used")

    module = ModuleType(lesson)
    for cell in cells:
        kept = KEEP in cell.metadata.get("tags", [])
        if kept or "course.start()" in cell.source:
            code = ast.parse(TransformerManager().transform_cell(cell.source), name)
            code.body = [line for line in code.body if kept or isinstance(line, ast.Import | ast.ImportFrom)]
            exec(compile(code, f"<a cell of {name}>", "exec"), vars(module))
    return module
