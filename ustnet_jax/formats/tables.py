"""Patching the formats that are a table of vertices and a table of polygons: PLY, OFF, XYZ and NPY."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.formats.revision import Revision
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.welding import find_unique_rows

_ATTRIBUTE_TOLERANCE = 1e-5
_NORMAL_SAMPLE_COUNT = 1000
_UNIT_LENGTH_TOLERANCE = 0.01


class VertexRows(NamedTuple):
    """The layout of a patched vertex table with N rows.

    Attributes:
        source_rows: The file's row that each new row is copied from, (N,).
        faces: The faces of the new shape, (F, 3), as indices of new rows.
    """

    source_rows: np.ndarray
    faces: np.ndarray


def patch_vertices[Key: Hashable](
    revision: Revision,
    columns: Mapping[Key, np.ndarray],
    position_keys: Sequence[Key],
    normal_keys: Sequence[Key] = (),
    uv_keys: Sequence[Key] = (),
    color_keys: Collection[Key] = (),
) -> tuple[dict[Key, np.ndarray], VertexRows]:
    """Build the vertex table of `revision.after` from the file's table.

    A new vertex interpolates colours and fractional columns. It copies integer columns, which are labels,
    from its nearest source vertex. If a new face needs another normal or UV than its vertex has, a copy of
    that vertex is appended.

    Args:
        revision: The change.
        columns: The file's (V,) columns.
        position_keys: The keys of x, y and z.
        normal_keys: The keys of the normal's components, if any.
        uv_keys: The keys of u and v, if any.
        color_keys: The keys of the colour channels, if any.

    Returns:
        The new (N,) columns under the same keys, and their layout.
    """
    from ustnet_jax.geometry.patch import interpolate_vertex_values

    source_shape = revision.before
    edited_shape = revision.after
    is_new_face = revision.roles != Role.KEPT
    source_rows = revision.vertex_sources.copy()
    faces = edited_shape.faces.copy()
    new_faces = faces[is_new_face]
    origins = revision.face_origins[is_new_face]
    is_interpolated = revision.is_new_vertex & edited_shape.is_mesh

    # Start each new vertex as a copy of its donor's nearest corner, and then interpolate.
    nearest_corners = origins["weights"].argmax(axis=2)
    nearest_vertices = np.take_along_axis(source_shape.faces[origins["donor"]], nearest_corners, axis=1)
    source_rows[new_faces] = np.where(is_interpolated[new_faces], nearest_vertices, source_rows[new_faces])
    table = {key: column[source_rows] for key, column in columns.items()}
    for key, column in columns.items():
        if key in position_keys or not is_interpolated.any():
            continue
        if key in color_keys or _has_fractions(column):
            values = interpolate_vertex_values(
                column[source_shape.faces, None], new_faces, origins, len(source_rows)
            )[:, 0]
            if column.dtype.kind != "f":
                values = np.rint(values)
            table[key][is_interpolated] = values[is_interpolated]
    table |= dict(zip(position_keys, edited_shape.vertices.T, strict=True))
    if not edited_shape.is_mesh:
        if normal_keys:
            table |= dict(zip(normal_keys, revision.normals.T, strict=True))
        return table, VertexRows(source_rows, faces)

    # Store per-corner normals and UVs per vertex, and duplicate the vertices where they conflict.
    keys = [*normal_keys, *uv_keys]
    if keys:
        looks = ((revision.normals, normal_keys), (edited_shape.uvs, uv_keys))
        corner_values = np.dstack([np.asarray(values) for values, attribute_keys in looks if attribute_keys])
        vertex_values = np.column_stack([table[key] for key in keys]).astype(float)
        for face_mask in (is_new_face, ~is_new_face):  # Kept faces come last, so their values win.
            vertex_values[faces[face_mask]] = corner_values[face_mask]
        is_different = (np.abs(vertex_values[faces] - corner_values) > _ATTRIBUTE_TOLERANCE).any(axis=2)
        needs_copy = is_new_face[:, None] & is_different
        copies = np.column_stack([faces[needs_copy], corner_values[needs_copy]])
        unique_rows, inverse = find_unique_rows(copies)
        rows = np.r_[np.arange(len(source_rows)), faces[needs_copy][unique_rows]]
        faces[needs_copy] = len(source_rows) + inverse
        table = {key: column[rows] for key, column in table.items()}
        table |= dict(zip(keys, np.vstack([vertex_values, copies[unique_rows, 1:]]).T, strict=True))
        source_rows = source_rows[rows]
    return table, VertexRows(source_rows, faces)


def _has_fractions(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and bool((column % 1).any())


def patch_edges(revision: Revision, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clip `edges`, (S, 2). Return the source edge of each piece, (P,), and its new ends, (P, 2)."""
    pieces, ends = revision.clip_edges(edges)
    is_valid = (ends >= 0).all(axis=1)
    return pieces.segments[is_valid], ends[is_valid]


def patch_polygons(revision: Revision, rows: VertexRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the polygon table of `revision.after`.

    Polygons with fewer than three corners come last. One with two is a line, and is clipped with the surface.

    Args:
        revision: The change.
        rows: The layout of the patched vertex table.

    Returns:
        The concatenated vertex indices, (C,), the corner count of each polygon, (P,), and the file's polygon
        that each takes its other properties from, (P,).
    """
    mesh = revision.document.triangulation
    assert mesh is not None
    polygons = revision.polygons
    new_indices = revision.compute_new_vertex_indices()[mesh.indices]
    removed_corner_counts = np.bincount(mesh.corner_polygons, new_indices < 0, len(mesh.sizes))
    is_kept_point = (mesh.sizes < 2) & (removed_corner_counts == 0)
    is_line = mesh.sizes == 2
    source_lines, line_ends = patch_edges(
        revision, mesh.indices[is_line[mesh.corner_polygons]].reshape(-1, 2)
    )

    indices = np.r_[
        rows.faces.ravel()[polygons.corners],
        new_indices[is_kept_point[mesh.corner_polygons]],
        line_ends.ravel(),
    ]
    sizes = np.r_[polygons.sizes, mesh.sizes[is_kept_point], np.full(len(source_lines), 2)]
    source_polygons = np.r_[
        mesh.polygons[revision.donors[polygons.first_triangles]],
        np.flatnonzero(is_kept_point),
        np.flatnonzero(is_line)[source_lines],
    ]
    return indices, sizes, source_polygons


def find_normal_columns(table: np.ndarray) -> list[int]:
    """Return the first three adjacent columns of `table`, (V, K), after x, y and z that are unit vectors.

    The result is empty if there are none.
    """
    for first in range(3, table.shape[1] - 2):
        lengths = np.linalg.norm(table[:_NORMAL_SAMPLE_COUNT, first : first + 3].astype(float), axis=1)
        lengths = lengths[lengths > 0]
        if len(lengths) and (np.abs(lengths - 1) < _UNIT_LENGTH_TOLERANCE).all():
            return [first, first + 1, first + 2]
    return []
