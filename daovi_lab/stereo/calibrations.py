"""Read the calibration files of OmniMVS, OCamCalib, Basalt, Kalibr and OpenVINS."""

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
from .unified import Unified

MAX_BYTES, MAX_CAMERAS = 10_000_000, 12
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
KINDS = "config.yaml, ocam1.txt with poses.txt, Basalt's calibration.json or Kalibr's camchain.yaml"

# The parameters of each lens model. Kalibr has two lists: those before the pinhole's, and the distortion's.
_PINHOLE, _EQUIDISTANT, _RADTAN = "fx fy cx cy", "k1 k2 k3 k4", "k1 k2 p1 p2"
_BASALT_MODELS = {"ds": "xi alpha", "kb4": _EQUIDISTANT, "eucm": "alpha beta", "ucm": "alpha", "pinhole": ""}
_KALIBR_MODELS = {
    "ds-none": ("xi alpha", ""),
    "eucm-none": ("alpha beta", ""),
    "omni-radtan": ("mei", _RADTAN),
    "omni-none": ("mei", ""),
    "pinhole-equidistant": ("", _EQUIDISTANT),
    "pinhole-equi": ("", _EQUIDISTANT),
    "pinhole-radtan": ("", _RADTAN),
    "pinhole-none": ("", ""),
}
_IMU_POSES = ("T_cam_imu", "T_imu_cam")  # OpenVINS's chains have only one of these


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
    for pattern in ("config.y*ml", "calibration.json", "*cam*chain*.y*ml", "poses.txt", "*calib*.json"):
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
    text = _text(path).replace("%YAML:", "#", 1)  # OpenCV's first line is not valid YAML
    try:
        tree = json.loads(text) if path.suffix.lower() == ".json" else yaml.load(text, yaml.BaseLoader)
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


def _lens(size: Size, values: dict[str, float]) -> Lens:
    """The lens that has parameters of these names. They are Basalt's, with `mei` and `radtan` ones from Kalibr."""
    focal, centre = (values["fx"], values["fy"]), (values["cx"], values["cy"])
    alpha, beta = values.get("alpha", 0.0), values.get("beta", 1.0)
    if min(focal) <= 0:
        raise InputError("the focal lengths should be above 0")
    if not (abs(values.get("xi", 0)) < 1 and 0 <= alpha <= 1):
        raise InputError(
            f"{'xi should be between -1 and 1, and alpha' if 'xi' in values else 'alpha should be'} from 0 to 1"
        )
    if beta <= 0 or values.get("mei", 0) < 0:
        raise InputError("beta should be above 0" if beta <= 0 else "xi should not be below 0")
    if "k4" in values:
        return sphere.KannalaBrandt(size, focal, centre, tuple(values[f"k{n}"] for n in range(1, 5)))
    if "xi" in values:
        return sphere.DoubleSphere(size, focal, centre, values["xi"], alpha)
    if "alpha" in values:
        return Unified(size, focal, centre, alpha, beta)
    k1, k2, p1, p2 = (values.get(name, 0.0) for name in _RADTAN.split())
    return Unified.from_mei(size, focal, centre, values.get("mei", 0.0), (k1, k2), (p1, p2))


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
        raise InputError(
            f"{path} has no unit: are its cameras {span:.4g} mm, cm or m apart?"
            " Say so, as in --unit mm, or data.unit=mm for training"
        )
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
            if (model := entry["camera_type"]) not in _BASALT_MODELS:
                raise _unknown(model, ", ".join(_BASALT_MODELS))
            names = f"{_PINHOLE} {_BASALT_MODELS[model]}".split()
            values = _numbers([entry["intrinsics"][name] for name in names], "intrinsics")
            size = _size(*_numbers(resolution, "resolution", 2)[::-1])
            lens = _lens(size, dict(zip(names, values, strict=True)))
            values = _numbers([pose[name] for name in ("px", "py", "pz", "qx", "qy", "qz", "qw")], "T_imu_cam")
            cameras.append(Calibrated(f"cam{index}", lens, _pose(Rotation.from_quat(values[3:]), values[:3])))
    return Calibration(path, cameras)


def _kalibr(path: Path, tree: dict[str, Any]) -> Calibration:
    cameras: list[Calibrated] = []
    for name in (f"cam{index}" for index in range(sum(bool(re.fullmatch(r"cam\d+", key)) for key in tree))):
        entry = tree[name]
        with _reading(name):
            lens = _kalibr_lens(entry)
            if not cameras:
                pose = torch.eye(4)
            elif "T_cn_cnm1" in entry or not (key := next((key for key in _IMU_POSES if key in entry), None)):
                pose = cameras[-1].pose @ _rigid(entry, "T_cn_cnm1").inverse()  # it takes the previous camera to this
            else:
                with _reading("cam0"):
                    first = _rigid(tree["cam0"], key)
                own = _rigid(entry, key)
                pose = first @ own.inverse() if key == "T_cam_imu" else first.inverse() @ own
            cameras.append(Calibrated(name, lens, pose))
    return Calibration(path, cameras)


def _kalibr_lens(entry: dict[str, Any]) -> Lens:
    if (model := f"{entry['camera_model']}-{entry.get('distortion_model', 'none')}") not in _KALIBR_MODELS:
        raise _unknown(model, ", ".join(_KALIBR_MODELS))
    projection, distortion = _KALIBR_MODELS[model]
    values: dict[str, float] = {}
    for key, names in (("intrinsics", f"{projection} {_PINHOLE}".split()), ("distortion_coeffs", distortion.split())):
        if names:
            values |= zip(names, _numbers(entry[key], key, len(names)), strict=True)
    return _lens(_size(*_numbers(entry["resolution"], "resolution", 2)[::-1]), values)


def _rigid(entry: dict[str, Any], key: str) -> Tensor:
    pose = torch.tensor([_numbers(row, f"a row of {key}", 4) for row in entry[key]])
    if pose.shape == (4, 4) and pose[3].tolist() == [0, 0, 0, 1]:
        turn = pose[:3, :3]
        if torch.allclose(turn @ turn.T, torch.eye(3), atol=0.01) and turn.det() > 0:
            return pose
    raise InputError(f"{key} is not a rotation and a translation")


_READERS: dict[str, Callable[[Path, dict[str, Any]], Calibration]] = {
    "cameras": _omnimvs,
    "value0": _basalt,
    "cam0": _kalibr,
}
