"""Fitting the smooth surface that carries a stub, to tell the stub's fillet from it."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.hole_filling import Rim

MIN_SUPPORT_COUNT = 60  # With fewer faces around the cap, the mesh is too coarse to have a fillet.
MIN_FACING_COSINE = 0.3  # between the cap's normal and those of the faces on its side of a thin wall
MIN_SUPPORT_COSINE = 0.6  # between a supporting face's normal and the mean one
MIN_SUPPORT_RADIUS = 1.4  # in cap radii
SECTOR_COUNT = 12
MIN_SECTOR_COUNT = 7  # of the sectors around the cap, that must have supporting faces
FIT_ITERATION_COUNT = 8
MIN_NOISE = 0.001
MAX_NOISE = 0.005  # A surface with a larger median residual is not smooth.


class HeightField(NamedTuple):
    """A quadratic height w over the plane of u and v.

    Attributes:
        origin: The origin of the coordinates, (3,).
        basis: The directions of u, v and w as rows, (3, 3).
        coefficients: Of 1, u, v, u u, u v and v v, (6,).
        noise: The median residual of the fit.
    """

    origin: np.ndarray
    basis: np.ndarray
    coefficients: np.ndarray
    noise: float

    def compute_excess_heights(self, points: np.ndarray) -> np.ndarray:
        """Return how far (N, 3) `points` are above the surface, (N,), in units of its noise."""
        u, v, w = self.basis @ (points - self.origin).T
        return (w - _build_monomials(u, v) @ self.coefficients) / self.noise

    def align_rim(self, rim: Rim) -> Rim:
        """Give `rim` the slopes of this surface, in place of those of a fillet's last faces."""
        u, v, _ = self.basis @ (rim.points + rim.edge_vectors / 2 - self.origin).T
        _, slope_u, slope_v, uu, uv, vv = self.coefficients
        gradients = np.c_[slope_u + 2 * uu * u + uv * v, slope_v + uv * u + 2 * vv * v]
        normals = np.c_[-gradients, np.ones_like(u)] @ self.basis
        normals *= np.sign(rim.vector_area @ self.basis[2])
        return rim._replace(outward=normalize_vectors(np.cross(rim.edge_vectors, normals)))


def fit_supporting_surface(corners: np.ndarray, is_cap: np.ndarray) -> HeightField | None:
    """Fit a height field to the faces around a cap, by iteratively reweighted least squares.

    Args:
        corners: The triangles around the cap, (F, 3, 3).
        is_cap: An (F,) mask of the cap.

    Returns:
        The height field, or None if no smooth surface surrounds the cap.
    """
    area_vectors = compute_face_normals(corners)
    normals = normalize_vectors(area_vectors)
    cap_normal = normalize_vectors(area_vectors[is_cap].sum(0))
    up = normalize_vectors(area_vectors[~is_cap & (normals @ cap_normal > MIN_FACING_COSINE)].sum(0))
    basis = np.r_[np.linalg.svd(up[None])[2][1:], [up]]
    cap_points = corners[is_cap].reshape(-1, 3)
    origin = (cap_points.min(0) + cap_points.max(0)) / 2
    cap_radius = np.linalg.norm(cap_points - origin, axis=1).max()

    u, v, w = basis @ (corners.mean(1) - origin).T
    is_support = (normals @ up > MIN_SUPPORT_COSINE) & (np.hypot(u, v) > MIN_SUPPORT_RADIUS * cap_radius)
    if is_support.sum() < MIN_SUPPORT_COUNT:
        return None

    monomials = _build_monomials(u, v)
    areas = np.linalg.norm(area_vectors, axis=1) * is_support
    weights = areas
    for _ in range(FIT_ITERATION_COUNT):
        scales = np.sqrt(weights)
        coefficients = np.linalg.lstsq(monomials * scales[:, None], w * scales)[0]
        residuals = w - monomials @ coefficients
        noise = max(MIN_NOISE, float(np.median(np.abs(residuals[is_support]))))
        weights = areas / (1 + (residuals / (2 * noise)) ** 2)  # The Cauchy loss.

    is_inlier = is_support & (np.abs(residuals) < 2 * noise)
    sectors = np.floor(np.arctan2(v, u)[is_inlier] * SECTOR_COUNT / (2 * np.pi))
    if noise > MAX_NOISE or len(np.unique(sectors)) < MIN_SECTOR_COUNT:
        return None
    return HeightField(origin, basis, coefficients, noise)


def _build_monomials(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.c_[np.ones_like(u), u, v, u * u, u * v, v * v]
