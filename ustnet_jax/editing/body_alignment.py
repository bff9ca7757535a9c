"""Finding the orientation in which a shape best matches a single upright example."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import Box, align_grids, compute_density, compute_occupancy
from ustnet_jax.geometry.frames import Direction
from ustnet_jax.geometry.pose.category import DESCRIPTOR_POINT_COUNT, Category
from ustnet_jax.geometry.pose.heading import build_heading_rotation, find_candidate_headings, refine_heading
from ustnet_jax.geometry.pose.orientation import find_rotation, list_poses, refine_pose
from ustnet_jax.geometry.pose.selection import Selection

COMPARED_POSE_COUNT = 16
MIN_DIFFERENCE = 0.02  # Smaller dissimilarities and misfits are sampling noise.
# Most files are oriented like their example, so another pose must be clearly better.
DEFAULT_UP_COST_FACTOR = 0.8
DEFAULT_FRONT_COST_FACTOR = 0.7
AMBIGUOUS_COST_RATIO = 1.25
MIN_SAME_AXIS_COSINE = 0.98


class Orientation(NamedTuple):
    """A `rotation`, (3, 3), and whether it changes the up axis although another is nearly as plausible."""

    rotation: np.ndarray
    is_ambiguous: bool


def find_example_rotation(selection: Selection, up: Direction | None, front: Direction | None) -> np.ndarray:
    """Return the rotation, (3, 3), for an example's `up` and `front`, which default to y and +z.

    If `front` is None, an example that stands obliquely is also turned to align with the axes.
    """
    rotation = find_rotation(selection, None, up, front)
    if front is not None:
        return rotation
    headings = find_candidate_headings(selection.points[:DESCRIPTOR_POINT_COUNT] @ rotation.T)
    if any(heading.is_axis_aligned for heading in headings):
        return rotation
    return build_heading_rotation(refine_heading(selection, rotation, headings[0])) @ rotation


def find_orientation(
    selection: Selection, example: Surface, up: Direction | None, front: Direction | None
) -> Orientation:
    """Find the rotation that turns an object like `example`.

    One example is too little for the coarse descriptor alone. So it only proposes poses, which are then
    compared by the difference that remains after dynamic time warping.

    Args:
        selection: The object.
        example: An upright shape of the same kind.
        up: The object's up direction, or None to search for it.
        front: Its front direction, or None to search for it.

    Raises:
        UserError: `up` or `front` is invalid, or the two are parallel.
    """
    default_rotation = find_rotation(selection, None, up, front)
    if up is not None and front is not None:
        return Orientation(default_rotation, False)
    category = Category.from_clouds(example.points[None])
    points = selection.points[:DESCRIPTOR_POINT_COUNT]
    poses = list_poses(points, category, up, front)[:COMPARED_POSE_COUNT]
    clouds = [selection.points @ pose.rotation.T for pose in poses]
    grids = np.array([compute_occupancy(Box.from_points(cloud).to_cells(cloud)) for cloud in clouds])
    stiffness = Settings().alignment_stiffness
    dissimilarities = align_grids(compute_density(example.occupancy), compute_density(grids), stiffness)[1]
    rotations = np.array([pose.rotation for pose in poses])
    keeps_up = rotations[:, 1] @ default_rotation[1] > MIN_SAME_AXIS_COSINE
    keeps_front = rotations[:, 2] @ default_rotation[2] > MIN_SAME_AXIS_COSINE
    is_axis_aligned = np.array([pose.heading.is_axis_aligned for pose in poses])
    costs = (MIN_DIFFERENCE + dissimilarities) * [MIN_DIFFERENCE + pose.misfit for pose in poses]
    costs[keeps_up] *= DEFAULT_UP_COST_FACTOR
    costs[keeps_up & keeps_front & is_axis_aligned] *= DEFAULT_FRONT_COST_FACTOR
    best_index = int(costs.argmin())
    has_other_up = rotations[:, 1] @ rotations[best_index, 1] < MIN_SAME_AXIS_COSINE
    is_ambiguous = (
        not keeps_up[best_index] and (costs[has_other_up] < AMBIGUOUS_COST_RATIO * costs[best_index]).any()
    )
    return Orientation(refine_pose(selection, poses[best_index], front), bool(is_ambiguous))
