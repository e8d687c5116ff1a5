import numpy as np
import pytest
import torch
from helpers import pan, save_frames, shaken
from hypothesis import given
from hypothesis import strategies as st

import daovi_lab as dl
from daovi_lab import masks, motion, nets, scenes, sphere
from daovi_lab.motion.depth_sources import FACE_FOV, join_faces

SIZE = (32, 64)


def room(rays):
    """The inverse depth of the walls of a box."""
    return (rays / torch.tensor([2.0, 1.5, 4.0])).abs().amax(-1)


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(-0.3, 0.3))
def test_ego_motion_and_depth_follow_from_exact_flow(yaw, pitch, turn):
    rays, heading = sphere.pixel_directions(SIZE), sphere.rotation_matrix(yaw, pitch)[:, 2]
    moved = sphere.turn(rays / room(rays)[..., None] - 0.03 * heading, sphere.rotation_matrix(roll=turn))
    flow = motion.flow_to(moved)[None]
    ego = motion.fit_ego_motion(flow, torch.ones(1, *SIZE))
    assert ego.moving.all() and sphere.geodesic_distance(ego.heading[0], heading).rad2deg() < 1.5
    pull, weight = ego.depth_equations(motion.lucas_kanade.with_prior(torch.zeros(1, 9, *SIZE), 1.0, flow))[0]
    assert (pull / weight / 0.03 / room(rays) - 1)[weight > 0.2].abs().max() < 0.08


def coarse_flow_of(gait, holes=None):
    scene = scenes.make_scene(4, gait, "courtyard", seconds=0.3)
    frames = scenes.film(scene, 5, 256).clean
    holes = torch.zeros(5, 128, 256, dtype=torch.bool) if holes is None else holes
    pairs = [motion.measure(frames[t : t + 2], holes[t : t + 2], motion.dis) for t in range(4)]
    flows = motion.complete(pairs)
    return scene, motion.CoarseFlow.of(pairs, flows), flows


def test_a_moving_camera_gives_depth_inside_the_holes_too():
    holes = masks.random_masks(5, (128, 256), 2)
    scene, coarse, flows = coarse_flow_of("drive", holes)
    nearness, known = motion.complete_depth(motion.depth_from_motion(coarse), flows.forward)[2]
    true = sphere.resize(1 / scenes.render(scene, 2 / 30, sphere.Equirectangular((128, 256))).clean.depth, SIZE)
    pair = torch.stack([nearness, motion.to_nearness(true, torch.ones(SIZE))[0]])
    assert known.all() and torch.corrcoef(pair[:, sphere.resize(holes[2], SIZE) > 0.9])[0, 1] > 0.8


def test_a_camera_that_stands_among_moving_people_says_unknown():
    _, coarse, flows = coarse_flow_of("stand")
    assert not motion.complete_depth(motion.depth_from_motion(coarse), flows.forward).any()


def test_completion_networks_start_as_interpolation_and_change_only_the_holes():
    _, coarse, flows = coarse_flow_of("walk", masks.random_masks(5, (128, 256), 2))
    measured = motion.depth_from_motion(coarse)
    plain = motion.complete_depth(measured, flows.forward)
    assert torch.allclose(motion.complete_depth(measured, flows.forward, nets.Completion("depth")), plain, atol=1e-5)
    assert not torch.allclose(motion.complete_depth(measured, flows.forward, shaken(nets.Completion("depth"))), plain)

    same = motion.refine_motion(flows, coarse, nets.Completion("flow"))
    assert torch.allclose(same.forward, flows.forward, atol=1e-5) and torch.allclose(
        same.backward, flows.backward, atol=1e-5
    )
    change = (motion.refine_motion(flows, coarse, shaken(nets.Completion("flow"))).forward - flows.forward).abs()
    hidden = sphere.resize(coarse.hidden, (64, 128)).expand_as(change)
    assert change[hidden == 0].max() < 1e-5 and change[hidden == 1].max() > 1e-3


def test_cube_faces_of_any_scale_and_shift_join_into_one_depth():
    rays = sphere.rays(sphere.Pinhole((64, 64), FACE_FOV))
    faces = torch.stack([room(sphere.turn(rays, sphere.rotation_matrix(*aim))) for aim in sphere.CUBE_FACES.values()])
    faces = faces / rays[..., 2] * (0.5 + 3 * torch.rand(6, 1, 1)) + 0.3 * torch.rand(6, 1, 1)
    joined, true = join_faces(faces[:, None], SIZE), room(sphere.pixel_directions(SIZE))
    assert torch.corrcoef(torch.stack([joined.flatten(), true.flatten()]))[0, 1] > 0.99


@pytest.fixture
def job(tmp_path):
    """Runs a network that depends strongly on depth."""
    design = nets.ARCHITECTURES["tiny"]
    nets.save_network(shaken(nets.build(design)), design, tmp_path / "net.safetensors")
    frames, hole = pan(3), sphere.cap((64, 128), 30, 0, 0).numpy()

    def run(depth, paint=0):
        painted = np.where(hole[..., None], np.uint8(paint), frames)
        return dl.inpaint(painted, hole, grow=0, checkpoint=tmp_path / "net.safetensors", depth=depth).after

    return run, hole


def test_a_folder_of_maps_is_used_at_any_scale_but_not_under_the_mask(tmp_path, job):
    run, hole = job
    inverse = room(sphere.pixel_directions((64, 128))).numpy()
    inverse[:3] = np.nan
    plain = run(save_frames([inverse] * 3, tmp_path / "plain", "{}.tiff"))
    spoilt = np.where(hole, np.float32(50), 4 * inverse)
    assert np.array_equal(plain, run(save_frames([spoilt] * 3, tmp_path / "spoilt", "{}.tiff")))
    assert not np.array_equal(plain, run("none"))


@pytest.mark.parametrize("size", [(64, 128), (25, 50), (200, 400)])
def test_no_value_under_the_hole_reaches_the_measurement_at_any_size(size):
    hole, inverse = sphere.cap((64, 128), 30, 0, 0).numpy(), torch.ones(size)
    inverse[sphere.cap(size, 28, 0, 0)] = 1000
    nearness, weight = motion.measure_depth(lambda *_: inverse, 0, torch.zeros(3, 64, 128), hole, (16, 32))
    assert torch.allclose(nearness[weight > 0], torch.tensor(0.5)) and weight[8, 16] == 0


def test_bad_depth_is_refused_with_its_cause(tmp_path, job):
    run, _ = job
    with pytest.raises(dl.InputError, match="2 depth maps for 3 frames"):
        run(save_frames([np.zeros((8, 16), np.uint8)] * 2, tmp_path / "few"))
    with pytest.raises(dl.InputError, match="in colour"):
        run(save_frames(pan(3), tmp_path / "colour"))
    with pytest.raises(dl.InputError, match="there is no folder"):
        run("motoin")


def test_a_depth_anything_model_loads_and_sees_nothing_under_the_mask(tmp_path, job):
    """The real class and loader, with small random weights."""
    transformers = pytest.importorskip("transformers")
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        head_hidden_size=4,
    )
    model = shaken(transformers.DepthAnythingForDepthEstimation(config))
    model.head.conv3.bias.data += 1
    model.save_pretrained(tmp_path / "model")
    run, _ = job
    result = run(tmp_path / "model")
    assert np.array_equal(result, run(tmp_path / "model", paint=255)) and not np.array_equal(result, run("none"))
    (tmp_path / "model" / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(dl.InputError, match="cannot load the depth model"):
        run(tmp_path / "model")
