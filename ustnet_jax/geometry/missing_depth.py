"""The placeholder points that a depth camera writes for pixels without a measurement."""

import numpy as np

from ustnet_jax.geometry.welding import find_unique_rows


def find_missing_depth(points: np.ndarray) -> np.ndarray:
    """Find the points that are not finite, and those at (0, 0, 0) if that is a placeholder.

    (0, 0, 0) is a placeholder if it occurs more often than any other point. So a cloud keeps a real point at
    the origin, also if it repeats all its points.

    Args:
        points: (N, 3) coordinates.

    Returns:
        (N,) bool, true for a placeholder.
    """
    is_finite = np.isfinite(points)
    is_missing = np.zeros(len(points), bool) if is_finite.all() else ~is_finite.all(axis=1)
    is_zero = (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)
    if is_zero.sum() < 2:
        return is_missing
    measured_points = points[~is_missing & ~is_zero]
    if len(measured_points) and is_zero.sum() > np.bincount(find_unique_rows(measured_points)[1]).max():
        return is_missing | is_zero
    return is_missing
