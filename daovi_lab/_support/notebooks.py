"""Run a notebook through papermill. As a program, it runs one of a sweep's, and lives only while the sweep does."""

import atexit
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import papermill
import psutil
from nbformat import NotebookNode
from traitlets.config import Config

from .errors import InputError


def execute(
    notebook: Path, output: str | None, parameters: dict[str, Any], cwd: Path | str, **options: Any
) -> NotebookNode:
    """The notebook with its outputs, run in the folder `cwd`. `options` are papermill's."""
    options["resources"] = {"metadata": {"path": str(cwd)}}  # papermill's own `cwd` would move this whole process
    with tempfile.TemporaryDirectory() as folder:
        # Ports can be reached by any user of the machine, and kernels that start together race for them.
        if os.name == "posix":
            options["config"] = Config(KernelManager={"transport": "ipc", "ip": str(Path(folder, "kernel"))})
        options.setdefault("shutdown_kernel", "immediate")  # asked politely, it is interrupted first, and complains
        try:
            return papermill.execute_notebook(notebook, output, parameters, progress_bar=False, **options)
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            raise InputError(f"{notebook.name} stopped in cell {error.exec_count}: {cause}") from None


def _end_with_input(scratch: str) -> None:
    """Standard input closes on a time-out, and however the sweep dies. Then the kernel must not work on."""
    os.read(sys.stdin.fileno(), 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _main(name: str, cwd: str) -> None:
    """Run the notebook `name` of the current folder in place, with the parameters on the first line of input."""
    parameters = json.loads(sys.stdin.readline())
    scratch = tempfile.tempdir = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    Thread(target=_end_with_input, args=[scratch], daemon=True).start()
    try:
        execute(Path(name), name, parameters, cwd=cwd, kernel_name="python3", language="python")
    except (InputError, RuntimeError) as error:  # nbclient raises the second for a kernel that died
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
