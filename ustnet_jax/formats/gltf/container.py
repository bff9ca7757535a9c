"""A glTF file's JSON, and the bytes and arrays that it points to."""

import base64
import contextlib
import json
import urllib.parse

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.gltf import compression, spec
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json
from ustnet_jax.formats.source import TRUNCATION_HINT, Source, check_size
from ustnet_jax.formats.textures import read_image_file

_BUFFER_SUFFIXES = (".bin", ".glbin", ".glbuf")


class Container:
    """Decodes the buffers, accessors and images of a glTF file.

    The constructor and methods raise `UserError`, or one of `MALFORMED_ERRORS` for invalid JSON content.

    Attributes:
        json: The parsed JSON.
        is_binary: Whether the file is a GLB.
        binary: A GLB's own buffer.
        tail: Any GLB chunks after that buffer.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.is_binary = source.path.suffix.lower() == ".glb" or source.data.startswith(b"glTF")
        if self.is_binary:
            text, self.binary, self.tail = _split_chunks(source.data)
        else:
            text = memoryview(source.data)
            self.binary = memoryview(b"")
            self.tail = memoryview(b"")
        self.json: Json = json.loads(bytes(text).rstrip(b"\0"))
        if not (version := str(self.json.get("asset", {}).get("version", 2))).startswith("2"):
            raise UserError(f"this is glTF version {version:.9}; export it as glTF 2.0")
        self._decoded_bytes = 0
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}
        self._draco_meshes: dict[int, tuple[dict[str, np.ndarray], np.ndarray]] = {}

    def read_side_files(self) -> None:
        """Read the images and buffers that only writing needs. A missing one remains a reference."""
        for collection in ("images", "buffers"):
            for entry in self.json.get(collection, ()):
                with contextlib.suppress(*MALFORMED_ERRORS):
                    if (reference := get_file_reference(entry)) and collection == "images":
                        read_image_file(self.source, reference)
                    elif reference and reference.lower().endswith(_BUFFER_SUFFIXES):
                        self.source.read_side_file(reference)

    def read_attribute(self, primitive: Json, name: str, accessor_index: int | None = None) -> np.ndarray:
        """Read one attribute of a primitive.

        Args:
            primitive: The primitive's JSON.
            name: The attribute's name.
            accessor_index: The accessor to read, by default the one that `primitive` gives for `name`.

        Returns:
            (V, width) values. Normalised integers are converted to floats.
        """
        accessor_index = primitive["attributes"][name] if accessor_index is None else accessor_index
        draco = primitive.get("extensions", {}).get(spec.DRACO)
        if draco and name in draco["attributes"]:
            return _dequantize(
                self._read_draco_mesh(primitive)[0][name], self.json["accessors"][accessor_index]
            )
        return self.read_accessor(accessor_index)

    def read_attributes(self, primitive: Json) -> dict[str, np.ndarray]:
        """Return the (V, width) attributes of `primitive` and of its morph targets, by column name."""
        accessors = spec.get_accessor_indices(primitive)
        return {name: self.read_attribute(primitive, name, index) for name, index in accessors.items()}

    def read_indices(self, primitive: Json) -> np.ndarray | None:
        """Return the flat int64 vertex indices of `primitive`, or None if it is not indexed."""
        if spec.DRACO in primitive.get("extensions", ()):
            return self._read_draco_mesh(primitive)[1].astype(np.int64)
        if "indices" not in primitive:
            return None
        return self.read_accessor(primitive["indices"]).ravel().astype(np.int64, casting="safe")

    def _read_draco_mesh(self, primitive: Json) -> tuple[dict[str, np.ndarray], np.ndarray]:
        extension = primitive["extensions"][spec.DRACO]
        positions = primitive["attributes"]["POSITION"]
        if (view := extension["bufferView"]) not in self._draco_meshes:
            point_count = self.json["accessors"][positions]["count"]
            corner_count = self.json["accessors"][primitive.get("indices", positions)]["count"]
            data = bytes(self.read_buffer_view(view))
            ids = extension["attributes"]
            self._draco_meshes[view] = compression.decode_draco(
                data, ids, declared_count=max(point_count, corner_count // 3)
            )
            self.count_decoded_bytes(sum(values.nbytes for values in self._draco_meshes[view][0].values()))
        return self._draco_meshes[view]

    def read_accessor(self, index: int) -> np.ndarray:
        """Return an accessor's (count, width) values. Normalised integers are converted to floats."""
        accessor = self.json["accessors"][index]
        count = accessor["count"]
        width = spec.WIDTHS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._read_values(accessor, count, width)
        else:
            dtype = np.dtype(spec.COMPONENT_TYPES[accessor["componentType"]])
            self.count_decoded_bytes(abs(count) * width * dtype.itemsize)
            values = np.zeros((count, width), dtype)
        if sparse_storage := accessor.get("sparse"):
            rows = self._read_values(sparse_storage["indices"], sparse_storage["count"], 1)[:, 0]
            values = values.copy()
            values[rows] = self._read_values(
                accessor | {"byteOffset": 0} | sparse_storage["values"], len(rows), width
            )
        return _dequantize(values, accessor)

    def _read_values(self, accessor: Json, count: int, width: int) -> np.ndarray:
        dtype = np.dtype(spec.COMPONENT_TYPES[accessor["componentType"]])
        data = self.read_buffer_view(accessor["bufferView"])
        stride = self.json["bufferViews"][accessor["bufferView"]].get("byteStride") or width * dtype.itemsize
        offset = accessor.get("byteOffset", 0)
        row_bytes = width * dtype.itemsize
        if offset < 0 or stride < row_bytes or offset + (count - 1) * stride + row_bytes > len(data):
            raise UserError(
                f"an accessor declares {count:,} values that its buffer does not hold; {TRUNCATION_HINT}"
            )
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def read_buffer_view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view, decompressed if it uses meshopt."""
        view = self.json["bufferViews"][index]
        if (meshopt := spec.get_meshopt_extension(view)) is None:
            return self.read_byte_range(view)
        if index not in self._views:
            self.count_decoded_bytes(abs(meshopt["count"] * meshopt["byteStride"]))
            self._views[index] = compression.decode_meshopt(self.read_byte_range(meshopt), meshopt)
        return self._views[index]

    def read_byte_range(self, byte_range: Json) -> memoryview:
        """Return the stored bytes that a buffer view, or its meshopt extension, points to."""
        if (index := byte_range["buffer"]) not in self._buffers:
            entry = self.json["buffers"][index]
            if reference := get_file_reference(entry):
                self._buffers[index] = memoryview(self.source.read_side_file(reference).data)
            else:
                self._buffers[index] = memoryview(_decode_data_uri(entry)) if "uri" in entry else self.binary
        return self._buffers[index][byte_range.get("byteOffset", 0) :][: byte_range["byteLength"]]

    def read_image(self, index: int) -> bytes:
        """Return the encoded bytes of an image."""
        image = self.json["images"][index]
        if reference := get_file_reference(image):
            return read_image_file(self.source, reference)
        data = (
            _decode_data_uri(image) if "uri" in image else bytes(self.read_buffer_view(image["bufferView"]))
        )
        self.count_decoded_bytes(len(data))
        return data

    def count_decoded_bytes(self, size: int) -> None:
        """Add `size` to the decoded total, and check its limit. Many entries may decode the same bytes."""
        self._decoded_bytes += size
        check_size(self._decoded_bytes)


def get_file_reference(entry: Json) -> str | None:
    """Return the path that an image or buffer refers to, or None if it is embedded."""
    uri = entry.get("uri")
    return urllib.parse.unquote(uri) if isinstance(uri, str) and not uri.startswith("data:") else None


def _decode_data_uri(entry: Json) -> bytes:
    return base64.b64decode(entry["uri"].partition(",")[2])


def _dequantize(values: np.ndarray, accessor: Json) -> np.ndarray:
    if accessor.get("normalized") and values.dtype.kind != "f":
        return np.maximum(values / np.iinfo(spec.COMPONENT_TYPES[accessor["componentType"]]).max, -1)
    return values


def _split_chunks(data: bytes) -> tuple[memoryview, memoryview, memoryview]:
    """Split a GLB file into its JSON, its binary buffer and any further chunks."""
    if not data.startswith(b"glTF") or len(data) < spec.FILE_HEADER.size:
        raise UserError("this is not a binary glTF file; export it as glTF Binary (.glb)")
    _, version, length = spec.FILE_HEADER.unpack_from(data)
    if version != 2:
        raise UserError(f"this is glTF version {version}; export it as glTF 2.0")
    if length > len(data):
        raise UserError(
            f"the header declares {length:,} bytes but there are {len(data):,}; {TRUNCATION_HINT}"
        )
    remainder = memoryview(data)[spec.FILE_HEADER.size : length]
    chunks = []
    for expected_type in (b"JSON", b"BIN\0"):
        size, chunk_type = (
            spec.CHUNK_HEADER.unpack_from(remainder) if len(remainder) >= spec.CHUNK_HEADER.size else (0, b"")
        )
        end = spec.CHUNK_HEADER.size + size if chunk_type == expected_type else 0
        chunks.append(remainder[spec.CHUNK_HEADER.size : end])
        remainder = remainder[end:]
    return chunks[0], chunks[1], remainder


def encode_glb(gltf: Json, binary: bytes | memoryview, tail: bytes | memoryview = b"") -> bytes:
    """Return a GLB file with the JSON `gltf`, the buffer `binary` and the further chunks `tail`."""
    chunks: list[tuple[bytes, bytes | memoryview, bytes]] = [
        (b"JSON", json.dumps(gltf, separators=(",", ":")).encode(), b" ")
    ]
    if len(binary):
        chunks.append((b"BIN\0", binary, b"\0"))
    parts: list[bytes | memoryview] = []
    for chunk_type, data, padding_byte in chunks:
        padding = padding_byte * (-len(data) % 4)
        parts += [spec.CHUNK_HEADER.pack(len(data) + len(padding), chunk_type), data, padding]
    length = spec.FILE_HEADER.size + sum(map(len, parts)) + len(tail)
    return b"".join([spec.FILE_HEADER.pack(b"glTF", 2, length), *parts, tail])


def encode_gltf(gltf: Json) -> bytes:
    """Return the JSON `gltf` as a .gltf file."""
    return json.dumps(gltf, indent=2).encode() + b"\n"
