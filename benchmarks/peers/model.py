"""USTNet's networks and losses."""

import math

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from benchmarks.peers.chamfer import compute_squared_distances, compute_two_way_distances
from benchmarks.peers.encoders import BasisPointEncoder, PointNetEncoder, compute_basis_features
from benchmarks.peers.generators import GENERATORS
from benchmarks.peers.layers import BATCH_NORM_EPSILON, Layer, apply_layers, build_layers

STYLE_LABEL_SMOOTHING = 0.1
RETENTION_DISTANCE_SCALE = 0.08
DENSITY_POINT_COUNT = 128
ENERGY_SMOOTHING = 0.01
ENERGY_CONSTANT_TERM_SAMPLE_COUNT = 16


class Fusion(nn.Module):
    """Maps each half of a style code to one of the shift and the log-variance, both (B, content_width)."""

    def __init__(self, style_width: int, content_width: int) -> None:
        super().__init__()
        self.shift = build_layers(Layer, style_width // 2, content_width, content_width)
        self.log_variance = build_layers(Layer, style_width // 2, content_width, content_width)

    def forward(self, style: Tensor) -> tuple[Tensor, Tensor]:
        first_half, second_half = style.chunk(2, 1)
        return apply_layers(self.shift, first_half).float(), apply_layers(
            self.log_variance, second_half
        ).float()


def fuse_codes(content: Tensor, shift: Tensor, log_variance: Tensor) -> Tensor:
    """Scale and shift `content`. All are (B, content_width)."""
    return content * (log_variance / 2).exp() + shift


class USTNet(nn.Module):
    """USTNet for two domains. A batch holds the shapes of the first, then their partners from the second."""

    def __init__(self, config: ConfigDict, tuned: bool, search_method: str) -> None:
        super().__init__()
        model = config.model
        self.content_encoder = _build_encoder(model, model.content, tuned)
        self.style_encoder = _build_encoder(model, model.style, tuned)
        self.fusion = Fusion(model.style, model.content)
        self.generator = GENERATORS[model.generator](model, tuned)
        self.discriminator = build_layers(Layer, model.content, *model.discriminator_widths, 2)
        self.standardizes_content = model.discriminator_input == "standardized"
        self.tuned = tuned
        self.search_method = search_method
        self.uses_bfloat16 = model.precision == "bfloat16"
        self.point_count = model.points
        self.target_point_count = config.target_points
        self.query_count = config.query_points or None
        self.loss_weights = config.loss.to_dict()
        self.label_smoothing = config.optimizer.label_smoothing

    def encode(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the content and style codes of clouds (B, points, 3). The encoders share one search."""
        inputs = clouds
        if isinstance(self.content_encoder, BasisPointEncoder):
            inputs = compute_basis_features(clouds, self.search_method)
        return self.content_encoder(inputs), self.style_encoder(inputs)

    def forward(self, clouds: Tensor, prior: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Compute the losses of every module but the discriminator.

        Args:
            clouds: The batch, (2 * pairs, points, 3).
            prior: The output of `generator.sample_prior`.

        Returns:
            The terms with non-zero weights and their weighted sum "loss"; and the detached content codes.
        """
        a = slice(len(clouds) // 2)  # The rows of the first domain.
        b = slice(len(clouds) // 2, None)
        with torch.autocast(clouds.device.type, torch.bfloat16, self.uses_bfloat16, cache_enabled=False):
            content, style = self.encode(clouds[:, : self.point_count])
            shift, log_variance = self.fusion(style)
            fused_codes = [
                fuse_codes(content[content_rows], shift[style_rows], log_variance[style_rows])
                for content_rows, style_rows in ((a, a), (b, b), (a, b), (b, a))
            ]
            reconstructions, translations = self.generator(torch.cat(fused_codes), prior).float().chunk(2)
            translated_content, translated_style = self.encode(translations[:, : self.point_count])

        logits = self.discriminate(content)
        standardized_content = _standardize_codes(content)
        pair_variance = log_variance[a].exp() + log_variance[b].exp()
        style_consistency = mse_loss(translated_style[a], style[b]) + mse_loss(translated_style[b], style[a])
        style_logits = 2 * style.unflatten(1, (-1, 2)).mean(1)
        losses = {
            **self._compute_geometric_losses(
                reconstructions, translations, clouds[:, : self.target_point_count]
            ),
            "latent_consistency": mse_loss(translated_content[a], content[a])
            + mse_loss(translated_content[b], content[b])
            + style_consistency,
            "style_consistency": style_consistency,
            "confusion": cross_entropy(logits, torch.full_like(logits, 0.5)),
            "fusion_kl": _compute_gaussian_kl(shift[a] + shift[b], pair_variance).sum(1).mean(),
            "content_kl": _compute_gaussian_kl(content.mean(1), content.var(1, correction=0)).mean(),
            "decorrelation": (standardized_content @ standardized_content.T / content.shape[1])
            .square()
            .mean(),
            "style_domain": cross_entropy(
                style_logits, _make_domain_labels(style), label_smoothing=STYLE_LABEL_SMOOTHING
            ),
        }
        losses = {name: losses[name] for name, weight in self.loss_weights.items() if weight}
        total_loss = torch.stack([self.loss_weights[name] * loss for name, loss in losses.items()]).sum()
        return losses | {"loss": total_loss}, content.detach()

    def _compute_geometric_losses(
        self, reconstructions: Tensor, translations: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        """Compute the terms that compare clouds. An optional term with zero weight is omitted."""
        to_targets, from_targets = compute_two_way_distances(
            reconstructions, targets, self.search_method, query_count=self.query_count
        )
        losses = {"reconstruction": to_targets.mean() + from_targets.mean(), "strays": to_targets.mean()}
        if self.loss_weights["retention"]:
            query_count = math.ceil(self.query_count / 2) if self.query_count else None
            distances = compute_two_way_distances(
                translations, targets, self.search_method, query_count=query_count
            )
            forward_loss, backward_loss = (
                (direction / RETENTION_DISTANCE_SCALE).tanh().mean() for direction in distances
            )
            losses["retention"] = RETENTION_DISTANCE_SCALE * (forward_loss + backward_loss)
        if self.loss_weights["density"]:
            samples = reconstructions[:, : min(self.point_count, DENSITY_POINT_COUNT)]
            losses["density"] = _compute_energy_distance(
                samples, targets[:, :DENSITY_POINT_COUNT], self.tuned
            )
        return losses

    def compute_discriminator_loss(self, content: Tensor) -> Tensor:
        """Return the cross-entropy of the domains that are predicted from `content` (B, content_width)."""
        labels = _make_domain_labels(content)
        return cross_entropy(self.discriminate(content), labels, label_smoothing=self.label_smoothing)

    def discriminate(self, content: Tensor) -> Tensor:
        """Return the domain logits (B, 2) of `content` (B, content_width)."""
        if self.standardizes_content:
            content = _standardize_codes(content)
        return apply_layers(self.discriminator, content)


def _build_encoder(model: ConfigDict, code_width: int, tuned: bool) -> nn.Module:
    if model.encoder == "pointnet":
        return PointNetEncoder(model.encoder_widths, code_width, tuned)
    widths = tuple(max(code_width, width * code_width // model.content) for width in model.encoder_widths)
    return BasisPointEncoder(widths, code_width)


def _compute_energy_distance(points: Tensor, targets: Tensor, fused: bool) -> Tensor:
    """Return the batch mean of 2 E|x - y| - E|x - x'| - E|y - y'|, with smoothed distances."""

    def compute_mean_distance(x: Tensor, y: Tensor) -> Tensor:
        squared_distances = compute_squared_distances(x, y) if fused else torch.cdist(x, y).square()
        return (squared_distances + ENERGY_SMOOTHING**2).sqrt().mean()

    constant_term = compute_mean_distance(targets[:, :ENERGY_CONSTANT_TERM_SAMPLE_COUNT], targets)
    return 2 * compute_mean_distance(points, targets) - compute_mean_distance(points, points) - constant_term


def _make_domain_labels(batch: Tensor) -> Tensor:
    return torch.arange(len(batch), device=batch.device) // (len(batch) // 2)


def _standardize_codes(codes: Tensor) -> Tensor:
    return (codes - codes.mean(0)) / (codes.var(0, correction=0) + BATCH_NORM_EPSILON).sqrt()


def _compute_gaussian_kl(mean: Tensor, variance: Tensor) -> Tensor:
    """Return the elementwise KL divergence of N(mean, variance) from N(0, 1)."""
    return -0.5 * (1 + variance.log() - mean.square() - variance)
