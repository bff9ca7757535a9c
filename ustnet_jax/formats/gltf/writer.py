"""Writing a new glTF file, with a mesh for each object and a primitive for each material."""

import dataclasses

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import PortableShape
from ustnet_jax.formats.gltf import materials, spec
from ustnet_jax.formats.gltf.builder import Builder
from ustnet_jax.formats.gltf.spec import Json
from ustnet_jax.formats.revision import needs_float64
from ustnet_jax.formats.textures import convert_textures_to_gltf, detect_image_format, try_convert_textures
from ustnet_jax.geometry.color_space import convert_srgb_to_linear
from ustnet_jax.geometry.directions import compute_face_normals
from ustnet_jax.geometry.normals import normalize_with_fallback
from ustnet_jax.geometry.shape import NO_MATERIAL, Material
from ustnet_jax.geometry.welding import find_unique_rows

SUPPORTED_FEATURES = frozenset(
    {"normals", "vertex colours", "vertex opacity", "face colours", "UVs", "materials"}
    | {"colour textures", "other textures", "object names", "copyright line"}
)


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new .glb or .gltf file. A .gltf's buffer is added to `destination` as a side file."""
    shape = portable.shape
    writer = _Writer(portable, destination)
    if not shape.is_mesh:
        nodes = [writer.add_cloud()]
    elif shape.face_objects is None:
        nodes = [writer.add_object(np.arange(len(shape.faces)), "")]
    else:
        names = dict.fromkeys(shape.face_objects.tolist())
        nodes = [writer.add_object(np.flatnonzero(shape.face_objects == name), name) for name in names]
    gltf = writer.builder.gltf
    gltf |= {"scene": 0, "scenes": [{"nodes": nodes}]}
    if portable.copyright:
        gltf["asset"]["copyright"] = portable.copyright
    if used_extensions := spec.find_extension_names(gltf["materials"]):
        gltf["extensionsUsed"] = sorted(used_extensions)
    writer.builder.pack_buffers()
    return writer.builder.encode_file(destination)


class _Writer:
    """Adds the nodes, meshes and materials of a shape to `builder`."""

    def __init__(self, portable: PortableShape, destination: Destination) -> None:
        self._portable = portable
        self._shape = portable.shape
        self._destination = destination
        self.builder = Builder({"asset": {"version": "2.0", "generator": "ustnet_jax"}})
        self._needs_translation = needs_float64(self._shape.vertices)
        self._images: dict[bytes, int] = {}
        self._materials: dict[tuple[int, bool], int] = {}
        self._corners = self._compute_corner_columns() if self._shape.is_mesh else {}

    def _compute_corner_columns(self) -> dict[str, np.ndarray]:
        """The attributes that may differ between the corners of one vertex, each (F, 3, width)."""
        shape = self._shape
        columns = {}
        if (normals := self._portable.normals) is not None:
            face_normals = compute_face_normals(shape.vertices[shape.faces])[:, None]
            has_normal = normals.any(axis=2, keepdims=True)
            columns["NORMAL"] = normalize_with_fallback(np.where(has_normal, normals, face_normals)).astype(
                "<f4"
            )
        if shape.uvs is not None:
            columns["TEXCOORD_0"] = spec.flip_v(np.nan_to_num(shape.uvs)).astype("<f4")
        if shape.face_colors is not None and shape.colors is None:
            columns["COLOR_0"] = np.repeat(shape.face_colors[:, None], 3, axis=1)
        elif shape.face_colors is not None:
            self._destination.lost_features.append("face colours")
        return columns

    def add_cloud(self) -> int:
        """Add the shape as one point primitive, and return its node's index."""
        normals = self._portable.normals
        columns = {} if normals is None else {"NORMAL": normalize_with_fallback(normals).astype("<f4")}
        node, attributes = self._add_vertices(np.arange(len(self._shape.vertices)), columns)
        material = self._add_material(NO_MATERIAL, columns.get("COLOR_0"))
        return self._add_node(node, [{"attributes": attributes, "mode": spec.POINTS, "material": material}])

    def add_object(self, faces: np.ndarray, name: str) -> int:
        """Add a node with one primitive for each material.

        A vertex whose corners differ in an attribute is duplicated. The copies are appended, so the other
        vertices keep their order.

        Args:
            faces: The indices of the object's faces, (F,).
            name: The node's name, or an empty string.

        Returns:
            The node's index.
        """
        shape = self._shape
        corners = {key: values[faces].reshape(3 * len(faces), -1) for key, values in self._corners.items()}
        vertex_indices = np.arange(len(shape.vertices))
        indices = shape.faces[faces].ravel()
        if len(faces) < len(shape.faces):
            vertex_indices, indices = np.unique(indices, return_inverse=True)
        source_corners = np.zeros(len(vertex_indices), np.int64)  # A corner of each vertex.
        if corners:
            unique_rows, inverse = find_unique_rows(np.column_stack([indices, *corners.values()]))
            is_copy = np.ones(len(unique_rows), bool)
            is_copy[np.unique(indices[unique_rows], return_index=True)[1]] = False
            output_indices = np.where(
                is_copy, len(vertex_indices) + np.cumsum(is_copy) - 1, indices[unique_rows]
            )
            vertex_indices = np.r_[vertex_indices, vertex_indices[indices[unique_rows][is_copy]]]
            indices = output_indices[inverse]
            source_corners = np.zeros(len(vertex_indices), np.int64)
            source_corners[output_indices] = unique_rows
        columns = {key: values[source_corners] for key, values in corners.items()}
        node, attributes = self._add_vertices(vertex_indices, columns)
        primitives = []
        material_indices = shape.material_slots[faces]
        for material_index in np.unique(material_indices).tolist():
            triangles = indices.reshape(-1, 3)[material_indices == material_index]
            material = self._add_material(
                material_index, columns["COLOR_0"][triangles] if "COLOR_0" in columns else None
            )
            accessor = self.builder.add_indices(triangles)
            primitives.append({"attributes": attributes, "indices": accessor, "material": material})
        return self._add_node(node | ({"name": name} if name else {}), primitives)

    def _add_vertices(self, vertex_indices: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[Json, Json]:
        """Add accessors for these vertices, and return the node's fields and the attributes.

        Vertex colours are also stored in `columns`.
        """
        vertices = self._shape.vertices[vertex_indices]
        node = {}
        if self._needs_translation:
            # Positions are float32, but the JSON keeps a double. All objects share it, so they still meet.
            center = (self._shape.vertices.min(axis=0) + self._shape.vertices.max(axis=0)) / 2
            vertices = vertices - center
            node["translation"] = center.tolist()
        if self._shape.colors is not None:
            columns["COLOR_0"] = self._shape.colors[vertex_indices]
        attributes = {"POSITION": self.builder.add_accessor(vertices.astype("<f4"), has_bounds=True)}
        for key, values in columns.items():
            # Linear colours need more than 8 bits, or dark ones would merge.
            stored_values = convert_srgb_to_linear(values).astype("<f4") if key == "COLOR_0" else values
            attributes[key] = self.builder.add_accessor(stored_values)
        return node, attributes

    def _add_node(self, node: Json, primitives: list[Json]) -> int:
        mesh = self.builder.add_entry("meshes", {"primitives": primitives})
        return self.builder.add_entry("nodes", node | {"mesh": mesh})

    def _add_material(self, material_index: int, colors: np.ndarray | None) -> int:
        """Return a material's glTF index. `NO_MATERIAL` gives a matt one, as glTF's default is a metal."""
        is_translucent = colors is not None and bool((colors[..., 3] < 255).any())
        if (material_index, is_translucent) not in self._materials:
            material = (*self._shape.materials, Material("default"))[material_index]
            needs_blending = material.color[3] < 1 or (is_translucent and material_index < 0)
            if material.alpha_mode == "OPAQUE" and needs_blending:
                material = dataclasses.replace(material, alpha_mode="BLEND")
            images = {}
            if self._shape.uvs is not None:
                images = try_convert_textures(convert_textures_to_gltf, material, self._destination)
            entry = materials.build_material_entry(material, images, self._add_texture)
            self._materials[material_index, is_translucent] = self.builder.add_entry("materials", entry)
        return self._materials[material_index, is_translucent]

    def _add_texture(self, image: bytes, sampler: Json) -> int:
        if image not in self._images:
            entry = {
                "bufferView": self.builder.add_buffer_view(image),
                "mimeType": f"image/{detect_image_format(image)}",
            }
            self._images[image] = self.builder.add_entry("images", entry)
        texture = {"source": self._images[image]}
        if sampler:
            texture["sampler"] = self.builder.add_entry("samplers", sampler)
        return self.builder.add_entry("textures", texture)
