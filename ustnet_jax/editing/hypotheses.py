"""Proposing which voxels of two domains' shapes could be their parts. `discovery` decides between them.

There are two sources. A shape is aligned with its nearest neighbours in the other domain, and what they leave
unexplained is a candidate. So is an end of its box, up to where the cross-section widens, which finds a part
that changes the box too much for the alignment, or that fills the same region in both domains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.stats import rankdata

from ustnet_jax.editing.regions import AXIS_DIRECTIONS
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import (
    GRID_SIZE,
    align_grids,
    blur_grids,
    compute_density,
    resample_grids,
    round_to_cells,
)
from ustnet_jax.training.background import iterate_until_cancelled

END_NAMES = ("+x end", "-x end", "top", "bottom", "front", "back")  # in the order of AXIS_DIRECTIONS
CORE_AUC_MARGIN = 0.04  # The core has the voxels whose AUC is this close to the largest.
MIN_ZONE_AUC = 0.68  # A part extends from its core as far as the voxels have this AUC.
ZONE_AUC_RAMP = 0.1
MIN_RESIDUAL = 0.2
MIN_CORE_RESIDUAL = 0.6
RESIDUAL_GAIN = 1.5
WIDE_SECTION_FRACTION = 0.6  # of the largest cross-section, at which an end's part stops
MAX_NARROW_SECTION_FRACTION = 0.35  # of the body's largest cross-section


class Candidate(NamedTuple):
    """A possible part of one domain."""

    region: str  # where it is, in words
    probabilities: np.ndarray  # (shapes, N, N, N): whether each voxel of each shape belongs to it
    zone: np.ndarray  # (N, N, N), from 0 to 1: where in the box it can be

    def label_samples(self, index: int, surface: Surface) -> np.ndarray:
        """Return the (samples,) part labels, from 0 to 1, of `surface`, which is shape `index`.

        A mesh component with a mean label over 0.5 is labelled whole, within the zone.
        """
        cells = round_to_cells(surface.box.to_cells(surface.points))
        labels = self.probabilities[index][cells].astype(float)
        if not surface.shape.is_mesh:
            return labels
        sample_components = surface.face_components[surface.source_indices]
        is_in_part_component = surface.average_by_component(labels)[sample_components] > 0.5
        return np.where(is_in_part_component, np.maximum(labels, self.zone[cells]), labels)


# The part of each of two domains, or None for a domain without one.
Hypothesis = tuple[Candidate | None, Candidate | None]


def propose_hypotheses(domains: Sequence[Sequence[Surface]], settings: Settings) -> list[Hypothesis]:
    """List the ways in which the shapes of two `domains` could differ by a part, in one or in both."""
    occupancies = [np.array([surface.occupancy for surface in surfaces]) for surfaces in domains]
    between_residuals = [
        _compute_residuals(occupancies[side], occupancies[1 - side], settings) for side in range(2)
    ]
    within_residuals = [_compute_residuals(grids[::2], grids, settings) for grids in occupancies]
    # A part is unexplained much more often than the same region is among the other domain's own shapes.
    auc_grids = [_compute_auc_grid(between_residuals[side], within_residuals[1 - side]) for side in range(2)]
    first, second = (_select_residuals(*pair) for pair in zip(between_residuals, auc_grids, strict=True))
    hypotheses: list[Hypothesis] = [(first, None), (None, second), (first, second)]

    # Where both domains fill a region differently, each is less explained by the other than by itself.
    mutual_auc_grid = np.maximum(
        *(_compute_auc_grid(*pair) for pair in zip(between_residuals, within_residuals, strict=True))
    )
    mean_occupancy = np.concatenate(occupancies).mean(0)
    cores_by_end: dict[int, np.ndarray] = {}
    for auc_grid, end_count in ((mutual_auc_grid, 2), (auc_grids[0], 1), (auc_grids[1], 1)):
        core = auc_grid > auc_grid.max() - CORE_AUC_MARGIN
        for end in _rank_ends(core, mean_occupancy)[:end_count]:
            cores_by_end.setdefault(end, core)
    for end, core in cores_by_end.items():
        first, second = (_select_end(grids, end, core) for grids in occupancies)
        hypotheses += [(first, None), (None, second)]
        # Cutting both domains through their bulk would remove any difference, and not only a part.
        if _is_narrow_end(first, occupancies[0], end) and _is_narrow_end(second, occupancies[1], end):
            hypotheses.append((first, second))
    return hypotheses


def _compute_residuals(occupancies: np.ndarray, examples: np.ndarray, settings: Settings) -> np.ndarray:
    """Measure how far each voxel is unexplained by the shape's nearest examples, once they are aligned.

    Args:
        occupancies: (shapes, N, N, N) boolean grids.
        examples: (examples, N, N, N) boolean grids. One that equals a shape is not its neighbour.
        settings: the neighbour count and the stiffness of the alignment.

    Returns:
        (shapes, N, N, N) residuals, from 0 to 1.
    """
    densities = compute_density(occupancies)
    example_densities = compute_density(examples)
    descriptors, example_descriptors = (
        blur_grids(grids, 1.5)[:, ::2, ::2, ::2].reshape(len(grids), -1)
        for grids in (densities, example_densities)
    )
    distances = np.square(example_descriptors).sum(1) - 2 * descriptors @ example_descriptors.T
    aligned_count = settings.neighbor_count * 3 // 2
    residuals = []
    for index in iterate_until_cancelled(range(len(occupancies))):
        nearest_indices = np.argsort(distances[index])[: aligned_count + 1]
        if len(nearest_indices) > 1 and np.array_equal(examples[nearest_indices[0]], occupancies[index]):
            nearest_indices = nearest_indices[1:]
        neighbors = example_densities[nearest_indices[:aligned_count]]
        warps, costs = align_grids(densities[index], neighbors, settings.alignment_stiffness)
        best_indices = np.argsort(costs)[: settings.neighbor_count]
        expected_density = resample_grids(neighbors[best_indices], warps[best_indices]).mean(0)
        explained_fraction = expected_density / np.maximum(densities[index], 0.01)
        residuals.append(occupancies[index] * (1.1 - RESIDUAL_GAIN * explained_fraction).clip(0, 1))
    return np.array(residuals)


def _compute_auc_grid(residuals: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the (N, N, N) Mann-Whitney AUC of each voxel between two blurred (shapes, N, N, N) stacks.

    It is 1 where `residuals` are always larger than the `baseline`.
    """
    noise_floor = 0.003  # Below it nothing is there, and ranks would only sort noise.
    blurred = np.maximum(blur_grids(np.concatenate([residuals, baseline]), 2.5), noise_floor)
    mean_ranks = rankdata(blurred[:, ::2, ::2, ::2], axis=0)[: len(residuals)].mean(0)
    coarse_auc = (mean_ranks - (len(residuals) + 1) / 2) / len(baseline)
    return ndimage.map_coordinates(coarse_auc, np.indices(residuals.shape[1:]) / 2, order=1, mode="nearest")


def _select_residuals(residuals: np.ndarray, auc_grid: np.ndarray) -> Candidate:
    """Keep the connected regions of each shape's residual that reach the voxels with the largest AUC."""
    core = auc_grid > auc_grid.max() - CORE_AUC_MARGIN
    zone = ((auc_grid - MIN_ZONE_AUC) / ZONE_AUC_RAMP).clip(0, 1)
    probabilities = []
    for residual in residuals * zone:
        regions = ndimage.label(residual > MIN_RESIDUAL, np.ones((3, 3, 3)))[0]
        touches_core = np.isin(regions, regions[core & (residual > MIN_CORE_RESIDUAL)])
        probabilities.append((RESIDUAL_GAIN * residual * touches_core).clip(0, 1))
    return Candidate("extra surface", np.array(probabilities, np.float32), zone)


def _compute_heights(end: int) -> np.ndarray:
    """Return each voxel's (N, N, N) coordinate along the direction of `end`."""
    return np.tensordot(AXIS_DIRECTIONS[end], np.indices((GRID_SIZE,) * 3), 1)


def _rank_ends(core: np.ndarray, mean_occupancy: np.ndarray) -> list[int]:
    """Sort the indices of the box's ends by the occupancy of their thinnest slab that contains `core`."""
    heights = map(_compute_heights, range(len(END_NAMES)))
    return np.argsort([mean_occupancy[height >= height[core].min()].sum() for height in heights]).tolist()


def _select_end(occupancies: np.ndarray, end: int, core: np.ndarray) -> Candidate:
    """Select one `end` of each shape, past the middle of `core` and up to where the cross-section widens."""
    heights = _compute_heights(end)
    depths = (np.median(heights[core]) - heights).astype(int)
    masks = []
    for occupancy in occupancies:
        section_areas = np.bincount(depths[occupancy & (depths >= 0)], minlength=1)
        masks.append(depths < np.argmax(section_areas > WIDE_SECTION_FRACTION * section_areas.max()))
    return Candidate(END_NAMES[end], np.array(masks, np.float32), 1.0 * (depths < 0))


def _is_narrow_end(candidate: Candidate, occupancies: np.ndarray, end: int) -> bool:
    """Whether the part's cross-sections along the axis of `end` are usually much smaller than the body's."""
    other_axes = tuple(np.flatnonzero(AXIS_DIRECTIONS[end] == 0))
    section_ratios = []
    for occupancy, probabilities in zip(occupancies, candidate.probabilities, strict=True):
        part_areas = (occupancy & (probabilities > 0)).sum(other_axes)
        body_areas = (occupancy & (probabilities == 0)).sum(other_axes)
        if part_areas.any() and body_areas.any():
            section_ratios.append(np.median(part_areas[part_areas > 0]) / body_areas.max())
    return bool(section_ratios and np.median(section_ratios) <= MAX_NARROW_SECTION_FRACTION)
