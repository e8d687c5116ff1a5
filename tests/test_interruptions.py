"""Long jobs that are stopped, run out of room, or meet a damaged file; and folders of clips."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import pan, read_all, save_video

import daovi_lab as dl
from daovi_lab._support.outputs import locked
from daovi_lab.media import output, video_out

COMMAND = [sys.executable, "-m", "daovi_lab", "inpaint"]
# Stops itself by a signal once two parts are written.
STOPPING = """
import os, sys
from daovi_lab import cli
from daovi_lab.removal import Report
from daovi_lab.media import output
add, output.PART, how = Report.add, 6, int(sys.argv.pop())
Report.add = lambda self, eyes: os.kill(os.getpid(), how) if self.frames == 14 else add(self, eyes)
cli.main()
"""


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.fixture
def source(tmp_path):
    return save_video(pan(20, 256, step=0), tmp_path / "in.mp4", sound="aac")


@pytest.mark.parametrize(("how", "name"), [(signal.SIGKILL, "out.mp4"), (signal.SIGTERM, "out")])
def test_a_stopped_job_leaves_no_output_and_resumes_with_the_same_patch(tmp_path, source, how, name):
    before, words = source.read_bytes(), ["inpaint", source, "--nadir", "25", "-o", tmp_path / name]
    stopped = subprocess.run([sys.executable, "-c", STOPPING, *words, str(int(how))], capture_output=True, text=True)
    assert stopped.returncode and "Traceback" not in stopped.stderr
    assert how == signal.SIGKILL or "12 frames are kept" in stopped.stderr
    assert visible(tmp_path) == ["in.mp4"] and source.read_bytes() == before
    report = dl.inpaint_file(source, tmp_path / name, nadir=25.0)
    assert (report.frames, report.resumed, report.seen) == (20, 12, 0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mp4", name]
    cap = read_all(tmp_path / name)[:, -16:].astype(int)
    assert len(cap) == 20 and np.abs(cap[12] - cap[11]).mean() < 2


def test_a_job_with_other_settings_starts_afresh(tmp_path, source, monkeypatch):
    monkeypatch.setattr(output, "PART", 6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(video_out.VideoWriter, "finish", lambda *_: signal.raise_signal(signal.SIGINT))
        dl.inpaint_file(source, tmp_path / "out.mp4", nadir=25, method="telea")
    assert dl.inpaint_file(source, tmp_path / "out.mp4", nadir=30, method="telea").resumed == 0


def test_a_mistyped_repeat_does_not_throw_away_the_finished_parts(tmp_path, source, monkeypatch):
    monkeypatch.setattr(output, "PART", 6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(video_out.VideoWriter, "finish", lambda *_: signal.raise_signal(signal.SIGINT))
        dl.inpaint_file(source, tmp_path / "new/out.mp4", nadir=25, method="telea")
    with pytest.raises(dl.InputError, match="nothing to remove"):
        dl.inpaint_file(source, tmp_path / "new/out.mp4", method="telea")
    (tmp_path / "new").mkdir()
    assert dl.inpaint_file(source, tmp_path / "new/out.mp4", nadir=25, method="telea").resumed == 20
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in.mp4", "new", "out.mp4"]


def test_two_jobs_cannot_write_one_output(tmp_path, source):
    with locked(tmp_path / "out.mp4"):
        with pytest.raises(dl.InputError, match="another job"):
            dl.inpaint_file(source, tmp_path / "out.mp4", nadir=25, method="telea")
        assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("share", [0.2, 0.95])
def test_a_full_disk_is_one_error_and_spares_the_old_output(tmp_path, source, share):
    out = tmp_path / "out.mp4"
    dl.inpaint_file(source, out, nadir=25, method="telea")
    before = out.read_bytes()
    ended = subprocess.run(
        [*COMMAND, source, "--nadir", "25", "--method", "telea", "-o", out, "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(before)),) * 2),
        capture_output=True,
        text=True,
    )
    assert (
        ended.returncode == 1 and ended.stderr.startswith("daovi-lab: cannot write") and ended.stderr.count("\n") == 1
    )
    assert out.read_bytes() == before and len(list(tmp_path.iterdir())) == 2


def test_a_file_damaged_halfway_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "PART", 6)
    source = save_video(np.random.default_rng(0).integers(0, 256, (60, 32, 64, 3), np.uint8), tmp_path / "in.mp4")
    data = bytearray(source.read_bytes())
    data[len(data) * 2 // 3 : len(data) * 3 // 4] = bytes(len(data) * 3 // 4 - len(data) * 2 // 3)
    source.write_bytes(data)
    with pytest.raises(dl.InputError, match="damaged"):
        dl.inpaint_file(source, tmp_path / "out.mp4", nadir=25, method="telea")
    assert list(tmp_path.iterdir()) == [source]


def test_a_file_that_came_out_short_is_never_reported_as_written(tmp_path, source, monkeypatch):
    packets = video_out.VideoWriter._packets
    monkeypatch.setattr(video_out.VideoWriter, "_packets", lambda *given: iter(list(packets(*given))[:1]))
    with pytest.raises(dl.InputError, match="wrong length"):
        dl.inpaint_file(source, tmp_path / "out.mp4", nadir=25, method="telea")
    assert list(tmp_path.iterdir()) == [source]


def test_one_mask_serves_a_folder_of_clips_and_one_bad_clip_stops_nothing(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    save_video(pan(3), clips / "a.MP4")
    (clips / "b.mp4").write_bytes(b"not a video")
    save_video(pan(4, 256), clips / "c.mov")
    words = [*COMMAND, clips, "--nadir", "20", "--method", "telea", "-o", tmp_path / "clean"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert ended.returncode == 1 and "b.mp4 is not a video" in ended.stderr
    assert visible(tmp_path / "clean") == ["a.MP4", "c.mov"]

    save_video(pan(2), clips / "b.mp4")
    again = [outcome and outcome.frames for _, outcome in dl.inpaint_folder(clips, tmp_path / "clean", nadir=20)]
    assert again == [None, 2, None]
    with pytest.raises(dl.InputError, match="holds the clips"):
        next(dl.inpaint_folder(clips, clips, nadir=20, overwrite=True))
