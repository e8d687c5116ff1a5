"""Mark a folder of students' notebooks: run each one afresh, check its exercises, and write a CSV."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .._support.errors import InputError
from .._support.outputs import claim_file, write_texts
from ..experiments.evaluation import to_csv
from .copies import EXERCISE, Say, lessons, read_lesson, sources
from .exercises import check

WARNING = (
    "This runs the students' code, which can read and change all that you can. Use a container or a spare account."
)
DEFAULT_MINUTES = 5.0
RIGHT, NOT_RUN, MISSING = "right", "not run", "missing"
_LONGEST_NOTE = 300  # characters
_DAY = 24 * 60  # minutes


class Mark(NamedTuple):
    """One row of the CSV."""

    submission: str
    lesson: str
    exercise: str
    result: str
    points: int
    note: str


def mark_folder(
    folder: Path, output: Path, *, timeout: float | None = None, overwrite: bool = False, say: Say = print
) -> list[Mark]:
    """Mark every notebook at any depth of `folder`, and give each `timeout` minutes. No submission is changed."""
    folder, minutes = folder.expanduser(), DEFAULT_MINUTES if timeout is None else timeout
    if not 0 < minutes <= _DAY:
        raise InputError(f"the time limit should be more than 0 and at most {_DAY} minutes, not {minutes:g}")
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: give the one that holds the students' notebooks")
    names = sorted(path.relative_to(folder) for path in folder.rglob("*.ipynb") if not path.is_dir())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not names:
        raise InputError(f"{folder} holds no notebook (.ipynb). Unpack any archives in it first")

    exercises = {path.stem: _defined(sources(read_lesson(path), EXERCISE)) for path in lessons()}
    marks = []
    with claim_file(output, overwrite=overwrite, inputs=[folder / name for name in names]) as claim:
        say(WARNING)
        for name in names:
            marks += (rows := _mark_notebook(folder / name, _printable(name.as_posix()), exercises, minutes))
            say(_summary(rows))
        claim.draft.write_text(to_csv([Mark._fields, *marks]), encoding="utf-8")
    return marks


def _mark_notebook(path: Path, name: str, exercises: dict[str, list[str]], minutes: float) -> list[Mark]:
    """The lesson is known by the exercises that the notebook defines, since course websites rename files."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
        code = {n: "".join(cell["source"]) for n, cell in enumerate(cells, 1) if cell["cell_type"] == "code"}
    except (OSError, ValueError, LookupError, TypeError):
        return [Mark(name, "", "", NOT_RUN, 0, "The file cannot be read as a notebook.")]
    defined = set(_defined(code.values()))
    counts = {lesson: len(defined.intersection(its)) for lesson, its in exercises.items()}
    if not (most := max(counts.values())):
        return [Mark(name, "", "", NOT_RUN, 0, "It defines no exercise of the course.")]

    due = {each: lesson for lesson, count in counts.items() if count == most for each in exercises[lesson]}
    # An answer is checked after the last cell that defines it. No later cell needs to run.
    last = {each: number for number, source in code.items() for each in _defined([source]) if each in due}
    steps = [
        (source, [each for each in last if last[each] == number])
        for number, source in code.items()
        if number <= max(last.values())
    ]
    verdicts, ending = _run(steps, path.parent, minutes)
    rows = []
    for each, lesson in due.items():
        otherwise = (NOT_RUN, ending) if each in last else (MISSING, f"No cell defines {each}.")
        result, note = verdicts.get(each, otherwise)
        rows.append(Mark(name, lesson, each, result, int(result == RIGHT), _printable(note[:_LONGEST_NOTE])))
    return rows


def _run(steps: list[tuple[str, list[str]]], home: Path, minutes: float) -> tuple[dict[str, tuple[str, str]], str]:
    """Run cells in a process and a folder of their own. Returns the verdicts so far, and why any may be lacking."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        plan, results, work = (Path(scratch, name) for name in ("plan.json", "verdicts.json", "work"))
        plan.write_text(json.dumps(steps), encoding="utf-8")
        results.write_text("{}", encoding="utf-8")
        work.mkdir()
        for file in [*lessons(home), *home.glob("*.py")]:  # what a notebook may import from
            with suppress(OSError):  # one unreadable file must not stop the class's marking
                shutil.copyfile(file, work / file.name)
        command = [sys.executable, "-P", "-m", __name__, str(plan), str(results)]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, cwd=work, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        try:
            ending = f"Python ended before this was checked, with the status {process.wait(60 * minutes)}."
        except subprocess.TimeoutExpired:
            ending = f"The time limit of {minutes:g} minutes ran out before this was checked."
        finally:
            if os.name == "posix":  # with any processes that it has started
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        return json.loads(results.read_text(encoding="utf-8")), ending


def _defined(cells: Iterable[str]) -> list[str]:
    return [name for source in cells for name in re.findall(r"(?m)^def +(\w+)", source)]


def _printable(text: str) -> str:
    """A student's text on one line, with nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _summary(rows: list[Mark]) -> str:
    score = f"{sum(row.points for row in rows)} of {len(rows)} right" if rows[0].exercise else "not marked"
    trouble = next((f" {row.note}" for row in rows if row.result == NOT_RUN), "")
    return f"{rows[0].submission}: {score}.{trouble}"


def _verdict(name: str, answer: Any, error: BaseException | None) -> tuple[str, str]:
    """From the course's own check, whatever the notebook calls or prints. `error` is what its cell raised."""
    if not callable(answer):
        return "error", f"{type(error).__name__}: {error}" if error else f"{name} is not a function."
    named = partial(answer)
    vars(named)["__name__"] = name  # a decorator may have changed it
    try:
        verdict = check(named)
    except (Exception, SystemExit) as fault:
        return "error", f"{type(fault).__name__}: {fault}"
    return {"✓": RIGHT, "✗": "wrong", "○": "unanswered"}[verdict.heading[0]], verdict.text


def _main(plan: Path, results: Path) -> None:
    """The process that `_run` starts. The `plan` lists each cell's code, and the exercises to check after it.

    An error stops only its own cell. Each verdict is saved at once, since the time may run out.
    """
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(plan.parent))
    sys.path.append(str(Path.cwd()))
    verdicts = {}
    for source, names in json.loads(plan.read_text(encoding="utf-8")):
        if "quick" in shell.user_ns:  # the checks bring their own data, so the lesson's clips may be tiny
            shell.user_ns["quick"] = True
        ran = shell.run_cell(source)
        for name in names:
            verdicts[name] = _verdict(name, shell.user_ns.get(name), ran.error_before_exec or ran.error_in_exec)
            write_texts(results.parent, {results.name: json.dumps(verdicts)})


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
