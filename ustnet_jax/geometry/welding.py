"""Vertex welding, and mesh connectivity by position, so that seams and triangle soups count as connected.

`find_unique_rows` merges exactly equal rows. `group_points_by_cell` merges points within a tolerance, by
spatial hashing, and `weld_points` chooses that tolerance from the bounding box.
"""

import numpy as np

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors

_MAX_FACES_PER_EDGE = 4  # A surface that has each face twice, once for each side.
_WELD_GRID_RESOLUTION = 1_000_003  # Cells along the longest side of the bounding box.
_GRID_OFFSET = 0.381966  # In cells. It keeps round coordinates away from the borders of the cells.


def find_unique_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the equal rows of `table`, (N, K), like `np.unique(axis=0)` but in order of first occurrence.

    Returns:
        The index of each group's first row, (U,), and each row's group, (N,).
    """
    order = np.lexsort(table.T)
    sorted_rows = table[order]
    is_group_start = np.ones(len(table), bool)
    is_group_start[1:] = (sorted_rows[1:] != sorted_rows[:-1]).any(axis=1)
    first_indices = order[is_group_start]
    group_ranks = np.argsort(np.argsort(first_indices))
    groups = np.empty(len(table), np.int64)
    groups[order] = group_ranks[np.cumsum(is_group_start) - 1]
    return np.sort(first_indices), groups


def group_points_by_cell(points: np.ndarray, cell_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Group `points`, (N, 3), by the cells of a grid at the origin. They may span 2**21 cells on each axis.

    Returns:
        The index of each group's first point, (U,), and each point's group, (N,).
    """
    cells = np.floor(points / cell_size + _GRID_OFFSET).astype(np.int64)
    _, first_indices, groups = np.unique(
        cells @ [1 << 42, 1 << 21, 1], return_index=True, return_inverse=True
    )
    return first_indices, groups


def weld_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the `points`, (N, 3), that coincide to a millionth of the bounding box.

    Returns:
        The index of each group's first point, (U,), and each point's group, (N,).
    """
    points = np.asfortranarray(points)  # NumPy reduces contiguous columns many times faster.
    offsets = points - points.min(0, initial=np.inf)
    return group_points_by_cell(offsets, (offsets.max(initial=0) or 1.0) / _WELD_GRID_RESOLUTION)


def deduplicate_points(points: np.ndarray) -> np.ndarray:
    """Return the first of each group of coincident `points`, (N, 3), in their original order."""
    return points[np.sort(weld_points(points)[0])]


def label_connected_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return each node's component, (node_count,), in the undirected graph with `edges`, (E, 2)."""
    from scipy.sparse import coo_array  # Reading a file imports this module, and must not load SciPy.
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def label_face_components(faces: np.ndarray) -> np.ndarray:
    """Return the component, (F,), from 0, of each of `faces`, (F, 3). A shared vertex connects two faces."""
    edges = np.vstack([faces[:, :2], faces[:, 1:]])
    vertex_labels = label_connected_components(edges, faces.max(initial=0) + 1)
    return np.unique(vertex_labels[faces[:, 0]], return_inverse=True)[1]


def compute_edge_keys(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return one int64 for each undirected edge, with the lower vertex index in the high 32 bits."""
    return np.minimum(starts, ends).astype(np.int64) << 32 | np.maximum(starts, ends)


def sum_by_label(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sums, (labels.max() + 1, K), of the rows of `values`, (N, K), that have each label."""
    return np.column_stack([np.bincount(labels, column) for column in values.T])


def get_next_corner(corners: np.ndarray) -> np.ndarray:
    """Return the next corner in the same face. Corner k of face f, and its half-edge, have index 3 f + k."""
    return corners - corners % 3 + (corners + 1) % 3


class FaceAdjacency:
    """The H pairs of triangles that share an edge, found by exact vertex position.

    Attributes:
        corners: The triangles, (F, 3, 3).
        areas: Their areas, (F,).
        normals: Their unit normals, (F, 3).
        edges: The two half-edges of each pair, (2, H), indexed as in `get_next_corner`.
        faces: The two triangles of each pair, (2, H).
        is_consistent: Whether the two are wound consistently, (H,).
        cosines: The cosine of the angle between their normals, after making the winding consistent, (H,).
    """

    def __init__(self, corners: np.ndarray) -> None:
        self.corners = corners
        scaled_normals = compute_face_normals(corners)
        self.areas = np.linalg.norm(scaled_normals, axis=1) / 2
        self.normals = normalize_vectors(scaled_normals)

        starts = find_unique_rows(corners.reshape(-1, 3))[1]
        ends = starts[get_next_corner(np.arange(len(starts)))]
        keys = compute_edge_keys(starts, ends)
        order = np.argsort(keys, kind="stable")
        order = order[(starts != ends)[order]]  # Drop the edges of zero length.
        # The half-edges of one edge are consecutive in `order`.
        pairs = np.hstack([[order[:-offset], order[offset:]] for offset in range(1, _MAX_FACES_PER_EDGE)])
        self.edges = pairs[:, keys[pairs[0]] == keys[pairs[1]]]
        self.faces = self.edges // 3
        self.is_consistent = starts[self.edges[0]] != starts[self.edges[1]]
        cosines = np.einsum("hc,hc->h", *self.normals[self.faces])
        self.cosines = np.where(self.is_consistent, cosines, -cosines)

    def label_components(self, is_connected: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return each triangle's connected component, (F,), using the pairs that a mask, (H,), selects."""
        return label_connected_components(self.faces[:, is_connected].T, len(self.corners))
