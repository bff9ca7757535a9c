"""The ordered neighbourhoods of spiral convolution (Bouritsas et al., 2019)."""

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from ustnet_jax.geometry.connectivity import build_adjacency, remove_redundant_faces
from ustnet_jax.geometry.shape import Shape


def compute_spirals(mesh: Shape, length: int, dilation: int = 1) -> np.ndarray:
    """List each vertex, followed by its successive rings of neighbours in winding order.

    A spiral starts towards the highest vertex of its connected component.

    Args:
        mesh: A triangle mesh with y up. It need not be manifold.
        length: The number of vertices in a spiral.
        dilation: The stride along a spiral.

    Returns:
        (V, length) int32 vertex indices. A short spiral is padded with V.
    """
    vertex_count = len(mesh.vertices)
    faces = remove_redundant_faces(mesh.faces)
    rings = _build_one_rings(faces, _compute_distances_to_top(mesh.vertices, faces).tolist())
    spirals = np.full((vertex_count, length), vertex_count, np.int32)
    for vertex in range(vertex_count):
        spiral = _trace_spiral(rings, vertex, (length - 1) * dilation + 1)[::dilation]
        spirals[vertex, : len(spiral)] = spiral
    return spirals


def _compute_distances_to_top(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return each vertex's shortest-path distance, (V,), to the highest vertex of its component."""
    graph = build_adjacency(faces, len(vertices))
    components = connected_components(graph)[1]
    descending_order = np.argsort(-vertices[:, 1], kind="stable")
    top_vertices = descending_order[np.unique(components[descending_order], return_index=True)[1]]
    starts, ends = graph.tocoo().coords
    graph.data = np.linalg.norm(vertices[starts] - vertices[ends], axis=1) + 1e-30  # Zero means no edge.
    return dijkstra(graph, indices=top_vertices, min_only=True)


def _build_one_rings(faces: np.ndarray, distances: list[float]) -> list[list[int]]:
    """Return each vertex's neighbours in winding order, starting at the one with the smallest distance."""
    opposite_edges: list[list[tuple[int, int]]] = [[] for _ in distances]
    for a, b, c in faces.tolist():
        opposite_edges[a].append((b, c))
        opposite_edges[b].append((c, a))
        opposite_edges[c].append((a, b))
    return [_order_one_ring(edges, distances) for edges in opposite_edges]


def _order_one_ring(edges: list[tuple[int, int]], distances: list[float]) -> list[int]:
    """Chain the `edges` opposite a vertex. Each neighbour occurs once, even around a non-manifold vertex."""
    links: dict[int, list[int]] = {}
    for start, end in edges:
        links.setdefault(start, []).insert(0, end)
        links.setdefault(end, []).append(start)  # Followed only where a face is wound inconsistently.
    edge_ends = {end for _, end in edges}
    visited_vertices: dict[int, None] = {}  # An ordered set.
    # An open fan is traversed from its first edge, whose start is not the end of any other.
    for start_vertex in sorted(links, key=lambda vertex: (vertex in edge_ends, vertex)):
        current_vertex: int | None = start_vertex
        while current_vertex is not None and current_vertex not in visited_vertices:
            visited_vertices[current_vertex] = None
            current_vertex = next(
                (neighbor for neighbor in links[current_vertex] if neighbor not in visited_vertices), None
            )
    ring = list(visited_vertices)
    return _rotate_ring(ring, min(ring, key=distances.__getitem__)) if ring else ring


def _rotate_ring(ring: list[int], first_vertex: int) -> list[int]:
    index = ring.index(first_vertex)
    return ring[index:] + ring[:index]


def _trace_spiral(rings: list[list[int]], center: int, length: int) -> list[int]:
    """Return the first `length` vertices of a breadth-first search that follows the winding order."""
    spiral = [center, *rings[center][:length]]
    predecessors = dict.fromkeys(spiral, center)
    index = 1
    while index < len(spiral) < length:
        vertex = spiral[index]
        ring = _rotate_ring(rings[vertex], predecessors[vertex])
        unvisited_neighbors = [neighbor for neighbor in ring if neighbor not in predecessors]
        predecessors |= dict.fromkeys(unvisited_neighbors, vertex)
        spiral += unvisited_neighbors
        index += 1
    return spiral[:length]
