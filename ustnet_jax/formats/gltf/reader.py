"""Reading a glTF file's default scene as one shape, in world coordinates."""

import contextlib
import copy
import dataclasses
import itertools
import re
import urllib.parse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document
from ustnet_jax.formats.gltf import materials, spec
from ustnet_jax.formats.gltf.container import Container, encode_glb, encode_gltf, get_file_reference
from ustnet_jax.formats.gltf.extensions import COLLISION_EXTENSION
from ustnet_jax.formats.gltf.scene import MAX_PRIMITIVES, Pose, Scene
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json
from ustnet_jax.formats.source import Source, quote_excerpt
from ustnet_jax.geometry.auxiliary_objects import append_level_tag, parse_level_number
from ustnet_jax.geometry.color_space import convert_linear_to_srgb
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.shape import Shape, check_counts, check_indices, join_shapes

_SUPPORTED_MODES = (spec.POINTS, spec.TRIANGLES, spec.TRIANGLE_STRIP, spec.TRIANGLE_FAN)
_SUPPORTED_EXTENSIONS = {
    spec.DRACO,
    *spec.MESHOPT,
    "KHR_mesh_quantization",
    "KHR_node_visibility",
    spec.INSTANCING,
    spec.LOD,
}
_MAX_BAKED_UV_SPAN = 2.0
_NON_GEOMETRY_EXTENSION = re.compile(
    "materials|texture|techniques|packing|lights|audio|xmp|animation|interactivity|physics|implicit_shapes"
    "|node_(select|hover)|features|metadata|outline|VRM"
)


class PrimitiveInstance(NamedTuple):
    """One primitive as one node shows it.

    Attributes:
        node: The node's index in `Scene.nodes`.
        primitive_index: The primitive's index in its mesh.
        primitive: The primitive's JSON.
        pose: The node's pose.
        vertices: The range of its vertices in the document's shape.
        faces: The range of its faces in the document's shape.
    """

    node: int
    primitive_index: int
    primitive: Json
    pose: Pose
    vertices: range
    faces: range


class Gltf(Document):
    """A .gltf or .glb file.

    Attributes:
        container: The decoder of its buffers.
        json: Its JSON, which a patch modifies in place.
        scene: Its default scene.
        instances: The triangle and point primitives that make up `shape`, in order.
        line_primitives: The node index, primitive index and JSON of each line primitive that is shown.
    """

    hidden_levels: tuple["Gltf", ...] = ()  # ty: ignore[incompatible-mutable-override]

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        try:
            self.container = Container(source)
            self.json = self.container.json
            _check_extensions(self.json)
            self.scene = Scene(self.container)
            self._materials = materials.MaterialCache(self.container)
            self._read_nodes(self.scene.visible)
            if source.looks:
                self.hidden_levels = self._read_hidden_levels()
                self.container.read_side_files()
        except UserError:
            raise
        except MALFORMED_ERRORS as error:
            raise UserError(
                f"its glTF is damaged ({type(error).__name__}: {error!s:.80}); export it again"
            ) from None

    def _read_hidden_levels(self) -> tuple["Gltf", ...]:
        """Return a view of this document for each lower level of `MSFT_lod` that has faces."""
        # This call checks the size limits for all levels together.
        _group_primitives(
            self.json, self.scene, [node for level in self.scene.levels for node in level.nodes]
        )
        documents = []
        for nodes, replaced_nodes in self.scene.levels:
            document = copy.copy(self)
            document._read_nodes(nodes)
            document.replaced_objects = frozenset(
                self._names[node] for node in replaced_nodes if node in self._names
            )
            documents.append(document)
        return tuple(document for document in documents if document.shape.is_mesh)

    def _read_nodes(self, nodes: list[int]) -> None:
        """Set `shape`, `instances` and `line_primitives` to what these nodes show."""
        self.instances: list[PrimitiveInstance] = []
        parts = []
        vertex_count = 0
        face_count = 0
        for (node, _), primitives in _group_primitives(self.json, self.scene, nodes).items():
            pose = Pose(self.container, self.scene, node)
            first_primitive = next(iter(primitives.values()))
            rigging = self.read_rigging(first_primitive, pose)
            # Any number of morph targets may point at the same bytes.
            self.container.count_decoded_bytes(
                sum(values.nbytes for name, values in rigging.items() if name != "POSITION")
            )
            vertices = pose.to_world(rigging)
            vertex_range = range(vertex_count, vertex_count + len(vertices))
            vertex_count = vertex_range.stop
            surfaces = []
            for primitive_index, primitive in primitives.items():
                surfaces.append(self._read_surface(primitive, len(vertices), pose.is_mirrored))
                face_range = range(face_count, face_count + len(surfaces[-1].faces))
                face_count = face_range.stop
                self.instances.append(
                    PrimitiveInstance(node, primitive_index, primitive, pose, vertex_range, face_range)
                )
            colors = None
            if self.source.looks:
                colors = self._read_colors(list(zip(primitives.values(), surfaces, strict=True)))
            parts.append(dataclasses.replace(_join_parts(surfaces), vertices=vertices, colors=colors))
        self.line_primitives = [
            (node, primitive_index, primitive)
            for node in nodes
            if "mesh" in self.scene.nodes[node]
            for primitive_index, primitive in enumerate(
                self.json["meshes"][self.scene.nodes[node]["mesh"]]["primitives"]
            )
            if primitive.get("mode") in spec.LINE_MODES and "POSITION" in primitive["attributes"]
        ]
        names = _create_unique_names(self.json, self.scene, [instance.node for instance in self.instances])
        self._names = names
        objects = np.empty(face_count, object)
        for instance in self.instances:
            objects[instance.faces.start : instance.faces.stop] = names[instance.node]
        has_names = any(names.values()) and face_count
        self.shape = dataclasses.replace(_join_parts(parts), face_objects=objects if has_names else None)

    def _read_colors(self, group: list[tuple[Json, Shape]]) -> np.ndarray | None:
        """Return the (V, 4) sRGB colours of primitives that share positions but not always colours."""
        accessors = [primitive["attributes"].get("COLOR_0") for primitive, _ in group]
        colors = None
        for (primitive, surface), accessor in zip(group, accessors, strict=True):
            if accessor is None:
                continue
            linear_colors = self.container.read_attribute(primitive, "COLOR_0")
            if linear_colors.dtype.kind != "f":
                linear_colors = linear_colors / np.iinfo(linear_colors.dtype).max
            primitive_colors = convert_linear_to_srgb(linear_colors)
            if len(set(accessors)) == 1:
                return primitive_colors
            colors = np.full_like(primitive_colors, 255) if colors is None else colors
            used_vertices = surface.faces if len(surface.faces) else slice(None)
            colors[used_vertices] = primitive_colors[used_vertices]
        return colors

    def read_rigging(self, primitive: Json, pose: Pose) -> dict[str, np.ndarray]:
        """Return the columns of `primitive` that affect its vertex positions in `pose`."""
        accessor_indices = {
            name: index
            for name, index in spec.get_accessor_indices(primitive).items()
            if pose.depends_on(name)
        }
        return {
            name: self.container.read_attribute(primitive, name, index)
            for name, index in accessor_indices.items()
        }

    def _read_surface(self, primitive: Json, vertex_count: int, is_mirrored: bool) -> Shape:
        """Return a shape with the faces and looks of `primitive`, and no vertices."""
        surface = Shape(np.empty((0, 3)))
        mode = primitive.get("mode", spec.TRIANGLES)
        if mode == spec.POINTS:
            return surface
        if (indices := self.container.read_indices(primitive)) is None:
            indices = np.arange(vertex_count)
        check_indices(indices, vertex_count)
        if mode == spec.TRIANGLES or spec.DRACO in primitive.get("extensions", ()):
            faces = indices.reshape(-1, 3)
        else:
            first = np.arange(len(indices) - 2)
            if mode == spec.TRIANGLE_STRIP:
                parity = first % 2  # Every second triangle is reversed.
                corners = (first, first + 1 + parity, first + 2 - parity)
            else:
                corners = (first + 1, first + 2, np.zeros_like(first))
            faces = indices[np.column_stack(corners)]
        surface = dataclasses.replace(surface, faces=faces[:, ::-1] if is_mirrored else faces)
        if self.source.looks:
            try:
                return self._add_looks(surface, primitive)
            except MALFORMED_ERRORS:
                self.source.warn_skipped("a material and its UVs", "they are damaged")
        return surface

    def _add_looks(self, surface: Shape, primitive: Json) -> Shape:
        if "material" in primitive:
            material_indices = np.zeros(len(surface.faces), np.int64)
            material = self._materials[primitive["material"]]
            surface = dataclasses.replace(surface, face_materials=material_indices, materials=(material,))
        transform = materials.get_main_uv_transform(materials.get_material_entry(self.json, primitive))
        if transform.column not in primitive["attributes"]:
            return surface
        uvs = transform.to_shape_uvs(self.container.read_attribute(primitive, transform.column).astype(float))
        return dataclasses.replace(surface, uvs=uvs.take(surface.faces, axis=0))

    def read_normals(self) -> np.ndarray | None:
        shape = self.shape
        normals = np.zeros((len(shape.faces), 3, 3) if shape.is_mesh else shape.vertices.shape)
        for _, _, primitive, pose, vertices, faces in self.instances:
            with contextlib.suppress(*MALFORMED_ERRORS):
                stored_normals = self.container.read_attribute(primitive, "NORMAL").astype(float)
                world_normals = normalize_vectors(
                    pose.normals_to_world(np.nan_to_num(stored_normals), self.read_rigging(primitive, pose))
                )
                if shape.is_mesh:
                    rows = slice(faces.start, faces.stop)
                    normals[rows] = world_normals[shape.faces[rows] - vertices.start]
                else:
                    normals[vertices.start : vertices.stop] = world_normals
        return normals if normals.any() else None

    def iterate_face_groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the faces under the name of each mesh and of each node, including its descendants' faces."""
        blocks: dict[str, list[np.ndarray]] = {}
        for instance in self.instances:
            entries = [self.scene.nodes[node] for node in self.scene.iterate_ancestors(instance.node)]
            entries.append(self.json["meshes"][entries[0]["mesh"]])
            faces = np.arange(instance.faces.start, instance.faces.stop)
            for entry in entries:
                blocks.setdefault(str(entry.get("name") or ""), []).append(faces)
        return ((name, np.concatenate(faces)) for name, faces in blocks.items())

    def get_copyright(self) -> str:
        return str(self.json.get("asset", {}).get("copyright", ""))

    def list_unconvertible_data(self) -> list[str]:
        try:
            return self._list_unconvertible_data()
        except MALFORMED_ERRORS:
            return ["the damaged parts of the file"]

    def _list_unconvertible_data(self) -> list[str]:
        gltf = self.json
        primitives = spec.list_primitives(self.json)
        nodes = gltf.get("nodes", ())
        entries = [materials.get_material_entry(gltf, instance.primitive) for instance in self.instances]
        attributes = {name for primitive in primitives for name in primitive["attributes"]}
        primitive_count = sum(
            len(gltf["meshes"][node["mesh"]]["primitives"]) for node in nodes if "mesh" in node
        )
        read_count = len(
            {
                (self.scene.gpu_instances.get(instance.node, [instance.node])[0], instance.primitive_index)
                for instance in self.instances
            }
        )
        is_present_by_name = {
            "levels of detail": self.hidden_levels,
            **{collection: gltf.get(collection) for collection in ("animations", "skins", "cameras")},
            "morph targets": any("targets" in primitive for primitive in primitives),
            "the node hierarchy": any("children" in node for node in nodes),
            "lines and hidden meshes": primitive_count > read_count,
            "tangents": "TANGENT" in attributes,
            "further UV sets": sum(name.startswith("TEXCOORD") for name in attributes) > 1,
            "further attributes": any(re.match("_|COLOR_[1-9]", name) for name in attributes),
            "textures with UVs of their own": any(map(materials.find_roles_with_other_uvs, entries)),
            "textures that were not read": any(
                len(materials.get_texture_references(entry)) - len(materials.find_roles_with_other_uvs(entry))
                > len(self._materials[index].textures)
                for index, entry in enumerate(gltf.get("materials", ()))
            ),
            "custom properties": any("extras" in entry for entry in spec.iterate_objects(gltf)),
        }
        converted_extensions = {
            *_SUPPORTED_EXTENSIONS,
            materials.TRANSFORM,
            materials.SPECULAR_GLOSSINESS,
            "EXT_texture_webp",
        }
        extensions = [
            f"{name:.60}" for name in gltf.get("extensionsUsed", ()) if name not in converted_extensions
        ]
        return [name for name, is_present in is_present_by_name.items() if is_present] + extensions

    def describe_outdated_data(self) -> list[str]:
        messages = []
        if names := self._find_baked_occlusion_materials():
            messages.append(
                f"the occlusion map of {quote_excerpt(', '.join(names))} is unchanged; "
                "if it was baked from the shape, bake it again"
            )
        if names := list(filter(COLLISION_EXTENSION.fullmatch, self.json.get("extensionsUsed", ()))):
            messages.append(
                f"the collision shapes of {names[0]:.60} are unchanged; check that they still fit"
            )
        return messages

    def _find_baked_occlusion_materials(self) -> list[str]:
        """Return the names of the materials in use whose occlusion texture does not tile."""
        names = []
        for instance in self.instances:
            with contextlib.suppress(*MALFORMED_ERRORS):
                entry = materials.get_material_entry(self.json, instance.primitive)
                transform = materials.UvTransform.from_texture(entry["occlusionTexture"])
                uvs = transform.to_shape_uvs(
                    self.container.read_attribute(instance.primitive, transform.column)
                )
                if np.ptp(uvs, axis=0).max() <= _MAX_BAKED_UV_SPAN:
                    names.append(str(entry.get("name") or f"material {instance.primitive['material']}"))
        return list(dict.fromkeys(names))

    def relink_uris(self, collection: str, destination: Destination) -> bool:
        """Update the URIs of `collection`, "images" or "buffers", and return whether any changed."""
        is_changed = False
        for entry in self.json.get(collection, ()):
            reference = get_file_reference(entry)
            if (
                reference
                and (new_reference := destination.relink_reference(self.source, reference)) != reference
            ):
                entry["uri"] = urllib.parse.quote(new_reference)
                is_changed = True
        return is_changed

    def encode_unchanged(self, destination: Destination) -> bytes:
        has_new_image_uris = self.relink_uris("images", destination)
        has_new_buffer_uris = self.relink_uris("buffers", destination)
        if not (has_new_image_uris or has_new_buffer_uris):
            return self.source.data
        if self.container.is_binary:
            return encode_glb(self.json, self.container.binary, self.container.tail)
        return encode_gltf(self.json)


def _join_parts(parts: list[Shape]) -> Shape:
    return parts[0] if len(parts) == 1 else join_shapes(parts)


def _check_extensions(gltf: Json) -> None:
    """Raise `UserError` for an unknown required extension, unless it is used only outside the geometry."""
    for name in gltf.get("extensionsRequired", ()):
        if name not in _SUPPORTED_EXTENSIONS and not _NON_GEOMETRY_EXTENSION.search(name):
            geometry = [
                gltf.get(collection)
                for collection in ("buffers", "bufferViews", "accessors", "meshes", "skins")
            ]
            geometry += [node for node in gltf.get("nodes", ()) if "mesh" in node or "children" in node]
            if name in spec.find_extension_names(geometry) or name not in spec.find_extension_names(gltf):
                raise UserError(
                    f"it needs {quote_excerpt(name)}, which may change its geometry; export it without"
                )


def _group_primitives(gltf: Json, scene: Scene, nodes: list[int]) -> dict[tuple[int, int], dict[int, Json]]:
    """Group the primitives of `nodes` by node and position accessor. A group shares its vertices.

    A small file can instance one mesh many times, so the limits are checked before any array is read.

    Returns:
        The primitives of each group, by their index in the mesh.

    Raises:
        UserError: The primitive, vertex or face count exceeds its limit.
    """
    meshes = {node: scene.nodes[node]["mesh"] for node in nodes if "mesh" in scene.nodes[node]}
    if sum(len(gltf["meshes"][mesh]["primitives"]) for mesh in meshes.values()) > MAX_PRIMITIVES:
        raise UserError(f"the scene has more than the limit of {MAX_PRIMITIVES:,} parts; join them")
    groups: dict[tuple[int, int], dict[int, Json]] = {}
    vertex_count = 0
    face_count = 0
    for node, mesh in meshes.items():
        for primitive_index, primitive in enumerate(gltf["meshes"][mesh]["primitives"]):
            positions = primitive["attributes"].get("POSITION")
            mode = primitive.get("mode", spec.TRIANGLES)
            if positions is None or mode not in _SUPPORTED_MODES:
                continue
            if (node, positions) not in groups:
                vertex_count += abs(gltf["accessors"][positions]["count"])
            corner_count = abs(gltf["accessors"][primitive.get("indices", positions)]["count"])
            face_count += corner_count // 3 if mode in (spec.POINTS, spec.TRIANGLES) else corner_count
            check_counts(vertex_count, face_count)
            groups.setdefault((node, positions), {})[primitive_index] = primitive
    return groups


def _find_level_number(gltf: Json, scene: Scene, node: int) -> int | None:
    """Return the level of detail in the name of the node, of its closest tagged ancestor, or of its mesh."""
    entries = [scene.nodes[ancestor] for ancestor in scene.iterate_ancestors(node)]
    entries.append(gltf["meshes"][scene.nodes[node]["mesh"]])
    numbers = (parse_level_number(str(entry.get("name", ""))) for entry in entries)
    return next((number for number in numbers if number is not None), None)


def _create_unique_names(gltf: Json, scene: Scene, nodes: list[int]) -> dict[int, str]:
    """Return a distinct name for each node: its own or its mesh's, with Blender's numeric suffix if needed.

    If the nodes belong to several levels of detail, each name states its level.
    """
    levels = {node: _find_level_number(gltf, scene, node) for node in dict.fromkeys(nodes)}
    has_levels = len(set(levels.values()) - {None}) > 1
    names: dict[str, int] = {}
    counters: dict[str, itertools.count[int]] = {}
    for node, level in levels.items():
        entry = scene.nodes[node]
        base_name = str(entry.get("name") or gltf["meshes"][entry["mesh"]].get("name") or "")
        if has_levels:
            base_name = append_level_tag(base_name, level)
        name = base_name
        while name in names:
            counter = counters.setdefault(base_name, itertools.count(1))
            name = f"{base_name or 'node'}.{next(counter):03d}"
        names[name] = node
    return {node: name for name, node in names.items()}
