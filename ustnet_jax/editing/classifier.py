"""The classifier that checks an edit. It takes no part in making one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import GRID_SIZE, blur_grids, compute_density, resample_grids, round_to_cells

ZONE_SATURATION_FRACTION = 0.2  # A voxel with this fraction of the highest part frequency has weight 1.
WARP_DEVIATIONS = (0, 2, 2, 2)  # in voxels, for each copy of a training shape


class OccupancyClassifier(NamedTuple):
    """Logistic regression on occupancy where the domains differ, so that it ignores the body's style."""

    zone: np.ndarray  # (N, N, N) weights of the voxels, from `compute_zone`
    weights: np.ndarray  # (features,) coefficients of the logit of domain 1
    bias: float

    def __call__(self, surface: Surface) -> np.ndarray:
        """Return the (2,) probabilities that `surface` is of domain 0 and of domain 1."""
        logit = _compute_features(surface.occupancy[None], self.zone)[0] @ self.weights + self.bias
        return expit(logit * np.array([-1, 1]))


def train_classifier(
    domains: Sequence[Sequence[np.ndarray]], zone: np.ndarray, seed: int
) -> OccupancyClassifier:
    """Fit a class-balanced logistic regression, with three random warps of each shape as augmentation.

    Args:
        domains: for both domains, the (N, N, N) occupancy of each shape.
        zone: (N, N, N) weights of the voxels, from `compute_zone`.
        seed: seeds the warps.

    Returns:
        The classifier.
    """
    from sklearn.linear_model import LogisticRegression  # Slow to import, and edits do without it.
    from sklearn.utils.class_weight import compute_sample_weight

    occupancy_grids = np.array([occupancy for occupancies in domains for occupancy in occupancies])
    labels = np.repeat([0, 1], [len(occupancies) for occupancies in domains])
    random = np.random.default_rng(seed)
    rows = []
    for deviation in WARP_DEVIATIONS:
        # Each axis is displaced by half a sine wave of random amplitude, so that its ends stay fixed.
        cell_offsets = np.sin(np.linspace(0, np.pi, GRID_SIZE)) * random.normal(
            0, deviation, (len(occupancy_grids), 3, 1)
        )
        rows.append(
            _compute_features(resample_grids(occupancy_grids, np.arange(GRID_SIZE) + cell_offsets), zone)
        )
    labels = np.tile(labels, len(rows))
    # Small sample weights strengthen the L2 penalty, whose own argument scikit-learn 1.10 renames.
    weights = 0.3 * compute_sample_weight("balanced", labels)
    model = LogisticRegression(max_iter=300).fit(np.concatenate(rows), labels, weights)
    return OccupancyClassifier(
        zone.astype(np.float32), model.coef_[0].astype(np.float32), float(model.intercept_[0])
    )


def compute_zone(part_cells: Sequence[np.ndarray]) -> np.ndarray:
    """Return (N, N, N) weights, which are 1 where parts often are, and fall to 0 away from them.

    Args:
        part_cells: the (K, 3) grid coordinates of each labelled part.
    """
    counts = np.zeros((GRID_SIZE,) * 3)
    for cells in part_cells:
        counts[round_to_cells(cells)] += 1
    frequencies = blur_grids(counts, 1.5)
    return (frequencies / (ZONE_SATURATION_FRACTION * frequencies.max() + 1e-9)).clip(0, 1)


def _compute_features(occupancy_grids: np.ndarray, zone: np.ndarray) -> np.ndarray:
    """Turn (shapes, N, N, N) occupancy within `zone` into rows of a coarse grid and three silhouettes."""
    grids = compute_density(occupancy_grids) * zone
    silhouettes = [2 * grids.max(axis)[:, ::2, ::2] for axis in (1, 2, 3)]
    views = (np.sqrt(blur_grids(grids, 1.5)[:, ::3, ::3, ::3]), *silhouettes)
    return np.hstack([view.reshape(len(occupancy_grids), -1) for view in views])
