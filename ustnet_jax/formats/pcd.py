"""The Point Cloud Library's PCD: ascii, binary and binary_compressed.

trimesh has no reader for it. The header is parsed here so that its counts are checked against the
data before anything is allocated or decompressed.
"""

import re

import lzf
import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.document import Document
from ustnet_jax.formats.lines import Lines
from ustnet_jax.formats.source import TRUNCATION_HINT, Source, check_size, decode_text, quote_excerpt
from ustnet_jax.geometry.shape import Shape, check_counts, convert_to_rgba

_DATA_LINE = r"(?im)^[ \t]*DATA[ \t]+(%s)[ \t]*\r?$\n?"
# LZF's longest back-reference spends 3 bytes on 264.
_MAX_LZF_RATIO = 88

_Fields = list[tuple[str, np.dtype]]
_NORMAL_NAMES = ("normal_x", "normal_y", "normal_z")


class Pcd(Document):
    """A PCD file. It can be read, but not written or patched."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._fields = _read_fields(source.data)
        packed_colors = self._fields.get("rgb", self._fields.get("rgba")) if source.looks else None
        vertices = np.column_stack([self._fields[axis] for axis in "xyz"])
        self.shape = Shape(vertices, colors=None if packed_colors is None else _unpack_colors(packed_colors))

    def read_normals(self) -> np.ndarray | None:
        if not self._fields.keys() >= set(_NORMAL_NAMES):
            return None
        return np.nan_to_num(np.column_stack([self._fields[name] for name in _NORMAL_NAMES]))

    def list_unconvertible_data(self) -> list[str]:
        known_names = (*"xyz_", "rgb", "rgba", *_NORMAL_NAMES)
        return [f"field {quote_excerpt(name)}" for name in self._fields if name not in known_names]


def _read_fields(data: bytes) -> dict[str, np.ndarray]:
    """Return the first component of each field by name, as (V,) arrays."""
    if binary_marker := re.search((_DATA_LINE % "binary|binary_compressed").encode(), data[: 2**16]):
        fields, point_count = _parse_header(decode_text(data[: binary_marker.start()]))
        read_body = _read_binary_body if binary_marker[1].lower() == b"binary" else _read_compressed_body
        columns = read_body(data[binary_marker.end() :], fields, point_count)
    else:
        text = decode_text(data)
        marker = re.search(_DATA_LINE % "ascii", text)
        if marker is None:
            raise UserError("the header has no DATA line that says ascii, binary or binary_compressed")
        fields, point_count = _parse_header(text[: marker.start()])
        lines = Lines.from_text(text)
        columns = _read_ascii_body(lines[len(Lines.from_text(text[: marker.end()])) :], fields, point_count)
    return {name: column[:, 0] for (name, _), column in zip(fields, columns, strict=True)}


def _parse_header(text: str) -> tuple[_Fields, int]:
    """Return the name and dtype of each field, and the point count."""
    header = {words[0]: words[1:] for line in text.lower().split("\n") if (words := line.split())}
    try:
        names = header.get("fields") or header["columns"]
        default_counts = ["1"] * len(names)
        layout = zip(names, header["type"], header["size"], header.get("count", default_counts), strict=True)
        fields = [(name, np.dtype((f"<{kind}{size}", (int(width),)))) for name, kind, size, width in layout]
        point_count = int(header["points"][0]) if "points" in header else None
        if point_count is None:
            point_count = int(header["width"][0]) * int(header.get("height", default_counts)[0])
        if point_count < 0 or any(dtype.base.kind not in "fiu" or not dtype.itemsize for _, dtype in fields):
            raise ValueError
    except (LookupError, TypeError, ValueError, SyntaxError):
        raise UserError("the header's FIELDS, SIZE, TYPE, COUNT or POINTS are missing or damaged") from None
    if not {"x", "y", "z"} <= set(names):
        raise UserError("the header's FIELDS do not include x, y and z")
    check_counts(point_count)
    if not point_count:
        raise UserError("the header declares no points")
    return fields, point_count


def _read_ascii_body(lines: Lines, fields: _Fields, point_count: int) -> list[np.ndarray]:
    lines.check_line_count(point_count)
    rows = lines.parse_numbers()
    bounds = np.cumsum([dtype.shape[0] for _, dtype in fields])
    lines.check_each_line(
        rows.lengths == bounds[-1], f"does not have the {bounds[-1]} numbers that FIELDS declares"
    )
    return np.split(rows.values.reshape(point_count, -1), bounds[:-1], axis=1)


def _read_binary_body(body: bytes, fields: _Fields, point_count: int) -> list[np.ndarray]:
    """Read `binary` data, which stores all the fields of one point together."""
    bounds = np.cumsum([dtype.itemsize for _, dtype in fields])
    size = point_count * int(bounds[-1])
    # PCL pads its files with zeros.
    if len(body) < size or body[size:].strip(b"\0\r\n"):
        raise UserError(f"the data does not match the {point_count:,} points declared; {TRUNCATION_HINT}")
    blocks = np.split(np.frombuffer(body, np.uint8, size).reshape(point_count, -1), bounds[:-1], axis=1)
    return [block.view(dtype.base) for block, (_, dtype) in zip(blocks, fields, strict=True)]


def _read_compressed_body(body: bytes, fields: _Fields, point_count: int) -> list[np.ndarray]:
    """Read `binary_compressed` data, which is LZF and stores each field of all points together."""
    compressed_size = int.from_bytes(body[:4], "little")
    size = int.from_bytes(body[4:8], "little")
    compressed_bytes = body[8 : 8 + compressed_size]
    check_size(size)
    damage_error = UserError(
        f"the compressed data does not hold the {point_count:,} points declared; {TRUNCATION_HINT}"
    )
    if size != point_count * sum(dtype.itemsize for _, dtype in fields) or size > _MAX_LZF_RATIO * len(
        compressed_bytes
    ):
        raise damage_error
    try:
        raw_bytes = lzf.decompress(compressed_bytes, size)
    except ValueError:
        raise damage_error from None
    if raw_bytes is None or len(raw_bytes) != size:
        raise damage_error
    starts = point_count * np.cumsum([0] + [dtype.itemsize for _, dtype in fields[:-1]])
    return [
        np.frombuffer(raw_bytes, dtype, point_count, offset)
        for (_, dtype), offset in zip(fields, starts, strict=True)
    ]


def _unpack_colors(packed_colors: np.ndarray) -> np.ndarray | None:
    """Return (V, 4) RGBA from PCL's 32-bit BGRA words, which a text file writes as integers or as float32."""
    if packed_colors.dtype == np.float64:
        is_integer = (
            (packed_colors == np.floor(packed_colors)) & (packed_colors >= 0) & (packed_colors < 2**32)
        )
        packed_colors = packed_colors.astype("<u4" if is_integer.all() else "<f4")
    if packed_colors.itemsize != 4:
        return None
    return convert_to_rgba(
        np.ascontiguousarray(packed_colors).view(np.uint8).reshape(-1, 4)[:, 2::-1], max_value=255
    )
