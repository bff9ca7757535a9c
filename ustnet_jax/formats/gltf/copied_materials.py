"""Copying materials between glTF files.

An inlined material is a material's JSON in which each texture index is replaced by the texture's JSON, each
sampler index by the sampler's, and each image index by an `Image`. It is independent of any file.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.gltf import materials, spec
from ustnet_jax.formats.gltf.builder import Builder
from ustnet_jax.formats.gltf.container import Container, get_file_reference
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json
from ustnet_jax.formats.textures import convert_textures_to_gltf, detect_image_format, try_convert_textures
from ustnet_jax.geometry.naming import remove_duplicate_suffix
from ustnet_jax.geometry.shape import Material

_COMPARED_DECIMAL_COUNT = 5  # Exporters round a material's factors differently.


@dataclasses.dataclass(frozen=True)
class Image:
    """An encoded image, with the fields of its JSON other than its location. Only `data` is compared."""

    data: bytes = dataclasses.field(repr=False)
    fields: Json = dataclasses.field(compare=False)


def inline_material(container: Container, index: int) -> Json:
    """Return the file's material `index`, inlined. A texture that cannot be read is omitted."""
    gltf = container.json

    def inline_image(image_index: int) -> Image:
        entry = gltf["images"][image_index]
        data = container.read_image(image_index)
        image_format = detect_image_format(data) or (get_file_reference(entry) or "").rpartition(".")[2]
        fields = {"mimeType": f"image/{image_format.lower()}"}
        return Image(data, fields | spec.copy_fields(entry, "name", "mimeType", "extras"))

    def inline_texture(texture_index: int) -> Json:
        texture = _map_fields(gltf["textures"][texture_index], "source", inline_image)
        return _map_fields(texture, "sampler", lambda sampler: dict(gltf["samplers"][sampler]))

    def inline_references(entry: Json) -> Json:
        result = {}
        for key, value in entry.items():
            if key.endswith("Texture"):
                with contextlib.suppress(*MALFORMED_ERRORS):
                    result[key] = value | {"index": inline_texture(value["index"])}
            else:
                result[key] = (
                    inline_references(value) if isinstance(value, dict) and key != "extras" else value
                )
        return result

    return inline_references(gltf["materials"][index])


def _map_fields(entry: Json, key: str, convert: Callable[[Any], Any]) -> Json:
    """Return a copy of `entry` in which `convert` is applied to every nested field `key` outside `extras`."""
    result = {}
    for name, value in entry.items():
        if name == key:
            result[name] = convert(value)
        elif isinstance(value, dict) and name != "extras":
            result[name] = _map_fields(value, key, convert)
        else:
            result[name] = value
    return result


def _normalize_value(value: Any) -> Any:
    """Return a JSON value without the differences that exporting it again makes."""
    if isinstance(value, dict):
        fields = {key: _normalize_value(item) for key, item in value.items()}
        return fields | {"name": remove_duplicate_suffix(str(value.get("name", "")))}
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    return round(value, _COMPARED_DECIMAL_COUNT) if isinstance(value, float) else value


class MaterialImporter:
    """Adds inlined materials to a file, and reuses its equal materials, textures, samplers and images."""

    def __init__(self, container: Container, builder: Builder, destination: Destination) -> None:
        self._container = container
        self._builder = builder
        self._destination = destination

    @functools.cached_property
    def _materials(self) -> list[Json]:
        """The file's materials, inlined and normalised."""
        indices = range(len(self._builder.gltf.get("materials", ())))
        return [_normalize_value(inline_material(self._container, index)) for index in indices]

    @functools.cached_property
    def _image_indices(self) -> dict[bytes, int]:
        indices: dict[bytes, int] = {}
        for index in range(len(self._builder.gltf.get("images", ()))):
            with contextlib.suppress(*MALFORMED_ERRORS):
                indices.setdefault(self._container.read_image(index), index)
        return indices

    def convert_material(self, material: Material, *, has_uvs: bool) -> Json:
        """Return the inlined form of a material from another format. Its textures need `has_uvs`."""

        def inline_texture(data: bytes, sampler: Json) -> Any:
            image = Image(data, {"mimeType": f"image/{detect_image_format(data)}"})
            return {"source": image} | ({"sampler": sampler} if sampler else {})

        images = (
            try_convert_textures(convert_textures_to_gltf, material, self._destination) if has_uvs else {}
        )
        return materials.build_material_entry(material, images, inline_texture)

    def add_material(self, material: Json | int, required_extensions: Iterable[str]) -> int:
        """Return the index of a material in the file, after adding it if the file has no equal one.

        Args:
            material: An inlined material, or the index of one of the file's own.
            required_extensions: The extensions that the material's own file requires.
        """
        if isinstance(material, int):
            return material
        normalized_material = _normalize_value(material)
        if normalized_material in self._materials:
            return self._materials.index(normalized_material)
        gltf = self._builder.gltf
        used_extensions = spec.find_extension_names(material)
        for key, names in (
            ("extensionsUsed", used_extensions),
            ("extensionsRequired", used_extensions & set(required_extensions)),
        ):
            if new_names := sorted(names - set(gltf.get(key, ()))):
                gltf[key] = [*gltf.get(key, ()), *new_names]
        self._materials.append(normalized_material)
        return self._builder.add_entry("materials", _map_fields(material, "index", self._add_texture))

    def _add_texture(self, texture: Json) -> int:
        texture = _map_fields(texture, "source", self._add_image)
        texture = _map_fields(texture, "sampler", functools.partial(self._find_or_add_entry, "samplers"))
        return self._find_or_add_entry("textures", texture)

    def _add_image(self, image: Image) -> int:
        if image.data not in self._image_indices:
            entry = image.fields | {"bufferView": self._builder.add_buffer_view(image.data)}
            self._image_indices[image.data] = self._builder.add_entry("images", entry)
        return self._image_indices[image.data]

    def _find_or_add_entry(self, collection: str, entry: Json) -> int:
        entries = self._builder.gltf.get(collection, [])
        return entries.index(entry) if entry in entries else self._builder.add_entry(collection, entry)
