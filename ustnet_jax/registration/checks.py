"""Checks of a fit. A small residual is not enough, because the template can wrap almost any surface.

Lengths are in the shape model's units.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ustnet_jax.geometry.procrustes import SimilarityTransform
from ustnet_jax.registration.matching import Matches, SurfaceMatcher
from ustnet_jax.registration.samples import ScanSamples
from ustnet_jax.registration.shape_model import ShapeModel
from ustnet_jax.registration.votes import Votes

BASE_TOLERANCE = 0.006
# A noisier or sparser scan than this does not widen the tolerances any further.
MAX_NOISE = 0.004
MAX_POINT_SPACING = 0.025
CORRECT_LANDMARK_RADIUS = 0.1

MIN_VOTE_AGREEMENT = 0.5
MIN_COVERAGE = 0.15
MIN_COVERAGE_WITHOUT_LOCATOR = 0.5  # A small patch of almost any surface can be fitted.
MIN_FRACTION_ON_SURFACE = 0.85
MAX_MODEL_RESIDUAL = 0.006
UNRECOGNIZED_MESSAGE = "no shape like the training shapes was recognised in it"


class FitChecker:
    """Measures and checks one fit. All coordinates are in the shape model's frame.

    Args:
        model: the shape model.
        matcher: its matcher.
        vertices: (V, 3), the refined fit.
        matches: the scan's matches on `vertices`.
    """

    def __init__(
        self, model: ShapeModel, matcher: SurfaceMatcher, vertices: np.ndarray, matches: Matches
    ) -> None:
        self.model = model
        self.matcher = matcher
        self.vertices = vertices
        self.matches = matches
        self.noise = min(matches.estimate_noise(), MAX_NOISE)
        self.tolerance = BASE_TOLERANCE + 3 * self.noise

    def find_covered_vertices(self, scan: ScanSamples) -> np.ndarray:
        """Return the (V,) mask of vertices that are near a point of `scan` which lies on the surface."""
        is_on_surface = np.abs(self.matches.distances) < self.tolerance
        on_surface = scan.select(self.matches.point_indices[is_on_surface])
        if not len(on_surface.points):
            return np.zeros(len(self.vertices), bool)
        point_spacing = min(np.sqrt(np.median(on_surface.areas)), MAX_POINT_SPACING)
        tree = KDTree(on_surface.points, balanced_tree=False)
        distances, _ = tree.query(self.vertices, distance_upper_bound=BASE_TOLERANCE + 2 * point_spacing)
        return distances < np.inf

    def compute_vote_agreement(self, votes: Votes, pose: SimilarityTransform) -> float:
        """Return the mean probability that the locator gave to landmarks near each point's fitted location.

        `votes` are in the scan's coordinates, and `pose` maps the model's frame to those.
        """
        matches = self.matcher.match(self.vertices, pose.apply_inverse(votes.points), self.tolerance)
        landmarks, _ = self.model.compute_landmarks(self.model.mean)
        is_correct = (
            cdist(matches.closest_points.interpolate(self.model.mean), landmarks) < CORRECT_LANDMARK_RADIUS
        )
        total_probability = (votes.probabilities[matches.point_indices] * is_correct).sum()
        return float(total_probability / max(len(matches.point_indices), 1))

    def find_failure_reason(
        self, coverage: float, vote_agreement: float | None, model_vertices: np.ndarray, inliers: np.ndarray
    ) -> str | None:
        """Return the message of the first check that fails, or None.

        Args:
            coverage: the fraction of the template's area that the scan covers.
            vote_agreement: from `compute_vote_agreement`, or None if the fit did not use the locator.
            model_vertices: (V, 3), the shape model's fit before refinement.
            inliers: (N, 3) points of the scan that should lie on the fitted surface.
        """
        distances = np.abs(self.matcher.match(self.vertices, inliers, max_distance=1.0).distances)
        model_distances = np.abs(self.matcher.match(model_vertices, inliers, max_distance=1.0).distances)
        votes_disagree = vote_agreement is not None and vote_agreement < MIN_VOTE_AGREEMENT
        if votes_disagree or not len(distances) or not len(model_distances):
            return UNRECOGNIZED_MESSAGE
        min_coverage = MIN_COVERAGE_WITHOUT_LOCATOR if vote_agreement is None else MIN_COVERAGE
        if coverage < min_coverage:
            return f"only {coverage:.0%} of the template was found in it, and {min_coverage:.0%} is needed"
        fraction_on_surface = np.mean(distances < 2 * self.tolerance)
        if fraction_on_surface < MIN_FRACTION_ON_SURFACE:
            return f"{1 - fraction_on_surface:.0%} of the shape in it is off the fitted surface"
        if np.median(model_distances) > MAX_MODEL_RESIDUAL + self.noise:
            return "its shape is too unlike the training shapes"
        return None
