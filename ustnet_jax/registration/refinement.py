"""Non-rigid ICP, which moves each vertex on to the scan to recover detail that the shape model lacks.

Lengths are in the shape model's units.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from ustnet_jax.geometry.connectivity import build_adjacency
from ustnet_jax.registration.matching import (
    LinearSystem,
    Matches,
    SurfaceMatcher,
    compute_robust_weights,
)
from ustnet_jax.registration.samples import ScanSamples


class RefinementStage(NamedTuple):
    """The settings of one iteration."""

    robust_scale: float
    min_smoothing_length: float
    point_stride: int  # used if the scan has more than `MAX_POINTS_WITHOUT_STRIDE` points


STAGES = (
    RefinementStage(0.015, 0.015, 4),
    RefinementStage(0.008, 0.008, 3),
    RefinementStage(0.005, 0.002, 1),
)
MAX_POINTS_WITHOUT_STRIDE = 8000
SMOOTHING_LENGTH_PER_NOISE = 12
# Displacements decay over this distance into regions that the scan does not cover.
DECAY_LENGTH = 0.15
MAX_SOLVER_ITERATIONS = 40
SOLVER_TOLERANCE = 1e-2


class NonRigidRefiner:
    """Point-to-plane non-rigid ICP, with a screened graph Laplacian as the regulariser."""

    def __init__(self, matcher: SurfaceMatcher) -> None:
        self.matcher = matcher
        neighbors = build_adjacency(matcher.faces, len(matcher.vertex_areas)).sign()  # ty: ignore[missing-attribute]
        screening = (matcher.vertex_areas + 1e-9) / DECAY_LENGTH**2
        self.stiffness = (diags_array(neighbors.sum(1) + screening) - neighbors).tocsr()

    def refine_vertices(self, vertices: np.ndarray, scan: ScanSamples) -> tuple[np.ndarray, Matches]:
        """Move the shape model's (V, 3) `vertices` on to `scan`. Both are in the model's frame.

        Returns:
            The moved vertices, and the last iteration's matches with their distances from those vertices.
        """
        displacements = np.zeros_like(vertices)
        point_spacing = np.sqrt(np.median(scan.areas))
        for stage in STAGES:
            stride = stage.point_stride if len(scan.points) > MAX_POINTS_WITHOUT_STRIDE else 1
            subset = scan.select(slice(None, None, stride))
            matches = self.matcher.match(vertices + displacements, subset.points, 2 * stage.robust_scale)
            if len(matches.point_indices) < 2:
                break
            noise = matches.estimate_noise()
            normal_cosines = np.abs((matches.normals * subset.normals[matches.point_indices]).sum(1))
            areas = subset.areas[matches.point_indices] * len(scan.points) / len(subset.points)
            robust_weights = compute_robust_weights(matches.distances, max(stage.robust_scale, 3 * noise))
            weights = robust_weights * normal_cosines * np.sqrt(areas)
            # Smoothing over this length averages out the noise, and interpolates between the points.
            weights /= max(stage.min_smoothing_length, SMOOTHING_LENGTH_PER_NOISE * noise, point_spacing / 4)
            displacements += self._solve_update(matches.build_system(weights, len(vertices)), displacements)
        vertices = vertices + displacements
        offsets = subset.points[matches.point_indices] - matches.closest_points.interpolate(vertices)
        return vertices, matches._replace(distances=np.einsum("pc,pc->p", offsets, matches.directions))

    def _solve_update(self, system: LinearSystem, displacements: np.ndarray) -> np.ndarray:
        """Solve the regularised normal equations by Jacobi-preconditioned conjugate gradients."""
        matrix = system.matrix.astype(float)
        transposed_matrix = matrix.T

        def apply_normal_matrix(update: np.ndarray) -> np.ndarray:
            return transposed_matrix @ (matrix @ update) + (self.stiffness @ update.reshape(-1, 3)).ravel()

        # The preconditioner is the same for a vertex's three coordinates, so the result is equivariant.
        data_diagonal = np.bincount(matrix.indices // 3, matrix.data**2, len(displacements)) / 2
        preconditioner = diags_array(1 / (data_diagonal + self.stiffness.diagonal()).repeat(3))
        right_side = transposed_matrix @ system.targets - (self.stiffness @ displacements).ravel()
        unknown_count = displacements.size
        operator = LinearOperator((unknown_count, unknown_count), apply_normal_matrix, dtype=float)  # ty: ignore[parameter-already-assigned]
        update, _ = cg(
            operator, right_side, rtol=SOLVER_TOLERANCE, maxiter=MAX_SOLVER_ITERATIONS, M=preconditioner
        )
        return update.reshape(-1, 3)
