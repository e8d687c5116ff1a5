"""The hints that tell a user how to install an optional library."""

import shlex
import sys
import tomllib
from importlib import metadata

import pytest
from helpers import ROOT

from daovi_lab._support.errors import EXTRAS, missing_extra


@pytest.mark.parametrize("python", [sys.executable, "/My Envs/lab/bin/python"])
@pytest.mark.parametrize("extra", EXTRAS)
def test_a_hint_installs_the_extras_own_packages_into_the_running_python(extra, python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert EXTRAS.keys() == extras.keys() - {"dev"}
    command = str(missing_extra("this", extra)).partition(": ")[2].partition(" (")[0]
    held = [f"torch=={metadata.version('torch')}"] if extra == "raft" else []
    assert shlex.split(command) == [python, "-m", "pip", "install", *extras[extra], *held]
    assert "'" not in command  # Windows' command prompt would pass single quotes on to pip
