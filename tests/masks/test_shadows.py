"""Shadows, found by comparing frames."""

import json
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import daovi_lab as dl
from daovi_lab import masks, media, sphere
from daovi_lab.masks import Recipe, following, tracking

SIZE, COUNT = (96, 192), 14
RELEASED = Path(__file__).parent / "released"


@cache
def passer_by(speed=0.0, darkness=0.55):
    """Frames, the same without the object, its mask and its shadow's. The camera moves `speed` heights a frame."""
    random = np.random.default_rng(0)
    paving = cv2.resize(random.uniform(110, 190, (80, 80)).astype("f4"), None, fx=8, fy=8, interpolation=3)
    x, y, z = sphere.pixel_directions(SIZE).movedim(-1, 0).numpy()
    across, ahead = x / y.clip(0.05), z / y.clip(0.05)  # on the ground
    clip = []
    for t in range(COUNT):
        places = ((each * 40 + 320).astype("f4") for each in (across, ahead + speed * t))
        clean = np.where(y > 0.2, cv2.remap(paving, *places, cv2.INTER_LINEAR), 150)[..., None] * [1, 0.95, 0.9]
        along = ahead - 0.13 * (t - COUNT / 2)
        body = (y > 0) & (np.hypot(across - 1.3, along) < 0.3)
        shadow = (y > 0) & (np.hypot((across - 0.8) / 2, along) < 0.2) & ~body
        seen = np.where(body[..., None], [200, 30, 30], clean * np.where(shadow, darkness, 1)[..., None])
        clip.append((seen.astype("u1"), clean.astype("u1"), body, shadow))
    return tuple(map(np.stack, zip(*clip, strict=True)))


def area(holes):
    return sum(map(masks.coverage, holes))


@pytest.mark.parametrize("speed", [0.0, 0.04])
def test_a_given_mask_takes_its_shadow_on_request(speed):
    frames, _, body, shadow = passer_by(speed)
    holes = masks.holes_of(media.from_array(frames), body, None, 0, shadows=True)
    found = np.stack(list(holes))
    assert area(found & shadow) > 0.9 * area(shadow) > 3 * area(found & ~shadow & ~body)
    assert np.array_equal(next(holes.read(9)), found[9])


def test_no_shadow_is_found_where_there_is_none():
    frames, _, body, _ = passer_by(0.04, darkness=1)
    assert area(masks.holes_of(media.from_array(frames), body, None, 0, shadows=True)) < 1.05 * area(body)


def test_a_shadow_that_stays_is_not_fetched_into_the_hole():
    frames, clean, body, shadow = passer_by()
    # This mask leaves a shadow on both sides, so the nearest frames in time all show the hidden ground in shade.
    beside = np.stack([sphere.grow(torch.from_numpy(each), 6).numpy() for each in body]) & ~body & ~shadow
    frames = np.where(beside[..., None], (0.55 * clean).astype("u1"), frames)
    result = dl.inpaint(frames, body, grow=0, method="propagate", projection="mono")
    assert np.array_equal(result.after[~body], frames[~body])
    assert result.after[body].mean() == pytest.approx(clean[body].mean(), rel=0.05)


def test_a_clicked_object_takes_its_shadow_which_is_saved_and_can_be_left(tmp_path, monkeypatch):
    frames, _, body, shadow = passer_by()
    monkeypatch.setattr(tracking, "follow", lambda clip, *_: (following.outlines_of(body[t]) for t, _ in clip))
    footage, recipe = media.from_array(frames), Recipe.parse({"grow": 0, "regions": [{"prompts": [{"point": [0, 0]}]}]})
    assert masks.frames_to_track(recipe, footage) == 2 * COUNT
    masks.tracked(recipe, footage).save(tmp_path / "mask.json")
    saved = Recipe.load(tmp_path / "mask.json")
    assert saved.version == 3 and masks.frames_to_track(saved, footage) == 0
    assert area(saved.masks(SIZE, COUNT).numpy() & shadow) > 0.9 * area(shadow)

    alone = np.stack(list(masks.holes_of(footage, saved, None, None, shadows=False)))
    assert area(alone & shadow) < 0.1 * area(shadow)
    saved.without_shadows().save(tmp_path / "alone.json")
    assert np.array_equal(Recipe.load(tmp_path / "alone.json").masks(SIZE, COUNT), alone)


def test_a_recipe_of_version_2_asks_for_no_shadow_even_without_its_track(tmp_path):
    fields = json.loads((RELEASED / "version-2.json").read_text())
    fields["regions"] = [region | {"track": None} for region in fields["regions"] if "prompts" in region]
    Recipe.parse(fields).save(tmp_path / "again.json")
    assert Recipe.load(tmp_path / "again.json").version == 2 and "shadow" not in (tmp_path / "again.json").read_text()
    assert not any(region.takes_whole or region.takes_shadow for region in Recipe.parse(fields).regions)
    assert all(region.takes_shadow for region in Recipe.parse(fields | {"version": 3}).regions)
