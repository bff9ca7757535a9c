"""Nearest-neighbour search with SciPy's k-d tree, the usual method on a CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial import KDTree

WORKER_COUNT = 2

# For each cloud of a batch: the distances (N,) and the target indices (N,).
SearchResults = list[tuple[np.ndarray, np.ndarray]]


def find_nearest(queries: np.ndarray, targets: np.ndarray) -> SearchResults:
    """Search `targets` (B, M, 3) for `queries` (B, N, 3), one cloud at a time, with parallel queries."""
    return [
        KDTree(target_cloud).query(query_cloud, workers=WORKER_COUNT)
        for query_cloud, target_cloud in zip(queries, targets, strict=True)
    ]


def find_nearest_pooled(queries: np.ndarray, targets: np.ndarray) -> SearchResults:
    """Like `find_nearest`, but each thread builds and searches its own unbalanced trees, which is faster."""

    def search_cloud(query_cloud: np.ndarray, target_cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return KDTree(target_cloud, balanced_tree=False).query(query_cloud)

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        return list(pool.map(search_cloud, queries, targets))
