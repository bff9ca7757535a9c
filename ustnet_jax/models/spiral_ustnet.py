"""USTNet's encoders and generator for aligned, registered meshes, built from spiral convolutions."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ustnet_jax.geometry.hierarchy import Hierarchy
from ustnet_jax.models.layers.normalized import NormalizedDense
from ustnet_jax.models.layers.spiral import SpiralDecoder, SpiralEncoder
from ustnet_jax.models.registry import Generator
from ustnet_jax.models.ustnet import Fusion, USTNet, compute_domain_logits

OFFSET_SCALE = 0.04  # A vertex's typical distance from its mean position, where the diagonal is 2.
HIDDEN_WIDTH = 256
# A domain whose logit leads by this margin gets the weight 1. A real shape's margin is 3 or more.
SATURATION_MARGIN = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class MeshConstants:
    """The networks' fixed arrays. It is hashed by identity, so that it can be a field of a module."""

    hierarchy: Hierarchy
    domain_means: np.ndarray  # (domains, V, 3)


class MeshEncoder(nn.Module):
    """A spiral encoder of a mesh's offsets from a mean shape.

    Attributes:
        constants: the mesh hierarchy and the domains' mean shapes.
        widths: the channels of each level, finest first.
        features: the length of the code.
        subtract_domain_mean: whether the offsets are from the nearest domain's mean, instead of the mean of
            all domains. Domains differ far more than poses do, and would otherwise dominate the content code.
    """

    constants: MeshConstants
    widths: tuple[int, ...]
    features: int
    subtract_domain_mean: bool

    @nn.compact
    def __call__(self, meshes: Float[Array, "batch vertices 3"], train: bool) -> Float[Array, "batch code"]:
        means = jnp.asarray(self.constants.domain_means)
        nearest_domains = ((meshes[:, None] - means) ** 2).sum((2, 3)).argmin(1)
        offsets = meshes - (means[nearest_domains] if self.subtract_domain_mean else means.mean(0))
        trunk = SpiralEncoder(self.widths, HIDDEN_WIDTH, name="trunk")
        x = trunk(offsets / OFFSET_SCALE, self.constants.hierarchy)
        return NormalizedDense(self.features, name="head")(x, train)


class SpiralGenerator(Generator):
    """A blend of the domains' mean shapes, plus a spiral decoder's offsets for the pose.

    The blend's weights are the sparsemax of the style's domain logits. The means supply the fine detail.
    The same weights blend a dense layer per domain, because one pose moves each body differently.
    """

    constants: MeshConstants
    widths: tuple[int, ...]

    @nn.compact
    def __call__(
        self, codes: Float[Array, "batch code"], style: Float[Array, "batch style"], train: bool
    ) -> Float[Array, "batch vertices 3"]:  # ty: ignore[lost-keyword-for-regular-parameter]
        """Return aligned vertices. `style` replaces the `prior` argument of other generators."""
        means = self.constants.domain_means
        logits = compute_domain_logits(style, len(means))
        x = nn.elu(nn.Dense(HIDDEN_WIDTH, name="hidden")(codes))
        # Only the labels train the logits: the other losses can collapse two domains on to one mean.
        scaled_logits = jax.lax.stop_gradient(logits) / SATURATION_MARGIN
        weights = jax.vmap(optax.projections.projection_simplex)(scaled_logits)
        per_domain = nn.DenseGeneral(
            (len(means), HIDDEN_WIDTH), kernel_init=nn.initializers.zeros, name="own"
        )
        x += (weights[..., None] * per_domain(x)).sum(1)
        offsets = SpiralDecoder(self.widths, name="offsets")(x, self.constants.hierarchy)
        return jnp.einsum("bd,dvc->bvc", weights, means, precision="highest") + OFFSET_SCALE * offsets

    @nn.nowrap
    def random_prior(self, key: Array) -> Array:
        """Return an empty prior, because the output's vertices are fixed."""
        return jnp.zeros(0)


class SpiralUSTNet(USTNet):
    """A USTNet whose generator takes the style instead of a prior."""

    def generate(self, fused_codes: Array, style: Array, prior: Array, train: bool) -> Array:
        return self.generator(fused_codes, style, train)


def build_spiral_network(model_config: ConfigDict, hierarchy: Hierarchy, domain_means: np.ndarray) -> USTNet:
    """Build the networks for registered meshes.

    Args:
        model_config: the settings under `config.model`.
        hierarchy: the template's spirals and pooling, at each level.
        domain_means: the (domains, V, 3) aligned mean shapes.
    """
    constants = MeshConstants(hierarchy, domain_means)
    widths = tuple(model_config.encoder_widths)
    return SpiralUSTNet(
        content_encoder=MeshEncoder(constants, widths, model_config.content, subtract_domain_mean=True),
        style_encoder=MeshEncoder(constants, widths, model_config.style, subtract_domain_mean=False),
        fusion=Fusion(model_config.content),
        generator=SpiralGenerator(domain_means.shape[1], constants, widths),
    )
