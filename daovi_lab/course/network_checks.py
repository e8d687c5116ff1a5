"""What the exercises of lessons 07 to 08 must do. The answers come from the package, autograd or brute force."""

from itertools import count, product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import motion, nets, sphere
from ..training import losses
from .verdicts import SIZE, Answer, expect, judge, noise, of_kind, require, turning


@judge
def mix_branches(answer: Answer) -> None:
    branches = noise(4, 5, 3, 6)
    expect(answer(branches, torch.zeros(4, 5)), branches.mean(0), "with equal logits")
    favourites = torch.tensor([2, 0, 3, 3, 1])
    logits = 30.0 * (torch.arange(4)[:, None] == favourites)
    expect(answer(branches, logits), branches[favourites, range(5)], "when each channel prefers one branch")


@judge
def one_output(answer: Answer) -> None:
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        layer, features, offsets = nets.DeformableConv(4), noise(1, 4, *SIZE), 4 * noise(1, 1, 9, 2, *SIZE) - 2
        places = layer.places(offsets)[0, 0, :, 10, 20]
        for modulation, situation in ((torch.ones(1, 1, 9, *SIZE), "of 1"), (noise(1, 1, 9, *SIZE), "that varies")):
            right = layer(features, offsets, modulation)[0, :, 10, 20] - layer.kernel.get_parameter("bias")
            given = (features[0], places, modulation[0, 0, :, 10, 20], layer.kernel.weight.detach().flatten(2))
            expect(answer(*given), right, f"with a modulation {situation}")


@judge
def hole_l1(answer: Answer) -> None:
    truth, holes = noise(2, 3, *SIZE), torch.stack([sphere.cap(SIZE, 50), sphere.cap(SIZE, 20, 0, 0)])
    expect(answer(truth + 0.1, truth, holes), 0.1, "when every value is 0.1 too bright")
    result = truth + (noise(2, 3, *SIZE, seed=1) - 0.5) * torch.linspace(0, 1, SIZE[0])[:, None]
    expect(answer(result, truth, holes), losses.l1(result[None], truth[None], holes[None])[0] / 2, "for uneven errors")


@judge
def mirror_flow(answer: Answer) -> None:
    for degrees, situation in (({"yaw": 10.0}, "a turn"), ({"pitch": 3.0, "roll": 2.0}, "a tilt and a lean")):
        mirrored = {axis: angle if axis == "pitch" else -angle for axis, angle in degrees.items()}
        flow, right = (motion.to_pixels(turning(**each)) for each in (degrees, mirrored))
        expect(answer(flow), right, f"for {situation}", 0.01)


@judge
def read_slope(answer: Answer) -> None:
    image = noise(*SIZE)
    for x, y, situation in (
        (10.5, 7.5, "midway between four pixels"),
        (20.2, 11.9, "at x = 20.2, y = 11.9"),
        (47.3, 5.6, "past the last column"),
        (-0.7, 14.2, "before the first column"),
    ):
        with torch.enable_grad():
            place = torch.tensor([[x, y]], requires_grad=True)
            sphere.sample(image[None], sphere.pixel_to_direction(place, SIZE)).sum().backward()
        assert place.grad is not None
        expect(answer(image, x, y), place.grad[0], situation, 1e-3)


@judge
def masked_attention(answer: Answer) -> None:
    q, k, v = 4 * noise(5, 8) - 2, 4 * noise(7, 8, seed=1) - 2, noise(7, 3, seed=2)
    some = noise(5, 7, seed=3) < 0.5
    some[:, 0] = True
    for allowed, situation in ((torch.ones_like(some), "when every key is allowed"), (some, "when only some are")):
        expect(answer(q, k, v, allowed), F.scaled_dot_product_attention(q, k, v, allowed), situation)
    right = F.scaled_dot_product_attention(q, k, v, some)
    some[2], right[2] = False, 0
    expect(answer(q, k, v, some), right, "when one query may use no key")


@judge
def merge_attention(answer: Answer) -> None:
    values = noise(9, 3)
    for shift, situation in ((0, "for small scores"), (200, "for scores near 200")):
        scores = 6 * noise(5, 9, seed=1) + shift
        parts = [(scores[:, keys].softmax(1) @ values[keys], scores[:, keys].logsumexp(1)) for keys in _TWO_PARTS]
        expect(answer(*parts[0], *parts[1]), scores.softmax(1) @ values, situation, 1e-3)


_TWO_PARTS = (slice(0, 3), slice(3, None))


@judge
def receptive_field(answer: Answer) -> None:
    for layers in ([(1, 1)] * 3, [(2, 1), (1, 1)], [(1, 4), (1, 1)], [(2, 1), (1, 1), (2, 1), (1, 2), (1, 1)]):
        # Each input lights one pixel. Those that reach the first output are within its field.
        signal = torch.eye(100)[:, None]
        for stride, dilation in layers:
            signal = F.conv1d(signal, torch.ones(1, 1, 3), stride=stride, dilation=dilation)
        expect(answer(layers), signal[:, 0, 0].nonzero().max() + 1, f"for the layers {layers}")


@judge
def join_passes(answer: Answer) -> None:
    for firsts, length, frames in (([0], 3, 3), ([0, 2], 4, 6), ([0, 2, 3], 5, 8)):
        passes, right = noise(len(firsts), length, 3, 2, 4), []
        for t in range(frames):
            covering = [
                (clip, t - first) for clip, first in zip(passes, firsts, strict=True) if 0 <= t - first < length
            ]
            votes = [clip[i] for clip, i in covering for _ in range(min(i + 1, length - i))]
            right.append(torch.stack(votes).mean(0))
        expect(answer(passes, firsts), torch.stack(right), f"for passes of {length} frames that begin at {firsts}")


@judge
def pad_flow(answer: Answer) -> None:
    flow = noise(2, *SIZE) - 0.5
    padded, right = of_kind(answer(flow), Tensor), sphere.pad(flow, 1, pixel_flow=True)
    require(padded.shape == right.shape, f"the shape should be {tuple(right.shape)}, not {tuple(padded.shape)}")
    expect(padded[:, 1:-1], right[:, 1:-1], "on the panorama and across the seam")
    expect(padded[0], right[0], "for the part across, past a pole")
    expect(padded[1], right[1], "for the part down, past a pole")


@judge
def flow_from_depth(answer: Answer) -> None:
    directions, inverse_depth = sphere.pixel_directions(SIZE), 0.2 + noise(*SIZE)
    for move, radius in (((0.0, 0.0, 1.0), 0), ((0.6, -0.3, 0.5), 50)):
        # The scene's points, seen after a very small move, give the rate at which their directions change.
        points = directions.double() / inverse_depth[..., None]
        moved = F.normalize(points - 1e-6 * torch.tensor(move), dim=-1)
        flow = ((moved - F.normalize(points, dim=-1)) / 1e-6).float()
        hole = sphere.cap(SIZE, radius, 30, 10)
        given = (flow * ~hole[..., None], inverse_depth, directions, hole)
        expect(answer(*given), flow, f"with a hole of {radius}°", 1e-3)


@judge
def matched_width(answer: Answer) -> None:
    def parameters(*parts: nn.Module) -> int:
        return sum(weight.numel() for part in parts for weight in part.parameters())

    with torch.device("meta"):
        for channels in (8, 16, 48):
            budget = parameters(nets.ACDConv(channels))
            pairs = ((width, nn.Conv2d(channels, width, 3), nn.Conv2d(width, channels, 3)) for width in count(1))
            right = next(width for width, *layers in pairs if parameters(*layers) >= budget)
            with torch.device("cpu"):
                expect(answer(channels), right, f"for {channels} channels")


@judge
def tangent_taps(answer: Answer) -> None:
    size = (90, 180)
    for x, y, situation in ((90, 44, "on the equator"), (40, 12, "at 65° north"), (179, 60, "at the seam")):
        here = torch.tensor([x, y]).float()
        camera = sphere.rotation_matrix(*sphere.pixel_to_lonlat(here, size).rad2deg())
        rays = torch.tensor([[0.05 * across, 0.05 * down, 1] for down, across in product((-1, 0, 1), repeat=2)])
        steps = sphere.direction_to_pixel(sphere.turn(rays, camera), size) - here
        steps[:, 0] = (steps[:, 0] + 90) % 180 - 90
        expect(answer(x, y, size, 0.05), steps - rays[:, :2] / 0.05, f"for a pixel {situation}", 0.01)


@judge
def best_guess(answer: Answer) -> None:
    colours = noise(9)
    for chances, situation in (
        (torch.ones(9), "for equal chances"),
        (noise(9, seed=1) ** 3, "for unequal chances"),
        (colours**4, "when bright colours are far more likely"),
        *((chances, "when one colour is almost certain") for chances in torch.eye(9) + 0.01),
    ):
        errors = (colours[:, None] - colours).abs() @ chances
        expect(answer(colours, chances / chances.sum()), colours[errors.argmin()], situation)


@judge
def accumulate_gradient(answer: Answer) -> None:
    inputs, targets = noise(7, 3), noise(7, 1, seed=1)
    with torch.random.fork_rng([]), torch.enable_grad():
        model = nn.Linear(3, 1)
        model.load_state_dict({"weight": noise(1, 3, seed=2), "bias": noise(1, seed=3)})
        (right,) = torch.autograd.grad(F.mse_loss(model(inputs), targets), model.weight)
        for at_once in (7, 1, 3):
            expect(answer(model, inputs, targets, at_once), right, f"for 7 samples, {at_once} at once")
        expect(answer(_Limited(model, 2), inputs, targets, 2), right, "for a model that takes only 2 samples at once")


class _Limited(nn.Linear):
    """A copy of a layer, which runs out of memory above `most` samples."""

    def __init__(self, layer: nn.Linear, most: int) -> None:
        super().__init__(layer.in_features, layer.out_features)
        self.load_state_dict(layer.state_dict())
        self.most = most

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > self.most:
            raise MemoryError(f"{len(input)} samples do not fit, and at_once is {self.most}")
        return super().forward(input)
