"""Settings as users type them, in YAML or as NAME=VALUE. Values stay text until it is known what they are for."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError, check_file

MAX_FILE_BYTES = 100_000
_NOTHING = ("~", "none", "null")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]{0,30})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


class Quoted(str):
    """Text that was in quotes, and so is never taken for a number."""


def read_yaml(path: Path, *, named_groups: Collection[str] = ()) -> dict[str, Any]:
    """The names and values in a file. Under one of `named_groups`, a name with no value is an empty group."""
    check_file(path, "a settings file", MAX_FILE_BYTES)
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, _Composer)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} should hold lines of the form `name: value`")
        for name, group in root.value:
            if name.value in named_groups and isinstance(group, yaml.MappingNode):
                group.value = [(key, yaml.MappingNode("", []) if _is_blank(own) else own) for key, own in group.value]
        return _value(root)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def parse_changes(typed: Iterable[str]) -> dict[str, Any]:
    """Each `name=value`. A value is `none`, a list in brackets, or text, which the settings convert by themselves."""
    changes: dict[str, Any] = {}
    for change in typed:
        name, _, text = (part.strip() for part in change.partition("="))
        if not (name and text):
            raise InputError(f"a change of setting should be NAME=VALUE, not {change!r}")
        if text.startswith("[") and text.endswith("]"):
            changes[name] = [part.strip() for part in text[1:-1].split(",")]
        else:
            changes[name] = None if text.lower() in _NOTHING else text
    return changes


def guess(value: Any) -> Any:
    """Typed text as the truth value or number that it spells, for a setting whose type nothing gives."""
    if isinstance(value, dict):
        return {name: guess(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [guess(item) for item in value]
    if not isinstance(value, str):
        return value
    if isinstance(value, Quoted):
        return str(value)
    if _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return _TRUTH.get(value.lower(), value)


def flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Groups within groups as `group.name`."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": own for inner, own in flattened(value).items()}
        else:
            flat[name] = value
    return flat


class _Composer(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported")
        return super().compose_node(parent, index)


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.value and not node.style


def _value(node: yaml.Node) -> Any:
    """YAML's own guesses would make `1e-4` a word and a folder `010` a number."""
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        names = [name.value for name, _ in node.value]
        if not all(isinstance(name, str) for name in names):
            raise yaml.YAMLError(f"a name near line {node.start_mark.line + 1} is not plain text")
        if len(set(names)) < len(names):
            raise yaml.YAMLError(f"{max(names, key=names.count)} is set twice")
        return {name.value: _value(value) for name, value in node.value}
    if _is_blank(node):  # taken as none, a forgotten `clips:` would quietly train on generated scenes
        raise yaml.YAMLError(f"line {node.start_mark.line + 1} has no value")
    assert isinstance(node, yaml.ScalarNode)
    if node.style:
        return Quoted(node.value)
    return None if node.value.lower() in _NOTHING else node.value
