"""Weighted points whose sums approximate integrals over a surface, however it was meshed or scanned."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.projection import BarycentricPoints
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape

NEIGHBOR_COUNT = 6
MAX_WEIGHT_QUANTILE = 0.99


class Quadrature(NamedTuple):
    """Weighted samples of a surface.

    Attributes:
        points: (N, 3) positions.
        weights: (N,), proportional to the area that each point represents.
        slack: (N,) mean squared distance to the corners of the point's triangle, or 0 in a cloud. A flat
            triangle deviates from a curved surface by this value times half the curvature.
    """

    points: np.ndarray
    weights: np.ndarray
    slack: np.ndarray


def sort_faces_spatially(mesh: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces of non-zero area, (F, 3), in k-d tree order, and their cumulative area fraction."""
    areas = compute_face_areas(mesh)
    faces = mesh.faces[areas > 0]
    areas = areas[areas > 0]
    order = KDTree(mesh.vertices[faces].mean(1), leafsize=1).indices
    return faces[order], areas[order].cumsum() / areas.sum()


def sample_stratified_barycentric(mesh: Shape, point_count: int) -> BarycentricPoints:
    """Sample a mesh in strata of equal area, which has far less variance than independent sampling."""
    faces, cumulative_fractions = sort_faces_spatially(mesh)
    selected_indices = np.searchsorted(cumulative_fractions, (np.arange(point_count) + 0.5) / point_count)
    return BarycentricPoints(
        faces[selected_indices], np.random.default_rng(0).dirichlet(np.ones(3), point_count)
    )


def sample_stratified_quadrature(mesh: Shape, point_count: int) -> tuple[Quadrature, np.ndarray]:
    """Return the points of `sample_stratified_barycentric`, and their unit normals, (point_count, 3)."""
    faces, weights = sample_stratified_barycentric(mesh, point_count)
    corners = mesh.vertices[faces]
    points = np.einsum("pk,pkc->pc", weights, corners)
    slack = np.einsum("pk,pkc->p", weights, (corners - points[:, None]) ** 2)
    return Quadrature(points, np.ones(point_count), slack), normalize_vectors(compute_face_normals(corners))


def build_quadrature(shape: Shape, point_count: int) -> Quadrature:
    """Sample a mesh or a cloud.

    A cloud's points are weighted by the squared distances to their nearest neighbours.

    Returns:
        Exactly `point_count` samples. A smaller cloud is padded with points of weight 0.
    """
    if shape.is_mesh:
        return sample_stratified_quadrature(shape, point_count)[0]
    points = np.unique(shape.vertices, axis=0)
    if len(points) > point_count:
        spatial_order = KDTree(points).indices
        points = points[spatial_order[np.arange(point_count) * len(points) // point_count]]
    neighbor_distances = KDTree(points).query(points, min(NEIGHBOR_COUNT + 1, len(points)))[0]
    areas = (neighbor_distances**2).sum(1)
    # An outlier is far from all other points, and would outweigh the surface.
    weights = np.minimum(areas, np.quantile(areas, MAX_WEIGHT_QUANTILE))
    padding = (0, point_count - len(points))
    return Quadrature(
        np.pad(points, (padding, (0, 0))), np.pad(weights / weights.mean(), padding), np.zeros(point_count)
    )
