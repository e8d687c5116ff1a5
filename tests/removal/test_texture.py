"""What no frame within reach sees."""

import cv2
import numpy as np
import pytest
import torch
from helpers import hole_psnr, pan, panorama
from PIL import Image

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.removal import method as methods

PLAIN = {"method": "propagate"}


def tiled(width=768):
    """A panorama whose floor has square tiles."""
    x, y, z = sphere.pixel_directions((width, 2 * width)).unbind(-1)
    tiles = ((x / y * 8).floor() + (z / y * 8).floor()) % 2 * 0.3 + 0.3
    floor = sphere.resize(tiles * torch.tensor([1, 0.9, 0.7])[:, None, None], (width // 2, width))
    return media.to_frames(floor.where(sphere.cap((width // 2, width), 65), panorama(width)))


def looking_down(frame, fov=34):
    return media.to_frames(sphere.to_perspective(media.to_tensor(frame), (96, 96), fov, 0, -90)).astype("f4")


def detail(view):
    return np.hypot(*np.gradient(view.mean(-1))).mean()


@pytest.fixture
def short_reach(monkeypatch):
    monkeypatch.setattr(methods, "MAX_REACH", 3)


def test_a_tiled_floor_is_sharp_and_steady_whatever_was_under_the_cap(short_reach):
    truth, cap = tiled(), sphere.cap((384, 768), 25).numpy()
    magenta, green = (
        dl.inpaint(np.stack([np.where(cap[..., None], np.uint8(paint), truth)] * 16), nadir=25)
        for paint in ([255, 0, 255], [0, 255, 0])
    )
    assert np.array_equal(magenta.after, green.after) and magenta.report.seen == 0
    assert detail(looking_down(magenta.after[0])) / detail(looking_down(truth)) == pytest.approx(1, abs=0.2)
    assert hole_psnr(magenta.after[0], truth, cap) > 22  # the tiles are in step
    assert np.abs(np.diff(magenta.after.astype(int), axis=0)).max() <= 1
    for fill in ("smooth", "blur"):
        assert detail(looking_down(dl.inpaint(truth, nadir=25, fill=fill).after[0])) < 0.5 * detail(looking_down(truth))


@pytest.mark.parametrize("width", [384, 768])
def test_the_patch_follows_the_light_and_has_the_grain_of_its_surroundings(width):
    noise = np.random.default_rng(0).normal(0, 3, (8, width // 2, width, 3))
    frames = (tiled(width) * np.linspace(1, 0.7, 8)[:, None, None, None] + noise).clip(0, 255).round().astype("u1")
    result = dl.inpaint(frames, nadir=25, **PLAIN)
    assert np.array_equal(result.after, dl.inpaint(frames, nadir=25, **PLAIN).after)
    inside = result.after[:, result.holes[0]].astype(float)
    assert inside[-1].mean() / inside[0].mean() == pytest.approx(0.7, abs=0.03)
    assert np.diff(inside, 2, 0).std() / 6**0.5 == pytest.approx(3, rel=0.3)


def test_grain_does_not_pile_up_under_a_hole_that_keeps_growing(short_reach):
    noise = np.random.default_rng(0).normal(0, 4, (30, 384, 768, 3))
    frames = (tiled() + noise).clip(0, 255).round().astype("u1")
    holes = np.stack([sphere.cap((384, 768), 20 + t / 2).numpy() for t in range(30)])
    after = dl.inpaint(frames, holes, grow=0, **PLAIN).after[:, holes[0]].astype(float)
    assert (after[-1] - after[1]).std() < 1.5 * (after[2] - after[1]).std()


def test_invented_texture_turns_with_the_camera(short_reach):
    frames = np.stack([np.roll(tiled(384), 2 * t, 1) for t in range(24)])
    after = dl.inpaint(frames, nadir=25, **PLAIN).after
    steadied = [looking_down(np.roll(frame, -2 * t, 1)) for t, frame in enumerate(after)]
    assert (
        np.abs(np.diff(steadied, axis=0)).mean((1, 2, 3)).max()
        < 0.5 * np.abs(looking_down(after[1]) - steadied[0]).mean()
    )
    assert detail(steadied[-1]) > 0.6 * detail(looking_down(frames[0]))


@pytest.mark.parametrize("width", [256, 768])
@pytest.mark.parametrize("shown", [0, -1])
def test_background_seen_long_before_or_after_is_used(short_reach, shown, width):
    frames = pan(30, width, step=0)
    holes = np.stack([sphere.cap(frames.shape[1:3], 15, 40, 0).numpy()] * 30)
    holes[shown] = False
    result = dl.inpaint(frames * ~holes[..., None], holes, grow=0, **PLAIN)
    assert hole_psnr(result.after, frames, holes) > 34 and result.report.seen > 0.97


@pytest.mark.parametrize("order", [1, -1])
def test_nothing_is_carried_over_a_cut_however_far(short_reach, order):
    frames = np.concatenate([pan(20, 256, step=0), pan(6, 256, step=0, name="sunset"), pan(2, 256, step=0)])
    cap = sphere.cap((128, 256), 15, 40, 0).numpy()
    frames[20:, cap] = (255, 0, 255)
    holes = np.stack([cap & (t < 20) for t in range(28)])
    result = dl.inpaint(frames[::order], holes[::order], grow=0, **PLAIN)
    filled = result.after[result.holes].astype(int)
    assert result.report.seen == 0 and (filled[:, 0] - filled[:, 1]).max() < 100


def test_a_clean_plate_is_used_in_the_clips_own_light(tmp_path):
    frames = pan(3, 768, step=0)
    Image.fromarray(cv2.resize((frames[0] * 0.8).astype("u1"), (1536, 768), interpolation=cv2.INTER_CUBIC)).save(
        tmp_path / "plate.png"
    )
    result = dl.inpaint(frames, nadir=25, plate=tmp_path / "plate.png")
    assert hole_psnr(result.after, frames, result.holes) > 33 and result.report.seen == 1


def test_a_logo_is_round_and_reads_upright_from_above(tmp_path):
    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    logo = np.zeros((200, 200, 4), np.uint8)
    logo[..., 0], logo[..., 1], logo[..., 3] = 255 * (x > 0.2), 255 * (y < -0.3), 255 * (np.hypot(x, y) < 0.8)
    Image.fromarray(logo).save(tmp_path / "logo.png")
    frame = media.to_frames(panorama(768))
    seen = looking_down(dl.inpaint(frame, nadir=30, logo=tmp_path / "logo.png").after[0], 60)
    under, small = (
        looking_down(dl.inpaint(frame, nadir=30).after[0], 60),
        cv2.resize(logo, (96, 96), interpolation=3) / 255,
    )
    assert np.abs(seen - (255 * small[..., :3] * small[..., 3:] + under * (1 - small[..., 3:]))).mean() < 2.5


def test_the_result_rolls_with_the_input_and_takes_no_sky_into_the_floor():
    up = sphere.rotate(sphere.pixel_directions((128, 256)).movedim(-1, 0), sphere.rotation_matrix(pitch=3))[1] < 0
    frame = np.where(up[..., None], np.uint8([40, 90, 230]), np.uint8([120, 120, 120]))
    result, rolled = (dl.inpaint(np.roll(frame, shift, 1), nadir=40) for shift in (0, 128))
    assert np.abs(result.after[result.holes].astype(int) - 120).max() <= 2
    assert np.abs(np.roll(result.after, 128, 2).astype(int) - rolled.after).max() <= 2


def test_a_mask_that_is_too_small_and_drops_out_leaves_nothing_of_the_object():
    truth = pan(16, 256, step=0)
    discs = [[sphere.cap((128, 256), r, 1.5 * t, 0).numpy() for t in range(16)] for r in (12, 12 - 2 * 180 / 128)]
    frames, masks = np.where(np.array(discs[0])[..., None], np.uint8([255, 0, 255]), truth), np.array(discs[1])
    masks[3::7] = False
    assert dl.inpaint(frames, masks, bridge=1, method="telea").holes[np.array(discs[0])].all()
    assert not dl.inpaint(frames, masks, method="telea").holes[3].any()
    masks[4] = False
    assert not dl.inpaint(frames, masks, bridge=1, method="telea").holes[3:5].any()
