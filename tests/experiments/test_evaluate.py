"""`evaluate`: frozen masks, other tools' outputs, and what it writes."""

import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import pan, read_all, save_frames, save_video

import daovi_lab as dl
from daovi_lab import InputError
from daovi_lab.experiments import Evaluation, Experiment, export_test_set, methods, runs, score_clip
from daovi_lab.experiments.cases import Protocol, find_cases
from daovi_lab.experiments.evaluation import short_labels

SMALL = {"frames": 4, "width": 96}
TELEA = {"telea": {"method": "telea"}}


def untouched(frames, _):
    return frames


@pytest.fixture
def clips(tmp_path):
    (folder := tmp_path / "clips").mkdir()
    save_frames(pan(5, name="forest"), folder / "forest")
    save_frames(pan(3, name="sunset"), folder / "=sunset")
    save_video(pan(6, step=2), folder / "video.mp4")
    return folder


def test_a_method_never_sees_the_truth_and_cannot_spoil_it_for_the_next(clips):
    def vandal(frames, holes):
        assert not frames[holes].any()
        result = frames.copy()
        frames[:], holes[:] = 9, False
        return result

    found = dl.evaluate({"vandal": vandal, "black": untouched} | TELEA, data=clips, **SMALL)
    assert found.compared("black", "hole_psnr") == "+0.00 ± 0.00, identical"
    assert found.difference("telea", "hole_psnr").mean > 5


def test_pairing_finds_a_small_effect_that_the_means_hide(clips):
    def tinged(level):
        return lambda frames, holes: np.where(holes[..., None], np.uint8(level), frames)

    found = dl.evaluate({"black": tinged(0), "nearly": tinged(1)}, clips=6, frames=2, width=64)
    assert found.difference("nearly", "hole_psnr").excludes_zero
    assert found.difference("nearly", "hole_psnr").mean < found.mean("black", "hole_psnr").margin


def test_a_clip_keeps_its_masks_when_others_go_and_a_seed_changes_them(clips):
    def holes(**more):
        return {case.name: case.load()[1] for case in find_cases(Protocol(data=clips, **SMALL, **more))[0]}

    before = holes()
    (clips / "video.mp4").unlink()
    assert (holes()["forest"] == before["forest"]).all()
    assert (holes(seed=1)["forest"] != before["forest"]).any()
    assert (before["forest"] != before["video"]).any()


def test_a_test_set_exported_among_the_clips_is_not_taken_for_more_clips(clips):
    export_test_set(clips / "exported", data=clips, **SMALL)
    assert len(find_cases(Protocol(data=clips))[0]) == 3


def test_of_odv360_the_test_split_is_used_at_its_best_resolution(tmp_path):
    for part in ("training/HR", "testing/HR", "testing/LR"):
        (tmp_path / part).mkdir(parents=True)
        save_frames(pan(2), tmp_path / part / "0000")
    cases, description = find_cases(Protocol(data=tmp_path))
    assert [case.name for case in cases] == ["testing-HR-0000"]
    assert description.startswith("The test clips")


def test_another_tools_outputs_score_as_the_same_method_does_here(clips, tmp_path):
    def run(*words):
        return subprocess.check_output([sys.executable, "-m", "daovi_lab", "evaluate", *words], cwd=tmp_path, text=True)

    run("--data", "clips", "--frames", "4", "--width", "96", "--export", "-o", "set")
    for frames in (tmp_path / "set" / "frames").iterdir():
        masks = tmp_path / "set" / "masks" / frames.name
        assert not read_all(frames)[read_all(masks) > 0].any()
        dl.inpaint_file(frames, tmp_path / "<i>theirs" / frames.name, masks, grow=0, method="telea")
    said = run("--data", "set", "--method", "telea", "--outputs", "<i>theirs", "-o", "out")
    assert "against telea, +0.00 ± 0.00, identical" in said

    table = (tmp_path / "out" / "clips.csv").read_text(encoding="utf-8")
    assert table.startswith(dl.evaluate(TELEA, data=clips, **SMALL).csv())  # masks made in another process
    assert {row["clip"] for row in csv.DictReader(table.splitlines())} == {"'=sunset", "forest", "video"}
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "uniform window of 47 pixels" in page
    assert "<i>" not in page
    assert page.count("<img") == page.count('src="data:') > 12


def test_kept_clips_take_a_new_metric_later_and_propainters_layout_is_read(clips, tmp_path, command):
    (tmp_path / "mine.py").write_text("def level(filled, truth, holes, gain):\n    return gain * filled[holes].mean()")
    assert command("evaluate --data clips --frames 4 --width 96 --method telea --keep-clips -o clips/first") is None
    assert len(find_cases(Protocol(data=clips))[0]) == 3  # the kept clips are not taken for more
    kept = clips / "first" / "kept"
    for clip in (kept / "filled" / "telea").iterdir():
        shutil.copytree(clip, tmp_path / "results" / clip.name / "frames")
        (tmp_path / "results" / clip.name / "masked_in.mp4").touch()
    metrics = {"<level>": "mine.py:level(gain=2)"}
    table = dl.evaluate(TELEA | {"theirs": tmp_path / "results"}, "later", data=kept, metrics=metrics).to_pandas()
    levels = table.pivot(index="clip", columns="method", values="<level>")
    forest, holes = read_all(kept / "filled" / "telea" / "forest"), read_all(kept / "masks" / "forest")[..., 0] > 0
    assert levels["telea"].equals(levels["theirs"]) and levels["theirs"]["forest"] == 2 * forest[holes].mean()
    assert "<level>" not in (tmp_path / "later" / "report.html").read_text(encoding="utf-8")

    arm = Experiment.checked(outputs="results", test_data=str(kept), settings={"metric.level": metrics["<level>"]})
    runs.check(arm)
    assert sorted(runs.score(arm)["kept"].to_pandas()["level"]) == sorted(levels["theirs"])
    identity = arm.identity()
    shutil.rmtree(tmp_path / "results" / "video")
    assert arm.identity() != identity
    with pytest.raises(InputError, match="named video"):
        runs.check(arm)


def test_outputs_that_do_not_belong_to_the_clips_are_refused(clips, tmp_path):
    export_test_set(tmp_path / "set", data=clips, seed=1, **SMALL)
    theirs = {"theirs": tmp_path / "theirs"}
    for frames in (tmp_path / "set" / "frames").iterdir():
        masks = tmp_path / "set" / "masks" / frames.name
        dl.inpaint_file(frames, tmp_path / "theirs" / f"{frames.name}.mp4", masks, grow=0, method="telea")
    assert dl.evaluate(theirs | TELEA, data=tmp_path / "set").difference("telea", "hole_psnr").mean < 0.5

    others = {
        "outside the holes": {"data": clips, **SMALL},
        "has 4 frames of 96×48, but its clip has 2": {"data": clips, "frames": 2, "width": 96},
        "named scene-000, not 0": {"clips": 1, **SMALL},
    }
    for index, (message, protocol) in enumerate(others.items()):
        export_test_set(tmp_path / f"other{index}", **protocol)
        with pytest.raises(InputError, match=message):
            dl.evaluate(theirs, tmp_path / "out", data=tmp_path / f"other{index}")
    with pytest.raises(InputError, match="export one"):
        dl.evaluate(theirs, data=clips, seed=1, **SMALL)
    with pytest.raises(InputError, match="its seed cannot be changed"):
        dl.evaluate(theirs, data=tmp_path / "set", seed=2)
    assert not (tmp_path / "out").exists()


def test_an_output_folder_loses_nothing_unasked(clips, tmp_path):
    dl.evaluate(TELEA, tmp_path / "out", data=clips, **SMALL)
    with pytest.raises(InputError, match="--overwrite"):
        dl.evaluate(TELEA, tmp_path / "out", data=clips, **SMALL)
    dl.evaluate({"$\\x$": untouched} | TELEA, tmp_path / "out", data=clips, clips=1, overwrite=True, **SMALL)

    def adds_a_note(frames, _):
        (tmp_path / "out" / "note.txt").write_text("written meanwhile")
        return frames

    dl.evaluate({"slow": adds_a_note}, tmp_path / "out", data=clips, overwrite=True, **SMALL)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clips.csv", "note.txt", "report.html"]


def test_an_export_replaces_its_own_earlier_one_whole_and_nothing_else(clips, tmp_path):
    export_test_set(tmp_path / "first", data=clips, **SMALL)
    shutil.copytree(tmp_path / "first", folder := tmp_path / "set", copy_function=shutil.copyfile)
    with pytest.raises(InputError, match="--overwrite"):
        export_test_set(folder, clips=1, frames=2, width=64)
    export_test_set(folder, clips=1, frames=2, width=64, overwrite=True)
    assert {path.parent.name for path in folder.rglob("*.png")} == {"scene-000"}
    (folder / "truth" / "scene-000" / "mine.png").write_text("mine")
    for output, message in ((folder, r"mine\.png"), (clips, "is the input")):
        with pytest.raises(InputError, match=message):
            export_test_set(output, data=clips, overwrite=True, **SMALL)


def test_an_interrupted_evaluation_says_what_it_kept_and_goes_on_from_there(clips, tmp_path, monkeypatch):
    fill_clip, filled = methods.fill_clip, []

    def interrupted_once(frames, holes, method):
        filled.append(len(frames))
        if len(filled) == 3:
            raise KeyboardInterrupt
        return fill_clip(frames, holes, method)

    unbroken = dl.evaluate(TELEA, tmp_path / "unbroken", data=clips, **SMALL)
    monkeypatch.setattr(methods, "fill_clip", interrupted_once)
    with pytest.raises(KeyboardInterrupt) as stop:
        dl.evaluate(TELEA, tmp_path / "out", data=clips, **SMALL)
    assert "2 of 3 clips" in stop.value.__notes__[0] and "are kept" in stop.value.__notes__[0]
    assert not (tmp_path / "out").exists()
    assert dl.evaluate(TELEA, tmp_path / "out", data=clips, **SMALL).csv() == unbroken.csv()
    assert len(filled) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clips", "out", "unbroken"]

    filled.clear()
    with pytest.raises(KeyboardInterrupt):
        dl.evaluate(TELEA, tmp_path / "other", data=clips, **SMALL)
    dl.evaluate(TELEA, tmp_path / "other", data=clips, seed=1, **SMALL)
    assert len(filled) == 6  # other masks, so nothing that was kept applies


def test_one_clip_gives_a_figure_and_no_verdict(clips):
    found = dl.evaluate({"black": untouched} | TELEA, data=clips, clips=1, frames=1, width=96)
    assert re.fullmatch(r"\+\d+\.\d\d, one clip, so no interval", found.compared("telea", "hole_psnr"))
    assert found.compared("telea", "flicker") == "–"  # one frame cannot flicker


def test_a_band_of_latitude_with_few_hidden_pixels_has_no_score():
    truth, holes = np.full((8, 90, 180, 3), 100, np.uint8), np.zeros((8, 90, 180), bool)
    holes[:, 40:50, :60] = holes[0, 2, :38] = True
    filled = truth.copy()
    filled[:, 40:50] += 10
    bands = Evaluation("", {"a": {"clip": score_clip(filled, truth, holes)}}).by_latitude("a")
    known = {round(latitude): score for latitude, score in bands.items() if not np.isnan(score)}
    assert known == {0: pytest.approx(20 * np.log10(25.5), abs=1e-3)}


def test_a_legend_shows_where_long_names_differ():
    paths = [f"/home/ada/experiments/2027/odafp-study/{arm}/seed-0/model.safetensors" for arm in ("full", "no-depth")]
    plain, full, flat = short_labels(["telea", *paths])
    assert plain == "telea" and "/full/" in full and "/no-depth/" in flat and len(flat) <= 32
    assert len(set(short_labels(["a" * 80 + "1", "a" * 80 + "2", "b" * 80]))) == 3


def test_a_clip_has_the_same_masks_however_the_path_to_it_is_spelt(tmp_path):
    (tmp_path / "ODV360/testing/HR").mkdir(parents=True)
    save_frames(pan(2), tmp_path / "ODV360/testing/HR/0000")
    roots = ("ODV360", "ODV360/testing", "ODV360/testing/HR", "ODV360/testing/HR/0000", "ODV360/testing/HR/0000/..")
    first, *others = (find_cases(Protocol(data=tmp_path / root, **SMALL))[0][0].load()[1] for root in roots)
    assert all(np.array_equal(first, other) for other in others)


def test_a_network_is_not_scored_on_the_clips_that_it_trained_on(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in "abc":
        save_frames(pan(4, 64), tmp_path / "clips" / name)
    data = {"clips": tmp_path / "clips", "examples": 2, "validation_examples": 1, "frames": 4, "width": 64}
    dl.train(tmp_path / "run", "tiny", steps=1, data=data)
    found = dl.evaluate(TELEA | {"mine": {"checkpoint": tmp_path / "run"}}, data=tmp_path / "clips", **SMALL)
    assert list(found.scores["mine"]) == list(found.scores["telea"]) == ["a"]
    assert "not trained on" in found.description


@pytest.mark.parametrize(
    ("named", "options", "message"),
    [
        ({"a": {"metod": "telea"}}, {}, "did you mean 'method'"),
        ({"a": {"grow": 2}}, {}, "takes no grow"),
        ({"a": "telea"}, {}, "should be a dict of settings"),
        ({"a": lambda frames, _: frames / 255}, {"clips": 1, **SMALL}, "should return uint8"),
        (TELEA, {"widht": 96}, "did you mean 'width'"),
        (TELEA, {"width": 4096}, "too much to hold"),
        (TELEA, {"clips": 1, "dino": True}, "at least two clips"),
    ],
)
def test_a_bad_request_is_named(named, options, message):
    with pytest.raises(InputError, match=message):
        dl.evaluate(named, **options)
