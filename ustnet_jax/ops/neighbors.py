"""Nearest neighbours without an N x M array.

Every path subtracts coordinates. A matrix product would be faster, but it cancels far from the origin,
and GPUs and TPUs round its inputs.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ustnet_jax.ops.block_search import MAX_BLOCK_SIZE, TILE_SIZE, pad_points, search_blocks
from ustnet_jax.ops.gpu_search import GpuSearch, get_gpu_search, load_search_function
from ustnet_jax.ops.pairwise import find_nearest_fused

# The kernel pads both clouds to whole blocks, so XLA searches smaller ones.
MIN_KERNEL_POINT_COUNT = 256


def find_nearest_tiled(queries: Float[Array, "n 3"], targets: Float[Array, "m 3"]) -> Int[Array, " n"]:
    """Implement `find_nearest` for a CPU, where XLA vectorises `search_blocks` but not `argmin`."""
    block_count = math.ceil(len(targets) / MAX_BLOCK_SIZE)
    block_size = math.ceil(len(targets) / (block_count * TILE_SIZE)) * TILE_SIZE
    # A flat array has one layout, so XLA cannot put a transposition inside the loop.
    flat_targets = pad_points(targets, block_count * block_size).ravel()

    def load_tile(start: Array) -> Array:
        tile = lax.dynamic_slice_in_dim(flat_targets, 3 * start, 3 * TILE_SIZE, allow_negative_indices=False)
        return tile.reshape(TILE_SIZE, 3)

    indices = search_blocks(list(queries.T), load_tile, 0, block_count, block_size).indices
    return jnp.minimum(indices, len(targets) - 1)


@jax.jit
def find_nearest(queries: Float[Array, "n 3"], targets: Float[Array, "m 3"]) -> Int[Array, " n"]:
    """Find nearest neighbours by brute force in float32, with the implementation that suits the platform.

    Args:
        queries: the points whose neighbours to find.
        targets: the points to search.

    Returns:
        The index of each query's nearest target. Of equally near targets, the first is chosen.
    """
    clouds = (lax.stop_gradient(cloud).astype(jnp.float32) for cloud in (queries, targets))
    implementations = {"cpu": find_nearest_tiled, "default": find_nearest_fused}
    if min(len(queries), len(targets)) >= MIN_KERNEL_POINT_COUNT and get_gpu_search() == GpuSearch.MOSAIC:
        implementations["cuda"] = load_search_function(GpuSearch.MOSAIC)
    return lax.platform_dependent(*clouds, **implementations)
