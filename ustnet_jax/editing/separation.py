"""Two-sample tests of how far apart two sets of shapes are.

A trait separates its domains almost perfectly, and a confound only partly. So the main test looks for the
largest local effect size, and not for the sum of all differences.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ustnet_jax.editing.voxels import (
    GRID_MARGIN,
    GRID_SIZE,
    align_grids,
    blur_grids,
    compute_density,
    resample_grids,
)

FEATURE_BLUR_SIGMA = 1.5  # in voxels
MIN_FEATURE_VARIANCE = 0.003  # Without it, a voxel that is nearly always empty would have any effect size.
MIN_PROPORTION_VARIANCE = 0.01
SELECTED_FEATURE_COUNT = 20
RANDOM_SPLIT_COUNT = 8
FOLD_COUNT = 8
RIDGE_PENALTY = 0.05  # of the mean squared norm of a shape's features
FEATURE_WEIGHT_EXPONENT = 6
MIN_FRAGMENT_FRACTION = 0.2  # of the largest component of a body. A smaller one is left over from the part.


class Bodies(NamedTuple):
    """Shapes without their parts, each in its own bounding box."""

    grids: np.ndarray  # (shapes, N, N, N) occupancy, from 0 to 1
    sizes: np.ndarray  # (shapes, 3): the extents of the boxes
    removed_fraction: float  # the median fraction of a shape's voxels that the part had


def extract_bodies(occupancies: np.ndarray, sizes: np.ndarray, part_masks: np.ndarray) -> Bodies:
    """Remove voxels from each shape, and stretch the rest until it fills the grid again.

    Args:
        occupancies: (shapes, N, N, N) boolean grids.
        sizes: the (shapes, 3) extents of their boxes.
        part_masks: (shapes, N, N, N) masks of the voxels to remove.
    """
    bodies = np.array([_remove_voxels(*pair) for pair in zip(occupancies, part_masks, strict=True)])
    projections = np.stack([bodies.any(axes) for axes in ((2, 3), (1, 3), (1, 2))], axis=1)
    first_slices = projections.argmax(2)
    last_slices = GRID_SIZE - 1 - projections[..., ::-1].argmax(2)
    scales = np.maximum(last_slices - first_slices, 1) / (GRID_SIZE - 2 * GRID_MARGIN - 1)
    positions = first_slices[..., None] + scales[..., None] * (np.arange(GRID_SIZE) - GRID_MARGIN)
    removed_fractions = 1 - bodies.sum((1, 2, 3)) / occupancies.sum((1, 2, 3))
    return Bodies(resample_grids(bodies, positions), sizes * scales, float(np.median(removed_fractions)))


def _remove_voxels(occupancy: np.ndarray, part_mask: np.ndarray) -> np.ndarray:
    """Return `occupancy` without the part and the small fragments that it leaves; whole, if none remains."""
    body = occupancy & ~part_mask
    if not part_mask.any() or not body.any():
        return occupancy
    components = ndimage.label(body, np.ones((3, 3, 3)))[0]
    voxel_counts = np.bincount(components[body])
    return (voxel_counts > MIN_FRAGMENT_FRACTION * voxel_counts.max())[components]


def compute_aligned_features(domains: list[Bodies], stiffness: float) -> list[np.ndarray]:
    """Align all bodies with their mean by dynamic time warping, so that proportions make no difference.

    Returns:
        For each of the two `domains`, (shapes, features) coarse grids: of the density, which shows thin
        members, and of the occupancy, which tells a solid wall from a lattice.
    """
    densities = [compute_density(bodies.grids) for bodies in domains]
    template = np.mean([density.mean(0) for density in densities], axis=0)
    features = []
    for bodies, density in zip(domains, densities, strict=True):
        warps = align_grids(template, density, stiffness)[0]
        channels = np.stack([resample_grids(density, warps), resample_grids(bodies.grids, warps)], axis=1)
        features.append(compute_coarse_features(channels))
    return features


def compute_coarse_features(grids: np.ndarray) -> np.ndarray:
    """Blur and subsample (shapes, ..., N, N, N) `grids`, and return them as (shapes, features)."""
    return blur_grids(grids, FEATURE_BLUR_SIGMA)[..., 1::2, 1::2, 1::2].reshape(len(grids), -1)


def _compute_effect_sizes(first: np.ndarray, second: np.ndarray, min_variance: float) -> np.ndarray:
    """Return Cohen's d of each column of two (shapes, features) arrays."""
    return (first.mean(0) - second.mean(0)) / _compute_deviations(first, second, min_variance)


def _compute_deviations(first: np.ndarray, second: np.ndarray, min_variance: float) -> np.ndarray:
    return np.sqrt((first.var(0) + second.var(0)) / 2 + min_variance)


def measure_separation(features: list[np.ndarray], seed: int) -> float:
    """Return the squared effect size of the most different features, on shapes that did not select them.

    Args:
        features: (shapes, features) for each of two domains, with at least two shapes each.
        seed: seeds the splits into halves.

    Returns:
        About 0 for two samples of one distribution. At 4, one threshold classifies 84% of the shapes.
    """
    random = np.random.default_rng(seed)
    deviations = _compute_deviations(*features, MIN_FEATURE_VARIANCE)
    held_out_effects = []
    for _ in range(RANDOM_SPLIT_COUNT):
        first_halves, second_halves = (np.array_split(random.permutation(rows), 2) for rows in features)
        effects = [
            (first.mean(0) - second.mean(0)) / deviations
            for first, second in zip(first_halves, second_halves, strict=True)
        ]
        for selection_effects, held_out in (effects, effects[::-1]):
            selected_indices = np.argsort(-np.abs(selection_effects))[:SELECTED_FEATURE_COUNT]
            held_out_effects.append(
                np.mean(np.sign(selection_effects[selected_indices]) * held_out[selected_indices])
            )
    return float(max(np.mean(held_out_effects), 0) ** 2)


def measure_global_separation(features: list[np.ndarray]) -> float:
    """Return the squared effect size of the leave-one-out predictions of a ridge regression on all features.

    It sees many small differences, as between two species in varied poses, where no one region differs.

    Args:
        features: (shapes, features) for each of two domains, with at least two shapes each.
    """
    rows = np.concatenate(features)
    is_first = np.arange(len(rows)) < len(features[0])
    targets = np.where(is_first, 1 / is_first.mean(), -1 / (1 - is_first.mean()))
    centered_rows = rows - rows.mean(0)
    kernel = (centered_rows @ centered_rows.T).astype(float)
    penalty = RIDGE_PENALTY * np.trace(kernel) / len(rows) + MIN_FEATURE_VARIANCE
    hat_matrix = np.linalg.solve(kernel + penalty * np.eye(len(rows)), kernel) + 1 / len(rows)
    predictions = targets - (targets - hat_matrix @ targets) / (1 - np.diag(hat_matrix))
    effect_size = _compute_effect_sizes(predictions[is_first], predictions[~is_first], MIN_FEATURE_VARIANCE)
    return float(max(effect_size, 0) ** 2)


def measure_proportion_separation(domains: list[Bodies]) -> float:
    """Return the largest squared effect size of a ratio between two extents of the bodies' boxes."""
    log_ratios = [np.log(bodies.sizes / np.roll(bodies.sizes, 1, axis=1)) for bodies in domains]
    return float(np.square(_compute_effect_sizes(*log_ratios, MIN_PROPORTION_VARIANCE)).max())


def compute_label_margins(features: list[np.ndarray]) -> list[np.ndarray]:
    """Score each shape's domain label with a cross-validated diagonal linear discriminant.

    Args:
        features: (shapes, features) for each of two domains, with at least two shapes each.

    Returns:
        For each domain, (shapes,) margins: 1 at its own domain's mean, and -1 at the other's.
    """
    margins = [np.zeros(len(rows)) for rows in features]
    for fold in range(FOLD_COUNT):
        held_out_masks = [np.arange(len(rows)) % FOLD_COUNT == fold for rows in features]
        first, second = (rows[~mask] for rows, mask in zip(features, held_out_masks, strict=True))
        deviations = _compute_deviations(first, second, MIN_FEATURE_VARIANCE)
        midpoint = (first.mean(0) + second.mean(0)) / 2
        effects = (first.mean(0) - second.mean(0)) / deviations
        weights = effects * np.abs(effects) ** FEATURE_WEIGHT_EXPONENT
        weights /= weights @ effects / 2 + np.finfo(weights.dtype).tiny
        for domain, sign in enumerate((1, -1)):
            held_out = features[domain][held_out_masks[domain]]
            margins[domain][held_out_masks[domain]] = sign * ((held_out - midpoint) / deviations) @ weights
    return margins
