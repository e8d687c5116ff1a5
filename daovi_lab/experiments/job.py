"""Score several methods on the same clips and masks."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm.auto import tqdm

from .. import media
from .._support import revision
from .._support.devices import usable_device
from .._support.errors import InputError
from .._support.outputs import Claim, claim_folder, folder_names, staged
from .._support.plugins import is_plugin
from ..media import Frame, Hole
from ..show.pictures import shrunk
from .cases import Case, Protocol, export_cases, exported_files, find_cases
from .evaluation import Evaluation, report
from .methods import AnyMethod, OwnMetric, Prepared, checkpoint_of, keeping, prepare, prepare_metric, stamped
from .metrics import METRICS, ClipScores, FeatureExtractor, I3d, frechet_distance, load_dino, score_clip

TABLE, REPORT, KEPT, FILLED = "clips.csv", "report.html", "kept", "filled"
DEFAULT_METHODS: dict[str, AnyMethod] = {name: {"method": name} for name in ("propagate", "blend")}
SAMPLE_WIDTH = 640


def evaluate(
    methods: Mapping[str, AnyMethod] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    metrics: Mapping[str, OwnMetric | str] | None = None,
    keep_clips: bool = False,
    i3d: str | os.PathLike[str] | None = None,
    dino: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
    progress: bool = False,
    **protocol: Any,
) -> Evaluation:
    """Score `methods`, by name, on the clips that the fields of `Protocol` choose. `output` gets a table and a report.

    A method is a dict of `inpaint`'s settings, a function of the frames and their holes, or a `Path` to outputs.
    `metrics` are more functions to score with, by name. Any function can be named as a plug-in, `file.py:name`.
    `keep_clips` writes the test set and the filled clips to the `output` too, where they can be scored again.
    The `device` is for the networks of the Fréchet distances, and for our methods unless their settings name one.
    """
    chosen, methods = Protocol.checked(**protocol), methods or DEFAULT_METHODS
    cases, description = find_cases(chosen, filter(None, map(checkpoint_of, methods.values())))
    if (i3d or dino) and len(cases) < 2:
        raise InputError("a Fréchet distance needs at least two clips")
    if not chosen.is_exported and any(isinstance(method, os.PathLike) for method in methods.values()):
        raise InputError(
            "outputs are scored against the test set that they were made from: export one, and give it as data"
        )
    folder = None if output is None else Path(output).expanduser()
    if keep_clips and not folder:
        raise InputError("keep_clips needs an output to keep them in")
    written, inputs = [TABLE, REPORT], list[Path]()
    if keep_clips:  # they must not take the place of the clips that are being read
        written.append(f"{KEPT}/")
        inputs = [Path(each).expanduser() for each in (chosen.data, *methods.values()) if isinstance(each, os.PathLike)]
    claiming = claim_folder(folder, written, overwrite=overwrite, inputs=inputs, shared=True) if folder else None
    with claiming or nullcontext() as claim:
        names = [case.name for case in cases]
        prepared = {str(name): prepare(method, names, device) for name, method in methods.items()}
        own = {name: prepare_metric(name, metric) for name, metric in (metrics or {}).items()}
        if claim and keep_clips:
            export_cases(cases, description, claim.draft / KEPT)
            places = folder_names(prepared)
            prepared = {name: keeping(prepared[name], claim.draft / KEPT / FILLED / places[name]) for name in prepared}
        weights, extractors = Path(i3d).expanduser() if i3d else None, dict[str, FeatureExtractor]()
        if weights:
            extractors["VFID"] = I3d(weights, usable_device(device))
        if dino:
            extractors["FD-DINOv2"] = load_dino(usable_device(device))
        scoring = _Scoring(prepared, own, extractors, claim, {**chosen.model_dump(), "i3d": weights, "dino": dino})
        try:
            for case in tqdm(cases, disable=not progress, leave=False, unit="clip"):
                scoring.add(case)
        except KeyboardInterrupt as stop:
            stop.add_note(scoring.progress(len(cases)))
            raise
        found = scoring.evaluation(description)
        if claim:
            (claim.draft / TABLE).write_text(found.csv(), encoding="utf-8")
            (claim.draft / REPORT).write_text(report(found), encoding="utf-8")
    return found


def named_methods(
    names: Iterable[str] = (),
    checkpoints: Iterable[Path] = (),
    outputs: Iterable[Path] = (),
    plugins: Sequence[Path] = (),
) -> dict[str, AnyMethod]:
    """The methods for `evaluate`, each under the name or the path that it was given by."""
    methods: dict[str, AnyMethod] = {name: name if is_plugin(name) else {"method": name} for name in names}
    code = {"plugins": plugins} if plugins else {}
    by_path: list[tuple[Path, AnyMethod]] = [(path, {"checkpoint": path, **code}) for path in checkpoints]
    for path, method in [*by_path, *((path, path) for path in outputs)]:
        methods[f"./{path}" if str(path) in methods else str(path)] = method  # a folder may have a method's name
    return methods


def export_test_set(
    output: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False, **protocol: Any
) -> int:
    """Write the clips and masks of an evaluation to a folder, for another tool to fill. Returns how many."""
    chosen, folder = Protocol.checked(**protocol), Path(output).expanduser()
    cases, description = find_cases(chosen)
    inputs = [chosen.data.expanduser()] if chosen.data else []
    with claim_folder(folder, exported_files(folder), overwrite=overwrite, inputs=inputs) as claim:
        export_cases(tqdm(cases, disable=not progress, leave=False, unit="clip"), description, claim.draft)
    return len(cases)


@dataclass(frozen=True)
class _Result:
    """All that is kept of one method on one clip."""

    scores: ClipScores
    sample: Frame  # the middle frame
    features: dict[str, Tensor]  # for each Fréchet distance

    def save(self, path: Path) -> None:
        tensors = {
            "figures": torch.tensor([self.scores.figures[name] for name in METRICS], dtype=torch.float64),
            "squared_error": self.scores.squared_error,
            "hole_count": self.scores.hole_count,
            "sample": torch.tensor(self.sample),
        }
        with staged(path) as draft:
            save_file({name: tensor.contiguous() for name, tensor in (tensors | self.features).items()}, draft)

    @classmethod
    def load(cls, path: Path, frames: int) -> Self:
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        figures = dict(zip(METRICS, tensors.pop("figures").tolist(), strict=True))
        scores = ClipScores(figures, tensors.pop("squared_error"), tensors.pop("hole_count"), frames)
        return cls(scores, tensors.pop("sample").numpy(), features=tensors)


class _Scoring:
    """An evaluation under way. With a `claim`, our methods' results are kept on disk, so that it can be resumed."""

    def __init__(
        self,
        methods: Mapping[str, Prepared],
        metrics: Mapping[str, OwnMetric],
        extractors: Mapping[str, FeatureExtractor],
        claim: Claim | None,
        conditions: Mapping[str, Any],
    ) -> None:
        self.methods, self.metrics, self.extractors, self.claim = methods, metrics, extractors, claim
        self.conditions = (stamped(conditions), revision.revision(revision.SCORES)) if claim else None
        self.results: dict[str, dict[str, _Result]] = {}  # by clip, then by method
        self.samples: dict[str, dict[str, Frame]] = {}
        self.true_features = defaultdict[str, list[Tensor]](list)

    def add(self, case: Case) -> None:
        """Score every method on one more clip."""
        truth, holes = case.load()
        for name, features in self._features(truth).items():
            self.true_features[name].append(features)
        results = {method: self._kept_or_new(method, case.name, truth, holes) for method in self.methods}
        fills = {f"{name}: {own.scores.figures['hole_psnr']:.2f} dB": own.sample for name, own in results.items()}
        given = _middle_frame(truth * ~holes[..., None])
        self.samples[case.name] = {"The input": given, **fills, "The truth": _middle_frame(truth)}
        self.results[case.name] = results

    def evaluation(self, description: str) -> Evaluation:
        found = self._scores(description)
        for method in self.methods:
            found.distances[method] = {}
            for name, true in self.true_features.items():
                filled = [results[method].features[name] for results in self.results.values()]
                found.distances[method][name] = frechet_distance(torch.stack(filled), torch.stack(true))
        return found

    def progress(self, clips: int) -> str:
        """What to tell someone who has stopped it."""
        lines = [f"Stopped with {len(self.results)} of {clips} clips scored."]
        if self.results:
            lines.append(repr(self._scores("")))
        if self.claim and self.claim.resumable:
            lines.append("The scores of daovi-lab's own methods are kept: repeat the same evaluation to go on.")
        return "\n".join(lines)

    def _scores(self, description: str) -> Evaluation:
        scores = {name: {clip: own[name].scores for clip, own in self.results.items()} for name in self.methods}
        return Evaluation(description, scores, samples=self.samples)

    def _kept_or_new(self, method: str, clip: str, truth: Frame, holes: Hole) -> _Result:
        identity = self.methods[method].identity
        if self.claim is None or identity is None or self.metrics:  # there is no telling whether those have changed
            return self._new(method, clip, truth, holes)
        path = self.claim.workspace / "scores" / f"{revision.digest(self.conditions, identity, clip)}.safetensors"
        if not path.exists():
            self._new(method, clip, truth, holes).save(path)
        self.claim.resumable = True
        return _Result.load(path, len(truth))

    def _new(self, method: str, clip: str, truth: Frame, holes: Hole) -> _Result:
        filled = self.methods[method].fill(clip, truth * ~holes[..., None], holes.copy())
        filled = np.where(holes[..., None], filled, truth)
        scores = score_clip(filled, truth, holes)
        scores.figures.update({name: metric(filled, truth, holes) for name, metric in self.metrics.items()})
        return _Result(scores, _middle_frame(filled), self._features(filled))

    def _features(self, clip: Frame) -> dict[str, Tensor]:
        return {name: extract(media.to_tensor(clip)) for name, extract in self.extractors.items()}


def _middle_frame(clip: Frame) -> Frame:
    return shrunk(clip[len(clip) // 2].copy(), SAMPLE_WIDTH)
