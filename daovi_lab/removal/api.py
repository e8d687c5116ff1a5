"""Remove something from one clip or photo: `inpaint` in memory, and `inpaint_file` into a file."""

import os
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .. import masks, media
from .._support import revision
from .._support.errors import InputError
from .._support.outputs import resolved, stamps_of
from .._support.settings import Coding, Settings
from ..media import Footage, Frame, Hole
from .inputs import Data, Mask, Time, as_path, files_among, open_sphere, span_of
from .mask_picture import checked_picture_path, write_picture
from .run import Job, Report, holes_for

MAX_BYTES_IN_MEMORY = 4_000_000_000
EARLY = 12  # frames that may be filled before the encoder is ready for them


@dataclass(frozen=True, repr=False)
class Result:
    """A clip before and after. In a notebook it shows itself."""

    before: Frame  # (T, H, W, 3)
    after: Frame  # (T, H, W, 3)
    holes: Hole  # (T, H, W), as grown
    report: Report
    source: Footage
    inputs: list[Path]  # which `save` will not write over
    span: range  # the source's frames that these are

    def save(
        self,
        output: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        codec: str | None = None,
        lossless: bool = False,
    ) -> list[str]:
        """Write `after` as `inpaint_file` would. Returns what the output could not keep."""
        path, coding = as_path(output), Coding.checked(codec=codec, lossless=lossless)
        frames = zip(self.after, self.holes, strict=True)
        return media.write_footage(
            frames, path, self.source, span=self.span, overwrite=overwrite, inputs=self.inputs, **dict(coding)
        )

    def __repr__(self) -> str:
        return f"<Result: {self.after.shape[2]}×{self.after.shape[1]}, {self.report}>"


def inpaint(
    clip: Data,
    mask: Mask = None,
    *,
    start: Time = None,
    end: Time = None,
    batch: bool | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Remove what `mask` marks from a clip, or its part from `start` to `end`, in memory.

    A clip is a path, an array (T, H, W, 3) or a float tensor (T, 3, H, W). A mask is a path, a `Recipe`,
    or (H, W) or (T, H, W). `settings` are the fields of `Settings`. With `batch`, each frame is filled alone, as a
    photo. That is the default for a folder whose pictures do not look like consecutive frames.
    """
    chosen = Settings.checked(**settings)
    footage = open_sphere(clip, mask, chosen)
    span, (height, width) = span_of(footage, start, end), footage.size
    if 7 * len(span) * height * width > MAX_BYTES_IN_MEMORY:
        raise InputError(f"{len(span)} frames of {width}×{height} are too much to hold in memory: use inpaint_file")
    job = Job(footage, mask, chosen, batch=batch, progress=progress)
    with job.running(span, None) as stream:
        edits = list(stream)
    before = np.stack(list(islice(footage.read(span.start), len(span))))
    after = np.stack([media.edited(frame, own) for frame, own in zip(before, edits, strict=True)])
    holes = np.stack([media.holes_in(footage.size, own) for own in edits])
    inputs = [path.absolute() for path in _inputs(clip, mask, chosen)]  # the working directory may change
    return Result(before, after, holes, job.report, footage, inputs, span)


def inpaint_file(
    clip: Data,
    output: str | os.PathLike[str],
    mask: Mask = None,
    *,
    start: Time = None,
    end: Time = None,
    batch: bool | None = None,
    codec: str | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    mask_picture: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """`inpaint` a clip of any length into a video, a photo or, if `output` has no suffix, a folder of PNG frames.

    Called again after an interruption, it goes on where it stopped. `mask_picture` is a file for
    `write_mask_picture`, which is written before the first frame is filled.
    """
    chosen, coding, path = Settings.checked(**settings), Coding.checked(codec=codec, lossless=lossless), as_path(output)
    footage = open_sphere(clip, mask, chosen)
    span = span_of(footage, start, end)
    target = media.Output(path, footage, span, coding.codec, lossless=coding.lossless)
    picture_path = None if mask_picture is None else checked_picture_path(mask_picture)
    if picture_path and resolved(picture_path).is_relative_to(resolved(path)):
        raise InputError(f"the mask's picture cannot be, or lie in, the output {path}: choose another name")
    with target.claimed(overwrite=overwrite, inputs=_inputs(clip, mask, chosen)):
        job = Job(footage, mask, chosen, batch=batch, progress=progress)
        if picture_path:
            inputs = _inputs(clip, mask, chosen)
            write_picture(picture_path, footage.one_eye(), job.holes[0], span, inputs, overwrite=overwrite)
        target.resume(_identity(clip, mask, chosen, span, coding, job.fills_alone))
        job.report = replace(job.report, **target.notes)
        job.report.resumed, due = target.done, span[target.done :]
        with job.running(due, target.last_written() if due else None, EARLY) as edits:
            # The source is read a second time, so that the window need not hold whole frames.
            frames = ((picture, own) for own, picture in zip(edits, footage.pictures(due.start), strict=False))
            job.report.dropped = target.write(frames, lambda: asdict(job.report))
    return job.report


def write_mask_picture(
    clip: Data,
    output: str | os.PathLike[str],
    mask: Mask = None,
    *,
    start: Time = None,
    end: Time = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> None:
    """Write a JPEG or PNG picture of the holes that `inpaint` would fill, over five frames of the clip."""
    chosen, path = Settings.checked(**settings), checked_picture_path(output)
    footage = open_sphere(clip, mask, chosen)
    span, holes = span_of(footage, start, end), holes_for(footage, mask, chosen, 0, progress=progress)
    write_picture(path, footage.one_eye(), holes, span, _inputs(clip, mask, chosen), overwrite=overwrite)


def _inputs(clip: Data, mask: Mask, settings: Settings) -> list[Path]:
    return files_among(clip, mask, settings.depth, settings.plate, settings.logo, settings.inpainter_file)


def _identity(clip: Data, mask: Mask, settings: Settings, *more: object) -> str | None:
    """A hash of all that the output depends on. None for arrays, which do not outlive an interruption."""
    if not all(each is None or isinstance(each, str | os.PathLike | masks.Recipe) for each in (clip, mask)):
        return None
    if settings.has_own_code:
        return None
    paths = [path for path in (*_inputs(clip, mask, settings), *files_among(settings.checkpoint)) if path.exists()]
    files = sorted(file.resolve() for path in paths for file in (path.glob("[!.]*") if path.is_dir() else [path]))
    stamps = stamps_of(filter(Path.is_file, files))
    return revision.digest(stamps, mask, settings, more, revision.revision(revision.NETWORKS))
