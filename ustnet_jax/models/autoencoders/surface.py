"""The auto-encoder whose input is a surface, independent of its vertices.

Anchors are fixed points on the mean shape. The encoder reads only moments of the input's surface under a
Gaussian at each anchor, which are the same for every mesh or scan of that surface. The decoder's output is a
linear combination of fixed deformations of the template. The code holds the coefficients; if there are more
deformations than that, a small MLP predicts them from the code.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ustnet_jax.geometry.quadrature import Quadrature, build_quadrature
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.autoencoders.network import FixedArrays, Network
from ustnet_jax.ops.columns import multiply_columns
from ustnet_jax.ops.pairwise import compute_squared_distance
from ustnet_jax.ops.resampling import Triangulations
from ustnet_jax.ops.splitting import shard_map_batch

INFERENCE_POINT_COUNT = 16384
INPUT_GAIN = 8.0
NONLINEAR_GAIN = 0.3
MOMENT_PRIOR_WEIGHT = 1e-3
# (2, 6): the row and column of each distinct entry of a symmetric 3 x 3 matrix.
UPPER_TRIANGLE = np.array(np.triu_indices(3), np.int32)


class SurfaceAutoencoder(Network):
    """An auto-encoder whose input is a `Quadrature` with a batch axis.

    Attributes:
        anchor_count: the number of Gaussians.
        point_count: the number of surface samples of each training shape in a batch.
        hidden_width: the width of the encoder's and the decoder's hidden layers.
        component_count: the number of principal components in the decoder's basis, if above `latent_size`.
    """

    anchor_count: int
    point_count: int
    hidden_width: int
    component_count: int

    @nn.nowrap
    def sample_inputs(
        self, vertices: Array, fixed_arrays: FixedArrays, sampling_data: Triangulations | None, key: Array
    ) -> Quadrature:
        if sampling_data is None:  # The shapes are scans, which are evenly sampled already.
            return Quadrature(vertices, jnp.ones(vertices.shape[:2]), jnp.zeros(vertices.shape[:2]))  # ty: ignore[invalid-argument-type]
        sample_quadrature = functools.partial(sampling_data.sample_quadrature, count=self.point_count)
        return jax.vmap(sample_quadrature)(vertices, jax.random.split(key, len(vertices)))

    @nn.nowrap
    def build_inputs(self, shape: Shape, fixed_arrays: FixedArrays) -> Quadrature:
        return Quadrature(
            *(array[None].astype(np.float32) for array in build_quadrature(shape, INFERENCE_POINT_COUNT))
        )

    @nn.compact
    def encode(self, inputs: Quadrature, fixed_arrays: FixedArrays, train: bool) -> Array:
        moments = (compute_anchor_moments(inputs, fixed_arrays) - fixed_arrays["moment_mean"]) * fixed_arrays[
            "moment_gain"
        ]
        # Scaled so that one step of Adam moves the code as little with many anchors as with few.
        features = moments.reshape(len(moments), -1) * INPUT_GAIN / np.sqrt(moments[0].size)
        hidden = nn.Dense(self.hidden_width, kernel_init=nn.initializers.normal(0.5), name="first")(features)
        hidden = nn.Dense(self.hidden_width, name="second")(nn.gelu(hidden))
        features = jnp.concatenate([features, nn.gelu(hidden)], axis=1)
        return nn.Dense(self.latent_size, kernel_init=nn.initializers.zeros, name="code")(features)

    @nn.compact
    def decode(self, codes: Array, fixed_arrays: FixedArrays, train: bool = False) -> Array:
        basis = fixed_arrays["basis"]  # (components, V, 3)
        coefficients = codes[:, : len(basis)]
        if len(basis) > self.latent_size:
            # Shapes on a curved manifold, such as poses, need more components than their intrinsic dimension.
            hidden = nn.gelu(nn.Dense(self.hidden_width, name="first_out")(codes))
            hidden = nn.gelu(nn.Dense(self.hidden_width, name="second_out")(hidden))
            output_layer = nn.Dense(len(basis), kernel_init=nn.initializers.zeros, name="weights")
            norms = jnp.sqrt((basis**2).sum((1, 2)))
            gains = NONLINEAR_GAIN * jnp.sqrt(norms[0] / (norms + 1e-30))
            coefficients = gains * output_layer(jnp.hstack([codes, hidden]))
            coefficients = coefficients.at[:, : self.latent_size].add(codes)
        flat_basis = basis.reshape(len(basis), -1)
        if train:
            # Its custom VJP avoids transposing the basis at every step, but does not support `jax.jvp`.
            offsets = multiply_columns(flat_basis, coefficients.T, jnp.float32)
        else:
            offsets = coefficients @ flat_basis
        return fixed_arrays["mean"] + offsets.reshape(len(coefficients), -1, 3)

    def __call__(self, inputs: Quadrature, fixed_arrays: FixedArrays, train: bool) -> tuple[Array, Array]:
        codes = self.encode(inputs, fixed_arrays, train)
        return codes, self.decode(codes, fixed_arrays, train)


def compute_anchor_moments(inputs: Quadrature, fixed_arrays: FixedArrays) -> Float[Array, "batch anchors 11"]:
    """Integrate each surface under each anchor's Gaussian.

    The channels are the relative area (1), the centroid's offset from the anchor (3), the covariance (6) and
    the mean slack (1). Lengths are in kernel widths.
    """
    anchors = jnp.asarray(fixed_arrays["anchors"])
    widths = fixed_arrays["widths"][:, None]

    def compute_shape_moments(arrays: tuple[Quadrature, tuple[Array, ...]]) -> Array:
        (points, weights, slack), coordinates = arrays
        kernel = jnp.exp(compute_squared_distance(anchors.T[:, :, None], coordinates) * (-1 / widths**2))
        integrands = jnp.column_stack([jnp.ones(len(points)), points, _compute_outer_products(points), slack])
        # The covariance is a small difference of these sums, so they need full precision.
        sums = jnp.matmul(kernel, integrands * weights[:, None], precision=lax.Precision.HIGHEST)
        sums /= sums[:, 0].mean() + 1e-20
        # With this weak prior, an anchor that has no surface nearby reports its own position.
        prior = MOMENT_PRIOR_WEIGHT * jnp.column_stack(
            [anchors, _compute_outer_products(anchors), 0 * widths]
        )
        means = (sums[:, 1:] + prior) / (sums[:, :1] + MOMENT_PRIOR_WEIGHT)
        centroids = means[:, :3]
        covariances = means[:, 3:9] - _compute_outer_products(centroids)
        second_order = jnp.hstack([covariances, means[:, 9:]]) / widths**2
        return jnp.hstack([sums[:, :1], (centroids - anchors) / widths, second_order])

    # XLA on a CPU vectorises the exponential only if each coordinate is a separate array.
    coordinates = jnp.unstack(inputs.points[:, None], axis=-1)
    return shard_map_batch(lambda shard: lax.map(compute_shape_moments, shard), (inputs, coordinates))


def _compute_outer_products(points: Any) -> Float[Array, "points 6"]:
    """Return the upper triangle of the outer product of each row of (points, 3) `points` with itself."""
    return points[:, UPPER_TRIANGLE[0]] * points[:, UPPER_TRIANGLE[1]]
