"""Patching a glTF file: its JSON stays, edited primitives get new accessors, and a part gets a new node."""

import collections
import copy
import itertools

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import group_faces_by_name
from ustnet_jax.formats.gltf import extensions, spec
from ustnet_jax.formats.gltf.builder import Builder
from ustnet_jax.formats.gltf.copied_materials import MaterialImporter
from ustnet_jax.formats.gltf.copied_primitives import CopiedPrimitive, list_copied_primitives
from ustnet_jax.formats.gltf.lines import update_lines
from ustnet_jax.formats.gltf.nodes import NodeEditor, PartObject
from ustnet_jax.formats.gltf.reader import Gltf, PrimitiveInstance
from ustnet_jax.formats.gltf.scene import Pose
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json, copy_fields
from ustnet_jax.formats.gltf.vertices import (
    NodeVertices,
    VertexTable,
    is_in_range,
    merge_corners,
    select_rows,
)
from ustnet_jax.formats.revision import CannotPatchError, PartCopy, Revision, StaleDataError, needs_float64
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.origin import Role

# float32 rounding is accepted while the largest coordinate grows by at most this factor.
_MAX_MAGNITUDE_GROWTH = 16


def patch_document(document: Gltf, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied to every level of detail. This modifies `document.json`.

    Raises:
        CannotPatchError: The file is invalid, an edited node's transform is singular, or float32 would
            distort the result.
        StaleDataError: An unknown extension may depend on the edited geometry.
    """
    try:
        builder = Builder(document.json, document.container)
        nodes = NodeEditor(document.container, document.scene, builder)
        importer = MaterialImporter(document.container, builder, destination)
        revisions = (revision, *revision.compute_level_revisions())
        for level, level_revision in zip((document, *document.hidden_levels), revisions, strict=True):
            _Patcher(level, level_revision, builder, nodes, importer).apply_revision()
        nodes.remove_detached_instances()
        if revision.copies:
            nodes.delete_emptied_nodes()
        if destination.path.suffix.lower() == ".glb" and not document.container.is_binary:
            builder.embed_images()
        builder.pack_buffers()
    except StaleDataError:
        raise
    except np.linalg.LinAlgError:
        raise CannotPatchError("an edited node is scaled flat") from None
    except MALFORMED_ERRORS as error:
        raise CannotPatchError(f"a part of the file is damaged or missing ({error!s:.80})") from None
    document.relink_uris("images", destination)
    return builder.encode_file(destination)


class _Patcher:
    """Applies the revision of one level of detail to the primitives of that level."""

    def __init__(
        self,
        document: Gltf,
        revision: Revision,
        builder: Builder,
        nodes: NodeEditor,
        importer: MaterialImporter,
    ) -> None:
        self._importer = importer
        self._document = document
        self._revision = revision
        self._builder = builder
        self._nodes = nodes
        self._gltf = document.json
        face_counts = [len(instance.faces) for instance in document.instances]
        # The instance index of each of the file's faces.
        self._face_instances = np.arange(len(document.instances)).repeat(face_counts)

    def apply_revision(self) -> None:
        """Replace the edited primitives, and add a node for each part."""
        revision = self._revision
        instances = self._document.instances
        replacements = self._update_line_primitives()
        host_instances = self._face_instances[revision.hosts]
        # The faces of the new shape that instance i hosts are `order[bounds[i] : bounds[i + 1]]`.
        order = np.argsort(host_instances, kind="stable")
        bounds = np.searchsorted(host_instances[order], np.arange(len(instances) + 1))
        for node, group in itertools.groupby(range(len(instances)), lambda index: instances[index].node):
            indices = list(group)
            faces = np.sort(order[bounds[indices[0]] : bounds[indices[-1] + 1]])
            edited_instances = [
                instances[i]
                for i in indices
                if self._is_edited(instances[i], order[bounds[i] : bounds[i + 1]])
            ]
            part_faces = faces[revision.roles[faces] == Role.PART]
            if not (edited_instances or len(part_faces)):
                continue
            vertices = NodeVertices(self._document, revision, [instances[i] for i in indices], faces)
            generated_faces = part_faces[~revision.is_copied[part_faces]]
            for name, rows in group_faces_by_name(revision.after.object_names[generated_faces]):
                primitive = self._build_part(vertices, generated_faces[rows], instances[indices[0]])
                self._nodes.add_part(node, [PartObject(name, [primitive])])
            for part_copy in revision.copies:
                if part_copy.faces[0] in part_faces:
                    objects = self._build_copied_objects(vertices, part_copy, instances[indices[0]])
                    self._nodes.add_part(node, objects, part_copy.part.name)
            for instance in edited_instances:
                primitive = self._build_edited_primitive(vertices, instance)
                replacements[node][instance.primitive_index] = primitive
        for node, primitives in replacements.items():
            self._nodes.replace_primitives(node, primitives)

    def _update_line_primitives(self) -> dict[int, dict[int, Json | None]]:
        """Return the line primitives that change, by node and slot, with None for a deleted one."""
        document = self._document
        revision = self._revision
        replacements: dict[int, dict[int, Json | None]] = collections.defaultdict(dict)
        if revision.is_kept_face.all() and not revision.is_moved_vertex.any():
            return replacements
        for node, primitive_index, primitive in document.line_primitives:
            pose = Pose(document.container, document.scene, node)
            if updated_primitive := update_lines(document.container, revision, primitive, pose):
                table, segments = updated_primitive
                rebuilt_primitive = None
                if len(segments):
                    rebuilt_primitive = self._rebuild_primitive(node, primitive, table, segments, spec.LINES)
                replacements[node][primitive_index] = rebuilt_primitive
        return replacements

    def _is_edited(self, instance: PrimitiveInstance, faces: np.ndarray) -> bool:
        """Return whether `instance`, which hosts `faces` of the new shape, must be rebuilt."""
        revision = self._revision
        vertex_slice = slice(instance.vertices.start, instance.vertices.stop)
        if revision.is_moved_vertex[vertex_slice].any():
            return True
        if not revision.is_kept_face[instance.faces.start : instance.faces.stop].all():
            return True
        if instance.faces:
            return bool(np.isin(revision.roles[faces], (Role.FRAGMENT, Role.CAP)).any())
        has_removed_points = not revision.is_kept_vertex[vertex_slice].all()
        return has_removed_points or bool(self._find_added_points(instance).any())

    def _find_added_points(self, instance: PrimitiveInstance) -> np.ndarray:
        """Return a mask over the new shape's vertices of the points that are added to `instance`."""
        return self._revision.is_new_vertex & is_in_range(self._revision.vertex_sources, instance.vertices)

    def _build_edited_primitive(self, vertices: NodeVertices, instance: PrimitiveInstance) -> Json | None:
        """Return the instance's primitive with new accessors, or None if all of it is removed."""
        revision = self._revision
        table, triangles = vertices.build_kept_vertices(instance)
        if not instance.faces:
            table = self._patch_points(table, instance)
        else:
            corners = vertices.build_new_corners(instance)
            if len(corners["POSITION"]) or len(triangles) < len(instance.faces):
                table, triangles = merge_corners(table, triangles, corners)
        if not len(table["POSITION"]):
            return None
        stored_positions = self._document.container.read_attribute(instance.primitive, "POSITION").astype(
            float
        )
        is_farther_from_origin = (
            np.abs(table["POSITION"]).max() > _MAX_MAGNITUDE_GROWTH * np.abs(stored_positions).max()
        )
        if revision.is_moved_vertex.any() and is_farther_from_origin and needs_float64(table["POSITION"]):
            raise CannotPatchError("it is now too far from the origin for the file's float32")
        if not instance.faces:
            return self._rebuild_primitive(instance.node, instance.primitive, table, None, spec.POINTS)
        indices = triangles[:, ::-1] if instance.pose.is_mirrored else triangles
        primitive = self._rebuild_primitive(instance.node, instance.primitive, table, indices, spec.TRIANGLES)
        if outline := primitive.get("extensions", {}).get(spec.OUTLINE_EXTENSION):
            edges = self._document.container.read_accessor(outline["indices"]).reshape(-1, 2).astype(np.int64)
            faces = vertices.get_face_indices(instance)
            edges = extensions.remap_outline(revision, edges + instance.vertices.start, faces, triangles)
            if len(edges):
                outline["indices"] = self._builder.add_indices(edges)
            else:
                spec.remove_extension(primitive, spec.OUTLINE_EXTENSION)
        return primitive

    def _patch_points(self, table: VertexTable, instance: PrimitiveInstance) -> VertexTable:
        """Return the columns of a point primitive: the kept rows of `table`, then the added points."""
        revision = self._revision
        start = instance.vertices.start
        is_added = self._find_added_points(instance)
        added_table = select_rows(table, revision.vertex_sources[is_added] - start)
        if is_added.any():
            added_table["POSITION"] = instance.pose.to_stored(revision.after.vertices[is_added], added_table)
            if "NORMAL" in added_table:
                added_table["NORMAL"] = normalize_vectors(
                    instance.pose.normals_to_stored(revision.normals[is_added], added_table)
                )
        is_kept = revision.is_kept_vertex[start : instance.vertices.stop]
        indices = self._document.container.read_indices(instance.primitive)
        # An indexed primitive uses a subset, such as a CAD model's corners among its surface's vertices.
        if indices is not None and len(indices):
            is_kept = is_kept & np.isin(np.arange(len(is_kept)), indices)
        return {name: np.vstack([values[is_kept], added_table[name]]) for name, values in table.items()}

    def _rebuild_primitive(
        self, node: int, original_primitive: Json, table: VertexTable, indices: np.ndarray | None, mode: int
    ) -> Json:
        """Return a copy of `original_primitive` with new accessors for `table` and `indices`."""
        scene = self._document.scene
        file_node = scene.gpu_instances[node].node if node in scene.gpu_instances else node
        extensions.check_extensions_can_follow(self._gltf, scene.nodes[file_node], original_primitive)
        primitive = copy.deepcopy(original_primitive)
        primitive.pop("indices", None)
        spec.remove_extension(primitive, spec.DRACO)
        if indices is not None:
            primitive["indices"] = self._builder.add_indices(indices)
        if "mode" in primitive:
            primitive["mode"] = mode
        primitive |= self._add_attributes(
            table, spec.get_accessor_indices(original_primitive), len(original_primitive.get("targets", ()))
        )
        extensions.update_feature_sets(primitive, table)
        return primitive

    def _add_attributes(
        self, table: VertexTable, template_accessors: dict[str, int], target_count: int
    ) -> Json:
        """Add `table` in the types of `template_accessors`, and return "attributes" and "targets"."""
        attributes: Json = {}
        morphs: list[Json] = [{} for _ in range(target_count)]
        for column, values in table.items():
            target, _, name = column.rpartition("/")
            template = (
                self._gltf["accessors"][template_accessors[column]] if column in template_accessors else {}
            )
            sums_to_one = column == "WEIGHTS_0" and "WEIGHTS_1" not in table
            accessor = self._builder.add_column(name, values, template, sums_to_one=sums_to_one)
            if target:
                morphs[int(target)][name] = accessor
            else:
                attributes[name] = accessor
        for morph in morphs:
            if not morph:  # A target may not be empty.
                zeros = np.zeros(table["POSITION"].shape, "<f4")
                morph["POSITION"] = self._builder.add_accessor(zeros, has_bounds=True)
        return {"attributes": attributes} | ({"targets": morphs} if morphs else {})

    def _build_copied_objects(
        self, vertices: NodeVertices, part_copy: PartCopy, host: PrimitiveInstance
    ) -> list[PartObject]:
        """Return the objects of a part that is copied from another file, and joins the primitive `host`."""
        revision = self._revision
        names = revision.after.object_names[part_copy.faces]
        objects: dict[str, PartObject] = {}
        for source in list_copied_primitives(self._document, revision, part_copy, self._importer):
            for name, rows in group_faces_by_name(names[source.faces]):
                faces = part_copy.faces[source.faces[rows]]
                if part_copy.part.keeps_looks:
                    primitive = self._build_copied_primitive(vertices, source.select_faces(rows), faces, host)
                else:
                    primitive = self._build_part(vertices, faces, host)
                objects.setdefault(name, PartObject(name, [], source.node_fields)).primitives.append(
                    primitive
                )
        return list(objects.values())

    def _build_copied_primitive(
        self, vertices: NodeVertices, source: CopiedPrimitive, faces: np.ndarray, host: PrimitiveInstance
    ) -> Json:
        """Return the primitive for the `faces` of the new shape, which are a copy of `source`."""
        corners = vertices.build_copied_corners(faces, source.corners)
        # A vertex stays one vertex, in its order, unless its corners differ.
        keys = np.column_stack([self._revision.after.faces[faces].ravel(), *source.corners.values()])
        _, rows, inverse = np.unique(keys.astype(np.float32), axis=0, return_index=True, return_inverse=True)
        triangles = inverse.reshape(-1, 3)
        primitive = self._add_attributes(
            select_rows(corners, rows), {}, len(host.primitive.get("targets", ()))
        )
        primitive["indices"] = self._builder.add_indices(
            triangles[:, ::-1] if host.pose.is_mirrored else triangles
        )
        if source.material is not None:
            primitive["material"] = self._importer.add_material(source.material, source.required_extensions)
        return primitive

    def _build_part(self, vertices: NodeVertices, faces: np.ndarray, host: PrimitiveInstance) -> Json:
        """Return the primitive of a part: the `faces` of the new shape, which join the primitive `host`."""
        donor = self._document.instances[self._face_instances[self._revision.donors[faces[0]]]]
        corners = vertices.build_part_corners(faces, donor)
        table, triangles = merge_corners(select_rows(corners, faces[:0]), np.empty((0, 3), np.int64), corners)
        # Metadata declares the component types of custom attributes.
        template_accessors = {
            name: index for name, index in donor.primitive["attributes"].items() if name.startswith("_")
        }
        primitive = self._add_attributes(table, template_accessors, len(host.primitive.get("targets", ())))
        primitive["indices"] = self._builder.add_indices(
            triangles[:, ::-1] if host.pose.is_mirrored else triangles
        )
        primitive |= copy_fields(donor.primitive, "material")
        if inherited_extensions := copy_fields(
            donor.primitive.get("extensions", {}), *extensions.INHERITED_BY_PARTS
        ):
            primitive["extensions"] = inherited_extensions
        extensions.update_feature_sets(primitive, table)
        return primitive
