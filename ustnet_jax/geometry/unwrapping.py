"""UVs for new faces, by box projection."""

import numpy as np

from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.normals import orthonormalize_tangents
from ustnet_jax.geometry.texels import Window
from ustnet_jax.geometry.welding import FaceAdjacency, find_unique_rows, sum_by_label

_TINY = np.finfo(float).tiny


def unwrap_triangles(corners: np.ndarray, window: Window) -> np.ndarray:
    """Unwrap triangles into a window of a texture.

    Connected faces whose normals point to the same side of a box form a chart, which is flattened at the
    window's density. A chart that exceeds the window is cut along its edges into tiles that overlap in the
    texture. A tile is scaled down only if it still exceeds the window, because its triangles do.

    Args:
        corners: (F, 3, 3) triangles.
        window: The region, texel density and grain direction to use.

    Returns:
        (F, 3, 2) UVs inside `window`.
    """
    adjacency = FaceAdjacency(corners)
    box_sides = np.hstack([adjacency.normals, -adjacency.normals]).round(3).argmax(axis=1)
    charts = adjacency.label_components(np.equal(*box_sides[adjacency.faces]))
    chart_coordinates = _flatten_charts(adjacency, charts)
    if window.grain_axis == 1:
        chart_coordinates = chart_coordinates[..., ::-1] * [
            -1,
            1,
        ]  # A rotation, as mirrored UVs would invert a normal map.
    uvs = chart_coordinates * window.density

    low, high = _compute_label_bounds(uvs, charts)
    tile_sizes = np.where(high - low > window.size, np.maximum(window.size / 2, 1e-6), np.inf)
    tile_coordinates = np.floor((uvs.mean(axis=1) - low) / tile_sizes)
    tiles = find_unique_rows(np.column_stack([charts, tile_coordinates]))[1]
    low, high = _compute_label_bounds(uvs, tiles)
    scales = np.minimum(high - low, window.size) / np.maximum(high - low, _TINY)
    return window.center + (uvs - (low + high)[:, None] / 2) * scales[:, None]


def _flatten_charts(adjacency: FaceAdjacency, charts: np.ndarray) -> np.ndarray:
    """Project each chart onto its mean plane, with its true area and with its edges along the axes.

    Returns:
        (F, 3, 2) coordinates, in which each chart's longer side lies along the first axis.
    """
    vector_areas = sum_by_label(charts, adjacency.normals * adjacency.areas[:, None])
    normals = normalize_vectors(vector_areas)
    tangents = orthonormalize_tangents(np.zeros_like(normals), normals)
    # Points in the plane are complex numbers, so that a rotation is a product.
    axes = (tangents + 1j * np.cross(normals, tangents))[charts]
    points = np.einsum("fkc,fc->fk", adjacency.corners - adjacency.corners[0, 0], axes)

    # The dominant edge direction is the length-weighted circular mean of the angles, modulo 90 degrees.
    edges = np.roll(points, -1, axis=1) - points
    lengths = np.abs(edges)
    lengths[np.arange(len(edges)), lengths.argmax(axis=1)] = 0  # The longest is a quad's diagonal.
    phasors = (lengths * np.exp(4j * np.angle(edges))).sum(axis=1)
    angles = np.arctan2(np.bincount(charts, phasors.imag), np.bincount(charts, phasors.real)) / 4
    scales = np.sqrt(np.bincount(charts, adjacency.areas) / (np.linalg.norm(vector_areas, axis=1) + _TINY))
    points *= (scales * np.exp(-1j * angles))[charts, None]

    low, high = _compute_label_bounds(np.dstack([points.real, points.imag]), charts)
    points[(high - low).argmax(axis=1) == 1] *= 1j
    return np.dstack([points.real, points.imag])


def _compute_label_bounds(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each face the bounding box, as two (F, 2), of the `points`, (F, 3, 2), with its label."""
    low = np.full((labels.max() + 1, 2), np.inf)
    high = np.full((labels.max() + 1, 2), -np.inf)
    np.minimum.at(low, labels, points.min(axis=1))
    np.maximum.at(high, labels, points.max(axis=1))
    return low[labels], high[labels]
