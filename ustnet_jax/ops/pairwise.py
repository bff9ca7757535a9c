"""Distances between all pairs of points, written so that XLA fuses them and never stores the matrix."""

from collections.abc import Iterable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


def compute_squared_distance(first: Iterable[Array], second: Iterable[Array]) -> Array:
    """Compute squared Euclidean distances, as an explicit sum because XLA does not vectorise a sum of three.

    Args:
        first: the x, y and z arrays of some points.
        second: the x, y and z arrays of other points, which broadcast against those of `first`.

    Returns:
        The squared distances, in the broadcast shape.
    """
    x, y, z = (a - b for a, b in zip(first, second, strict=True))
    return x * x + y * y + z * z


def find_nearest_fused(queries: Float[Array, "n 3"], targets: Float[Array, "m 3"]) -> Int[Array, " n"]:
    """Return the index of each query's nearest target, by one `argmin` that GPUs and TPUs fuse."""
    return lax.argmin(compute_squared_distance(queries.T[:, :, None], targets.T[:, None]), 1, jnp.int32)
