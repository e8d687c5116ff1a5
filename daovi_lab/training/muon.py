"""Muon (Jordan et al., 2024), which gets further than Adam in a short run. torch's own takes no convolutions.

It treats each layer's weights as a matrix, and gives every direction of that matrix's update the same size.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

DECAY = 0.1  # every step has the same size, so without weight decay the weights would keep growing
_QUINTIC = (3.4445, -4.775, 2.0315)
_ADAM_STEP = 0.2  # the usual size of an entry of Adam's step, so that one learning rate suits both


def orthogonalise(matrices: Tensor) -> Tensor:
    """Matrices (N, A, B) with their singular values brought near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)  # a X + (b G + c G²) X
    return x


class Muon(torch.optim.Adam):
    """Moves each weight matrix by its orthogonalised Nesterov momentum, and the biases as Adam does."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        gradients: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            matrices = [weight for weight in group["params"] if weight.ndim > 1 and weight.grad is not None]
            self._move(matrices, group["betas"][0], group["lr"])
            gradients |= {weight: weight.grad for weight in matrices}

        for weight in gradients:
            weight.grad = None  # so that Adam passes it by
        loss = super().step(closure)
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    def _move(self, matrices: list[Any], keep: float, rate: float | Tensor) -> None:
        by_shape = defaultdict[torch.Size, list[Any]](list)  # matrices of one shape are done as a batch
        for weight in matrices:
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            by_shape[weight.shape].append(weight)

        for weights in by_shape.values():
            gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - keep)
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, keep)).flatten(2)
            change = orthogonalise(ahead) * (_ADAM_STEP * max(ahead.shape[1:]) ** 0.5)
            before = torch.stack(weights)
            after = before - rate * torch.add(change.reshape(before.shape), before, alpha=DECAY)
            torch._foreach_copy_(weights, list(after))
