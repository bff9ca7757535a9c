"""Nearest-neighbour distances, clustering and subsampling of point clouds."""

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.welding import deduplicate_points, group_points_by_cell, label_connected_components

_SPACING_NEIGHBOR_RANK = 8
_SPACING_QUERY_COUNT = 500


def compute_nearest_distances(
    targets: np.ndarray, points: np.ndarray, max_distance: float = np.inf
) -> np.ndarray:
    """Return the distance, (N,), from each of `points` to the nearest of `targets`.

    It is inf if there is no target within `max_distance`.
    """
    return KDTree(targets, balanced_tree=False).query(points, distance_upper_bound=max_distance)[0]


def estimate_point_spacing(points: np.ndarray) -> float:
    """Return the median distance to the eighth nearest neighbour in (N, 3). Duplicates count once."""
    points = deduplicate_points(points)
    rank = min(_SPACING_NEIGHBOR_RANK + 1, len(points))  # The nearest point is the query itself.
    distances = KDTree(points, balanced_tree=False).query(points[:_SPACING_QUERY_COUNT], [rank])[0]
    return float(np.median(distances))


def cluster_points(points: np.ndarray, max_gap: float) -> np.ndarray:
    """Label `points`, (N, 3), by single-linkage clustering. Clusters are more than about `max_gap` apart."""
    # Keep one point for each small cell, so that a dense cloud does not list millions of pairs.
    representatives, cell_indices = group_points_by_cell(points - points.min(0, initial=np.inf), max_gap / 3)
    pairs = KDTree(points[representatives]).query_pairs(max_gap, output_type="ndarray")
    return label_connected_components(pairs, len(representatives))[cell_indices]


def compute_gaussian_weights(points: np.ndarray, centers: np.ndarray, width: float) -> np.ndarray:
    """Evaluate unnormalised Gaussian kernels.

    Args:
        points: (N, 3) normalised positions. Far from the origin, the expanded square loses precision.
        centers: (K, 3) normalised positions.
        width: The standard deviation.

    Returns:
        (N, K) weights.
    """
    squared_distances = (points**2).sum(1)[:, None] + (centers**2).sum(1) - 2 * points @ centers.T
    return np.exp(squared_distances / (-2 * width**2))


def sample_farthest_points(
    points: np.ndarray, sample_count: int, min_distance: float = -np.inf
) -> tuple[np.ndarray, float]:
    """Run farthest-point sampling, starting at index 0.

    Args:
        points: (N, D) positions.
        sample_count: The maximum number of points to select.
        min_distance: Sampling stops early once every point is within this distance of a selected one.

    Returns:
        The selected indices, and the largest distance from any point to the selected ones.
    """
    selected_indices = [0]
    distances = np.full(len(points), np.inf)
    while True:
        distances = np.minimum(distances, np.linalg.norm(points - points[selected_indices[-1]], axis=1))
        if len(selected_indices) == sample_count or distances.max() <= min_distance:
            return np.array(selected_indices), float(distances.max())
        selected_indices.append(int(distances.argmax()))


def compute_bounding_ball(points: np.ndarray) -> np.ndarray:
    """Return the centre and the radius, (4,), of a ball that contains (N, 3) `points`."""
    center = (points.min(0) + points.max(0)) / 2
    return np.r_[center, np.linalg.norm(points - center, axis=1).max()]
