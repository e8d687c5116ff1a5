"""What pictures say about motion, in a form that can be added up over space and time.

An edge with slope g only shows the motion u across it: g·u = r. The least-squares equations of many
such pixels are (Σ g gᵀ) u = Σ g r, as in Lucas and Kanade's method. Evidence is those sums,
(..., 9, h, w): six entries of the symmetric matrix, then the right-hand side. The vectors are 3-D, so
evidence from either side of a pole adds up correctly.
"""

from functools import lru_cache

import torch
from torch import Tensor

from .. import sphere
from ..sphere import Size

LEVEL = 1 / 255  # one step of an 8-bit picture
# Places among the entries xx, yy, zz, xy, xz, yz: of the whole matrix, and of a, b, c, d in each cofactor a b - c d.
_WHOLE = torch.tensor([0, 3, 4, 3, 1, 5, 4, 5, 2])
_MINORS = torch.tensor([[1, 0, 0, 4, 3, 3], [2, 2, 1, 5, 5, 4], [5, 4, 3, 3, 4, 0], [5, 4, 3, 2, 1, 5]]).flatten()


def gather(east: Tensor, south: Tensor, change: Tensor, weight: Tensor, size: Size) -> Tensor:
    """The evidence (9, h, w) of pixels (H, W) with these slopes, whose brightness changed by `change`."""
    east_weighted, south_weighted = east * weight, south * weight
    products = [east_weighted * east, east_weighted * south, south_weighted * south]
    products += [east_weighted * change, south_weighted * change]
    squares, changes = sphere.resize(torch.stack(products), size).split([3, 2])
    matrices, vectors = _bases(size, east.device)
    return torch.cat([(matrices * squares[:, None]).sum(0), (vectors * changes[:, None]).sum(0)])


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _bases(size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """With e east and s south: the matrices e eᵀ, e sᵀ + s eᵀ and s sᵀ (3, 6, h, w), and e and s (2, 3, h, w)."""
    (e, s), i, j = sphere.tangents(size, device), [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
    return torch.stack([e[i] * e[j], e[i] * s[j] + s[i] * e[j], s[i] * s[j]]), torch.stack([e, s])


def times(evidence: Tensor, flow: Tensor) -> Tensor:
    """The matrix of evidence (..., 6 or 9, h, w) times `flow` (..., 3, h, w)."""
    matrix = evidence.index_select(-3, _WHOLE.to(evidence.device)).unflatten(-3, (3, 3))
    return (matrix * flow.unsqueeze(-4)).sum(-3)


def added_to(evidence: Tensor, flow: Tensor) -> Tensor:
    """Turn evidence (9, h, w) about a correction to `flow` (3, h, w) into evidence about the whole flow."""
    return torch.cat([evidence[:6], evidence[6:] + times(evidence, flow)])


def with_prior(evidence: Tensor, weight: Tensor | float, flow: Tensor | float = 0.0) -> Tensor:
    """Add to evidence (..., 9, h, w) a pull of `weight` (h, w) towards `flow` (..., 3, h, w), equal every way."""
    diagonal, upper, pull = evidence.split(3, -3)
    return torch.cat([diagonal + weight, upper, pull + weight * flow], -3)


def solve(evidence: Tensor) -> Tensor:
    """The motion (..., 3, h, w) that best fits evidence (..., 9, h, w) which includes a prior: Cramer's rule."""
    matrix, pull = (evidence / evidence[..., :3, :, :].sum(-3, keepdim=True).clamp_min(1e-20)).split([6, 3], -3)
    a, b, c, d = matrix.index_select(-3, _MINORS.to(evidence.device)).chunk(4, -3)
    adjugate = torch.addcmul(a * b, c, d, value=-1)
    determinant = (matrix * adjugate).index_select(-3, _WHOLE[:3].to(evidence.device)).sum(-3, keepdim=True)
    return times(adjugate, pull) / determinant.clamp_min(1e-12)
