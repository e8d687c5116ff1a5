"""From folders to folders, and training."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest
import torch
from helpers import FOOTAGE
from PIL import Image
from rigging import room, write

import daovi_lab as dl
from daovi_lab import InputError, experiments, media, motion, nets, sphere, stereo
from daovi_lab.experiments import runs
from daovi_lab.tasks import make_task
from daovi_lab.training import choose

RIGS = FOOTAGE.parent / "rigs"


def command(*words):
    return subprocess.run([sys.executable, "-m", "daovi_lab", *map(str, words)], capture_output=True, text=True)


def test_the_command_writes_what_inpaint_takes(tmp_path):
    rig, out = write(tmp_path / "rig", "ocam", frames=2), tmp_path / "out"
    done = command("depth", rig, "-o", out, "--unit", "cm", "--depth-width", 320, "--ply")
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 frames by romnistereo" in done.stdout
    inverse = np.array(Image.open(out / "inverse_depth" / "0001.tiff"))
    assert (inverse.dtype, Image.open(out / "panorama" / "0001.png").size) == (np.float32, (416, 208))
    assert np.median(abs(inverse - room().truth.numpy())) < 0.01

    header, body = (out / "points" / "0000.ply").read_bytes().split(b"end_header\n")
    points = torch.tensor(np.frombuffer(body, [("place", "<f4", 3), ("colour", "u1", 3)])["place"].copy())
    assert f"element vertex {len(points)}\n".encode() in header
    assert (sphere.sample(room().truth[None], points)[0] * sphere.length(points) - 1).abs().median() < 0.03

    source = motion.find_depth(out / "inverse_depth", media.open_footage(out / "panorama"))
    assert np.array_equal(source(1, None, None), inverse)
    assert dl.inpaint(out / "panorama", nadir=30, depth=out / "inverse_depth").report.frames == 2


def test_the_check_gives_a_verdict_a_status_and_a_picture(tmp_path):
    stereo.write_rig(tmp_path / "rig", [stereo.Capture(room(480).rig.knocked(1, 0, 3), room(480).images)])
    done = command("rig", tmp_path / "rig", "-o", tmp_path / "check.png")
    assert done.returncode == 1
    assert "The calibration is off for cam1" in done.stdout
    assert Image.open(tmp_path / "check.png").size == (1280, 640)
    errors = []
    for refine in (False, True):
        dl.rig_depth(tmp_path / "rig", tmp_path, refine=refine, depth_width=320, band=45, overwrite=True)
        found = torch.tensor(np.array(Image.open(tmp_path / "inverse_depth" / "0000.tiff")))
        assert found.isfinite().all(1).nonzero()[:, 0].tolist() == list(range(40, 120))
        errors.append((found - room().truth).abs().nanmean())
    assert errors[1] < errors[0] / 2


def test_nothing_is_lost_or_half_written(tmp_path):
    rig, out, quick = write(tmp_path / "rig", frames=2), tmp_path / "out", {"depth_width": 160, "band": 20}
    dl.rig_depth(rig, out, **quick)
    before = {file: file.read_bytes() for file in out.rglob("*.*")}
    with pytest.raises(InputError, match="exists"):
        dl.rig_depth(rig, out, **quick)
    (rig / "cam3" / "0001.png").write_bytes((rig / "cam3" / "0001.png").read_bytes()[:5000])
    for output in (out, tmp_path / "new"):
        with pytest.raises(InputError, match=r"cam3.0001\.png is truncated"):
            dl.rig_depth(rig, output, overwrite=True, width=64, **quick)
    assert {file: file.read_bytes() for file in out.rglob("*.*")} == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "rig"]
    (out / "panorama" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        dl.rig_depth(rig, out, overwrite=True, **quick)


@pytest.mark.parametrize(("band", "due"), [(20, 1), (25, 3)], ids=["the same job", "other settings"])
def test_a_stopped_job_goes_on_unless_it_has_changed(tmp_path, monkeypatch, band, due):
    rig, read, images = write(tmp_path / "rig", frames=3), [], stereo.Recording.images

    def counted(recording, name):
        read.append(name)
        if len(read) == 3:
            raise KeyboardInterrupt
        return images(recording, name)

    monkeypatch.setattr(stereo.Recording, "images", counted)
    quick = {"depth_width": 160, "width": 64, "ply": True, "from_previous": True}
    with pytest.raises(KeyboardInterrupt, match="2 of 3 frames are kept"):
        dl.rig_depth(rig, tmp_path / "out", band=20, **quick)
    assert not (tmp_path / "out").exists()
    report = dl.rig_depth(rig, tmp_path / "out", band=band, **quick)
    assert len(read) == 3 + due and report.known == pytest.approx(band / 90, abs=0.02)
    assert len(list(tmp_path.glob("out/*/*"))) == 9 and len(list(tmp_path.iterdir())) == 2
    if due == 1:  # the last frame starts from the one before, which was read back from its file
        for from_previous in (True, False):
            dl.rig_depth(rig, tmp_path / "whole", band=band, overwrite=True, **quick | {"from_previous": from_previous})
            resumed, whole = ((tmp_path / name / "inverse_depth/0002.tiff").read_bytes() for name in ("out", "whole"))
            assert (resumed == whole) == from_previous


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "omnimvs", "checkpoint": nets.SHIPPED.with_stem("sweepnet")}, "SweepNet network, not omnimvs"),
        ({"checkpoint": nets.SHIPPED}, "holds a BlendNet network, not one for a rig"),
        ({"depth_width": 300}, "multiple of 80"),
        ({"unit": "mm"}, "is in metres"),
        ({"bnad": 3}, "did you mean 'band'"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        dl.rig_depth(write(tmp_path / "rig"), tmp_path / "out", **settings)


@pytest.mark.parametrize("preset", ["sweepnet", "omnimvs", "romnistereo", "romnistereo-quick", "raft", "raft-stereo"])
def test_each_network_learns_one_sample_in_the_common_loop(tmp_path, tmp_path_factory, preset):
    def always_the_same(settings):
        task = make_task(settings)
        draw = task.draw
        task.draw = lambda example, _: draw(example, Random(0))
        return task

    data = {"examples": 1, "validation_examples": 1, "width": 96 if "raft" in preset else 160}
    own = choose(preset).model.model_dump()
    model = {name: value for name, value in (("spheres", 16), ("iterations", 2)) if name in own}
    cache = tmp_path_factory.getbasetemp() / "rig-cache"
    steps = 70 if preset == "sweepnet" else 40
    trained = dl.train(tmp_path, preset, task=always_the_same, steps=steps, data=data, model=model, cache=cache)
    losses = [sum(record["loss"].values()) for record in trained.log if "loss" in record]
    assert losses[-1] < 0.9 * losses[0]
    assert isinstance(nets.load_network(tmp_path), nets.Raft if "raft" in preset else nets.RigMethod)


def test_a_data_set_laid_out_as_omnithings_trains_and_scores(tmp_path):
    folder = write(tmp_path / "things", "omnimvs", frames=3)
    (folder / "cam1" / "0001.png").rename(folder / "cam1" / "00001.png")
    with pytest.raises(InputError, match="has no true depth"):
        stereo.open_data_set(folder)
    (folder / "omnidepth_gt_640").mkdir()
    for name in ("00001", "00002"):
        pages = {"save_all": True, "append_images": [Image.fromarray(room().truth.numpy())]}
        Image.new("RGB", (160, 80)).save(folder / "omnidepth_gt_640" / f"{name}.tiff", **pages)
    rows = experiments.score_rig_method(stereo.load_method(), folder, width=320)
    assert list(rows) == ["00001", "0002"]
    assert rows["00001"]["mae"] < 3
    trained = dl.train(tmp_path / "run", "romnistereo", steps=2, data={"clips": folder, "width": 160})
    report = dl.rig_depth(folder, tmp_path / "out", checkpoint=trained.checkpoint, depth_width=160, band=20)
    assert report.frames == 3


@pytest.mark.parametrize(
    ("name", "numbers", "scored"),
    [
        ("mine", range(1, 21), [19, 20]),
        ("OmniThings", [1, 4096, 4097, 5120, 5121], [4097, 5120]),
        ("sunny", [700, 701], [701]),
    ],
)
def test_a_rig_network_is_never_scored_on_a_frame_that_it_trains_on(tmp_path, name, numbers, scored):
    folder = write(tmp_path / name, "omnimvs", frames=len(numbers))
    (folder / "omnidepth_gt_640").mkdir()
    for index, number in enumerate(numbers):
        Image.fromarray(room().truth.numpy()).save(folder / "omnidepth_gt_640" / f"{number:05}.tiff")
        for frame in list(folder.glob(f"cam*/{index:04}.png")):
            frame.rename(frame.with_stem(f"{number:05}"))
    given = {"data": str(folder), "test_data": str(folder), "width": 160}
    settings = experiments.StereoExperiment.checked(**given).training
    learned = [int(source.identity.split()[1]) for source in make_task(settings).sources(settings.data)[0]]
    rows = runs.score_rig(experiments.StereoExperiment.checked(method="sweep", **given))[name]
    assert list(map(int, rows)) == scored
    assert learned == [number for number in numbers if number not in scored]


def test_the_shipped_sweep_runs(tmp_path):
    small = {"steps": 2, "examples": 1, "width": 160, "test_frames": 2, "seeds": 1, "precision": "float32"}
    small |= {"arms": {"RomniStereo-4": {"settings": {"data.validation_examples": 1}}}, "apart": {}}
    results = dl.sweep("rigs", tmp_path, small)
    assert not results.unfinished
    assert len(results.values("RomniStereo-4", "mae")[0]) == 2


@pytest.mark.skipif(not RIGS.is_dir(), reason="the real rigs are not distributed")
@pytest.mark.parametrize(
    ("name", "unit"), [("itbt_sample", None), ("real_indoor_sample", "mm"), ("sunny_single", None)]
)
def test_on_real_rigs_the_network_and_the_plain_sweep_agree(name, unit):
    recording = stereo.open_rig(RIGS / name, unit=unit)
    images, window = recording.images(recording.names[0]), sphere.Window.around(320)
    one, other = (stereo.Chart(recording.rig, window, stereo.load_method(n))(images) for n in ("romnistereo", "sweep"))
    assert stereo.index_error(one, other, recording.rig.min_depth).median() < 3
