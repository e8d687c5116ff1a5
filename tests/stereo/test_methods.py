"""The sweep, and the methods on it."""

import math
from dataclasses import replace
from itertools import product
from random import Random

import pytest
import torch
from helpers import shaken
from rigging import room
from safetensors.torch import save_file

from daovi_lab import InputError, motion, nets, scenes, sphere, stereo, training
from daovi_lab.nets.stereo import matching, recurrent, sweepnet
from daovi_lab.stereo.indexed import IndexedSweep
from daovi_lab.stereo.pair_task import draw_pair, generate_pair

BAND = sphere.Window.around(320)


def network(preset, **changes):
    return nets.build(training.choose(preset, model=changes).model).eval()


def test_the_sweep_reads_each_camera_where_it_would_see_the_point():
    rig = room().rig
    compasses = [sphere.turn(sphere.rays(c.lens), c.rotation).movedim(-1, 0) for c in rig.cameras]
    views, inverse = stereo.Views(rig, BAND), torch.tensor([0, 0.4, 1.2])
    sweep = views.sweep(inverse, stride=2)
    due = sphere.normalise(BAND.directions(2) - inverse.view(-1, 1, 1, 1) * rig.positions.view(4, 1, 1, 1, 3))
    seen = sweep.seen[:, 0] > 0
    assert (sweep(views(compasses)[:, :3]).movedim(1, -1) - due)[seen].abs().max() < 0.012
    off_axis = sphere.geodesic_distance(due, torch.stack([c.rotation[:, 2] for c in rig.cameras]).view(4, 1, 1, 1, 3))
    assert seen[:, :2][off_axis[:, :2] < math.radians(107)].all()
    assert not seen[off_axis > math.radians(110.1)].any()
    assert torch.allclose(sweep.place.norm(dim=1)[seen], off_axis[seen] / math.radians(110), atol=0.015)


def test_an_indexed_sweep_reads_what_the_sweep_reads_even_beyond_the_views():
    grid, features = 2.4 * torch.rand(2, 4, 3, 5, 6, 2) - 1.2, torch.rand(2, 4, 8, 7, 9)
    sweep = sphere.Sweep(grid, torch.empty(0), torch.empty(0))
    assert torch.allclose(IndexedSweep.for_views(sweep, (7, 9))(features), sweep(features), atol=1e-5)


def test_at_each_pixels_own_depth_the_sweep_reads_where_the_camera_would_see_that_point():
    rig = room().rig
    compasses = [sphere.turn(sphere.rays(c.lens), c.rotation).movedim(-1, 0) for c in rig.cameras]
    views, nearness = stereo.Views(rig, BAND), torch.rand(1, *BAND.size, generator=torch.Generator().manual_seed(0))
    sweep = sphere.Sweep(*(part[None] for part in views.sweep(torch.linspace(0, 1.2, 24), stride=2)))
    read = sweep.at(views(compasses)[None], nearness)[0].movedim(1, -1)
    due = sphere.normalise(BAND.directions() - 1.2 * nearness[..., None] * rig.positions.view(4, 1, 1, 3))
    errors = (read[..., :3] - due)[read[..., 3] > 0.999].abs()
    assert errors.mean() < 0.1 * math.tau / BAND.width  # a tenth of a pixel


def test_the_outline_stage_lowers_the_error_and_invents_no_depth():
    method, truth = stereo.load_method(), room().truth[BAND.slices] * room().rig.min_depth
    chart = stereo.Chart(room().rig, BAND, method)
    with torch.no_grad():
        given = chart.views(room().images), chart.sweep
        before, after = method.iterations(*given)[-1][0], method(*given)[0]
    assert stereo.scores(after, truth, 1)["mae"] < 0.97 * stereo.scores(before, truth, 1)["mae"]
    assert after.min() >= before.min() - 1e-6
    assert after.max() <= 1.1 * before.max()


def test_semi_global_matching_is_the_recurrence_along_eight_paths_that_cross_the_seam():
    costs, (count, height, width) = torch.rand(1, 4, 3, 5), (4, 3, 5)
    apart = (torch.arange(count) - torch.arange(count)[:, None]).abs()
    penalty = torch.tensor([0, 0.1, 0.5, 0.5])[apart]

    def path(y, x, dy, dx):
        if not 0 <= y - dy < height or (not dy and not -width <= (x - dx if dx > 0 else width - 2 - x) < width):
            return costs[0, :, y, x % width]
        before = path(y - dy, x - dx, dy, dx)
        return costs[0, :, y, x % width] + (before + penalty).amin(1) - before.min()

    found = sweepnet.semi_global(costs, 0.1, 0.5)[0]
    for y, x in product(range(height), range(width)):
        due = sum(path(y, x, dy, dx) for dy, dx in product((-1, 0, 1), repeat=2) if dy or dx)
        assert torch.allclose(found[:, y, x], due, atol=1e-5)


def test_the_lowest_cost_is_found_between_spheres():
    due = torch.tensor([[[0.0, 2.3, 4.5, 7.0]]])
    assert torch.allclose(matching.lowest((torch.arange(8.0).view(1, 8, 1, 1) - due) ** 2), due)


@pytest.mark.parametrize("rows", [1, 32])
def test_the_pyramid_of_a_ramp_gives_the_places_that_it_looks_at(rows):
    ramp = torch.arange(32.0) + 100 * torch.arange(rows)[:, None]
    place = torch.tensor([15.3, 16.6])[: 1 + (rows > 1)].view(1, -1, 1, 1)
    found = recurrent.Pyramid(ramp.view(1, 1, 1, rows, 32), 1)(place).view(4, -1, 3)
    down = torch.tensor([[-100.0], [0], [100]]) if rows > 1 else 0
    for level in range(4):
        due = 15.3 + 1660 * (rows > 1) + 2**level * (torch.tensor([-1.0, 0, 1]) + down)
        assert torch.allclose(found[level], due, atol=0.01)


def test_convex_upsampling_takes_the_chosen_neighbour_across_the_seam():
    field, logits = torch.rand(1, 2, 3, 4), torch.zeros(1, 9, 4, 3, 4)
    logits[:, 4, :3], logits[:, 5, 3] = 50, 50
    upsampled = recurrent.upsample_convexly(field, logits.flatten(1, 2), wraps=True)
    assert torch.allclose(upsampled[..., ::2, 1::2], field)
    assert torch.allclose(upsampled[..., 1::2, 1::2], field.roll(-1, -1))


@pytest.mark.parametrize("preset", ["sweepnet", "omnimvs", "romnistereo", "romnistereo-quick", None])
def test_no_method_knows_where_the_seam_is(preset):
    method = shaken(network(preset, spheres=16), 0.02) if preset else stereo.PlainSweep()
    chart = stereo.Chart(room().rig, BAND, method)
    views, (grid, seen, place) = chart.views(room().images), chart.sweep
    if preset == "sweepnet":  # its paths are tested above
        method.forward = lambda *inputs: method.costs(*inputs)[:, 5]
    with torch.no_grad():
        found = method(views, chart.sweep)
        rolled = sphere.Sweep(grid.roll(32, -2), seen.roll(32, -1), place.roll(32, -1))
        again = method(views, rolled).roll(-32 * method.stride, -1)
    assert found.shape == (1, *BAND.size)
    assert found.std() > 1e-4
    assert ((found - again).abs() > 0.002 * found.std()).float().mean() < 0.01


@pytest.mark.parametrize(
    "changes", [{}, {"grid_embedding": False}, {"adaptive_weighting": False}, {"channels": 64, "outlines": True}]
)
def test_a_camera_that_sees_nothing_has_no_share_and_every_weight_has_a_gradient(changes):
    method = network("romnistereo", spheres=8, iterations=2, **changes)
    chart = stereo.Chart(room().rig, sphere.Window.around(160), method)
    views, (front, _, back, _) = chart.views(room().images), chart.sweep.seen[0, :, 0] > 0
    shares = method.match(views, chart.sweep).shares[0, 0]
    assert (shares[front & ~back] == 1).all()
    assert (shares[back & ~front] == 0).all()
    assert (len(shares[front & back].unique()) > 2) == changes.get("adaptive_weighting", True)
    sum(method.loss(views, chart.sweep, torch.rand(1, 40, 160)).values()).backward()
    assert all(weight.grad.abs().max() > 0 for weight in method.parameters())


@pytest.mark.parametrize("name", ["sweepnet", "omnimvs", "romnistereo"])
def test_a_papers_preset_has_the_deep_encoder_and_only_the_papers_loss(name):
    method = network(f"{name}-paper", channels=4, spheres=16)
    chart = stereo.Chart(room().rig, sphere.Window.around(160, 18, 36), method)
    terms = method.loss(chart.views(room().images), chart.sweep, torch.rand(1, 16, 32))
    assert "choice" not in terms
    assert all(term.isfinite() for term in terms.values())
    assert sum(isinstance(part, matching.Residual) for part in method.modules()) == 8


def test_the_metrics_are_the_slides():
    truth = torch.tensor([[0.5, 0.5, 0.5, 0.5, 2.1, math.nan]])
    found = truth + torch.tensor([0, 2, -4, 6, 50, 50]) * 192 / 100 / 191 / 0.5
    due = {"over_1": 75, "over_3": 50, "over_5": 25, "mae": 3, "rms": 14**0.5}
    assert stereo.scores(found, truth, 0.5) == pytest.approx(due, 1e-4)


@pytest.mark.parametrize(("name", "most"), [("romnistereo", 0.5), ("sweep", 1.5)])
def test_depth_is_metric_on_the_whole_sphere(name, most):
    rig, truth = room().rig, room().truth
    found = stereo.DepthFinder(rig, stereo.load_method(name), 320)(room().images)
    assert found.isfinite().all()
    for rows in (slice(0, 30), slice(30, 130), slice(130, 160)):
        assert stereo.index_error(found[rows], truth[rows], rig.min_depth).nanmedian() < most


def test_a_frame_follows_the_last_in_fewer_updates_unless_that_shows_another_scene():
    method, updates = stereo.load_method(), []
    method.refiner.step.register_forward_hook(lambda *_: updates.append(1))
    chart, truth = stereo.Chart(room().rig, BAND, method), room().truth[BAND.slices]
    alone = chart(room().images)
    followed = chart(room().images, alone)
    assert len(updates) == method.refiner.iterations + method.further_iterations
    errors = [stereo.scores(found, truth, room().rig.min_depth)["mae"] for found in (alone, followed)]
    assert errors[1] < 1.4 * errors[0]
    after_a_cut = chart(room().images, alone.roll(100, -1).flip(0))
    assert (after_a_cut - alone).abs().mean() < 1e-4


@pytest.mark.parametrize("rectified", [False, True])
def test_a_drawn_pair_has_the_flow_between_its_two_crops(tmp_path, rectified):
    pictures = torch.zeros(2, 3, 64, 96, dtype=torch.uint8)
    pictures[0, :, 32, 48] = pictures[1, :, 32, 45] = 255
    flow = torch.tensor([-3.0, 0]).view(2, 1, 1).repeat(1, 64, 96)
    save_file({"pictures": pictures, "flow": flow}, tmp_path / "pair")
    pairs = [draw_pair(tmp_path / "pair", Random(seed), rectified=rectified) for seed in range(12)]
    for first, second, flow in pairs:
        assert torch.equal((second[0].nonzero() - first[0].nonzero())[0].flip(0).float(), flow[:, 0, 0])
    assert min(pair.flow[0].min() for pair in pairs) < -6
    assert any(pair.flow[1].any() for pair in pairs) != rectified


def test_the_order_of_the_cameras_does_not_matter():
    rig, images = room().rig, room().images
    order = [0, 2, 1, 3]
    shuffled = replace(rig, cameras=tuple(rig.cameras[index] for index in order))
    found = stereo.Chart(shuffled, BAND, stereo.load_method())([images[index] for index in order])
    assert torch.equal(found, stereo.Chart(rig, BAND, stereo.load_method())(images))


def test_other_rigs_get_the_plain_sweep_and_no_depth_where_only_one_camera_sees():
    pair = replace(room().rig, cameras=room().rig.cameras[:2])
    found = stereo.DepthFinder(pair, stereo.load_method(rig=pair), 160)(room().images[:2])
    assert found[40, 100].isfinite()
    assert found[40, [20, 60, 140]].isnan().all()
    with pytest.raises(InputError, match="four cameras in two opposite pairs"):
        stereo.DepthFinder(pair, stereo.load_method("romnistereo"), 160)


def test_stitching_with_depth_gives_the_view_from_the_centre_whatever_the_exposures():
    rig, scene = room().rig, scenes.cluttered_scene(4, nearest=room().rig.min_depth)
    due = 0.7 * scenes.render(scene, 0, sphere.Equirectangular((160, 320))).seen.image
    images = [0.7 * gain * image for gain, image in zip((1.25, 0.8, 1, 1), room().images, strict=True)]
    ours, flat = (stereo.stitch(rig, images, depth, 320) for depth in (room().truth, torch.zeros(8, 16)))
    assert sphere.ws_psnr(ours, due) > max(32, sphere.ws_psnr(flat, due) + 6)


def test_a_knocked_camera_is_named_and_put_back():
    true, images = room(480).rig, room(480).images
    assert stereo.check(true, images).fits
    checked = stereo.check(true.knocked(3, 2, -3, 1), images)
    assert checked.moved == ["cam3"]
    for ours, theirs in zip(checked.refined.cameras, true.cameras, strict=True):
        assert sphere.geodesic_distance(ours.rotation.T, theirs.rotation.T).max() < math.radians(0.2)


def test_refining_never_turns_the_whole_rig():
    # With the positions a little off, the matches are fitted best by turning every camera alike, by 10°.
    true = stereo.make_rig(0.047, 320)
    images = stereo.record(scenes.cluttered_scene(4, nearest=1), true, width=160).images
    turn = sphere.rotation_matrix(-4, 3, -9)
    rig = replace(true, cameras=tuple(replace(camera, position=turn @ camera.position) for camera in true.cameras))
    checked = stereo.check(rig.knocked(1, 2, 2), images)
    assert "cam1" in checked.moved
    for ours, theirs in zip(checked.refined.cameras, true.cameras, strict=True):
        assert sphere.geodesic_distance(ours.rotation.T, theirs.rotation.T).max() < math.radians(0.3)


def test_swapped_or_blank_frames_are_not_confirmed():
    rig, (a, b, c, d) = room(480).rig, room(480).images
    assert "folders in order" in stereo.check(rig, [a, c, b, d]).hopeless
    assert "too few corners" in stereo.check(rig, [a * 0] * 4).hopeless


@pytest.mark.parametrize("name", ["raft", "raft-stereo"])
def test_the_shipped_pair_networks_find_most_of_the_motion(name):
    pair, found = generate_pair(10**9, rectified=name != "raft"), nets.load_network(nets.SHIPPED.with_stem(name))
    flows = torch.cat(found.iterations(pair.first[None, :, :125, :190], pair.second[None, :, :125, :190]))
    due = pair.flow[: found.dimensions, :125, :190]
    errors = (flows - due).norm(dim=1).mean((1, 2))
    assert errors[-1] < min(due.norm(dim=0).mean() / 2, errors[0])
    assert name == "raft" or pair.flow[1].abs().max() < 0.01


def test_our_raft_is_a_flow_estimator_and_other_networks_are_not():
    first = scenes.load_panorama("forest")[None, :, 100:400, :600]
    flow = motion.find_estimator("raft-mini")(first, first.roll((2, -5), (2, 3)))
    assert flow[0].flatten(1).median(1).values.tolist() == pytest.approx([-5, 2], abs=0.7)
    with pytest.raises(InputError, match="estimates no flow"):
        motion.find_estimator(nets.SHIPPED)
