"""Checkpoints and runs of format version 1, with the pictures that their own release made from them."""

import shutil

import numpy as np
import pytest
from helpers import ROOT

import daovi_lab as dl

RELEASED = ROOT / "tests" / "released" / "runs"
WIDTHS = {"decoder_width": 2, "offset_width": 2, "depth_width": 2, "token_width": 4, "fusion_width": 1}
MODEL = WIDTHS | {"encoder_widths": [2, 2, 4, 8, 8, 8, 8, 8, 8], "offset_groups": 1, "blocks": 1, "heads": 1}
DATA = {"examples": 2, "validation_examples": 1, "frames": 6, "width": 64}


@pytest.mark.parametrize("name", ["default", "blend", "daovi", "propainter.safetensors", "sttn.safetensors"])
def test_a_released_checkpoint_gives_the_same_pictures(name):
    stored = np.load(RELEASED / "pictures.npz")
    choice = {"quality": "full"} if name == "default" else {"checkpoint": RELEASED / name}
    if name in ("default", "blend"):
        choice["fill"] = "smooth"  # the texture that is quilted afterwards is not the checkpoint's work
    ours = dl.inpaint(stored["frames"], stored["holes"], grow=0, **choice).after[stored["holes"]]
    difference = np.abs(ours.astype(int) - stored[name.removesuffix(".safetensors")])
    assert (difference > 1).mean() < 0.002 and difference.mean() < 0.05  # another processor may round otherwise


@pytest.mark.parametrize(
    ("name", "preset", "more"), [("blend", "tiny", {}), ("daovi", "ablation", {"discriminator_width": 1})]
)
def test_the_command_that_began_a_released_run_resumes_it_again_and_again(tmp_path, name, preset, more):
    folder = shutil.copytree(RELEASED / name, tmp_path / "run")
    for steps in (3, 4):
        log = dl.train(folder, preset, steps=steps, model=MODEL, data=DATA, learning_rate=0.2, device="cpu", **more).log
        assert [record["step"] for record in log if "loss" in record] == list(range(1, steps + 1))
    assert dl.nets.load_inpainter(folder).design.network == name
