"""The headings at which an upright shape is aligned with the axes, from its symmetry and its flat sides.

A heading is a rotation about y, in radians from x towards z. It is defined modulo 90 degrees.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.directions import compute_face_normals
from ustnet_jax.geometry.pose.selection import Selection

RIGHT_ANGLE = np.pi / 2

# The coarse search.
ANGLE_STEP_COUNT = 90  # In a right angle.
RING_COUNT = 6
LAYER_COUNT = 8
MAX_ANGULAR_FREQUENCY = 25  # The width of a Gaussian low-pass filter. Higher frequencies are sampling noise.
PROJECTION_BIN_COUNT = 48
PROJECTION_POINT_COUNT = 1500
MIN_SYMMETRY = 0.8
# A score that is at least this fraction of the best one counts as a tie.
SYMMETRY_TIE_RATIO = 0.95
SHARPNESS_TIE_RATIO = 0.96
MIN_ROUND_SHARPNESS_RATIO = 0.85  # Of the lowest sharpness to the highest.
MIN_HEADING_SEPARATION = np.radians(15)
MAX_COARSE_ERROR = np.radians(2.5)

# The refinement.
ICP_ITERATION_COUNT = 8
ICP_QUERY_COUNT = 1000
ICP_TARGET_COUNT = 30_000
MAX_EXACT_MIRROR_RESIDUAL = 2e-4  # Of the shape's radius. Below it, the shape was modelled as symmetric.
NEGLIGIBLE_ANGLE = np.radians(0.1)
NORMAL_TOLERANCE = np.radians(0.02)
MIN_FLAT_AREA_FRACTION = 0.02


def build_heading_rotation(angle: float) -> np.ndarray:
    """Return the rotation about y, (3, 3), that maps the direction at `angle` to +x."""
    cos = np.cos(angle)
    sin = np.sin(angle)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


class Heading(NamedTuple):
    """A candidate from the coarse search.

    Attributes:
        angle: The rotation about y, accurate to a degree or two.
        is_axis_aligned: Whether an angle of 0, which keeps the file's axes, scores nearly as well.
    """

    angle: float
    is_axis_aligned: bool


def find_candidate_headings(points: np.ndarray) -> list[Heading]:
    """Estimate the headings of a shape's mirror plane and of its flat sides.

    Args:
        points: (N, 3) samples of a y-up shape, in random order.

    Returns:
        One to three headings: the mirror plane's if there is one, the flat sides', and 0. A heading is
        omitted if it is within `MIN_HEADING_SEPARATION` of an earlier one.
    """
    centered_points = points - points.mean(0)
    horizontal_positions = centered_points[:, 0] + 1j * centered_points[:, 2]
    horizontal_positions /= np.abs(horizontal_positions).max() or 1
    symmetry = _score_symmetry(horizontal_positions, centered_points[:, 1])
    sharpness = _score_sharpness(horizontal_positions[:PROJECTION_POINT_COUNT])
    candidates = []
    if symmetry.max() > MIN_SYMMETRY:
        candidates.append(_find_best_heading(symmetry, SYMMETRY_TIE_RATIO))
        if sharpness.min() > MIN_ROUND_SHARPNESS_RATIO * sharpness.max():
            sharpness = symmetry  # A round shape has no flat sides to align.
    relative_score_at_zero = max(symmetry[0] / symmetry.max(), sharpness[0] / sharpness.max())
    zero_heading = Heading(0.0, relative_score_at_zero >= SHARPNESS_TIE_RATIO)
    for heading in (_find_best_heading(sharpness, SHARPNESS_TIE_RATIO), zero_heading):
        if all(
            abs(_wrap_angle(heading.angle - other_heading.angle)) > MIN_HEADING_SEPARATION
            for other_heading in candidates
        ):
            candidates.append(heading)
    return candidates


def _find_best_heading(scores: np.ndarray, tie_ratio: float) -> Heading:
    angle = _wrap_angle(scores.argmax() * RIGHT_ANGLE / ANGLE_STEP_COUNT)
    return Heading(angle, abs(angle) < MIN_HEADING_SEPARATION and scores[0] >= tie_ratio * scores.max())


def _score_symmetry(horizontal_positions: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Correlate a shape with its mirror image at each angle, by FFT of a cylindrical histogram.

    Args:
        horizontal_positions: (N,) complex x + iz, about the centroid and within the unit disc.
        heights: (N,) y coordinates.

    Returns:
        (ANGLE_STEP_COUNT,) scores, which are 1 for exact symmetry.
    """
    sector_count = 4 * ANGLE_STEP_COUNT
    rings = np.minimum(np.abs(horizontal_positions) * RING_COUNT, RING_COUNT - 1).astype(int)
    relative_heights = (heights - heights.min()) / (np.ptp(heights) or 1)
    layers = np.minimum(relative_heights * LAYER_COUNT, LAYER_COUNT - 1).astype(int)
    sectors = np.rint(np.angle(horizontal_positions) / (2 * np.pi) * sector_count).astype(int) % sector_count
    bin_indices = (rings * LAYER_COUNT + layers) * sector_count + sectors
    histogram = np.bincount(bin_indices, minlength=RING_COUNT * LAYER_COUNT * sector_count)
    spectra = np.fft.rfft(histogram.reshape(-1, sector_count))
    spectra *= np.exp(-((np.arange(spectra.shape[1]) / MAX_ANGULAR_FREQUENCY) ** 2))
    # A mirror at angle a maps t to 2a - t, so the self-convolution at 2a scores it.
    convolution = np.fft.irfft((spectra**2).sum(0), sector_count)[::2]
    energy = np.fft.irfft((abs(spectra) ** 2).sum(0))[0]
    return (convolution / energy).reshape(2, ANGLE_STEP_COUNT).max(0)


def _score_sharpness(horizontal_positions: np.ndarray) -> np.ndarray:
    """Score each angle by how peaked the histograms of the projections onto its two axes are.

    A flat side projects onto a single bin. `horizontal_positions` and the result are as in `_score_symmetry`.
    """
    direction_count = 2 * ANGLE_STEP_COUNT
    directions = np.exp(-1j * np.arange(direction_count) * RIGHT_ANGLE / ANGLE_STEP_COUNT)
    bins = ((np.outer(directions, horizontal_positions).real + 1) * (PROJECTION_BIN_COUNT / 2 - 1e-6)).astype(
        int
    )
    bin_indices = bins + PROJECTION_BIN_COUNT * np.arange(direction_count)[:, None]
    histograms = np.bincount(bin_indices.ravel(), minlength=direction_count * PROJECTION_BIN_COUNT)
    return np.sqrt((histograms.reshape(2, ANGLE_STEP_COUNT, PROJECTION_BIN_COUNT) ** 2.0).sum(2).prod(0))


def refine_heading(selection: Selection, rotation: np.ndarray, heading: Heading) -> float:
    """Refine a coarse heading.

    In order of preference, the result comes from an exact mirror plane, the flat sides of a mesh, the file's
    own axes if `heading.is_axis_aligned`, and an approximate mirror plane.

    Args:
        selection: The object.
        rotation: The (3, 3) rotation that makes it y up.
        heading: A candidate for the rotated object.

    Returns:
        An angle within `MIN_HEADING_SEPARATION` of `heading.angle`. A negligible one is exactly 0.
    """
    coarse_angle = heading.angle
    tree = _build_vertex_tree(selection, rotation)
    residual, mirror_angle = min(
        _fit_mirror_plane(tree, coarse_angle), _fit_mirror_plane(tree, coarse_angle + RIGHT_ANGLE)
    )
    candidates = []
    if residual < MAX_EXACT_MIRROR_RESIDUAL:
        candidates.append(mirror_angle)
    elif selection.source.is_mesh:
        for initial_angle in (0.0, coarse_angle) if heading.is_axis_aligned else (coarse_angle,):
            flat_side_angle = _find_flat_side_angle(selection, rotation, initial_angle)
            if flat_side_angle is not None:
                candidates.append(flat_side_angle)
    if heading.is_axis_aligned:
        candidates.append(0.0)
    if abs(_wrap_angle(mirror_angle - coarse_angle)) < MAX_COARSE_ERROR:
        candidates.append(mirror_angle)

    nearby_angles = (
        angle for angle in candidates if abs(_wrap_angle(angle - coarse_angle)) < MIN_HEADING_SEPARATION
    )
    refined_angle = next(nearby_angles, coarse_angle)
    if abs(_wrap_angle(refined_angle)) > NEGLIGIBLE_ANGLE:
        return float(coarse_angle + _wrap_angle(refined_angle - coarse_angle))
    return 0.0


def _build_vertex_tree(selection: Selection, rotation: np.ndarray) -> KDTree:
    """Build a k-d tree of a subset of the vertices, centred, rotated and scaled into [-1, 1]."""
    vertices = selection.vertices[:: max(1, len(selection.vertices) // ICP_TARGET_COUNT)]
    vertices = (vertices - vertices.mean(0)) @ rotation.T
    return KDTree(vertices / (np.abs(vertices).max() or 1), balanced_tree=False)


def _fit_mirror_plane(tree: KDTree, initial_angle: float) -> tuple[float, float]:
    """Fit a vertical mirror plane by trimmed ICP. Return the median residual, and its normal's heading."""
    queries = tree.data[:: max(1, tree.n // ICP_QUERY_COUNT)]
    normal = build_heading_rotation(initial_angle)[0]
    projections = tree.data @ normal
    offset = (projections.min() + projections.max()) / 2
    for _ in range(ICP_ITERATION_COUNT):
        distances, nearest_indices = tree.query(queries - 2 * np.outer(queries @ normal - offset, normal))
        residual = float(np.median(distances))
        is_inlier = distances <= 2 * residual
        sources = queries[is_inlier]
        targets = tree.data[nearest_indices[is_inlier]]
        # The least-squares reflection: its normal has the smallest eigenvalue of the pairs' xz covariance.
        midpoint = (sources + targets).mean(0) / 2
        covariance = (sources - midpoint)[:, ::2].T @ (targets - midpoint)[:, ::2]
        x, z = np.linalg.eigh(covariance + covariance.T)[1][:, 0]
        normal = np.array([x, 0, z])
        offset = midpoint @ normal
        if residual < 1e-9:
            break
    return residual, float(np.arctan2(normal[2], normal[0]))


def _find_flat_side_angle(mesh: Selection, rotation: np.ndarray, initial_angle: float) -> float | None:
    """Return the area-weighted mode of the normals' headings near `initial_angle`, or None if it is weak."""
    normals = compute_face_normals(mesh.shape.vertices[mesh.corners[mesh.sample_elements]]) @ rotation.T
    has_heading = np.hypot(normals[:, 0], normals[:, 2]) > 0.05 * np.abs(normals[:, 1])
    offsets = _wrap_angle(np.arctan2(normals[has_heading, 2], normals[has_heading, 0]) - initial_angle)
    offsets = np.sort(offsets[np.abs(offsets) < MAX_COARSE_ERROR])
    window_counts = np.searchsorted(offsets, offsets + NORMAL_TOLERANCE) - np.arange(len(offsets))
    if window_counts.max(initial=0) < MIN_FLAT_AREA_FRACTION * len(normals):
        return None
    return initial_angle + float(offsets[window_counts.argmax() + window_counts.max() // 2])


def _wrap_angle(angle: Any) -> Any:
    """Reduce an angle, or an array of them, to the range from -45 to 45 degrees."""
    return (angle + RIGHT_ANGLE / 2) % RIGHT_ANGLE - RIGHT_ANGLE / 2
