"""The quality presets, and the path that frames over 2,048 pixels wide take."""

import subprocess
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import torch
from helpers import flow_error, hole_psnr, pan, panorama, rotation_flow

import daovi_lab as dl
from daovi_lab import media, motion, nets, scenes, sphere
from daovi_lab._support import threads
from daovi_lab._support.settings import Settings
from daovi_lab.removal import propagate
from daovi_lab.removal.completion import complete_with_planes
from daovi_lab.removal.method import Method


def method_for(width, **settings):
    return Method.load(Settings(**settings), media.from_array(np.zeros((1, width // 2, width, 3), np.uint8)))


@pytest.mark.parametrize(
    ("width", "settings", "name", "working_width", "reach", "has_odafp"),
    [
        (2048, {}, "standard", 512, 48, False),
        (2048, {"quality": "full"}, "full", 512, 48, True),
        (2048, {"checkpoint": nets.SHIPPED}, "full", 512, 48, True),
        (2048, {"checkpoint": nets.SHIPPED_POINTWISE}, "standard", 512, 48, False),
        (2048, {"adapt": 1}, "full", 512, 48, True),
        (2050, {}, "fast", 292, 20, False),
        (3840, {}, "fast", 320, 20, False),
        (3840, {"quality": "full"}, "full", 480, 20, True),
        (3840, {"working_width": 640}, "standard", 640, 20, False),
        (3840, {"quality": "fast", "working_width": 640}, "fast", 640, 20, False),
        (3840, {"checkpoint": nets.SHIPPED}, "fast", 320, 20, True),
        (1024, {"quality": "draft"}, "draft", 256, 48, False),
    ],
)
def test_the_preset_follows_the_width_unless_the_user_chooses(width, settings, name, working_width, reach, has_odafp):
    method = method_for(width, **settings)
    assert (method.quality.name, method.quality.reach) == (name, reach)
    assert method.quality.working_size((width // 2, width)) == (working_width // 2, working_width)
    assert method.network.design.odafp == has_odafp != method.quick


@pytest.mark.parametrize(("quality", "passes"), [("full", 2), ("standard", 2), ("fast", 1), ("draft", 0)])
def test_a_preset_is_used_and_reported(quality, passes, monkeypatch):
    calls, correct_drift = [], propagate.correct_drift
    monkeypatch.setattr(propagate, "correct_drift", lambda *given: calls.append(given) or correct_drift(*given))
    frames, hole = pan(6, step=6), sphere.cap((64, 128), 15, 180, 0).numpy()
    result = dl.inpaint(frames, hole, quality=quality)
    assert len(calls) == passes
    assert f"Quality: {quality} (" in str(result.report)
    assert hole_psnr(result.after, frames, hole) > 35


def test_a_preset_limits_how_far_a_chain_reaches():
    frames, hole = pan(32, 64, step=0), np.stack([sphere.cap((32, 64), 20, 0, 0).numpy()] * 32)
    hole[0] = False
    full, fast = (
        dl.inpaint(frames, hole, method="propagate", fill="smooth", quality=name) for name in ("full", "fast")
    )
    assert full.report.seen == 1
    assert fast.report.seen == pytest.approx(19 / 31, abs=0.04)


def test_a_default_job_imports_neither_scipy_nor_sympy():
    """Together they would take as long as a short job's work."""
    job = "dl.inpaint(np.random.default_rng(0).integers(0, 255, (3, 64, 128, 3), np.uint8), nadir=30)"
    code = f"import sys, numpy as np, daovi_lab as dl; {job}; print({{'scipy', 'sympy'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_no_preset_is_reported_for_frames_that_are_filled_alone():
    assert "Quality" not in str(dl.inpaint(pan(2), nadir=20, method="telea").report)


def test_frames_over_2048_pixels_keep_their_detail_and_hide_their_hole():
    frames = pan(4, 2176, step=68)
    hole = sphere.cap((1088, 2176), 6, 180, 10).numpy()
    magenta, green = (
        dl.inpaint(np.where(hole[..., None], np.uint8(paint), frames), hole, grow=0)
        for paint in ([255, 0, 255], [0, 255, 0])
    )
    assert magenta.report.quality.startswith("fast") and magenta.report.seen > 0.95
    np.testing.assert_array_equal(magenta.after, green.after)
    np.testing.assert_array_equal(magenta.after[:, ~hole], frames[:, ~hole])
    small = (cv2.resize(frame, (308, 154), interpolation=cv2.INTER_AREA) for frame in frames)
    at_working_size = np.stack([cv2.resize(frame, (2176, 1088)) for frame in small])
    assert hole_psnr(magenta.after, frames, hole) > hole_psnr(at_working_size, frames, hole) + 5


SIZE = (152, 304)
HOLE = sphere.cap(SIZE, 20) | sphere.cap(SIZE, 15, 180, 0)


def quick_motion(frames):
    pairs = motion.measure_batch(frames, HOLE.expand(len(frames), -1, -1), motion.dis, quick=True)
    return complete_with_planes(pairs)


@pytest.mark.parametrize("turn", [{"yaw": 0.3}, {"roll": 0.9}, {"yaw": 12}, {"pitch": 5}])
def test_the_quick_flow_follows_small_and_large_turns_through_the_holes(turn):
    sharp = panorama(912)
    found = quick_motion(
        sphere.resize(torch.stack([sharp, sphere.rotate(sharp, sphere.rotation_matrix(**turn).T)]), SIZE)
    )
    for flow, sign in ((found.forward[0], 1), (found.backward[0], -1)):
        error = flow_error(sphere.resize(flow, SIZE), rotation_flow(SIZE, **{k: sign * v for k, v in turn.items()}))
        assert error.mean() < 0.12 and error[HOLE].mean() < 0.15


def test_the_quick_flow_has_the_parallax_inside_the_holes():
    scene = scenes.make_scene(1, "walk", "forest")
    views = [scenes.render(scene, t / 30, sphere.Equirectangular(SIZE)) for t in range(3)]
    found = quick_motion(torch.stack([view.clean.image for view in views]))
    for flow, other in ((found.forward[1], views[2]), (found.backward[0], views[0])):
        truth = views[1].flow(other.time, clean=True)
        assert flow_error(sphere.resize(flow, SIZE), truth)[HOLE].mean() < flow_error(0 * truth, truth)[HOLE].mean() / 5


def test_a_command_that_has_loaded_triton_ends_quietly():
    if not find_spec("triton"):
        pytest.skip("this build of torch has no Triton")
    code = "from daovi_lab._support.process import tune_for_video; tune_for_video(); import torch._dynamo, triton"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr == ""


def test_a_command_that_skips_teardown_still_reports_and_runs_its_exit_handlers(tmp_path):
    cv2.imwrite(str(tmp_path / "in.png"), pan(1)[0])
    code = "import atexit; from daovi_lab import cli; atexit.register(print, 'handled'); cli.script()"
    words = [sys.executable, "-c", code, "inpaint", "in.png", "--nadir", "20", "--method", "telea", "-o", "out.png"]
    first, second = (subprocess.run(words, cwd=tmp_path, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, first.stderr) == (0, "")
    assert first.stdout.startswith("Wrote out.png") and first.stdout.endswith("handled\n")
    assert second.returncode == 1 and "exists" in second.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "out.png"]


@pytest.mark.parametrize("quick", [False, True])
def test_a_batch_of_pairs_is_measured_as_each_pair_alone(quick):
    """One step turns little and the others much, so that a quick batch takes both ways."""
    sharp, holes = panorama(912), torch.stack([sphere.cap(SIZE, 15, 20 * t, 0) for t in range(4)])
    frames = sphere.resize(torch.stack([sharp.roll(columns, -1) for columns in (0, 20, 21, 50)]), SIZE)
    for t, together in enumerate(motion.measure_batch(frames, holes, motion.dis, quick=quick)):
        (alone,) = motion.measure_batch(frames[t : t + 2], holes[t : t + 2], motion.dis, quick=quick)
        for a, b in zip(together, alone, strict=True):
            torch.testing.assert_close(a.rotation, b.rotation, atol=1e-4, rtol=0)
            assert flow_error(a.flow, b.flow).mean() < 0.005
            assert a.correlation == pytest.approx(b.correlation, abs=1e-3)


@pytest.mark.parametrize("working_width", [256, 128])
def test_the_size_of_a_batch_does_not_change_the_result(monkeypatch, working_width):
    frames = pan(9, 256, step=6)
    holes = np.stack([sphere.cap((128, 256), 15, 170 + 4 * t, 10 * t).numpy() & (t != 4) for t in range(9)])
    batched = dl.inpaint(frames, holes, fill="smooth", working_width=working_width).after
    monkeypatch.setattr(threads, "BATCH_PIXELS", 1)
    assert hole_psnr(dl.inpaint(frames, holes, fill="smooth", working_width=working_width).after, batched, holes) > 50
