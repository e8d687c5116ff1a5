"""Ours: a last stage that moves the outlines of a depth map to where the cameras' pictures show them.

RomniStereo matches cells of 2×2 pixels, by features that straddle an outline, so it rounds corners and wears near
things away. Here each pixel chooses among three candidates: its own depth, and the nearest and the farthest nearby.
"""

import torch
from torch import Tensor, nn

from ...sphere import Sweep
from .matching import BandConv, band_blur, pad_band

RADIUS = 4  # pixels within which candidates are taken
NEAR_STEPS = (-0.2, -0.12, -0.06, 0.0, 0.06)  # tried round the nearest depth, as shares of the outline's jump
EXPOSURE_POWER = 1.5  # a camera is compared with a mean that includes itself, which understates its gain
CUES = 16
WIDTH = 16
DILATIONS = (1, 2, 4, 2, 1)
TOLERANCE = 0.02  # of nearness: candidates whose errors differ by less are about as good
CHOICE_WEIGHT = 0.1
SHARPNESS = 3.0  # a depth between the two sides of an outline is always wrong, so the likelier side gets more
NOISE = 2 / 255  # a smaller difference in colour says nothing


def candidates_and_cues(nearness: Tensor, views: Tensor, sweep: Sweep) -> tuple[Tensor, Tensor]:
    """For a band (B, H, W) and views (B, K, 4, ·, ·): the candidates (B, 3, H, W), and cues (B, CUES, H, W)."""
    near, far = _largest_nearby(nearness), -_largest_nearby(-nearness)
    place = ((nearness - far) / (near - far + 1e-3))[:, None]  # 1 on the near side of an outline, 0 on the far side

    # A thing is seldom as near at its outline as at its nearest point, so a few depths round that are tried.
    views = _exposed_alike(views, sweep.at(views, nearness))
    tried = torch.stack([near + step * (near - far) for step in NEAR_STEPS], 1)
    costs = torch.cat([_match(sweep.at(views, each))[1] for each in tried.unbind(1)], 1)
    near = tried.gather(1, band_blur(costs, 1).argmin(1, keepdim=True))[:, 0]

    candidates = torch.stack([nearness, near, far], 1)
    colours, cues = [], [2 * place - 1, _log((near - far).abs()[:, None]), _log(costs.amin(1, keepdim=True))]
    for candidate in candidates.unbind(1):
        colour, cost = _match(sweep.at(views, candidate))
        colours.append(colour)
        edges = (colour - colour.roll(1, axis) for axis in (2, 3))
        cues += [_log(cost), *(_log(edge.abs().mean(1, keepdim=True)) for edge in edges)]

    # As in matting: does the pixel have the colour of the near side, or of the far side?
    for side in (place**4, (1 - place) ** 4):
        sums = band_blur(torch.cat([colours[0] * side, side], 1), RADIUS)
        mean = sums[:, :3] / (sums[:, 3:] + 1e-4)
        cues += [_log((colour - mean).abs().mean(1, keepdim=True)) for colour in colours[1:]]
    return candidates, torch.cat(cues, 1)


def _largest_nearby(band: Tensor) -> Tensor:
    """The dilation of (B, H, W) by a square that reaches `RADIUS` pixels."""
    side = 2 * RADIUS + 1
    return pad_band(band[:, None], RADIUS, True)[:, 0].unfold(1, side, 1).amax(-1).unfold(2, side, 1).amax(-1)


def _exposed_alike(views: Tensor, swept: Tensor) -> Tensor:
    """Views (B, K, 4, ·, ·), each scaled to the brightness of all. `swept` shows them at about the right depth."""
    grey, seen = swept[:, :, :3].mean(2), (swept[:, :, 3] > 0.99).float()
    shared = seen * (seen.sum(1, keepdim=True) > 1)
    mean = (grey * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp_min(1)
    gains = ((mean * shared).sum((2, 3)) + 1) / ((grey * shared).sum((2, 3)) + 1)
    return torch.cat([views[:, :, :3] * gains[..., None, None, None] ** EXPOSURE_POWER, views[:, :, 3:]], 2)


def _match(swept: Tensor) -> tuple[Tensor, Tensor]:
    """From views at one depth (B, K, 4, H, W): their mean colour (B, 3, H, W), and their spread (B, 1, H, W)."""
    colours, seen = swept[:, :, :3], (swept[:, :, 3:] > 0.99).float()
    count = seen.sum(1).clamp_min(1)
    mean = (colours * seen).sum(1) / count
    spread = ((colours - mean[:, None]).abs() * seen).sum(1).mean(1, keepdim=True) / count
    return mean, 2 * spread


def _log(distance: Tensor) -> Tensor:
    """From -1 for none, to about 1.5 for the whole range."""
    return (1 + distance / NOISE).log() / 2 - 1


class OutlineRefiner(nn.Module):
    """A few dilated convolutions at full size, which weigh each pixel's candidates by their cues."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(CUES, WIDTH, 1)
        self.layers = nn.ModuleList(BandConv(WIDTH, WIDTH, True, dilation=each, gain=0.5) for each in DILATIONS)
        self.last = nn.Conv2d(WIDTH, 3, 1)

    def logits(self, cues: Tensor) -> Tensor:
        """(B, 3, H, W): one for each candidate."""
        features = self.first(cues.contiguous(memory_format=torch.channels_last))
        for layer in self.layers:
            features = features + layer(features.relu())
        return self.last(features).float().contiguous()

    def forward(self, nearness: Tensor, views: Tensor, sweep: Sweep) -> Tensor:
        """The `nearness` (B, H, W) with better outlines."""
        candidates, cues = candidates_and_cues(nearness, views, sweep)
        return _mixed(candidates, self.logits(cues))

    def loss(self, candidates: Tensor, cues: Tensor, truth: Tensor) -> Tensor:
        """The error, and a cross-entropy for the best candidate. With the error alone, it learns to change nothing."""
        logits, known, truth = self.logits(cues), truth.isfinite(), truth.nan_to_num()
        errors = (candidates - truth[:, None]).abs()
        cross_entropy = -((-errors / TOLERANCE).softmax(1) * logits.log_softmax(1)).sum(1)
        at_stake = errors.amax(1) - errors.amin(1)
        losses = (_mixed(candidates, logits) - truth).abs() + CHOICE_WEIGHT * at_stake * cross_entropy
        return (losses * known).sum() / known.sum().clamp_min(1)


def _mixed(candidates: Tensor, logits: Tensor) -> Tensor:
    return (candidates * (SHARPNESS * logits).softmax(1)).sum(1)
