"""`daovi-lab lab`: copies for students and teachers, from a clone and from a wheel."""

import subprocess
import sys
import zipfile

import nbformat
import pytest
from helpers import ROOT

from daovi_lab import InputError
from daovi_lab._support.shipped import NOTEBOOKS
from daovi_lab.course import copies


def solutions_in(folder):
    return sum(path.read_text(encoding="utf-8").count("<b>Solution") for path in copies.lessons(folder))


def test_a_copy_is_topped_up_and_never_written_over(tmp_path):
    first, second, *_ = copies.copy_course(tmp_path / "my course")
    assert solutions_in(first.parent) == solutions_in(NOTEBOOKS) > 0
    first.write_text("my work")
    second.unlink()
    assert copies.copy_course(first.parent) == [second]
    assert first.read_text() == "my work"
    assert sorted(path.name for path in first.parent.iterdir()) == [path.name for path in copies.lessons()]


def test_a_teachers_copy_keeps_hints_and_gains_no_solution_later(tmp_path):
    first, *_ = copies.copy_course(tmp_path, solutions=False)
    first.unlink()
    copies.copy_course(tmp_path)
    assert solutions_in(tmp_path) == 0
    assert "<b>Hint" in first.read_text(encoding="utf-8")
    nbformat.validate(nbformat.read(first, 4))


def test_a_folder_with_solutions_is_not_passed_off_as_a_teachers_copy(tmp_path):
    copies.copy_course(tmp_path)
    with pytest.raises(InputError, match="with their solutions"):
        copies.copy_course(tmp_path, solutions=False)


def test_a_wheel_carries_the_course_and_the_widgets(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(home := tmp_path / "site")
    code = (
        "import sys; from daovi_lab import cli; sys.argv[1:] = ['lab', '--copy-only']; cli.app(standalone_mode=False)"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(cli.__file__, 'torch' in sys.modules)"], cwd=home, text=True
    )
    assert f"{home / 'daovi_lab' / 'cli.py'} False" in said
    assert [path.name for path in copies.lessons(home / "daovi-course")] == [path.name for path in copies.lessons()]
    for pattern in ("*.js", "*.css"):
        assert len(list((home / "daovi_lab").rglob(pattern))) == len(list((ROOT / "daovi_lab").rglob(pattern)))
    assets = home / "daovi_lab" / "assets"
    assert {path.suffix for path in (assets / "notebooks").iterdir()} == {".ipynb"}
    for part in ("notebooks/experiment.ipynb", "sweeps/smoke.yaml", "results/table1/sweep.json"):
        assert (assets / part).is_file()
