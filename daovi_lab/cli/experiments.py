"""The commands for research: `train`, `check-device`, `evaluate` and `sweep`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .._support.errors import InputError
from .options import Overwrite, Plugins, given, setting


def train(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The run's folder. Repeat to resume.")],
    preset: Annotated[
        str | None, setting("NAME", "small (default), tiny, daovi, paper, paper-mini, or see the docs.")
    ] = None,
    data: Annotated[Path | None, setting("FOLDER", "ODV360 or any folder of clips. Default: generated scenes.")] = None,
    steps: Annotated[int | None, setting("COUNT", "The budget in steps. Default: the preset's.")] = None,
    minutes: Annotated[float | None, setting("COUNT", "The budget in minutes of training.")] = None,
    settings: Annotated[Path | None, setting("FILE", "A YAML file of settings.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change any setting, such as model.odafp=false.")
    ] = None,
    device: Annotated[str | None, setting("NAME", "A torch device. Default: a GPU if there is one.")] = None,
) -> None:
    """Train DAOVI, a baseline, a network that completes flow or depth, or one for stereo."""
    from .. import training
    from ..tasks import make_task

    named = {"data.clips": data, "steps": steps, "minutes": minutes, "device": device}
    fields = given(named) | training.parse_changes(changes or [])
    chosen = training.settings_for(output, preset, settings, fields)
    trained = training.train_with(output, chosen, make_task, progress=sys.stderr.isatty())
    if trained.log:
        print(f"Wrote {trained}.")


def check_device(
    device: Annotated[str | None, setting("NAME", "A torch device. Default: a GPU if there is one.")] = None,
    preset: Annotated[str | None, setting("NAME", "The training preset to time. Default: paper.")] = None,
    no_compile: Annotated[bool, Option("--no-compile", help="Do not time torch.compile, which takes minutes.")] = False,
) -> None:
    """Compare a device's results with the CPU's, and time a training step. The exit status is 1 unless they agree."""
    options = given(locals(), "no_compile")
    from ..experiments import device_check

    raise typer.Exit(not device_check.check_device(compile=not no_compile, **options))


def evaluate(
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Gets clips.csv and report.html.")],
    method: Annotated[
        list[str] | None, setting("NAME", "One of ours, or file.py:name. Default: propagate and blend.")
    ] = None,
    checkpoint: Annotated[list[Path] | None, setting("FILE", "A network from `train`.")] = None,
    plugins: Plugins = None,
    outputs: Annotated[list[Path] | None, setting("FOLDER", "What another tool made of an exported test set.")] = None,
    data: Annotated[
        Path | None, setting("FOLDER", "ODV360, any clips, or an exported test set. Default: generated scenes.")
    ] = None,
    clips: Annotated[int | None, setting("COUNT", "Use only the first. Default: all, or 10 generated.")] = None,
    frames: Annotated[int | None, setting("COUNT", "Of each clip. Default: 100.")] = None,
    width: Annotated[int | None, setting("PIXELS", "To resize the clips to. Default: 304.")] = None,
    seed: Annotated[int | None, setting("NUMBER", "Of the masks and the generated scenes. Default: 0.")] = None,
    low_resolution: Annotated[
        bool | None, Option("--low-resolution", help="Take a data set's LR copy, as the paper did with ODV360.")
    ] = None,
    metric: Annotated[list[str] | None, setting("FILE.py:NAME", "A function of yours to score with too.")] = None,
    keep_clips: Annotated[bool, Option("--keep-clips", help="Write the test set and the filled clips too.")] = False,
    i3d: Annotated[Path | None, setting("FILE", "I3D's weights, for VFID.")] = None,
    dino: Annotated[bool, Option("--dino", help="Add a Fréchet distance on DINOv2, which is downloaded.")] = False,
    device: Annotated[str | None, setting("NAME", "A torch device for our methods. Default: cpu.")] = None,
    export: Annotated[bool, Option("--export", help="Score nothing, and write the clips and masks.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Score methods on the same clips and masks. Repeat --method, --checkpoint and --outputs to compare several."""
    for_scoring = ("method", "checkpoint", "plugins", "outputs", "metric", "keep_clips", "i3d", "dino", "device")
    options = given(locals(), "for_scoring", "output", "export", *for_scoring)
    from .. import experiments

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


def sweep(
    file: Annotated[Path, Argument(metavar="FILE", help="Arms and seeds in YAML, or a shipped sweep's name.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The sweep's folder. Repeat to resume.")],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a line of the file, such as preset=paper.")
    ] = None,
    workers: Annotated[int | None, setting("COUNT", "Runs at a time. Default: one a GPU, or else one a core.")] = None,
    timeout: Annotated[float | None, setting("MINUTES", "Stop any run that takes longer.")] = None,
    scheduler: Annotated[str | None, setting("ADDRESS", "Run on the workers of this Dask scheduler.")] = None,
    run: Annotated[int | None, setting("NUMBER", "Do only this run of the dry run's list, as in a job array.")] = None,
    report: Annotated[bool, Option("--report", help="Run nothing, and report on the runs that are done.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything, and list what would run.")] = False,
    export: Annotated[
        bool, Option("--export", help="Run nothing, and write each run's settings for `train` on another machine.")
    ] = False,
    trained: Annotated[Path | None, setting("FOLDER", "Only score the networks in FOLDER/ARM/seed-N.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="With --export, replace an earlier export.")] = False,
) -> None:
    """Run a notebook for every arm and seed, and compare the arms."""
    from .. import sweeps
    from .._support import values

    fields = values.parse_changes(changes or []) | ({} if timeout is None else {"timeout": timeout})
    ways = {"--export": export, "--run": run is not None, "--report": report, "--scheduler": scheduler}
    chosen = [name for name, value in (ways | {"--workers": workers}).items() if value]
    if len(chosen) > 1:
        raise InputError(f"{chosen[0]} cannot go with {chosen[1]}")
    if export and trained:
        raise InputError("--export runs nothing, so it takes no --trained")
    if overwrite and not export:
        raise InputError("--overwrite goes with --export: a sweep goes on in its own folder, and deletes no run")
    if dry_run:
        print(sweeps.rehearse(file, output, fields, trained=trained))
        return
    if export:
        settings = sweeps.export_training(file, output, fields, overwrite=overwrite)
        print(*(f"Wrote {output / name}.yaml." for name in settings), sep="\n")
        return
    if run is not None:
        print(sweeps.run_one(file, output, run, fields, trained=trained))
        return
    if report:
        results = sweeps.gather(file, output, fields, trained=trained)
    else:
        results = sweeps.sweep(
            file, output, fields, trained=trained, workers=workers, scheduler=scheduler, progress=True
        )
    print(f"{results}\nWrote {output / 'results.csv'} and {output / 'report.html'}.")
    if failed := results.unfinished:
        advice = "--dry-run lists their numbers" if report else "Repeat the command to retry them"
        raise InputError(f"{len(failed)} of {len(results.runs)} runs did not finish. {advice}")
