"""Quadric edge collapse (Garland and Heckbert, 1997) onto existing vertices, as CoMA's pooling needs.

Each round collapses an independent set of cheap edges, so the work is vectorised.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ustnet_jax.geometry.connectivity import build_adjacency, get_half_edges, remove_redundant_faces
from ustnet_jax.geometry.directions import compute_face_normals
from ustnet_jax.geometry.shape import Shape

CANDIDATE_FRACTION = 0.3  # The fraction of the vertices, cheapest first, that a round may remove.
MAX_VERTICES_FOR_COST_ORDER = 8192  # On a larger mesh, adjacent candidates get a random priority.
LENGTH_WEIGHT = 1e-3  # Keeps triangles uniform where the surface is flat and every collapse is free.
MIN_NORMAL_COSINE = 0.2  # A face whose normal rotates further than this has folded over.


class DecimatedMesh(NamedTuple):
    """The result of `decimate_mesh`.

    Attributes:
        kept: The original indices of the remaining vertices, ascending, (K,).
        faces: Indices into `kept`, (F, 3).
    """

    kept: np.ndarray
    faces: np.ndarray


def decimate_mesh(mesh: Shape, vertex_count: int, cost_scale: np.ndarray | None = None) -> DecimatedMesh:
    """Reduce a mesh to a subset of its vertices. The result is deterministic.

    Args:
        mesh: A triangle mesh, which need not be manifold. Unused vertices are removed first.
        vertex_count: How many vertices to keep. More are kept if no face would remain.
        cost_scale: A factor on the cost of removing each vertex, (V,).

    Returns:
        The remaining vertices and their faces.
    """
    centered_vertices = mesh.vertices - mesh.vertices.mean(0)
    points = centered_vertices / np.abs(centered_vertices).max()
    faces = remove_redundant_faces(mesh.faces)
    quadrics, areas = _compute_quadrics(points, faces)
    if cost_scale is None:
        cost_scale = np.ones(len(points))
    kept_indices = np.arange(len(points))
    while (excess_count := len(kept_indices) - vertex_count) > 0:
        merged_into = np.arange(len(kept_indices))
        is_unused = np.bincount(faces.ravel(), minlength=len(kept_indices)) == 0
        removed_indices = np.flatnonzero(is_unused)[:excess_count]
        if not len(removed_indices):
            removed_indices, targets = _select_collapses(
                points[kept_indices],
                faces,
                quadrics[kept_indices],
                areas[kept_indices],
                cost_scale[kept_indices],
            )
            removed_indices = removed_indices[:excess_count]
            targets = targets[:excess_count]
            merged_into[removed_indices] = targets
            np.add.at(quadrics, kept_indices[targets], quadrics[kept_indices[removed_indices]])
            np.add.at(areas, kept_indices[targets], areas[kept_indices[removed_indices]])
        remaining_faces = remove_redundant_faces(merged_into[faces])
        if not len(remaining_faces):
            break
        is_kept = np.ones(len(kept_indices), bool)
        is_kept[removed_indices] = False
        kept_indices = kept_indices[is_kept]
        faces = (is_kept.cumsum() - 1)[remaining_faces]
    return DecimatedMesh(kept_indices, faces)


def _compute_quadrics(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each vertex's error quadric, (V, 4, 4), and twice the area of its faces, (V,)."""
    quadrics = np.zeros((len(points), 4, 4))
    areas = np.zeros(len(points))

    def add_planes(vertices: np.ndarray, normals: np.ndarray) -> None:
        planes = np.column_stack([normals, -(normals * points[vertices]).sum(1)])
        # Dividing once by the normal's length leaves each plane weighted by an area.
        weighted_planes = planes / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
        np.add.at(quadrics, vertices, planes[:, :, None] * weighted_planes[:, None])

    starts, ends = get_half_edges(faces)
    normals = compute_face_normals(points[faces]).repeat(3, axis=0)
    add_planes(starts, normals)
    np.add.at(areas, starts, np.linalg.norm(normals, axis=1))
    # A perpendicular plane along each boundary edge constrains the boundary.
    is_boundary = build_adjacency(faces, len(points))[starts, ends] == 1
    edges = points[ends[is_boundary]] - points[starts[is_boundary]]
    edge_lengths = np.linalg.norm(edges, axis=1, keepdims=True)
    constraint_normals = np.cross(edges, normals[is_boundary]) / (edge_lengths + 1e-30)
    add_planes(starts[is_boundary], constraint_normals)
    add_planes(ends[is_boundary], constraint_normals)
    return quadrics, areas


def _select_collapses(
    points: np.ndarray, faces: np.ndarray, quadrics: np.ndarray, areas: np.ndarray, cost_scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return non-adjacent vertices to remove, cheapest first, and the neighbour that each merges into."""
    adjacency = build_adjacency(faces, len(points))
    sources, targets = adjacency.tocoo().coords
    row_starts = adjacency.indptr[:-1]
    homogeneous_targets = np.column_stack([points, np.ones(len(points))])[targets]
    costs = np.einsum(
        "ea,eab,eb->e", homogeneous_targets, quadrics[sources] + quadrics[targets], homogeneous_targets
    )
    costs += LENGTH_WEIGHT * areas[sources] * ((points[sources] - points[targets]) ** 2).sum(1)
    penalties = _compute_penalties(points, faces, adjacency)

    # Penalised collapses rank last but are allowed, so any mesh reaches its vertex count.
    tie_breakers = np.random.default_rng(0).permutation(len(costs))
    edge_order = np.lexsort((tie_breakers, costs * cost_scale[sources], penalties))
    best_ranks = np.minimum.reduceat(np.argsort(edge_order), row_starts)  # For each source vertex.
    is_candidate = best_ranks <= np.quantile(best_ranks, CANDIDATE_FRACTION)
    is_candidate &= penalties[edge_order[best_ranks]] == penalties.min()

    # A candidate is selected if its priority is lower than that of all its neighbours.
    priorities = best_ranks
    if len(points) > MAX_VERTICES_FOR_COST_ORDER:
        # On a fine mesh, costs vary smoothly and have few local minima, so the rounds would multiply.
        priorities = np.where(is_candidate, np.random.default_rng(0).permutation(len(points)), len(points))
    is_selected = is_candidate & (priorities < np.minimum.reduceat(priorities[targets], row_starts))
    edges = edge_order[np.sort(best_ranks[is_selected])]
    return sources[edges], targets[edges]


def _compute_penalties(points: np.ndarray, faces: np.ndarray, adjacency: csr_array) -> np.ndarray:
    """Rate the collapse of each entry of `adjacency`: 2 if it changes the topology, 1 if it folds a face."""
    sources, targets = adjacency.tocoo().coords
    # Pair each edge with every face around its source, rotated so that the source is the first corner.
    rotated_faces = np.concatenate([np.roll(faces, -shift, axis=1) for shift in range(3)])
    incidence = csr_array((np.ones(len(rotated_faces)), (rotated_faces[:, 0], np.arange(len(rotated_faces)))))
    edge_indices, face_indices = incidence[sources].tocoo().coords
    collapsed_faces = np.column_stack([targets[edge_indices], rotated_faces[face_indices, 1:]])

    old_normals = compute_face_normals(points[rotated_faces])[face_indices]
    new_normals = compute_face_normals(points[collapsed_faces])
    length_products = np.sqrt(
        np.einsum("ec,ec->e", old_normals, old_normals) * np.einsum("ec,ec->e", new_normals, new_normals)
    )
    dot_products = np.einsum("ec,ec->e", old_normals, new_normals)
    is_remaining = (collapsed_faces[:, 0] != collapsed_faces[:, 1]) & (
        collapsed_faces[:, 0] != collapsed_faces[:, 2]
    )
    is_folded = is_remaining & (dot_products <= MIN_NORMAL_COSINE * length_products)
    folds_face = np.bincount(edge_indices, is_folded, len(sources)) > 0

    # The link condition: the ends of an edge have one common neighbour for each of its faces.
    is_adjacent = adjacency.sign()  # ty: ignore[missing-attribute]
    violates_link_condition = (is_adjacent @ is_adjacent)[sources, targets] > adjacency.data
    degrees = np.diff(adjacency.indptr)
    erases_component = np.maximum(degrees[sources], degrees[targets]) <= 3
    return np.where(violates_link_condition | erases_component, 2, folds_face)
