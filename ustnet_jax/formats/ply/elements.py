"""The PLY container: a header, then elements whose records hold scalars and lists."""

import dataclasses
import functools
import re
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.lines import Lines, concatenate_ranges, format_polygons
from ustnet_jax.formats.source import TRUNCATION_HINT, decode_text, quote_excerpt
from ustnet_jax.geometry.shape import check_counts

TYPE_CODES = {
    **{"char": "i1", "short": "i2", "int": "i4", "uchar": "u1", "ushort": "u2", "uint": "u4"},
    **{f"{name}{8 * size}": f"{name[0]}{size}" for name in ("int", "uint") for size in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"},
}
INDEX_NAMES = ("vertex_indices", "vertex_index")
_MAX_HEADER_BYTES = 2**20
_END_HEADER = r"(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)"


@dataclasses.dataclass(frozen=True)
class Property:
    """The type of a PLY property. `length_dtype` is the type of a list's length, and None for a scalar."""

    dtype: np.dtype
    length_dtype: np.dtype | None = None


# Maps a dtype to an array that holds the value at every offset of the body, and to one value's size in
# offsets. An offset counts bytes in a binary file, and numbers in a text file.
_ViewGetter = Callable[[np.dtype], tuple[np.ndarray, int]]


class Column(NamedTuple):
    """One property of N records.

    Attributes:
        values: (N,) scalars, or all the lists concatenated.
        lengths: (N,) list lengths, or None for a scalar property.
    """

    values: np.ndarray
    lengths: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Column":
        """Return the records at the indices `rows`."""
        if self.lengths is None:
            return Column(self.values[rows])
        starts = np.cumsum(self.lengths) - self.lengths
        return Column(self.values[concatenate_ranges(starts[rows], self.lengths[rows])], self.lengths[rows])

    def concatenate(self, other: "Column") -> "Column":
        """Return these records followed by those of `other`."""
        lengths = None if self.lengths is None else np.r_[self.lengths, np.asarray(other.lengths)]
        return Column(np.r_[self.values, other.values], lengths)


@dataclasses.dataclass
class Element:
    """A PLY element, such as `vertex`. Values are gathered lazily, so unused properties cost little."""

    name: str
    count: int
    properties: dict[str, Property] = dataclasses.field(default_factory=dict)
    computed_columns: dict[str, Column] = dataclasses.field(default_factory=dict)  # Not stored in the file.
    # For each property: its record offsets, a shift to add to them, and its lengths if it is a list.
    _locations: dict[str, tuple[np.ndarray, int, np.ndarray | None]] = dataclasses.field(default_factory=dict)
    _views: dict[str, tuple[np.ndarray, int]] = dataclasses.field(default_factory=dict)

    def locate_properties(self, get_view: _ViewGetter, starts: np.ndarray) -> np.ndarray:
        """Record the offset of each property in each record.

        Args:
            get_view: Gives access to the body's values of a dtype.
            starts: The offset of each record, (N,).

        Returns:
            The offset after each record, (N,).
        """
        offsets = starts
        shift = 0
        for name, ply_property in self.properties.items():
            self._views[name] = get_view(ply_property.dtype)
            _, step = self._views[name]
            if ply_property.length_dtype is None:
                self._locations[name] = (offsets, shift, None)
                shift += step
                continue
            values, length_step = get_view(ply_property.length_dtype)
            # A corrupt record may point outside the body. Callers detect it from the end offset.
            lengths = values[np.minimum(offsets + shift, len(values) - 1)]
            if lengths.dtype != np.uint8:
                lengths = np.where((lengths >= 0) & (lengths < 2**31), lengths, np.int64(2**31))
            lengths = lengths.astype(np.int64, copy=False)
            shift += length_step
            self._locations[name] = (offsets, shift, lengths)
            offsets = offsets + step * lengths
        return offsets + shift

    def has_scalars(self, names: Sequence[str]) -> bool:
        """Return whether all of `names` are scalar properties of this element."""
        return all(name in self.properties and self.properties[name].length_dtype is None for name in names)

    def read_scalars(self, names: Sequence[str]) -> np.ndarray | None:
        """Return the scalar properties `names` as an (N, len(names)) array, or None if one is missing."""
        return (
            np.column_stack([self.read_column(name).values for name in names])
            if self.has_scalars(names)
            else None
        )

    def read_lists(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a list property's concatenated values and (N,) lengths, or None if it is missing."""
        if name not in self.properties or self.has_scalars([name]):
            return None
        values, lengths = self.read_column(name)
        return values, np.asarray(lengths)

    def read_column(self, name: str) -> Column:
        """Return the values of the property `name`."""
        if name in self.computed_columns:
            return self.computed_columns[name]
        offsets, shift, lengths = self._locations[name]
        values, step = self._views[name]
        if lengths is None:
            return Column(values[shift:][offsets])
        return Column(values[concatenate_ranges(offsets + shift, lengths, step)], lengths)


def read_elements(data: bytes) -> tuple[str, int | None, dict[str, Element]]:
    """Parse a PLY file's header, and locate its records.

    Args:
        data: The file's bytes.

    Returns:
        The header's text, the byte offset of the body or None for a text file, and the non-empty elements
        by name.

    Raises:
        UserError: The header is invalid, or the body does not match it.
    """
    end = re.search(_END_HEADER.encode(), data[:_MAX_HEADER_BYTES])
    binary_format = end and re.search(rb"format\s+binary_(little|big)_endian", data[: end.start()])
    text = decode_text(data[: end.end()] if end and binary_format else data)
    if text.lstrip()[:3].lower() != "ply":
        raise UserError("it does not begin with `ply`, so this is not a PLY file")
    text_end = re.search(_END_HEADER, text[:_MAX_HEADER_BYTES])
    if text_end is None:
        raise UserError(f"the header has no `end_header`; {TRUNCATION_HINT}")
    header = text[: text_end.end()]
    elements = _parse_header(header, ">" if binary_format and binary_format[1] == b"big" else "<")
    if end and binary_format:
        _locate_binary(elements, data, end.end())
    elif re.search(r"format\s+ascii", header):
        _locate_text(elements, Lines.from_text(text)[len(Lines.from_text(header)) :])
    else:
        raise UserError("the header's format is not ascii, binary_little_endian or binary_big_endian")
    return (
        header,
        end.end() if end and binary_format else None,
        {element.name: element for element in elements},
    )


def _parse_header(header: str, byte_order: str) -> list[Element]:
    elements: list[Element] = []
    for line in header.lower().split("\n"):
        match line.split():
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                check_counts(**{"vertex_count" if name == "vertex" else "face_count": int(count)})
                elements.append(Element(name, int(count)))
                continue
            case ["property", "list", length_type_name, type_name, name] if {
                length_type_name,
                type_name,
            } <= TYPE_CODES.keys() and elements:
                ply_property = Property(
                    np.dtype(byte_order + TYPE_CODES[type_name]),
                    np.dtype(byte_order + TYPE_CODES[length_type_name]),
                )
            case ["property", type_name, name, *_] if type_name in TYPE_CODES and elements:
                ply_property = Property(np.dtype(byte_order + TYPE_CODES[type_name]))
            case ["element" | "property", *_]:
                raise UserError(f"the header line {quote_excerpt(line)} is not valid PLY")
            case _:
                continue
        properties = elements[-1].properties
        # A repeated name, such as PCL's padding "_", still occupies bytes in the record.
        properties[f"{name} {len(properties)}" if name in properties else name] = ply_property
    return [element for element in elements if element.count and element.properties]


def _locate_text(elements: list[Element], lines: Lines) -> None:
    lines.check_line_count(sum(element.count for element in elements))
    for element in elements:
        expects_integers = all(ply_property.dtype.kind != "f" for ply_property in element.properties.values())
        rows = lines[: element.count].parse_numbers(expects_integers=expects_integers)
        lines = lines[element.count :]
        rows.lines.check_each_line(rows.lengths > 0, "has no numbers")
        ends = element.locate_properties(functools.partial(_get_text_view, rows.values), rows.starts)
        rows.lines.check_each_line(
            ends == rows.starts + rows.lengths, f"does not match the header's {element.name}"
        )


def _get_text_view(values: np.ndarray, _: np.dtype) -> tuple[np.ndarray, int]:
    return values, 1


def _locate_binary(elements: list[Element], data: bytes, start: int) -> None:
    @functools.cache
    def get_view(dtype: np.dtype) -> tuple[np.ndarray, int]:
        return np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,)), dtype.itemsize

    for element in elements:
        truncation_error = UserError(
            f"the data ends within the {element.count:,} {element.name} records; {TRUNCATION_HINT}"
        )
        record_size = int(element.locate_properties(get_view, np.array([start]))[0]) - start
        # Fast path: nearly always, every record has the size of the first, so no sequential scan is needed.
        if start + record_size * element.count <= len(data):
            starts = start + record_size * np.arange(element.count)
            if (element.locate_properties(get_view, starts) == starts + record_size).all():
                start += record_size * element.count
                continue
        try:
            start = int(element.locate_properties(get_view, _scan_record_offsets(element, data, start))[-1])
        except (struct.error, OverflowError):
            raise truncation_error from None
        if start > len(data):
            raise truncation_error
    if data[start:].strip(b"\0\r\n \t"):
        raise UserError(
            f"{len(data) - start:,} bytes follow the data that the header declares; export it again"
        )


def _scan_record_offsets(element: Element, data: bytes, offset: int) -> np.ndarray:
    """Return the byte offset of each record by a sequential scan. Raises `struct.error` on truncation."""
    lists = []
    scalar_bytes = 0
    for ply_property in element.properties.values():
        if ply_property.length_dtype is None:
            scalar_bytes += ply_property.dtype.itemsize
            continue
        code = {1: "B", 2: "H", 4: "I", 8: "Q"}[ply_property.length_dtype.itemsize]
        length_struct = struct.Struct(
            f"{ply_property.length_dtype.str[0].replace('|', '<')}{scalar_bytes}x{code}"
        )
        lists.append((length_struct.unpack_from, length_struct.size, ply_property.dtype.itemsize))
        scalar_bytes = 0
    if offset + element.count * (scalar_bytes + sum(size for _, size, _ in lists)) > len(data):
        raise struct.error
    starts = np.empty(element.count, np.int64)
    for record in range(element.count):
        starts[record] = offset
        for unpack, size, step in lists:
            offset += size + step * unpack(data, offset)[0]
        offset += scalar_bytes
    return starts


def encode_records(properties: dict[str, Property], columns: dict[str, Column], is_binary: bool) -> bytes:
    """Encode an element's records. Each field is converted for all records at once, and then interleaved.

    Args:
        properties: The properties, in file order.
        columns: The values of each property.
        is_binary: Whether to write binary records instead of text lines.

    Returns:
        The element's part of the file's body.
    """
    fields: list[tuple[np.ndarray, np.ndarray]] = []  # Values, and how many of them each record has.
    for name, ply_property in properties.items():
        values, lengths = columns[name]
        if ply_property.dtype.kind != "f" and values.dtype.kind == "f":
            values = np.rint(values)
        if lengths is not None:
            fields.append((lengths.astype(ply_property.length_dtype), np.ones(len(lengths), np.int64)))
        if is_binary:
            values = values.astype(ply_property.dtype)
        else:  # Text keeps its digits, whatever precision its header declares.
            values = values.astype(float if ply_property.dtype.kind == "f" else np.int64)
        fields.append((values, np.ones(len(values), np.int64) if lengths is None else lengths))
    if is_binary:
        fields = [(values.view(np.uint8), counts * values.itemsize) for values, counts in fields]
    record_count = len(fields[0][1])
    sizes = sum(counts for _, counts in fields)
    cells = np.empty(np.sum(sizes), np.uint8 if is_binary else object)
    offsets = np.cumsum(sizes) - sizes
    has_fixed_size = record_count and all((counts == counts[0]).all() for _, counts in fields)
    for values, counts in fields:
        if has_fixed_size:  # Slicing avoids an index array with an entry for every byte.
            cells.reshape(record_count, -1)[:, offsets[0] : offsets[0] + counts[0]] = values.reshape(
                record_count, -1
            )
        else:
            cells[concatenate_ranges(offsets, counts)] = values
        offsets += counts
    if is_binary:
        return cells.tobytes()
    return "".join(f"{line[1:]}\n" for line in format_polygons("", " %r", cells, np.asarray(sizes))).encode()
