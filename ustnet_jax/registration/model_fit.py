"""Fitting the shape model's pose and code to a scan, by robust Gauss-Newton steps from coarse to fine.

Lengths are in the model's units, and the equations are written in its frame.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.procrustes import SimilarityTransform
from ustnet_jax.geometry.projection import BarycentricPoints
from ustnet_jax.registration.matching import LinearSystem, SurfaceMatcher, compute_robust_weights
from ustnet_jax.registration.samples import ScanSamples
from ustnet_jax.registration.shape_model import ShapeModel
from ustnet_jax.registration.votes import Votes

# Fitting landmarks to votes. A landmark's kernel width starts in proportion to its RMS displacement in the
# training set, and is annealed to the minimum.
LANDMARK_ITERATIONS = 8
MIN_KERNEL_WIDTH = 0.04
MAX_KERNEL_WIDTH = 0.25
WIDTH_PER_DISPLACEMENT = 1.5
LANDMARK_ERROR = 0.015
# The outlier term of the mixture, and its growth with a point's probability of being clutter.
OUTLIER_WEIGHT = 0.02
CLUTTER_OUTLIER_WEIGHT = 0.1

# Fitting the surface to the voting points: each iteration's residual scale, and per unit of that scale, the
# search's weights for the normal and for the position on the mean shape.
VOTE_RESIDUAL_SCALES = np.geomspace(0.02, 0.004, 10)
NORMAL_FEATURE_WEIGHT = 1.5
POSITION_FEATURE_WEIGHT = 75.0

# ICP has converged when this quantile of the vertices' movements is below the tolerance.
CONVERGENCE_QUANTILE = 0.98
CONVERGENCE_TOLERANCE = 0.001

# A Gauss-Newton step is a rotation vector (3), a translation (3), a log scale (1), and the code.
POSE_PARAMETER_COUNT = 7
POSE_DAMPING = 25.0
LOG_SCALE_DEVIATION = 0.03
MAX_LOG_SCALE_STEP = 0.2
# In residual scales. A linearised step that rotates a limb far also stretches it.
CONSTRAINT_TOLERANCE = 0.5


class IcpLevel(NamedTuple):
    """One level of the coarse-to-fine schedule."""

    min_residual_scale: float
    max_points: int
    max_iterations: int


COARSE_LEVELS = (IcpLevel(0.04, 1500, 4), IcpLevel(0.015, 1500, 4))
FINE_LEVELS = (
    IcpLevel(0.005, 2500, 8),
    IcpLevel(0.002, 2500, 10),
    IcpLevel(0.0008, 6000, 4),
    IcpLevel(0.0003, 24_000, 1),
)


class ModelFit(NamedTuple):
    """The shape model's parameters for one scan."""

    pose: SimilarityTransform  # from the model to the scan
    code: np.ndarray  # (modes,), in standard deviations


class ModelFitter:
    """Fits a `ShapeModel` to vertices, to the locator's votes, or to a scan's surface."""

    def __init__(self, model: ShapeModel) -> None:
        self.model = model
        self.matcher = SurfaceMatcher(model)
        vertex_displacements = np.linalg.norm(model.modes.reshape(len(model.mean), -1), axis=1)
        landmark_displacements = vertex_displacements[model.landmark_corners].mean(1)
        self.kernel_widths = np.clip(
            WIDTH_PER_DISPLACEMENT * landmark_displacements, MIN_KERNEL_WIDTH, MAX_KERNEL_WIDTH
        )

    def initialize_fit(self, pose: SimilarityTransform) -> ModelFit:
        """Return the mean shape in `pose`."""
        return ModelFit(pose, np.zeros(self.model.modes.shape[1]))

    def fit_to_vertices(self, vertices: np.ndarray, scale: float | None) -> ModelFit:
        """Fit the model to a registered mesh, by alternating Procrustes alignment and projection.

        Args:
            vertices: (V, 3), with the template's topology.
            scale: the pose's scale, or None to estimate it.
        """
        model = self.model
        variances = np.einsum("vm,vm->m", model.modes, model.modes) + 1e-4
        fit = self.initialize_fit(SimilarityTransform.from_correspondences(model.mean, vertices, scale=scale))
        for _ in range(2):
            offsets = (fit.pose.apply_inverse(vertices) - model.mean).ravel().astype(np.float32)
            code = offsets @ model.modes / variances
            pose = SimilarityTransform.from_correspondences(model.decode(code), vertices, scale=scale)
            fit = ModelFit(pose, code)
        return fit

    def fit_to_votes(self, fit: ModelFit, votes: Votes) -> ModelFit:
        """Improve `fit`: first fit the landmarks to `votes`, and then the surface to the voting points."""
        prior_scale = float(fit.pose.scale)
        fit = self._fit_landmarks(fit, votes, prior_scale)
        return self._fit_to_voting_points(fit, votes, prior_scale)

    def find_inlier_votes(self, fit: ModelFit, votes: Votes) -> np.ndarray:
        """Return the (votes,) mask of points that are near the landmarks which they voted for."""
        landmarks, _ = self.model.compute_landmarks(self.model.decode(fit.code))
        points = fit.pose.apply_inverse(votes.points)
        responsibilities = _compute_responsibilities(
            votes.probabilities, points, landmarks, self.kernel_widths
        )
        return responsibilities.sum(1) > 0.5

    def fit_to_surface(self, fit: ModelFit, scan: ScanSamples, levels: Sequence[IcpLevel]) -> ModelFit:
        """Improve `fit` by robust point-to-plane ICP on `scan`, running each of `levels` to convergence."""
        prior_scale = float(fit.pose.scale)
        vertices = self.model.decode(fit.code)
        for level in levels:
            stride = math.ceil(len(scan.points) / level.max_points)
            subset = scan.select(slice(None, None, stride))
            max_distance = 8 * level.min_residual_scale + 0.01
            for _ in range(level.max_iterations):
                matches = self.matcher.match(vertices, fit.pose.apply_inverse(subset.points), max_distance)
                if not len(matches.point_indices):
                    return fit
                residual_scale = max(level.min_residual_scale, 1.5 * np.median(np.abs(matches.distances)))
                posed_normals = matches.normals @ fit.pose.rotation
                normal_cosines = np.abs((posed_normals * subset.normals[matches.point_indices]).sum(1))
                robust_weights = compute_robust_weights(matches.distances, 3 * residual_scale)
                system = matches.build_system(robust_weights * normal_cosines / residual_scale, len(vertices))

                previous_vertices = fit.pose.apply(vertices)
                fit = self._take_step(fit, vertices, system, prior_scale, residual_scale)
                vertices = self.model.decode(fit.code)
                movements = np.linalg.norm(fit.pose.apply_inverse(previous_vertices) - vertices, axis=1)
                if np.quantile(movements, CONVERGENCE_QUANTILE) < CONVERGENCE_TOLERANCE:
                    break
        return fit

    def _fit_landmarks(self, fit: ModelFit, votes: Votes, prior_scale: float) -> ModelFit:
        """Run expectation-maximisation as in coherent point drift, with the votes as the mixture's prior."""
        model = self.model
        # Each landmark has one equation for each axis.
        landmark_points = BarycentricPoints(
            model.landmark_corners.repeat(3, 0), model.landmark_weights.repeat(3, 0)
        )
        axes = np.tile(np.eye(3), (len(model.landmark_corners), 1))
        for widths in np.geomspace(self.kernel_widths, MIN_KERNEL_WIDTH, LANDMARK_ITERATIONS):
            vertices = model.decode(fit.code)
            points = fit.pose.apply_inverse(votes.points)
            landmarks, _ = model.compute_landmarks(vertices)
            responsibilities = _compute_responsibilities(votes.probabilities, points, landmarks, widths)
            masses = responsibilities.sum(0) + 1e-9
            offsets = responsibilities.T @ points / masses[:, None] - landmarks
            # The fraction of each landmark's part of the template's area that its votes account for.
            coverage = np.minimum(masses * len(landmarks) * votes.point_area / prior_scale**2, 1)
            weights = (coverage**0.5 / LANDMARK_ERROR).repeat(3)
            system = LinearSystem.from_constraints(
                landmark_points, axes, offsets.ravel(), weights, len(vertices)
            )
            fit = self._take_step(fit, vertices, system, prior_scale, widths.max() / 3)
        return fit

    def _fit_to_voting_points(self, fit: ModelFit, votes: Votes, prior_scale: float) -> ModelFit:
        """Run ICP that also matches normals and positions on the mean shape, for thin parts and folds."""
        matcher = self.matcher
        object_probabilities = votes.probabilities.sum(1)
        seed_template_points = matcher.seed_matrix @ self.model.mean
        for residual_scale in VOTE_RESIDUAL_SCALES:
            vertices = self.model.decode(fit.code)
            points = fit.pose.apply_inverse(votes.points)
            normals = votes.outward_normals @ fit.pose.rotation.T

            normal_weight = 0.01 + NORMAL_FEATURE_WEIGHT * residual_scale
            feature_weights = np.repeat([normal_weight, POSITION_FEATURE_WEIGHT * residual_scale], 3)
            seed_features = np.hstack([matcher.compute_seed_normals(vertices), seed_template_points])
            point_features = np.hstack([normals, votes.template_points])
            matches = matcher.match(
                vertices,
                points,
                max_distance=10 * residual_scale + 0.06,
                features=(seed_features * feature_weights, point_features * feature_weights),
            )

            normal_agreement = (1 + (matches.normals * normals[matches.point_indices]).sum(1)) / 2
            weights = (
                compute_robust_weights(matches.distances, 3 * residual_scale)
                * normal_agreement
                * object_probabilities[matches.point_indices] ** 0.5
                / residual_scale
            )
            system = matches.build_system(weights, len(vertices))
            fit = self._take_step(fit, vertices, system, prior_scale, residual_scale)
        return fit

    def _take_step(
        self,
        fit: ModelFit,
        vertices: np.ndarray,
        system: LinearSystem,
        prior_scale: float,
        residual_scale: float,
    ) -> ModelFit:
        """Take one Gauss-Newton step on the data term, the distance constraints and the priors.

        Args:
            fit: the current parameters.
            vertices: (V, 3), the shape of `fit.code`.
            system: the data term.
            prior_scale: the mean of the prior on the pose's scale.
            residual_scale: the data term's typical residual, which loosens the distance constraints.
        """
        rotation_fields = np.cross(np.eye(3)[:, None], vertices)
        translation_fields = np.broadcast_to(np.eye(3)[:, None], rotation_fields.shape)
        pose_fields = np.concatenate([rotation_fields, translation_fields, vertices[None]])
        pose_modes = np.ascontiguousarray(pose_fields.reshape(POSE_PARAMETER_COUNT, -1).T, np.float32)

        prior_precision = np.r_[np.full(6, POSE_DAMPING), LOG_SCALE_DEVIATION**-2, np.ones(len(fit.code))]
        hessian = np.diag(prior_precision)
        right_side = -prior_precision * np.r_[np.zeros(6), np.log(fit.pose.scale / prior_scale), fit.code]

        jacobian = np.hstack([system.matrix @ pose_modes, system.matrix @ self.model.modes])
        hessian += jacobian.T @ jacobian
        right_side += system.targets @ jacobian

        # The constraints are measured in the model's frame, so they do not depend on the pose.
        constraints = self._build_distance_constraints(vertices, residual_scale)
        jacobian = constraints.matrix @ self.model.modes
        hessian[POSE_PARAMETER_COUNT:, POSE_PARAMETER_COUNT:] += jacobian.T @ jacobian
        right_side[POSE_PARAMETER_COUNT:] += constraints.targets @ jacobian

        # Enlarging the diagonal keeps the matrix positive definite despite float32 rounding.
        hessian.flat[:: len(hessian) + 1] *= 1 + 1e-5
        step = solve(hessian, right_side, assume_a="pos")

        rotation, scale, translation = fit.pose
        pose = SimilarityTransform(
            rotation=Rotation.from_rotvec(step[:3]).as_matrix().T @ rotation,
            scale=scale * np.exp(step[6].clip(-MAX_LOG_SCALE_STEP, MAX_LOG_SCALE_STEP)),
            translation=translation + scale * step[3:6] @ rotation,
        )
        return ModelFit(pose, fit.code + step[POSE_PARAMETER_COUNT:])

    def _build_distance_constraints(self, vertices: np.ndarray, residual_scale: float) -> LinearSystem:
        """Linearise the constraints that each rigid pair of vertices keeps its mean training distance."""
        pairs = self.model.rigid_pairs
        mean_distances, deviations = self.model.rigid_pair_distances.T
        differences = vertices[pairs[:, 0]] - vertices[pairs[:, 1]]
        errors = mean_distances - np.linalg.norm(differences, axis=1)
        tolerances = 2 * deviations + 0.005 * mean_distances + CONSTRAINT_TOLERANCE * residual_scale
        # The weights (1, -1) make each "point" the difference of its two vertices.
        difference_points = BarycentricPoints(pairs, np.tile([1.0, -1.0], (len(pairs), 1)))
        weights = compute_robust_weights(errors, 3 * tolerances) ** 0.5 / tolerances
        return LinearSystem.from_constraints(
            difference_points, normalize_vectors(differences), errors, weights, len(vertices)
        )


def _compute_responsibilities(
    probabilities: np.ndarray, points: np.ndarray, landmarks: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return the (points, landmarks) posterior probabilities, given the locator's `probabilities` as priors.

    The kernel has heavy tails, so that distant votes still attract a limb.
    """
    joint = probabilities * (1 + cdist(points, landmarks, "sqeuclidean") / (2 * widths**2)) ** -2
    clutter_probabilities = 1 - probabilities.sum(1)
    return joint / (joint.sum(1) + CLUTTER_OUTLIER_WEIGHT * clutter_probabilities + OUTLIER_WEIGHT)[:, None]
