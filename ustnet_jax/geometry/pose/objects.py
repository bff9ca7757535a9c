"""Separating the objects in a file from each other, and from collision meshes, floors, walls and outliers.

Geometric tests propose what to exclude. It is excluded only if the whole scene has a high misfit to the
category and the remainder a clearly lower one, so that a table's top is not mistaken for a floor.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces
from ustnet_jax.geometry.missing_depth import find_missing_depth
from ustnet_jax.geometry.pose.selection import Selection, compute_bounding_box
from ustnet_jax.geometry.pose.surroundings import find_background_layers
from ustnet_jax.geometry.proximity import cluster_points, compute_nearest_distances, estimate_point_spacing
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_connected_components

# Distances, as fractions of the diagonal.
CONTACT_DISTANCE = 0.015
MAX_ATTACHMENT_DISTANCE = 0.12

# In a cloud, this many nearest neighbours are linked across a gap that is this many times the usual one.
WIRE_NEIGHBOR_COUNT = 9
WIRE_GAP_FACTOR = 2.0
MIN_OBJECT_AREA_FRACTION = 0.03
MIN_CONTAINED_FRACTION = 0.6
BACKGROUND_SIZE_RATIO = 2.0  # A layer that makes the scene this many times larger is always background.
MAX_LAYER_COUNT = 4
MAX_OBJECT_COUNT = 32

# Misfits: half of all real chairs have under 0.5 and nine in ten under 0.7; a table has about 0.9 among them.
MAX_TYPICAL_MISFIT = 0.66
MAX_OBJECT_MISFIT = 0.8
MAX_MISFIT_WITHOUT_LAYER = 1.0
# The largest ratio of the misfit after a step to the misfit before it, at which the step is accepted.
LAYER_REMOVAL_MISFIT_RATIO = 0.85
SPLIT_MISFIT_RATIO = 0.95
MERGE_MISFIT_RATIO = 1.1
SECOND_OBJECT_MISFIT_RATIO = 1.25  # Relative to the best object.

# Maps (N, 3) samples to their misfit to the category, in their best pose.
MisfitFunction = Callable[[np.ndarray], float]


def find_objects(shape: Shape, compute_misfit: MisfitFunction | None) -> list[Selection]:
    """Split a shape into its objects, without the background.

    Args:
        shape: The contents of a file.
        compute_misfit: Scores a candidate object. Without it, there is one object, and only named collision
            meshes, lower levels of detail and outliers are excluded.

    Returns:
        At least one object, largest first.
    """
    scene = Selection(shape)
    is_ignored = find_auxiliary_faces(shape) if shape.is_mesh else find_missing_depth(shape.vertices)
    scene = scene.exclude(is_ignored) or scene
    if not scene.size:
        return [scene]
    objects = _split_scene(scene, compute_misfit)
    if compute_misfit:
        objects = _remove_background(scene, objects, compute_misfit)
    return sorted(objects, key=lambda selection: -selection.size)


def _remove_background(
    scene: Selection, best_objects: list[Selection], compute_misfit: MisfitFunction
) -> list[Selection]:
    """Remove floors and walls one at a time, and return the objects of the step with the best misfit."""
    best_misfit = min(compute_misfit(selection.points) for selection in best_objects)
    if best_misfit <= MAX_TYPICAL_MISFIT:
        return best_objects
    for _ in range(MAX_LAYER_COUNT):
        remainder = next(filter(None, map(scene.exclude, find_background_layers(scene))), None)
        if remainder is None:
            break
        objects = _split_scene(remainder, compute_misfit)
        misfit = min(compute_misfit(selection.points) for selection in objects)
        is_better = misfit < min(LAYER_REMOVAL_MISFIT_RATIO * best_misfit, MAX_MISFIT_WITHOUT_LAYER)
        if is_better or scene.size > BACKGROUND_SIZE_RATIO * remainder.size:
            best_objects = objects
            best_misfit = misfit
        if misfit < MAX_TYPICAL_MISFIT:
            break
        scene = remainder
    return best_objects


def _split_scene(scene: Selection, compute_misfit: MisfitFunction | None) -> list[Selection]:
    """Return the scene without its outliers, or its large clusters if they have a lower misfit separately."""
    points = scene.points.clip(*scene.clip_bounds)
    max_gap = max(CONTACT_DISTANCE * scene.size, 1.5 * estimate_point_spacing(points))
    is_one_cluster = not cluster_points(points, max_gap).any()
    if is_one_cluster and np.abs(compute_bounding_box(points) - scene.box).max() < max_gap:
        return [scene]

    labels = _assign_groups_to_objects(scene, _group_elements(scene, max_gap))
    combined_selection = scene.exclude(labels < 0) or scene
    candidates = [
        selection for label in np.unique(labels[labels >= 0]) if (selection := scene.exclude(labels != label))
    ]
    if compute_misfit is None or len(candidates) < 2:
        return [combined_selection]
    misfits = [compute_misfit(candidate.points) for candidate in candidates]
    if min(misfits) > SPLIT_MISFIT_RATIO * compute_misfit(combined_selection.points):
        return [combined_selection]

    max_misfit = max(MAX_OBJECT_MISFIT, SECOND_OBJECT_MISFIT_RATIO * min(misfits))
    objects = [
        candidate for candidate, misfit in zip(candidates, misfits, strict=True) if misfit <= max_misfit
    ]
    # A rejected candidate may still be part of an object, such as a base that floats under a seat.
    for candidate in candidates:
        if candidate in objects:
            continue
        gaps = [
            compute_nearest_distances(selection.points, candidate.points[:500]).min() / selection.size
            for selection in objects
        ]
        nearest_index = int(np.argmin(gaps))
        host = objects[nearest_index]
        merged_selection = Selection(scene.source, np.union1d(host.elements, candidate.elements))
        is_near = gaps[nearest_index] < MAX_ATTACHMENT_DISTANCE
        if is_near and compute_misfit(merged_selection.points) < MERGE_MISFIT_RATIO * compute_misfit(
            host.points
        ):
            objects[nearest_index] = merged_selection
    return objects


def _group_elements(scene: Selection, max_gap: float) -> np.ndarray:
    """Return a label for each element, equal for those that are connected or within `max_gap`."""
    components = scene.components
    first_elements = np.unique(components, return_index=True)[1]
    # One vertex of each component is added, because a small component may have no sample.
    component_vertices = scene.shape.vertices[scene.corners[first_elements, 0]]
    points = np.vstack([scene.points, component_vertices]).clip(*scene.clip_bounds)
    # Each point links its component to its cluster. The clusters' node indices follow the components'.
    point_components = components[np.r_[scene.sample_elements, first_elements]]
    links = np.column_stack([point_components, len(first_elements) + cluster_points(points, max_gap)])
    if not scene.source.is_mesh:
        # Points lie farther apart along a wire than on a surface.
        distances, neighbors = KDTree(scene.points).query(scene.points, WIRE_NEIGHBOR_COUNT)
        samples, ranks = np.nonzero(distances < WIRE_GAP_FACTOR * max_gap)
        sample_pairs = np.column_stack([samples, neighbors[samples, ranks]])
        links = np.vstack([links, scene.sample_elements[sample_pairs]])
    return label_connected_components(links, links.max() + 1)[components]


def _assign_groups_to_objects(scene: Selection, element_groups: np.ndarray) -> np.ndarray:
    """Return each element's object label, or -1 for an outlier.

    A large group is an object, unless it lies mostly within another's box, as a loose cushion does. A small
    group joins its nearest object if it is close to it or inside its box.
    """
    sample_groups = element_groups[scene.sample_elements]
    area_fractions = np.bincount(sample_groups) / len(sample_groups)
    large_count = np.clip((area_fractions > MIN_OBJECT_AREA_FRACTION).sum(), 1, MAX_OBJECT_COUNT)
    object_by_group = np.full(element_groups.max() + 1, -1)
    boxes: dict[int, np.ndarray] = {}
    for group in np.argsort(-area_fractions, kind="stable")[:large_count].tolist():
        points = scene.points[sample_groups == group]
        containers = (
            label
            for label, box in boxes.items()
            if _is_inside_box(points, box).mean() > MIN_CONTAINED_FRACTION
        )
        label = next(containers, group)
        object_by_group[group] = label
        boxes[label] = compute_bounding_box(scene.points[object_by_group[sample_groups] == label])

    # A small group is represented by its samples and by one vertex of each of its elements.
    sample_objects = object_by_group[sample_groups]
    is_assigned = sample_objects >= 0
    small_elements = np.flatnonzero(object_by_group[element_groups] < 0)
    points = np.vstack([scene.shape.vertices[scene.corners[small_elements, 0]], scene.points[~is_assigned]])
    point_groups = np.r_[element_groups[small_elements], sample_groups[~is_assigned]]
    distances, nearest_indices = KDTree(scene.points[is_assigned]).query(points)
    nearest_objects = sample_objects[is_assigned][nearest_indices]
    for label, box in boxes.items():
        is_near = distances < MAX_ATTACHMENT_DISTANCE * np.linalg.norm(box[1] - box[0])
        is_attached = (is_near | _is_inside_box(points, box)) & (nearest_objects == label)
        object_by_group[point_groups[is_attached]] = label
    return object_by_group[element_groups]


def _is_inside_box(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    margin = CONTACT_DISTANCE * np.linalg.norm(box[1] - box[0])
    return ((points >= box[0] - margin) & (points <= box[1] + margin)).all(1)
