"""The vertex attributes of an edited glTF primitive: those that have moved, and those of new corners."""

import functools

import numpy as np

from ustnet_jax.formats.gltf import materials
from ustnet_jax.formats.gltf.extensions import read_columns
from ustnet_jax.formats.gltf.reader import Gltf, PrimitiveInstance
from ustnet_jax.formats.gltf.scene import is_rigging_column, transform_vectors
from ustnet_jax.formats.gltf.uv_sets import project_uv_set
from ustnet_jax.formats.revision import Revision
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.normals import compute_uv_tangents, normalize_with_fallback, orthonormalize_tangents
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.welding import find_unique_rows, sum_by_label

VertexTable = dict[str, np.ndarray]  # (V, width) vertex attributes by column name.

_DIRECTION_TOLERANCE = 1e-7
_STORED_LENGTH_TOLERANCE = 1e-4
_TANGENT_LENGTH_TOLERANCE = 1e-6


def select_rows(table: VertexTable, rows: np.ndarray) -> VertexTable:
    """Return the `rows`, a mask or indices, of every column of `table`."""
    return {name: values[rows] for name, values in table.items()}


class NodeVertices:
    """Computes the vertex attributes of one node's primitives, and of the new faces that they host.

    Args:
        document: The file.
        revision: The change.
        instances: The node's primitives.
        faces: The indices of the faces of the new shape whose hosts are in `instances`.
    """

    def __init__(
        self, document: Gltf, revision: Revision, instances: list[PrimitiveInstance], faces: np.ndarray
    ) -> None:
        self._document = document
        self._revision = revision
        self._pose = instances[0].pose
        self._instances = instances
        self._new_faces = faces[revision.roles[faces] != Role.KEPT]
        self._kept_faces = faces[revision.roles[faces] == Role.KEPT]
        self._tables = {
            instance.primitive_index: self._read_moved_columns(instance) for instance in instances
        }

    def _read_moved_columns(self, instance: PrimitiveInstance) -> VertexTable:
        """Return the instance's stored columns, with the positions of moved vertices updated."""
        table = read_columns(self._document.container, instance.primitive)
        moved_rows = np.flatnonzero(
            self._revision.is_moved_vertex[instance.vertices.start : instance.vertices.stop]
        )
        if len(moved_rows):
            points = self._revision.current_positions[instance.vertices.start + moved_rows]
            table["POSITION"][moved_rows] = self._pose.to_stored(points, select_rows(table, moved_rows))
        return table

    def build_kept_vertices(self, instance: PrimitiveInstance) -> tuple[VertexTable, np.ndarray]:
        """Update an instance's existing vertices.

        Returns:
            Its columns, with positions, normals and tangents deformed, and its kept triangles, (F, 3), as
            rows of those columns.
        """
        revision = self._revision
        table = dict(self._tables[instance.primitive_index])
        faces = self._kept_faces[is_in_range(revision.hosts[self._kept_faces], instance.faces)]
        triangles = revision.before.faces[revision.hosts[faces]] - instance.vertices.start
        if revision.is_moved_vertex.any() and "NORMAL" in table:
            rows = triangles.ravel()
            normals = revision.normals[faces].reshape(-1, 3)
            if not revision.after.is_mesh:
                is_in_instance = is_in_range(revision.vertex_sources, instance.vertices)
                is_instance_point = ~revision.is_new_vertex & is_in_instance
                rows = revision.vertex_sources[is_instance_point] - instance.vertices.start
                normals = revision.normals[is_instance_point]
            corners = select_rows(table, rows)
            table["NORMAL"] = _replace_directions(
                table["NORMAL"], rows, self._pose.normals_to_stored(normals, corners)
            )
            if "TANGENT" in table and revision.after.is_mesh:
                tangents = self._transport_tangents(select_rows(table, rows), faces)
                directions, handedness = np.hsplit(table["TANGENT"], [3])
                table["TANGENT"] = np.hstack([_replace_directions(directions, rows, tangents), handedness])
        return table, triangles

    def get_face_indices(self, instance: PrimitiveInstance) -> np.ndarray:
        """Return the indices of the instance's faces in the new shape: kept ones, then fragments and caps."""
        faces = np.r_[self._kept_faces, self._new_faces[self._revision.roles[self._new_faces] != Role.PART]]
        return faces[is_in_range(self._revision.hosts[faces], instance.faces)]

    def _transport_tangents(self, corners: VertexTable, faces: np.ndarray) -> np.ndarray:
        """Return the deformed (3 F, 3) tangent directions of the `corners` of `faces`, in stored space."""
        matrices = self._pose.compute_matrices(corners)[:, :3, :3]
        world_tangents = normalize_vectors(transform_vectors(matrices, corners["TANGENT"][:, :3])).reshape(
            -1, 3, 3
        )
        deformed_tangents = self._revision.transport_directions(
            world_tangents, faces, is_normal=False
        ).reshape(-1, 3)
        stored_tangents = orthonormalize_tangents(
            transform_vectors(np.linalg.inv(matrices), deformed_tangents),
            normalize_vectors(corners["NORMAL"]),
        )
        is_changed = (deformed_tangents != world_tangents.reshape(-1, 3)).any(axis=1, keepdims=True)
        return np.where(is_changed, stored_tangents, corners["TANGENT"][:, :3])

    @functools.cached_property
    def _new_rigging(self) -> VertexTable:
        """The position, joints, weights and morph offsets of each corner of the new faces.

        Coincident corners get identical values, those of a kept vertex if there is one, so that a closed mesh
        stays closed in every pose.
        """
        revision = self._revision
        start = self._instances[0].vertices.start
        stop = self._instances[-1].vertices.stop
        old_table: VertexTable = {}
        for instance in reversed(self._instances):
            for name, values in self._tables[instance.primitive_index].items():
                if is_rigging_column(name):
                    node_column = old_table.setdefault(name, np.zeros((stop - start, values.shape[1])))
                    node_column[instance.vertices.start - start : instance.vertices.stop - start] = values
        origins = revision.face_origins[self._new_faces]
        new_table = interpolate_columns(
            old_table, revision.before.faces[origins["host"]] - start, origins["weights"]
        )
        points = revision.after.vertices[revision.after.faces[self._new_faces]].reshape(-1, 3)
        new_table["POSITION"] = self._pose.to_stored(points, new_table)
        kept_rows = np.flatnonzero(revision.is_kept_vertex[start:stop])
        order = np.argsort(np.repeat(origins["role"], 3), kind="stable")
        unique_rows, inverse = find_unique_rows(
            np.vstack([revision.current_positions[start + kept_rows], points[order]])
        )
        # Each corner takes the first candidate at its position: a kept vertex, or else the lowest role.
        candidate_rows = np.r_[kept_rows, stop - start + order]
        sorted_source_rows = candidate_rows[unique_rows[inverse[len(kept_rows) :]]]
        source_rows = sorted_source_rows[np.argsort(order)]
        return {name: np.vstack([old_table[name], new_table[name]])[source_rows] for name in old_table}

    def build_new_corners(self, instance: PrimitiveInstance) -> VertexTable:
        """Return the columns of the fragments and caps that `instance` hosts, three rows for each face."""
        revision = self._revision
        table = self._tables[instance.primitive_index]
        is_hosted = is_in_range(revision.hosts[self._new_faces], instance.faces)
        is_selected = is_hosted & (revision.roles[self._new_faces] != Role.PART)
        faces = self._new_faces[is_selected]
        if not len(faces):
            return select_rows(table, faces)
        triangles = revision.before.faces[revision.hosts[faces]] - instance.vertices.start
        rigging = {
            name: self._new_rigging[name][is_selected.repeat(3)] for name in table if is_rigging_column(name)
        }
        corners = interpolate_columns(table, triangles, revision.face_origins["weights"][faces]) | rigging
        is_fragment = np.repeat(revision.roles[faces] == Role.FRAGMENT, 3)
        for name in corners:
            if name.endswith(("/NORMAL", "/TANGENT")):
                corners[name][~is_fragment] = 0
        return self._complete_corners(corners, faces, instance)

    def build_part_corners(self, faces: np.ndarray, donor: PrimitiveInstance) -> VertexTable:
        """Compute the columns of a part.

        Args:
            faces: The part's faces, (F,), as indices into the new shape.
            donor: The primitive that gives one constant value for each attribute other than the rigging.

        Returns:
            3 F rows of each column. The rigging is interpolated from the hosts.
        """
        revision = self._revision
        table = read_columns(self._document.container, donor.primitive)
        table = {
            name: values for name, values in table.items() if not is_rigging_column(name) and "/" not in name
        }
        triangle = revision.before.faces[revision.donors[faces[0]]] - donor.vertices.start
        centroid = interpolate_columns(table, triangle[None], np.full((1, 3, 3), 1 / 3))
        corners = select_rows(centroid, np.zeros(3 * len(faces), int))
        corners |= select_rows(self._new_rigging, np.repeat(np.isin(self._new_faces, faces), 3))
        corners.setdefault("NORMAL", np.zeros((3 * len(faces), 3)))
        return self._complete_corners(corners, faces, donor)

    def build_copied_corners(self, faces: np.ndarray, copied_table: VertexTable) -> VertexTable:
        """Compute the columns of a part that is copied from another file.

        Args:
            faces: The part's faces, (F,), as sorted indices into the new shape.
            copied_table: 3 F rows of its own columns, with any normals and tangents in world space.

        Returns:
            3 F rows of each column, in stored space. The rigging is interpolated from the hosts.
        """
        corners = select_rows(self._new_rigging, np.repeat(np.isin(self._new_faces, faces), 3)) | copied_table
        if "NORMAL" in corners:
            corners["NORMAL"] = normalize_with_fallback(
                self._pose.normals_to_stored(copied_table["NORMAL"], corners)
            )
        if "TANGENT" in corners:
            directions, handedness = np.hsplit(copied_table["TANGENT"], [3])
            inverses = np.linalg.inv(self._pose.compute_matrices(corners)[:, :3, :3])
            tangents = orthonormalize_tangents(transform_vectors(inverses, directions), corners["NORMAL"])
            corners["TANGENT"] = np.c_[tangents, -handedness if self._pose.is_mirrored else handedness]
        return corners

    def _complete_corners(
        self, corners: VertexTable, faces: np.ndarray, donor: PrimitiveInstance
    ) -> VertexTable:
        """Set the UVs, normals and tangents of the `corners` of new `faces` in place, and return them."""
        revision = self._revision
        is_generated = np.repeat(revision.roles[faces] > Role.FRAGMENT, 3)
        entry = materials.get_material_entry(self._document.json, donor.primitive)
        transform = materials.get_main_uv_transform(entry)
        if transform.column in corners and revision.after.uvs is not None:
            shape_uvs = revision.after.uvs[faces].reshape(-1, 2)
            corners[transform.column][is_generated] = transform.to_stored_uvs(shape_uvs[is_generated])
        for column in corners:
            if column.startswith("TEXCOORD_") and column != transform.column and is_generated.any():
                generated_faces = faces[is_generated[::3]]
                corners[column][is_generated] = project_uv_set(
                    self._document, revision, donor, column, generated_faces
                )
        if "NORMAL" not in corners:
            return corners
        normals = normalize_with_fallback(
            self._pose.normals_to_stored(revision.normals[faces].reshape(-1, 3), corners)
        )
        corners["NORMAL"] = _replace_directions(corners["NORMAL"], np.arange(len(normals)), normals)
        if "TANGENT" not in corners:
            return corners

        tangents = self._transport_tangents(corners, faces)
        handedness = np.where(corners["TANGENT"][:, 3] < 0, -1, 1)
        uvs = corners.get(materials.UvTransform.from_texture(entry.get("normalTexture", {})).column)
        if uvs is not None and is_generated.any():
            # The bitangent points up the image, towards lower v. A mirrored node reverses the winding.
            face_tangents = compute_uv_tangents(
                corners["POSITION"].reshape(-1, 3, 3), (uvs * [1, -1]).reshape(-1, 3, 2)
            )
            vertex_ids = find_unique_rows(np.c_[corners["POSITION"], normals, uvs])[1]
            vertex_tangents = sum_by_label(vertex_ids, np.repeat(face_tangents[:, :3], 3, axis=0))
            tangents[is_generated] = vertex_tangents[vertex_ids][is_generated]
            winding_sign = -1 if self._pose.is_mirrored else 1
            handedness[is_generated] = np.repeat(face_tangents[:, 3], 3)[is_generated] * winding_sign
        orthonormal_tangents = orthonormalize_tangents(tangents, normals)
        is_unit = np.abs(np.linalg.norm(tangents, axis=1) - 1) < _TANGENT_LENGTH_TOLERANCE
        keeps_tangent = ~is_generated & is_unit
        corners["TANGENT"] = np.c_[
            np.where(keeps_tangent[:, None], tangents, orthonormal_tangents), handedness
        ]
        return corners


def is_in_range(values: np.ndarray, index_range: range) -> np.ndarray:
    """Return a mask of the `values` that lie in `index_range`."""
    return (values >= index_range.start) & (values < index_range.stop)


def _replace_directions(
    stored_directions: np.ndarray, rows: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return `stored_directions` with `rows` set to unit `directions`. Unchanged rows keep their bits."""
    result = stored_directions.copy()
    directions = normalize_vectors(directions)
    is_rotated = (
        np.abs(normalize_vectors(stored_directions[rows]) - directions).max(axis=1, initial=0)
        > _DIRECTION_TOLERANCE
    )
    is_not_unit = np.abs(np.linalg.norm(stored_directions[rows], axis=1) - 1) > _STORED_LENGTH_TOLERANCE
    is_changed = (is_rotated | is_not_unit) & directions.any(axis=1)
    result[rows[is_changed]] = directions[is_changed]
    return result


def merge_corners(
    table: VertexTable, elements: np.ndarray, corners: VertexTable
) -> tuple[VertexTable, np.ndarray]:
    """Append new triangles or segments to existing ones, and drop unused and duplicate vertices.

    Args:
        table: The existing vertices.
        elements: The existing triangles or segments, (M, K), as rows of `table`.
        corners: The corners of the new ones, K rows for each.

    Returns:
        The vertices, and the existing elements followed by the new ones, (N, K).
    """
    used_rows, indices = np.unique(elements, return_inverse=True)
    table = {name: np.vstack([values[used_rows], corners[name]]) for name, values in table.items()}
    unique_rows, inverse = find_unique_rows(np.hstack(list(table.values())).astype(np.float32))
    rows = np.r_[np.arange(len(used_rows)), unique_rows[unique_rows >= len(used_rows)]]
    indices = np.r_[indices.ravel(), np.searchsorted(rows, unique_rows[inverse[len(used_rows) :]])]
    return select_rows(table, rows), indices.reshape(-1, elements.shape[1])


def interpolate_columns(table: VertexTable, elements: np.ndarray, weights: np.ndarray) -> VertexTable:
    """Interpolate vertex attributes inside triangles or segments.

    A custom attribute of whole numbers, such as a feature id, is a label, and comes from the closest corner.

    Args:
        table: The vertices.
        elements: (M, K) rows of `table`.
        weights: (M, K, K) barycentric coordinates of K points in each element.

    Returns:
        M K rows of each column.
    """
    if not len(elements):
        return select_rows(table, elements.ravel())
    weights = weights.astype(float)
    closest_vertices = np.take_along_axis(elements, weights.argmax(axis=2), axis=1).ravel()
    result = {}
    for name, rows in table.items():
        is_label = name.startswith("_") and not (rows % 1).any()
        result[name] = (
            rows[closest_vertices] if is_label else (weights @ rows[elements]).reshape(-1, rows.shape[1])
        )
    if set_suffixes := [name.removeprefix("JOINTS_") for name in table if name.startswith("JOINTS_")]:
        joints = np.hstack([table[f"JOINTS_{suffix}"] for suffix in set_suffixes])[elements]
        skin_weights = np.hstack([table[f"WEIGHTS_{suffix}"] for suffix in set_suffixes])[elements]
        width = joints.shape[2]
        joints = np.repeat(joints.reshape(len(elements), -1), elements.shape[1], axis=0)
        skin_weights = (weights[..., None] * skin_weights[:, None]).reshape(joints.shape)
        joints, skin_weights = _select_largest_weights(joints, skin_weights, width)
        for set_index, suffix in enumerate(set_suffixes):
            result[f"JOINTS_{suffix}"] = joints[:, 4 * set_index : 4 * set_index + 4]
            result[f"WEIGHTS_{suffix}"] = skin_weights[:, 4 * set_index : 4 * set_index + 4]
    return result


def _select_largest_weights(
    joints: np.ndarray, weights: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum each row's skin weights by joint, and keep the `max_count` largest.

    Returns:
        The (V, max_count) joints, and their renormalised weights.
    """
    is_same_joint = joints[:, :, None] == joints[:, None, :]
    is_first_occurrence = ~np.tril(is_same_joint, -1).any(axis=2)
    totals = np.einsum("vij,vj->vi", is_same_joint, weights) * is_first_occurrence
    order = np.argsort(-totals, axis=1, kind="stable")[:, :max_count]
    joints = np.take_along_axis(joints, order, axis=1)
    totals = np.take_along_axis(totals, order, axis=1)
    row_sums = np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return joints * (totals > 0), totals / row_sums
