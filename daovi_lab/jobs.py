"""The whole job, for a result in memory or in a file. The command line and the notebooks both call these."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from . import masks, media
from .errors import InputError
from .inpainting.method import Method
from .inpainting.pipeline import Finished, fill_holes
from .media import Footage, Frame, Hole
from .settings import Settings

Data = str | os.PathLike[str] | NDArray[Any] | Tensor
Mask = Data | masks.Recipe | None
MAX_BYTES_IN_MEMORY = 4_000_000_000


@dataclass
class Report:
    """What a job did. Areas are shares of the sphere, summed over the frames."""

    frames: int = 0
    hole_area: float = 0.0
    invented_area: float = 0.0
    dropped: list[str] = field(default_factory=list)  # what the input had and the output has not
    adapted: float | None = None  # what `adapt` gained on test holes, in dB; a loss is undone

    @property
    def seen(self) -> float:
        """The share of the holes that was taken from other frames. The rest is invented."""
        return 1 - self.invented_area / self.hole_area if self.hole_area else 1.0

    def add(self, finished: Finished) -> None:
        """Count one more frame."""
        area = masks.coverage(finished.hole)
        self.frames += 1
        self.hole_area += area
        self.invented_area += area * finished.invented

    def __str__(self) -> str:
        frames = f"{self.frames} frame{'s' * (self.frames != 1)}"
        text = f"{frames}; {self.seen:.0%} of the hole was seen in other frames, {1 - self.seen:.0%} invented"
        if self.adapted is not None:
            gained = (
                f"gained {self.adapted:.2f} dB on test holes" if self.adapted > 0 else "did not help, and was undone"
            )
            text += f". Adapting {gained}"
        return f"{text}. Not kept: {', '.join(self.dropped)}" if self.dropped else text


@dataclass(frozen=True, repr=False)
class Result:
    """A clip before and after. In a notebook it shows itself."""

    before: Frame  # (T, H, W, 3)
    after: Frame  # (T, H, W, 3)
    holes: Hole  # (T, H, W), as grown
    report: Report
    source: Footage
    inputs: list[Path]  # which `save` will not write over

    def save(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> list[str]:
        """Write `after` as `inpaint_file` would. Returns what the output could not keep."""
        path = _path(output)
        media.check_output(path, self.inputs, overwrite=overwrite)
        return media.write_footage(zip(self.after, self.holes, strict=True), path, self.source)

    def __repr__(self) -> str:
        return f"<Result: {self.after.shape[2]}×{self.after.shape[1]}, {self.report}>"


def inpaint(clip: Data, mask: Mask = None, *, progress: bool = False, **settings: Any) -> Result:
    """Remove what `mask` marks from a clip that fits in memory. `settings` are the fields of `Settings`.

    A clip is a path, an array (T, H, W, 3) or a float tensor (T, 3, H, W). A mask is a path, a `Recipe`,
    or (H, W) or (T, H, W).
    """
    chosen, footage, report = Settings.checked(**settings), open_clip(clip), Report()
    height, width = footage.size
    if 7 * footage.count * height * width > MAX_BYTES_IN_MEMORY:
        raise InputError(f"{footage.count} frames of {width}×{height} are too much to hold in memory: use inpaint_file")
    frames, before = tee(footage.read())
    with _running(footage, frames, mask, chosen, report, progress) as finished:
        after, holes = map(np.stack, zip(*finished, strict=True))
    return Result(np.stack(list(before)), after, holes, report, footage, _files(clip, mask, chosen.depth))


def inpaint_file(
    clip: Data,
    output: str | os.PathLike[str],
    mask: Mask = None,
    *,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """`inpaint` a clip of any length into a video, a photo or, if `output` has no suffix, a folder of PNG frames."""
    chosen, path, report = Settings.checked(**settings), _path(output), Report()
    media.check_output(path, _files(clip, mask, chosen.depth), overwrite=overwrite)
    footage = open_clip(clip)
    with _running(footage, footage.read(), mask, chosen, report, progress) as finished:
        report.dropped = media.write_footage(finished, path, footage)
    return report


def _path(given: str | os.PathLike[str]) -> Path:
    return Path(given).expanduser()


def _files(*given: Mask) -> list[Path]:
    return [_path(data) for data in given if isinstance(data, str | os.PathLike)]


def open_clip(clip: Data) -> Footage:
    """The footage of a path, an array or a tensor."""
    return media.open_footage(_path(clip)) if isinstance(clip, str | os.PathLike) else media.from_array(clip)


def open_holes(footage: Footage, mask: Mask, nadir: float | None = None, grow: float | None = None) -> Iterator[Hole]:
    """`masks.holes_of`, for a mask in any form that a user gives."""
    if isinstance(mask, str | os.PathLike):
        return masks.holes_of(footage, _path(mask), nadir, grow)
    if mask is None or isinstance(mask, masks.Recipe):
        return masks.holes_of(footage, mask, nadir, grow)
    return masks.holes_of(footage, np.asarray(mask.detach().cpu() if isinstance(mask, Tensor) else mask), nadir, grow)


@contextmanager
def _running(
    footage: Footage, frames: Iterator[Frame], mask: Mask, settings: Settings, report: Report, progress: bool
) -> Iterator[Iterator[tuple[Frame, Hole]]]:
    """The stream of finished frames and their holes, which adds to `report` as it is read."""
    holes = open_holes(footage, mask, settings.nadir, settings.grow)
    method = Method.load(settings, footage)
    if settings.adapt:
        from .training.adapt import adapt  # most jobs do without the training code, which is slow to import

        again = zip(footage.read(), open_holes(footage, mask, settings.nadir, settings.grow), strict=True)
        adapted = adapt(method, footage, again, settings.adapt)
        method, report.adapted = replace(method, network=adapted.network), adapted.gain

    def counted(finished: Finished) -> tuple[Frame, Hole]:
        report.add(finished)
        return finished.frame, finished.hole

    layout = "{percentage:3.0f}% {bar} {elapsed} so far, {remaining} to go"
    with tqdm(total=footage.count, bar_format=layout, disable=not progress, leave=False, smoothing=0) as bar:
        yield map(counted, fill_holes(zip(frames, holes, strict=True), method, bar.update))
