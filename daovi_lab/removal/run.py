"""Run the pipeline over a clip's eyes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from tqdm.auto import tqdm

from .. import masks
from .._support.errors import InputError
from .._support.settings import Settings
from .._support.threads import ahead
from ..media import Edit, Footage, Picture
from .inputs import Mask, as_mask, as_path, open_plate
from .logo import Logo
from .method import Method
from .pipeline import Finished, fill_holes
from .report import Report
from .slots import Frames
from .texture import Aids
from .windows import MAX_REACH

_BAR = "{percentage:3.0f}% {bar} {elapsed} so far, {remaining} to go"


class Job:
    """Making one checks the mask and the settings, and loads the method."""

    def __init__(self, footage: Footage, mask: Mask, settings: Settings, *, progress: bool) -> None:
        self.footage, self.eyes, self.report, self.progress = footage, footage.eyes, Report(), progress
        shape = (settings.nadir, settings.grow, settings.bridge)
        self.holes = [
            masks.holes_of(footage, as_mask(mask), *shape, eye, progress=progress) for eye in range(len(self.eyes))
        ]
        self.plate = open_plate(settings.plate, footage) if settings.plate else None
        self.logo = Logo(as_path(settings.logo), settings.nadir or 0, self.eyes[0].size) if settings.logo else None
        if len(self.eyes) > 1 and as_path(settings.depth).is_dir():
            raise InputError("a folder of depth maps serves one eye, and this clip is stereo")
        if self.logo and self.logo.is_opaque and mask is None:  # no fill would show
            if self.plate:
                raise InputError(f"{settings.logo} covers the whole cap, so nothing of the plate would show")
            settings = settings.model_copy(update={"fill": "blur", "adapt": 0})
        self.method = Method.load(settings, footage)
        if self.plate and not self.method.textures:
            raise InputError(f"the network in {settings.checkpoint} paints its own fill, and takes no plate")

    def frames(self, eye: int, start: int) -> Frames:
        return zip(self.footage.one_eye(eye).pictures(start), self.holes[eye].read(start), strict=True)

    @contextmanager
    def running(self, span: range, before: Picture | None, early: int = 0) -> Iterator[Iterator[list[Edit]]]:
        """The edits of the frames `span`, which add to the report as they are read. `before` is the finished one.

        Up to `early` frames are filled while the reader is busy.
        """
        if span and self.method.settings.adapt:
            self._adapt()
        first, aids = max(span.start - MAX_REACH, 0), Aids(eyes=len(self.eyes))
        with tqdm(
            total=len(span) * len(self.eyes), bar_format=_BAR, disable=not self.progress, leave=False, smoothing=0
        ) as bar:
            streams = []
            for index, (eye, holes) in enumerate(zip(self.eyes, self.holes, strict=True)):
                own = replace(
                    aids, eye=index, steady=holes.steady, again=None if holes.steady else partial(self.frames, index)
                )
                own = replace(own, plate=self.plate and eye.of(self.plate), before=before and eye.of(before))
                streams.append(fill_holes(self.frames(index, first), self.method, bar.update, span, first, own))
            finished = zip(*streams, strict=True) if span else iter(())
            with ahead(finished, early) if early else nullcontext(finished) as stream:
                yield map(self._edits, stream)

    def _edits(self, eyes: tuple[Finished, ...]) -> list[Edit]:
        self.report.add(eyes)
        edits = [(eye, edit) for eye, each in zip(self.eyes, eyes, strict=True) for edit in each.edits]
        return [
            replace(self.logo.over(edit) if self.logo else edit, top=eye.top + edit.top, left=eye.left)
            for eye, edit in edits
        ]

    def _adapt(self) -> None:
        from .adapt import adapt

        footage = self.footage.one_eye()
        adapted = adapt(
            self.method, footage, zip(footage.read(), self.holes[0], strict=True), self.method.settings.adapt
        )
        self.method, self.report.adapted = replace(self.method, network=adapted.network), adapted.gain
