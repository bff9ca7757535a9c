"""A scan as points with normals and areas, whether it is a mesh or a cloud."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.normals import compute_principal_axes
from ustnet_jax.geometry.procrustes import SimilarityTransform
from ustnet_jax.geometry.sampling import compute_face_areas, sample_faces
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import deduplicate_points

MAX_SAMPLES = 24_000
NEIGHBOR_COUNT = 12
# A neighbourhood is planar if at most this fraction of its variance is along its normal.
MAX_PLANAR_VARIANCE_FRACTION = 0.04
# A cloud's point is an outlier if it represents more than this many median areas.
MAX_RELATIVE_AREA_PLANAR = 30.0
MAX_RELATIVE_AREA_NONPLANAR = 6.0


class ScanSamples(NamedTuple):
    """Samples of a scan's surface, in k-d tree order, so that consecutive ones are mostly neighbours."""

    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), with arbitrary signs
    areas: np.ndarray  # (N,): the surface area that each point represents

    @classmethod
    def from_shape(cls, scan: Shape) -> Self:
        """Take up to `MAX_SAMPLES` samples of a mesh or a cloud."""
        return cls._from_mesh(scan) if scan.is_mesh else cls._from_cloud(scan.vertices)

    @classmethod
    def _from_mesh(cls, mesh: Shape) -> Self:
        points, face_indices = sample_faces(mesh, MAX_SAMPLES)
        order = KDTree(points, leafsize=2, balanced_tree=False).indices
        normals = normalize_vectors(compute_face_normals(mesh.vertices[mesh.faces[face_indices[order]]]))
        return cls(points[order], normals, np.full(MAX_SAMPLES, compute_face_areas(mesh).sum() / MAX_SAMPLES))

    @classmethod
    def _from_cloud(cls, cloud: np.ndarray) -> Self:
        """Estimate normals by local PCA and areas by nearest-neighbour distance, and drop the outliers."""
        indices = np.random.default_rng(0).choice(len(cloud), min(len(cloud), MAX_SAMPLES), replace=False)
        points = deduplicate_points(cloud[indices])
        tree = KDTree(points, leafsize=8)
        points = points[tree.indices]
        neighbor_count = min(NEIGHBOR_COUNT, len(points))
        distances, neighbors = tree.query(points, range(1, neighbor_count + 1), workers=-1)
        variances, axes = compute_principal_axes(tree.data[neighbors])
        areas = np.pi * distances[:, -1] ** 2 / neighbor_count

        # An outlier is far from its neighbours, and usually not coplanar with them.
        is_nonplanar = variances[:, 0] > MAX_PLANAR_VARIANCE_FRACTION * variances.sum(1)
        max_relative_areas = np.where(is_nonplanar, MAX_RELATIVE_AREA_NONPLANAR, MAX_RELATIVE_AREA_PLANAR)
        is_inlier = areas <= max_relative_areas * np.median(areas)
        return cls(points[is_inlier], axes[is_inlier, :, 0], areas[is_inlier])

    def select(self, indices: np.ndarray | slice) -> Self:
        """Return the samples at `indices`, which may also be a mask. Their areas are unchanged."""
        return type(self)(*(array[indices] for array in self))

    def transform_to_model(self, pose: SimilarityTransform) -> Self:
        """Apply the inverse of `pose`, which maps the shape model's frame to the scan's."""
        points = pose.apply_inverse(self.points)
        return type(self)(points, self.normals @ pose.rotation.T, self.areas / pose.scale**2)

    def resample_evenly(self, sample_count: int) -> Self:
        """Return `sample_count` samples of equal area, by systematic resampling. Some may repeat."""
        cumulative_areas = self.areas.cumsum()
        total_area = cumulative_areas[-1]
        indices = np.searchsorted(
            cumulative_areas, (np.arange(sample_count) + 0.5) / sample_count * total_area
        )
        return type(self)(
            self.points[indices], self.normals[indices], np.full(sample_count, total_area / sample_count)
        )


def crop_scan(scan: Shape, pose: SimilarityTransform, box_min: np.ndarray, box_max: np.ndarray) -> Shape:
    """Keep a cloud's points that are in a box, or a mesh's faces whose bounding boxes intersect it.

    Args:
        scan: a mesh or a cloud.
        pose: the map from the box's frame to the scan's.
        box_min: (3,), the box's lower corner.
        box_max: (3,), its upper corner.
    """
    points = pose.apply_inverse(scan.vertices)
    is_outside_plane = np.hstack([points < box_min, points > box_max])
    if not scan.is_mesh:
        return Shape(scan.vertices[~is_outside_plane.any(1)])
    # Cohen-Sutherland outcodes: a face is rejected if all its corners are outside the same plane.
    outcodes = np.packbits(is_outside_plane, axis=1)[scan.faces.T, 0]
    return Shape(scan.vertices, scan.faces[(outcodes[0] & outcodes[1] & outcodes[2]) == 0])
