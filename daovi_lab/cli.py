"""The `daovi-lab` command: argument parsing only."""

import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from ._support.errors import InputError
from ._support.process import ENDING_SIGNALS, keep_to_allotted_cores, tune_for_video


class _Terminated(KeyboardInterrupt):
    """The signal with which a scheduler or a closed terminal ends a job. It saves and clears away as Ctrl-C does."""


def _terminate(number: int, _: object) -> None:
    raise _Terminated(number)


class _Commands(TyperGroup):
    """Prints the notes in which an interrupted job says what it kept. Typer itself would drop them."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as stop:
            print("daovi-lab: stopped.", *getattr(stop, "__notes__", []), file=sys.stderr)
            sys.exit(128 + (stop.args[0] if isinstance(stop, _Terminated) else signal.SIGINT))


app = typer.Typer(
    cls=_Commands,
    help="Remove things from 360° video.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that exists.")]
NoSolutions = Annotated[bool, Option("--no-solutions", help="Leave out the exercises' solutions, for a class.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugins", metavar="FILE", help="Your code, for a checkpoint with parts of your own.")
]


def _setting(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def _switch(name: str, text: str) -> Any:
    """A pair of flags, `--name` and `--no-name`, for a choice that is otherwise found from the input."""
    return Option(f"--{name}/--no-{name}", help=text, show_default=False)


def _given(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """Those of a command's arguments that the user set, but for some `others`."""
    return {name: value for name, value in arguments.items() if value is not None and name not in others}


@app.command()
def inpaint(
    clip: Annotated[
        Path, Argument(metavar="INPUT", help="A 360° video or photo, or a folder of frames, photos or clips.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PATH", help="A video, a photo or, with no suffix, a folder of PNGs."),
    ] = None,
    mask: Annotated[
        Path | None, _setting("PATH", "A recipe (.json), or an image, folder or video in which white is the hole.")
    ] = None,
    invert: Annotated[
        bool | None, _switch("invert", "Black or transparent is the hole. Default: refuse a mask that looks inverted.")
    ] = None,
    nadir: Annotated[float | None, _setting("DEGREES", "Remove a cap of this radius under the camera.")] = None,
    grow: Annotated[float | None, _setting("DEGREES", "Widen the mask. Default: 1°, or 2.5 pixels if more.")] = None,
    bridge: Annotated[int | None, _setting("FRAMES", "Close dropouts of the mask up to this long.")] = None,
    shadows: Annotated[
        bool | None, _switch("shadows", "Remove the shadow of what is masked too. Default: only of clicked objects.")
    ] = None,
    mask_picture: Annotated[
        Path | None, _setting("FILE", "First write a picture of the mask over the clip. Without -o, do only that.")
    ] = None,
    fill: Annotated[str | None, _setting("NAME", "For what no frame sees: texture (default), smooth or blur.")] = None,
    plate: Annotated[Path | None, _setting("FILE", "Take that from this picture of the same view instead.")] = None,
    inpainter: Annotated[Path | None, _setting("FILE", "Or have this ONNX model, such as LaMa, invent it.")] = None,
    logo: Annotated[Path | None, _setting("FILE", "Lay this picture over the nadir cap.")] = None,
    start: Annotated[
        str | None, Option("--from", metavar="TIME", help="Preview from here, such as 12 or 1:30.")
    ] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="And up to here.")] = None,
    batch: Annotated[
        bool | None, _switch("batch", "Fill each file of a folder alone, or as frames of one clip. Default: found.")
    ] = None,
    projection: Annotated[str | None, _setting("NAME", "mono, top-bottom or side-by-side. Default: found.")] = None,
    codec: Annotated[
        str | None, _setting("NAME", "h264, hevc, vp9, av1, prores or ffv1. Default: the input's.")
    ] = None,
    lossless: Annotated[bool, Option("--lossless", help="Keep every pixel outside the hole exactly.")] = False,
    method: Annotated[
        str | None, _setting("NAME", "blend (default), daovi, propagate, gfcip, telea; propainter, sttn or fuseformer.")
    ] = None,
    checkpoint: Annotated[Path | None, _setting("FILE", "A network from `train`. Default: the shipped one.")] = None,
    plugins: Plugins = None,
    flow: Annotated[str | None, _setting("NAME", "dis (default), raft-mini, raft, raft-small, or a file.")] = None,
    depth: Annotated[str | None, _setting("NAME", "motion (default), none, a folder of maps, or a hub model.")] = None,
    adapt: Annotated[float | None, _setting("SECONDS", "First fine-tune the network on the clip itself.")] = None,
    epsilon: Annotated[float | None, _setting("DEGREES", "The geodesic test's threshold. Default: 0.4°.")] = None,
    consistency: Annotated[
        str | None, _setting("NAME", "The flow's test in gfcip: geodesic (default), euclidean or pixels.")
    ] = None,
    quality: Annotated[
        str | None, _setting("NAME", "full, standard, fast or draft. Default: standard, or fast above 2,048 pixels.")
    ] = None,
    working_width: Annotated[
        int | None, _setting("PIXELS", "To find motion at. 512 is slower on 4K, and truer.")
    ] = None,
    device: Annotated[str | None, _setting("NAME", "A torch device. Default: cpu.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Remove what a mask or a nadir cap covers, and fill the hole."""
    options = _given(locals(), "clip", "output", "mask", "batch")
    options["progress"] = sys.stderr.isatty()
    if output is None and mask_picture is None:
        raise typer.BadParameter("say where to write the result", param_hint="'--output' / '-o'")
    tune_for_video()
    from .removal import inpaint_file, inpaint_folder, is_batch, write_mask_picture

    if output is None:
        write_mask_picture(clip, options["mask_picture"], mask, **_given(options, "mask_picture", "codec", "lossless"))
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


def _print_batch(folder: Path, outcomes: Iterable[tuple[Path, object]]) -> None:
    from .removal import Skipped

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


@app.command()
def info(clip: Annotated[Path, Argument(metavar="INPUT", help="A video, a photo or a folder.")]) -> None:
    """Say what a file is: its projection, size, length, sound and tags."""
    from .media import describe

    print(describe(clip.expanduser()))


RigFolder = Annotated[Path, Argument(metavar="RIG_FOLDER", help="A calibration, and a folder of frames a camera.")]
Calibration = Annotated[Path | None, _setting("FILE", "The calibration. Default: the one in the folder.")]
Unit = Annotated[str | None, _setting("NAME", "m, cm or mm: the unit of poses.txt, which states none.")]
Fov = Annotated[float | None, _setting("DEGREES", "Of each lens. Default: as calibrated, or up to 220°.")]
MinDepth = Annotated[float | None, _setting("METRES", "Default: as calibrated, or 2.6 times the rig's radius.")]


@app.command()
def depth(
    folder: RigFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Gets panorama and inverse_depth.")],
    method: Annotated[str | None, _setting("NAME", "romnistereo (default), sweep, omnimvs or sweepnet.")] = None,
    checkpoint: Annotated[Path | None, _setting("FILE", "A network from `train`. Default: the shipped one.")] = None,
    width: Annotated[int | None, _setting("PIXELS", "Of the panoramas. Default: as fine as the cameras.")] = None,
    depth_width: Annotated[int | None, _setting("PIXELS", "Of the depth maps. Default: 640.")] = None,
    band: Annotated[float | None, _setting("DEGREES", "Find depth only this near the horizon. Default: 90°.")] = None,
    refine: Annotated[bool, Option("--refine", help="First correct the cameras' poses from the frames.")] = False,
    from_previous: Annotated[
        bool, Option("--from-previous", help="Start each frame from the last: quicker, less exact.")
    ] = False,
    ply: Annotated[bool, Option("--ply", help="Write a point cloud of each frame too.")] = False,
    calibration: Calibration = None,
    unit: Unit = None,
    fov: Fov = None,
    min_depth: MinDepth = None,
    device: Annotated[str | None, _setting("NAME", "A torch device. Default: cpu.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn the frames of a fisheye rig into stitched panoramas with metric depth."""
    options = _given(locals(), "folder", "output")
    tune_for_video()
    from .stereo import rig_depth

    print(f"Wrote {output}: {rig_depth(folder, output, progress=sys.stderr.isatty(), **options)}.")


@app.command()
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
    options = _given(locals(), "folder", "output", "overwrite")
    from .stereo import check_rig

    print(checked := check_rig(folder, output, overwrite=overwrite, **options))
    raise typer.Exit(not checked.fits)


@app.command()
def train(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The run's folder. Repeat to resume.")],
    preset: Annotated[
        str | None, _setting("NAME", "small (default), tiny, daovi, paper, paper-mini, or see the docs.")
    ] = None,
    data: Annotated[
        Path | None, _setting("FOLDER", "ODV360 or any folder of clips. Default: generated scenes.")
    ] = None,
    steps: Annotated[int | None, _setting("COUNT", "The budget in steps. Default: the preset's.")] = None,
    minutes: Annotated[float | None, _setting("COUNT", "The budget in minutes of training.")] = None,
    settings: Annotated[Path | None, _setting("FILE", "A YAML file of settings.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change any setting, such as model.odafp=false.")
    ] = None,
    device: Annotated[str | None, _setting("NAME", "A torch device. Default: a GPU if there is one.")] = None,
) -> None:
    """Train DAOVI, a baseline, a network that completes flow or depth, or one for stereo."""
    from . import training
    from .tasks import make_task

    given = {"data.clips": data, "steps": steps, "minutes": minutes, "device": device}
    fields = _given(given) | training.parse_changes(changes or [])
    chosen = training.settings_for(output, preset, settings, fields)
    trained = training.train_with(output, chosen, make_task, progress=sys.stderr.isatty())
    if trained.log:
        print(f"Wrote {trained}.")


@app.command()
def check_device(
    device: Annotated[str | None, _setting("NAME", "A torch device. Default: a GPU if there is one.")] = None,
    preset: Annotated[str | None, _setting("NAME", "The training preset to time. Default: paper.")] = None,
    no_compile: Annotated[bool, Option("--no-compile", help="Do not time torch.compile, which takes minutes.")] = False,
) -> None:
    """Compare a device's results with the CPU's, and time a training step. The exit status is 1 unless they agree."""
    options = _given(locals(), "no_compile")
    from .experiments import device_check

    raise typer.Exit(not device_check.check_device(compile=not no_compile, **options))


@app.command()
def evaluate(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Gets clips.csv and report.html.")],
    method: Annotated[
        list[str] | None, _setting("NAME", "One of ours, or file.py:name. Default: propagate and blend.")
    ] = None,
    checkpoint: Annotated[list[Path] | None, _setting("FILE", "A network from `train`.")] = None,
    plugins: Plugins = None,
    outputs: Annotated[list[Path] | None, _setting("FOLDER", "What another tool made of an exported test set.")] = None,
    data: Annotated[
        Path | None, _setting("FOLDER", "ODV360, any clips, or an exported test set. Default: generated scenes.")
    ] = None,
    clips: Annotated[int | None, _setting("COUNT", "Use only the first. Default: all, or 10 generated.")] = None,
    frames: Annotated[int | None, _setting("COUNT", "Of each clip. Default: 100.")] = None,
    width: Annotated[int | None, _setting("PIXELS", "To resize the clips to. Default: 304.")] = None,
    seed: Annotated[int | None, _setting("NUMBER", "Of the masks and the generated scenes. Default: 0.")] = None,
    low_resolution: Annotated[
        bool | None, Option("--low-resolution", help="Take a data set's LR copy, as the paper did with ODV360.")
    ] = None,
    metric: Annotated[list[str] | None, _setting("FILE.py:NAME", "A function of yours to score with too.")] = None,
    keep_clips: Annotated[bool, Option("--keep-clips", help="Write the test set and the filled clips too.")] = False,
    i3d: Annotated[Path | None, _setting("FILE", "I3D's weights, for VFID.")] = None,
    dino: Annotated[bool, Option("--dino", help="Add a Fréchet distance on DINOv2, which is downloaded.")] = False,
    device: Annotated[str | None, _setting("NAME", "A torch device for our methods. Default: cpu.")] = None,
    export: Annotated[bool, Option("--export", help="Score nothing, and write the clips and masks.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Score methods on the same clips and masks. Repeat --method, --checkpoint and --outputs to compare several."""
    for_scoring = ("method", "checkpoint", "plugins", "outputs", "metric", "keep_clips", "i3d", "dino", "device")
    options = _given(locals(), "for_scoring", "output", "export", *for_scoring)
    from . import experiments

    options["progress"] = sys.stderr.isatty()
    if export:
        if method or checkpoint or outputs or metric or keep_clips or i3d or dino:
            raise InputError("--export scores nothing: export first, and then give that folder as --data")
        print(f"Wrote {experiments.export_test_set(output, **options)} clips to {output}.")
        return
    methods = experiments.named_methods(method or [], checkpoint or [], outputs or [], plugins or [])
    options |= {"metrics": {name.partition(".py:")[2]: name for name in metric or []}, "keep_clips": keep_clips}
    print(experiments.evaluate(methods, output, i3d=i3d, dino=dino, device=device or "cpu", **options))
    print(f"Wrote {output / 'report.html'}.")


@app.command()
def sweep(
    file: Annotated[Path, Argument(metavar="FILE", help="Arms and seeds in YAML, or a shipped sweep's name.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The sweep's folder. Repeat to resume.")],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a line of the file, such as preset=paper.")
    ] = None,
    workers: Annotated[int | None, _setting("COUNT", "Runs at a time. Default: one a GPU, or else one a core.")] = None,
    timeout: Annotated[float | None, _setting("MINUTES", "Stop any run that takes longer.")] = None,
    scheduler: Annotated[str | None, _setting("ADDRESS", "Run on the workers of this Dask scheduler.")] = None,
    run: Annotated[int | None, _setting("NUMBER", "Do only this run of the dry run's list, as in a job array.")] = None,
    report: Annotated[bool, Option("--report", help="Run nothing, and report on the runs that are done.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything, and list what would run.")] = False,
    export: Annotated[
        bool, Option("--export", help="Run nothing, and write each run's settings for `train` on another machine.")
    ] = False,
    trained: Annotated[Path | None, _setting("FOLDER", "Only score the networks in FOLDER/ARM/seed-N.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="With --export, replace an earlier export.")] = False,
) -> None:
    """Run a notebook for every arm and seed, and compare the arms."""
    from . import sweeps
    from ._support import values

    given = values.parse_changes(changes or []) | ({} if timeout is None else {"timeout": timeout})
    ways = {"--export": export, "--run": run is not None, "--report": report, "--scheduler": scheduler}
    chosen = [name for name, value in (ways | {"--workers": workers}).items() if value]
    if len(chosen) > 1:
        raise InputError(f"{chosen[0]} cannot go with {chosen[1]}")
    if export and trained:
        raise InputError("--export runs nothing, so it takes no --trained")
    if overwrite and not export:
        raise InputError("--overwrite goes with --export: a sweep goes on in its own folder, and deletes no run")
    if dry_run:
        print(sweeps.rehearse(file, output, given, trained=trained))
        return
    if export:
        settings = sweeps.export_training(file, output, given, overwrite=overwrite)
        print(*(f"Wrote {output / name}.yaml." for name in settings), sep="\n")
        return
    if run is not None:
        print(sweeps.run_one(file, output, run, given, trained=trained))
        return
    if report:
        results = sweeps.gather(file, output, given, trained=trained)
    else:
        results = sweeps.sweep(
            file, output, given, trained=trained, workers=workers, scheduler=scheduler, progress=True
        )
    print(f"{results}\nWrote {output / 'results.csv'} and {output / 'report.html'}.")
    if failed := results.unfinished:
        advice = "--dry-run lists their numbers" if report else "Repeat the command to retry them"
        raise InputError(f"{len(failed)} of {len(results.runs)} runs did not finish. {advice}")


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Remove a tripod and a passer-by from a generated clip. Needs no network and no files."""
    tune_for_video()
    from .course.demo import run_demo

    print(run_demo(output, overwrite=overwrite, progress=sys.stderr.isatty()))


@app.command()
def lab(
    folder: Annotated[Path | None, Argument(metavar="[FOLDER]", help="Your copy. Default: daovi-course.")] = None,
    no_solutions: NoSolutions = False,
    copy_only: Annotated[bool, Option("--copy-only", help="Do not start JupyterLab.")] = False,
    allow_root: Annotated[bool, Option("--allow-root", help="Let it run as root, as in a container.")] = False,
) -> None:
    """Open the course in JupyterLab. Lessons that the folder lacks are copied into it; none is replaced."""
    from .course import copies

    folder = folder.expanduser() if folder else copies.DEFAULT_FOLDER
    added = copies.copy_course(folder, solutions=not no_solutions)
    print(f"The course is in {folder}" + (f". Lessons copied there: {len(added)}." if added else ", as you left it."))
    if not copy_only:
        copies.open_course(folder, allow_root=allow_root)


@app.command()
def book(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")] = Path("book"),
    no_solutions: NoSolutions = False,
) -> None:
    """Run every lesson and render the course as HTML. It takes about five minutes."""
    from .course.book import make_book

    make_book(output.expanduser(), solutions=not no_solutions)
    print(f"Open {output / 'index.html'}.")


@app.command()
def mark(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The students' notebooks, at any depth.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The marks, as CSV.")] = Path("marks.csv"),
    timeout: Annotated[float | None, _setting("MINUTES", "The time limit for each notebook. Default: 5.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Check the exercises in students' notebooks. This runs their code, with your rights."""
    from .course.marking import mark_folder

    mark_folder(folder, output, timeout=timeout, overwrite=overwrite)
    print(f"Wrote {output}.")


def main() -> None:
    """Run the command. Bad input ends in one line on standard error, and status 1."""
    keep_to_allotted_cores()
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        app(prog_name="daovi-lab")
    except (InputError, OSError) as error:
        sys.exit(f"daovi-lab: {' '.join(str(error).splitlines())}")
