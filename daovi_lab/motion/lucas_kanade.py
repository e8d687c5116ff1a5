"""Lucas and Kanade's normal equations for flow, in a form that can be added up over space and time.

If a moving spot keeps its brightness, a pixel with the gradient g shows only the part of the motion u that crosses
its edge: g · u = r, where r is its change of brightness. The least-squares motion of many pixels solves

    (Σ w g gᵀ) u = Σ w g r

and the matrix on the left is called the structure tensor. Here `equations` are (..., 9, h, w): that matrix's entries
xx, yy, zz, xy, xz and yz, then the right-hand side. The vectors are 3-D, so equations add up correctly across a pole.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..sphere import Size

LEVEL = 1 / 255  # one grey level of an 8-bit picture


def brightness(image: Tensor) -> Tensor:
    """The luma (..., h, w) of RGB pictures (..., 3, h, w), or of grey ones (..., 1, h, w)."""
    if image.shape[-3] == 1:
        return image.squeeze(-3)
    red, green, blue = image.unbind(-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def normal_equations(east: Tensor, south: Tensor, change: Tensor | None, weight: Tensor, size: Size) -> Tensor:
    """The equations (..., 9, h, w) of pixels (..., H, W) with these gradients and this `change` r, at `size`.

    None stands for no change.
    """

    def mean(product: Tensor) -> Tensor:
        return sphere.resize(product, size).unsqueeze(-3)

    east_weighted, south_weighted = east * weight, south * weight
    (ee, es, ss), (e, s) = _tangent_bases(size, east.device)
    matrix = (ee * mean(east_weighted * east)).addcmul_(es, mean(east_weighted * south))
    matrix.addcmul_(ss, mean(south_weighted * south))
    if change is None:
        return F.pad(matrix, (0, 0, 0, 0, 0, 3))
    return torch.cat([matrix, (e * mean(east_weighted * change)).addcmul_(s, mean(south_weighted * change))], -3)


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # or a first call in that mode would spoil later gradients
def _tangent_bases(size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """With e east and s south: the matrices e eᵀ, e sᵀ + s eᵀ and s sᵀ (3, 6, h, w), and e and s (2, 3, h, w)."""
    e, s = sphere.tangents(size, device)
    return torch.stack([outer(e, e), outer(e, s) + outer(s, e), outer(s, s)]), torch.stack([e, s])


def outer(a: Tensor, b: Tensor) -> Tensor:
    """The six stored entries (..., 6, h, w) of the matrices a bᵀ, for vectors (..., 3, h, w)."""
    return _entries(a, (0, 1, 2, 0, 0, 1)) * _entries(b, (0, 1, 2, 1, 2, 2))


def trace(equations: Tensor) -> Tensor:
    """The trace (..., h, w) of the structure tensor, which says how much texture the equations rest on."""
    return equations[..., :3, :, :].sum(-3)


def matvec(equations: Tensor, flow: Tensor) -> Tensor:
    """The matrix of equations (..., 6 or 9, h, w) times `flow` (..., 3, h, w)."""
    xx, yy, zz, xy, xz, yz = equations.unbind(-3)[:6]
    x, y, z = flow.unbind(-3)
    rows = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    return torch.stack([(a * x).addcmul_(b, y).addcmul_(c, z) for a, b, c in rows], -3)


def for_whole_flow(equations: Tensor, flow: Tensor) -> Tensor:
    """Turn equations (..., 9, h, w) for a correction δ to `flow` (..., 3, h, w) into equations for u = `flow` + δ."""
    matrix, right_side = equations.split([6, 3], -3)
    return torch.cat([matrix, right_side + matvec(matrix, flow)], -3)


def with_prior(equations: Tensor, weight: Tensor | float, flow: Tensor | float = 0.0) -> Tensor:
    """Regularise equations (..., 9, h, w): add `weight` (h, w) times |u − `flow`|² to the error that they minimise."""
    diagonal, off_diagonal, right_side = equations.split(3, -3)
    return torch.cat([diagonal + weight, off_diagonal, right_side + weight * flow], -3)


def solve(equations: Tensor) -> Tensor:
    """The motion u (..., 3, h, w) that solves equations (..., 9, h, w) which have a prior, by Gaussian elimination."""
    xx, yy, zz, xy, xz, yz, rx, ry, rz = equations.unbind(-3)
    least = (1e-7 * trace(equations)).clamp_min(1e-20)  # a smaller pivot is rounding noise
    xx = torch.maximum(xx, least)
    # Take x out of the second and the third equation, and then y out of the third.
    second, third = xy / xx, xz / xx
    yy, yz, ry = torch.maximum(_minus(yy, second, xy), least), _minus(yz, second, xz), _minus(ry, second, rx)
    zz, rz = _minus(zz, third, xz), _minus(rz, third, rx)
    third = yz / yy
    z = _minus(rz, third, ry) / torch.maximum(_minus(zz, third, yz), least)
    y = _minus(ry, yz, z) / yy
    x = _minus(_minus(rx, xy, y), xz, z) / xx
    return torch.stack([x, y, z], -3)


def _minus(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """a − b c."""
    return torch.addcmul(a, b, c, value=-1)


def _entries(matrix: Tensor, which: tuple[int, ...]) -> Tensor:
    return matrix.index_select(-3, _indices(which, matrix.device))


@sphere.constant
def _indices(which: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(which, device=device)
