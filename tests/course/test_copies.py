"""`daovi-lab lab`: copies for students and teachers, from a clone and from a wheel."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT

from daovi_lab import InputError
from daovi_lab._support.paths import NOTEBOOKS
from daovi_lab.course import book, copies


def solutions_in(folder):
    return sum(path.read_text(encoding="utf-8").count("<b>Solution") for path in copies.lessons(folder))


def test_a_copy_is_topped_up_and_never_written_over(tmp_path):
    first, second, *_ = copies.copy_course(tmp_path / "my course")
    assert solutions_in(first.parent) == solutions_in(NOTEBOOKS) > 0
    first.write_text("my work")
    second.unlink()
    assert copies.copy_course(first.parent) == [second]
    assert first.read_text() == "my work"
    assert sorted(path.name for path in first.parent.iterdir() if path.name != "diagrams") == [
        path.name for path in copies.lessons()
    ]


def test_a_teachers_copy_keeps_hints_and_gains_no_solution_later(tmp_path):
    first, *_ = copies.copy_course(tmp_path, solutions=False)
    first.unlink()
    copies.copy_course(tmp_path)
    assert solutions_in(tmp_path) == 0
    assert "<b>Hint" in first.read_text(encoding="utf-8")
    nbformat.validate(nbformat.read(first, 4))


def answer(lesson):
    lesson.write_text(lesson.read_text(encoding="utf-8").replace("return ...", "return 'my answer'"), encoding="utf-8")


def test_a_handout_that_was_passed_on_as_notebooks_alone_gains_no_solution(tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    first, *rest = copies.copy_course(tmp_path / "handout", solutions=False)
    answer(Path(shutil.copy(first, theirs)))
    assert len(copies.copy_course(theirs)) == len(rest)
    assert solutions_in(theirs) == 0


@pytest.mark.parametrize("holds", ["solutions", "an answer", "an answer in a hidden copy"])
def test_a_folder_with_answers_is_not_passed_off_as_a_handout(tmp_path, holds):
    first, *_ = copies.copy_course(tmp_path, solutions=holds == "solutions")
    if "hidden" in holds:
        (tmp_path / ".ipynb_checkpoints").mkdir()
        first = Path(shutil.copy(first, tmp_path / ".ipynb_checkpoints"))
    if "answer" in holds:
        answer(first)
    with pytest.raises(InputError, match="already holds answers or solutions"):
        copies.copy_course(tmp_path, solutions=False)


@pytest.fixture
def originals(tmp_path, monkeypatch):
    """Two lessons that stand in for those of the package."""
    (folder := tmp_path / "clone" / "notebooks").mkdir(parents=True)
    for lesson in copies.lessons()[:2]:
        shutil.copy(lesson, folder)
    monkeypatch.setattr(copies, "NOTEBOOKS", folder)
    return folder


def test_a_handout_from_a_clone_has_nothing_that_the_teacher_did_to_its_lessons(originals, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the lessons"]):
        subprocess.run([*git, *command], cwd=originals.parent, check=True)
    first, second = copies.lessons()
    answer(first)
    shutil.copy(first, originals / f"{first.stem}-Copy1.ipynb")
    said = []
    handout = copies.copy_course(tmp_path / "handout", solutions=False, say=said.append)
    assert [path.name for path in handout] == [first.name, second.name]
    assert "my answer" not in handout[0].read_text(encoding="utf-8")
    assert first.name in said[0] and second.name not in said[0]
    assert "my answer" in first.read_text(encoding="utf-8")


def test_answers_that_git_cannot_take_back_stop_a_handout_and_a_book(originals, tmp_path):
    answer(copies.lessons()[1])
    for make in (copies.copy_course, book.make_book):
        with pytest.raises(InputError, match=r"01_erp_geometry\.ipynb has an exercise filled in"):
            make(tmp_path / "handout", solutions=False)
    assert not (tmp_path / "handout").exists()


def test_a_book_without_solutions_takes_the_place_of_one_with_them(originals, tmp_path, monkeypatch):
    monkeypatch.setattr(book, "_run", lambda name, lesson, parameters: lesson)
    book.make_book(site := tmp_path / "site")
    assert "<b>Solution" in (site / "01_erp_geometry.html").read_text(encoding="utf-8")
    copies.lessons()[1].unlink()
    book.make_book(site, solutions=False)
    assert sorted(page.name for page in site.glob("*.html")) == ["00_quickstart.html", "index.html"]
    assert "<b>Solution" not in (site / "00_quickstart.html").read_text(encoding="utf-8")


def test_the_original_lessons_are_not_worked_in(originals):
    with pytest.raises(InputError, match="original lessons"):
        copies.copy_course(originals / "new" / "..")


def test_a_wheel_carries_the_course_and_the_widgets(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(home := tmp_path / "site")
    code = (
        "import sys; from daovi_lab import cli; sys.argv[1:] = ['lab', '--copy-only']; cli.app(standalone_mode=False)"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(cli.__file__, 'torch' in sys.modules)"], cwd=home, text=True
    )
    assert f"{home / 'daovi_lab' / 'cli' / '__init__.py'} False" in said
    assert [path.name for path in copies.lessons(home / "daovi-course")] == [path.name for path in copies.lessons()]
    for pattern in ("*.js", "*.css"):
        assert len(list((home / "daovi_lab").rglob(pattern))) == len(list((ROOT / "daovi_lab").rglob(pattern)))
    assets = home / "daovi_lab" / "assets"
    assert {path.suffix for path in (assets / "notebooks").rglob("*.*")} <= {".ipynb", ".svg"}
    for part in ("notebooks/experiment.ipynb", "sweeps/smoke.yaml", "results/table1/sweep.json"):
        assert (assets / part).is_file()
