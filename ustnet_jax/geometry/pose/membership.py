"""Whether a shape belongs to a category: nearest-neighbour novelty detection on its occupancy grid."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.pose.category import (
    AXIS_ROTATIONS,
    GRID_SIZE,
    PROPORTION_WEIGHT,
    Category,
    average_nearest,
    compute_descriptor,
    rotate_descriptors,
)

# These were calibrated on real chairs, tables and animals; docs/orientation.md gives the error rates.
ASPECT_WEIGHT = 2.5  # The grid fills the bounding box, so alone it cannot tell a narrow horse from a chair.
TILTED_POSE_FACTOR = 1.13  # A table on its side resembles a chair, and most files are y up.
TIED_POSE_RATIO = 1.02
MIN_DISTANCE_LIMIT = 1.1
SPREAD_QUANTILE = 0.9
SPREAD_FACTOR = 1.4
MIN_UPRIGHT_COSINE = 0.9
CLEARLY_BETTER_RATIO = 0.85


class Membership(NamedTuple):
    """How well a shape matches a category.

    Attributes:
        distance: its distance to the category, in the best of the 24 axis-aligned poses.
        limit: the largest distance of a member.
        is_wrong_up: whether a pose with another up axis matches clearly better than the given pose.
        is_wrong_front: whether the given up axis is best, but another heading matches clearly better.
    """

    distance: float
    limit: float
    is_wrong_up: bool
    is_wrong_front: bool

    @property
    def is_member(self) -> bool:
        """Whether `distance` is within `limit`."""
        return self.distance <= self.limit


def measure_membership(category: Category, points: np.ndarray, file_y_axis: np.ndarray) -> Membership:
    """Compare a shape with the examples of a category.

    The distance has two terms, each a mean over the nearest examples: that of the occupancy descriptor in
    the best pose, and that of the sorted log extents of the bounding box, which do not depend on the pose.

    Args:
        category: the training shapes' descriptors.
        points: (N, 3) surface samples in random order, in the pose that the model will use.
        file_y_axis: (3,) the direction of the file's +y axis in that pose.

    Returns:
        The distance, its limit, and whether the pose seems wrong.
    """
    descriptor = compute_descriptor(points)
    pose_distances = average_nearest(category.compute_distances(rotate_descriptors(descriptor)))
    grid_distance = _select_grid_distance(pose_distances, file_y_axis)
    aspect_differences = _get_sorted_log_extents(category.examples) - _get_sorted_log_extents(descriptor)
    aspect_distance = average_nearest(np.linalg.norm(aspect_differences, axis=1))
    distance = float(np.hypot(grid_distance, ASPECT_WEIGHT * aspect_distance))
    limit = compute_distance_limit(category)

    best_pose = pose_distances.argmin()
    is_wrong_pose = distance <= limit and pose_distances[best_pose] < CLEARLY_BETTER_RATIO * pose_distances[0]
    keeps_up_axis = AXIS_ROTATIONS[best_pose, 1, 1] == 1
    return Membership(
        distance, limit, bool(is_wrong_pose and not keeps_up_axis), bool(is_wrong_pose and keeps_up_axis)
    )


def compute_distance_limit(category: Category) -> float:
    """Return the largest distance of a member, which grows with the examples' leave-one-out distances.

    A small or varied training set covers its category sparsely, so its limit is higher.
    """
    distances = category.compute_distances(category.examples)
    np.fill_diagonal(distances, np.inf)
    leave_one_out = average_nearest(distances)
    distance_quantile = np.quantile(leave_one_out, SPREAD_QUANTILE, method="higher")
    return max(MIN_DISTANCE_LIMIT, SPREAD_FACTOR * float(distance_quantile))


def _select_grid_distance(pose_distances: np.ndarray, file_y_axis: np.ndarray) -> float:
    """Return the minimum of (24,) `pose_distances`, penalising tilted poses if the up axis is ambiguous.

    A member that is saved z up has one best up axis. A table matches chairs equally well on either side.
    """
    up_axes = AXIS_ROTATIONS[:, 1]
    has_other_up = (up_axes != up_axes[pose_distances.argmin()]).any(axis=1)
    if pose_distances[has_other_up].min() > TIED_POSE_RATIO * pose_distances.min():
        return pose_distances.min()
    is_y_up = up_axes @ file_y_axis > MIN_UPRIGHT_COSINE
    return np.min(pose_distances * np.where(is_y_up, 1, TILTED_POSE_FACTOR))


def _get_sorted_log_extents(descriptors: np.ndarray) -> np.ndarray:
    """From (..., features) descriptors to (..., 3) logarithms of the box's extents over its diagonal."""
    return np.sort(descriptors[..., GRID_SIZE**3 :], axis=-1) / PROPORTION_WEIGHT
