"""Vectorised parsing and formatting of text lines that hold whitespace-separated numbers."""

import dataclasses
import functools
import re
import warnings
from typing import NoReturn

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.source import TRUNCATION_HINT, quote_excerpt

_SPACE, _TAB, _NEWLINE, _HASH = b" \t\n#"
_ROWS_PER_CHUNK = 2**16


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Concatenate arithmetic ranges.

    Args:
        starts: The first value of each range, (N,).
        lengths: The length of each range, (N,).
        step: The difference between consecutive values of a range.

    Returns:
        (sum(lengths),) values.
    """
    if len(lengths) and (lengths == lengths[0]).all():
        return np.add.outer(step * np.arange(lengths[0]), starts).T.ravel()
    output_offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - step * output_offsets, lengths) + step * np.arange(lengths.sum())


def format_rows(template: str, *columns: np.ndarray) -> bytes:
    """Format a table with one line for each row.

    Args:
        template: The %-format of one line. `%r` writes a float with full precision.
        *columns: (N,) or (N, K) arrays, which are stacked side by side.

    Returns:
        The encoded lines, each ending in a newline.
    """
    table = np.column_stack(columns)
    chunks = np.split(table, range(_ROWS_PER_CHUNK, len(table), _ROWS_PER_CHUNK))
    return b"".join(
        (f"{template}\n" * len(chunk) % tuple(chunk.ravel().tolist())).encode() for chunk in chunks
    )


def format_polygons(prefix: str, corner_template: str, table: np.ndarray, sizes: np.ndarray) -> list[str]:
    """Format one line for each polygon.

    Args:
        prefix: The start of each line. Any `{}` in it is replaced by the polygon's corner count.
        corner_template: The %-format of one corner.
        table: The values of all corners, (C,) or (C, K).
        sizes: The corner count of each polygon, (P,).

    Returns:
        P lines, without newlines.
    """
    templates = {size: prefix.format(size) + corner_template * size for size in np.unique(sizes).tolist()}
    text = "\n".join(map(templates.__getitem__, sizes.tolist())) % tuple(table.ravel().tolist())
    return text.split("\n") if len(sizes) else []


@dataclasses.dataclass(frozen=True)
class Lines:
    """A selection of the lines of a text, stored as byte offsets.

    Attributes:
        data: The whole text as UTF-8, with a newline added at each end.
        starts: The offset of each line's first byte, (N,).
        stops: The offset after each line's newline, (N,).
        keyword: The first word of every selected line, which is excluded from its content.
    """

    data: bytes
    starts: np.ndarray
    stops: np.ndarray
    keyword: bytes = b""

    @classmethod
    def from_text(cls, text: str) -> "Lines":
        """Return all lines of `text` except blank ones and `#` comments, without their indentation."""
        text = text.replace("\xa0", " ").replace("\ufeff", "").rstrip("\0\x1a")
        lines = cls._from_bytes(f"\n{text}\n".encode(errors="replace"))
        if _SPACE in lines._first_bytes_string or _TAB in lines._first_bytes_string:
            lines = cls._from_bytes(re.sub(rb"\n[ \t]+", b"\n", lines.data))
        return lines[(lines.first_bytes != _NEWLINE) & (lines.first_bytes != _HASH)]

    @classmethod
    def _from_bytes(cls, data: bytes) -> "Lines":
        bounds = np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE) + 1
        return cls(data, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: slice | np.ndarray) -> "Lines":
        return Lines(self.data, self.starts[selection], self.stops[selection], self.keyword)

    @functools.cached_property
    def first_bytes(self) -> np.ndarray:
        """The first byte of each line, (N,) uint8."""
        return np.frombuffer(self.data, np.uint8).take(self.starts)

    @functools.cached_property
    def _first_bytes_string(self) -> bytes:
        return self.first_bytes.tobytes()

    def select_by_keyword(self, keyword: str) -> "Lines":
        """Return the lines whose first word is `keyword`, which is excluded from their content."""
        chars = np.frombuffer(self.data, np.uint8)
        word = keyword.encode()
        if word[0] not in self._first_bytes_string:
            return Lines(self.data, self.starts[:0], self.stops[:0], word)
        (rows,) = (self.first_bytes == word[0]).nonzero()
        for offset in range(1, len(word) + 1):
            if len(rows):
                next_chars = chars[offset:].take(self.starts.take(rows))
                rows = rows[next_chars == word[offset] if offset < len(word) else next_chars <= _SPACE]
        return Lines(self.data, self.starts.take(rows), self.stops.take(rows), word)

    def get_text(self, row: int) -> str:
        """Return the content of line `row` of this selection, without its keyword or outer whitespace."""
        return self.data[self.starts[row] + len(self.keyword) : self.stops[row]].decode().strip()

    def get_texts(self) -> list[str]:
        """Return the content of every line, as `get_text` does."""
        return [self.get_text(row) for row in range(len(self))]

    def compute_line_indices(self) -> np.ndarray:
        """Return the zero-based index of each line in the whole text, (N,)."""
        return np.searchsorted(self._from_bytes(self.data).starts, self.starts)

    def raise_line_error(self, row: int, cause: str) -> NoReturn:
        """Raise a `UserError` that gives the line number and text of line `row`, followed by `cause`."""
        line_number = self.data.count(b"\n", 0, self.starts[row])
        line = self.data[self.starts[row] : self.stops[row]].decode()
        raise UserError(f"line {line_number:,} ({quote_excerpt(line)}) {cause}")

    def check_each_line(self, is_valid: np.ndarray, cause: str) -> None:
        """Raise a `UserError` with `cause` for the first line where `is_valid`, (N,), is false."""
        if not is_valid.all():
            self.raise_line_error(int(np.argmin(is_valid)), cause)

    def check_line_count(self, declared_count: int) -> None:
        """Raise a `UserError` unless there are exactly `declared_count` lines."""
        if len(self) < declared_count:
            raise UserError(
                f"the header declares {declared_count:,} rows but {len(self):,} follow; {TRUNCATION_HINT}"
            )
        if len(self) > declared_count:
            self.raise_line_error(
                declared_count, f"is beyond the {declared_count:,} rows that the header declares"
            )

    def parse_numbers(self, *, expects_integers: bool = False, separator: bytes = b"") -> "NumberRows":
        """Parse the numbers on these lines.

        Args:
            expects_integers: Whether to try the faster int64 parser before the float64 one.
            separator: A byte that separates numbers in addition to whitespace, such as OBJ's slash.

        Returns:
            The numbers of each line.

        Raises:
            UserError: A line has a word that is not a number.
        """
        block = self._join_content()
        separated_block = block.replace(separator, b" ") if separator else block
        chars = np.frombuffer(separated_block, np.uint8)
        is_whitespace = chars <= _SPACE
        delimiter_offsets = np.flatnonzero(is_whitespace[:-1] > is_whitespace[1:])
        row_bounds = np.searchsorted(delimiter_offsets, np.flatnonzero(chars == _NEWLINE))
        values = (
            _parse_numbers(separated_block, len(delimiter_offsets), np.int64) if expects_integers else None
        )
        if values is None:
            # Exporters that obey the locale write decimal commas.
            values = _parse_numbers(separated_block.replace(b",", b"."), len(delimiter_offsets), np.float64)
        if values is None:
            if len(self) == 1:
                self.raise_line_error(0, "has something else where a number belongs")
            # Bisect to find the invalid line. One of these two calls raises.
            self[: len(self) // 2].parse_numbers(expects_integers=expects_integers, separator=separator)
            return self[len(self) // 2 :].parse_numbers(
                expects_integers=expects_integers, separator=separator
            )
        return NumberRows(
            self,
            values,
            row_bounds[:-1],
            np.diff(row_bounds),
            np.frombuffer(block, np.uint8),
            delimiter_offsets,
        )

    def _join_content(self) -> bytes:
        """Return the lines as one block that starts with a newline, without keywords and comments."""
        is_discontinuous = self.starts[1:] != self.stops[:-1]
        starts = np.concatenate([self.starts[:1], self.starts[1:][is_discontinuous]]).tolist()
        stops = np.concatenate([self.stops[:-1][is_discontinuous], self.stops[-1:]]).tolist()
        block = b"".join([b"\n", *(self.data[start:stop] for start, stop in zip(starts, stops, strict=True))])
        if self.keyword:
            block = block.replace(b"\n" + self.keyword, b"\n".ljust(len(self.keyword) + 1))
        return re.sub(rb"#.*", b"", block) if b"#" in block else block


def _parse_numbers(block: bytes, expected_count: int, dtype: type) -> np.ndarray | None:
    """Parse exactly `expected_count` numbers, or return None."""
    # Older NumPy only warns at a bad word and stops there; the last 0 shows that it reached the end.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        try:
            values: np.ndarray = np.fromstring(block + b" 0", dtype, sep=" ")
        except ValueError:
            return None
    return values[:-1] if len(values) == expected_count + 1 else None


@dataclasses.dataclass(frozen=True)
class NumberRows:
    """The parsed numbers of some lines, as a ragged array.

    Attributes:
        lines: The N lines that were parsed.
        values: The numbers of all lines, concatenated, (M,).
        starts: The index in `values` of each line's first number, (N,).
        lengths: The count of numbers on each line, (N,).
        chars: The parsed text as uint8.
        delimiter_offsets: The offset in `chars` of the character before each number, (M,).
    """

    lines: Lines
    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    chars: np.ndarray
    delimiter_offsets: np.ndarray

    def get_columns(self, start: int, stop: int) -> np.ndarray:
        """Return columns `start` to `stop`, (N, stop - start). Raises `UserError` if a line is too short."""
        self.lines.check_each_line(self.lengths >= stop, f"has fewer than {stop} numbers")
        return np.column_stack([self.values[column:].take(self.starts) for column in range(start, stop)])
