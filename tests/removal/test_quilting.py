"""Lines and patches in a flat view."""

import cv2
import numpy as np
import pytest
from helpers import hole_psnr

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.removal.lines import find_lines
from daovi_lab.removal.quilting import push_pull, quilt

Y, X = np.mgrid[:150, :150]
GAP = np.hypot(X - 75, Y - 75) < 30


def carpet(colour, seed=0, side=150):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 0.06, (side, side)), (0, 0), 1)
    return (np.array(colour) + noise[..., None]).astype("f4")


def stripe(angle, offset, width):
    """Its opacity (H, W, 1)."""
    across = (X - 75) * np.sin(np.radians(angle)) - (Y - 75) * np.cos(np.radians(angle)) - offset
    return np.clip(width / 2 + 0.5 - abs(across), 0, 1)[..., None].astype("f4")


def quilted(image, gap=GAP):
    blanked = image * ~gap[..., None]
    return quilt(blanked, gap, ~gap, push_pull(blanked, (~gap).astype("f4")))


@pytest.mark.parametrize("seed", [0, 1])
def test_small_objects_round_the_gap_are_not_scattered_over_it(seed):
    image = carpet((0.5, 0.4, 0.3))
    for x, y in np.random.default_rng(seed).uniform(20, 130, (40, 2)):
        image[np.hypot(X - x, Y - y) < 3] = 0.05
    assert (quilted(image)[np.hypot(X - 75, Y - 75) < 25, 0] < 0.3).sum() < 5


def test_quilting_continues_a_regular_pattern():
    image = np.dstack([(X // 7 + Y // 5) % 2 * 0.5 + 0.2] * 3).astype("f4")
    filled = quilt(image * ~GAP[..., None], GAP, ~GAP, np.full_like(image, 0.45))
    assert np.abs(filled - image).max() < 0.05


@pytest.mark.parametrize("angle", [0, 37, 115])
def test_stripes_that_cross_in_the_gap_run_on_and_the_floor_keeps_its_texture(angle):
    image, dark, light = carpet((0.5, 0.4, 0.3)), stripe(angle, 6, 5), stripe(angle + 70, -9, 2)
    image += light * (0.9 - image)
    image += dark * (0.1 - image)
    filled = quilted(image)
    assert np.percentile(abs(filled - image)[GAP], 98) < 0.1
    floor = GAP & (stripe(angle, 6, 12) + stripe(angle + 70, -9, 9) == 0)[..., 0]
    assert filled[floor, 0].std() == pytest.approx(image[floor, 0].std(), rel=0.4)


def test_each_side_of_a_border_is_filled_from_its_own_surface():
    beyond = stripe(23, 205, 400)
    image = beyond * carpet((0.7, 0.2, 0.2)) + (1 - beyond) * carpet((0.4, 0.5, 0.5), 1)
    assert (abs(quilted(image) - image)[GAP].max(-1) > 0.12).mean() < 0.005


def test_lines_that_end_in_the_gap_or_miss_each_other_are_not_joined():
    image = carpet((0.5, 0.5, 0.5))
    assert not find_lines(image, GAP, ~GAP)
    image *= 1 - 0.8 * np.where((X < 75)[..., None], stripe(0, 12, 4), stripe(0, -12, 4))
    assert not find_lines(image, GAP, ~GAP)


def test_a_thing_that_only_touches_the_rim_does_not_spread_over_the_floor():
    image = carpet((0.4, 0.4, 0.35))
    bed = np.hypot(X - 130, Y - 75) < 28
    image[bed] = carpet((0.9, 0.3, 0.6), 1)[bed]
    red = quilted(image)[..., 0] > 0.55
    assert red[GAP & (X < 92)].mean() < 0.005


def test_a_line_off_the_centre_of_a_wide_cap_stays_straight():
    x, y, z = sphere.pixel_directions((384, 768)).unbind(-1)
    on_line = ((0.6 * x + 0.8 * z) / y - 0.45).abs() < 0.04
    frame = media.to_frames(sphere.resize(0.6 - 0.45 * on_line.expand(3, -1, -1), (192, 384)))
    result = dl.inpaint(frame, nadir=42, method="propagate")
    assert hole_psnr(result.after[0], frame, result.holes[0]) > 30
