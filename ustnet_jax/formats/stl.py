"""STL, binary and text. Parsed here because trimesh accepts truncated files and refuses padded ones."""

import dataclasses
import re

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, PortableShape
from ustnet_jax.formats.lines import Lines, format_rows
from ustnet_jax.formats.revision import Revision, needs_float64
from ustnet_jax.formats.source import TRUNCATION_HINT, Source, decode_text
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.shape import Shape, check_counts

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TEXT_FACET = "facet normal %r %r %r\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet"
SUPPORTED_FEATURES: frozenset[str] = frozenset()


class Stl(Document):
    """An STL file. Its shape has three vertices for each facet, since STL shares none.

    Attributes:
        facets: The (F,) records of a binary file, or None.
        solids: The (F,) name of each facet's solid in a text file, or None.
    """

    facets: np.ndarray | None = None
    solids: np.ndarray | None = None

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        # Binary files may also start with "solid", so only the next keyword identifies a text file.
        prefix = source.data[:2048].replace(b"\0", b"")
        objects = None
        if re.search(rb"(?i)[\r\n]\s*(facet\s+normal|outer\s+loop|endsolid)", prefix):
            vertices, names, solid_indices = _read_text(source.data)
            self.solids = np.array(["", *names], object)[solid_indices]
            objects = self.solids.copy() if len(set(names)) > 1 else None
        else:
            self.facets = _read_binary(source.data)
            vertices = self.facets["corners"].reshape(-1, 3)
        self.shape = Shape(vertices, np.arange(len(vertices)).reshape(-1, 3), face_objects=objects)

    def list_unconvertible_data(self) -> list[str]:
        has_attributes = self.facets is not None and self.facets["attribute"].any()
        return ["facet attributes"] if has_attributes else []


def _read_binary(data: bytes) -> np.ndarray:
    facet_count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    stored_count, trailing_bytes = divmod(len(data) - _HEADER_BYTES, _FACET.itemsize)
    if not facet_count and not trailing_bytes:  # A writer that streams cannot go back to fill in the count.
        facet_count = max(stored_count, 0)
    end = _HEADER_BYTES + facet_count * _FACET.itemsize
    if len(data) < end or len(data[end:].rstrip(b"\0\x1a \r\n")) >= _FACET.itemsize:
        raise UserError(
            f"{len(data):,} bytes do not match the {facet_count:,} facets declared; {TRUNCATION_HINT}"
        )
    check_counts(3 * facet_count)
    return np.frombuffer(data, _FACET, facet_count, _HEADER_BYTES)


def _read_text(data: bytes) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the (3 F, 3) vertices, the solids' names, and each facet's one-based solid index, or 0."""
    original_lines = Lines.from_text(decode_text(data))
    lines = dataclasses.replace(original_lines, data=original_lines.data.lower())
    if not len(lines) or not lines.get_text(-1).replace(" ", "").startswith("endsolid"):
        raise UserError(f"the last line is not `endsolid`; {TRUNCATION_HINT}")
    facets = lines.select_by_keyword("facet")
    corners = lines.select_by_keyword("vertex")
    solids = lines.select_by_keyword("solid")
    bounds = np.append(np.searchsorted(corners.starts, facets.starts), len(corners))
    facets.check_each_line(np.diff(bounds) == 3, "opens a facet that does not have three vertices")
    if bounds[0]:
        corners.raise_line_error(0, "is outside any facet")
    names = dataclasses.replace(solids, data=original_lines.data).get_texts()
    return corners.parse_numbers().get_columns(0, 3), names, np.searchsorted(solids.starts, facets.starts)


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new binary STL file, or a text one if float32 would distort the shape."""
    shape = portable.shape
    if needs_float64(shape.vertices):
        return _encode_text(shape, np.full(len(shape.faces), "shape", object))
    return _encode_binary(bytes(_HEADER_BYTES - 4), _build_facets(shape))


def patch_document(document: Stl, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied.

    New facets join their host's solid, since many programs read only one solid.

    Raises:
        CannotPatchError: The file is binary, and float32 would distort the new shape.
    """
    if document.facets is None:
        return _encode_text(revision.after, np.asarray(document.solids)[revision.hosts])
    revision.check_precision(_FACET["corners"].base)
    facets = _build_facets(revision.after)
    source_facets = document.facets[revision.donors]
    facets["attribute"] = source_facets["attribute"]
    is_unchanged = (facets["corners"] == source_facets["corners"]).all(axis=(1, 2))
    facets[is_unchanged] = source_facets[is_unchanged]
    return _encode_binary(document.source.data[: _HEADER_BYTES - 4], facets)


def _build_facets(shape: Shape) -> np.ndarray:
    facets = np.zeros(len(shape.faces), _FACET)
    corners = shape.vertices[shape.faces]
    facets["normal"] = normalize_vectors(compute_face_normals(corners))
    facets["corners"] = corners
    return facets


def _encode_binary(header: bytes, facets: np.ndarray) -> bytes:
    return header + len(facets).to_bytes(4, "little") + facets.tobytes()


def _encode_text(shape: Shape, solids: np.ndarray) -> bytes:
    blocks = []
    for name in dict.fromkeys(solids):
        corners = shape.vertices[shape.faces[solids == name]]
        body = format_rows(
            _TEXT_FACET, normalize_vectors(compute_face_normals(corners)), corners.reshape(-1, 9)
        )
        blocks += [f"solid {name}\n".encode(), body, f"endsolid {name}\n".encode()]
    return b"".join(blocks)
