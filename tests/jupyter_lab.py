"""A real JupyterLab on loopback, and Chromium to drive it. The tests and the benchmark share this."""

import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
}
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS, "--enable-unsafe-swiftshader"])
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, **options):
    """A page that can reach only loopback and files. `page.faults` lists its errors, and what else it asked for."""
    context = browser.new_context(viewport={"width": 1200, "height": 1000}, **options)
    page = context.new_page()
    page.faults = []

    def refuse(route):
        page.faults.append(f"asked for {route.request.url}")
        route.abort()

    context.route(lambda url: url.startswith("http") and urlsplit(url).hostname != "127.0.0.1", refuse)
    page.on("pageerror", lambda error: page.faults.append(error.stack or error.message))
    yield page
    context.close()


@contextmanager
def server(folder, command=("jupyterlab",)):
    """Yields the address of a JupyterLab that serves `folder`, and its token. It shares no settings with the user's."""
    with tempfile.TemporaryDirectory() as home:
        token, runtime = secrets.token_hex(), Path(home, "runtime")
        for name, values in SETTINGS.items():
            file = Path(home, "lab", "user-settings", f"{name.replace(':', '/')}.jupyterlab-settings")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        options = {"ip": "127.0.0.1", "allow_root": True, "open_browser": False}
        config = {"ServerApp": options, "LabApp": {"open_browser": False, "expose_app_in_browser": True}}
        config["LabApp"]["extension_manager"] = "readonly"  # the default one asks PyPI for a list
        Path(home, "jupyter_server_config.json").write_text(json.dumps(config))
        places = {"JUPYTER_CONFIG_DIR": home, "JUPYTER_DATA_DIR": home, "IPYTHONDIR": home}
        environment = os.environ | places | {"JUPYTER_RUNTIME_DIR": str(runtime), "JUPYTER_TOKEN": token}
        with Path(home, "log").open("w+") as log:
            process = subprocess.Popen([sys.executable, "-m", *command], cwd=folder, env=environment, stderr=log)
            try:
                while not (notes := list(runtime.glob("jpserver-*-open.html"))):
                    assert process.poll() is None, Path(log.name).read_text()
                    time.sleep(0.1)
                yield json.loads(Path(str(notes[0]).replace("-open.html", ".json")).read_text())["url"], token
            finally:
                process.terminate()
                process.wait(60)


class Notebook:
    """A notebook that is open in JupyterLab, with a kernel."""

    def __init__(self, page, lab, name):
        self.page, self.name = page, name
        page.goto(f"{lab[0]}lab/tree/{name}?reset&token={lab[1]}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'", timeout=90_000
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")

    @classmethod
    def empty(cls, page, lab, folder):
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        cells = [nbformat.v4.new_code_cell() for _ in range(2)]
        name = f"{secrets.token_hex(4)}.ipynb"
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / name)
        return cls(page, lab, name)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    @contextmanager
    def overloaded(self):
        """Scripts take 2.5 s to load, as on a busy machine. That is longer than anywidget waits."""
        self.page.evaluate(
            """() => {
                const { createObjectURL } = (window.unhurried = { createObjectURL: URL.createObjectURL });
                URL.createObjectURL = (blob) => {
                    for (const end = performance.now() + 2500; performance.now() < end; );
                    return createObjectURL(blob);
                };
            }"""
        )
        try:
            yield
        finally:
            self.page.evaluate("() => { Object.assign(URL, unhurried) }")
        # anywidget may still note in the console that it waited in vain. The widget must work all the same.
        self.page.faults[:] = [fault for fault in self.page.faults if "Failed to initialize model" not in fault]

    def darken(self):
        self.command("apputils:change-theme", theme="JupyterLab Dark")
        self.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def show(self, source, cell=0):
        """Run code in a cell, in place of what it held. Returns the cell's output."""
        self.page.evaluate(
            """([source, cell]) => {
                const { content } = jupyterapp.shell.currentWidget;
                content.activeCellIndex = cell;
                content.activeCell.model.sharedModel.setSource(source);
            }""",
            [source, cell],
        )
        self.command("notebook:run-cell")
        output = self.page.locator(".jp-Cell-outputArea").nth(cell)
        assert not output.locator("[data-mime-type='application/vnd.jupyter.stderr']").count(), output.inner_text()
        return output

    def value(self, expression, before=""):
        """An expression's value in the kernel, through JSON."""
        reply = self.page.evaluate(
            """async ([code, value]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                return (await kernel.requestExecute({ code, silent: true, user_expressions: { value } }).done).content;
            }""",
            [before, f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))"],
        )
        result = reply.get("user_expressions", {}).get("value", reply)
        assert result["status"] == "ok", result
        return json.loads(result["data"]["text/plain"])


class Panel:
    def __init__(self, notebook, source, cell=0):
        self.notebook, self.output = notebook, notebook.show(source, cell)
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


def drag(canvas, *points, steps=6):
    """Drag through points given as shares of a canvas's width and height."""
    canvas.scroll_into_view_if_needed()
    box, mouse = canvas.bounding_box(), canvas.page.mouse
    first, *rest = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points]
    mouse.move(*first)
    mouse.down()
    for point in rest:
        mouse.move(*point, steps=steps)
    mouse.up()


def flat(longitude, latitude):
    """Where a place lies on the flat panorama, for `drag`."""
    return longitude / 360 + 0.5, 0.5 - latitude / 180
