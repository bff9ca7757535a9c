"""What must be true of any result before it is written."""

import numpy as np

from ustnet_jax.editing.defects import NO_POINTS, locate_gaps, locate_holes, locate_penetrations
from ustnet_jax.editing.edit import Check
from ustnet_jax.editing.free_ends import find_free_ends
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.pieces import HEADINGS, find_remote_samples
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.proximity import sample_farthest_points

FAULT_MESSAGES = {
    "found": "no part was found to take off",
    "removed": "some of the part would not come off",
    "spared": "the cut would take some of the body",
    "connected": "a piece of it would float",
    "stands": "it would no longer stand",
    "closed": "a cut would leave a hole",
    "stubs": "a stub would end in mid-air",
    "gaps": "a cut would leave a trench or a gap",
    "hidden": "the new part would show through the far side of the body",
    "reference": "no part comes off the reference cleanly (if it has a name, use `ustnet attach`)",
    "trait": "it would not pass for the target domain",
    "joints": "no part would meet it at every joint",
    "fits": "no part would fit it without colliding or being distorted",
    "smooth": "it would be crumpled",
}
MAX_LOCATION_COUNT = 12
MIN_LOCATION_SPACING = 0.12  # in normalised units
MIN_PART_PROBABILITY = 0.5
MAX_BODY_PROBABILITY = 0.03
CONFIDENCE_EXPONENT = 6  # A sample of probability 0.9 counts half as much as a certain one.
MAX_REMOTE_FRACTION = 0.045  # of all samples, that a removal may take far from the part
FLOATING_AREA_FACTOR = 1.1  # on the area that floats in the source
MESH_FLOATING_FRACTION = 0.002  # of the source's area, that may float in addition


def build_checks(**passed: object) -> list[Check]:
    """Make a `Check` of each keyword, a key of FAULT_MESSAGES, that passes if its value is true."""
    return [Check(name, bool(value), FAULT_MESSAGES[name]) for name, value in passed.items()]


def build_located_check(name: str, passed: object, points: np.ndarray) -> Check:
    """Make the check `name`. If it fails, a few well-separated ones of (N, 3) `points` are its locations."""
    if passed or not len(points):
        return Check(name, bool(passed), FAULT_MESSAGES[name])
    indices = sample_farthest_points(points, MAX_LOCATION_COUNT, MIN_LOCATION_SPACING)[0]
    return Check(name, False, FAULT_MESSAGES[name], tuple(map(tuple, points[indices].tolist())))


def check_removal(
    surface: Surface, division: Division, part_probabilities: np.ndarray, settings: Settings
) -> list[Check]:
    """Check that a division removes the part, and little else.

    Args:
        surface: The shape.
        division: Its body and its part.
        part_probabilities: The (samples,) probability of the part.
        settings: The thresholds.

    Returns:
        The checks "removed" and "spared".
    """
    is_removed = division.is_removed
    is_part = part_probabilities > MIN_PART_PROBABILITY
    confidences = is_part * part_probabilities**CONFIDENCE_EXPONENT
    is_complete = confidences[~is_removed].sum() <= settings.max_part_remaining_fraction * confidences.sum()

    # A whole piece of the file may extend beyond the segmenter's part, but not far.
    is_body_removed = is_removed & (part_probabilities < MAX_BODY_PROBABILITY)
    is_overcut = is_body_removed & division.is_cut
    is_remote = find_remote_samples(surface, is_overcut | (is_removed & ~division.is_cut), is_part)
    is_spared = is_overcut.sum() <= settings.max_body_removed_fraction * is_removed.sum()
    is_spared &= is_remote.mean() <= MAX_REMOTE_FRACTION
    return [
        build_located_check("removed", is_complete, surface.points[is_part & ~is_removed]),
        build_located_check("spared", is_spared, surface.points[is_overcut | is_remote]),
    ]


def check_structure(source: Surface, result: Surface, keeps_floor: bool, settings: Settings) -> list[Check]:
    """Check that an edit adds no floating component, instability or hole that the source lacks.

    Args:
        source: The shape before the edit.
        result: The shape after it.
        keeps_floor: Whether the result's lowest point must stay near the source's.
        settings: The thresholds.

    Returns:
        The checks "connected", "stands" and "closed", in that order.
    """
    # The samples of a cloud's thin members fall apart by chance.
    tolerance = MESH_FLOATING_FRACTION if source.shape.is_mesh else 3 * settings.min_component_fraction
    max_floating_area = (
        FLOATING_AREA_FACTOR * _find_floating_samples(source).mean() + tolerance
    ) * source.area
    is_floating = _find_floating_samples(result)
    is_connected = is_floating.mean() * result.area <= max_floating_area

    rise = (result.box.low[1] - source.box.low[1]) / source.box.size[1]
    has_left_floor = keeps_floor and rise > 1.5 * settings.floor_height_fraction
    has_lost_balance = _is_stable(source, settings) and not _is_stable(result, settings)

    is_opened = source.is_closed and not result.is_closed
    open_points = NO_POINTS
    if is_opened:
        open_points = result.shape.vertices[result.edges.ends[result.edges.degrees == 1]].mean(1)
    return [
        build_located_check("connected", is_connected, result.points[is_floating]),
        build_located_check("stands", not (has_left_floor or has_lost_balance), _find_feet(result, settings)),
        build_located_check("closed", not is_opened, open_points),
    ]


def check_result(
    source: Surface, division: Division, result: Surface, keeps_floor: bool, settings: Settings
) -> list[Check]:
    """Run `check_structure`, and for a mesh also look for visible defects at the cuts and the joints.

    Args:
        source: The shape before the edit.
        division: Its body and its removed part.
        result: `division.body` itself, or that body followed by an added part.
        keeps_floor: Whether the result's lowest point must stay near the source's.
        settings: The thresholds.

    Returns:
        The checks of `check_structure`; "stubs" and "gaps" if a part was removed; "hidden" if one was added.
    """
    checks = {check.name: check for check in check_structure(source, result, keeps_floor, settings)}
    defects = {}
    if source.shape.is_mesh and division.is_removed.any():
        if not source.is_closed:
            defects["closed"] = locate_holes(source, division, result)
        free_ends = find_free_ends(source, division, result)
        defects["stubs"] = np.reshape([end.tip for end in free_ends], (-1, 3))
        defects["gaps"] = locate_gaps(division, result)
    if source.shape.is_mesh and result is not division.body:
        defects["hidden"] = locate_penetrations(division.body, result)
    checks |= {name: build_located_check(name, not len(points), points) for name, points in defects.items()}
    return list(checks.values())


def _find_floating_samples(surface: Surface) -> np.ndarray:
    """Mask the samples that are outside the largest cluster."""
    return surface.clusters != np.bincount(surface.clusters).argmax()


def _find_feet(surface: Surface, settings: Settings) -> np.ndarray:
    """Return the lowest samples, (N, 3)."""
    return surface.points[surface.box.to_fractions(surface.points)[:, 1] < settings.floor_height_fraction]


def _is_stable(surface: Surface, settings: Settings) -> bool:
    """Whether the centroid is within the extent of the lowest samples, in eight horizontal directions."""
    extents = (_find_feet(surface, settings) - surface.points.mean(0)) @ HEADINGS
    return bool((extents.max(0, initial=-1) > 0).all())
