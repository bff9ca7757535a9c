"""OBJ statements that pair with the `v` lines by their order alone, and must be rewritten with them."""

import re

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.obj.polypaint import POLYPAINT_LINE, format_polypaint, read_polypaint
from ustnet_jax.formats.obj.reader import Obj
from ustnet_jax.formats.revision import Revision, StaleDataError
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.origin import Role

_VERTEX_LINE = re.compile(r"[ \t]*v\s")
# Skin weights (tinyobjloader) and subdivision tags (OpenSubdiv) hold vertex indices.
_UNSUPPORTED_KEYWORDS = ("vw", "t")


def rewrite_vertex_tables(document: Obj, revision: Revision, text: str, vertex_ids: np.ndarray) -> str:
    """Rewrite `#MRGB` and `vc` colours, and `vt` or `vn` lines that no face refers to, for the new vertices.

    Args:
        document: The file.
        revision: The change.
        text: The patched file, in which these statements are still the original ones.
        vertex_ids: The id of each of its `v` lines, (N,). Ids count the file's vertices, then the new ones.

    Returns:
        The text, with each table directly after the last `v` line.

    Raises:
        StaleDataError: The file has statements that index vertices and cannot be rewritten.
    """
    vertex_count = len(revision.is_kept_vertex)
    if np.array_equal(vertex_ids, np.arange(vertex_count)):
        return text
    keeps_indices = (
        np.array_equal(vertex_ids[:vertex_count], np.arange(vertex_count)) and revision.is_kept_face.all()
    )
    for keyword in _UNSUPPORTED_KEYWORDS:
        if len(document.lines.select_by_keyword(keyword)) and not keeps_indices:
            raise StaleDataError(f"the OBJ `{keyword}` statements")
    try:
        polypaint = read_polypaint(document.text, vertex_count)
    except UserError as error:
        raise StaleDataError(f"the #MRGB colours, as {error}") from None

    patterns = []
    statements = []
    if polypaint is not None:
        patterns.append(POLYPAINT_LINE.pattern)
        new_values = _interpolate_new_vertices(revision, polypaint, uses_closest_corner=True)
        statements += format_polypaint(np.r_[polypaint, new_values][vertex_ids])
    for keyword in find_paired_keywords(document):
        rows = document.lines.select_by_keyword(keyword).parse_numbers()
        new_values = _interpolate_new_vertices(revision, rows.get_columns(0, int(rows.lengths.min())))
        if keyword == "vn":
            new_values = _complete_normals(revision, new_values)
        texts = [
            *rows.lines.get_texts(),
            *(" ".join(f"{value:.6g}" for value in row) for row in new_values.tolist()),
        ]
        patterns.append(rf"[ \t]*{keyword}\s")
        statements += [f"{keyword} {texts[vertex_id]}" for vertex_id in vertex_ids.tolist()]
    if not statements:
        return text
    compiled = [re.compile(pattern) for pattern in patterns]
    lines = [line for line in text.split("\n") if not any(pattern.match(line) for pattern in compiled)]
    end = 1 + max(index for index, line in enumerate(lines) if _VERTEX_LINE.match(line))
    return "\n".join([*lines[:end], *statements, *lines[end:]])


def find_paired_keywords(document: Obj) -> list[str]:
    """Return the keywords with one line for each vertex. The patcher itself handles a cloud's normals."""
    keywords = ["vc", "vt", "vn"] if document.shape.is_mesh else ["vc", "vt"]
    return [
        keyword
        for keyword in keywords
        if len(document.lines.select_by_keyword(keyword)) == len(document.shape.vertices)
        and (keyword == "vc" or not document.read_raw_indices(keyword).any())
    ]


def _interpolate_new_vertices(
    revision: Revision, values: np.ndarray, *, uses_closest_corner: bool = False
) -> np.ndarray:
    """Return a row for each new vertex, from `values`, (V, K), which has one for each of the file's."""
    from ustnet_jax.geometry.patch import interpolate_vertex_values  # Reading a file must not load SciPy.

    if not revision.after.is_mesh:
        return values[revision.vertex_sources[revision.is_new_vertex]]
    is_new_face = revision.roles != Role.KEPT
    faces = revision.after.faces[is_new_face]
    origins = revision.face_origins[is_new_face]
    if uses_closest_corner:
        origins["weights"] = np.eye(3)[origins["weights"].argmax(axis=2)]
    vertex_count = len(revision.is_new_vertex)
    interpolated_values = interpolate_vertex_values(
        values[revision.before.faces], faces, origins, vertex_count
    )
    return interpolated_values[revision.is_new_vertex]


def _complete_normals(revision: Revision, interpolated_normals: np.ndarray) -> np.ndarray:
    """Return the new vertices' unit normals: `interpolated_normals` on a cut, and else the faces'."""
    faces = revision.after.faces
    normals = np.zeros_like(revision.after.vertices)
    np.add.at(normals, faces, revision.normals)
    is_on_cut = np.isin(np.flatnonzero(revision.is_new_vertex), faces[revision.roles == Role.FRAGMENT])
    return normalize_vectors(
        np.where(is_on_cut[:, None], interpolated_normals[:, :3], normals[revision.is_new_vertex])
    )
