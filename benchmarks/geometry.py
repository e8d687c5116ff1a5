"""The sphere's functions, and depth from a rig."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import py360convert

from daovi_lab import media, rig_depth, scenes, sphere, stereo

from .timing import Row, command, measured, timed

VIEW = (1024, 1024)
FURTHER_FRAMES = """
import sys
from daovi_lab import stereo
recording = stereo.open_rig(sys.argv[1])
finder = stereo.DepthFinder(recording.rig, stereo.load_method(), band=45)
depth = None
for name in recording.names[: int(sys.argv[2])]:
    depth = finder(recording.images(name), depth)
"""


def geometry(_: Path, __: Namespace) -> Iterator[Row]:
    """Geometry. A view is 1024×1024, of 90°, at an angle that neither library has seen before."""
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
    for width in (304, 3840):
        frame, size = cv2.resize(picture, (width, width // 2)), (width // 2, width)
        tensor, sides = media.to_tensor(frame), count(width // 4)
        unit = timed(lambda: py360convert.e2c(frame, next(sides)), 3)  # noqa: B023
        jobs = {
            "to_cube": partial(sphere.to_cube, tensor, width // 4),
            "rotate": partial(sphere.rotate, tensor, sphere.rotation_matrix(10, 20, 30)),
            "grow": partial(sphere.grow, sphere.cap(size, 20, 30, 40), 2),
            "ws_psnr": partial(sphere.ws_psnr, tensor, tensor.roll(1, -1)),
        }
        for name, job in jobs.items():
            yield Row(f"`{name}`, {width} wide", timed(job, 3), unit, "py360convert's cube")
        faces, theirs_faces = sphere.to_cube(tensor, width // 4), py360convert.e2c(frame, width // 4)
        widths = count(width, 8)  # new to it each time, since it keeps the tables of a size that it has seen
        unit = timed(lambda: py360convert.c2e(theirs_faces, size[0], next(widths)), 3)  # noqa: B023
        seconds = timed(partial(sphere.from_cube, faces, size), 3)
        yield Row(f"`from_cube`, {width} wide", seconds, unit, "py360convert's `c2e` at a new size")


def rigs(folder: Path, _: Namespace) -> Iterator[Row]:
    """Rig depth. Four cameras, and depth 640 wide. A further frame is one more of a rig whose tables are built."""
    captures = {}
    for side in (800, 1600):
        rig = stereo.make_rig(0.3, side)
        captures[side] = stereo.record(scenes.cluttered_scene(7, nearest=rig.min_depth), rig)
        stereo.write_rig(folder / f"rig-{side}", [captures[side]] * 5)
    rig, images, unit, beside = captures[800].rig, captures[800].images, 0.0, "`sweep` on the band"
    for name in ("sweep", "romnistereo", "sweepnet", "omnimvs"):
        finder = stereo.DepthFinder(rig, stereo.load_method(name), band=45)
        seconds = timed(partial(finder, images, finder(images)), 3)
        unit = unit or seconds
        yield Row(f"`{name}`, ±45°, a further frame", seconds, unit, beside)
    program = [sys.executable, "-c", FURTHER_FRAMES, folder / "rig-800"]
    (two, _), (five, peak) = measured([*program, 2]), measured([*program, 5])
    yield Row("`romnistereo`, the same with reading its files", (five - two) / 3, unit, beside, peak)
    for side in captures:
        rig_folder, work = folder / f"rig-{side}", f"5 frames of {side} pixels, the whole sphere, stitched"
        seconds, peak = command("depth", rig_folder, "-o", folder / f"out-{side}")
        yield Row(f"{work}, command", seconds, unit, beside, peak)
        yield Row(f"{work}, function", timed(partial(rig_depth, rig_folder, folder / f"again-{side}")), unit, beside)
    seconds, peak = command("rig", folder / "rig-800")
    yield Row("`daovi-lab rig`", seconds, unit, beside, peak)
