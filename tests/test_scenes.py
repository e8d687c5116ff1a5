from dataclasses import dataclass, replace

import pytest
import torch

from daovi_lab import InputError, motion, scenes, sphere
from daovi_lab.scenes.things import Solid, Thing

CAMERA = sphere.Equirectangular((96, 192))


def test_a_seed_fixes_the_scene():
    first, again, other = (scenes.render(scenes.make_scene(seed), 0.5, CAMERA).seen.image for seed in (3, 3, 4))
    assert torch.equal(first, again)
    assert (first - other).abs().mean() > 0.05


def test_depth_of_the_ground_a_ball_a_rod_and_a_box():
    solids = (
        Solid((0.5, 0, 0.5), (1, 1, 1), 0, True),
        Solid((0.3, 1, 0.3), (1, 1, 1), 0, True),
        Solid((1, 1, 0.25), (1, 1, 1), 0),
    )
    centres = torch.tensor([[0, -1.5, 3], [4, -1.5, 0], [0, -1.5, -5]])
    thing = Thing("three", solids, lambda _: (torch.eye(3).expand(3, 3, 3), centres))
    for yaw, pitch, depth in [(0, 0, 2.5), (90, 0, 3.7), (180, 0, 4.75), (-90, -30, 3), (0, 60, torch.inf)]:
        pose = (sphere.rotation_matrix(yaw, pitch), torch.tensor([0, -1.5, 0]))
        scene = replace(scenes.make_scene(0), things=(thing,), camera_pose=lambda _, pose=pose: pose)
        assert scenes.render(scene, 0, sphere.Pinhole((5, 5), 10)).seen.depth[2, 2].item() == pytest.approx(
            depth, abs=1e-3
        )


@pytest.mark.parametrize("gait", scenes.GAITS)
def test_exact_flow_carries_one_view_onto_the_next(gait):
    scene = scenes.make_scene(2, gait, seconds=1)
    now, then = (scenes.render(scene, time, sphere.Equirectangular((240, 480))) for time in (0.4, 0.47))
    for clean, first, second in ((False, now.seen, then.seen), (True, now.clean, then.clean)):
        there, back = now.flow(then.time, clean=clean), then.flow(now.time, clean=clean)
        moved = there.norm(dim=0) > 0.005
        assert motion.geodesic_error(there, back)[moved].median() < 0.05
        error, unwarped = (
            (image - first.image).abs()[:, moved].mean() for image in (motion.warp(second.image, there), second.image)
        )
        assert error < 0.7 * unwarped


def test_a_standing_camera_sees_flow_only_on_things_that_move():
    view = scenes.render(scenes.make_scene(2, "stand"), 2.0, CAMERA)
    moved = view.flow(2.1).norm(dim=0) > 1e-4
    names = {
        view.scene.things[index].name if index >= 0 else "background" for index in view.seen.things[moved].tolist()
    }
    assert "passer-by" in names
    assert names <= {"passer-by", "person", "ball"}


def test_the_hole_covers_exactly_what_the_clean_layer_lacks():
    view = scenes.render(scenes.make_scene(5), 2.0, CAMERA)
    unwanted = torch.tensor([index for index, thing in enumerate(view.scene.things) if thing.unwanted])
    assert set(unwanted.tolist()) <= set(view.seen.things.unique().tolist())
    assert not torch.isin(view.clean.things, unwanted).any()
    assert view.hole[torch.isin(view.seen.things, unwanted)].all()
    assert torch.equal(view.seen.image[:, ~view.hole], view.clean.image[:, ~view.hole])
    assert (view.seen.image != view.clean.image).any(0)[view.hole].float().mean() > 0.99


@dataclass
class Fisheye:
    size = (64, 64)

    def unproject(self, pixel):
        x, y = ((pixel - 31.5) / 32 * 1.5).unbind(-1)
        angle = torch.hypot(x, y)
        return sphere.vectors(x * torch.sinc(angle / torch.pi), y * torch.sinc(angle / torch.pi), angle.cos())


@pytest.mark.parametrize("camera", [sphere.Pinhole((48, 64), 100), Fisheye()])
def test_any_camera_sees_the_same_world(camera):
    scene = scenes.make_scene(1)
    whole, view = scenes.render(scene, 1, sphere.Equirectangular((160, 320))), scenes.render(scene, 1, camera)
    nearness = sphere.sample(1 / whole.seen.depth[None], sphere.rays(camera))[0]
    assert (nearness - 1 / view.seen.depth).abs().median() < 1e-3
    assert (sphere.sample(whole.seen.image, sphere.rays(camera)) - view.seen.image).abs().median() < 0.03


def test_the_panoramas_are_few_and_credited():
    folder = scenes.PANORAMAS["sunset"].parent
    assert sum(path.stat().st_size for path in folder.iterdir()) < 2_000_000
    assert "CC0" in (folder / "CREDITS.md").read_text(encoding="utf-8")


def test_an_unknown_gait_lists_the_known():
    with pytest.raises(InputError, match="stand, walk, shake, drive"):
        scenes.make_scene(gait="fly")
