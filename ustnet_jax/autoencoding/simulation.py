"""Simulated scans of a mesh, for the benchmarks. The locator trains on a different simulation."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.sampling import sample_faces
from ustnet_jax.geometry.shape import Shape, join_shapes

POINT_COUNT = 12_000
CANDIDATE_COUNT = 80_000
OUTLIER_FRACTION = 0.01
HOLE_COUNT = 4
RAW_SCAN_MAX_ROTATION = np.radians(30)
MEAN_VIEW_DIRECTION = np.array([0.5, 0.2, 0.85])  # towards the camera
VIEW_DIRECTION_JITTER = 0.3
MIN_VIEW_COSINE = 0.1
RAY_NEIGHBOR_COUNT = 8

# Lengths are fractions of the diagonal of the mesh's bounding box.
NOISE_DEVIATION = 0.001
HOLE_RADIUS = 0.04
RAY_RADIUS = 0.006
DEPTH_TOLERANCE = 0.02
LOG_DENSITY_SLOPE = 1.5


class ScanCondition(NamedTuple):
    """The defects of a simulated scan."""

    noisy: bool = False  # Gaussian noise, outliers and a density gradient
    partial: bool = False  # one camera's view, with holes
    cluttered: bool = False  # with a floor and a wall
    max_rotation: float = 0.0  # in radians; if it is not 0, the scan is also translated


CONDITIONS = {
    "noisy": ScanCondition(noisy=True),
    "partial": ScanCondition(partial=True),
    "cluttered": ScanCondition(cluttered=True),
    "turned": ScanCondition(max_rotation=np.pi),
    "raw": ScanCondition(noisy=True, partial=True, cluttered=True, max_rotation=RAW_SCAN_MAX_ROTATION),
}


def simulate_scan(mesh: Shape, condition: ScanCondition, seed: int) -> tuple[Shape, Shape]:
    """Simulate a scan.

    Args:
        mesh: the scanned mesh, with y up.
        condition: the defects to add.
        seed: the seed of every random choice.

    Returns:
        A cloud of `POINT_COUNT` points, and the ground truth: `mesh` in the cloud's pose.
    """
    rng = np.random.default_rng(seed)
    diagonal = np.linalg.norm(np.ptp(mesh.vertices, axis=0))
    scene = join_shapes([mesh, _build_floor_and_wall(mesh, diagonal)]) if condition.cluttered else mesh
    points, face_indices = sample_faces(scene, CANDIDATE_COUNT, seed)

    density = np.ones(CANDIDATE_COUNT)
    if condition.partial:
        jitter = rng.uniform(-VIEW_DIRECTION_JITTER, VIEW_DIRECTION_JITTER, 3)
        normals = normalize_vectors(compute_face_normals(scene.vertices[scene.faces[face_indices]]))
        density *= _compute_visibility(
            points / diagonal, normals, normalize_vectors(MEAN_VIEW_DIRECTION + jitter)
        )
        for hole_center in points[density > 0][:HOLE_COUNT]:
            density *= np.linalg.norm(points - hole_center, axis=1) > HOLE_RADIUS * diagonal
    if condition.noisy:
        gradient_direction = normalize_vectors(rng.normal(size=3))
        density *= np.exp(LOG_DENSITY_SLOPE * (points - points.mean(0)) @ gradient_direction / diagonal)
    needs_replacement = bool(np.count_nonzero(density) < POINT_COUNT)
    points = rng.choice(points, POINT_COUNT, replace=needs_replacement, p=density / density.sum())

    if condition.noisy:
        points += rng.normal(0, NOISE_DEVIATION * diagonal, points.shape)
        outlier_count = int(OUTLIER_FRACTION * POINT_COUNT)
        points[:outlier_count] = rng.uniform(points.min(0), points.max(0), (outlier_count, 3))
    if not condition.max_rotation:
        return Shape(points), mesh

    axis = normalize_vectors(rng.normal(size=3))
    rotation = Rotation.from_rotvec(axis * condition.max_rotation * rng.uniform(1 / 3, 1)).as_matrix()
    translation = rng.normal(0, diagonal, 3)
    return Shape(points @ rotation + translation), Shape(mesh.vertices @ rotation + translation, mesh.faces)


def _build_floor_and_wall(mesh: Shape, diagonal: np.floating) -> Shape:
    """Build a floor that `mesh` stands on, and a wall slightly behind it."""
    side_margin = 0.1 * diagonal
    min_x, min_y, min_z = mesh.vertices.min(0) - [side_margin, 0, 0.05 * diagonal]
    right, top, front = mesh.vertices.max(0)
    profile = [(top, min_z), (min_y, min_z), (min_y, front)]
    corners = np.array([(x, y, z) for y, z in profile for x in (min_x, right + side_margin)])
    return Shape(corners, np.array([[0, 2, 1], [1, 2, 3], [2, 4, 3], [3, 4, 5]]))


def _compute_visibility(points: np.ndarray, normals: np.ndarray, view_direction: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of points that an orthographic camera sees unoccluded and not edge on."""
    depths = points @ view_direction  # Larger is nearer to the camera.
    projected_points = points - depths[:, None] * view_direction
    _, neighbors = KDTree(projected_points).query(
        projected_points, RAY_NEIGHBOR_COUNT, distance_upper_bound=RAY_RADIUS
    )
    # A missing neighbour has the index N, and so the depth that is appended here.
    front_depths = np.append(depths, -np.inf)[neighbors].max(1)
    return (front_depths < depths + DEPTH_TOLERANCE) & (np.abs(normals @ view_direction) > MIN_VIEW_COSINE)
