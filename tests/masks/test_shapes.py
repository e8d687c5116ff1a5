"""Shapes and keyframes, against a test of every pixel."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as FlatPath
from scipy.spatial import geometric_slerp

from daovi_lab import masks, sphere
from daovi_lab.masks import Box, Cap, Keyframe, Polygon, RandomShapes, Recipe, Region, Stroke
from daovi_lab.masks.raster import axes, direction

SIZE = (90, 180)
PIXELS = sphere.pixel_to_direction(sphere.pixel_grid(SIZE).double(), SIZE).numpy()
longitudes = st.sampled_from([0, 180, -180]) | st.floats(-180, 180)
places = st.tuples(longitudes, st.sampled_from([0, 90, -90]) | st.floats(-90, 90))


def hole(*shapes, size=SIZE, frame=0, **more):
    return next(Recipe.of(*shapes, **more).holes(size, [frame]))


def degrees_from(point):
    return np.degrees(np.arccos((PIXELS @ point).clip(-1, 1)))


def lonlat(directions):
    return sphere.direction_to_lonlat(torch.tensor(directions)).rad2deg().clamp(min=-180).tolist()


def middle_of(pixels):
    total = (PIXELS * (pixels * sphere.area_weights(SIZE[0]).numpy())[..., None]).sum((0, 1))
    return total / np.linalg.norm(total)


@given(places, st.floats(0.5, 90))
def test_a_cap_holds_the_pixels_within_its_radius(centre, radius):
    beyond = degrees_from(direction(centre)) - radius
    assert (hole(Cap(centre=centre, radius=radius)) == (beyond < 0))[abs(beyond) > 1e-5].all()


def test_a_cap_at_the_nadir_is_that_of_the_option():
    assert (hole(Cap(centre=(0, -90), radius=24)) == sphere.cap(SIZE, 24).numpy()).all()


@given(places, st.floats(0, 360), st.floats(1, 170), st.floats(2, 40))
def test_a_stroke_holds_the_pixels_near_its_great_circle(start, bearing, length, radius):
    ends = np.stack([direction(start), (axes(*start, bearing) @ axes(length))[:, 2]])
    beyond = np.degrees(np.arccos((PIXELS @ geometric_slerp(*ends, np.linspace(0, 1, 900)).T).max(-1).clip(-1, 1)))
    drawn = hole(Stroke(points=lonlat(ends), radius=radius))
    assert (drawn == (beyond < radius))[abs(beyond - radius) > 0.01 + radius / 400].all()


@given(places, st.integers(0, 1000), st.integers(3, 12))
def test_a_polygon_is_the_flat_one_in_a_view_of_it(centre, seed, count):
    # A perspective view takes great circles to straight lines. The corners come in any order, so edges cross.
    flat, view = np.random.default_rng(seed).uniform(-2, 2, (count, 2)), axes(*centre)
    corners = np.c_[flat, np.ones(count)] @ view.T
    seen = (PIXELS @ view).reshape(-1, 3)
    inside = FlatPath(flat).contains_points(seen[:, :2] / seen[:, 2:].clip(1e-9)) & (seen[:, 2] > 0)
    assert (hole(Polygon(points=lonlat(corners))) == inside.reshape(SIZE)).all()


@pytest.mark.parametrize(
    ("points", "share"),
    [
        ([(0, 0), (90, 0), (0, 90)], 1 / 8),
        ([(0, -90), (-90, 0), (180, 0)], 1 / 8),
        ([(0, 0), (0, 90), (180, 0), (90, 0)], 1 / 4),
        ([(0, 10), (180, 10), (90, 0)], 2 / 9),
        ([(0, 0), (10, 0), (20, 0)], 0),
        ([(5, 5), (5, 5), (5, 5)], 0),
    ],
)
def test_corners_on_a_pole_and_edges_over_one_give_the_right_area(points, share):
    for order in (points, points[::-1]):
        assert masks.coverage(hole(Polygon(points=order), size=(360, 720))) == pytest.approx(share, abs=1e-3)


@given(places, st.floats(20, 160), st.floats(20, 160), st.floats(-180, 180))
def test_a_box_has_the_solid_angle_of_a_pyramid(centre, width, height, turn):
    share = np.arcsin(np.sin(np.radians(width) / 2) * np.sin(np.radians(height) / 2)) / np.pi
    box = hole(Box(centre=centre, width=width, height=height, turn=turn), size=(720, 1440))
    assert masks.coverage(box) == pytest.approx(share, rel=0.03)


def test_erasing_takes_only_from_what_came_before_in_the_same_region():
    big, small, dot = (Cap(centre=(180, 30), radius=radius) for radius in (40, 20, 8))
    rubber = Cap(centre=small.centre, radius=20, erase=True)
    assert (hole(big, rubber, dot) == (hole(big) & ~hole(small) | hole(dot))).all()
    apart = Recipe(regions=[Region(shapes=[big]), Region(shapes=[rubber])])
    assert (apart.masks(SIZE, 1)[0].numpy() == hole(big)).all()


@given(places, st.floats(0, 360), st.floats(1, 175), st.integers(0, 10))
def test_keyframes_are_joined_by_a_great_circle_at_one_speed(start, bearing, length, frame):
    ends = np.stack([direction(start), (axes(*start, bearing) @ axes(length))[:, 2]])
    keyframes = [Keyframe(frame=0, centre=start), Keyframe(frame=10, centre=lonlat(ends[1]), scale=2)]
    beyond = degrees_from(geometric_slerp(*ends, frame / 10)) - 15 * (1 + frame / 10)
    moved = hole(Cap(centre=start, radius=15), keyframes=keyframes, frame=frame)
    assert (moved == (beyond < 0))[abs(beyond) > 1e-4].all()


def test_a_region_is_upright_at_its_keyframes_and_does_not_jump_there():
    person = Box(centre=(0, -30), width=12, height=50)
    keyframes = [Keyframe(frame=0, centre=(0, -30)), Keyframe(frame=1000, centre=(120, -30))]
    size = (720, 1440)
    arrived = hole(Box(centre=(120, -30), width=12, height=50), size=size)
    assert (hole(person, keyframes=keyframes, size=size, frame=5000) == arrived).all()
    assert (hole(person, keyframes=keyframes, size=size, frame=999) != arrived).sum() < 0.05 * arrived.sum()


def test_the_anchor_is_what_a_keyframe_places_and_scales_about():
    region = Region(
        shapes=[Cap(centre=(30, 0), radius=10)], anchor=(10, 0), keyframes=[Keyframe(frame=3, centre=(170, 0), scale=2)]
    )
    np.testing.assert_allclose(middle_of(region.hole(SIZE, 0)), direction((210, 0)), atol=0.01)


def test_a_region_is_there_from_its_first_frame_to_its_last():
    recipe = Recipe(regions=[Region(shapes=[Cap(centre=(0, 0), radius=9)], first=2, last=4)])
    assert recipe.masks(SIZE, 7).any((1, 2)).tolist() == [False, False, True, True, True, False, False]


def test_a_recipe_marks_the_same_place_at_any_size():
    recipe = Recipe(
        grow=3,
        regions=[Region(shapes=[Stroke(points=[(150, 60), (-150, 70), (-120, -20)], radius=8)])],
        random=RandomShapes(seed=4),
    )
    small, large = (next(recipe.holes(size, [9])) for size in ((256, 512), (1280, 2560)))
    assert (small == large[2::5, 2::5]).mean() > 0.99
    assert masks.coverage(small) == pytest.approx(masks.coverage(large), rel=0.03)


def test_a_recipes_random_shapes_are_those_of_training():
    assert torch.equal(Recipe(random=RandomShapes(seed=7)).masks(SIZE, 6), masks.random_masks(6, SIZE, 7))
