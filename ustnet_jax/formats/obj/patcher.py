"""Patching an OBJ file line by line.

Fragments and caps replace their host's `f` line, and so inherit its object, group and material. A part is
appended. Other lines are kept verbatim, unless one of their indices changes.

Three numberings are used for `v`, `vt` and `vn` statements. An id counts the file's statements from 0, and
then the new ones. An OBJ index is the one-based index in the output. A line index locates a source line.
"""

import collections
import dataclasses
import itertools
import re
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.lines import concatenate_ranges, format_polygons
from ustnet_jax.formats.obj.copied_parts import CopiedPartWriter, format_header, has_leading_header
from ustnet_jax.formats.obj.reader import CORNER_KEYWORDS, FLAT_SMOOTHING_GROUPS, Obj
from ustnet_jax.formats.obj.vertex_tables import rewrite_vertex_tables
from ustnet_jax.formats.obj.writer import get_corner_template, sanitize_name
from ustnet_jax.formats.revision import CannotPatchError, Revision, StaleDataError
from ustnet_jax.formats.source import encode_text_like
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.welding import find_unique_rows

# The statements other than polygons that index vertices, with the word count before their first index.
_ELEMENT_PREFIX_LENGTHS = {"l": 1, "p": 1, "curv": 3, "f": 1}
_POSITION = re.compile(r"\s*v(?:\s+[^\s#]+){3}")
_TEMPLATES = {"vt": "vt %.9g %.9g", "vn": "vn %.6f %.6f %.6f"}
_DECIMAL_COUNTS = {"vt": 9, "vn": 6}  # New values that are equal after this rounding share a statement.
_MIN_FLAT_COSINE = 1 - 1e-6


type _Corner = dict[str, int]  # The ids that a corner refers to, by keyword.


class _Element(NamedTuple):
    """A statement that indexes vertices but is not a polygon: its leading words, and its corners."""

    prefix: list[str]
    corners: list[_Corner]

    @property
    def is_polyline(self) -> bool:
        """Whether it is an `l` statement with several corners, or an `f` statement with two."""
        return self.prefix[0] in ("l", "f") and len(self.corners) > 1


@dataclasses.dataclass
class _Statements:
    """The `v`, `vt` or `vn` statements.

    Attributes:
        line_indices: The line index of each of the file's statements, (N,).
        old_ids: The id at each corner of the file's polygons, or -1; (C,).
        new_ids: The id at each corner of the new shape's triangles, or -1; (F, 3).
        added: The text of the new statements.
        is_removable: Whether each of the file's statements is deleted if nothing refers to it, (N,).
    """

    line_indices: np.ndarray
    old_ids: np.ndarray
    new_ids: np.ndarray
    added: list[str]
    is_removable: np.ndarray

    def parse_id(self, word: str, line: int) -> int:
        """Return the id that the OBJ index `word` has on source line `line`. It is negative if invalid."""
        index = int(word) if re.fullmatch("-?[0-9]{1,18}", word) else 0
        if index < 0:
            return int(np.searchsorted(self.line_indices, line)) + index
        return index - 1 if index <= len(self.line_indices) else -1


def patch_document(document: Obj, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied, and copy its material libraries to `destination`.

    Raises:
        CannotPatchError: The UVs or normals are invalid, or a cloud's lines refer to removed points.
        StaleDataError: A statement that depends on the changed geometry cannot be updated.
    """
    try:
        patcher = _Patcher(document, revision)
    except UserError:
        raise CannotPatchError("the file's UVs or normals are damaged") from None
    if revision.copies:
        writer = CopiedPartWriter(document, revision, destination)
        text = writer.append_parts(patcher.build_text(), patcher.vertex_indices)
    else:
        text = document.relink_libraries(patcher.build_text(), destination)
    return encode_text_like(text, document.source.data)


class _Patcher:
    """Applies a revision to the lines of an OBJ file.

    `_lines` holds the output for each source line, or None if it is deleted. `_insertions[i]` holds the
    statements to insert before line i. A copied part gets only its `v` statements here: `build_text` sets
    `vertex_indices` to the OBJ index of each vertex of the new shape, for `CopiedPartWriter`.
    """

    def __init__(self, document: Obj, revision: Revision) -> None:
        self._document = document
        self._revision = revision
        self._mesh = document.triangulation
        self._original_lines = document.text.rstrip("\0\x1a").removesuffix("\n").split("\n")
        self._lines: list[str | None] = [*self._original_lines, ""]
        self._insertions: dict[int, list[str]] = collections.defaultdict(list)
        self._face_line_indices = document.face_lines.compute_line_indices()
        new_ids = len(revision.is_kept_vertex) + np.cumsum(revision.is_new_vertex) - 1
        self._vertex_ids = np.where(revision.is_new_vertex, new_ids, revision.vertex_sources)
        self.vertex_indices = np.zeros(len(self._vertex_ids), np.int64)
        self._statements = {"v": self._patch_vertex_statements()} | {
            keyword: self._patch_corner_statements(keyword) for keyword in CORNER_KEYWORDS[1:]
        }

    def build_text(self) -> str:
        """Return the patched file's text. Call it only once."""
        revision = self._revision
        mesh = self._mesh
        is_in_intact_polygon = (revision.roles == Role.KEPT) & revision.is_intact_polygon[
            mesh.polygons[revision.hosts]
        ]
        new_faces, insertion_lines, groups = self._order_new_faces(
            np.flatnonzero(~is_in_intact_polygon & ~revision.is_copied)
        )
        is_kept_corner = (revision.is_intact_polygon & (mesh.sizes >= 3))[mesh.corner_polygons]
        corner_lines = self._face_line_indices[mesh.corner_polygons]
        elements_by_line = self._clip_elements(self._parse_other_elements())
        element_corners = [
            (line, corner)
            for line, elements in elements_by_line.items()
            for element in elements
            for corner in element.corners
        ]

        # Reindex the `v`, `vt` and `vn` statements, and find the polygon corners whose indices change.
        obj_indices = {}
        polygon_columns = []
        new_face_columns = []
        is_stale_corner = np.zeros(len(is_kept_corner), bool)
        for keyword, statements in self._statements.items():
            ids = statements.old_ids.copy()
            ids[mesh.corners[revision.hosts[is_in_intact_polygon]]] = statements.new_ids[is_in_intact_polygon]
            new_face_ids = statements.new_ids[new_faces].ravel()
            element_uses = [(line, corner[keyword]) for line, corner in element_corners if keyword in corner]
            element_lines, element_ids = np.array(element_uses, np.int64).reshape(-1, 2).T
            used_ids = np.r_[ids[is_kept_corner], new_face_ids, element_ids]
            use_lines = np.r_[corner_lines[is_kept_corner], np.repeat(insertion_lines, 3), element_lines]
            indices = self._reindex_statements(statements, used_ids, use_lines)
            obj_indices[keyword] = indices
            polygon_columns.append(indices[ids])
            new_face_columns.append(indices[new_face_ids])

            # A relative (negative) index changes whenever a statement is inserted or deleted.
            old_count = len(statements.line_indices)
            has_insertions = (use_lines[used_ids >= old_count] < len(self._original_lines)).any()
            is_shifted = bool(has_insertions or not indices[:old_count].all())
            is_stale_corner |= polygon_columns[-1] != statements.old_ids + 1
            is_stale_corner |= (self._document.read_raw_indices(keyword) < 0) & is_shifted

        stale_polygons = np.unique(mesh.corner_polygons[is_stale_corner & is_kept_corner])
        self._rewrite_polygons(stale_polygons, np.column_stack(polygon_columns))
        for line in self._face_line_indices[~revision.is_intact_polygon].tolist():
            self._lines[line] = None
        for line, elements in elements_by_line.items():
            self._lines[line] = (
                "\n".join(_format_element(element, obj_indices) for element in elements) or None
            )
        face_texts = _format_face_lines(np.column_stack(new_face_columns), np.full(len(new_faces), 3))
        self._insert_faces(new_faces, insertion_lines, groups, face_texts)
        if revision.copies and has_leading_header(revision, first_copy := revision.copies[0]):
            name = revision.after.object_names[first_copy.faces[0]]
            header = format_header(self._document, name, first_copy.part.name)
            self._insertions[len(self._original_lines)][:0] = header

        for line, added_lines in self._insertions.items():
            self._lines[line] = "\n".join(
                text for text in (*added_lines, self._lines[line]) if text is not None
            )
        text = "\n".join(line for line in self._lines if line is not None)
        self.vertex_indices = obj_indices["v"][self._vertex_ids]
        written_ids = np.flatnonzero(obj_indices["v"])
        written_ids = written_ids[np.argsort(obj_indices["v"][written_ids])]
        return rewrite_vertex_tables(self._document, revision, text, written_ids)

    def _rewrite_polygons(self, polygons: np.ndarray, obj_indices: np.ndarray) -> None:
        """Rewrite the `f` lines of `polygons` from all corners' `obj_indices`, (C, 3), keeping comments."""
        sizes = self._mesh.sizes
        corners = concatenate_ranges((np.cumsum(sizes) - sizes)[polygons], sizes[polygons])
        texts = _format_face_lines(obj_indices[corners], sizes[polygons])
        for line, text in zip(self._face_line_indices[polygons].tolist(), texts, strict=True):
            self._lines[line] = " #".join([text, *self._original_lines[line].split("#", 1)[1:]])

    def _patch_vertex_statements(self) -> _Statements:
        """Rewrite the `v` lines of moved vertices, and return the `v` statements including the new ones."""
        revision = self._revision
        vertex_rows = self._document.vertex_rows
        lines = vertex_rows.lines.compute_line_indices()
        edited_shape = revision.after
        positions = revision.current_positions[revision.is_moved_vertex].tolist()
        for line, position in zip(lines[revision.is_moved_vertex].tolist(), positions, strict=True):
            self._lines[line] = _POSITION.sub(
                "v {!r} {!r} {!r}".format(*position), self._original_lines[line], 1
            )
        values = edited_shape.vertices[revision.is_new_vertex]
        if edited_shape.colors is not None and self._document.has_inline_colors:
            max_channel_value = 255 if (vertex_rows.get_columns(3, 6) > 1).any() else 1
            values = np.hstack(
                [
                    values,
                    (edited_shape.colors[revision.is_new_vertex, :3] * (max_channel_value / 255)).round(6),
                ]
            )
        added_lines = [" ".join(["v", *map(repr, row)]) for row in values.tolist()]
        return _Statements(
            lines,
            self._mesh.indices,
            self._vertex_ids[edited_shape.faces],
            added_lines,
            ~revision.is_kept_vertex,
        )

    def _patch_corner_statements(self, keyword: str) -> _Statements:
        """Return the `vt` or `vn` statements. A corner reuses its donor's if the value is the same."""
        revision = self._revision
        document = self._document
        lines = document.lines.select_by_keyword(keyword).compute_line_indices()
        old_ids = document.read_indices(keyword)
        is_used = np.isin(np.arange(len(lines)), old_ids)
        statements = _Statements(lines, old_ids, np.full(revision.after.faces.shape, -1), [], is_used)
        if (
            keyword == "vn"
            and not revision.after.is_mesh
            and (stored_normals := document.read_normals()) is not None
        ):
            # A cloud's normals pair with its points by their order.
            template = _TEMPLATES[keyword]
            statements.is_removable = ~revision.is_kept_vertex
            statements.added = [
                template % tuple(normal) for normal in revision.normals[revision.is_new_vertex]
            ]
            is_different = (revision.normals != stored_normals[revision.vertex_sources]).any(axis=1)
            is_rotated = ~revision.is_new_vertex & is_different
            rotated_lines = lines[revision.vertex_sources[is_rotated]]
            for line, normal in zip(rotated_lines, revision.normals[is_rotated], strict=True):
                self._lines[line] = template % tuple(normal)
        if (old_ids < 0).all():
            return statements
        table = document.read_values(keyword)
        values = revision.after.uvs if keyword == "vt" else revision.normals
        if values is None:
            raise UserError("the UVs are damaged")
        nearest_corners = revision.face_origins["weights"].argmax(axis=2)
        ids = np.take_along_axis(old_ids[self._mesh.corners[revision.donors]], nearest_corners, axis=1)
        needs_value = ids >= 0
        if keyword == "vn":
            needs_value |= (revision.roles > Role.FRAGMENT)[:, None]
        needs_value &= ~revision.is_copied[:, None]
        needs_new_statement = needs_value & ((table[ids] != values).any(axis=2) | (ids < 0))
        new_values = values[needs_new_statement]
        unique_rows, inverse = find_unique_rows(new_values.round(_DECIMAL_COUNTS[keyword]))
        ids[needs_new_statement] = len(lines) + inverse
        statements.new_ids = ids
        statements.added = [_TEMPLATES[keyword] % tuple(value) for value in new_values[unique_rows].tolist()]
        return statements

    def _parse_other_elements(self) -> dict[int, _Element]:
        """Return the statements that index vertices but give no triangle, by line index."""
        elements = {}
        for keyword, prefix_length in _ELEMENT_PREFIX_LENGTHS.items():
            lines = self._document.lines.select_by_keyword(keyword).compute_line_indices()
            for line in (lines[self._mesh.sizes < 3] if keyword == "f" else lines).tolist():
                words = self._original_lines[line].partition("#")[0].split()
                corners = [self._parse_corner(word, line) for word in words[prefix_length:]]
                ids = [statement_id for corner in corners for statement_id in corner.values()]
                # A statement with an invalid index is kept verbatim.
                if min(ids, default=-1) >= 0 and all("v" in corner for corner in corners):
                    elements[line] = _Element(words[:prefix_length], corners)
        if elements and not (self._revision.after.is_mesh or self._revision.is_kept_vertex.all()):
            raise CannotPatchError("points were removed that the file's lines refer to")
        return elements

    def _clip_elements(self, elements: dict[int, _Element]) -> dict[int, list[_Element]]:
        """Subtract the removed surface from lines and points. Return what remains of each, by line."""
        result = {line: [element] for line, element in elements.items()}
        removed_surface = self._revision.removed_surface
        if removed_surface is None:
            return result
        polylines = {line: element for line, element in elements.items() if element.is_polyline}
        result |= self._clip_polylines(polylines)

        point_sets = {line: element for line, element in elements.items() if line not in polylines}
        ids = np.array(
            [corner["v"] for element in point_sets.values() for corner in element.corners], np.int64
        )
        removed_ids = set(ids[removed_surface.contains(self._revision.before.vertices[ids])].tolist())
        for line, (prefix, corners) in point_sets.items():
            remaining_corners = [corner for corner in corners if corner["v"] not in removed_ids]
            if prefix[0] == "curv" and len(remaining_corners) < len(corners):
                raise StaleDataError(f"the OBJ curve on line {line + 1:,}, which lies on the removed surface")
            result[line] = [_Element(prefix, remaining_corners)] if remaining_corners else []
        return result

    def _clip_polylines(self, polylines: dict[int, _Element]) -> dict[int, list[_Element]]:
        segments = [
            (line, pair)
            for line, element in polylines.items()
            for pair in itertools.pairwise(element.corners)
        ]
        edges = np.array([[corner["v"] for corner in pair] for _, pair in segments], np.int64).reshape(-1, 2)
        pieces, new_ends = self._revision.clip_edges(edges)
        is_valid = ~(pieces.is_cut & (new_ends < 0)).any(axis=1)
        # An end that is not cut keeps its vertex, even if no face uses that any more.
        end_ids = np.where(new_ends >= 0, self._vertex_ids[new_ends], edges[pieces.segments])
        result: dict[int, list[_Element]] = {line: [] for line in polylines}
        for segment, ids in zip(pieces.segments[is_valid].tolist(), end_ids[is_valid].tolist(), strict=True):
            line, pair = segments[segment]
            start, stop = (corner | {"v": vertex_id} for corner, vertex_id in zip(pair, ids, strict=True))
            if result[line] and result[line][-1].corners[-1] == start:
                result[line][-1].corners.append(stop)
            else:
                result[line].append(_Element(polylines[line].prefix, [start, stop]))
        return result

    def _parse_corner(self, word: str, line: int) -> _Corner:
        index_words = zip(CORNER_KEYWORDS, word.split("/"), strict=False)
        # A face's reference to a kind of statement that the file lacks is ignored, as it is in reading.
        return {
            keyword: self._statements[keyword].parse_id(index_word, line)
            for keyword, index_word in index_words
            if index_word and len(self._statements[keyword].line_indices)
        }

    def _order_new_faces(self, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the triangles that need new `f` lines into output order.

        Args:
            faces: (N,) indices of faces of the new shape.

        Returns:
            The sorted `faces`, the line index that each is inserted before, and each one's smoothing group.
        """
        revision = self._revision
        document = self._document
        insertion_lines = self._face_line_indices[self._mesh.polygons[revision.hosts]]
        groups = document.smoothing_groups[revision.hosts]
        is_part = revision.roles == Role.PART
        insertion_lines[is_part] = len(self._original_lines)
        if (self._statements["vn"].old_ids >= 0).any():
            groups[is_part] = "1"
        elif (revision.roles > Role.FRAGMENT).any():
            # Blender ignores `s` in a file with any `vn`, so a file that has none must not get any.
            generated_faces, adjacency, is_smooth = revision.generated_surface
            components = adjacency.label_components(is_smooth)
            is_bent_edge = is_smooth & (adjacency.cosines < _MIN_FLAT_COSINE)
            is_curved = np.isin(components, components[adjacency.faces[0, is_bent_edge]])
            is_curved &= is_part[generated_faces] | ~np.isin(groups[generated_faces], FLAT_SMOOTHING_GROUPS)
            used_groups = [
                int(name) for name in set(document.smoothing_groups) if name.isdecimal() and len(name) < 9
            ]
            first_unused_group = max(used_groups, default=0) + 1
            new_groups = first_unused_group + np.unique(components[is_curved], return_inverse=True)[1]
            groups[generated_faces] = "off"
            groups[generated_faces[is_curved]] = new_groups.astype(str)
        names = np.where(is_part, revision.after.object_names, "")[faces]
        keys = [np.unique(texts, return_inverse=True)[1] for texts in (groups[faces], names)]
        faces = faces[np.lexsort((*keys, insertion_lines[faces]))]
        return faces, insertion_lines[faces], groups[faces]

    def _reindex_statements(
        self, statements: _Statements, used_ids: np.ndarray, use_lines: np.ndarray
    ) -> np.ndarray:
        """Delete unused statements and insert new ones.

        A new statement goes before the first line that uses it, since a reader may not resolve it otherwise.

        Args:
            statements: The statements of one keyword.
            used_ids: The id of every reference to them in the output, (N,).
            use_lines: The line index of each of those references, (N,).

        Returns:
            The OBJ index of each id, or 0 if it is deleted, and a final 0 for the id -1.
        """
        old_count = len(statements.line_indices)
        first_uses = np.full(old_count + len(statements.added) + 1, len(self._original_lines))
        np.minimum.at(first_uses, used_ids, use_lines)
        is_used = np.isin(np.arange(len(first_uses) - 1), used_ids)
        is_kept = np.r_[~statements.is_removable, np.ones(len(statements.added), bool)] | is_used
        for line in statements.line_indices[~is_kept[:old_count]].tolist():
            self._lines[line] = None
        for line, statement in zip(first_uses[old_count:-1].tolist(), statements.added, strict=True):
            self._insertions[line].append(statement)
        order = np.argsort(np.r_[statements.line_indices, first_uses[old_count:-1]], kind="stable")
        obj_indices = np.zeros(len(first_uses), np.int64)
        obj_indices[order[is_kept[order]]] = np.arange(is_kept.sum()) + 1
        return obj_indices

    def _insert_faces(
        self, faces: np.ndarray, insertion_lines: np.ndarray, groups: np.ndarray, texts: list[str]
    ) -> None:
        """Insert the `f` lines `texts`, with the `o`, `g`, `usemtl` and `s` statements that they need.

        The other arguments are the results of `_order_new_faces`.
        """
        revision = self._revision
        document = self._document
        end_line = len(self._original_lines)
        usemtl_lines = document.lines.select_by_keyword("usemtl")
        usemtl_texts = [
            "usemtl ",
            *(self._original_lines[line].strip() for line in usemtl_lines.compute_line_indices()),
        ]
        material_statements = np.array(usemtl_texts, object)[
            document.find_active_statements(usemtl_lines)[revision.donors[faces]]
        ]
        name_keywords = [
            keyword for keyword in ("o", "g") if len(document.lines.select_by_keyword(keyword))
        ] or ["o"]
        names = revision.after.object_names[faces]
        active_group = None
        for row, (line, text) in enumerate(zip(insertion_lines.tolist(), texts, strict=True)):
            block = self._insertions[line]
            host_group = document.smoothing_groups[revision.hosts[faces[row]]] or "off"
            starts_block = row == 0 or line != insertion_lines[row - 1]
            if starts_block:
                active_group = host_group
            if line == end_line and (starts_block or names[row] != names[row - 1]):
                # The first part's name goes before its vertices, where some readers need it.
                index = 0 if starts_block else len(block)
                block[index:index] = [f"{keyword} {sanitize_name(names[row])}" for keyword in name_keywords]
                if len(usemtl_lines):
                    block.append(material_statements[row])
                active_group = None
            group = groups[row] or "off"
            if group != active_group:
                block.append(f"s {group}")
                active_group = group
            block.append(text)
            ends_block = row + 1 == len(texts) or insertion_lines[row + 1] != line
            if ends_block and line != end_line and active_group != host_group:
                block.append(f"s {host_group}")


def _format_element(element: _Element, obj_indices: dict[str, np.ndarray]) -> str:
    """Return the element's statement. `obj_indices` maps each keyword's ids to OBJ indices."""
    words = [
        "/".join(
            str(obj_indices[keyword][corner[keyword]]) if keyword in corner else ""
            for keyword in CORNER_KEYWORDS
        ).rstrip("/")
        for corner in element.corners
    ]
    return " ".join([*element.prefix, *words])


def _format_face_lines(obj_indices: np.ndarray, sizes: np.ndarray) -> list[str]:
    """Format `f` lines from the corners' (C, 3) `v`, `vt` and `vn` indices. An index of 0 is omitted."""
    has_uvs, has_normals = (bool(obj_indices[:, column].any()) for column in (1, 2))
    obj_indices = obj_indices[:, np.array([True, has_uvs, has_normals])]
    lines = format_polygons("f", get_corner_template(has_uvs, has_normals), obj_indices, sizes)
    if obj_indices.all():
        return lines
    return [re.sub(r"/+(?= |$)", "", re.sub(r"(?<=/)0\b", "", line)) for line in lines]
