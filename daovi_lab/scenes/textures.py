"""Seeded tiling textures, and mipmaps: look-ups that blur them with distance so that they do not alias."""

import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from .. import sphere

SIDE = 256
LEVELS = 8
PAVING, BRICKS, PLANKS, LEAVES, CLOTH = range(5)


def make_textures(random: Generator) -> Tensor:
    """One texture of each kind, (5, 3, SIDE, SIDE), with a mean near 1: a surface's colour multiplies it."""
    rows = int(torch.randint(3, 6, (), generator=random)) * 2
    grain = _noise(random, 0.7)
    paving = _blocks(random, rows, rows - 2, tint=0.05) * (1 + 0.05 * grain + 0.07 * _noise(random, 1.4))
    bricks = _blocks(random, 12, 5, tint=0.05) * (1 + 0.06 * grain)
    planks = _blocks(random, 8, 1, tint=0.02) * (1 + 0.08 * _noise(random, 1.0))
    leaves = (0.42 * _noise(random, 1.0)).exp().repeat(3, 1, 1)
    leaves[0] *= 1 + 0.15 * _noise(random, 1.3)  # some are redder
    cloth = (1 + 0.09 * _noise(random, 1.2)).expand(3, -1, -1)
    return torch.stack([paving, bricks, planks, leaves, cloth])


def photo_texture(panorama: Tensor, random: Random, pitch: float) -> Tensor:
    """A view (3, SIDE, SIDE) of a panorama (3, H, W), at about `pitch` degrees, that tiles."""
    yaw, fov = random.uniform(-180, 180), random.uniform(60, 110)
    view = sphere.to_perspective(panorama, (SIDE, SIDE), fov, yaw, pitch + random.uniform(-15, 15), mode="bicubic")
    # Its edges fade into its own middle, half a tile away, which has no seam there.
    inner = (torch.minimum(torch.arange(SIDE), torch.arange(SIDE).flip(0)) / (SIDE / 12)).clamp_max(1)
    view = torch.lerp(view.roll(SIDE // 2, -1), view, inner)
    return torch.lerp(view.roll(SIDE // 2, -2), view, inner[:, None])


def _noise(random: Generator, roughness: float) -> Tensor:
    """Tiling noise (SIDE, SIDE) of unit variance, whose amplitude falls as frequency to the power `roughness`."""
    frequency = torch.hypot(torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE)).clamp_min(2 / SIDE)
    noise = torch.fft.irfft2(torch.fft.rfft2(torch.randn(SIDE, SIDE, generator=random)) / frequency**roughness)
    return (noise - noise.mean()) / noise.std()


def _blocks(random: Generator, rows: int, columns: int, tint: float) -> Tensor:
    """Staggered blocks (3, SIDE, SIDE) of varied shade, with dark joints."""
    place = (torch.arange(SIDE) + 0.5) / SIDE
    down = (place * rows)[:, None]
    across = place * columns + down.floor() % 2 / 2
    warmth = torch.tensor([1.0, 0.0, -1.2]).view(3, 1, 1) * torch.randn(rows, columns, generator=random)
    shades = 1 + 0.1 * torch.randn(rows, columns, generator=random) + tint * warmth
    to_joint = torch.minimum((down - down.round()).abs() / rows, (across - across.round()).abs() / columns)
    return shades[:, down.long(), across.long() % columns] * (0.5 + 0.5 * (to_joint * SIDE / 1.6).clamp_max(1))


def mipmaps(textures: Tensor) -> Tensor:
    """Textures (K, 3, S, S) as one volume (3, K LEVELS, S + 2, S + 2), each level twice as blurred as the last."""
    frequency = torch.hypot(torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE))
    sigma = (0.4 * 2.0 ** torch.arange(LEVELS)).view(LEVELS, 1, 1, 1)
    levels = torch.fft.irfft2(torch.fft.rfft2(textures)[:, None] * torch.exp(-2 * (math.pi * sigma * frequency) ** 2))
    return F.pad(levels.flatten(0, 1), (1, 1, 1, 1), mode="circular").transpose(0, 1).contiguous()


def look_up(volume: Tensor, kind: Tensor, u: Tensor, v: Tensor, footprint: Tensor) -> Tensor:
    """The colours (3, N) of textures `kind` at (u, v), for pixels that span `footprint`: all (N,), in tiles."""
    level = kind * LEVELS + (footprint * SIDE).log2().clamp(0, LEVELS - 1)
    scale = SIDE / (SIDE + 2)
    x, y = (2 * (u % 1) - 1) * scale, (2 * (v % 1) - 1) * scale
    grid = torch.stack([x, y, (2 * level + 1) / volume.shape[1] - 1], -1)
    return F.grid_sample(volume[None], grid[None, None, None], align_corners=False)[0, :, 0, 0]
