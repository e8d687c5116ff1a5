"""Score several methods on the same clips and masks."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from .. import media
from .._support.errors import InputError, check_folder
from ..show.pictures import shrunk
from .cases import Protocol, export_cases, find_cases
from .entrants import Entrant, prepare
from .evaluation import Evaluation
from .frechet import Describe, I3d, frechet_distance, load_dino
from .report import report
from .scores import score_clip

TABLE, REPORT = "clips.csv", "report.html"
DEFAULT_METHODS: dict[str, Entrant] = {name: {"method": name} for name in ("propagate", "daovi")}
SAMPLE_WIDTH = 640


def evaluate(
    methods: Mapping[str, Entrant] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    i3d: str | os.PathLike[str] | None = None,
    dino: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **protocol: Any,
) -> Evaluation:
    """Score `methods`, by name, on the clips that the fields of `Protocol` choose. `output` gets a table and a report.

    A method is a dict of `inpaint`'s settings, a function of the frames and their holes, or a `Path` to outputs.
    """
    chosen, methods = Protocol.checked(**protocol), methods or DEFAULT_METHODS
    folder = None if output is None else Path(output).expanduser()
    if folder:
        _check_output(folder, (TABLE, REPORT), overwrite)
    cases, description = find_cases(chosen)
    if (i3d or dino) and len(cases) < 2:
        raise InputError("a Fréchet distance needs at least two clips")
    if not chosen.is_exported and any(isinstance(entrant, os.PathLike) for entrant in methods.values()):
        raise InputError(
            "outputs are scored against the test set that they were made from: export one, and give it as data"
        )
    fills = {str(name): prepare(entrant, [case.name for case in cases]) for name, entrant in methods.items()}
    networks: dict[str, Describe] = {"VFID": I3d(Path(i3d).expanduser())} if i3d else {}
    networks |= {"FD-DINOv2": load_dino()} if dino else {}

    found = Evaluation(description, {method: {} for method in fills})
    features = defaultdict[tuple[str | None, str], list[Tensor]](list)  # by method, or None for the truth, and network
    for case in tqdm(cases, disable=not progress, leave=False, unit="clip"):
        truth, holes = case.load()
        middle, blanked = len(truth) // 2, truth * ~holes[..., None]
        samples = found.samples[case.name] = {"The input": shrunk(blanked[middle].copy(), SAMPLE_WIDTH)}
        for name, describe in networks.items():
            features[None, name].append(describe(media.to_tensor(truth)))
        for method, fill in fills.items():
            filled = fill(case.name, blanked.copy(), holes.copy())
            if filled.shape != truth.shape or filled.dtype != np.uint8:
                raise InputError(f"{method} should return uint8 {truth.shape}, not {filled.dtype} {filled.shape}")
            filled = np.where(holes[..., None], filled, truth)
            scores = found.scores[method][case.name] = score_clip(filled, truth, holes)
            samples[f"{method}: {scores.figures['hole_psnr']:.2f} dB"] = shrunk(filled[middle].copy(), SAMPLE_WIDTH)
            for name, describe in networks.items():
                features[method, name].append(describe(media.to_tensor(filled)))
        samples["The truth"] = shrunk(truth[middle].copy(), SAMPLE_WIDTH)

    for method in fills:
        found.distances[method] = {
            name: frechet_distance(torch.stack(features[method, name]), torch.stack(features[None, name]))
            for name in networks
        }
    if folder:
        media.write_texts(folder, {TABLE: found.csv(), REPORT: report(found)})
    return found


def export_test_set(output: str | os.PathLike[str], *, progress: bool = False, **protocol: Any) -> int:
    """Write the clips and masks of an evaluation to a new folder, for another tool to fill. Returns how many."""
    chosen, folder = Protocol.checked(**protocol), Path(output).expanduser()
    _check_output(folder, (), overwrite=False)
    cases, description = find_cases(chosen)
    with media.staged(folder) as draft:
        export_cases(tqdm(cases, disable=not progress, leave=False, unit="clip"), description, draft)
    return len(cases)


def _check_output(folder: Path, replaceable: Collection[str], overwrite: bool) -> None:
    check_folder(folder)
    entries = sorted(entry.name for entry in folder.glob("*") if entry.name not in (".DS_Store", "Thumbs.db"))
    if foreign := [name for name in entries if name not in replaceable]:
        raise InputError(f"{folder} holds {foreign[0]}: choose a new folder")
    if entries and not overwrite:
        raise InputError(f"{folder} holds an evaluation: choose another folder, or pass --overwrite")
