"""Read a stream of frames into what the pipeline holds of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from .._support.threads import while_wanted
from ..media import Frame, Hole, Picture, Pixels
from ..motion import PairFlow
from ..sphere import Size, size_of
from .sizes import Band, Outline, painted_over, rows_round, shrunk, smoothed

CUT_LIKENESS = 0.5  # real clips score above 0.9 within a shot, and about 0.2 across a cut

Frames = Iterable[tuple[Frame | Picture, Hole]]


@dataclass
class Slot:
    """A frame in the window, with the work done on it that the next window can reuse."""

    index: int
    outline: Outline
    rows: range  # those round its hole and its neighbours'; none if they have no hole
    blanked: Frame | None = None  # at the working size
    stored: Callable[[], Frame] | None = None  # gives the `rows`, until `band` is made
    small: tuple[Tensor, Tensor] | None = None  # the frame and its hole at the working size
    depth: Tensor | None = None  # its measurement, if that does not come from motion
    link: tuple[PairFlow, PairFlow] | None = None  # the motion to the next frame and back

    _band: Band | None = None
    _making: Lock = field(default_factory=Lock)

    @property
    def band(self) -> Band:
        """The `rows` of a prepared frame. Under a still camera most are never asked for."""
        with self._making:
            if self._band is None:
                assert self.stored
                self._band, self.stored = painted_over(self.stored(), self.rows, self.outline, self.prepared()[0]), None
            return self._band

    def release(self) -> None:
        """Let go of the full-size rows."""
        self._band = self.stored = None

    def canvas(self) -> Frame:
        """New pixels (h, W, C) for the rows of its hole: opaque, and otherwise unset."""
        assert self.blanked is not None
        shape, dtype = (len(self.outline.rows), self.outline.size[1], self.blanked.shape[2]), self.blanked.dtype
        return np.full(shape, np.iinfo(dtype).max, dtype)

    @property
    def size(self) -> Size:
        return size_of(self.outline.small)

    def prepared(self, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """`small`, which the first call makes."""
        if self.small is None:
            assert self.blanked is not None and device
            self.small = smoothed(self.blanked, self.outline, device)
        return self.small

    def continues(self) -> bool:
        return self.link is not None and min(step.correlation for step in self.link) > CUT_LIKENESS


def outlined(frames: Frames, small: Callable[[Size], Size]) -> Iterator[tuple[Picture, Outline]]:
    last, outline = None, None
    for frame, hole in while_wanted(frames):
        picture = frame if isinstance(frame, Picture) else Pixels(frame)
        if outline is None or hole is not last:
            last, outline = hole, Outline(hole, small(picture.size))
        yield picture, outline


def read_slots(frames: Frames, small: Callable[[Size], Size], first: int = 0) -> Iterator[Slot]:
    """A chain ends at the first frame that shows its spot, so only rows near a hole, or a neighbour's, are kept."""
    before: list[Outline] = []
    stream = outlined(frames, small)
    for index, (own, following) in enumerate(pairwise(chain(stream, [None])), first):
        assert own
        picture, outline = own
        rows = rows_round(outline, *before, *(following[1:] if following else ()))
        rows = range(picture.size[0]) if rows and outline.small.shape == picture.size else rows
        kept = (shrunk(picture, outline), picture.kept(rows.start, rows.stop)) if rows else (None, None)
        yield Slot(index, outline, rows, *kept)
        before = [outline]
