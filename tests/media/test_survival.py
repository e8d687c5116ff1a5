"""What a file holds beside the hole comes out as it went in."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import FOOTAGE, needs_footage, pan, read_all, save_video
from PIL import Image, ImageCms

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.media import mp4, output

QUICK = {"nadir": 20, "fill": "blur", "method": "propagate"}
AMBISONIC = struct.pack(">I4sBBIBB5I", 36, b"SA3D", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3)
CAMERA_MOTION = struct.pack(">I4s6xH", 16, b"camm", 1)


def packets(path, kind):
    with av.open(str(path)) as container:
        return [
            (bytes(packet), round(float(packet.pts * packet.time_base), 3))
            for packet in container.demux()
            if packet.size and packet.stream.type == kind
        ]


def samples(path):
    with av.open(str(path)) as container:
        return np.stack(
            [frame.to_ndarray(format="yuv444p16le").transpose(2, 0, 1) for frame in container.decode(video=0)]
        )


@pytest.fixture
def camera_file(tmp_path):
    """Ambisonic sound, motion data, chapters, a place, and a cover picture."""
    plain, path = save_video(pan(10), tmp_path / "plain.mp4"), tmp_path / "camera.mp4"
    with av.open(str(plain)) as source, av.open(str(path), "w") as file:
        video = file.add_stream_from_template(source.streams.video[0])
        sound, data = file.add_stream("aac", rate=48000, layout="4.0"), file.add_data_stream("bin_data")
        cover = file.add_stream("mjpeg", width=128, height=64, pix_fmt="yuvj420p")
        cover.disposition, data.time_base = av.stream.Disposition.attached_pic, Fraction(1, 1000)
        file.metadata.update(location="+48.8583+002.2945/", title="Tour é")
        unit = Fraction(1, 1000)
        file.set_chapters([{"id": 0, "start": 0, "end": 400, "time_base": unit, "metadata": {"title": "Hall"}}])
        file.mux([*cover.encode(av.VideoFrame.from_ndarray(pan(1)[0], "rgb24")), *cover.encode()])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = video
            file.mux(packet)
        tone = av.AudioFrame.from_ndarray(np.random.default_rng(0).random((4, 19200), "f4") / 4, "fltp", "4.0")
        tone.sample_rate, tone.pts = 48000, 0
        file.mux([*sound.encode(tone), *sound.encode()])
        for t in range(4):
            packet = av.Packet(struct.pack("<2xH3f", 2, t, t, t))
            packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = data, unit, 100 * t, 100 * t, 100
            file.mux(packet)
    mp4.change_tracks(path, {1: mp4.extended(AMBISONIC), 2: mp4.coded_as(CAMERA_MOTION)})
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_every_track_and_tag_is_kept_but_the_cover_picture(camera_file, suffix):
    out = camera_file.with_name(f"out{suffix}")
    (dropped,) = dl.inpaint_file(camera_file, out, **QUICK).dropped
    assert "cover picture" in dropped and b"\xff\xd8\xff" not in out.read_bytes()
    assert packets(out, "audio") == packets(camera_file, "audio") != []
    assert packets(out, "data") == packets(camera_file, "data") != []
    assert out.read_bytes().count(AMBISONIC) == out.read_bytes().count(CAMERA_MOTION) == 1
    with av.open(str(out)) as file:
        assert file.metadata["title"] == "Tour é" and file.metadata["location"].startswith("+48.858")
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == ["Hall"]
    described = media.describe(out)
    assert "mono (tagged)" in described and "4 channels, ambisonic" in described and "camm data" in described


def test_what_matroska_cannot_hold_is_listed(camera_file):
    dropped = " ".join(dl.inpaint_file(camera_file, camera_file.with_name("out.mkv"), **QUICK).dropped)
    assert "ambisonic tag" in dropped and "camm data" in dropped and "cover picture" in dropped


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("h264", ".mp4"), ("hevc", ".mov"), ("vp9", ".webm"), ("av1", ".mkv"), ("ffv1", ".mkv"), ("prores", ".mov")],
)
def test_the_codec_is_kept_and_parts_join_without_a_trace(tmp_path, monkeypatch, codec, suffix):
    frames, first, second = pan(11), tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    dl.inpaint_file(frames, first, codec=codec, **QUICK)
    monkeypatch.setattr(output, "PART", 5)
    assert dl.inpaint_file(first, second, **QUICK).dropped == []
    written = media.open_footage(second)
    assert (written.track.codec, written.layout) == (codec, "mono")
    assert written.timeline == media.open_footage(first).timeline
    assert np.abs(media.to_eight_bits(read_all(second)).astype(int) - frames)[:, :50].mean((1, 2, 3)).max() < 10
    assert np.array_equal(next(written.read(7)), read_all(second)[7])


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv420p10le", "yuv444p"])
def test_lossless_keeps_every_stored_sample_outside_the_hole(tmp_path, pixels):
    source, hole = save_video(pan(4), tmp_path / "in.mp4", pixels=pixels), sphere.cap((64, 128), 21, 30, 7).numpy()
    dl.inpaint_file(source, tmp_path / "out.mp4", hole, grow=0, lossless=True, method="telea")
    before, after = samples(source), samples(tmp_path / "out.mp4")
    far = ~sphere.cap((64, 128), 36, 30, 7).numpy()  # where no interpolated chroma reaches
    assert (before != after)[:, 0, hole].mean() > 0.8
    assert np.array_equal(before[:, 0, ~hole], after[:, 0, ~hole])
    assert np.array_equal(before[..., far], after[..., far])


def test_lossless_frames_stay_exact_in_a_video_and_a_jpeg_is_refused(tmp_path):
    result = dl.inpaint(pan(3), **QUICK)
    result.save(tmp_path / "out.mp4", lossless=True)
    assert np.array_equal(read_all(tmp_path / "out.mp4"), result.after)
    with pytest.raises(dl.InputError, match="without loss"):
        dl.inpaint_file(pan(1), tmp_path / "out.jpg", lossless=True, **QUICK)


def test_a_rotated_video_comes_out_upright(tmp_path):
    frames, plain = pan(3), save_video(np.rot90(pan(3), -1, (1, 2)).copy(), tmp_path / "plain.mp4")
    with av.open(str(plain)) as source, av.open(str(tmp_path / "in.mp4"), "w") as file:
        video = file.add_stream_from_template(source.streams.video[0])
        video.set_display_rotation(90)
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = video
            file.mux(packet)
    dl.inpaint_file(tmp_path / "in.mp4", tmp_path / "out.mp4", **QUICK)
    assert np.abs(read_all(tmp_path / "out.mp4").astype(int) - frames)[:, :50].mean() < 6


def test_a_range_of_time_has_its_own_frames_and_sound(tmp_path):
    source = save_video(pan(50), tmp_path / "in.mp4", sound="aac")
    assert dl.inpaint_file(source, tmp_path / "out.mp4", start="0:01", end=1.4, **QUICK).frames == 10
    assert np.abs(read_all(tmp_path / "out.mp4").astype(int) - read_all(source)[25:35])[:, :50].mean() < 4
    wanted = [(data, round(time - 1, 3)) for data, time in packets(source, "audio") if 1 <= time < 1.4]
    (data, times), (due, due_times) = (
        zip(*each, strict=True) for each in (packets(tmp_path / "out.mp4", "audio"), wanted)
    )
    assert data == due and times == pytest.approx(due_times, abs=0.002)
    for bad, message in (({"start": 5}, "lasts 2.00 s"), ({"end": "1,5"}, "like 1:30.5"), ({"start": -1}, "seconds")):
        with pytest.raises(dl.InputError, match=message):
            dl.inpaint(source, **bad, **QUICK)


def test_a_deep_png_keeps_its_tags(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pan(1)[0]).save(tmp_path / "tags.png", icc_profile=profile)
    deep, like = pan(1).astype(np.uint16) * 256 + 7, media.open_footage(tmp_path / "tags.png")
    media.write_footage([(deep[0], None)], tmp_path / "in.png", like)
    assert dl.inpaint_file(tmp_path / "in.png", tmp_path / "out.png", **QUICK).dropped == []
    assert np.array_equal(read_all(tmp_path / "out.png")[:, :50], deep[:, :50])
    with Image.open(tmp_path / "out.png") as image:
        assert image.info["icc_profile"] == profile and b"equirectangular" in image.info["xmp"]


@needs_footage
@pytest.mark.parametrize("name", ["made_10bit.mp4", "made_vfr.mp4"])
def test_real_stereo_files_keep_their_depth_timing_and_sound(tmp_path, name):
    source, out = FOOTAGE / "odd" / name, tmp_path / name
    assert dl.inpaint_file(source, out, **QUICK).dropped == []
    before, after = media.open_any(source), media.open_any(out)
    assert (after.layout, after.track.pixels, after.size) == ("top-bottom", before.track.pixels, before.size)
    assert after.timeline.stamps[:-1] == before.timeline.stamps[:-1]
    assert packets(out, "audio") == packets(source, "audio")
