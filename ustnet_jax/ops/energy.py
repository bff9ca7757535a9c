"""The energy distance (Székely and Rizzo, 2013), which compares how two clouds distribute their points."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ustnet_jax.ops.pairwise import compute_squared_distance

SMOOTHING = 0.01  # Distances are sqrt(d^2 + SMOOTHING^2), so that coincident points have a gradient.
CONSTANT_TERM_SAMPLE_COUNT = 16  # E|y - y'| has no gradient, so an estimate from a few y is enough.


def compute_energy_distance(points: Float[Array, "n 3"], targets: Float[Array, "m 3"]) -> Float[Array, ""]:
    """Compute 2 E|x - y| - E|x - x'| - E|y - y'| for x in `points` and y in `targets`.

    The clouds must be near the origin. Only `points` gets a gradient, and only a first derivative.
    """
    fixed_points, targets = lax.stop_gradient((points, targets))
    cross_distance, attraction = _measure_pairs(fixed_points, targets)
    own_distance, repulsion = _measure_pairs(fixed_points, fixed_points)
    target_distance, _ = _measure_pairs(targets[:CONSTANT_TERM_SAMPLE_COUNT], targets)
    # This is zero, and has the closed-form gradient. Differentiating the sums is ten times slower on a CPU.
    linearization = 2 * jnp.sum((points - fixed_points) * (attraction - repulsion)) / len(points)
    return 2 * cross_distance - own_distance - target_distance + linearization


def _measure_pairs(
    x: Float[Array, "n 3"], y: Float[Array, "m 3"]
) -> tuple[Float[Array, ""], Float[Array, "n 3"]]:
    """Return the mean distance over all pairs, and for each x the mean unit vector from y to it."""
    inverse_distances = lax.rsqrt(compute_squared_distance(x.T[:, :, None], y.T[:, None]) + SMOOTHING**2)
    factors = jnp.column_stack([jnp.ones(len(y)), (y * y).sum(1), y]) / len(y)
    sums = jnp.matmul(inverse_distances, factors, precision=lax.Precision.HIGHEST)
    weights = sums[:, 0]
    weighted_squares = sums[:, 1]
    weighted_points = sums[:, 2:]
    # A distance is its square times its inverse, and the square expands into the three sums.
    distances = (
        ((x * x).sum(1) + SMOOTHING**2) * weights - 2 * (x * weighted_points).sum(1) + weighted_squares
    )
    return distances.mean(), x * weights[:, None] - weighted_points
