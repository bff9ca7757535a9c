"""Line primitives, such as the edges of a CAD model, which follow the surface that they lie on."""

import numpy as np

from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.container import Container
from ustnet_jax.formats.gltf.extensions import read_columns
from ustnet_jax.formats.gltf.scene import Pose
from ustnet_jax.formats.gltf.spec import Json
from ustnet_jax.formats.gltf.vertices import VertexTable, interpolate_columns, merge_corners, select_rows
from ustnet_jax.formats.revision import Revision
from ustnet_jax.geometry.directions import normalize_vectors


def update_lines(
    container: Container, revision: Revision, primitive: Json, pose: Pose
) -> tuple[VertexTable, np.ndarray] | None:
    """Move a line primitive with the surface, and subtract the removed surface from it.

    Args:
        container: The file's data.
        revision: The change to the surface.
        primitive: A primitive whose mode is in `spec.LINE_MODES`.
        pose: The pose of the node that shows it.

    Returns:
        The new vertex columns and the (S, 2) segments, or None if the primitive does not change.
    """
    table = read_columns(container, primitive)
    segments = _read_segments(container, primitive, len(table["POSITION"]))
    points = pose.to_world(table)
    pieces = revision.clip_segments(points[segments])
    new_points = revision.transport_surface_points(points)
    is_moved = (new_points != points).any(axis=1)
    is_cut = pieces.is_cut.any(axis=1)
    if len(pieces.segments) == len(segments) and not (is_cut.any() or is_moved[segments].any()):
        return None
    if is_moved.any():
        table["POSITION"][is_moved] = pose.to_stored(new_points[is_moved], select_rows(table, is_moved))
    spans = pieces.spans[is_cut]
    ends = interpolate_columns(table, segments[pieces.segments[is_cut]], np.dstack([1 - spans, spans]))
    for name in ends.keys() & {"NORMAL", "TANGENT"}:
        ends[name][:, :3] = normalize_vectors(ends[name][:, :3])
        ends[name][:, 3:] = np.where(ends[name][:, 3:] < 0, -1, 1)
    return merge_corners(table, segments[pieces.segments[~is_cut]], ends)


def _read_segments(container: Container, primitive: Json, vertex_count: int) -> np.ndarray:
    indices = container.read_indices(primitive)
    if indices is None:
        indices = np.arange(vertex_count)
    if primitive["mode"] == spec.LINES:
        return indices[: len(indices) // 2 * 2].reshape(-1, 2)
    loop = np.column_stack([indices, np.roll(indices, -1)])
    return loop if primitive["mode"] == spec.LINE_LOOP else loop[:-1]
