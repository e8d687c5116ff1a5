"""Write footage part by part in a hidden folder, so that an interrupted job can go on where it stopped."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from .._support.errors import InputError
from .._support.outputs import claim_file, claim_folder, resolved
from .files import VIDEO_SUFFIXES
from .footage import Footage, Layout
from .images_out import FolderWriter, PhotoWriter
from .pictures import Edit, Frame, Hole, Picture, Pixels
from .stills import IMAGE_SUFFIXES

PART = 120  # frames
_STATE = "state.json"

Frames = Iterable[tuple[Picture, Sequence[Edit]]]


class Writer(Protocol):
    def write_part(self, frames: Frames, first: int, folder: Path) -> None: ...

    def last_written(self, stop: int, folder: Path) -> Picture: ...

    def finish(self, folder: Path, path: Path) -> list[str]: ...


class Output:
    """A path that is to get the frames `span` of `like`. Use it inside `claimed`."""

    def __init__(
        self,
        path: Path,
        like: Footage,
        span: range | None = None,
        codec: str | None = None,
        *,
        lossless: bool = False,
        spherical: bool = True,
    ) -> None:
        self.path, self.span = path, span or range(like.count)
        self.done, self.notes = 0, dict[str, Any]()  # frames that an earlier run wrote, and what it noted of them
        suffix = "" if resolved(path).is_dir() else path.suffix.lower()
        self._writer: Writer
        self._names: list[str] | None = None  # of the files, if the output is a folder
        self.is_video = suffix in VIDEO_SUFFIXES
        if self.is_video:
            from .video_out import VideoWriter  # PyAV loads only for video, so that training can do without it

            layout: Layout | None = (like.layout or "mono") if spherical and not like.may_be_flat else None
            self._writer = VideoWriter(suffix, like, self.span, layout, codec, lossless=lossless)
        elif codec:
            raise InputError(f"{path} is not a video, so it has no codec")
        elif suffix in IMAGE_SUFFIXES:
            if len(self.span) > 1:
                raise InputError(
                    f"{path} is one picture, but there are {len(self.span)} frames: write a video or a folder"
                )
            self._writer = PhotoWriter(suffix, like, lossless=lossless)
        elif suffix:
            kinds = ", ".join([*VIDEO_SUFFIXES, *sorted(IMAGE_SUFFIXES)])
            raise InputError(f"cannot write {path}: use {kinds}, or no suffix for a folder of frames")
        else:
            self._writer = frames = FolderWriter(like)
            self._names = [frames.name(index) for index in self.span]

    @contextmanager
    def claimed(self, *, overwrite: bool, inputs: Sequence[Path]) -> Iterator[None]:
        """Hold the path. What `write` has written takes its place when this ends without error."""
        if self._names is not None:
            claiming = claim_folder(self.path, self._names, overwrite=overwrite, inputs=inputs)
        elif not self.is_video and resolved(self.path).parent in map(resolved, inputs):
            raise InputError(f"{self.path} would be among the frames of an input: choose another output")
        else:
            claiming = claim_file(self.path, overwrite=overwrite, inputs=inputs)
        with claiming as self._claim:
            self._state, self._parts = self._claim.workspace / _STATE, self._claim.workspace / "parts"
            try:
                yield
            except KeyboardInterrupt as stop:
                if self.done:
                    stop.add_note(f"{self.done} frames are kept. Repeat the command to go on from there.")
                raise

    def resume(self, job: str | None) -> None:
        """Take up the parts that the same `job` left, or start afresh. With no job, nothing will be left to resume."""
        self._job = job
        with suppress(FileNotFoundError, ValueError):
            state = json.loads(self._state.read_bytes())
            if job and state["job"] == job and self._parts.is_dir():
                self.done, self.notes = state["done"], state["notes"]
                return
        self._claim.resumable = False
        self._state.unlink(missing_ok=True)
        shutil.rmtree(self._parts, ignore_errors=True)
        self._parts.mkdir()

    def last_written(self) -> Picture | None:
        return self._writer.last_written(self.span.start + self.done, self._parts) if self.done else None

    def write(self, frames: Frames, notes: Callable[[], dict[str, Any]] = dict) -> list[str]:
        """Write the frames that are not `done`, and join all into the claim's draft. Returns what was not kept."""
        try:
            self._write_parts(iter(frames), notes)
            if self._names is not None:
                self._claim.draft.rmdir()  # the folder of parts takes its place
            return self._writer.finish(self._parts, self._claim.draft)
        except InputError:
            self._claim.resumable = False  # the same job would fail in the same way
            raise

    def _write_parts(
        self, frames: Iterator[tuple[Picture, Sequence[Edit]]], notes: Callable[[], dict[str, Any]]
    ) -> None:
        for first in self.span[self.done :: PART]:
            self._writer.write_part(islice(frames, min(PART, self.span.stop - first)), first, self._parts)
            done = min(self.done + PART, len(self.span))
            if self._job and len(self.span) > PART:
                state = json.dumps({"job": self._job, "done": done, "notes": notes()})
                self._state.with_suffix(".next").write_text(state, encoding="utf-8")
                self._state.with_suffix(".next").replace(self._state)
                self.done, self._claim.resumable = done, True
        next(frames, None)  # lets the readers make their checks at the end


def write_footage(
    frames: Iterable[tuple[Frame, Hole]],
    path: Path,
    like: Footage,
    *,
    overwrite: bool = True,
    inputs: Iterable[Path] = (),
    **options: Any,
) -> list[str]:
    """Write the frames of `like`, each changed only in its hole. `options` are those of `Output`."""
    output = Output(path, like, **options)
    with output.claimed(overwrite=overwrite, inputs=[*inputs, *filter(None, [like.path])]):
        output.resume(None)
        if like.track and output.is_video:
            pictures = like.pictures(output.span.start)
            return output.write((picture, [Edit(0, *each)]) for each, picture in zip(frames, pictures, strict=False))
        return output.write((Pixels(frame), ()) for frame, _ in frames)
