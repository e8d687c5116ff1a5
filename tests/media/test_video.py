from dataclasses import replace

import av
import numpy as np
import pytest
from helpers import FOOTAGE, needs_footage, pan, read_all, save_video

import daovi_lab as dl
from daovi_lab import media

QUICK = {"nadir": 20, "method": "telea"}
BARS = (
    np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [250, 250, 250]])
    .repeat(32, 0)[None, None]
    .repeat(64, 1)
    .repeat(3, 0)
)


def describe(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    with av.open(str(path)) as container:
        sound = [bytes(packet) for packet in container.demux(audio=0)] if container.streams.audio else None
    first = frames[0]
    colour = (first.format.name, first.colorspace, first.color_range == 2, first.color_primaries, first.color_trc)
    return {"times": [round(frame.time, 3) for frame in frames], "sound": sound, "colour": colour}


@pytest.mark.parametrize(
    ("suffix", "sound"), [(".mp4", "aac"), (".mov", "pcm_s16le"), (".mkv", "flac"), (".webm", "libopus")]
)
def test_uneven_timing_and_sound_are_kept(tmp_path, suffix, sound):
    source = save_video(pan(6), tmp_path / f"in{suffix}", times=[0, 40, 60, 150, 190, 200], sound=sound)
    dl.inpaint_file(source, tmp_path / f"out{suffix}", **QUICK)
    assert describe(tmp_path / f"out{suffix}") == describe(source)


@pytest.mark.parametrize(
    ("pixels", "tags"),
    [
        ("yuv420p", {}),
        ("yuv420p", {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1}),
        ("yuv420p", {"colorspace": 1, "color_range": 2}),
        ("yuv420p10le", {}),
        ("yuv444p10le", {"colorspace": 1, "color_range": 2}),
        ("yuv422p10le", {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 16}),
    ],
)
def test_colour_is_kept_inside_the_hole_and_out(tmp_path, pixels, tags):
    source = save_video(BARS, tmp_path / "in.mp4", pixels=pixels, tags=tags)
    dl.inpaint_file(source, tmp_path / "out.mp4", nadir=8, method="telea")
    before, after = (
        media.to_eight_bits(read_all(path))[:, :, 16::32].astype(int) for path in (source, tmp_path / "out.mp4")
    )
    assert describe(tmp_path / "out.mp4")["colour"] == describe(source)["colour"]
    assert np.abs(before - BARS[:, :, 16::32]).max() <= 3
    assert np.abs(after - before).max() <= 4


def save_coded(path, codec, pixels, **tags):
    """The bars, with the top half transparent if the format has alpha."""
    frame = np.dstack([BARS[0], np.full(BARS.shape[1:3], 255, np.uint8)])
    frame[:32, :, 3] = 0
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, width=128, height=64, pix_fmt=pixels)
        picture = av.VideoFrame.from_ndarray(frame, "rgba")
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(picture, name, value)
        picture = picture.reformat(format=pixels, dst_color_range=tags.get("color_range"))
        container.mux([*stream.encode(picture), *stream.encode()])
    return path


HDR = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 16}


@pytest.mark.parametrize(
    ("codec", "pixels", "suffix", "tags"),
    [
        ("prores_ks", "yuva444p10le", ".mov", HDR),
        ("prores_ks", "yuv444p10le", ".mov", HDR),
        ("ffv1", "yuva420p", ".mkv", {"colorspace": 1, "color_range": 2}),
        ("ffv1", "gbrp10le", ".mkv", HDR | {"colorspace": 0, "color_range": 2}),
        ("ffv1", "bgra", ".mkv", {"colorspace": 0, "color_range": 2}),
        ("libx264rgb", "rgb24", ".mp4", {"colorspace": 0, "color_range": 2, "color_primaries": 12, "color_trc": 13}),
    ],
)
def test_alpha_and_rgb_video_keep_their_codec_format_and_tags(tmp_path, codec, pixels, suffix, tags):
    source, out = save_coded(tmp_path / f"in{suffix}", codec, pixels, **tags), tmp_path / f"out{suffix}"
    dl.inpaint_file(source, out, nadir=8, method="telea")
    assert describe(out)["colour"] == describe(source)["colour"]
    assert media.open_any(out).track.codec == media.open_any(source).track.codec
    before, after = (media.to_eight_bits(read_all(path))[:, :, 16::32].astype(int) for path in (source, out))
    assert np.abs(before[..., :3] - BARS[:1, :, 16::32]).max() <= 3
    assert np.abs(after - before).max() <= 4


@pytest.mark.parametrize(
    ("codec", "pixels", "tags", "suffix", "lost"),
    [
        ("mjpeg", "yuvj422p", {"color_range": 2}, ".webm", "codec"),
        ("libx264", "yuvj420p", {"colorspace": 1, "color_range": 2}, ".webm", "codec"),
        ("ffv1", "yuv411p", {"colorspace": 5, "color_range": 2}, ".mp4", "codec"),
        ("ffv1", "gbrp10le", HDR | {"colorspace": 0, "color_range": 2}, ".webm", "chroma format"),
        ("prores_ks", "yuva444p10le", HDR, ".mp4", "transparency"),
    ],
)
def test_colours_survive_a_change_of_format_and_the_loss_is_named(tmp_path, codec, pixels, tags, suffix, lost):
    source, out = save_coded(tmp_path / "in.mkv", codec, pixels, **tags), tmp_path / f"out{suffix}"
    assert lost in " ".join(dl.inpaint_file(source, out, nadir=8, method="telea").dropped)
    assert describe(out)["colour"][3:] == describe(source)["colour"][3:]
    assert np.abs(media.to_eight_bits(read_all(out))[:, :, 16::32].astype(int) - BARS[:1, :, 16::32]).max() <= 5


def test_a_matrix_that_cannot_be_converted_is_refused(tmp_path):
    with av.open(str(tmp_path / "in.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=128, height=64, pix_fmt="yuv420p")
        stream.codec_context.colorspace = 8  # YCgCo
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(BARS[0], "rgb24")), *stream.encode()])
    with pytest.raises(dl.InputError, match="colour matrix"):
        media.open_any(tmp_path / "in.mkv")


def test_jpegs_end_to_end_are_a_video(tmp_path):
    (tmp_path / "in.mjpeg").write_bytes(b"".join(media.encoded(frame, ".jpg") for frame in pan(4)))
    assert media.open_any(tmp_path / "in.mjpeg").count == 4


def test_hdr_tags_survive_a_trip_through_frames(tmp_path):
    source = save_video(BARS, tmp_path / "in.mp4", pixels="yuv420p10le", tags=HDR)
    dl.inpaint_file(source, tmp_path / "frames", **QUICK)
    dl.inpaint_file(tmp_path / "frames", tmp_path / "out.mp4", **QUICK)
    assert describe(tmp_path / "out.mp4")["colour"] == describe(source)["colour"]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".m4v"])
@pytest.mark.parametrize("size", [(64, 128), (63, 127)])
def test_frames_become_a_video_that_is_tagged_as_a_sphere(tmp_path, suffix, size):
    frames, path = BARS[:, : size[0], : size[1]], tmp_path / f"out{suffix}"
    dl.inpaint_file(frames, path, **QUICK)
    footage = media.open_footage(path)
    assert (footage.size, footage.count, footage.rate, footage.pose) == (size, 3, 30, (0, 0, 0))
    assert np.abs(read_all(path).astype(int) - frames)[:, :50, 16::32].max() <= 3


def test_the_orientation_in_a_tag_is_kept(tmp_path):
    frames, pose = pan(2), (90 << 16, -(5 << 16), 1 << 15)
    like = replace(media.from_array(frames), pose=pose)
    media.write_footage(((frame, None) for frame in frames), tmp_path / "in.mp4", like)
    for name in ("out.mp4", "out.mov", "out.mkv"):
        assert dl.inpaint_file(tmp_path / "in.mp4", tmp_path / name, **QUICK).dropped == []
        assert media.open_footage(tmp_path / name).pose == pose


def test_reordered_frames_in_an_avi_come_out_evenly_timed(tmp_path):
    dl.inpaint_file(save_video(pan(12), tmp_path / "in.avi"), tmp_path / "out.mp4", **QUICK)
    assert np.diff(describe(tmp_path / "out.mp4")["times"]) == pytest.approx([0.04] * 11)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    source = save_video(pan(3), tmp_path / "in.mp4", sound="aac")
    data = source.read_bytes()
    assert b"SoundHandler" in data
    source.write_bytes(data.replace(b"SoundHandler", b"Sound\xe9\xffndler"))
    assert dl.inpaint_file(source, tmp_path / "out.mp4", **QUICK).frames == 3


def test_sound_is_never_lost_in_silence(tmp_path):
    source = save_video(pan(4), tmp_path / "in.mp4", sound="aac")
    with pytest.raises(dl.InputError, match=r"\.webm cannot hold the aac sound"):
        dl.inpaint_file(source, tmp_path / "out.webm", **QUICK)


def test_a_name_with_a_colon_is_a_file_and_not_an_address(tmp_path, monkeypatch):
    save_video(pan(2), tmp_path / "take:1 é.mp4")
    monkeypatch.chdir(tmp_path)
    dl.inpaint_file("take:1 é.mp4", "pipe:1.mp4", **QUICK)
    assert media.open_footage(tmp_path / "pipe:1.mp4").count == 2


@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".mp4", {}),
        (".mp4", {"movflags": "faststart"}),
        (".mp4", {"movflags": "frag_keyframe+empty_moov"}),
        (".mkv", {}),
    ],
)
def test_a_truncated_video_is_refused_before_any_work(tmp_path, suffix, options, share):
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 64, 3), np.uint8)
    path = save_video(noise, tmp_path / f"in{suffix}", options=options)
    assert media.open_footage(path).count == 20
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(dl.InputError, match="truncated"):
        media.open_footage(path)


@needs_footage
@pytest.mark.parametrize(("name", "count"), [("clips/hotel_lounge.mp4", 147), ("odd/made_vfr.mp4", 50)])
def test_the_count_is_of_the_frames_shown(name, count):
    footage = media.open_any(FOOTAGE / name)
    assert footage.count == sum(1 for _ in footage.read()) == count


@needs_footage
@pytest.mark.parametrize(
    ("name", "message"), [("stereo_tb_v1xml_congo.mp4", "stereo"), ("flat_rotated.mp4", "270×480")]
)
def test_real_files_that_are_not_one_sphere_are_refused(name, message):
    with pytest.raises(dl.InputError, match=message):
        media.open_footage(FOOTAGE / "odd" / name)
