"""Invent what no frame sees, steadily in time."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .. import sphere
from ..motion import Motion, warp
from .bridge import bridge_gaps
from .shot import Patch

KEEP = 0.95  # the share of the last frame's fill that each frame keeps
LIGHT_CORE = 2.0  # coarse rows over which the light is averaged, so that noise at the rim stays out
PIXELS_A_FRAME = 500  # the budget for bridging: a larger gap is bridged afresh less often


class SteadyFill:
    """Finishes the frames of a clip in order.

    The fill moves with the flow, takes on the light round it, and drifts slowly towards a fresh guess.
    """

    def __init__(self) -> None:
        self._last: Tensor | None = None  # (6, H, W): the finished frame, and the guess
        self._budget = 0

    def finish(self, patch: Patch, flow_back: Tensor | None) -> Tensor:
        """The finished frame (3, H, W), given the flow (3, h, w) to the one before: None at the start of a shot."""
        seen = patch.known > 0.99
        gap = int((~seen).sum())
        self._budget += PIXELS_A_FRAME
        if not gap:
            fill = guess = patch.image
        elif flow_back is None or self._last is None:
            fill = guess = self._bridge(patch.image, seen)
        else:
            carried, guess = warp(self._last, sphere.resize(flow_back, sphere.size_of(seen))).chunk(2)
            if self._budget >= gap and seen.any():
                guess = self._bridge(patch.image, seen)
            fill = torch.lerp(guess, carried, KEEP)
            fill = fill + sphere.interpolate(patch.image - fill, seen[None].float(), core=LIGHT_CORE)
        finished = torch.lerp(fill, patch.image, patch.known)
        self._last = torch.cat([finished, guess])
        return finished

    def finish_each(self, patches: Iterable[Patch], times: range, motion: Motion) -> Iterator[Tensor]:
        """`finish` the frames `times` of a shot."""
        return (
            self.finish(patch, motion.backward[t - 1] if t else None) for t, patch in zip(times, patches, strict=True)
        )

    def _bridge(self, image: Tensor, seen: Tensor) -> Tensor:
        self._budget = 0
        return bridge_gaps(image, seen)
