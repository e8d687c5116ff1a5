"""`inpaint`, `train`, `evaluate` and `depth` on a stand-in for a GPU, and on CUDA where there is one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))


@pytest.fixture(scope="module", params=["standin", CUDA])
def found(request, tmp_path_factory):
    command = [sys.executable, HERE / "jobs.py", request.param, tmp_path_factory.mktemp(request.param)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_results_agree_with_the_cpus(found):
    assert len(found["differences"]) == 4 and max(found["differences"].values()) < 0.02
    for name in ("ablation", "sttn", "tiny", "evaluate"):
        assert found[name][1] == pytest.approx(found[name][0], rel=0.01)


def test_a_step_hardly_waits_for_the_host(found):
    if "graph" in found:  # a step that waited could not have been recorded
        assert found["graph"][1] == pytest.approx(found["graph"][0], rel=0.01)
    else:
        assert len(found["waits"]) == 1, found["waits"]


def test_the_stand_in_refuses_what_a_gpu_would():
    for fault in ("x + torch.ones(2)", "x.numpy()"):
        code = f"import stand_in, torch; x = torch.ones(2, device='standin'); print('made', flush=True); {fault}"
        done = subprocess.run([sys.executable, "-c", code], cwd=HERE, capture_output=True, text=True)
        assert done.stdout == "made\n" and done.returncode == 1
