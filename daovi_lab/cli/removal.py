"""The commands for a clip or a photo: `inpaint` and `info`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .._support.errors import InputError
from .._support.process import spare_teardown, tune_for_video
from .options import Overwrite, Plugins, given, setting, switch


def inpaint(
    clip: Annotated[
        Path, Argument(metavar="INPUT", help="A 360° video or photo, or a folder of frames, photos or clips.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PATH", help="A video, a photo or, with no suffix, a folder of PNGs."),
    ] = None,
    mask: Annotated[
        Path | None, setting("PATH", "A recipe (.json), or an image, folder or video in which white is the hole.")
    ] = None,
    invert: Annotated[
        bool | None, switch("invert", "Black or transparent is the hole. Default: refuse a mask that looks inverted.")
    ] = None,
    nadir: Annotated[float | None, setting("DEGREES", "Remove a cap of this radius under the camera.")] = None,
    grow: Annotated[float | None, setting("DEGREES", "Widen the mask. Default: 1°, or 2.5 pixels if more.")] = None,
    bridge: Annotated[int | None, setting("FRAMES", "Close dropouts of the mask up to this long.")] = None,
    shadows: Annotated[
        bool | None, switch("shadows", "Remove the shadow of what is masked too. Default: only of clicked objects.")
    ] = None,
    mask_picture: Annotated[
        Path | None, setting("FILE", "First write a picture of the mask over the clip. Without -o, do only that.")
    ] = None,
    fill: Annotated[str | None, setting("NAME", "For what no frame sees: texture (default), smooth or blur.")] = None,
    plate: Annotated[Path | None, setting("FILE", "Take that from this picture of the same view instead.")] = None,
    inpainter: Annotated[Path | None, setting("FILE", "Or have this ONNX model, such as LaMa, invent it.")] = None,
    logo: Annotated[Path | None, setting("FILE", "Lay this picture over the nadir cap.")] = None,
    start: Annotated[
        str | None, Option("--from", metavar="TIME", help="Preview from here, such as 12 or 1:30.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="And up to here.")] = None,
    batch: Annotated[
        bool | None, switch("batch", "Fill each file of a folder alone, or as frames of one clip. Default: found.")
    ] = None,
    projection: Annotated[str | None, setting("NAME", "mono, top-bottom or side-by-side. Default: found.")] = None,
    codec: Annotated[str | None, setting("NAME", "h264, hevc, vp9, av1, prores or ffv1. Default: the input's.")] = None,
    lossless: Annotated[bool, Option("--lossless", help="Keep every pixel outside the hole exactly.")] = False,
    method: Annotated[
        str | None, setting("NAME", "blend (default), daovi, propagate, gfcip, telea; propainter, sttn or fuseformer.")
    ] = None,
    checkpoint: Annotated[Path | None, setting("FILE", "A network from `train`. Default: the shipped one.")] = None,
    plugins: Plugins = None,
    flow: Annotated[str | None, setting("NAME", "dis (default), raft-mini, raft, raft-small, or a file.")] = None,
    depth: Annotated[str | None, setting("NAME", "motion (default), none, a folder of maps, or a hub model.")] = None,
    adapt: Annotated[float | None, setting("SECONDS", "First fine-tune the network on the clip itself.")] = None,
    epsilon: Annotated[float | None, setting("DEGREES", "The geodesic test's threshold. Default: 0.4°.")] = None,
    consistency: Annotated[
        str | None, setting("NAME", "The flow's test in gfcip: geodesic (default), euclidean or pixels.")
    ] = None,
    quality: Annotated[
        str | None, setting("NAME", "full, standard, fast or draft. Default: standard, or fast above 2,048 pixels.")
    ] = None,
    working_width: Annotated[
        int | None, setting("PIXELS", "To find motion at. 512 is slower on 4K, and truer.")
    ] = None,
    device: Annotated[str | None, setting("NAME", "A torch device. Default: cpu.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Remove what a mask or a nadir cap covers, and fill the hole."""
    options = given(locals(), "clip", "output", "mask", "batch")
    options["progress"] = sys.stderr.isatty()
    if output is None and mask_picture is None:
        raise typer.BadParameter("say where to write the result", param_hint="'--output' / '-o'")
    tune_for_video()
    from ..removal import inpaint_file, inpaint_folder, is_batch, write_mask_picture

    if output is None:
        write_mask_picture(clip, options["mask_picture"], mask, **given(options, "mask_picture", "codec", "lossless"))
        print(f"Wrote {mask_picture}.")
        return
    if batch is None:
        batch = is_batch(clip, output, mask, **options)
    if batch and mask_picture:
        raise InputError(f"{clip} is a batch, and --mask-picture shows one clip or photo: try it on one of them")
    if batch:
        _print_batch(clip, inpaint_folder(clip, output, mask, **options))
    else:
        print(f"Wrote {output}: {inpaint_file(clip, output, mask, batch=batch, **options)}.")
    if not plugins:  # a user's own code may have left a file open
        spare_teardown()


def _print_batch(folder: Path, outcomes: Iterable[tuple[Path, object]]) -> None:
    from ..removal import Skipped

    failed = 0
    for path, outcome in outcomes:
        if isinstance(outcome, Skipped):
            print(f"Skipped {path}: {outcome}.")
        elif isinstance(outcome, InputError):
            failed += 1
            print(f"No {path}: {outcome}", file=sys.stderr)
        else:
            print(f"Wrote {path}: {outcome}." if outcome else f"Left {path}, which exists.", flush=True)
    print(
        f"Took {folder} as a batch: each photo or video is filled alone. For the frames of one clip, pass --no-batch."
    )
    if failed:
        raise InputError(f"{failed} of the files failed. Repeat the command to retry them")


def info(clip: Annotated[Path, Argument(metavar="INPUT", help="A video, a photo or a folder.")]) -> None:
    """Say what a file is: its projection, size, length, sound and tags."""
    from ..media import describe

    print(describe(clip.expanduser()))
