"""A generator of bilinear patches, whose coefficients one perceptron predicts from the fused code."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ustnet_jax.models.atlasnet import PatchGenerator
from ustnet_jax.models.layers.residual import BlockDense, ResidualMLP
from ustnet_jax.models.registry import register_generator

OVERSAMPLING = 4  # Generated points in training, for each point that an encoder takes.
BASIS_SIZE = 4  # The polynomials 1, u, v and uv.
# These set the initial sizes, and so the relative learning rates, of the parts of the output.
TANGENT_SCALE = 0.4
COEFFICIENT_SCALE = 0.1
TEMPLATE_SCALE = 0.2
LOG_STRETCH_SCALE = 0.03


class BilinearPatches(PatchGenerator):
    """A generator (the paper's G) in which each patch maps (u, v) to `c0 + c1 u + c2 v + c3 u v`.

    The four coefficient vectors of each patch are a learned template plus offsets that are predicted from the
    code, times a predicted scale on each axis. No layer runs on each point, so a dense cloud costs little
    more than a sparse one. Point i of the prior belongs to patch `i % patches`.
    """

    @nn.compact
    def __call__(
        self, codes: Float[Array, "batch code"], prior: Float[Array, "points 2"], train: bool
    ) -> Float[Array, "batch points 3"]:
        hidden = ResidualMLP(self.widths, self.dtype, name="trunk")(codes, train)
        template = self.param("template", nn.initializers.normal(1.0), (self.patches, BASIS_SIZE, 3))
        offsets = BlockDense(template.size, name="offsets")(hidden).reshape(-1, *template.shape)
        stretch_layer = nn.Dense(3, kernel_init=nn.initializers.zeros, name="stretch")
        stretch = jnp.exp(LOG_STRETCH_SCALE * stretch_layer(jnp.concatenate([hidden, codes], axis=1)))
        coefficients = (TEMPLATE_SCALE * template + COEFFICIENT_SCALE * offsets) * stretch[:, None, None]

        u, v = jnp.unstack(2 * prior.reshape(-1, self.patches, 2) - 1, axis=-1)
        basis = jnp.stack([jnp.ones_like(u), TANGENT_SCALE * u, TANGENT_SCALE * v, TANGENT_SCALE * u * v], -1)
        # n is the point within a patch, p the patch, k the polynomial, b the batch row and c the axis.
        points = jnp.einsum("npk,bpkc->bnpc", basis, coefficients, precision=jax.lax.Precision.HIGHEST)
        return points.reshape(len(codes), -1, 3)

    @nn.nowrap
    def random_prior(self, key: Array) -> Float[Array, "points 2"]:
        """Oversample `even_prior`, and shift it at random on each patch (Cranley-Patterson rotation)."""
        patch_uvs = self.even_prior(OVERSAMPLING * self.points).reshape(-1, self.patches, 2)
        return ((patch_uvs + jax.random.uniform(key, (self.patches, 2))) % 1).reshape(-1, 2)


register_generator(
    "bilinear",
    lambda model: BilinearPatches(
        model.points, model.patches, tuple(model.patch_widths), jnp.dtype(model.precision)
    ),
)
