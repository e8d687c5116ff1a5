"""The mask studio. Drawing happens in the browser; this side holds the recipe, writes files and fills previews."""

import os
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any

import anywidget
import torch
import traitlets

from .. import masks, media
from .._support.errors import InputError
from .._support.settings import Settings
from .._support.threads import in_background
from ..masks import Recipe
from ..masks.holes import DEFAULT_GROWTH
from ..show import Gallery, Viewer, tinted
from ..show.pictures import jpeg, shrunk
from ..show.viewer import SHARED_SCRIPTS, Clip, footage_of, joined
from ..show.viewer import WEB as SHARED
from . import previews
from .reel import Reel
from .stills import WEB, WithStill

PREVIEW_WIDTH = 4096

Answer = dict[str, Any]

# By file. Running a cell again makes a new studio, whose Undo then brings back what was not saved.
_last_drawn: dict[Path, Any] = {}


class Studio(WithStill, anywidget.AnyWidget):
    """Draw a mask on a clip.

    Save writes to `file`. If that is named and exists it is opened; otherwise the studio starts from `recipe`.
    `settings`, as for `inpaint`, say how a frame is filled in full.
    """

    _esm = joined(*SHARED_SCRIPTS, *(WEB / f"{name}.js" for name in ("raster", "editor", "tools", "kernel", "studio")))

    drawing = traitlets.Dict().tag(sync=True)  # the recipe, as JSON has it
    drifters: Any = traitlets.List().tag(sync=True)  # its random shapes: the browser has no Python random numbers
    setup = traitlets.Dict().tag(sync=True)
    first_frame = traitlets.Bytes().tag(sync=True)

    def __init__(
        self, clip: Clip, file: str | os.PathLike[str] | None = None, recipe: Recipe | None = None, **settings: Any
    ) -> None:
        self._job = Event()  # set to end the survey or the preview under way
        self._following = Event()
        if unsuited := {"grow", "nadir", "bridge", "adapt", "plate", "logo"} & settings.keys():
            raise InputError(f"the studio takes no {min(unsuited)}: it previews the recipe as drawn")
        self._settings = Settings.checked(**settings)
        footage = media.with_layout(footage_of(clip), self._settings.projection).one_eye()
        suggested = f"{footage.path.resolve().stem}-mask.json" if footage.path else "mask.json"
        path = _recipe_path(suggested if file is None else os.fspath(file))
        self._written: dict[Path, bytes] = {}  # files that Save may replace unasked, while they hold this
        if file is not None and path.exists():  # one that merely has the suggested name may be another clip's
            recipe = Recipe.load(path)
            self._written[path.resolve()] = path.read_bytes()
        start, earlier = recipe or Recipe(grow=DEFAULT_GROWTH), _last_drawn.get(path.resolve())
        self._reel = reel = Reel.of(footage)
        setup = {
            "size": reel.size,
            "count": footage.count,
            "rate": float(footage.rate),
            "file": str(path),
            "earlier": earlier if earlier and not _is_drawing_of(earlier, start) else None,
            "styles": joined(SHARED / "panel.css", WEB / "studio.css"),
        }
        super().__init__(drawing=start.model_dump(mode="json"), setup=setup, first_frame=reel.file(0))
        self.observe(lambda change: _last_drawn.update({path.resolve(): change.new}), "drawing")
        self.on_msg(lambda _, question, __: self._answer(**question))

    @property
    def recipe(self) -> Recipe:
        """What has been drawn so far. `inpaint` takes it as a mask."""
        return Recipe.parse(self.drawing)

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        self.drawing = recipe.model_dump(mode="json")

    def masks(self) -> torch.Tensor:
        """The holes (T, H, W), at the clip's own size."""
        return masks.tracked(self.recipe, self._reel.footage).masks(self._reel.footage.size, self._reel.footage.count)

    def preview(self, frame: int = 0, *, full: bool = False) -> Viewer:
        """One frame filled: a quick draft or, with `full`, at its own size by the real method."""
        finished = self._fill(self.recipe, frame, full)
        hole = finished.hole if finished.hole.any() else None
        return Viewer({"before": finished.before, "filled" if full else "draft": finished.after}, hole)

    def export(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write each frame's hole as a PNG file, white on black."""
        self._export(self.recipe, Path(folder).expanduser(), overwrite)

    def still(self) -> Gallery:
        hole = next(self.recipe.drawn().holes(self._reel.size, [0]))
        title = f"The mask studio. In frame 0 the hole is {masks.coverage(hole):.1%} of the sphere."
        return Gallery({title: tinted(media.to_tensor(self._reel.frame(0)), torch.from_numpy(hole))})

    def close(self) -> None:
        self._job.set()
        self._following.set()
        super().close()

    def _fill(self, recipe: Recipe, frame: int, full: bool) -> previews.Preview:
        if not 0 <= frame < self._reel.footage.count:
            raise InputError(f"frame should be from 0 to {self._reel.footage.count - 1}, not {frame}")
        recipe = masks.tracked(recipe, self._reel.footage)
        if full:
            return previews.in_full(self._reel.footage, recipe, frame, self._settings)
        return previews.draft(self._reel, recipe, frame, self._settings)

    def _export(self, recipe: Recipe, folder: Path, overwrite: bool) -> None:
        footage = self._reel.footage
        if folder.suffix and not folder.is_dir():
            raise InputError(f"{folder} should be the name of a folder, with no suffix")
        media.check_output(folder, [footage.path] if footage.path else [], overwrite=overwrite)
        masks.write_masks(masks.holes_of(footage, recipe, None, None), folder, footage)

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

        def work() -> None:
            try:
                if "drawing" in question:
                    question["recipe"] = Recipe.parse(question.pop("drawing"))
                answer = getattr(self, f"_on_{kind}")(**question)
            except CancelledError:
                return
            except Exception as error:  # in a thread, or in answer to a message, no one would see a traceback
                answer = {"error": str(error) if isinstance(error, InputError) else repr(error)}
            files = answer.pop("files", [])
            self.send({"ticket": ticket, **answer}, files)

        if kind == "follow":
            question["tell"] = lambda **news: self.send({"ticket": ticket, "more": True, **news})
            self._job.set()
            self._following.set()
            self._following = in_background(work)
        elif kind in ("survey", "preview"):
            self._job.set()
            self._job = in_background(work)
        elif kind == "export":
            in_background(work)
        else:
            work()

    def _on_frames(self, frames: list[int]) -> Answer:
        return {"files": [self._reel.file(index) for index in takewhile(self._reel.ready, frames)]}

    def _on_follow(self, recipe: Recipe, frame: int, tell: Callable[..., None]) -> Answer:
        footage, done = self._reel.footage, 0
        if not (due := masks.frames_to_track(recipe, footage)):
            return {}

        def tracks(found: Recipe) -> list[Any]:
            return [region.track and region.track.model_dump() for region in found.regions]

        def progress(frames: int) -> None:
            nonlocal done
            done += frames
            tell(message=f"Following the object: {done} of {due} frames…")

        tell(tracks=tracks(masks.tracked(recipe, footage, only=frame)))
        found = tracks(masks.tracked(recipe, footage, progress))
        return {"tracks": found, "message": "Followed. Where it is wrong, go to that frame and click again."}

    def _on_survey(self, recipe: Recipe, frame: int) -> Answer:
        times, report = previews.survey(self._reel, masks.tracked(recipe, self._reel.footage), frame)
        return {"span": [times[0], times[-1]], "coverage": report.hole_area / report.frames, "unseen": 1 - report.seen}

    def _on_preview(self, recipe: Recipe, frame: int, full: bool) -> Answer:
        finished = self._fill(recipe, frame, full)
        how = f"Filled by {self._settings.method}" if full else "A draft, from a few frames nearby"
        message = f"{how}. {finished.invented:.0%} of this frame's hole is invented."
        return {
            "message": message if finished.hole.any() else "This frame has no hole.",
            "files": [jpeg(shrunk(finished.after, PREVIEW_WIDTH), 92)],
        }

    def _on_save(self, recipe: Recipe, file: str, replace: bool) -> Answer:
        path = _recipe_path(file)
        if path.is_file() and not replace and self._written.get(path.resolve()) != path.read_bytes():
            return {"error": f"{path} exists. Click Replace to write over it.", "exists": True}
        recipe.save(path, overwrite=True)
        self._written[path.resolve()] = path.read_bytes()
        return {"message": f"Saved {path.resolve()}"}

    def _on_export(self, recipe: Recipe, file: str, replace: bool) -> Answer:
        path = _recipe_path(file)
        folder = path.with_name(f"{path.stem.replace('.', '-')}-png")
        if folder.is_dir() and any(folder.iterdir()) and not replace:
            return {"error": f"{folder} exists. Click Replace to write over it.", "exists": True}
        self._export(recipe, folder, replace)
        return {"message": f"Wrote {folder.resolve()}. The masks are already grown, so use them with --grow 0."}


def _is_drawing_of(drawing: Any, recipe: Recipe) -> bool:
    try:
        return Recipe.parse(drawing) == recipe
    except InputError:
        return False


def _recipe_path(typed: str) -> Path:
    name = typed.strip()
    if not Path(name).name:
        raise InputError("type a name for the file")
    return Path(name if name.lower().endswith(".json") else f"{name}.json").expanduser()
