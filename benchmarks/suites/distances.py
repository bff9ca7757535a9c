"""The exact one-sided distance that evaluation reports, for one pair of large clouds."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import kd_tree
from benchmarks.inputs import make_random_clouds
from benchmarks.workload import Implementation, Machine, Workload, make_run_function
from ustnet_jax.geometry.distances import compute_one_sided_distances

POINT_COUNTS = (10_000, 100_000, 1_000_000)


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and SciPy's k-d tree for each of POINT_COUNTS."""
    for point_count in POINT_COUNTS:
        for name, function in (("ours", compute_one_sided_distances), ("kdtree", _compute_kd_tree_distances)):
            build = partial(_build_workload, function, point_count)
            yield Implementation(f"distances/{point_count}", name, build, is_output_checked=True)


def _build_workload(
    compute_distances: Callable[[np.ndarray, np.ndarray], np.ndarray], point_count: int
) -> Workload:
    sources, targets = np.split(make_random_clouds(2, point_count), 2)
    return Workload(make_run_function(lambda: float(compute_distances(sources, targets)[0])))


def _compute_kd_tree_distances(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.array([distances.mean() for distances, _ in kd_tree.find_nearest(sources, targets)])
