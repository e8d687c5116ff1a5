"""What DAOVI is shown in training: ProPainter's protocol, and the options of the shipped weights."""

from random import Random

import numpy as np
import pytest
import torch
from helpers import pan, save_frames
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.utils.data import default_collate

import daovi_lab as dl
from daovi_lab import media, motion, training
from daovi_lab.tasks import make_task
from daovi_lab.training.batches import ProcessGroup
from daovi_lab.training.samples import measure_clip
from daovi_lab.training.step import Step

COUNT = 14


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A camera that turns by one feature pixel a frame."""
    path, frames = tmp_path_factory.mktemp("clip") / "example", (255 * media.to_tensor(pan(COUNT, 128, 4))).round()
    stored = measure_clip(frames.byte(), None, motion.dis, None)
    stored["depth"] = torch.rand_like(stored["depth"])
    save_file({name: tensor.contiguous() for name, tensor in stored.items()}, path)
    return path


def drawn(example, seeds, **data):
    task = make_task(training.choose("paper-mini", data=data))
    batch = default_collate([task.draw(example, Random(seed)) for seed in seeds])
    return task, batch, task.prepared(batch)


def test_every_sample_has_new_masks(example):
    holes = drawn(example, range(6))[2].inputs.holes
    assert len({clip.numpy().tobytes() for clip in holes}) == 6


def test_mirrored_and_reversed_samples_keep_their_flow_true(example):
    inputs, truth, _ = drawn(example, range(8))[2]
    shifts = inputs.to_next[:, 0, 0].flatten(1).median(1).values.round().int().tolist()
    assert set(shifts) == {-1, 1}
    for clip, shift, to_next, to_previous in zip(truth, shifts, inputs.to_next, inputs.to_previous, strict=True):
        assert torch.allclose(clip[1], clip[0].roll(4 * shift, -1), atol=1e-6)
        assert (to_next[:3, 0, 2:-2] - shift).abs().max() < 0.1 and (to_previous[1:, 0, 2:-2] + shift).abs().max() < 0.1


def test_gfcip_runs_within_the_local_frames_and_references_keep_their_holes(example):
    _, batch, (inputs, truth, _) = drawn(example, range(4))
    assert batch.flows.shape[1] == 3 and torch.equal(inputs.unfilled[:, 4:].bool(), inputs.holes[:, 4:])
    filled = inputs.holes & ~inputs.unfilled.bool()
    assert filled[:, :4].sum() > 0.3 * inputs.holes[:, :4].sum()
    assert (inputs.frames - truth).abs().mean(2)[filled].mean() < 0.02


@pytest.mark.parametrize("longer", [{}, {"propagation_frames": 8}])
def test_the_steady_fill_changes_only_what_gfcip_left_and_sees_nothing_hidden(example, longer):
    task, batch, (steady, *_) = drawn(example, range(4), steady_fill=True, without_gfcip=0.5, **longer)
    plain = drawn(example, range(4), without_gfcip=0.5, **longer)[2].inputs
    changed = (steady.frames - plain.frames).abs().amax(2) > 1e-5
    assert changed.flatten(1).any(1).equal(batch.with_gfcip) and 0 < batch.with_gfcip.sum() < 4
    assert not changed[plain.unfilled == 0].any()
    painted = batch._replace(frames=batch.frames.masked_fill(batch.holes[:, :, None], 255))
    assert torch.equal(task.prepared(painted).inputs.frames, steady.frames)


def test_references_come_from_the_whole_clip(example):
    sampler = make_task(training.choose("paper-mini")).draw
    draws = [sampler._frames(COUNT, Random(seed)) for seed in range(100)]
    assert {t for _, references, _ in draws for t in references} == set(range(COUNT))
    assert not any(set(run) & set(references) for run, references, _ in draws)


def test_longer_propagation_fills_more_and_a_share_of_the_samples_can_leave_it_out(example):
    def unfilled(**data):
        inputs = drawn(example, range(8), **data)[2].inputs
        return inputs.unfilled.sum((1, 2, 3)) / inputs.holes.sum((1, 2, 3))

    assert unfilled(propagation_frames=12).mean() < 0.5 * unfilled().mean()
    assert 0 < (unfilled(without_gfcip=0.5) == 1).sum() < 8


@pytest.mark.parametrize("data", [{}, {"propagation_frames": 9, "without_gfcip": 0.5}])
def test_no_pixel_flow_or_depth_under_the_masks_reaches_the_network(example, data):
    task, batch, (inputs, _, _) = drawn(example, range(3), **data)

    def under(holes, field):
        return dl.sphere.resize(holes, field.shape[-2:]) > 0

    run = batch.flows.shape[1]
    spoiled = batch._replace(
        frames=batch.frames.masked_fill(batch.holes[:, :, None], 255),
        flows=batch.flows.masked_fill(under(batch.holes[:, :run], batch.flows)[:, :, None, None], 0.3),
        depth=batch.depth.masked_fill(under(batch.holes, batch.depth)[:, :, None], 1),
    )
    assert all(torch.equal(*pair) for pair in zip(inputs, task.prepared(spoiled).inputs, strict=True))


def test_depth_comes_from_a_folder_of_maps_for_each_clip(tmp_path):
    (tmp_path / "clips").mkdir()
    save_frames(pan(6, 64), tmp_path / "clips" / "a")
    data = {"clips": tmp_path / "clips", "depth": str(tmp_path / "maps"), "frames": 6, "width": 64}
    (tmp_path / "maps").mkdir()
    with pytest.raises(dl.InputError, match="depth maps of"):
        dl.train(tmp_path / "run", "paper-mini", steps=1, data=data)
    (tmp_path / "maps" / "a").mkdir()
    for t in range(6):  # the lower half is three times as near
        Image.fromarray(np.repeat([50, 150], 16 * 64).reshape(32, 64).astype(np.uint8)).save(
            tmp_path / f"maps/a/{t}.png"
        )
    dl.train(tmp_path / "run", "paper-mini", steps=1, data=data)
    (stored,) = (tmp_path / "run" / "cache").glob("*.safetensors")
    nearness = load_file(stored)["depth"][:, 0].float()
    assert (nearness[:, 0].mean(), nearness[:, -1].mean()) == pytest.approx((1 / 3, 3 / 5), abs=0.01)


def test_the_paper_presets_data_takes_under_eight_gigabytes():
    data, frames = training.choose("paper").data, (255 * media.to_tensor(pan(3, 304))).byte()
    each = sum(tensor[0].nbytes for tensor in measure_clip(frames, None, motion.dis, None).values())
    assert each * data.frames * (data.examples + data.validation_examples) < 8e9


def test_a_painting_network_can_adapt_to_a_clip(tmp_path):
    design = dl.nets.ARCHITECTURES["paper-mini"]
    dl.nets.save_network(dl.nets.build(design), design, tmp_path / "net.safetensors")
    result = dl.inpaint(pan(8, 64), nadir=30, checkpoint=tmp_path / "net.safetensors", adapt=0.5)
    assert np.isfinite(result.report.adapted) and result.report.adapted != 0


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_only_odafps_branches_learn_at_the_recurrent_rate(optimiser):
    def moves(share):
        settings = dl.training.choose("ablation", optimiser=optimiser, recurrent_rate=share)
        step = Step(make_task(settings), settings, ProcessGroup())
        weights = dict(step.task.network.double().named_parameters())
        before = {name: weight.detach().clone() for name, weight in weights.items()}
        for weight in weights.values():
            weight.grad = torch.randn_like(weight)
        step.update(1e-3)
        return {name: weight.detach() - before[name] for name, weight in weights.items()}

    usual, slow = moves(1), moves(0.25)
    for name, move in usual.items():
        assert move.any()
        torch.testing.assert_close(slow[name], move * (0.25 if name.startswith("odafp.from_") else 1))
