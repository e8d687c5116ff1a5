"""What the inpainting networks take and return."""

from typing import NamedTuple

from torch import Tensor

from ..sphere import Size

OFFERS = ("past", "future", "uncorrected", "still past", "still future", "neighbours", "smooth")
CUES = 30  # `inpainting.offers` lists them


def feature_size(size: Size) -> Size:
    """The size of the features of frames of this size."""
    return -(-size[0] // 4), -(-size[1] // 4)


def in_holes(rows: Tensor, holes: Tensor) -> Tensor:
    """Values (N, C) for the N pixels of `holes` (...), laid out as (..., C) with zeros elsewhere."""
    field = rows.new_zeros(holes.numel(), rows.shape[1]).index_copy_(0, holes.flatten().nonzero()[:, 0], rows)
    return field.view(*holes.shape, rows.shape[1])


class Inputs(NamedTuple):
    """B clips of T frames. (h, w) is the `feature_size`. Nothing here has seen under a hole."""

    frames: Tensor  # (B, T, 3, H, W) in 0 to 1: X′, after image propagation
    holes: Tensor  # (B, T, H, W): M
    unfilled: Tensor  # (B, T, H, W) in 0 to 1: M̂, what propagation could not fill
    to_next: Tensor  # (B, T, 3, h, w): the flow in feature pixels, and its validity V
    to_previous: Tensor  # (B, T, 3, h, w)
    depth: Tensor  # (B, T, 2, h, w): nearness in 0 to 1, and whether it is known
    offers: Tensor  # (B, T, H, W, 3 K): other candidates minus `frames`, in the hole; none for the RGB decoder
    cues: Tensor  # (B, T, H, W, Q): evidence of which to believe, likewise


class Painted(NamedTuple):
    """A network's answer."""

    frames: Tensor  # (B, T, 3, H, W): the RGB decoder paints outside the holes too
    shares: Tensor | None = None  # (B, T, K, H, W): how much of each of the `OFFERS` the blend decoder took
    sharpness: Tensor | None = None  # (B, T, H, W): how much of the finest detail it kept
