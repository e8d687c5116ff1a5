"""Muon (Jordan et al., 2024), which gets further than Adam in a short run. torch's own takes no convolutions."""

from typing import Any

import torch
from torch import Tensor

DECAY = 0.1  # every step has the same size, so without this the weights would keep growing
_QUINTIC = (3.4445, -4.775, 2.0315)
_ADAM_STEP = 0.2  # the usual size of an entry of Adam's step, so that one learning rate suits both


def orthogonalise(matrix: Tensor) -> Tensor:
    """A matrix (A, B) with its singular values brought near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-12), _QUINTIC
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Adam):
    """Moves each weight matrix by its orthogonalised momentum, and biases as Adam does."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            keep = group["betas"][0]
            for weight in (weight for weight in group["params"] if weight.ndim > 1 and weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - keep), keep).flatten(1)
                weight *= 1 - group["lr"] * DECAY
                weight -= group["lr"] * _ADAM_STEP * max(ahead.shape) ** 0.5 * orthogonalise(ahead).view_as(weight)
                weight.grad = None  # so that Adam passes it by
        return super().step(closure)
