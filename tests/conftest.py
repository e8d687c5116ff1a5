import os
import shlex
import signal
import sys

import pytest
import torch
from hypothesis import settings

from daovi_lab import cli, scenes

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The hub's client fails with an OverflowError if it must wait for a connection with a time-out of over 24 days.
if timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 86_400))

# A shell starts a background job with Ctrl-C ignored, and the tests of interruptions need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def walk():
    """A walk past a passer-by, with a tripod under the camera."""
    return scenes.film(scenes.make_scene(1, "walk", "forest", seconds=0.8), 16, 256, rate=20)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in an empty folder. Returns its error message, or None."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["daovi-lab", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or None

    return run
