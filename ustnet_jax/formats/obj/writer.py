"""Writing a new OBJ file."""

import dataclasses

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import PortableShape
from ustnet_jax.formats.lines import format_polygons, format_rows
from ustnet_jax.formats.obj import mtl
from ustnet_jax.geometry.color_space import convert_srgb_to_linear
from ustnet_jax.geometry.shape import NO_MATERIAL, Material
from ustnet_jax.geometry.welding import find_unique_rows

SUPPORTED_FEATURES = frozenset(
    {"normals", "quads and polygons", "vertex colours", "face colours", "UVs", "materials"}
    | {"colour textures", "other textures", "object names", "copyright line"}
)
_MAX_FACE_COLOR_COUNT = 256


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new OBJ file, and add its material library and textures to `destination`."""
    portable = _convert_face_colors_to_materials(portable, destination)
    shape = portable.shape
    polygons = portable.polygons
    material_indices = portable.shape.material_slots
    lines = []
    if portable.copyright:
        lines.append(f"# Copyright: {' '.join(portable.copyright.split())}\n")
    names = mtl.create_unique_names(shape.materials)
    used_indices = np.unique(material_indices[material_indices >= 0])
    used_materials = {names[index]: shape.materials[index] for index in used_indices}
    if used_materials:
        library = mtl.encode_library(used_materials, destination)
        library_name = destination.add_side_file(f"{destination.stem}.mtl", library)
        lines.append(f"mtllib {library_name}\n")
    blocks = ["".join(lines).encode(errors="replace")]
    if shape.colors is None:
        blocks.append(format_rows("v %r %r %r", shape.vertices))
    else:
        blocks.append(format_rows("v %r %r %r %.4g %.4g %.4g", shape.vertices, shape.colors[:, :3] / 255))
    if not shape.is_mesh:
        normals = b"" if portable.normals is None else format_rows("vn %.7g %.7g %.7g", portable.normals)
        return b"".join([*blocks, normals])

    index_columns = [shape.faces.ravel()]
    for template, values in (("vt %r %r", shape.uvs), ("vn %.7g %.7g %.7g", portable.normals)):
        if values is not None:
            values = values.reshape(shape.faces.size, -1)
            unique_rows, inverse = find_unique_rows(values)
            blocks.append(format_rows(template, values[unique_rows]))
            index_columns.append(inverse)
    corner_template = get_corner_template(shape.uvs is not None, portable.normals is not None)
    lines = format_polygons(
        "f", corner_template, np.column_stack(index_columns)[polygons.corners] + 1, polygons.sizes
    )
    material_indices = material_indices[polygons.first_triangles]
    for row in np.flatnonzero(np.diff(material_indices, prepend=NO_MATERIAL)):
        lines[row] = f"usemtl {[*names, ''][material_indices[row]]}\n{lines[row]}"
    if shape.face_objects is not None:
        objects = shape.face_objects[polygons.first_triangles]
        for row in np.flatnonzero(objects != np.r_[[""], objects[:-1]]):
            lines[row] = f"o {sanitize_name(objects[row])}\n{lines[row]}"
    return b"".join([*blocks, "\n".join([*lines, ""]).encode(errors="replace")])


def get_corner_template(has_uv: bool, has_normal: bool) -> str:
    """Return the %-format of one corner of an `f` statement, with its leading space."""
    if has_normal:
        return " %d/%d/%d" if has_uv else " %d//%d"
    return " %d/%d" if has_uv else " %d"


def sanitize_name(name: str) -> str:
    """Replace the whitespace and backslashes in `name`, which would split or continue an OBJ statement."""
    return "_".join(name.replace("\\", "/").split())


def _convert_face_colors_to_materials(portable: PortableShape, destination: Destination) -> PortableShape:
    """Create a material for each distinct face colour, or record their loss if that is not possible."""
    shape = portable.shape
    if shape.face_colors is None:
        return portable
    unique_rows, inverse = find_unique_rows(shape.face_colors)
    if len(unique_rows) > _MAX_FACE_COLOR_COUNT or portable.materials:
        destination.lost_features.append("face colours")
        return portable
    materials = tuple(
        Material(f"color_{color.tobytes().hex()}", tuple(convert_srgb_to_linear(color).tolist()))
        for color in shape.face_colors[unique_rows]
    )
    shape = dataclasses.replace(shape, face_materials=inverse, materials=materials)
    return dataclasses.replace(portable, shape=shape)
