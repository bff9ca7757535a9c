"""Closest-point correspondences from a scan to the template, and their point-to-plane equations.

Lengths are in the shape model's units.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ustnet_jax.geometry.connectivity import compute_boundary_mask
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.projection import BarycentricPoints, project_onto_candidates
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.registration.shape_model import ShapeModel

# This many seed points are distributed by area. In addition each face gets at least one, up to the maximum.
AREA_SEED_COUNT = 6000
MAX_PER_FACE_SEEDS = 14_000
SEED_DISTANCE_MARGIN = 0.02  # A seed is further from a query than its face's closest point is.
MAX_POINTS_FOR_ONE_THREAD = 5000
TANGENTIAL_TOLERANCE = 0.004
# For Gaussian noise, the standard deviation over the median absolute difference of two samples.
DEVIATION_PER_MEDIAN_DIFFERENCE = 1.05


class LinearSystem(NamedTuple):
    """The weighted least-squares problem `matrix @ displacements.ravel() = targets`."""

    matrix: csr_array  # (N, 3 V), for (V, 3) displacements of the vertices
    targets: np.ndarray  # (N,)

    @classmethod
    def from_constraints(
        cls,
        points: BarycentricPoints,
        directions: np.ndarray,
        distances: np.ndarray,
        weights: np.ndarray,
        vertex_count: int,
    ) -> Self:
        """Build one equation for each point: it should move by its distance along its direction.

        Args:
            points: N linear combinations of the vertices.
            directions: (N, 3) unit vectors.
            distances: (N,) signed distances.
            weights: (N,), the reciprocal of each equation's expected error.
            vertex_count: V.
        """
        values = (points.weights * weights[:, None])[:, :, None] * directions[:, None]
        columns = 3 * points.corners[:, :, None] + np.arange(3)
        row_starts = np.arange(len(distances) + 1) * 3 * points.corners.shape[1]
        matrix = csr_array(
            (values.astype(np.float32).ravel(), columns.ravel(), row_starts),
            shape=(len(distances), 3 * vertex_count),
        )
        return cls(matrix, (distances * weights).astype(np.float32))


class Matches(NamedTuple):
    """The closest points on the template of the N query points that have one."""

    point_indices: np.ndarray  # (N,), into the query points
    closest_points: BarycentricPoints
    normals: np.ndarray  # (N, 3): the template's, outwards
    directions: np.ndarray  # (N, 3): the unit gradient of the signed distance
    distances: np.ndarray  # (N,): signed, and positive on the normal's side

    def build_system(self, weights: np.ndarray, vertex_count: int) -> LinearSystem:
        """Return the point-to-plane equations, with (N,) `weights`."""
        return LinearSystem.from_constraints(
            self.closest_points, self.directions, self.distances, weights, vertex_count
        )

    def estimate_noise(self) -> float:
        """Estimate the scan noise's standard deviation. Consecutive points must be spatial neighbours."""
        if len(self.distances) < 2:
            return 0.0
        return DEVIATION_PER_MEDIAN_DIFFERENCE * float(np.median(np.abs(np.diff(self.distances))))


class SurfaceMatcher:
    """Approximate closest points: a k-d tree of seed points proposes triangles, which are tested exactly.

    Attributes:
        vertex_areas: (V,), each vertex's part of the mean shape's area.
        seed_faces: (seeds,), the index of the face that each seed lies on.
        seed_matrix: sparse (seeds, V), which maps the vertices to the seeds' positions.
    """

    def __init__(self, model: ShapeModel) -> None:
        vertex_count = len(model.mean)
        self.faces = model.faces
        self.is_boundary_vertex = np.zeros(vertex_count, bool)
        self.is_boundary_vertex[model.faces[compute_boundary_mask(model.faces)]] = True
        areas = compute_face_areas(Shape(model.mean, model.faces))
        self.vertex_areas = np.bincount(model.faces.ravel(), areas.repeat(3) / 3, vertex_count)

        # In a very fine mesh a small face may get no seed, because its neighbours' planes approximate it.
        min_seeds_per_face = min(1, MAX_PER_FACE_SEEDS / len(areas))
        fractional_counts = np.maximum(AREA_SEED_COUNT * areas / areas.sum(), min_seeds_per_face)
        seed_counts = np.diff(np.floor(fractional_counts.cumsum() + 0.5), prepend=0).astype(int)
        self.seed_faces = np.arange(len(areas)).repeat(seed_counts)
        barycentric = np.random.default_rng(0).dirichlet(np.ones(3), len(self.seed_faces))
        barycentric[seed_counts[self.seed_faces] == 1] = 1 / 3  # A face's only seed is its centroid.
        row_starts = 3 * np.arange(len(barycentric) + 1)
        self.seed_matrix = csr_array(
            (barycentric.ravel(), model.faces[self.seed_faces].ravel(), row_starts),
            shape=(len(barycentric), vertex_count),
        )

    def compute_seed_normals(self, vertices: np.ndarray) -> np.ndarray:
        """Return the (seeds, 3) unit normals on the template with these (V, 3) vertices."""
        return normalize_vectors(compute_face_normals(vertices[self.faces]))[self.seed_faces]

    def match(
        self,
        vertices: np.ndarray,
        points: np.ndarray,
        max_distance: float,
        features: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Matches:
        """Find each point's closest point on the template. Those on its boundary are rejected.

        Args:
            vertices: (V, 3), the template's current vertices.
            points: (N, 3) query points.
            max_distance: the approximate distance beyond which a point has no match.
            features: (seeds, K) and (N, K) additional coordinates for the nearest-neighbour search.
        """
        seeds = self.seed_matrix @ vertices
        queries = points
        candidate_count = 2
        if features:
            seeds = np.hstack([seeds, features[0]])
            queries = np.hstack([points, features[1]])
            candidate_count = 1
        tree = KDTree(seeds, leafsize=24, balanced_tree=False, compact_nodes=False)
        _, nearest_seeds = tree.query(
            queries,
            range(1, candidate_count + 1),
            distance_upper_bound=max_distance + SEED_DISTANCE_MARGIN,
            workers=-1 if len(points) > MAX_POINTS_FOR_ONE_THREAD else 1,
        )
        point_indices = np.flatnonzero(nearest_seeds[:, -1] < len(seeds))
        candidate_faces = self.seed_faces[nearest_seeds[point_indices]]
        face_indices, barycentric = project_onto_candidates(
            Shape(vertices, self.faces), candidate_faces, points[point_indices]
        )
        corners = self.faces[face_indices]

        uses_interior_vertex = ((barycentric > 0) & ~self.is_boundary_vertex[corners]).any(1)
        kept_indices = np.flatnonzero(uses_interior_vertex | (barycentric > 0).all(1))
        point_indices = point_indices[kept_indices]
        corners = corners[kept_indices]
        barycentric = barycentric[kept_indices]

        triangles = vertices[corners]
        offsets = points[point_indices] - np.einsum("pk,pkc->pc", barycentric, triangles)
        normals = normalize_vectors(compute_face_normals(triangles))
        # A small tangential offset means only that the true triangle was not a candidate, so it is removed.
        heights = np.einsum("pc,pc->p", offsets, normals)
        tangential_offsets = offsets - heights[:, None] * normals
        tangential_lengths = np.linalg.norm(tangential_offsets, axis=1)
        offsets -= (
            tangential_offsets * np.minimum(1, TANGENTIAL_TOLERANCE / (tangential_lengths + 1e-30))[:, None]
        )
        directions = normalize_vectors(offsets * np.where(heights < 0, -1, 1)[:, None] + 1e-12 * normals)
        distances = np.einsum("pc,pc->p", offsets, directions)
        return Matches(point_indices, BarycentricPoints(corners, barycentric), normals, directions, distances)


def compute_robust_weights(residuals: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Return Geman-McClure row weights, which suppress `residuals` that are much larger than `scale`."""
    return 1 / (1 + (residuals / scale) ** 2)
