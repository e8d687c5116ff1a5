"""A mask means what its maker meant, however it was saved."""

import io

import av
import cv2
import numpy as np
import pytest
from helpers import pan, save_frames, save_video
from PIL import Image

from daovi_lab import InputError, inpaint, masks, media, sphere

SIZE = (128, 256)
DISC = sphere.cap(SIZE, 25, 170, 20).numpy()
WHITE = DISC * np.uint8(255)


PHOTO = pan(1, 256)[0]
OTHER = sphere.cap(SIZE, 15, -60, -10).numpy()
MOVING = np.stack([np.roll(DISC, 9 * t, 1) & (t not in (0, 1, 2, 7)) for t in range(12)])
NOISE = np.random.default_rng(0).integers(0, 4, SIZE, "u1")


def opened(mask, count=3, nadir=None, grow=0, invert=None):
    return masks.holes_of(media.from_array(pan(count, 256)), mask, nadir, grow, invert=invert)


def holes(*arguments, **options):
    return np.stack(list(opened(*arguments, **options)))


def painted(where, mark, background=0, dtype="u1"):
    """A picture with the colour or level `mark` where a hole is."""
    is_colour = np.ndim(mark) % 2 or np.ndim(background) % 2
    return np.where(where[..., None] if is_colour else where, mark, background).astype(dtype)


def cut_out(colours, where, opacity=255):
    return np.dstack([np.broadcast_to(colours, (*SIZE, 3)), where * opacity]).astype("u1")


def saved(picture, path, **options):
    Image.fromarray(picture).save(path, **options)
    return path


def is_close(found, meant):
    """Whether they differ only within two pixels of the outline."""
    square, meant = np.ones((5, 5), "u1"), meant.astype("u1")
    return (found >= cv2.erode(meant, square)).all() and (found <= cv2.dilate(meant, square)).all()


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
    "near-black.png": lambda: Image.fromarray(painted(DISC, 255, (1, 1, 1))),
    "noisy-black.png": lambda: Image.fromarray(painted(DISC, 255, NOISE)),
    "uneven-black.png": lambda: Image.fromarray(painted(DISC, 255, np.tile(np.arange(256) // 40, (128, 1)))),
    "limited-range.png": lambda: Image.fromarray(painted(DISC, 235, 16)),
    "dark-blue.png": lambda: Image.fromarray(painted(DISC, (0, 0, 9))),
    "viridis.png": lambda: Image.fromarray(painted(DISC, (253, 231, 36), (68, 1, 84))),
    "float-levels.tif": lambda: Image.fromarray(WHITE.astype("f4")),
    "32-bit-label.tif": lambda: Image.fromarray(painted(DISC, 70_000, dtype="i4")),
    "cut-out.png": lambda: Image.fromarray(cut_out(PHOTO, DISC)),
    "cut-out.webp": lambda: Image.fromarray(cut_out(PHOTO, DISC)),
    "faint-overlay.png": lambda: Image.fromarray(cut_out((255, 0, 0), DISC, 20)),
    "grey-and-alpha.png": lambda: Image.fromarray(np.dstack([PHOTO[..., 0], WHITE])),
    "erased-photo.png": lambda: Image.fromarray(cut_out(PHOTO, ~DISC)),
    "erased-dark-photo.png": lambda: Image.fromarray(cut_out(PHOTO // 4, ~DISC)),
    "erased-black.png": lambda: Image.fromarray(cut_out(0, ~DISC)),
    "trimmed.png": lambda: Image.fromarray(cut_out(WHITE[..., None], ~OTHER)),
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


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        *(("8.png", *pair) for pair in [(24, 33), (1, 255), (7, 40), ((0, 0, 20), (255, 255, 0))]),
        *(("16.png", *pair) for pair in [(1, 300), (2, 65535)]),
        *(
            (name, *pair)
            for name in ("a.jpg", "a.webp")
            for pair in [(24, 33), (40, 255), ((0, 0, 128), (255, 255, 0))]
        ),
    ],
)
def test_labels_of_any_brightness_are_all_holes(tmp_path, name, first, second):
    picture = painted(DISC, first, painted(OTHER, second, dtype="u2"), "u2" if name == "16.png" else "u1")
    (hole,) = holes(saved(picture, tmp_path / name, quality=85), 1)
    assert (hole == DISC | OTHER).all() if name.endswith(".png") else is_close(hole, DISC | OTHER)


def test_ringing_is_no_label_after_a_jpeg_is_saved_again_as_png(tmp_path):
    with Image.open(saved(WHITE, io.BytesIO(), format="JPEG", quality=80)) as image:
        assert is_close(holes(saved(np.asarray(image), tmp_path / "mask.png"))[0], DISC)


def test_flat_blocks_of_a_compressed_black_are_no_labels(tmp_path):
    with Image.open(saved(WHITE, io.BytesIO(), format="JPEG", quality=80)) as image:
        picture = np.array(image)
    picture[96:, :160] = 1
    assert is_close(holes(saved(picture, tmp_path / "mask.png"))[0], DISC)


def test_a_soft_edge_belongs_to_the_object(tmp_path):
    soft = cv2.GaussianBlur(WHITE, (0, 0), 3)
    hole = holes(saved(soft, tmp_path / "mask.png"))[0]
    assert hole[soft > 32].all() and not hole[soft == 0].any()


def save_matte(frames, path, codec, pixels):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, width=256, height=128, pix_fmt=pixels)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgba")))
        container.mux(stream.encode())
    return path


def save_animation(frames, path):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, duration=40)
    return path


def pictures(mark, background=0):
    return [painted(hole, mark, background) for hole in MOVING]


CUT_OUTS = [cut_out(PHOTO // 8, hole) for hole in MOVING]
SEQUENCES = {
    "near-black": lambda path: save_frames(pictures(255, 1), path),
    "noisy-black": lambda path: save_frames(pictures(255, NOISE), path),
    "black-that-varies": lambda path: save_frames([painted(hole, 255, t % 3) for t, hole in enumerate(MOVING)], path),
    "0-1": lambda path: save_frames(pictures(1), path),
    "dim-jpegs": lambda path: save_frames(pictures(30), path, "{}.jpg"),
    "cut-outs": lambda path: save_frames(CUT_OUTS, path),
    "opaque-when-empty": lambda path: save_frames(
        [each if each[..., 3].any() else 0 * PHOTO for each in CUT_OUTS], path
    ),
    "erased": lambda path: save_frames([cut_out(PHOTO, ~hole) for hole in MOVING], path),
    "merged.gif": lambda path: save_animation(pictures(255), path),
    "merged.webp": lambda path: save_animation(pictures(255), path),
    "merged.png": lambda path: save_animation(pictures(255), path),
    "pages.tif": lambda path: save_animation(pictures(3), path),
    "grey-black.mp4": lambda path: save_video(pictures((235,) * 3, 16), path),
    "dark-red.mp4": lambda path: save_video(pictures((60, 0, 0)), path),
    "labels.mkv": lambda path: save_matte(
        [cut_out(each[..., None], DISC | True) for each in pictures(1)], path, "ffv1", "gray"
    ),
    "vp9.webm": lambda path: save_matte(CUT_OUTS, path, "libvpx-vp9", "yuva420p"),
    "prores.mov": lambda path: save_matte(CUT_OUTS, path, "prores_ks", "yuva444p10le"),
    "animation.mov": lambda path: save_matte(CUT_OUTS, path, "qtrle", "argb"),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_every_form_of_a_sequence_gives_the_same_holes_and_none_in_an_empty_frame(tmp_path, name):
    found = opened(SEQUENCES[name](tmp_path / name), 12)
    assert all(is_close(*pair) for pair in zip(found, MOVING, strict=True))
    assert is_close(next(found.read(8)), MOVING[8])


def test_an_object_that_no_sample_shows_is_found(tmp_path):
    folder = save_frames([painted(DISC & (t == 13), 255, NOISE) for t in range(40)], tmp_path / "masks")
    np.testing.assert_array_equal(holes(folder, 40), [DISC & (t == 13) for t in range(40)])


ROOF = sphere.cap(SIZE, 65).numpy()  # 29% of the sphere


@pytest.mark.parametrize("meant", [DISC, ROOF], ids=["small", "large"])
@pytest.mark.parametrize(
    ("name", "mark", "background"),
    [("a.png", 0, 255), ("a.png", 0, 1), ("a.jpg", 0, 255), ("a.png", (255, 0, 0), 255)],
)
def test_a_mask_on_white_is_refused_until_it_is_inverted(tmp_path, meant, name, mark, background):
    path = saved(painted(meant, mark, background), tmp_path / name)
    with pytest.raises(InputError, match=r"inverted.*--invert"):
        holes(path)
    assert is_close(holes(path, invert=True)[0], meant)


def test_a_large_mask_is_taken_as_it_is_on_request(tmp_path):
    assert (holes(saved(painted(~ROOF, 255), tmp_path / "a.png"), invert=False) == ~ROOF).all()
    assert (holes(saved(painted(ROOF, 255), tmp_path / "b.png"), invert=True) == ~ROOF).all()
    erased = saved(cut_out(PHOTO, ~ROOF), tmp_path / "c.png")
    assert (holes(erased, invert=False) == ~ROOF).all() and (holes(erased, invert=True) == ROOF).all()


def test_one_inverted_frame_among_many_is_reported():
    report = inpaint(pan(3, 256), np.stack([DISC, ~DISC, DISC]), method="telea").report
    assert "In 1 of the frames the hole covers over half" in str(report)


def test_a_photo_with_a_part_painted_over_is_called_a_photo(tmp_path):
    with pytest.raises(InputError, match="looks like a photo"):
        holes(saved(painted(DISC, 0, PHOTO), tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("picture", "note"),
    [
        (WHITE, None),
        (cut_out(PHOTO, DISC), None),
        (cut_out(PHOTO, ~DISC), "transparent part was taken"),
        (painted(DISC, 255, 90), "(90, 90, 90) was taken for its background"),
        (painted(DISC, 255, OTHER), "almost black shapes"),
        (WHITE[:, ::2], "128×128, another shape than the 256×128 picture"),
    ],
)
def test_a_doubtful_reading_is_noted(tmp_path, picture, note):
    notes = opened(saved(picture, tmp_path / "a.png")).notes
    assert len(notes) == 1 and note in notes[0] if note else not notes


def test_a_label_too_faint_to_tell_from_compression_is_noted(tmp_path):
    picture = painted(DISC, 255)
    picture[32:64, 32:64] = 8
    (note,) = opened(saved(picture, tmp_path / "a.jpg", quality=95)).notes
    assert "only the bright ones" in note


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
        (np.stack([DISC & False] * 3 + [~DISC] * 17), "inverted"),
        (DISC.T, "on its side"),
        (0 * WHITE + 1, "all black"),
        (DISC & False, "all black"),
        (np.zeros((20, *SIZE)), "all black"),
        (np.dstack([WHITE] * 3), r"must be \(H, W\)"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        holes(mask, 20)
