import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from helpers import hole_psnr, pan
from hypothesis import given
from hypothesis import strategies as st

import daovi_lab as dl
from daovi_lab import media, motion, sphere
from daovi_lab._support.settings import Settings
from daovi_lab.removal import frames as buffering
from daovi_lab.removal import method as methods
from daovi_lab.removal import pipeline
from daovi_lab.removal.method import Method

METHODS = ["blend", "propagate", "gfcip", "telea"]


def disc(frames, degrees=15, longitude=180, latitude=0):
    return sphere.cap(frames.shape[1:3], degrees, longitude, latitude).numpy()


def test_each_method_beats_the_one_before_on_a_scene(walk):
    truth, holes = media.to_frames(walk.clean), walk.holes.numpy()
    learned, best, paper, plain = (
        hole_psnr(dl.inpaint(walk.frames, holes, grow=0, method=m).after, truth, holes) for m in METHODS
    )
    assert learned > best > 28
    assert best > paper + 1 > plain + 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [128, 1100])
def test_the_hole_has_no_effect_and_nothing_else_changes(method, width):
    frames = pan(3, width)
    holes = np.stack([disc(frames, 12, 170 + 9 * t) | disc(frames, 9, 0, -90) for t in range(3)])
    magenta, green = (
        dl.inpaint(np.where(holes[..., None], np.uint8(paint), frames), holes, grow=0, method=method).after
        for paint in ([255, 0, 255], [0, 255, 0])
    )
    np.testing.assert_array_equal(magenta, green)
    np.testing.assert_array_equal(magenta[~holes], frames[~holes])


def test_the_callers_arrays_are_left_alone():
    frames = pan(3)
    given, hole = frames.copy(), disc(frames)
    result = dl.inpaint(given, hole)
    np.testing.assert_array_equal(given, frames)
    np.testing.assert_array_equal(hole, disc(frames))
    assert result.holes[0].sum() > hole.sum()


def test_rolling_by_half_the_width_rolls_the_result(walk):
    frames, truth, holes = media.to_frames(walk.frames), media.to_frames(walk.clean), walk.holes.numpy()
    holes = holes | disc(frames)
    plain = dl.inpaint(frames, holes, grow=0).after
    rolled = np.roll(dl.inpaint(np.roll(frames, 128, 2), np.roll(holes, 128, 2), grow=0).after, 128, 2)
    assert hole_psnr(rolled, truth, holes) == pytest.approx(hole_psnr(plain, truth, holes), abs=0.3)
    assert hole_psnr(rolled, plain, holes) > hole_psnr(plain, truth, holes) + 5


@pytest.mark.parametrize("method", METHODS)
def test_no_sky_reaches_the_floor(method):
    height = sphere.turn(sphere.pixel_directions((64, 128)), sphere.rotation_matrix(pitch=3))[..., 1].numpy()
    frames = np.where(height[..., None] < 0, np.uint8([0, 0, 255]), np.uint8([128, 128, 128]))[None].repeat(3, 0)
    result = dl.inpaint(frames, nadir=25, method=method)
    assert np.ptp(result.after[result.holes].astype(int), axis=-1).max() <= 3


@pytest.mark.parametrize("method", ["blend", "propagate"])
def test_large_frames_get_their_own_fine_detail(method):
    frames = pan(8, 1024, step=16)
    hole = disc(frames, 12, 180, 20)
    result = dl.inpaint(frames, hole, grow=0, method=method)
    at_working_size = np.stack(
        [cv2.resize(cv2.resize(f, (512, 256), interpolation=cv2.INTER_AREA), (1024, 512)) for f in frames]
    )
    assert hole_psnr(result.after, frames, hole) > hole_psnr(at_working_size, frames, hole) + 8
    assert result.report.seen > 0.99


@pytest.mark.parametrize("size", [(151, 302), (270, 540), (322, 640), (90, 160), (77, 155), (16, 32)])
def test_any_size_comes_out_as_it_went_in(size):
    frames = np.stack([cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA) for frame in pan(5, 640, step=12)])
    hole = disc(frames)
    ours, plain = (dl.inpaint(frames, hole, grow=0, method=method).after for method in ("blend", "telea"))
    np.testing.assert_array_equal(ours[:, ~hole], frames[:, ~hole])
    assert hole_psnr(ours, frames, hole) > hole_psnr(plain, frames, hole)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [128, 640])
def test_sixteen_bits_and_transparency_are_kept(method, width):
    frames = pan(4, width, step=width // 16).astype(np.uint16) * 256 + 7
    frames = np.concatenate([frames, np.full_like(frames[..., :1], 40000)], -1)
    hole = disc(frames, 10)
    after = dl.inpaint(frames, hole, grow=0, method=method).after
    np.testing.assert_array_equal(after[:, ~hole], frames[:, ~hole])
    assert (after[:, hole, 3] == 65535).all()
    assert after[:, hole, :3].mean() == pytest.approx(frames[:, hole, :3].mean(), rel=0.3)


def test_pixels_do_not_cross_a_cut():
    red, blue = pan(4) * np.uint8([1, 0, 0]), pan(4, name="city") * np.uint8([0, 0, 1])
    holes = np.stack([disc(red, 15, 0, 0)] * 4 + [disc(red, 15, 90, 0)] * 4)
    after = dl.inpaint(np.concatenate([red, blue]), holes).after
    assert after[:4, ..., 2].max() == after[4:, ..., 0].max() == 0


def test_a_frame_that_is_all_hole_is_taken_from_its_neighbours():
    frames, holes = pan(5, step=0), np.zeros((5, 64, 128), bool)
    holes[2] = True
    assert hole_psnr(dl.inpaint(frames, holes).after, frames, holes) > 35


def test_frames_far_from_any_hole_cost_no_flow():
    measured = []

    def measure(*given, **how):
        measured.extend(pairs := motion.measure_batch(*given, **how))
        return pairs

    method = replace(Method.load(Settings()), measure=measure)
    frames = pan(30, step=0)
    holes = np.stack([disc(frames) & (t in (10, 11)) for t in range(30)])
    assert hole_psnr(pipeline.fill_clip(frames, holes, method), frames, holes) > 45
    assert len(measured) == 3


def test_the_report_tells_seen_from_invented():
    assert dl.inpaint(pan(4, step=0), nadir=25).report.seen < 0.05
    assert dl.inpaint(pan(6, step=6), disc(pan(1))).report.seen > 0.99


@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 9))
def test_windows_finish_every_item_once_and_with_its_context(count, reach, core):
    plan, finished = methods.Plan(2 * reach + core, reach), []
    for window, due in methods.windows(range(count), plan):
        assert len(window) <= plan.length
        assert window[0] <= max(window[due[0]] - reach, 0)
        assert window[-1] >= min(window[due[-1]] + reach, count - 1)
        finished += [window[t] for t in due]
    assert finished == list(range(count))


@pytest.mark.parametrize("method", ["blend", "propagate", "gfcip"])
@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 21])
def test_every_length_comes_out_whole(monkeypatch, method, count):
    monkeypatch.setattr(methods, "MAX_REACH", 2)
    frames = pan(count, 64)
    result = dl.inpaint(frames, nadir=20, method=method)
    np.testing.assert_array_equal(result.after[~result.holes], frames[~result.holes])
    assert result.after[result.holes].min(initial=255) > 0


def test_nothing_jumps_where_windows_meet(monkeypatch, walk):
    frames, holes = walk.frames, walk.holes | sphere.cap((128, 256), 20, 0, 0)
    results = []
    for length in (16, 9):
        monkeypatch.setattr(methods.Plan, "for_frames", lambda *_, length=length: methods.Plan(length, 3))
        results.append(dl.inpaint(frames, holes, grow=0).after)
    errors = [torch.tensor(after.astype("f4") - media.to_frames(walk.clean)) for after in results]
    whole, windowed = (error.diff(dim=0).abs().mean((1, 2, 3)) for error in errors)
    assert not np.array_equal(*results)
    assert (windowed < 1.05 * whole).all()


def test_only_a_window_of_frames_is_alive_at_once(monkeypatch):
    monkeypatch.setattr(methods, "MAX_REACH", 2)
    copies, blank, alive = [], buffering.blank, []

    def watched(frame, hole):
        copy = blank(frame, hole)
        copies.append(weakref.ref(copy))
        return copy

    monkeypatch.setattr(buffering, "blank", watched)
    frames, done = pan(50, 32), []
    method = Method.load(Settings(), dl.media.from_array(frames))
    for _ in pipeline.fill_holes(((frame, disc(frames, 30)) for frame in frames), method, done.append):
        alive.append(sum(copy() is not None for copy in copies))
    assert max(alive) <= 9 + buffering.DOWNSAMPLED_AT_ONCE
    assert sum(done) == 50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metod": "telea"}, "unknown setting 'metod'"),
        ({"method": "magic"}, "method should be 'blend', 'daovi', 'propagate', .* not 'magic'"),
        ({"flow": "magic"}, "flow should be 'dis'"),
        ({"method": "sttn"}, "no weights ship for sttn"),
        ({"method": "propagate", "adapt": 5}, "propagate has no network"),
        ({"grow": -1}, "grow should be greater than or equal to 0"),
        ({"nadir": float("nan")}, "nadir should be a finite number"),
        ({"nadir": 120}, "nadir should be less than or equal to 90"),
        ({"nadir": 0.01}, "covers no pixel"),
        ({"nadir": None}, "nothing to remove"),
        ({"consistency": "euclidean"}, "gfcip only"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(dl.InputError, match=message):
        dl.inpaint(pan(2), **{"nadir": 20} | settings)


def test_a_clip_too_large_for_memory_is_sent_to_the_streaming_function():
    with pytest.raises(dl.InputError, match="inpaint_file"):
        dl.inpaint(np.broadcast_to(np.uint8(0), (500, 1920, 3840, 3)), nadir=20)
