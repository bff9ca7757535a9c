"""The conventions of glTF 2.0 that reading and writing share."""

import copy
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

Json = dict[str, Any]
# The exceptions that processing raises when a file's JSON violates the specification.
MALFORMED_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

# Magic, version and file length; then the length and type of a chunk.
FILE_HEADER = struct.Struct("<4sII")
CHUNK_HEADER = struct.Struct("<I4s")
# Primitive modes.
POINTS = 0
TRIANGLES = 4
TRIANGLE_STRIP = 5
TRIANGLE_FAN = 6
LINES = 1
LINE_LOOP = 2
LINE_STRIP = 3
LINE_MODES = (LINES, LINE_LOOP, LINE_STRIP)
COMPONENT_TYPES = {5120: "|i1", 5121: "|u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
WRAPS = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
DRACO = "KHR_draco_mesh_compression"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
FEATURES = "EXT_mesh_features"
INSTANCING = "EXT_mesh_gpu_instancing"
LOD = "MSFT_lod"
OUTLINE_EXTENSION = "CESIUM_primitive_outline"
VARIANTS = "KHR_materials_variants"
# Each role's key in a material, or in its pbrMetallicRoughness.
TEXTURE_KEYS = {"normal": "normalTexture", "emissive": "emissiveTexture", "occlusion": "occlusionTexture"}
PBR_TEXTURE_KEYS = {"color": "baseColorTexture", "metallic_roughness": "metallicRoughnessTexture"}


def flip_v(uvs: np.ndarray) -> np.ndarray:
    """Convert (..., 2) UVs between glTF, whose v points down the image, and `Shape`, whose v points up."""
    return uvs * [1, -1] + [0, 1]


def iterate_objects(value: Any) -> Iterator[Json]:
    """Yield every JSON object nested in `value`, except those inside user-defined `extras`."""
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), dict):
            yield value
            stack += (child for key, child in value.items() if key != "extras")
        elif isinstance(value, list):
            stack += value


def find_extension_names(value: Any) -> set[str]:
    """Return the names of the extensions that are used anywhere in `value`."""
    return {name for entry in iterate_objects(value) for name in entry.get("extensions") or ()}


def copy_fields(entry: Json, *keys: str) -> Json:
    """Return a deep copy of those of the `keys` that `entry` has."""
    return {key: copy.deepcopy(entry[key]) for key in keys if key in entry}


def remove_extension(entry: Json, name: str) -> None:
    """Delete the extension `name` from `entry`, and its `extensions` if that leaves them empty."""
    if entry.get("extensions", {}).pop(name, None) is not None and not entry["extensions"]:
        del entry["extensions"]


def get_meshopt_extension(entry: Json) -> Json | None:
    """Return the meshopt extension of a buffer view or a buffer, or None."""
    return next((entry["extensions"][name] for name in MESHOPT if name in entry.get("extensions", ())), None)


def list_primitives(gltf: Json) -> list[Json]:
    """Return the primitives of all meshes."""
    return [primitive for mesh in gltf.get("meshes", ()) for primitive in mesh["primitives"]]


def format_target_column(target_index: int, name: str) -> str:
    """Return the column name of a morph target's attribute, such as "0/POSITION"."""
    return f"{target_index}/{name}"


def get_accessor_indices(primitive: Json) -> dict[str, int]:
    """Return the accessor index of each column of `primitive`: its attributes and its morph targets' ones."""
    targets = enumerate(primitive.get("targets", ()))
    morph_accessors = {
        format_target_column(target_index, name): index
        for target_index, target in targets
        for name, index in target.items()
    }
    return primitive["attributes"] | morph_accessors
