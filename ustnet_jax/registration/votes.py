"""The locator's predictions (votes) for points of a scan, and the template's pose that they support."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from scipy.spatial.distance import cdist

from ustnet_jax.geometry.procrustes import SimilarityTransform
from ustnet_jax.models.locator import Locator, OrientedPoints, compute_descriptors
from ustnet_jax.registration.samples import ScanSamples
from ustnet_jax.registration.shape_model import ShapeModel

CONTEXT_POINT_COUNT = 3072
VOTE_COUNT = 768
RANSAC_HYPOTHESIS_COUNT = 400
REFINEMENT_ITERATIONS = 6
INLIER_KERNEL_WIDTH = 0.08  # in the shape model's units
LANDMARK_CLUSTER_RADIUS = 1.5 * INLIER_KERNEL_WIDTH
MAX_SCALE_RATIO = 1.6


class Votes(NamedTuple):
    """The locator's predictions for N = `VOTE_COUNT` points of a scan.

    Attributes:
        points: (N, 3), in the scan's coordinates.
        outward_normals: (N, 3) expected outward normals, which are shorter where the side is uncertain.
        probabilities: (N, landmarks). One minus a row's sum is the probability of clutter.
        template_points: (N, 3), the most likely corresponding point of the mean shape.
        confidences: (N,), the total probability of the landmarks near that point.
        point_area: the area of the scan that each point represents.
    """

    points: np.ndarray
    outward_normals: np.ndarray
    probabilities: np.ndarray
    template_points: np.ndarray
    confidences: np.ndarray
    point_area: float


class PoseEstimate(NamedTuple):
    """The pose that most votes agree on.

    Attributes:
        pose: the map from the shape model to the scan.
        inlier_area: the area of the scan that agrees with the pose, as a fraction of the template's area.
        concentration: the fraction of the landmarks' probability that is in each vote's best cluster. It is a
            half or less on a symmetric shape.
    """

    pose: SimilarityTransform
    inlier_area: float
    concentration: float


class TrainedLocator:
    """A `Locator` with its variables, and the (landmarks, 3) positions of its classes on the mean shape."""

    def __init__(self, network: Locator, variables: PyTree, model: ShapeModel) -> None:
        self.network = network
        self.variables = jax.device_put(variables)
        self.landmarks, _ = model.compute_landmarks(model.mean)
        # Row i is 1 at the landmarks in the cluster around landmark i.
        self.clusters = (cdist(self.landmarks, self.landmarks) < LANDMARK_CLUSTER_RADIUS).astype(np.float32)

    def compute_votes(self, context: ScanSamples, queries: ScanSamples, scale: float) -> Votes:
        """Run the locator.

        Args:
            context: the surface from which the descriptors are computed.
            queries: the part of `context` to classify. It is resampled to `VOTE_COUNT` points.
            scale: the shape model's unit, in the scan's units.
        """
        context = context.resample_evenly(CONTEXT_POINT_COUNT)
        queries = queries.resample_evenly(VOTE_COUNT)
        center = queries.points.mean(0)
        surface = ((context.points - center) / scale, context.normals, context.areas / scale**2)
        arrays = (surface, (queries.points - center) / scale, queries.normals)
        batch = jax.tree.map(lambda array: np.asarray(array, np.float32)[None], arrays)
        probabilities, outward_normals = jax.device_get(_apply_locator(self.network, self.variables, *batch))

        # The distribution may have several modes, so only the landmarks around the best one are averaged.
        best_landmarks = (probabilities @ self.clusters * probabilities).argmax(1)
        cluster_probabilities = probabilities * self.clusters[best_landmarks].astype(float) + 1e-30
        confidences = cluster_probabilities.sum(1)
        return Votes(
            points=queries.points,
            outward_normals=outward_normals,
            probabilities=probabilities,
            template_points=cluster_probabilities @ self.landmarks / confidences[:, None],
            confidences=confidences,
            point_area=queries.areas[0],
        )


def estimate_pose(votes: Votes, scale: float) -> PoseEstimate:
    """Estimate the pose by RANSAC over triples of votes, and then iteratively reweighted least squares.

    Args:
        votes: the locator's votes.
        scale: the expected scale of the pose. The estimate is within a factor of `MAX_SCALE_RATIO` of it.
    """

    def compute_inlier_weights(pose: SimilarityTransform) -> np.ndarray:
        squared_errors = ((pose.apply_inverse(votes.points) - votes.template_points) ** 2).sum(-1)
        is_scale_valid = np.abs(np.log(pose.scale / scale)) < np.log(MAX_SCALE_RATIO)
        kernel = np.exp(-squared_errors / (2 * INLIER_KERNEL_WIDTH**2))
        return votes.confidences * kernel * is_scale_valid[..., None]

    sampling_weights = votes.confidences**2
    triples = np.random.default_rng(0).choice(
        VOTE_COUNT, (RANSAC_HYPOTHESIS_COUNT, 3), p=sampling_weights / sampling_weights.sum()
    )
    hypotheses = SimilarityTransform.from_correspondences(
        votes.template_points[triples], votes.points[triples], scale=scale
    )
    best_index = compute_inlier_weights(hypotheses).sum(1).argmax()
    pose = SimilarityTransform(*(array[best_index] for array in hypotheses))
    for _ in range(REFINEMENT_ITERATIONS):
        refined_pose = SimilarityTransform.from_correspondences(
            votes.template_points, votes.points, compute_inlier_weights(pose), scale=None
        )
        if compute_inlier_weights(refined_pose).any():
            pose = refined_pose
    inlier_area = compute_inlier_weights(pose).sum() * votes.point_area / pose.scale**2
    concentration = votes.confidences.sum() / (votes.probabilities.sum() + 1e-6)
    return PoseEstimate(pose, float(inlier_area), float(concentration))


@functools.partial(jax.jit, static_argnums=0)
def _apply_locator(network: Locator, variables: PyTree, surfaces: Any, points: Any, normals: Any) -> Any:
    """Return the landmarks' probabilities and the expected outward normals, for a batch of one scan."""
    descriptors = compute_descriptors(OrientedPoints(*surfaces), points, normals)
    outputs: Any = network.apply(variables, descriptors)
    logits, outward_logits = outputs
    probabilities = jax.nn.softmax(logits)[0, :, :-1]
    expected_signs = jnp.tanh(outward_logits / 2)  # 2 sigmoid(x) - 1
    return probabilities, (descriptors.normals * expected_signs[..., None])[0]
