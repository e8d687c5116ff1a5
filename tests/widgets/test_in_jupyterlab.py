"""The viewer and the lessons' widgets as a student meets them: in JupyterLab, in Chromium."""

import io
import re

import numpy as np
import pytest
from helpers import pan, save_frames
from jupyter_lab import Notebook, Panel, drag, flat, watched_page
from PIL import Image
from playwright.sync_api import expect

import daovi_lab as dl

START = """
import numpy as np, torch
import daovi_lab as dl
from daovi_lab import sphere
from daovi_lab.widgets import Cloud, Explore, Globe
compass = sphere.pixel_directions((128, 256)).movedim(-1, 0) / 2 + 0.5  # its colour is its direction
"""
SLIDER = "Explore(lambda size=10: {f'size {size}': sphere.cap((32, 64), size)}, size=(0, 90, 10))"


@pytest.fixture(scope="module", autouse=True)
def started(open_notebook, folder):
    save_frames(pan(4), folder / "clip")
    open_notebook.value("0", START)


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


def marked_point(canvas):
    """Where the globe's red mark is, in shares of the canvas."""
    picture = np.asarray(Image.open(io.BytesIO(canvas.screenshot())))[..., :3].astype(int)
    rows, columns = np.nonzero(abs(picture - (230, 77, 26)).max(-1) < 12)
    return (columns.mean() + 0.5) / picture.shape[1], (rows.mean() + 0.5) / picture.shape[0]


def test_the_globe_and_the_panorama_share_their_point(notebook):
    output = notebook.show("globe = Globe(compass / 4, 0, 0)\nglobe")
    drag(output.locator(".daovi-picker"), flat(90, 45))
    expect(output.locator("td").last).to_have_text(re.compile(r"0\.7\d, -0\.7\d, -?0\.0\d"))
    notebook.page.wait_for_function("document.querySelector('.js-plotly-plot')?.data[3].z[0] > 0.68")
    ball, before = output.locator(".js-plotly-plot canvas"), notebook.value("globe.picker.point")

    drag(ball, (0.5, 0.5), (0.55, 0.45))  # only turns it
    assert notebook.value("globe.picker.point") == before
    aside = "plot => { Plotly.relayout(plot, { 'scene.camera.eye': { x: 0.7, y: 1.2, z: 0.4 } }) }"
    output.locator(".js-plotly-plot").evaluate(aside)
    drag(ball, marked_point(ball))
    clicked = next(point for _ in range(200) if (point := notebook.value("globe.picker.point")) != before)
    assert clicked == pytest.approx(before, abs=4)  # the mark floats above the ball


def test_a_globe_that_was_slow_to_load_still_hears_the_kernel(notebook):
    with notebook.overloaded():
        output = notebook.show("globe = Globe(compass, 0, 0)\nglobe")
        expect(output.locator(".js-plotly-plot canvas")).to_be_visible()
        notebook.value("0", "globe.picker.point = [90, 45]")
        expect(output.locator(".daovi-picker div")).to_have_attribute("style", re.compile("left: 75%"))
        notebook.page.wait_for_function("document.querySelector('.js-plotly-plot').data[3].z[0] > 0.68")


def test_a_point_cloud_is_a_plotly_figure(notebook):
    output = notebook.show("Cloud(compass, torch.full((16, 32), 0.5))")
    expect(output.locator(".js-plotly-plot canvas")).to_be_visible()


def reload(notebook, lab):
    notebook.command("docmanager:save")
    Notebook(notebook.page, lab, notebook.name)


def point_moves_to(notebook, pattern):
    expect(notebook.page.locator(".daovi-live td").last).to_have_text(re.compile(pattern))


def test_widgets_work_while_their_kernel_lives_and_then_ask_to_be_run_again(folder, browser, lab):
    """One story, since each step needs the one before, and a kernel takes long to start."""
    with watched_page(browser) as page:
        notebook = Notebook.empty(page, lab, folder)
        notebook.value("0", START)
        slider, globe = notebook.show(SLIDER), notebook.show("display(dl.Viewer(compass))\nGlobe(compass, 0, 0)", 1)
        notes = page.get_by_text("Run this cell again").filter(visible=True)
        drag(globe.locator(".daovi-picker"), flat(90, 45))
        point_moves_to(notebook, r"0\.7\d, -0\.7\d, -?0\.0\d")
        expect(notes).to_have_count(0)

        reload(notebook, lab)
        slider.get_by_role("slider").press("ArrowRight")
        expect(slider.get_by_role("img", name="size 20")).to_be_visible()
        expect(globe.locator(".daovi-picker div")).to_have_attribute("style", re.compile(r"left: 7[45]"))
        page.wait_for_function("document.querySelector('.js-plotly-plot')?.data?.[3].z?.[0] > 0.68")
        expect(notes).to_have_count(0)

        drag(globe.locator(".js-plotly-plot canvas"), (0.5, 0.5))  # a click the moment that the pointer arrives
        point_moves_to(notebook, r"0\.6\d, -0\.7\d, 0\.[12]\d")  # the camera is 15° west of the point

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(notes).to_have_count(2)

        reload(notebook, lab)
        expect(page.get_by_text("model not found")).to_have_count(2)
        expect(page.get_by_text("model not found").filter(visible=True)).to_have_count(0)
        expect(notes).to_have_count(2)
        expect(slider.get_by_role("img", name="size 10")).to_be_visible()
        expect(globe.get_by_role("img", name="The panorama")).to_be_visible()
        expect(page.get_by_role("button", name="Nadir")).to_be_visible()  # a viewer needs no kernel
        assert page.faults == []
