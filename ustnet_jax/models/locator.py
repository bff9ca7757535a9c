"""The network that classifies each point of a scan as near one of the template's landmarks, or as clutter.

Its input describes the surface around a point by circular harmonics about the normal, in concentric shells.
The product of a harmonic and the conjugate of another of the same order is invariant to rotation, but not to
reflection. So the output is the same in every pose, and still distinguishes left from right. Lengths are in
the `ShapeModel`'s units.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ustnet_jax.ops.splitting import shard_map_batch

SHELL_RADII = np.geomspace(0.04, 0.6, 8, dtype=np.float32)
# For the harmonic orders 0 to 3. Above order 0, each term has a real and an imaginary part.
TERMS_PER_ORDER = (8, 6, 3, 2)
PRODUCTS_PER_ORDER = (64, 24, 12)  # for the orders 1 to 3
CONTEXT_RADII = (0.1, 0.25)
SHELL_MASS_EPSILON = 0.02
CONVEXITY_SHELL_COUNT = 5  # The innermost shells decide which side of the surface is convex.


class OrientedPoints(NamedTuple):
    """Samples of a surface, with the area that each represents. A normal may point to either side."""

    points: Float[Array, "*batch points 3"]
    normals: Float[Array, "*batch points 3"]
    areas: Float[Array, "*batch points"]


class Descriptors(NamedTuple):
    """The locator's input for each query point."""

    points: Float[Array, "batch queries 3"]
    normals: Float[Array, "batch queries 3"]  # towards the locally convex side
    harmonics: Float[Array, "batch queries terms shells"]


class Locator(nn.Module):
    """A residual MLP on rotation-invariant features, with one layer of pooling over neighbouring queries.

    The layers have Flax's automatic names in checkpoints, so their order of construction must not change.

    Attributes:
        landmark_count: the number of classes besides clutter.
        width: the width of the hidden layers.
    """

    landmark_count: int
    width: int

    @nn.compact
    def __call__(self, descriptors: Descriptors) -> tuple[Array, Array]:
        """Classify each query point.

        Returns:
            (batch, queries, landmark_count + 1) logits, of which the last is clutter's, and (batch, queries)
            logits that the descriptor's normal points outwards.
        """
        invariants = self._compute_invariants(descriptors.harmonics)
        x = nn.Dense(self.width)(invariants)
        x = self._add_residual(x, nn.LayerNorm()(x))
        normalized_features = nn.LayerNorm()(x)
        context = self._pool_neighbors(normalized_features, descriptors.points)
        x = self._add_residual(x, jnp.concatenate([normalized_features, *context], axis=-1))
        logits = nn.Dense(self.landmark_count + 2)(nn.LayerNorm()(x))
        return logits[..., :-1], logits[..., -1]

    def _compute_invariants(self, harmonics: Float[Array, "batch queries terms shells"]) -> Array:
        """Concatenate the terms of order 0, and products of learned combinations of each higher order's."""
        batch_shape = harmonics.shape[:2]
        start = TERMS_PER_ORDER[0]
        invariants = [harmonics[:, :, :start].reshape(*batch_shape, -1)]
        for term_count, product_count in zip(TERMS_PER_ORDER[1:], PRODUCTS_PER_ORDER, strict=True):
            # Axis 2 holds the real and the imaginary part.
            terms = harmonics[:, :, start : start + 2 * term_count].reshape(*batch_shape, 2, -1)
            start += 2 * term_count
            left_factors, right_factors = jnp.split(
                nn.Dense(2 * product_count, use_bias=False)(3 * terms), 2, axis=-1
            )
            real_parts = (left_factors * right_factors).sum(2)
            imaginary_parts = (
                left_factors[:, :, 0] * right_factors[:, :, 1]
                - left_factors[:, :, 1] * right_factors[:, :, 0]
            )
            # Reduces each product's magnitude to about its square root.
            compression = lax.rsqrt(jnp.sqrt(real_parts**2 + imaginary_parts**2 + 1e-2))
            invariants += [real_parts * compression, imaginary_parts * compression]
        return jnp.concatenate(invariants, axis=-1)

    def _add_residual(self, x: Array, inputs: Array) -> Array:
        output_layer = nn.Dense(self.width)
        hidden_layer = nn.Dense(self.width)
        return x + output_layer(nn.relu(hidden_layer(inputs)))

    def _pool_neighbors(self, x: Array, points: Array) -> list[Array]:
        """Return kernel-weighted means of the neighbouring queries' features, at each of `CONTEXT_RADII`."""
        squared_distances = ((points[:, :, None] - points[:, None]) ** 2).sum(-1)
        kernels = [jnp.maximum(1 - squared_distances / (2 * radius) ** 2, 0) ** 4 for radius in CONTEXT_RADII]
        return [kernel @ nn.Dense(self.width // 4)(x) / kernel.sum(-1, keepdims=True) for kernel in kernels]


def compute_descriptors(
    surfaces: OrientedPoints,
    query_points: Float[Array, "batch queries 3"],
    query_normals: Float[Array, "batch queries 3"],
) -> Descriptors:
    """Compute the harmonics of a batch of evenly sampled surfaces, around some points of each."""

    def describe_surface(arrays: tuple[OrientedPoints, Array, Array]) -> tuple[Array, Array]:
        surface, *queries = arrays
        surface_arrays = surface.points.T, surface.normals.T, surface.areas.sum()
        # One query at a time fits in a CPU's cache, which halves the time.
        return lax.map(lambda query: _compute_harmonics(query[0], query[1], *surface_arrays), queries)

    normals, harmonics = shard_map_batch(
        lambda shard: lax.map(describe_surface, shard), (surfaces, query_points, query_normals)
    )
    return Descriptors(query_points, normals, harmonics)


def _compute_harmonics(
    query_point: Float[Array, " 3"],
    query_normal: Float[Array, " 3"],
    points: Float[Array, "3 points"],
    normals: Float[Array, "3 points"],
    total_area: Array,
) -> tuple[Float[Array, " 3"], Float[Array, "terms shells"]]:
    """Return the query's normal, oriented to the convex side, and each term's mean in each shell."""
    nonparallel_axis = jnp.where(jnp.abs(query_normal[0]) < 0.7, jnp.eye(3)[0], jnp.eye(3)[1])
    tangent = jnp.cross(query_normal, nonparallel_axis)
    tangent /= jnp.linalg.norm(tangent) + 1e-12
    local_axes = (tangent, jnp.cross(query_normal, tangent), query_normal)
    offsets = points - query_point[:, None]
    squared_distances = offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2 + 1e-12
    local_directions = [_dot_columns(axis, offsets) * lax.rsqrt(squared_distances) for axis in local_axes]
    local_normals = [_dot_columns(axis, normals) for axis in local_axes]
    terms = _compute_harmonic_terms(local_directions, local_normals)

    # Each point is split between its two nearest shells, linearly in the logarithm of its distance.
    log_step = np.log(SHELL_RADII[1] / SHELL_RADII[0])
    shell_coordinates = jnp.log(squared_distances / SHELL_RADII[0] ** 2) / (2 * log_step)
    shell_weights = jnp.maximum(1 - jnp.abs(shell_coordinates - np.arange(len(SHELL_RADII))[:, None]), 0)
    sums = jnp.einsum("tp,sp->ts", jnp.stack([values for values, _ in terms]), shell_weights)
    # On an infinite plane, each shell then has a mass of about 1.
    sums *= total_area / len(squared_distances) / (2 * np.pi * log_step * SHELL_RADII**2)
    # Term 0 is the constant 1, so its sum is the shell's mass, and its mean is replaced by the log mass.
    means = sums / (sums[0] + SHELL_MASS_EPSILON)
    means = means.at[0].set(jnp.log(sums[0] + SHELL_MASS_EPSILON) / 2)

    # Term 1 is the height along the normal.
    is_concave = means[1, :CONVEXITY_SHELL_COUNT].sum() > 0
    flip_signs = np.array([sign for _, sign in terms], np.float32)[:, None]
    return jnp.where(is_concave, -query_normal, query_normal), jnp.where(
        is_concave, flip_signs * means, means
    )


def _compute_harmonic_terms(directions: list[Array], normals: list[Array]) -> list[tuple[Array, int]]:
    """Evaluate the harmonic terms, in the order of `TERMS_PER_ORDER`, with real parts before imaginary ones.

    Every term is an even function of `normals`, because their signs are unknown.

    Args:
        directions: the three (points,) coordinates of the unit vectors from the query to the points, in a
            frame whose z axis is the query's normal.
        normals: the three coordinates of the points' normals in that frame.

    Returns:
        Each term's (points,) values, and the sign by which it changes if the query's normal is reversed.
    """
    x, y, z = directions
    u, v, w = normals
    radial_component = u * x + v * y + w * z  # the normal's component along the direction
    # The real and imaginary parts of (x + iy)^2 and (x + iy)^3.
    x2 = x * x - y * y
    y2 = 2 * x * y
    x3 = x2 * x - y2 * y
    y3 = x2 * y + y2 * x
    # Chebyshev polynomials of z.
    z2 = 2 * z * z - 1
    z3 = z * (2 * z2 - 1)

    terms = [(jnp.ones_like(z), 1), (z, -1), (z2, 1), (z3, -1), (2 * z2 * z2 - 1, 1)]
    terms += [(w * w, 1), (radial_component * radial_component, 1), (w * radial_component, -1)]
    for sign, order1, tangential_component in ((1, x, u), (-1, y, v)):
        terms += [(order1, sign), (order1 * z, -sign), (order1 * z2, sign), (order1 * z3, -sign)]
        terms += [(tangential_component * w, -sign), (tangential_component * radial_component, sign)]
    for sign, order2 in ((1, x2), (-1, y2)):
        terms += [(order2, sign), (order2 * z, -sign), (order2 * z2, sign)]
    for sign, order3 in ((1, x3), (-1, y3)):
        terms += [(order3, sign), (order3 * z, -sign)]
    return terms


def _dot_columns(axis: Float[Array, " 3"], vectors: Float[Array, "3 points"]) -> Float[Array, " points"]:
    return axis[0] * vectors[0] + axis[1] * vectors[1] + axis[2] * vectors[2]
