"""Splitting the rows of a point list into cells, and parsing numbers in locale-dependent formats."""

import csv
import re
from collections.abc import Callable

from ustnet_jax.errors import UserError

_UNAMBIGUOUS_THOUSANDS_SEPARATORS = (
    " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
)
_GROUPED_DIGITS = r"[-+]?[1-9]\d{0,2}(?:[%s]\d{3})+"


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    """Return a regular expression for the numbers that use these separators."""
    escaped_mark = re.escape(decimal_mark)
    plain_pattern = rf"[-+]?(?:\d+(?:{escaped_mark}\d+|\.)?|{escaped_mark}\d+)(?:[eEdD][-+]?\d+)?"
    grouped_pattern = _GROUPED_DIGITS % (thousands_separator + _UNAMBIGUOUS_THOUSANDS_SEPARATORS)
    return rf"{plain_pattern}|{grouped_pattern}(?:{escaped_mark}\d+)?|[-+]?(?i:nan|inf|infinity)"


_NUMBER_PATTERNS = {
    ".": re.compile(_build_number_pattern(".", ",")),
    ",": re.compile(_build_number_pattern(",", ".")),
}


def split_cells(line: str, separator: str | None) -> list[str]:
    """Split a row at `separator`, or at whitespace if it is None, and remove quotes and padding."""
    if separator is None:
        line = line.partition("#")[0]
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)] if '"' in line else line.split()
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
    return [cell.strip() for cell in cells]


def is_integer(cell: str) -> bool:
    """Return whether `cell` is a decimal integer that fits in int64."""
    return re.fullmatch(r"[-+]?[0-9]{1,18}", cell) is not None


def is_bracketed(cell: str) -> bool:
    """Return whether `cell` is a number in parentheses, which in accounting is negative."""
    return cell[:1] == "(" and cell[-1] == ")" and is_number(cell[1:-1].strip("() "))


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number. One in parentheses counts, so its row is not skipped as a title."""
    if _NUMBER_PATTERNS["."].fullmatch(cell) or _NUMBER_PATTERNS[","].fullmatch(cell):
        return True
    return is_bracketed(cell)


def create_number_parser(cells: list[str], separator: str | None) -> Callable[[str], float] | None:
    """Create a parser for the number format of a file.

    Args:
        cells: A sample of the coordinate cells.
        separator: The column separator, or None for whitespace.

    Returns:
        A function that parses a cell or raises `ValueError`, or None if `np.loadtxt` needs no converter.

    Raises:
        UserError: The decimal mark is ambiguous.
    """
    cells = list(filter(is_number, cells))
    decimal_mark = detect_decimal_mark(cells, separator)
    thousands_separators = ("," if decimal_mark == "." else ".") + _UNAMBIGUOUS_THOUSANDS_SEPARATORS
    if not re.search(f"[{thousands_separators}dD]", "".join(cells)):
        return None if decimal_mark == "." else _parse_decimal_comma
    # Fortran writes D for a double's exponent.
    translation = str.maketrans(f"{decimal_mark}dD", ".ee", thousands_separators)

    def parse_number(cell: str) -> float:
        if not _NUMBER_PATTERNS[decimal_mark].fullmatch(cell.strip()):
            raise ValueError(cell)
        return float(cell.translate(translation))

    return parse_number


def _parse_decimal_comma(cell: str) -> float:
    if "." in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def detect_decimal_mark(cells: list[str], separator: str | None) -> str:
    """Detect whether a file uses a decimal point or a decimal comma.

    Args:
        cells: A sample of the coordinate cells.
        separator: The column separator, or None for whitespace.

    Returns:
        "." or ",".

    Raises:
        UserError: The mark could equally be a thousands separator.
    """
    match_counts = {
        mark: sum(map(bool, map(pattern.fullmatch, cells))) for mark, pattern in _NUMBER_PATTERNS.items()
    }
    marked_cells = [cell for cell in cells if "." in cell or "," in cell]
    if match_counts["."] != match_counts[","] or not marked_cells:
        return max(match_counts, key=match_counts.__getitem__)
    # Every mark is followed by three digits. Treat it as a decimal mark if that is usual with `separator`.
    # A comma must also occur in every cell, since a thousands separator is absent below 1,000.
    mark = "," if "," in marked_cells[0] else "."
    is_always_marked = len(marked_cells) == len(cells)
    if mark == "." and (separator != ";" or is_always_marked):
        return mark
    if mark == "," and separator in (";", None) and is_always_marked:
        return mark
    raise UserError(
        f"the mark in {marked_cells[0]!r} may be a decimal mark or separate thousands; "
        "save the file with decimal points, commas between columns and no thousands separators"
    )
