"""A Jupyter kernel that is forked from this process, and so begins with all that this process has imported.

Only for Linux. The system libraries of macOS do not survive a fork, and Windows has none.
"""

import os
import signal
import sys
from functools import partial
from importlib import reload
from multiprocessing import Pipe
from multiprocessing.context import ForkProcess
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner


def fork_kernel(cwd: str) -> type[AsyncKernelManager]:
    """Fork now, and return the manager class that hands the kernel to papermill. Call it before any thread starts."""
    kernel = _Kernel(cwd)
    kernel.start()

    class Provisioner(LocalProvisioner):
        async def launch_kernel(self, cmd: list[str], **_: Any) -> Any:
            kernel.sender.send(self.parent.connection_file)  # type: ignore[union-attr]
            self.process, self.pid, self.pgid = kernel, kernel.pid, kernel.pid  # type: ignore[assignment]
            return self.connection_info

    class Manager(AsyncKernelManager):
        def __init__(self, **traits: Any) -> None:
            super().__init__(**traits)
            self.provisioner = Provisioner(kernel_spec=self.kernel_spec, parent=self)

    return Manager


class _Kernel(ForkProcess):
    """Waits for its connection file. It has the methods of a `subprocess.Popen` that a provisioner calls."""

    stdin = stdout = stderr = None

    def __init__(self, cwd: str) -> None:
        super().__init__()
        self.cwd, (self.receiver, self.sender) = cwd, Pipe(duplex=False)

    def run(self) -> None:
        os.setsid()
        os.chdir(self.cwd)
        self.sender.close()
        # A scheduler sends SIGTERM to every process of a job. The parent answers it with an interrupt, which saves.
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))
        # Every fork would otherwise draw the same random numbers.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        if torch := sys.modules.get("torch"):
            torch.default_generator.seed()

        sys.argv = ["ipykernel_launcher", "-f", self.receiver.recv()]
        app = IPKernelApp.instance(parent_handle=os.getppid())
        app.initialize([*sys.argv[1:], "--HistoryManager.hist_file=:memory:"])
        reload(sys.modules["daovi_lab"])  # it tells the shell how to show its results, and there was no shell before
        app.start()

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self) -> int | None:
        self.join()
        return self.exitcode

    def send_signal(self, number: int) -> None:
        assert self.pid
        os.kill(self.pid, number)
