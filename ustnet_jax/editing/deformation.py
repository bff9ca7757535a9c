"""Editing by deformation: a warp from the reconstruction to the translation is applied to the source."""

import itertools
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.checks import build_checks
from ustnet_jax.editing.edit import Check
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.warps import BEND_LEVELS, Warp, fit_box_warp, fit_warps
from ustnet_jax.geometry.distances import compute_two_sided_distances

SIGNIFICANT_BEND_COUNT = 3  # Finer bend levels mostly fit the generator's noise.
JACOBIAN_SAMPLE_COUNT = 300
JACOBIAN_STEP = 0.05
# Scales `Settings.max_distorted_fraction` if the coarsest bend level leaves too large a residual.
FINE_BEND_DISTORTION_FACTOR = 0.2


class Deformation(NamedTuple):
    """The relation of two domains whose shapes are edited by warping their vertices."""

    has_bends: bool  # Without bends, the warp is a scale and a shift along each axis.
    settings: Settings

    def fit_warp(self, reconstruction: np.ndarray, translation: np.ndarray) -> tuple[Warp, list[Check]]:
        """Fit a warp between (N, 3) clouds with corresponding rows. Return it, and its distortion checks."""
        if not self.has_bends:
            return fit_box_warp(reconstruction, translation), []
        warp, distorted_fraction = _fit_finest_warp(reconstruction, translation, self.settings)
        return warp, build_checks(smooth=distorted_fraction < self.settings.max_distorted_fraction)


def _fit_finest_warp(
    reconstruction: np.ndarray, translation: np.ndarray, settings: Settings
) -> tuple[Warp, float]:
    """Fit all bend levels.

    Return the warp, and the fraction of points at which its finite-difference Jacobian is inverted or more
    anisotropic than `settings.max_anisotropy`.
    """
    warp = next(itertools.islice(fit_warps(reconstruction, translation), len(BEND_LEVELS), None))
    samples = reconstruction[:JACOBIAN_SAMPLE_COUNT].astype(float)
    steps = JACOBIAN_STEP * np.eye(3)
    jacobians = np.stack([warp(samples + step) - warp(samples - step) for step in steps], axis=2)
    max_stretch, _, min_stretch = np.linalg.svd(jacobians / warp.scale[:, None], compute_uv=False).T
    is_anisotropic = max_stretch > settings.max_anisotropy * min_stretch
    is_inverted = np.linalg.det(jacobians) < 0
    return warp, float(np.mean(is_anisotropic | is_inverted))


def find_deformation(sources: np.ndarray, targets: np.ndarray, settings: Settings) -> Deformation | None:
    """Decide whether the generator's change between two domains is a smooth deformation.

    Args:
        sources: (shapes, N, 3) outputs in the first domain's style.
        targets: the outputs for the same contents in the second domain's style.
        settings: the thresholds.

    Returns:
        The deformation, or None if warps leave too much of the difference or distort the shapes.
    """
    pairs = list(zip(sources, targets, strict=True))
    level_count = 1 + SIGNIFICANT_BEND_COUNT  # Level 0 has no bends.
    warped_clouds = [
        [warp(source) for warp in itertools.islice(fit_warps(source, target), level_count)]
        for source, target in pairs
    ]
    clouds_by_level = np.swapaxes(warped_clouds, 0, 1)
    residuals = [compute_two_sided_distances(clouds, targets).mean() for clouds in clouds_by_level]
    total_distance = compute_two_sided_distances(sources, targets).mean()
    max_residual = settings.max_warp_residual_fraction * total_distance
    if not residuals[-1] < max_residual:
        return None

    bend_gain = residuals[0] - residuals[-1]
    has_bends = bool(bend_gain > settings.min_bend_gain_fraction * (total_distance - residuals[-1]))
    distorted_fraction = 0.0
    if has_bends:
        distorted_fraction = np.median([_fit_finest_warp(*pair, settings)[1] for pair in pairs[::2]])
    max_distorted_fraction = settings.max_distorted_fraction
    if residuals[1] >= max_residual:
        max_distorted_fraction *= FINE_BEND_DISTORTION_FACTOR
    return Deformation(has_bends, settings) if distorted_fraction < max_distorted_fraction else None
