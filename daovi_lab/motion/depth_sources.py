"""Depth that does not come from motion: a folder of maps, or a model from the Hugging Face hub."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor

from .. import sphere
from .._support.errors import InputError, missing_extra
from ..media import Footage, Hole, standardised
from ..media.files import image_files
from ..media.stills import read_values
from ..sphere import Size, size_of
from .depth import to_nearness

FACE_FOV = 110.0  # degrees: the faces overlap, and the overlaps tie their scales together

# Takes a frame's index, the frame (3, H, W) with its hole already painted over, and the hole at the
# stored size. Gives inverse depth at any scale and size, NaN where unknown. It is called from several threads.
DepthSource = Callable[[int, Tensor, Hole], Tensor]


def find_depth(name: str | Path, footage: Footage | None) -> DepthSource | None:
    """The source that a user named. None stands for depth from motion."""
    if name == "motion":
        return None
    if name == "none":
        return lambda _, frame, __: torch.full_like(frame[0], torch.nan)
    path = Path(name).expanduser()
    if path.is_dir() and not (path / "config.json").exists():
        if footage is None:
            raise InputError(f"the depth maps in {path} belong to one clip, so they cannot serve several")
        return _folder(path, footage)
    if path.is_dir():
        return DepthModel(str(path))
    if str(name).count("/") == 1 and not path.is_absolute() and not path.parent.exists():
        return DepthModel(str(name))
    raise InputError(f"depth should be 'motion', 'none', a folder or a hub model's name; there is no folder {path}")


def measure_depth(source: DepthSource, index: int, frame: Tensor, hole: Hole, size: Size) -> Tensor:
    """The measurement (2, h, w) of one frame. A map's values under the hole, which show the object, are dropped."""
    inverse = source(index, frame, hole).cpu()
    # Each value goes if the hole touches it, before any is averaged with another.
    hidden = cv2.resize(hole.astype(np.float32), size_of(inverse)[::-1], interpolation=cv2.INTER_AREA) > 0
    known = inverse.isfinite() & ~torch.from_numpy(hidden)
    total, weight = sphere.resize(torch.stack([inverse.where(known, 0), known]), size)
    return to_nearness(total / weight.clamp_min(1e-6), weight).to(frame.device)


def _folder(folder: Path, footage: Footage) -> DepthSource:
    files = image_files(folder)
    if len(files) != footage.count:
        raise InputError(f"{folder} has {len(files)} depth maps for {footage.count} frames: give one a frame")
    return lambda index, *_: torch.from_numpy(read_values(files[index]))


# The kinds of model whose output is known, each with the way in which it takes pictures in 0 to 1.
_NORMALISE: dict[str, Callable[[Tensor], Tensor]] = {
    "depth_anything": standardised,
    "dpt": lambda pictures: 2 * pictures - 1,
    "zoedepth": lambda pictures: 2 * pictures - 1,
    "glpn": lambda pictures: pictures,
}


class DepthModel:
    """A model of depth in flat pictures, such as Depth Anything V2, run on six overlapping cube faces."""

    def __init__(self, name: str) -> None:
        try:
            from transformers import AutoConfig, AutoModelForDepthEstimation
        except ImportError:
            raise missing_extra(f"there is no folder {name}, and a hub model", "hub") from None
        try:
            config = AutoConfig.from_pretrained(name)
            self.gives_distance = _gives_distance(config)
            self.model = AutoModelForDepthEstimation.from_pretrained(name, use_safetensors=True).eval()
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"cannot load the depth model {name}: {str(error).splitlines()[0]}") from None
        self.normalise = _NORMALISE[config.model_type]
        self.patch = math.lcm(config.patch_size, 2) if config.model_type == "depth_anything" else 32

    @torch.no_grad()
    def __call__(self, index: int, frame: Tensor, hole: Hole) -> Tensor:
        side = self.patch * math.ceil(max(frame.shape[1], 196) / self.patch)
        faces = sphere.to_cube(frame, side, FACE_FOV, "bicubic")
        found = self.model.to(frame.device)(pixel_values=self.normalise(faces)).predicted_depth[:, None]
        found = F.interpolate(found, (side, side), mode="bilinear")
        inverse = 1 / found.clamp_min(1e-3) if self.gives_distance else found
        return join_faces(inverse, sphere.coarse_size(size_of(frame)))


def _gives_distance(config: Any) -> bool:
    """Whether a model gives distance, or else its inverse. A wrong guess would swap near and far, so none is made."""
    kind = config.model_type
    # MiDaS's DPTs give inverse depth. Those on DINOv2 were trained in another way.
    if kind == "dpt" and getattr(config.backbone_config, "model_type", "").startswith("dino"):
        kind = "dpt on dinov2"
    if kind not in _NORMALISE:
        raise ValueError(f"it is not known what a model of the kind {kind} gives: use one of {', '.join(_NORMALISE)}")
    if kind == "depth_anything":
        return config.depth_estimation_type == "metric"
    return kind != "dpt"


def join_faces(faces: Tensor, size: Size) -> Tensor:
    """Radial inverse depth (H, W), from cube faces (6, 1, s, s) of inverse z, each with its own scale and shift."""
    cosine = sphere.rays(sphere.Pinhole(size_of(faces), FACE_FOV), faces.device)[..., 2].expand_as(faces)
    faces = faces / faces.mean((1, 2, 3), keepdim=True).clamp_min(1e-9)
    aims = faces.new_tensor(list(sphere.CUBE_FACES.values())).T
    laid, covered = sphere.from_perspective(torch.cat([faces * cosine, cosine], 1), size, FACE_FOV, *aims)
    # Least squares for each face's scale and shift, so that it agrees with the mean of the faces over it.
    share = covered / covered.sum(0)
    terms = laid.flatten(2).cpu().double()  # (6, 2, N)
    mean = (terms * share.flatten(1)[:, None].cpu()).flatten(0, 1)
    gram = torch.block_diag(*(terms @ terms.mT)) - (mean * covered.sum(0).flatten().cpu()) @ mean.T
    gram = gram + 1e-6 * gram.trace() * torch.diag(torch.tensor([0.01, 1.0]).repeat(6))
    scales = torch.tensor([1.0, 0.0]).repeat(6).double()  # their sum is held, or all would shrink to nothing
    fit = torch.linalg.solve(gram, scales)
    fit = (6 * fit / (fit @ scales)).view(6, 2, 1, 1).float().to(faces.device)
    return ((laid * fit).sum(1) * share).sum(0)
