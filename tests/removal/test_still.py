"""A camera that stands still, with things that move past it."""

import numpy as np
import pytest
from helpers import pan, panorama

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.removal.frames import buffer_frames
from daovi_lab.removal.still import stands_still, still_background

SIZE = (128, 256)
CAP = sphere.cap(SIZE, 30).numpy()


def buffered(frames, hole=CAP):
    return list(buffer_frames(((frame, hole) for frame in frames), lambda size: size))


def standing(count):
    return np.stack([media.to_frames(panorama(SIZE[1]))] * count)


def with_passer_by(frames):
    """A magenta disc that walks round the cap, and touches its rim from the first frame on."""
    frames = frames.copy()
    for t, frame in enumerate(frames):
        frame[sphere.cap(SIZE, 14, 20 * t, -52).numpy()] = (255, 0, 255)
    return frames


def test_a_passer_by_leaves_nothing_in_the_invented_texture():
    alone, passed = (dl.inpaint(frames, CAP, grow=0) for frames in (standing(14), with_passer_by(standing(14))))
    assert passed.report.seen == 0
    difference = np.abs(passed.after.astype(int) - alone.after)[:, CAP]
    assert difference.mean() < 1 and np.percentile(difference, 99) < 12


def test_only_passers_by_may_move_in_a_still_shot():
    assert stands_still(buffered(with_passer_by(standing(14))))
    assert not stands_still(buffered(pan(14, SIZE[1])))

    bumped = standing(14)
    bumped[5] = np.roll(bumped[5], 1, (0, 1))
    assert not stands_still(buffered(bumped))

    river, water = standing(14), np.random.default_rng(0).integers(0, 255, (28, 128, 3), np.uint8)
    for t, frame in enumerate(river):
        frame[-28:, :128] = np.roll(water, t, 1)
    assert not stands_still(buffered(river))


def test_a_moving_camera_is_noticed_through_a_fence():
    fence = np.tile(np.arange(SIZE[1]) % 8 == 0, (SIZE[0], 1))
    assert stands_still(buffered(standing(6), fence))
    assert not stands_still(buffered(pan(6, SIZE[1]), fence))


@pytest.mark.parametrize("count", [1, 2, 5, 6, 7])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_the_background_is_the_median_over_time(count, depth):
    frames = np.random.default_rng(count).integers(0, np.iinfo(depth).max, (count, *SIZE, 3), depth)
    background = still_background(buffered(frames), 0).crop.pixels
    assert np.abs(background - np.median(frames, 0))[~CAP].max() <= 0.5
