"""Read a stream of frames into what the pipeline holds of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import torch
from torch import Tensor

from ..media import Frame, Hole, Picture, Pixels
from ..motion import Measured
from ..sphere import Size
from ..threads import while_wanted
from .sizes import Band, Outline, cut_out, rows_round, smooth_band, smoothed

CUT_LIKENESS = 0.5  # real clips score above 0.9 within a shot, and about 0.2 across a cut

Frames = Iterable[tuple[Frame | Picture, Hole]]


@dataclass
class Slot:
    """A frame in the window, with the work done on it that the next window can reuse."""

    index: int
    outline: Outline
    kept: tuple[Frame, Band] | None  # None unless this frame or one beside it has a hole
    small: tuple[Tensor, Tensor] | None = None  # the frame and its hole at the working size
    depth: Tensor | None = None  # its measurement, if that does not come from motion
    link: tuple[Measured, Measured] | None = None  # the motion to the next frame and back

    @property
    def band(self) -> Band:
        assert self.kept
        return self.kept[1]

    @property
    def size(self) -> Size:
        return self.outline.small.shape[0], self.outline.small.shape[1]

    def prepared(self, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """`small`, which the first call makes."""
        if self.small is None:
            assert self.kept and device
            self.small = smoothed(self.kept[0], self.outline, device)
            smooth_band(self.band, self.outline, self.small[0])
        return self.small

    def continues(self) -> bool:
        return self.link is not None and min(step.likeness for step in self.link) > CUT_LIKENESS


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
        yield Slot(index, outline, cut_out(picture, outline, rows) if rows else None)
        before = [outline]
