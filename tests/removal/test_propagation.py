import pytest
import torch
from helpers import flow_error, panorama, rotation_flow

from daovi_lab import media, motion, sphere
from daovi_lab.inpainting import gfcip
from daovi_lab.removal.chains import Shot, trace
from daovi_lab.removal.drift import correct_drift
from daovi_lab.removal.fill import SteadyFill, interpolate_along_edges
from daovi_lab.removal.frames import RowCrop
from daovi_lab.removal.propagate import DriftCorrection, Propagated, propagate

SIZE = (96, 192)
COLUMN = 360 / 192


def turning_shot(count, columns, believed=None, radius=12):
    """The true frames of a steady pan, and a shot of it whose flow says `believed` columns a frame."""
    sharp = panorama(960)
    frames = torch.stack([sphere.resize(sharp.roll(round(5 * columns * t), -1), SIZE) for t in range(count)])
    holes = sphere.cap(SIZE, radius, 180, 10).expand(count, -1, -1)
    yaw = COLUMN * (columns if believed is None else believed)
    flows = motion.Motion(*(rotation_flow(SIZE, yaw=sign * yaw).expand(count - 1, -1, -1, -1) for sign in (1, -1)))
    return frames, Shot(sphere.fill_smoothly(frames, ~holes[:, None]), holes, flows)


def pixels_of(masks):
    return [mask.flatten().nonzero()[:, 0] for mask in masks]


@pytest.mark.parametrize("reach", [3, 20])
def test_a_chain_ends_at_the_first_frame_within_reach_that_shows_its_spot(reach):
    frames, shot = turning_shot(12, 1)
    for sign, sources in zip((-1, 1), trace(shot, pixels_of(shot.holes), reach)[4], strict=True):
        expected = torch.zeros(SIZE, dtype=torch.long)
        for steps in reversed(range(1, min(reach, 7 if sign > 0 else 4) + 1)):
            expected[~shot.holes[0].roll(-sign * steps, -1)] = sign * steps
        assert torch.equal(sources.frames_away, expected.flatten()[sources.pixels])
        found = sources.frames_away != 0
        torch.testing.assert_close(
            sources.colours[:, found], frames[4].flatten(1)[:, sources.pixels[found]], atol=2e-3, rtol=0
        )


def test_sampling_once_is_sharper_than_sampling_at_every_frame():
    frames, shot = turning_shot(24, 0.6)
    once = propagate(shot, range(12, 13), reach=24)[0]
    every_frame = gfcip(shot.frames, shot.holes, shot.motion)
    both = shot.holes[12] & (once.known == 1) & ~every_frame.unfilled[12]
    scores = [sphere.ws_psnr(image, frames[12], where=both) for image in (once.image, every_frame.frames[12])]
    assert scores[0] > scores[1] + 5


def test_drift_is_measured_and_taken_out():
    _, shot = turning_shot(16, 1, believed=0.9)
    corrected = correct_drift(shot, trace(shot, pixels_of(sphere.grow(shot.holes, 4)), 16))
    inside = sphere.cap(SIZE, 9, 180, 10)
    for flow, sign in ((corrected.forward[8], 1), (corrected.backward[8], -1)):
        assert flow_error(flow, rotation_flow(SIZE, yaw=sign * COLUMN))[inside].mean() < 0.05 * COLUMN


def test_drift_that_is_measured_in_some_frames_is_taken_out_of_those_between():
    frames, shot = turning_shot(16, 1, believed=0.9)
    uncorrected, everywhere, sparsely = (
        sphere.ws_psnr(propagate(shot, range(9, 10), 16, drift=drift)[0].image, frames[9], where=shot.holes[9])
        for drift in (DriftCorrection(passes=0), DriftCorrection(), DriftCorrection(stride=4, refill=True))
    )
    assert sparsely > max(uncorrected + 3, everywhere - 1)


def test_the_side_whose_flow_is_inconsistent_counts_for_less():
    _, shot = turning_shot(17, 1, radius=7)
    backward = shot.motion.backward.clone()
    backward[8:] = rotation_flow(SIZE, yaw=-2 * COLUMN)
    fair, inconsistent = (
        propagate(Shot(shot.frames, shot.holes, flows), range(8, 9), 16)[0].layers[1][1].mean()
        for flows in (shot.motion, motion.Motion(shot.motion.forward, backward))
    )
    assert fair == pytest.approx(0.5, abs=0.05)
    assert inconsistent < 0.25


def test_a_change_of_light_is_levelled_out():
    frames, shot = turning_shot(9, 3)
    light = torch.zeros(9, 1, 1, 1).index_fill(0, torch.tensor(4), 0.1)
    frame = propagate(Shot(shot.frames + light, shot.holes, shot.motion), range(4, 5), 8)[0]
    assert (frame.image - frames[4])[:, shot.holes[4]].mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(("longitude", "latitude"), [(0, 0), (180, 0), (0, -90)])
def test_the_smooth_fill_continues_a_straight_edge_anywhere(longitude, latitude):
    normal = sphere.rotation_matrix(longitude, latitude, 25)[:, 0]
    image = (sphere.dot(sphere.pixel_directions(SIZE), normal) * 40).sigmoid().expand(3, -1, -1)
    hole = sphere.cap(SIZE, 20, longitude, latitude)
    filled, smooth = interpolate_along_edges(image * ~hole, ~hole), sphere.fill_smoothly(image, ~hole[None])
    assert torch.equal(filled[:, ~hole], image[:, ~hole])
    assert sphere.ws_psnr(filled, image, where=hole) > sphere.ws_psnr(smooth, image, where=hole) + 8


def test_the_smooth_fill_copes_with_almost_nothing_known():
    known = sphere.cap((32, 64), 8, 30, 20)
    torch.testing.assert_close(
        interpolate_along_edges(0.3 * known.expand(3, -1, -1), known), torch.full((3, 32, 64), 0.3)
    )


def test_the_fill_is_steady_under_noise_and_follows_the_light():
    hole, picture, still = sphere.cap(SIZE, 20, 0, 0), panorama(192), torch.zeros(3, *SIZE)
    frames = [Propagated((picture + 0.05 * torch.randn(3, *SIZE)) * ~hole, (~hole).float()) for _ in range(8)]
    fill = SteadyFill()
    steady = torch.stack([fill.finish(frame, still if t else None) for t, frame in enumerate(frames)])[..., hole]
    separate = torch.stack([SteadyFill().finish(frame, None) for frame in frames])[..., hole]
    assert steady.diff(dim=0).abs().mean() < separate.diff(dim=0).abs().mean() / 3
    brighter = fill.finish(Propagated(frames[-1].image + 0.2, frames[-1].known), still)[..., hole]
    assert (brighter - steady[-1]).mean() == pytest.approx(0.2, abs=0.02)


def test_reading_stored_frames_agrees_with_the_plain_sampler():
    frame = media.to_frames(panorama(192))
    places = torch.rand(3000, 2) * torch.tensor([192, 93]) + torch.tensor([-0.5, 1])
    expected = sphere.sample(media.to_tensor(frame), sphere.pixel_to_direction(places, SIZE), "bicubic").clamp(0, 1)
    torch.testing.assert_close(
        media.to_tensor(RowCrop(frame, 0, len(frame)).read(*places.T[:, None].contiguous().numpy()))[:, 0],
        expected,
        atol=0.02,
        rtol=0,
    )
