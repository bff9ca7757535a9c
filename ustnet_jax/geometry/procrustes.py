"""Similarity transforms, and Procrustes alignment of corresponding points."""

from typing import NamedTuple, Self

import numpy as np

ALIGNMENT_ITERATIONS = 3


class SimilarityTransform(NamedTuple):
    """The map `scale * points @ rotation + translation`. Leading axes make it a batch of transforms."""

    rotation: np.ndarray  # (..., 3, 3), never a reflection
    scale: np.ndarray  # (...)
    translation: np.ndarray  # (..., 3)

    @classmethod
    def from_correspondences(
        cls,
        sources: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        scale: float | None = 1,
    ) -> Self:
        """Fit the least-squares transform from `sources` to `targets`, by the Kabsch algorithm.

        Args:
            sources: (..., N, 3) points.
            targets: (..., N, 3) corresponding points.
            weights: (..., N) weight of each pair, or None for equal weights.
            scale: the fixed scale. If None, it is the ratio of the two sets' RMS radii, which wrong
                correspondences do not shrink as they do the least-squares scale.
        """
        weights = np.ones(sources.shape[-2]) if weights is None else weights + 1e-30
        weights = (weights / weights.sum(-1, keepdims=True))[..., None]
        source_centroid = (sources * weights).sum(-2, keepdims=True)
        target_centroid = (targets * weights).sum(-2, keepdims=True)
        sources = sources - source_centroid
        targets = targets - target_centroid

        left, _, right = np.linalg.svd((sources * weights).swapaxes(-1, -2) @ targets)
        # Flipping the last singular vector turns a reflection into the closest rotation.
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
        rotation = left @ right

        if scale is None:
            source_variance = (sources**2 * weights).sum((-2, -1)) + 1e-100
            target_variance = (targets**2 * weights).sum((-2, -1)) + 1e-100
            scales = np.sqrt(target_variance / source_variance)
        else:
            scales = np.full(left.shape[:-2], float(scale))
        translation = target_centroid - scales[..., None, None] * source_centroid @ rotation
        return cls(rotation, scales, translation[..., 0, :])

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., N, 3) points."""
        return points @ (self.scale[..., None, None] * self.rotation) + self.translation[..., None, :]

    def apply_inverse(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., N, 3) points by the inverse map."""
        inverse = self.rotation.swapaxes(-1, -2) / self.scale[..., None, None]
        return (points - self.translation[..., None, :]) @ inverse


def align_to_mean(shapes: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Align registered shapes rigidly to their mean, by generalised Procrustes analysis.

    Args:
        shapes: (shapes, V, 3) vertices.
        reference: (V, 3), the initial mean. The final mean has about the same position and orientation.

    Returns:
        The (shapes, V, 3) aligned vertices, with the dtype of `shapes`.
    """
    for _ in range(ALIGNMENT_ITERATIONS):
        aligned_shapes = [
            SimilarityTransform.from_correspondences(shape, reference).apply(shape) for shape in shapes
        ]
        shapes = np.array(aligned_shapes, shapes.dtype)
        reference = shapes.mean(0)
    return shapes
