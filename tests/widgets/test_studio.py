"""The mask studio as a student meets it: in JupyterLab, in Chromium."""

import json
import re

import numpy as np
import pytest
from broken_hub import broken_hub
from helpers import ROOT, pan, read_all, save_frames
from jupyter_lab import Notebook, Panel, drag, flat, watched_page
from PIL import Image
from playwright.sync_api import expect

import daovi_lab as dl
from daovi_lab import masks, sphere
from daovi_lab._support.settings import Settings
from daovi_lab.masks import Recipe

SIZE, COUNT = (128, 256), 20
RELEASED = ROOT / "tests" / "masks" / "released"
TRIPOD = "dl.Recipe(grow=1).with_nadir(25)"


@pytest.fixture(scope="module", autouse=True)
def clips(folder):
    """A turning camera, and one that stands while a ball crosses the seam. Returns where the ball is."""
    save_frames(pan(COUNT, 256, step=4), folder / "clip")
    ball = np.stack([sphere.cap(SIZE, 14, 165 + 6 * t, 0).numpy() for t in range(4)])
    save_frames(np.where(ball[..., None], np.uint8([230, 30, 40]), pan(4, 256, step=0)), folder / "ball")
    return ball


class Studio(Panel):
    def __init__(self, notebook, file, recipe="dl.Recipe()", clip="clip", cell=0):
        source = f"import daovi_lab as dl\nstudio = dl.Studio({clip!r}, {file!r}, {recipe})\nstudio"
        super().__init__(notebook, source, cell)
        self.status, self.notices = self.output.get_by_role("status"), self.output.get_by_role("alert")
        self.measures, self.state = self.output.locator(".measures"), self.output.locator(".state")
        expect(self.measures).to_contain_text("This frame")

    def script(self, body):
        return self.output.locator(".daovi-studio").evaluate(f"async ({{ studio }}) => {{ {body} }}")

    def scrub(self, frame):
        self.slide("Frame", frame)
        self.script(f"while (studio.editor.frame !== {frame}) await new Promise(requestAnimationFrame)")

    def shown_hole(self):
        pixels = self.script("studio.redraw(); return Array.from(studio.stage.pictures.hole.data)")
        return np.reshape(pixels, SIZE) > 0

    def drawing(self):
        return json.loads(self.script("return JSON.stringify(studio.editor.committed)"))

    def regions(self):
        return Recipe.parse(self.drawing()).regions

    def holes(self):
        """As Python has them, once the last edit has reached it."""
        for _ in range(200):
            if self.notebook.value("studio.drawing") == (drawn := self.drawing()):
                return Recipe.parse(drawn).masks(SIZE, COUNT).numpy()
        raise AssertionError("the kernel never got the drawing")

    def save(self):
        self.press("Save")
        expect(self.status).to_contain_text("Saved")


def overlap(hole, other):
    return masks.coverage(hole & np.asarray(other)) / masks.coverage(hole | np.asarray(other))


def test_draw_across_the_seam_undo_scrub_save_and_replay(notebook, folder):
    studio = Studio(notebook, "drawn.json")
    drag(studio.flat, flat(160, 0), flat(200, 0))  # off the right edge
    drag(studio.flat, flat(0, 40), flat(30, 40))
    assert studio.holes()[0][sphere.cap(SIZE, 3, 15, 40)].all()
    notebook.page.keyboard.press("Control+z")
    bar = masks.Stroke(points=[(160, 0), (-160, 0)], radius=6)
    assert overlap(studio.holes()[0], Recipe.of(bar).masks(SIZE, 1)[0]) > 0.93
    studio.press("Redo", "Undo")

    studio.scrub(10)
    studio.press("Move")
    drag(studio.flat, flat(170, 0), flat(90, 0))
    studio.scrub(5)
    expect(studio.output.locator(".marks button")).to_have_count(2)
    halfway = Recipe.of(masks.Stroke(points=[(120, 0), (160, 0)], radius=6)).masks(SIZE, 1)[0]
    assert overlap(studio.shown_hole(), halfway) > 0.9

    studio.save()
    replayed = dl.inpaint(folder / "clip", folder / "drawn.json", method="telea").holes
    assert (replayed == studio.holes()).all()
    assert (replayed[5] == studio.shown_hole()).all()
    studio.press("Export PNGs")
    expect(studio.status).to_contain_text("Wrote")
    assert ((read_all(folder / "drawn-png")[..., 0] > 0) == replayed).all()


def test_the_browser_shows_the_very_pixels_that_python_removes(notebook):
    studio = Studio(notebook, "none.json", f"dl.Recipe.load({str(ROOT / 'data/masks/every-shape.json')!r})")
    holes = studio.holes()
    for frame in (0, 3, 8, 19):
        studio.scrub(frame)
        assert (studio.shown_hole() != holes[frame]).sum() <= 2
    expect(studio.measures).to_contain_text(f"This frame: {masks.coverage(holes[19]):.1%}")


def test_each_tool_draws_in_the_view_what_it_says(notebook):
    studio = Studio(notebook, "none.json")
    studio.press("Nadir", "Cap")
    drag(studio.view, (0.5, 0.5), (0.75, 0.5))
    radius = np.degrees(np.arctan(np.tan(np.radians(50)) / 2))
    assert overlap(studio.holes()[0], sphere.cap(SIZE, radius)) > 0.93

    studio.press("Erase")
    studio.slide("Radius", 15)
    drag(studio.view, (0.5, 0.5))
    assert overlap(studio.holes()[0], sphere.cap(SIZE, radius) & ~sphere.cap(SIZE, 15)) > 0.9

    def in_view(hole):
        return sphere.to_perspective(hole[None], (90, 120), 100, 180)[0].numpy() > 0.5

    square = np.zeros((90, 120), bool)
    square[27:63, 36:84] = True
    studio.press("Delete", "Seam", "Box")
    drag(studio.view, (0.3, 0.3), (0.7, 0.7))
    box = studio.holes()[0]
    assert (in_view(Recipe.parse(notebook.value("studio.drawing")).masks(SIZE, 1)[0]) != square).mean() < 0.02

    studio.press("Delete", "Polygon")
    for corner in ((0.3, 0.3), (0.7, 0.3), (0.9, 0.9), (0.7, 0.7), (0.3, 0.7)):
        drag(studio.view, corner)
        if corner == (0.9, 0.9):
            notebook.page.keyboard.press("Control+z")
    notebook.page.keyboard.press("Enter")
    assert overlap(studio.holes()[0], box) > 0.95
    studio.slide("Grow", 5)
    assert masks.coverage(studio.holes()[0]) > 1.3 * masks.coverage(box)
    assert (studio.shown_hole() == studio.holes()[0]).all()


def test_painting_on_a_moved_and_resized_region_lands_under_the_brush(notebook):
    studio = Studio(notebook, "none.json")
    drag(studio.flat, flat(0, -75))
    studio.scrub(9)
    studio.press("Move")
    drag(studio.flat, flat(0, -75), flat(120, 20))
    studio.slide("Size", 1)
    moved = studio.holes()[9]
    assert overlap(moved, sphere.cap(SIZE, 12, 120, 20)) > 0.8
    studio.press("Brush")
    drag(studio.flat, flat(60, -10))
    assert overlap(studio.holes()[9] & ~moved, sphere.cap(SIZE, 6, 60, -10)) > 0.8
    studio.press("Ends here")
    assert studio.holes().any((1, 2)).tolist() == [True] * 10 + [False] * 10


def test_random_masks_coverage_and_previews(notebook):
    studio = Studio(notebook, "none.json")
    studio.output.get_by_label("Seed").fill("7")
    notebook.page.keyboard.press("Enter")
    assert (studio.holes() == masks.random_masks(COUNT, SIZE, 7).numpy()).all()
    studio.press("Random masks", "Cap")
    drag(studio.flat, flat(0, -89), flat(0, -59))  # a camera that only turns never sees its nadir
    expect(studio.measures).to_contain_text(re.compile(r"Whole clip: 6\.\d% on average. About (9\d|100)% of the hole"))

    notebook.value("0", "studio.recipe = dl.Recipe.of(dl.masks.Cap(centre=(0, 0), radius=10))")
    expect(studio.measures).to_contain_text(re.compile(r"0\.[78]% on average. About 0% of the hole"))
    studio.press("Preview")
    expect(studio.status).to_contain_text("A draft, from a few frames nearby. 0% of")
    studio.press("Full quality")
    expect(studio.status).to_contain_text(f"Filled by {Settings().method}")
    studio.press("Undo")
    assert studio.holes()[0, -1].all()


def test_full_quality_shows_all_of_the_fill_after_a_slider_went_away_and_back(notebook):
    studio = Studio(notebook, "none.json", "dl.Recipe.of(dl.masks.Cap(centre=(-90, 0), radius=10))")
    save = studio.output.get_by_role("button", name="Save")
    place, tinted = save.bounding_box()["x"], studio.colour(studio.flat, *flat(-90, 0))
    studio.press("Preview")
    drag(studio.output.get_by_role("slider", name="Grow"), (0.05, 0.5), (0.8, 0.5), (0, 0.5))
    studio.press("Full quality")
    expect(studio.status).to_contain_text("Filled by")
    assert abs(studio.colour(studio.flat, *flat(-90, 0)) - tinted).max() > 0.1
    assert save.bounding_box()["x"] == place
    expect(studio.output.get_by_role("button", name="Undo")).to_be_disabled()


def test_an_edit_ends_the_survey_of_the_drawing_before_it(notebook):
    studio = Studio(notebook, "none.json", TRIPOD)
    expect(studio.measures).to_contain_text("Whole clip")
    endless = "lambda **_: all(while_wanted(iter(lambda: not time.sleep(0.05), None)))"
    notebook.value("0", f"import time; from daovi_lab._support.threads import *; studio._on_survey = {endless}")
    drag(studio.flat, flat(0, 0))
    expect(studio.measures).to_contain_text("Finding what")
    studio.script("studio.previewer.survey = () => {}")
    assert any(notebook.value("len(jobs)", "jobs = list(studio._jobs.values())") for _ in range(200))
    drag(studio.flat, flat(40, 0))
    assert any(notebook.value("all(job.wait(0.1) for job in jobs)") for _ in range(200))


def test_a_region_remembers_through_its_file_in_which_frame_it_was_drawn(notebook, folder):
    studio = Studio(notebook, "later.json")
    studio.scrub(10)
    drag(studio.flat, flat(0, 0))
    studio.save()
    assert Recipe.load(folder / "later.json").is_steady
    again = Studio(notebook, "later.json")
    again.scrub(19)
    again.press("Move")
    drag(again.flat, flat(0, 0), flat(60, 0))
    assert [keyframe.frame for keyframe in again.regions()[0].keyframes] == [10, 19]


def test_tools_that_find_nothing_to_work_on_change_nothing(notebook):
    studio = Studio(notebook, "none.json", TRIPOD)
    studio.scrub(5)
    studio.press("Ends here")
    before = studio.drawing()
    for frame, tool, place in [(3, "Move", (0, 50)), *((12, tool, (0, -80)) for tool in ("Erase", "Move", "Not it"))]:
        studio.scrub(frame)
        studio.press(tool)
        drag(studio.flat, flat(*place), flat(40, 0))
        expect(studio.status).to_contain_text(re.compile("nothing to|No object"))
        assert studio.drawing() == before
    expect(studio.output.get_by_role("slider", name="Size")).to_be_disabled()
    studio.press("Brush")
    drag(studio.flat, flat(0, 0))
    expect(studio.status).to_contain_text("now ends in frame 12, not 5")


def test_an_open_polygon_is_kept_by_save_and_by_another_tool(notebook, folder):
    studio = Studio(notebook, "polygon.json")
    for count, button in enumerate(("Brush", "Save"), 1):
        studio.press("Polygon")
        for corner in ((0, 0), (40, 0), (20, 30)):
            drag(studio.flat, flat(*corner))
        studio.press(button)
        assert len(studio.regions()[0].shapes) == count
    expect(studio.state).to_have_text("No changes")
    assert len(Recipe.load(folder / "polygon.json").regions[0].shapes) == 2


def test_save_asks_before_it_replaces_someone_elses_file(notebook, folder):
    studio, file = Studio(notebook, "taken.json"), folder / "taken.json"
    file.write_text("theirs")
    save = studio.output.get_by_role("button", name="Save")
    save.dblclick()
    expect(studio.notices).to_contain_text("taken.json exists")
    save.click()
    studio.press("Cancel")
    save.click()
    expect(studio.notices).to_contain_text("taken.json exists")
    assert file.read_text() == "theirs"

    file.write_text("theirs, changed after the question")
    studio.press("Replace")
    expect(studio.notices).to_contain_text("taken.json exists")
    assert file.read_text().startswith("theirs")
    studio.press("Replace")
    expect(studio.status).to_contain_text("Saved")
    assert Recipe.load(file).regions[0].shapes == []

    name = studio.output.get_by_label("File name")
    name.fill("")
    name.press_sequentially("clip/0000.png/<b>dd")  # to JupyterLab, D D means "delete this cell"
    studio.press("Save")
    expect(studio.status).to_contain_text("cannot write clip/0000.png/<b>dd.json")


def test_export_asks_too_and_never_removes_other_files(notebook, folder):
    studio = Studio(notebook, "again.json", TRIPOD, "ball")
    studio.press("Export PNGs")
    expect(studio.status).to_contain_text("Wrote")
    studio.press("Export PNGs", "Replace")
    expect(studio.status).to_contain_text("Wrote")
    (folder / "again-png" / "holiday.png").write_text("mine")
    studio.press("Export PNGs", "Replace")
    expect(studio.status).to_contain_text("holiday.png")
    assert (folder / "again-png" / "holiday.png").read_text() == "mine"


def test_an_unsaved_drawing_is_marked_and_outlasts_any_number_of_runs_of_its_cell(notebook):
    studio = Studio(notebook, "unsaved.json")
    expect(studio.state).to_be_empty()
    drag(studio.flat, flat(0, 0))
    expect(studio.state).to_contain_text("Unsaved")
    drawn = studio.holes()
    second = Studio(notebook, "unsaved.json")
    assert not second.shown_hole().any()
    drag(second.flat, flat(90, 0))
    second.press("Undo")
    third = Studio(notebook, "unsaved.json")
    expect(third.status).to_contain_text("Undo brings it back")
    third.press("Undo")
    assert (third.holes() == drawn).all()
    third.save()
    fourth = Studio(notebook, "unsaved.json")
    expect(fourth.state).to_have_text("No changes")
    expect(fourth.output.get_by_role("button", name="Undo")).to_be_disabled()


def test_two_studios_on_one_clip_keep_their_drawings_apart(notebook):
    drawn = []
    for cell in (0, 1):
        studio = Studio(notebook, None, cell=cell)
        expect(studio.output.get_by_role("button", name="Undo")).to_be_disabled()
        drag(studio.flat, flat(90 * cell, 0))
        drawn.append(studio.shown_hole())
    notebook.show("", cell=1)
    first = Studio(notebook, None)
    first.press("Undo")
    assert (first.shown_hole() == drawn[0]).all()
    first.output.get_by_label("Unsaved drawings").select_option(index=2)  # that of the cell which is gone
    assert (first.shown_hole() == drawn[1]).all()


def test_painting_and_scrubbing_go_on_while_the_kernel_is_cut_off(notebook):
    studio = Studio(notebook, "none.json")
    studio.script(f"while (studio.frames.files.size < {COUNT}) await new Promise(requestAnimationFrame)")
    studio.script("studio.model.send = studio.model.save_changes = () => {}")
    drag(studio.flat, flat(0, 0))
    studio.scrub(12)
    assert overlap(studio.shown_hole(), sphere.cap(SIZE, 6, 0, 0)) > 0.8
    assert notebook.value("studio.drawing['regions']") == []
    studio.press("Save")
    expect(studio.notices).to_contain_text("The kernel has not answered")


def test_a_studio_that_was_slow_to_load_still_hears_the_kernel(notebook):
    with notebook.overloaded():
        studio = Studio(notebook, "slow.json", TRIPOD)
        studio.save()


def test_a_clicked_object_is_followed_corrected_shown_and_saved_apart_from_the_tripod(notebook, folder, clips):
    studio = Studio(notebook, "ball.json", TRIPOD, "ball")
    studio.press("Object")
    drag(studio.flat, flat(150, 15), flat(179.9, -15))
    studio.press("Full quality")  # while it is being followed
    expect(studio.status).to_contain_text("Filled by", timeout=300_000)
    assert studio.drawing()["grow"] == Recipe.parse({"regions": [{"prompts": [{"point": [0, 0]}]}]}).grow
    studio.press("Preview", "Not it")
    studio.scrub(2)
    drag(studio.flat, flat(177, -24))
    expect(studio.status).to_contain_text("Followed", timeout=300_000)
    expect(studio.notices).to_be_empty()
    tripod = sphere.cap(SIZE, 27).numpy()
    assert overlap(studio.shown_hole(), clips[2] | tripod) > 0.85
    studio.save()
    assert (dl.inpaint(folder / "ball", folder / "ball.json", method="telea").holes[2] == studio.shown_hole()).all()

    again = Studio(notebook, "ball.json", clip="ball")
    expect(again.status).to_contain_text("Opened ball.json")
    expect(again.output.get_by_role("button", name="Undo")).to_be_disabled()
    again.output.get_by_label("Region", exact=True).select_option(index=1)
    again.scrub(2)
    again.press("Ends here")
    again.scrub(3)
    assert overlap(again.shown_hole(), tripod) > 0.95


def test_on_another_clip_the_studio_shows_the_track_that_is_used(notebook, folder, clips):
    studio = Studio(notebook, "none.json", f"dl.Recipe.load({str(RELEASED / 'version-2.json')!r})", "ball")
    expect(studio.status).to_contain_text("Followed", timeout=300_000)
    studio.scrub(3)
    used = dl.inpaint(folder / "ball", RELEASED / "version-2.json", method="telea").holes[3]
    assert overlap(studio.shown_hole(), used) > 0.98


def test_a_track_that_vanishes_is_pointed_out(notebook, folder):
    save_frames(np.asarray(Image.open(RELEASED / "frames.png")).reshape(4, 64, 128, 3), folder / "released")
    recipe = json.loads((RELEASED / "version-2.json").read_text())
    recipe["regions"][0]["track"]["outlines"][2:] = [[], []]
    studio = Studio(notebook, "none.json", f"dl.Recipe.parse({recipe})", "released")
    expect(studio.notices).to_contain_text("The mask of “ball” vanishes in frames 2 to 3.")
    studio.press("Go to frame 2")
    expect(studio.output.locator(".counter")).to_have_text("frame 2")
    studio.scrub(1)
    studio.press("Ends here")
    expect(studio.notices).to_be_empty()


def test_the_drawing_outlasts_a_download_that_hangs_and_fails_and_then_a_restart(folder, browser, lab, tmp_path):
    with watched_page(browser) as page, broken_hub("hangs") as hub:
        notebook = Notebook.empty(page, lab, folder)
        variables = {"HF_ENDPOINT": hub.address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": "600"}
        notebook.value("0", f"import os; os.environ.update({variables})")
        studio = Studio(notebook, "restart.json", TRIPOD)
        studio.press("Object")
        drag(studio.flat, flat(0, 0))
        assert hub.asked.wait(120)
        expect(studio.status).to_contain_text("downloads a model")
        expect(studio.measures).to_contain_text("until the clicks are followed")
        studio.press("Brush", "Preview")
        expect(studio.status).to_contain_text("The preview comes once")
        studio.save()

        hub.released.set()
        expect(studio.notices).to_contain_text("cannot download")
        studio.press("Cap", "Full quality")
        expect(studio.status).to_contain_text(re.compile("no preview.*cannot download"))
        studio.press("Try again")
        expect(studio.notices).to_contain_text("cannot download")
        studio.press("Undo")
        expect(studio.status).to_contain_text("A draft")
        expect(studio.notices).to_be_empty()

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(studio.notices).to_contain_text("lost its kernel")
        studio.press("Brush")
        drag(studio.flat, flat(60, 20))
        drawn = studio.shown_hole()
        studio.press("Save")
        expect(studio.status).to_contain_text("The kernel has stopped or restarted")
        with page.expect_download() as download:
            studio.press("Download")
        assert (Recipe.load(download.value.path()).masks(SIZE, 1)[0].numpy() == drawn).all()
        (folder / "restart.json").unlink()
        again = Studio(notebook, "restart.json", TRIPOD)
        again.press("Undo")
        assert (again.shown_hole() == drawn).all()
        assert page.faults == []
