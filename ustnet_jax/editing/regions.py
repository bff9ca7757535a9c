"""Convex regions that hold a part's samples and spare the body's, with their cuts flush where they can be.

A region is (planes, 4) half-spaces, `point @ plane[:3] < plane[3]`. It starts as a box around the part. Each
of the six sides then moves, and may turn to one of the body's own planes, by coordinate ascent on a score:
the enclosed evidence, minus a cost for each sample that a side cuts.
"""

import numpy as np

from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import MIN_CONTACT_DISTANCE, cluster_points, list_reflections
from ustnet_jax.geometry.clipping import PLANE_TOLERANCE

AXIS_DIRECTIONS = np.kron(np.eye(3), [[1], [-1]])  # +x, -x, +y, -y, +z, -z
SIDE_COUNT = len(AXIS_DIRECTIONS)
# Lengths are in normalised units, in which a shape's diagonal is 2.
BIN_WIDTH = 0.008  # of the histograms of the samples' heights along a side's normal
MAX_OFFSET = 1.3
BIN_COUNT = round(2 * MAX_OFFSET / BIN_WIDTH)
CUT_BIN_COUNT = 2  # A plane cuts the samples within this many bins of it.
CUT_HALF_WIDTH = CUT_BIN_COUNT * BIN_WIDTH
NEAR_DISTANCE = 6 * BIN_WIDTH
INITIAL_MARGIN = 10 * BIN_WIDTH  # of the box around the part
CLUSTER_PITCH = 2.5 * MIN_CONTACT_DISTANCE
MIRROR_OVERLAP = 0.005  # Without it, the caps of two mirrored regions would remain as a membrane.
# The coordinate ascent
ROUND_COUNT = 3
FIRST_ROUND_BODY_FACTOR = 4  # on negative weights, so that the region starts well clear of the body
MIN_ENCLOSED_FRACTION = 0.7  # of the positive weight. Otherwise an empty region wins, as it cuts nothing.
SCORE_TOLERANCE = 1.0  # A step may lower the score by this.
CLEARANCE_COST = 0.01  # per sample just inside a side, so that one that cuts nothing stops beyond the part
OFFSET_COST = 1e-4  # per bin, so that it stops soon after
OBLIQUE_DIRECTION_COUNT = 8
OBLIQUE_COST_FRACTION = 0.03  # of the best score, so that an axis-aligned side wins a near tie
MIN_SIDE_COSINE = 0.7  # between a side's normal and its axis
MIN_AXIS_COSINE = 0.9999  # of a normal that counts as axis-aligned
NORMAL_GRID_RESOLUTION = 12
GENERIC_DIRECTION = np.array([0.31, 0.57, 0.76])  # No usual normal is perpendicular to it.
# Flush cuts
MIN_WALL_COSINE = 0.75  # between the normals of a cut and of the surface that it may become flush with
MIN_WALL_SAMPLE_COUNT = 4
MIN_WALL_FRACTION = 0.08  # of the number of samples on the cut
MIN_COPLANAR_FRACTION = 0.3  # of a wall's samples, for it to count as flat


def is_inside(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mask the (N, 3) `points` that are inside all (planes, 4) half-spaces by more than PLANE_TOLERANCE."""
    return (planes[:, :3] @ points.T < planes[:, 3:] - PLANE_TOLERANCE).all(0)


def fit_region(
    points: np.ndarray,
    normals: np.ndarray,
    weights: np.ndarray,
    axes: tuple[int, ...],
    max_stub_length: float,
    settings: Settings,
) -> tuple[float, list[np.ndarray]]:
    """Fit a convex region around the cluster with the largest positive weight.

    Args:
        points: (N, 3) samples.
        normals: Their (N, 3) normals.
        weights: (N,), positive to enclose and negative to exclude. A cut may lie flush with those of 0.
        axes: The mirror axes. The samples are folded to their positive sides.
        max_stub_length: How far a plane may move to become flush with the body.
        settings: The costs of cutting.

    Returns:
        The region's score, and the (planes, 4) half-spaces of the region and of each mirror image.
    """
    signs = np.where(np.isin(range(3), axes) & (points < 0), -1, 1)
    points = np.asfortranarray(points * signs)  # NumPy is many times quicker along whole columns.
    normals = normals * signs

    box = _enclose_heaviest_cluster(points, weights)
    oblique_directions = _find_oblique_directions(normals[is_inside(box, points) & (weights <= 0)])
    is_weighted = weights != 0
    weighted_points = np.asfortranarray(points[is_weighted])
    results = [
        _optimize_planes(weighted_points, weights[is_weighted], box, oblique_directions, first_axis, settings)
        for first_axis in range(3)
    ]
    score, planes = max(results, key=lambda result: result[0])

    for side in range(SIDE_COUNT):
        is_in_prism = is_inside(np.delete(planes, side, axis=0), points)
        planes[side, 3] = _find_flush_offset(
            planes[side], points[is_in_prism], normals[is_in_prism], weights[is_in_prism], max_stub_length
        )
    return score, _unfold_region(_drop_redundant_planes(planes, weighted_points), axes)


def _enclose_heaviest_cluster(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (6, 4) half-spaces of a box around the cluster with the largest positive weight."""
    positive_indices = np.flatnonzero(weights > 0)
    clusters = cluster_points(points[positive_indices], CLUSTER_PITCH)
    heaviest_cluster = positive_indices[clusters == np.bincount(clusters, weights[positive_indices]).argmax()]
    return np.c_[AXIS_DIRECTIONS, (points[heaviest_cluster] @ AXIS_DIRECTIONS.T).max(0) + INITIAL_MARGIN]


def _find_oblique_directions(normals: np.ndarray) -> np.ndarray:
    """Return the most frequent (N, 3) `normals` that are not axis-aligned, followed by their negations."""
    normals = normals[(np.abs(normals).max(1) < MIN_AXIS_COSINE) & normals.any(1)]
    normals = normals * np.sign(normals @ GENERIC_DIRECTION)[:, None]
    cell_keys = np.rint(normals * NORMAL_GRID_RESOLUTION) @ [1, 1 << 5, 1 << 10]
    _, first_indices, counts = np.unique(cell_keys, return_index=True, return_counts=True)
    frequent_normals = normals[first_indices[np.argsort(-counts)[:OBLIQUE_DIRECTION_COUNT]]]
    return np.r_[frequent_normals, -frequent_normals]


def _optimize_planes(
    points: np.ndarray,
    weights: np.ndarray,
    box: np.ndarray,
    oblique_directions: np.ndarray,
    first_axis: int,
    settings: Settings,
) -> tuple[float, np.ndarray]:
    """Maximise `_score_region` by coordinate ascent over the sides of the (6, 4) `box`.

    The sides of `first_axis` move first. After the first round, a side may take one of `oblique_directions`.

    Returns:
        The score, and the (6, 4) planes.
    """
    planes = box.copy()
    heights = planes[:, :3] @ points.T - planes[:, 3:]
    cautious_weights = np.where(weights < 0, FIRST_ROUND_BODY_FACTOR * weights, weights)
    sides = np.roll(np.arange(SIDE_COUNT), -2 * first_axis).tolist()

    def propose_plane(side: int, directions: np.ndarray, side_weights: np.ndarray) -> np.ndarray:
        is_within = heights < -PLANE_TOLERANCE
        is_within[side] = True
        samples = np.flatnonzero(is_within.all(0))
        scores = _score_offsets(directions @ points[samples].T, side_weights[samples], settings)
        scores[1:] -= OBLIQUE_COST_FRACTION * abs(scores.max())
        direction_index, bin_index = np.unravel_index(scores.argmax(), scores.shape)
        return np.r_[directions[direction_index], bin_index * BIN_WIDTH - MAX_OFFSET]

    for side in sides:
        planes[side] = propose_plane(side, AXIS_DIRECTIONS[[side]], cautious_weights)
        heights[side] = points @ planes[side, :3] - planes[side, 3]
    score = _score_region(heights, weights, settings)

    for side in sides * (ROUND_COUNT - 1):
        is_aligned = oblique_directions @ AXIS_DIRECTIONS[side] > MIN_SIDE_COSINE
        plane = propose_plane(side, np.r_[AXIS_DIRECTIONS[[side]], oblique_directions[is_aligned]], weights)
        if np.array_equal(plane, planes[side]):
            continue
        trial_heights = heights.copy()
        trial_heights[side] = points @ plane[:3] - plane[3]
        trial_score = _score_region(trial_heights, weights, settings)
        if trial_score > score - SCORE_TOLERANCE:
            planes[side] = plane
            heights = trial_heights
            score = trial_score
    return score, planes


def _score_offsets(heights: np.ndarray, weights: np.ndarray, settings: Settings) -> np.ndarray:
    """Score every binned offset of a plane as the weight below it minus the cost of its cut.

    Args:
        heights: The samples' projections on the candidate normals, (directions, N).
        weights: Their (N,) weights.
        settings: The cost of cutting.

    Returns:
        (directions, BIN_COUNT) scores. Offset k is `k * BIN_WIDTH - MAX_OFFSET`.
    """
    padding = CUT_BIN_COUNT
    bins = ((heights + MAX_OFFSET) / BIN_WIDTH).astype(int).clip(0, BIN_COUNT - 1) + padding + 1

    def accumulate_values(values: np.ndarray | None) -> np.ndarray:
        """Sum `values`, or count the samples, below each offset and below `padding` more at each end."""
        return np.array([np.bincount(row, values, BIN_COUNT + 2 * padding + 1) for row in bins]).cumsum(1)

    at_offset = np.s_[:, padding : padding + BIN_COUNT]
    enclosed_weights = accumulate_values(weights)[at_offset]
    positive_weights = accumulate_values(weights.clip(0))
    costs = settings.cutting_cost * accumulate_values(None)
    costs_inside = costs[at_offset] - costs[:, :BIN_COUNT]
    costs_outside = costs[:, 2 * padding : 2 * padding + BIN_COUNT] - costs[at_offset]

    # A plane cuts a surface only if there are samples on both of its sides.
    scores = enclosed_weights - np.minimum(costs_inside, costs_outside)
    scores -= CLEARANCE_COST * costs_inside + OFFSET_COST * np.arange(BIN_COUNT)
    encloses_part = positive_weights[at_offset] >= MIN_ENCLOSED_FRACTION * positive_weights[:, -1:]
    return np.where(encloses_part, scores, -np.inf)


def _score_region(heights: np.ndarray, weights: np.ndarray, settings: Settings) -> float:
    """Return the enclosed weight, minus the costs of the cuts and of severing the body.

    `heights` are the samples' signed distances from the region's sides, (6, N), positive outside.
    """
    near_indices = np.flatnonzero((heights < NEAR_DISTANCE).all(0))
    heights = heights.take(near_indices, axis=1)
    weights = weights[near_indices]
    is_outside = heights >= 0
    outside_counts = is_outside.sum(0, dtype=np.int8)
    is_enclosed = outside_counts == 0
    is_beyond_side = is_outside & (outside_counts == 1)
    is_at_side = np.abs(heights) < CUT_HALF_WIDTH
    cut_counts = np.minimum((is_at_side & is_enclosed).sum(1), (is_at_side & is_beyond_side).sum(1))

    # A member of the body that goes on past two opposite sides would be severed.
    body_weights_beyond = is_beyond_side @ (-weights).clip(0)
    severed_counts = np.minimum(cut_counts, body_weights_beyond).reshape(3, 2).min(1)
    costs = settings.cutting_cost * cut_counts.sum() + settings.severing_cost * severed_counts.sum()
    return float(weights[is_enclosed].sum() - costs)


def _find_flush_offset(
    plane: np.ndarray, points: np.ndarray, normals: np.ndarray, weights: np.ndarray, max_stub_length: float
) -> float:
    """Return the offset at which the (4,) `plane` is flush with the first parallel surface of the body.

    Without one within `max_stub_length`, it is the plane's own. The other arguments are as in `fit_region`.
    """
    offset = plane[3]
    heights = points @ plane[:3]
    is_on_cut = (np.abs(heights - offset) < CUT_HALF_WIDTH) & (weights != 0)
    if not (is_on_cut & (heights >= offset)).any():
        return offset

    # Only a cut through the part itself can have left a stub.
    cuts_part = (heights[weights > 0] > offset - NEAR_DISTANCE).any()
    search_length = max_stub_length if cuts_part else CUT_HALF_WIDTH
    is_ahead = (heights > offset - NEAR_DISTANCE / 2) & (heights < offset + search_length)
    is_parallel = np.abs(normals @ plane[:3]) > MIN_WALL_COSINE
    wall_heights = np.sort(heights[is_ahead & is_parallel & (weights <= 0)])

    # A few stray facets are no wall.
    min_sample_count = max(MIN_WALL_SAMPLE_COUNT, MIN_WALL_FRACTION * is_on_cut.sum())
    is_dense = _count_within(wall_heights, CUT_HALF_WIDTH) > min_sample_count
    if not is_dense.any():
        return offset
    wall_heights = wall_heights[is_dense.argmax() :]
    wall_heights = wall_heights[wall_heights <= wall_heights[0] + CUT_HALF_WIDTH]

    # A flat wall's own plane is taken exactly, and a curved one is touched.
    coplanar_counts = _count_within(wall_heights, PLANE_TOLERANCE / 4)
    if coplanar_counts.max() > MIN_COPLANAR_FRACTION * len(wall_heights):
        return wall_heights[np.argmax(coplanar_counts > coplanar_counts.max() / 2)]
    return max(offset, wall_heights[0])


def _count_within(sorted_values: np.ndarray, width: float) -> np.ndarray:
    """Count, for each of `sorted_values`, it and the later ones that exceed it by less than `width`."""
    return np.searchsorted(sorted_values, sorted_values + width) - np.arange(len(sorted_values))


def _drop_redundant_planes(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Drop, in turn, each of (6, 4) `planes` that excludes none of the `points` inside the remaining ones."""
    is_needed = np.ones(len(planes), bool)
    for side in range(len(planes)):
        is_needed[side] = False
        is_needed[side] = (is_inside(planes[is_needed], points) & ~is_inside(planes[[side]], points)).any()
    return planes[is_needed]


def _unfold_region(planes: np.ndarray, axes: tuple[int, ...]) -> list[np.ndarray]:
    """Return a region on the positive side of the mirror `axes` and its images, as convex regions."""
    # Where no side faces the mirror plane, the region and its image are one convex whole.
    merged_axes = tuple(axis for axis in axes if (planes[:, axis] >= 0).all())
    separate_axes = tuple(axis for axis in axes if axis not in merged_axes)
    mirror_planes = [
        [*-np.eye(3)[axis], MIRROR_OVERLAP]
        for axis in separate_axes
        if planes[:, axis].min() > -MIN_SIDE_COSINE
    ]
    planes = np.vstack([*mirror_planes, *(planes * [*signs, 1] for signs in list_reflections(merged_axes))])
    first_indices = np.unique(planes + 0.0, axis=0, return_index=True)[1]  # Adding 0 turns -0 into 0.
    planes = planes[np.sort(first_indices)]
    return [planes * [*signs, 1] for signs in list_reflections(separate_axes)]
