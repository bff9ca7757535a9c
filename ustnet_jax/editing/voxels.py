"""Shapes as occupancy grids over their own boxes, and their alignment by dynamic time warping."""

import functools
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

GRID_SIZE = 32
GRID_MARGIN = 2
WARP_STEPS = np.array([1, 2, 3, 4, 5])  # The allowed slopes of a warp, in half cells per cell.


class Box(NamedTuple):
    """An axis-aligned box, with its (3,) minimum corner and (3,) size, that spans an occupancy grid."""

    low: np.ndarray
    size: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray) -> Self:
        """Return the bounding box of (N, 3) `points`, with no side under 1 / GRID_SIZE of the longest."""
        low = points.min(0)
        high = points.max(0)
        size = np.maximum(high - low, (high - low).max() / GRID_SIZE + 1e-9)
        return cls((low + high - size) / 2, size)

    def to_fractions(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 3) `points` to coordinates that run from 0 to 1 across the box."""
        return (points - self.low) / self.size

    def to_cells(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 3) `points` to grid coordinates, in which cell centres are integers."""
        return self.to_fractions(points) * (GRID_SIZE - 2 * GRID_MARGIN - 1) + GRID_MARGIN

    def from_cells(self, cells: np.ndarray) -> np.ndarray:
        """Invert `to_cells`."""
        return (cells - GRID_MARGIN) / (GRID_SIZE - 2 * GRID_MARGIN - 1) * self.size + self.low


def round_to_cells(cells: np.ndarray, grid_size: int = GRID_SIZE) -> tuple[np.ndarray, ...]:
    """Convert (N, 3) grid coordinates to three index arrays, clipped to a grid of side `grid_size`."""
    return tuple(np.rint(cells).astype(int).clip(0, grid_size - 1).T)


def compute_occupancy(cells: np.ndarray, grid_size: int = GRID_SIZE) -> np.ndarray:
    """Voxelise (N, 3) grid coordinates, filling enclosed cells so that hidden faces make no difference.

    A cell is enclosed if it has a surface above it and on all four sides. None is needed below, where
    modellers often leave a shape open. The result is a boolean grid of side `grid_size`.
    """
    is_surface = np.zeros((grid_size,) * 3, bool)
    is_surface[round_to_cells(cells, grid_size)] = True
    is_enclosed = np.ones_like(is_surface)
    for axis, side in ((0, 1), (0, -1), (1, -1), (2, 1), (2, -1)):
        is_boundary = np.moveaxis(is_surface, axis, 0)[::side]
        # Close the one-cell holes that a sparse cloud leaves.
        is_boundary = is_boundary | (np.roll(is_boundary, 1, 1) & np.roll(is_boundary, -1, 1))
        is_boundary = is_boundary | (np.roll(is_boundary, 1, 2) & np.roll(is_boundary, -1, 2))
        np.moveaxis(is_enclosed, axis, 0)[::side] &= np.logical_or.accumulate(is_boundary)
    return is_surface | is_enclosed


@functools.cache
def _build_blur_matrix(grid_size: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(grid_size, dtype=np.float32), sigma, mode="constant")


def blur_grids(grids: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur of `sigma` cells to the last three axes of `grids`, as matrix products."""
    kernel = _build_blur_matrix(grids.shape[-1], sigma)
    return _apply_axis_matrices(grids.astype(np.float32), [kernel] * 3)


def _apply_axis_matrices(grids: np.ndarray, matrices: list[np.ndarray | None]) -> np.ndarray:
    """Multiply each of the last three axes by its matrix, or by one matrix for each grid. None skips it."""
    x, y, z = matrices
    shape = grids.shape
    grid_size = grids.shape[-1]
    if x is not None:
        grids = (x @ grids.reshape(*shape[:-3], grid_size, -1)).reshape(shape)
    if y is not None:
        grids = y[..., None, :, :] @ grids
    if z is not None:
        grids = (grids.reshape(*shape[:-3], -1, grid_size) @ z.swapaxes(-1, -2)).reshape(shape)
    return grids


def compute_density(occupancy_grids: np.ndarray) -> np.ndarray:
    """Return the square root of blurred (..., N, N, N) occupancy. The root upweights thin members."""
    return np.sqrt(blur_grids(occupancy_grids, 0.7))


def _build_interpolation_matrix(positions: np.ndarray) -> np.ndarray:
    return np.maximum(0, 1 - np.abs(positions[..., None] - np.arange(GRID_SIZE))).astype(np.float32)


def resample_grids(grids: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Interpolate (K, N, N, N) `grids` trilinearly, at the per-axis positions of (K, 3, N) `warps`."""
    return _apply_axis_matrices(
        grids.astype(np.float32), list(_build_interpolation_matrix(warps).swapaxes(0, 1))
    )


def align_grids(fixed: np.ndarray, moving: np.ndarray, stiffness: float) -> tuple[np.ndarray, np.ndarray]:
    """Align density grids to a fixed one by dynamic time warping along each axis in turn.

    Args:
        fixed: (N, N, N) density.
        moving: (K, N, N, N) densities.
        stiffness: the weight of the squared logarithm of a warp's slope.

    Returns:
        Each moving grid's (K, 3, N) position at every slice of `fixed`, and the (K,) remaining squared
        differences as fractions of the two grids' energy.
    """
    warps = np.tile(np.arange(GRID_SIZE, dtype=float), (len(moving), 3, 1))
    positions = np.arange(-GRID_SIZE // 2, 3 * GRID_SIZE // 2, 0.5)
    half_cell_weights = _build_interpolation_matrix(positions)
    step_penalties = stiffness * np.square(fixed).sum() / GRID_SIZE * np.log(WARP_STEPS / 2) ** 2
    for axis in (2, 1, 0, 2, 1):
        other_matrices = [
            None if other_axis == axis else _build_interpolation_matrix(warps[:, other_axis])
            for other_axis in range(3)
        ]
        slices = np.moveaxis(_apply_axis_matrices(moving, other_matrices), axis + 1, 1).reshape(
            len(moving), GRID_SIZE, -1
        )
        fixed_slices = np.moveaxis(fixed, axis, 0).reshape(GRID_SIZE, -1)
        # The squared length of each slice at `positions`, which mixes at most two neighbours.
        energy = np.vecdot(slices, slices) @ np.square(half_cell_weights).T
        energy += (
            2
            * np.vecdot(slices[:, 1:], slices[:, :-1])
            @ (half_cell_weights[:, 1:] * half_cell_weights[:, :-1]).T
        )
        costs = energy[:, None] - 2 * (fixed_slices @ slices.swapaxes(1, 2)) @ half_cell_weights.T
        # Slices that a warp leaves out at either end count in part, as a part may enlarge the box.
        skipped_costs = energy.cumsum(1) / 4
        costs[:, 0] += skipped_costs
        costs[:, -1] += skipped_costs[:, -1:] - skipped_costs
        warps[:, axis] = positions[_find_viterbi_paths(costs, step_penalties)]
    warped_grids = resample_grids(moving, warps).reshape(len(moving), -1)
    energies = np.square(warped_grids).sum(1) + np.square(fixed).sum()
    return warps, 1 - 2 * warped_grids @ fixed.ravel() / energies


def _find_viterbi_paths(costs: np.ndarray, step_penalties: np.ndarray) -> np.ndarray:
    """Return the Viterbi path through each (slices, positions) table. Each step is one of WARP_STEPS."""
    table_count, slice_count, width = costs.shape
    totals = np.full((slice_count, table_count, width + WARP_STEPS[-1]), np.inf, np.float32)
    totals[:, :, :width] = costs.swapaxes(0, 1)
    for row in range(slice_count - 2, -1, -1):
        next_costs = [
            totals[row + 1, :, step : step + width] + penalty
            for step, penalty in zip(WARP_STEPS, step_penalties, strict=True)
        ]
        totals[row, :, :width] += functools.reduce(np.minimum, next_costs)
    path = [totals[0].argmin(1)]
    for row in range(1, slice_count):
        next_costs = np.take_along_axis(totals[row], path[-1][:, None] + WARP_STEPS, axis=1) + step_penalties
        path.append(path[-1] + WARP_STEPS[next_costs.argmin(1)])
    return np.stack(path, axis=1)
