"""The JSON file in which the viewer saves corrections, and its validation."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.editing.edit import Corrections, Mark
from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.geometry.frames import build_upright_rotation, parse_direction
from ustnet_jax.geometry.shape import MAX_COORDINATE, Shape

FORMAT_VERSION = 1
MAX_FILE_BYTES = 16 << 20
MAX_FACTOR = 100.0  # of `height` and `thickness`

# Converts a JSON value, given its path in the file for error messages.
type _Parser = Callable[[Any, str], Any]


class SavedCorrections(NamedTuple):
    """The corrections of one shape for one target.

    Attributes:
        file: The shape's file name, without its directory.
        corrections: The user's choices.
        to: The target domain, or None if `like` is given.
        like: The file name of the reference shape, or None if `to` is given.
        digest: The `compute_geometry_digest` of the shape, or None for any shape with that file name.
    """

    file: str
    corrections: Corrections
    to: str | None = None
    like: str | None = None
    digest: str | None = None

    def matches_geometry(self, shape: Shape) -> bool:
        """Whether `shape` has the vertices and faces that the corrections were made on."""
        return self.digest is None or self.digest == compute_geometry_digest(shape)


def compute_geometry_digest(shape: Shape) -> str:
    """Return 16 hexadecimal digits of the SHA-256 hash of the shape's faces and float32 vertices."""
    # Adding 0.0 turns -0.0 into 0.0.
    data = (shape.vertices.astype("<f4") + 0.0).tobytes() + shape.faces.astype("<i8").tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


def encode_corrections(entries: Sequence[SavedCorrections]) -> bytes:
    """Return the file that `read_corrections` reads. Fields with their default values are left out."""
    records = []
    for entry in entries:
        fields = _drop_defaults(vars(entry.corrections), vars(Corrections()))
        for name in fields.keys() & {"keep", "remove"}:
            fields[name] = [_drop_defaults(mark._asdict(), Mark._field_defaults) for mark in fields[name]]
        records.append(_drop_defaults(entry._asdict(), entry._field_defaults) | {"corrections": fields})
    document = {"version": FORMAT_VERSION, "shapes": records}
    return json.dumps(document, indent=2, default=lambda array: array.tolist()).encode() + b"\n"


def _drop_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if key not in defaults or isinstance(value, np.ndarray) or value != defaults[key]
    }


def read_corrections(path: str | os.PathLike[str]) -> list[SavedCorrections]:
    """Read a file that the viewer's "Save corrections" wrote.

    Returns:
        An entry for each corrected shape and target. Pass its `corrections` to `edit` or `translate`.

    Raises:
        UserError: The file is unreadable or invalid. The message names the first invalid value.
    """
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return _parse_document(json.loads(content))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not valid JSON ({error})") from None


def _parse_document(document: Any) -> list[SavedCorrections]:
    if not isinstance(document, dict) or "version" not in document:
        raise UserError('is not a corrections file, which is an object with "version" and "shapes"')
    if _parse_integer(document["version"], "version") != FORMAT_VERSION:
        raise UserError(f"has version {document['version']}, and this release reads version {FORMAT_VERSION}")
    parsers = {"version": _parse_integer, "shapes": _create_list_parser(_parse_entry)}
    entries = list(_parse_object(document, "", parsers, required=["shapes"])["shapes"])
    keys = set()
    for index, entry in enumerate(entries):
        key = (entry.file, entry.to, entry.like, entry.digest)
        if key in keys:
            raise UserError(f"shapes[{index}] repeats the shape {entry.file} and its target")
        keys.add(key)
    return entries


def _parse_entry(value: Any, path: str) -> SavedCorrections:
    parsers: dict[str, _Parser] = {"file": _parse_text, "corrections": _parse_corrections}
    parsers |= dict.fromkeys(("to", "like", "digest"), _allow_null(_parse_text))
    entry = SavedCorrections(**_parse_object(value, path, parsers, required=["file", "corrections"]))
    if (entry.to is None) == (entry.like is None):
        raise UserError(f'{path} must have either "to" or "like"')
    return entry


def _parse_corrections(value: Any, path: str) -> Corrections:
    parsers = {
        "keep": _create_list_parser(_parse_mark),
        "remove": _create_list_parser(_parse_mark),
        "donor": _allow_null(_parse_text),
        "height": _parse_factor,
        "thickness": _parse_factor,
        "shift": _create_list_parser(_parse_fraction, length=3),
        "material": _allow_null(_parse_integer),
        "insist": _parse_boolean,
        "cut": _allow_null(_parse_integer),
        "excluded_donors": _create_list_parser(_parse_text),
        "max_triangles": _allow_null(_parse_integer),
        "remove_names": _create_list_parser(_parse_text),
        "up": _allow_null(_parse_direction),
        "front": _allow_null(_parse_direction),
    }
    assert parsers.keys() == {field.name for field in dataclasses.fields(Corrections)}
    fields = _parse_object(value, path, parsers)
    try:
        corrections = Corrections(**fields)
        if corrections.up is not None:
            build_upright_rotation(corrections.up, corrections.front)
        elif corrections.front is not None:
            parse_direction(corrections.front, "front")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return corrections


def _parse_mark(value: Any, path: str) -> Mark:
    parsers = {
        "point": _create_list_parser(_parse_number, length=3),
        "radius": _allow_null(_parse_radius),
        "planes": _create_list_parser(_parse_plane),
        "priority": _parse_integer,
        "whole_component": _parse_boolean,
    }
    return Mark(**_parse_object(value, path, parsers, required=["point"]))


def _parse_object(
    value: Any, path: str, parsers: Mapping[str, _Parser], required: Sequence[str] = ()
) -> dict[str, Any]:
    _require_valid(isinstance(value, dict), value, path, "an object")
    for key in value:
        if key not in parsers:
            raise UserError(
                f'{path or "the file"} has the unknown key "{key}"; {format_suggestion(key, parsers)}'
            )
    for key in required:
        if key not in value:
            raise UserError(f'{path or "the file"} lacks the key "{key}"')
    return {key: parsers[key](item, f"{path}.{key}".lstrip(".")) for key, item in value.items()}


def _create_list_parser(parse_item: _Parser, length: int | None = None) -> _Parser:
    def parse_list(value: Any, path: str) -> tuple:
        expected = "a list" if length is None else f"a list of {length} numbers"
        _require_valid(isinstance(value, list) and length in (None, len(value)), value, path, expected)
        return tuple(parse_item(item, f"{path}[{index}]") for index, item in enumerate(value))

    return parse_list


def _allow_null(parse_value: _Parser) -> _Parser:
    return lambda value, path: None if value is None else parse_value(value, path)


def _parse_text(value: Any, path: str) -> str:
    return _require_valid(isinstance(value, str), value, path, "a string")


def _parse_boolean(value: Any, path: str) -> bool:
    return _require_valid(isinstance(value, bool), value, path, "true or false")


def _parse_integer(value: Any, path: str) -> int:
    return _require_valid(type(value) is int and abs(value) < 1 << 31, value, path, "an integer")


def _parse_number(value: Any, path: str) -> float:
    is_valid = type(value) in (int, float) and abs(value) < MAX_COORDINATE
    return float(_require_valid(is_valid, value, path, "a finite number"))


def _parse_radius(value: Any, path: str) -> float:
    return float(_require_valid(_parse_number(value, path) > 0, value, path, "positive"))


def _parse_factor(value: Any, path: str) -> float:
    is_valid = 1 / MAX_FACTOR <= _parse_number(value, path) <= MAX_FACTOR
    return float(_require_valid(is_valid, value, path, f"from {1 / MAX_FACTOR:g} to {MAX_FACTOR:g}"))


def _parse_fraction(value: Any, path: str) -> float:
    return float(_require_valid(abs(_parse_number(value, path)) <= 1, value, path, "from -1 to 1"))


def _parse_plane(value: Any, path: str) -> tuple[float, ...]:
    plane = _create_list_parser(_parse_number, length=4)(value, path)
    _require_valid(np.linalg.norm(plane[:3]) > 0, value, path, "a plane whose normal is not zero")
    return plane


def _parse_direction(value: Any, path: str) -> str | tuple[float, ...]:
    return value if isinstance(value, str) else _create_list_parser(_parse_number, length=3)(value, path)


def _require_valid(is_valid: object, value: Any, path: str, expected: str) -> Any:
    """Return `value`, or raise `UserError` if it is not valid."""
    if not is_valid:
        raise UserError(f"{path} must be {expected}, not {json.dumps(value)[:40]}")
    return value
