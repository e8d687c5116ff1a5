"""Telling what an untagged file shows, and stereo."""

import cv2
import numpy as np
import pytest
from helpers import FOOTAGE, needs_footage, panorama, save_frames, save_video

import daovi_lab as dl
from daovi_lab import media, scenes, sphere
from daovi_lab.media.projection import guess

QUICK = {"nadir": 20, "method": "telea"}


def resized(frame, width, height):
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)


def kinds(name):
    image = panorama(512, name)
    mono = media.to_frames(image)
    other = np.roll(mono, 1, 1)
    front, y, x = mono[:, 128:384], *np.mgrid[-1:1:256j, -1:1:256j]
    fisheyes = [eye * (np.hypot(x, y) < 1)[..., None] for eye in (front, np.roll(mono, 256, 1)[:, 128:384])]
    return {
        "mono": [mono, resized(mono, 480, 270), resized(mono, 302, 151)],
        "top-bottom": [np.vstack([mono, other])],
        "side-by-side": [np.hstack([mono, other])],
        "fisheyes": [np.hstack(fisheyes)],
        "flat video": [media.to_frames(sphere.to_perspective(image, (180, 320), 80, 30))],
        "part of a sphere": [mono[64:192]],
    }


@pytest.mark.parametrize("kind", ["mono", "top-bottom", "side-by-side", "fisheyes", "flat video", "part of a sphere"])
def test_each_kind_of_picture_is_told(tmp_path, kind):
    right = []
    for name in scenes.PANORAMAS:
        for index, frame in enumerate(kinds(name)[kind]):
            cv2.imwrite(str(path := tmp_path / f"{name}{index}.png"), frame)
            layout, fault = guess(media.open_any(path))
            right.append(layout == kind or kind in (fault or ""))
    assert np.mean(right) >= (1 if kind in ("mono", "top-bottom", "side-by-side", "flat video") else 0.6)


def test_a_wrong_guess_can_be_overridden_in_a_video_and_in_a_folder_of_frames(tmp_path):
    (frame,) = kinds("forest")["fisheyes"]
    for source in (save_video([frame], tmp_path / "raw.mp4"), save_frames([frame] * 2, tmp_path / "frames")):
        with pytest.raises(dl.InputError, match=r"unstitched.*--projection"):
            dl.inpaint(source, **QUICK)
        assert dl.inpaint(source, projection="mono", **QUICK).holes.any()


def test_a_guess_is_noted_and_a_tag_or_an_option_is_not(tmp_path):
    untagged = media.open_any(save_video(kinds("forest")["mono"][:1], tmp_path / "in.mp4"))
    dl.inpaint_file(tmp_path / "in.mp4", tmp_path / "out.mp4", **QUICK)
    assert "projection is a guess" in media.with_layout(untagged, None).notes[0]
    assert not media.with_layout(untagged, "mono").notes
    assert not media.with_layout(media.open_any(tmp_path / "out.mp4"), None).notes


@pytest.mark.parametrize("suffix", [".mp4", ".jpg"])
def test_flat_video_at_two_to_one_is_doubted_aloud_and_not_tagged_as_a_sphere(tmp_path, suffix):
    frame = media.to_frames(sphere.to_perspective(panorama(512, "courtyard"), (128, 256), 80, 30))
    source, output = save_video([frame], tmp_path / "in.mp4"), tmp_path / f"out{suffix}"
    assert "looks like flat video" in str(dl.inpaint_file(source, output, **QUICK))
    assert media.open_any(output).layout is None
    dl.inpaint_file(source, output, projection="mono", overwrite=True, **QUICK)
    assert media.open_any(output).layout == "mono"


def test_a_dark_line_along_one_edge_does_not_make_a_sphere_flat(tmp_path):
    frame = resized(kinds("forest")["mono"][0], 480, 270)
    frame[:, -1] = 0
    assert guess(media.open_any(save_frames([frame], tmp_path / "in"))) == ("mono", None)


@pytest.mark.parametrize("lenses", [1, 2])
def test_one_fisheye_and_two_above_each_other_are_called_raw(tmp_path, lenses):
    frame = np.vstack(np.hsplit(kinds("courtyard")["fisheyes"][0], 2)[:lenses])
    assert "unstitched" in guess(media.open_any(save_frames([frame], tmp_path / "in")))[1]


def test_no_guess_looks_under_the_mask(tmp_path):
    (frame,) = kinds("forest")["fisheyes"]
    corners = frame.max(-1) == 0
    cv2.imwrite(str(tmp_path / "in.png"), frame)
    assert dl.inpaint(tmp_path / "in.png", corners, grow=0, method="telea").report.frames == 1


@pytest.mark.parametrize(("layout", "axis"), [("top-bottom", 0), ("side-by-side", 1)])
def test_both_eyes_are_filled_alike_and_the_output_is_tagged(tmp_path, layout, axis):
    eye, cap = media.to_frames(panorama(256)), sphere.cap((128, 256), 25).numpy()
    packed = np.stack([np.concatenate([eye, np.roll(eye, 1, 1)], axis)] * 2)
    result = dl.inpaint(packed, nadir=25)
    assert (result.holes == np.concatenate([cap, cap], axis)).all()
    left, right = (half[cap].astype(int) for half in np.split(result.after[1], 2, axis))
    assert np.abs(left - right).mean() < 0.3 * np.abs(left - eye[cap]).mean()
    result.save(tmp_path / "out.mp4")
    assert media.open_any(tmp_path / "out.mp4").layout == layout
    assert dl.Viewer(result).layers["after"][0].shape == eye.shape

    one_side = np.concatenate([cap, np.zeros_like(cap)], axis)
    assert (dl.inpaint(packed, one_side, grow=0, method="telea").holes == one_side).all()
    assert (dl.inpaint(packed, cap, grow=0, method="telea").holes == result.holes).all()


@needs_footage
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dual_fisheye_raw_hevc.mp4", "unstitched: export it as equirectangular"),
        ("flat_10bit_bt2020.mp4", "flat video"),
        ("flat_rotated.mp4", "270×480"),
        ("stereo_tb_mesh_sv3d_not_full_sphere.mp4", "mesh"),
    ],
)
def test_real_files_that_are_no_sphere_get_the_cause(name, message):
    with pytest.raises(dl.InputError, match=message):
        dl.inpaint(FOOTAGE / "odd" / name, **QUICK)
