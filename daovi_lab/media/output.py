"""Write footage part by part in a hidden folder, so that an interrupted job can go on where it stopped."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from .._support.errors import InputError
from .._support.outputs import UNFINISHED, nearest_folder, staged
from .._support.revision import digest
from .files import VIDEO_SUFFIXES
from .footage import Footage, Layout
from .images import IMAGE_SUFFIXES
from .images_out import FolderWriter, PhotoWriter
from .pictures import Edit, Frame, Hole, Picture, Pixels

PART = 120  # frames
_STATE = "state.json"

Frames = Iterable[tuple[Picture, Sequence[Edit]]]


class Writer(Protocol):
    def write_part(self, frames: Frames, first: int, folder: Path) -> None: ...

    def last_written(self, stop: int, folder: Path) -> Picture: ...

    def finish(self, folder: Path, path: Path) -> list[str]: ...


class Output:
    """A path that `check_output` has passed, to get the frames `span` of `like`. Use it inside `begun`."""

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
        suffix = "" if path.is_dir() else path.suffix.lower()
        self._writer: Writer
        self.is_video = suffix in VIDEO_SUFFIXES
        if self.is_video:
            from .video_out import VideoWriter  # PyAV loads only for video, so that training can do without it

            layout: Layout | None = (like.layout or "mono") if spherical else None
            self._writer = VideoWriter(suffix, like, self.span, layout, codec, lossless=lossless)
        elif codec:
            raise InputError(f"{path} is not a video, so it has no codec")
        elif suffix in IMAGE_SUFFIXES:
            if len(self.span) > 1:
                raise InputError(
                    f"{path} is one picture, but there are {len(self.span)} frames: write a video or a folder"
                )
            self._writer = PhotoWriter(suffix, like, lossless=lossless)
        else:
            self._writer = FolderWriter(like)

    @contextmanager
    def begun(self, job: str | None = None) -> Iterator[None]:
        """Take up the parts that the same `job` left. Without one, an interruption leaves nothing."""
        target = self.path.resolve()
        self._folder, self._job = nearest_folder(target) / f"{UNFINISHED}{digest(str(target))}", job
        keep = True
        try:
            self._folder.mkdir(exist_ok=True)
            with FileLock(self._folder / "lock", blocking=False):
                try:
                    self._take_up()
                    yield
                    keep = False
                except BaseException as error:
                    keep = bool(job and self.done) and not isinstance(error, InputError)
                    raise
        except Timeout:
            raise InputError(f"another job is writing {self.path}") from None
        except OSError as error:
            more = f". Repeat the command to go on from frame {self.done}" * bool(keep and self.done)
            raise InputError(f"cannot write {self.path}: {error.strerror or error}{more}") from None
        finally:
            if not keep:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _take_up(self) -> None:
        self._parts = self._folder / "parts"
        with suppress(FileNotFoundError, ValueError):
            state = json.loads((self._folder / _STATE).read_bytes())
            if self._job and state["job"] == self._job and self._parts.is_dir():
                self.done, self.notes = state["done"], state["notes"]
                return
        (self._folder / _STATE).unlink(missing_ok=True)
        shutil.rmtree(self._parts, ignore_errors=True)
        self._parts.mkdir()

    def last_written(self) -> Picture | None:
        return self._writer.last_written(self.span.start + self.done, self._parts) if self.done else None

    def write(self, frames: Frames, notes: Callable[[], dict[str, Any]] = dict) -> list[str]:
        """Write the frames that are not `done`, and put the whole in its place. Returns what was not kept."""
        frames = iter(frames)
        for first in self.span[self.done :: PART]:
            self._writer.write_part(islice(frames, min(PART, self.span.stop - first)), first, self._parts)
            done = min(self.done + PART, len(self.span))
            if self._job and len(self.span) > PART:
                state = json.dumps({"job": self._job, "done": done, "notes": notes()})
                (self._folder / "next").write_text(state, encoding="utf-8")
                (self._folder / "next").replace(self._folder / _STATE)
                self.done = done
        next(frames, None)  # lets the readers make their checks at the end
        draft = self._folder / "unchecked"
        try:
            dropped = self._writer.finish(self._parts, draft)
            with staged(self.path) as place:
                draft.rename(place)
        finally:
            if draft.is_file():
                draft.unlink()
        return dropped


def write_footage(
    frames: Iterable[tuple[Frame, Hole]], path: Path, like: Footage, *, spherical: bool = True, **options: Any
) -> list[str]:
    """Write the frames of `like`, each changed only in its hole. `options` are those of `Output`."""
    output = Output(path, like, spherical=spherical, **options)
    with output.begun():
        if like.track and output.is_video:
            pictures = like.pictures(output.span.start)
            return output.write((picture, [Edit(0, *each)]) for each, picture in zip(frames, pictures, strict=False))
        return output.write((Pixels(frame), ()) for frame, _ in frames)
