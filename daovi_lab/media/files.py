"""Choose a reader by the path, and refuse an output that would replace anything wrongly."""

import os
from collections.abc import Iterable
from pathlib import Path

from .._support.errors import InputError
from .._support.outputs import UNFINISHED
from .footage import NARROWEST, Footage
from .images import IMAGE_SUFFIXES, image_files, open_images

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")  # that can be written
READ_SUFFIXES = (*VIDEO_SUFFIXES, ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".wmv", ".mxf")  # in a folder of clips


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
