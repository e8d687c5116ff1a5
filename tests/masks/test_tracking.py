"""Click to remove, with the real SAM 2.1."""

import json
import math
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from broken_hub import broken_hub
from helpers import FOOTAGE, needs_footage, pan
from huggingface_hub import constants
from PIL import Image

import daovi_lab as dl
from daovi_lab import masks, media, sphere
from daovi_lab.masks import Recipe, following, raster

SIZE = (256, 512)
RELEASED = Path(__file__).parent / "released"  # written by commit 8af5992, with the holes that it made of them
BOX = {"width": 26, "height": 26}


def ball_along(places):
    truth = np.stack([sphere.cap(SIZE, 12, *place).numpy() for place in places])
    return np.where(truth[..., None], np.uint8([230, 30, 40]), pan(len(places), 512, step=0)), truth


def overlaps(holes, truth):
    return np.array([masks.coverage(a & b) / masks.coverage(a | b) for a, b in zip(holes, truth, strict=True)])


def clicked(*prompts, **more):
    return Recipe.parse({"grow": 0, "regions": [{"prompts": list(prompts), **more}]})


def test_a_box_is_followed_over_a_pole_saved_and_replayed_without_the_model(tmp_path, monkeypatch):
    frames, truth = ball_along([(20, -75 - 5 * t) if t < 3 else (-160, -105 + 5 * t) for t in range(7)])
    recipe = masks.tracked(clicked({"box": {"centre": [20, -75], **BOX}}), media.from_array(frames))
    holes = recipe.masks(SIZE, 7).numpy()
    assert overlaps(holes, truth).min() > 0.8
    recipe.save(tmp_path / "ball.json")
    assert json.loads((tmp_path / "ball.json").read_text())["version"] == 3

    monkeypatch.setattr(following, "Segmenter", lambda *_: pytest.fail("tracked again"))
    assert (dl.inpaint(frames, tmp_path / "ball.json", method="telea").holes == holes).all()
    with pytest.raises(pytest.fail.Exception):
        dl.inpaint(frames[::-1], tmp_path / "ball.json", method="telea")


def test_a_click_in_the_middle_is_followed_both_ways_over_the_seam():
    frames, truth = ball_along([(170 + 5 * t, 5) for t in range(5)])
    result = dl.inpaint(frames, clicked({"frame": 2, "point": [180, 5]}), method="telea")
    assert overlaps(result.holes, truth).min() > 0.8


def test_a_later_click_finds_an_object_that_was_lost():
    frames, truth = ball_along([(0, 0), (2, 0), (120, 10), (122, 10)])
    prompts = {"box": {"centre": [0, 0], **BOX}}, {"frame": 2, "box": {"centre": [120, 10], **BOX}}
    assert overlaps(dl.inpaint(frames, clicked(*prompts), method="telea").holes, truth).min() > 0.75


def lorry(count=5):
    """Frames of a cab and a trailer that drive to the right, and the masks of each."""

    def part(left, right, colour):
        where = np.zeros((count, *SIZE), bool)
        for frame in range(count):
            where[frame, 112:144, left + 2 * frame : right + 2 * frame] = True
        frames[where] = colour
        return where

    frames = pan(count, 512, step=0)
    return frames, part(256, 286, (230, 30, 40)), part(226, 256, (30, 60, 230))


CAB = {"box": {"centre": [10.5, 0], "width": 22, "height": 23}}
LORRY = {"box": {"centre": [0, 0], "width": 43, "height": 23}}


@pytest.mark.parametrize(
    ("prompts", "has_trailer"),
    [
        ([LORRY, {"frame": 2, "point": [0, -20], "erase": True}], [1, 1, 1, 1, 1]),
        ([LORRY | {"frame": 2}, {"frame": 1, "point": [10, 0]}], [1, 1, 1, 1, 1]),
        ([CAB, {"frame": 2, "point": [-8, 0]}], [0, None, 1, 1, 1]),
        ([LORRY, {"frame": 2, "point": [-8, 0], "erase": True}], [1, None, 0, 0, 0]),
    ],
    ids=["off the road", "on a part, in an earlier frame", "on a missing part", "off a wrong part"],
)
def test_a_correcting_click_refines_the_tracked_object_from_then_on(prompts, has_trailer):
    frames, cab, trailer = lorry()
    holes = masks.tracked(clicked(*prompts), media.from_array(frames)).masks(SIZE, 5).numpy()
    for frame, expected in enumerate(has_trailer):
        assert holes[frame][cab[frame]].mean() > 0.85
        if expected is not None:
            assert holes[frame][trailer[frame]].mean() == pytest.approx(expected, abs=0.15)


@needs_footage
def test_clicks_on_the_road_and_on_a_tyre_keep_a_real_car():
    frames = np.stack(list(islice(media.open_any(FOOTAGE / "clips/bus_stop.mp4").read(), 6)))
    prompts = {"point": [-26, -7]}, {"frame": 3, "point": [-20, -20], "erase": True}, {"frame": 5, "point": [-9, -12]}
    holes = masks.tracked(clicked(*prompts), media.from_array(frames)).masks(SIZE, 6).numpy()
    assert all(0.01 < masks.coverage(hole) < 0.02 for hole in holes)


def square(side):
    return [[-side, -side, side, -side, side, side, -side, side]] if side else []


@pytest.mark.parametrize(
    ("sides", "clicked_in", "last", "expected"),
    [
        ([5, 5.5, 6, 6.5, 7, 7.5, 8], 0, None, []),
        ([5, 5, 0, 0, 5, 0, 5], 0, None, ["vanishes in frames 2 to 3, 5"]),
        ([5, 5, 5, 0, 0], 0, 2, []),
        ([5, 5, 5, 12], 0, None, ["balloons in frame 3"]),
        ([12, 5, 5, 5], 3, None, ["balloons in frame 0"]),
        ([5, 5, 5, 2], 0, None, ["shrinks suddenly in frame 3"]),
        ([5 * 1.1**frame for frame in range(12)], 0, None, ["balloons in frames 10 to 11"]),
    ],
)
def test_a_track_that_vanishes_or_balloons_is_told_by_its_frames(sides, clicked_in, last, expected):
    track = {"of": "", "first": 0, "outlines": [square(side) for side in sides]}
    recipe = clicked({"frame": clicked_in, "point": [0, 0]}, name="car", track=track, last=last)
    assert [each.text for each in masks.track_warnings(recipe)] == [f"The mask of “car” {text}" for text in expected]


def test_an_octant_is_an_eighth_of_the_sphere():
    corners = raster.direction([[170, 0], [-145, 0], [-100, 0], [0, 90]])
    assert raster.polygon_area(corners) == raster.polygon_area(corners[::-1]) == pytest.approx(math.pi / 2)


@pytest.mark.parametrize("name", ["version-1", "version-2"])
def test_a_released_recipe_gives_the_holes_that_it_gave_without_the_model(name, monkeypatch):
    monkeypatch.setattr(following, "Segmenter", lambda *_: pytest.fail("tracked again"))
    frames = np.asarray(Image.open(RELEASED / "frames.png")).reshape(4, 64, 128, 3)
    holes = dl.inpaint(frames, RELEASED / f"{name}.json", method="telea").holes
    assert (np.vstack(holes) == np.asarray(Image.open(RELEASED / f"{name}-holes.png"))).all()


def use_hub(hub, monkeypatch):
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.address + "/{repo_id}/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the hub's own attempts


@pytest.mark.parametrize("fault", ["refuses", "hangs", "breaks off"])
def test_a_download_that_fails_is_one_clear_error(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with broken_hub(fault) as hub:
        use_hub(hub, monkeypatch)
        with pytest.raises(dl.InputError, match=r"^cannot download facebook/sam2[^\n]*$"):
            dl.inpaint(pan(2), clicked({"point": [0, 0]}))


def test_a_model_that_was_downloaded_does_not_wait_for_the_network(monkeypatch):
    following.Segmenter()
    with broken_hub("hangs") as hub:
        use_hub(hub, monkeypatch)
        following.Segmenter()
        assert not hub.asked.is_set()


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"frame": 1}, "either a point"),
        ({"point": [0, 0], "erase": True}, "one should show the object"),
        ({"pont": [0, 0]}, "did you mean 'point'"),
        ({"frame": 9, "point": [0, 0]}, "click in frame 9"),
    ],
)
def test_a_bad_prompt_is_named(prompt, message):
    with pytest.raises(dl.InputError, match=message):
        dl.inpaint(pan(3), clicked(prompt))


def test_what_is_tracked_is_grown_by_default_and_a_drawn_recipe_stays_version_1(tmp_path):
    assert Recipe.parse({"regions": [{"prompts": [{"point": [0, 0]}]}]}).grow > 0
    Recipe.of(masks.Cap(centre=(0, 0), radius=5)).save(tmp_path / "cap.json")
    saved = json.loads((tmp_path / "cap.json").read_text())
    assert (saved["version"], saved["grow"]) == (1, 0) and not {"prompts", "track"} & saved["regions"][0].keys()
