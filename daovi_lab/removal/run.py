"""Run the pipeline over a clip's eyes, and report what it did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from tqdm.auto import tqdm

from .. import masks
from .._support.errors import InputError
from .._support.settings import Settings
from .._support.threads import ahead, prefetched
from ..media import Edit, Footage, Picture
from ..media.files import are_consecutive
from .frames import Finished, Frames
from .inpainter import open_inpainter
from .inputs import Logo, Mask, as_mask, as_path
from .keyframes import JobContext
from .method import MAX_REACH, Method
from .pipeline import Progress, fill_holes
from .plate import open_plate


@dataclass
class Report:
    """Areas are shares of the sphere, summed over the frames."""

    frames: int = 0
    hole_area: float = 0.0
    invented_area: float = 0.0
    mostly_hidden: int = 0  # frames in which the hole covers over half of the sphere
    dropped: list[str] = field(default_factory=list)  # what the input had and the output has not
    adapted: float | None = None  # what `adapt` gained on test holes, in dB; a loss is undone
    resumed: int = 0  # frames that an interrupted run had done
    quality: str = ""  # the preset that was used; none if each frame was filled alone
    notes: list[str] = field(default_factory=list)  # how the input and the mask were understood, as sentences

    @property
    def seen(self) -> float:
        """The share of the holes that was taken from other frames, or from a plate. The rest is invented."""
        return 1 - self.invented_area / self.hole_area if self.hole_area else 1.0

    def add(self, eyes: Sequence[Finished]) -> None:
        """Count one more frame."""
        self.frames += 1
        if any(each.area > 0.5 for each in eyes):
            self.mostly_hidden += 1
        self.hole_area += sum(each.area for each in eyes) / len(eyes)
        self.invented_area += sum(each.area * each.invented for each in eyes) / len(eyes)

    def __str__(self) -> str:
        frames = "1 frame" if self.frames == 1 else f"{self.frames} frames"
        if self.resumed:
            frames += f", resumed after {self.resumed}"
        if self.hole_area:
            sentences = [
                f"{frames}; {self.seen:.0%} of the hole was seen in other frames, {1 - self.seen:.0%} invented"
            ]
        else:
            sentences = [f"{frames}; the mask marks nothing in them"]
        if self.mostly_hidden:
            sentences.append(
                f"In {self.mostly_hidden} of the frames the hole covers over half of the sphere:"
                " if that is not meant, the mask is inverted there"
            )
        if self.adapted is not None:
            gain = f"gained {self.adapted:.2f} dB on test holes" if self.adapted > 0 else "did not help, and was undone"
            sentences.append(f"Adapting {gain}")
        if self.quality:
            sentences.append(f"Quality: {self.quality}")
        sentences += self.notes
        if self.dropped:
            sentences.append(f"Not kept: {', '.join(self.dropped)}")
        return ". ".join(sentences)


HOLES_AHEAD = 4
_TAKEN_AS_CLIP = "The folder was taken as one clip of consecutive frames"
_TAKEN_AS_PHOTOS = "The folder was taken as separate photos, and each was filled alone"
_BAR = "{percentage:3.0f}% {bar} {elapsed} so far, {remaining} to go"


def holes_for(footage: Footage, mask: Mask, settings: Settings, eye: int, *, progress: bool) -> masks.Holes:
    """One eye's holes, shaped as the settings say."""
    shape = (settings.nadir, settings.grow, settings.bridge)
    return masks.holes_of(
        footage, as_mask(mask), *shape, eye, invert=settings.invert, shadows=settings.shadows, progress=progress
    )


def frames_and_holes(footage: Footage, holes: masks.Holes, start: int) -> Frames:
    """Both from the frame `start` on. Holes that change are drawn or read while the frames are decoded."""
    stream = holes.read(start) if holes.steady else prefetched(holes.read(start), HOLES_AHEAD)
    return zip(footage.pictures(start), stream, strict=True)


class Job:
    """Making one checks the mask and the settings, and loads the method."""

    def __init__(self, footage: Footage, mask: Mask, settings: Settings, *, batch: bool | None, progress: bool) -> None:
        self.footage, self.eyes, self.progress = footage, footage.eyes, progress
        self.holes = [holes_for(footage, mask, settings, eye, progress=progress) for eye in range(len(self.eyes))]
        self.plate = open_plate(as_path(settings.plate), footage) if settings.plate else None
        self.inpainter = open_inpainter(settings.inpainter)
        self.logo = Logo(as_path(settings.logo), settings.nadir or 0, self.eyes[0].size) if settings.logo else None
        if len(self.eyes) > 1 and as_path(settings.depth).is_dir():
            raise InputError("a folder of depth maps serves one eye, and this clip is stereo")
        if self.logo and self.logo.is_opaque and mask is None:  # no fill would show
            if self.plate:
                raise InputError(f"{settings.logo} covers the whole cap, so nothing of the plate would show")
            settings = settings.model_copy(update={"fill": "blur", "adapt": 0})
        self.method = Method.load(settings, footage)
        if (self.plate or self.inpainter) and not self.method.textures:
            raise InputError(
                f"the network in {settings.checkpoint} paints its own fill, and takes no plate or inpainter"
            )
        notes = [*footage.notes, *(note for holes in self.holes for note in holes.notes)]
        self.fills_alone = bool(batch)
        if footage.kind == "folder" and footage.count > 1:
            self.fills_alone = not are_consecutive(footage.files) if batch is None else batch
            notes.append(_TAKEN_AS_PHOTOS if self.fills_alone else _TAKEN_AS_CLIP)
        self.report = Report(notes=list(dict.fromkeys(notes)))
        if self.method.uses_other_frames and footage.count > 1 and not self.fills_alone:
            self.report.quality = str(self.method.quality)

    def frames(self, eye: int, start: int) -> Frames:
        return frames_and_holes(self.footage.one_eye(eye), self.holes[eye], start)

    @contextmanager
    def running(self, span: range, before: Picture | None, early: int = 0) -> Iterator[Iterator[list[Edit]]]:
        """The edits of the frames `span`, which add to the report as they are read. `before` is the finished one.

        Up to `early` frames are filled while the reader is busy.
        """
        if span and self.method.settings.adapt:
            self._adapt()
        with tqdm(
            total=len(span) * len(self.eyes), bar_format=_BAR, disable=not self.progress, leave=False, smoothing=0
        ) as bar:
            fill = self._each_alone if self.fills_alone else partial(self._as_clip, before=before)
            finished = fill(span, bar.update) if span else iter(())
            with ahead(finished, early) if early else nullcontext(finished) as stream:
                yield map(self._edits, stream)

    def _as_clip(self, span: range, progress: Progress, before: Picture | None) -> Iterator[tuple[Finished, ...]]:
        first, streams = max(span.start - MAX_REACH, 0), []
        for index, context in enumerate(self._contexts()):
            again = partial(self.frames, index)
            context = replace(context, again=again, before=before and self.eyes[index].of(before))
            streams.append(fill_holes(self.frames(index, first), self.method, progress, span, first, context))
        return zip(*streams, strict=True)

    def _each_alone(self, span: range, progress: Progress) -> Iterator[tuple[Finished, ...]]:
        eyes = [self.frames(index, span.start) for index in range(len(self.eyes))]
        for number, *frames in zip(span, *eyes, strict=False):
            streams = (
                fill_holes([frame], self.method, progress, range(number, number + 1), number, context)
                for frame, context in zip(frames, self._contexts(), strict=True)
            )
            yield from zip(*streams, strict=True)

    def _contexts(self) -> list[JobContext]:
        """One for each eye. They share what has been invented, so that both eyes see the same texture."""
        shared = JobContext(eyes=len(self.eyes), inpainter=self.inpainter)
        return [
            replace(shared, eye=index, steady=holes.steady, plate=self.plate and eye.of(self.plate))
            for index, (eye, holes) in enumerate(zip(self.eyes, self.holes, strict=True))
        ]

    def _edits(self, eyes: tuple[Finished, ...]) -> list[Edit]:
        self.report.add(eyes)
        edits = [(eye, edit) for eye, each in zip(self.eyes, eyes, strict=True) for edit in each.edits]
        return [
            replace(self.logo.over(edit) if self.logo else edit, top=eye.top + edit.top, left=eye.left)
            for eye, edit in edits
        ]

    def _adapt(self) -> None:
        from .blend_training import adapt

        footage = self.footage.one_eye()
        adapted = adapt(
            self.method, footage, zip(footage.read(), self.holes[0], strict=True), self.method.settings.adapt
        )
        self.method, self.report.adapted = replace(self.method, network=adapted.network), adapted.gain
