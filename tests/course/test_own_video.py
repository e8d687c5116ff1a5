"""Lesson 11, with a reader's own files."""

from pathlib import Path

import pytest
from helpers import pan, save_video

from daovi_lab import course, masks
from daovi_lab._support.paths import NOTEBOOKS
from daovi_lab.course import copies
from daovi_lab.masks import Cap, Region


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the lesson's cells in this process. `draw` is given the studio, once the lesson has shown it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(course, "start", lambda: None)  # it needs a kernel
    lesson = copies.read_lesson(NOTEBOOKS / "11_your_own_video.ipynb")
    parameters, *cells = (cell.source for cell in lesson.cells if cell.cell_type == "code")

    def run(draw=lambda studio: None, **given):
        names = {}
        exec(parameters, names)
        names |= given
        for cell in cells:
            exec(cell, names)
            if "dl.Studio(" in cell:
                draw(names["studio"])
        return names

    return run


def clip(path, count=3, name="forest"):
    Path(path).parent.mkdir(exist_ok=True)
    return str(save_video(pan(count, name=name), Path(path)))


def test_two_clips_of_one_name_share_neither_mask_nor_result_and_nadir_rules_the_cap(run):
    spot = Region(shapes=[Cap(centre=(0, 0), radius=9)])

    def draw_and_save(studio):
        studio.recipe = studio.recipe.model_copy(update={"regions": [*studio.recipe.regions, spot]})
        studio.recipe.save(studio.setup["file"])

    first = run(draw_and_save, video=clip("a/Drive.mp4"))
    other = run(video=clip("b/Drive.mp4", name="city"))
    again = run(video="a/Drive.mp4", nadir=40)
    assert spot not in other["studio"].recipe.regions
    assert [region.shapes for region in again["studio"].recipe.regions] == [
        [Cap(centre=(0, -90), radius=40)],
        spot.shapes,
    ]
    assert len({each["output"] for each in (first, other, again)}) == 3


def test_it_runs_with_no_cap_and_previews_a_mask_that_starts_late(run, capsys):
    def draw(studio):
        studio.recipe = masks.Recipe(regions=[Region(shapes=[Cap(centre=(0, 0), radius=9)], first=10, last=10)])

    video = clip("tour.mp4", 12)
    assert "output" not in run(video=video, nadir=0)
    assert "Nothing is marked yet" in capsys.readouterr().out
    assert run(draw, video=video, nadir=0)["preview"].holes[0].any()
