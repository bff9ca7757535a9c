"""NumPy arrays of points."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.document import Document, PortableShape
from ustnet_jax.formats.revision import CannotPatchError, Revision
from ustnet_jax.formats.source import TRUNCATION_HINT, Source
from ustnet_jax.formats.tables import find_normal_columns, patch_vertices
from ustnet_jax.geometry.shape import Shape, check_counts

# Room for normals, colours and labels. A wider table is an image or a grid.
MAX_CHANNELS = 16
SUPPORTED_FEATURES: frozenset[str] = frozenset()


class Npy(Document):
    """A .npy file of points.

    Attributes:
        stored: The array as it is in the file.
        table: (V, K) view with a row for each point, whose first three columns are x, y and z.
        channels_first: Whether the file stores the transpose of `table`.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.stored = _parse_array(source.data)
        array = self.stored.squeeze()
        if array.ndim == 1 and {"x", "y", "z"} <= set(array.dtype.names or ()):
            array = np.column_stack([array[axis] for axis in "xyz"])
        if array.dtype.kind not in "fiu":
            raise UserError(
                f"the array holds {array.dtype}, not coordinates; save an (N, 3) array of numbers"
            )
        if array.ndim != 2 or not 3 <= min(array.shape) <= MAX_CHANNELS:
            raise UserError(f"the array has shape {array.shape}; save one shape per file, as (N, 3) points")
        row_count, column_count = array.shape
        self.channels_first = column_count > MAX_CHANNELS or (row_count == 3 and column_count != 3)
        self.table = array.T if self.channels_first else array
        check_counts(len(self.table))
        self.shape = Shape(np.array(self.table[:, :3], np.float64, order="C"))

    def read_normals(self) -> np.ndarray | None:
        return self.table[:, columns] if (columns := find_normal_columns(self.table)) else None

    def list_unconvertible_data(self) -> list[str]:
        width = len(self.stored.dtype.names or self.table.T)
        return ["further channels"] if width > 3 + len(find_normal_columns(self.table)) else []


def _parse_array(data: bytes) -> np.ndarray:
    """Return the array as a view of `data`, so that nothing is allocated or unpickled."""
    if not data.startswith(npy.MAGIC_PREFIX):
        raise UserError("this is not a .npy file; write it with numpy.save")
    try:
        file = io.BytesIO(data)
        major_version, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        array_shape, is_fortran_order, dtype = read_header(file)
        if not dtype.hasobject:
            values = np.frombuffer(data, dtype, math.prod(array_shape), file.tell())
            return values.reshape(array_shape, order="F" if is_fortran_order else "C")
    except (ValueError, TypeError, ArithmeticError, SyntaxError, tokenize.TokenError):
        raise UserError(f"the header is damaged or does not match the data; {TRUNCATION_HINT}") from None
    raise UserError("it holds pickled objects, which are never loaded; save a plain array")


def _encode_array(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def encode_shape(portable: PortableShape, destination: Destination) -> bytes:
    """Return a new .npy file with the shape's (V, 3) vertices."""
    return _encode_array(portable.shape.vertices)


def patch_document(document: Npy, revision: Revision, destination: Destination) -> bytes:
    """Return the file with `revision` applied, in its original array layout.

    A plain array becomes float64 if its dtype would round the new coordinates.

    Raises:
        CannotPatchError: The coordinate fields of a structured array cannot represent the new vertices.
    """
    stored_array = document.stored
    if stored_array.dtype.names:
        if stored_array.dtype["x"].kind != "f":
            raise CannotPatchError("the file's coordinates are whole numbers")
        revision.check_precision(stored_array.dtype["x"])
        fields = {name: stored_array.squeeze()[name] for name in stored_array.dtype.names}
        normal_names = [name for name in ("nx", "ny", "nz") if {"nx", "ny", "nz"} <= fields.keys()]
        fields, rows = patch_vertices(revision, fields, "xyz", normal_names)
        array = stored_array.squeeze()[rows.source_rows]
        for name, values in fields.items():
            array[name] = values
    else:
        columns = dict(enumerate(document.table.T))
        columns, _ = patch_vertices(revision, columns, range(3), find_normal_columns(document.table))
        array = np.column_stack(list(columns.values()))
        if np.array_equal(array[:, :3].astype(stored_array.dtype), array[:, :3]):
            array = array.astype(stored_array.dtype)
        array = array.T if document.channels_first else array
    return _encode_array(
        np.expand_dims(array, [axis for axis, length in enumerate(stored_array.shape) if length == 1])
    )
