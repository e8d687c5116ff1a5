"""Options that several commands have, and ways to declare and read them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that exists.")]
NoSolutions = Annotated[bool, Option("--no-solutions", help="Leave out the exercises' solutions, for a class.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugins", metavar="FILE", help="Your code, for a checkpoint with parts of your own.")
]


def setting(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    """A pair of flags, `--name` and `--no-name`, for a choice that is otherwise found from the input."""
    return Option(f"--{name}/--no-{name}", help=text, show_default=False)


def given(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """Those of a command's arguments that the user set, but for some `others`."""
    return {name: value for name, value in arguments.items() if value is not None and name not in others}
