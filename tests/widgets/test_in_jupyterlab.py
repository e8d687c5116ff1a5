"""The widgets as a student meets them: in the JupyterLab that `daovi-lab lab` starts, in Chromium."""

import io
import json
import re

import numpy as np
import pytest
from helpers import ROOT, pan, read_all, save_frames
from jupyter_lab import CHROMIUM, Notebook, chromium, drag, flat, server, watched_page
from PIL import Image
from playwright.sync_api import expect

import daovi_lab as dl
from daovi_lab import masks, sphere
from daovi_lab.masks import Recipe

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
SIZE, COUNT = (128, 256), 20
START = """
import numpy as np, torch
import daovi_lab as dl
from daovi_lab import sphere
from daovi_lab.widgets import Explore, Globe
compass = sphere.pixel_directions((128, 256)).movedim(-1, 0) / 2 + 0.5  # its colour is its direction
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    save_frames(pan(COUNT, 256, step=4), folder / "clip")
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def lab(folder):
    with server(folder, ("daovi_lab", "lab", ".")) as lab:
        yield lab


@pytest.fixture(scope="module")
def open_notebook(folder, browser, lab):
    with watched_page(browser) as page:
        page.goto(f"{lab[0]}?token={lab[1]}")
        expect(page.get_by_role("heading", name="00 · Quickstart")).to_be_visible()
        notebook = Notebook.empty(page, lab, folder)
        notebook.value("0", START)
        yield notebook


@pytest.fixture
def notebook(open_notebook):
    open_notebook.page.faults.clear()
    yield open_notebook
    assert open_notebook.page.faults == []


class Panel:
    def __init__(self, notebook, source):
        self.notebook, self.output = notebook, notebook.show(source)
        self.view, self.flat = self.output.locator("canvas.view"), self.output.locator("canvas.flat")

    def press(self, *names):
        for name in names:
            self.output.get_by_role("button", name=name, exact=True).click()

    def slide(self, label, value):
        self.output.get_by_role("slider", name=label).fill(str(value))

    def colour(self, canvas, x=0.5, y=0.5):
        canvas.evaluate("async () => { for (const _ of 'abcd') await new Promise(requestAnimationFrame) }")
        picture = np.asarray(Image.open(io.BytesIO(canvas.screenshot())))
        return picture[int(y * picture.shape[0]), int(x * picture.shape[1]), :3] / 255


class Studio(Panel):
    def __init__(self, notebook, file, recipe="dl.Recipe()", clip="clip"):
        super().__init__(notebook, f"studio = dl.Studio({clip!r}, {file!r}, {recipe})\nstudio")
        self.file, self.status, self.measures = (
            file,
            self.output.get_by_role("status"),
            self.output.locator(".measures"),
        )
        expect(self.measures).to_contain_text("This frame")

    def scrub(self, frame):
        self.slide("Frame", frame)
        self.notebook.page.wait_for_function(f"document.querySelector('.daovi-studio').studio.editor.frame === {frame}")

    def shown_hole(self):
        script = "async host => { host.studio.redraw(); return Array.from(host.studio.stage.pictures.hole.data) }"
        return np.reshape(self.output.locator(".daovi-studio").evaluate(script), SIZE) > 0

    def holes(self):
        """As Python has them, once the last edit has reached it."""
        drawn = self.output.locator(".daovi-studio").evaluate("host => JSON.stringify(host.studio.editor.committed)")
        for _ in range(200):
            if self.notebook.value("studio.drawing") == json.loads(drawn):
                return Recipe.parse(json.loads(drawn)).masks(SIZE, COUNT).numpy()
        raise AssertionError("the kernel never got the drawing")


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

    studio.press("Save")
    expect(studio.status).to_contain_text("Saved")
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
    expect(studio.status).to_contain_text("Filled by daovi")
    studio.press("Undo")
    assert studio.holes()[0, -1].all()


def test_save_asks_before_it_replaces_someone_elses_file(notebook, folder):
    studio = Studio(notebook, "taken.json")
    (folder / "taken.json").write_text("theirs")
    studio.press("Save")
    expect(studio.status).to_contain_text("taken.json exists")
    assert (folder / "taken.json").read_text() == "theirs"
    studio.press("Replace")
    expect(studio.status).to_contain_text("Saved")
    assert Recipe.load(folder / "taken.json").regions[0].shapes == []

    name = studio.output.get_by_label("File name")
    name.fill("")
    name.press_sequentially("clip/0000.png/<b>dd")  # to JupyterLab, D D means "delete this cell"
    studio.press("Save")
    expect(studio.status).to_contain_text("cannot write clip/0000.png/<b>dd.json")


def test_running_the_cell_again_does_not_lose_an_unsaved_drawing(notebook):
    studio = Studio(notebook, "unsaved.json")
    drag(studio.flat, flat(0, 0))
    drawn = studio.holes()
    again = Studio(notebook, "unsaved.json")
    expect(again.status).to_contain_text("Undo brings it back")
    assert not again.shown_hole().any()
    again.press("Undo")
    assert (again.holes() == drawn).all()


def test_painting_and_scrubbing_go_on_while_the_kernel_is_cut_off(notebook):
    studio = Studio(notebook, "none.json")
    host = studio.output.locator(".daovi-studio")
    notebook.page.wait_for_function(f"document.querySelector('.daovi-studio').studio.frames.files.size === {COUNT}")
    host.evaluate("host => { host.studio.model.send = host.studio.model.save_changes = () => {} }")
    drag(studio.flat, flat(0, 0))
    studio.scrub(12)
    assert overlap(studio.shown_hole(), sphere.cap(SIZE, 6, 0, 0)) > 0.8
    assert notebook.value("studio.drawing['regions']") == []


def test_the_viewer_looks_where_it_is_told(notebook):
    viewer = Panel(notebook, "dl.Viewer(compass)")
    for name, direction in {"Nadir": (0, 1, 0), "Zenith": (0, -1, 0), "Seam": (0, 0, -1), "Front": (0, 0, 1)}.items():
        viewer.press(name)
        np.testing.assert_allclose(2 * viewer.colour(viewer.view) - 1, direction, atol=0.05)
    wide = viewer.colour(viewer.view, 0.95)[0]
    viewer.press("+", "+")
    assert 0.55 < viewer.colour(viewer.view, 0.95)[0] < wide - 0.05
    drag(viewer.view, (0.9, 0.5), (0.1, 0.5))
    assert viewer.colour(viewer.view)[0] > 0.85  # the scene follows the hand, so the view has turned right
    drag(viewer.flat, flat(-90, 0))
    np.testing.assert_allclose(2 * viewer.colour(viewer.view) - 1, (-1, 0, 0), atol=0.05)


def test_keys_and_the_wheel_go_to_the_picture_and_not_to_jupyterlab(notebook):
    viewer = Panel(notebook, "dl.Viewer(compass)")
    drag(viewer.view, (0.5, 0.5))
    for key in ["d", "d", "x", *["ArrowDown"] * 11]:  # to JupyterLab: delete the cell, cut it, and leave it
        notebook.page.keyboard.press(key)
    np.testing.assert_allclose(2 * viewer.colour(viewer.view) - 1, (0, 1, 0), atol=0.05)
    wide = viewer.colour(viewer.view, 0.95)[0]
    for _ in range(4):
        notebook.page.mouse.wheel(0, -100)
    assert viewer.colour(viewer.view, 0.95)[0] < wide - 0.05


def test_the_viewer_scrubs_plays_and_wipes(notebook):
    clips = "grey = torch.linspace(0, 1, 11).view(-1, 1, 1, 1).expand(-1, 3, 32, 64)\n"
    clips += "patched = grey.where(~sphere.cap((32, 64), 40, 0, 0), 0.9)\n"
    viewer = Panel(notebook, clips + "dl.Viewer({'a': grey, 'b': patched})")
    viewer.slide("Frame", 2)
    levels = [viewer.colour(viewer.flat, x)[0] for x in (0.45, 0.55, 0.9)]
    assert levels == pytest.approx([0.2, 0.9, 0.2], abs=0.02)
    drag(viewer.flat, (0.5, 0.9), (0.3, 0.9))
    assert viewer.colour(viewer.flat, 0.45)[0] == pytest.approx(0.9, abs=0.02)
    viewer.output.locator(".counter").evaluate(
        """counter => {
            window.seen = new Set();
            new MutationObserver(() => seen.add(counter.textContent)).observe(counter, { childList: true });
        }"""
    )
    viewer.press("Play")
    notebook.page.wait_for_function("window.seen.size === 11")
    viewer.press("Pause")


@pytest.mark.parametrize("thing", ["dl.demo_film(2, 64)", "dl.inpaint('clip', nadir=20, method='telea')"])
def test_clips_and_results_show_themselves(notebook, thing):
    expect(notebook.show(thing).get_by_role("button", name="Hole")).to_be_visible()


def test_without_javascript_the_viewer_is_a_still_picture(browser):
    with watched_page(browser, java_script_enabled=False) as page:
        page.set_content(dl.Viewer(pan(2))._repr_mimebundle_()["text/html"])
        assert page.get_by_role("img").bounding_box()["width"] == 960


def test_the_globe_and_the_panorama_share_their_point(notebook):
    output = notebook.show("globe = Globe(compass, 0, 0)\nglobe")
    drag(output.locator(".daovi-picker"), flat(90, 45))
    expect(output.locator("td").last).to_have_text(re.compile(r"0\.7\d, -0\.7\d, -?0\.0\d"))
    assert notebook.value("globe.figure.data[3].z[0]") == pytest.approx(0.71, abs=0.03)

    ball = output.locator(".js-plotly-plot")
    for _ in range(20):  # plotly finds what is under the mouse a moment after it moves
        ball.hover(position={"x": 150, "y": 200})
        ball.click(position={"x": 151, "y": 201}, delay=200)
        point = notebook.value("globe.picker.point")
        if 50 < point[0] < 90 and 0 < point[1] < 40:
            break
        notebook.value("0", "globe.picker.point = [90, 45]")  # a click while the globe was still turning
    assert 50 < point[0] < 90
    assert 0 < point[1] < 40


def test_a_slider_redraws(notebook):
    output = notebook.show("Explore(lambda size=10: {f'size {size}': sphere.cap((32, 64), size)}, size=(0, 90, 10))")
    output.get_by_role("slider").press("ArrowRight")
    expect(output.get_by_role("img", name="size 20")).to_be_visible()


def test_a_viewer_still_works_when_its_notebook_is_opened_again(folder, browser, lab):
    with watched_page(browser) as page:  # a page of its own: a reload may leave the notebook with a new kernel
        notebook = Notebook.empty(page, lab, folder)
        notebook.value("0", START)
        notebook.show("dl.Viewer(compass)")
        notebook.command("docmanager:save")
        page.goto(f"{lab[0]}lab/tree/{notebook.name}?reset")
        expect(page.get_by_role("button", name="Nadir")).to_be_visible()
        assert page.faults == []


def test_a_boxed_object_is_followed_shown_and_saved(notebook, folder):
    truth = np.stack([sphere.cap(SIZE, 14, 165 + 6 * t, 0).numpy() for t in range(4)])
    save_frames(np.where(truth[..., None], np.uint8([230, 30, 40]), pan(4, 256, step=0)), folder / "ball")
    studio = Studio(notebook, "ball.json", clip="ball")
    studio.press("Object")
    drag(studio.flat, flat(150, 15), flat(179.9, -15))
    expect(studio.status).to_contain_text("Followed", timeout=180_000)
    studio.scrub(3)
    assert overlap(studio.shown_hole(), truth[3]) > 0.75
    studio.press("Save")
    expect(studio.status).to_contain_text("Saved")
    assert (Recipe.load(folder / "ball.json").masks(SIZE, 4)[3].numpy() == studio.shown_hole()).all()
    studio.press("Undo")
    assert not studio.shown_hole().any()
