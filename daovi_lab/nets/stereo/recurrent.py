"""The core that RAFT, RAFT-Stereo and RomniStereo share: look up the match round an estimate, improve it, repeat."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...sphere import pixel_grid, size_of
from ..layers import concat
from .matching import BandConv, MatcherArchitecture, pad_band

LEVELS = 4
# (x, y) of the estimates that a cell compares its own with. The papers' 7×7 convolution does that job.
NEIGHBOURS = [(x * far, y * far) for far in (1, 3) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]
NEIGHBOURS += [(-8, 0), (8, 0), (0, -8), (0, 8)]


class Pyramid:
    """Each cell's match with every candidate, (B, h, w, rows, columns), at `LEVELS` scales. One row is a line."""

    def __init__(self, matches: Tensor, radius: int) -> None:
        self.levels = [matches.flatten(0, 2)[:, None].float().contiguous()]
        self.flat = matches.shape[-2] == 1
        for _ in range(LEVELS - 1):
            self.levels.append(F.avg_pool2d(self.levels[-1], (2 - self.flat, 2), ceil_mode=True))
        span = (1 if self.flat else 2 * radius + 1, 2 * radius + 1)
        self.offsets = (pixel_grid(span, matches.device) - matches.new_tensor(span[::-1]).float() // 2).flatten(0, 1)

    def __call__(self, places: Tensor) -> Tensor:
        """The matches (B, LEVELS · n, h, w) at n steps round `places` (B, 1 or 2, h, w), finest first; 0 outside."""
        centres = F.pad(places.movedim(1, -1), (0, 2 - places.shape[1])).reshape(-1, 1, 1, 2) + 0.5
        found = []
        for level, volume in enumerate(self.levels):
            scale = 2 / centres.new_tensor(size_of(volume)[::-1])
            shrink = centres.new_tensor([2**level, 1 if self.flat else 2**level])
            grid = centres * (scale / shrink) + (self.offsets * scale - 1)
            found.append(F.grid_sample(volume, grid, align_corners=False).view(len(places), *size_of(places), -1))
        return torch.cat(found, -1).movedim(-1, 1)


class Gru(nn.Module):
    """A convolutional gated recurrent unit."""

    def __init__(self, width: int, inputs: int, wraps: bool) -> None:
        super().__init__()
        self.gates = BandConv(width + inputs, 2 * width, wraps, gain=0.5)
        self.candidate = BandConv(width + inputs, width, wraps, gain=0.5)

    def forward(self, hidden: Tensor, *inputs: Tensor) -> Tensor:
        inputs = tuple(part.to(hidden.dtype) for part in inputs)
        update, reset = self.gates(concat(hidden, *inputs)).sigmoid().chunk(2, 1)
        return torch.lerp(hidden, self.candidate(concat(reset * hidden, *inputs)).tanh(), update)


class State(NamedTuple):
    """What one update hands to the next."""

    estimate: Tensor  # (B, n, h, w)
    hidden: tuple[Tensor, ...] = ()  # of each level's recurrent unit; none before the first update


class Refiner(nn.Module):
    """Improves a field of `dimensions` numbers a cell, and upsamples it `stride` times."""

    def __init__(
        self, design: MatcherArchitecture, dimensions: int, matches: int, context: int, stride: int, wraps: bool
    ):
        super().__init__()
        width, levels = design.update_width, design.update_levels
        self.stride, self.wraps, self.iterations = stride, wraps, design.iterations
        self.first = nn.Conv2d(context, width, 1)
        self.read_matches = nn.Conv2d(matches, width, 1)
        self.read_estimate = nn.Conv2d(dimensions * (len(NEIGHBOURS) + 1), width // 2, 1)
        self.motion = BandConv(width + width // 2, width, wraps)
        # Each level hears the finer one, or at the finest the motion and the context, and then the coarser one.
        heard = [width + context * (level == 0) + width * (level < levels - 1) for level in range(levels)]
        self.grus = nn.ModuleList(Gru(width, inputs, wraps) for inputs in heard)
        self.head = nn.Sequential(BandConv(width, width, wraps), nn.ReLU())
        self.step = nn.Conv2d(width, dimensions, 1)
        self.borrow = nn.Conv2d(width, len(NEIGHBOURS) + 1, 1) if design.borrowing else None
        self.shares = nn.Sequential(BandConv(width, width, wraps), nn.ReLU(), nn.Conv2d(width, 9 * stride**2, 1))

    def forward(
        self, start: State, matches: Callable[[Tensor], Tensor], context: Callable[[Tensor], Tensor], updates: int
    ) -> Iterator[State]:
        """The state after each of so many `updates`.

        `matches` and `context` give features (B, C, h, w) for an estimate.
        """
        estimate, hidden = start.estimate, list(start.hidden) or [self.first(context(start.estimate)).tanh()]
        while len(hidden) < len(self.grus):
            hidden.append(_halved(hidden[-1]))
        for _ in range(updates):
            estimate = estimate.detach()
            around = _gathered(estimate, NEIGHBOURS, self.wraps) - estimate[:, :, None]
            shape = concat((around * (1 + around.abs()) ** -0.5).flatten(1, 2), estimate / 16)
            motion = self.motion(concat(self.read_matches(matches(estimate)), self.read_estimate(shape)).relu()).relu()
            for level in reversed(range(len(hidden))):
                finer = [_halved(hidden[level - 1])] if level else [motion, context(estimate)]
                coarser = [F.interpolate(state, size_of(hidden[level])) for state in hidden[level + 1 : level + 2]]
                hidden[level] = self.grus[level](hidden[level], *finer, *coarser)
            summary = self.head(hidden[0])
            estimate = estimate + self.step(summary).float()
            if self.borrow:  # a long step to a neighbour's value is far easier to choose than to compute
                estimate = estimate + (around * (3 * self.borrow(summary).float()).softmax(1)[:, None, 1:]).sum(2)
            yield State(estimate, tuple(hidden))

    def upsampled(self, state: State) -> Tensor:
        """Its estimate for each pixel: (B, n, h · stride, w · stride)."""
        return upsample_convexly(state.estimate, self.shares(state.hidden[0]).float(), self.wraps)


def upsample_convexly(field: Tensor, logits: Tensor, wraps: bool) -> Tensor:
    """Upsample (B, n, h, w) s times. Each pixel is a mean of the 3×3 cells round it, by `logits` (B, 9 s², h, w)."""
    cells = _gathered(field, [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)], wraps)
    shares = logits.contiguous().unflatten(1, (9, -1)).softmax(1)
    return F.pixel_shuffle((cells[:, :, :, None] * shares[:, None]).sum(2).flatten(1, 2), round(shares.shape[2] ** 0.5))


def sequence_loss(estimates: list[Tensor], truth: Tensor, fading: float = 0.9**15) -> Tensor:
    """The mean absolute error of each estimate. NaN in `truth` is left out.

    The weights fall by the factor `fading` over the whole sequence, from the last estimate back to the start.
    """
    known, decay = truth.isfinite(), fading ** (1 / len(estimates))
    errors = torch.stack([((estimate - truth.nan_to_num()).abs() * known).sum() for estimate in estimates])
    weights = decay ** torch.arange(len(estimates), device=truth.device).flip(0)
    return (errors * weights).sum() / weights.sum() / known.sum().clamp_min(1)


def _gathered(field: Tensor, offsets: list[tuple[int, int]], wraps: bool) -> Tensor:
    """(B, n, h, w) at each offset: (B, n, offsets, h, w)."""
    (height, width), rim = size_of(field), max(map(max, offsets))
    padded = pad_band(field, rim, wraps)
    return torch.stack([padded[..., rim + y : rim + y + height, rim + x : rim + x + width] for x, y in offsets], 2)


def _halved(features: Tensor) -> Tensor:
    return F.avg_pool2d(features, 2, ceil_mode=True)
