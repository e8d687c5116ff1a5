"""From a rig's folder to folders of panoramas, depth maps and point clouds."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import Field
from tqdm.auto import tqdm

from .. import media, nets
from .._support.devices import usable_device
from .._support.errors import InputError, suggestion
from .._support.outputs import claim_file, claim_folder, resolved
from ..media.footage import MAX_WIDTH
from ..nets import RigMethod
from .checking import Check, check
from .cloud import point_cloud, write_ply
from .depth import WIDTH, DepthFinder
from .plain import PlainSweep
from .recording import Recording, RigOptions, open_rig
from .rig import Rig
from .stitching import natural_width, stitch

CHECKED_FRAMES = 4
_KINDS = {"panorama": ".png", "inverse_depth": ".tiff", "points": ".ply"}
_NETWORKS = {"romnistereo": nets.RomniStereo, "omnimvs": nets.OmniMvs, "sweepnet": nets.SweepNet}


class DepthSettings(RigOptions):
    """`docs/command-line.md` explains each field."""

    method: Literal["romnistereo", "sweep", "omnimvs", "sweepnet"] | None = None
    checkpoint: Path | None = None
    width: int | None = Field(None, ge=64, le=MAX_WIDTH, multiple_of=2)
    depth_width: int = WIDTH
    band: float = Field(90, ge=10, le=90)
    refine: bool = False
    ply: bool = False
    device: str = "cpu"


@dataclass(frozen=True)
class DepthReport:
    frames: int
    method: str
    known: float  # the share of the depth maps' pixels

    def __str__(self) -> str:
        frames = f"{self.frames} frame{'s' * (self.frames != 1)}"
        return f"{frames} by {self.method}, with depth for {self.known:.0%} of the pixels"


def load_method(
    name: str | None = None, checkpoint: str | os.PathLike[str] | None = None, rig: Rig | None = None
) -> RigMethod:
    """A method by name or from a file. By default the shipped RomniStereo, or `sweep` for a rig that it cannot take."""
    if name not in (None, "sweep", *_NETWORKS):
        raise InputError(f"unknown method {name!r}: {suggestion(str(name), ['sweep', *_NETWORKS])}")
    if not checkpoint and (name == "sweep" or (name is None and rig and not rig.ring)):
        return PlainSweep()
    network = nets.load_network(checkpoint or nets.SHIPPED.with_stem(name or "romnistereo"))
    if not isinstance(network, _NETWORKS.get(name or "", RigMethod)) or name == "sweep":
        raise InputError(f"{checkpoint} holds a {type(network).__name__} network, not {name or 'one for a rig'}")
    return network


def _checked(recording: Recording) -> Check:
    names = recording.names[:: math.ceil(len(recording.names) / CHECKED_FRAMES)]
    return check(recording.rig, *map(recording.images, names))


def check_rig(
    folder: str | os.PathLike[str],
    picture: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> Check:
    """`check` a rig's `folder`, on a few frames from all over it. It can write a `picture` of the matches."""
    recording = open_rig(folder, **options)
    if not picture:
        return _checked(recording)
    path = Path(picture).expanduser()
    if path.suffix.lower() not in (".png", ".jpg"):
        raise InputError(f"cannot write {path}: use .png or .jpg")
    if resolved(path).parent in map(resolved, _inputs(recording)):
        raise InputError(f"{path} would be among the frames of a camera: choose another output")
    with claim_file(path, overwrite=overwrite, inputs=_inputs(recording)) as claim:
        checked = _checked(recording)
        claim.draft.write_bytes(media.encoded(checked.picture(), path.suffix.lower()))
    return checked


def rig_depth(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> DepthReport:
    """Write `output`/panorama and `output`/inverse_depth for every frame in a rig's `folder`."""
    chosen, output = DepthSettings.checked(**settings), Path(output).expanduser()
    recording = open_rig(folder, **chosen.model_dump(include=set(RigOptions.model_fields)))
    kinds = list(_KINDS) if chosen.ply else ["panorama", "inverse_depth"]
    # Even without `ply`, an earlier run's point clouds must not stay beside new depth maps.
    names = ["points/", *(f"{kind}/{name}{_KINDS[kind]}" for kind in kinds for name in recording.names)]
    with claim_folder(output, names, overwrite=overwrite, inputs=_inputs(recording), shared=True) as claim:
        return _write_depth(recording, chosen, [claim.draft / kind for kind in kinds], progress=progress)


def _write_depth(recording: Recording, chosen: DepthSettings, folders: list[Path], *, progress: bool) -> DepthReport:
    rig, method = recording.rig, load_method(chosen.method, chosen.checkpoint, recording.rig)
    if chosen.refine:
        if (checked := _checked(recording)).hopeless:
            raise InputError(f"cannot refine {recording.calibration}: {checked.hopeless}")
        rig = checked.refined
    finder = DepthFinder(rig, method, chosen.depth_width, chosen.band, usable_device(chosen.device))
    width, known = chosen.width or min(natural_width(rig), MAX_WIDTH), 0.0

    for folder in folders:
        folder.mkdir()
    for name in tqdm(recording.names, unit="frame", disable=not progress, leave=False):
        paths = {folder.name: folder / f"{name}{_KINDS[folder.name]}" for folder in folders}
        inverse = finder(images := recording.images(name))
        panorama = stitch(rig, images, inverse, width)
        paths["panorama"].write_bytes(media.encoded(media.to_frames(panorama), ".png"))
        Image.fromarray(inverse.numpy()).save(tiff := io.BytesIO(), "tiff")  # to a full disk, Pillow would cut it short
        paths["inverse_depth"].write_bytes(tiff.getvalue())
        if chosen.ply:
            write_ply(paths["points"], *point_cloud(panorama, inverse))
        known += float(torch.isfinite(inverse).float().mean())
    title = next((name for name, kind in _NETWORKS.items() if isinstance(method, kind)), "sweep")
    return DepthReport(len(recording.frames), title, known / len(recording.frames))


def _inputs(recording: Recording) -> list[Path]:
    """The calibration, and each camera's folder."""
    return [recording.calibration, *(file.parent for file in recording.frames[recording.names[0]])]
