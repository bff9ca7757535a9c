"""The Chamfer distance that training differentiates."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ustnet_jax.errors import UserError
from ustnet_jax.ops.neighbors import find_nearest
from ustnet_jax.ops.pairwise import compute_squared_distance
from ustnet_jax.ops.precision import convert_to_array, shift_to_origin


def chamfer_distance(x: ArrayLike, y: ArrayLike, squared: bool = True) -> Float[Array, ""]:
    """Compute the symmetric Chamfer distance between two point clouds, in at least float32.

    Use `jax.vmap` for a batch. Gradients flow through a gather, so memory is linear in N + M. Float64 clouds
    keep their detail far from the origin, unless `jit`, `vmap` or `grad` has rounded them.

    Args:
        x: (N, 3) points.
        y: (M, 3) points.
        squared: whether to square each Euclidean distance.

    Returns:
        The mean distance from each point of `x` to its nearest in `y`, plus the same from `y` to `x`.

    Raises:
        UserError: if a cloud is empty or has another shape.
    """
    clouds = convert_to_array(x), convert_to_array(y)
    for name, cloud in zip("xy", clouds, strict=True):
        if cloud.ndim != 2 or cloud.shape[1] != 3:
            raise UserError(f"{name} has shape {cloud.shape}, not (points, 3); use jax.vmap for a batch")
        if not len(cloud):
            raise UserError(f"{name} is empty; a Chamfer distance needs at least one point in each cloud")
    return _compute_symmetric_distance(*shift_to_origin(*clouds), squared=squared)


@functools.partial(jax.jit, static_argnames="squared")
def _compute_symmetric_distance(x: Array, y: Array, squared: bool) -> Array:
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    y = y.astype(jnp.promote_types(y.dtype, jnp.float32))
    return (
        compute_distances_to_nearest(x, y, squared).mean()
        + compute_distances_to_nearest(y, x, squared).mean()
    )


def compute_distances_to_nearest(
    queries: Float[Array, "n 3"], targets: Float[Array, "m 3"], squared: bool = False
) -> Float[Array, " n"]:
    """Compute the distance from each query to its nearest target, differentiably in both clouds.

    Args:
        queries: the points to measure from.
        targets: the points to search.
        squared: whether to square each Euclidean distance.

    Returns:
        A distance for each query. Its gradient is zero where the distance is zero.
    """
    indices = find_nearest(queries, targets)
    neighbors = targets.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    distances = compute_squared_distance(queries.T, neighbors.T)
    if squared:
        return distances
    # The square root's derivative is infinite at zero, so zeros are masked. An equality test preserves NaN.
    is_zero = distances == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, distances)))
