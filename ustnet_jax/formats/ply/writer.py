"""Writing a new PLY file, and patching one with all its elements and properties."""

import re

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import PortableShape
from ustnet_jax.formats.ply import reader
from ustnet_jax.formats.ply.elements import TYPE_CODES, Column, Element, Property, encode_records
from ustnet_jax.formats.ply.strips import declare_strips_as_faces
from ustnet_jax.formats.revision import CannotPatchError, Revision, StaleDataError
from ustnet_jax.formats.source import quote_excerpt
from ustnet_jax.formats.tables import (
    VertexRows,
    patch_edges,
    patch_polygons,
    patch_vertices,
)
from ustnet_jax.formats.textures import add_texture
from ustnet_jax.geometry.shape import NO_MATERIAL

SUPPORTED_FEATURES = frozenset(
    {"normals", "quads and polygons", "vertex colours", "vertex opacity", "face colours"}
    | {"UVs", "colour textures", "copyright line"}
)
# The properties by which an edge or a range grid points to vertices.
_EDGE_ENDS = ("vertex1", "vertex2")
_VERTEX_INDEX_NAMES = {*_EDGE_ENDS, *reader.INDEX_NAMES}
_MAY_INDEX_MESH = re.compile("vert|face|^v[0-9]$")

_TypedColumns = dict[str, tuple[str, Column]]  # The PLY type name and the values of each property.


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new binary PLY file with float64 coordinates. Materials become textures or face colours."""
    shape = portable.shape
    polygons = portable.polygons
    header = ["ply", "format binary_little_endian 1.0"]
    if portable.copyright:
        header.append(f"comment Copyright: {' '.join(portable.copyright.split())}")
    vertex_columns = _build_scalar_columns("double", tuple("xyz"), shape.vertices)
    vertex_columns |= _build_scalar_columns(
        "float", reader.NORMAL_NAMES[0], _compute_vertex_normals(portable, destination)
    )
    vertex_columns |= _build_scalar_columns("uchar", (*reader.RGB, "alpha"), shape.colors)
    face_columns = {"vertex_indices": ("int", Column(shape.faces.ravel()[polygons.corners], polygons.sizes))}
    if shape.uvs is not None:
        uvs = shape.uvs.reshape(-1, 2)[polygons.corners]
        face_columns["texcoord"] = ("float", Column(uvs.ravel(), 2 * polygons.sizes))
        images = [material.textures.get("color") for material in shape.materials]
        image_indices = {image: index for index, image in enumerate(dict.fromkeys(filter(None, images)))}
        if image_indices and shape.face_materials is not None:
            header += [f"comment TextureFile {add_texture(destination, image)}" for image in image_indices]
            # The final None is the image of `NO_MATERIAL`.
            material_textures = np.array(
                [image_indices.get(image or b"", NO_MATERIAL) for image in (*images, None)]
            )
            texture_indices = material_textures[shape.face_materials[polygons.first_triangles]]
            face_columns["texnumber"] = ("int", Column(texture_indices))
    if (colors := portable.compute_face_colors()) is not None:
        face_columns |= _build_scalar_columns(
            "uchar", (*reader.RGB, "alpha"), colors[polygons.first_triangles]
        )
    body = _encode_element(header, "vertex", len(shape.vertices), vertex_columns)
    if shape.is_mesh:
        body += _encode_element(header, "face", len(polygons.sizes), face_columns)
    return "\n".join([*header, "end_header\n"]).encode(errors="replace") + body


def _build_scalar_columns(type_name: str, names: tuple[str, ...], table: np.ndarray | None) -> _TypedColumns:
    return {} if table is None else {name: (type_name, Column(table[:, i])) for i, name in enumerate(names)}


def _compute_vertex_normals(portable: PortableShape, destination: Destination) -> np.ndarray | None:
    """Return (V, 3) normals, or None if there are creases, since splitting vertices would open the mesh."""
    if portable.normals is None or not portable.shape.is_mesh:
        return portable.normals
    normals = np.zeros_like(portable.shape.vertices)
    normals[portable.shape.faces] = portable.normals
    if np.allclose(normals[portable.shape.faces], portable.normals, atol=1e-4):
        return normals
    destination.lost_features.append("normals")
    return None


def _encode_element(header: list[str], name: str, record_count: int, columns: _TypedColumns) -> bytes:
    """Append an element's declaration to `header`, and return its binary records."""
    header.append(f"element {name} {record_count}")
    properties = {}
    for property_name, (type_name, column) in columns.items():
        dtype = np.dtype(f"<{TYPE_CODES[type_name]}")
        if column.lengths is None:
            header.append(f"property {type_name} {property_name}")
            properties[property_name] = Property(dtype)
        else:
            length_type_name = "uchar" if column.lengths.max() < 256 else "int"
            header.append(f"property list {length_type_name} {type_name} {property_name}")
            properties[property_name] = Property(dtype, np.dtype(f"<{TYPE_CODES[length_type_name]}"))
    return encode_records(
        properties, {property_name: column for property_name, (_, column) in columns.items()}, is_binary=True
    )


def patch_document(document: reader.Ply, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied.

    The header is kept, with new counts, and every element keeps its properties and their types.

    Raises:
        CannotPatchError: The file's types cannot represent the new coordinates or indices.
        StaleDataError: An unknown element may index the vertices or faces that changed.
    """
    vertex_element = document.elements["vertex"]
    face_element = document.elements.get("face")
    is_binary = document.body_offset is not None
    mesh = document.triangulation
    for coordinate_dtype in (vertex_element.properties[name].dtype for name in "xyz"):
        if coordinate_dtype.kind != "f" and (revision.after.vertices % 1).any():
            raise CannotPatchError("the file's coordinates are whole numbers")
        if is_binary:
            revision.check_precision(coordinate_dtype)
    tables = {
        name: {key: element.read_column(key) for key in element.properties}
        for name, element in document.elements.items()
    }
    has_corner_uvs = bool(face_element and mesh and reader.read_corner_uvs(face_element, mesh))
    scalars = {name: column.values for name, column in tables["vertex"].items() if column.lengths is None}
    normal_names = reader.find_scalar_group(vertex_element, reader.NORMAL_NAMES)
    has_vertex_uvs = revision.after.is_mesh and not has_corner_uvs
    uv_names = reader.find_scalar_group(vertex_element, reader.UV_NAMES) if has_vertex_uvs else ()
    scalars, rows = patch_vertices(
        revision, scalars, "xyz", normal_names, uv_names, reader.COLOR_CHANNEL_NAMES
    )
    for name, table in tables.items():
        if name == "vertex":
            for key, column in table.items():
                table[key] = Column(scalars[key]) if key in scalars else column.take(rows.source_rows)
        elif name == "face":
            _patch_faces(table, revision, rows, has_corner_uvs)
        else:
            _check_element_can_follow(document.elements[name], revision)
            if document.elements[name].has_scalars(_EDGE_ENDS):
                _patch_edge_element(table, revision)
            else:
                _remap_vertex_indices(table, revision.compute_new_vertex_indices())
    if face_element:
        index_dtypes = (
            ply_property.dtype
            for name, ply_property in face_element.properties.items()
            if name in reader.INDEX_NAMES
        )
        if any(
            dtype.kind != "f" and len(rows.source_rows) - 1 > np.iinfo(dtype).max for dtype in index_dtypes
        ):
            raise CannotPatchError("it has more vertices than the file's type of index can count")

    def update_count(line: re.Match[str]) -> str:
        if (table := tables.get(line[2].lower())) is None:
            return line[0]
        values, lengths = next(iter(table.values()))
        return f"{line[1]}{len(values if lengths is None else lengths)}"

    header = declare_strips_as_faces(document.relink_header(destination))
    header = re.sub(r"(?im)^([ \t]*element[ \t]+(\S+)[ \t]+)\d+", update_count, header)
    records = (encode_records(document.elements[name].properties, tables[name], is_binary) for name in tables)
    return b"".join([header.encode(errors="replace"), *records])


def _patch_faces(
    table: dict[str, Column], revision: Revision, rows: VertexRows, has_corner_uvs: bool
) -> None:
    """Replace the columns of the `face` element, `table`, in place."""
    indices, sizes, source_polygons = patch_polygons(revision, rows)
    table |= {name: column.take(source_polygons) for name, column in table.items()}
    table[next(name for name in reader.INDEX_NAMES if name in table)] = Column(indices, sizes)
    if has_corner_uvs and revision.after.uvs is not None:
        uvs = np.zeros((len(indices), 2))
        is_textured = np.asarray(table["texcoord"].lengths) > 0
        uvs[: len(revision.polygons.corners)] = revision.after.uvs.reshape(-1, 2)[revision.polygons.corners]
        table["texcoord"] = Column(uvs[np.repeat(is_textured, sizes)].ravel(), 2 * sizes * is_textured)


def _check_element_can_follow(element: Element, revision: Revision) -> None:
    """Raise `StaleDataError` if an element may index vertices or faces in a way that is not understood."""
    if not revision.changes_vertex_list and revision.is_kept_face.all():
        return
    integer_names = {
        name for name, ply_property in element.properties.items() if ply_property.dtype.kind != "f"
    }
    has_unknown_index = any(map(_MAY_INDEX_MESH.search, integer_names - _VERTEX_INDEX_NAMES))
    mesh = revision.document.triangulation
    is_parallel = element.count in (len(revision.is_kept_vertex), len(mesh.sizes) if mesh else 0)
    if has_unknown_index or (is_parallel and not integer_names & _VERTEX_INDEX_NAMES):
        raise StaleDataError(f"the PLY element {quote_excerpt(element.name)}")


def _patch_edge_element(table: dict[str, Column], revision: Revision) -> None:
    """Clip the edges with the surface. Each piece keeps the other properties of its edge."""
    edges = np.column_stack([table[name].values for name in _EDGE_ENDS])
    valid_rows = np.flatnonzero(((edges >= 0) & (edges < len(revision.is_kept_vertex))).all(axis=1))
    rows, ends = patch_edges(revision, edges[valid_rows].astype(np.int64))
    table |= {name: column.take(valid_rows[rows]) for name, column in table.items()}
    table |= {name: Column(indices) for name, indices in zip(_EDGE_ENDS, ends.T, strict=True)}


def _remap_vertex_indices(table: dict[str, Column], new_indices: np.ndarray) -> None:
    """Remap vertex indices in place. A removed vertex is dropped from a list, or else drops its record."""
    for name in _VERTEX_INDEX_NAMES & table.keys():
        values, lengths = table[name]
        is_valid = (values >= 0) & (values < len(new_indices))
        remapped_indices = np.where(is_valid, new_indices[np.where(is_valid, values, 0).astype(np.int64)], -1)
        if lengths is None:
            table[name] = Column(remapped_indices)
            table |= {
                key: column.take(np.flatnonzero(remapped_indices >= 0)) for key, column in table.items()
            }
        else:
            records = np.repeat(np.arange(len(lengths)), lengths)[remapped_indices >= 0]
            table[name] = Column(
                remapped_indices[remapped_indices >= 0], np.bincount(records, minlength=len(lengths))
            )
