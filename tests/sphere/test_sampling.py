import numpy as np
import py360convert
import pytest
import torch
from helpers import direction_picture, panorama, rotation_flow
from hypothesis import given
from hypothesis import strategies as st

from daovi_lab import media, motion, sphere

MODES = ["nearest", "bilinear", "bicubic"]


@pytest.mark.parametrize("size", [(32, 64), (31, 62), (36, 64), (32, 65)])
def test_padding_continues_the_sphere(size):
    beyond = sphere.pixel_to_direction(sphere.pixel_grid((size[0] + 6, size[1] + 4)) - torch.tensor([2, 3]), size)
    torch.testing.assert_close(sphere.pad(direction_picture(size), 3, 2), beyond.movedim(-1, 0), atol=1e-3, rtol=0)


def test_a_padded_pixel_flow_leads_to_the_same_places():
    size = (32, 64)
    flow = motion.to_pixels(rotation_flow(size, pitch=4, yaw=3))
    places = sphere.pixel_grid((36, 68)) - 2 + sphere.pad(flow, 2, pixel_flow=True).movedim(0, -1)
    expected = sphere.pad(motion.destinations(motion.from_pixels(flow)).movedim(-1, 0), 2)
    torch.testing.assert_close(sphere.pixel_to_direction(places, size).movedim(-1, 0), expected, atol=1e-5, rtol=0)


def test_padding_keeps_the_type_and_refuses_too_much():
    assert sphere.pad(torch.ones(4, 9, dtype=torch.bool), 1).dtype == torch.bool
    assert sphere.pad(torch.ones(4, 8), 0).shape == (4, 8)
    with pytest.raises(ValueError, match="cannot pad"):
        sphere.pad(torch.ones(4, 8), 5)


@pytest.mark.parametrize("mode", MODES)
def test_sampling_at_pixel_centres_changes_nothing(mode):
    image = torch.rand(2, 3, 16, 32)
    torch.testing.assert_close(sphere.rotate(image, torch.eye(3), mode), image, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("mode", "tolerance"), [("nearest", 0.04), ("bilinear", 1e-3), ("bicubic", 4e-3)])
def test_sampling_is_right_at_the_seam_and_the_poles(mode, tolerance):
    awkward = torch.tensor([[0.0, 1, 0], [0, -1, 0], [0, 0, -1]]).repeat_interleave(200, 0)
    directions = sphere.normalise(awkward + 0.02 * torch.randn(600, 3) * (torch.arange(600) % 200 > 0)[:, None])
    values = sphere.sample(direction_picture((64, 128)), directions, mode)
    torch.testing.assert_close(values.T, directions, atol=tolerance, rtol=0)


@given(st.integers(-64, 64))
def test_a_yaw_of_whole_columns_is_a_roll(columns):
    image = torch.rand(3, 32, 64)
    turned = sphere.rotate(image, sphere.rotation_matrix(yaw=columns * 360 / 64))
    torch.testing.assert_close(turned, image.roll(-columns, -1), atol=1e-4, rtol=0)


def test_each_picture_of_a_batch_can_have_its_own_rotation():
    images, rotations = torch.rand(2, 4, 3, 8, 16), sphere.rotation_matrix(*(90 * torch.randn(3, 2, 4)))
    torch.testing.assert_close(sphere.rotate(images, rotations)[1, 2], sphere.rotate(images[1, 2], rotations[1, 2]))


def test_gradients_match_finite_differences():
    image, angles = (
        torch.rand(1, 6, 12).double().requires_grad_(),
        torch.tensor([170.0, 70, 9]).double().requires_grad_(),
    )
    assert torch.autograd.gradcheck(
        lambda image, angles: sphere.to_perspective(image, (3, 4), 80, *angles), (image, angles)
    )


def test_gradients_are_finite_exactly_at_a_pole():
    pole = torch.tensor([[0.0, 1.0, 0.0]], requires_grad=True)
    sphere.sample(torch.rand(1, 8, 16), pole).sum().backward()
    assert pole.grad.isfinite().all()


def test_autocast_does_not_round_the_geometry():
    image, rotation = torch.rand(1, 152, 304), sphere.rotation_matrix(10, 20, 30)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = sphere.shepard_filter(sphere.resize(sphere.rotate(image, rotation), (38, 76)))
    assert torch.equal(under_autocast, sphere.shepard_filter(sphere.resize(sphere.rotate(image, rotation), (38, 76))))


def test_results_stay_on_the_device_of_their_input():
    """The meta device computes nothing, but fails as a GPU would if a CPU tensor is mixed in."""
    image = torch.empty(2, 3, 16, 32, device="meta")
    flow = motion.from_pixels(image[:, :2])
    results = [
        sphere.rotate(image, sphere.rotation_matrix(5)),
        sphere.from_cube(sphere.to_cube(image, 8), (16, 32)),
        sphere.resize(image, (23, 46)),
        sphere.ws_psnr(image, image),
        sphere.gradients(sphere.soften(image))[0],
        motion.geodesic_error(flow, flow),
        motion.euclidean_consistent(flow, flow),
    ]
    assert {result.device.type for result in results} == {"meta"}


@pytest.mark.parametrize("size", [(16, 32), (21, 42), (64, 128), (75, 150)])
def test_resizing_keeps_every_pixel_in_its_direction(size):
    torch.testing.assert_close(
        sphere.resize(direction_picture((32, 64)), size), direction_picture(size), atol=0.03, rtol=0
    )


@pytest.mark.parametrize(("yaw", "pitch"), [(0, 0), (175, 20), (-60, -85)])
def test_a_perspective_view_agrees_with_py360convert(yaw, pitch):
    image = sphere.soften(panorama(512), 6)
    theirs = py360convert.e2p(image.permute(1, 2, 0).numpy(), (70, 70), yaw, pitch, (128, 128))
    ours = sphere.to_perspective(image, (128, 128), 70, yaw, pitch).permute(1, 2, 0).numpy()
    off_by_two_degrees = sphere.to_perspective(image, (128, 128), 70, yaw, pitch + 2).permute(1, 2, 0).numpy()
    assert np.abs(ours - theirs).mean() < np.abs(off_by_two_degrees - theirs).mean() / 5


def test_a_view_goes_back_where_it_came_from():
    image, aim = direction_picture((90, 180)), {"fov": 60, "yaw": 170, "pitch": 70, "roll": 20}
    laid, covered = sphere.from_perspective(sphere.to_perspective(image, (96, 96), **aim), (90, 180), **aim)
    torch.testing.assert_close(laid, image * covered, atol=0.01, rtol=0)
    solid_angle = (covered * sphere.area_weights(90)).sum() * (np.pi / 90) ** 2
    assert solid_angle == pytest.approx(4 * np.arcsin(np.sin(np.radians(30)) ** 2), rel=0.02)


def test_nothing_behind_a_pinhole_is_in_its_picture():
    pixels = sphere.Pinhole((10, 10)).project(torch.tensor([[0.0, 0, -1], [0.1, 0.1, -1], [-1e-5, 0, -1], [0, 1, 0]]))
    assert ((pixels < -0.5) | (pixels > 9.5)).any(-1).all()


@pytest.mark.parametrize("fov", [90, 100])
def test_cube_faces_and_back(fov):
    image = direction_picture((64, 128))[None]
    faces = sphere.to_cube(image, 65, fov)
    centres = torch.tensor([[0.0, 0, 1], [1, 0, 0], [0, 0, -1], [-1, 0, 0], [0, -1, 0], [0, 1, 0]])
    torch.testing.assert_close(faces[0, :, :, 32, 32], centres, atol=1e-3, rtol=0)
    torch.testing.assert_close(sphere.from_cube(faces, (64, 128), fov), image, atol=0.01, rtol=0)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_large_picture_is_read_without_padding_to_the_same_values(mode, monkeypatch):
    image = torch.rand(2, 3, 256, 512, dtype=torch.float64, requires_grad=True)
    lonlat = (2 * torch.rand(2, 3000, 2).double() - 1) * torch.tensor([torch.pi, torch.pi / 2])
    lonlat[:, :500, 0], lonlat[:, 250:750, 1] = torch.linspace(3.12, 3.141, 500), torch.linspace(-1.57, -1.55, 500)
    answers = []
    for threshold in (0, 10**6):
        monkeypatch.setattr(sphere._shortcuts, "LARGE_PICTURE", threshold)
        values = sphere.sample_lonlat(image, lonlat, mode)
        answers.append((values, *torch.autograd.grad(values.square().sum(), image)))
    torch.testing.assert_close(*answers)


@pytest.mark.parametrize("aim", [(0, 0), (180, 10), (30, 90), (-170, -70)])
def test_a_view_of_stored_frames_is_the_view_of_their_tensors(aim):
    frames = media.to_frames(torch.stack([direction_picture((128, 256)), -direction_picture((128, 256))]) / 2 + 0.5)
    due = media.to_frames(sphere.to_perspective(media.to_tensor(frames), (40, 60), 100, *aim))
    assert abs(sphere.stored_view(frames, (40, 60), 100, *aim) - due.astype(int)).max() <= 2
    assert sphere.stored_view(frames[0, ..., :1], (40, 60)).shape == (40, 60, 1)


@pytest.mark.parametrize(("size", "fov"), [((32, 64), 90), ((15, 31), 90), ((18, 44), 110), ((9, 18), 170)])
def test_a_cube_is_laid_on_the_sphere_as_its_six_flat_views_are(size, fov):
    faces = torch.rand(2, 6, 3, 9, 9)
    angles = sphere.CUBE_FACES.values()
    laid = [sphere.from_perspective(faces[:, k], size, fov, *each) for k, each in enumerate(angles)]
    expected = sum(image for image, _ in laid) / sum(covered for _, covered in laid)[:, None]
    torch.testing.assert_close(sphere.from_cube(faces, size, fov), expected, atol=1e-4, rtol=0)
