"""The process that starts a sweep's notebooks, one after another. Each of them lives only while the sweep wants it.

Importing torch takes longer than a small run does. So on Linux the launcher imports it once, and forks for each run.
Elsewhere it does one run itself, and the next gets a new launcher.
"""

import gc
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

import psutil
from filelock import FileLock

from .errors import InputError

GRACE_SECONDS = 30  # that an interrupted notebook gets to save its work
_FORKS = sys.platform == "linux"


class Request(NamedTuple):
    """One run of a notebook."""

    notebook: str  # its path. It is run in place.
    parameters: dict[str, Any]
    cwd: str
    log: str  # the file that gets all that is printed
    lock: str  # the sweep holds this for as long as it wants the run. It lets go on a time-out, and however it dies.
    environment: dict[str, str]
    imports: list[str]  # modules that the notebook will need


class Launcher:
    """The sweep's handle on a launcher, which starts in `folder` when it is first needed."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = folder, environment
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, request: Request) -> int:
        """Wait for the notebook to end, and return the exit status of its process."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            # In a session of its own, Ctrl-C does not reach it, and so cannot pass for a failure of the notebook.
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self._folder,
                env={**os.environ, "JUPYTER_PREFER_ENV_PATH": "1", **self._environment},
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        self._process.stdin.flush()
        status = self._process.stdout.readline()
        return int(status) if status else self._process.wait()

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None


def _serve() -> None:
    """Take a request from each line of standard input, and answer with its exit status."""
    del sys.path[0]  # the folder that it was started in
    answers = os.dup(1)
    os.dup2(2, 1)  # so that a library which prints is not taken for an answer
    signal.signal(signal.SIGTERM, lambda *_: None)  # it ends with its input, once the run has saved its work
    gc.disable()  # the collector would search torch's objects again and again while they are imported
    for line in sys.stdin.buffer:
        request = Request(*json.loads(line))
        if not _FORKS:
            return _run(request)
        for name in (f"{__package__}.notebooks", f"{__package__}.forked_kernel", *request.imports):
            import_module(name)
        gc.freeze()
        process = multiprocessing.get_context("fork").Process(target=_run, args=[request])
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # BLAS's threads expect forks
            process.start()
        process.join()
        with suppress(BrokenPipeError):  # the sweep was killed
            os.write(answers, f"{process.exitcode}\n".encode())
    os._exit(0)  # to take torch apart would take a second


def _run(request: Request) -> None:
    from .notebooks import execute, folder_for_sockets

    gc.enable()
    with Path(os.devnull).open() as nothing, Path(request.log).open("wb") as log:
        for number, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), number)
    os.environ.update(request.environment)
    notebook, unwanted = Path(request.notebook), Event()
    os.chdir(notebook.parent)  # papermill reads braces in a path as places for parameters
    with tempfile.TemporaryDirectory(dir=folder_for_sockets()) as scratch:
        options: dict[str, Any] = {"kernel_name": "python3", "language": "python"}
        if _FORKS:
            from .forked_kernel import fork_kernel

            options["kernel_manager_class"] = fork_kernel(request.cwd)
        tempfile.tempdir = scratch
        signal.signal(signal.SIGTERM, lambda *_: unwanted.set())
        Thread(target=_watch, args=[request.lock, unwanted], daemon=True).start()
        Thread(target=_end_when, args=[unwanted, scratch], daemon=True).start()
        try:
            execute(Path(notebook.name), notebook.name, request.parameters, cwd=request.cwd, **options)
        except (InputError, RuntimeError) as error:  # nbclient raises the second for a kernel that died
            sys.exit(" ".join(str(error).split()))
        finally:
            _kill_children()


def _watch(lock: str, unwanted: Event) -> None:
    with FileLock(lock):
        unwanted.set()


def _end_when(unwanted: Event, scratch: str) -> None:
    unwanted.wait()
    kernels = psutil.Process().children()
    if kernels and os.name == "posix":
        # Training saves its state when it is interrupted. The notebook then ends, and this process with it.
        with suppress(psutil.Error):
            kernels[0].send_signal(signal.SIGINT)
        time.sleep(GRACE_SECONDS)
    _kill_children()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


if __name__ == "__main__":
    _serve()
