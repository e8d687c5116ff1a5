"""Generated rigs, and what they record of generated scenes, with exact depth."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from .. import media, scenes, sphere
from .._support.outputs import claim_folder
from ..scenes import Scene
from ..sphere import Lens
from .rig import USUAL_FOV, USUAL_NEAREST, Capture, Fisheye, Rig


def make_rig(radius: float = 0.2, side: int = 480, fov: float = USUAL_FOV, min_depth: float | None = None) -> Rig:
    """Four equidistant fisheyes of `side` pixels, which face front, right, back and left from a circle."""
    focal, middle = side / math.radians(fov), (side - 1) / 2
    lens = sphere.KannalaBrandt((side, side), (focal, focal), (middle, middle))
    turns = [sphere.rotation_matrix(90.0 * index) for index in range(4)]
    cameras = (Fisheye(f"cam{index}", lens, turn, radius * turn[:, 2], fov) for index, turn in enumerate(turns))
    return Rig(tuple(cameras), min_depth or USUAL_NEAREST * radius)


def varied_rig(seed: int, width: int = 640) -> Rig:
    """Two opposite pairs of cameras, in a ring or stacked, of any size and lens, fine enough for depth at `width`."""
    random = Random(f"rig {seed}")
    radius, fov = scenes.between(random, 0.1, 0.6), random.choice([220, 220, random.uniform(195, 230)])
    stacked, oblong = random.random() < 0.12, random.choice([1, 1, random.uniform(0.6, 1)])
    cameras = []
    for index in range(4):
        ideal = sphere.rotation_matrix(90.0 * index)
        position = ideal[:, 2] * oblong ** (index % 2) + torch.tensor([random.gauss(0, 0.03) for _ in range(3)])
        if stacked:
            position = 0.66 * ideal[:, 2] + torch.tensor([0, 0.75 - 1.5 * (index % 2), 0])
        rotation = ideal @ sphere.rotation_matrix(*(random.gauss(0, 2) for _ in range(3)))
        lens = _lens(random, round(width * random.uniform(0.75, 0.9)), fov)
        cameras.append(Fisheye(f"cam{index}", lens, rotation, radius * position, fov))
    nearest = random.uniform(2.2, 3.2) if random.random() < 0.8 else random.uniform(3.2, 5)
    return Rig(tuple(cameras), nearest * radius).turned(sphere.rotation_matrix(random.uniform(0, 360)))


def _lens(random: Random, side: int, fov: float) -> Lens:
    """A lens whose disc is `side` pixels across. The sensor may cut its top and bottom off."""
    size = round(side * random.uniform(0.93, 1)), side
    centre = (side / 2 + random.gauss(0, 2), size[0] / 2 + random.gauss(0, 2))
    unit: sphere.DoubleSphere | sphere.KannalaBrandt
    if random.random() < 0.5:
        unit = sphere.DoubleSphere(size, (1, 1), (0, 0), random.uniform(-0.2, 0.1), random.uniform(0.55, 0.6))
    else:
        unit = sphere.KannalaBrandt(size, (1, 1), (0, 0), (random.uniform(-0.03, 0.02),))
    focal = side / 2 / float(unit.project(sphere.rotation_matrix(fov / 2)[:, 2])[0])
    return replace(unit, focal=(focal, focal), centre=centre)


def record(scene: Scene, rig: Rig, time: float = 0.0, width: int = 640) -> Capture:
    """The pictures of a rig that rides on the scene's camera, and the true depth as a panorama of this width."""
    rotation, position = scene.camera_pose(time)

    def picture(camera: Fisheye) -> Tensor:
        pose = rotation @ camera.rotation, position + rotation @ camera.position
        image = scenes.render(replace(scene, camera_pose=lambda _: pose), time, camera.lens).seen.image
        return image * (sphere.off_axis(sphere.rays(camera.lens)) < camera.reach + 0.03)

    distance = scenes.distances(scene, time, sphere.Equirectangular((width // 2, width)))
    return Capture(rig, [picture(camera) for camera in rig.cameras], 1 / distance)


def generate(seed: int, panoramas: Sequence[Path] = (), width: int = 640) -> Capture:
    """A varied rig in a cluttered scene. Half have the flaws of real cameras, and a slightly wrong calibration."""
    random, rig = Random(f"capture {seed}"), varied_rig(seed, width)
    scene = scenes.cluttered_scene(seed, panoramas, rig.min_depth)
    capture, flawed = record(scene, rig, width=width), random.random() < 0.5
    noise = torch.Generator().manual_seed(seed)
    flaws = 1.0 if flawed else 0.0
    grain, error, shading = (flaws * random.uniform(0, most) for most in (2.5, 0.15, 0.5))
    images = []
    for index, (camera, image) in enumerate(zip(rig.cameras, capture.images, strict=True)):
        rim = (sphere.off_axis(sphere.rays(camera.lens)) / camera.reach).clamp_max(1) ** 4
        image = torch.lerp(image, F.avg_pool2d(image, 3, 1, 1, count_include_pad=False), flaws * rim)
        image = image * (1 - shading * rim) * math.exp(flaws * random.gauss(0, 0.08))
        images.append((image + torch.randn(image.shape, generator=noise) * (0.7 + grain) / 255).clamp(0, 1))
        rig = rig.knocked(index, *(random.gauss(0, error) for _ in range(3)))
    return Capture(rig, images, capture.truth)


def write_rig(folder: str | os.PathLike[str], captures: Sequence[Capture]) -> None:
    """Captures of one generated rig, as a folder with Basalt's calibration.json."""
    folder = Path(folder).expanduser()
    cameras, poses, lenses = captures[0].rig.cameras, [], []
    for camera in cameras:
        pose = [*camera.position.tolist(), *Rotation.from_matrix(camera.rotation.numpy()).as_quat()]
        poses.append(dict(zip(("px", "py", "pz", "qx", "qy", "qz", "qw"), pose, strict=True)))
        lens = camera.lens
        assert isinstance(lens, sphere.DoubleSphere | sphere.KannalaBrandt)
        values = dict(zip(("fx", "fy", "cx", "cy"), lens.focal + lens.centre, strict=True))
        if isinstance(lens, sphere.DoubleSphere):
            lenses.append({"camera_type": "ds", "intrinsics": values | {"xi": lens.xi, "alpha": lens.alpha}})
        else:
            terms = dict(zip(("k1", "k2", "k3", "k4"), (*lens.k, 0, 0, 0, 0), strict=False))
            lenses.append({"camera_type": "kb4", "intrinsics": values | terms})
    calibration = {"T_imu_cam": poses, "intrinsics": lenses, "resolution": [c.lens.size[::-1] for c in cameras]}
    with claim_folder(folder, overwrite=False) as claim:
        draft = claim.draft
        for index in range(len(cameras)):
            (draft / f"cam{index}").mkdir(parents=True)
            for number, capture in enumerate(captures):
                frame = media.to_frames(capture.images[index])
                (draft / f"cam{index}" / f"{number:04}.png").write_bytes(media.encoded(frame, ".png"))
        (draft / "calibration.json").write_text(json.dumps({"value0": calibration}, indent=2))
