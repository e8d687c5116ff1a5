"""How GFCIP's result, the flow and the reference frames reach the network."""

import pytest
import torch
from helpers import pan, rotation_flow, shaken

import daovi_lab as dl
from daovi_lab import inpaint, inpainting, masks, media, motion, nets

SIZE = (32, 64)
MINI = nets.ARCHITECTURES["paper-mini"]


def turning(count):
    """A clip whose picture moves left by one feature pixel a frame, its holes, and its exact flow."""
    left = motion.from_pixels(torch.tensor([-4.0, 0.0]).view(2, 1, 1).expand(2, *SIZE))
    right = motion.from_pixels(torch.tensor([4.0, 0.0]).view(2, 1, 1).expand(2, *SIZE))
    flows = motion.Motion(*(flow.expand(count - 1, 3, *SIZE).clone() for flow in (left, right)))
    return media.to_tensor(pan(count, 64, 4)), masks.random_masks(count, SIZE, 1), flows


@pytest.mark.parametrize("geodesic", [True, False])
def test_odafp_gets_each_flow_in_feature_pixels_and_valid_where_it_is_consistent(geodesic):
    frames, holes, flows = turning(3)
    flows.backward[1] = rotation_flow(SIZE, yaw=90)  # so the second pair disagrees
    design = MINI.model_copy(update={"geodesic": geodesic, "epsilon": 2})
    inputs = inpainting.prepare_inputs(design, frames, holes, flows)
    to_next, to_previous = (field[0, :, :, 4, 8] for field in (inputs.to_next, inputs.to_previous))
    assert torch.allclose(to_next, torch.tensor([[-1.0, 0, 1], [-1, 0, 0], [0, 0, 0]]), atol=0.05)
    assert torch.allclose(to_previous[:2], torch.tensor([[0.0, 0, 0], [1, 0, 1]]), atol=0.05) and to_previous[2, 2] == 0


def test_the_network_hands_odafp_the_flows_in_their_order():
    network, given = nets.build(MINI), []
    network.odafp.register_forward_pre_hook(lambda _, arguments: given.extend(arguments))
    inputs = inpainting.prepare_inputs(MINI, *turning(3))
    network(inputs)
    assert torch.equal(given[2], inputs.to_next) and torch.equal(given[3], inputs.to_previous)


def test_an_untrained_network_gives_gfcips_result_and_keeps_what_was_visible():
    frames, holes, flows = turning(6)
    result, first_stage = (
        inpainting.daovi(nets.build(MINI), frames, holes, flows),
        inpainting.gfcip(frames, holes, flows),
    )
    reached = ~first_stage.unfilled[:, None].expand_as(frames)
    assert torch.equal(result.unfilled.bool(), first_stage.unfilled)
    assert torch.allclose(result.frames[reached], frames[reached], atol=1e-3) and reached[:, 0][holes].any()


def test_a_reference_frame_changes_a_frame_far_from_it():
    network = shaken(nets.build(MINI.model_copy(update={"gfcip": False})), 0.02).eval()
    frames, holes, flows = turning(12)

    def first_frame(darkened):
        changed = frames.clone()
        changed[darkened] = 0
        return inpainting.daovi(network, changed, holes, flows, targets=range(1)).frames

    assert not torch.equal(first_frame(10), first_frame([])) and torch.equal(first_frame(9), first_frame([]))


def test_the_paper_preset_takes_propainters_frames_at_test_time():
    design, passes = nets.ARCHITECTURES["paper"], []

    class Recorder(nets.Inpainter):
        def forward(self, inputs, local):
            passes.append((inputs.frames[0, :, 0, 0, 0].int().tolist(), local))
            return nets.Painted(inputs.frames)

    numbered = torch.arange(100.0).view(1, 100, 1, 1, 1)
    inpainting.paint(Recorder(design), nets.Inputs(numbered, numbered[:, :, 0] > 0, *[numbered] * 4), range(100))
    times, local = passes[3]
    assert times[:local] == list(range(30, 51)) and sorted(times[local:]) == [0, 10, 20, 60, 70, 80, 90]


def test_the_method_daovi_runs_gfcip(tmp_path, monkeypatch):
    nets.save_network(nets.build(MINI), MINI, tmp_path / "net.safetensors")
    monkeypatch.setitem(inpainting.daovi.__wrapped__.__globals__, "gfcip", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dl.inpaint(pan(3, 64), nadir=30, method="daovi", checkpoint=tmp_path / "net.safetensors")


def test_with_a_steady_fill_an_untrained_network_gives_just_what_gfcip_does(walk, tmp_path):
    frames, holes = media.to_frames(walk.frames[:6]), walk.holes[:6].numpy()
    expected = inpaint(frames, holes, method="gfcip").after.astype(int)
    for steady in (True, False):
        design = nets.ARCHITECTURES["daovi"].model_copy(update={"steady_fill": steady, "transformer": False})
        nets.save_network(nets.build(design), design, path := tmp_path / f"{steady}.safetensors")
        assert (abs(inpaint(frames, holes, checkpoint=path).after - expected).max() <= 1) == steady
