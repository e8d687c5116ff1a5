"""Find the notebooks, copy them for a student, and open them."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from .._support.errors import InputError, check_folder
from .._support.outputs import staged
from .._support.shipped import NOTEBOOKS

DEFAULT_FOLDER = Path("daovi-course")
SOLUTION = "solution"  # the tag of a cell that holds one
_WITHOUT_SOLUTIONS = ".without-solutions"  # marks a teacher's copy, so that topping it up adds none


def lessons(folder: Path = NOTEBOOKS) -> list[Path]:
    return sorted(folder.glob("[0-9][0-9]_*.ipynb"))


def read_lesson(path: Path, *, solutions: bool = True) -> NotebookNode:
    """A lesson as it is handed out: with no outputs, even if someone has run and saved it in a clone."""
    notebook = nbformat.read(path, 4)
    notebook.cells = [cell for cell in notebook.cells if solutions or SOLUTION not in cell.metadata.get("tags", [])]
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def copy_course(folder: Path, *, solutions: bool = True) -> list[Path]:
    """Add to `folder` the lessons that it lacks, and return them. No file is ever replaced."""
    check_folder(folder)
    marked = (folder / _WITHOUT_SOLUTIONS).exists()
    if not solutions and not marked and lessons(folder):
        raise InputError(f"{folder} already holds lessons, with their solutions: choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not solutions:
        (folder / _WITHOUT_SOLUTIONS).touch()
    missing = [lesson for lesson in lessons() if not os.path.lexists(folder / lesson.name)]
    for lesson in missing:
        with staged(folder / lesson.name) as draft:
            nbformat.write(read_lesson(lesson, solutions=solutions and not marked), draft)
    return [folder / lesson.name for lesson in missing]


def open_course(folder: Path, *, allow_root: bool = False) -> None:
    """Become a JupyterLab that shows the first lesson."""
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{lessons()[0].name}"]
    command += ["--allow-root"] * allow_root
    sys.stdout.flush()
    os.chdir(folder)
    if os.name == "nt":  # where `exec` would return to the prompt and leave the server behind
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
