import weakref

import cv2
import numpy as np
import pytest
from helpers import hole_psnr, pan, panorama

from daovi_lab import Recipe, masks, media, sphere
from daovi_lab._support.settings import Settings
from daovi_lab.motion.ground import PlaneMotion, fit_plane_motion
from daovi_lab.removal import ground, mosaic, pipeline, survey
from daovi_lab.removal.keyframes import JobContext
from daovi_lab.removal.method import Method
from daovi_lab.widgets import previews

SIZE = (96, 192)
DOWN = np.array([0.0, 1.0, 0.0])
CAP = sphere.cap(SIZE, 35).numpy()


def walk(count, speed=0.08):
    """Frames (T, H, W, 3) of a camera that sways along, one unit above a mottled floor."""
    noise = np.random.default_rng(0).uniform(0, 255, (128, 128, 3)).astype(np.float32)
    floor, sky = cv2.resize(noise, (512, 512), interpolation=cv2.INTER_CUBIC).clip(0, 255), panorama(SIZE[1])
    frames = []
    for t in range(count):
        turn = sphere.rotation_matrix(yaw=t, pitch=5 + 2 * np.sin(t / 2).item())
        x, y, z = sphere.turn(sphere.pixel_directions(SIZE), turn).movedim(-1, 0).numpy()
        away = 1 / np.maximum(y, 0.1)
        below = cv2.remap(floor, 20 * x * away, 20 * (z * away + speed * t), 1, borderMode=cv2.BORDER_WRAP)
        above = media.to_frames(sphere.rotate(sky, turn))
        frames.append(np.where(y[..., None] > 0.15, below.astype(np.uint8), above))
    return np.stack(frames)


def fill(frames, hole):
    """The filled frames, and the share of each hole that was invented."""
    context = JobContext(again=lambda start: ((frame, hole) for frame in frames[start:]), steady=True)
    results = list(pipeline.fill_holes(context.again(0), Method.load(Settings(method="propagate")), context=context))
    filled = np.stack([media.edited(frame, each.edits) for frame, each in zip(frames, results, strict=True)])
    return filled, [each.invented for each in results]


@pytest.fixture(scope="module")
def truth():
    return walk(24)


@pytest.fixture(scope="module")
def filled(truth):
    return fill(truth * ~CAP[..., None], CAP)


def test_the_studios_full_preview_has_the_ground_too(truth):
    recipe = Recipe.of(masks.Cap(centre=(0, -90), radius=35), grow=0)
    preview = previews.in_full(media.from_array(truth), recipe, 12, Settings(method="propagate"))
    assert np.abs(preview.after.astype(int) - fill(truth, preview.hole)[0][12]).max() <= 1


def test_the_plane_is_found_among_walls_and_things_that_ride_along():
    starts = np.random.default_rng(0).normal(size=(400, 3))
    starts /= np.linalg.norm(starts, axis=1, keepdims=True)
    true = PlaneMotion(cv2.Rodrigues(np.array([0.01, 0.02, 0]))[0], np.array([0, 0, 0.1]), np.array([0.1, 0.995, 0]))
    floor, walls = starts @ true.normal, abs(starts[:, 0]) / 0.9
    ends, riding = true.moved(starts, np.maximum(floor, walls)), starts[:, 2] < -0.8
    ends[riding] = starts[riding]
    guess = PlaneMotion(np.eye(3), np.array([0, 0, 0.08]), DOWN)
    fit = fit_plane_motion(starts, ends, guess, (DOWN, 0.04 * np.eye(3)), 0.005)
    np.testing.assert_allclose(fit.motion.homography, true.homography, atol=2e-3)
    assert not fit.on_plane[riding | (walls > 1.5 * floor)].any()


def test_the_floor_under_a_walking_camera_is_the_real_one(truth, filled):
    frames, invented = filled
    assert hole_psnr(frames, truth, CAP) > 28
    assert max(invented) == 0
    assert np.array_equal(frames[:, ~CAP], truth[:, ~CAP])


def test_what_the_hole_hid_has_no_effect(truth, filled):
    assert np.array_equal(fill(truth, CAP)[0], filled[0])


def test_nor_does_it_decide_whether_to_survey(truth):
    tiny, hole = truth[0, ::4, ::4], CAP[::4, ::4]
    black, white = (ground._Glance(np.where(hole[..., None], np.uint8(level), tiny), hole, DOWN) for level in (0, 255))
    assert black.detail.equal(white.detail)


def test_a_ceiling_in_16_bits_with_alpha_is_filled_as_well(truth):
    upside_down = np.dstack([truth[:, ::-1].reshape(-1, SIZE[1], 3), np.full((24 * SIZE[0], SIZE[1]), 255)])
    frames = (upside_down * 257).astype(np.uint16).reshape(24, *SIZE, 4)
    hole = CAP[::-1].copy()
    assert hole_psnr(fill(frames * ~hole[..., None], hole)[0] / 257, frames / 257, hole) > 28


def test_an_arm_that_sticks_out_of_the_mask_is_not_taken_for_floor(truth):
    frames = truth.copy()
    frames[:, sphere.cap(SIZE, 9, 180, -50).numpy()] = (255, 0, 0)
    assert hole_psnr(fill(frames, CAP)[0][16:], truth[16:], CAP) > 24


def test_what_the_ground_leaves_is_invented_and_reported(truth):
    frames, invented = fill(truth[:9] * ~CAP[..., None], CAP)
    assert 0.1 < np.mean(invented) < 0.7
    assert (frames[:, CAP].max(-1) > 0).all()


def test_a_slow_walk_reaches_further_than_flow_does():
    frames = walk(90, speed=0.022)
    stage = ground.GroundStage(lambda start: ((frame, CAP) for frame in frames[start:]), DOWN, range(1))
    picture, rest = next(iter(stage.paint([(frames[0], CAP)], 0)))
    assert not rest.any()
    assert hole_psnr(media.whole(picture), frames[0], CAP) > 26


def test_the_views_in_memory_do_not_grow_with_the_clip(monkeypatch):
    monkeypatch.setattr(survey, "VIEWS_EACH_WAY", 2)
    made, of = [], mosaic.View.of
    monkeypatch.setattr(mosaic.View, "of", lambda *given: made.append(weakref.ref(view := of(*given))) or view)
    surveyed = survey.Survey(((frame, CAP) for frame in walk(40, speed=0.12)), 0, DOWN)
    for index in range(0, 40, 5):
        assert surveyed.mosaics_for(index)
        assert sum(view() is not None for view in made) <= 8
    assert len(made) > 16


def test_a_camera_that_only_turns_gets_no_mosaic():
    assert survey.Survey(((frame, CAP) for frame in pan(12, SIZE[1])), 0, DOWN).mosaics_for(0) == []


def test_a_still_camera_is_not_surveyed(truth, monkeypatch):
    monkeypatch.setattr(ground, "Survey", lambda *_: pytest.fail("surveyed"))
    assert fill(truth[[0, 0, 0]], CAP)[1] == [1, 1, 1]


def test_a_passer_by_does_not_make_a_still_cap_count_as_seen(truth):
    frames, beside = truth[[0] * 12], np.stack([sphere.cap(SIZE, 22, 4 * t, -45 + t).numpy() for t in range(12)])
    for t, frame in enumerate(frames):
        frame[beside[t]] = np.roll(truth[9], (-t, 2 * t), (0, 1))[beside[t]]
    assert max(1 - share for share in fill(frames, CAP)[1]) < 0.01
