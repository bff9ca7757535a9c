"""Triangulation of a file's polygons: a triangle fan where it is valid, and ear clipping elsewhere."""

import dataclasses
import functools

import mapbox_earcut
import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.lines import concatenate_ranges
from ustnet_jax.geometry.directions import compute_face_normals
from ustnet_jax.geometry.shape import check_counts, check_indices

MAX_POLYGON_CORNERS = 100_000


@dataclasses.dataclass(frozen=True)
class Triangulation:
    """The mapping between a file's P polygons and their F triangles.

    Attributes:
        faces: The vertex indices of each triangle, (F, 3).
        corners: The index into `indices` of each triangle corner, (F, 3).
        polygons: The polygon index of each triangle, (F,).
        indices: The vertex indices of all polygons, concatenated, (C,).
        sizes: The corner count of each polygon, (P,).
    """

    faces: np.ndarray
    corners: np.ndarray
    polygons: np.ndarray
    indices: np.ndarray
    sizes: np.ndarray

    @functools.cached_property
    def corner_polygons(self) -> np.ndarray:
        """The polygon index of each entry of `indices`, (C,)."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


def triangulate_polygons(vertices: np.ndarray, indices: np.ndarray, sizes: np.ndarray) -> Triangulation:
    """Triangulate polygons, preserving their order and winding.

    A polygon becomes a fan from its first corner wherever that stays inside it, so meshes that share their
    polygons also share their triangles. Otherwise a quad uses its other diagonal, and a larger polygon is
    ear-clipped. Polygons with one or two corners give no triangle.

    Args:
        vertices: (V, 3) positions.
        indices: The vertex indices of all polygons, concatenated, (C,).
        sizes: The corner count of each polygon, (P,).

    Returns:
        The triangles and their mapping to the polygons.

    Raises:
        UserError: An index is out of range or fractional, or a count exceeds its limit.
    """
    check_indices(indices, len(vertices))
    if indices.dtype.kind == "f" and (indices % 1).any():
        raise UserError("a face has a vertex index that is not a whole number")
    indices = indices.astype(np.int64, copy=False)
    if (sizes == 3).all():
        corners = np.arange(len(indices)).reshape(-1, 3)
        return Triangulation(indices.reshape(-1, 3), corners, np.arange(len(sizes)), indices, sizes)
    if sizes.max() > MAX_POLYGON_CORNERS:
        raise UserError(f"a polygon has more than {MAX_POLYGON_CORNERS:,} corners; export it as triangles")
    triangle_counts = np.maximum(sizes - 2, 0)
    check_counts(face_count=int(triangle_counts.sum()))
    starts = np.cumsum(sizes) - sizes
    first_triangles = np.cumsum(triangle_counts) - triangle_counts
    polygons = np.repeat(np.arange(len(sizes)), triangle_counts)
    second_corners = concatenate_ranges(starts + 1, triangle_counts)
    corners = np.column_stack([starts[polygons], second_corners, second_corners + 1])

    vertices = vertices.astype(np.float64, copy=False)
    normals, is_folded = _find_folded_fans(vertices, indices[corners], polygons, len(sizes))
    is_in_folded_quad = (is_folded & (sizes == 4))[polygons]
    quad_starts = starts[polygons[is_in_folded_quad], None]
    # Rotating a quad's corners by one selects its other diagonal.
    corners[is_in_folded_quad] = quad_starts + (corners[is_in_folded_quad] - quad_starts + 1) % 4
    is_kept = np.ones(len(corners), bool)
    for polygon in np.flatnonzero(is_folded & (sizes > 4)):
        start = starts[polygon]
        first = first_triangles[polygon]
        ears = _clip_ears(vertices[indices[start : start + sizes[polygon]]], normals[polygon])
        corners[first : first + len(ears)] = start + ears
        is_kept[first + len(ears) : first + triangle_counts[polygon]] = False
    return Triangulation(indices[corners[is_kept]], corners[is_kept], polygons[is_kept], indices, sizes)


def _find_folded_fans(
    vertices: np.ndarray, fans: np.ndarray, polygons: np.ndarray, polygon_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each polygon's normal, (P, 3), and whether a triangle of its fan opposes that normal, (P,)."""
    area_vectors = compute_face_normals(vertices[fans])
    normals = np.column_stack([np.bincount(polygons, axis, polygon_count) for axis in area_vectors.T])
    polygon_normals = normals[polygons]
    is_reversed = np.einsum("fi,fi->f", area_vectors + 1e-9 * polygon_normals, polygon_normals) < 0
    return normals, np.bincount(polygons[is_reversed], minlength=polygon_count) > 0


def _clip_ears(ring: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Ear-clip the polygon `ring`, (N, 3), projected along `normal`. Return (T, 3) indices into `ring`."""
    axis = np.abs(normal).argmax()
    projected_ring = np.ascontiguousarray((ring - ring[0])[:, [(axis + 1) % 3, (axis + 2) % 3]])
    ears = mapbox_earcut.triangulate_float64(
        projected_ring, np.array([len(projected_ring)], np.uint32)
    ).reshape(-1, 3)
    # Earcut's winding is fixed, and independent of the polygon's.
    signed_area = np.linalg.det(projected_ring[ears[:, 1:]] - projected_ring[ears[:, :1]]).sum()
    return ears if signed_area * normal[axis] > 0 else ears[:, ::-1]
