import pytest
import torch
from helpers import flow_error, panorama, rotation_flow

from daovi_lab import motion, scenes, sphere

SIZE = (152, 304)


def holes_at_the_hard_places(count):
    return (sphere.cap(SIZE, 20) | sphere.cap(SIZE, 15, 180, 0)).expand(count, -1, -1)


@pytest.mark.parametrize("turn", [{"yaw": 0}, {"yaw": 0.3}, {"yaw": 12}, {"pitch": 5}, {"roll": -7}])
def test_a_turning_camera_is_followed_everywhere_and_through_the_holes(turn):
    rotation, sharp = sphere.rotation_matrix(**turn), panorama(912)
    frames = sphere.resize(torch.stack([sharp, sphere.rotate(sharp, rotation.T)]), SIZE)
    found = motion.estimate_motion(frames, holes_at_the_hard_places(2))
    for flow, sign in ((found.forward[0], 1), (found.backward[0], -1)):
        error = flow_error(sphere.resize(flow, SIZE), rotation_flow(SIZE, **{k: sign * v for k, v in turn.items()}))
        assert error.mean() < 0.12
        assert error[holes_at_the_hard_places(1)[0]].mean() < 0.15


def test_parallax_is_completed_inside_the_holes():
    scene = scenes.make_scene(1, "walk", "forest")
    views = [scenes.render(scene, t / 30, sphere.Equirectangular(SIZE)) for t in range(3)]
    holes, truth = holes_at_the_hard_places(3), views[1].flow(views[2].time, clean=True)
    flow = sphere.resize(motion.estimate_motion(torch.stack([v.clean.image for v in views]), holes).forward[1], SIZE)
    error, standing_still = flow_error(flow, truth), flow_error(0 * flow, truth)
    assert error[~holes[0]].median() < 0.1
    assert error[holes[0]].mean() < standing_still[holes[0]].mean() / 5


def test_nothing_under_a_hole_reaches_the_estimator_or_the_flow(walk):
    frames, holes, calls = walk.frames[:3], walk.holes[:3], []

    def spy(first, second):
        calls.append(float(first.double().sum() + second.double().sum()))
        return motion.dis(first, second)

    plain, noisy = (
        motion.estimate_motion(torch.where(holes[:, None], paint, frames), holes, spy)
        for paint in (0, torch.rand_like(frames))
    )
    assert sorted(calls[: len(calls) // 2]) == sorted(calls[len(calls) // 2 :]) != []
    assert torch.equal(plain.forward, noisy.forward)
    assert torch.equal(plain.backward, noisy.backward)


def test_a_cut_is_unlike_and_a_move_is_not():
    forest, city, none = panorama(304), panorama(304, "city"), torch.zeros(2, *SIZE, dtype=torch.bool)
    assert motion.measure(torch.stack([forest, forest.roll(9, -1)]), none, motion.dis)[0].correlation > 0.9
    assert motion.measure(torch.stack([forest, city]), none, motion.dis)[0].correlation < 0.3


@pytest.mark.parametrize("hidden", [False, True])
def test_frames_that_show_nothing_give_no_motion(hidden):
    found = motion.estimate_motion(torch.full((2, 3, 32, 64), 0.5), torch.full((2, 32, 64), hidden))
    assert found.forward.abs().max() < 1e-3
