"""Replacing the notches of a removal by planes through a whole end of the shape.

A notch in a sofa's side leaves ledges beside the back, and notches for four legs break up a chair's apron.
One plane along the wall's inner face, or under the apron, leaves neither.
"""

import numpy as np

from ustnet_jax.editing.cut_planning import Cut
from ustnet_jax.editing.part_removal import (
    MAX_WALL_THICKNESS,
    CutThresholds,
    Division,
    apply_removal,
    find_end_slab,
    remove_part,
)
from ustnet_jax.editing.regions import is_inside
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, cluster_points, list_reflections
from ustnet_jax.geometry.directions import compute_face_normals

# Lengths are in normalised units, in which a shape's diagonal is 2.
MIN_NOTCH_FRACTION = 0.3  # of the shape's extent along the wall, that the caps cover
MAX_HEIGHT_ABOVE_PART = 0.15  # A taller wall is the side of the body.
MAX_PART_THICKNESS = 1.2 * MAX_WALL_THICKNESS  # as a fraction of the shape's extent
INNER_FACE_QUANTILE = 0.03  # of the distances of the part's samples from the mirror plane
INNER_FACE_CLEARANCE = 0.003
MIN_OVERHANG = 0.03  # A component of the body that crosses the plane by less is not cut.
WHOLE_COMPONENT_FRACTION = 0.5  # A component with more of its samples in the wall is removed whole.
MIN_FOOTPRINT_FRACTION = 0.7  # of the body's width and depth, that its remaining feet must span
BODY_BOTTOM_QUANTILE = 0.01  # of the heights of the body's samples
MIN_NOTCH_SIDE_AREA = 0.004  # of the vertical caps above the body's bottom
SLAB_PROBABILITY = 0.1  # Given to all of a slab, so that the checks count it as neither part nor body.
END_EVIDENCE = 0.5
BODY_EVIDENCE = -0.2
END_THRESHOLDS = CutThresholds(threshold=0.0, whole_component_fraction=0.98, max_stub_length=0.1)


def remove_end(
    surface: Surface, is_part: np.ndarray, axes: tuple[int, ...], settings: Settings
) -> Division | None:
    """Remove the end of a mesh or a cloud that holds the (samples,) mask `is_part`, mirrored along `axes`.

    Returns:
        The division, or None unless that end is a wall.
    """
    if not is_part.any():
        return None
    is_in_end, is_wall = find_end_slab(surface, is_part, axes)
    evidence = np.where(is_in_end, END_EVIDENCE, BODY_EVIDENCE)
    return remove_part(surface, evidence, axes, END_THRESHOLDS, settings) if is_wall else None


def remove_base(
    surface: Surface, notched_division: Division, evidence: np.ndarray, settings: Settings
) -> Division | None:
    """Remove a base with one horizontal plane under the body.

    Args:
        surface: The shape.
        notched_division: The result of `remove_part` for it.
        evidence: (samples,) weights, positive on the base and negative on the body.
        settings: The limits of the removal.

    Returns:
        The division, or None unless `notched_division` cuts into the body from below.
    """
    is_body = ~notched_division.is_removed & (evidence < 0)
    if not (surface.shape.is_mesh and is_body.any()):
        return None
    bottom = np.quantile(surface.points[is_body, 1], BODY_BOTTOM_QUANTILE, method="lower")
    cap_corners = notched_division.vertices[notched_division.kept.faces[notched_division.kept.is_cap]]
    side_areas = np.linalg.norm(compute_face_normals(cap_corners)[:, [0, 2]], axis=1) / 2
    if side_areas[cap_corners[..., 1].mean(1) > bottom].sum() < MIN_NOTCH_SIDE_AREA:
        return None
    planes = np.array([[0, 1, 0, bottom]])
    is_below = is_inside(planes, surface.points)
    is_whole = _find_removed_components(surface, notched_division)
    is_cut = surface.average_by_component(is_below & (evidence > 0)) > 0
    components = surface.face_components[surface.source_indices]
    is_removed = is_whole[components] | (is_cut[components] & is_below)
    cuts = [Cut(planes, is_cut)]
    return apply_removal(surface, is_whole[surface.face_components], cuts, is_removed, evidence, settings)


def _find_removed_components(surface: Surface, division: Division) -> np.ndarray:
    """Mask the components of `surface` of which `division` keeps nothing."""
    is_removed = np.ones(surface.face_components.max() + 1, bool)
    is_removed[surface.face_components[division.kept.parents]] = False
    return is_removed


def remove_walls(
    surface: Surface,
    notched_division: Division,
    evidence: np.ndarray,
    axes: tuple[int, ...],
    settings: Settings,
) -> Division | None:
    """Remove both walls whole, or if the shape stands on them, down to the floor of their notches.

    Args:
        surface: The shape.
        notched_division: The result of `remove_part` for it.
        evidence: (samples,) weights, positive on the part and negative on the body.
        axes: The shape's mirror axes.
        settings: The limits of the removal.

    Returns:
        The division, or None unless `notched_division` has long notches at both ends of a mirror axis.
    """
    is_cut_part = notched_division.is_cut & (evidence > 0)
    if not (surface.shape.is_mesh and is_cut_part.any()):
        return None
    cap_corners = notched_division.vertices[notched_division.kept.faces[notched_division.kept.is_cap]]
    for axis in axes:
        distances = np.abs(surface.points[:, axis])
        inner_offset = np.quantile(distances[is_cut_part], INNER_FACE_QUANTILE) - INNER_FACE_CLEARANCE
        is_thin = distances.max() - inner_offset < MAX_PART_THICKNESS * surface.box.size[axis]
        is_long = _measure_cap_length(cap_corners, axis) > MIN_NOTCH_FRACTION * surface.box.size[2 - axis]
        if is_thin and is_long:
            bottom = _find_wall_bottom(surface, is_cut_part, axis, inner_offset, settings)
            if bottom is None:
                heights = surface.points[:, 1]
                if (
                    heights[distances > inner_offset + MIN_OVERHANG].max(initial=-np.inf)
                    > heights[is_cut_part].max() + MAX_HEIGHT_ABOVE_PART
                ):
                    return None
                bottom = _find_notch_floor(cap_corners)
            planes = np.array([[*-np.eye(3)[axis], -inner_offset], [0, -1, 0, -bottom]])
            return _cut_walls(surface, notched_division, evidence, planes, axis, settings)
    return None


def _measure_cap_length(cap_corners: np.ndarray, axis: int) -> float:
    """Return how much of the other horizontal axis the (caps, 3, 3) triangles cover."""
    positions = cap_corners[..., 2 - axis]
    order = np.argsort(positions.min(1))
    starts = positions.min(1)[order]
    ends = np.maximum.accumulate(positions.max(1)[order])
    previous_ends = np.r_[-np.inf, ends[:-1]]
    return float((ends - np.maximum(starts, previous_ends)).clip(0).sum())


def _find_wall_bottom(
    surface: Surface, is_part: np.ndarray, axis: int, inner_offset: float, settings: Settings
) -> float | None:
    """Return a height below the walls that hold `is_part`, or None if the shape needs them to stand."""
    points = surface.points
    is_outside = np.abs(points[:, axis]) > inner_offset
    clusters = cluster_points(points[is_outside], 1.5 * surface.contact_distance)
    wall_heights = points[is_outside, 1][np.isin(clusters, clusters[is_part[is_outside]])]
    bottom = wall_heights.min() - surface.contact_distance

    is_on_floor = surface.box.to_fractions(points)[:, 1] < settings.floor_height_fraction / 2
    is_lost_foot = is_on_floor & is_outside & (points[:, 1] > bottom)
    if not is_lost_foot.any():
        return bottom
    remaining_feet = points[is_on_floor & ~is_lost_foot]
    if 2 * len(remaining_feet) < is_lost_foot.sum():
        return None
    expected_extents = np.ptp(points[is_on_floor], axis=0)
    expected_extents[axis] = 2 * inner_offset
    spans_body = np.ptp(remaining_feet, axis=0) > MIN_FOOTPRINT_FRACTION * expected_extents
    return bottom if spans_body[[0, 2]].all() else None


def _find_notch_floor(cap_corners: np.ndarray) -> float:
    """Return the median height of the (caps, 3, 3) triangles, weighted by their horizontal area."""
    heights = cap_corners[..., 1].min(1)
    weights = np.abs(compute_face_normals(cap_corners)[:, 1]) + 1e-30
    return float(np.quantile(heights, 0.5, weights=weights, method="inverted_cdf"))


def _cut_walls(
    surface: Surface,
    notched_division: Division,
    evidence: np.ndarray,
    planes: np.ndarray,
    axis: int,
    settings: Settings,
) -> Division:
    """Remove the (2, 4) half-spaces `planes`, their mirror image, and `notched_division`'s whole pieces."""
    regions = [planes * [*signs, 1] for signs in list_reflections((axis,))]
    is_in_wall = np.any([is_inside(region, surface.points) for region in regions], axis=0)
    overhangs = np.abs(surface.points[:, axis]) + planes[0, 3]
    is_cut = surface.average_by_component(is_in_wall & ((evidence > 0) | (overhangs > MIN_OVERHANG))) > 0

    is_central = surface.average_by_component(overhangs < planes[0, 3] / 2) > 0
    is_mostly_in_wall = surface.average_by_component(is_in_wall) > WHOLE_COMPONENT_FRACTION
    is_whole = _find_removed_components(surface, notched_division) | (is_mostly_in_wall & ~is_central)
    components = surface.face_components[surface.source_indices]
    is_removed = is_whole[components] | (is_cut[components] & is_in_wall)
    cuts = [Cut(region, is_cut) for region in regions]
    return apply_removal(surface, is_whole[surface.face_components], cuts, is_removed, evidence, settings)
