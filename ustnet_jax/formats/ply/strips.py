"""PLY's `tristrips` element, which is read, and written after an edit, as a `face` element."""

import re

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.ply.elements import INDEX_NAMES, Column, Element
from ustnet_jax.geometry.shape import check_counts

_RESTART_INDEX = -1
# An element's declaration: its count, and the lines up to the next element.
_DECLARATION = re.compile(
    r"(?im)^[ \t]*element[ \t]+(face|tristrips)[ \t]+(\d+).*\n((?:(?![ \t]*(?:element\s|end_header)).*\n)*)"
)


def convert_strips_to_faces(elements: dict[str, Element]) -> dict[str, Element]:
    """Replace the `tristrips` element by a `face` element with one record for each triangle.

    Args:
        elements: A file's elements by name, including `tristrips`.

    Returns:
        The elements in the same order. Each triangle has the scalar properties of its strip, and follows the
        file's own faces, if it has any.

    Raises:
        UserError: The strips have no index list, have another list, or differ from the faces in properties.
    """
    strips = elements["tristrips"]
    list_names = [name for name in strips.properties if not strips.has_scalars([name])]
    if len(list_names) != 1 or list_names[0] not in INDEX_NAMES:
        raise UserError(
            f"the triangle strips have the lists {list_names}, not only `vertex_indices`; "
            "export the mesh with faces"
        )
    index_name = list_names[0]
    triangles, records = _triangulate_strips(strips.read_column(index_name))
    columns = {
        name: strips.read_column(name).take(records) for name in strips.properties if name != index_name
    }
    columns[index_name] = Column(triangles.ravel(), np.full(len(triangles), 3))
    face_count = len(triangles)
    faces = elements.get("face")
    if faces:
        if faces.properties.keys() != strips.properties.keys():
            raise UserError("the faces and the triangle strips differ in properties; export only faces")
        columns = {name: faces.read_column(name).concatenate(column) for name, column in columns.items()}
        face_count += faces.count
    face_element = Element("face", face_count, (faces or strips).properties, columns)
    if faces:
        return {
            name: element
            for name, element in (elements | {"face": face_element}).items()
            if element is not strips
        }
    return dict(
        ("face", face_element) if element is strips else (name, element) for name, element in elements.items()
    )


def declare_strips_as_faces(header: str) -> str:
    """Rewrite a header so that it declares the elements that `convert_strips_to_faces` returns."""
    nonempty_elements = {match[1].lower() for match in _DECLARATION.finditer(header) if int(match[2])}
    if "tristrips" not in nonempty_elements:
        return header
    kept_name = "face" if "face" in nonempty_elements else "tristrips"

    def rewrite_declaration(match: re.Match[str]) -> str:
        if match[1].lower() == kept_name:
            return f"element face {match[2]}\n{match[3]}"
        return re.sub(r"(?im)^[ \t]*property\s.*\n", "", match[3])

    return _DECLARATION.sub(rewrite_declaration, header)


def _triangulate_strips(strips: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles, (F, 3), and the record of each, (F,). Degenerate triangles only join strips."""
    indices = strips.values
    lengths = np.asarray(strips.lengths)
    check_counts(face_count=len(indices) // 4)  # A triangle takes at most three indices and a restart.
    records = np.repeat(np.arange(len(lengths)), lengths)
    is_restart = indices == _RESTART_INDEX
    starts_strip = np.diff(records, prepend=-1) > 0
    starts_strip[1:] |= is_restart[:-1]
    offsets = np.arange(len(indices))
    strip_starts = np.maximum.accumulate(np.where(starts_strip, offsets, 0))
    indices_in_strip = offsets - strip_starts
    last_corners = offsets[(indices_in_strip >= 2) & ~is_restart]
    is_odd = indices_in_strip[last_corners] % 2
    triangles = indices[np.column_stack([last_corners - 2 + is_odd, last_corners - 1 - is_odd, last_corners])]
    is_proper = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    if not is_proper.any():
        raise UserError("the triangle strips hold no triangle; export the mesh again")
    return triangles[is_proper], records[last_corners[is_proper]]
