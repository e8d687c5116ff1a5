"""A rig's folder: its calibration, a folder of frames for each camera, and perhaps masks and true depth."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import ImageSequence
from pydantic import Field
from torch import Tensor

from .. import media, sphere
from .._support.errors import InputError
from .._support.settings import Checked
from .._support.threads import parallel_map
from ..media.files import image_files
from ..media.footage import check_limit
from ..media.stills import opened, read_image
from .calibrations import Calibrated, Calibration, find_calibration, read_calibration
from .rig import USUAL_FOV, USUAL_NEAREST, Capture, Fisheye, Rig

MASK = "mask"  # the stem of a picture in a camera's folder that is white where its frames can be used
TRUTH_FOLDERS = {"omnidepth_gt*": ".tiff", "depth_train*": ".png"}  # of OmniMVS's data sets, and their first release
PNG_NEAREST = 65500  # the value of the nearest sphere in those 16-bit files
MAX_RADIUS = 10  # metres
# The numbers of the test frames in the OmniMVS data sets, by their folders' names.
PUBLISHED_TESTS = {"omnithings": range(4097, 5121), "omnihouse": range(2049, 2561)}
PUBLISHED_TESTS |= dict.fromkeys(("sunny", "cloudy", "sunset"), range(701, 1001))
_RIM = 4  # degrees over which a lens's picture fades out
_NEAREST_ALLOWED = 1.5  # radii of the rig; nearer, the parallax is more than a view's margin


class RigOptions(Checked):
    """What a calibration may leave unsaid."""

    calibration: Path | None = None
    unit: Literal["m", "cm", "mm"] | None = None
    fov: float | None = Field(None, ge=30, le=360)
    min_depth: float | None = Field(None, gt=0)


@dataclass(frozen=True, repr=False)
class Recording:
    """The frames are read when asked for."""

    folder: Path
    calibration: Path
    rig: Rig
    frames: dict[str, list[Path]]  # by name, a file for each camera
    min_depth_is_stated: bool = True  # by the calibration or the user, and not guessed from the rig's size

    def __repr__(self) -> str:
        return f"<Recording: {len(self.frames)} frames from {len(self.rig.cameras)} cameras in {self.folder}>"

    @property
    def names(self) -> list[str]:
        return list(self.frames)

    @property
    def published_test_frames(self) -> list[str]:
        """Those of the frames that published results are scored on, if the folder has a known data set's name."""
        numbers = PUBLISHED_TESTS.get(Path(os.path.normpath(self.folder.absolute())).name.lower(), ())
        return [name for name in self.frames if name.isdecimal() and int(name) in numbers]

    def split(self) -> tuple[list[str], list[str]]:
        """The frames to train on, and those held out: the published test frames, or else the last tenth.

        If that leaves nothing to train on, as with a single frame, the two are the same.
        """
        test = self.published_test_frames or self.names[-max(len(self.frames) // 10, 1) :]
        held_out = set(test)
        return [name for name in self.frames if name not in held_out] or test, test

    def images(self, name: str) -> list[Tensor]:
        """A picture (3, H, W) from each camera."""
        return parallel_map(lambda path: media.to_tensor(read_image(path)), self.frames[name])

    def capture(self, name: str) -> Capture:
        """With the true depth, if the folder has any."""
        path = self.truth_file(name)
        if path and path.suffix == ".png" and not self.min_depth_is_stated:  # a guess would scale the truth wrongly
            raise InputError(f"{path} counts from its data set's least depth: give min_depth, as 0.55 for OmniThings")
        return Capture(self.rig, self.images(name), read_truth(path, self.rig.min_depth) if path else None)

    def truth_file(self, name: str) -> Path | None:
        folders = [
            (home, suffix) for pattern, suffix in TRUTH_FOLDERS.items() for home in sorted(self.folder.glob(pattern))
        ]
        stems = [name, *(f"{int(name):0{digits}}" for digits in (5, 4) if name.isdecimal())]
        paths = (home / f"{stem}{suffix}" for home, suffix in folders for stem in stems)
        return next((path for path in paths if path.is_file()), None)


def open_rig(folder: str | os.PathLike[str], **options: Any) -> Recording:
    """The recording in a folder. Every frame's size is checked, so that a long job does not fail halfway."""
    folder, given = Path(folder).expanduser(), RigOptions.checked(**options)
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}")
    path = given.calibration.expanduser() if given.calibration else find_calibration(folder)
    calibration = read_calibration(path, given.unit)
    frames = _frames(folder, calibration)
    for files in frames.values():
        for file, own in zip(files, calibration.cameras, strict=True):
            _check_size(file, own, path)

    positions = torch.stack([camera.pose[:3, 3] for camera in calibration.cameras])
    centre, cameras = torch.zeros(3) if calibration.centred else positions.mean(0), []
    for own, position, first in zip(calibration.cameras, positions, next(iter(frames.values())), strict=True):
        usable = _usable(folder, own, path)
        camera = Fisheye(own.folder, own.lens, own.pose[:3, :3], position - centre, USUAL_FOV, usable)
        cameras.append(replace(camera, fov=given.fov or own.fov or _lit_fov(camera, first)))
    radius = Rig(tuple(cameras), 1).radius
    if float(torch.cdist(positions, positions).max()) < 1e-4:
        raise InputError(f"{path} puts all the cameras in one place, so they cannot measure depth")
    if radius > MAX_RADIUS:
        raise InputError(f"{path} puts a camera {radius:.3g} m from the centre, over {MAX_RADIUS} m: check its unit")
    nearest = given.min_depth or (USUAL_NEAREST * radius if calibration.min_depth is None else calibration.min_depth)
    if nearest < _NEAREST_ALLOWED * radius:
        raise InputError(
            f"{path} puts a camera {radius:.3g} m from the centre, so the least depth should be"
            f" {_NEAREST_ALLOWED * radius:.3g} m or more, not {nearest:g}: check the poses' unit, or give --min-depth"
        )
    stated = given.min_depth is not None or calibration.min_depth is not None
    return Recording(folder, path, Rig(tuple(cameras), nearest), frames, stated)


def open_data_set(folder: str | os.PathLike[str], **options: Any) -> Recording:
    """`open_rig`, for only the frames that have true depth, as OmniThings' do."""
    recording = open_rig(folder, **options)
    frames = {name: files for name, files in recording.frames.items() if recording.truth_file(name)}
    if not frames:
        raise InputError(f"{folder} has no true depth: it should be in omnidepth_gt_640/{recording.names[0]}.tiff")
    recording.capture(next(iter(frames)))  # so that truth which cannot be read stops a job before it begins
    return replace(recording, frames=frames)


def read_truth(path: Path, min_depth: float = 1.0) -> Tensor:
    """Inverse depth (h, 2h) from the float page of an OmniMVS TIFF, or from a 16-bit PNG that ends at `min_depth`.

    The file may hold only a band round the horizon.
    """
    mode, kind, scale = (
        ("I;16", "16-bit values", PNG_NEAREST * min_depth) if path.suffix == ".png" else ("F", "floats", 1)
    )
    with opened(path) as file:
        check_limit(file.width, file.height, path)
        page = next((np.array(page, np.float32) for page in ImageSequence.Iterator(file) if page.mode == mode), None)
    if page is None or page.shape[1] % 2 or not 4 <= 2 * page.shape[0] <= page.shape[1]:
        raise InputError(f"{path} has no page of {kind} that is at least twice as wide as high")
    # There, the first and last rows lie on the band's edges, and the first column on the seam: half a pixel from ours.
    height, width = page.shape
    inverse = torch.from_numpy(page) / scale
    inverse = inverse.where(inverse >= 0, torch.nan)
    rows = (torch.arange(width // 2) + 0.5 - (width / 2 - height) / 2) * (height - 1) / height
    inside = (rows >= 0) & (rows <= height - 1)
    inverse = inverse[rows.round().clamp(0, height - 1).long()].where(inside[:, None], torch.nan)
    following = inverse.roll(-1, 1)
    return torch.where((inverse - following).abs() < 0.05 * inverse, (inverse + following) / 2, inverse)


def _frames(folder: Path, calibration: Calibration) -> dict[str, list[Path]]:
    found: list[dict[object, Path]] = []
    for camera in calibration.cameras:
        home = folder / camera.folder
        home = home / "data" if (home / "data").is_dir() else home  # as EuRoC and TUM-VI have it
        if not home.is_dir():
            raise InputError(f"{home} is missing, but {calibration.path.name} has a camera with frames there")
        masks = {folder / (camera.invalid_mask or "")}
        found.append({})
        for file in (file for file in image_files(home) if file.stem.lower() != MASK and file not in masks):
            # OmniThings writes some numbers with four digits and some with five.
            twin = found[-1].setdefault(int(file.stem) if file.stem.isdecimal() else file.stem, file)
            if twin != file:
                raise InputError(f"{home} holds the same frame twice, as {twin.name} and {file.name}")
        if not found[-1]:
            raise InputError(f"{home} holds no frames")
    every = {key: file for own in found for key, file in own.items()}
    for camera, own in zip(calibration.cameras, found, strict=True):
        if lacking := [file for key, file in every.items() if key not in own]:
            raise InputError(f"{folder / camera.folder / lacking[0].name} is missing, but {lacking[0]} is there")
    return {file.stem: [own[key] for own in found] for key, file in found[0].items()}


def _check_size(file: Path, camera: Calibrated, calibration: Path) -> None:
    with opened(file) as image:
        if image.size != camera.lens.size[::-1]:
            height, width = camera.lens.size
            raise InputError(
                f"{file} is {image.width}×{image.height}, but {calibration.name} was made for {width}×{height}"
            )


def _usable(folder: Path, camera: Calibrated, calibration: Path) -> Tensor | None:
    """OmniMVS names masks that its samples lack, so a missing one means none."""
    for path, white_is_usable in (
        (folder / (camera.invalid_mask or ""), False),
        (folder / camera.folder / f"{MASK}.png", True),
    ):
        if path.is_file():
            _check_size(path, camera, calibration)
            mask = media.to_tensor(read_image(path)).amax(0)
            usable = (mask > mask.max() / 2) == white_is_usable
            if not usable.any():
                good = "white" if white_is_usable else "black"
                raise InputError(f"{path} leaves nothing: it should be {good} where the picture is good")
            return usable
    return None


def _lit_fov(camera: Fisheye, frame: Path) -> float:
    """The usual field of view, or less if the frame is black all round before that."""
    degrees = torch.arange(math.degrees(camera.reach) - 0.01, 0, -1).flip(0)
    rings = sphere.rotation_matrix(roll=torch.arange(360.0))[None] @ sphere.rotation_matrix(degrees)[:, None]
    grid, seen = camera.locate(sphere.turn(rings[..., 2], camera.rotation))
    bright = camera.read(media.to_tensor(read_image(frame)), grid).amax(0).where(seen, torch.nan).nanquantile(0.95, 1)
    # A lens's rim is a sudden fall, with only darkness beyond it. A scene that is merely dark has none.
    beyond = bright.nan_to_num().flip(0).cummax(0).values.flip(0)
    fall = bright[:-_RIM] - bright[_RIM:]
    rims = (fall > (0.5 * bright[:-_RIM]).clamp_min(0.04)) & (beyond[_RIM:] < 0.1) & (degrees[:-_RIM] > 60)
    return 2 * round(float(degrees[:-_RIM][rims][0])) if rims.any() else camera.fov
