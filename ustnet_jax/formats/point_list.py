"""Point lists: .xyz, .pts, .txt and .csv.

`np.loadtxt` parses the rows. No library detects its arguments: the separator, the number of title lines,
the coordinate columns and the number format. They are inferred here from a sample of the rows, and every
row must then conform.
"""

import collections
import functools
import operator
import re
from typing import Any

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats import point_columns
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, PortableShape
from ustnet_jax.formats.lines import format_rows
from ustnet_jax.formats.point_cells import (
    create_number_parser,
    detect_decimal_mark,
    is_bracketed,
    is_integer,
    is_number,
    split_cells,
)
from ustnet_jax.formats.revision import Revision
from ustnet_jax.formats.source import TRUNCATION_HINT, Source, decode_text, encode_text_like, quote_excerpt
from ustnet_jax.formats.tables import find_normal_columns
from ustnet_jax.geometry.shape import Shape, check_counts, convert_to_rgba

# In order of preference. None is any run of blanks; it precedes the comma, which may be a decimal mark.
_SEPARATORS = (";", "|", "\t", None, ",")
_PADDING = ' \t,;|"\0\x1a'
# A spreadsheet's failed cell, such as #N/A or #DIV/0!, is no comment.
_COMMENT = re.compile(r'[ \t"]*(?:#(?!N/A|[A-Z/0]+[!?])|//|%|```)')
_SUMMARY = re.compile(r'[ \t,;"]*(?:grand total|totals?|sum|mean|average|end)\b', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|"")*+"(?![^,;\t\n])')
# Accounts put a negative number in brackets, so those around a single number stay, and are refused.
_BRACKET = re.compile(r"(\([ \t]*[0-9.]+(?:,[0-9.]+)?[ \t]*\))|[][(){}]")
_SAMPLE_ROW_COUNT = 128
SUPPORTED_FEATURES = frozenset({"vertex colours"})


class PointList(Document):
    """A text file with one point on each row.

    Attributes:
        titles: The lines above the points.
        rows: The lines that hold points.
        separator: The column separator, or None for whitespace.
        sample: The cells of evenly spaced rows.
        coordinate_columns: The column indices of x, y and z.
        color_columns: The column indices of red, green and blue, or an empty list.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        lines, self.titles, self.rows, self.separator, width = _split_lines(source.data)
        self.sample = _sample_cells(self.rows, self.separator, width)
        stride = _compute_stride(self.rows, _SAMPLE_ROW_COUNT)
        self.coordinate_columns, self.color_columns = point_columns.select_columns(
            self.titles, self.sample, stride, self.separator
        )
        values = self._parse_columns(
            self.coordinate_columns + (self.color_columns if source.looks else []), width, lines
        )
        self.shape = Shape(
            values[:, :3], colors=convert_to_rgba(values[:, 3:]) if values.shape[1] > 3 else None
        )

    def _parse_columns(self, columns: list[int], width: int, lines: list[str]) -> np.ndarray:
        """Parse `columns` of every row into a (V, len(columns)) array. `lines` locates an invalid row."""
        rows = self.rows
        separator = self.separator
        parser = create_number_parser(self.get_coordinate_cells(), separator)
        # Declaring every column makes loadtxt refuse a row with more or fewer.
        dtype = [(str(column), "f8" if column in columns else "U1") for column in range(width)]
        converters: Any = parser and dict.fromkeys(columns, parser)
        comment = "#" if separator is None else None
        row_iterator = iter(rows)
        try:
            table = np.loadtxt(row_iterator, dtype, comment, separator, converters, ndmin=1, quotechar='"')
        except ValueError:
            row = rows[len(rows) - operator.length_hint(row_iterator) - 1]
            cause = "has a missing number, or one not written like the others"
            if any(map(is_bracketed, split_cells(row, separator))):
                cause = "has a number in brackets, which may stand for a minus sign"
            elif (cell_count := len(split_cells(row, separator))) != width:
                cause = f"has {cell_count} columns where the others have {width}"
            line_number = lines.index(row) + 1
            raise UserError(
                f"line {line_number:,} ({quote_excerpt(row)}) {cause}; fix or remove it"
            ) from None
        if len(table) != len(rows):
            raise UserError("a quote that is never closed swallows the rows after it; remove it")
        return np.column_stack([table[str(column)] for column in columns])

    def get_coordinate_cells(self) -> list[str]:
        """Return the sampled cells of the coordinate columns."""
        return [cells[column] for cells in self.sample for column in self.coordinate_columns]

    @functools.cached_property
    def normal_columns(self) -> list[int]:
        """The column indices of the normals, which are detected by their unit length, or an empty list."""
        trailing_columns = range(max(self.coordinate_columns) + 1, len(self.sample[0]))
        table = np.array(
            [[0, 0, 0, *(_parse_float_or_nan(cells[i]) for i in trailing_columns)] for cells in self.sample]
        )
        return [trailing_columns[column - 3] for column in find_normal_columns(table)]

    def read_normals(self) -> np.ndarray | None:
        if not self.normal_columns:
            return None
        rows = (split_cells(row, self.separator) for row in self.rows)
        return np.nan_to_num([[_parse_float_or_nan(cells[i]) for i in self.normal_columns] for cells in rows])

    def list_unconvertible_data(self) -> list[str]:
        known_columns = {*self.coordinate_columns, *self.color_columns, *self.normal_columns}
        other_cells = (
            cell for cells in self.sample for i, cell in enumerate(cells) if i not in known_columns
        )
        return ["further columns"] if any(other_cells) else []


def _parse_float_or_nan(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _split_lines(data: bytes) -> tuple[list[str], list[str], list[str], str | None, int]:
    """Return all lines, the title lines, the rows of points, the separator and the column count."""
    text = decode_text(data).replace("\N{MINUS SIGN}", "-").replace("\ufeff", "").rstrip("\0\x1a")
    text = text.replace("nan(ind)", "nan") if "(" in text else text  # As Microsoft's C library prints it.
    lines = text.split("\n")
    if '"' in text and any(line.count('"') % 2 for line in lines):  # Line breaks within a cell.
        lines = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text).split("\n")
    rows = [line for line in lines if _is_row(line)]
    if rows and rows[len(rows) // 2].lstrip()[:1] in "([{":  # Printed tuples and arrays.
        lines = _BRACKET.sub(lambda match: match[1] or " ", text).split("\n")
        rows = [line for line in lines if _is_row(line)]
    separator, width = _detect_layout(rows)
    first_data_row = next(
        i for i, row in enumerate(rows) if _is_first_data_row(split_cells(row, separator), width)
    )
    titles = [line for line in lines[: lines.index(rows[first_data_row])] if line.strip(_PADDING)]
    rows = rows[first_data_row:]
    while len(rows) > 1 and _SUMMARY.match(rows[-1]):
        rows.pop()
    if _is_pandas_header(
        split_cells(rows[0], separator), _sample_cells(rows[1:], separator, width), separator
    ):
        titles.append(rows.pop(0))
    rows = _drop_non_point_rows(titles, rows)
    check_counts(len(rows))
    return lines, titles, rows, separator, width


def _is_row(line: str) -> bool:
    content = line.lstrip(_PADDING)
    return bool(content) and not (content[0] in "#/%`" and _COMMENT.match(line))


def _compute_stride(rows: list[str], max_sample_count: int) -> int:
    return len(rows) // max_sample_count + 1


def _sample_cells(rows: list[str], separator: str | None, width: int) -> list[list[str]]:
    sampled_rows = rows[:: _compute_stride(rows, _SAMPLE_ROW_COUNT)]
    return [cells for row in sampled_rows if len(cells := split_cells(row, separator)) == width]


def _detect_layout(rows: list[str]) -> tuple[str | None, int]:
    """Return the separator and column count under which the most sampled rows have three numbers."""
    votes: collections.Counter[tuple[str | None, int]] = collections.Counter()
    for separator in _SEPARATORS:
        for row in rows[:: _compute_stride(rows, _SAMPLE_ROW_COUNT // 4)]:
            if separator is None or separator in row:
                cells = split_cells(row, separator)
                votes[separator, len(cells)] += sum(map(is_number, cells)) >= 3 and "," not in cells
    if not any(votes.values()):
        raise UserError("no rows have three numbers; a point list needs x, y and z on each row")
    return votes.most_common(1)[0][0]


def _is_first_data_row(cells: list[str], width: int) -> bool:
    """Return whether this row can be the first point. A malformed one counts, so that it raises an error."""
    numbers = list(filter(is_number, cells))
    has_fraction = not all(map(is_integer, numbers))
    if len(numbers) < 2:
        return has_fraction and numbers == list(filter(None, cells))
    return is_number(cells[0]) or (len(cells) == width and (has_fraction or len(numbers) > 2 or not cells[0]))


def _is_pandas_header(cells: list[str], sample: list[list[str]], separator: str | None) -> bool:
    """Return whether `cells` is pandas' default header, 0, 1, 2. pandas gives every float a decimal mark."""
    names = list(filter(None, cells))
    if len(names) < 3 or names != [str(column) for column in range(len(names))]:
        return False
    if cells[0] == "" or not any(is_integer(cell) for row in sample for cell in row[:3]):
        return True
    if separator == ",":
        raise UserError(
            "the first row, 0,1,2, may be a point or pandas' column names; put x,y,z as the header"
        )
    return False


def _drop_non_point_rows(titles: list[str], rows: list[str]) -> list[str]:
    """Drop repeated headers and count lines, and check the counts. A .pts file has a count for each scan."""
    if not titles:
        return rows
    non_point_lines = set(titles)
    count_lines = [title for title in titles if re.fullmatch("[0-9]{1,18}", title.strip(_PADDING))]
    if count_lines:
        count_lines = count_lines[-1:] + [row for row in rows if len(row) < 19 and row.strip().isdecimal()]
    non_point_lines.update(count_lines)
    rows = [row for row in rows if row not in non_point_lines]
    declared_count = sum(int(count.strip(_PADDING)) for count in count_lines)
    if count_lines and declared_count != len(rows):
        raise UserError(
            f"a count line declares {declared_count:,} points but {len(rows):,} follow; {TRUNCATION_HINT}"
        )
    return rows


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new .xyz file, with RGB columns if the shape has colours."""
    shape = portable.shape
    if shape.colors is None:
        return format_rows("%r %r %r", shape.vertices)
    return format_rows("%r %r %r %d %d %d", shape.vertices, shape.colors[:, :3])


def patch_document(document: PointList, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied.

    Titles and unchanged rows are kept verbatim. Any other row copies its source row, with a new position and
    normal.
    """
    sources = revision.vertex_sources
    rows = [document.rows[source] for source in sources.tolist()]
    values = revision.after.vertices
    is_changed = revision.is_new_vertex | revision.is_moved_vertex[sources]
    if (normals := document.read_normals()) is not None:
        values = np.hstack([values, revision.normals])
        is_changed |= (revision.normals != normals[sources]).any(axis=1)
    decimal_separator = detect_decimal_mark(document.get_coordinate_cells(), document.separator)
    separator = document.separator or " "
    for row in np.flatnonzero(is_changed):
        cells = split_cells(rows[row], document.separator)
        for column, value in zip(
            document.coordinate_columns + document.normal_columns, values[row].tolist(), strict=True
        ):
            cells[column] = repr(value).replace(".", decimal_separator)
        rows[row] = separator.join(f'"{cell}"' if separator in cell else cell for cell in cells)
    titles = [str(len(rows)) if title.strip(_PADDING).isdecimal() else title for title in document.titles]
    return encode_text_like("\n".join([*titles, *rows, ""]), document.source.data)
