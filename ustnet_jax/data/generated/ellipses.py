"""ELLIPSES (Pierson et al., 2022): one random mesh of the sphere, stretched along the axes."""

import functools

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from ustnet_jax.geometry.shape import Shape

VERTEX_COUNT = 256
RADIUS_RANGE = (0.5, 1.5)
DENSITY_RATIO = 5  # between the two hemispheres of the unbalanced mesh
REPARAMETERIZATIONS = ("shifted", "unbalanced")


def generate_ellipsoid(seed: int, domain: str) -> Shape:
    """Generate the ellipsoid of `seed`. There is only one `domain`."""
    sphere = _build_sphere("original")
    return Shape(sphere.vertices * np.random.default_rng(seed).uniform(*RADIUS_RANGE, 3), sphere.faces.copy())


def reparameterize_ellipsoid(name: str, vertices: np.ndarray) -> Shape:
    """Remesh an ellipsoid exactly.

    Args:
        name: one of `REPARAMETERIZATIONS`.
        vertices: (V, 3), of a mesh from `generate_ellipsoid`.
    """
    original_vertices = _build_sphere("original").vertices
    sphere = _build_sphere(name)
    # The ratio is the least-squares estimate of the three radii.
    return Shape(
        sphere.vertices * (vertices * original_vertices).sum(0) / (original_vertices**2).sum(0), sphere.faces
    )


@functools.cache
def _build_sphere(name: str) -> Shape:
    """Triangulate random points of the unit sphere. `name` is "original" or in `REPARAMETERIZATIONS`."""
    if name == "shifted":
        original_mesh = _build_sphere("original")
        return Shape(
            original_mesh.vertices @ Rotation.from_rotvec([0.9, 0.6, -0.7]).as_matrix(), original_mesh.faces
        )
    points = np.random.default_rng(list(name.encode())).normal(size=(VERTEX_COUNT, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    if name == "unbalanced":
        points[:, 0] = np.abs(points[:, 0]) * np.where(np.arange(VERTEX_COUNT) % (DENSITY_RATIO + 1), 1, -1)
    faces = ConvexHull(points).simplices.astype(np.int64)
    is_outward = np.linalg.det(points[faces]) > 0
    return Shape(points, np.where(is_outward[:, None], faces, faces[:, ::-1]))
