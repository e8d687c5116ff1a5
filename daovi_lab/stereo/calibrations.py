"""Read the calibration files of OmniMVS, OCamCalib, Basalt and Kalibr."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from scipy.spatial.transform import Rotation
from torch import Tensor

from .. import sphere
from .._support.errors import InputError, check_file
from ..media.footage import check_limit
from ..sphere import Lens, Size

MAX_BYTES, MAX_CAMERAS = 10_000_000, 12
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
KINDS = "config.yaml, ocam1.txt with poses.txt, Basalt's calibration.json or Kalibr's camchain.yaml"


@dataclass(frozen=True)
class Calibrated:
    """What a file says of one camera."""

    folder: str  # of its frames
    lens: Lens
    pose: Tensor  # (4, 4): from its axes to the rig's, in metres
    fov: float | None = None
    invalid_mask: str | None = None  # a picture that is black where the camera's can be used


@dataclass(frozen=True)
class Calibration:
    path: Path
    cameras: list[Calibrated]
    min_depth: float | None = None
    centred: bool = False  # the file's origin is the rig's centre; in other files it is a camera or a sensor


def find_calibration(folder: Path) -> Path:
    """The one calibration in a rig's folder."""
    for pattern in ("config.y*ml", "calibration.json", "*camchain*.y*ml", "poses.txt", "*calib*.json"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise InputError(f"{folder} holds {found[0].name} and {found[1].name}: choose one with --calibration")
        if found:
            return found[0]
    if ocam := sorted(folder.glob("ocam*.txt")):
        raise InputError(f"{folder} holds {ocam[0].name}, but no poses.txt that says where the cameras are")
    raise InputError(f"{folder} holds no calibration: it needs {KINDS}")


def read_calibration(path: Path, unit: str | None = None) -> Calibration:
    """Any of `KINDS`. `unit` is that of poses.txt, which does not state one."""
    if path.suffix.lower() == ".txt":
        calibration = _poses(path, unit)
    else:
        tree = _tree(path)
        reader = next((reader for key, reader in _READERS.items() if key in tree), None)
        if not reader:
            raise InputError(f"{path} is none of {KINDS}")
        if unit not in (None, "m"):
            raise InputError(f"{path} is in metres: --unit is for poses.txt")
        with _reading(path):
            calibration = reader(path, tree)
    if not 2 <= len(calibration.cameras) <= MAX_CAMERAS:
        raise InputError(f"{path} has {len(calibration.cameras)} cameras, but a rig has from 2 to {MAX_CAMERAS}")
    return calibration


def _text(path: Path) -> str:
    check_file(path, "a calibration", MAX_BYTES)
    return path.read_text("utf-8-sig", errors="replace")


def _tree(path: Path) -> dict[str, Any]:
    """The file's names and values. YAML's stay text, as it would take `1e-5` for a word but `010` for 8."""
    try:
        tree = json.loads(_text(path)) if path.suffix.lower() == ".json" else yaml.load(_text(path), yaml.BaseLoader)
    except (json.JSONDecodeError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid {path.suffix[1:].upper()}: {' '.join(str(error).split())}") from None
    return tree if isinstance(tree, dict) else {}


@contextmanager
def _reading(where: object) -> Iterator[None]:
    """Turns whatever is wrong with a part of a file into a message that names the part."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: {error.args[0]} is missing") from None
    except (TypeError, AttributeError):
        raise InputError(f"{where}: a list, a group or a value stands where another of these should") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _numbers(values: Any, name: str, count: int | None = None) -> list[float]:
    try:
        numbers = [float(value) for value in values] if isinstance(values, list) else [math.nan]
    except (ValueError, TypeError, OverflowError):
        numbers = [math.nan]
    if not all(abs(number) < 1e12 for number in numbers) or len(numbers) != (count or max(len(numbers), 1)):
        wanted = "a number" if count == 1 else f"{count or 'a list of'} numbers"
        raise InputError(f"{name} should be {wanted}")
    return numbers


def _size(height: float, width: float) -> Size:
    if min(height, width) < 16 or height % 1 or width % 1:
        raise InputError(f"{width:g}×{height:g} is not the size of a picture")
    check_limit(int(width), int(height), "the picture")
    return int(height), int(width)


def _pose(rotation: Rotation, position: Sequence[float]) -> Tensor:
    pose = torch.eye(4)
    pose[:3, :3], pose[:3, 3] = torch.from_numpy(rotation.as_matrix()), torch.tensor(position)
    return pose


def _vector_pose(values: Any, name: str, scale: float = 1) -> Tensor:
    numbers = _numbers(values, name, 6)
    return _pose(Rotation.from_rotvec(numbers[:3]), [scale * number for number in numbers[3:]])


def _ocam(poly: Any, inv_poly: Any, center: Any, affine: Any, image_size: Any) -> Lens:
    polynomials = []
    for name, values in (("poly", poly), ("inv_poly", inv_poly)):
        count, *terms = _numbers(values, name)
        if count != len(terms) or not 2 <= count <= 64:
            raise InputError(f"{name} should begin with the count of its terms, {len(terms)}, not with {count:g}")
        polynomials.append(tuple(terms))
    (row, column), (c, d, e) = _numbers(center, "center", 2), _numbers(affine, "affine", 3)
    if c - d * e <= 0:
        raise InputError("affine should be near 1, 0, 0")
    size = _size(*_numbers(image_size, "image_size", 2))
    return sphere.OCam(size, polynomials[0], polynomials[1], (column, row), (c, d, e))


def _lens(size: Size, pinhole: list[float], double_sphere: list[float] | None, k: Sequence[float] = ()) -> Lens:
    fx, fy, cx, cy = pinhole
    if min(fx, fy) <= 0:
        raise InputError("the focal lengths should be above 0")
    if not double_sphere:
        return sphere.KannalaBrandt(size, (fx, fy), (cx, cy), tuple(k))
    if not (abs(double_sphere[0]) < 1 and 0 <= double_sphere[1] <= 1):
        raise InputError("xi should be between -1 and 1, and alpha from 0 to 1")
    return sphere.DoubleSphere(size, (fx, fy), (cx, cy), *double_sphere)


def _unknown(model: object, known: str) -> InputError:
    return InputError(f"unknown camera model {str(model)[:40]!r}: use {known}")


def _omnimvs(path: Path, tree: dict[str, Any]) -> Calibration:
    cameras = []
    for number, entry in enumerate(tree["cameras"][: MAX_CAMERAS + 1], 1):
        with _reading(f"camera {number}"):
            if entry.get("model", "ocam").lower() != "ocam":
                raise _unknown(entry["model"], "ocam")
            lens = _ocam(*(entry[name] for name in ("poly", "inv_poly", "center", "affine", "image_size")))
            fov = _numbers([entry["max_fov"]], "max_fov", 1)[0] if "max_fov" in entry else None
            if fov is not None and not 30 <= fov <= 360:
                raise InputError(f"max_fov should be from 30 to 360 degrees, not {fov:g}")
            folder, mask = entry.get("img_dir", f"cam{number}").strip(), entry.get("invalid_mask", "").strip()
            cameras.append(Calibrated(folder, lens, _vector_pose(entry["pose"], "pose"), fov, mask or None))
    nearest = (tree.get("config") or {}).get(name := "omnimvs_sweep_min_depth")
    return Calibration(path, cameras, None if nearest is None else _numbers([nearest], name, 1)[0], centred=True)


def _poses(path: Path, unit: str | None) -> Calibration:
    def lines(file: Path) -> list[list[str]]:
        return [words for line in _text(file).splitlines() if (words := line.partition("#")[0].split())]

    cameras, rows = [], lines(path)[: MAX_CAMERAS + 1]
    with _reading(path):
        poses = [_vector_pose(row, f"line {n}", UNITS[unit or "m"]) for n, row in enumerate(rows, 1)]
    if (unplaced := path.with_name(f"ocam{len(rows) + 1}.txt")).exists():
        raise InputError(f"{path} has {len(rows)} lines, and so none for {unplaced.name}")
    if not unit and poses:
        span = max(float(sphere.length(pose[:3, 3] - poses[0][:3, 3])) for pose in poses)
        raise InputError(f"{path} has no unit: are its cameras {span:.4g} mm, cm or m apart? Say so, as in --unit mm")
    for number, pose in enumerate(poses, 1):
        rows = lines(file := path.with_name(f"ocam{number}.txt"))
        with _reading(file):
            if len(rows) != 5:
                raise InputError(f"it should have 5 lines of numbers, not {len(rows)}")
            cameras.append(Calibrated(f"cam{number}", _ocam(*rows), pose))
    return Calibration(path, cameras)


def _basalt(path: Path, tree: dict[str, Any]) -> Calibration:
    cameras, lists = [], [tree["value0"][name] for name in ("T_imu_cam", "intrinsics", "resolution")]
    if len(set(map(len, lists))) > 1:
        raise InputError("T_imu_cam, intrinsics and resolution should each have one entry a camera")
    for index, (pose, entry, resolution) in enumerate(zip(*lists, strict=True)):
        with _reading(f"cam{index}"):
            if (model := entry["camera_type"]) not in (extras := {"ds": "xi alpha", "kb4": "k1 k2 k3 k4"}):
                raise _unknown(model, "ds or kb4")
            values = _numbers([entry["intrinsics"][n] for n in f"fx fy cx cy {extras[model]}".split()], "intrinsics")
            size = _size(*_numbers(resolution, "resolution", 2)[::-1])
            lens = _lens(size, values[:4], values[4:] if model == "ds" else None, values[4:])
            values = _numbers([pose[name] for name in ("px", "py", "pz", "qx", "qy", "qz", "qw")], "T_imu_cam")
            cameras.append(Calibrated(f"cam{index}", lens, _pose(Rotation.from_quat(values[3:]), values[:3])))
    return Calibration(path, cameras)


def _kalibr(path: Path, tree: dict[str, Any]) -> Calibration:
    cameras: list[Calibrated] = []
    for name in (f"cam{index}" for index in range(sum(bool(re.fullmatch(r"cam\d+", key)) for key in tree))):
        entry, pose = tree[name], torch.eye(4)
        with _reading(name):
            model = f"{entry['camera_model']}-{entry.get('distortion_model', 'none')}"
            size = _size(*_numbers(entry["resolution"], "resolution", 2)[::-1])
            if model == "ds-none":
                values = _numbers(entry["intrinsics"], "intrinsics", 6)
                lens = _lens(size, values[2:], values[:2])
            elif model in ("pinhole-equidistant", "pinhole-equi"):
                k = _numbers(entry["distortion_coeffs"], "distortion_coeffs", 4)
                lens = _lens(size, _numbers(entry["intrinsics"], "intrinsics", 4), None, k)
            else:
                raise _unknown(model, "ds-none or pinhole-equidistant")
            if cameras:  # it takes the previous camera's coordinates to this one's
                step = torch.tensor([_numbers(row, "a row of T_cn_cnm1", 4) for row in entry["T_cn_cnm1"]])
                if step.shape != (4, 4) or not _is_rigid(step):
                    raise InputError("T_cn_cnm1 is not a rotation and a translation")
                pose = cameras[-1].pose @ step.inverse()
            cameras.append(Calibrated(name, lens, pose))
    return Calibration(path, cameras)


def _is_rigid(pose: Tensor) -> bool:
    turn = pose[:3, :3]
    square = torch.allclose(turn @ turn.T, torch.eye(3), atol=0.01) and turn.det() > 0
    return bool(square) and pose[3].tolist() == [0, 0, 0, 1]


_READERS: dict[str, Callable[[Path, dict[str, Any]], Calibration]] = {
    "cameras": _omnimvs,
    "value0": _basalt,
    "cam0": _kalibr,
}
