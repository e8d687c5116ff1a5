"""Calibrations and frames as users have them."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from rigging import room, write

from daovi_lab import InputError, scenes, sphere, stereo, tasks, training
from daovi_lab.stereo.recording import read_truth
from daovi_lab.stereo.unified import Unified

KINDS = {"basalt": {}, "kalibr": {}, "omnimvs": {}, "ocam": {"unit": "cm"}}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_same_rig(tmp_path, kind, windows):
    folder = write(tmp_path / "rig", kind)
    for file in folder.glob("*.*") if windows else ():
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    rig, true = stereo.open_rig(folder, **KINDS[kind]).rig, room().rig
    assert rig.min_depth == pytest.approx(0.78, abs=1e-4)
    assert torch.allclose(rig.positions, true.positions, atol=1e-5)
    for ours, theirs in zip(rig.cameras, true.cameras, strict=True):
        (grid, seen), (due, visible) = (each.locate(sphere.pixel_directions((20, 40))) for each in (ours, theirs))
        assert torch.equal(seen, visible)
        assert torch.allclose(grid[seen], due[seen], atol=1e-4)


PINHOLE = (240, 240), (60, 61), (119, 120)


@pytest.mark.parametrize(
    ("model", "own", "due"),
    [
        ("ds", {"xi": -0.2, "alpha": 0.6}, sphere.DoubleSphere(*PINHOLE, -0.2, 0.6)),
        ("eucm", {"alpha": 0.6, "beta": 1.1}, Unified(*PINHOLE, 0.6, 1.1)),
    ],
)
def test_lenses_are_read_in_each_files_own_order(tmp_path, model, own, due):
    path = write(tmp_path / "k", "kalibr") / "rig-camchain.yaml"
    chain = yaml.safe_load(path.read_text())
    chain["cam2"] |= {
        "camera_model": model,
        "distortion_model": "none",
        "intrinsics": [*own.values(), 60, 61, 119, 120],
    }
    path.write_text(yaml.safe_dump(chain))
    path = write(tmp_path / "b") / "calibration.json"
    tree, values = json.loads(path.read_text()), {"fx": 60, "fy": 61, "cx": 119, "cy": 120} | own
    tree["value0"]["intrinsics"][2] = {"camera_type": model, "intrinsics": values}
    path.write_text(json.dumps(tree))
    assert [stereo.open_rig(tmp_path / name).rig.cameras[2].lens for name in "kb"] == [due, due]


@pytest.mark.parametrize("key", ["T_cam_imu", "T_imu_cam"])
def test_an_openvins_chain_with_omni_lenses_is_placed_by_its_imu(tmp_path, key):
    folder = write(tmp_path / "rig", "kalibr")
    chain, from_imu = yaml.safe_load((folder / "rig-camchain.yaml").read_text()), np.eye(4)
    from_imu[:3] = np.c_[sphere.rotation_matrix(20, 30, 40), [0.1, 0.2, 0.3]]
    for camera in chain.values():
        from_imu = np.array(camera.pop("T_cn_cnm1", np.eye(4))) @ from_imu
        camera[key] = (from_imu if key == "T_cam_imu" else np.linalg.inv(from_imu)).tolist()
        camera["distortion_coeffs"], camera["intrinsics"] = [-0.06, 0.1, 0.001, 0.002], [1.5, 150, 151, 119, 120]
        camera |= {"camera_model": "omni", "distortion_model": "radtan"}
    (folder / "rig-camchain.yaml").unlink()
    (folder / "kalibr_imucam_chain.yaml").write_text("%YAML:1.0\n" + yaml.safe_dump(chain))
    for ours, true in zip(stereo.open_rig(folder).rig.cameras, room().rig.cameras, strict=True):
        assert torch.allclose(ours.position, true.position, atol=1e-5)
        assert torch.allclose(ours.rotation, true.rotation, atol=1e-5)
        assert ours.lens == Unified.from_mei((240, 240), (150, 151), (119, 120), 1.5, (-0.06, 0.1), (0.001, 0.002))


def test_old_data_sets_train_once_their_unit_and_least_depth_are_given(tmp_path):
    (truths := write(tmp_path / "set", "ocam") / "depth_train_640").mkdir()
    Image.fromarray(np.full((80, 160), 13100, np.uint16)).save(truths / "00000.png")

    def example(**data):
        settings = training.choose("sweepnet", data={"clips": tmp_path / "set", "width": 160} | data)
        return tasks.make_task(settings).sources(settings.data)[0][0].make()

    with pytest.raises(InputError, match=r"data\.unit=mm for training"):
        example()
    with pytest.raises(InputError, match="give min_depth"):
        example(unit="cm")
    assert example(unit="cm", min_depth=0.8)["truth"].float().unique().tolist() == pytest.approx([0.2], abs=1e-3)


def edit(name, old, new):
    def change(folder):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))

    return change


@pytest.mark.parametrize(
    ("kind", "spoil", "message"),
    [
        ("basalt", lambda f: shutil.rmtree(f / "cam2"), "cam2 is missing, but calibration.json has a camera"),
        ("basalt", lambda f: (f / "cam2/0001.png").unlink(), "cam2/0001.png is missing, but .*cam3/0001.png is"),
        ("basalt", lambda f: Image.new("L", (99, 80)).save(f / "cam1/0001.png"), "1.png is 99×80, but .* 240×240"),
        ("basalt", lambda f: (f / "cam1/0001.png").write_text(""), "cam1/0001.png is empty"),
        ("basalt", lambda f: (f / "calibration.json").unlink(), "holds no calibration"),
        ("basalt", edit("calibration.json", "kb4", "fov"), "calibration.json: cam0: unknown camera model 'fov'"),
        ("basalt", edit("calibration.json", '"qw"', '"w"'), "calibration.json: cam0: qw is missing"),
        ("basalt", edit("calibration.json", "}", ""), "calibration.json is not valid JSON"),
        ("kalibr", edit("rig-camchain.yaml", "equidistant", "fov"), "yaml: cam0: unknown .* 'pinhole-fov'"),
        ("kalibr", edit("rig-camchain.yaml", "  - - 0.0\n", "  - - 7.0\n"), "cam1: T_cn_cnm1 is not a rotation"),
        ("omnimvs", edit("config.yaml", "model: ocam", "model: mei"), "config.yaml: camera 1: unknown .* 'mei'"),
        ("omnimvs", edit("config.yaml", "- 9\n", "- 8\n"), "poly should begin with the count of its terms, 9"),
        ("omnimvs", edit("config.yaml", "max_fov: 220", "max_fov: .nan"), "max_fov should be a number"),
        ("omnimvs", edit("config.yaml", "78e-2", "0.1"), "the least depth should be 0.45 m or more"),
        ("omnimvs", lambda f: (f / "config.yaml").write_text("cameras: [1, 2]"), "camera 1: a list, a group or"),
        ("ocam", lambda f: (f / "ocam3.txt").unlink(), "ocam3.txt does not exist"),
        ("ocam", lambda f: (f / "poses.txt").write_text("0 0 0 0 0 0"), "1 lines, and so none for ocam2.txt"),
        ("ocam", edit("ocam2.txt", "240 240", ""), "ocam2.txt: it should have 5 lines of numbers, not 4"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(tmp_path, kind, spoil, message):
    spoil(folder := write(tmp_path / "rig", kind, frames=2))
    with pytest.raises(InputError, match=message):
        stereo.open_rig(folder, **KINDS[kind])


def test_the_unit_of_poses_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"poses.txt has no unit: are its cameras 60 mm, cm or m apart"):
        stereo.open_rig(write(tmp_path / "rig", "ocam"))
    with pytest.raises(InputError, match="30 m from the centre, over 10 m: check its unit"):
        stereo.open_rig(tmp_path / "rig", unit="m")


@pytest.mark.parametrize("kind", ["basalt", "omnimvs"])
def test_a_mask_is_read_with_its_own_formats_sense_and_hides_what_it_covers(tmp_path, kind):
    folder, good = write(tmp_path / "rig", kind), np.arange(240)[:, None].repeat(240, 1) < 170
    if kind == "basalt":
        Image.fromarray(good).save(folder / "cam0" / "mask.png")
    else:
        Image.fromarray(np.uint8(~good)).save(folder / "mask1.png")
        edit("config.yaml", "model: ocam", "model: ocam\n  invalid_mask: mask1.png")(folder)
    recording = stereo.open_rig(folder)
    assert recording.names == ["0000"]
    assert np.array_equal(recording.rig.cameras[0].usable, good)

    images, finder = recording.images("0000"), stereo.DepthFinder(recording.rig, stereo.PlainSweep(), 160)
    painted = [images[0].where(torch.tensor(good), 1), *images[1:]]
    depth, again = finder(images), finder(painted)
    assert torch.equal(depth.nan_to_num(-1), again.nan_to_num(-1))
    assert torch.equal(*(stereo.stitch(recording.rig, each, depth, 160) for each in (images, painted)))


def test_a_narrower_lens_is_told_by_its_black_surround(tmp_path):
    rig = stereo.make_rig(0.3, 160)
    capture = stereo.record(scenes.make_scene(1), rig, width=160)
    lit = sphere.off_axis(sphere.rays(rig.cameras[0].lens)).rad2deg() < 95
    stereo.write_rig(tmp_path / "rig", [stereo.Capture(rig, [capture.images[0] * lit, *capture.images[1:]])])
    narrow, *others = (camera.fov for camera in stereo.open_rig(tmp_path / "rig").rig.cameras)
    assert 180 <= narrow <= 190
    assert others == [220] * 3


@pytest.mark.parametrize("rows", [40, 80])
def test_true_depth_comes_from_the_float_page_and_moves_to_our_pixel_centres(tmp_path, rows):
    def depth(longitude, latitude):
        return 2 + 0.3 * longitude.sin() + 0.1 * latitude

    latitudes = torch.linspace(1, -1, rows)[:, None] * rows / 160 * torch.pi
    theirs = depth((torch.arange(160) - 80) * torch.pi / 80, latitudes)
    Image.new("RGB", (80, 20)).save(tmp_path / "a.tiff", save_all=True, append_images=[Image.fromarray(theirs.numpy())])
    ours = read_truth(tmp_path / "a.tiff")
    due = depth(*sphere.pixel_to_lonlat(sphere.pixel_grid((80, 160)), (80, 160)).unbind(-1))
    assert ours.isfinite().sum() == rows * 160
    assert (ours - due).nan_to_num().abs().max() < 0.003
