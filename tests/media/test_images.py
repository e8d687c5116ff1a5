import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import pan, read_all, save_frames
from PIL import ExifTags, Image, ImageCms

import daovi_lab as dl
from daovi_lab import media

QUICK = {"nadir": 20, "method": "telea"}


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


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_photo_keeps_its_tags_but_no_preview(tmp_path, suffix):
    photo, preview, exif = Image.fromarray(pan(1)[0]), io.BytesIO(), Image.Exif()
    photo.resize((32, 16)).save(preview, "JPEG")
    exif[ExifTags.Base.Model] = "Sphere One"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: preview.getvalue(), ExifTags.Base.ISOSpeedRatings: 200}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    xmp = b"<GPano:PoseHeadingDegrees>123.5</GPano:PoseHeadingDegrees><xmpGImg:image>PREVIEW</xmpGImg:image>"
    photo.save(tmp_path / "in.jpg", exif=exif, icc_profile=profile, xmp=xmp)

    output = tmp_path / f"out{suffix}"
    assert dl.inpaint_file(tmp_path / "in.jpg", output, **QUICK).dropped == ["the maker note"]
    with Image.open(output) as written:
        assert written.getexif()[ExifTags.Base.Model] == "Sphere One"
        assert written.getexif().get_ifd(ExifTags.IFD.GPSInfo) == {ExifTags.GPS.GPSLatitudeRef: "N"}
        assert written.getexif().get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.ISOSpeedRatings: 200}
        assert written.info["icc_profile"] == profile
        assert b'PoseHeadingDegrees="123.5"' in written.info["xmp"]
        assert b'ProjectionType="equirectangular"' in written.info["xmp"]
    assert b"PREVIEW" not in output.read_bytes()
    assert preview.getvalue() not in output.read_bytes()


def test_a_photo_of_part_of_a_sphere_is_refused(tmp_path):
    xmp = b'GPano:CroppedAreaImageHeightPixels="64" GPano:FullPanoHeightPixels="200"'
    Image.fromarray(pan(1)[0]).save(tmp_path / "in.jpg", xmp=xmp)
    with pytest.raises(dl.InputError, match="part of a sphere"):
        media.open_footage(tmp_path / "in.jpg")


@pytest.mark.parametrize("size", [(18000, 9000), (60000, 30000)])
def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path, size):
    Image.new("L", (4, 2)).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">2I", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(dl.InputError, match=r"above the .*limit"):
        media.open_footage(tmp_path / "huge.png")
