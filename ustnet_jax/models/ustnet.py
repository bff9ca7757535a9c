"""USTNet's networks (the paper's Figure 2), for any number of domains."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ustnet_jax.models import atlasnet, basis_points, bilinear, spgan  # noqa: F401  They register themselves.
from ustnet_jax.models.layers.normalized import kernel_init
from ustnet_jax.models.layers.pointnet import PointNet
from ustnet_jax.models.registry import ENCODERS, GENERATORS, Generator, register_encoder


class Codes(NamedTuple):
    """The paper's z_c and z_s: JAX arrays under jit, and NumPy arrays outside it."""

    content: Any
    style: Any


class Modulation(NamedTuple):
    """The affine map that a style applies to a content code: the paper's M_1, and M_2 as a log-variance."""

    shift: Float[Array, "batch content"]
    log_variance: Float[Array, "batch content"]

    def fuse(self, content: Float[Array, "batch content"]) -> Float[Array, "batch content"]:
        """Scale `content` by the standard deviation, and add the shift."""
        return content * jnp.exp(self.log_variance / 2) + self.shift


def compute_domain_logits(
    style: Float[Array, "batch style"], domain_count: int
) -> Float[Array, "batch domains"]:
    """Return the logits that the `style_domain` loss trains, which need no parameters.

    The logit of domain d is twice the mean of the style's dimensions whose index is d modulo `domain_count`.
    """
    assignment = nn.one_hot(jnp.arange(style.shape[1]) % domain_count, domain_count)
    return style @ assignment * (2 * domain_count / style.shape[1])


class MLP(nn.Module):
    """Dense layers of the given widths, with ReLU between them."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        for depth, width in enumerate(self.widths):
            x = nn.Dense(width, kernel_init=kernel_init, name=f"dense_{depth}")(nn.relu(x) if depth else x)
        return x


class Fusion(nn.Module):
    """The paper's F (section 3.4): each half of the style gives one half of the modulation."""

    features: int

    @nn.compact
    def __call__(self, style: Float[Array, "batch style"]) -> Modulation:
        halves = zip(Modulation._fields, jnp.split(style, 2, axis=1), strict=True)
        return Modulation(*(MLP((self.features, self.features), name=name)(half) for name, half in halves))


class USTNet(nn.Module):
    """Everything but the discriminator, which only training needs. Clouds are normalised."""

    content_encoder: nn.Module  # E_c
    style_encoder: nn.Module  # E_s
    fusion: Fusion  # F
    generator: Generator  # G

    def __call__(
        self, clouds: Float[Array, "batch points 3"], prior: Array | None = None, train: bool = False
    ) -> Float[Array, "batch generated 3"]:
        """Reconstruct `clouds`: encode them, and decode the codes."""
        return self.decode(self.encode(clouds, train), prior, train)

    def encode(self, clouds: Float[Array, "batch points 3"], train: bool = False) -> Codes:
        """Return the clouds' codes. They are most accurate at the training size, `generator.points`."""
        return Codes(self.content_encoder(clouds, train), self.style_encoder(clouds, train))

    def fuse(self, codes: Codes) -> Float[Array, "batch content"]:
        """Return the paper's z: the content, scaled and shifted by the style."""
        content, style = codes
        return self.fusion(style).fuse(content)

    def decode(
        self, codes: Codes, prior: Array | None = None, train: bool = False
    ) -> Float[Array, "batch generated 3"]:
        """Generate normalised clouds.

        Args:
            codes: a (content, style) pair of (batch, content) and (batch, style) arrays.
            prior: the generator's (generated, D) points. The default is `generator.points` even ones.
            train: whether batch normalisation uses the batch's statistics.
        """
        prior = jnp.asarray(self.generator.even_prior(self.generator.points)) if prior is None else prior
        return self.generate(self.fuse(codes), codes[1], prior, train)

    def generate(self, fused_codes: Array, style: Array, prior: Array, train: bool) -> Array:
        """Run the generator on fused codes. `style` is for subclasses whose generator also takes it."""
        return self.generator(fused_codes, prior, train)


def build_network(model_config: ConfigDict) -> USTNet:
    """Build the networks for point clouds from the settings under `config.model`."""
    build_encoder = ENCODERS[model_config.encoder]
    return USTNet(
        content_encoder=build_encoder(model_config, model_config.content),
        style_encoder=build_encoder(model_config, model_config.style),
        fusion=Fusion(model_config.content),
        generator=GENERATORS[model_config.generator](model_config),
    )


def _build_pointnet(model_config: ConfigDict, features: int) -> PointNet:
    widths = tuple(model_config.encoder_widths)
    return PointNet(widths, (widths[-1], features), jnp.dtype(model_config.precision))


register_encoder("pointnet", _build_pointnet)
