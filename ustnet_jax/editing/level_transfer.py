"""Repeating the removal of a part on a lower level of detail, whose faces are unrelated to the finest's."""

import numpy as np

from ustnet_jax.editing.healing import heal_division
from ustnet_jax.editing.part_removal import CutThresholds, Division, create_empty_division, remove_part
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.proximity import compute_nearest_distances

LEVEL_FAULT = "the part would not come off a lower level of detail cleanly"
_MAX_EVIDENCE = 0.5  # The magnitude of the segmenter's evidence for a certain sample.
_MIN_PART_FRACTION = 0.002  # A level with less of its area on the part does not model it.
_TARGET_ERROR_FRACTION = 0.02  # Of the part's samples. A division with fewer errors ends the search.


def transfer_division(finest_surface: Surface, division: Division, level: Surface) -> tuple[Division, bool]:
    """Remove from `level` what `division` removes from `finest_surface`.

    Each sample of `level` is labelled by whether it is closer to the removed or to the remaining surface, and
    the editor's own cutting is run on those labels.

    Args:
        finest_surface: The surface of the finest level.
        division: Its division into a body and a part.
        level: The surface of a lower level, in the same coordinates.

    Returns:
        The division of `level` that agrees best with the labels, and whether it is within the editor's limits
        on the part that is left and the body that is removed.
    """
    best_division = create_empty_division(level)
    if not division.is_removed.any():
        return best_division, True
    part_distances = compute_nearest_distances(finest_surface.points[division.is_removed], level.points)
    body_distances = division.body.tree.query(level.points)[0]
    evidence = _MAX_EVIDENCE * ((body_distances - part_distances) / finest_surface.contact_distance).clip(
        -1, 1
    )
    is_part = evidence > _MAX_EVIDENCE / 2
    is_body = evidence < -_MAX_EVIDENCE / 2
    if is_part.mean() < _MIN_PART_FRACTION:
        return best_division, True

    if is_body.sum() <= _TARGET_ERROR_FRACTION * is_part.sum():  # The level is that of the part alone.
        return Division(
            best_division.vertices, best_division.removed, best_division.kept, np.ones(len(evidence), bool)
        ), True

    def count_errors(candidate: Division) -> tuple[int, int]:
        return int((is_part & ~candidate.is_removed).sum()), int((is_body & candidate.is_removed).sum())

    settings = Settings()
    for thresholds in settings.cut_thresholds:
        candidate = remove_part(level, evidence, (), CutThresholds(*thresholds), settings)
        best_division = min(best_division, candidate, key=lambda option: sum(count_errors(option)))
        if sum(count_errors(best_division)) <= _TARGET_ERROR_FRACTION * is_part.sum():
            break
    best_division = heal_division(level, best_division)
    false_negative_count, false_positive_count = count_errors(best_division)
    is_removed = false_negative_count <= settings.max_part_remaining_fraction * is_part.sum()
    return best_division, bool(
        is_removed
        and false_positive_count <= settings.max_body_removed_fraction * best_division.is_removed.sum()
    )
