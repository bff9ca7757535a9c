"""The registration pipeline: detection, the shape model's fit, non-rigid refinement and checks.

Lengths are in the shape model's units.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.errors import UnsuitableShapeError
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.registration.checks import UNRECOGNIZED_MESSAGE, FitChecker
from ustnet_jax.registration.detection import Detection, iterate_detections
from ustnet_jax.registration.model_fit import COARSE_LEVELS, FINE_LEVELS, ModelFit, ModelFitter
from ustnet_jax.registration.refinement import NonRigidRefiner
from ustnet_jax.registration.result import Registration
from ustnet_jax.registration.samples import ScanSamples
from ustnet_jax.registration.shape_model import ShapeModel
from ustnet_jax.registration.votes import TrainedLocator, Votes

MIN_CLOUD_POINTS = 50
MIN_SAMPLES = 25  # after outliers and clutter are removed
MIN_UNAMBIGUOUS_CONCENTRATION = 0.55
# A sample is part of the object if it is this near to a landmark, and not this likely to be clutter.
MAX_LANDMARK_DISTANCE = 0.12
MAX_CLUTTER_PROBABILITY = 0.9
INLIER_COUNT_WITHOUT_LOCATOR = 1000
EARLY_STOP_CONFIDENCE = 0.7
MAX_REGISTERED_ERROR = 0.03


class NetworkEstimate(NamedTuple):
    """The auto-encoder's single-pass reconstruction of a scan."""

    vertices: np.ndarray  # (V, 3), in the scan's coordinates
    scale: float  # the `TemplateSpace`'s unit, in the scan's units
    is_in_distribution: bool


class FitAttempt(NamedTuple):
    """The result of fitting from one initialisation."""

    registration: Registration
    confidence: float  # from 0 to 1


class Registrar:
    """Fits the template to scans. Without a `locator` it starts from the network, and needs aligned scans."""

    def __init__(self, space: TemplateSpace, model: ShapeModel, locator: TrainedLocator | None) -> None:
        self.space = space
        self.model = model
        self.locator = locator
        self.fitter = ModelFitter(model)
        self.refiner = NonRigidRefiner(self.fitter.matcher)
        self.training_scale = float(space.scale * model.scale)  # the model's unit, in the data's units

    def is_registered(self, vertices: np.ndarray) -> bool:
        """Return whether (V, 3) vertices of a mesh with the template's faces correspond to the template's."""
        fit = self.fitter.fit_to_vertices(vertices, scale=None)
        errors = np.linalg.norm(fit.pose.apply_inverse(vertices) - self.model.decode(fit.code), axis=1)
        return bool(errors.mean() < MAX_REGISTERED_ERROR)

    def register(self, scan: Shape, estimate_with_network: Callable[[], NetworkEstimate]) -> Registration:
        """Fit the template from each initialisation in turn, until a fit passes with high confidence.

        Args:
            scan: a mesh or a cloud.
            estimate_with_network: called only if the locator is absent, ambiguous or unsuccessful.

        Returns:
            The best fit, which may have a `problem`.

        Raises:
            UnsuitableShapeError: if `scan` has too few points.
        """
        attempts = []
        for attempt in self._iterate_attempts(scan, estimate_with_network):
            attempts.append(attempt)
            if not attempt.registration.problem and attempt.confidence >= EARLY_STOP_CONFIDENCE:
                break
        best_attempt = max(
            attempts, key=lambda attempt: (not attempt.registration.problem, attempt.confidence)
        )
        return best_attempt.registration

    def detect_template(self, scan: Shape) -> Detection | None:
        """Return the most likely detection of the template in `scan`, or None."""
        return next(self._iterate_detections(scan, _sample_scan(scan)), None)

    def _iterate_detections(self, scan: Shape, samples: ScanSamples) -> Iterator[Detection]:
        if self.locator is not None:
            yield from iterate_detections(self.locator, scan, samples, self.training_scale)

    def _iterate_attempts(
        self, scan: Shape, estimate_with_network: Callable[[], NetworkEstimate]
    ) -> Iterator[FitAttempt]:
        samples = _sample_scan(scan)
        has_tried_network = False
        for detection in self._iterate_detections(scan, samples):
            # A symmetric shape fits in several poses. The network gives the training pose, which is best.
            is_ambiguous = detection.estimate.concentration < MIN_UNAMBIGUOUS_CONCENTRATION
            if is_ambiguous and not has_tried_network:
                network_estimate = estimate_with_network()
                if network_estimate.is_in_distribution:
                    has_tried_network = True
                    yield self._fit_from_network(network_estimate, samples)
            initial_fit = self.fitter.initialize_fit(detection.estimate.pose)
            fit = self.fitter.fit_to_votes(initial_fit, detection.votes)
            yield self._refine_and_check(fit, detection.samples, detection.votes)
        if not has_tried_network:
            yield self._fit_from_network(estimate_with_network(), samples)

    def _fit_from_network(self, estimate: NetworkEstimate, samples: ScanSamples) -> FitAttempt:
        fit = self.fitter.fit_to_vertices(estimate.vertices, estimate.scale * float(self.model.scale))
        fit = self.fitter.fit_to_surface(fit, samples, COARSE_LEVELS)
        attempt = self._refine_and_check(fit, samples, votes=None)
        if not estimate.is_in_distribution and not attempt.registration.problem:
            # Neither the locator nor the auto-encoder recognised the shape.
            return FitAttempt(attempt.registration._replace(problem=UNRECOGNIZED_MESSAGE), confidence=0.0)
        return attempt

    def _refine_and_check(self, fit: ModelFit, samples: ScanSamples, votes: Votes | None) -> FitAttempt:
        """Remove the clutter around a coarse `fit`, run fine and non-rigid ICP, and check the result."""
        if votes is None:
            inliers = samples.resample_evenly(INLIER_COUNT_WITHOUT_LOCATOR).points
        else:
            inliers = votes.points[self.fitter.find_inlier_votes(fit, votes)]
        samples = self._select_object_samples(fit, samples, votes)
        if len(samples.points) < MIN_SAMPLES:
            mesh = self.space.build_mesh(fit.pose.apply(self.model.decode(fit.code)))
            is_covered = np.zeros(len(mesh.vertices), bool)
            return FitAttempt(
                Registration(mesh, np.inf, 0.0, is_covered, UNRECOGNIZED_MESSAGE), confidence=0.0
            )

        fit = self.fitter.fit_to_surface(fit, samples, FINE_LEVELS)
        samples = samples.transform_to_model(fit.pose)
        model_vertices = self.model.decode(fit.code)
        vertices, matches = self.refiner.refine_vertices(model_vertices, samples)

        checker = FitChecker(self.model, self.fitter.matcher, vertices, matches)
        is_covered = checker.find_covered_vertices(samples)
        coverage = float(np.average(is_covered, weights=self.fitter.matcher.vertex_areas))
        vote_agreement = None if votes is None else checker.compute_vote_agreement(votes, fit.pose)
        problem = checker.find_failure_reason(
            coverage, vote_agreement, model_vertices, fit.pose.apply_inverse(inliers)
        )
        error = float(np.abs(matches.distances).mean() * fit.pose.scale) if len(matches.distances) else np.inf
        mesh = self.space.build_mesh(fit.pose.apply(vertices))
        confidence = float(not problem) if vote_agreement is None else vote_agreement
        return FitAttempt(Registration(mesh, error, coverage, is_covered, problem), confidence)

    def _select_object_samples(self, fit: ModelFit, samples: ScanSamples, votes: Votes | None) -> ScanSamples:
        """Keep the samples that are near a fitted landmark, unless the nearest vote labels them clutter."""
        landmarks, _ = self.model.compute_landmarks(self.model.decode(fit.code))
        distances, _ = KDTree(fit.pose.apply(landmarks)).query(
            samples.points, distance_upper_bound=MAX_LANDMARK_DISTANCE * fit.pose.scale
        )
        samples = samples.select(distances < np.inf)
        if votes is None:
            return samples
        _, nearest_votes = KDTree(votes.points).query(samples.points)
        return samples.select(votes.probabilities.sum(1)[nearest_votes] > 1 - MAX_CLUTTER_PROBABILITY)


def _sample_scan(scan: Shape) -> ScanSamples:
    if scan.is_mesh or len(scan.vertices) >= MIN_CLOUD_POINTS:
        samples = ScanSamples.from_shape(scan)
        if len(samples.points) >= MIN_SAMPLES:
            return samples
    raise UnsuitableShapeError(
        f"the shape has too few points to register; a cloud needs {MIN_CLOUD_POINTS} distinct ones"
    )
