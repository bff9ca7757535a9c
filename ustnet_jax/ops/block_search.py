"""The brute-force nearest-neighbour scan that the CPU path and the GPU kernel share.

All queries are compared with one target at a time, so every operation is elementwise over the queries.
Non-negative floats order as their bit patterns do. The scan therefore stores a target's index within its
block in the low bits of the squared distance, and one integer minimum replaces an argmin. Two targets count
as tied if their squared distances differ by less than 2^-14 of their value, and the first one wins.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ustnet_jax.ops.pairwise import compute_squared_distance

TILE_SIZE = 16  # Targets in one unrolled loop iteration.
MAX_BLOCK_SIZE = 512
INDEX_MASK = MAX_BLOCK_SIZE - 1
MAX_INT32 = 2**31 - 1


class Neighbors(NamedTuple):
    """The nearest target found so far for each query."""

    distance_bits: Int[Array, " queries"]  # The squared distance's bit pattern, without INDEX_MASK's bits.
    indices: Int[Array, " queries"]


def search_blocks(
    coordinates: Sequence[Float[Array, " queries"]],
    load_tile: Callable[[Array], Any],
    start_index: Array | int,
    block_count: int,
    block_size: int,
) -> Neighbors:
    """Find each query's nearest target among `block_count * block_size` consecutive targets.

    Args:
        coordinates: the x, y and z of the queries, in float32.
        load_tile: maps a target's index to the (TILE_SIZE, 3) array or Pallas reference that starts there.
        start_index: the index of the first target.
        block_count: the number of blocks.
        block_size: a multiple of TILE_SIZE, at most MAX_BLOCK_SIZE.
    """
    # Derived from the queries, so that Mosaic gives the loop carries their register layout. It is a bitcast
    # because a float-to-int conversion emits an instruction that a T4 lacks.
    zeros = lax.bitcast_convert_type(coordinates[0], jnp.int32) & 0
    max_keys = zeros | MAX_INT32

    def search_block(block_index: Array, nearest: Neighbors) -> Neighbors:
        block_start = start_index + block_index * block_size

        def search_tile(tile_index: Array, minimum: Array) -> Array:
            tile_start = tile_index * TILE_SIZE
            tile = load_tile(block_start + tile_start)
            for offset in range(TILE_SIZE):
                distance = compute_squared_distance(coordinates, [tile[offset, axis] for axis in range(3)])
                distance_bits = lax.bitcast_convert_type(distance, jnp.int32) & ~INDEX_MASK
                minimum = jnp.minimum(minimum, distance_bits | (tile_start + offset))
            return minimum

        minimum = lax.fori_loop(jnp.int32(0), jnp.int32(block_size // TILE_SIZE), search_tile, max_keys)
        return select_nearer(nearest, Neighbors(minimum & ~INDEX_MASK, block_start + (minimum & INDEX_MASK)))

    return lax.fori_loop(jnp.int32(0), jnp.int32(block_count), search_block, Neighbors(max_keys, zeros))


def select_nearer(first: Neighbors, second: Neighbors) -> Neighbors:
    """Merge two results elementwise. A tie goes to `first`."""
    second_is_nearer = second.distance_bits < first.distance_bits
    return Neighbors(
        jnp.minimum(first.distance_bits, second.distance_bits),
        jnp.where(second_is_nearer, second.indices, first.indices),
    )


def pad_points(points: Float[Array, "*batch points 3"], point_count: int) -> Float[Array, "*batch padded 3"]:
    """Extend each cloud to `point_count` points by repeating its last one."""
    *batch_shape, unpadded_count, _ = points.shape
    padding = jnp.broadcast_to(points[..., -1:, :], (*batch_shape, point_count - unpadded_count, 3))
    return jnp.concatenate([points, padding], axis=-2)
