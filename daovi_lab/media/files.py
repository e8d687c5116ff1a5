"""Choose a reader by the path, and never leave a half-written or wrongly replaced output."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import InputError
from .footage import NARROWEST, Footage
from .images import IMAGE_SUFFIXES, image_files, open_images

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")  # that can be written
READ_SUFFIXES = (*VIDEO_SUFFIXES, ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".wmv", ".mxf")  # in a folder of clips
UNFINISHED = ".daovi-lab-unfinished-"  # begins the name of a folder in which an output is being written


def open_footage(path: Path) -> Footage:
    """A video, a folder of frames or a photo which, by its tags and its size, shows one whole sphere."""
    footage = open_any(path)
    (height, width), layout = footage.size, footage.layout
    if footage.fault or layout not in (None, "mono"):
        raise InputError(f"{path} {footage.fault or 'is tagged as stereo: export one eye'}")
    if width < NARROWEST * height:
        raise InputError(f"{path} is {width}×{height}, but an equirectangular panorama is about twice as wide as high")
    return footage


def clips_in(folder: Path) -> list[Path]:
    """The videos in a folder of clips. Nothing for a folder of frames, or a file."""
    if not folder.is_dir():
        return []
    clips = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in READ_SUFFIXES and path.is_file())
    return clips if len(clips) >= len(image_files(folder)) else []


def open_any(path: Path) -> Footage:
    """A video, a folder of frames or a photo, whatever it shows."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        return open_images(path)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return open_images(path)
    from .video_in import open_video  # PyAV loads only for video, so that training can do without it

    return open_video(path)


def check_output(path: Path, inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Refuse an output that is of no known kind, or whose writing would lose anything unasked."""
    suffix = path.suffix.lower()
    if suffix and suffix not in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES} and not path.is_dir():
        kinds = ", ".join([*VIDEO_SUFFIXES, *sorted(IMAGE_SUFFIXES)])
        raise InputError(f"cannot write {path}: use {kinds}, or no suffix for a folder of frames")
    for source in filter(Path.exists, inputs):
        if path.exists() and any(
            map(path.samefile, [source, *source.resolve().parents, *Path(os.path.normpath(source.absolute())).parents])
        ):
            raise InputError(
                f"{path} {'is' if path.samefile(source) else 'holds'} the input {source}: choose another output"
            )
        if suffix in IMAGE_SUFFIXES and path.parent.exists() and path.parent.samefile(source):
            raise InputError(f"{path} would be among the frames of the input {source}: choose another output")
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(UNFINISHED)] if path.is_dir() else []
    if not path.exists() or (path.is_dir() and not entries):
        return
    if not overwrite:
        raise InputError(f"{path} exists: choose another output, or pass --overwrite")
    if path.is_dir():
        for entry in entries:
            if entry.is_dir() or not (entry.suffix.lower() == ".png" or entry.name in (".DS_Store", "Thumbs.db")):
                raise InputError(f"will not replace {path}: it holds {entry.name}, which is not a PNG frame")
    elif not suffix:
        raise InputError(f"will not replace the file {path} by a folder of frames")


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
