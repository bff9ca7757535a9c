"""Adding arrays and images to a glTF's JSON, and packing the result into a file."""

import base64
import hashlib
import re
import urllib.parse
from collections.abc import Iterable

import numpy as np

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.container import Container, encode_glb, encode_gltf, get_file_reference
from ustnet_jax.formats.gltf.spec import Json
from ustnet_jax.formats.source import check_size
from ustnet_jax.formats.textures import detect_image_format

_VERTEX_BUFFER = 34962
_INDEX_BUFFER = 34963
_GARBAGE_COLLECTED = ("meshes", "accessors", "bufferViews")  # Each refers to the next.
_COMPONENT_CODES = {dtype: code for code, dtype in spec.COMPONENT_TYPES.items()}
_TYPE_NAMES = {width: name for name, width in spec.WIDTHS.items()}
_UNSIGNED_SHORT = 5123
_FLOAT = 5126
_MAX_WEIGHT_ROUNDING = 2  # The largest rounding error in a sum of four quantised weights.
# Any other extension may hold mesh, accessor or buffer view indices that `_find_references` misses.
_REINDEXABLE_EXTENSION = re.compile(
    r"\w+?_(materials|texture|lights|node)_\w+|KHR_xmp\w*|\w+_meshopt_compression|KHR_(draco_)?mesh_(compression|quantization)"
    rf"|{spec.FEATURES}|{spec.INSTANCING}|{spec.LOD}|{spec.OUTLINE_EXTENSION}"
)


class Builder:
    """Appends to a glTF's JSON in place, and packs it into a file.

    Args:
        gltf: The JSON.
        container: The source of the existing buffers, if `gltf` was read from a file.
    """

    def __init__(self, gltf: Json, container: Container | None = None) -> None:
        self.gltf = gltf
        self._container = container
        self._binary = b""
        self._accessors: dict[tuple[object, ...], int] = {}
        self._initially_used = {
            collection: {referrer[key] for referrer, key in self._find_references(collection)}
            for collection in _GARBAGE_COLLECTED
        }

    def add_entry(self, collection: str, entry: Json) -> int:
        """Append `entry` to a top-level array, such as "nodes", and return its index."""
        self.gltf.setdefault(collection, []).append(entry)
        return len(self.gltf[collection]) - 1

    def add_buffer_view(self, data: bytes, **fields: int) -> int:
        """Add a buffer view and return its index. Until `pack_buffers`, its "buffer" field is `data`."""
        return self.add_entry("bufferViews", {"buffer": data, "byteLength": len(data), **fields})

    def add_accessor(self, values: np.ndarray, *, has_bounds: bool = False, **fields: object) -> int:
        """Add a vertex attribute, or reuse an identical one that was added before.

        Args:
            values: (V, width) values in their stored dtype.
            has_bounds: Whether to record "min" and "max", as glTF requires for positions.
            **fields: Further fields of the accessor.

        Returns:
            The accessor's index.
        """
        row_bytes = values.shape[1] * values.itemsize
        rows = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), row_bytes)
        data = np.pad(rows, ((0, 0), (0, -row_bytes % 4))).tobytes()
        key = (hashlib.sha256(data).digest(), values.dtype, values.shape, has_bounds, repr(fields))
        if key not in self._accessors:
            stride = {"byteStride": len(data) // len(values)} if row_bytes % 4 else {}
            if has_bounds:
                fields |= {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()}
            view = self.add_buffer_view(data, target=_VERTEX_BUFFER, **stride)
            self._accessors[key] = self._append_accessor(view, values, fields)
        return self._accessors[key]

    def add_column(self, name: str, values: np.ndarray, template: Json, *, sums_to_one: bool = False) -> int:
        """Add an attribute in the component type of the accessor `template` if it fits, and else as float32.

        Args:
            name: The attribute's name.
            values: (V, width) values, with normalised integers as floats.
            model: The accessor that the attribute had, or {}.
            sums_to_one: Whether each row must still sum to one after quantisation, as skin weights must.

        Returns:
            The accessor's index.
        """
        code = template.get("componentType", _UNSIGNED_SHORT if name.startswith("JOINTS_") else _FLOAT)
        dtype = np.dtype(spec.COMPONENT_TYPES[code])
        fields = spec.copy_fields(template, "name", "extras")
        if dtype.kind != "f" and name != "POSITION":
            limits = np.iinfo(dtype)
            quantized_values = np.rint(values * (limits.max if template.get("normalized") else 1))
            if limits.min <= quantized_values.min() and quantized_values.max() <= limits.max:
                if sums_to_one:
                    excess = quantized_values.sum(axis=1) - limits.max
                    rows = np.flatnonzero(np.abs(excess) <= _MAX_WEIGHT_ROUNDING)
                    quantized_values[rows, quantized_values[rows].argmax(axis=1)] -= excess[rows]
                return self.add_accessor(
                    quantized_values.astype(dtype), **fields, **spec.copy_fields(template, "normalized")
                )
        return self.add_accessor(values.astype("<f4"), has_bounds=name == "POSITION", **fields)

    def add_indices(self, indices: np.ndarray) -> int:
        """Add vertex indices of any shape, flattened, and return the accessor's index."""
        values = indices.astype("<u2" if indices.max() < 2**16 - 1 else "<u4").reshape(-1, 1)
        return self._append_accessor(self.add_buffer_view(values.tobytes(), target=_INDEX_BUFFER), values, {})

    def _append_accessor(self, view: int, values: np.ndarray, fields: Json) -> int:
        type_fields = {
            "componentType": _COMPONENT_CODES[values.dtype.str],
            "type": _TYPE_NAMES[values.shape[1]],
        }
        return self.add_entry(
            "accessors", {"bufferView": view, "count": len(values), **type_fields, **fields}
        )

    def embed_images(self) -> None:
        """Move the images that were read from side files into the buffer."""
        for index, image in enumerate(self.gltf.get("images", ())):
            reference = get_file_reference(image)
            if reference and self._container and (reference, ".") in self._container.source.side_files:
                data = self._container.read_image(index)
                image_format = detect_image_format(data) or reference.rpartition(".")[2].lower()
                image.setdefault("mimeType", f"image/{image_format}")
                image["bufferView"] = self.add_buffer_view(data)
                del image["uri"]

    def _find_references(self, collection: str) -> list[tuple[Json, str]]:
        """Return the object and key of every index into `collection`: meshes, accessors or bufferViews."""
        gltf = self.gltf
        if collection == "meshes":
            return _select_references("mesh", gltf.get("nodes", ()))
        if collection == "bufferViews":
            return _select_references("bufferView", spec.iterate_objects(gltf))
        primitives = spec.list_primitives(gltf)
        tables = [
            table
            for primitive in primitives
            for table in (primitive["attributes"], *primitive.get("targets", ()))
        ]
        tables += [entry["attributes"] for entry in _get_extensions(spec.INSTANCING, gltf.get("nodes", ()))]
        samplers = (sampler for animation in gltf.get("animations", ()) for sampler in animation["samplers"])
        return [
            *((table, name) for table in tables for name in table),
            *_select_references(
                "indices", [*primitives, *_get_extensions(spec.OUTLINE_EXTENSION, primitives)]
            ),
            *_select_references("inverseBindMatrices", gltf.get("skins", ())),
            *((sampler, key) for sampler in samplers for key in ("input", "output")),
        ]

    def _collect_garbage(self) -> None:
        """Delete the meshes, accessors and buffer views that the edit has left unreferenced."""
        if not all(map(_REINDEXABLE_EXTENSION.fullmatch, self.gltf.get("extensionsUsed", ()))):
            return
        for collection in _GARBAGE_COLLECTED:
            references = [
                (container, key, container[key]) for container, key in self._find_references(collection)
            ]
            unreferenced_indices = self._initially_used[collection] - {index for *_, index in references}
            kept_indices = [
                index for index in range(len(self.gltf[collection])) if index not in unreferenced_indices
            ]
            new_indices = {index: new_index for new_index, index in enumerate(kept_indices)}
            self.gltf[collection] = [self.gltf[collection][index] for index in kept_indices]
            for container, key, index in references:
                container[key] = new_indices[index]

    def pack_buffers(self) -> None:
        """Collect garbage, and concatenate all buffer views into the first buffer.

        A meshopt view keeps a fallback buffer without data.

        Raises:
            UserError: The buffer exceeds the size limit.
        """
        self._collect_garbage()
        gltf = self.gltf
        binary = bytearray()
        fallback_length = 0
        for view in gltf["bufferViews"]:
            byte_range = spec.get_meshopt_extension(view) or view
            data = byte_range["buffer"]
            if self._container and not isinstance(data, bytes):
                data = self._container.read_byte_range(byte_range)
            binary += bytes(-len(binary) % 4 + byte_range.get("byteOffset", 0) % 4)
            check_size(len(binary) + len(data))
            byte_range |= {"buffer": 0, "byteOffset": len(binary)}
            binary += data
            if byte_range is not view:
                view |= {"buffer": 1, "byteOffset": fallback_length}
                fallback_length += view["byteLength"] + -view["byteLength"] % 4
        first_buffer: Json = next(
            (buffer for buffer in gltf.get("buffers", ()) if not spec.get_meshopt_extension(buffer)), {}
        )
        gltf["buffers"] = [first_buffer | {"byteLength": len(binary)}]
        self._drop_unused_declarations()
        if fallback_length:
            name = next(name for name in spec.MESHOPT if name in gltf["extensionsUsed"])
            gltf["buffers"].append({"byteLength": fallback_length, "extensions": {name: {"fallback": True}}})
            gltf["extensionsRequired"] = list(dict.fromkeys([*gltf.get("extensionsRequired", ()), name]))
        self._binary = bytes(binary)

    def _drop_unused_declarations(self) -> None:
        """Stop declaring an extension that the edit has left unused."""
        used_extensions = spec.find_extension_names(
            [self.gltf[collection] for collection in ("nodes", "meshes", "bufferViews")]
        )
        unused_extensions = {
            spec.DRACO,
            *spec.MESHOPT,
            spec.INSTANCING,
            spec.OUTLINE_EXTENSION,
        } - used_extensions
        for key in ("extensionsUsed", "extensionsRequired"):
            if names := [name for name in self.gltf.pop(key, ()) if name not in unused_extensions]:
                self.gltf[key] = names

    def encode_file(self, destination: Destination) -> bytes:
        """Return the .glb or .gltf file, after `pack_buffers`. A .gltf's buffer stays embedded if it was."""
        binary = self._binary
        buffer = self.gltf["buffers"][0]
        if destination.path.suffix.lower() == ".glb":
            buffer.pop("uri", None)
            return encode_glb(self.gltf, binary, self._container.tail if self._container else b"")
        if buffer.get("uri", "").startswith("data:"):
            buffer["uri"] = f"data:application/octet-stream;base64,{base64.b64encode(binary).decode()}"
        else:
            buffer["uri"] = urllib.parse.quote(destination.add_side_file(f"{destination.stem}.bin", binary))
        return encode_gltf(self.gltf)


def _get_extensions(name: str, entries: Iterable[Json]) -> list[Json]:
    return [entry["extensions"][name] for entry in entries if name in entry.get("extensions", ())]


def _select_references(key: str, entries: Iterable[Json]) -> list[tuple[Json, str]]:
    return [(entry, key) for entry in entries if key in entry]
