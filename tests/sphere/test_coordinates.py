import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from daovi_lab import sphere

angles = st.floats(-180, 180)
sizes = st.tuples(st.integers(2, 40), st.integers(4, 80))


def test_the_convention():
    size = (90, 180)
    pixels = torch.tensor([[89.5, 44.5], [134.5, 44.5], [-0.5, 44.5], [10.0, -0.5]])
    forward_right_back_up = torch.tensor([[0.0, 0, 1], [1, 0, 0], [0, 0, -1], [0, -1, 0]])
    torch.testing.assert_close(sphere.pixel_to_direction(pixels, size), forward_right_back_up)


@given(sizes)
def test_pixel_to_direction_and_back(size):
    back = sphere.direction_to_pixel(sphere.pixel_directions(size), size)
    torch.testing.assert_close(back, sphere.pixel_grid(size), atol=1e-4, rtol=0)


def test_geodesic_distance_is_equation_4_with_latitude():
    height, width = 152, 304
    pixels = torch.rand(2, 500, 2, dtype=torch.float64) * torch.tensor([width - 1, height - 1])
    phi = 2 * math.pi * (pixels[..., 0] + 0.5) / width - math.pi
    theta = math.pi * (pixels[..., 1] + 0.5) / height - math.pi / 2
    paper = (theta[0].cos() * theta[1].cos() * (phi[0] - phi[1]).cos() + theta[0].sin() * theta[1].sin()).arccos()
    torch.testing.assert_close(sphere.geodesic_distance(*sphere.pixel_to_direction(pixels, (height, width))), paper)


def test_a_step_along_a_row_is_longest_at_the_equator():
    """Eq. 6 as printed would make it shortest there."""
    directions = sphere.pixel_directions((152, 304))
    steps = sphere.geodesic_distance(directions[:, 0], directions[:, -1])
    torch.testing.assert_close(steps, sphere.area_weights(152)[:, 0] * math.tau / 304, atol=1e-5, rtol=0)


def test_geodesic_distance_resolves_tiny_angles_and_has_a_gradient_at_zero():
    a = sphere.lonlat_to_direction(torch.tensor([0.0, 0.3])).requires_grad_()
    b = sphere.lonlat_to_direction(torch.tensor([0.0, 0.3 + 1e-4]))
    assert sphere.geodesic_distance(a, b).item() == pytest.approx(1e-4, rel=1e-2)
    sphere.geodesic_distance(a, a.detach()).backward()
    assert a.grad.isfinite().all()


def test_area_weights_are_equation_10_and_add_up_to_the_sphere():
    rows = torch.arange(152)
    torch.testing.assert_close(sphere.area_weights(152)[:, 0], ((rows + 0.5 - 76) * math.pi / 152).cos())
    assert sphere.area_weights(152).sum() * 304 * (math.pi / 152) ** 2 == pytest.approx(4 * math.pi, rel=1e-4)


@given(angles, angles, angles)
def test_rotation_matrix_agrees_with_scipy(yaw, pitch, roll):
    expected = Rotation.from_euler("YXZ", [yaw, pitch, roll], degrees=True).as_matrix()
    np.testing.assert_allclose(sphere.rotation_matrix(yaw, pitch, roll), expected, atol=1e-5)


@given(st.floats(-179, 179), st.floats(-89, 89), angles)
def test_a_turned_camera_faces_its_yaw_and_pitch(yaw, pitch, roll):
    faces = sphere.direction_to_lonlat(sphere.rotation_matrix(yaw, pitch, roll)[:, 2]).rad2deg()
    assert faces.tolist() == pytest.approx([yaw, pitch], abs=1e-2)


@given(angles, angles, angles)
def test_fit_rotation_ignores_points_without_weight(yaw, pitch, roll):
    rotation, start = sphere.rotation_matrix(yaw, pitch, roll), sphere.normalise(torch.randn(50, 3))
    end, weight = sphere.turn(start, rotation), (torch.arange(50) >= 20).float()
    end[:20] = torch.randn(20, 3)
    torch.testing.assert_close(sphere.fit_rotation(start, end, weight), rotation, atol=1e-4, rtol=0)
    torch.testing.assert_close(sphere.fit_rotation(start, end, 0 * weight), torch.eye(3))
