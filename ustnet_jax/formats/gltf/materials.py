"""Conversion between glTF materials and `Material`."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.container import Container
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json
from ustnet_jax.formats.textures import convert_to_png_or_jpeg, detect_image_format
from ustnet_jax.geometry.shape import Material

SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
TRANSFORM = "KHR_texture_transform"
_MAX_METAL_DIFFUSE = 0.1
_MIN_METAL_SPECULAR = 0.4


@dataclasses.dataclass(frozen=True)
class UvTransform:
    """The UV set that a texture reads, and the `KHR_texture_transform` that maps it to a `Shape`'s UVs."""

    column: str
    scale: tuple[float, ...]
    rotation: float
    offset: tuple[float, ...]

    @classmethod
    def from_texture(cls, texture: Json) -> "UvTransform":
        """Read the transform of a material's texture reference."""
        entry = texture.get("extensions", {}).get(TRANSFORM, {})
        scale = tuple(entry.get("scale", (1, 1)))
        offset = tuple(entry.get("offset", (0, 0)))
        column = f"TEXCOORD_{(texture | entry).get('texCoord', 0)}"
        return cls(column, scale, entry.get("rotation", 0), offset)

    @property
    def _matrix(self) -> np.ndarray:
        cos = np.cos(self.rotation)
        sin = np.sin(self.rotation)
        return np.diag(self.scale) @ [[cos, -sin], [sin, cos]]

    def to_shape_uvs(self, stored_uvs: np.ndarray) -> np.ndarray:
        """Convert (N, 2) stored UVs to those of a `Shape`."""
        return spec.flip_v(stored_uvs @ self._matrix + self.offset)

    def to_stored_uvs(self, uvs: np.ndarray) -> np.ndarray:
        """Convert a `Shape`'s (N, 2) UVs to stored ones."""
        return (spec.flip_v(uvs) - self.offset) @ np.linalg.pinv(self._matrix)


def get_texture_references(entry: Json) -> dict[str, Json]:
    """Return the texture references of the material `entry` by role. The first one defines the main UVs."""
    pbr = entry.get("pbrMetallicRoughness", {})
    if "diffuseTexture" in (specular_glossiness := entry.get("extensions", {}).get(SPECULAR_GLOSSINESS, {})):
        pbr = {"baseColorTexture": specular_glossiness["diffuseTexture"]} | pbr
    containers = ((pbr, spec.PBR_TEXTURE_KEYS), (entry, spec.TEXTURE_KEYS))
    return {
        role: container[key]
        for container, keys in containers
        for role, key in keys.items()
        if key in container
    }


def get_material_entry(gltf: Json, primitive: Json) -> Json:
    """Return the JSON of the material of `primitive`, or {} if it has none."""
    return gltf["materials"][primitive["material"]] if "material" in primitive else {}


def get_main_uv_transform(entry: Json) -> UvTransform:
    """Return the transform of the first texture of the material `entry`, which a `Shape`'s UVs include."""
    return UvTransform.from_texture(next(iter(get_texture_references(entry).values()), {}))


def find_roles_with_other_uvs(entry: Json) -> list[str]:
    """Return the roles of the textures whose UVs differ from the main ones, which `Material` omits."""
    main_transform = get_main_uv_transform(entry)
    return [
        role
        for role, texture in get_texture_references(entry).items()
        if UvTransform.from_texture(texture) != main_transform
    ]


class MaterialCache:
    """The file's materials by index. Each material and image is read once, on first use."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._materials: dict[int, Material] = {}
        self._images: dict[int, bytes] = {}

    def __getitem__(self, index: int) -> Material:
        if index not in self._materials:
            self._materials[index] = self._read_material(self._container.json["materials"][index])
        return self._materials[index]

    def _read_material(self, entry: Json) -> Material:
        gltf = self._container.json
        skipped_roles = find_roles_with_other_uvs(entry)
        sampler = None
        textures: dict[str, bytes] = {}
        for role, reference in get_texture_references(entry).items():
            try:
                texture = gltf["textures"][reference["index"]]
                if role in skipped_roles:
                    continue
                if not textures and "sampler" in texture:
                    sampler = gltf["samplers"][texture["sampler"]]
                webp = texture.get("extensions", {}).get("EXT_texture_webp", {})
                textures[role] = self._read_image((webp | texture)["source"])
            except MALFORMED_ERRORS as error:
                cause = error if isinstance(error, UserError) else "it is not PNG, JPEG or WebP"
                self._container.source.warn_skipped_side_file("a texture", cause)
        pbr = entry.get("pbrMetallicRoughness", {})
        if "baseColorTexture" not in pbr and SPECULAR_GLOSSINESS in entry.get("extensions", ()):
            pbr = _convert_to_metallic_roughness(entry["extensions"][SPECULAR_GLOSSINESS])
        *rgb, alpha = _parse_floats(pbr.get("baseColorFactor", Material.color), 4)
        alpha_mode = str(entry.get("alphaMode", "OPAQUE"))
        return Material(
            name=str(entry.get("name", "")),
            color=(*rgb, 1.0 if alpha_mode == "OPAQUE" else alpha),  # glTF ignores an opaque one's alpha.
            textures=textures,
            # Where a map that scales it is left out, the factor alone would turn wood and cloth to metal.
            metallic=0.0 if "metallic_roughness" in skipped_roles else float(pbr.get("metallicFactor", 1)),
            roughness=float(pbr.get("roughnessFactor", 1)),
            emissive=_parse_floats(entry.get("emissiveFactor", Material.emissive), 3),
            alpha_mode=alpha_mode,
            double_sided=bool(entry.get("doubleSided")),
            alpha_cutoff=float(entry.get("alphaCutoff", Material.alpha_cutoff)),
            normal_scale=float(entry.get("normalTexture", {}).get("scale", 1)),
            wrap=tuple(spec.WRAPS.get((sampler or {}).get(key, 0), "repeat") for key in ("wrapS", "wrapT")),
        )

    def _read_image(self, index: int) -> bytes:
        if index not in self._images:
            data = self._container.read_image(index)
            self._images[index] = convert_to_png_or_jpeg(data)
            self._container.count_decoded_bytes(0 if detect_image_format(data) else len(self._images[index]))
        return self._images[index]


def _parse_floats(values: object, count: int) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).reshape(count).tolist())


def _convert_to_metallic_roughness(specular_glossiness: Json) -> Json:
    """Convert from specular-glossiness. A bright specular colour with a dark diffuse one is a metal."""
    *diffuse, alpha = specular_glossiness.get("diffuseFactor", Material.color)
    specular = specular_glossiness.get("specularFactor", (1, 1, 1))
    has_texture = "specularGlossinessTexture" in specular_glossiness
    is_metal = not has_texture and max(diffuse) < _MAX_METAL_DIFFUSE and max(specular) > _MIN_METAL_SPECULAR
    return {
        "baseColorFactor": [*(specular if is_metal else diffuse), alpha],
        "metallicFactor": float(is_metal),
        "roughnessFactor": 1 - specular_glossiness.get("glossinessFactor", 1) * (0.5 if has_texture else 1),
    }


def build_material_entry(
    material: Material, images: dict[str, bytes], add_texture: Callable[[bytes, Json], int]
) -> Json:
    """Convert a material to glTF.

    Args:
        material: The material.
        images: Its images, under glTF's roles.
        add_texture: Adds a texture from an image and a sampler, and returns its index.

    Returns:
        The material's JSON.
    """
    codes = {name: code for code, name in spec.WRAPS.items()}
    wraps = zip(("wrapS", "wrapT"), material.wrap, strict=True)
    sampler = {key: codes[wrap] for key, wrap in wraps if wrap != "repeat"}
    transform = {}
    if (material.uv_scale, material.uv_offset) != (Material.uv_scale, Material.uv_offset):
        offset = [material.uv_offset[0], 1 - material.uv_scale[1] - material.uv_offset[1]]
        transform = {"extensions": {TRANSFORM: {"scale": list(material.uv_scale), "offset": offset}}}

    def build_references(keys: dict[str, str]) -> Json:
        return {
            key: {"index": add_texture(images[role], sampler), **transform}
            for role, key in keys.items()
            if role in images
        }

    pbr = {
        "baseColorFactor": _parse_floats(material.color, 4),
        "metallicFactor": float(material.metallic),
        "roughnessFactor": float(material.roughness),
    }
    entry = {
        "name": material.name,
        "pbrMetallicRoughness": pbr | build_references(spec.PBR_TEXTURE_KEYS),
        "emissiveFactor": _parse_floats(material.emissive, 3),
        "alphaMode": material.alpha_mode,
        "doubleSided": material.double_sided,
        **({"alphaCutoff": material.alpha_cutoff} if material.alpha_mode == "MASK" else {}),
    }
    references = build_references(spec.TEXTURE_KEYS)
    if "normalTexture" in references:
        references["normalTexture"]["scale"] = material.normal_scale
    return entry | references
