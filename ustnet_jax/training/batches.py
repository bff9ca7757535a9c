"""Sampling and augmenting training point clouds under jit, as pure functions of a random key."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.frames import NORMALIZED_DIAGONAL
from ustnet_jax.training.streaming import transfer_data


class TrainingShapes(NamedTuple):
    """The point clouds of the training split, sorted by domain.

    Attributes:
        points: the clouds. Each one's points are stored in random order.
        start_indices: the index of each domain's first cloud.
        shape_counts: the number of clouds in each domain.
    """

    points: Float[Array, "shapes points 3"]
    start_indices: Int[Array, " domains"]
    shape_counts: Int[Array, " domains"]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Copy the training split of `dataset` to the memory that `transfer_data` selects."""
        rows, labels = dataset.select_labeled_rows("train")
        shape_counts = np.bincount(labels)
        start_indices = shape_counts.cumsum() - shape_counts
        return cls(*transfer_data((dataset.points[rows], start_indices, shape_counts)))

    def sample_clouds(
        self, key: Array, domains: Int[Array, " batch"], point_count: int
    ) -> Float[Array, "batch points 3"]:
        """Sample a random shape of each given domain, and a random subset of its points.

        The stored points are shuffled, so a cyclic slice from a random offset is a uniform sample.

        Args:
            key: the random key.
            domains: the domain index of each cloud to return.
            point_count: the number of points per cloud.

        Returns:
            The clouds, in the order of `domains`.
        """
        shape_key, point_key = jax.random.split(key)
        start_indices = self.start_indices[domains]
        rows = start_indices + jax.random.randint(shape_key, domains.shape, 0, self.shape_counts[domains])
        stored_count = self.points.shape[1]
        offsets = jax.random.randint(point_key, (len(domains), 1), 0, stored_count)
        columns = (offsets + jnp.arange(point_count)) % stored_count
        return self.points[rows[:, None], columns]


def augment_clouds(
    key: Array, clouds: Float[Array, "batch points 3"], mirror: str, stretch: float
) -> Float[Array, "batch points 3"]:
    """Reflect and scale each cloud at random, keeping the length of its bounding box's diagonal.

    Args:
        key: the random key.
        clouds: normalised point clouds.
        mirror: the axes, such as "xz", that are each negated with probability 0.5.
        stretch: each axis is scaled by a log-uniform factor between exp(-stretch) and exp(stretch).

    Returns:
        The augmented clouds.
    """
    mirror_key, stretch_key = jax.random.split(key)
    factor_shape = (len(clouds), 1, 3)
    is_mirror_axis = np.array([axis in mirror for axis in "xyz"])
    is_flipped = jax.random.bernoulli(mirror_key, 0.5, factor_shape) & is_mirror_axis
    factors = jnp.exp(jax.random.uniform(stretch_key, factor_shape, minval=-stretch, maxval=stretch))
    box_size = jnp.ptp(clouds, axis=1, keepdims=True) + 1e-6 * NORMALIZED_DIAGONAL
    scaled_diagonal = jnp.linalg.norm(box_size * factors, axis=2, keepdims=True)
    diagonal_ratio = scaled_diagonal / jnp.linalg.norm(box_size, axis=2, keepdims=True)
    return clouds * jnp.where(is_flipped, -factors, factors) / diagonal_ratio


def warp_clouds(
    key: Array, clouds: Float[Array, "batch points 3"], mirror: str, strength: float
) -> Float[Array, "batch points 3"]:
    """Apply a random smooth deformation to each cloud, and normalise it again.

    Args:
        key: the random key.
        clouds: normalised point clouds.
        mirror: the axes, such as "xz", along which reflection symmetry must be preserved.
        strength: the bound on the deformation's uniformly distributed coefficients.

    Returns:
        The deformed clouds, centred on the origin and with a bounding-box diagonal of NORMALIZED_DIAGONAL.
    """
    is_free_axis = np.array([axis not in mirror for axis in "xyz"])
    cubic_key, shear_key = jax.random.split(key)

    # Displace each coordinate by a cubic of itself that is zero at both ends of the bounding box.
    skew, bulge = strength * jax.random.uniform(cubic_key, (2, len(clouds), 1, 3), minval=-1)
    low = clouds.min(1, keepdims=True)
    box_size = jnp.ptp(clouds, axis=1, keepdims=True)
    fractions = (clouds - low) / (box_size + 1e-6 * NORMALIZED_DIAGONAL)
    clouds += box_size * fractions * (1 - fractions) * (is_free_axis * skew + 2 * bulge * (1 - 2 * fractions))

    # Taper and shear each axis in proportion to the other, free axes.
    is_coupled = is_free_axis[:, None] & ~np.eye(3, dtype=bool)
    taper, shear = strength * is_coupled * jax.random.uniform(shear_key, (2, len(clouds), 3, 3), minval=-1)
    clouds = clouds * (1 + clouds @ taper / 2) + is_free_axis * (clouds @ shear / 4)

    low = clouds.min(1, keepdims=True)
    high = clouds.max(1, keepdims=True)
    diagonal = jnp.linalg.norm(high - low + 1e-9 * NORMALIZED_DIAGONAL, axis=2, keepdims=True)
    return (clouds - (low + high) / 2) * NORMALIZED_DIAGONAL / diagonal
