"""Reading a PLY file's vertices and faces as a shape."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, find_copyright_line
from ustnet_jax.formats.ply.elements import INDEX_NAMES, Element, read_elements
from ustnet_jax.formats.ply.strips import convert_strips_to_faces
from ustnet_jax.formats.polygons import Triangulation, triangulate_polygons
from ustnet_jax.formats.source import Source, decode_text, encode_text_like, quote_excerpt
from ustnet_jax.formats.textures import TextureLoader
from ustnet_jax.geometry.shape import NO_MATERIAL, Material, Shape, convert_to_rgba

RGB = ("red", "green", "blue")
NORMAL_NAMES = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))
UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))
_COLOR_NAMES = (RGB, tuple(f"diffuse_{name}" for name in RGB), ("r", "g", "b"))
COLOR_CHANNEL_NAMES = {"alpha", *(name for names in _COLOR_NAMES for name in names)}
_MAX_LISTED_PROPERTIES = 8
# MeshLab's convention: comments name the images, and `texnumber` picks one for each face.
_TEXTURE_LINE = re.compile(r"(?im)^([ \t]*comment[ \t]+TextureFile[ \t]+)(.*\S)")


class Ply(Document):
    """A PLY file.

    Attributes:
        header: The header's text.
        body_offset: The byte offset of a binary file's records, or None for a text file.
        elements: The non-empty elements by name.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.header, self.body_offset, self.elements = read_elements(source.data)
        if "tristrips" in self.elements:
            self.elements = convert_strips_to_faces(self.elements)
        vertex_element = self.elements.get("vertex")
        face_element = self.elements.get("face")
        vertices = vertex_element.read_scalars(("x", "y", "z")) if vertex_element else None
        if vertex_element is None or vertices is None:
            raise UserError("the header declares no vertices with x, y and z")
        colors = _read_colors(vertex_element) if source.looks else None
        if face_element is None:
            self.shape = Shape(vertices, colors=colors)
            return
        corners = face_element.read_lists(INDEX_NAMES[0]) or face_element.read_lists(INDEX_NAMES[1])
        if corners is None:
            raise UserError("the faces have no `vertex_indices` list")
        mesh = triangulate_polygons(vertices, *corners)
        self.triangulation = mesh
        if not source.looks:
            self.shape = Shape(vertices, mesh.faces)
            return
        face_colors = _read_colors(face_element)
        face_colors = None if face_colors is None else face_colors[mesh.polygons]
        self.shape = Shape(
            vertices, mesh.faces, colors, face_colors, _read_uvs(vertex_element, face_element, mesh)
        )
        if self.shape.uvs is not None and (texture_lines := _TEXTURE_LINE.findall(self.header)):
            texture_indices = face_element.read_scalars(("texnumber",))
            indices = (
                np.zeros(len(mesh.faces)) if texture_indices is None else texture_indices[mesh.polygons, 0]
            )
            is_valid = (indices >= 0) & (indices < len(texture_lines))
            material_indices = np.where(is_valid, indices, NO_MATERIAL).astype(np.int64)
            loader = TextureLoader(source)
            materials = tuple(
                Material(textures=loader.load_texture("color", path)) for _, path in texture_lines
            )
            self.shape = dataclasses.replace(self.shape, face_materials=material_indices, materials=materials)

    def read_normals(self) -> np.ndarray | None:
        vertex_element = self.elements["vertex"]
        if not (names := find_scalar_group(vertex_element, NORMAL_NAMES)):
            return None
        normals = np.nan_to_num(np.asarray(vertex_element.read_scalars(names)))
        return normals[self.shape.faces] if self.shape.is_mesh else normals

    def get_copyright(self) -> str:
        return find_copyright_line(self.header, "comment")

    def list_unconvertible_data(self) -> list[str]:
        known_names = {*"xyz", *COLOR_CHANNEL_NAMES, *INDEX_NAMES, "texcoord", "texnumber"}
        known_names.update(name for names in (*NORMAL_NAMES, *UV_NAMES) for name in names)
        mesh_elements = [element for name, element in self.elements.items() if name in ("vertex", "face")]
        unknown_names = [
            quote_excerpt(name)
            for element in mesh_elements
            for name in element.properties
            if name not in known_names
        ]
        descriptions = []
        if unknown_names:
            suffix = " and more" if len(unknown_names) > _MAX_LISTED_PROPERTIES else ""
            descriptions.append(f"the properties {' '.join(unknown_names[:_MAX_LISTED_PROPERTIES])}{suffix}")
        return descriptions + [
            f"the element {quote_excerpt(name)}" for name in self.elements.keys() - {"vertex", "face"}
        ]

    def relink_header(self, destination: Destination) -> str:
        """Copy the textures to `destination`, and return the header with its references to them updated."""
        return _TEXTURE_LINE.sub(
            lambda line: line[1] + destination.relink_reference(self.source, line[2]), self.header
        )

    def encode_unchanged(self, destination: Destination) -> bytes:
        if (header := self.relink_header(destination)) == self.header:
            return self.source.data
        if self.body_offset is None:
            return encode_text_like(
                header + decode_text(self.source.data)[len(self.header) :], self.source.data
            )
        return header.encode(errors="replace") + self.source.data[self.body_offset :]


def find_scalar_group(element: Element, candidates: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the first group in `candidates` that `element` has as scalar properties, or an empty tuple."""
    return next((names for names in candidates if element.has_scalars(names)), ())


def _read_colors(element: Element) -> np.ndarray | None:
    if not (names := find_scalar_group(element, _COLOR_NAMES)):
        return None
    table = np.asarray(element.read_scalars((*names, "alpha") if element.has_scalars(["alpha"]) else names))
    if element.properties[names[0]].dtype.kind == "f":
        return convert_to_rgba(table)
    return convert_to_rgba(table, 65535 if table.max() > 255 else 255)


def read_corner_uvs(face_element: Element, mesh: Triangulation) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the values and lengths of the `texcoord` lists, or None unless each is empty or complete."""
    lists = face_element.read_lists("texcoord")
    return lists if lists and ((lists[1] == 2 * mesh.sizes) | (lists[1] == 0)).all() else None


def _read_uvs(vertex_element: Element, face_element: Element, mesh: Triangulation) -> np.ndarray | None:
    """Return (F, 3, 2) UVs from the faces' `texcoord` lists or else from the vertices, or None."""
    if lists := read_corner_uvs(face_element, mesh):
        uvs = np.zeros((len(mesh.indices), 2))
        uvs[np.repeat(lists[1] > 0, mesh.sizes)] = lists[0].reshape(-1, 2)
        return uvs[mesh.corners]
    names = find_scalar_group(vertex_element, UV_NAMES)
    return np.asarray(vertex_element.read_scalars(names))[mesh.faces].astype(float) if names else None
