"""Write files whole or not at all."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .errors import InputError

UNFINISHED = ".daovi-lab-unfinished-"  # begins the name of a folder in which an output is being written


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Write files by name, all or none. Whatever else the folder has gained during a long job stays."""
    with ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(staged(folder / name)).write_text(text, encoding="utf-8")


def nearest_folder(target: Path) -> Path:
    """The nearest folder that exists is on the right disk, and a failure there leaves no new folder behind."""
    return next(folder for folder in (target, *target.parents) if folder.is_dir())


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden place in which to write `path`. It takes the place of `path` only if all goes well."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=nearest_folder(target)) as scratch:
            draft, old = Path(scratch, f"new{path.suffix}"), Path(scratch, "old")
            yield draft
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.is_dir():
                draft.replace(target)
                return
            # A folder that exists stays where it is: it may be a mount, or someone's working directory.
            old.mkdir()
            for source, destination in ((target, old), (draft, target)):
                for entry in list(source.iterdir()):
                    if not entry.name.startswith(UNFINISHED):
                        entry.rename(destination / entry.name)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
