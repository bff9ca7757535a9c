"""The Mosaic kernel in JAX's GPU interpreter.

The interpreter's callbacks can deadlock with asynchronous dispatch, which can be disabled only before JAX
starts. So tests use it in a subprocess: `python -m tests.ops.interpreter CASE...` prints JSON.
"""

import functools
import json
import sys

import jax
import numpy as np
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from scipy.spatial.distance import cdist

from ustnet_jax.ops.block_search import TILE_SIZE
from ustnet_jax.ops.neighbors_mosaic import DEFAULT_PARAMETERS, KernelParameters, find_nearest_mosaic

SMALL_BLOCKS = KernelParameters(query_block_size=128, target_block_size=TILE_SIZE, max_split_count=2)


def find_nearest_interpreted(queries, targets, parameters=SMALL_BLOCKS):
    return find_nearest_mosaic(queries, targets, parameters, InterpretGPUParams())


def make_clouds(*shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=(*shape, 3)).astype(np.float32) for shape in shapes]


def search_one_pair(queries, targets, parameters=SMALL_BLOCKS):
    search = jax.jit(functools.partial(find_nearest_interpreted, parameters=parameters))
    return search(queries, targets), cdist(queries, targets).argmin(1)


def search_sizes(query_count, target_count, parameters=SMALL_BLOCKS):
    return search_one_pair(*make_clouds((query_count,), (target_count,)), parameters)


def search_with_ties():
    generator = np.random.default_rng(0)
    clouds = [
        generator.integers(3, size=(point_count, 3)) for point_count in (TILE_SIZE - 1, 3 * TILE_SIZE + 1)
    ]
    return search_one_pair(*(cloud.astype(np.float32) for cloud in clouds))


def search_far_from_origin():
    cloud = make_clouds((TILE_SIZE + 1,))[0] / 100 + 1000
    return search_one_pair(cloud, cloud)


def search_with_nan():
    queries, targets = make_clouds((3,), (TILE_SIZE + 1,))
    queries[0] = np.nan
    return search_one_pair(queries, targets)


def search_nested_batches():
    queries, targets = make_clouds((2, 5), (2, 9))
    search = jax.vmap(jax.vmap(find_nearest_interpreted, (None, 0)), (0, None))
    expected = [[cdist(first, second).argmin(1) for second in targets] for first in queries]
    return jax.jit(search)(queries, targets), expected


CASES = {
    "one_query": functools.partial(search_sizes, 1, 3),
    "one_target": functools.partial(search_sizes, 3, 1),
    "several_blocks_and_splits": functools.partial(search_sizes, 129, 3 * TILE_SIZE + 1),
    "ties": search_with_ties,
    "far_from_origin": search_far_from_origin,
    "nan": search_with_nan,
    "nested_batches": search_nested_batches,
    "paper_size": functools.partial(search_sizes, 2500, 700, DEFAULT_PARAMETERS),
}

if __name__ == "__main__":
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print(json.dumps({name: np.array(CASES[name]()).tolist() for name in sys.argv[1:]}))
