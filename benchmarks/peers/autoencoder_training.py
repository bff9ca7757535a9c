"""An auto-encoder's training step. Its data stays on the device, with no host synchronisation."""

from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor

from benchmarks.peers.autoencoders import NETWORKS
from benchmarks.peers.training import Optimizer


class AutoencoderTrainer:
    """`arrays` holds the training vertices (shapes, V, 3) as "targets", and the network's constants."""

    def __init__(self, config: ConfigDict, arrays: dict[str, Any], tuned: bool, device: str) -> None:
        constants = _convert_to_tensors(arrays, device)
        self.batch_size = config.batch
        self.blend_probability = config.blend
        self.vertices = constants["targets"]
        self.mean = constants["mean"]
        deviation = constants["deviation"]
        self.error_scale = deviation if config.loss == "standardized" else deviation.mean()
        self.model = NETWORKS[config.network](config, constants, tuned).to(device)
        self.compute_batch_loss = torch.compile(self._compute_batch_loss, dynamic=False, disable=not tuned)
        settings = ConfigDict(config.optimizer.to_dict() | {"beta1": 0.9, "clip_norm": 0})
        self.optimizer = Optimizer([self.model], settings, tuned)

    def compute_loss(self, inputs: Any, targets: Tensor) -> Tensor:
        """Return the scaled L1 error of the model's output for `inputs`, against `targets` (B, V, 3)."""
        return ((self.model(inputs) - targets).abs() / self.error_scale).mean()

    def _compute_batch_loss(self) -> Tensor:
        """Sample a batch, blend some of its shapes with random partners, and return its loss."""
        sample_shape = (2, self.batch_size)
        device = self.vertices.device
        indices, partner_indices = torch.randint(len(self.vertices), sample_shape, device=device)
        targets = self.vertices[indices]
        if self.blend_probability:
            blend_noise, angle_fractions = torch.rand(*sample_shape, 1, 1, device=device)
            angles = 2 * torch.pi * angle_fractions * (blend_noise < self.blend_probability)
            offsets = targets - self.mean
            partner_offsets = self.vertices[partner_indices] - self.mean
            targets = self.mean + angles.cos() * offsets + angles.sin() * partner_offsets
        return self.compute_loss(self.model.make_inputs(targets), targets)

    def step(self) -> Tensor:
        """Update the model on one batch, and return its loss."""
        loss = self.compute_batch_loss()
        self.optimizer.step(loss)
        return loss.detach()


def _convert_to_tensors(arrays: dict[str, Any] | np.ndarray, device: str) -> Any:
    if isinstance(arrays, dict):
        return {name: _convert_to_tensors(array, device) for name, array in arrays.items()}
    return torch.tensor(arrays, dtype=torch.int64 if arrays.dtype.kind == "i" else None, device=device)
