"""Metrics, against scikit-image, SciPy and closed forms."""

import math

import numpy as np
import pytest
import torch
from helpers import pan, shaken
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from daovi_lab import InputError, media, sphere
from daovi_lab.experiments import Interval, frame_scores, frechet_distance, score_clip
from daovi_lab.experiments.metrics import DINO, I3d, _pad_same, load_dino


def spoilt(frame, seed, amount):
    return (frame + amount * np.random.default_rng(seed).normal(size=frame.shape)).clip(0, 255).astype(np.uint8)


@given(st.integers(0, 99), st.floats(1, 80), st.sampled_from([48, 128, 134, 304]), st.sampled_from([0, 128, 255]))
def test_psnr_and_ssim_are_scikit_images(seed, amount, width, sky):
    truth = pan(1, width)[0]
    truth[: width // 6] = sky  # flat and extreme areas are where float32 would fail
    frame = spoilt(truth, seed, amount)
    ours, window = frame_scores(frame, truth), {48: 23, 128: 63}.get(width, 65)
    assert ours["psnr"] == pytest.approx(peak_signal_noise_ratio(truth, frame), abs=1e-4)
    assert ours["ssim"] == pytest.approx(
        structural_similarity(frame, truth, win_size=window, channel_axis=-1), abs=1e-4
    )

    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1, "full": True}
    rows = structural_similarity(frame, truth, **options)[1][5:-5, 5:-5].mean((1, 2))
    weights = np.cos((np.arange(len(rows)) + 0.5 - len(rows) / 2) * np.pi / len(rows))
    assert ours["ws_ssim"] == pytest.approx(np.average(rows, weights=weights), abs=1e-4)


def test_the_weighted_scores_have_their_closed_forms():
    grey = np.full((90, 180, 3), 100, np.uint8)
    even = frame_scores(grey + 20, grey)
    assert even["ws_psnr"] == pytest.approx(even["psnr"]) == pytest.approx(20 * math.log10(255 / 20))
    assert even["ws_ssim"] == pytest.approx((2 * 100 * 120 + 2.55**2) / (100**2 + 120**2 + 2.55**2), abs=1e-5)
    capped = grey + 20 * sphere.cap((90, 180), 60).numpy()[..., None].astype(np.uint8)  # a quarter of the sphere
    assert frame_scores(capped, grey)["ws_psnr"] == pytest.approx(even["psnr"] + 10 * math.log10(4), abs=1e-4)
    assert frame_scores(grey, grey) == pytest.approx({"psnr": 100, "ssim": 1, "ws_psnr": 100, "ws_ssim": 1})


def test_hole_scores_read_only_the_holes_and_see_flicker_and_blur():
    truth = pan(5) // 2
    holes = sphere.cap((64, 128), 40, 0, 0).numpy() & (np.arange(5) < 4)[:, None, None]
    steady = score_clip(np.where(holes[..., None], truth + 10, 255), truth, holes).figures
    assert (steady["hole_psnr"], steady["flicker"]) == pytest.approx((20 * math.log10(25.5), 0), abs=1e-3)
    assert steady["psnr"] == pytest.approx(steady["hole_psnr"] - 10 * math.log10(holes[0].mean()), abs=1e-3)
    blinking = truth + np.uint8([0, 6, 0, 6, 0])[:, None, None, None]
    assert score_clip(blinking, truth, holes).figures["flicker"] == pytest.approx(6, abs=1e-3)
    assert score_clip(truth, truth, holes).figures["sharpness"] == pytest.approx(1)
    assert score_clip(media.to_frames(sphere.soften(media.to_tensor(truth))), truth, holes).figures["sharpness"] < 0.7
    assert math.isnan(score_clip(truth[:1], truth[:1], holes[:1]).figures["flicker"])


def test_the_frechet_distance_is_the_textbook_one_where_that_is_stable():
    first, second = torch.randn(300, 6).double(), (torch.randn(200, 6) @ torch.randn(6, 6) + 1).double()
    a, b = np.cov(first.T), np.cov(second.T)
    expected = float((first.mean(0) - second.mean(0)).square().sum()) + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second) == pytest.approx(expected)


def test_the_frechet_distance_is_exact_for_twenty_clips():
    features = 30 * torch.rand(20, 1024).double()
    assert frechet_distance(features, features.flip(0)) == pytest.approx(0, abs=1e-8)
    assert frechet_distance(features, features + 0.01) == pytest.approx(1024 * 0.01**2, rel=1e-6)
    stretched = 2 * features - features.mean(0)
    assert frechet_distance(features, stretched) == pytest.approx(float(features.var(0).sum()))


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=30, unique=True))
def test_an_interval_is_students(values):
    interval, test = Interval.of([*values, math.nan]), stats.ttest_1samp(values, 0)
    assert (interval.mean - interval.margin, interval.mean + interval.margin) == pytest.approx(
        test.confidence_interval()
    )
    assert interval.excludes_zero == (test.pvalue < 0.05)


def test_one_value_has_no_interval():
    assert (f"{Interval.of([3]):.1f}", Interval.of([3]).excludes_zero) == ("3.0", False)


def i3d_weights():
    """Random ones, with the widths of Inception v1."""
    units = {"Conv3d_1a_7x7": (3, 64, 7), "Conv3d_2b_1x1": (64, 64, 1), "Conv3d_2c_3x3": (64, 192, 3)}
    widths = {
        "3b": (64, 96, 128, 16, 32, 32),
        "3c": (128, 128, 192, 32, 96, 64),
        "4b": (192, 96, 208, 16, 48, 64),
        "4c": (160, 112, 224, 24, 64, 64),
        "4d": (128, 128, 256, 24, 64, 64),
        "4e": (112, 144, 288, 32, 64, 64),
        "4f": (256, 160, 320, 32, 128, 128),
        "5b": (256, 160, 320, 32, 128, 128),
        "5c": (384, 192, 384, 48, 128, 128),
    }
    inputs, weights = 192, {}
    for block, (a, b, c, d, e, f) in widths.items():
        parts = {"b0": (inputs, a, 1), "b1a": (inputs, b, 1), "b1b": (b, c, 3), "b2a": (inputs, d, 1), "b2b": (d, e, 3)}
        units |= {f"Mixed_{block}.{part}": shape for part, shape in (parts | {"b3b": (inputs, f, 1)}).items()}
        inputs = a + c + e + f
    for name, (reads, writes, side) in units.items():
        weights[f"{name}.conv3d.weight"] = torch.nn.init.kaiming_normal_(torch.empty(writes, reads, side, side, side))
        weights |= {f"{name}.bn.{part}": value for part, value in torch.nn.BatchNorm3d(writes).state_dict().items()}
    return weights


def test_i3d_gives_1024_features_that_see_the_order_of_frames(tmp_path):
    torch.save(i3d_weights(), tmp_path / "i3d.pt")
    describe, clip = I3d(tmp_path / "i3d.pt"), media.to_tensor(pan(9, 70))
    assert describe(clip).shape == (1024,)
    assert not torch.allclose(describe(clip), describe(clip.flip(0)), rtol=1e-3)


def test_i3d_normalises_each_clip_by_itself_as_the_published_scripts_do(tmp_path):
    weights, clip = i3d_weights(), media.to_tensor(pan(9, 70))
    name, norm = "Conv3d_2b_1x1", torch.nn.BatchNorm3d(64, eps=1e-3)  # in training mode, as they leave it
    for part, tensor in shaken(norm).state_dict().items():
        weights[f"{name}.bn.{part}"] = tensor + 5 if part.startswith("running") else tensor
    torch.save(weights, tmp_path / "i3d.pt")
    i3d, features = I3d(tmp_path / "i3d.pt"), torch.rand(1, 64, 3, 5, 6)
    expected = norm(torch.nn.functional.conv3d(features, weights[f"{name}.conv3d.weight"])).relu()
    torch.testing.assert_close(i3d._unit(features, name), expected)
    # The first normalisation undoes a change of exposure, which running statistics would pass on.
    assert (i3d(0.8 * clip) - i3d(clip)).norm() < 0.02 * i3d(clip).norm()
    with pytest.raises(InputError, match="more than 8 frames"):
        i3d(torch.rand(8, 3, 16, 32))


def test_i3d_pads_as_tensorflow_does():
    padded = _pad_same(torch.ones(1, 1, 8, 9, 5), (7, 7, 2), (2, 2, 2))[0, 0]
    spans = [
        (int(where.min()), len(padded.movedim(axis, 0)) - 1 - int(where.max()))
        for axis, where in enumerate(padded.nonzero().T)
    ]
    assert spans == [(2, 3), (3, 3), (0, 1)]


@pytest.mark.parametrize("content", [b"", b"not weights", {"conv1.weight": torch.zeros(3)}, [1, 2]])
def test_a_file_that_is_not_i3d_is_refused(tmp_path, content):
    path = tmp_path / "i3d.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match="does not hold the weights of I3D"):
        I3d(path)


def test_the_dino_distance_grows_with_the_damage():
    pytest.importorskip("transformers")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(DINO, "model.safetensors")
    except OSError as error:  # with the file at hand, any failure to load it is ours
        pytest.skip(f"{DINO} cannot be downloaded: {error}")
    describe = load_dino()
    clips = [pan(1, 304, name=name) for name in ("forest", "sunset")]
    true, slight, heavy = (
        torch.stack([describe(media.to_tensor(spoilt(clip, 0, amount))) for clip in clips]) for amount in (0, 5, 60)
    )
    assert 0 < 3 * frechet_distance(true, slight) < frechet_distance(true, heavy)
