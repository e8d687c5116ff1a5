import math

import numpy as np
import pytest
import torch
from helpers import rotation_flow

from daovi_lab import motion, sphere
from daovi_lab.inpainting import gfcip, gfcip_step

SIZE = HEIGHT, WIDTH = (48, 96)


def steady(flow, count):
    return flow.expand(count, -1, -1, -1)


def test_one_step_is_equations_1_to_9_pixel_by_pixel():
    rng, epsilon = np.random.default_rng(0), 3.0
    frame, neighbour = rng.random((2, 3, *SIZE), np.float32)
    hole, neighbour_hole = rng.random((2, *SIZE)) < 0.5
    forward = np.stack([rng.integers(-3, 4, SIZE), rng.integers(-1, 2, SIZE)])
    forward[1, [0, -1]] = 0
    backward = np.stack([rng.integers(-3, 4, SIZE), np.zeros(SIZE)])
    there, back = (motion.from_pixels(torch.tensor(flow, dtype=torch.float32)) for flow in (forward, backward))
    result, met = gfcip_step(*map(torch.from_numpy, (frame, hole, neighbour, neighbour_hole)), there, back, epsilon)

    expected, conditions = frame.copy(), np.zeros((3, *SIZE), bool)
    for y, x in np.ndindex(SIZE):
        u, v = (x + forward[0, y, x]) % WIDTH, y + forward[1, y, x]
        phi = [2 * math.pi * (column + 0.5) / WIDTH - math.pi for column in (x, u + backward[0, v, u])]
        theta = [math.pi * (row + 0.5) / HEIGHT - math.pi / 2 for row in (y, v + backward[1, v, u])]
        cosine = math.cos(theta[0]) * math.cos(theta[1]) * math.cos(phi[0] - phi[1]) + math.sin(theta[0]) * math.sin(
            theta[1]
        )
        conditions[:, y, x] = math.degrees(math.acos(min(cosine, 1))) < epsilon, hole[y, x], not neighbour_hole[v, u]
        if conditions[:, y, x].all():
            expected[:, y, x] = neighbour[:, v, u]
    assert 100 < conditions.all(0).sum() < conditions[1:].all(0).sum() - 100
    np.testing.assert_array_equal(torch.stack([met.c1, met.c2, met.c3]), conditions)
    np.testing.assert_allclose(result, expected, atol=1e-3)


def test_pixels_pass_from_frame_to_frame_across_the_seam():
    picture, step = torch.rand(3, *SIZE), 2 * 360 / WIDTH
    frames = torch.stack([picture.roll(2 * t, -1) for t in range(6)])
    holes = sphere.cap(SIZE, 15, 180, 0).expand(6, -1, -1)
    flows = motion.Motion(steady(rotation_flow(SIZE, yaw=step), 5), steady(rotation_flow(SIZE, yaw=-step), 5))
    result = gfcip(frames, holes, flows)
    assert not result.unfilled.any()
    torch.testing.assert_close(result.frames, frames, atol=1e-3, rtol=0)
    assert list(result.conditions)[3:7] == [(1, 2), (0, 1), (1, 0), (2, 1)]
    assert torch.equal(result.conditions[4, 5].c2, holes[4])


def test_what_no_frame_shows_stays_unfilled_and_black():
    holes, still = sphere.cap(SIZE, 30).expand(3, -1, -1), torch.zeros(2, 3, *SIZE)
    result = gfcip(torch.ones(3, 3, *SIZE), holes, motion.Motion(still, still))
    assert torch.equal(result.unfilled, holes)
    assert torch.equal(result.frames[:, 0] == 0, holes)


@pytest.mark.parametrize(
    ("settings", "equator", "pole"),
    [({}, False, True), ({"epsilon": 4}, True, True), ({"consistency": "euclidean"}, False, False)],
)
def test_the_test_and_its_threshold_decide_what_is_filled(settings, equator, pole):
    holes = torch.stack([torch.ones(SIZE), torch.zeros(SIZE)]).bool()
    one_column_out = motion.Motion(rotation_flow(SIZE, yaw=360 / WIDTH)[None], torch.zeros(1, 3, *SIZE))
    filled = ~gfcip(torch.rand(2, 3, *SIZE), holes, one_column_out, **settings).unfilled[0]
    assert (filled[HEIGHT // 2].all(), filled[0].all()) == (equator, pole)


def test_clips_can_be_batched_and_carry_gradients():
    frames, holes = torch.rand(3, 2, 3, *SIZE, requires_grad=True), torch.rand(3, 2, *SIZE) < 0.3
    flow = rotation_flow(SIZE, pitch=2).expand(2, 2, -1, -1, -1)
    together = gfcip(frames, holes, motion.Motion(flow, -flow))
    alone = gfcip(frames[:, 1], holes[:, 1], motion.Motion(flow[:, 1], -flow[:, 1]))
    torch.testing.assert_close(together.frames[:, 1], alone.frames)
    together.frames.sum().backward()
    assert torch.equal(frames.grad[:, :, 0] == 0, holes)
