"""The open projects' starting points."""

import re
import runpy

import numpy as np
import pytest
from helpers import ROOT, hole_psnr, pan

from daovi_lab import sphere, sweeps

PROJECTS = ROOT / "projects"
SECTIONS = re.split(r"(?m)^## \d\. ", (PROJECTS / "README.md").read_text(encoding="utf-8"))


@pytest.mark.parametrize("section", SECTIONS[1:], ids=lambda text: text.split("\n")[0])
def test_a_project_has_a_sweep_that_passes_its_dry_run_and_a_rubric_of_100_points(section, tmp_path):
    sweep = PROJECTS / re.search(r"\((\w+\.yaml)\)", section)[1]
    assert re.search(r"[1-9]\d* to run", str(sweeps.rehearse(sweep, tmp_path / "run")))
    assert sum(map(int, re.findall(r"(?m)^\| (\d+) \|", SECTIONS[0] + section))) == 100


def test_the_starting_test_of_the_flow_fetches_from_other_frames():
    clip, holes = pan(10, step=3), sphere.cap((64, 128), 12, 0, 0).expand(10, -1, -1).numpy()
    filled = runpy.run_path(str(PROJECTS / "consistency.py"))["fill"](np.where(holes[..., None], 0, clip), holes)
    assert hole_psnr(filled, clip, holes) > 25
