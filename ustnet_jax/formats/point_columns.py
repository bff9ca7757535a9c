"""Identifying the coordinate and colour columns of a point list."""

import itertools
import re

from ustnet_jax.errors import UserError
from ustnet_jax.formats.npy import MAX_CHANNELS
from ustnet_jax.formats.point_cells import is_integer, is_number, split_cells
from ustnet_jax.formats.source import quote_excerpt

_HEADER_HINT = "add a header row that names every column, with x, y and z among them"
_POSITION = r"(?:p|pt|pos|position|points?|coords?|coordinates?|vertex|loc|location|cartesian|world)"
_UNIT = r"(?:[mcuk]?m|in|ft|met(?:er|re)s?)"
# Matched against names in lower case with only letters and digits left. ParaView writes "Points:0".
_AXIS_PATTERNS = [
    re.compile(
        rf"{_POSITION}?{axis}{_POSITION}?{_UNIT}?|(?:{survey_names}){_UNIT}?|(?:points|position){axis_index}"
    )
    for axis_index, (axis, survey_names) in enumerate(
        {"x": "easting|east", "y": "northing|north", "z": "elevation|elev|height|altitude"}.items()
    )
]
_CHANNEL_PATTERNS = [
    re.compile(f"{name[0]}f?|{name}|rgba?{i}") for i, name in enumerate(("red", "green", "blue"))
]


def select_columns(
    titles: list[str], sample: list[list[str]], stride: int, separator: str | None
) -> tuple[list[int], list[int]]:
    """Identify the coordinate and colour columns, by header name or else by column order.

    Args:
        titles: The lines above the points.
        sample: The cells of every `stride`-th row.
        stride: The row step of `sample`.
        separator: The column separator, or None for whitespace.

    Returns:
        The column indices of x, y and z, and those of red, green and blue or an empty list.

    Raises:
        UserError: The coordinate columns are missing or ambiguous.
    """
    columns = list(zip(*sample, strict=True))
    numeric_columns = [i for i, cells in enumerate(columns) if any(map(is_number, cells))]
    if len(numeric_columns) < 3:
        raise UserError("fewer than three columns hold numbers; a point list needs x, y and z on each row")
    for title in reversed(titles):
        names = [re.sub(r"[\W_]", "", name.lower()) for name in _parse_header_names(title, separator)]
        if coordinates := _select_by_name(names, columns, numeric_columns, separator):
            colors = [_find_matching_columns(channel, names, len(columns)) for channel in _CHANNEL_PATTERNS]
            has_colors = all(
                len(indices) == 1 and all(map(is_number, columns[indices[0]])) for indices in colors
            )
            return coordinates, [indices[0] for indices in colors] if has_colors else []
    is_delimited = titles and separator and separator in titles[-1]
    if is_delimited and len(names := _parse_header_names(titles[-1], separator)) == len(columns):
        _check_unknown_names(names, numeric_columns)
        if not names[0] and numeric_columns[0] == 0 and len(numeric_columns) > 3:
            numeric_columns = numeric_columns[1:]  # pandas leaves its index without a name.
    if {"v", "f"} <= set(columns[0]):
        raise UserError("this is an OBJ mesh, not a point list; give it the suffix .obj")
    return _select_by_order(columns, numeric_columns, stride, separator)


def _parse_header_names(title: str, separator: str | None) -> list[str]:
    """Split a title line into column names, without comment markers, a prefix ("columns: ") or units."""
    title = re.sub(r"^ *(?:#+|//|%) *(?:\w+: )?| ?(?:\([^()]*\)|\[[^][\d]*\])", "", title)
    separator = next((mark for mark in (separator, "\t", ",", ";") if mark and mark in title), None)
    return split_cells(title, separator)


def _find_matching_columns(pattern: re.Pattern[str], names: list[str], column_count: int) -> list[int]:
    """Return the indices of the first `column_count` names that match `pattern`."""
    indices = [i for i, name in enumerate(names[:column_count]) if pattern.fullmatch(name)]
    # A plain "z" outranks a "height" beside it.
    return [i for i in indices if len(names[i]) == 1] or indices


def _select_by_name(
    names: list[str], columns: list[tuple[str, ...]], numeric_columns: list[int], separator: str | None
) -> list[int]:
    """Return the column indices of x, y and z, or an empty list if `names` is not a header that has them."""
    column_count = len(columns)
    if (
        len(names) == column_count - 1
        and _is_increasing_integer_column(columns[0])
        and len(numeric_columns) > 3
    ):
        names.insert(0, "")  # R has no name for its row names.
    matches = [_find_matching_columns(axis, names, len(names)) for axis in _AXIS_PATTERNS]
    if sum(map(bool, matches)) < 2:
        return []
    named_count = max(i for i, name in enumerate(names) if name) + 1
    if named_count > column_count or numeric_columns[-1] >= len(names):
        # Names that do not line up are a title, or they leave out the columns after x, y and z.
        if len(numeric_columns) == 3 or not all(matches) or (matches == [[0], [1], [2]] and separator != ","):
            return []
        raise UserError(
            f"the header names {named_count} columns but the rows have {column_count}; name them all, "
            "and use no decimal commas between commas"
        )
    for axis, indices in zip("xyz", matches, strict=True):
        if len(indices) != 1:
            raise UserError(
                f"the header has {len(indices)} columns for {axis}; it needs one each for x, y and z"
            )
    return [indices[0] for indices in matches]


def _check_unknown_names(names: list[str], numeric_columns: list[int]) -> None:
    """Raise `UserError` unless the names are generic, such as V1, V2, V3, so that column order can decide."""
    labels = [names[column] for column in numeric_columns if names[column]]
    if any(re.fullmatch(r"(?i)lat(itude)?", label) for label in labels):
        raise UserError("latitude and longitude are not lengths; project the points to x, y and z")
    if len(labels) > 3 and len({label.rstrip("0123456789") for label in labels}) > 1:
        raise UserError(
            f"it is unclear which of {quote_excerpt(', '.join(labels))} are coordinates; name them x, y, z"
        )


def _select_by_order(
    columns: list[tuple[str, ...]], numeric_columns: list[int], stride: int, separator: str | None
) -> tuple[list[int], list[int]]:
    """Return the coordinate and colour columns of a file without a usable header."""
    if len(numeric_columns) > MAX_CHANNELS:
        raise UserError(
            f"the rows have {len(numeric_columns):,} numbers; write one point per row, or {_HEADER_HINT}"
        )
    is_integer_column = [all(map(is_integer, columns[column])) for column in numeric_columns]
    if (
        separator == ","
        and len(numeric_columns) > 3
        and all(is_integer_column)
        and _is_split_at_decimal_commas([columns[i] for i in numeric_columns])
    ):
        raise UserError(f"commas may mark both decimals and columns; use decimal points, or {_HEADER_HINT}")
    if len(numeric_columns) > 3 and is_integer_column[0]:
        first_column = columns[numeric_columns[0]]
        precedes_floats = not any(is_integer_column[1:4])
        is_row_counter = _is_increasing_integer_column(first_column) and (
            precedes_floats or _compute_increments(first_column) == {stride}
        )
        if is_row_counter and (precedes_floats or len(numeric_columns) != 6):
            numeric_columns = numeric_columns[1:]
        elif is_row_counter or (precedes_floats and len(numeric_columns) != 6):
            raise UserError(f"the first column may be x or a label; {_HEADER_HINT}")
    # Repeated tabs only align the columns.
    skipped_columns = [
        columns[column]
        for column in range(numeric_columns[0], numeric_columns[2])
        if column not in numeric_columns
    ]
    if any(separator != "\t" or any(cells) for cells in skipped_columns):
        raise UserError(f"the first three columns of numbers are not side by side; {_HEADER_HINT}")
    # x y z r g b, alone or before normals; or Leica's x y z intensity r g b.
    color_columns = numeric_columns[4:7] if len(numeric_columns) == 7 else numeric_columns[3:6]
    cells = [cell for column in color_columns for cell in columns[column]]
    are_bytes = len(color_columns) == 3 and all(is_integer(cell) and 0 <= int(cell) <= 255 for cell in cells)
    return numeric_columns[:3], color_columns if are_bytes and max(map(int, cells)) > 1 else []


def _is_split_at_decimal_commas(columns: list[tuple[str, ...]]) -> bool:
    """Return whether these integer columns appear to be numbers that were split at their decimal commas."""
    if any(re.fullmatch(r"0\d+|-0", cell) for cell in itertools.chain(*columns)):
        return True  # From 1,05 or -0,5.
    has_unsigned_fractions = all(cell.isdigit() for cell in itertools.chain(*columns[1::2]))
    has_colors_or_normals = all(-1 <= int(cell) <= 255 for cell in itertools.chain(*columns[3:]))
    return len(columns) == 6 and has_unsigned_fractions and not has_colors_or_normals


def _compute_increments(cells: tuple[str, ...]) -> set[int]:
    return {
        int(current_cell) - int(previous_cell) for previous_cell, current_cell in itertools.pairwise(cells)
    }


def _is_increasing_integer_column(cells: tuple[str, ...]) -> bool:
    return len(cells) > 2 and all(map(is_integer, cells)) and min(_compute_increments(cells)) > 0
