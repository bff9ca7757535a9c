"""A nearest-neighbour model of a category's upright shapes, on coarse occupancy grids."""

import dataclasses
import functools
import itertools
import zipfile
import zlib
from pathlib import Path
from typing import Self

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.filesystem import open_atomic

GRID_SIZE = 8
DESCRIPTOR_POINT_COUNT = 3000
MAX_EXAMPLE_COUNT = 256
NEIGHBOR_COUNT = 3
BLUR_SIGMA = 0.8  # In cells of a grid that is twice as fine.
PROPORTION_WEIGHT = 0.3
MIN_EXTENT_FRACTION = 0.02  # Of the diagonal, so that a flat shape's noise is not stretched over the grid.


def _build_axis_rotations() -> np.ndarray:
    """Return the signed permutation matrices with determinant +1, (24, 3, 3)."""
    matrices = [
        np.eye(3)[list(order)] * np.array(signs)[:, None] + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    return np.array([matrix for matrix in matrices if np.linalg.det(matrix) > 0])


# The 24 rotations that map axes to axes. The first is the identity.
AXIS_ROTATIONS = _build_axis_rotations()


def compute_descriptor(points: np.ndarray) -> np.ndarray:
    """Summarise a shape for comparison with others.

    Args:
        points: (N, 3) samples in random order, of which the first `DESCRIPTOR_POINT_COUNT` are used.

    Returns:
        (GRID_SIZE**3 + 3,) float32: a blurred occupancy grid of the bounding box, with mean 0 and norm 1,
        followed by the weighted logarithms of the box's extents over its diagonal.
    """
    coordinates = np.ascontiguousarray(points[:DESCRIPTOR_POINT_COUNT].T)
    low = coordinates.min(1, keepdims=True)
    high = coordinates.max(1, keepdims=True)
    diagonal = np.linalg.norm(high - low) or 1.0
    extents = np.maximum(high - low, MIN_EXTENT_FRACTION * diagonal)
    fine_size = 2 * GRID_SIZE
    cells = (
        (((coordinates - (low + high) / 2) / extents + 0.5) * fine_size).astype(int).clip(0, fine_size - 1)
    )
    occupancy = np.zeros((fine_size, fine_size, fine_size), np.float32)
    occupancy[tuple(cells)] = 1

    blur, pooling = _build_filters()
    values = _apply_separable_filter(pooling, np.sqrt(_apply_separable_filter(blur, occupancy))).ravel()
    values -= values.mean()
    proportions = PROPORTION_WEIGHT * np.log(extents.ravel() / diagonal)
    return np.concatenate([values / (np.linalg.norm(values) or 1), proportions], dtype=np.float32)


@functools.cache
def _build_filters() -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices of a 1D Gaussian blur and of 2:1 sum pooling, on the fine grid."""
    indices = np.arange(2 * GRID_SIZE)
    blur = np.exp(-0.5 * ((indices[:, None] - indices) / BLUR_SIGMA) ** 2)
    pooling = np.arange(GRID_SIZE)[:, None] == indices // 2
    return (blur / blur.sum(1, keepdims=True)).astype(np.float32), pooling.astype(np.float32)


def _apply_separable_filter(matrix: np.ndarray, grid: np.ndarray) -> np.ndarray:
    for _ in range(3):  # Each pass filters the first axis and moves it to the end.
        grid = (grid.reshape(len(grid), -1).T @ matrix.T).reshape(*grid.shape[1:], -1)
    return grid


@functools.cache
def _build_rotation_permutations() -> np.ndarray:
    """Return the permutation of a descriptor that each of `AXIS_ROTATIONS` amounts to, (24, features)."""
    center = (GRID_SIZE - 1) / 2
    cells = np.indices((GRID_SIZE,) * 3).reshape(3, -1).T - center
    cell_indices = np.rint(cells @ AXIS_ROTATIONS + center).astype(int) @ [GRID_SIZE**2, GRID_SIZE, 1]
    proportion_indices = GRID_SIZE**3 + np.abs(AXIS_ROTATIONS).argmax(2)
    return np.hstack([cell_indices, proportion_indices])


def rotate_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Apply each of `AXIS_ROTATIONS` to `descriptors`, from (..., features) to (..., 24, features)."""
    return descriptors[..., _build_rotation_permutations()]


@dataclasses.dataclass(frozen=True, eq=False)
class Category:
    """Example shapes that are y up and face +z.

    Attributes:
        examples: Their descriptors, (E, features).
    """

    examples: np.ndarray

    @classmethod
    def from_clouds(cls, clouds: np.ndarray) -> Self:
        """Build a category from upright `clouds`, (E, points, 3), each with its points in random order."""
        descriptors = np.stack([compute_descriptor(cloud) for cloud in clouds])
        return cls(descriptors.astype(np.float16).astype(np.float32))  # The precision that `save` keeps.

    def compute_distances(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the Euclidean distances, (..., E), from `descriptors`, (..., features), to the examples."""
        squared_norms = (descriptors**2).sum(-1, keepdims=True) + self._squared_norms
        products = descriptors.reshape(-1, descriptors.shape[-1]) @ self.examples.T
        return np.sqrt(np.maximum(squared_norms - 2 * products.reshape(squared_norms.shape), 0))

    def compute_misfits(self, points: np.ndarray) -> np.ndarray:
        """Return the misfit of `points`, (N, 3), after each of `AXIS_ROTATIONS`, (24,).

        A shape's misfit is the mean distance from its descriptor to the nearest `NEIGHBOR_COUNT` examples.
        """
        return average_nearest(self.compute_distances(rotate_descriptors(compute_descriptor(points))))

    @functools.cached_property
    def _squared_norms(self) -> np.ndarray:
        return (self.examples**2).sum(1)

    def save(self, path: Path) -> None:
        """Write the examples atomically to an .npz file, in float16."""
        with open_atomic(path) as file:
            np.savez_compressed(file, examples=self.examples.astype(np.float16))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote. Raise `UserError` if it is damaged."""
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return cls(arrays["examples"].astype(np.float32).reshape(-1, GRID_SIZE**3 + 3))
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
            raise UserError(f"{path}: is damaged ({error}); remove it, and data.npz is used") from error


def average_nearest(distances: np.ndarray, neighbor_count: int = NEIGHBOR_COUNT) -> np.ndarray:
    """Return the mean of the `neighbor_count` smallest `distances` along the last axis."""
    nearest_count = min(neighbor_count, distances.shape[-1])
    return np.partition(distances, nearest_count - 1, axis=-1)[..., :nearest_count].mean(-1)
