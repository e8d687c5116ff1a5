"""`daovi-lab mark`, on the notebooks that a class might hand in."""

import csv
import re

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from daovi_lab import InputError
from daovi_lab.course import copies, marking

CAP_SHARE = "import math\ndef cap_share(degrees):\n    return (1 - math.cos(math.radians(degrees))) / 2"


def save(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[new_code_cell(c) if isinstance(c, str) else c for c in cells]), path)


def solved(lesson):
    """A lesson's cells, with each solution in the place of its exercise."""
    cells = copies.read_lesson(lesson).cells
    for cell, later in zip(cells, cells[2:], strict=False):
        if copies.EXERCISE in cell.metadata.get("tags", []):
            cell.source = re.search(r"```python\n(.*?)```", later.source, re.DOTALL)[1]
    return cells


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """The CSV's rows, and what was said."""
    folder, said = tmp_path_factory.mktemp("class"), []
    save(folder / "a" / "renamed (1).ipynb", *solved(copies.lessons()[2]))
    save(folder / "a" / ".ipynb_checkpoints" / "old.ipynb", CAP_SHARE)
    (folder / "mine.py").write_text("HALF = 0.5")
    stale = new_code_cell("def sphere_mean(image):\n    return image.mean((1, 2))\nprint('✓ Right')")
    stale.outputs = [new_output("stream", text="✓ Right: sphere_mean passes every case.")]
    save(
        folder / "=1+1, b.ipynb",
        "def cap_share(degrees):\n    return ...",
        "%xmode Plain\nfrom mine import HALF\nopen('left-behind', 'w')\ninput()",
        CAP_SHARE.replace("/ 2", "* HALF"),
        stale,
        "def hole_ws_psnr(picture, truth, hole)\n    return 1",
        "while True: pass",
    )
    save(folder / "c.ipynb", "def cap_share(degrees): ...", "import os; os._exit(3)", "def sphere_mean(image): ...")
    save(folder / "notes.ipynb", "x = 1")
    (folder / "cut.ipynb").write_text('{"cells": [')
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    marking.mark_folder(folder, output := tmp_path_factory.mktemp("marks") / "marks.csv", say=said.append)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    with output.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), said


def results(rows, name):
    return [row["result"] for row in rows if name in row["submission"]]


def test_a_solved_lesson_gets_full_marks_under_any_name(marked):
    rows, said = marked
    assert {(row["lesson"], row["points"]) for row in rows if row["submission"].startswith("a/")} == {
        ("02_distortion_maps", "1")
    }
    assert said[0] == marking.WARNING
    assert "a/renamed (1).ipynb: 3 of 3 right." in said


def test_the_last_answer_counts_and_outputs_and_other_cells_do_not(marked):
    assert results(marked[0], "b.ipynb") == ["right", "wrong", "error"]
    assert marked[0][2]["note"].startswith("SyntaxError")


def test_a_students_text_is_no_formula(marked):
    assert marked[0][0]["submission"] == "'=1+1, b.ipynb"


def test_a_crash_or_a_damaged_file_costs_only_its_own_marks(marked):
    assert results(marked[0], "c.ipynb") == ["unanswered", "not run", "missing"]
    assert results(marked[0], "cut.ipynb") == results(marked[0], "notes.ipynb") == ["not run"]


def test_the_time_limit_ends_a_notebook_and_what_it_started(tmp_path, monkeypatch):
    """The clock runs out as soon as the endless cell has begun, however slow the machine is."""
    note, wait = tmp_path / "child", marking.subprocess.Popen.wait

    def impatient(process, timeout=None):
        while timeout and not note.exists() and process.poll() is None:
            psutil.wait_procs([psutil.Process(process.pid)], 0.1)
        return wait(process, timeout)

    monkeypatch.setattr(marking.subprocess.Popen, "wait", impatient)
    endless = f"""import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
os.symlink(str(child.pid), {str(note)!r} + "-id"); open({str(note)!r}, "w")
child.wait()"""
    save(tmp_path / "class" / "a.ipynb", CAP_SHARE, endless, "def sphere_mean(image): ...")
    marks = marking.mark_folder(tmp_path / "class", tmp_path / "marks.csv", timeout=0.001)
    assert [mark.result for mark in marks] == ["right", "not run", "missing"]
    assert "time limit" in marks[1].note
    child = int((tmp_path / "child-id").readlink().name)
    alive = [each for each in psutil.process_iter(["status"]) if each.pid == child]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(alive, 2)[1])


@pytest.mark.parametrize("lesson", copies.lessons(), ids=lambda path: path.stem)
def test_each_lesson_is_known_by_its_exercises(lesson, tmp_path, monkeypatch):
    monkeypatch.setattr(marking, "_run", lambda *_: ({}, ""))
    save(tmp_path / "handed-in.ipynb", *solved(lesson))
    marks = marking.mark_folder(tmp_path, tmp_path / "marks.csv")
    assert {(mark.lesson, mark.result) for mark in marks} == {(lesson.stem, "not run")}


def test_bad_input_is_refused_before_any_code_runs(tmp_path):
    output, said = tmp_path / "marks.csv", []
    for folder, complaint in ((tmp_path, "holds no notebook"), (tmp_path / "none", "not a folder")):
        with pytest.raises(InputError, match=complaint):
            marking.mark_folder(folder, output, say=said.append)
    save(tmp_path / "a.ipynb", CAP_SHARE)
    with pytest.raises(InputError, match="more than 0"):
        marking.mark_folder(tmp_path, output, timeout=float("nan"), say=said.append)
    with pytest.raises(InputError, match="is the input"):
        marking.mark_folder(tmp_path, tmp_path / "a.ipynb", overwrite=True, say=said.append)
    output.write_text("last term")
    with pytest.raises(InputError, match="exists"):
        marking.mark_folder(tmp_path, output, say=said.append)
    assert (said, output.read_text()) == ([], "last term")
