"""Carry out an `Experiment`. Whatever two runs have in common is made once, in their cache."""

import json
import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from .. import nets, stereo
from .._support import revision
from .._support.devices import best_device, usable_device
from .._support.errors import InputError, check_file
from .._support.outputs import staged
from ..media import Frame, Hole
from ..nets.catalogue import from_version_1
from ..nets.checkpoints import read_tensors
from ..nets.plugins import for_the_network, modification
from ..removal.method import Method
from ..tasks import build_task, make_task
from ..training import Trained, TrainSettings, train_with
from ..training.examples import Cache
from ..training.plugins import check_on_checkpoint
from ..training.run_folder import Record, stored_settings
from ..training.tensorboard import EVENTS, TensorBoardLog, check_tensorboard
from .base import GENERATED, BaseExperiment
from .cases import Protocol, find_cases
from .evaluation import Evaluation
from .experiment import Experiment
from .job import FILLED, evaluate, export_test_set
from .methods import AnyMethod, Prepared, keeping, prepare, prepare_metric, stamped
from .stereo_experiment import StereoExperiment, score_rig_method

METHOD = "this run"
CHECKPOINT, LOG, DESCRIPTION = "model.safetensors", "log.jsonl", "run.json"  # of a training run
SAMPLES = "samples"  # holds TEST/CLIP.png: the middle frame as it was given, filled and true, side by side
TRIAL_FRAMES = 8


def check(experiment: BaseExperiment) -> None:
    """Find every fault that can be found without doing the work."""
    given = [*experiment.settings, *(name for name, value in experiment if value not in (None, ""))]
    if ignored := experiment.ignored(list(filter(experiment.is_about_the_network, given))):
        raise InputError(experiment.no_effect(ignored[0]))
    with torch.random.fork_rng([]):
        if experiment.trains:
            make_task(experiment.training).sources(experiment.training.data)
            if experiment.training.tensorboard:
                check_tensorboard()
        elif not isinstance(experiment, Experiment):
            stereo.load_method(experiment.method or None, experiment.checkpoint)
        elif not experiment.outputs:
            _method(experiment, None, "cpu")
            if for_the_network(experiment.plugins):
                width = experiment.data_settings.width
                check_on_checkpoint(experiment.plugins, Path(experiment.checkpoint), width, build_task)
        experiment.check_tests()
        if isinstance(experiment, Experiment):
            _try_on_a_clip(experiment)


def _try_on_a_clip(experiment: Experiment) -> None:
    """Run the user's method and metrics on a short test clip, and read the first clip of a folder of outputs."""
    first = next(iter(experiment.tests.values()))
    for name, protocol in experiment.tests.items() if experiment.outputs else ():
        outputs = prepare(experiment.outputs_for(name), [case.name for case in find_cases(protocol)[0]], "cpu")
        evaluate({METHOD: outputs}, data=protocol.data, clips=1)
    if experiment.is_own_method or experiment.metrics:
        shorter = {} if first.is_exported else {"frames": min(first.frames, TRIAL_FRAMES)}
        truth, holes = _first_clip(first.model_copy(update=shorter))
        filled = truth * ~holes[..., None]
        if experiment.is_own_method:
            filled = prepare(experiment.method, [], "cpu").fill("", filled, holes.copy())
        for name, metric in experiment.metrics.items():
            prepare_metric(name, metric)(filled, truth, holes)


@lru_cache(maxsize=1)  # the arms of a sweep share it
def _first_clip(protocol: Protocol) -> tuple[Frame, Hole]:
    truth, holes = find_cases(protocol)[0][0].load()
    return truth[:TRIAL_FRAMES], holes[:TRIAL_FRAMES]


def train(experiment: BaseExperiment, report: Callable[[Record], object] | None = None) -> Trained:
    """Train the network, unless the cache or `trained_run` has it, or go on from where a stopped run was."""
    events = Path(experiment.output).expanduser() / EVENTS if experiment.output else None
    if experiment.trained_run:
        trained = trained_elsewhere(Path(experiment.trained_run).expanduser(), experiment.training)
        if events and experiment.training.tensorboard:
            with closing(TensorBoardLog(trained.checkpoint.parent, events)) as board:
                board.update()
    else:
        folder = _cache(experiment) / "networks" / experiment.network_identity()
        settings = experiment.training.model_copy(update={"cache": _examples(experiment).folder})
        with _alone(folder), _threads(experiment):
            trained = train_with(folder, settings, build_task, report, events=events)
    if not experiment.output:
        return trained
    source, checkpoint = trained.checkpoint.parent, Path(experiment.output).expanduser() / CHECKPOINT
    if checkpoint.exists() and checkpoint.read_bytes() != trained.checkpoint.read_bytes():
        raise InputError(f"{checkpoint} holds another network: choose another output. This one is in {source}")
    for name in (CHECKPOINT, LOG, DESCRIPTION):
        if (source / name).exists():
            with staged(checkpoint.with_name(name)) as draft:
                shutil.copyfile(source / name, draft)
    return replace(trained, checkpoint=checkpoint)


def trained_elsewhere(folder: Path, settings: TrainSettings) -> Trained:
    """The run in `folder`, once its files have shown it to be the finished run that the `settings` describe."""
    notes = read_tensors(folder / CHECKPOINT)[1]
    check_file(folder / LOG, "a training log", 10**9)
    try:
        log = [json.loads(line) for line in (folder / LOG).read_bytes().splitlines()]
        last = [record for record in log if "spent" in record][-1]
        finished = last["spent"] >= 1 and last["step"] == notes["step"]
        model = from_version_1(notes["architecture"]) if notes["version"] == 1 else notes["architecture"]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{folder} does not hold the files of a training run, or they are damaged") from None
    if not finished:
        raise InputError(f"{folder} holds a run that is not finished: its checkpoint is from step {notes['step']}")
    found = stored_settings(folder) if (folder / DESCRIPTION).exists() else settings
    steps = notes["step"] if settings.minutes is None else found.steps
    found = found.model_copy(update={"model": nets.architecture_of(model), "steps": steps})
    ours, theirs = _portable(settings), _portable(found)
    for name in ours:
        if theirs.get(name) != ours[name]:
            raise InputError(f"{folder} holds a run with {name} {theirs.get(name)}, not {ours[name]}")
    return Trained(folder / CHECKPOINT, log)


def _portable(settings: TrainSettings) -> dict[str, Any]:
    """What a run learns from. Paths differ between machines, so of those only whether there is one."""
    learned_from = settings.learned_from() | {"steps": settings.steps, "minutes": settings.minutes}
    return {name: "a path" if _is_path(value) else value for name, value in learned_from.items()}


def _is_path(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute())


def validation(trained: Trained) -> dict[str, float]:
    """The first of a run's validation scores: before the first step, after the last, and with no network at all."""
    if not trained.scores:
        return {}
    name, first = next(iter(trained.scores)), trained.log[0]
    figures = {
        "untrained": first.get("validation", {}).get(name) if first["step"] == 0 else None,
        "trained": trained.scores[name],
        "input": trained.scores.get(f"{name}_before"),
    }
    return {when: value for when, value in figures.items() if value is not None}


def score(experiment: Experiment, trained: Trained | None = None) -> dict[str, Evaluation]:
    """The scores on each test set, of the network just `trained` or of the method that the parameters name."""
    device, found = best_device(experiment.device), {}
    scored = partial(evaluate, metrics=experiment.metrics, i3d=experiment.i3d or None, dino=experiment.dino)
    with _threads(experiment), _seeded(experiment.seed):
        ours = None if experiment.outputs else _method(experiment, trained.checkpoint if trained else None, device)
        for test, protocol in experiment.tests.items():
            with ExitStack() as stack:
                method = ours or experiment.outputs_for(test)
                if ours and experiment.keep_clips:
                    method = stack.enter_context(_kept(prepare(ours, [], device), experiment, trained, test))
                found[test] = scored({METHOD: method}, device=device, **_frozen(protocol, experiment))
            if experiment.output:
                _save_samples(found[test], Path(experiment.output).expanduser() / SAMPLES / test)
    return found


def _save_samples(found: Evaluation, folder: Path) -> None:
    for clip, pictures in found.samples.items():
        with staged(folder / f"{clip}.png") as draft:
            Image.fromarray(np.hstack(list(pictures.values()))).save(draft)


@contextmanager
def _kept(method: Prepared, experiment: Experiment, trained: Trained | None, test: str) -> Iterator[Prepared]:
    """The method with its clips kept in the cache, so that a new metric fills nothing again. The output gets a copy."""
    weights = trained and read_tensors(trained.checkpoint)[1]["sha256"]
    clips = stamped(experiment.tests[test].model_dump())
    recipe = (experiment.method_identity(), experiment.seed, weights, clips, revision.revision(revision.SCORES))
    folder = _cache(experiment) / FILLED / revision.digest(recipe)
    with _alone(folder):
        yield keeping(method, folder)
    if experiment.output:
        shutil.copytree(folder, Path(experiment.output).expanduser() / FILLED / test, dirs_exist_ok=True)


def score_rig(experiment: StereoExperiment, trained: Trained | None = None) -> dict[str, dict[str, dict[str, float]]]:
    """Likewise for a stereo experiment: by test set, then by frame. A network for pairs has no test set."""
    if not experiment.has_rig:
        return {}
    if trained:
        method = nets.load_network(trained.checkpoint)
        assert isinstance(method, nets.RigMethod)
    else:
        method = stereo.load_method(experiment.method or None, experiment.checkpoint)
    folder, frames, device = experiment.test_folder, experiment.test_frames, best_device(experiment.device)
    with _threads(experiment):
        rows = score_rig_method(
            method,
            folder,
            frames,
            experiment.test_width,
            device,
            trained_on=experiment.trained_on,
            **experiment.rig_options,
        )
    return {folder.absolute().name if folder else GENERATED: rows}


def _method(experiment: Experiment, checkpoint: Path | None, device: str) -> AnyMethod:
    if experiment.is_own_method:
        return experiment.method
    settings = experiment.fill_settings(checkpoint).model_copy(update={"device": device})
    flow = revision.digest(stamped({"flow": settings.flow}))
    return replace(
        Method.load(settings, None, modification(experiment.plugins)),
        measure=partial(_examples(experiment).measure, flow),
    )


def _frozen(protocol: Protocol, experiment: Experiment) -> dict[str, Any]:
    """The fields of a protocol that reads the same clips and masks from the cache, already rendered or shrunk."""
    if protocol.is_exported:
        return protocol.model_dump(exclude_unset=True)
    folder = _examples(experiment).path("test", stamped(protocol.model_dump())).with_suffix("")
    with _alone(folder):
        if not folder.exists():
            export_test_set(folder, **protocol.model_dump())
    return {"data": folder}


def _cache(experiment: BaseExperiment) -> Path:
    return Path(experiment.cache).expanduser()


def _examples(experiment: BaseExperiment) -> Cache:
    return Cache(_cache(experiment) / "data", shared=True)


def _alone(folder: Path) -> FileLock:
    """Makes any other run that wants this folder wait."""
    return FileLock(folder.with_name(f".{folder.name}.lock"))


@contextmanager
def _threads(experiment: BaseExperiment) -> Iterator[None]:
    """A sum's rounding depends on how many cores share it, so on the CPU their number is a parameter."""
    before = torch.get_num_threads()
    if usable_device(best_device(experiment.device)).type == "cpu":
        torch.set_num_threads(experiment.threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, for a user's method that uses random numbers. Afterwards they are as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            for set_seed in (random.seed, np.random.seed, torch.manual_seed):
                set_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
