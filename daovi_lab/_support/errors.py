"""The one error that means "the request is at fault, not the program", and the wording that its users share."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path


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


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose libraries are not installed. The command works in any folder."""
    return InputError(f"{what} needs an extra: pip install 'daovi-lab[{extra}]'")
