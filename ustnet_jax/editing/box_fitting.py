"""Triangles for a part that is known only as points: a few oriented boxes."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ustnet_jax.editing.surface import list_reflections
from ustnet_jax.geometry.shape import Shape, join_shapes
from ustnet_jax.geometry.sweeps import SQUARE_SECTION, loft_sections

ROLL_ROTATIONS = Rotation.from_rotvec(np.outer(np.arange(6) * np.pi / 12, [1, 0, 0])).as_matrix()
CUBE_SURFACE_POINTS = np.array(list(itertools.product(*[np.linspace(-1, 1, 5)] * 3)))
CUBE_SURFACE_POINTS = CUBE_SURFACE_POINTS[np.abs(CUBE_SURFACE_POINTS).max(1) == 1]
MAX_POINT_COUNT = 600
MAX_BOX_COUNT = 7
POINTS_PER_BOX = 40  # Each box after the first needs this many points.
MIN_CLUSTER_SIZE = 4
ERROR_PER_BOX = 0.03  # The penalty for each box, in units of the point spacing.
AXIS_ALIGNED_VOLUME_FACTOR = 0.75  # A rotated box is chosen only if its relative volume is below this.


class _OrientedBox(NamedTuple):
    """A box with a (3,) `center`, (3,) `half_sizes`, and its axes in the rows of a (3, 3) `rotation`."""

    center: np.ndarray
    rotation: np.ndarray
    half_sizes: np.ndarray


def fit_boxes(points: np.ndarray, axes: tuple[int, ...], spacing: float) -> tuple[Shape, float]:
    """Mesh a point cloud as an oriented box per component of the best Gaussian mixture of 1 to 7.

    Args:
        points: (N, 3) samples of a part.
        axes: the mirror axes, along which the boxes are reflected.
        spacing: the typical distance between samples.

    Returns:
        The mesh, and its fitting error in units of `spacing`.
    """
    from sklearn.mixture import GaussianMixture  # Slow to import, and most edits do without it.

    points = np.where(np.isin(range(3), axes), np.abs(points), points)[:MAX_POINT_COUNT]
    tree = KDTree(points)
    best_error = np.inf
    best_boxes: list[_OrientedBox] = []
    max_box_count = min(MAX_BOX_COUNT, 1 + len(points) // POINTS_PER_BOX)
    for box_count in range(1, max_box_count + 1):
        with warnings.catch_warnings(action="ignore"):  # The mixture need not converge.
            mixture = GaussianMixture(
                box_count, reg_covar=(0.1 * spacing) ** 2, init_params="k-means++", random_state=0
            )
            labels = mixture.fit_predict(points)
        large_clusters = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER_SIZE)
        boxes = [_fit_box(points[labels == label], spacing) for label in large_clusters]
        error = _compute_fit_error(boxes, tree) / spacing + ERROR_PER_BOX * box_count
        if error < best_error:
            best_error = error
            best_boxes = boxes

    meshes = []
    unit_rings = np.array([np.insert(SQUARE_SECTION, 0, end, axis=1) for end in (-1, 1)])
    for (center, rotation, half_sizes), signs in itertools.product(best_boxes, list_reflections(axes)):
        # Extend the longest axis, so that adjacent boxes overlap.
        half_sizes = half_sizes + 0.4 * spacing * (half_sizes == half_sizes.max())
        meshes.append(loft_sections((center + unit_rings * half_sizes @ rotation) * signs))
    return join_shapes(meshes), float(best_error)


def _compute_fit_error(boxes: list[_OrientedBox], tree: KDTree) -> float:
    """Return twice the mean distance from the points of `tree` to the boxes, plus the reverse distance."""
    distances_to_boxes = [
        np.abs((np.abs((tree.data - box.center) @ box.rotation.T) - box.half_sizes).max(1)) for box in boxes
    ]
    box_samples = [box.center + CUBE_SURFACE_POINTS * box.half_sizes @ box.rotation for box in boxes]
    distances_to_points, _ = tree.query(np.concatenate(box_samples))
    return 2 * np.min(distances_to_boxes, axis=0).mean() + distances_to_points.mean()


def _fit_box(points: np.ndarray, spacing: float) -> _OrientedBox:
    """Return the smallest box around (N, 3) `points` that is axis-aligned or follows their principal axis."""
    principal_axes = np.linalg.svd(points - points.mean(0), full_matrices=False)[2]
    rotations = np.r_[np.eye(3)[None], ROLL_ROTATIONS @ principal_axes]
    low, high = np.percentile(points @ rotations.swapaxes(1, 2), (2, 98), axis=1)
    sizes = np.maximum(high - low, 0.5 * spacing)
    volumes = sizes.prod(1)
    volumes[0] *= AXIS_ALIGNED_VOLUME_FACTOR
    index = volumes.argmin()
    return _OrientedBox((low + high)[index] / 2 @ rotations[index], rotations[index], sizes[index] / 2)
