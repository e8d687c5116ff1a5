"""A folder is one clip if it holds consecutive frames, and otherwise a batch of photos and videos."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import pan, read_all, save_frames, save_video
from PIL import ExifTags, Image

import daovi_lab as dl
from daovi_lab import media, scenes, sphere
from daovi_lab.media.files import folder_contents
from daovi_lab.removal import Skipped

PLACES = ("forest", "city", "interior")
PHOTOS = [pan(1, name=name)[0] for name in PLACES]


def camera_tags():
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Theta"
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 30.0)}
    return exif


def save_named(pictures, names, folder=Path("in"), **options):
    folder.mkdir(exist_ok=True)
    for picture, name in zip(pictures, names.split(), strict=True):
        Image.fromarray(picture).save(folder / name, **options)
    return folder


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def painted(frames):
    """With a large moving hole in magenta, as benchmarks hand frames over."""
    holes = dl.masks.random_masks(len(frames), frames.shape[1:3], 3).numpy()
    return np.where(holes[..., None], np.uint8([255, 0, 255]), frames)


CLIPS = {
    "still": lambda: pan(2, step=0),
    "fast turn": lambda: pan(4, step=11),
    "walk": lambda: media.to_frames(dl.demo_film(4, 128).frames),
    "painted": lambda: painted(pan(6)),
    "with a cut": lambda: [*pan(3), *pan(3, name="city")],
    "black": lambda: np.zeros((3, 64, 128, 3), np.uint8),
}


@pytest.mark.parametrize("name", CLIPS)
def test_consecutive_frames_are_a_clip(tmp_path, name):
    assert folder_contents(save_frames(CLIPS[name](), tmp_path / "in", "shot {}.jpg")).is_clip()


def test_no_two_places_are_a_clip_even_over_the_same_tripod(tmp_path):
    tripod = sphere.cap((64, 128), 30).numpy()[..., None]
    for number, names in enumerate(combinations(scenes.PANORAMAS, 2)):
        photos = [pan(1, name=name)[0] * ~tripod for name in names]
        assert not folder_contents(save_frames(photos, tmp_path / str(number))).is_clip(), names


@pytest.mark.parametrize(
    ("pictures", "names", "options"),
    [
        (pan(3), "hall.png porch.png yard.png", {}),
        (pan(3), "R1.jpg R2.jpg R3.jpg", {"exif": camera_tags()}),
        ([pan(1, width)[0] for width in (128, 128, 192)], "1.png 2.png 3.png", {}),
        ([PHOTOS[0], PHOTOS[0] // 3], "1.png 2.png", {}),
        (PHOTOS[:1], "1.jpg", {}),
    ],
    ids=["named", "from a camera", "several sizes", "exposures", "one"],
)
def test_pictures_of_one_place_can_be_photos_too(tmp_path, pictures, names, options):
    assert not folder_contents(save_named(pictures, names, tmp_path, **options)).is_clip()


def test_each_photo_comes_out_as_it_does_alone(command, capsys):
    save_named([*PHOTOS[:2], pan(1, 192)[0]], "R1.JPG R2.png R3.webp", exif=camera_tags())
    assert command("inpaint in --nadir 25 -o out") is None
    assert "Took in as a batch" in capsys.readouterr().out
    assert names_in("out") == names_in("in")
    for name in names_in("in"):
        dl.inpaint_file(f"in/{name}", name, nadir=25)
        assert Path("out", name).read_bytes() == Path(name).read_bytes()
        with Image.open(f"in/{name}") as before, Image.open(f"out/{name}") as after:
            assert (after.format, after.size) == (before.format, before.size)
            assert after.getexif().get_ifd(ExifTags.IFD.GPSInfo)[1] == "N"


def test_photos_that_are_asked_for_as_one_clip_are_still_filled_alone(tmp_path):
    result = dl.inpaint(save_frames(PHOTOS, tmp_path / "in"), nadir=25)
    assert result.report.seen == pytest.approx(0) and "separate photos" in str(result.report)
    for photo, filled in zip(PHOTOS, result.after, strict=True):
        np.testing.assert_array_equal(filled, dl.inpaint(photo, nadir=25).after[0])


def test_the_user_can_overrule_the_choice(command, capsys):
    save_named(pan(3), "R1.jpg R2.jpg R3.jpg", exif=camera_tags())
    assert command("inpaint in --nadir 20 --method telea --no-batch -o clip") is None
    assert "taken as one clip" in capsys.readouterr().out
    assert names_in("clip") == ["R1.png", "R2.png", "R3.png"]
    save_named(pan(2), "1.jpg 2.jpg", Path("frames"))
    assert command("inpaint frames --nadir 20 --method telea --batch -o photos") is None
    assert names_in("photos") == ["1.jpg", "2.jpg"]


def test_everything_on_a_cameras_card_is_done_or_named(command, capsys):
    card = save_named(pan(3, step=0), "R1.JPG R2.JPG R3.JPG")
    save_video(pan(3), card / "R4.MP4")
    (card / "R5.JPG").write_text("damaged")
    (card / "R6.insv").touch()
    (card / "more").mkdir()
    Image.fromarray(sphere.cap((64, 128), 20).numpy()).save(card / "mask.png")
    line = "inpaint in --mask in/mask.png --method telea --codec vp9 -o in/clean"
    assert "1 of the files failed" in command(line)
    assert names_in("in/clean") == ["R1.JPG", "R2.JPG", "R3.JPG", "R4.MP4"]
    said = capsys.readouterr()
    assert "Skipped in/R6.insv" in said.out and "Skipped in/more" in said.out and "R5.JPG is not an image" in said.err
    again = [(path.name, outcome) for path, outcome in dl.inpaint_folder(card, "in/clean", card / "mask.png")]
    assert [name for name, outcome in again if isinstance(outcome, Skipped)] == ["R6.insv", "more"]
    assert [name for name, outcome in again if outcome is None] == names_in("in/clean")


def test_a_clip_leaves_out_its_mask_and_names_what_else_it_skipped(command, capsys):
    frames = save_frames(pan(4), Path("in"))
    Image.fromarray(sphere.cap((64, 128), 20).numpy()).save(frames / "0009.png")
    save_video(pan(2), frames / "preview.mp4")
    (frames / "poses.txt").touch()
    assert command("inpaint in --mask in/0009.png --method telea -o out") is None
    said = capsys.readouterr().out
    assert "taken as one clip" in said and "Skipped, as not frames: preview.mp4, poses.txt" in said
    assert len(read_all(Path("out"))) == 4


@pytest.mark.parametrize(
    ("mask_names", "order"), [("b.png a.png.png unused.png", (1, 0)), ("1.png 2.png", (0, 1)), ("a.png", (0,))]
)
def test_a_folder_of_masks_is_matched_by_name_or_else_by_order(command, mask_names, order):
    holes = [sphere.cap((64, 128), 20, longitude, 0).numpy() for longitude in (-90, 0, 90)]
    save_named(holes[: len(mask_names.split())], mask_names, Path("masks"))
    save_named(PHOTOS[:2], "a.png b.png")
    error = command("inpaint in --mask masks --grow 0 --method telea -o out")
    assert (error is None) == (len(order) == 2) and len(names_in("out")) == len(order)
    for photo, name, index in zip(PHOTOS, names_in("out"), order, strict=False):
        changed = (np.asarray(Image.open(f"out/{name}")) != photo).any(-1)
        assert changed.any() and not changed[~holes[index]].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out", "nothing to remove"),
        ("--mask none.png -o out", "none.png does not exist"),
        ("--nadir 200 -o out", "nadir should be"),
        ("--nadir 20 -o new/../in --overwrite", "photos themselves"),
        ("--nadir 20 -o out.mp4 --batch", "should be a folder"),
    ],
)
def test_a_bad_request_is_refused_once(command, capsys, options, message):
    save_frames(PHOTOS, Path("in"))
    assert message in command(f"inpaint in {options}")
    assert capsys.readouterr() == ("", "") and names_in(".") == ["in"]


def test_one_files_output_never_replaces_another_files_input(command, capsys):
    save_named(PHOTOS[:2], "1.png 2.png")
    save_named([sphere.cap((64, 128), 20).numpy()] * 2, "0.png 1.png", Path("masks"))
    Path("links").mkdir()
    Path("links/2.png").symlink_to("../in/1.png")
    before = [Path(name).read_bytes() for name in ("in/1.png", "masks/1.png")]
    for output in ("links", "masks"):
        assert "1 of the files failed" in command(f"inpaint in --mask masks --method telea --overwrite -o {output}")
        assert "is the input" in capsys.readouterr().err
    assert [Path(name).read_bytes() for name in ("in/1.png", "masks/1.png")] == before


def test_one_photo_in_two_formats_is_a_batch(command):
    save_named(pan(2, step=0), "hall.jpg hall.png")
    assert command("inpaint in --nadir 20 --method telea -o out") is None
    assert names_in("out") == ["hall.jpg", "hall.png"]
