"""Converting a click or a box selection to points on a shape, in normalised coordinates."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.report.changes import Pieces

MAX_RAY_DISTANCE = 0.025
SURFACE_SAMPLE_COUNT = 20_000


class Hit(NamedTuple):
    """An intersection: its distance along the ray, the name of the piece, and its (3,) position."""

    distance: float
    piece: str
    point: np.ndarray


def cast_ray(pieces: Pieces, origin: np.ndarray, direction: np.ndarray) -> Hit | None:
    """Intersect a ray with the pieces.

    Thin members are hard to hit, so a ray that misses every face takes a point within `MAX_RAY_DISTANCE`.

    Args:
        pieces: Meshes or clouds, by name.
        origin: (3,) start of the ray.
        direction: (3,) unit vector.

    Returns:
        The nearest hit in front of `origin`, or None.
    """
    for find_points in (_intersect_faces, _find_points_near_ray):
        hits = [
            Hit(float((point - origin) @ direction), name, point)
            for name, piece in pieces.items()
            for point in find_points(piece, origin, direction)
        ]
        if forward_hits := [hit for hit in hits if hit.distance > 0]:
            return min(forward_hits, key=lambda hit: hit.distance)
    return None


def _intersect_faces(shape: Shape, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Ray-triangle intersections: seen along the ray, the origin's barycentric weights have one sign."""
    corners = shape.vertices[shape.faces] - origin
    areas = np.cross(np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1)) @ direction
    is_hit = (areas >= 0).all(1) != (areas <= 0).all(1)
    return origin + np.einsum(
        "fk,fkc->fc", areas[is_hit] / areas[is_hit].sum(1, keepdims=True), corners[is_hit]
    )


def _find_points_near_ray(shape: Shape, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
    points = sample_points(shape, SURFACE_SAMPLE_COUNT) if compute_face_areas(shape).any() else shape.vertices
    return points[np.linalg.norm(np.cross(points - origin, direction), axis=1) < MAX_RAY_DISTANCE]


def find_points_in_box(points: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Return those of the (N, 3) `points` that are inside all (P, 4) half-spaces, occluded or not."""
    return points[(points @ planes[:, :3].T < planes[:, 3]).all(axis=1)]
