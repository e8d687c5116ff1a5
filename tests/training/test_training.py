import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from random import Random

import numpy as np
import pytest
import torch
from helpers import hole_psnr, pan
from PIL import Image

import daovi_lab as dl
from daovi_lab import masks, nets, training
from daovi_lab._support import revision
from daovi_lab.nets import checkpoints
from daovi_lab.removal.blend_training import BlendSampler, BlendTask
from daovi_lab.tasks import make_task
from daovi_lab.training import losses
from daovi_lab.training.muon import orthogonalise
from daovi_lab.training.step import Step

DATA = {"data.examples": 3, "data.validation_examples": 1, "data.frames": 8, "data.width": 64}


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return DATA | {"cache": tmp_path_factory.mktemp("cache"), "device": "cpu"}


def command(quick, folder, *more, launcher=()):
    changes = [part for name, value in quick.items() for part in ("--set", f"{name}={value}")]
    return [sys.executable, *launcher, "-m", "daovi_lab", "train", "-o", str(folder), *changes, *more]


def weights(folder):
    return torch.cat([tensor.flatten() for _, tensor in sorted(nets.load_network(folder).state_dict().items())])


def steps_logged(folder):
    records = map(json.loads, (folder / "log.jsonl").read_text().split("\n")[:-1])
    return [record["step"] for record in records if "loss" in record]


def test_a_run_learns_and_leaves_a_log_pictures_and_a_checkpoint_that_inpaints(tmp_path, quick):
    seen = []
    trained = dl.train(tmp_path, "tiny", steps=40, validate_every=20, report=seen.append, **quick)
    assert seen == trained.log and steps_logged(tmp_path) == list(range(1, 41))
    assert trained.scores["hole_psnr"] > trained.scores["hole_psnr_before"]
    assert [Image.open(path).size for path in sorted(tmp_path.glob("validation/*"))] == [(256, 128)] * 2
    frames, holes = pan(5), masks.random_masks(5, (64, 128), 1).numpy()
    ours, telea, plain = (
        dl.inpaint(frames, holes, grow=0, **choice).after
        for choice in ({"checkpoint": tmp_path}, {"method": "telea"}, {"method": "propagate"})
    )
    assert hole_psnr(ours, frames, holes) > hole_psnr(telea, frames, holes) + 2 and not np.array_equal(ours, plain)


@pytest.mark.parametrize("preset", ["paper-mini", "propainter", "sttn", "fuseformer"])
def test_painting_networks_learn_against_a_discriminator(tmp_path, quick, preset):
    # The paper's form starts from grey, so a few steps show.
    more = {"model.residual": False, "loss.valid": 1, "validate_untrained": True}
    trained = dl.train(tmp_path, preset, steps=16, learning_rate=2e-3, **quick, **more)
    terms = [record["loss"] for record in trained.log if "loss" in record]
    assert terms[0].keys() == {"hole", "valid", "adversarial", "discriminator"}
    assert trained.scores["hole_psnr"] > trained.log[0]["validation"]["hole_psnr"] + 0.5


def test_completion_networks_train_and_then_stay_frozen_inside_daovi(tmp_path, quick):
    for field in ("flow", "depth"):
        trained = dl.train(tmp_path / field, f"{field}-completion", steps=5, **quick)
        assert trained.scores.keys() == {"error", "error_before"}
    dl.train(
        tmp_path / "run",
        "tiny",
        steps=3,
        flow_completion=tmp_path / "flow",
        depth_completion=tmp_path / "depth",
        **quick,
    )
    for field in ("flow", "depth"):
        alone, inside = (nets.load_completion(tmp_path / name, field).state_dict() for name in (field, "run"))
        assert all(torch.equal(alone[name], inside[name]) for name in alone) and alone["choose.weight"].any()
    switched_off = nets.load_inpainter(tmp_path / "run", flow_completion=False)
    frames, holes = dl.media.to_tensor(pan(4, 64, step=1)), masks.random_masks(4, (32, 64), 1)
    frames[:, :, 16:] = frames[0, :, 16:]  # the lower half stands still, so there is something to complete
    pairs = [dl.motion.measure(frames[t : t + 2], holes[t : t + 2], dl.motion.dis) for t in range(3)]
    learned, interpolated = (
        dl.inpainting.Staged(network, frames, holes, pairs).motion.forward
        for network in (nets.load_inpainter(tmp_path / "run"), switched_off)
    )
    assert (learned - interpolated).abs().max() > 1e-5


def test_each_adversarial_loss_reaches_only_its_own_player():
    task = make_task(training.choose("paper-mini"))
    result = torch.rand(1, 3, 3, 32, 64, requires_grad=True)
    terms, judge = task._adversarial(result, torch.rand(1, 3, 3, 32, 64)), task.discriminator.layers[-1].weight
    fooling, judging = (torch.autograd.grad(term, [result, judge], allow_unused=True) for term in terms.values())
    assert [gradient is None for gradient in (*fooling, *judging)] == [False, True, True, False]


def test_losses_weigh_a_pixel_by_its_area_and_charge_for_blur():
    truth, everywhere = torch.rand(1, 2, 3, 90, 180), torch.ones(1, 2, 90, 180, dtype=torch.bool)
    wrong = truth + 0.5 * dl.sphere.cap((90, 180), 60)
    assert losses.l1(wrong, truth, everywhere) == pytest.approx((1 - math.cos(math.radians(60))) / 2, rel=1e-3)
    assert losses.lost_detail(0.6 * truth, truth, truth, everywhere) == pytest.approx(0.4**2, abs=0.001)
    assert losses.lost_detail(0.6 * truth, 0.5 * truth, truth, everywhere) == 0
    assert losses.flicker(wrong, truth, everywhere) < 1e-4 < losses.flicker(truth.flip(1), truth, everywhere)
    assert losses.log_error(wrong, truth, ~everywhere) == losses.local_error(wrong, truth, ~everywhere) == 0


def test_local_losses_have_their_closed_forms():
    truth, left = torch.zeros(1, 2, 3, 32, 64), torch.arange(64) < 32
    everywhere, wrong = torch.ones(1, 2, 32, 64, dtype=torch.bool), truth + left * 3 / 255
    assert losses.local_error(wrong, truth, everywhere) == pytest.approx(math.log(1 + 9) / 2)
    assert losses.change(wrong / 3, wrong, truth, everywhere) == pytest.approx(math.log(1 + 4 / 10) / 2)


def test_a_mirrored_sample_keeps_its_flow_and_candidates_true(tmp_path, quick):
    frames = dl.media.to_tensor(pan(4, 64, step=4))
    task = make_task(training.choose("tiny"))
    cache = training.examples.Cache(tmp_path, shared=False)
    cache.write(tmp_path / "clip", {"frames": (255 * frames).round().byte()})
    cache.write(
        tmp_path / "example",
        task.prepare(training.Material(tmp_path / "clip", 0, False, training.choose().data, cache)),
    )
    signs = set()
    for seed in range(6):
        inputs, truth, _ = BlendSampler(3)(tmp_path / "example", Random(seed))
        signs.add(shift := round(float(inputs.to_next[0, 0].median())))
        assert torch.equal(truth[1], truth[0].roll(4 * shift, -1))
        assert torch.equal(inputs.cues.any(-1), inputs.holes)
    assert signs == {-1, 1}


def test_a_batch_in_passes_by_workers_or_over_two_processes_trains_the_same(tmp_path, quick):
    dl.train(tmp_path / "one", "tiny", steps=3, batch=4, **quick)
    dl.train(tmp_path / "passes", "tiny", steps=3, batch=4, at_once=3, workers=1, **quick)
    dl.train(tmp_path / "other", "tiny", steps=3, batch=2, **quick)
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    fresh = quick | {"cache": tmp_path / "cache", "batch": 4, "at_once": 1}  # so the two share the preparing too
    done = subprocess.run(
        command(fresh, tmp_path / "two", "--preset", "tiny", "--steps", "3", launcher=torchrun),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    one, passes, two, other = (weights(tmp_path / name) for name in ("one", "passes", "two", "other"))
    assert max((one - passes).norm(), (one - two).norm()) < 0.1 * (one - other).norm()


def test_mixed_precision_gives_nearly_the_same_losses(tmp_path, quick):
    for preset in ("tiny", "paper-mini"):
        full, mixed = (
            dl.train(tmp_path / preset / precision, preset, steps=2, batch=1, precision=precision, **quick).log[1][
                "loss"
            ]
            for precision in ("float32", "bfloat16")
        )
        assert mixed == pytest.approx(full, rel=0.05, abs=1e-3) and mixed != full


def test_a_killed_run_resumes_to_the_very_same_weights(tmp_path, quick):
    quick = quick | {"loss.adversarial": 0.01, "discriminator_width": 2}  # whose spectral norm moves at every pass
    arguments = command(quick | {"save_every": 0.2}, tmp_path / "killed", "--preset", "tiny", "--steps", "30")
    with subprocess.Popen(arguments) as process:
        while not (tmp_path / "killed" / "log.jsonl").exists() or len(steps_logged(tmp_path / "killed")) < 10:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert 0 < checkpoints.read_tensors(tmp_path / "killed" / "state.safetensors")[1]["step"] < 30
    with (tmp_path / "killed" / "log.jsonl").open("a") as log:
        log.write('{"step": 1')
    for name in ("killed", "whole"):
        dl.train(tmp_path / name, "tiny", steps=30, **quick)
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "whole"))
    assert steps_logged(tmp_path / "killed") == list(range(1, 31))


@pytest.mark.parametrize("when", ["in a forward pass", "in an update"])
def test_an_interrupt_saves_the_state_and_says_so(tmp_path, quick, monkeypatch, when):
    owner, name = (training.InpaintingTask, "_adversarial") if when == "in a forward pass" else (Step, "_apply")
    original, calls = getattr(owner, name), []

    def interrupted(*given):
        result = original(*given)
        calls.append(None)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt) as stop:
        dl.train(tmp_path / "stopped", "sttn", steps=5, **quick)
    kept = 2 if when == "in a forward pass" else 3
    assert f"after {kept} steps" in stop.value.__notes__[0] and steps_logged(tmp_path / "stopped")[-1] == kept
    assert checkpoints.read_tensors(tmp_path / "stopped" / "state.safetensors")[1]["step"] == kept
    for folder in ("stopped", "whole"):
        dl.train(tmp_path / folder, "sttn", steps=5, **quick)
    assert torch.equal(weights(tmp_path / "stopped"), weights(tmp_path / "whole"))


def test_two_runs_cannot_share_a_folder(tmp_path, quick):
    def second_run(_):
        with pytest.raises(dl.InputError, match="another job"):
            dl.train(tmp_path / "new" / ".." / "run", "sttn", steps=1, seed=5, **quick)

    assert dl.train(tmp_path / "run", "sttn", steps=1, report=second_run, **quick).log


def test_an_edit_to_the_code_renews_the_examples(tmp_path, monkeypatch):
    shutil.copytree(revision.PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("weights", "__pycache__"))
    monkeypatch.setattr(revision, "PACKAGE", tmp_path / "copy")
    cache, names = training.examples.Cache(tmp_path, shared=True), set()
    for edited in ("cli/removal.py", "inpainting/gfcip.py", "removal/blend_training.py", "nets/blend/network.py"):
        with (tmp_path / "copy" / edited).open("a") as file:
            file.write("# edited")
        revision.revision.cache_clear()
        names.add(cache.path("example", 1))
    revision.revision.cache_clear()
    assert len(names) == 4
    with pytest.raises(FileNotFoundError, match="moved"):
        revision.revision(("moved",))


def test_a_save_that_is_cut_short_leaves_the_last_one(tmp_path, quick, monkeypatch):
    dl.train(tmp_path, "tiny", steps=2, **quick)
    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.safetensors")}

    def full_disk(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(dl.InputError, match="No space left"):
        dl.train(tmp_path, "tiny", steps=4, **quick)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.safetensors")} == before and len(before) == 2


def test_a_loss_that_turns_nan_stops_and_keeps_the_last_good_checkpoint(tmp_path, quick):
    with pytest.raises(dl.InputError, match=r"became (nan|inf).*last good weights"):
        dl.train(tmp_path, "paper-mini", steps=20, learning_rate=1e12, save_every=0, model={"residual": False}, **quick)
    staged = dl.inpaint(pan(3), nadir=30, checkpoint=tmp_path)
    assert staged.after[staged.holes].std() > 0


def test_a_budget_in_minutes_ends_the_run(tmp_path, quick):
    log = dl.train(tmp_path, "tiny", minutes=0.01, **quick).log
    seconds = [0, *(record["seconds"] for record in log if "loss" in record)]
    assert seconds[-2] <= 0.6 <= seconds[-1] and "validation" in log[-1]


def test_a_folder_is_never_taken_over(tmp_path, quick):
    dl.train(tmp_path / "run", "tiny", steps=1, **quick)
    with pytest.raises(dl.InputError, match=r"model\.odafp True, not False"):
        dl.train(tmp_path / "run", "tiny", steps=1, **quick, model={"odafp": False})
    with pytest.raises(dl.InputError, match="not empty"):
        dl.train(tmp_path, "tiny", **quick)
    (tmp_path / "run" / "state.safetensors").write_bytes(b"cut")
    with pytest.raises(dl.InputError, match=r"state\.safetensors is cut short"):
        dl.train(tmp_path / "run", "tiny", steps=2, **quick)
    assert steps_logged(tmp_path / "run") == [1] and nets.load_inpainter(tmp_path / "run")


def test_a_run_can_start_from_a_checkpoint_of_the_same_model(tmp_path, quick):
    dl.train(tmp_path / "tuned", "small", steps=1, start=nets.SHIPPED, learning_rate=1e-9, **quick)
    tuned, shipped = (nets.load_inpainter(path).encoder.layers[0].weight for path in (tmp_path / "tuned", nets.SHIPPED))
    assert torch.allclose(tuned, shipped, atol=1e-6)
    with pytest.raises(dl.InputError, match="another model"):
        dl.train(tmp_path / "other", "tiny", start=nets.SHIPPED, **quick)


def test_generated_scenes_need_neither_pyav_nor_jupyter(tmp_path):
    absent = "import sys; sys.modules.update(dict.fromkeys(['av', 'IPython', 'ipywidgets', 'papermill', 'matplotlib']))"
    absent += "; sys.modules.update(pandas=None, tensorboard=None); from daovi_lab import evaluate"
    job = f"import daovi_lab; daovi_lab.train(sys.argv[1], 'tiny', steps=1, **{DATA | {'data.examples': 1}})"
    subprocess.run([sys.executable, "-c", f"{absent}\n{job}", tmp_path], check=True)
    assert steps_logged(tmp_path) == [1]


def test_adapting_never_learns_from_under_the_mask(monkeypatch):
    frames, holes, seen = pan(8, 64), masks.random_masks(8, (32, 64), 9, 2).numpy(), []
    prepare = BlendTask.prepare
    monkeypatch.setattr(BlendTask, "prepare", lambda *given: seen.append(prepare(*given)) or seen[-1])
    result = dl.inpaint(np.where(holes[..., None], np.uint8(255), frames), holes, grow=0, adapt=1)
    assert len(seen) >= 2 and "Adapting" in str(result.report) and math.isfinite(result.report.adapted)
    for example in seen:
        hidden = example["hidden"]
        assert hidden.sum() == holes.sum() and example["holes"][hidden].all()
        assert not example["truth"].movedim(1, -1)[hidden].any()


def test_adapting_that_does_not_help_is_undone(monkeypatch):
    from daovi_lab.removal import blend_training

    monkeypatch.setattr(blend_training, "validate", lambda *_: ({"hole_psnr": 99.0}, None))
    frames = pan(8, 64)
    result = dl.inpaint(frames, nadir=40, adapt=0.5)
    assert "undone" in str(result.report)
    assert np.array_equal(result.after, dl.inpaint(frames, nadir=40, quality="full").after)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muons_step_is_near_the_polar_factor_of_the_gradient(shape):
    matrix = torch.randn(shape)
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    inner = u.T @ orthogonalise(matrix[None])[0] @ vh.T
    assert 0.6 < inner.diag().min() <= inner.diag().max() < 1.25
    assert (inner - inner.diag().diag()).abs().max() < 1e-3
