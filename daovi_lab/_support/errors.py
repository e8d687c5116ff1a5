"""The one error that means "the request is at fault, not the program", and the wording that its users share."""

import sys
from collections.abc import Collection
from difflib import get_close_matches
from importlib import metadata
from pathlib import Path

EXTRAS = {
    "dask": "dask[distributed]>=2027.1",
    "hub": "transformers>=5.27",
    "raft": "torchvision>=0.29",
    "tensorboard": "tensorboard>=2.22",
}


class InputError(ValueError):
    """A file or a setting cannot be used. The message is one line that names the cause."""


def check_file(path: Path, kind: str, limit: int) -> None:
    """Refuse what is not a file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > limit:
        most = f"{limit // 10**6} MB" if limit >= 10**6 else f"{limit // 1000} kB"
        raise InputError(f"{path} is too large for {kind}: the limit is {most}")


def check_folder(folder: Path) -> None:
    """Refuse a file where a folder is to be written."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: choose a folder")


def suggestion(name: str, known: Collection[str]) -> str:
    """What to say to someone who typed a name that is not among the `known`."""
    close = get_close_matches(name, known, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"


def check_version(what: object, version: float, newest: int) -> None:
    """Refuse a stored file whose format is newer than the `newest` that this release reads."""
    if version > newest:
        raise InputError(f"{what} has format version {version:g}, from a newer daovi-lab: upgrade to open it")


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose libraries are not installed, with a command that installs them.

    The command names this very Python, and the libraries themselves: daovi-lab is not on PyPI.
    Double quotes are the ones that every shell understands.
    """
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    command = f'{python} -m pip install "{EXTRAS[extra]}"'
    if extra == "raft":  # each torchvision needs one exact torch, and pip would replace the installed one to get it
        command += f' "torch=={metadata.version("torch")}" (with the --index-url that torch came from, if it had one)'
    return InputError(f"{what} needs a library that is not installed: {command}")
