"""Estimating a shape's orientation: of its axis-aligned poses, the one that best matches its category."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.frames import Direction, build_upright_rotation, parse_direction
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS, DESCRIPTOR_POINT_COUNT, Category
from ustnet_jax.geometry.pose.heading import (
    Heading,
    build_heading_rotation,
    find_candidate_headings,
    refine_heading,
)
from ustnet_jax.geometry.pose.selection import Selection

# Factors on a pose's misfit. Most files are oriented correctly, so another pose must be clearly better.
IDENTITY_POSE_COST_FACTOR = 0.87
DEFAULT_UP_COST_FACTOR = 0.95
OBLIQUE_HEADING_COST_FACTOR = 1.03

_KEEPS_UP = AXIS_ROTATIONS[:, 1, 1] == 1
_KEEPS_OR_INVERTS_UP = AXIS_ROTATIONS[:, 1, 1] != 0
_KEEPS_FRONT = AXIS_ROTATIONS[:, 2, 2] == 1


class Pose(NamedTuple):
    """The rotation `axis_rotation @ build_heading_rotation(heading.angle) @ base_rotation`, and its scores.

    Attributes:
        cost: `misfit`, multiplied by the cost factors that apply.
        misfit: The rotated shape's distance from the category.
        base_rotation: (3, 3), which maps the candidate vertical axis to y.
        heading: The rotation about y that follows.
        axis_rotation: One of `AXIS_ROTATIONS`, (3, 3).
    """

    cost: float
    misfit: float
    base_rotation: np.ndarray
    heading: Heading
    axis_rotation: np.ndarray

    @property
    def rotation(self) -> np.ndarray:
        """The whole rotation, (3, 3)."""
        return self.axis_rotation @ build_heading_rotation(self.heading.angle) @ self.base_rotation


def find_rotation(
    selection: Selection,
    category: Category | None,
    up: Direction | None = None,
    front: Direction | None = None,
) -> np.ndarray:
    """Find the rotation, (3, 3), that makes an object y up and facing +z.

    Args:
        selection: The object.
        category: Example shapes. Without them, a direction that is None takes its default.
        up: The up direction, or None to search among the file's axes.
        front: The front direction, or None to search among all headings.

    Raises:
        UserError: `up` or `front` is invalid, or the two are parallel.
    """
    if category is None or (up is not None and front is not None):
        return _build_default_rotation(up, front)
    pose = find_best_pose(selection.points[:DESCRIPTOR_POINT_COUNT], category, up, front)
    return refine_pose(selection, pose, front)


def refine_pose(selection: Selection, pose: Pose, front: Direction | None) -> np.ndarray:
    """Return the rotation of `pose`, (3, 3), with its heading refined unless `front` is given."""
    angle = refine_heading(selection, pose.base_rotation, pose.heading) if front is None else 0.0
    return pose.axis_rotation @ build_heading_rotation(angle) @ pose.base_rotation + 0.0


def _build_default_rotation(up: Direction | None, front: Direction | None) -> np.ndarray:
    """Call `build_upright_rotation`. `up` defaults to y, or to z if `front` lies along y."""
    if up is None:
        is_front_along_y = front is not None and np.abs(parse_direction(front, "front")).argmax() == 1
        up = "z" if is_front_along_y else "y"
    return build_upright_rotation(up, front)


def find_best_pose(
    points: np.ndarray, category: Category, up: Direction | None = None, front: Direction | None = None
) -> Pose:
    """Search all vertical axes, candidate headings and axis rotations for the pose of lowest cost.

    Args:
        points: (N, 3) uniform samples of a shape, in random order.
        category: Example shapes.
        up: The up direction, if it is known.
        front: The front direction, if it is known.

    Returns:
        The best pose. Its heading is accurate to a degree or two.
    """
    return list_poses(points, category, up, front)[0]


def list_poses(
    points: np.ndarray,
    category: Category,
    up: Direction | None,
    front: Direction | None,
) -> list[Pose]:
    """Return the poses that `find_best_pose` compares, by ascending cost."""
    points = points - points.mean(0)
    if up is None and front is None:
        base_rotations = [build_upright_rotation(axis) for axis in "yzx"]
        is_allowed = _KEEPS_OR_INVERTS_UP
    else:
        base_rotations = [_build_default_rotation(up, front)]
        is_allowed = np.ones(len(AXIS_ROTATIONS), bool)
        if up is not None:
            is_allowed &= _KEEPS_UP
        if front is not None:
            is_allowed &= _KEEPS_FRONT

    poses = []
    for base_rotation in base_rotations:
        headings = (
            find_candidate_headings(points @ base_rotation.T) if front is None else [Heading(0.0, True)]
        )
        for heading in headings:
            misfits = category.compute_misfits(
                points @ (build_heading_rotation(heading.angle) @ base_rotation).T
            )
            costs = np.where(is_allowed, misfits, np.inf)
            if not heading.is_axis_aligned:
                costs *= OBLIQUE_HEADING_COST_FACTOR
            if base_rotation is base_rotations[0]:
                costs[_KEEPS_UP] *= DEFAULT_UP_COST_FACTOR
                if heading.is_axis_aligned:
                    costs[0] *= IDENTITY_POSE_COST_FACTOR
            poses += [
                Pose(costs[index], misfits[index], base_rotation, heading, AXIS_ROTATIONS[index])
                for index in np.flatnonzero(is_allowed)
            ]
    return sorted(poses, key=lambda pose: pose.cost)


def compute_best_misfit(points: np.ndarray, category: Category) -> float:
    """Return the misfit of a shape in its best pose, from uniform samples, (N, 3), in random order."""
    return find_best_pose(points[:DESCRIPTOR_POINT_COUNT], category).misfit
