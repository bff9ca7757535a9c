"""Fitting a smooth warp of space that maps a reconstruction to its translation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.proximity import compute_gaussian_weights

FITTED_POINT_COUNT = 1536
# The kernel width and the number of centres of each bend, from coarse to fine.
BEND_LEVELS = ((0.5, 32), (0.25, 96), (0.12, 256), (0.06, 512))
RIDGE_PENALTY = 1e-3
ICP_ITERATION_COUNT = 3
CHUNK_SIZE = 20_000


class Bend(NamedTuple):
    """A displacement field: (K, 3) `coefficients` of kernels of one `width` at (K, 3) `centers`."""

    centers: np.ndarray
    width: float
    coefficients: np.ndarray


class Warp(NamedTuple):
    """A map of (N, 3) points: a per-axis `scale` and `shift`, plus the displacements of `bends`."""

    scale: np.ndarray
    shift: np.ndarray
    bends: tuple[Bend, ...] = ()

    def __call__(self, points: np.ndarray) -> np.ndarray:
        warped_points = points * self.scale + self.shift
        for start in range(0, len(points), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            for centers, width, coefficients in self.bends:
                warped_points[rows] += compute_gaussian_weights(points[rows], centers, width) @ coefficients
        return warped_points


def fit_warps(reconstruction: np.ndarray, translation: np.ndarray) -> Iterator[Warp]:
    """Fit warps from coarse to fine, by non-rigid ICP with ridge regression.

    Args:
        reconstruction: (N, 3) points to move.
        translation: (N, 3) targets. Both clouds share a prior, so their rows give the initial matches.

    Returns:
        An iterator of the per-axis stretch, and then of the warp after each of BEND_LEVELS.
    """
    sources = reconstruction[:FITTED_POINT_COUNT].astype(float)
    target_tree = KDTree(translation)
    targets = target_tree.data[:FITTED_POINT_COUNT]
    warp = Warp(*fit_scale_and_shift(sources, targets, np.ones(len(sources)), np.ones(3)))
    for _ in range(ICP_ITERATION_COUNT):
        rows, matches = _match_points(warp(sources), target_tree)
        warp = Warp(*fit_scale_and_shift(sources[rows], matches, np.ones(len(rows)), warp.scale))
    yield warp

    for width, center_count in BEND_LEVELS:
        centers = sources[:center_count]
        warped_points = warp(sources)
        basis = compute_gaussian_weights(sources, centers, width)
        coefficients = np.zeros_like(centers)
        for iteration in range(ICP_ITERATION_COUNT):
            if not warp.bends and iteration == 0:  # The first matches are the corresponding rows.
                rows = np.arange(len(sources))
                matches = targets
            else:
                rows, matches = _match_points(warped_points + basis @ coefficients, target_tree)
            displacement_sums = np.zeros_like(warped_points)
            np.add.at(displacement_sums, rows, matches - warped_points[rows])
            weighted_basis = basis * np.sqrt(np.bincount(rows, minlength=len(sources)))[:, None]
            regularizer = RIDGE_PENALTY * len(rows) * width * np.eye(len(centers))
            normal_matrix = weighted_basis.T @ weighted_basis + regularizer
            coefficients = np.linalg.solve(normal_matrix, basis.T @ displacement_sums)
        warp = warp._replace(bends=(*warp.bends, Bend(centers, width, coefficients)))
        yield warp


def fit_box_warp(reconstruction: np.ndarray, translation: np.ndarray) -> Warp:
    """Return the per-axis scale and shift that maps the bounding box of one (N, 3) cloud to the other's.

    Unlike ICP, it does not neglect thin members that have few points, such as the legs of a table.
    """
    source_min, source_max = np.percentile(reconstruction, (1, 99), axis=0)
    target_min, target_max = np.percentile(translation, (1, 99), axis=0)
    scale = (target_max - target_min + 0.01) / (source_max - source_min + 0.01)
    return Warp(scale, (target_min + target_max - scale * (source_min + source_max)) / 2)


def _match_points(points: np.ndarray, target_tree: KDTree) -> tuple[np.ndarray, np.ndarray]:
    """Find nearest neighbours in both directions. Return (M,) indices of `points`, and (M, 3) targets."""
    targets = target_tree.data[:FITTED_POINT_COUNT]
    rows = np.r_[np.arange(len(points)), KDTree(points).query(targets)[1]]
    return rows, np.vstack([target_tree.data[target_tree.query(points)[1]], targets])


def fit_scale_and_shift(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior_scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `targets = sources * scale + shift` on each axis, by regularised weighted least squares.

    Args:
        sources: (N, 3) points.
        targets: (N, 3) corresponding points.
        weights: (N,) weight of each pair.
        prior_scale: (3,), the scale of any axis along which `sources` has no variance.

    Returns:
        The (3,) scale, clipped to between 0.2 and 5, and the (3,) shift.
    """
    weights = weights / weights.sum()
    source_mean = weights @ sources
    target_mean = weights @ targets
    covariance = weights @ ((sources - source_mean) * (targets - target_mean))
    variance = weights @ (sources - source_mean) ** 2
    scale = ((covariance + 1e-4 * prior_scale) / (variance + 1e-4)).clip(0.2, 5)
    return scale, target_mean - source_mean * scale
