"""Exact Chamfer distances between pairs of clouds, for every metric that is reported."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial import KDTree


def compute_one_sided_distances(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Compute the mean Euclidean (not squared) distance from a source point to its nearest target point.

    Args:
        sources: (B, N, 3) clouds.
        targets: (B, M, 3) clouds, one for each source.

    Returns:
        (B,) distances.
    """
    worker_count = -1 if len(sources) == 1 else 1  # With several pairs, the pool provides the parallelism.

    def measure_pair(source: np.ndarray, target: np.ndarray) -> float:
        return KDTree(target, balanced_tree=False).query(source, workers=worker_count)[0].mean()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.array(list(pool.map(measure_pair, sources, targets)))


def compute_two_sided_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean of both one-sided distances, (B,), between clouds (B, N, 3) and (B, M, 3)."""
    return (compute_one_sided_distances(first, second) + compute_one_sided_distances(second, first)) / 2
