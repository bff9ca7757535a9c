"""Choosing the planar cuts that remove what is left of a part after its whole pieces."""

from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.regions import fit_region, is_inside
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.proximity import compute_nearest_distances

MAX_REGION_COUNT = 5
ISOLATED_GAIN_FACTOR = 25  # on the minimum gain, for a cut that does not adjoin what is removed already
REJECTED_EVIDENCE = -1e-3  # It replaces the positive evidence in a rejected region.
# A component without positive evidence is cut too if it is mostly enclosed, and not clearly of the body.
MIN_ENCLOSED_FRACTION = 0.9
MIN_ENCLOSED_EVIDENCE = -0.3


class Cut(NamedTuple):
    """A convex region, as (planes, 4) half-spaces, and a (components,) mask of those that it cuts."""

    planes: np.ndarray
    components: np.ndarray


def plan_cuts(
    surface: Surface,
    evidence: np.ndarray,
    is_removed: np.ndarray,
    axes: tuple[int, ...],
    max_stub_length: float,
    settings: Settings,
) -> tuple[list[Cut], np.ndarray]:
    """Greedily fit convex regions to the positive evidence that remains on a mesh.

    Args:
        surface: The mesh.
        evidence: (samples,) weights, positive on the part and negative on the body.
        is_removed: A (samples,) mask of what is removed already.
        axes: The mirror axes along which cuts are reflected.
        max_stub_length: How far a plane may move to become flush with the body.
        settings: The costs and limits of the cuts.

    Returns:
        The cuts, and `is_removed` extended by the samples that they remove.
    """
    components = surface.face_components[surface.source_indices]
    component_count = surface.face_components.max() + 1
    min_gain = settings.min_cut_gain_fraction * evidence.clip(0).sum()
    cuts = []
    for _ in range(MAX_REGION_COUNT):
        is_kept = ~is_removed
        is_cuttable = np.bincount(components, evidence.clip(0) * is_kept, component_count) > min_gain
        if not is_cuttable.any():
            break
        weights = evidence * is_cuttable[components]
        gain, regions = fit_region(
            surface.points[is_kept],
            surface.normals[is_kept],
            weights[is_kept],
            axes,
            max_stub_length,
            settings,
        )
        is_enclosed = is_kept & np.any([is_inside(planes, surface.points) for planes in regions], axis=0)

        is_large = evidence[is_enclosed].clip(0).sum() > ISOLATED_GAIN_FACTOR * min_gain
        if not (
            is_large or (gain > min_gain and _are_adjacent(surface, is_removed, is_enclosed & (weights > 0)))
        ):
            evidence = np.where(is_enclosed & (evidence > 0), REJECTED_EVIDENCE, evidence)
            continue

        # A component of the body that only reaches into the region is spared.
        has_enclosed_part = np.bincount(components, is_enclosed & (evidence > 0), component_count) > 0
        is_mostly_enclosed = surface.average_by_component(is_enclosed | is_removed) > MIN_ENCLOSED_FRACTION
        is_uncertain = surface.average_by_component(evidence) > MIN_ENCLOSED_EVIDENCE
        is_cut = (is_cuttable & has_enclosed_part) | (is_mostly_enclosed & is_uncertain)
        cuts += [Cut(planes, is_cut) for planes in regions]
        is_removed = is_removed | (is_enclosed & is_cut[components])
    return cuts, is_removed


def _are_adjacent(surface: Surface, is_in_first: np.ndarray, is_in_second: np.ndarray) -> bool:
    """Whether the samples of two (samples,) masks come within two contact distances of each other."""
    distances = compute_nearest_distances(surface.points[is_in_first], surface.points[is_in_second])
    return distances.min(initial=np.inf) < 2 * surface.contact_distance
