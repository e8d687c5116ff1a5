"""Exercises that check themselves. The right answers come from the package or brute force, not from the solutions."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise, product
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import masks, motion, scenes, sphere
from .._support.errors import InputError
from ..experiments.intervals import Interval
from ..experiments.metrics import decibels
from ..masks import Recipe
from ..nets.stereo import omnimvs
from ..removal import Result, inpaint
from . import network_checks  # noqa: F401 (importing it registers its judges)
from .verdicts import JUDGES, SIZE, Answer, Verdict, Wrong, expect, judge, noise, of_kind, require, turning


class _Unsolved(Exception):
    pass


def check(answer: Callable[..., Any]) -> Verdict:
    """Try a reader's function, which is known by its name. Nothing that it does stops the notebook."""
    name = getattr(answer, "__name__", None)
    if name not in JUDGES:
        raise InputError(f"no exercise is called {name!r}: keep the function's name, and pass it without calling it")

    def attempt(*arguments: Any) -> Any:
        try:
            result = answer(*deepcopy(arguments))  # it may write to them
        except Exception as error:
            raise Wrong(f"it raised {type(error).__name__}: {error}") from None
        if result is None or result is ...:
            raise _Unsolved
        return result

    try:
        JUDGES[name](attempt)
    except _Unsolved:
        return Verdict("○ Not yet", f"make {name} return an answer, and run this cell again.")
    except Wrong as fault:
        return Verdict("✗ Not quite", f"{fault}.")
    return Verdict("✓ Right", f"{name} passes every case.")


@judge
def remove_tripod(answer: Answer) -> None:
    seen = scenes.render(scenes.make_scene(5, "stand", "sunset"), 0, sphere.Equirectangular((96, 192))).seen
    holes, tripod = of_kind(answer(seen.image[None]), Result).holes, (seen.things == 0).numpy()
    require(holes.shape[1:] == tripod.shape, "it should work on the frames that it is given")
    require(holes[0][tripod].all(), "the tripod's feet stick out of the hole")
    require(masks.coverage(holes[0]) < 0.064, "the hole is much larger than the tripod")


@judge
def changed_pixels(answer: Answer) -> None:
    result = inpaint(noise(2, 3, *SIZE), nadir=40, method="telea")
    result.after[:], marks = result.before, np.zeros_like(result.holes)
    for mark, change in (((0, 20, 3), (1, 1, 1)), ((1, 22, 9), (0, 0, 1)), ((1, 2, 5), (128, 0, 128))):
        result.after[mark] ^= np.array(change, np.uint8)
        marks[mark] = True
        expect(answer(result), marks, f"where {np.count_nonzero(change)} of a pixel's three channels changed")


@judge
def to_lonlat(answer: Answer) -> None:
    for place, situation in (((0.5, 0.0), "on the equator"), ((0.5, 0.7), "above it"), ((-2.5, -0.3), "behind")):
        lonlat = torch.tensor(place)
        expect(answer(sphere.lonlat_to_direction(lonlat)), lonlat, f"for a point {situation}")
    expect(answer(sphere.pixel_directions(SIZE)), sphere.pixel_to_lonlat(sphere.pixel_grid(SIZE), SIZE), "for a grid")


@judge
def turn_right(answer: Answer) -> None:
    image = noise(3, *SIZE)
    for degrees in (180, 90, -30):
        turned = sphere.rotate(image, sphere.rotation_matrix(degrees), "nearest")
        expect(answer(image, degrees), turned, f"for {degrees}°")


@judge
def pad_one(answer: Answer) -> None:
    image = noise(3, *SIZE)
    padded, right = of_kind(answer(image), Tensor), sphere.pad(image, 1)
    require(padded.shape == right.shape, f"the shape should be {tuple(right.shape)}, not {tuple(padded.shape)}")
    expect(padded[:, 1:-1], right[:, 1:-1], "across the seam")
    expect(padded, right, "past a pole")


@judge
def cap_share(answer: Answer) -> None:
    for degrees in (90, 25, 60, 180):
        expect(answer(degrees), masks.coverage(sphere.cap((720, 8), degrees).numpy()), f"for {degrees}°", 1e-3)


@judge
def sphere_mean(answer: Answer) -> None:
    expect(answer(torch.full((3, *SIZE), 0.5)), [0.5] * 3, "for a flat grey picture")
    squares = sphere.pixel_directions((180, 360)).square().movedim(-1, 0)
    expect(answer(squares), [1 / 3] * 3, "for the squares of each direction's x, y and z", 1e-3)


@judge
def hole_ws_psnr(answer: Answer) -> None:
    truth = noise(3, *SIZE)
    image = truth + 0.2 * noise(3, *SIZE, seed=1) * torch.linspace(0, 1, SIZE[0])[:, None]
    for hole, situation in (
        (torch.ones(SIZE, dtype=torch.bool), "everything"),
        (sphere.cap(SIZE, 50, 0, -60), "a cap"),
    ):
        expect(
            answer(image, truth, hole), sphere.ws_psnr(image, truth, where=hole), f"if the hole is {situation}", 0.01
        )


@judge
def short_way(answer: Answer) -> None:
    for start, end, step in ((10.0, 13.5, 3.5), (10.0, 4.0, -6.0), (303.0, 1.0, 2.0), (0.5, 301.0, -3.5)):
        expect(answer(torch.tensor([start]), torch.tensor([end]), 304), [step], f"from column {start:g} to {end:g}")


@judge
def chain(answer: Answer) -> None:
    first, second = turning(yaw=30), turning(pitch=25)
    both = motion.then_turn(first, sphere.rotation_matrix(pitch=25))
    expect(answer(first, torch.zeros_like(first)), first, "when the second flow is still", 0.01)
    expect(answer(first, second), both, "for a turn and then a tilt", 0.01)


@judge
def best_rotation(answer: Answer) -> None:
    start, rotation = sphere.normalise(noise(40, 3) - 0.3), sphere.rotation_matrix(40, 20, -10)
    expect(answer(start, sphere.turn(start, rotation)), rotation, "for directions that only turn", 1e-3)
    end = sphere.normalise(sphere.turn(start, rotation) + 0.3 * noise(40, 3, seed=1))
    expect(answer(start, end), sphere.fit_rotation(start, end, torch.ones(40)), "with noise", 1e-3)


@judge
def haversine(answer: Answer) -> None:
    for start, end, tolerance in (
        ((0, 0), (90, 0), 1e-4),
        ((170, 70), (-120, 50), 1e-4),
        ((20, 30), (20.01, 30), 3e-6),
    ):
        a, b = (torch.tensor([place], dtype=torch.float32).deg2rad() for place in (start, end))
        angle = sphere.geodesic_distance(*(sphere.lonlat_to_direction(each.double()) for each in (a, b)))
        expect(answer(a, b), angle, f"for the angle in radians from {start}° to {end}°", tolerance)


@judge
def columns_allowed(answer: Answer) -> None:
    for epsilon, latitude, width in ((0.4, 0, 304), (0.4, 60, 304), (0.2, -80, 3840)):
        ends = sphere.lonlat_to_direction(torch.tensor([[0, latitude], [360 / width, latitude]]).double().deg2rad())
        columns = epsilon / sphere.geodesic_distance(*ends).rad2deg()
        expect(answer(epsilon, latitude, width), columns, f"at latitude {latitude}°, {width} wide", 0.01)


@judge
def sweep_forward(answer: Answer) -> None:
    frames = torch.stack([noise(3, *SIZE).roll(t, -1) for t in range(4)])
    holes = sphere.cap(SIZE, 30, 0, 0).repeat(4, 1, 1)
    flows = motion.Motion(turning(yaw=7.5).expand(3, -1, -1, -1), turning(yaw=-7.5).expand(3, -1, -1, -1))
    left = of_kind(answer(frames * ~holes[:, None], holes, flows), Tensor)
    require(left.shape == holes.shape, f"the shape should be {tuple(holes.shape)}, not {tuple(left.shape)}")
    # The scene slides one column a frame, so a pixel stays unfilled only if its spot was hidden all along.
    for t in range(4):
        right = torch.stack([holes[t - back].roll(back, -1) for back in range(t + 1)]).all(0)
        require(
            torch.equal(left[t], right), f"frame {t} should have {right.sum()} unfilled pixels, not {left[t].sum()}"
        )


@judge
def blur_after(answer: Answer) -> None:
    for shift, steps in ((0.5, 1), (0.5, 16), (0.2, 9), (2.3, 10), (3.0, 12)):
        columns = torch.arange(200.0)
        spot = (columns == 100).double().numpy()
        for _ in range(steps):
            spot = np.interp(columns - shift, columns, spot)
        spread = np.cov(columns, aweights=spot, ddof=0) ** 0.5
        expect(answer(shift, steps), spread, f"for {steps} shifts of {shift:g} pixels", 1e-3)


@judge
def ring(answer: Answer) -> None:
    for inner, outer in ((10, 30), (40, 46)):
        hole = of_kind(answer(inner, outer), Recipe).masks((90, 180), 1)[0]
        require(not (hole & sphere.cap((90, 180), inner)).any(), "the middle should be left as it is")
        right = sphere.cap((90, 180), outer) & ~sphere.cap((90, 180), inner)
        require(torch.equal(hole, right), f"the hole should be all that lies {inner}° to {outer}° from the nadir")


@judge
def long_way_round(answer: Answer) -> None:
    holes = of_kind(answer(), Recipe).masks((90, 180), 31)
    for frame in (0, 30, 15, 5, 25):
        right = sphere.cap((90, 180), 10, 10 * frame - 150, 0)
        require((holes[frame] ^ right).sum() < 12, f"in frame {frame} the cap should be at {10 * frame - 150}°")


@judge
def overlap(answer: Answer) -> None:
    for a, b, situation in ((30, 30, "equal caps"), (30, 60, "a cap within another, at the nadir")):
        small, large = sphere.cap((90, 180), a), sphere.cap((90, 180), b)
        expect(answer(small, large), masks.coverage(small.numpy()) / masks.coverage(large.numpy()), f"for {situation}")
    expect(answer(sphere.cap((90, 180), 90), sphere.cap((90, 180), 90, 0, 0)), 1 / 3, "for two crossed halves")


@judge
def averaging_gap(answer: Answer) -> None:
    for errors in ([25.0, 25.0], [1.0, 100.0], [3.0, 40.0, 700.0]):
        gap = np.mean([decibels(error) for error in errors]) - decibels(float(np.mean(errors)))
        expect(answer(torch.tensor(errors)), gap, f"for the errors {errors}")


@judge
def paired_margin(answer: Answer) -> None:
    first = 20 + 15 * noise(8)
    second = first + noise(8, seed=1)
    expect(answer(first, second, 2.3646), Interval.of((first - second).tolist()).margin, "for eight clips", 1e-3)


@judge
def seed_margin(answer: Answer) -> None:
    paired = noise(3, 8) + noise(3, 1, seed=1)
    right = Interval.of(row.mean().item() for row in paired).margin
    expect(answer(paired, 4.3027), right, "for three seeds and eight clips", 1e-3)


@judge
def seeds_needed(answer: Answer) -> None:
    for effect, spread in ((0.12, 0.13), (0.5, 0.3), (0.05, 0.21)):
        enough = next(count for count in range(1, 1000) if 2 * spread / math.sqrt(count) <= effect)
        expect(answer(effect, spread), enough, f"for an effect of {effect} and a spread of {spread}")


@judge
def cap_for(answer: Answer) -> None:
    for reach, height in ((0.4, 1.0), (0.5, 0.6)):
        angle = sphere.geodesic_distance(torch.tensor([reach, height, 0]), torch.tensor([0.0, 1, 0])).rad2deg()
        expect(answer(reach, height), angle, f"for feet at {reach} m and a lens at {height} m", 0.01)


@judge
def flicker_ratio(answer: Answer) -> None:
    hole = sphere.cap(SIZE, 40).numpy()
    steps = np.where(hole, 6, 2)[..., None].repeat(3, -1)
    frames = np.stack([100 + steps * (t % 2) for t in range(5)]).astype(np.uint8)
    expect(answer(frames, hole), 3, "when the hole goes up and down by 6 levels and the rest by 2")


@judge
def parallax(answer: Answer) -> None:
    for baseline, distance in ((0.3, 2.0), (0.85, 0.9)):
        rays = torch.tensor([[baseline / 2, 0, distance], [-baseline / 2, 0, distance]])
        angle = sphere.geodesic_distance(*rays).rad2deg()
        expect(answer(baseline, distance), angle, f"for cameras {baseline} m apart and {distance} m away", 0.01)


@judge
def equidistant_pixel(answer: Answer) -> None:
    directions = sphere.normalise(noise(20, 3) - 0.5)
    right = sphere.KannalaBrandt((1, 1), (120, 120), (0, 0)).project(directions)
    expect(answer(directions, 120), right, "for directions in front of the lens and behind it", 0.01)


@judge
def parabola_shift(answer: Answer) -> None:
    for lowest in (0.3, -0.45):
        costs = [2 + 3 * (step - lowest) ** 2 for step in (-1, 0, 1)]
        expect(answer(*costs), lowest, "for the costs {:.2f}, {:.2f} and {:.2f}".format(*costs))


@judge
def soft_argmin(answer: Answer) -> None:
    costs = 6 * noise(9, 2, 3)
    expect(answer(costs), 8 * omnimvs.soft_argmin(costs[None])[0], "for nine spheres")


@judge
def blend_opposites(answer: Answer) -> None:
    front, back, logit = noise(4, 5), noise(4, 5, seed=1), 4 * noise(5, seed=2) - 2
    expect(answer(front, back, logit), torch.lerp(back, front, logit.sigmoid()), "for four channels of five cells")


@judge
def heading(answer: Answer) -> None:
    points = sphere.normalise(noise(30, 3) - 0.4) * (1 + 8 * noise(30, 1, seed=1))
    for place in ((20.0, 0.0), (-160.0, 0.0), (100.0, 35.0), (-80.0, -35.0)):
        path = sphere.lonlat_to_direction(torch.tensor(place).deg2rad())
        views = sphere.normalise(points), sphere.normalise(points - 0.3 * path)
        expect(answer(*views), path, "for a step towards longitude {:g}° and latitude {:g}°".format(*place), 0.01)


@judge
def best_threshold(answer: Answer) -> None:
    error, area = (12 * noise(*SIZE)).round() / 10, sphere.area_weights(SIZE[0])
    for good, situation in (
        (error + 0.4 * noise(*SIZE, seed=1) < 0.8, "when good vectors mostly have small errors"),
        (error < torch.where(area > 0.75, 0.35, 0.85), "when the poles favour another threshold than the equator"),
        (error >= 0, "when every vector is good"),
        (error < 0, "when none is"),
    ):
        result = answer(error, good)
        require(isinstance(result, Real) or (isinstance(result, Tensor) and not result.ndim), "it should be a number")
        require(not math.isnan(result), f"{situation}, it gives NaN")
        tried = torch.tensor([float(result), *np.arange(-0.05, 1.3, 0.1)]).float()
        mistakes = (((error < tried[:, None, None]) != good) * area).sum((1, 2)) / (area.sum() * SIZE[1])
        complaint = f"{situation}, it is wrong on {mistakes[0]:.1%} of the sphere, and {mistakes.min():.1%} is possible"
        require(mistakes[0] <= mistakes.min() + 1e-5, complaint)


@judge
def nearest_source(answer: Answer) -> None:
    columns = [0, 1, 3, 2, 5, 7]  # how far the scene has slid in each frame
    holes = torch.stack([sphere.cap(SIZE, 35, longitude, 0) for longitude in (0, -20, 10, 0, 30, 15)])
    yaws = [7.5 * (later - earlier) for earlier, later in pairwise(columns)]
    flows = motion.Motion(*(torch.stack([turning(yaw=way * yaw) for yaw in yaws]) for way in (1, -1)))
    for t in (2, 0, 5):
        right = torch.zeros(SIZE)
        for k in sorted(range(6), key=lambda k: (-abs(k - t), k)):  # the nearest frame has the last word
            right[~holes[k].roll(columns[t] - columns[k], -1)] = k - t
        expect(answer(holes, flows, t), right, f"for frame {t} of 6")


@judge
def triangulate(answer: Answer) -> None:
    origins, point = noise(4, 3) - 0.5, torch.tensor([1.0, -0.5, 2.0])
    expect(answer(origins[:2], sphere.normalise(point - origins[:2])), point, "for two rays that meet", 0.01)
    rays = sphere.normalise(point - origins + 0.6 * noise(4, 3, seed=1))
    crosses = torch.linalg.cross(rays[:, None], torch.eye(3)[None]).mT.flatten(0, 1)  # times x, each ray × x
    right = torch.linalg.lstsq(crosses, torch.linalg.cross(rays, origins).flatten()).solution
    expect(answer(origins, rays), right, "for four rays that miss each other", 0.01)


@judge
def path_costs(answer: Answer) -> None:
    for start, p1, p2 in ((0, 0.1, 0.5), (4, 0.2, 0.35)):
        costs = noise(5, 4, seed=start).square()
        costs[:, 0] = 2 * (torch.arange(5) != start)  # a path that wrapped round from this end would win
        right = torch.full_like(costs, math.inf)
        for path in (path for length in range(1, 5) for path in product(range(5), repeat=length)):
            penalties = sum((0, p1, p2)[min(abs(a - b), 2)] for a, b in pairwise(path))
            end = path[-1], len(path) - 1
            right[end] = right[end].minimum(costs[path, range(len(path))].sum() + penalties)
        expect(answer(costs, p1, p2), right, f"for the penalties {p1} and {p2}")
