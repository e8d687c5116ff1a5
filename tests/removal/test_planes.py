"""Flow completion from the camera's motion and the planes round a hole."""

import math

import pytest
import torch
from helpers import flow_error

from daovi_lab import motion, scenes, sphere
from daovi_lab.motion.lucas_kanade import for_whole_flow, outer, with_prior
from daovi_lab.removal import completion
from daovi_lab.removal.planes import MAX_SHARE, planar_flow, with_planes

SIZE = (38, 76)
RAYS = sphere.pixel_directions(SIZE).movedim(-1, 0)[None]
HOLE = sphere.cap(SIZE, 25, 40, -60)


def along(vector):
    return (RAYS * torch.as_tensor(vector)[:, None, None]).sum(1, keepdim=True)


def travel(heading):
    """The flow at unit depth."""
    return RAYS * along(heading) - torch.as_tensor(heading)[:, None, None]


def equations_of(flow):
    """Equations whose solution is `flow`, outside the hole."""
    return with_prior(torch.zeros(1, 9, *SIZE), 1.0, flow) * ~HOLE


def relative_error(flow, truth):
    return ((flow - truth)[..., HOLE].norm() / truth[..., HOLE].norm()).item()


def through_a_room():
    """The true flow between a floor and a ceiling, and its interpolation across the hole."""
    truth = 0.02 * along([0.0, 1.0, 0.0]).abs() * travel([0.0, 0.0, 1.0])
    return truth, truth.where(~HOLE, sphere.interpolate(truth, (~HOLE)[None, None].float(), power=5))


@pytest.mark.parametrize("seed", range(5))
def test_any_plane_is_continued_from_edges_that_each_show_one_component_of_its_flow(seed):
    plane, heading = sphere.normalise(torch.randn(2, 3, generator=torch.Generator().manual_seed(seed)))
    spin = torch.linalg.cross(0.01 * plane[None, :, None, None], RAYS, dim=1)
    truth = spin + 0.02 * along(plane) * travel(heading)
    east, south = sphere.tangents(SIZE, truth.device)
    angle = math.tau * torch.rand(SIZE, generator=torch.Generator().manual_seed(seed))
    gradient = (east * angle.cos() + south * angle.sin())[None]
    edges = for_whole_flow(torch.cat([outer(gradient, gradient), 0 * gradient], 1), truth) * ~HOLE
    ego = motion.EgoMotion(spin, travel(heading), heading[None], torch.tensor([True]))
    assert relative_error(planar_flow(ego, edges) - spin, truth - spin) < 0.05


def test_the_planes_take_most_of_the_interpolations_error_away():
    truth, interpolated = through_a_room()
    completed = with_planes(interpolated, equations_of(truth), equations_of(truth))
    assert relative_error(completed, truth) < (1.2 - MAX_SHARE) * relative_error(interpolated, truth)


def test_a_camera_that_only_turns_keeps_its_flow():
    flow = torch.linalg.cross(torch.tensor([0.0, 0.01, 0.0])[None, :, None, None], RAYS, dim=1)
    assert with_planes(flow, equations_of(flow), equations_of(flow)).equal(flow)


def test_something_that_crosses_the_cameras_path_keeps_its_own_flow():
    truth, _ = through_a_room()
    truth = truth.where(~sphere.cap(SIZE, 38, 40, -60), 0.02 * travel([1.0, 0.0, 0.0]))
    equations = equations_of(truth)
    rigid = planar_flow(motion.fit_ego_motion(truth, (~HOLE)[None].float()), equations)
    assert relative_error(rigid, truth) > 0.5
    assert relative_error(with_planes(truth, equations, equations), truth) < 0.05


def test_measured_flow_over_a_rendered_floor_is_truer_with_the_planes(monkeypatch):
    size, scene = (152, 304), scenes.make_scene(2, "walk")
    views = [scenes.render(scene, t / 30, sphere.Equirectangular(size)) for t in range(2)]
    hole = sphere.cap(size, 22, 90, -45)
    pairs = [motion.measure(torch.stack([view.clean.image for view in views]), hole.expand(2, -1, -1), motion.dis)]

    def error():
        found = sphere.resize(completion.complete_with_planes(pairs).forward[0], size)
        return flow_error(found, views[0].flow(views[1].time, clean=True))[hole].mean()

    with_them = error()
    monkeypatch.setattr(completion, "with_planes", lambda flow, *_: flow)
    assert with_them < 0.7 * error()
