"""From a rig's folder to folders of panoramas, depth maps and point clouds."""

import io
import math
import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import Field
from torch import Tensor
from tqdm.auto import tqdm

from .. import media, nets
from .._support import revision
from .._support.devices import usable_device
from .._support.errors import InputError, suggestion
from .._support.outputs import Claim, claim_file, claim_folder, resolved, stamps_of
from ..media.footage import MAX_WIDTH
from ..media.stills import read_values
from ..nets import RigMethod
from ..nets.checkpoints import checkpoint_file
from .depth import WIDTH, DepthFinder
from .plain import PlainSweep
from .poses import Check, check
from .recording import Recording, RigOptions, open_rig
from .rig import Rig
from .stitching import natural_width, ply_file, point_cloud, stitch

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
    from_previous: bool = False
    ply: bool = False
    device: str = "cpu"


@dataclass(frozen=True)
class DepthReport:
    frames: int
    method: str
    known: float  # the share of the depth maps' pixels

    def __str__(self) -> str:
        frames = "1 frame" if self.frames == 1 else f"{self.frames} frames"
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
    """Write `output`/panorama and `output`/inverse_depth for every frame in a rig's `folder`.

    Called again after an interruption, it goes on where it stopped.
    """
    chosen, output = DepthSettings.checked(**settings), Path(output).expanduser()
    recording = open_rig(folder, **chosen.model_dump(include=set(RigOptions.model_fields)))
    kinds = list(_KINDS) if chosen.ply else ["panorama", "inverse_depth"]
    # Even without `ply`, an earlier run's point clouds must not stay beside new depth maps.
    names = ["points/", *(f"{kind}/{name}{_KINDS[kind]}" for kind in kinds for name in recording.names)]
    with claim_folder(output, names, overwrite=overwrite, inputs=_inputs(recording), shared=True) as claim:
        rig, method = _final_rig(recording, chosen), load_method(chosen.method, chosen.checkpoint, recording.rig)
        finder = DepthFinder(rig, method, chosen.depth_width, chosen.band, usable_device(chosen.device))
        width, kept = chosen.width or min(natural_width(rig), MAX_WIDTH), _kept_frames(claim, recording, chosen)
        inverse, known = None, []
        try:
            for name in tqdm(recording.names, unit="frame", disable=not progress, leave=False):
                if (finished := _file(kept, "inverse_depth", name)).exists():
                    inverse = torch.tensor(read_values(finished))
                else:
                    images = recording.images(name)
                    inverse = finder(images, inverse if chosen.from_previous else None)
                    _write_frame(kept, name, stitch(rig, images, inverse, width), inverse, ply=chosen.ply)
                    claim.resumable = True
                known.append(float(inverse.isfinite().float().mean()))
        except InputError:
            claim.resumable = False  # the same job would fail in the same way
            raise
        except KeyboardInterrupt as stop:
            if done := len(list(kept.glob("inverse_depth/*.tiff"))):
                stop.add_note(f"{done} of {len(recording.names)} frames are kept. Repeat the command to go on.")
            raise
        for kind in kinds:
            (kept / kind).rename(claim.draft / kind)
    title = next((name for name, kind in _NETWORKS.items() if isinstance(method, kind)), "sweep")
    return DepthReport(len(recording.names), title, fmean(known))


def _final_rig(recording: Recording, chosen: DepthSettings) -> Rig:
    """As calibrated, or as refined if that was asked for."""
    if not chosen.refine:
        return recording.rig
    if (checked := _checked(recording)).hopeless:
        raise InputError(f"cannot refine {recording.calibration}: {checked.hopeless}")
    return checked.refined


def _kept_frames(claim: Claim, recording: Recording, chosen: DepthSettings) -> Path:
    """The folder for finished frames. It holds those of an interrupted job, if nothing that they depend on changed."""
    files = [file for own in recording.frames.values() for file in own]
    files += [checkpoint_file(chosen.checkpoint.expanduser())] if chosen.checkpoint else []
    cameras = [
        (camera.lens, camera.fov, camera.rotation.tolist(), camera.position.tolist())
        for camera in recording.rig.cameras
    ]
    masks = [None if camera.usable is None else zlib.crc32(camera.usable.numpy()) for camera in recording.rig.cameras]
    code = revision.revision(revision.NETWORKS)
    job = revision.digest(stamps_of(files), cameras, masks, recording.rig.min_depth, chosen, code)
    kept = claim.workspace / "frames" / job
    if not kept.exists():
        shutil.rmtree(kept.parent, ignore_errors=True)
        claim.resumable = False
    return kept


def _file(folder: Path, kind: str, name: str) -> Path:
    return folder / kind / f"{name}{_KINDS[kind]}"


def _write_frame(folder: Path, name: str, panorama: Tensor, inverse: Tensor, *, ply: bool) -> None:
    """The depth map is written last, so it marks the frame as finished."""
    contents = {"panorama": media.encoded(media.to_frames(panorama), ".png")}
    if ply:
        contents["points"] = ply_file(*point_cloud(panorama, inverse))
    Image.fromarray(inverse.numpy()).save(tiff := io.BytesIO(), "tiff")  # to a full disk, Pillow would cut it short
    for kind, content in (contents | {"inverse_depth": tiff.getvalue()}).items():
        partial, path = folder / "partial", _file(folder, kind, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)


def _inputs(recording: Recording) -> list[Path]:
    """The calibration, and each camera's folder."""
    return [recording.calibration, *(file.parent for file in recording.frames[recording.names[0]])]
