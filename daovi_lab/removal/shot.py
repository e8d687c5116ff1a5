"""What a method is given and what it returns."""

from dataclasses import dataclass

from torch import Tensor

from ..motion import Motion


@dataclass(frozen=True)
class Shot:
    """Consecutive frames with no cut between them, at the working size. Nothing under a hole is real."""

    frames: Tensor  # (T, 3, H, W) in 0 to 1
    holes: Tensor  # (T, H, W)
    motion: Motion


@dataclass(frozen=True)
class Sources:
    """For N pixels of a frame, where a frame before it (or after it) shows the same spot."""

    pixels: Tensor  # (N,): indices into the flattened frame
    frames_away: Tensor  # (N,): negative in the past; 0 where no frame within reach shows the spot
    doubt: Tensor  # (N,): the geodesic error in degrees, summed along the way
    directions: Tensor  # (K, N, 3): the spot; if K is 3, also the spots half a pixel east and south of it
    colours: Tensor  # (3, N)


@dataclass(frozen=True)
class Patch:
    """One frame as a method leaves it, at the working size."""

    image: Tensor  # (3, H, W)
    known: Tensor  # (H, W): 1 where `image` is real or propagated, down to 0 where it must be invented
    layers: tuple[tuple[Sources, Tensor], ...] = ()  # what `image` was blended from, with weights (N,)
