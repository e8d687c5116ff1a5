"""One generated rig, written in each calibration format."""

import json
import shutil
from functools import cache

import numpy as np
import torch
import yaml
from scipy.spatial.transform import Rotation

from daovi_lab import scenes, sphere, stereo


def ocam_of(lens, affine=(1, 0, 0)):
    """OCam's polynomials for an equidistant lens."""
    angles, focal = np.linspace(0.01, 2, 200), lens.focal[0]
    direct = np.polynomial.polynomial.polyfit(focal * angles, -focal * angles / np.tan(angles), 8)
    return sphere.OCam(lens.size, tuple(direct.tolist()), (focal * np.pi / 2, focal), lens.centre, affine)


@cache
def room(side=240):
    rig = stereo.make_rig(0.3, side).knocked(1, 3, -2, 5).knocked(2, -4, 1, 0)
    return stereo.record(scenes.cluttered_scene(4, nearest=rig.min_depth), rig, width=320)


def _matrix(camera):
    pose = torch.eye(4)
    pose[:3, :3], pose[:3, 3] = camera.rotation, camera.position
    return pose


def write(folder, kind="basalt", frames=1):
    cameras = room().rig.cameras
    stereo.write_rig(folder, [room()] * frames)
    if kind == "basalt":
        return folder
    (folder / "calibration.json").unlink()
    lens, chain, entries, poses = cameras[0].lens, {}, [], []
    ocam = ocam_of(lens)
    fields = {"poly": [9, *ocam.direct], "inv_poly": [2.0, *ocam.inverse], "center": list(lens.centre[::-1])}
    fields |= {"affine": [1, 0, 0], "image_size": list(lens.size)}
    for index, camera in enumerate(cameras):
        vector = Rotation.from_matrix(camera.rotation.numpy()).as_rotvec().tolist()
        entries.append({"model": "ocam", **fields, "pose": vector + camera.position.tolist(), "max_fov": 220})
        poses.append(vector + (100 * (camera.position - cameras[0].position)).tolist())
        chain[f"cam{index}"] = {
            "camera_model": "pinhole",
            "distortion_model": "equidistant",
            "distortion_coeffs": [0, 0, 0, 0],
            "intrinsics": [*lens.focal, *lens.centre],
            "resolution": list(lens.size[::-1]),
        } | ({"T_cn_cnm1": (_matrix(camera).inverse() @ _matrix(cameras[index - 1])).tolist()} if index else {})
    if kind == "kalibr":
        (folder / "rig-camchain.yaml").write_text(yaml.safe_dump(chain))
        return folder
    for index in reversed(range(4)):
        shutil.move(folder / f"cam{index}", folder / f"cam{index + 1}")
    if kind == "omnimvs":
        tree = json.loads(json.dumps({"config": {"omnimvs_sweep_min_depth": "78e-2"}, "cameras": entries}))
        (folder / "config.yaml").write_text(yaml.safe_dump(tree))
        return folder
    (folder / "poses.txt").write_text("\n".join(" ".join(map(str, pose)) for pose in poses))
    for number in range(1, 5):
        lines = (f"#{name}\n\n{' '.join(map(str, values))} \n" for name, values in fields.items())
        (folder / f"ocam{number}.txt").write_text("\n".join(lines))
    return folder
