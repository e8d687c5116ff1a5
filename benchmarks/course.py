"""How long the lessons take, and how soon the widgets answer in JupyterLab. It needs Chromium."""

import statistics
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2

import daovi_lab as dl
from daovi_lab.course import copies
from daovi_lab.masks import Cap, RandomShapes

from .clips import save, walk
from .timing import Row, measured, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from jupyter_lab import Notebook, chromium, drag, flat, server, watched_page

# The seconds from `act()` until `done()`, and the next refresh of the screen. Timed in the page, with no polling.
# It is null if nothing has changed after `patience` milliseconds.
ANSWER = """async (target, value) => {{
    const refresh = () => new Promise(requestAnimationFrame);
    const [state, act] = [() => {state}, () => {{ {act} }}];
    const [before, start] = [state(), performance.now()];
    act();
    while (!({done})) {{
        if (performance.now() - start > {patience}) return null;
        await refresh();
    }}
    await refresh();
    return (performance.now() - start) / 1000;
}}"""
MOVE = "target.value = value; for (const kind of ['input', 'change']) target.dispatchEvent(new Event(kind))"


def answer(target, state, act, value=None, done="state() !== before", patience=60_000):
    return target.evaluate(ANSWER.format(state=state, act=act, done=done, patience=patience), value)


def lessons(folder: Path, _: Namespace) -> Iterator[Row]:
    """The lessons. Each runs in full under papermill, start-up included."""
    unit = measured([sys.executable, "-c", "import daovi_lab.course, daovi_lab.widgets"])[0]
    for lesson in copies.lessons():
        options = ("--cwd", folder, "--no-progress-bar", "--log-level", "WARNING")
        seconds, peak = measured([sys.executable, "-m", "papermill", *options, lesson, folder / lesson.name])
        yield Row(f"Lesson {lesson.stem.partition('_')[0]}", seconds, unit, "importing the package", peak)


def studio(folder: Path, _: Namespace) -> Iterator[Row]:
    """The studio. 100 frames at 960×480, under a nadir cap and random shapes. Widgets are timed in JupyterLab, from the
    event to the refresh after the answer. Chromium draws WebGL in software, on the cores that the kernel also uses."""
    frames = (cv2.resize(frame, (960, 480), interpolation=cv2.INTER_CUBIC) for frame in walk(100, 480))
    clip = save(frames, (480, 960), 100, folder / "clip.mp4")
    recipe = dl.Recipe.of(Cap(centre=(0, -90), radius=20), grow=1).model_copy(update={"random": RandomShapes(seed=1)})
    recipe.save(folder / "mask.json")
    job = timed(lambda: dl.inpaint(clip, recipe))
    in_python = dl.Studio(clip, folder / "mask.json")
    yield Row(
        "A draft, function",
        statistics.median(timed(partial(in_python.preview, t)) for t in range(48, 53)),
        job,
        "the whole job",
    )
    yield Row("A frame in full, function", timed(lambda: in_python.preview(50, full=True)), job, "the whole job")

    with server(folder) as lab, chromium() as browser, watched_page(browser) as page:
        sent = []
        page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
        notebook = Notebook.empty(page, lab, folder)
        output = notebook.show("import daovi_lab as dl\ndl.Studio('clip.mp4', 'mask.json')")
        output.get_by_text("Whole clip").wait_for(timeout=120_000)
        trip = timed(lambda: notebook.value("0"), 9)
        own, canvas = "target.getRootNode().host.studio", output.locator("canvas.flat")

        canvas.hover()
        page.mouse.down()
        sent.clear()
        box = canvas.bounding_box()
        point = f"clientX: {box['x']} + value * {box['width']}, clientY: {box['y'] + box['height'] / 4}, pointerId: 1"
        paint = f"target.dispatchEvent(new PointerEvent('pointermove', {{ {point} }}))"
        steps = [answer(canvas, f"{own}.stage.pictures", paint, 0.5 + step / 50) for step in range(40)]
        yield Row(
            f"A step of the brush ({len(sent)} messages to the kernel)", statistics.median(steps), trip, "a round trip"
        )
        page.mouse.up()

        output.get_by_text("Whole clip").wait_for(timeout=120_000)
        for name, state, values in (("Frame", "image", range(10, 55, 5)), ("Grow", "stage.pictures", range(2, 11))):
            slider = output.get_by_role("slider", name=name)
            times = [answer(slider, f"{own}.{state}", MOVE, value) for value in values]
            yield Row(f"The studio's {name} slider", statistics.median(times), trip, "a round trip")

        output.get_by_role("slider", name="Grow").fill("1")
        preview, times = output.get_by_role("button", name="Preview"), []
        for wait in range(0, 3500, 500):  # at all stages of the survey that an edit sets off
            drag(canvas, flat(wait / 20, 0))
            page.wait_for_timeout(wait)
            times.append(answer(preview, f"{own}.stage.pictures.right", "target.click()", done="state()"))
            preview.click()
        yield Row("Preview after an edit, median", statistics.median(times), job, "the whole job")
        yield Row("Preview after an edit, slowest", max(times), job, "the whole job")

        slider = notebook.show("dl.Viewer('clip.mp4')").get_by_role("slider", name="Frame")
        times = [answer(slider, "[...daoviProjectors.values()][0].loaded[0]", MOVE, value) for value in range(9)]
        yield Row("The viewer's Frame slider", statistics.median(times), trip, "a round trip")


def sliders(folder: Path, _: Namespace) -> Iterator[Row]:
    """The lessons' widgets. The first control of each picture that the kernel redraws, named by its first slider."""
    press = "target.dispatchEvent(new KeyboardEvent('keydown', { key: value, bubbles: true }))"
    pictures = "[...target.closest('.jp-OutputArea-output').querySelectorAll('.widget-html')].at(-1).innerHTML"
    with server(folder) as lab, chromium() as browser:
        for lesson in copies.copy_course(folder / "course"):
            if "Explore(" not in lesson.read_text(encoding="utf-8"):
                continue
            with watched_page(browser) as page:
                notebook = Notebook(page, lab, f"course/{lesson.name}")
                notebook.command("notebook:run-all-cells")
                page.wait_for_timeout(3000)
                trip, controls = timed(lambda: notebook.value("0"), 9), page.locator(".noUi-handle, .daovi-picker")  # noqa: B023
                for output in page.locator(".jp-OutputArea-output", has=controls).all():
                    control = output.locator(controls).first
                    control.scroll_into_view_if_needed()
                    # A small step may leave a picture as it was.
                    keys = ["ArrowRight"] * 5 + ["ArrowLeft"] * 5
                    times = [time for key in keys if (time := answer(control, pictures, press, key, patience=3000))]
                    name = "".join(output.locator(".widget-slider .widget-label").all_inner_texts()[:1]) or "click"
                    yield Row(
                        f"Lesson {lesson.stem.partition('_')[0]}, {name}",
                        statistics.median(times),
                        trip,
                        "a round trip",
                    )
