"""Carry out an `Experiment`. Whatever two runs have in common is made once, in their cache."""

import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from .. import media
from .._support import revision
from .._support.devices import best_device, usable_device
from .._support.errors import InputError
from ..removal.method import Method
from ..training import Trained, train_with
from ..training.examples import Cache
from ..training.run_folder import Record
from . import plugins
from .cases import Protocol, find_cases
from .evaluation import Evaluation
from .experiment import Experiment
from .frechet import I3d
from .job import evaluate, export_test_set
from .methods import AnyMethod, stamped
from .train import make_task

METHOD = "this run"


def check(experiment: Experiment) -> None:
    """Find every fault that can be found without doing the work."""
    if experiment.trains:
        settings = experiment.training
        with torch.random.fork_rng([]):
            make_task(settings, _modify(experiment)).sources(settings.data)
    else:
        _entrant(experiment, None, "cpu")
    for name, protocol in experiment.tests.items():
        if len(find_cases(protocol)[0]) < 2 and (experiment.i3d or experiment.dino):
            raise InputError(f"a Fréchet distance needs at least two clips, and {name} has one")
    if experiment.i3d:
        I3d(Path(experiment.i3d).expanduser())


def train(experiment: Experiment, report: Callable[[Record], object] | None = None) -> Trained:
    """Train the network, unless the cache has it, or go on from where a killed run stopped."""
    folder = _cache(experiment) / "networks" / experiment.network_identity()
    settings = experiment.training.model_copy(update={"cache": _examples(experiment).folder})
    with _alone(folder), _threads(experiment):
        trained = train_with(folder, settings, partial(make_task, modify=_modify(experiment)), report)
    if not experiment.output:
        return trained
    checkpoint = Path(experiment.output).expanduser() / trained.checkpoint.name
    if checkpoint.exists() and checkpoint.read_bytes() != trained.checkpoint.read_bytes():
        raise InputError(f"{checkpoint} holds another network: choose another output. This one is in {folder}")
    for name in (checkpoint.name, "log.jsonl"):
        with media.staged(checkpoint.with_name(name)) as draft:
            shutil.copyfile(folder / name, draft)
    return replace(trained, checkpoint=checkpoint)


def score(experiment: Experiment, trained: Trained | None = None) -> dict[str, Evaluation]:
    """The scores on each test set, of the network just `trained` or of the method that the parameters name."""
    with _threads(experiment):
        for seed in (random.seed, np.random.seed, torch.manual_seed):  # for a user's method that draws lots
            seed(experiment.seed)
        methods = {
            METHOD: _entrant(experiment, trained.checkpoint if trained else None, best_device(experiment.device))
        }
        return {
            name: evaluate(methods, i3d=experiment.i3d or None, dino=experiment.dino, **_frozen(protocol, experiment))
            for name, protocol in experiment.tests.items()
        }


def _entrant(experiment: Experiment, checkpoint: Path | None, device: str) -> AnyMethod:
    if experiment.is_own_method:
        return plugins.load(experiment.method)
    settings = experiment.fill_settings(checkpoint).model_copy(update={"device": device})
    flow = revision.digest(stamped({"flow": settings.flow}))
    return replace(
        Method.load(settings, None, _modify(experiment)), measure=partial(_examples(experiment).measure, flow)
    )


def _modify(experiment: Experiment) -> Callable[[torch.nn.Module], None] | None:
    if not experiment.modify or (experiment.method and not experiment.checkpoint):
        return None
    function = plugins.load(experiment.modify)

    def modify(network: torch.nn.Module) -> None:
        try:
            returned = function(network)
        except Exception as error:
            raise InputError(f"{experiment.modify} failed: {type(error).__name__}: {error}") from error
        if returned is not None and returned is not network:
            raise InputError(f"{experiment.modify} should change the network that it is given, and return nothing")

    return modify


def _frozen(protocol: Protocol, experiment: Experiment) -> dict[str, Any]:
    """The fields of a protocol that reads the same clips and masks from the cache, already rendered or shrunk."""
    if protocol.is_exported:
        return protocol.model_dump(exclude_unset=True)
    folder = _examples(experiment).folder / f"test-{revision.digest(stamped(protocol.model_dump()))}"
    with _alone(folder):
        if not folder.exists():
            export_test_set(folder, **protocol.model_dump())
    return {"data": folder}


def _cache(experiment: Experiment) -> Path:
    return Path(experiment.cache).expanduser()


def _examples(experiment: Experiment) -> Cache:
    return Cache(_cache(experiment) / f"data-{revision.revision(revision.EXAMPLES)}", shared=True)


def _alone(folder: Path) -> FileLock:
    """Makes any other run that wants this folder wait."""
    return FileLock(folder.with_name(f".{folder.name}.lock"))


@contextmanager
def _threads(experiment: Experiment) -> Iterator[None]:
    """A sum's rounding depends on how many cores share it, so on the CPU their number is a parameter."""
    before = torch.get_num_threads()
    if usable_device(best_device(experiment.device)).type == "cpu":
        torch.set_num_threads(experiment.threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
