import numpy as np
import pytest
from helpers import pan, save_frames, save_video
from PIL import Image

from daovi_lab import InputError, masks, media, sphere

SIZE = (128, 256)
DISC = sphere.cap(SIZE, 25, 170, 20).numpy()
WHITE = DISC * np.uint8(255)


def holes(mask, count=3, nadir=None, grow=0):
    return np.stack(list(masks.holes_of(media.from_array(pan(count, 256)), mask, nadir, grow)))


def palette():
    image = Image.fromarray(DISC.astype("u1")).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


FORMS = {
    "0-255.png": lambda: Image.fromarray(WHITE),
    "0-1.png": lambda: Image.fromarray(DISC.astype("u1")),
    "labels.png": lambda: Image.fromarray((DISC * (1 + 4 * (np.arange(256) % 2))).astype("u1")),
    "one-bit.png": lambda: Image.fromarray(DISC),
    "16-bit.png": lambda: Image.fromarray(DISC * np.uint16(65535)),
    "16-bit-0-1.png": lambda: Image.fromarray(DISC.astype("u2")),
    "16-bit.tif": lambda: Image.fromarray(DISC * np.uint16(65535)),
    "float.tif": lambda: Image.fromarray(DISC.astype("f4")),
    "palette.png": palette,
    "blue.png": lambda: Image.fromarray(np.dstack([0 * WHITE, 0 * WHITE, WHITE])),
    "opaque-rgba.png": lambda: Image.fromarray(np.dstack([WHITE] * 3 + [WHITE | 255])),
    "white-on-clear.png": lambda: Image.fromarray(np.dstack([WHITE | 255] * 3 + [WHITE])),
    "black-on-clear.png": lambda: Image.fromarray(np.dstack([0 * WHITE] * 3 + [WHITE])),
    "lossy.JPG": lambda: Image.fromarray(WHITE),
    "still.gif": lambda: Image.fromarray(WHITE),
    "twice-the-size.png": lambda: Image.fromarray(WHITE.repeat(2, 0).repeat(2, 1)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_picture_gives_the_same_hole(tmp_path, name):
    FORMS[name]().save(tmp_path / name)
    assert (holes(tmp_path / name) == DISC).all()


@pytest.mark.parametrize("mask", [DISC, WHITE, DISC.astype("f4"), np.stack([DISC] * 3)])
def test_arrays_give_the_same_hole(mask):
    assert (holes(mask) == DISC).all()


@pytest.mark.parametrize("size", [(64, 128), (270, 480), (1000, 2000)])
def test_a_mask_of_another_size_marks_the_same_place(size):
    hole = holes(sphere.cap(size, 25, 170, 20).numpy())[0]
    assert (hole & DISC).sum() / (hole | DISC).sum() > 0.92


def test_shrinking_keeps_a_thin_wire():
    wire = np.zeros((1024, 2048), bool)
    wire[:, 1001] = True
    assert holes(wire)[0][:, 125].all()


def test_a_folder_and_a_video_give_a_mask_a_frame(tmp_path):
    moving = np.stack([np.roll(WHITE, 9 * t, 1) * (t != 4) for t in range(12)]).astype("u1")
    folder = save_frames(moving, tmp_path / "masks", "mask{}.PNG")
    for litter in (".DS_Store", "._mask1.PNG", "Thumbs.db"):
        (folder / litter).write_bytes(b"litter")
    video = save_video(moving[..., None].repeat(3, -1), tmp_path / "masks.mp4", rate=24)
    for mask in (folder, video):
        np.testing.assert_array_equal(holes(mask, 12), moving > 0)


def test_growth_widens_the_mask_and_not_the_cap():
    hole = holes(DISC, nadir=20, grow=10)[0]
    expected = (sphere.cap(SIZE, 35, 170, 20) | sphere.cap(SIZE, 20)).numpy()
    assert (hole <= expected).all()
    assert hole.sum() > 0.98 * expected.sum()


def test_by_default_a_mask_two_pixels_too_small_is_enough():
    assert (holes(sphere.cap(SIZE, 25 - 2 * 180 / 128, 170, 20).numpy(), grow=None)[0] >= DISC).mean() > 0.9995


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.stack([DISC] * 19), "19 masks for 20 frames"),
        (np.stack([DISC] * 21), "21 masks for 20 frames"),
        (~DISC, "inverted"),
        (np.stack([~DISC] * 20), "inverted"),
        (DISC & False, "all black"),
        (np.zeros((20, *SIZE)), "all black"),
        (np.dstack([WHITE] * 3), r"must be \(H, W\)"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        holes(mask, 20)
