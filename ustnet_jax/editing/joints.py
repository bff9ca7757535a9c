"""The compact joints of a part, such as the end of a post, and the sites on a host that can receive one.

A joint is a bundle of parallel rays through its cross-section. On a good site all of them hit the host at
nearly one depth, and the surroundings resemble those on the example. Lengths are normalised.
"""

from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.depth_maps import (
    MIN_PIXEL_SIZE,
    DenseSamples,
    DepthMap,
    RayDirection,
    render_depth_map,
)
from ustnet_jax.editing.surface import Surface, cluster_points
from ustnet_jax.geometry.proximity import sample_farthest_points

# Finding the joints of the example.
CONTACT_TOLERANCE = 0.012
JOINT_SEPARATION = 0.035
MAX_JOINT_COUNT = 12
MAX_JOINT_SIZE_FRACTION = 0.45  # Of the member's diagonal. A larger contact is a surface, not a joint.
NEIGHBORHOOD_RADIUS = 0.08  # Beyond the joint's own diameter.
MAX_EMBEDDING_DEPTH = 0.15
MAX_APPROACH_DISTANCE = 0.6
RAY_COUNT = 24
# Comparing the surroundings: a square grid of rays, whose depths are clipped to the range.
CONTEXT_GRID = np.stack(np.meshgrid(*[np.linspace(-0.12, 0.12, 7)] * 2), axis=-1).reshape(-1, 2)
CONTEXT_DEPTH_RANGE = 0.1
MAX_IDENTICAL_CONTEXT_ERROR = 0.03
# Searching a host.
SEARCH_RADIUS = 0.28
DEPTH_TOLERANCE = 0.035  # Between the rays that one surface supports.
FIRST_HIT_QUANTILE = 0.15
MIN_SUPPORT = 0.2  # Relative to the example's.
MIN_EMBEDDING_DEPTH = 0.004
MAX_EMERGING_FRACTION = 0.2  # Of the supported rays, as some always graze an edge of the host.
# The costs of a site, each for the worst case.
OVERHANG_COST = 0.7
OFF_CENTER_COST = 0.6
PROTRUSION_COST = 0.4
UNEVENNESS_COST = 0.25
CONTEXT_COST = 1.2


class Joint(NamedTuple):
    """Where a member of the example's part enters its body.

    Attributes:
        tip: The centre of the member's end, (3,).
        direction: The direction into the body.
        rays: (R, 3) points on the member's end, as (u, v, depth) relative to `tip`.
        approach_distance: How far before `tip` the rays begin.
        support: The fraction of the rays that the body supports.
        embedding_depth: How far `tip` lies beyond the depth at which the last of those rays enters.
        context: The body's relative depth at each position of `CONTEXT_GRID`.
    """

    tip: np.ndarray
    direction: RayDirection
    rays: np.ndarray
    approach_distance: float
    support: float
    embedding_depth: float
    context: np.ndarray


class Sites(NamedTuple):
    """N candidate positions for a joint's tip, (N, 3), with their costs, (N,)."""

    tips: np.ndarray
    costs: np.ndarray


class _RayHits(NamedTuple):
    """How a surface meets a joint's R rays, at each of N lateral offsets.

    Attributes:
        is_supported: (N, R) mask of the rays that hit the first surface.
        closing_depths: (N,) depth of the tip at which all of them touch it.
        unevenness: (N,) distance from their first contact to their last.
        exit_depths: (N, R) depth of the tip at which a ray's end would emerge on the far side.
        context: (N, C) relative depth at each position of `CONTEXT_GRID`.
    """

    is_supported: np.ndarray
    closing_depths: np.ndarray
    unevenness: np.ndarray
    exit_depths: np.ndarray
    context: np.ndarray


def _cast_rays(depth_map: DepthMap, rays: np.ndarray, offsets: np.ndarray, scale: float) -> _RayHits:
    """Measure the joint with `rays`, scaled by `scale`, at `offsets`, (N, 2), that `_has_hits` accepts."""
    entries, exits = depth_map.look_up(offsets[:, None] + scale * rays[:, :2])
    depths = entries - scale * rays[:, 2]
    first_depths = np.quantile(depths, FIRST_HIT_QUANTILE, axis=1, method="lower", keepdims=True)
    is_supported = np.abs(depths - first_depths) < DEPTH_TOLERANCE
    closing_depths = depths.max(axis=1, where=is_supported, initial=-np.inf)
    context_depths = depth_map.look_up(offsets[:, None] + scale * CONTEXT_GRID)[0]
    return _RayHits(
        is_supported,
        closing_depths,
        closing_depths - first_depths[:, 0],
        exits - scale * rays[:, 2],
        ((context_depths - first_depths) / (scale * CONTEXT_DEPTH_RANGE)).clip(-1, 1),
    )


def _has_hits(depth_map: DepthMap, rays: np.ndarray, offsets: np.ndarray, scale: float) -> np.ndarray:
    """Mask the `offsets`, (N, 2), at which enough rays hit the surface to define its depth."""
    entries = depth_map.look_up(offsets[:, None] + scale * rays[:, :2])[0]
    return np.isfinite(entries).mean(axis=1) > FIRST_HIT_QUANTILE


def find_joints(
    points: np.ndarray, clearances: np.ndarray, body: Surface, body_samples: DenseSamples
) -> tuple[Joint, ...]:
    """Find the joints of one member of an example's part.

    Args:
        points: (N, 3) dense samples of the member.
        clearances: (N,) their distances from the body, clipped to a maximum.
        body: The example without the part.
        body_samples: Its dense samples.

    Returns:
        The joints, or none unless all the member's contacts with the body are compact.
    """
    tolerance = max(CONTACT_TOLERANCE, body.spacing / 2)
    contacts = points[clearances < clearances.min() + tolerance]
    labels = cluster_points(contacts, JOINT_SEPARATION)
    max_diameter = MAX_JOINT_SIZE_FRACTION * np.linalg.norm(np.ptp(points, axis=0))
    groups = [contacts[labels == label] for label in range(labels.max() + 1)]
    if len(groups) > MAX_JOINT_COUNT or max(_compute_diameter(group) for group in groups) > max_diameter:
        return ()
    joints = (_build_joint(group, points, clearances, body_samples) for group in groups)
    return tuple(joint for joint in joints if joint)


def _compute_diameter(points: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def _build_joint(
    contacts: np.ndarray, points: np.ndarray, clearances: np.ndarray, body_samples: DenseSamples
) -> Joint | None:
    """Describe the joint at `contacts`, (K, 3). Return None if the member only passes close to the body."""
    center = contacts.mean(axis=0)
    is_near = np.linalg.norm(points - center, axis=1) < _compute_diameter(contacts) + NEIGHBORHOOD_RADIUS
    # The exposed side of the joint has more clearance than the embedded one.
    inward_direction = center - np.average(points[is_near], axis=0, weights=clearances[is_near] + 1e-9)
    axis = int(np.abs(inward_direction).argmax())
    direction = RayDirection(axis, 1 if inward_direction[axis] > 0 else -1)
    basis = direction.basis

    rays = _find_end_points((points - center) @ basis.T, (contacts - center) @ basis.T)
    local_tip = np.r_[(rays[:, :2].min(axis=0) + rays[:, :2].max(axis=0)) / 2, np.median(rays[:, 2])]
    tip = center + local_tip @ basis
    rays = rays - local_tip
    rays[:, 2] = rays[:, 2].clip(-DEPTH_TOLERANCE, DEPTH_TOLERANCE)

    # The rays begin halfway to whatever the body has on the exposed side, such as an opposite leg.
    contact_depth = ((contacts - tip) @ basis[2]).min() - DEPTH_TOLERANCE
    reverse_basis = basis * [[1], [1], [-1]]
    radius = np.abs(rays[:, :2]).max() + CONTEXT_GRID.max()
    reverse_depth_map = render_depth_map(body_samples, tip, reverse_basis, radius, -contact_depth)
    free_distance = np.median(reverse_depth_map.look_up(rays[:, :2])[0])
    approach_distance = float(max(min(free_distance / 2, MAX_APPROACH_DISTANCE), -contact_depth))

    depth_map = render_depth_map(body_samples, tip, basis, radius, -approach_distance)
    no_offset = np.zeros((1, 2))
    if not _has_hits(depth_map, rays, no_offset, 1)[0]:
        return None
    hits = _cast_rays(depth_map, rays, no_offset, 1)
    if hits.closing_depths[0] > MAX_EMBEDDING_DEPTH:
        return None
    support = float(hits.is_supported.mean())
    embedding_depth = -float(hits.closing_depths[0])
    return Joint(tip, direction, rays, approach_distance, support, embedding_depth, hits.context[0])


def _find_end_points(points: np.ndarray, contacts: np.ndarray) -> np.ndarray:
    """Return up to `RAY_COUNT` of the deepest `points` over the area of `contacts`, all as (u, v, depth)."""
    low = contacts.min(axis=0) - MIN_PIXEL_SIZE
    high = contacts.max(axis=0) + np.array([MIN_PIXEL_SIZE, MIN_PIXEL_SIZE, MAX_EMBEDDING_DEPTH])
    points = points[((points >= low) & (points <= high)).all(axis=1)]
    points = points[np.argsort(-points[:, 2])]
    pixels = ((points[:, :2] - low[:2]) // MIN_PIXEL_SIZE).astype(int)
    ends = points[np.unique(pixels, axis=0, return_index=True)[1]]
    return ends[sample_farthest_points(ends * [1, 1, 0], RAY_COUNT, MIN_PIXEL_SIZE / 2)[0]]


def find_sites(
    joint: Joint, samples: DenseSamples, expected_tip: np.ndarray, scale: float, reflections: np.ndarray
) -> Sites:
    """Score each position near `expected_tip` at which a host could receive a joint.

    Args:
        joint: The joint.
        samples: The host.
        expected_tip: The centre of the search, (3,).
        scale: The uniform scale from the example to the host.
        reflections: (M, 3) signs of the joint's mirror images, including itself. A site must suit them all.

    Returns:
        The sites, which may be none.
    """
    basis = joint.direction.basis
    radius = SEARCH_RADIUS + scale * max(CONTEXT_GRID.max(), np.abs(joint.rays[:, :2]).max())
    depth_maps = [
        render_depth_map(
            samples, expected_tip * signs, basis * signs, radius, -scale * joint.approach_distance
        )
        for signs in reflections
    ]
    step_count = int(SEARCH_RADIUS / samples.pixel_size)
    steps = np.arange(-step_count, step_count + 1) * samples.pixel_size
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    offsets = offsets[np.linalg.norm(offsets, axis=1) <= SEARCH_RADIUS]
    for depth_map in depth_maps:
        offsets = offsets[_has_hits(depth_map, joint.rays, offsets, scale)]
    if not len(offsets):
        return Sites(np.empty((0, 3)), np.empty(0))

    scores = [
        _score_sites(joint, _cast_rays(host_depth_map, joint.rays, offsets, scale), scale)
        for host_depth_map in depth_maps
    ]
    depths, costs, supports = np.array(scores).swapaxes(0, 1)
    asymmetry = np.ptp(depths, axis=0) / DEPTH_TOLERANCE
    tips = expected_tip + np.c_[offsets, depths.max(axis=0)] @ basis
    is_supported = supports.min(axis=0) >= MIN_SUPPORT
    return Sites(tips[is_supported], (costs.mean(axis=0) + PROTRUSION_COST * asymmetry)[is_supported])


def _score_sites(joint: Joint, hits: _RayHits, scale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tip's depth, the cost and the support relative to the example's at each site, each (N,)."""
    context_errors = np.abs(hits.context - joint.context).mean(axis=1) / 2
    # Where the host is shaped like the example, the joint is right as it was modelled, even if it overhangs.
    is_identical = context_errors < MAX_IDENTICAL_CONTEXT_ERROR

    # A thin host gets a shallower joint, which would otherwise emerge on its far side.
    modelled_depths = hits.closing_depths + scale * joint.embedding_depth
    closed_depths = hits.closing_depths + MIN_EMBEDDING_DEPTH
    exit_depths = np.sort(np.where(hits.is_supported, hits.exit_depths, np.inf), axis=1)
    emerging_counts = (MAX_EMERGING_FRACTION * hits.is_supported.sum(axis=1, keepdims=True)).astype(int)
    hidden_depths = np.take_along_axis(exit_depths, emerging_counts, axis=1)[:, 0] - MIN_EMBEDDING_DEPTH
    touching_depths = hits.closing_depths - hits.unevenness
    depths = np.minimum(np.maximum(modelled_depths, closed_depths), hidden_depths).clip(touching_depths)
    depths = np.where(is_identical, modelled_depths, depths)

    supports = hits.is_supported.mean(axis=1)
    weights = hits.is_supported / hits.is_supported.sum(axis=1, keepdims=True)
    lateral_rays = joint.rays[:, :2] - joint.rays[:, :2].mean(axis=0)
    eccentricities = np.linalg.norm(weights @ lateral_rays, axis=1) / (np.abs(lateral_rays).max() + 1e-9)
    protrusions = ((closed_depths[:, None] - hits.exit_depths) / MIN_PIXEL_SIZE).clip(0, 1)
    defects = (
        OVERHANG_COST * (1 - supports)
        + OFF_CENTER_COST * eccentricities
        + PROTRUSION_COST * np.vecdot(weights, protrusions)
        + UNEVENNESS_COST * hits.unevenness / DEPTH_TOLERANCE
    )
    costs = np.where(is_identical, 0, defects) + CONTEXT_COST * context_errors
    return depths, costs, supports / joint.support
