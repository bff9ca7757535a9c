"""Draco and meshopt, through their libraries. Sizes are checked first, as both allocate what is declared."""

import io

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.gltf.spec import Json

_EDGEBREAKER = 1
_HAS_METADATA = 0x8000
_MAX_DRACO_COUNT_RATIO = 2  # Encoders split and merge vertices, and not all of them correct the accessors.


def decode_meshopt(data: memoryview, extension: Json) -> memoryview:
    """Decompress a buffer view's `data` as its `extension` describes. Raises `UserError` if it is corrupt."""
    import meshopt

    try:
        count = extension["count"]
        stride = extension["byteStride"]
        mode = extension["mode"]
        rows = meshopt.decode_gltf_buffer(bytes(data), count, stride, mode, extension.get("filter"))
    except (ValueError, RuntimeError):
        raise UserError("its meshopt data is damaged; export it again") from None
    return memoryview(rows.tobytes())


def decode_draco(
    data: bytes, attribute_ids: Json, declared_count: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Decompress a Draco primitive.

    Args:
        data: The Draco bitstream.
        attribute_ids: The Draco id of each attribute, by glTF name.
        declared_count: The larger of the point and face counts that the accessors declare.

    Returns:
        The (V, width) attributes by name, and the (3 F,) vertex indices.

    Raises:
        UserError: The data is corrupt, or far larger than `declared_count`.
    """
    import DracoPy

    damage_error = UserError("its Draco data is damaged; export it again")
    try:
        if max(_read_draco_counts(io.BytesIO(data))) > _MAX_DRACO_COUNT_RATIO * declared_count:
            raise UserError("its Draco data holds more than its accessors declare; export it again")
        mesh = DracoPy.decode(data)
    except (IndexError, RecursionError, DracoPy.FileTypeException, DracoPy.EncodingFailedException):
        raise damage_error from None
    attributes = {
        name: mesh.get_attribute_by_unique_id(unique_id) for name, unique_id in attribute_ids.items()
    }
    if any(attribute is None or attribute["data"] is None for attribute in attributes.values()):
        raise damage_error
    return {name: attribute["data"] for name, attribute in attributes.items()}, np.ravel(
        getattr(mesh, "faces", [])
    )


def _read_draco_counts(stream: io.BytesIO) -> list[int]:
    """Read the face and point counts at the start of a Draco 2.2 bitstream."""
    header = stream.read(11)
    is_mesh = header[7]
    method = header[8]
    flags = int.from_bytes(header[9:], "little")
    if flags & _HAS_METADATA:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)
            _skip_metadata(stream)
        _skip_metadata(stream)
    if not is_mesh:
        return [int.from_bytes(stream.read(4), "little")]
    if method == _EDGEBREAKER:
        stream.read(1)  # The traversal type.
    return [_read_varint(stream), _read_varint(stream)]


def _skip_metadata(stream: io.BytesIO) -> None:
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])
        stream.read(_read_varint(stream))
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])
        _skip_metadata(stream)


def _read_varint(stream: io.BytesIO) -> int:
    """Read an unsigned LEB128 integer of at most five bytes."""
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
