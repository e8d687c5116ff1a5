"""Photos, animations and folders of frames. Inputs are written by other libraries than the package's writers use."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import pan, read_all, save_frames
from PIL import ExifTags, Image, ImageCms, ImageOps

import daovi_lab as dl
from daovi_lab import media
from daovi_lab.media.files import image_files, open_images
from daovi_lab.media.stills import read_image

QUICK = {"nadir": 20, "method": "telea"}
FRAME = pan(1)[0]
DEEP = FRAME * np.uint16(256) + np.random.default_rng(0).integers(0, 256, FRAME.shape, np.uint16)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
GPANO = "http://ns.google.com/photos/1.0/panorama/"
pillow_heif.register_heif_opener()


def xmp(attributes="", elements=""):
    return f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
    <rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#'><rdf:Description xmlns:GPano="{GPANO}"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:GImage="http://ns.google.com/photos/1.0/image/" {attributes}>
    {elements}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()


def with_chunk(png, kind, content):
    """After the pixels, where ImageMagick puts its tags."""
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    return png[:-12] + chunk + png[-12:]


@pytest.mark.parametrize(
    "names",
    [
        ["0.0", "0.05", "0.1", "0.15", "0.2", "1.0", "10.5"],
        ["t0", "t0.25", "t0.5", "t0.75", "t1", "t1.25"],
        ["1.8", "1.9", "1.10", "1.11", "2.1"],
        ["-10", "-2", "-1", "0", "1"],
        ["at_-0.5", "at_-0.25", "at_0.0", "at_0.25"],
        ["frame-1", "frame-2", "frame-10"],
        ["2024.5.9", "2024.5.17", "2024.11.2"],
        ["pano", "pano2", "Pano3", "pano10"],
    ],
)
def test_names_are_ordered_by_what_their_numbers_mean(tmp_path, names):
    for name in names:
        Image.fromarray(FRAME).save(tmp_path / f"{name}.png")
    assert [file.stem for file in open_images(tmp_path).files] == names


def test_what_is_no_frame_is_left_out_and_named(tmp_path):
    folder = save_frames(pan(4), tmp_path / "in")
    for name in ("cover.jpg", "mask7.png"):
        Image.fromarray(FRAME[:40]).save(folder / name)
    (folder / "0001.dng").write_bytes(b"raw")
    footage = open_images(folder, without=[folder / "mask7.png"])
    assert footage.count == 4 and footage.notes[0].endswith("cover.jpg, 0001.dng")
    assert len(image_files(folder)) == 6


def test_a_batch_is_described_file_by_file(tmp_path):
    save_tagged(tmp_path / "hall.jpg")
    for name in ("broken.jpg", "notes.txt"):
        (tmp_path / name).write_text("not a picture")
    described = media.describe(tmp_path)
    assert "EXIF, GPS, ICC profile, GPano" in described and "broken.jpg is not an image" in described
    assert described.endswith("Skipped: notes.txt")


@pytest.mark.parametrize("name", ["0001.jpg", "0001_mask.png", "mask_0001.png"])
def test_two_series_in_one_folder_are_refused(tmp_path, name):
    folder = save_frames(pan(3), tmp_path / "in")
    Image.fromarray(FRAME).save(folder / name)
    with pytest.raises(dl.InputError, match=f"twice, as .*{name}"):
        open_images(folder)


def test_one_shallow_frame_does_not_cut_the_depth_of_the_rest(tmp_path):
    folder = save_frames([FRAME], tmp_path / "in")
    (folder / "0001.png").write_bytes(imagecodecs.png_encode(DEEP))
    np.testing.assert_array_equal(read_all(folder), [FRAME * np.uint16(257), DEEP])


@pytest.mark.parametrize("code", range(1, 9))
def test_every_orientation_is_obeyed_at_every_depth(tmp_path, code):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = code
    Image.fromarray(FRAME).save(tmp_path / "8.png", exif=exif)
    with Image.open(tmp_path / "8.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    deep, tag = FRAME * np.uint16(257), [(274, "H", 1, code)]
    (tmp_path / "16.png").write_bytes(with_chunk(imagecodecs.png_encode(deep), b"eXIf", exif.tobytes()[6:]))
    tifffile.imwrite(tmp_path / "8.tif", FRAME, extratags=tag)
    tifffile.imwrite(tmp_path / "8z.tif", FRAME, extratags=tag, compression="zlib")
    tifffile.imwrite(tmp_path / "16.tif", deep, extratags=tag)
    Image.fromarray(FRAME).save(tmp_path / "8.webp", exif=exif, lossless=True)
    Image.fromarray(FRAME).save(tmp_path / "8.avif", exif=exif, quality=100, subsampling="4:4:4")
    pillow_heif.encode(
        "RGB;16", (128, 64), deep.tobytes(), tmp_path / "10.heic", exif=exif.tobytes(), chroma=444, quality=95
    )
    for path in tmp_path.iterdir():
        assert np.abs(media.to_eight_bits(read_image(path)).astype(int) - expected).mean() < 2, path.name


DEEP_FORMS = {
    "planar.tif": lambda path: tifffile.imwrite(path, DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig=2),
    "lzw.tif": lambda path: tifffile.imwrite(path, DEEP, compression="lzw", predictor=True),
    "tiled-big-endian.tif": lambda path: tifffile.imwrite(path, DEEP, tile=(32, 32), byteorder=">"),
    "big.tif": lambda path: tifffile.imwrite(path, DEEP, bigtiff=True),
    "float.tif": lambda path: tifffile.imwrite(path, (DEEP / 65535).astype("f4"), photometric="rgb"),
    "selection.tif": lambda path: tifffile.imwrite(path, DEEP[..., [0, 1, 2, 0]], extrasamples=[0], photometric="rgb"),
    "preview-first.tif": lambda path: [tifffile.imwrite(path, page, append=True) for page in (FRAME[::4, ::4], DEEP)],
    "deep.ppm": lambda path: path.write_bytes(b"P6 128 64 65535\n" + DEEP.astype(">u2").tobytes()),
}


@pytest.mark.parametrize("name", DEEP_FORMS)
def test_every_layout_of_deep_samples_gives_the_same_picture(tmp_path, name):
    DEEP_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_all(tmp_path / name), [DEEP])


@pytest.mark.parametrize("bits", [10, 12])
def test_a_deep_avif_keeps_its_depth_and_its_hdr_tags(tmp_path, bits):
    content = imagecodecs.avif_encode(DEEP >> (16 - bits), level=100, bitspersample=bits, primaries=9, transfer=16)
    (tmp_path / "in.avif").write_bytes(content)
    assert dl.inpaint_file(tmp_path / "in.avif", tmp_path / "out.png", **QUICK).dropped == []
    assert np.abs(read_all(tmp_path / "out.png")[0].astype(int) - DEEP)[:50].max() <= 2 ** (16 - bits)
    assert b"cICP\x09\x10\x00\x01" in (tmp_path / "out.png").read_bytes()
    assert "HDR" in " ".join(dl.inpaint_file(tmp_path / "in.avif", tmp_path / "out.jpg", **QUICK).dropped)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [[1], [0, 1, 2, 1]], ids=["grey", "alpha"])
@pytest.mark.parametrize("frame", [FRAME, DEEP], ids=["8", "16"])
def test_grey_and_alpha_come_out_as_they_went_in(tmp_path, suffix, channels, frame):
    stored = np.ascontiguousarray(frame[..., channels].squeeze())
    imagecodecs.imwrite(tmp_path / f"in{suffix}", stored)
    assert dl.inpaint_file(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", **QUICK).dropped == []
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / f"out{suffix}")[:50], stored[:50], strict=True)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        (
            "sun.tif",
            lambda path: tifffile.imwrite(path, FRAME / np.float32(7), photometric="rgb"),
            "floating-point HDR",
        ),
        ("sun.hdr", lambda path: cv2.imwrite(str(path), FRAME / np.float32(7)), "floating-point HDR"),
        ("photo.dng", lambda path: tifffile.imwrite(path, FRAME), "raw picture"),
        ("print.tif", lambda path: tifffile.imwrite(path, DEEP[..., [0, 1, 2, 0]], photometric=5), "CMYK"),
        ("photo.jp2", lambda path: Image.fromarray(FRAME).save(path), "format that cannot be read"),
    ],
)
def test_what_cannot_be_held_is_refused_by_name(tmp_path, name, write, cause):
    write(tmp_path / name)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(dl.InputError, match=cause):
            media.open_any(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.avif", "a.heic", "deep.png", "deep.tif"])
@pytest.mark.parametrize("share", [0.01, 0.6])
def test_a_truncated_picture_is_refused_quietly(tmp_path, capfd, name, share):
    path = tmp_path / name
    imagecodecs.imwrite(path, DEEP) if "deep" in name else Image.fromarray(FRAME).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(dl.InputError, match="damaged"):
        media.open_any(path)
    assert capfd.readouterr().err == ""


def test_cmyk_becomes_rgb_and_the_report_says_so(tmp_path):
    Image.fromarray(FRAME).convert("CMYK").save(tmp_path / "in.tif")
    assert dl.inpaint_file(tmp_path / "in.tif", tmp_path / "out.tif", **QUICK).dropped == [
        "CMYK colour, which became sRGB"
    ]
    np.testing.assert_array_equal(read_image(tmp_path / "out.tif")[:50], FRAME[:50])


def test_a_picture_under_another_suffix_is_still_a_picture(tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "photo.36p", "JPEG", icc_profile=PROFILE)
    Image.fromarray(FRAME).save(tmp_path / "heic.jpg", "HEIF")
    assert [media.open_any(path).kind for path in tmp_path.iterdir()] == ["photo", "photo"]


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".avif", ".tif"])
def test_an_animation_is_done_whole_and_keeps_its_timing(tmp_path, suffix):
    frames = pan(3, step=20)
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=rest, duration=[40, 120, 80])
    dl.inpaint_file(tmp_path / f"in{suffix}", tmp_path / "out.mp4", **QUICK)
    assert np.abs(read_all(tmp_path / "out.mp4").astype(int) - frames)[:, :50].mean() < 8
    times = [float(media.open_any(tmp_path / "out.mp4").timeline.seconds(index)) for index in range(3)]
    assert times == pytest.approx([0, 1 / 30, 2 / 30] if suffix == ".tif" else [0, 0.04, 0.16])


def test_frames_are_read_in_natural_order_and_keep_their_names(tmp_path):
    frames = pan(12)
    folder = save_frames(frames, tmp_path / "in", "take 2.{}.PNG")
    dl.inpaint_file(folder, tmp_path / "out", **QUICK)
    np.testing.assert_array_equal(read_all(folder), frames)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out" / "take 2.10.png"))[:50], frames[10, :50])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bit_colour_survives(tmp_path, suffix):
    frame = np.random.default_rng(0).integers(0, 65536, (64, 128, 3), np.uint16)
    cv2.imwrite(str(tmp_path / f"in{suffix}"), frame)
    dl.inpaint_file(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", nadir=20)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / f"out{suffix}"), cv2.IMREAD_UNCHANGED)[:50], frame[:50])


def test_a_photo_stored_on_its_side_is_read_upright(tmp_path):
    frame, exif = pan(1)[0], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(frame)).save(tmp_path / "in.png", exif=exif)
    dl.inpaint_file(tmp_path / "in.png", tmp_path / "out.png", **QUICK)
    np.testing.assert_array_equal(read_all(tmp_path / "out.png")[0, :50], frame[:50])


def save_tagged(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Sphere One"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: b"PREVIEW", ExifTags.Base.ISOSpeedRatings: 200}
    packet = xmp(
        """GPano:PoseHeadingDegrees='123.5' GImage:Data="PREVIEW" """,
        "<GPano:StitchingSoftware>Hugin (2023), Pro/Max &amp; é</GPano:StitchingSoftware>"
        '<dc:rights><rdf:Alt><rdf:li xml:lang="x-default">CC0</rdf:li></rdf:Alt></dc:rights>',
    )
    Image.fromarray(FRAME).save(path, exif=exif.tobytes(), icc_profile=PROFILE, xmp=packet)
    return path


def check_tags(path):
    with Image.open(path) as written:
        exif, packet = written.getexif(), written.info["xmp"].decode()
        assert exif[ExifTags.Base.Model] == "Sphere One"
        assert exif.get_ifd(ExifTags.IFD.GPSInfo) == {1: "N", 2: (48, 51, 30)}
        assert exif.get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.ISOSpeedRatings: 200}
        assert written.info["icc_profile"] == PROFILE
    assert 'GPano:PoseHeadingDegrees="123.5"' in packet and '"Hugin (2023), Pro/Max &amp; é"' in packet
    assert '<dc:rights><rdf:Alt><rdf:li xml:lang="x-default">CC0<' in packet
    assert b"PREVIEW" not in path.read_bytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"])
def test_a_photo_keeps_its_tags_through_each_format_but_no_preview(tmp_path, suffix):
    middle = tmp_path / f"middle{suffix}"
    dropped = dl.inpaint_file(save_tagged(tmp_path / "in.jpg"), middle, **QUICK).dropped
    assert dropped == ["the maker note", "XMP that is not descriptive"]
    assert dl.inpaint_file(middle, tmp_path / "out.jpg", **QUICK).dropped == []
    for path in (middle, tmp_path / "out.jpg"):
        check_tags(path)
        assert media.open_any(path).layout == "mono"
        assert np.abs(read_image(path).astype(int) - FRAME)[:50].mean() < 12


@pytest.mark.parametrize("suffix", [".png", ".tif", ".heic"])
def test_a_deep_photo_keeps_its_tags(tmp_path, suffix):
    media.write_footage([(DEEP, None)], tmp_path / f"in{suffix}", media.open_any(save_tagged(tmp_path / "tags.jpg")))
    dl.inpaint_file(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", **QUICK)
    check_tags(tmp_path / f"out{suffix}")
    assert len(np.unique(read_image(tmp_path / f"out{suffix}"))) > 500


def test_frames_keep_their_tags_in_a_folder_and_a_video_names_them_as_lost(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(2):
        save_tagged(tmp_path / "in" / f"{index}.jpg")
    like = open_images(tmp_path / "in")
    frames = [(frame, None) for frame in like.read()]
    media.write_footage(frames, tmp_path / "out", like)
    check_tags(tmp_path / "out" / "1.png")
    assert "GPS, ICC profile" in media.write_footage(frames, tmp_path / "out.mp4", like)[0]
    dl.masks.write_masks([FRAME[..., 0] > 99] * 2, tmp_path / "masks", like)
    assert b"Sphere One" not in (tmp_path / "masks" / "1.png").read_bytes()


def test_a_malformed_exif_field_costs_only_itself(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 65535, ExifTags.IFD.Interop: {1: "R03"}}
    exif[0x7778] = "many"
    block = exif.tobytes().replace(b"\x77\x78", ExifTags.Base.XResolution.to_bytes(2))  # text, where a number is due
    Image.fromarray(FRAME).save(tmp_path / "in.jpg", exif=block)
    assert dl.inpaint_file(tmp_path / "in.jpg", tmp_path / "out.jpg", **QUICK).dropped == ["malformed EXIF fields"]
    with Image.open(tmp_path / "out.jpg") as written:
        assert written.getexif().get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        assert written.getexif().get_ifd(ExifTags.IFD.Interop) == {1: "R03"}


CROP = {"CroppedAreaImageHeightPixels": 64, "FullPanoHeightPixels": 200}


@pytest.mark.parametrize(
    "packet",
    [
        xmp(" ".join(f"GPano:{name}='{value}'" for name, value in CROP.items())),
        xmp(elements="".join(f"<GPano:{name}>\n {value}.0 </GPano:{name}>" for name, value in CROP.items())) + b"\0\0",
        xmp(f'xmlns:p="{GPANO}" ' + " ".join(f'p:{name} = "{value}"' for name, value in CROP.items())),
        xmp(" ".join(f'GPano:{name}="{value}"' for name, value in CROP.items()), "<dc:title>Cut & broken"),
        xmp('GPano:ProjectionType="cylindrical"'),
    ],
    ids=["single quotes", "elements", "another prefix", "damaged later", "cylinder"],
)
def test_a_photo_of_part_of_a_sphere_is_refused(tmp_path, packet):
    Image.fromarray(FRAME).save(tmp_path / "in.jpg", xmp=packet)
    with pytest.raises(dl.InputError, match=r"64 of 200|cylindrical"):
        media.open_footage(tmp_path / "in.jpg")


def test_a_tag_that_outlived_a_crop_is_not_believed(tmp_path):
    sizes = 'GPano:CroppedAreaImageWidthPixels="128" GPano:CroppedAreaImageHeightPixels="64"'
    Image.fromarray(FRAME[:30]).save(tmp_path / "in.jpg", xmp=xmp(f'GPano:ProjectionType="equirectangular" {sizes}'))
    assert media.open_any(tmp_path / "in.jpg").layout is None


@pytest.mark.parametrize("size", [(18000, 9000), (60000, 30000)])
def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path, size):
    Image.new("L", (4, 2)).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">2I", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(dl.InputError, match=r"above the .*limit"):
        media.open_footage(tmp_path / "huge.png")
