"""Find the lessons, copy them for a student or as a handout, and open them."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from .._support.errors import InputError
from .._support.outputs import claim_file, locked, resolved
from .._support.paths import NOTEBOOKS
from .diagrams import copy_diagrams

DEFAULT_FOLDER = Path("daovi-course")
LESSON_NAME = r"\d\d[a-z]?_"  # how one begins
EXERCISE, SOLUTION = "exercise", "solution"  # tags of cells
_BLANK = re.compile(r"(return|=|^) *\.\.\.", re.MULTILINE)  # where the answer to an exercise goes
_WITHOUT_SOLUTIONS = ".without-solutions"  # marks a handout even when no lesson is left in it

Say = Callable[[str], object]


def lessons(folder: Path | None = None) -> list[Path]:
    """The course's own lessons, or those in a `folder`."""
    return sorted(path for path in (folder or NOTEBOOKS).glob("*.ipynb") if re.match(LESSON_NAME, path.name))


def read_lesson(path: Path, *, solutions: bool = True) -> NotebookNode:
    """A lesson with no outputs, even if someone has run and saved it."""
    return _cleaned(nbformat.read(path, 4), solutions=solutions)


def read_course(*, solutions: bool = True, say: Say = print) -> dict[str, NotebookNode]:
    """The lessons by file name. Without solutions they are the committed ones, since a clone's may hold answers."""
    if solutions:
        return {path.name: read_lesson(path) for path in lessons()}
    on_disk = {path.name: read_lesson(path, solutions=False) for path in lessons()}
    course = _committed() or on_disk
    if answered := [name for name, lesson in course.items() if _has_answers(lesson)]:
        raise InputError(f"{NOTEBOOKS / answered[0]} has an exercise filled in: restore that file to make a handout")
    if edited := [name for name, lesson in on_disk.items() if sources(lesson) != sources(course.get(name))]:
        say(f"Left out, because they are not committed: your changes to {', '.join(edited)}.")
    return course


def copy_course(folder: Path, *, solutions: bool = True, say: Say = print) -> list[Path]:
    """Add to `folder` the lessons that it lacks, and return them. No file is replaced, and a handout stays one."""
    target = resolved(folder)
    if target == resolved(NOTEBOOKS):
        raise InputError(f"{folder} holds the original lessons, which a handout is made from: choose another folder")
    with locked(folder):
        # JupyterLab keeps a hidden copy of each notebook, which would be handed out too.
        found = {path: _readable(path) for path in lessons(target) + lessons(target / ".ipynb_checkpoints")}
        if not solutions and (spoilt := [path for path, lesson in found.items() if _has_answers(lesson)]):
            raise InputError(
                f"{folder} already holds answers or solutions, in {spoilt[0].relative_to(target)}:"
                " choose a new folder for a handout, or leave out --no-solutions to go on working in this one"
            )
        is_handout = not solutions or (target / _WITHOUT_SOLUTIONS).exists() or any(map(_is_handout, found.values()))
        course = read_course(solutions=not is_handout, say=say)
        missing = [name for name in course if not os.path.lexists(target / name)]
        for name in missing:
            with claim_file(folder / name, overwrite=False) as claim:
                nbformat.write(course[name], claim.draft)
        copy_diagrams(target)
        if is_handout:
            (target / _WITHOUT_SOLUTIONS).touch()
    return [folder / name for name in missing]


def open_course(folder: Path, *, allow_root: bool = False) -> None:
    """Become a JupyterLab that shows the first lesson."""
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{lessons()[0].name}"]
    command += ["--allow-root"] * allow_root
    sys.stdout.flush()
    os.chdir(resolved(folder))
    if os.name == "nt":  # where `exec` would return to the prompt and leave the server behind
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _committed() -> dict[str, NotebookNode]:
    """The lessons of a clone's last commit, without solutions. Nothing for an installed package, or without git."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=NOTEBOOKS, encoding="utf-8", stderr=subprocess.DEVNULL)

    try:
        names = git("ls-tree", "-z", "--name-only", "HEAD").split("\0")
    except (OSError, subprocess.CalledProcessError):
        return {}
    names = [name for name in names if re.fullmatch(rf"{LESSON_NAME}.*\.ipynb", name)]
    return {name: _cleaned(nbformat.reads(git("show", f"HEAD:./{name}"), 4), solutions=False) for name in names}


def _cleaned(lesson: NotebookNode, *, solutions: bool) -> NotebookNode:
    if not solutions:
        lesson.cells = [cell for cell in lesson.cells if SOLUTION not in cell.metadata.get("tags", [])]
    lesson.metadata.pop("widgets", None)
    for cell in lesson.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return lesson


def _readable(path: Path) -> NotebookNode:
    """A user's notebook, or an empty one if it is damaged."""
    try:
        return nbformat.read(path, 4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError):
        return nbformat.v4.new_notebook()


def sources(lesson: NotebookNode | None, tag: str | None = None) -> list[str]:
    """The text of a lesson's cells, or of those with a `tag`."""
    cells = lesson.cells if lesson else []
    return [cell.source for cell in cells if tag is None or tag in cell.metadata.get("tags", [])]


def _has_answers(lesson: NotebookNode) -> bool:
    return bool(sources(lesson, SOLUTION)) or not all(map(_BLANK.search, sources(lesson, EXERCISE)))


def _is_handout(lesson: NotebookNode) -> bool:
    """The lesson itself tells, so a handout stays one when only its notebooks are passed on."""
    return bool(sources(lesson, EXERCISE)) and not sources(lesson, SOLUTION)
