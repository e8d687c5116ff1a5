"""What a file holds beside the hole comes out as it went in."""

import struct
from contextlib import ExitStack, contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import FOOTAGE, needs_footage, pan, read_all, save_video

import daovi_lab as dl
from daovi_lab import media, sphere
from daovi_lab.media import mp4, output
from daovi_lab.media.tracks import later_timecode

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


@contextmanager
def remuxed(sources, path):
    """Copy the picture of each source into one file, whose tracks can first be changed."""
    with av.open(str(path), "w") as file, ExitStack() as stack:
        videos = [stack.enter_context(av.open(str(source))).streams.video[0] for source in sources]
        copies = [file.add_stream_from_template(video) for video in videos]
        yield copies
        for video, copy in zip(videos, copies, strict=True):
            for packet in (packet for packet in video.container.demux(video) if packet.size):
                packet.stream = copy
                file.mux(packet)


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


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_turned_or_mirrored_video_comes_out_upright(tmp_path, degrees, mirrored):
    frames = pan(3)
    stored = np.rot90(frames[:, :, ::-1] if mirrored else frames, -degrees // 90, (1, 2))
    with remuxed([save_video(stored.copy(), tmp_path / "plain.mp4")], tmp_path / "in.mp4") as (video,):
        video.set_display_rotation(degrees, hflip=mirrored)
    dl.inpaint_file(tmp_path / "in.mp4", tmp_path / "out.mp4", **QUICK)
    assert np.abs(read_all(tmp_path / "out.mp4").astype(int) - frames)[:, :50].mean() < 8


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_the_main_track_is_the_largest_wherever_it_lies(tmp_path, suffix):
    sources = [save_video(pan(3, width), tmp_path / f"{width}.mp4") for width in (64, 128)]
    with remuxed(sources, tmp_path / f"in{suffix}"):
        pass
    assert dl.inpaint_file(tmp_path / f"in{suffix}", tmp_path / "out.mp4", **QUICK).dropped == [
        "track 0 (a second video)"
    ]
    assert read_all(tmp_path / "out.mp4").shape == (3, 64, 128, 3)


def test_a_track_for_each_lens_and_a_raw_suffix_are_called_raw(tmp_path):
    lens = save_video(pan(2)[:, :, :64].copy(), tmp_path / "lens.mp4")
    with remuxed([lens, lens], tmp_path / "two.mp4"):
        pass
    for path in (tmp_path / "two.mp4", lens.rename(tmp_path / "one.insv")):
        with pytest.raises(dl.InputError, match="raw footage, unstitched"):
            dl.inpaint(path, **QUICK)


def with_v1_tag(path, **fields):
    """As Google's injector writes it."""
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "A &amp; B", **fields}
    xml = (
        '<?xml version="1.0"?><rdf:SphericalVideo\nxmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"\n'
        'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
        "<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
        + "".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in fields.items())
        + "</rdf:SphericalVideo>"
    )
    box = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    mp4.change_tracks(save_video(pan(2), path), {0: lambda track: track + struct.pack(">I", 4 + len(box)) + box})
    return path


def test_a_crop_in_a_v1_tag_is_refused(tmp_path):
    source = with_v1_tag(tmp_path / "in.mp4", CroppedAreaImageHeightPixels=64, FullPanoHeightPixels=128)
    with pytest.raises(dl.InputError, match="part of a sphere: its height is 64 of 128"):
        dl.inpaint(source, **QUICK)


def test_the_first_view_in_a_v1_tag_is_kept_or_named_as_lost(tmp_path):
    source = with_v1_tag(tmp_path / "in.mp4", InitialViewHeadingDegrees=90)
    assert dl.inpaint_file(source, tmp_path / "out.mp4", **QUICK).dropped == []
    content = (tmp_path / "out.mp4").read_bytes()
    assert b"<GSpherical:InitialViewHeadingDegrees>90<" in content and b"A &amp; B" in content
    assert b"sv3d" not in content  # which players would prefer
    assert "first view" in dl.inpaint_file(source, tmp_path / "out.mkv", **QUICK).dropped[0]


@pytest.mark.parametrize(
    ("timecode", "frames", "rate", "later"),
    [
        ("01:00:00:00", 5, 25, "01:00:00:05"),
        ("23:59:59:23", 2, 24, "00:00:00:01"),
        ("00:00:59;29", 1, 30, "00:01:00;02"),
        ("00:09:59;29", 1, 30, "00:10:00;00"),
        ("00:00:00;00", 107_892, 30, "01:00:00;00"),
        ("00:01:59;59", 1, 60, "00:02:00;04"),
        ("noon", 1, 30, None),
    ],
)
def test_timecode_counts_as_smpte_does(timecode, frames, rate, later):
    assert later_timecode(timecode, frames, rate) == later


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_the_timecode_and_the_chapters_of_a_part_move_with_it(tmp_path, suffix):
    with remuxed([save_video(pan(20), tmp_path / "plain.mp4")], tmp_path / "in.mkv") as (video,):
        video.metadata["timecode"] = "01:00:00:00"
        times = {"Hall": (0, 100), "Stairs": (100, 400), "Roof": (400, 800)}
        video.container.set_chapters(
            [
                {
                    "id": start + 1,
                    "start": start,
                    "end": end,
                    "time_base": Fraction(1, 1000),
                    "metadata": {"title": title},
                }
                for title, (start, end) in times.items()
            ]
        )
    report = dl.inpaint_file(tmp_path / "in.mkv", tmp_path / f"out{suffix}", start=0.2, **QUICK)
    with av.open(str(tmp_path / f"out{suffix}")) as file:
        tags = {name.lower(): text for name, text in file.streams.video[0].metadata.items()}
        chapters = {each["metadata"]["title"]: float(each["start"] * each["time_base"]) for each in file.chapters()}
    assert (tags.get("timecode"), report.dropped) == ("01:00:00:05", [])
    assert chapters == pytest.approx({"Stairs": 0, "Roof": 0.2})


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


@needs_footage
@pytest.mark.parametrize("name", ["made_10bit.mp4", "made_vfr.mp4"])
def test_real_stereo_files_keep_their_depth_timing_and_sound(tmp_path, name):
    source, out = FOOTAGE / "odd" / name, tmp_path / name
    assert dl.inpaint_file(source, out, **QUICK).dropped == []
    before, after = media.open_any(source), media.open_any(out)
    assert (after.layout, after.track.pixels, after.size) == ("top-bottom", before.track.pixels, before.size)
    assert after.timeline.stamps[:-1] == before.timeline.stamps[:-1]
    assert packets(out, "audio") == packets(source, "audio")
