"""Spiral convolution and mesh pooling (Bouritsas et al., 2019), as gathers.

Inside, features are (vertices, batch, channels), so that a gather moves long rows. A hierarchy is an
argument and not a field, so a module stays hashable, and the arrays may be constants or traced.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ustnet_jax.geometry.hierarchy import Hierarchy, HierarchyLevel


def _gather_rows(x: Array, indices: ArrayLike) -> Array:
    return x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def upsample_features(
    x: Float[Array, "coarse batch channels"], level: HierarchyLevel
) -> Float[Array, "fine batch channels"]:
    """Interpolate coarse features barycentrically at the fine vertices of `level`."""
    term_a, term_b, term_c = (
        _gather_rows(x, level.corners[:, k]) * level.weights[:, k, None, None] for k in range(3)
    )
    return term_a + term_b + term_c


class SpiralConv(nn.Module):
    """One dense layer over the features along each given spiral. Padding reads as zeros."""

    features: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "vertices batch inputs"], spirals: ArrayLike
    ) -> Float[Array, "spirals batch features"]:
        spirals = jnp.asarray(spirals)
        spiral_length = spirals.shape[1]
        input_count = x.shape[2]
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (spiral_length, input_count, self.features)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        padded_features = jnp.pad(x, ((0, 1), (0, 0), (0, 0)))
        if self.features >= input_count:
            return sum(
                (
                    _gather_rows(padded_features, spirals[:, index]) @ kernel[index]
                    for index in range(spiral_length)
                ),
                bias,
            )
        # The gathers dominate the time, so a layer with fewer outputs than inputs multiplies first.
        products = padded_features @ kernel.swapaxes(0, 1).reshape(input_count, -1)
        by_index = products.reshape(len(padded_features), -1, spiral_length, self.features).swapaxes(1, 2)
        gathered_rows = _gather_rows(
            by_index.reshape(len(padded_features) * spiral_length, -1),
            spirals * spiral_length + jnp.arange(spiral_length),
        )
        return gathered_rows.sum(1).reshape(len(spirals), -1, self.features) + bias


class SpiralEncoder(nn.Module):
    """For each width a convolution, ELU and down-sampling; then a dense layer to the code."""

    widths: tuple[int, ...]
    latent: int

    @nn.compact
    def __call__(
        self, vertices: Float[Array, "batch vertices 3"], hierarchy: Hierarchy
    ) -> Float[Array, "batch latent"]:
        x = vertices.swapaxes(0, 1)
        for depth, width in enumerate(self.widths):
            # Down-sampling keeps a subset, so only that subset is convolved.
            level = hierarchy[depth]
            x = nn.elu(SpiralConv(width, name=f"conv_{depth}")(x, level.spirals[level.kept]))
        return nn.Dense(self.latent, name="code")(x.swapaxes(0, 1).reshape(len(vertices), -1))


class SpiralDecoder(nn.Module):
    """The encoder's mirror image, for the same `widths` (finest first). The last convolution is linear."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(
        self, codes: Float[Array, "batch latent"], hierarchy: Hierarchy
    ) -> Float[Array, "batch vertices 3"]:
        coarsest_vertex_count = len(hierarchy[len(self.widths) - 1].kept)
        x = nn.Dense(coarsest_vertex_count * self.widths[-1], name="coarse")(codes)
        x = x.reshape(len(codes), coarsest_vertex_count, -1).swapaxes(0, 1)
        for depth, width in reversed(list(enumerate((3, *self.widths[:-1])))):
            level = hierarchy[depth]
            x = SpiralConv(width, name=f"conv_{depth}")(upsample_features(x, level), level.spirals)
            x = nn.elu(x) if depth else x
        return x.swapaxes(0, 1)
