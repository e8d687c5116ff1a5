"""Click to remove, with the real SAM 2.1."""

import json

import numpy as np
import pytest
from helpers import pan

import daovi_lab as dl
from daovi_lab import masks, media, sphere
from daovi_lab.masks import Recipe, tracking

SIZE = (256, 512)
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
    assert json.loads((tmp_path / "ball.json").read_text())["version"] == 2

    monkeypatch.setattr(tracking, "Segmenter", lambda: pytest.fail("tracked again"))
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
