"""The lessons under papermill. Each runs once, in full, with its default parameters."""

import re
import subprocess
import symtable
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from helpers import ROOT, pan, save_frames
from jupyter_lab import CHROMIUM, chromium, watched_page
from playwright.sync_api import expect

from daovi_lab import InputError, course, demo_film, inpaint
from daovi_lab._support.parameters import checked
from daovi_lab.course import book, copies

LESSONS = {path.stem: path for path in copies.lessons()}


@pytest.fixture(scope="module")
def ran():
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setenv("OMP_NUM_THREADS", "1")  # two kernels share the cores
        return dict(zip(LESSONS, pool.map(book.run_lesson, LESSONS.values()), strict=True))


def number_of(name):
    return name.partition("_")[0]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text_of(notebook):
    return "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs(notebook))


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_is_stored_clean_and_begins_as_they_all_do(name):
    notebook = nbformat.read(LESSONS[name], 4)
    heading, parameters, imports = notebook.cells[:3]
    assert not outputs(notebook)
    assert re.match(rf"# {number_of(name)} · .*\n\n\*\*Goal:\*\*.*\n\n\*\*Time:\*\*", heading.source)
    assert parameters.metadata.tags == ["parameters"]
    assert "\ncourse.start()" in imports.source
    links = re.findall(r"\]\((\w+)\.ipynb\)", "".join(cell.source for cell in notebook.cells))
    assert set(links) <= LESSONS.keys()


@pytest.mark.parametrize("name", LESSONS)
def test_no_later_cell_replaces_what_a_widget_reads(name):
    read = set()
    for cell in nbformat.read(LESSONS[name], 4).cells:
        if cell.cell_type == "code":
            names = symtable.symtable(cell.source, name, "exec")
            assert not read & {each.get_name() for each in names.get_symbols() if each.is_assigned()}
            if "Explore(" in cell.source:
                functions = (each for each in names.get_children() if each.get_name() in names.get_identifiers())
                read |= {used for function in functions for used in function.get_globals()}


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_runs_through_with_its_exercises_unsolved_and_warns_of_nothing(ran, name):
    exercises = sum("exercise" in cell.metadata.get("tags", []) for cell in ran[name].cells)
    assert text_of(ran[name]).count("Not yet") == exercises
    assert [output.text for output in outputs(ran[name]) if output.get("name") == "stderr"] == []


@pytest.mark.parametrize("name", LESSONS)
def test_a_lessons_claims_are_borne_out(ran, name):
    assert book.refuted(ran[name]) == []


def test_a_misspelt_parameter_fails_and_false_is_not_true(tmp_path):
    command = [sys.executable, "-m", "papermill", LESSONS["02_distortion_maps"], tmp_path / "out.ipynb", "-p"]
    misspelt = subprocess.run([*command, "qiuck", "true"], capture_output=True, text=True, cwd=tmp_path)
    assert misspelt.returncode
    assert "unknown parameter 'qiuck': did you mean 'quick'?" in misspelt.stderr
    assert checked({"quick": True, "data": ""}, {"quick": "false", "data": 2024}) == {"quick": False, "data": "2024"}
    with pytest.raises(InputError, match="seed should be of type int, not 'five'"):
        checked({"seed": 5}, {"seed": "five"})


def test_the_masks_lesson_replays_a_recipe():
    replayed = book.run_lesson(LESSONS["06_masks"], quick="true", mask=str(ROOT / "data/masks/every-shape.json"))
    given = re.search("<Result.*", text_of(replayed))[0]
    film = demo_film(3, 96)
    assert given == repr(inpaint(film.frames, ROOT / "data/masks/every-shape.json", method="propagate"))


def test_one_parameter_makes_the_training_lesson_the_papers_run(tmp_path):
    for part in ("train", "val"):
        (tmp_path / part / "HR").mkdir(parents=True)
        save_frames(pan(4, step=1), tmp_path / part / "HR" / "000")
    notebook = book.run_lesson(LESSONS["08_training"], quick=True, odv360=str(tmp_path))
    assert re.search(rf"paper-{tmp_path.name}-0-quick.model.safetensors after 2 steps", text_of(notebook))
    assert f"The validation clips in {tmp_path.name!r}" in text_of(notebook)


def test_a_claim_that_fails_is_found():
    shown = [
        nbformat.v4.new_output("execute_result", {"text/plain": repr(course.claim(holds, "so"))}) for holds in (1, 0)
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=shown)])
    assert book.refuted(notebook) == ["✗ Not as the lesson says: so"]


def test_a_book_replaces_only_a_book(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not a book's"):
        book.make_book(tmp_path)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_book_works_with_no_kernel_and_no_network(ran, tmp_path):
    book.write_book(ran, tmp_path / "book")
    with chromium() as browser, watched_page(browser) as page:
        page.goto((tmp_path / "book" / "index.html").as_uri())
        expect(page.get_by_role("button", name="Nadir").first).to_be_visible()
        for name in list(LESSONS)[1:]:
            page.locator(f"main a[href='{name}.html']").last.click()
            expect(page.locator("h1")).to_contain_text(number_of(name))
            expect(page.locator("main math").first).to_be_visible()
            assert not re.search(r"\$|\\[a-z]{2}", "".join(page.locator(".text_cell_render").all_inner_texts()))
            if name == "01_erp_geometry":
                expect(page.locator(".js-plotly-plot canvas").first).to_be_attached()
        assert page.faults == []
