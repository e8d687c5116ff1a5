"""The program in which `marking` runs one student's cells. It saves each verdict at once, since it may be stopped."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .._support.outputs import write_texts
from .exercises import check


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
    return {"✓": "right", "✗": "wrong", "○": "unanswered"}[verdict.heading[0]], verdict.text


def _main(plan: Path, results: Path) -> None:
    """The `plan` lists each cell's code, and the exercises to check after it. A cell's error stops only that cell."""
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
