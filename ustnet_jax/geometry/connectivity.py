"""Mesh connectivity by vertex index, and comparison with a template's topology."""

import itertools

import numpy as np
from scipy.sparse import csr_array

from ustnet_jax.geometry.shape import Shape


def get_half_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the end vertex, each (3 F,), of every edge of `faces`, (F, 3), in face order."""
    return faces.ravel(), np.roll(faces, -1, axis=1).ravel()


def build_adjacency(faces: np.ndarray, vertex_count: int) -> csr_array:
    """Return the symmetric (V, V) matrix that counts how many of `faces`, (F, 3), contain each edge."""
    starts, ends = get_half_edges(faces)
    directed_adjacency = csr_array((np.ones(len(starts)), (starts, ends)), shape=(vertex_count, vertex_count))
    return directed_adjacency + directed_adjacency.T


def compute_boundary_mask(faces: np.ndarray) -> np.ndarray:
    """Return a mask, (F, 3), that is true where the edge from a corner to the next has no other face."""
    adjacency = build_adjacency(faces, int(faces.max()) + 1)
    return (adjacency[get_half_edges(faces)] == 1).reshape(-1, 3)


def remove_redundant_faces(faces: np.ndarray) -> np.ndarray:
    """Return `faces`, (F, 3), without those that repeat a vertex, and without duplicates in any winding."""
    sorted_corners = np.sort(faces, axis=1)
    order = np.lexsort(sorted_corners.T)
    is_kept = np.diff(sorted_corners, axis=1).min(1) > 0
    is_kept[order[1:]] &= np.diff(sorted_corners[order], axis=0).any(1)
    return faces[is_kept]


def describe_topology_difference(shape: Shape, template: Shape) -> str | None:
    """Compare a shape's topology with a template's.

    The order and winding of faces are ignored. So is the diagonal that splits a quad, because exporters
    choose it by the pose.

    Args:
        shape: A mesh or a cloud.
        template: The mesh that `shape` should be registered to.

    Returns:
        None if the topologies match. Otherwise the predicate of a sentence, such as "has 8 faces, not 12".
    """
    if not shape.is_mesh:
        return "is a point cloud, not a mesh"
    for field in ("vertices", "faces"):
        actual_count = len(getattr(shape, field))
        expected_count = len(getattr(template, field))
        if actual_count != expected_count:
            return f"has {actual_count:,} {field}, not {expected_count:,}"
    if np.array_equal(shape.faces, template.faces):
        return None
    actual = set(map(frozenset, shape.faces.tolist()))
    expected = set(map(frozenset, template.faces.tolist()))
    mismatched_faces = actual - expected - _flip_shared_edges(expected - actual)
    if not mismatched_faces:
        return None
    example = ", ".join(map(str, min(map(sorted, mismatched_faces))))
    return (
        f"joins its vertices differently: {len(mismatched_faces):,} of {len(shape.faces):,} faces are not "
        f"the template's, such as that of vertices {example} (counted from 0)"
    )


def _flip_shared_edges(triangles: set[frozenset[int]]) -> set[frozenset[int]]:
    """Return every triangle that results from flipping an edge that two of `triangles` share."""
    first_opposite_by_edge: dict[frozenset[int], frozenset[int]] = {}
    flipped_triangles = set()
    for triangle in triangles:
        for edge in map(frozenset, itertools.combinations(triangle, 2)):
            opposite_vertices = triangle - edge
            flipped_edge = first_opposite_by_edge.setdefault(edge, opposite_vertices) | opposite_vertices
            flipped_triangles |= {flipped_edge | {end} for end in edge}
    return flipped_triangles
