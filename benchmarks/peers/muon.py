"""Muon, configured as ours is. PyTorch's own accepts neither convolution weights nor stacks of matrices."""

import collections
from collections.abc import Sequence

import torch
from torch import Tensor

MIN_MATRIX_SIDE = 32
MOMENTUM = 0.95
UPDATE_RMS = 0.2  # The typical root mean square of Adam's updates, which Muon's are scaled to.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEP_COUNT = 5


def is_muon_weight(weight: Tensor) -> bool:
    """Whether `weight` is a matrix, or a stack of them, with both sides at least MIN_MATRIX_SIDE."""
    sides = weight.squeeze(-1).shape[-2:]
    return len(sides) == 2 and min(sides) >= MIN_MATRIX_SIDE


class Muon:
    """Nesterov momentum with orthogonalised updates. Weights of one shape are processed as one batch."""

    def __init__(self, weights: Sequence[Tensor], learning_rate: float) -> None:
        weights_by_shape = collections.defaultdict(list)
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        self.groups = list(weights_by_shape.values())
        self.learning_rate = learning_rate
        self.momenta = [torch.zeros_like(torch.stack(group)) for group in self.groups]

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights in place, and clear their gradients."""
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([weight.grad for weight in group])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalize_matrices(gradients.lerp_(momentum, MOMENTUM).squeeze(-1))
            scale = -self.learning_rate * UPDATE_RMS * max(updates.shape[-2:]) ** 0.5
            for weight, update in zip(group, updates, strict=True):
                weight.add_(update.reshape(weight.shape), alpha=scale)
                weight.grad = None


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Apply the quintic Newton-Schulz iteration to the last two axes."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return _orthogonalize_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices.flatten(0, -3)
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-8)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view(matrices.shape)
