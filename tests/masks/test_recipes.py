"""Recipe files: what they replay, and what is said of damaged ones."""

import json

import numpy as np
import pytest
from helpers import ROOT, pan, read_all

import daovi_lab as dl
from daovi_lab import InputError, masks, media
from daovi_lab.masks import Cap, Recipe, Region

EXAMPLE = ROOT / "data" / "masks" / "every-shape.json"
TEXT = EXAMPLE.read_text(encoding="utf-8")


def test_version_1_keeps_its_meaning():
    holes = Recipe.load(EXAMPLE).masks((128, 256), 12)
    assert holes.sum((1, 2))[[0, 1, 5, 8, 11]].tolist() == [4243, 4925, 5434, 5762, 4399]
    assert holes.nonzero().float().mean(0).tolist() == pytest.approx([5.648, 26.788, 131.749], abs=0.01)


def test_a_saved_recipe_opens_as_it_was(tmp_path):
    named = Region(name='Zoë "[\n1,\n2\n]" <b>', shapes=[Cap(centre=(1 / 3, -1e-7), radius=5)])
    for recipe in (Recipe.load(EXAMPLE), Recipe(regions=[named])):
        recipe.save(tmp_path / "mask.json", overwrite=True)
        assert Recipe.load(tmp_path / "mask.json") == recipe


def test_saving_replaces_nothing_unasked(tmp_path):
    for name in ("mask.json", "tour.mp4"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError):
            Recipe().save(tmp_path / name, overwrite=name == "tour.mp4")
        assert (tmp_path / name).read_text() == "mine"


def test_a_job_replays_the_recipe_exactly_and_grow_replaces_its_growth():
    recipe, clip = Recipe.load(EXAMPLE), pan(4)
    for mask in (EXAMPLE, recipe):
        assert (dl.inpaint(clip, mask, method="telea").holes == recipe.masks((64, 128), 4).numpy()).all()
    bare = recipe.model_copy(update={"grow": 0}).masks((64, 128), 4).numpy()
    assert (dl.inpaint(clip, EXAMPLE, method="telea", grow=0).holes == bare).all()


def test_written_masks_give_the_same_holes(tmp_path):
    holes, footage = Recipe.load(EXAMPLE).masks((64, 128), 4).numpy(), media.from_array(pan(4))
    masks.write_masks(holes, tmp_path / "masks", footage)
    assert set(np.unique(read_all(tmp_path / "masks"))) == {0, 255}
    assert (np.stack(list(masks.holes_of(footage, tmp_path / "masks", None, 0))) == holes).all()


def test_a_recipe_that_marks_nothing_in_the_clip_is_refused():
    late = Recipe(regions=[Region(shapes=[Cap(centre=(0, 0), radius=9)], first=50)])
    with pytest.raises(InputError, match=r"marks no pixel of this clip \(128×64, frames 0 to 3\)"):
        dl.inpaint(pan(4), late)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(tmp_path, encoding):
    (tmp_path / "MASK.JSON").write_text(TEXT, encoding, newline="\r\n")
    assert Recipe.load(tmp_path / "MASK.JSON") == Recipe.load(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"radius": 6', '"radius": -6', "regions[0].shapes[1].radius should be greater than or equal to 0.05, not -6"),
        ('"radius": 6', '"radius": "6°"', "regions[0].shapes[1].radius should be a valid number, not '6°'"),
        ('"radius": 6', '"radius": true', "regions[0].shapes[1].radius should be a number, not true"),
        ('"radius": 6', '"radius": NaN', "regions[0].shapes[1].radius should be a finite number"),
        ('"radius": 6, ', "", "regions[0].shapes[1].radius is missing"),
        ('"radius": 6', '"radius": 6, "radius": 7', "'radius' is set twice"),
        ('"centre": [178', '"center": [178', "regions[0].shapes[1].center is unknown: did you mean 'centre'?"),
        ("[178, 12]", "[12, 178]", "regions[0].shapes[1].centre should be [longitude, latitude]"),
        ("[178, 12]", "[178]", "regions[0].shapes[1].centre should be [longitude, latitude]"),
        ("[178, 12]", '"178, 12"', "regions[0].shapes[1].centre should be a list in [ ]"),
        ('"kind": "cap"', '"kind": "circle"', "regions[0].shapes[1].kind should be one of cap, stroke, box, polygon"),
        ('"kind": "cap", ', "", "regions[0].shapes[1].kind should be one of"),
        ("[-60, -25]", "[120, -10]", "regions[1].shapes[0].points [0] and [1] are on opposite sides"),
        ("[-60, -25]", "[-60, null]", "regions[1].shapes[0].points[1][1] should be a valid number"),
        (", [-160, 75], [-80, 60]", "", "regions[2].shapes[0].points should have at least 3 items, not 2"),
        ('"frame": 8', '"frame": 0', "regions[1].keyframes should be in order of their frames"),
        ('"frame": 8', '"frame": 8.5', "regions[1].keyframes[1].frame should be a valid integer"),
        ("[40, -20]", "[120, 10]", "regions[1].keyframes [0] and [1] are on opposite sides"),
        ('"scale"', '"size"', "regions[1].keyframes[1].size is unknown: choose from frame, centre, scale, turn"),
        ('"last": 10', '"last": 0', "regions[1].last should not be before its first frame"),
        ('"regions": [', '"regions": [3, ', "regions[0] should be an object in { }, not 3"),
        ('"seed": 3, ', "", "random.seed is missing"),
        ('"grow"', '"Grow"', "Grow is unknown: did you mean 'grow'?"),
        ('"version": 1', '"version": 4', "version 4, from a newer daovi-lab"),
        ('"version": 1,', "", "version is missing"),
        ('"grow": 1.5,', '"grow": 1.5', "not valid JSON: Expecting ',' delimiter: line 4"),
        (TEXT[200:], "", "not valid JSON"),
        (TEXT, "", "not valid JSON"),
        (TEXT, "[" * 100_000, "not valid JSON"),
        (TEXT, " " * 5_000_001, "too large"),
    ],
    ids=lambda text: text[:24],
)
def test_a_damaged_recipe_names_the_field_at_fault(tmp_path, old, new, message):
    assert old in TEXT
    (tmp_path / "mask.json").write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError) as refusal:
        dl.inpaint(pan(2), tmp_path / "mask.json")
    assert "mask.json" in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([{"kind": "cap", "centre": [0, 0], "radius": 1}] * 5001, "above the limit of 5,000"),
        ([{"kind": "stroke", "points": [[0, 0], [170, 0]] * 20, "radius": 0.05}], "too long for their radius"),
    ],
)
def test_a_recipe_past_the_limits_is_refused(tmp_path, shapes, message):
    (tmp_path / "mask.json").write_text(json.dumps({"version": 1, "regions": [{"shapes": shapes}]}))
    with pytest.raises(InputError, match=message):
        Recipe.load(tmp_path / "mask.json")


def test_the_nadir_cap_is_added_resized_and_removed_and_the_rest_stays():
    shadow = Cap(centre=(0, -60), radius=9)
    added = Recipe.of(shadow).with_nadir(25)
    assert [region.shapes for region in added.regions] == [[Cap(centre=(0, -90), radius=25)], [shadow]]
    painted = Recipe.of(Cap(centre=(0, -90), radius=25), shadow)
    assert painted.with_nadir(40) == Recipe.of(Cap(centre=(0, -90), radius=40), shadow)
    assert painted.with_nadir(0) == Recipe.of(shadow) == Recipe.of(shadow).with_nadir(0)
    with pytest.raises(InputError, match="radius"):
        painted.with_nadir(-5)
