import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rigging import ocam_of

from daovi_lab import sphere
from daovi_lab.stereo.unified import Unified

SIZE, FOCAL, CENTRE = (300, 320), (80.0, 82.0), (158.5, 151.0)


def directions(reach, count=200):
    angle, round_axis = torch.rand(count).double() * reach, torch.rand(count).double() * math.tau
    return sphere.vectors(angle.sin() * round_axis.cos(), angle.sin() * round_axis.sin(), angle.cos())


def test_kannala_brandt_is_opencvs_fisheye():
    k, rays = (0.02, -0.01, 0.003, -0.0004), directions(1.5)
    matrix = np.array([[FOCAL[0], 0, CENTRE[0]], [0, FOCAL[1], CENTRE[1]], [0, 0, 1]])
    theirs = cv2.fisheye.projectPoints(rays.contiguous()[None].numpy(), np.zeros(3), np.zeros(3), matrix, np.array(k))
    assert np.allclose(sphere.KannalaBrandt(SIZE, FOCAL, CENTRE, k).project(3 * rays), theirs[0][0], atol=1e-6)


def test_a_double_sphere_is_a_pinhole_or_stereographic_at_its_ends():
    ray = sphere.rotation_matrix(70.0)[:, 2]
    for alpha, radius in ((0, math.tan(math.radians(70))), (0.5, 2 * math.tan(math.radians(35)))):
        assert float(sphere.DoubleSphere(SIZE, (1, 1), (0, 0), 0, alpha).project(ray)[0]) == pytest.approx(radius, 1e-5)


@given(st.floats(-0.5, 0.6), st.floats(0.52, 0.8))
def test_a_double_sphere_inverts_up_to_its_reach_where_its_radius_is_greatest(xi, alpha):
    lens = sphere.DoubleSphere(SIZE, FOCAL, CENTRE, xi, alpha)
    rays = directions(lens.reach - 0.02)
    assert torch.allclose(lens.unproject(lens.project(rays)), rays, atol=1e-6)
    about = sphere.rotation_matrix(math.degrees(lens.reach) + torch.tensor([-1.0, 0, 1]).double())[..., 2]
    assert lens.project(about)[:, 0].argmax() == 1


@given(st.floats(-0.08, 0.05), st.floats(-0.003, 0.003))
def test_kannala_brandt_inverts_past_a_right_angle(k1, k2):
    lens = sphere.KannalaBrandt(SIZE, FOCAL, CENTRE, (k1, k2))
    rays = directions(min(lens.reach - 0.1, 2))
    assert torch.allclose(lens.unproject(lens.project(rays)), rays, atol=1e-5)


@pytest.mark.parametrize("xi", [0, 0.8, 1.8])
def test_meis_model_is_opencvs_pinhole_behind_a_sphere_and_inverts(xi):
    radial, tangential = (-0.06, 0.17), (0.002, -0.001)
    lens, rays = Unified.from_mei(SIZE, FOCAL, CENTRE, xi, radial, tangential), directions(0.8 + 0.6 * xi)
    matrix = np.array([[FOCAL[0], 0, CENTRE[0]], [0, FOCAL[1], CENTRE[1]], [0, 0, 1]])
    behind = np.array([0, 0, xi], float)
    theirs = cv2.projectPoints(rays.contiguous().numpy(), np.zeros(3), behind, matrix, np.array(radial + tangential))
    assert np.allclose(lens.project(3 * rays), theirs[0][:, 0], atol=1e-6)
    assert torch.allclose(lens.unproject(lens.project(rays)), rays, atol=1e-5)


def test_the_extended_unified_model_is_a_double_sphere_on_an_ellipsoid():
    lens, sphere_lens = Unified(SIZE, FOCAL, CENTRE, 0.63, 1.21), sphere.DoubleSphere(SIZE, FOCAL, CENTRE, 0, 0.63)
    rays, centre = directions(lens.reach - 0.05), torch.tensor(CENTRE)
    due = (sphere_lens.project(rays * torch.tensor([1.1, 1.1, 1])) - centre) / 1.1 + centre
    assert torch.allclose(lens.project(rays), due, atol=1e-4)
    assert torch.allclose(lens.unproject(due), rays, atol=1e-5)
    assert Unified(SIZE, FOCAL, CENTRE, 0.63).reach == pytest.approx(sphere_lens.reach, abs=1e-3)


def test_a_polynomial_that_turns_back_ends_the_lens_there():
    assert sphere.KannalaBrandt(SIZE, FOCAL, CENTRE, (-1 / 12,)).reach == pytest.approx(2, abs=0.005)


def test_ocam_follows_the_lens_that_it_was_fitted_to_and_skews_rows_and_columns_as_published():
    ideal, rays = sphere.KannalaBrandt(SIZE, (80, 80), CENTRE), directions(1.9)
    lens = ocam_of(ideal, (1.02, 0.03, -0.01))
    q, p = (ideal.project(rays) - torch.tensor(CENTRE)).unbind(-1)
    expected = sphere.vectors(-0.01 * p + q + CENTRE[0], 1.02 * p + 0.03 * q + CENTRE[1])
    assert torch.allclose(lens.project(rays), expected, atol=1e-3)
    assert torch.allclose(lens.unproject(expected), rays, atol=1e-3)
