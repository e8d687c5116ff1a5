"""Run a notebook through papermill."""

import os
import tempfile
from pathlib import Path
from typing import Any

import papermill
from nbformat import NotebookNode
from traitlets.config import Config

from .errors import InputError

_LONGEST_FOLDER = 60  # bytes. A socket's whole path may have only about 100.


def execute(
    notebook: Path, output: str | None, parameters: dict[str, Any], cwd: Path | str, **options: Any
) -> NotebookNode:
    """The notebook with its outputs, run in the folder `cwd`. `options` are papermill's."""
    options["resources"] = {"metadata": {"path": str(cwd)}}  # papermill's own `cwd` would move this whole process
    with tempfile.TemporaryDirectory(dir=folder_for_sockets()) as folder:
        # Ports can be reached by any user of the machine, and kernels that start together race for them.
        if os.name == "posix":
            options["config"] = Config(KernelManager={"transport": "ipc", "ip": str(Path(folder, "kernel"))})
        options.setdefault("shutdown_kernel", "immediate")  # asked politely, it is interrupted first, and complains
        try:
            return papermill.execute_notebook(notebook, output, parameters, progress_bar=False, **options)
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            raise InputError(f"{notebook.name} stopped in cell {error.exec_count}: {cause}") from None


def folder_for_sockets() -> str:
    """The folder for temporary files, unless its path is too long for a socket."""
    usual = tempfile.gettempdir()
    return "/tmp" if os.name == "posix" and len(os.fsencode(usual)) > _LONGEST_FOLDER else usual
