"""What pictures say about motion, in a form that can be added up over space and time.

An edge with slope g only shows the motion u across it: g·u = r. The least-squares equations of many
such pixels are (Σ g gᵀ) u = Σ g r, as in Lucas and Kanade's method. Evidence is those sums,
(..., 9, h, w): six entries of the symmetric matrix, then the right-hand side. The vectors are 3-D, so
evidence from either side of a pole adds up correctly.
"""

import torch
from torch import Tensor

from .. import sphere
from ..sphere import Size

LEVEL = 1 / 255  # one step of an 8-bit picture


def gather(east: Tensor, south: Tensor, change: Tensor, weight: Tensor, size: Size) -> Tensor:
    """The evidence (9, h, w) of pixels (H, W) with these slopes, whose brightness changed by `change`."""
    east_weighted, south_weighted = east * weight, south * weight
    products = [east_weighted * east, east_weighted * south, south_weighted * south]
    products += [east_weighted * change, south_weighted * change]
    ee, es, ss, er, sr = sphere.resize(torch.stack(products), size)
    e, s = sphere.tangents(size, east.device)
    times_e, times_s = ee * e + es * s, es * e + ss * s
    diagonal = times_e * e + times_s * s
    upper = [times_e[i] * e[j] + times_s[i] * s[j] for i, j in ((0, 1), (0, 2), (1, 2))]
    return torch.cat([diagonal, torch.stack(upper), er * e + sr * s])


def times(evidence: Tensor, flow: Tensor) -> Tensor:
    """The matrix of evidence (..., 6 or 9, h, w) times `flow` (..., 3, h, w)."""
    (xx, yy, zz, xy, xz, yz, *_), (x, y, z) = evidence.unbind(-3), flow.unbind(-3)
    return torch.stack([xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z], -3)


def added_to(evidence: Tensor, flow: Tensor) -> Tensor:
    """Turn evidence (9, h, w) about a correction to `flow` (3, h, w) into evidence about the whole flow."""
    return torch.cat([evidence[:6], evidence[6:] + times(evidence, flow)])


def with_prior(evidence: Tensor, weight: Tensor | float, flow: Tensor | float = 0.0) -> Tensor:
    """Add to evidence (..., 9, h, w) a pull of `weight` (h, w) towards `flow` (..., 3, h, w), equal every way."""
    diagonal, upper, pull = evidence.split(3, -3)
    return torch.cat([diagonal + weight, upper, pull + weight * flow], -3)


def solve(evidence: Tensor) -> Tensor:
    """The motion (..., 3, h, w) that best fits evidence (..., 9, h, w) which includes a prior: Cramer's rule."""
    evidence = evidence.movedim(-3, 0)
    xx, yy, zz, xy, xz, yz, x, y, z = evidence / evidence[:3].sum(0).clamp_min(1e-20)
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    determinant = (xx * a + xy * b + xz * c).clamp_min(1e-12)
    motion = torch.stack([a * x + b * y + c * z, b * x + d * y + e * z, c * x + e * y + f * z]) / determinant
    return motion.movedim(0, -3)
