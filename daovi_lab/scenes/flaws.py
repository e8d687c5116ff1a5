"""What a real camera adds to a clean rendering."""

import math
from random import Random

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import media, sphere


def add_flaws(frames: Tensor, seed: int, *, clean: bool = False) -> Tensor:
    """Frames (T, 3, H, W) in 0 to 1 with seeded blur, shading, changing exposure, noise and compression.

    `clean` ones have hardly any of the last two, like footage that has been shrunk from a far larger size.
    """
    random = Random(f"flaws {seed}")
    noise = torch.Generator().manual_seed(random.getrandbits(32))
    size, times = sphere.size_of(frames), torch.arange(len(frames)).view(-1, 1, 1, 1)

    frames = torch.lerp(frames, sphere.soften(frames), random.uniform(-0.5, 0.6))  # below 0 this sharpens
    shutter = random.choice([0, 0, 0.1, 0.2])
    frames = torch.lerp(frames, torch.cat([frames[:1], frames[:-1]]), shutter)

    # Lenses shade the picture in a pattern that stays with the camera while the scene passes.
    shading = sphere.resize(torch.randn(4, 8, generator=noise), size) * random.uniform(0, 0.06)
    swing = random.choice([0, 0.02, 0.15]) * (times * random.uniform(0.02, 0.2) + random.uniform(0, math.tau)).sin()
    flicker = random.choice([0, 0, 0.005]) * torch.randn(times.shape, generator=noise)
    balance = 0.05 * torch.randn(3, 1, 1, generator=noise) + random.uniform(-0.3, 0.3)
    frames = frames.clamp_min(0) ** random.uniform(0.8, 1.4) * (shading + swing + flicker + balance).exp()

    grain, quality = (0.2, None) if clean else (random.choice([0.3, 0.5, 1, 2.5]), random.choice([None, None, 95, 85]))
    stored = media.to_frames(frames + torch.randn(frames.shape, generator=noise) * grain / 255)
    if quality:
        files = (cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1] for frame in stored)
        stored = np.array([cv2.imdecode(file, cv2.IMREAD_COLOR) for file in files])
    return media.to_tensor(stored)
