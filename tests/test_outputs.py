"""Claims: a job removes or replaces only what it wrote."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daovi_lab import InputError
from daovi_lab._support.outputs import claim_file, claim_folder, locked

KILLED = """
import os, pathlib
from daovi_lab._support import outputs
with outputs.claim_folder(pathlib.Path("out"), overwrite=False) as claim:
    (claim.draft / "stale").touch()
    with outputs.locked(pathlib.Path("run")), outputs.staged(pathlib.Path("run/state")):
        os._exit(9)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def write(folder, files, names=(), overwrite=False, **options):
    with claim_folder(Path(folder), names, overwrite=overwrite, **options) as claim:
        save(files, claim.draft)


def everything():
    return {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "spelling", ["in/a.txt", "new/../in/a.txt", "link/a.txt", "soft.txt", "hard.txt", "~/in/a.txt"]
)
@pytest.mark.parametrize("source", ["in/a.txt", "in", "soft.txt"])
def test_an_input_is_never_replaced_under_any_spelling(spelling, source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save({"in/a.txt": "mine"})
    Path("link").symlink_to("in")
    Path("soft.txt").symlink_to("in/a.txt")
    Path("hard.txt").hardlink_to("in/a.txt")
    with (
        pytest.raises(InputError, match="the input"),
        claim_file(Path(spelling), overwrite=True, inputs=[Path(source)]),
    ):
        pass


def test_an_input_made_of_links_into_the_output_is_not_replaced():
    write("out", {"0.png": "frame"})
    Path("picked").mkdir()
    Path("picked/0.png").symlink_to("../out/0.png")
    with pytest.raises(InputError, match="part of the input picked"):
        write("out", {"0.png": "new"}, overwrite=True, inputs=[Path("picked")])


def test_a_replaced_file_keeps_its_permissions():
    Path("private.txt").touch(0o600)
    with claim_file(Path("private.txt"), overwrite=True) as claim:
        claim.draft.write_text("new")
    assert Path("private.txt").stat().st_mode & 0o777 == 0o600


def test_what_is_not_a_plain_file_is_not_replaced():
    os.mkfifo("pipe.mp4")
    Path("loop.mp4").symlink_to("loop.mp4")
    for name in ("pipe.mp4", "loop.mp4"):
        with pytest.raises(InputError, match="is not a file"), claim_file(Path(name), overwrite=True):
            pass


def test_overwriting_removes_all_of_the_earlier_run_and_adds_no_file_of_its_own():
    write("out", {"a/0": "old", "a/1": "old", "b/c/0": "old"})
    with pytest.raises(InputError, match="out exists"):
        write("out", {"a/0": "new"})
    Path("out").rename("renamed")
    write("renamed", {"a/0": "new"}, overwrite=True)
    assert everything() == {"renamed/a/0": "new"}
    assert list(Path("renamed").iterdir()) == [Path("renamed/a")]


@pytest.mark.parametrize(
    "change",
    [
        lambda: save({"out/2": "mine"}),
        lambda: save({"out/1": "own"}),  # an edit that keeps the size
        lambda: Path("out/1").rename("out/best"),
        lambda: shutil.copy2("out/1", "out/7"),
    ],
)
def test_overwriting_spares_what_the_user_added_or_changed(change):
    write("out", {"0": "old", "1": "old"})
    change()
    before = everything()
    with pytest.raises(InputError, match="will not replace out"):
        write("out", {"0": "new"}, ["0"], overwrite=True)
    assert everything() == before


def test_in_a_shared_folder_only_the_named_entries_count():
    save({"notes": "mine"})
    write(".", {"table": "old", "maps/0": "old", "points/0": "old"}, ["table", "maps", "points"], shared=True)
    save({"table": "edited"})
    write(".", {"table": "new", "maps/1": "new"}, ["table", "maps", "points"], shared=True, overwrite=True)
    assert everything() == {"notes": "mine", "table": "new", "maps/1": "new"}


@pytest.mark.parametrize("earlier", [False, True])
def test_what_is_saved_into_the_folder_during_a_job_stays(earlier):
    if earlier:
        write("out", {"0": "old", "1": "old"})
    with claim_folder(Path("out"), overwrite=earlier) as claim:
        save({"0": "new"}, claim.draft)
        save({"out/1": "mine", "out/edit/cut": "mine"})
    assert everything() == {"out/0": "new", "out/1": "mine", "out/edit/cut": "mine"}


@pytest.mark.parametrize("earlier", [False, True])
def test_if_the_name_is_taken_during_a_job_both_files_are_kept(earlier):
    save({"out.txt": "old"} if earlier else {})
    with pytest.raises(InputError, match=r"is in .*out-2.txt"), claim_file(Path("out.txt"), overwrite=earlier) as claim:
        claim.draft.write_text("new")
        save({"out.txt": "mine"})
    with pytest.raises(InputError, match=r"result is in .*out-2"), claim_folder(Path("out"), overwrite=False) as claim:
        save({"0": "new"}, claim.draft)
        save({"out/0": "mine"})
    assert everything() == {"out.txt": "mine", "out-2.txt": "new", "out/0": "mine", "out-2/0": "new"}


def test_an_interrupt_during_the_final_move_puts_the_old_output_back(monkeypatch):
    write("out", {"0": "old", "1": "old"})
    move, moves = shutil.move, iter(range(99))

    def interrupted(source, destination):
        if next(moves) == 3:
            raise KeyboardInterrupt
        move(source, destination)

    monkeypatch.setattr(shutil, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write("out", {"0": "new", "1": "new"}, overwrite=True)
    assert everything() == {"out/0": "old", "out/1": "old"}


def test_a_second_job_is_refused_even_after_the_folder_has_appeared():
    with locked(Path("runs/a")):
        Path("runs/a").mkdir(parents=True)
        Path("link").symlink_to("runs")
        for second in (locked(Path("link/a")), claim_folder(Path("runs/a"), overwrite=True), locked(Path("runs/a"))):
            with pytest.raises(InputError, match="another job is writing"), second:
                pass
        write("runs/b", {"0": "new"})
    assert everything() == {"runs/b/0": "new"}


def test_a_killed_job_blocks_nothing_and_leaves_nothing_in_the_next_output():
    Path("out").mkdir()
    Path("run").mkdir()
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == 9
    write("out", {"0": "new"})
    with locked(Path("run")):
        pass
    assert sorted(map(str, Path().rglob("*"))) == ["out", "out/0", "run"]


def test_an_error_names_the_output_and_leaves_nothing():
    with (
        pytest.raises(InputError, match=r"^cannot write a/b/masks: No such file"),
        claim_folder(Path("a/b"), overwrite=False) as outer,
        claim_file(outer.draft / "masks", overwrite=False),
    ):
        pass
    assert not list(Path().iterdir())
