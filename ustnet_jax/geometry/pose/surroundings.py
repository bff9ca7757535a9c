"""Finding collision meshes, floors and walls around an object, by names and geometry alone."""

from collections.abc import Iterator

import numpy as np

from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces
from ustnet_jax.geometry.pose.selection import SAMPLE_COUNT, Selection
from ustnet_jax.geometry.shape import Shape

MIN_BOX_FACE_COUNT = 10  # A box has 12 triangles, and may lack one side.
# A floor is a peak in the lowest bins of a histogram of the samples' heights.
HEIGHT_BIN_COUNT = 100
FLOOR_BIN_COUNT = 15
MIN_FLOOR_SAMPLE_FRACTION = 0.05
# Its samples must occupy this fraction of a square grid over their bounding rectangle.
COVERAGE_GRID_SIZE = 8
MIN_FLOOR_COVERAGE = 0.7
# How far the rest may overhang a floor, and how far a slab must extend past it. Both are of its extent.
MAX_OVERHANG = 0.02
MIN_SLAB_MARGIN = 0.04
# The axis and the sign of the inward direction, for the floor and then the four walls.
_LAYER_DIRECTIONS = ((1, 1), (2, 1), (0, 1), (2, -1), (0, -1))


def remove_auxiliary_faces(shape: Shape) -> Shape:
    """Return the shape without its named collision meshes and lower levels of detail."""
    is_auxiliary = find_auxiliary_faces(shape)
    return shape.keep_faces(~is_auxiliary) if is_auxiliary.any() else shape


def find_background_layers(scene: Selection) -> Iterator[np.ndarray]:
    """Yield an element mask, (E,), for an enclosing box, and then for each floor or wall, but no ceiling."""
    if scene.source.is_mesh:
        corner_distances = np.abs(scene.shape.vertices[:, None] - scene.box).min(1).max(1)
        is_box_face = (corner_distances < 1e-3 * scene.size)[scene.corners].all(1)
        if is_box_face.sum() >= MIN_BOX_FACE_COUNT:
            yield is_box_face
    for axis, sign in _LAYER_DIRECTIONS:
        is_in_layer = _find_floor(scene, axis, sign)
        if is_in_layer is not None:
            yield is_in_layer


def _find_floor(scene: Selection, axis: int, sign: int) -> np.ndarray | None:
    """Mask the elements of a flat, filled layer that is wider than the rest, if there is one.

    Heights are the coordinates along `axis`, multiplied by `sign`. The layer is at their low end.
    """
    heights = sign * scene.points[:, axis]
    vertex_heights = sign * scene.shape.vertices[:, axis]
    # A wide floor takes nearly all the samples, so the scene's height is measured on the vertices.
    corner_heights = vertex_heights[scene.corners[:: len(scene.elements) // SAMPLE_COUNT + 1]]
    bottom = np.quantile(heights, 0.01)
    bin_height = (np.quantile(corner_heights, 0.99) - bottom) / HEIGHT_BIN_COUNT
    if bin_height <= 0:
        return None
    bins = np.rint((heights - bottom) / bin_height).clip(0, HEIGHT_BIN_COUNT)
    bin_fractions = np.bincount(bins.astype(int))[:FLOOR_BIN_COUNT] / len(heights)
    peak_bins = np.flatnonzero(bin_fractions > MIN_FLOOR_SAMPLE_FRACTION)
    if not len(peak_bins):
        return None

    # The highest peak is the floor's upper side. Its median absolute deviation allows for a scan's noise.
    peak_heights = heights[np.abs(bins - peak_bins[-1]) <= 2]
    deviation = np.median(np.abs(peak_heights - np.median(peak_heights)))
    floor_top = np.median(peak_heights) + 5 * deviation + 0.01 * bin_height
    horizontal_positions = np.delete(scene.points, axis, axis=1)
    is_slab = floor_top - bottom > bin_height
    if not _has_floor_footprint(
        horizontal_positions[heights <= floor_top], horizontal_positions[heights > floor_top], is_slab
    ):
        return None

    is_in_layer = vertex_heights[scene.corners].max(1) <= floor_top
    if scene.source.is_mesh:
        is_in_layer &= ~_find_object_faces(scene, is_in_layer)
    return is_in_layer if is_in_layer.any() else None


def _has_floor_footprint(layer: np.ndarray, remainder: np.ndarray, is_slab: bool) -> bool:
    """Test whether the samples of a `layer`, (N, 2), fill a rectangle that holds the `remainder`, (M, 2)."""
    bounds = np.quantile(layer, [0.002, 0.998], axis=0)
    extents = np.ptp(bounds, axis=0)
    if not extents.all():
        return False
    if (np.histogramdd(layer, COVERAGE_GRID_SIZE, bounds.T.tolist())[0] > 0).mean() < MIN_FLOOR_COVERAGE:
        return False
    if len(remainder) <= SAMPLE_COUNT / 100:
        return True
    margins = (np.quantile(remainder, [0.02, 0.98], axis=0) - bounds) * [[1], [-1]] / extents
    if margins.min() < -MAX_OVERHANG:
        return False
    # A slab must protrude on three sides, or it is a base or a shelf. A thin sheet may end at a room's walls.
    return not is_slab or bool((margins > MIN_SLAB_MARGIN).sum() >= 3)


def _find_object_faces(scene: Selection, is_in_layer: np.ndarray) -> np.ndarray:
    """Mask the components that extend above a floor's layer, unless they include most of the floor."""
    is_object = np.isin(scene.components, scene.components[~is_in_layer])
    sampled_layer_faces = scene.sample_elements[is_in_layer[scene.sample_elements]]
    return is_object if is_object[sampled_layer_faces].mean() < 0.5 else np.zeros_like(is_in_layer)
