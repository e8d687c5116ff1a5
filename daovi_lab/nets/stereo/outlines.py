"""Our last stage for RomniStereo, which decides at full resolution on which side of an outline each pixel lies.

The updates work on cells of 2×2 pixels, and they wear near things away, because only one camera sees a thing's rim.
Nearly all of the large errors are there. The right depth is then close by, so it can be chosen and need not be found.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...sphere import Sweep, pixel_grid, size_of
from ..layers import concat
from .matching import BandConv, Residual, band_blur, contrast_and_colour, pad_band

STRIDE = 2
REACHES = (2, 6)  # cells within which the nearest and the farthest depth are candidates
WIDTH = 32
EVIDENCE = 39  # planes
OWN_LEAD = 4.0  # of the logit for keeping a pixel's depth, so that an untrained stage changes little


class Outlines(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(EVIDENCE, WIDTH, STRIDE, STRIDE),
            nn.ReLU(),
            *(Residual(WIDTH, dilation, wraps=True) for dilation in (1, 3, 1)),
            BandConv(WIDTH, (1 + 2 * len(REACHES)) * STRIDE**2, True, gain=0.1),
            nn.PixelShuffle(STRIDE),
        )

    def forward(self, views: Tensor, sweep: Sweep, nearness: Tensor) -> Tensor:
        """The `nearness` (B, H, W), with each pixel a learned mean of its own and of the extremes round it."""
        own = nearness[:, None].float().clamp(0, 1)
        near, far = [_largest(own, reach) for reach in REACHES], [-_largest(-own, reach) for reach in REACHES]
        with torch.autocast(views.device.type, enabled=False):
            evidence = _evidence(views, sweep, own, near, far)
        gaps = _upsampled(torch.cat([*near, *far], 1)) - own
        logits = self.layers(concat(*evidence, (10 * gaps).tanh(), 3 * gaps)).float().contiguous()
        shares = torch.cat([logits[:, :1] + OWN_LEAD, logits[:, 1:]], 1).softmax(1)
        return own[:, 0] + (shares[:, 1:] * gaps).sum(1)


def _evidence(views: Tensor, sweep: Sweep, own: Tensor, near: list[Tensor], far: list[Tensor]) -> list[Tensor]:
    """What the cameras show at each candidate, as maps (B, n, H, W). `own` is in pixels, and the others in cells."""
    planes, size = torch.cat([contrast_and_colour(views), views[:, :, 3:]], 2), size_of(own)
    pixels = pixel_grid(size, own.device)

    def swept(parallax: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The reference and the target (B, 4, H, W), and where each camera sees (B, 4, H, W)."""
        parallax = _upsampled(parallax.flatten(0, 1).movedim(-1, 1)).movedim(1, -1)
        found = _read(planes.flatten(0, 1), pixels + parallax, size).unflatten(0, (-1, 4))
        pairs = found[:, :2] + found[:, 2:]  # opposite cameras
        reference, target = (pairs[:, :, :4] / pairs[:, :, 4:].clamp_min(1)).unbind(1)
        return reference, target, found[:, :, 4]

    def mismatch(reference: Tensor, target: Tensor) -> Tensor:
        """In contrast, and in colour: (B, 2, H, W)."""
        difference = (reference - target).abs()
        return torch.cat([difference[:, :1], difference[:, 1:].sum(1, keepdim=True)], 1)

    cells, behind = own[..., ::STRIDE, ::STRIDE], _parallax(sweep, far[-1], size_of(views))
    at_own = mismatch(*swept(_parallax(sweep, cells, size_of(views)))[:2])
    evidence = [at_own, mismatch(*swept(behind)[:2]), 2 * own - 1]
    # A camera that matches the background along a ray shows that nothing stands in that ray's way.
    fit = band_blur(F.avg_pool2d(at_own, STRIDE).sum(1, keepdim=True), 1)
    explained = torch.cat([(-2 * fit).exp(), cells], 1).repeat_interleave(4, 0)
    for candidate in near:
        parallax = _parallax(sweep, candidate, size_of(views))
        reference, target, seen = swept(parallax)
        beyond = pixel_grid(size_of(cells), own.device) + (parallax - behind).flatten(0, 1) / STRIDE
        matched, depth = _read(explained, beyond, size_of(cells)).unflatten(0, (-1, 4)).unbind(2)
        free = matched * (-30 * (depth - far[-1]).abs()).exp() * seen[..., ::STRIDE, ::STRIDE]
        free_in_pairs = _upsampled(torch.maximum(free[:, :2], free[:, 2:]))
        evidence += [reference, target, mismatch(reference, target), 4 * free_in_pairs, seen.sum(1, keepdim=True) - 2]
    return evidence


def _parallax(sweep: Sweep, nearness: Tensor, view_size: tuple[int, int]) -> Tensor:
    """By how many pixels (B, 4, h, w, 2) each view shifts what lies at the `nearness` (B, 1, h, w)."""
    spheres = sweep.grid.shape[2]
    index = (nearness * (spheres - 1))[:, :, None, ..., None]
    lower = index.floor().clamp_max(spheres - 2)
    below, above = (sweep.grid.gather(2, (lower.long() + step).expand(-1, 4, -1, -1, -1, 2)) for step in (0, 1))
    shift = torch.lerp(below, above, index - lower)[:, :, 0] - sweep.grid[:, :, 0]
    return shift * shift.new_tensor(view_size[::-1]) / 2


def _read(planes: Tensor, places: Tensor, size: tuple[int, int]) -> Tensor:
    """Planes (N, C, H, W) at `places` (N, h, w, 2), in the pixels of a window of this `size` in their middle."""
    middle, half = places.new_tensor(size[::-1]) / 2 - 0.5, places.new_tensor(size_of(planes)[::-1]) / 2
    return F.grid_sample(planes, (places - middle) / half, align_corners=False)


def _largest(pixels: Tensor, reach: int) -> Tensor:
    """For each cell, the largest of the values (B, 1, H, W) within `reach` cells."""
    side, padded = 2 * reach + 1, pad_band(F.max_pool2d(pixels, STRIDE), reach, True)
    return F.max_pool2d(F.max_pool2d(padded, (side, 1), 1), (1, side), 1)


def _upsampled(cells: Tensor) -> Tensor:
    return F.interpolate(cells, scale_factor=float(STRIDE))
