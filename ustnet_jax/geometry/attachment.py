"""How points and line segments that lie on a surface follow its deformation or its partial removal."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.geometry.projection import compute_surface_distances, project_onto_mesh
from ustnet_jax.geometry.shape import Shape

# Distances, as fractions of the diagonal of the surface's bounding box.
ON_SURFACE_TOLERANCE = 0.01  # CAD exporters tessellate edge lines and faces separately.
_COINCIDENCE_TOLERANCE = 1e-4
_SNAP_TOLERANCE = 2e-3
_BISECTION_STEPS = 7  # From samples that are ON_SURFACE_TOLERANCE apart to below _COINCIDENCE_TOLERANCE.


def compute_diagonal(points: np.ndarray) -> float:
    """Return the length of the diagonal of the bounding box of `points`, (..., 3)."""
    return float(np.linalg.norm(np.ptp(points.reshape(-1, 3), axis=0)))


def transport_points(
    mesh: Shape, new_vertices: np.ndarray, points: np.ndarray, *, only_on_surface: bool = False
) -> np.ndarray:
    """Move points with a mesh: by its best affine motion, plus the residual at the closest surface point.

    Args:
        mesh: The mesh before the motion.
        new_vertices: Its vertices after the motion, (V, 3).
        points: (N, 3) positions before the motion.
        only_on_surface: Whether points that are beyond `ON_SURFACE_TOLERANCE` of the mesh stay in place.

    Returns:
        (N, 3) positions. A point stays exactly in place if the closest surface point does.
    """
    if not len(points):
        return points
    used_indices = np.unique(mesh.faces)
    displacements = new_vertices - mesh.vertices
    centered_vertices = mesh.vertices[used_indices] - mesh.vertices[used_indices].mean(axis=0)
    centered_displacements = displacements[used_indices] - displacements[used_indices].mean(axis=0)
    gradient = np.linalg.lstsq(centered_vertices, centered_displacements, rcond=1e-6)[0]
    closest_points = project_onto_mesh(mesh, points)
    offsets = points - closest_points.interpolate(mesh.vertices)
    surface_displacements = closest_points.interpolate(displacements)
    is_moved = surface_displacements.any(axis=1)
    if only_on_surface:
        is_moved &= np.linalg.norm(offsets, axis=1) <= ON_SURFACE_TOLERANCE * compute_diagonal(
            centered_vertices
        )
    return np.where(is_moved[:, None], points + surface_displacements + offsets @ gradient, points)


class SegmentPieces(NamedTuple):
    """What remains of line segments, in their order.

    Attributes:
        segments: The segment that each piece belongs to, (P,).
        spans: Where each piece starts and stops along its segment, (P, 2), from 0 to 1.
    """

    segments: np.ndarray
    spans: np.ndarray

    @classmethod
    def create_uncut(cls, segment_count: int) -> "SegmentPieces":
        """Return one whole piece for each segment."""
        return cls(np.arange(segment_count), np.tile([0.0, 1.0], (segment_count, 1)))

    @property
    def is_cut(self) -> np.ndarray:
        """(P, 2) bool: whether each end of each piece lies inside its segment."""
        return self.spans != [0, 1]


class RemovedSurface:
    """The region that an edit removes from a mesh.

    Args:
        removed: The corners of the faces that were deleted or cut, (R, 3, 3) with R > 0.
        remaining: The corners of the other faces and of the fragments of the cut ones, (K, 3, 3).
    """

    def __init__(self, removed_points: np.ndarray, remaining_points: np.ndarray) -> None:
        self._removed = removed_points
        self._remaining = remaining_points
        self._diagonal = compute_diagonal(np.concatenate([removed_points, remaining_points]))
        self.tolerance = ON_SURFACE_TOLERANCE * self._diagonal

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return a mask, (N,), of the `points`, (N, 3), that lie on the removed region."""
        margin = _COINCIDENCE_TOLERANCE * self._diagonal
        result = np.zeros(len(points), bool)
        to_removed = self._measure_distances(self._removed, points)
        near_indices = np.flatnonzero(to_removed <= self.tolerance)
        to_remaining = self._measure_distances(self._remaining, points[near_indices])
        result[near_indices] = to_remaining > to_removed[near_indices] + margin
        # Where a removed piece rested on a remaining face, its edges lie on both, and belong to the piece.
        shared_indices = near_indices[to_remaining <= margin]
        shared_indices = shared_indices[
            self._measure_distances(_convert_to_edges(self._removed), points[shared_indices]) <= margin / 2
        ]
        result[shared_indices] = (
            self._measure_distances(_convert_to_edges(self._remaining), points[shared_indices]) > margin
        )
        return result

    def clip_segments(self, segments: np.ndarray) -> SegmentPieces:
        """Subtract the removed region from line segments.

        Args:
            segments: (S, 2, 3) end points. A segment that does not lie wholly on the mesh is not clipped.

        Returns:
            The pieces that remain.
        """
        lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
        is_candidate = _overlaps_box(segments, self._removed, self.tolerance) & (
            lengths < 1.1 * self._diagonal
        )
        candidates = np.flatnonzero(is_candidate)
        sample_counts = np.maximum(np.ceil(lengths[candidates] / self.tolerance).astype(int) + 1, 3)
        segment_indices = np.repeat(candidates, sample_counts)
        ranks = np.arange(len(segment_indices)) - np.searchsorted(segment_indices, segment_indices)
        fractions = ranks / np.repeat(sample_counts - 1, sample_counts)
        points = _interpolate_segments(segments[segment_indices], fractions)
        is_removed = self.contains(points)

        kept_samples = np.flatnonzero(np.isin(segment_indices, segment_indices[is_removed]) & ~is_removed)
        off_surface_samples = kept_samples[
            self._measure_distances(self._remaining, points[kept_samples]) > self.tolerance
        ]
        clipped_segments = np.setdiff1d(segment_indices[is_removed], segment_indices[off_surface_samples])
        is_kept = np.isin(segment_indices, clipped_segments) & ~is_removed

        # A piece is a run of kept samples. It ends at its segment's end, or before the next removed sample.
        run_starts = np.flatnonzero(is_kept & ((fractions == 0) | np.roll(is_removed, 1)))
        run_stops = np.flatnonzero(is_kept & ((fractions == 1) | np.roll(is_removed, -1)))
        ends = np.column_stack([run_starts, run_stops])
        pieces = SegmentPieces(segment_indices[run_starts], fractions[ends])
        is_cut = fractions[ends] != [0, 1]
        removed_neighbors = (ends + np.array([-1, 1]))[is_cut]
        pieces.spans[is_cut] = self._find_boundaries(
            segments[segment_indices[removed_neighbors]], pieces.spans[is_cut], fractions[removed_neighbors]
        )
        is_long = np.diff(pieces.spans)[:, 0] * lengths[pieces.segments] > _SNAP_TOLERANCE * self._diagonal

        uncut_segments = np.setdiff1d(np.arange(len(segments)), clipped_segments)
        rows = np.r_[uncut_segments, pieces.segments[is_long]]
        spans = np.r_[SegmentPieces.create_uncut(len(uncut_segments)).spans, pieces.spans[is_long]]
        order = np.argsort(rows, kind="stable")
        return SegmentPieces(rows[order], spans[order])

    def _find_boundaries(
        self, segments: np.ndarray, kept_fractions: np.ndarray, removed_fractions: np.ndarray
    ) -> np.ndarray:
        """Bisect between a kept and a removed fraction of each segment, and snap to a cut vertex."""
        from scipy.spatial import KDTree  # Reading a file imports this module, and must not load SciPy.

        if not len(segments):
            return kept_fractions
        for _ in range(_BISECTION_STEPS):
            midpoints = (kept_fractions + removed_fractions) / 2
            is_removed = self.contains(_interpolate_segments(segments, midpoints))
            kept_fractions = np.where(is_removed, kept_fractions, midpoints)
            removed_fractions = np.where(is_removed, midpoints, removed_fractions)
        vertices = self._remaining.reshape(-1, 3)
        distances, nearest_indices = KDTree(vertices).query(_interpolate_segments(segments, kept_fractions))
        directions = segments[:, 1] - segments[:, 0]
        projections = np.vecdot(vertices[nearest_indices] - segments[:, 0], directions) / np.vecdot(
            directions, directions
        )
        return np.where(distances < _SNAP_TOLERANCE * self._diagonal, projections.clip(0, 1), kept_fractions)

    def _measure_distances(self, triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return each point's distance to the triangles. One beyond twice the tolerance may be infinite."""
        distances = np.full(len(points), np.inf)
        if not (len(points) and len(triangles)):
            return distances
        triangles = triangles[_overlaps_box(triangles, points[None], 2 * self.tolerance)]
        if len(triangles):
            is_near = _overlaps_box(points[:, None], triangles, 2 * self.tolerance)
            mesh = Shape(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3))
            distances[is_near] = compute_surface_distances(mesh, points[is_near])
        return distances


def _interpolate_segments(segments: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    return segments[:, 0] + fractions[:, None] * (segments[:, 1] - segments[:, 0])


def _convert_to_edges(triangles: np.ndarray) -> np.ndarray:
    """Return each edge as a degenerate triangle, (3 F, 3, 3)."""
    return triangles[:, [[0, 1, 1], [1, 2, 2], [2, 0, 0]]].reshape(-1, 3, 3)


def _overlaps_box(elements: np.ndarray, other_elements: np.ndarray, margin: float) -> np.ndarray:
    """Test the bounding box of each element, (N, K, 3), against the padded box of `other_elements`."""
    low = other_elements.min(axis=(0, 1)) - margin
    high = other_elements.max(axis=(0, 1)) + margin
    return ((elements.max(axis=1) >= low) & (elements.min(axis=1) <= high)).all(axis=1)
