"""The undirected edges of a welded mesh that need not be manifold or consistently wound."""

import numpy as np

from ustnet_jax.geometry.connectivity import get_half_edges
from ustnet_jax.geometry.welding import compute_edge_keys, label_connected_components


class EdgeTable:
    """The E edges of F faces. Duplicate faces, in any winding, count as one face.

    Attributes:
        keys: The ascending results of `compute_edge_keys`, (E,).
        ends: The two vertex indices of each edge, (E, 2).
        face_edges: The edge from each corner of each face to the next corner, (F, 3).
        degrees: The number of distinct faces at each edge, (E,). It is 1 on a boundary, and 2 on a manifold.
        originals: For each face, the index of its first duplicate, which is usually itself, (F,).
        is_distinct: Whether each face has three different vertices and no earlier duplicate, (F,).
    """

    def __init__(self, faces: np.ndarray) -> None:
        self.keys, edge_indices = np.unique(compute_edge_keys(*get_half_edges(faces)), return_inverse=True)
        self.ends = np.c_[self.keys >> 32, self.keys & 0xFFFFFFFF]
        self.face_edges = edge_indices.reshape(-1, 3)

        # The lowest and the highest edge index identify a triangle.
        edge_columns = np.asfortranarray(self.face_edges)  # NumPy is many times quicker along whole columns.
        face_keys = compute_edge_keys(edge_columns.min(1), edge_columns.max(1))
        _, first_faces, face_groups = np.unique(face_keys, return_index=True, return_inverse=True)
        self.originals = first_faces[face_groups]
        first, second, third = faces.T
        is_degenerate = (first == second) | (second == third) | (third == first)
        self.is_distinct = (self.originals == np.arange(len(faces))) & ~is_degenerate
        self.degrees = self.count_faces(np.ones(len(faces), bool))

    def count_faces(self, is_selected: np.ndarray) -> np.ndarray:
        """Return how many distinct faces of the (F,) mask `is_selected` each edge has, (E,)."""
        return np.bincount(self.face_edges[is_selected & self.is_distinct].ravel(), minlength=len(self.ends))

    def compute_lengths(self, vertices: np.ndarray) -> np.ndarray:
        """Return the length of each edge, (E,), given the (V, 3) `vertices`."""
        return np.linalg.norm(vertices[self.ends[:, 0]] - vertices[self.ends[:, 1]], axis=1)

    def find_label_borders(self, face_labels: np.ndarray) -> np.ndarray:
        """Mask the edges, (E,), whose faces have different (F,) `face_labels`. Duplicates are ignored."""
        edges = self.face_edges[self.is_distinct].ravel()
        labels = face_labels[self.is_distinct].repeat(3)
        last_labels = np.zeros(len(self.ends), face_labels.dtype)
        last_labels[edges] = labels
        is_border = np.zeros(len(self.ends), bool)
        is_border[edges[labels != last_labels[edges]]] = True
        return is_border

    def label_regions(self, is_link: np.ndarray) -> np.ndarray:
        """Label the faces, (F,), from 0 by their connectivity. `is_link`, (F, 3), masks `face_edges`."""
        face_count = len(self.face_edges)
        edge_links = np.c_[np.nonzero(is_link)[0], face_count + self.face_edges[is_link]]
        duplicates = np.flatnonzero(~self.is_distinct)
        duplicate_links = np.c_[duplicates, self.originals[duplicates]]
        # The faces are the first nodes, so their components have the lowest labels.
        labels = label_connected_components(np.r_[edge_links, duplicate_links], face_count + len(self.ends))
        return labels[:face_count]
