"""Write outputs whole, one job at a time, and remove or replace nothing that a command did not write.

`claim_file` and `claim_folder` are for a result, which appears once it is complete. `locked` is for a folder that
grows over time and is resumed, such as a training run. `staged` writes one file inside such a folder, or in a cache.
"""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError
from .revision import digest

UNFINISHED = ".daovi-lab-unfinished-"  # begins the name of a folder in which an output is being written
_STAGED = f"{UNFINISHED}file-"

Versions = dict[Path, tuple[int, int, int] | None]  # files, each with its `_version`


@dataclass
class Claim:
    """The right to write one output. What is put at `draft` becomes the output when the claim ends without error."""

    draft: Path
    workspace: Path  # a hidden folder for the job's use, which may hold what an interrupted job left there
    resumable: bool  # whether to keep the workspace if the job fails; at first, whether something was left


def resolved(path: str | os.PathLike[str]) -> Path:
    """Where a path really leads, with `~`, `..` and links followed, whether or not it exists."""
    return Path(os.path.realpath(Path(path).expanduser()))


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files and those that file managers add."""
    return sorted(entry for entry in folder.glob("[!.]*") if entry.name not in ("Thumbs.db", "desktop.ini"))


def folder_names(titles: Iterable[str]) -> dict[str, str]:
    """For each title, a name that any disk takes, and that differs from the others even where capitals do not count."""
    names: dict[str, str] = {}
    for title in titles:
        plain = re.sub(r"[^a-z0-9.]+", "-", title.lower())[:60].strip("-.")
        is_free = plain and plain not in names.values()
        names[title] = plain if is_free else f"{plain or 'arm'}-{digest(title)[:8]}"
    return names


def stamps_of(files: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """Each file's place, size and time. A job can be resumed while those of its inputs stay the same."""
    return [(resolved(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@contextmanager
def claim_file(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Claim]:
    """Claim a file for the length of a job. One that exists needs `overwrite`, and may not be among the `inputs`."""
    target = resolved(path)
    _refuse_inputs(path, [target], [target], inputs)
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{path} exists and is not a file: choose another output")
    if target.exists() and not overwrite:
        raise _exists(path)
    before = _version(target)
    with _drafting(path, target) as claim:
        yield claim
        if _version(target) not in (None, before):
            raise _set_aside(claim, target, path)
        if target.exists():
            shutil.copymode(target, claim.draft)  # a private file stays private
        target.parent.mkdir(parents=True, exist_ok=True)
        claim.draft.replace(target)


@contextmanager
def claim_folder(
    path: Path, names: Collection[str] = (), *, overwrite: bool, inputs: Iterable[Path] = (), shared: bool = False
) -> Iterator[Claim]:
    """Claim a folder for the length of a job. The draft is an empty folder.

    `names` are the files that the job will write, relative to the folder, as far as they are known. With `overwrite`,
    files of those names are replaced, and what else an earlier claim wrote here is removed. Any other file is a
    reason to refuse. In a `shared` folder only the entries that the `names` begin with count, and the rest is the
    user's. A name that ends in a slash is a folder.
    """
    target = _as_folder(path)
    named = {target / name for name in names if not name.endswith("/")}
    parts = sorted({target / Path(name).parts[0] for name in names}) if shared else [target]
    _refuse_inputs(path, parts, [], inputs := list(inputs))
    before: Versions = {}
    for file in (file for part in parts for file in _files_at(part)):
        shown = file.relative_to(target)
        if not overwrite:
            raise _exists(path / shown.parts[0] if shared else path)
        if file not in named and not _is_marked(file, target):
            raise InputError(
                f"will not replace {path / shown.parent}: it holds {file.name}, which is not known to be from an"
                " earlier run. Move that away, or choose another output"
            )
        before[file] = _version(file)
    _refuse_inputs(path, [], before, inputs)
    with _drafting(path, target) as claim:
        claim.draft.mkdir()
        yield claim
        _publish_folder(claim, target, before, path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of a folder, which need not exist yet. Look at what it holds only once inside."""
    target = _as_folder(folder)
    with _lock(folder, target):
        for leftover in target.glob(f"{_STAGED}*"):  # of a process that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        yield


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden place in which to write a file of our own. It takes the place of `path` only if all goes well."""
    target = resolved(path)
    with _writing(path), tempfile.TemporaryDirectory(prefix=_STAGED, dir=_nearest_folder(target)) as scratch:
        yield (draft := Path(scratch, f"new{path.suffix}"))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Write files of our own by name, all or none."""
    with ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(staged(folder / name)).write_text(text, encoding="utf-8")


def _nearest_folder(target: Path) -> Path:
    """The nearest folder that exists is on the right disk, and a failure there leaves no new folder behind."""
    return next(folder for folder in (target, *target.parents) if folder.is_dir())


def _as_folder(path: Path) -> Path:
    target = resolved(path)
    if os.path.lexists(target) and not target.is_dir():
        raise InputError(f"{path} is a file: choose a folder")
    return target


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists: choose another output, or pass --overwrite")


def _refuse_inputs(path: Path, places: Iterable[Path], files: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse if one of the `places` is or holds an input, or one of the `files` belongs to a folder that is an input.

    Files are compared by identity, which sees through links, and through other spellings on a disk that ignores case.
    """
    taken, replaced = _identities(places), _identities(files)
    for source in filter(Path.exists, inputs):
        if taken & _identities([source]):
            raise InputError(f"{path} is the input {source}: choose another output")
        if taken & _identities([*resolved(source).parents, source.parent]):
            raise InputError(f"{path} holds the input {source}: choose another output")
        if replaced and replaced & _identities(visible_entries(source)):
            raise InputError(f"writing {path} would replace a part of the input {source}: choose another output")


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    return {(status.st_dev, status.st_ino) for status in map(Path.stat, filter(Path.exists, paths))}


def _version(file: Path) -> tuple[int, int, int] | None:
    """Changes when a file is edited or replaced. None if there is no file."""
    if not os.path.lexists(file):
        return None
    status = file.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files_at(path: Path) -> Iterator[Path]:
    """A file itself, or the visible files at any depth of a folder. A link inside the folder counts as a file."""
    if not path.is_dir():
        yield from [path] if os.path.lexists(path) else []
        return
    for entry in visible_entries(path):
        yield from [entry] if entry.is_symlink() else _files_at(entry)


def _marked_time(file: Path, folder: Path) -> int:
    """The modification time, in nanoseconds, that marks a file as written by us and untouched since.

    Its microseconds are a checksum of the file's name, size and second. A list of our files would do the same job, but
    it would lie among the frames, and many tools take every file in a folder for a frame. Editing, renaming or copying
    a file removes the mark, as does a disk with coarse times. Such a file is then never deleted.
    """
    status = file.lstat()
    second = status.st_mtime_ns // 10**9
    checksum = zlib.crc32(os.fsencode(f"{file.relative_to(folder).as_posix()} {status.st_size} {second}"))
    return second * 10**9 + (1 + checksum % 999_999) * 1000


def _is_marked(file: Path, folder: Path) -> bool:
    return file.lstat().st_mtime_ns == _marked_time(file, folder)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _lock(path: Path, target: Path) -> Iterator[Claim]:
    """Lock the hidden folder that belongs to `target`. The system releases the lock if the process dies."""

    def hidden_in(folder: Path) -> Path:
        return folder / f"{UNFINISHED}{zlib.crc32(os.fsencode(target.relative_to(folder))):08x}"

    # An earlier job may have begun before the nearest folder existed.
    begun = filter(os.path.isdir, map(hidden_in, (target, *target.parents)))
    with _writing(path):
        scratch = next(begun, None) or hidden_in(_nearest_folder(target))
        scratch.mkdir(exist_ok=True)
        lock = FileLock(scratch / "lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another job is writing {path}") from None
    draft = scratch / "draft" / f"new{path.suffix}"
    shutil.rmtree(draft.parent, ignore_errors=True)  # of a process that was killed
    claim = Claim(draft, scratch, resumable=any(entry.name != "lock" for entry in scratch.iterdir()))
    try:
        yield claim
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)
        lock.release()
        if not claim.resumable:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _drafting(path: Path, target: Path) -> Iterator[Claim]:
    """A locked claim with no draft yet. Errors name the output, and not its draft."""
    with _lock(path, target) as claim:
        try:
            claim.draft.parent.mkdir()
            yield claim
        except OSError as error:
            advice = ". Repeat the command to go on from where it stopped" if claim.resumable else ""
            raise InputError(f"cannot write {path}: {error.strerror or error}{advice}") from None
        except InputError as error:
            error.args = (str(error).replace(str(claim.draft), str(path)),)
            raise
        except KeyboardInterrupt as stop:
            if not claim.resumable and UNFINISHED not in str(target):  # a claim within another's draft has no say
                stop.add_note(f"Nothing was written to {path}.")
            raise
        claim.resumable = False


def _publish_folder(claim: Claim, target: Path, before: Versions, path: Path) -> None:
    """Move a draft's files into `target`, in place of the files `before`. What was saved there meanwhile stays."""
    draft = claim.draft
    new = {target / file.relative_to(draft): file for file in sorted(draft.rglob("*")) if file.is_file()}
    for file in new.values():
        os.utime(file, ns=(_marked_time(file, draft),) * 2)
    if not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(target)
        return
    old = {file for file, version in before.items() if _version(file) == version}
    if not target.is_dir() or any(os.path.lexists(file) for file in new.keys() - old):
        raise _set_aside(claim, target, path)

    # A folder that exists stays where it is: it may be a mount, or someone's working directory.
    moves = [(file, draft.with_name(f"old-{number}")) for number, file in enumerate(old)]
    moves += [(file, destination) for destination, file in new.items()]
    with ExitStack() as undo:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, destination)
            undo.callback(shutil.move, destination, source)
        undo.pop_all()
    for folder in sorted({folder for file in old for folder in file.relative_to(target).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it is still in use
            (target / folder).rmdir()


def _set_aside(claim: Claim, target: Path, path: Path) -> InputError:
    """Keep a finished result under a free name, because something else has taken its place."""
    free = (claim.workspace.parent / f"{target.stem}-{number}{target.suffix}" for number in count(2))
    claim.resumable = False
    kept = claim.draft.rename(next(name for name in free if not os.path.lexists(name)))
    return InputError(f"{path} was changed while the job ran, so it is left as it is. The result is in {kept}")
