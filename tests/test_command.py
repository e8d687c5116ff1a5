import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import hole_psnr, pan, read_all, save_frames, save_video
from PIL import Image

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.course import demo
from daovi_lab.experiments import device_check

FRAMES = pan(6, step=5)
HOLE = sphere.cap((64, 128), 14, 180, 0).numpy()


@pytest.fixture
def run(command):
    """Runs a command line in a folder of good and bad files. Returns its error message, or None."""
    save_frames(FRAMES, Path("frames"))
    save_frames([HOLE] * 6, Path("masks"))
    save_video(FRAMES, Path("clip.mp4"))
    Image.fromarray(HOLE).save("mask.png")
    return command


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def halve(name):
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])


@pytest.mark.parametrize(("clip", "output"), [("frames", "out"), ("clip.mp4", "a/b/out.mp4"), ("clip.mp4", "out")])
def test_the_command_removes_the_object(run, capsys, clip, output):
    assert run(f"inpaint {clip} --mask masks -o {output}") is None
    assert hole_psnr(read_all(Path(output)), FRAMES, HOLE) > 24
    assert capsys.readouterr().out.startswith(f"Wrote {output}: 6 frames; 100% of the hole was seen")


def test_the_command_and_the_function_agree(run):
    assert run("inpaint frames --mask mask.png --nadir 15 --grow 3 --method gfcip --epsilon 1 -o out") is None
    result = dl.inpaint("frames", "mask.png", nadir=15, grow=3, method="gfcip", epsilon=1)
    result.save("saved")
    np.testing.assert_array_equal(read_all(Path("out")), read_all(Path("saved")))
    with pytest.raises(dl.InputError, match="is the input"):
        result.save("frames", overwrite=True)


@pytest.mark.parametrize(
    ("spoil", "line", "message"),
    [
        (None, "nothing.mp4 --nadir 20 -o out.mp4", "nothing.mp4 does not exist"),
        (None, "clip.mp4 --mask nothing.png -o out.mp4", "nothing.png does not exist"),
        (lambda: Path("clip.mp4").write_bytes(b""), "clip.mp4 --nadir 20 -o out.mp4", "clip.mp4 is empty"),
        (lambda: Path("clip.mp4").write_text("notes"), "clip.mp4 --nadir 20 -o out.mp4", "not a video"),
        (lambda: halve("clip.mp4"), "clip.mp4 --nadir 20 -o out.mp4", "truncated"),
        (lambda: halve("frames/0005.png"), "frames --nadir 20 --method telea -o new/out", "0005.png is truncated"),
        (lambda: halve("masks/0004.png"), "clip.mp4 --mask masks -o out.mp4", "0004.png is truncated"),
        (lambda: Path("frames/0003.png").write_bytes(b""), "frames --nadir 20 -o out", "0003.png is empty"),
        (lambda: Path("none").mkdir(), "none --nadir 20 -o out", "holds no images"),
        (lambda: Path("masks/0005.png").unlink(), "frames --mask masks -o out", "5 masks for 6 frames"),
        (lambda: Image.new("RGB", (64, 32)).save("frames/0002.png"), "frames --nadir 20 -o out", "0002.png is 64×32"),
        (lambda: Image.new("RGB", (128, 64)).save("frames/0002.jpg"), "frames --nadir 20 -o out", "same frame twice"),
        (lambda: Image.new("RGB", (64, 64)).save("flat.jpg"), "flat.jpg --nadir 20 -o out.jpg", "twice as wide"),
        (None, "frames -o out", "nothing to remove"),
        (None, "frames --nadir 20 -o out.xyz", "cannot write out.xyz"),
        (None, "frames --nadir 20 -o out.jpg", "there are 6 frames"),
        (None, "frames --nadir 20 -o clip.mp4/out.mp4", "cannot write"),
        (None, "frames --nadir 20 -o clip.mp4", "clip.mp4 exists"),
        (None, "frames --nadir 20 -o masks", "masks exists"),
        (None, "clip.mp4 --nadir 20 -o frames/../clip.mp4 --overwrite", "is the input"),
        (None, "frames --mask masks -o masks --overwrite", "is the input"),
        (None, "frames/0000.png --nadir 20 -o frames --overwrite", "holds the input"),
        (None, "clip.mp4 --nadir 20 -o new/../clip.mp4", "is the input"),
        (None, "frames --nadir 20 -o new/../masks", "masks exists"),
        (None, "frames --nadir 20 -o new/../frames --overwrite", "is the input"),
        (None, "frames --nadir 20 --plate clip.mp4 -o ./clip.mp4 --overwrite", "is the input"),
        (lambda: Path("masks/holiday.png").touch(), "frames --nadir 20 -o masks --overwrite", "holds holiday.png"),
        (None, "frames --nadir 20 -o . --overwrite", "holds the input"),
        (None, "frames/0000.png --mask masks -o masks/0000.png --overwrite", "among the frames"),
        (
            lambda: Path("link.mp4").symlink_to("clip.mp4"),
            "clip.mp4 --nadir 20 -o link.mp4 --overwrite",
            "is the input",
        ),
        (lambda: Path("masks/thesis.tex").touch(), "frames --nadir 20 -o masks --overwrite", "holds thesis.tex"),
        (lambda: halve("frames/0005.png"), "frames --nadir 20 -o clip.mp4 --overwrite", "truncated"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, capfd, spoil, line, message):
    if spoil:
        spoil()
    before = everything()
    error = run(f"inpaint {line}")
    assert message in error
    assert "\n" not in error
    assert capfd.readouterr() == ("", "")
    assert everything() == before


def test_overwriting_a_folder_leaves_no_old_frames(run):
    dl.inpaint_file(pan(9), "out", nadir=20, method="telea")
    assert run("inpaint frames --nadir 20 --method telea -o out --overwrite") is None
    assert len(read_all(Path("out"))) == 6


def test_an_empty_folder_is_filled_where_it_stands(run, monkeypatch):
    Path("out").mkdir()
    monkeypatch.chdir("out")
    assert run("inpaint ../frames --nadir 20 --method telea -o .") is None
    assert len(read_all(Path())) == 6


def test_a_full_disk_keeps_the_old_output(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = everything()
    monkeypatch.setattr(Path, "write_bytes", full)
    assert "cannot write masks: No space left" in run("inpaint frames --nadir 20 -o masks --overwrite")
    assert everything() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_stopping_halfway_leaves_nothing(tmp_path, name):
    stop = signal.Signals[name]
    save_video(pan(400), tmp_path / "clip.mp4")
    line = [sys.executable, "-m", "daovi_lab", "inpaint", "clip.mp4", "--nadir", "20", "-o", "out.mp4"]
    listen = lambda: signal.signal(stop, signal.SIG_DFL)  # noqa: E731 (a background job inherits "ignore")
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        while process.poll() is None and len(list(tmp_path.iterdir())) == 1:
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(stop)
        assert process.stderr.read() == "daovi-lab: stopped. Nothing was written to out.mp4.\n"
    assert process.returncode == 128 + stop
    assert [path.name for path in tmp_path.iterdir()] == ["clip.mp4"]


def test_a_sweep_exports_its_training_and_takes_it_back(command, capsys):
    Path("mine.yaml").write_text("version: 2\nseeds: 1\narms:\n  mine: {lr: 2e-3}\n")
    assert command("sweep mine.yaml -o cluster --export") is None
    assert "learning_rate: 0.002" in Path("cluster/mine/seed-0.yaml").read_text()
    assert "exists" in command("sweep mine.yaml -o cluster --export")
    assert command("sweep mine.yaml -o cluster --export --overwrite") is None
    assert "goes with --export" in command("sweep mine.yaml -o runs --overwrite")
    assert command("sweep mine.yaml -o runs --trained cluster --dry-run") is None
    assert "mine, seed 0: waits" in capsys.readouterr().out


def test_evaluate_takes_the_small_copy_of_a_data_set_on_request(command):
    for copy in ("HR", "LR"):
        Path("set/testing", copy).mkdir(parents=True)
        save_frames(pan(2), Path("set/testing", copy, "0000"))
    assert command("evaluate --data set --low-resolution --width 64 --export -o out") is None
    assert [path.name for path in Path("out/truth").iterdir()] == ["testing-LR-0000"]


def test_check_device_ends_with_status_1_if_a_result_differs(command, capsys, monkeypatch):
    monkeypatch.setattr(device_check, "differences_from_cpu", lambda _: [("a job", 0.5)])
    monkeypatch.setattr(device_check, "one_batch", lambda _: {})
    monkeypatch.setattr(device_check, "time_step", lambda *_: device_check.Timing(1, 0, 0.5))
    assert command("check-device --device cpu --preset tiny --no-compile") == 1
    said = capsys.readouterr().out
    assert "| a job | 5.0e-01: too large |" in said and "preset tiny" in said and "| yes |" not in said


def test_help_does_not_import_torch():
    line = [sys.executable, "-X", "importtime", "-m", "daovi_lab", "inpaint", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--nadir" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


def test_the_demo_writes_files_that_the_command_takes(run, monkeypatch, capsys):
    monkeypatch.setattr(demo, "FRAMES", 8)
    monkeypatch.setattr(demo, "WIDTH", 192)
    assert run("demo") is None
    assert "before_after.mp4" in capsys.readouterr().out
    sheet = media.open_footage(Path("demo/before_after.mp4"))
    assert (sheet.size, sheet.count, sheet.pose) == ((192, 288), 8, None)
    film = dl.demo_film(8, 192)
    assert run("inpaint demo/before.mp4 --mask demo/masks -o again") is None
    truth, holes = media.to_frames(film.clean), film.holes.numpy()
    before, after, again = (
        hole_psnr(read_all(Path(name)), truth, holes) for name in ("demo/before.mp4", "demo/after.mp4", "again")
    )
    assert min(after, again) > before + 8
    assert "exists" in run("demo")
    Path("demo/notes.txt").touch()
    monkeypatch.setattr(demo, "FRAMES", 3)
    assert run("demo --overwrite") is None
    assert len(list(Path("demo/masks").iterdir())) == 3 and Path("demo/notes.txt").exists()
