"""Closed, outward-facing solids made by sweeping a cross-section along a path."""

import numpy as np
from numpy.typing import ArrayLike

from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.shape import Shape

SQUARE_SECTION = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
_MAX_ROUNDED_FRACTION = 0.45  # Of a segment's length, so that the curves at its two ends do not overlap.


def connect_rings(rings: np.ndarray) -> np.ndarray:
    """Return the quads, (R - 1, S, 4), that join successive loops of vertex indices, (R, S)."""
    next_indices = np.roll(rings, -1, axis=1)
    return np.stack([rings[:-1], next_indices[:-1], next_indices[1:], rings[1:]], axis=-1)


def triangulate_quads(quads: np.ndarray) -> np.ndarray:
    """Split `quads`, (..., 4), along the diagonal from their first corner into triangles, (T, 3)."""
    return quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def loft_sections(sections: np.ndarray) -> Shape:
    """Return the closed, outward-facing mesh through R convex cross-sections of S points, (R, S, 3)."""
    rings = np.arange(sections.size // 3).reshape(sections.shape[:2])
    vertices = np.concatenate([sections.reshape(-1, 3), sections[[0, -1]].mean(axis=1)])
    start_cap = _build_triangle_fan(rings[0, ::-1], rings.size)
    end_cap = _build_triangle_fan(rings[-1], rings.size + 1)
    faces = np.concatenate([triangulate_quads(connect_rings(rings)), start_cap, end_cap])
    has_negative_volume = np.linalg.det(vertices[faces]).sum() < 0
    return Shape(vertices, faces[:, ::-1] if has_negative_volume else faces)


def sweep_section(path: ArrayLike, radii: ArrayLike, section: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Position a cross-section at each point of a path, perpendicular to it.

    Args:
        path: (R, 3) points.
        radii: The scale of the section's two axes, which broadcasts to (R, 2).
        section: (S, 2) points.
        side: The direction, (3,), of the section's first axis at the start of the path.

    Returns:
        (R, S, 3) cross-sections, for `loft_sections`.
    """
    path = np.asarray(path, float)
    tangents = normalize_vectors(np.gradient(path, axis=0))
    sides = []
    for tangent in tangents:  # Parallel transport of `side` keeps the tube from twisting.
        side = normalize_vectors(side - tangent * (side @ tangent))
        sides.append(side)
    axes = np.stack([sides, np.cross(tangents, sides)], axis=1)
    return path[:, None] + section @ (axes * np.broadcast_to(radii, (len(path), 2))[..., None])


def round_corners(polyline: ArrayLike, radii: ArrayLike, points_per_corner: int = 4) -> np.ndarray:
    """Replace each interior corner of a polyline with a quadratic Bezier curve.

    Args:
        polyline: (N, 3) points.
        radii: The distance from a corner at which its curve starts, which broadcasts to (N - 2,).
        points_per_corner: The number of points on each curve.

    Returns:
        (2 + (N - 2) * points_per_corner, 3) points.
    """
    polyline = np.asarray(polyline, float)
    radii = np.broadcast_to(radii, len(polyline) - 2)
    t = np.linspace(0, 1, points_per_corner)[:, None]
    curves = []
    for previous_point, corner, next_point, radius in zip(
        polyline, polyline[1:], polyline[2:], radii, strict=False
    ):
        start_offset, end_offset = (
            segment * min(_MAX_ROUNDED_FRACTION, radius / float(np.linalg.norm(segment)))
            for segment in (previous_point - corner, next_point - corner)
        )
        curves.append(corner + (1 - t) ** 2 * start_offset + t**2 * end_offset)
    return np.concatenate([polyline[:1], *curves, polyline[-1:]])


def _build_triangle_fan(ring: np.ndarray, center: int) -> np.ndarray:
    return np.stack([ring, np.roll(ring, -1), np.full_like(ring, center)], axis=1)
