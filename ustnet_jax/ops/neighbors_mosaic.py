"""Brute-force nearest-neighbour search on NVIDIA GPUs, as a Pallas Mosaic GPU kernel.

Each thread keeps a few queries in registers and reads the targets as scalars, which its whole warp shares.
The kernel therefore needs no shared memory, no reduction across threads and no instruction that a T4 lacks.
A batch has too few queries to fill a GPU, so the targets are also split among programs.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu
from jaxtyping import Array, Float, Int

from ustnet_jax.ops.block_search import TILE_SIZE, Neighbors, pad_points, search_blocks, select_nearer
from ustnet_jax.ops.splitting import shard_map_batch


class KernelParameters(NamedTuple):
    """How the work is divided among programs of 128 threads."""

    query_block_size: int = 512  # A multiple of 128.
    target_block_size: int = 128  # A multiple of TILE_SIZE, at most MAX_BLOCK_SIZE.
    max_split_count: int = 32  # Bounds the partial results, so that memory stays linear in the queries.


DEFAULT_PARAMETERS = KernelParameters()


def find_nearest_mosaic(
    queries: Float[Array, "n 3"],
    targets: Float[Array, "m 3"],
    parameters: KernelParameters = DEFAULT_PARAMETERS,
    interpret: Any = None,
) -> Int[Array, " n"]:
    """Find the index of each query's nearest target. Under `jax.vmap`, the whole batch is one launch.

    Args:
        queries: float32 points.
        targets: float32 points.
        parameters: the block sizes.
        interpret: the parameters of Mosaic's interpreter, to run on a CPU.
    """

    @custom_vmap
    def search_batch(*clouds: Array) -> Array:
        # The compiler cannot partition a kernel, so each device launches it on its own rows.
        return shard_map_batch(
            lambda local_clouds: _launch_kernel(*local_clouds, parameters, interpret), clouds
        )

    @search_batch.def_vmap
    def merge_batch_axes(axis_size: int, is_batched: list[bool], *clouds: Array) -> tuple[Array, bool]:
        batches = [
            cloud if is_cloud_batched else lax.broadcast(cloud, (axis_size,))
            for cloud, is_cloud_batched in zip(clouds, is_batched, strict=True)
        ]
        indices = search_batch(*(lax.collapse(batch, 0, 2) for batch in batches))
        return indices.reshape(batches[0].shape[:-1]), True

    return search_batch(queries[None], targets[None])[0]


def _launch_kernel(
    queries: Float[Array, "batch n 3"],
    targets: Float[Array, "batch m 3"],
    parameters: KernelParameters,
    interpret: Any,
) -> Int[Array, "batch n"]:
    batch_size, query_count, _ = queries.shape
    target_count = targets.shape[1]
    query_block_size, target_block_size, max_split_count = parameters
    query_block_count = pl.cdiv(query_count, query_block_size)
    blocks_per_split = pl.cdiv(target_count, target_block_size * max_split_count)
    split_size = blocks_per_split * target_block_size
    split_count = pl.cdiv(target_count, split_size)

    def search_split(queries_ref: Any, targets_ref: Any, distance_bits_ref: Any, indices_ref: Any) -> None:
        # The grid has one axis, because CUDA limits the other two to 65,535 programs.
        program_index = lax.axis_index("program")
        query_block_index = lax.rem(program_index, jnp.int32(query_block_count))
        batch_split_index = lax.div(program_index, jnp.int32(query_block_count))
        split_index = lax.rem(batch_split_index, jnp.int32(split_count))
        batch_index = lax.div(batch_split_index, jnp.int32(split_count))
        rows = pl.ds(query_block_index * query_block_size, query_block_size)
        nearest_neighbors = search_blocks(
            coordinates=[queries_ref[batch_index, axis, rows] for axis in range(3)],
            load_tile=lambda start: targets_ref.at[batch_index, pl.ds(start, TILE_SIZE)],
            start_index=split_index * split_size,
            block_count=blocks_per_split,
            block_size=target_block_size,
        )
        distance_bits_ref[split_index, batch_index, rows] = nearest_neighbors.distance_bits
        indices_ref[split_index, batch_index, rows] = nearest_neighbors.indices

    padded_query_count = query_block_count * query_block_size
    partial_result = jax.ShapeDtypeStruct((split_count, batch_size, padded_query_count), jnp.int32)
    kernel = mosaic_gpu.kernel(
        search_split,
        out_type=(partial_result, partial_result),
        grid=(batch_size * split_count * query_block_count,),
        grid_names=("program",),
        interpret=interpret,
    )
    distance_bits, indices = kernel(
        pad_points(queries, padded_query_count).mT, pad_points(targets, split_count * split_size)
    )
    # Unrolled, so that XLA fuses the merge into the gather that follows.
    nearest_neighbors = functools.reduce(select_nearer, map(Neighbors, distance_bits, indices))
    return jnp.minimum(nearest_neighbors.indices[:, :query_count], target_count - 1)
