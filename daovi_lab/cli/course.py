"""The commands for the course: `demo`, `lab`, `book` and `mark`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._support.process import tune_for_video
from .options import NoSolutions, Overwrite, setting


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Remove a tripod and a passer-by from a generated clip. Needs no network and no files."""
    tune_for_video()
    from ..course.demo import run_demo

    print(run_demo(output, overwrite=overwrite, progress=sys.stderr.isatty()))


def lab(
    folder: Annotated[Path | None, Argument(metavar="[FOLDER]", help="Your copy. Default: daovi-course.")] = None,
    no_solutions: NoSolutions = False,
    copy_only: Annotated[bool, Option("--copy-only", help="Do not start JupyterLab.")] = False,
    allow_root: Annotated[bool, Option("--allow-root", help="Let it run as root, as in a container.")] = False,
) -> None:
    """Open the course in JupyterLab. Lessons that the folder lacks are copied into it; none is replaced."""
    from ..course import copies

    folder = folder.expanduser() if folder else copies.DEFAULT_FOLDER
    added = copies.copy_course(folder, solutions=not no_solutions)
    print(f"The course is in {folder}" + (f". Lessons copied there: {len(added)}." if added else ", as you left it."))
    if not copy_only:
        copies.open_course(folder, allow_root=allow_root)


def book(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path("book"),
    no_solutions: NoSolutions = False,
) -> None:
    """Run every lesson and render the course as HTML. It takes about five minutes."""
    from ..course.book import make_book

    make_book(output.expanduser(), solutions=not no_solutions)
    print(f"Open {output / 'index.html'}.")


def mark(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The students' notebooks, at any depth.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The marks, as CSV.")] = Path("marks.csv"),
    timeout: Annotated[float | None, setting("MINUTES", "The time limit for each notebook. Default: 5.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Check the exercises in students' notebooks. This runs their code, with your rights."""
    from ..course.marking import mark_folder

    mark_folder(folder, output, timeout=timeout, overwrite=overwrite)
    print(f"Wrote {output}.")
