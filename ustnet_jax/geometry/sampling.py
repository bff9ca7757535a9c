"""Uniform random sampling of meshes and clouds."""

import functools

import numpy as np

from ustnet_jax.geometry.shape import Shape


def compute_face_areas(shape: Shape) -> np.ndarray:
    """Return the area of each face, (F,)."""
    corner_a, corner_b, corner_c = _gather_corners(shape.vertices, shape.faces)
    x, y, z = corner_b - corner_a
    u, v, w = corner_c - corner_a
    return np.sqrt((y * w - z * v) ** 2 + (z * u - x * w) ** 2 + (x * v - y * u) ** 2) / 2


def sample_points(shape: Shape, count: int, seed: int = 0) -> np.ndarray:
    """Sample points in random order, so that any slice of them is an unbiased sample too.

    Args:
        shape: A mesh, which is sampled uniformly by area, or a cloud, whose points repeat only after all of
            them have been drawn.
        count: The number of points.
        seed: The random seed.

    Returns:
        (count, 3) positions.

    Raises:
        ValueError: The mesh's area is zero or not finite.
    """
    if shape.is_mesh:
        return sample_faces(shape, count, seed)[0]
    return shape.vertices.take(_draw_indices(len(shape.vertices), count, seed), axis=0)


@functools.lru_cache(maxsize=2)  # The clouds of a dataset usually have the same size.
def _draw_indices(vertex_count: int, sample_count: int, seed: int) -> np.ndarray:
    return np.resize(np.random.default_rng(seed).permutation(vertex_count), sample_count)


def sample_faces(mesh: Shape, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Sample `count` points of a mesh uniformly by area, by inverse transform sampling of its faces.

    Returns:
        The points, (count, 3), and the index of the face that each lies on, (count,).

    Raises:
        ValueError: The mesh's area is zero or not finite.
    """
    sorted_draws, ranks, weights = _draw_uniform_variates(count, seed)
    areas = compute_face_areas(mesh)
    if not 0 < areas.sum() < np.inf:
        raise ValueError(f"cannot sample a mesh whose area is {areas.sum()}")
    cumulative_fractions = np.cumsum(areas / areas.sum())
    face_indices = np.searchsorted(
        cumulative_fractions / cumulative_fractions[-1], sorted_draws, side="right"
    ).take(ranks)
    corner_a, corner_b, corner_c = _gather_corners(mesh.vertices, mesh.faces.take(face_indices, axis=0))
    points = corner_a + (weights[0] * (corner_b - corner_a) + weights[1] * (corner_c - corner_a))
    return np.column_stack(list(points)), face_indices


@functools.lru_cache(maxsize=1)  # Every shape of a dataset uses the same variates.
def _draw_uniform_variates(sample_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the random numbers of `sample_faces`.

    Returns:
        The unique draws that select faces, sorted because `searchsorted` is then faster; each point's index
        into them, (sample_count,); and two barycentric coordinates for each point, (2, count).
    """
    rng = np.random.default_rng(seed)
    draws = rng.random(sample_count)
    weights = rng.random((sample_count, 2))
    # Points past the diagonal of the parallelogram are reflected into the triangle.
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    sorted_draws, ranks = np.unique(draws, return_inverse=True)
    return sorted_draws, ranks, weights.T.copy()


def _gather_corners(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the corners as (corner, coordinate, face), because NumPy is slow along a last axis of 3."""
    return vertices.T.take(faces.T, axis=1).swapaxes(0, 1)
