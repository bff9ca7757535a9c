"""USTNet's training step. The data stays on the device, and the step never synchronises with the host."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn

from benchmarks.peers.model import USTNet
from benchmarks.peers.muon import Muon, is_muon_weight


class Trainer:
    """Trains on `clouds` (2 domains, shapes, points, 3). The learning rate is constant."""

    def __init__(self, config: ConfigDict, clouds: Tensor, tuned: bool, search_method: str) -> None:
        self.config = config
        self.clouds = clouds
        self.model = USTNet(config, tuned, search_method).to(clouds.device)
        self.compute_losses = torch.compile(self.model, dynamic=False) if tuned else self.model
        self.compute_discriminator_loss = torch.compile(
            self.model.compute_discriminator_loss, disable=not tuned
        )
        self.is_mirror_axis = torch.tensor([axis in config.mirror for axis in "xyz"], device=clouds.device)
        modules = [module for module in self.model.children() if module is not self.model.discriminator]
        self.network_optimizer = Optimizer(
            modules, config.optimizer, tuned, use_muon=config.optimizer.name == "muon"
        )
        self.discriminator_optimizer = Optimizer([self.model.discriminator], config.optimizer, tuned)

    def sample_batch(self) -> Tensor:
        """Return randomly mirrored and stretched clouds, (2 * pairs, points, 3)."""
        config = self.config
        device = self.clouds.device
        _, shape_count, stored_point_count, _ = self.clouds.shape
        index_shape = (2, config.pairs, 1)
        domain_indices = torch.arange(2, device=device)[:, None, None]
        shape_indices = torch.randint(shape_count, index_shape, device=device)
        starts = torch.randint(stored_point_count, index_shape, device=device)
        offsets = torch.arange(max(config.model.points, config.target_points), device=device)
        clouds = self.clouds[domain_indices, shape_indices, (starts + offsets) % stored_point_count].flatten(
            0, 1
        )
        mirror_noise, stretch_noise = torch.rand(2, len(clouds), 1, 3, device=device) * 2 - 1
        signs = 1 - 2 * (self.is_mirror_axis & (mirror_noise < 0))
        return clouds * signs * (stretch_noise * config.stretch).exp()

    def step(self) -> Tensor:
        """Update the network and then the discriminator, and return the network's loss."""
        generator = self.model.generator
        prior = generator.sample_prior(generator.oversampling * self.config.model.points, self.clouds.device)
        losses, content = self.compute_losses(self.sample_batch(), prior)
        self.network_optimizer.step(losses["loss"])
        self.discriminator_optimizer.step(self.compute_discriminator_loss(content))
        return losses["loss"].detach()


class Optimizer:
    """Gradient clipping per module, then Adam with an L2 penalty. `use_muon` is for large matrices."""

    def __init__(
        self, modules: list[nn.Module], settings: ConfigDict, tuned: bool, use_muon: bool = False
    ) -> None:
        self.parameter_groups = [list(module.parameters()) for module in modules]
        self.clip_norm = settings.clip_norm
        weights = [weight for group in self.parameter_groups for weight in group]
        muon_weights = [weight for weight in weights if use_muon and is_muon_weight(weight)]
        adam_weights = [weight for weight in weights if not (use_muon and is_muon_weight(weight))]
        self.muon = Muon(muon_weights, settings.learning_rate)
        self.adam = torch.optim.Adam(
            adam_weights,
            settings.learning_rate,
            (settings.beta1, 0.999),
            weight_decay=settings.l2_penalty,
            fused=True,
            capturable=tuned and weights[0].is_cuda,
        )

    def step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, and update the parameters in place."""
        self.adam.zero_grad()
        loss.backward()
        if self.clip_norm:
            for group in self.parameter_groups:
                nn.utils.clip_grad_norm_(group, self.clip_norm)
        self.adam.step()
        self.muon.step()
