"""The life of a widget in Firefox. Playwright drives only its own build of that, so this uses Selenium."""

import io
import os
import shutil

import nbformat
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FIREFOX, DRIVER = shutil.which("firefox") or shutil.which("firefox-esr"), shutil.which("geckodriver")
pytestmark = pytest.mark.skipif(not (FIREFOX and DRIVER), reason="needs Firefox and geckodriver")
HAS_SCREEN = "DISPLAY" in os.environ  # without one, Firefox has no WebGL: use xvfb-run

CELLS = [
    "import daovi_lab as dl\nfrom daovi_lab import sphere\nfrom daovi_lab.widgets import Explore, Globe\n"
    "compass = sphere.pixel_directions((128, 256)).movedim(-1, 0) / 2 + 0.5  # its colour is its direction",
    "Explore(lambda size=10: {f'size {size}': sphere.cap((32, 64), size)}, size=(0, 90, 10))",
    "Globe(compass, 0, 0)",
    "dl.Viewer(compass)",
]
SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def until(self, expression):
        """Wait for a JavaScript expression to be true, and return it. In it, `shown(css)` gives visible elements."""
        shown = "const shown = (css) => [...document.querySelectorAll(css)].filter((each) => each.checkVisibility());"
        script = f"{shown} return {expression}"
        return WebDriverWait(self.driver, 120).until(lambda driver: driver.execute_script(script), expression)

    def open(self, address):
        self.driver.get(address)
        self.until(f"{SESSION}?.session?.kernel?.status === 'idle'")

    def command(self, name):
        self.driver.execute_script("return jupyterapp.commands.execute(arguments[0]).then(() => null)", name)

    def click(self, element, x=0.5, y=0.5):
        """Arrive and click at once, at shares of the element's width and height."""
        self.driver.execute_script("arguments[0].scrollIntoView({ block: 'center' })", element)
        offset = round((x - 0.5) * element.size["width"]), round((y - 0.5) * element.size["height"])
        webdriver.ActionChains(self.driver, duration=0).move_to_element_with_offset(element, *offset).click().perform()

    def notes(self, count):
        self.until(f"document.body.innerText.split('Run this cell again').length === {count + 1}")


@pytest.fixture
def page():
    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    if not HAS_SCREEN:
        options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(DRIVER)) as driver:
        driver.set_window_size(1200, 2400)
        driver.set_script_timeout(120)
        yield Page(driver)


def test_widgets_take_a_quick_click_and_outlast_a_reload_and_a_restart(page, folder, lab):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "widgets.ipynb")
    page.open(address := f"{lab[0]}lab/tree/widgets.ipynb?reset&token={lab[1]}")
    page.command("notebook:run-all-cells")
    page.click(page.until("shown('.daovi-picker img').find((image) => image.height > 20)?.parentElement"), 0.75, 0.25)
    page.until(r"/0\.7\d, -0\.[67]\d, -?0\.0\d/.test(shown('.daovi-live td').at(-1).innerText)")
    page.notes(0)

    page.command("docmanager:save")
    page.open(address)
    page.until("shown('.noUi-handle')[0]").send_keys(webdriver.Keys.ARROW_RIGHT)
    page.until("shown('img[alt=\"size 20\"]').length")
    page.until("/^7[45]/.test(shown('.daovi-picker div')[0]?.style.left)")

    page.driver.execute_script(f"return {SESSION}.restartKernel()")
    page.notes(2)
    page.command("docmanager:save")
    page.open(address)
    page.notes(2)
    assert "model not found" not in page.until("document.body.innerText")

    if HAS_SCREEN:
        look_down_in_the_viewer(page)  # which needs no kernel


def look_down_in_the_viewer(page):
    viewer = page.until("[...document.querySelectorAll('.jp-OutputArea *')].findLast((each) => each.shadowRoot)")
    buttons = viewer.shadow_root.find_elements("css selector", "button")
    page.click(next(button for button in buttons if button.text == "Nadir"))

    def looks_down(_):
        canvas = viewer.shadow_root.find_element("css selector", "canvas.view")
        picture = np.asarray(Image.open(io.BytesIO(canvas.screenshot_as_png)))
        return np.allclose(picture[len(picture) // 2, picture.shape[1] // 2, :3] / 255, (0.5, 1, 0.5), atol=0.03)

    WebDriverWait(page.driver, 20).until(looks_down)
