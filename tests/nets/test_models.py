import json

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import hole_psnr, pan, shaken

import daovi_lab as dl
from daovi_lab import masks, motion, nets, scenes
from daovi_lab.inpainting import Staged
from daovi_lab.nets.checkpoints import read_tensors, write_tensors

SWITCHES = ["gfcip", "geodesic", "odafp", "depth", "acdconv", "guidance", "sphere_padding", "transformer"]


def design(preset, **changes):
    return nets.architecture_of(nets.ARCHITECTURES[preset].model_dump() | changes)


def count(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


@pytest.fixture(scope="module")
def shot():
    frames = scenes.film(scenes.make_scene(2, "drive", "city", seconds=0.3), 6, 128).clean
    holes = masks.random_masks(6, (64, 128), 3, speed=(3, 6))
    frames = frames * ~holes[:, None]
    return frames, holes, [motion.measure(frames[t : t + 2], holes[t : t + 2], motion.dis) for t in range(5)]


def test_with_the_sphere_aware_parts_off_the_paper_preset_has_propainters_size():
    with torch.device("meta"):
        network, discriminator = nets.build(design("paper", network="propainter")), nets.Discriminator()
    parts = [network, network.encoder, network.odafp, network.transformer.blocks, network.decoder, discriminator]
    assert [round(count(part) / 1e6, 2) for part in parts] == [39.43, 4.21, 3.82, 24.57, 0.26, 4.46]


@pytest.mark.parametrize("preset", sorted(nets.ARCHITECTURES.keys() - {"pointwise"}))
def test_every_preset_has_the_papers_layers(preset):
    with torch.device("meta"):
        network = nets.build(design(preset))

    def layers(module):
        return sum(isinstance(part, torch.nn.Conv2d | torch.nn.Linear) for part in module.modules())

    assert (layers(network.encoder), layers(network.odafp.depth_encoder), layers(network.decoder)) == (9, 2, 4)
    assert all(getattr(network.design, switch) for switch in SWITCHES)


@pytest.mark.parametrize("preset", ["paper-mini", "tiny"])
@pytest.mark.parametrize("switch", SWITCHES)
def test_every_switch_changes_the_parameters_or_the_output(shot, preset, switch):
    whole, without = shaken(nets.build(design(preset)), 0.02), nets.build(design(preset, **{switch: False}))
    if count(without) == count(whole):
        without.load_state_dict(whole.state_dict())
        first, second = (torch.stack([frame for _, frame in Staged(net, *shot).run()]) for net in (whole, without))
        assert (first - second).abs().max() > 1e-4
    else:
        assert count(without) < count(whole)
        # What the switch removed had a say in the output.
        removed = whole.state_dict().keys() - without.state_dict().keys()
        whole(Staged(whole, *shot).inputs(range(3))).frames.square().sum().backward()
        assert removed and all(whole.get_parameter(name).grad.any() for name in removed)
        assert without(Staged(without, *shot).inputs(range(3))).frames.isfinite().all()


@pytest.mark.parametrize(
    "chosen",
    [
        design("tiny"),
        design("pointwise"),
        *(design("paper-mini", network=name) for name in ("daovi", "propainter", "sttn", "fuseformer")),
    ],
    ids=lambda chosen: chosen.network,
)
def test_every_weight_takes_part_and_clips_in_a_batch_do_not_mix(shot, chosen):
    network = shaken(nets.build(chosen), 0.02)
    staged = Staged(network, *shot)
    clips = staged.inputs([0, 1, 2]), staged.inputs([3, 4, 5])
    both = network(type(clips[0])(*map(torch.cat, zip(*clips, strict=True)))).frames
    assert torch.allclose(both[1:], network(clips[1]).frames, atol=1e-4)
    both.square().sum().backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_references_reach_the_local_frames_only_through_the_transformer(shot):
    for transformer in (True, False):
        network = shaken(nets.build(design("paper-mini", transformer=transformer)), 0.02)
        staged = Staged(network, *shot)
        first, second = (network(staged.inputs([0, 1, other]), 2).frames[:, :2] for other in (3, 5))
        assert torch.allclose(first, second, atol=1e-6) != transformer


@pytest.mark.parametrize(("preset", "quality", "width"), [("tiny", "full", 128), ("pointwise", "standard", 1040)])
def test_an_untrained_blend_network_gives_propagates_result(tmp_path, preset, quality, width):
    nets.save_network(nets.build(design(preset)), design(preset), tmp_path / "new.safetensors")
    frames, holes = pan(5, width), masks.random_masks(5, (width // 2, width), 1)
    ours = dl.inpaint(frames, holes, checkpoint=tmp_path / "new.safetensors").after
    assert np.abs(ours.astype(int) - dl.inpaint(frames, holes, method="propagate", quality=quality).after).max() <= 1


@pytest.mark.parametrize("name", ["daovi", "propainter", "sttn", "fuseformer"])
@pytest.mark.parametrize("shape", [(1, 32, 64), (7, 37, 70)])
def test_painting_networks_run_on_any_size_and_never_see_under_the_mask(tmp_path, name, shape):
    chosen = design("paper-mini", network=name)
    nets.save_network(shaken(nets.build(chosen), 0.02), chosen, tmp_path / "net.safetensors")
    frames = pan(shape[0], 76)[:, : shape[1], : shape[2]]
    holes = masks.random_masks(shape[0], shape[1:], 0).numpy()
    first, second = (
        dl.inpaint(
            np.where(holes[..., None], paint, frames), holes, method=name, checkpoint=tmp_path / "net.safetensors"
        )
        for paint in (np.uint8(0), np.uint8(255))
    )
    assert np.array_equal(first.after, second.after) and np.array_equal(first.after[~first.holes], frames[~first.holes])


def test_the_shipped_blend_network_beats_propagate_on_unseen_scenes():
    gains = []
    for seed in (10**6, 10**6 + 1, 10**6 + 2):
        clip = dl.media.to_frames(
            scenes.add_flaws(scenes.film(scenes.varied_scene(seed, seconds=0.5), 14, 192).clean, seed)
        )
        holes = masks.random_masks(14, (96, 192), seed, speed=(2, 4), still=0).numpy()
        results = (dl.inpaint(clip, holes, grow=0, method=method).after for method in ("blend", "propagate"))
        gains.append(np.subtract(*(hole_psnr(result, clip, holes) for result in results)))
    assert np.mean(gains) > 0.3


def test_the_shipped_blend_network_matches_its_preset_and_is_within_its_size():
    assert nets.SHIPPED.stat().st_size < 8e6
    frozen = {"flow_completion", "depth_completion"}
    assert nets.load_blend().design.model_dump(exclude=frozen) == design("small").model_dump(exclude=frozen)
    assert nets.load_blend(nets.SHIPPED_POINTWISE).design == design("pointwise")


def test_parts_can_be_taken_out_of_a_trained_network():
    assert nets.load_inpainter(odafp=False).odafp is None
    with pytest.raises(dl.InputError, match="cannot run with acdconv changed"):
        nets.load_inpainter(acdconv=False)


def test_arms_share_the_initial_weights_of_the_layers_that_they_share():
    def weights(seed, **switches):
        network = nets.build(design("paper-mini", **switches))
        nets.initialise_by_name(network, seed)
        return network.state_dict()

    whole, other_seed = weights(0), weights(1)
    for switch in ("odafp", "guidance", "acdconv"):
        arm = weights(0, **{switch: False})
        assert all(torch.equal(arm[name], whole[name]) for name in arm.keys() & whole.keys())
    assert not torch.equal(whole["encoder.layers.0.weight"], other_seed["encoder.layers.0.weight"])
    assert not torch.equal(whole["odafp.from_past.merge.0.weight"], whole["odafp.from_future.merge.0.weight"])
    assert whole["odafp.from_past.deformable.kernel.weight"][3, 3, 1, 1] == 2  # parents still adjust their parts


@pytest.mark.parametrize("name", ["daovi", "sttn", "fuseformer"])
def test_an_untrained_residual_network_returns_its_input(shot, name):
    network = nets.build(design("paper-mini", network=name))
    inputs = Staged(network, *shot).inputs(range(3))
    assert torch.equal(network(inputs).frames, inputs.frames)


def rewritten(path, change):
    tensors, notes = read_tensors(path)
    del notes["sha256"]
    change(tensors, notes)
    write_tensors(path, tensors, notes)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "does not exist": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-10]),
    "not a safetensors file": lambda path: torch.save({"a": torch.ones(1)}, path),
    "damaged, or": lambda path: safetensors.torch.save_file({}, path, {"daovi-lab": json.dumps([])}),
    "checksum": flip_a_bit,
    "not a checkpoint of daovi-lab": lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path),
    "newer daovi-lab": lambda path: rewritten(path, lambda _, notes: notes.update(version=3)),
    "does not fit": lambda path: rewritten(path, lambda tensors, _: tensors.popitem()),
    "not finite": lambda path: rewritten(path, lambda tensors, _: next(iter(tensors.values())).fill_(torch.nan)),
    "holds no network": lambda path: rewritten(path, lambda _, notes: notes.pop("architecture")),
    "holds a Completion network": lambda path: nets.save_network(
        nets.Completion("flow"), nets.CompletionArchitecture(), path
    ),
    "holds sttn, not blend": lambda path: nets.save_network(
        nets.build(design("paper-mini", network="sttn")), design("paper-mini", network="sttn"), path
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_checkpoint_is_refused_with_its_cause(tmp_path, cause):
    path = tmp_path / "model.safetensors"
    nets.save_network(nets.build(design("tiny")), design("tiny"), path)
    DAMAGE[cause](path)
    with pytest.raises(dl.InputError, match=cause):
        dl.inpaint_file(pan(2), tmp_path / "out", nadir=20, method="blend", checkpoint=path)
    assert not (tmp_path / "out").exists()
