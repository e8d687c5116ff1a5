import math

import pytest
import torch
from helpers import direction_picture, rotation_flow

from daovi_lab import motion, sphere
from daovi_lab.motion import lucas_kanade

SIZE = (76, 152)


def test_a_yaw_is_the_same_number_of_columns_everywhere_even_at_the_seam():
    flow = motion.to_pixels(rotation_flow(SIZE, yaw=5 * 360 / 152))
    torch.testing.assert_close(flow, torch.tensor([5.0, 0]).view(2, 1, 1).expand_as(flow), atol=1e-3, rtol=0)


def test_pixel_flow_and_back_over_a_pole():
    flow = rotation_flow(SIZE, pitch=8, roll=3)
    torch.testing.assert_close(motion.from_pixels(motion.to_pixels(flow)), flow, atol=1e-5, rtol=0)


def test_warping_fetches_from_the_destination():
    flow = rotation_flow(SIZE, pitch=8, yaw=20)
    torch.testing.assert_close(
        motion.warp(direction_picture(SIZE), flow), direction_picture(SIZE) + flow, atol=1e-3, rtol=0
    )


def test_a_rotation_and_its_inverse_are_consistent_everywhere():
    assert motion.geodesic_error(rotation_flow(SIZE, pitch=10), rotation_flow(SIZE, pitch=-10)).max() < 0.01


def test_the_two_tests_judge_one_column_of_error_differently():
    there, back = rotation_flow((152, 304), yaw=360 / 304), torch.zeros(3, 152, 304)
    error = motion.geodesic_error(there, back)[:, 0]
    torch.testing.assert_close(error, 360 / 304 * sphere.area_weights(152)[:, 0], atol=1e-3, rtol=0)
    assert torch.equal(error < 0.4, sphere.row_latitudes(152).abs() > math.acos(0.4 * 304 / 360))
    assert not motion.euclidean_consistent(there, back).any()


def test_the_error_in_pixels_overstates_only_horizontal_errors_away_from_the_equator():
    still, turned = torch.zeros(3, *SIZE), rotation_flow(SIZE, yaw=1)
    torch.testing.assert_close(motion.pixel_error(turned, still), torch.ones(SIZE), atol=1e-3, rtol=0)
    ahead = motion.pixel_error(rotation_flow(SIZE, pitch=1), still)[10:-10, SIZE[1] // 2]
    torch.testing.assert_close(ahead, torch.ones_like(ahead), atol=0.01, rtol=0)
    assert motion.pixel_error(turned, rotation_flow(SIZE, yaw=-1)).max() < 1e-3


@pytest.mark.parametrize(
    ("there", "back", "passes"), [(0.7, 0, True), (0.72, 0, False), (10, -8.6, True), (10, -8.4, False)]
)
def test_the_euclidean_threshold_grows_with_the_flow(there, back, passes):
    flows = (rotation_flow(SIZE, yaw=columns * 360 / 152) for columns in (there, back))
    assert (motion.euclidean_consistent(*flows) == passes).all()


def test_solving_the_normal_equations_agrees_with_linalg():
    slopes, changes = torch.randn(40, 5, 3), torch.randn(40, 5, 1)
    matrix, right = slopes.mT @ slopes, slopes.mT @ changes
    packed = torch.cat([matrix[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]], right[..., 0]], 1).T[:, None]
    expected = torch.linalg.solve(matrix + 0.1 * torch.eye(3), right)[..., 0].T[:, None]
    torch.testing.assert_close(lucas_kanade.solve(lucas_kanade.with_prior(packed, 0.1)), expected, atol=1e-3, rtol=1e-3)


def test_an_edge_shows_only_the_motion_across_it():
    ones, (east, south) = torch.ones(SIZE), sphere.tangents(SIZE, None)
    found = lucas_kanade.normal_equations(ones, 0 * ones, 0.02 * ones, ones, SIZE)
    whole = lucas_kanade.solve(
        lucas_kanade.with_prior(lucas_kanade.for_whole_flow(found, 0.01 * east), 1e-2, 0.05 * south)
    )
    torch.testing.assert_close(whole, 0.03 * east + 0.05 * south, atol=1e-3, rtol=0)
