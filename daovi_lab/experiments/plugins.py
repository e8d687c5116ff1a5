"""A user's own code, named as `file.py:function`: load it, notice when it changes, and check that it has an effect."""

import re
import runpy
import sys
import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from .. import nets
from .._support.errors import InputError, suggestion
from ..nets.checkpoints import Modify
from ..tasks import make_task
from ..training import Task, TrainSettings
from ..training.batches import ProcessGroup
from ..training.examples import Cache
from ..training.settings import Data, Loss

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def split(name: str) -> tuple[Path, str]:
    """The file and the function."""
    file, _, function = name.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise InputError(f"{name!r} should name a function of yours, as in mine.py:fill")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"{path} does not exist")
    return path, function


def load(name: str) -> Callable[..., Any]:
    """Run the file, which may import those beside it, and return the function."""
    path, function = split(name)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        defined = runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        raise InputError(f"{path} does not run: {type(error).__name__}: {error}") from None
    own = [key for key, value in defined.items() if callable(value) and not key.startswith("_")]
    if not callable(defined.get(function)):
        raise InputError(f"{path} has no function {function}" + (f": {suggestion(function, own)}" if own else ""))
    return defined[function]


def with_imports(source: bytes, folder: Path) -> list[bytes]:
    """Some code, and that of the modules and packages in `folder` which it imports, at any remove."""
    sources, seen = [source], {"daovi_lab"}
    for text in sources:  # the list grows as it is read
        for name in re.findall(r"\w+", b" ".join(map(b" ".join, _IMPORT.findall(text))).decode()):
            if name not in seen:
                seen.add(name)
                package = sorted((folder / name).rglob("*.py"))
                sources += [path.read_bytes() for path in (folder / f"{name}.py", *package) if path.is_file()]
    return sources


def identity(name: str) -> tuple[str, list[bytes]]:
    """Changes whenever the function might."""
    path, function = split(name)
    return function, with_imports(path.read_bytes(), path.parent)


def load_modification(name: str) -> Modify:
    """A function that alters a network in place. Its failures become errors that name it."""
    function = load(name)

    def modify(network: nn.Module) -> None:
        try:
            returned = function(network)
        except Exception as error:
            raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
        if returned is not None and returned is not network:
            raise InputError(f"{name} should change the network that it is given, and return nothing")

    return modify


def check_modification(name: str, network: nets.FamilyArchitecture | Path, width: int) -> None:
    """Refuse a function that adds what the network never uses, or changes nothing. A misspelt name does either.

    It compares one pass over a training sample of this `width` with and without the function. The `network` is the
    architecture of one that is to be trained, or a checkpoint.
    """
    modify = load_modification(name)
    design = nets.load_inpainter(network, modify).design if isinstance(network, Path) else network
    original, batch = _task_and_sample(design, width)
    with torch.no_grad():
        for parameter in original.network.parameters():  # layers that start at zero would hide a change behind them
            parameter.add_(0.02 * torch.randn_like(parameter))
    if isinstance(network, Path) and not design.modified_by:
        original.network = nets.load_inpainter(network)
    modified = deepcopy(original)
    before = _Trace.of(original, batch)
    if isinstance(network, Path):
        modified.network = nets.load_inpainter(network, modify)
    else:
        modify(modified.network)
    try:
        after = _Trace.of(modified, batch)
    except Exception as error:
        raise InputError(f"after {name} the network fails: {type(error).__name__}: {error}") from error

    for part, kind in after.unused.items():
        if before.parts.get(part) is not kind:
            known = [each for each in before.parts if each.rpartition(".")[0] == part.rpartition(".")[0]]
            hint = f": {suggestion(part, known)}" if known and part not in before.parts else ""
            raise InputError(f"{name} adds {part}, but nothing in the network uses it{hint}")
    if (after.parts, after.training, after.loss) == (before.parts, before.training, before.loss):
        raise InputError(f"{name} changes nothing that the network computes: check the names that it sets")


@dataclass(frozen=True)
class _Trace:
    """What a network did in one pass. Modules and parameters go by their names."""

    parts: dict[str, type]  # every module and parameter
    unused: dict[str, type]  # modules that did not run, and trainable parameters that cannot move the loss
    training: list[tuple[bool, bool]]  # for each parameter: whether it learns, and whether a hook alters its gradient
    loss: float

    @classmethod
    def of(cls, task: Task, batch: Any) -> "_Trace":
        network, used = task.train().network, set[int]()
        for module in network.modules():
            module.register_forward_pre_hook(lambda module, _: used.add(id(module)))
        # Only the graph is wanted, so the tensors for a backward pass, which can take gigabytes, are dropped.
        with torch.random.fork_rng([]), torch.autograd.graph.saved_tensors_hooks(lambda _: None, torch.as_tensor):
            torch.manual_seed(0)
            loss = torch.stack(list(task(batch).values())).sum()
        used |= set(map(id, _leaves(loss)))

        def is_used(part: nn.Module | Tensor) -> bool:
            if isinstance(part, Tensor):
                return id(part) in used or not part.requires_grad
            return any(id(inner) in used for inner in (*part.modules(), *part.parameters()))

        parts: dict[str, nn.Module | Tensor] = {**dict(network.named_modules()), **dict(network.named_parameters())}
        return cls(
            {name: type(part) for name, part in parts.items() if name},
            {name: type(part) for name, part in parts.items() if not is_used(part)},
            [(parameter.requires_grad, bool(parameter._backward_hooks)) for parameter in network.parameters()],
            float(loss.detach()),
        )


def _leaves(loss: Tensor) -> list[Tensor]:
    """The tensors that a backward pass from `loss` would give a gradient."""
    nodes = [loss.grad_fn] if loss.grad_fn else []
    seen = set(nodes)
    for node in nodes:  # the list grows as it is read
        new = {earlier for earlier, _ in node.next_functions if earlier} - seen
        seen |= new
        nodes += new
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _task_and_sample(design: nets.FamilyArchitecture, width: int) -> tuple[Task, Any]:
    """An untrained network's task, and a batch of one sample from a generated scene."""
    data = Data(examples=1, validation_examples=1, frames=design.frames, width=width)
    task = make_task(TrainSettings().model_copy(update={"model": design, "data": data, "loss": Loss(adversarial=0)}))
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache(Path(folder), shared=False)
        (example,) = task.examples(task.sources(data)[0], range(1), data, cache, ProcessGroup(), progress=False)
        return task, default_collate([task.draw(example, Random(0))])
