"""A sweep without weights, in the manner of Sphere-Stereo (Meuleman et al., 2021). It takes any number of cameras."""

from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import sphere
from ..nets import RigMethod
from ..nets.stereo.matching import band_blur, local_contrast, lowest
from ..sphere import Sweep

WORST = 1.3  # costs are cut off here: an occlusion is no worse than any other mismatch
UNSEEN = 1.0  # the cost of a cell that no two cameras see
COLOUR = 8.0  # the weight of colour beside texture
EDGE = 0.2  # the step in brightness across which costs are hardly shared
COARSE_SHARES = (0.95, 0.9, 0.85, 0.75, 0.65)  # the most that each scale takes from the next
CHUNK = 4  # spheres that are swept at a time, to save memory


class PlainSweep(RigMethod):
    spheres = 64
    needs_ring = False

    def matching_costs(self, views: Tensor, sweep: Sweep) -> tuple[Tensor, Tensor]:
        """How much the cameras that see each cell disagree, and how bright they see it: both (B, D, h, w)."""
        colours, valid = views.flatten(0, 1).split([3, 1], 1)
        grey = colours.mean(1, keepdim=True)
        tint = COLOUR * (colours[:, ::2] - grey)
        features = torch.cat([grey, local_contrast(grey, valid), tint], 1).unflatten(0, views.shape[:2])
        costs, guides = [], []
        for first in range(0, self.spheres, CHUNK):
            some = sweep.on(slice(first, first + CHUNK))
            swept, seen = some(features), some.seen[:, :, 0]
            total, pairs = torch.full_like(seen[:, 0], 1e-3 * UNSEEN), torch.full_like(seen[:, 0], 1e-3)
            for a, b in combinations(range(views.shape[1]), 2):
                both = seen[:, a] * seen[:, b]
                total.addcmul_((swept[:, a, 1:] - swept[:, b, 1:]).abs_().sum(1).clamp_max_(WORST), both)
                pairs += both
            costs.append(total / pairs)
            guides.append((swept[:, :, 0] * seen).sum(1) / seen.sum(1).clamp_min(1))
        return torch.cat(costs, 1), torch.cat(guides, 1)

    def costs(self, views: Tensor, sweep: Sweep) -> Tensor:
        """(B, D, h, w), aggregated."""
        return aggregate(*self.matching_costs(views, sweep))

    def forward(self, views: Tensor, sweep: Sweep) -> Tensor:
        return lowest(self.costs(views, sweep)) / (self.spheres - 1)


def aggregate(costs: Tensor, guide: Tensor, shares: tuple[float, ...] = COARSE_SHARES) -> Tensor:
    """Smooth a band's costs (B, D, h, w) across scales, but little where the `guide` differs from its surroundings."""
    if not shares:
        return band_blur(costs, 1)
    height, width = sphere.size_of(costs)

    def upsampled(planes: Tensor) -> Tensor:
        return F.interpolate(sphere.pad(planes, 0, 1), scale_factor=2.0, mode="bilinear")[..., :height, 2 : 2 + width]

    coarse_costs, coarse_guide = (F.avg_pool2d(planes, 2, ceil_mode=True) for planes in (costs, guide))
    alike = ((guide - upsampled(coarse_guide)) / EDGE).square_().clamp_max_(20).neg_().exp_()
    return torch.lerp(costs, upsampled(aggregate(coarse_costs, coarse_guide, shares[1:])), shares[0] * alike)
