"""The Python side of the viewer, the panels and the studio."""

import base64
import html
import io
import json
import re
import threading

import numpy as np
import pytest
import torch
from helpers import ROOT, hole_psnr, pan, read_all, save_video
from PIL import Image

import daovi_lab as dl
from daovi_lab import InputError, media, show, sphere
from daovi_lab._support import threads
from daovi_lab._support.settings import Settings
from daovi_lab.masks import Cap, Recipe
from daovi_lab.removal import method as methods
from daovi_lab.removal import pipeline
from daovi_lab.removal.method import Method
from daovi_lab.show.charts import curves
from daovi_lab.widgets import Explore, previews
from daovi_lab.widgets.previews import Thumbnails

DISC = Recipe.of(Cap(centre=(180, 0), radius=12))


def carried(viewer):
    return json.loads(html.unescape(re.search('data-clip="([^"]*)"', viewer._repr_mimebundle_()["text/html"])[1]))


def decoded(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))


def test_a_viewer_carries_the_frames_asked_for_and_only_the_changed_part_of_a_second_clip():
    result = dl.inpaint(pan(6), DISC, method="telea")
    clip = carried(show.Viewer(result, frames=range(2, 5)))
    before, after = (layer["frames"][0] for layer in clip["layers"])
    part = decoded(after["patch"])[..., 3:] > 0
    whole = np.where(part, decoded(after["picture"]), decoded(before["picture"]))
    assert (clip["first"], clip["count"]) == (2, 3)
    assert part.mean() < 0.05
    assert hole_psnr(whole, result.after[2], result.holes[2]) > 30
    assert hole_psnr(whole, result.after[2], ~result.holes[2]) > 30
    assert abs(clip["aim"][0]) > 170


def test_a_long_large_clip_is_cut_down_and_says_so(monkeypatch):
    monkeypatch.setattr(show.viewer, "PIXELS_A_CLIP", 150 * 32 * 64)
    viewer = show.Viewer(pan(1).repeat(400, 0))
    assert viewer.caption == "Showing frames 0 to 149 of 400. Reduced to 64×32 for viewing."


def test_clips_that_do_not_match_are_refused():
    with pytest.raises(InputError, match="a has 2 of 128×64, b has 3 of 128×64"):
        show.Viewer({"a": pan(2), "b": pan(3)})
    with pytest.raises(InputError, match="start within"):
        show.Viewer(pan(2), frames=range(5, 9))


def test_names_stay_text():
    name = "\"></script><img src=x onerror='alert(1)'>"
    table = show.Table({name: {name: name}}, name)
    pages = [show.Gallery({name: torch.zeros(3, 4, 8), "t": table})._repr_html_()]
    pages.append(show.Viewer({name: pan(1)})._repr_mimebundle_()["text/html"])
    assert not any("<img src=x" in page for page in pages)
    assert carried(show.Viewer({name: pan(1)}))["layers"][0]["name"] == name


def test_charts_and_globes_have_no_background_of_their_own():
    for picture in (curves([0, 1], {"": [0, 1]}, "x", "y"), show.as_globe(torch.ones(3, 8, 16)), show.flow_key()):
        alpha = decoded(re.search('src="([^"]*)"', show.Gallery({"": picture})._repr_html_())[1])[..., 3]
        assert (alpha[0, 0], alpha.max()) == (0, 255)


def test_the_key_has_the_colour_of_a_flow_to_the_east_on_its_right():
    east = torch.deg2rad(torch.tensor(2.0)) * sphere.tangents((8, 16), "cpu")[0]
    assert show.flow_key()[:3, 120, -4].tolist() == pytest.approx(
        show.flow_colours(east, 2)[:, 4, 8].tolist(), abs=0.03
    )


def test_explore_starts_at_the_defaults_follows_its_controls_and_shows_an_error():
    def draw(longitude, latitude=10, count=2, kind="b"):
        return {f"{kind} {6 // count} at {longitude}, {latitude}": torch.zeros(4, 8)}

    explore = Explore(draw, click=torch.zeros(3, 8, 16), count=(0, 5, 1), kind=["a", "b"])
    assert "b 3 at 0, 10" in explore._repr_mimebundle_()["text/html"]
    explore.controls["count"].value, explore.picker.point = 3, [5, 6]
    assert "b 2 at 5, 6" in explore.output.value
    explore.controls["count"].value = 0
    assert "ZeroDivisionError" in explore.output.value


def test_true_or_false_gives_a_checkbox():
    explore = Explore(lambda depth: {f"depth {depth}": torch.zeros(4, 8)}, depth=True)
    assert "depth True" in explore.output.value
    explore.controls["depth"].value = False
    assert "depth False" in explore.output.value


@pytest.mark.parametrize("frame", [0, 17, 39])
def test_a_draft_fetches_from_other_frames(frame):
    clip = pan(40, 256, step=2)
    finished = previews.draft(Thumbnails(media.from_array(clip)), DISC, frame, Settings())
    assert finished.invented < 0.05
    assert hole_psnr(finished.after, clip[frame], finished.hole) > 25


@pytest.mark.parametrize("frame", [0, 4, 7])
def test_a_full_preview_is_the_jobs_own_frame_and_never_sees_under_the_mask(frame):
    clip, settings = pan(8, step=4), Settings(method="propagate")
    painted = np.where(DISC.masks((64, 128), 8).numpy()[..., None], np.uint8([255, 0, 255]), clip)
    finished = previews.in_full(media.from_array(painted), DISC, frame, settings)
    assert np.abs(finished.after.astype(int) - dl.inpaint(clip, DISC, method="propagate").after[frame]).max() <= 1


def test_only_the_frames_asked_for_come_out_across_windows(monkeypatch):
    monkeypatch.setattr(methods, "MAX_REACH", 2)
    clip, hole = pan(20), next(DISC.holes((64, 128), [0]))
    method = Method.load(Settings(method="gfcip"), media.from_array(clip))
    finished = list(pipeline.fill_holes(((frame, hole) for frame in clip), method, only=range(9, 12)))
    edited = [media.edited(frame, each.edits) for each, frame in zip(finished, clip[9:12], strict=True)]
    assert hole_psnr(np.stack(edited), clip[9:12], hole) > hole_psnr(np.stack(edited), clip[8:11], hole) + 3


def test_the_survey_tells_a_still_camera_from_a_moving_one():
    _, still = previews.survey(Thumbnails(media.from_array(pan(12, step=0))), DISC, 0)
    _, moving = previews.survey(Thumbnails(media.from_array(pan(12, step=3))), DISC, 11)
    assert (still.seen, moving.seen) == pytest.approx((0, 1), abs=0.05)
    assert still.hole_area / 12 == pytest.approx(dl.masks.coverage(sphere.cap((64, 128), 12, 180, 0).numpy()))


@pytest.mark.parametrize(("frame", "first"), [(0, 0), (5, 3), (11, 8)])
def test_a_long_clip_is_surveyed_round_the_frame_in_view(monkeypatch, frame, first):
    monkeypatch.setattr(previews, "SURVEY_FRAMES", 4)
    times, report = previews.survey(Thumbnails(media.from_array(pan(12))), DISC, frame)
    assert (times, report.frames) == (range(first, first + 4), 4)


def test_a_job_in_the_background_stops_when_it_is_no_longer_wanted():
    started, go_on, ended, done = threading.Event(), threading.Event(), threading.Event(), []

    def job():
        try:
            threads.parallel_map(lambda item: (started.set(), go_on.wait(), done.append(item)), range(100))
        finally:
            ended.set()

    unwanted = threads.in_background(job)
    started.wait()
    unwanted.set()
    go_on.set()
    ended.wait()
    assert 0 < len(done) <= threads.MAX_WORKERS


def test_a_studio_opens_its_file_in_place_of_the_starting_recipe(tmp_path):
    DISC.save(tmp_path / "mask.json")
    assert dl.Studio(pan(2), tmp_path / "mask.json", Recipe(grow=7)).recipe == DISC
    assert dl.Studio(pan(2), tmp_path / "new.json", Recipe(grow=7)).recipe == Recipe(grow=7)
    (tmp_path / "mask.json").write_text('{"version": 1, "grow": -1}')
    with pytest.raises(InputError, match="grow should be"):
        dl.Studio(pan(2), tmp_path / "mask.json")


def test_a_studio_with_no_file_named_neither_opens_nor_replaces_another_clips_mask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DISC.save("tour-mask.json")
    studio = dl.Studio(save_video(pan(2), tmp_path / "tour.mp4"))
    assert studio.recipe.regions == []
    assert studio._on_save(
        studio.recipe,
        studio.setup["file"],
    )["question"]
    assert Recipe.load("tour-mask.json") == DISC


def test_a_studio_holds_no_track_that_was_found_on_another_clip():
    released = ROOT / "tests" / "masks" / "released"
    frames = np.asarray(Image.open(released / "frames.png")).reshape(4, 64, 128, 3)
    recipe, other = Recipe.load(released / "version-2.json"), dl.Studio(pan(4))
    other.recipe = recipe
    assert dl.Studio(frames, released / "version-2.json").recipe == recipe
    assert dl.Studio(pan(4), released / "version-2.json").recipe.regions[0].track is None
    assert other.recipe.regions[0].track is None


def test_a_studio_exports_at_the_clips_own_size_and_never_over_the_clip(tmp_path):
    studio = dl.Studio(save_video(pan(3, 1280), tmp_path / "tour.mp4"), tmp_path / "mask.json", DISC)
    studio.export(tmp_path / "masks")
    assert studio.setup["size"] == (512, 1024)
    assert (read_all(tmp_path / "masks")[..., 0] == 255 * sphere.cap((640, 1280), 12, 180, 0).numpy()).all()
    assert (read_all(tmp_path / "masks")[..., 0] > 0).tolist() == studio.masks().tolist()
    with pytest.raises(InputError, match="exists"):
        studio.export(tmp_path / "masks")
    with pytest.raises(InputError, match="holds the input"):
        studio.export(tmp_path, overwrite=True)
    assert list(studio.preview(1).layers) == ["before", "draft"]
    assert "<img" in studio._repr_mimebundle_()["text/html"]


def test_the_draft_of_an_edit_is_made_once_and_never_serves_another(monkeypatch):
    made, draft = [], previews.draft
    monkeypatch.setattr(previews, "draft", lambda *given: made.append(given[1:3]) or draft(*given))
    studio, other = dl.Studio(pan(8, step=4), recipe=DISC), DISC.model_copy(update={"grow": 5})
    studio._on_survey(studio.recipe, 3)
    studio.preview(3)
    assert len(made) == 1
    studio.preview(4)
    studio.recipe = other
    studio.preview(4)
    assert [(recipe.grow, frame) for recipe, frame in made] == [(DISC.grow, 3), (DISC.grow, 4), (5, 4)]
