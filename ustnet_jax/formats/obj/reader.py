"""Reading an OBJ file's statements as a shape."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, find_copyright_line, group_faces_by_name
from ustnet_jax.formats.lines import Lines
from ustnet_jax.formats.obj import mtl
from ustnet_jax.formats.obj.polypaint import read_polypaint
from ustnet_jax.formats.polygons import Triangulation, triangulate_polygons
from ustnet_jax.formats.source import TRUNCATION_HINT, Source, decode_text, encode_text_like
from ustnet_jax.geometry.normals import compute_smooth_normals
from ustnet_jax.geometry.shape import NO_MATERIAL, Shape, check_counts, convert_to_rgba
from ustnet_jax.geometry.welding import FaceAdjacency, get_next_corner

CORNER_KEYWORDS = ("v", "vt", "vn")  # The statements that a corner refers to, in the order `v/vt/vn`.
FLAT_SMOOTHING_GROUPS = ("", "off", "0")  # The arguments of `s` that disable smoothing.
_COPYRIGHT_SEARCH_LENGTH = 4096
_SLASH = ord("/")
_IS_KEYWORD_START = ~np.isin(np.arange(256), list(b"0123456789-.\0"))
_COORDINATES = re.compile(r"(?:[-+]?[.,]?\d[-+.,\deE]*(?:\s+|$)){3,}|\0.*")
# Comments and names are not continued: they may end in a Windows path.
_CONTINUED_STATEMENT = re.compile(r"(?m)^[ \t]*(?!mtllib|usemtl|[go] )\w(?:[^#\n]*\\[ \t]*\n)+")
_LIBRARY_LINE = re.compile(r"(?m)^([ \t]*mtllib[ \t]+)(.*\S)")


class Obj(Document):
    """An OBJ file.

    Attributes:
        text: The file's text, with continued lines joined.
        lines: Its statements.
        face_lines: Its `f` statements.
        vertex_rows: The numbers of its `v` statements.
        libraries: Its material libraries, if `source.looks` is true.
    """

    triangulation: Triangulation  # ty: ignore[incompatible-mutable-override]

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        text = decode_text(source.data)
        if "\\" in text:
            text = _CONTINUED_STATEMENT.sub(lambda statement: re.sub(r"\\[ \t]*\n", " ", statement[0]), text)
        self.text = text
        self.lines = Lines.from_text(text)
        vertex_lines = self.lines.select_by_keyword("v")
        self.face_lines = self.lines.select_by_keyword("f")
        check_counts(len(vertex_lines), len(self.face_lines))
        if not len(vertex_lines):
            raise UserError("there are no `v` lines, so this is not an OBJ shape")
        _check_statements(self.lines, vertex_lines, self.face_lines, text)
        self.vertex_rows = vertex_lines.parse_numbers()
        vertices = self.vertex_rows.get_columns(0, 3)

        numbers = self.face_lines.parse_numbers(expects_integers=True, separator=b"/")
        # A number starts a corner unless it follows a slash.
        is_corner = numbers.chars.take(numbers.delimiter_offsets) != _SLASH
        self._numbers = numbers
        self._is_corner = is_corner
        sizes = numbers.lengths
        if not is_corner.all():
            preceding_corner_counts = np.append(0, np.cumsum(is_corner))
            sizes = np.diff(preceding_corner_counts[np.append(numbers.starts, len(is_corner))])
        indices = _resolve_indices(numbers.values[is_corner], sizes, self.face_lines, vertex_lines)
        mesh = triangulate_polygons(vertices, indices, sizes)
        self.triangulation = mesh
        name_lines = self.lines.select_by_keyword("o") or self.lines.select_by_keyword("g")
        objects = self._find_active_texts(name_lines) if len(mesh.faces) and name_lines else None
        self.shape = Shape(vertices, mesh.faces, face_objects=objects)
        if source.looks:
            self._add_looks()

    @property
    def has_inline_colors(self) -> bool:
        """Whether the `v` lines have the form `v x y z r g b`."""
        return bool((self.vertex_rows.lengths >= 6).all())

    def _read_colors(self) -> np.ndarray | None:
        if self.has_inline_colors:
            return convert_to_rgba(self.vertex_rows.get_columns(3, 6))
        try:
            polypaint = read_polypaint(self.text, len(self.shape.vertices))
        except UserError as error:
            self.source.warn_skipped("the #MRGB colours", error)
            return None
        return None if polypaint is None else convert_to_rgba(polypaint[:, 1:], max_value=255)

    def _add_looks(self) -> None:
        colors = self._read_colors()
        try:
            uvs = self._read_corner_values("vt")
        except UserError as error:
            uvs = None
            self.source.warn_skipped("the UVs", error)
        if colors is not None or uvs is not None:
            self.shape = dataclasses.replace(self.shape, colors=colors, uvs=uvs)
        self.libraries = mtl.MaterialLibraries(
            self.source, self.lines.select_by_keyword("mtllib").get_texts()
        )
        usemtl_lines = self.lines.select_by_keyword("usemtl")
        names = usemtl_lines.get_texts()
        indices_by_name = {name: index for index, name in enumerate(dict.fromkeys(filter(None, names)))}
        if indices_by_name and self.shape.is_mesh:
            material_indices = np.array(
                [NO_MATERIAL, *(indices_by_name.get(name, NO_MATERIAL) for name in names)]
            )
            material_indices = material_indices[self.find_active_statements(usemtl_lines)]
            materials = tuple(map(self.libraries.create_material, indices_by_name))
            self.shape = dataclasses.replace(self.shape, face_materials=material_indices, materials=materials)

    def find_active_statements(self, statements: Lines) -> np.ndarray:
        """Return the one-based index of the last of `statements` before each triangle, or 0; (F,)."""
        first_polygons = np.searchsorted(self.face_lines.starts, statements.starts)
        bounds = np.searchsorted(self.triangulation.polygons, first_polygons)
        return np.repeat(np.arange(len(bounds) + 1), np.diff([0, *bounds, len(self.triangulation.faces)]))

    def _find_active_texts(self, statements: Lines) -> np.ndarray:
        """Return, for each triangle, the content of the last of `statements` before it, or ""; (F,)."""
        return np.array(["", *statements.get_texts()], object)[self.find_active_statements(statements)]

    @functools.cached_property
    def smoothing_groups(self) -> np.ndarray:
        """Each triangle's smoothing group as the file writes it, (F,) strings."""
        return self._find_active_texts(self.lines.select_by_keyword("s"))

    def read_raw_indices(self, keyword: str) -> np.ndarray:
        """Return each polygon corner's index for `keyword` as the file writes it, or 0 if absent; (C,)."""
        numbers = self._numbers
        is_corner = self._is_corner
        if keyword == "v":
            return numbers.values[is_corner]
        # A UV index follows its vertex index after one slash. After two, or after a UV, comes a normal.
        is_uv = ~is_corner & np.roll(is_corner, 1) & (numbers.chars[numbers.delimiter_offsets - 1] != _SLASH)
        is_selected = is_uv if keyword == "vt" else ~is_corner & ~is_uv
        raw_indices = np.zeros(len(self.triangulation.indices), np.int64)
        raw_indices[np.cumsum(is_corner)[is_selected] - 1] = numbers.values[is_selected]
        return raw_indices

    def read_indices(self, keyword: str) -> np.ndarray:
        """Return each polygon corner's zero-based index for `keyword`, or -1 if absent; (C,).

        Raises:
            UserError: An index is out of range.
        """
        raw_indices = self.read_raw_indices(keyword)
        targets = self.lines.select_by_keyword(keyword)
        if not (len(targets) and raw_indices.any()):
            return np.full(len(raw_indices), -1)
        indices = _resolve_indices(
            np.where(raw_indices, raw_indices, 1), self.triangulation.sizes, self.face_lines, targets
        )
        return np.where(raw_indices, indices, -1).astype(np.int64)

    def read_values(self, keyword: str) -> np.ndarray:
        """Return the (N + 1, 2) `vt` or (N + 1, 3) `vn` values. The last row is zero, for the index -1.

        Raises:
            UserError: A line has too few numbers.
        """
        width = 2 if keyword == "vt" else 3
        values = self.lines.select_by_keyword(keyword).parse_numbers().get_columns(0, width)
        return np.vstack([np.nan_to_num(values, posinf=0, neginf=0), np.zeros(width)])

    def _read_corner_values(self, keyword: str) -> np.ndarray | None:
        """Return the `vt` or `vn` values at the triangles' corners, (F, 3, K), or None if no face has any."""
        if self._is_corner.all() or (indices := self.read_indices(keyword)).max() < 0:
            return None
        return self.read_values(keyword)[indices[self.triangulation.corners]]

    def read_normals(self) -> np.ndarray | None:
        """Return the `vn` normals, or else those that the smoothing groups imply, or None."""
        try:
            if not self.shape.is_mesh:
                is_paired = len(self.lines.select_by_keyword("vn")) == len(self.shape.vertices)
                return self.read_values("vn")[:-1] if is_paired else None
            if (normals := self._read_corner_values("vn")) is not None:
                return normals
        except UserError:
            return None
        is_smoothed = ~np.isin(self.smoothing_groups, FLAT_SMOOTHING_GROUPS)
        if not is_smoothed.any():
            return None
        adjacency = FaceAdjacency(self.shape.vertices[self.shape.faces])
        vertices = self.shape.faces.ravel()
        # An edge is smooth if its faces share both vertex indices and a smoothing group, or a polygon.
        reverse_starts = vertices[get_next_corner(adjacency.edges[::-1])]
        is_smooth_edge = (vertices[adjacency.edges] == reverse_starts).all(axis=0)
        is_smooth_edge &= is_smoothed[adjacency.faces[0]] & np.equal(*self.smoothing_groups[adjacency.faces])
        is_polygon_diagonal = np.equal(*self.triangulation.polygons[adjacency.faces])
        return compute_smooth_normals(adjacency, is_smooth_edge | is_polygon_diagonal)

    def iterate_face_groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the groups of the `g` statements. A group ends with the object in which it has begun."""
        group_lines = self.lines.select_by_keyword("g")
        groups = self.find_active_statements(group_lines)
        objects = self.find_active_statements(self.lines.select_by_keyword("o"))
        is_in_first_object = objects == objects[np.searchsorted(groups, groups)]
        texts = np.where(is_in_first_object, self._find_active_texts(group_lines), "")
        for text, faces in group_faces_by_name(texts):
            # One statement may list several groups, but some exporters write a name with spaces.
            for name in dict.fromkeys([text, *text.split()]):
                yield name, faces

    def get_copyright(self) -> str:
        return find_copyright_line(self.text[:_COPYRIGHT_SEARCH_LENGTH], "#")

    def list_unconvertible_data(self) -> list[str]:
        def has_keyword(*keywords: str) -> bool:
            return any(len(self.lines.select_by_keyword(keyword)) for keyword in keywords)

        descriptions = []
        if has_keyword("l", "p", "curv") or (self.triangulation.sizes < 3).any():
            descriptions.append("lines and curves")
        object_count = len(self.lines.select_by_keyword("o"))
        if object_count and len(set(self.lines.select_by_keyword("g").get_texts())) > object_count:
            descriptions.append("groups")
        return descriptions + self.libraries.list_unconvertible_data()

    def relink_libraries(self, text: str, destination: Destination) -> str:
        """Copy the material libraries to `destination`, and return `text` with its `mtllib` lines updated."""
        return _LIBRARY_LINE.sub(
            lambda line: line[1] + self.libraries.relink_line(line[2], destination), text
        )

    def encode_unchanged(self, destination: Destination) -> bytes:
        text = self.relink_libraries(self.text, destination)
        return self.source.data if text == self.text else encode_text_like(text, self.source.data)


def _check_statements(lines: Lines, vertex_lines: Lines, face_lines: Lines, text: str) -> None:
    """Raise `UserError` for statements that imply missing geometry. Other unknown statements are skipped."""
    if len(surfaces := lines.select_by_keyword("surf")):
        surfaces.raise_line_error(0, "is a NURBS surface; export the model as a polygon mesh")
    is_valid = _IS_KEYWORD_START.take(lines.first_bytes)
    # Text above the first vertex is a header without its `#`, unless it could be a vertex without its `v`.
    for row in np.flatnonzero(~is_valid[: np.searchsorted(lines.starts, vertex_lines.starts[0])]):
        is_valid[row] = not _COORDINATES.fullmatch(lines.get_text(int(row)))
    lines.check_each_line(is_valid, "has no keyword, so the file is damaged")
    if len(face_lines) and face_lines.starts[-1] == lines.starts[-1] and not text[-1].isspace():
        corners = face_lines.get_text(-1).partition("#")[0].split()
        if len(corners) < 3:  # Anywhere else, such a face is a line.
            face_lines.raise_line_error(-1, f"is a face with fewer than three corners; {TRUNCATION_HINT}")
        if len({len(corner.strip("/").split("/")) for corner in corners}) > 1:
            face_lines.raise_line_error(-1, f"ends within a corner; {TRUNCATION_HINT}")


def _resolve_indices(
    raw_indices: np.ndarray, sizes: np.ndarray, face_lines: Lines, targets: Lines
) -> np.ndarray:
    """Convert OBJ indices to zero-based ones. A negative one counts back from its face's line."""
    indices = raw_indices - 1
    if (raw_indices < 0).any():
        preceding_counts = np.repeat(np.searchsorted(targets.starts, face_lines.starts), sizes)
        indices = np.where(raw_indices < 0, preceding_counts + raw_indices, indices)
    is_valid = (indices >= 0) & (indices < len(targets))
    if not is_valid.all():
        row = int(np.searchsorted(np.cumsum(sizes), np.argmin(is_valid), side="right"))
        face_lines.raise_line_error(row, f"has an index outside 1 to {len(targets):,}; OBJ counts from 1")
    return indices
