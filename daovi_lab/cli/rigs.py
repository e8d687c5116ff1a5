"""The commands for a fisheye rig: `depth` and `rig`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .._support.process import tune_for_video
from .options import Overwrite, given, setting

RigFolder = Annotated[Path, Argument(metavar="RIG_FOLDER", help="A calibration, and a folder of frames a camera.")]
Calibration = Annotated[Path | None, setting("FILE", "The calibration. Default: the one in the folder.")]
Unit = Annotated[str | None, setting("NAME", "m, cm or mm: the unit of poses.txt, which states none.")]
Fov = Annotated[float | None, setting("DEGREES", "Of each lens. Default: as calibrated, or up to 220°.")]
MinDepth = Annotated[float | None, setting("METRES", "Default: as calibrated, or 2.6 times the rig's radius.")]


def depth(
    folder: RigFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Gets panorama and inverse_depth.")],
    method: Annotated[str | None, setting("NAME", "romnistereo (default), sweep, omnimvs or sweepnet.")] = None,
    checkpoint: Annotated[Path | None, setting("FILE", "A network from `train`. Default: the shipped one.")] = None,
    width: Annotated[int | None, setting("PIXELS", "Of the panoramas. Default: as fine as the cameras.")] = None,
    depth_width: Annotated[int | None, setting("PIXELS", "Of the depth maps. Default: 640.")] = None,
    band: Annotated[float | None, setting("DEGREES", "Find depth only this near the horizon. Default: 90°.")] = None,
    refine: Annotated[bool, Option("--refine", help="First correct the cameras' poses from the frames.")] = False,
    from_previous: Annotated[
        bool, Option("--from-previous", help="Start each frame from the last: quicker, less exact.")
    ] = False,
    ply: Annotated[bool, Option("--ply", help="Write a point cloud of each frame too.")] = False,
    calibration: Calibration = None,
    unit: Unit = None,
    fov: Fov = None,
    min_depth: MinDepth = None,
    device: Annotated[str | None, setting("NAME", "A torch device. Default: cpu.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn the frames of a fisheye rig into stitched panoramas with metric depth."""
    options = given(locals(), "folder", "output")
    tune_for_video()
    from ..stereo import rig_depth

    print(f"Wrote {output}: {rig_depth(folder, output, progress=sys.stderr.isatty(), **options)}.")


def rig(
    folder: RigFolder,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="A picture of the matches.")] = None,
    calibration: Calibration = None,
    unit: Unit = None,
    fov: Fov = None,
    min_depth: MinDepth = None,
    overwrite: Overwrite = False,
) -> None:
    """Check whether a rig's calibration fits its frames. The exit status is 1 unless it does."""
    options = given(locals(), "folder", "output", "overwrite")
    from ..stereo import check_rig

    print(checked := check_rig(folder, output, overwrite=overwrite, **options))
    raise typer.Exit(not checked.fits)
