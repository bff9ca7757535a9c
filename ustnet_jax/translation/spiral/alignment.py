"""Alignment of registered meshes by inverse-variance weights: a bounding box would change with the pose."""

from typing import Any, NamedTuple, Self

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.errors import print_message
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.schema import RecordSchema

SHAPES_PER_DOMAIN = 512
ITERATION_COUNT = 8
MIN_RELATIVE_VARIANCE = 0.01  # of the mean variance, so that a few static vertices do not dominate
MAX_SIZE_RATIO = 10


class Alignment(NamedTuple):
    """The domains' mean shapes, y up and with a joint diagonal of 2, and a weight for each vertex."""

    means: np.ndarray  # (domains, V, 3)
    weights: np.ndarray  # (V,), summing to 1

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Estimate the alignment of registered meshes by iteratively reweighted least squares.

        Each iteration standardises the meshes, and weights a vertex by its inverse within-domain variance.
        """
        assert dataset.meshes is not None and dataset.placement is not None
        rows, labels = dataset.select_labeled_rows("train", SHAPES_PER_DOMAIN)
        shapes = dataset.placement.restore_upright(dataset.meshes.vertices[rows], rows)
        domain_masks = [labels == domain for domain in np.unique(labels)]
        weights = np.full(shapes.shape[1], 1 / shapes.shape[1])
        for _ in range(ITERATION_COUNT):
            variances = np.mean(
                [_standardize_vertices(shapes[mask], weights).var(0).sum(1) for mask in domain_masks], axis=0
            )
            weights = 1 / (variances + MIN_RELATIVE_VARIANCE * variances.mean() + 1e-12)
            weights /= weights.sum()

        means = np.stack([_standardize_vertices(shapes[mask], weights).mean(0) for mask in domain_masks])
        if _has_common_frame(dataset.placement.centres[rows], dataset.placement.scales[rows]):
            for mean, mask in zip(means, domain_masks, strict=True):
                centers, sizes = _compute_center_and_size(shapes[mask], weights)
                mean[:] = mean * sizes.mean() + centers.mean(0)
        else:
            print_message(
                "the files differ in place or units, so a translation keeps its input's centre and size"
            )
        means = Frame.from_shape(Shape(means.reshape(-1, 3))).normalize(means)
        return cls(means.astype(np.float32), weights)

    def compute_frame(self, vertices: np.ndarray, rotation: np.ndarray) -> Frame:
        """Return the frame that aligns (V, 3) `vertices`, made upright by the (3, 3) `rotation`."""
        center, scale = self.compute_center_and_scale(vertices @ rotation.T)
        return Frame(center @ rotation, float(scale), rotation)

    def compute_center_and_scale(self, upright_vertices: Any) -> tuple[Any, Any]:
        """Return the (3,) centre and the scale that map (V, 3) `upright_vertices` to the nearest mean shape.

        It also runs under jit, if the fields are JAX arrays.
        """
        squared_errors = (
            (
                _standardize_vertices(self.means, self.weights)
                - _standardize_vertices(upright_vertices, self.weights)
            )
            ** 2
        ).sum((1, 2))
        center, size = _compute_center_and_size(upright_vertices, self.weights)
        mean_center, mean_size = _compute_center_and_size(self.means[squared_errors.argmin()], self.weights)
        scale = (size / mean_size)[0, 0]
        return (center - scale * mean_center)[0], scale

    def align_meshes(self, meshes: np.ndarray) -> np.ndarray:
        """Return upright (shapes, V, 3) meshes, each normalised in its own frame."""
        aligned_meshes = np.empty_like(meshes)
        for row, vertices in enumerate(meshes):
            aligned_meshes[row] = self.compute_frame(vertices, np.eye(3)).normalize(vertices)
        return aligned_meshes


ALIGNMENT_SCHEMA = RecordSchema(Alignment, {"means": "means", "weights": "weights"})


def _has_common_frame(centers: np.ndarray, scales: np.ndarray) -> bool:
    """Return whether the files share an origin and units, so that sizes and positions are comparable."""
    return np.ptp(centers, axis=0).max() < scales.max() < MAX_SIZE_RATIO * scales.min()


def _compute_center_and_size(vertices: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted centroid and RMS radius of (..., V, 3) `vertices`, keeping their axes."""
    # These are sums, because a GPU rounds the inputs of a matrix product.
    center = (weights[:, None] * vertices).sum(-2, keepdims=True)
    return center, (weights[:, None] * (vertices - center) ** 2).sum((-2, -1), keepdims=True) ** 0.5


def _standardize_vertices(vertices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    center, size = _compute_center_and_size(vertices, weights)
    return (vertices - center) / size
