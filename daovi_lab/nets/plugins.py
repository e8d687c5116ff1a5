"""A user's own network, or own parts of one. A checkpoint records their names, and never runs them by itself.

network      function(design) returns an `Inpainter`
part.NAME    function(old, design) returns the module that takes the place of each part of that name
modify       function(network) alters the network in any way
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from torch import nn

from .._support.errors import InputError, suggestion
from .._support.plugins import Plugin, definitions_in, is_defined_in
from .daovi import Inpainter

Modify = Callable[[Any], object]  # alters a newly built network in place, or returns an `Inpainter` to replace it
Code = str | os.PathLike[str] | Callable[..., Any]  # a file that holds plug-ins, or one of them
_ORDER = ("network", "part", "modify")


def for_the_network(plugins: Mapping[str, str]) -> dict[str, Plugin]:
    """Those of the plug-ins that build or alter the network, by slot, in the order in which they are applied."""
    ordered = (slot for kind in _ORDER for slot in sorted(plugins) if slot.partition(".")[0] == kind)
    return {slot: Plugin.parse(plugins[slot]) for slot in ordered}


def record_of(plugins: Mapping[str, str]) -> str | None:
    """What a checkpoint keeps as `modified_by`: a line for each plug-in."""
    lines = (f"{slot}={plugin.label}".removeprefix("modify=") for slot, plugin in for_the_network(plugins).items())
    return "\n".join(lines) or None


def modification(plugins: Mapping[str, str]) -> Modify | None:
    """The function that applies them all."""
    steps = [applying(slot, plugin) for slot, plugin in for_the_network(plugins).items()]
    return _in_turn(steps) if steps else None


def as_recorded(record: str, code: Code | Sequence[Code]) -> Modify:
    """The `modification` that a checkpoint's `record` describes, with functions only from the given `code`."""
    given, steps = [code] if isinstance(code, str | os.PathLike) or callable(code) else list(code), []
    for line in record.splitlines():
        slot, text = line.split("=", 1) if line.startswith(("network=", "part.")) else ("modify", line)
        plugin = Plugin.parse(text)
        steps.append(applying(slot, *_find(plugin, given)))
    return _in_turn(steps)


def _find(plugin: Plugin, given: list[Code]) -> tuple[Plugin, Callable[..., Any]]:
    """What a file merely imports does not count, or a checkpoint could call anything with arguments of its choice."""
    for function in filter(callable, given):
        if getattr(function, "__name__", None) == plugin.name:
            return plugin, function
    files = [Path(each).expanduser() for each in given if isinstance(each, str | os.PathLike)]
    for path in sorted(files, key=lambda path: path.name != plugin.path.name):
        if is_defined_in(path, defined := definitions_in(path).get(plugin.name)):
            assert defined
            return replace(plugin, path=path), defined
    raise InputError(f"the checkpoint needs {plugin.label}, which the plug-ins that were given do not define")


def modified(network: nn.Module, modify: Modify | None) -> Any:
    """The network after `modify`."""
    returned = modify(network) if modify else None
    return returned if isinstance(returned, Inpainter) else network


def _in_turn(steps: list[Modify]) -> Modify:
    def modify(network: Inpainter) -> Inpainter:
        for step in steps:
            network = modified(network, step)
        return network

    return modify


def applying(slot: str, plugin: Plugin, function: Callable[..., Any] | None = None) -> Modify:
    """The `Modify` for one plug-in. `function` stands in for its file."""

    def build(old: Inpainter) -> Inpainter:
        network = plugin.load("design", function=function)(old.design)
        if not isinstance(network, Inpainter):
            raise InputError(f"{plugin.label} should give a subclass of nets.Inpainter, not {type(network).__name__}")
        network.flow_completion, network.depth_completion = old.flow_completion, old.depth_completion
        return network

    def swap(network: Inpainter) -> None:
        make = plugin.load("old", "design", function=function)
        for path in parts_named(network, slot.removeprefix("part.")):
            if not isinstance(part := make(network.get_submodule(path), network.design), nn.Module):
                raise InputError(f"{plugin.label} should give a torch module, not {type(part).__name__}")
            network.set_submodule(path, part)

    def alter(network: Inpainter) -> None:
        if plugin.load("network", function=function)(network) not in (None, network):
            raise InputError(f"{plugin.label} should change the network that it is given, and return nothing")

    return {"network": build, "modify": alter}.get(slot, swap)


def parts_named(network: nn.Module, name: str) -> list[str]:
    """The paths of the modules that end in `name`, in which * stands for anything. They must be of one class."""
    parts = {path: type(part) for path, part in network.named_modules() if path}
    found = [path for path in parts if fnmatchcase(f".{path}", f"*.{name}")]
    if not found:
        names = dict.fromkeys(last for path in parts if not (last := path.rpartition(".")[2]).isdecimal())
        raise InputError(f"the network has no part {name}: {suggestion(name, names)}")
    if other := next((path for path in found if parts[path] is not parts[found[0]]), None):
        raise InputError(f"part.{name} could be {found[0]} or {other}, which differ in kind: give more of the path")
    return found
