"""A user's own losses, and a trial of all that is plugged into a training run, before it begins."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from .. import nets
from .._support.errors import InputError, suggestion
from .._support.plugins import Plugin, of_kind
from ..nets.plugins import applying, for_the_network, modification, modified, parts_named
from .batches import ProcessGroup
from .examples import Cache, Task
from .settings import Data, Loss, TrainSettings

Build = Callable[[TrainSettings], Task]
OwnLoss = Callable[[Tensor, Tensor, Tensor], Tensor]  # the result and the truth (B, T, 3, H, W), and holes (B, T, H, W)


def own_losses(plugins: Mapping[str, str]) -> dict[str, OwnLoss]:
    """The terms `loss.NAME` by name, each with its `weight` applied."""
    return {name: _weighted(plugin) for name, plugin in of_kind(plugins, "loss").items()}


def _weighted(plugin: Plugin) -> OwnLoss:
    arguments = dict(plugin.arguments)
    weight = arguments.pop("weight", 1)
    if type(weight) not in (int, float) or weight < 0:
        raise InputError(f"the weight of {plugin.label} should be a number, and at least 0")
    function = replace(plugin, arguments=arguments).load("result", "truth", "holes")

    def term(result: Tensor, truth: Tensor, holes: Tensor) -> Tensor:
        value = function(result, truth, holes)
        if not isinstance(value, Tensor) or value.shape not in ((), result.shape[:1]):
            raise InputError(f"{plugin.label} should return a tensor of shape () or (B,), not {_shapes(value)}")
        return weight * value.float().mean()

    return term


def check_plugins(settings: TrainSettings, build: Build) -> None:
    """Refuse a plug-in that fails, returns another shape, adds what is never used, or changes nothing.

    A misspelt name usually does one of the last two. One sample goes through the network before and after each plug-in.
    """
    with torch.random.fork_rng([]):
        for plugin in of_kind(settings.plugins, "loss").values():
            _check_loss(plugin, settings.model.frames, settings.data.width)
        if not (plugins := for_the_network(settings.plugins)):
            return
        task, batch = _task_and_sample(settings.model, settings.data.width, build)
        for slot, plugin in plugins.items():
            before = _Trace.of(_perturbed(task), batch)
            swapped = parts_named(task.network, slot.removeprefix("part.")) if slot.startswith("part.") else []
            task.network = modified(task.network, applying(slot, plugin))
            _compare(plugin, before, task, batch, swapped)


def check_on_checkpoint(plugins: Mapping[str, str], checkpoint: Path, width: int, build: Build) -> None:
    """Likewise for plug-ins that alter a trained network. Its stored weights replace any that they set."""
    network = nets.load_inpainter(checkpoint, modification(plugins))
    task, batch = _task_and_sample(network.design, width, build)
    if not network.design.modified_by:
        task.network = nets.load_inpainter(checkpoint)
    before, task.network = _Trace.of(task, batch), network
    *_, last = for_the_network(plugins).values()
    _compare(last, before, task, batch, [])


def _check_loss(plugin: Plugin, frames: int, width: int) -> None:
    painted, truth = torch.rand(2, 2, frames, 3, width // 2, width).unbind()
    holes = torch.rand(2, frames, width // 2, width) < 0.5
    value = _weighted(plugin)(painted.requires_grad_().where(holes[:, :, None], truth), truth, holes)
    if not value.requires_grad:
        raise InputError(f"{plugin.label} has no gradient: compute it from `result`, with torch")
    with plugin.blamed(f"{plugin.label} failed"):
        (gradient,) = torch.autograd.grad(value, painted)
    if not (value.isfinite() and gradient.isfinite().all()):
        raise InputError(f"{plugin.label} or its gradient is not finite on random pictures")


def _compare(plugin: Plugin, before: "_Trace", task: Task, batch: Any, swapped: list[str]) -> None:
    """The `swapped` modules, and the whole network, must return the shapes that they did `before`."""
    with plugin.blamed(f"with {plugin.label} the network fails"):
        after = _Trace.of(task, batch, {path: before.shapes[path] for path in ("", *swapped) if path in before.shapes})
    for part, kind in after.unused.items():
        if before.parts.get(part) is not kind:
            known = [each for each in before.parts if each.rpartition(".")[0] == part.rpartition(".")[0]]
            hint = f": {suggestion(part, known)}" if known and part not in before.parts else ""
            raise InputError(f"{plugin.label} adds {part}, but nothing in the network uses it{hint}")
    if (after.parts, after.training, after.loss) == (before.parts, before.training, before.loss):
        raise InputError(f"{plugin.label} changes nothing that the network computes: check the names that it sets")


@dataclass(frozen=True)
class _Trace:
    """What a network did in one pass. Modules and parameters go by their paths."""

    parts: dict[str, type]  # every module and parameter
    unused: dict[str, type]  # modules that did not run, and trainable parameters that cannot move the loss
    shapes: dict[str, str]  # of what each module first returned
    training: list[tuple[bool, bool]]  # for each parameter: whether it learns, and whether a hook alters its gradient
    loss: float

    @classmethod
    def of(cls, task: Task, batch: Any, expected: Mapping[str, str] | None = None) -> "_Trace":
        network, used, shapes = task.train().network, set[int](), dict[str, str]()

        def note(path: str, module: nn.Module, _: Any, output: Any) -> None:
            used.add(id(module))
            found = shapes.setdefault(path, _shapes(output))
            if expected and found != expected.get(path, found):
                raise InputError(f"{path or 'it'} should return {expected[path]}, not {found}")

        # Only the graph is wanted, so the tensors for a backward pass, which can take gigabytes, are dropped.
        graph_only = torch.autograd.graph.saved_tensors_hooks(lambda _: None, torch.as_tensor)
        with ExitStack() as hooks, torch.random.fork_rng([]), graph_only:
            for path, module in network.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(note, path)))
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
            shapes,
            [(parameter.requires_grad, bool(parameter._backward_hooks)) for parameter in network.parameters()],
            float(loss.detach()),
        )


def _shapes(output: Any) -> str:
    if isinstance(output, Tensor):
        return str(tuple(output.shape))
    inner = f"({', '.join(map(_shapes, output))})" if isinstance(output, tuple | list) else ""
    return type(output).__name__ + inner


def _leaves(loss: Tensor) -> list[Tensor]:
    """The tensors that a backward pass from `loss` would give a gradient."""
    nodes = [loss.grad_fn] if loss.grad_fn else []
    seen = set(nodes)
    for node in nodes:  # the list grows as it is read
        new = {earlier for earlier, _ in node.next_functions if earlier} - seen
        seen |= new
        nodes += new
    return [node.variable for node in nodes if hasattr(node, "variable")]


@torch.no_grad()
def _perturbed(task: Task) -> Task:
    """Layers that start at zero would hide a change behind them."""
    for parameter in task.network.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    return task


def _task_and_sample(design: nets.FamilyArchitecture, width: int, build: Build) -> tuple[Task, Any]:
    """The task of an untrained network with no plug-ins, and a batch of one sample from a generated scene."""
    data = Data(examples=1, validation_examples=1, frames=design.frames, width=width)
    changes = {"model": design.model_copy(update={"modified_by": None}), "data": data, "loss": Loss(adversarial=0)}
    settings = TrainSettings().model_copy(update=changes)
    return build(settings), _sample(settings.model, data, build)


@lru_cache(maxsize=4)  # the arms of a grid share it
def _sample(design: nets.FamilyArchitecture, data: Data, build: Build) -> Any:
    task = build(TrainSettings().model_copy(update={"model": design, "data": data}))
    with tempfile.TemporaryDirectory() as folder:
        cache = Cache(Path(folder), shared=False)
        (example,) = task.examples(task.sources(data)[0], range(1), data, cache, ProcessGroup(), progress=False)
        return default_collate([task.draw(example, Random(0))])
