"""Fill each video and photo of a folder by itself."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import masks, media
from .._support.errors import InputError, check_folder
from .._support.outputs import resolved, visible_entries
from .._support.settings import Coding, Settings
from ..media.files import READ_SUFFIXES, VIDEO_SUFFIXES, Contents, folder_contents
from ..media.stills import IMAGE_SUFFIXES
from .api import inpaint_file
from .inputs import Mask, Time, as_mask, as_path, files_among
from .run import Report


class Skipped(InputError):
    """An entry of a batch's folder that is neither a video nor a picture."""


def is_batch(clip: Path, output: Path, mask: Mask = None, **options: Any) -> bool | None:
    """Whether a request is for `inpaint_folder`, or else for `inpaint_file`.

    None if the request itself asks for one clip, so that the pictures have not been looked at.
    """
    if not as_path(clip).is_dir():
        return None
    contents = _contents(as_path(clip), output, mask, options)
    if contents.is_mostly_videos:
        return True
    is_timed = any(options.get(name) is not None for name in ("start", "end")) or _moves(mask)
    if not contents.pictures or _names_a_file(output) or is_timed:
        return None
    return not contents.is_clip()


def inpaint_folder(
    clips: str | os.PathLike[str],
    output: str | os.PathLike[str],
    mask: Mask = None,
    *,
    start: Time = None,
    end: Time = None,
    codec: str | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Iterator[tuple[Path, Report | InputError | None]]:
    """`inpaint_file` each video and photo of a folder into another, and yield each output with how it went.

    One that fails does not stop the rest. None means that the output was there already. Any other entry of the folder
    is yielded itself, with a `Skipped` error. `start`, `end` and `codec` apply to the videos.
    """
    source, folder = as_path(clips), as_path(output)
    contents = _contents(source, folder, mask, settings)
    _check_folders(source, folder, contents)
    # What is wrong with the request is said once, and not for each file.
    Coding.checked(codec=codec, lossless=lossless)
    chosen = Settings.checked(**settings)
    if mask is None and not chosen.nadir:
        raise InputError("nothing to remove: give --mask, --nadir or both")
    for path in files_among(mask, chosen.plate, chosen.logo, chosen.checkpoint, chosen.inpainter_file):
        if not path.exists():
            raise InputError(f"{path} does not exist")

    own_masks = _masks_of_photos(mask, contents.pictures)
    options: dict[str, Any] = settings | {"lossless": lossless, "overwrite": overwrite, "progress": progress}

    files = sorted([*contents.videos, *contents.pictures])
    inputs = {resolved(each): each for each in (*files, *(own_masks or {}).values())}

    def fill(file: Path, path: Path) -> Report:
        if other := inputs.get(resolved(path)):  # each file's own job knows only its own inputs
            raise InputError(f"{path} is the input {other}: choose another output")
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return inpaint_file(file, path, mask, start=start, end=end, codec=codec, **options)
        if own_masks is None:
            return inpaint_file(file, path, mask, **options)
        if file not in own_masks:
            raise InputError(f"{mask} holds no mask named {file.stem}")
        report = inpaint_file(file, path, own_masks[file], **options)
        report.notes.append(f"Its mask was {own_masks[file]}")
        return report

    for entry in contents.others:
        kind = "a folder" if entry.is_dir() else "not a kind of video or picture that can be read"
        yield entry, Skipped(f"it is {kind}")
    for file in files:
        path = folder / file.name
        try:
            path = folder / _output_name(file)
            outcome = None if resolved(path).exists() and not overwrite else fill(file, path)
        except InputError as error:
            yield path, error
        else:
            yield path, outcome


def _contents(source: Path, output: Path, mask: Mask, settings: dict[str, Any]) -> Contents:
    if not source.is_dir():
        raise InputError(f"{source} {'is not a folder' if source.exists() else 'does not exist'}")
    return folder_contents(source, files_among(output, mask, *map(settings.get, ("plate", "logo", "depth"))))


def _check_folders(source: Path, folder: Path, contents: Contents) -> None:
    if not (contents.videos or contents.pictures):
        raise InputError(f"{source} holds no videos or pictures")
    if _names_a_file(folder):
        raise InputError(f"{source} is a batch of clips or photos, so the output should be a folder too")
    check_folder(folder)
    if resolved(folder).exists() and resolved(folder).samefile(source):
        raise InputError(f"{folder} holds the clips or photos themselves: choose another output")


def _names_a_file(output: Path) -> bool:
    return output.suffix.lower() in {*VIDEO_SUFFIXES, *IMAGE_SUFFIXES} and not resolved(output).is_dir()


def _moves(mask: Mask) -> bool:
    """Whether a mask was made for a clip: a video, or a recipe that changes over time."""
    given = as_mask(mask)
    if isinstance(given, Path):
        return (
            not masks.Recipe.load(given).is_steady if masks.is_recipe(given) else given.suffix.lower() in READ_SUFFIXES
        )
    return isinstance(given, masks.Recipe) and not given.is_steady


def _output_name(file: Path) -> str:
    """The file's own name, with a suffix added if its format cannot be written."""
    suffix = file.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return file.name
    if suffix in READ_SUFFIXES or media.open_any(file).count > 1:
        return f"{file.name}.mkv"
    return file.name if suffix in IMAGE_SUFFIXES else f"{file.name}.png"


def _masks_of_photos(mask: Mask, photos: list[Path]) -> dict[Path, Path] | None:
    """Pair photos with a folder's masks: by name or, if the names differ and the counts agree, in order.

    None for a mask that is not a folder, which serves every photo.
    """
    folder = as_mask(mask)
    if not (isinstance(folder, Path) and folder.is_dir()):
        return None
    # `a.png`, `a.jpg.png` and the recipe `a.json` are all masks for `a.jpg`.
    by_stem = {file.stem.lower(): file for file in visible_entries(folder) if masks.is_recipe(file)}
    pictures = folder_contents(folder).pictures
    by_stem |= {file.stem.lower(): file for file in pictures}
    named = {
        photo: found for photo in photos if (found := by_stem.get(photo.name.lower(), by_stem.get(photo.stem.lower())))
    }
    return dict(zip(photos, pictures, strict=True)) if len(named) < len(photos) == len(pictures) else named
