import math

import pytest
import torch
from helpers import direction_picture
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio

from daovi_lab import sphere


def all_distances(size):
    directions = sphere.pixel_to_direction(sphere.pixel_grid(size).double(), size).flatten(0, 1)
    return sphere.geodesic_distance(directions[:, None], directions[None])


@given(st.integers(0, 1000), st.floats(0, 100), st.sampled_from([(12, 24), (13, 23), (10, 32)]))
def test_growth_equals_a_search_over_all_pixels(seed, degrees, size):
    masks = torch.rand(2, *size, generator=torch.Generator().manual_seed(seed)) < 0.01
    nearest = all_distances(size).rad2deg().where(masks.flatten(1)[:, None], torch.inf).amin(-1).view_as(masks)
    decided = (nearest - degrees).abs() > 1e-3
    assert torch.equal(sphere.grow(masks, degrees)[decided], (nearest <= degrees)[decided])


@given(st.floats(10, 90), st.floats(-180, 180), st.floats(-90, 90))
def test_a_cap_has_the_same_area_anywhere(degrees, longitude, latitude):
    area = (sphere.cap((360, 720), degrees, longitude, latitude) * sphere.area_weights(360)).sum() * (
        math.pi / 360
    ) ** 2
    assert area == pytest.approx(math.tau * (1 - math.cos(math.radians(degrees))), rel=0.06)


def test_the_default_cap_is_the_bottom_rows():
    assert torch.equal(sphere.cap((18, 36), 30), (torch.arange(18) >= 15)[:, None].expand(18, 36))


@pytest.mark.parametrize("size", [(12, 24), (11, 25)])
def test_shepards_filter_equals_the_sum_over_all_pixels(size):
    image = torch.rand(2, *size)
    chords = 2 * (all_distances(size) / 2).sin() * size[0] / math.pi
    kernel = ((chords**2 + 4) ** -1.5 * sphere.area_weights(size[0]).expand(size).flatten()).float()
    expected = image.flatten(1) @ (kernel / kernel.sum(1, keepdim=True)).T
    torch.testing.assert_close(sphere.shepard_filter(image, power=3, core=2).flatten(1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(64, 128), (152, 304), (241, 482)])
@pytest.mark.parametrize(("longitude", "latitude"), [(0, 0), (180, 0), (0, -90), (90, 75)])
def test_a_smooth_fill_is_as_good_at_the_seam_and_the_poles(size, longitude, latitude):
    image, hole = direction_picture(size), sphere.cap(size, 15, longitude, latitude)
    filled = sphere.fill_smoothly(image * ~hole, ~hole[None])
    assert torch.equal(filled[:, ~hole], image[:, ~hole])
    assert (filled - image)[:, hole].abs().mean() < 0.055


def test_a_smooth_fill_stays_in_range_when_little_is_known():
    known = sphere.cap((152, 304), 10, 0, 0)[None]
    filled = sphere.fill_smoothly(torch.full((1, 152, 304), 0.7) * known, known)
    torch.testing.assert_close(filled, torch.full_like(filled, 0.7), atol=0.05, rtol=0)


@pytest.mark.parametrize("size", [(90, 180), (90, 160)])
def test_gradients_of_a_linear_field(size):
    rows = slice(5, -5)
    for slope, tangent in zip(sphere.gradients(direction_picture(size)), sphere.tangents(size, None), strict=True):
        torch.testing.assert_close(slope[:, rows], tangent[:, rows] * math.pi / 90, atol=1e-4, rtol=0)


def test_psnr_agrees_with_scikit_image():
    image, truth = torch.randint(0, 256, (2, 4, 3, 16, 32), dtype=torch.uint8)
    expected = [peak_signal_noise_ratio(b.numpy(), a.numpy()) for a, b in zip(image, truth, strict=True)]
    assert sphere.psnr(image, truth, 255).tolist() == pytest.approx(expected, abs=1e-4)


def test_ws_psnr_weighs_an_error_by_its_area():
    truth = torch.zeros(3, 180, 360)
    assert sphere.ws_psnr(truth + 0.1, truth).item() == pytest.approx(20, abs=1e-3)
    quarter = sphere.cap((180, 360), 60)
    assert sphere.ws_psnr(truth + 0.1 * quarter, truth).item() == pytest.approx(20 + 10 * math.log10(4), abs=1e-2)
    assert sphere.ws_psnr(truth + 0.1 * quarter, truth, where=quarter).item() == pytest.approx(20, abs=1e-3)
