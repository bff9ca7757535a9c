"""Geomview OFF. Parsed here because trimesh fails on pentagons and accepts truncated files."""

import re

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, PortableShape
from ustnet_jax.formats.lines import Lines, NumberRows, concatenate_ranges, format_polygons, format_rows
from ustnet_jax.formats.polygons import triangulate_polygons
from ustnet_jax.formats.revision import Revision
from ustnet_jax.formats.source import Source, decode_text
from ustnet_jax.formats.tables import patch_polygons, patch_vertices
from ustnet_jax.geometry.shape import Shape, check_counts, convert_to_rgba

# The keyword is optional, and ModelNet40 runs it into the counts: "OFF490 518 0".
_KEYWORD = re.compile(
    r"(?:(?P<uvs>ST)?(?P<colors>C)?(?P<normals>N)?(?P<trailing_colors>C)?OFF)?\s*(?P<rest>[^#]*)", re.I
)
_COUNTS = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})(\s+[0-9]+)?\s*(#.*)?")

SUPPORTED_FEATURES = frozenset({"quads and polygons", "vertex colours", "vertex opacity", "face colours"})


class Off(Document):
    """An OFF file.

    Attributes:
        header: The keyword line and the count line.
        vertex_rows: The numbers on the vertex lines.
        face_rows: The numbers on the face lines.
        normal_columns: The columns of `vertex_rows` that hold normals, if any.
        uv_columns: The columns of `vertex_rows` that hold UVs, if any.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        lines = Lines.from_text(decode_text(source.data))
        keyword = _KEYWORD.match(lines.get_text(0)) if len(lines) else None
        if keyword is None:
            raise UserError("there is no OFF header")
        count_row = 0 if keyword["rest"] or len(lines) == 1 else 1
        counts = _COUNTS.fullmatch(lines.get_text(1) if count_row else keyword["rest"])
        if counts is None:
            lines.raise_line_error(
                count_row, "is not the header of a 3D text OFF file: OFF, then the vertex and face counts"
            )
        vertex_count = int(counts[1])
        face_count = int(counts[2])
        check_counts(vertex_count, face_count)
        body = lines[count_row + 1 :]
        body.check_line_count(vertex_count + face_count)

        vertex_rows = body[:vertex_count].parse_numbers()
        face_rows = body[vertex_count:].parse_numbers(expects_integers=True)
        vertices = vertex_rows.get_columns(0, 3)
        vertex_rows.lines.check_each_line(
            vertex_rows.lengths == vertex_rows.lengths[:1], "differs in length from the first vertex"
        )
        sizes = face_rows.get_columns(0, 1)[:, 0]
        is_complete = (sizes >= 0) & (sizes < face_rows.lengths) & (sizes == np.floor(sizes))
        face_rows.lines.check_each_line(is_complete, "is not a count followed by that many vertex indices")
        sizes = sizes.astype(np.int64)
        mesh = triangulate_polygons(
            vertices, face_rows.values[concatenate_ranges(face_rows.starts + 1, sizes)], sizes
        )
        self.header = lines[: count_row + 1]
        self.vertex_rows = vertex_rows
        self.face_rows = face_rows
        self.triangulation = mesh
        self.shape = Shape(vertices, mesh.faces)
        if not source.looks or not vertex_count:
            return

        first_color_column = 6 if keyword["normals"] else 3
        width = vertex_rows.lengths[0]
        has_normals = keyword["normals"] and width >= 6
        has_uvs = keyword["uvs"] and width >= first_color_column + 2
        self.normal_columns = range(3, 6 if has_normals else 3)
        self.uv_columns = range(width - 2 if has_uvs else width, width)
        face_colors = _read_colors(face_rows, sizes + 1, face_rows.lengths)
        colors = None
        if keyword["colors"] or keyword["trailing_colors"]:
            colors = _read_colors(vertex_rows, first_color_column, vertex_rows.lengths - len(self.uv_columns))
        self.shape = Shape(
            vertices,
            mesh.faces,
            colors=colors,
            face_colors=None if face_colors is None else face_colors[mesh.polygons],
            uvs=vertex_rows.get_columns(width - 2, width)[mesh.faces] if has_uvs else None,
        )

    def read_normals(self) -> np.ndarray | None:
        if not self.normal_columns:
            return None
        return self.vertex_rows.get_columns(3, 6)[self.shape.faces if self.shape.is_mesh else slice(None)]


def _read_colors(rows: NumberRows, start: np.ndarray | int, stop: np.ndarray) -> np.ndarray | None:
    """Return columns `start` to `stop` of each row as (N, 4) RGBA, or None if a row has fewer than three."""
    channel_count = min((stop - start).min(), 4) if len(stop) else 0
    if channel_count < 3:
        return None
    return convert_to_rgba(rows.values[(rows.starts + start)[:, None] + np.arange(channel_count)])


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new OFF file, or COFF if the shape has vertex colours."""
    shape = portable.shape
    polygons = portable.polygons
    face_colors = portable.compute_face_colors()
    header = f"{'OFF' if shape.colors is None else 'COFF'}\n{len(shape.vertices)} {len(polygons.sizes)} 0\n"
    if shape.colors is None:
        vertices = format_rows("%r %r %r", shape.vertices)
    else:
        vertices = format_rows("%r %r %r %d %d %d %d", shape.vertices, shape.colors)
    lines = format_polygons("{}", " %d", shape.faces.ravel()[polygons.corners], polygons.sizes)
    if face_colors is not None:
        colors = face_colors[polygons.first_triangles].tolist()
        lines = ["{} {} {} {} {}".format(line, *color) for line, color in zip(lines, colors, strict=True)]
    return header.encode() + vertices + "\n".join([*lines, ""]).encode()


def patch_document(document: Off, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied.

    The header is kept, with new counts. Comment lines from between the rows move into it.
    """
    old_table = document.vertex_rows.values.reshape(len(revision.is_kept_vertex), -1).T
    color_columns = list(range(3 + len(document.normal_columns), document.uv_columns.start))
    uv_columns = document.uv_columns if revision.after.is_mesh else ()
    columns, rows = patch_vertices(
        revision, dict(enumerate(old_table)), range(3), document.normal_columns, uv_columns, color_columns
    )
    # Readers distinguish the colour range 0 to 255 from 0 to 1 by integer formatting alone.
    has_byte_colors = not (old_table[color_columns] % 1).any() and (old_table[color_columns] > 1).any()
    template = " ".join("%.0f" if has_byte_colors and key in color_columns else "%r" for key in columns)
    indices, sizes, source_polygons = patch_polygons(revision, rows)
    lines = format_polygons("{}", " %d", indices, sizes)
    face_rows = document.face_rows
    geometry_word_counts = face_rows.values[face_rows.starts].astype(np.int64) + 1
    # Copy whatever follows a source face's count and indices, such as its colour.
    for row in np.flatnonzero((face_rows.lengths > geometry_word_counts)[source_polygons]):
        source_row = source_polygons[row]
        words = face_rows.lines.get_text(source_row).split(None, geometry_word_counts[source_row])
        lines[row] += f" {words[-1]}"

    data = document.header.data
    start = document.header.starts[-1]
    stop = document.header.stops[-1]
    count_line = re.sub(
        rb"[0-9]+\s+[0-9]+", b"%d %d" % (len(rows.source_rows), len(sizes)), data[start:stop], count=1
    )
    header = b"".join([data[1:start], *re.findall(rb"(?m)^#.*\n", data[stop:]), count_line])
    return header + format_rows(template, *columns.values()) + "\n".join([*lines, ""]).encode()
