"""The tools of the lessons on networks."""

import nbformat
import pytest

import daovi_lab as dl
from daovi_lab import course


def save_lesson(folder, *cells):
    code = [nbformat.v4.new_code_cell(source, metadata={"tags": tags}) for source, tags in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=code), folder / "07_odafp.ipynb")


def test_a_later_lesson_gets_the_readers_own_code_and_runs_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert course.code_from("07_odafp").TAPS.shape == (9, 2)
    save_lesson(tmp_path, ("import math\ncourse.start()", []), ("1 / 0", []), ("TAPS = math.pi", ["keep"]))
    assert pytest.approx(3.14159) == course.code_from("07_odafp").TAPS


def test_a_lesson_that_cannot_be_reused_says_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dl.InputError, match="no lesson called"):
        course.code_from("07_odfap")
    save_lesson(tmp_path, ("TAPS = 1", []))
    with pytest.raises(dl.InputError, match="no cell tagged keep"):
        course.code_from("07_odafp")
    (tmp_path / "07_odafp.ipynb").write_text("{")
    with pytest.raises(dl.InputError, match="damaged"):
        course.code_from("07_odafp")


def test_a_stopped_run_shows_only_its_note_and_its_curves_keep_their_past(tmp_path):
    data = {"examples": 1, "validation_examples": 1, "frames": 3, "width": 64}
    settings = {"data": data, "steps": 3, "batch": 1, "model": {"local_frames": 2, "reference_frames": 0}}

    def stop(record):
        if record["step"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped, course.Monitor(tmp_path):
        dl.train(tmp_path, "paper-mini", report=stop, **settings)
    (shown,) = stopped.value._render_traceback_()
    assert shown.startswith("Training stopped after 2 steps.")

    with course.Monitor(tmp_path) as monitor:
        dl.train(tmp_path, "paper-mini", report=monitor, **settings)
    assert [record["step"] for record in monitor.log if "loss" in record] == [1, 2, 3]
