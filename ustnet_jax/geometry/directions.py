"""Unit vectors and face normals."""

import numpy as np


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors`, (..., D), to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.finfo(float).tiny)


def compute_face_normals(corners: np.ndarray) -> np.ndarray:
    """Return unnormalised normals, (F, 3), of triangles, (F, 3, 3). The length of each is twice its area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
