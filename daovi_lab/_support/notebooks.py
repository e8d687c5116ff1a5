"""Run a notebook through papermill. As a program, it runs one of a sweep's, and lives only while the sweep does."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import papermill
import psutil
from filelock import FileLock
from nbformat import NotebookNode
from traitlets.config import Config

from .errors import InputError

GRACE_SECONDS = 30  # that an interrupted notebook gets to save its work
_LONGEST_FOLDER = 60  # bytes. A socket's whole path may have only about 100.


def execute(
    notebook: Path, output: str | None, parameters: dict[str, Any], cwd: Path | str, **options: Any
) -> NotebookNode:
    """The notebook with its outputs, run in the folder `cwd`. `options` are papermill's."""
    options["resources"] = {"metadata": {"path": str(cwd)}}  # papermill's own `cwd` would move this whole process
    with tempfile.TemporaryDirectory(dir=_folder_for_sockets()) as folder:
        # Ports can be reached by any user of the machine, and kernels that start together race for them.
        if os.name == "posix":
            options["config"] = Config(KernelManager={"transport": "ipc", "ip": str(Path(folder, "kernel"))})
        options.setdefault("shutdown_kernel", "immediate")  # asked politely, it is interrupted first, and complains
        try:
            return papermill.execute_notebook(notebook, output, parameters, progress_bar=False, **options)
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            raise InputError(f"{notebook.name} stopped in cell {error.exec_count}: {cause}") from None


def _folder_for_sockets() -> str:
    usual = tempfile.gettempdir()
    return "/tmp" if os.name == "posix" and len(os.fsencode(usual)) > _LONGEST_FOLDER else usual


def _end_with_the_sweep(lock: str, scratch: str) -> None:
    """The sweep holds the `lock` for as long as it wants this run. It lets go on a time-out, and however it dies."""
    FileLock(lock).acquire()
    kernels = psutil.Process().children()
    if kernels and os.name == "posix":
        # Training saves its state when it is interrupted. The notebook then ends, and this process with it.
        with suppress(psutil.Error):
            kernels[0].send_signal(signal.SIGINT)
        time.sleep(GRACE_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _main(name: str, cwd: str, lock: str) -> None:
    """Run the notebook `name` of the current folder in place, with the parameters that are on standard input."""
    parameters = json.load(sys.stdin)
    with tempfile.TemporaryDirectory(dir=_folder_for_sockets()) as scratch:
        tempfile.tempdir = scratch
        Thread(target=_end_with_the_sweep, args=[lock, scratch], daemon=True).start()
        try:
            execute(Path(name), name, parameters, cwd=cwd, kernel_name="python3", language="python")
        except (InputError, RuntimeError) as error:  # nbclient raises the second for a kernel that died
            sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
