"""The quality presets, and the path that frames over 2,048 pixels wide take."""

import cv2
import numpy as np
import pytest
import torch
from helpers import hole_psnr, pan

import daovi_lab as dl
from daovi_lab import media, motion, nets, sphere
from daovi_lab._support.settings import Settings
from daovi_lab.removal import network, propagate
from daovi_lab.removal.method import Method


def method_for(width, **settings):
    return Method.load(Settings(**settings), media.from_array(np.zeros((1, width // 2, width, 3), np.uint8)))


@pytest.mark.parametrize(
    ("width", "settings", "name", "working_width", "reach", "has_odafp"),
    [
        (2048, {}, "full", 512, 48, True),
        (2050, {}, "fast", 292, 20, False),
        (3840, {}, "fast", 320, 20, False),
        (3840, {"quality": "full"}, "full", 480, 20, True),
        (3840, {"working_width": 640}, "full", 640, 20, True),
        (3840, {"quality": "fast", "working_width": 640}, "fast", 640, 20, False),
        (3840, {"checkpoint": nets.SHIPPED}, "fast", 320, 20, True),
        (1024, {"quality": "draft"}, "draft", 256, 48, False),
    ],
)
def test_the_preset_follows_the_width_unless_the_user_chooses(width, settings, name, working_width, reach, has_odafp):
    method = method_for(width, **settings)
    assert (method.quality.name, method.quality.reach) == (name, reach)
    assert method.quality.working_size((width // 2, width)) == (working_width // 2, working_width)
    assert method.network.design.odafp == has_odafp


@pytest.mark.parametrize(("quality", "passes"), [("full", 2), ("fast", 1), ("draft", 0)])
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


@pytest.mark.parametrize("latitude", [60, -20, -80])
def test_the_blend_network_gives_the_same_on_the_rows_round_the_hole_as_on_all(walk, latitude, monkeypatch):
    light = nets.load_inpainter(nets.SHIPPED, odafp=False, transformer=False)
    holes = torch.stack([sphere.cap((128, 256), 13, 30 + 20 * t, latitude) for t in range(3)])
    frames = sphere.fill_smoothly(walk.clean[:3], ~holes[:, None])
    pairs = [motion.measure(frames[t : t + 2], holes[t : t + 2], motion.dis) for t in range(2)]
    staged, heights = network.BlendStaged(light, frames, holes, pairs, downsampled=True), []
    light.register_forward_pre_hook(lambda _, given: heights.append(given[0].frames.shape[-2]))

    cropped = list(staged.run())
    monkeypatch.setattr(network, "RECEPTIVE_FIELD", 128)
    whole = list(staged.run())
    assert heights[0] < 80 and heights[-1] == 128
    for t, ((sources, image), (whole_sources, whole_image)) in enumerate(zip(cropped, whole, strict=True)):
        assert (whole_image - staged.filled[t]).abs().max() > 0.005  # the network does something
        torch.testing.assert_close(image, whole_image, atol=1e-4, rtol=0)
        inside = holes[t].flatten()[sources.layers[0][0].pixels]
        for (_, weight), (_, whole_weight) in zip(sources.layers, whole_sources.layers, strict=True):
            torch.testing.assert_close(weight[inside], whole_weight[inside], atol=1e-3, rtol=0)
