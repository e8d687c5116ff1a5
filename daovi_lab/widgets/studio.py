"""The mask studio. Drawing happens in the browser; this side holds the recipe, writes files and fills previews."""

import os
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from itertools import takewhile
from pathlib import Path
from threading import Event, Lock
from typing import Any

import torch
import traitlets
from IPython.core.getipython import get_ipython

from .. import masks, media
from .._support.errors import InputError
from .._support.outputs import resolved, visible_entries
from .._support.revision import digest
from .._support.settings import Settings
from .._support.threads import in_background
from ..masks import Recipe
from ..masks.holes import DEFAULT_GROWTH
from ..masks.recipe import TRACKED_GROWTH
from ..masks.shapes import Track
from ..show import Gallery, Viewer, tinted
from ..show.pictures import jpeg, shrunk
from ..show.viewer import SHARED_SCRIPTS, Clip, footage_of, joined
from ..show.viewer import WEB as SHARED
from . import previews
from .base import WEB, Scripted, WithStill
from .previews import Thumbnails

PREVIEW_WIDTH = 4096
_SCRIPTS = ("raster", "editor", "tools", "kernel", "results", "saving", "studio")
_SLOW = ("follow", "survey", "preview", "export")  # questions that are answered in a thread

Answer = dict[str, Any]


class Studio(WithStill, Scripted):
    """Draw a mask on a clip.

    Save writes to `file`. If that is named and exists it is opened; otherwise the studio starts from `recipe`.
    `settings`, as for `inpaint`, say how a frame is filled in full.
    """

    scripts = (*SHARED_SCRIPTS, *(WEB / f"{name}.js" for name in _SCRIPTS))

    drawing = traitlets.Dict().tag(sync=True)  # the recipe, as JSON has it
    saved = traitlets.Dict().tag(sync=True)  # the `file` that was last opened or written, and its `drawing`
    drifters: Any = traitlets.List().tag(sync=True)  # its random shapes: the browser has no Python random numbers
    setup = traitlets.Dict().tag(sync=True)
    first_frame = traitlets.Bytes().tag(sync=True)

    def __init__(
        self, clip: Clip, file: str | os.PathLike[str] | None = None, recipe: Recipe | None = None, **settings: Any
    ) -> None:
        self._jobs: dict[str, Event] = {}  # by ticket. Setting the event ends the job.
        self._tracks: dict[str, Track] = {}  # by the prompts that they were found for
        self._last_draft: dict[tuple[str, int], previews.Preview] = {}  # by its recipe and frame
        self._drafting = Lock()
        self._written: dict[Path, str] = {}  # files that Save may replace unasked, while they have this `_version`
        if unsuited := {"grow", "nadir", "bridge", "adapt", "plate", "logo", "shadows"} & settings.keys():
            raise InputError(f"the studio takes no {min(unsuited)}: it previews the recipe as drawn")
        self._settings = Settings.checked(**settings)
        self._footage = footage = media.with_layout(footage_of(clip), self._settings.projection).one_eye()
        suggested = f"{footage.path.resolve().stem}-mask.json" if footage.path else "mask.json"
        path, saved = _recipe_path(suggested if file is None else os.fspath(file)), {}
        if file is not None and resolved(path).exists():  # one with the suggested name may be another clip's
            recipe = Recipe.load(resolved(path))
            self._written[resolved(path)] = _version(path)
            saved = {"file": str(path), "drawing": recipe.model_dump(mode="json")}
        self._thumbnails = Thumbnails.of(footage)
        setup = {
            "size": self._thumbnails.size,
            "count": footage.count,
            "rate": float(footage.rate),
            "file": str(path),
            "growth": {"drawn": DEFAULT_GROWTH, "tracked": TRACKED_GROWTH},
            # The browser files unsaved drawings under these two.
            "clip": masks.clip_id(footage),
            "origin": digest(resolved(path), _running_cell()),
            "styles": joined(SHARED / "panel.css", WEB / "studio.css"),
        }
        drawing = self._drawing_of(recipe or Recipe(grow=DEFAULT_GROWTH))
        super().__init__(drawing=drawing, saved=saved, setup=setup, first_frame=self._thumbnails.file(0))
        self.on_msg(lambda _, question, __: self._answer(**question))

    @property
    def recipe(self) -> Recipe:
        """What has been drawn so far. `inpaint` takes it as a mask."""
        return self._with_known_tracks(Recipe.parse(self.drawing))

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        self.drawing = self._drawing_of(recipe)

    def masks(self) -> torch.Tensor:
        """The holes (T, H, W), at the clip's own size."""
        return self._tracked(self.recipe).masks(self._footage.size, self._footage.count)

    def first_masked_frame(self) -> int | None:
        """The first frame that has a hole, or None if nothing is marked."""
        holes = self._tracked(self.recipe).holes(self._thumbnails.size, range(self._footage.count))
        return next((frame for frame, hole in enumerate(holes) if hole.any()), None)

    def preview(self, frame: int = 0, *, full: bool = False) -> Viewer:
        """One frame filled: a quick draft or, with `full`, at its own size by the real method."""
        finished = self._fill(self.recipe, frame, full)
        hole = finished.hole if finished.hole.any() else None
        return Viewer({"before": finished.before, "filled" if full else "draft": finished.after}, hole)

    def export(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write each frame's hole as a PNG file, white on black."""
        self._export(self.recipe, Path(folder).expanduser(), overwrite)

    def still(self) -> Gallery:
        hole = next(self.recipe.drawn().holes(self._thumbnails.size, [0]))
        title = f"The mask studio. In frame 0 the hole is {masks.coverage(hole):.1%} of the sphere."
        return Gallery({title: tinted(media.to_tensor(self._thumbnails.frame(0)), torch.from_numpy(hole))})

    def close(self) -> None:
        for job in list(self._jobs.values()):
            job.set()
        super().close()

    def _drawing_of(self, recipe: Recipe) -> dict[str, Any]:
        """A track from another clip would be shown, but not used. So none reaches the browser."""
        return masks.without_stale_tracks(recipe, self._footage).model_dump(mode="json")

    def _with_known_tracks(self, recipe: Recipe) -> Recipe:
        regions = []
        for region in recipe.regions:
            if not (region.track and region.track.of) and (known := self._tracks.get(repr(region.prompts))):
                region = region.model_copy(update={"track": known})
            regions.append(region)
        return recipe.model_copy(update={"regions": regions})

    def _tracked(self, recipe: Recipe, progress: Callable[[int], object] = lambda _: None) -> Recipe:
        """The recipe with its tracks. They are remembered, so that Undo does not mean tracking again."""
        recipe = masks.tracked(self._with_known_tracks(recipe), self._footage, progress)
        self._tracks |= {repr(each.prompts): each.track for each in recipe.regions if each.prompts and each.track}
        return recipe

    def _fill(self, recipe: Recipe, frame: int, full: bool) -> previews.Preview:
        if not 0 <= frame < self._footage.count:
            raise InputError(f"frame should be from 0 to {self._footage.count - 1}, not {frame}")
        recipe = self._tracked(recipe)
        if full:
            return previews.in_full(self._footage, recipe, frame, self._settings)
        subject = (recipe.model_dump_json(), frame)
        with self._drafting:  # the same draft may be under way
            draft = self._last_draft.get(subject) or previews.draft(self._thumbnails, recipe, frame, self._settings)
            self._last_draft = {subject: draft}
        return draft

    def _export(self, recipe: Recipe, folder: Path, overwrite: bool) -> None:
        if folder.suffix and not folder.is_dir():
            raise InputError(f"{folder} should be the name of a folder, with no suffix")
        holes = masks.holes_of(self._footage, self._tracked(recipe), None, None)
        masks.write_masks(holes, folder, self._footage, overwrite=overwrite)

    @traitlets.observe("drawing")
    def _lay_out_random_shapes(self, change: Any) -> None:
        if (random := change.new.get("random")) != (change.old or {}).get("random"):
            shapes = Recipe.parse({"random": random}).random
            self.drifters = [
                {"outline": each.outline.round(7).tolist(), "pose": each.pose.T.tolist(), "step": each.step.T.tolist()}
                for each in (shapes.drifters() if shapes else [])
            ]

    def _answer(self, kind: str, ticket: str, **question: Any) -> None:
        """Answer the browser. A question carries its own copy of the recipe, which `drawing` may lag behind."""
        if kind == "stop":
            self._jobs.pop(ticket, Event()).set()
        elif kind in _SLOW:
            self._jobs[ticket] = in_background(partial(self._reply, kind, ticket, question))
        else:
            self._reply(kind, ticket, question)

    def _reply(self, kind: str, ticket: str, question: dict[str, Any]) -> None:
        try:
            if "drawing" in question:
                question["recipe"] = Recipe.parse(question.pop("drawing"))
            if kind in ("follow", "export"):
                question["tell"] = lambda **news: self.send({"ticket": ticket, "more": True, **news})
            answer = getattr(self, f"_on_{kind}")(**question)
        except CancelledError:
            return
        except Exception as error:  # in a thread, or in answer to a message, no one would see a traceback
            answer = {"error": str(error) if isinstance(error, InputError) else repr(error)}
        self._jobs.pop(ticket, None)
        files = answer.pop("files", [])
        self.send({"ticket": ticket, **answer}, files)

    def _on_frames(self, frames: list[int]) -> Answer:
        return {"files": [self._thumbnails.file(index) for index in takewhile(self._thumbnails.ready, frames)]}

    def _on_follow(self, recipe: Recipe, frame: int, tell: Callable[..., None]) -> Answer:
        recipe = self._with_known_tracks(recipe)
        due, done = masks.frames_to_track(recipe, self._footage), 0

        def tracks(found: Recipe) -> list[Any]:
            return [region.track and region.track.model_dump() for region in found.regions]

        def progress(frames: int) -> None:
            nonlocal done
            done += frames
            tell(message=f"Following the object: {done} of {due} frames…")

        if due:
            tell(tracks=tracks(masks.tracked(recipe, self._footage, only=frame)))
        recipe = self._tracked(recipe, progress)
        return {"tracks": tracks(recipe), "warnings": [each._asdict() for each in masks.track_warnings(recipe)]}

    def _on_survey(self, recipe: Recipe, frame: int) -> Answer:
        self._fill(recipe, frame, full=False)  # a survey follows every edit, so Preview then finds its draft ready
        times, report = previews.survey(self._thumbnails, self._tracked(recipe), frame)
        return {"span": [times[0], times[-1]], "coverage": report.hole_area / report.frames, "unseen": 1 - report.seen}

    def _on_preview(self, recipe: Recipe, frame: int, full: bool) -> Answer:
        finished = self._fill(recipe, frame, full)
        how = f"Filled by {self._settings.method}" if full else "A draft, from a few frames nearby"
        message = f"{how}. {finished.invented:.0%} of this frame's hole is invented."
        return {
            "message": message if finished.hole.any() else "This frame has no hole.",
            "files": [jpeg(shrunk(finished.after, PREVIEW_WIDTH), 92)],
        }

    def _on_save(self, recipe: Recipe, file: str, replace: str | None = None) -> Answer:
        """`replace` is the version of the file that the user has agreed to replace."""
        path = _recipe_path(file)
        version = _version(path)
        if version and version not in (replace, self._written.get(resolved(path))):
            return {"question": f"{path} exists. Replace it?", "version": version}
        recipe.save(path, overwrite=bool(version))
        self._written[resolved(path)] = _version(path)
        self.saved = {"file": file, "drawing": recipe.model_dump(mode="json")}
        return {"message": f"Saved {resolved(path)}"}

    def _on_export(self, recipe: Recipe, file: str, tell: Callable[..., None], replace: str | None = None) -> Answer:
        path = _recipe_path(file)
        folder = path.with_name(f"{path.stem.replace('.', '-')}-png")
        version = _version(folder)
        if version and version != replace:
            return {"question": f"{folder} exists. Replace the masks in it?", "version": version}
        tell(message="Writing the masks…")
        self._export(recipe, folder, bool(version))
        return {"message": f"Wrote {resolved(folder)}. The masks are already grown, so use them with --grow 0."}


def _version(path: Path) -> str:
    """Changes whenever a file does, or the files of a folder. Empty if there is nothing to lose."""
    path = resolved(path)
    if path.is_file():
        return digest(path.read_bytes())
    stamps = [(entry.name, entry.lstat().st_mtime_ns) for entry in visible_entries(path)]
    return digest(stamps) if stamps else ""


def _running_cell() -> str | None:
    """The notebook's name for the cell that is being run, if there is one."""
    request = getattr(get_ipython(), "parent_header", {})
    return request.get("metadata", {}).get("cellId")


def _recipe_path(typed: str) -> Path:
    name = typed.strip()
    if not Path(name).name:
        raise InputError("type a name for the file")
    return Path(name if name.lower().endswith(".json") else f"{name}.json").expanduser()
