"""Reading the arrays in SMAL-style model pickles, without chumpy and without running anything.

Even NumPy's own constructors are unsafe on a hostile file. So every allowed name becomes an inert record
of its arguments and state, and the arrays are then built from those records' bytes.
"""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ustnet_jax.errors import UserError

# Each allowed name, with a pattern for the modules that have held it over the years.
ALLOWED_NAMES = {
    "_reconstruct": r"numpy\._?core\.multiarray",
    "scalar": r"numpy\._?core\.multiarray",
    "_frombuffer": r"numpy\._?core\.numeric",
    "ndarray": "numpy",
    "dtype": "numpy",
    "csc_matrix": r"scipy\.sparse\._?csc",
    "csr_matrix": r"scipy\.sparse\._?csr",
    "Ch": r"chumpy\.ch",
    "_reconstructor": "copy_?reg",
    "object": "__builtin__|builtins",
    "set": "__builtin__|builtins",
    "encode": "_codecs",
}


class _Record:
    """An inert substitute for a pickled object, which only stores its arguments and state."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Record]:
        if name not in ALLOWED_NAMES or not re.fullmatch(ALLOWED_NAMES[name], module):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is no array or sparse matrix")
        return type(name, (_Record,), {"name": name})


def read_model_arrays(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Read the entries `keys` of the dictionary pickled at `path`, as dense numeric arrays.

    Raises:
        UserError: The file is corrupt, lacks a key, or refers to a name that is not in ALLOWED_NAMES.
    """
    with path.open("rb") as file:
        try:
            entries = _Unpickler(file, encoding="latin1").load()
            if missing_keys := [key for key in keys if key not in entries]:
                raise ValueError(f"it has no {missing_keys[0]}")
            return {key: _decode_entry(entries[key]) for key in keys}
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise UserError(f"{path}: not a model file ({error}); download it again") from error


def _decode_entry(entry: Any) -> np.ndarray:
    return (
        np.stack([_decode_array(item) for item in entry])
        if isinstance(entry, list | tuple)
        else _decode_array(entry)
    )


def _decode_array(record: Any) -> np.ndarray:
    if not isinstance(record, _Record):
        raise ValueError(f"it has a {type(record).__name__} where an array belongs")
    # Protocols 0 and 1 make an instance through a function that takes its class.
    match record.arguments[0].name if record.name == "_reconstructor" else record.name:
        case "_reconstruct":
            shape, dtype, is_fortran, data = record.state[-4:]
            return _decode_buffer(data, dtype, shape, "F" if is_fortran else "C")
        case "_frombuffer":
            return _decode_buffer(*record.arguments)
        case "Ch":
            return _decode_array(record.state["x"])
        case "csr_matrix":
            return _decode_sparse_matrix(record.state, record.state["_shape"])
        case "csc_matrix":
            return _decode_sparse_matrix(record.state, record.state["_shape"][::-1]).T
        case other:
            raise ValueError(f"it has a {other} where an array belongs")


def _decode_buffer(data: Any, dtype: _Record, shape: tuple[int, ...], order: Any) -> np.ndarray:
    type_code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|=][biuf][1248]", type_code):
        raise ValueError(f"it has an array of {type_code}, not of numbers")
    if isinstance(data, _Record):  # Python 3 spells bytes as encode(text, "latin1") in the old protocols.
        data = data.arguments[0]
    raw_bytes = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw_bytes, type_code).reshape(shape, order=order)


def _decode_sparse_matrix(compressed_rows: dict[str, Any], shape: tuple[int, int]) -> np.ndarray:
    """Expand the state of a compressed sparse row matrix."""
    values, columns, starts = (_decode_array(compressed_rows[key]) for key in ("data", "indices", "indptr"))
    dense_matrix = np.zeros(shape)
    np.add.at(
        dense_matrix, (np.searchsorted(starts, np.arange(len(values)), side="right") - 1, columns), values
    )
    return dense_matrix
