"""Help from the user: a plate, a still-image inpainter, and a look at the mask."""

import cv2
import numpy as np
import pytest
import torch
from helpers import hole_psnr, pan, panorama
from onnx import TensorProto, helper, numpy_helper, save
from PIL import Image

import daovi_lab as dl
from daovi_lab import media, sphere

PLAIN = {"method": "propagate"}


def turned(image, *angles):
    return media.to_frames(sphere.rotate(image, sphere.rotation_matrix(*angles), "bicubic"))


@pytest.mark.parametrize(("angles", "step"), [((3, 2, 0), 0.0), ((140, -4, 3), 0.06)])
def test_a_plate_that_is_turned_or_taken_a_step_away_is_aligned(tmp_path, angles, step):
    image, rays = panorama(512), sphere.pixel_directions((256, 512))
    moved = sphere.sample(image, rays + torch.tensor([step, 0, 0]) * rays[..., 1:2].clamp_min(0), "bicubic")
    Image.fromarray(turned(0.85 * moved, *angles)).save(tmp_path / "plate.png")
    frame = media.to_frames(image)
    result = dl.inpaint(frame, sphere.cap((256, 512), 18, 30, -50), plate=tmp_path / "plate.png", **PLAIN)
    assert hole_psnr(result.after[0], frame, result.holes[0]) > 31


def test_a_plate_follows_a_camera_that_turns(tmp_path):
    frames = pan(6, 256, step=3)
    Image.fromarray(frames[0]).save(tmp_path / "plate.png")
    result = dl.inpaint(frames, nadir=35, plate=tmp_path / "plate.png", **PLAIN)
    assert hole_psnr(result.after[-1], frames[-1], result.holes[-1]) > 31


def test_a_function_fills_one_flat_view_which_is_carried_through_time():
    frames, calls = pan(5, 256, step=0), []

    def green(image, hole):
        calls.append((image, hole))
        return np.where(hole[..., None], np.uint8([20, 200, 20]), np.uint8(0))

    result = dl.inpaint(frames, nadir=25, inpainter=green, **PLAIN)
    [(image, hole)] = calls
    assert not image[hole].any() and image[~hole].any() and hole[len(hole) // 2, len(hole) // 2]
    assert abs(np.median(result.after[:, result.holes[0]], 1) - [20, 200, 20]).max() < 5
    assert np.array_equal(result.after[~result.holes], frames[~result.holes])
    with pytest.raises(dl.InputError, match="should give uint8 of shape"):
        dl.inpaint(frames[0], nadir=25, inpainter=lambda image, hole: image / 255, **PLAIN)


def write_model(path, peak=255.0, names=("image", "mask")):
    """A model with LaMa's inputs. It fills the hole with the mean of the rest, whose red and blue it swaps."""
    image, mask = names
    steps = [
        ("GlobalAveragePool", [image], "mean"),
        ("GlobalAveragePool", [mask], "hidden"),
        ("Sub", ["one", "hidden"], "shown"),
        ("Div", ["mean", "shown"], "colour"),
        ("Conv", ["colour", "swap"], "swapped"),
        ("Mul", [mask, "swapped"], "fill"),
        ("Add", [image, "fill"], "filled"),
        ("Mul", ["filled", "peak"], "output"),
    ]
    constants = {"one": [1.0], "peak": [peak], "swap": np.eye(3)[::-1, :, None, None]}
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 512, 512])
        for name, channels in ((image, 3), (mask, 1), ("output", 3))
    ]
    nodes = [helper.make_node(operation, inputs, [output]) for operation, inputs, output in steps]
    weights = [numpy_helper.from_array(np.array(value, "f4"), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "inpainter", ports[:2], ports[2:], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize("peak", [1.0, 255.0])
def test_an_onnx_model_fills_the_gap_whichever_range_it_gives(tmp_path, peak):
    frame = np.full((64, 128, 3), (200, 120, 40), np.uint8)
    result = dl.inpaint(frame, nadir=25, inpainter=str(write_model(tmp_path / "model.onnx", peak)), **PLAIN)
    assert abs(np.median(result.after[result.holes], 0) - [40, 120, 200]).max() < 5


def test_an_inpainter_that_cannot_serve_is_refused_before_anything_is_written(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    write_model(tmp_path / "other.onnx", names=("x", "y"))
    cases = {"text.onnx": "not an ONNX model", "other.onnx": "should take `image`", "none.onnx": "does not exist"}
    for name, complaint in cases.items():
        with pytest.raises(dl.InputError, match=complaint):
            dl.inpaint_file(pan(1), tmp_path / "out.png", nadir=25, inpainter=tmp_path / name, **PLAIN)
    with pytest.raises(dl.InputError, match="no other fill"):
        dl.inpaint(pan(1), nadir=25, inpainter=tmp_path / "other.onnx", fill="blur")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.onnx", "text.onnx"]


def test_the_picture_of_a_mask_shows_each_frames_hole_and_replaces_nothing(tmp_path):
    frames, look = np.zeros((2, 64, 128, 3), np.uint8), tmp_path / "look.png"
    holes = np.stack([sphere.cap((64, 128), 15, longitude, 0).numpy() for longitude in (-90, 90)])
    dl.write_mask_picture(frames, look, holes, projection="mono")
    marked = cv2.imread(str(look))[..., 2] > 50
    assert marked.shape == (800, 1200) and marked[[200, 600], 1000].all()
    assert marked[np.ix_([200, 600], [200, 600])].tolist() == [[True, False], [False, True]]

    options = {"method": "telea", "projection": "mono", "mask_picture": look}
    dl.inpaint_file(frames, tmp_path / "same", holes, **options)
    with pytest.raises(dl.InputError, match="exists"):
        dl.inpaint_file(frames, tmp_path / "other", holes[::-1], **options)
    with pytest.raises(dl.InputError, match=r"ends in \.jpg or \.png"):
        dl.write_mask_picture(frames, tmp_path / "look.mp4", holes)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["look.png", "same"]
