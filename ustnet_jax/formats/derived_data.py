"""Data that was derived from the surface and that an edit cannot derive again, such as a collision mesh."""

import numpy as np

from ustnet_jax.formats.revision import Revision
from ustnet_jax.formats.source import quote_excerpt
from ustnet_jax.geometry.attachment import compute_diagonal
from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces, find_collision_faces
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape

_COLLISION_TOLERANCE = 0.02  # Of the diagonal of the visible mesh.
_SAMPLE_COUNT = 4000


def describe_outdated_data(revision: Revision, *, is_patch: bool) -> list[str]:
    """List the derived data that is written unchanged, although the surface has changed.

    Args:
        revision: The change.
        is_patch: Whether the source file is patched. A conversion keeps only the named collision meshes.

    Returns:
        One warning for each kind of data.
    """
    if not revision.changes_surface:
        return []
    messages = _describe_collision_meshes(revision)
    if is_patch:
        messages += revision.document.describe_outdated_data()
    if is_patch and revision.has_outdated_levels:
        messages.append("faces were changed at the finest level of detail only; rebuild the lower levels")
    return messages


def _describe_collision_meshes(revision: Revision) -> list[str]:
    """Return a warning if the named collision meshes fit the edited shape worse than they fit the source."""
    if not (find_collision_faces(revision.before).any() and find_collision_faces(revision.after).any()):
        return []
    old_protrusion, old_excess = _measure_collision_fit(revision.before)
    new_protrusion, new_excess = _measure_collision_fit(revision.after)
    names = dict.fromkeys(revision.after.object_names[find_collision_faces(revision.after)].tolist())
    description = f"the collision mesh {quote_excerpt(', '.join(names))}"
    if new_protrusion > old_protrusion + _COLLISION_TOLERANCE:
        return [f"the result extends beyond {description}, which is unchanged; rebuild it"]
    if new_excess > old_excess + _COLLISION_TOLERANCE:
        return [f"{description} is unchanged, and is now larger than the result; rebuild it"]
    return []


def _measure_collision_fit(shape: Shape) -> tuple[float, float]:
    """Return how far the visible mesh extends beyond the collision meshes, and they beyond its convex hull.

    Each collision object counts as its convex hull. Both values are fractions of the diagonal.
    """
    is_collision = find_collision_faces(shape)
    visible_mesh = Shape(shape.vertices, shape.faces[~find_auxiliary_faces(shape)])
    visible_vertices = shape.vertices[np.unique(visible_mesh.faces)]
    center = visible_vertices.mean(axis=0)
    diagonal = compute_diagonal(visible_vertices)
    vertices = (shape.vertices - center) / diagonal
    samples = (sample_points(visible_mesh, _SAMPLE_COUNT) - center) / diagonal
    protrusions = np.full(len(samples), np.inf)
    for name in set(shape.object_names[is_collision].tolist()):
        hull_points = vertices[np.unique(shape.faces[shape.object_names == name])]
        protrusions = np.minimum(protrusions, _measure_distance_outside_hull(hull_points, samples))
    collision_vertices = vertices[np.unique(shape.faces[is_collision])]
    excesses = _measure_distance_outside_hull(vertices[np.unique(visible_mesh.faces)], collision_vertices)
    return float(protrusions.max()), float(excesses.max())


def _measure_distance_outside_hull(hull_points: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each point's largest distance outside a facet plane of the convex hull, or 0 if it is inside."""
    from scipy.spatial import ConvexHull

    # A small tetrahedron around one point gives a flat mesh a volume.
    padding = hull_points[0] + 1e-4 * np.r_[np.eye(3), -np.ones((1, 3))]
    distances = np.zeros(len(points))
    for plane in ConvexHull(np.r_[hull_points, padding], qhull_options="QJ").equations:
        distances = np.maximum(distances, points @ plane[:3] + plane[3])
    return distances
