"""The sphere's functions, and depth from a rig."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import py360convert

from daovi_lab import media, scenes, sphere, stereo

from .timing import Row, command, timed

VIEW = (1024, 1024)


def geometry(_: Path, __: Namespace) -> Iterator[Row]:
    """Geometry. A view is 1024×1024, of 90°, at an angle that neither library has seen before. A cube's size
    is new to both too."""
    yaws, picture = count(), media.to_frames(scenes.load_panorama("forest"))
    frame = cv2.resize(picture, (3840, 1920))
    frames, tensor = np.stack([np.roll(frame, shift, 1) for shift in range(100)]), media.to_tensor(frame)

    def theirs(*each: media.Frame) -> None:
        yaw = next(yaws)
        for one in each:
            py360convert.e2p(one, 90, yaw, 20, VIEW)

    def ours(view: Callable[..., object], given: object) -> float:
        return timed(lambda: view(given, VIEW, 90, next(yaws), 20), 9)

    unit = timed(partial(theirs, frame), 9)
    yield Row("`stored_view` of a 4K frame", ours(sphere.stored_view, frame), unit, "py360convert")
    yield Row("`to_perspective` of it as a tensor", ours(sphere.to_perspective, tensor), unit, "py360convert")
    unit = timed(partial(theirs, *frames), 3)
    yield Row("`stored_view` of 100 such frames", ours(sphere.stored_view, frames), unit, "py360convert")
    size, side = (1920, 3840), 960
    # Each size is new to py360convert, since it keeps the tables of one that it has seen.
    sides, widths = count(side + 1), count(size[1], 8)
    unit = timed(lambda: py360convert.e2c(frame, next(sides)), 3)
    yield Row("`to_cube` at 4K", timed(partial(sphere.to_cube, tensor, side), 3), unit, "py360convert")
    faces, their_faces = sphere.to_cube(tensor, side), py360convert.e2c(frame, side)
    unit = timed(lambda: py360convert.c2e(their_faces, size[0], next(widths)), 3)
    yield Row("`from_cube` at 4K", timed(partial(sphere.from_cube, faces, size), 3), unit, "py360convert")


def rigs(folder: Path, _: Namespace) -> Iterator[Row]:
    """Rig depth. Four cameras of 800 pixels, and depth 640 wide. A frame is the depth within 45° of the horizon, once
    the rig's tables are built. The command does five frames of the whole sphere, and stitches them."""
    rig = stereo.make_rig(0.3, 800)
    capture = stereo.record(scenes.cluttered_scene(7, nearest=rig.min_depth), rig)
    images, unit = capture.images, 0.0
    for name in ("sweep", "sweepnet", "omnimvs", "romnistereo"):
        finder = stereo.DepthFinder(rig, stereo.load_method(name), band=45)
        previous = finder(images)
        seconds = timed(partial(finder, images), 3)
        unit = unit or seconds
        yield Row(f"`{name}`, a frame", seconds, unit, "the plain sweep")
    further = timed(partial(finder, images, previous), 3)
    yield Row("`romnistereo`, a frame from the previous one", further, seconds, "a frame by itself")
    stereo.write_rig(folder / "rig", [capture] * 5)
    unit = 0.0
    for name in ("sweep", "omnimvs", "romnistereo"):
        seconds, peak = command("depth", folder / "rig", "-o", folder / name, "--method", name)
        unit = unit or seconds
        yield Row(f"`{name}`, command", seconds, unit, "that with the plain sweep", peak)
