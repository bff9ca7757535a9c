"""Barycentric points on a mesh, and exact closest-point queries."""

import itertools
from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.shape import Shape

QUERY_BATCH_SIZE = 8192


class BarycentricPoints(NamedTuple):
    """Points on a mesh, each a weighted sum of three vertices.

    Attributes:
        corners: Vertex indices, (N, 3).
        weights: Barycentric coordinates, (N, 3). Each row sums to 1.
    """

    corners: np.ndarray
    weights: np.ndarray

    def interpolate(self, vertices: np.ndarray) -> np.ndarray:
        """Return the points, (..., N, 3), on one mesh or a batch of meshes with `vertices`, (..., V, 3)."""
        return (vertices[..., self.corners, :] * self.weights[..., None]).sum(-2)


def project_onto_mesh(mesh: Shape, points: np.ndarray) -> BarycentricPoints:
    """Find the exact closest point of a mesh to each of `points`, (N, 3).

    The triangle with the nearest centre, from a k-d tree, gives an upper bound on the distance. Every
    triangle whose bounding sphere is within that bound is then tested.
    """
    from scipy.spatial import KDTree  # Reading a file imports this module, and must not load SciPy.

    triangles = mesh.vertices[mesh.faces]
    centers = triangles.mean(1)
    radii = np.linalg.norm(triangles - centers[:, None], axis=2).max(1)
    # Triangles are grouped by size, so that a few large ones do not widen the search among the small.
    exponents = np.frexp(np.maximum(radii, np.median(radii)))[1]
    groups = [np.flatnonzero(exponents == exponent) for exponent in np.unique(exponents)]
    trees = [KDTree(centers[group], balanced_tree=False) for group in groups]

    def project_batch(queries: np.ndarray) -> BarycentricPoints:
        # Candidates are (query, face) pairs. The first ones have the nearest centre of each group.
        face_blocks = [group[tree.query(queries)[1]] for group, tree in zip(groups, trees, strict=True)]
        query_blocks = [np.arange(len(queries))] * len(face_blocks)
        upper_bounds = np.min(
            [project_onto_triangles(triangles[faces], queries)[1] for faces in face_blocks], axis=0
        )
        for group, tree in zip(groups, trees, strict=True):
            neighbor_lists = tree.query_ball_point(queries, upper_bounds + radii[group].max())
            query_indices = np.repeat(np.arange(len(queries)), list(map(len, neighbor_lists)))
            face_indices = group[np.fromiter(itertools.chain.from_iterable(neighbor_lists), int)]
            center_distances = np.linalg.norm(centers[face_indices] - queries[query_indices], axis=1)
            is_candidate = center_distances <= upper_bounds[query_indices] + radii[face_indices]
            query_blocks.append(query_indices[is_candidate])
            face_blocks.append(face_indices[is_candidate])
        query_indices = np.concatenate(query_blocks)
        face_indices = np.concatenate(face_blocks)
        weights, distances = project_onto_triangles(triangles[face_indices], queries[query_indices])
        order = np.lexsort((distances, query_indices))
        closest_indices = order[np.searchsorted(query_indices[order], np.arange(len(queries)))]
        return BarycentricPoints(mesh.faces[face_indices[closest_indices]], weights[closest_indices])

    batches = np.split(points, range(QUERY_BATCH_SIZE, len(points), QUERY_BATCH_SIZE))
    return BarycentricPoints(*map(np.concatenate, zip(*map(project_batch, batches), strict=True)))


def compute_surface_distances(mesh: Shape, points: np.ndarray) -> np.ndarray:
    """Return the exact distance, (N,), from each of `points`, (N, 3), to the surface of `mesh`."""
    return np.linalg.norm(project_onto_mesh(mesh, points).interpolate(mesh.vertices) - points, axis=1)


def project_onto_candidates(
    mesh: Shape, candidates: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the closest of each point's candidate faces.

    Args:
        mesh: A triangle mesh.
        candidates: (N, K) face indices.
        points: (N, 3) positions.

    Returns:
        The index of the closest face, (N,), and the barycentric coordinates of its closest point, (N, 3).
    """
    faces = candidates.ravel()
    candidate_count = candidates.shape[1]
    triangles = mesh.vertices[mesh.faces[faces]]
    weights, distances = project_onto_triangles(triangles, points.repeat(candidate_count, 0))
    closest_indices = candidate_count * np.arange(len(points)) + distances.reshape(
        -1, candidate_count
    ).argmin(1)
    return faces[closest_indices], weights[closest_indices]


def project_onto_triangles(triangles: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the closest point of each triangle to its own query point.

    Args:
        triangles: (N, 3, 3) corners. A triangle may be degenerate.
        points: (N, 3) positions.

    Returns:
        Barycentric coordinates, (N, 3), and distances, (N,).
    """
    corners = triangles - points[:, None]  # The query point is now the origin.
    next_corners = np.roll(corners, -1, axis=1)
    previous_corners = np.roll(corners, -2, axis=1)
    edges = next_corners - corners

    # The closest point on the boundary.
    fractions = (
        -_compute_dot_products(corners, edges) / (_compute_dot_products(edges, edges) + 1e-300)
    ).clip(0, 1)
    edge_points = corners + fractions[..., None] * edges
    rows = np.arange(len(points))
    closest_edges = _compute_dot_products(edge_points, edge_points).argmin(1)
    weights = np.zeros((len(points), 3))
    weights[rows, closest_edges] = 1 - fractions[rows, closest_edges]
    weights[rows, (closest_edges + 1) % 3] = fractions[rows, closest_edges]

    # The projection onto the plane replaces it if it falls inside the triangle.
    signed_areas = _compute_dot_products(
        np.cross(next_corners, previous_corners), np.cross(edges[:, :1], edges[:, 1:2])
    )
    is_inside = (signed_areas > 0).all(1)
    weights[is_inside] = signed_areas[is_inside] / signed_areas[is_inside].sum(1, keepdims=True)
    return weights, np.linalg.norm(np.einsum("pk,pkc->pc", weights, corners), axis=1)


def _compute_dot_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", first, second)
